"""The table of parity.py: for each op, what PyTorch computes and how its arguments are drawn.

Where docs/pytorch.md gives another value than PyTorch's, the function here computes that value, with a comment.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from parity_draw import DTYPES, EXTREME, REALS, SPECIAL, Data, Draw, Shape
from torch import Tensor, nn

Function = Callable[..., Any]
Arguments = Callable[[Draw], list[Any]]

# In the order of Heddle's enums.
Gelu = Enum("Gelu", "none tanh", start=0)
PadMode = Enum("PadMode", "constant reflect replicate circular", start=0)
Reduction = Enum("Reduction", "none mean sum batchmean", start=0)
Activation = Enum("Activation", "relu gelu", start=0)


@dataclass
class Op:
    name: str
    function: Function
    arguments: Arguments
    dtypes: Sequence[torch.dtype] = (*REALS, *DTYPES[:4])
    special: Sequence[float] = tuple(SPECIAL)
    mixing: float = 0.02  # the share of cases whose tensors differ in dtype
    sums: bool = True  # if not, each element of the result is held to its own size
    stages: int = 1  # ops in a row, each of which rounds


OPS: list[Op] = []
FLOATS = REALS * 5 + [torch.int64]
EPSILONS = (0.01, 0.5)  # on a constant row, a norm magnifies the rounding of both sides by 1 / sqrt(eps)


def add(names: str, arguments: Arguments, function: Function | None = None, **options: Any) -> None:
    for name in names.split():
        found = function or next(getattr(place, name) for place in (F, Tensor, operator) if hasattr(place, name))
        OPS.append(Op(name, found, arguments, **options))


exact = partial(add, sums=False)
each = partial(add, sums=False, special=EXTREME)
real = partial(add, dtypes=FLOATS)


def on(rest: Callable[[Draw, Shape], list[Any]], least: int = 0, most: int = 4) -> Arguments:
    """A tensor, and the arguments that go with its shape."""
    return lambda d: [x := d.tensor(d.shape(least, most)), *rest(d, x.shape)]


def along(rest: Callable[[Draw, Shape, int], list[Any]], least: int = 0) -> Arguments:
    """A tensor, a dimension, and the arguments that go with them."""
    return on(lambda d, s: [dim := d.dim(s), *rest(d, s or [1], dim % max(len(s), 1))], least)


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return [size if i == dim else old for i, old in enumerate(shape)]


def operand(d: Draw, shape: Shape) -> Any:
    return d.number() if d.chance(0.3) else d.tensor(d.narrower(shape))


def pair(d: Draw, shape: Shape | None = None) -> list[Any]:
    shape = d.shape() if shape is None else shape
    return [d.tensor(d.narrower(shape)), operand(d, shape)][:: d.pick(1, 1, -1)]


one = on(lambda d, s: [])
two = on(lambda d, s: [d.tensor(d.narrower(s))])
with_dim = along(lambda d, s, i: [])

# Elementwise.


def like(x: Tensor, y: Any) -> Tensor:
    return y if isinstance(y, Tensor) else torch.tensor(y, dtype=torch.result_type(x, y))


def on_tensors(function: Function) -> Function:
    return lambda a, b: function(like(b, a), like(a, b))


def clamp(x: Tensor, low: Any, high: Any) -> Tensor:
    y = x.clamp(low, high).detach()
    x = x if low is None else torch.where(x < low, low, x)  # at a bound, x keeps its whole gradient
    x = x if high is None else torch.where(x > high, high, x)
    return torch.where(x == y, x.to(y.dtype), y)


each("neg abs sign floor ceil round square sqrt rsqrt reciprocal exp expm1 log log1p log2 log10 sin cos tan erf", one)
each("isnan isinf isfinite relu tanh sigmoid logsigmoid silu", one)
each("softplus", one, partial(F.softplus, threshold=40))  # Heddle's has no threshold
each("leaky_relu elu", on(lambda d, s: [d.pick(0.0, 0.2, 1.5)]))
add("gelu", on(lambda d, s: [d.pick(*Gelu)]), lambda x, form: F.gelu(x, approximate=form.name))
each("dropout", on(lambda d, s: d.pick([0.0, True], [1.0, True], [0.5, False], [1.5, True])), dtypes=REALS)
for name in ["add", "sub", "mul", "truediv", "mod", "eq", "ne", "lt", "le", "gt", "ge"]:
    each(name, pair, getattr(operator, name), mixing=0.3)
each("pow", pair, torch.pow, mixing=0.3)
each("floor_divide", pair, on_tensors(partial(torch.div, rounding_mode="floor")), mixing=0.3)
each("minimum", pair, on_tensors(torch.minimum), mixing=0.3)
each("maximum", pair, on_tensors(torch.maximum), mixing=0.3)
each("not", one, operator.invert, dtypes=[torch.bool] * 9 + DTYPES)
for name, function in {"and": operator.and_, "or": operator.or_, "xor": operator.xor}.items():
    each(name, two, function, dtypes=[torch.bool] * 9 + DTYPES)
each("where", lambda d: [*pair(d, s := d.shape()), d.mask(d.narrower(s))][::-1], torch.where, mixing=0.3)
each("masked_fill", on(lambda d, s: [d.mask(d.narrower(s)), d.number()]))
each("clamp", on(lambda d, s: d.pick([d.number(), d.number()], [d.tensor(d.narrower(s)), d.tensor(d.narrower(s))])), clamp)
each("clamp_min", on(lambda d, s: [operand(d, s)]), lambda x, low: clamp(x, low, None), mixing=0.3)
each("clamp_max", on(lambda d, s: [operand(d, s)]), lambda x, high: clamp(x, None, high), mixing=0.3)
real("lerp", on(lambda d, s: [d.tensor(d.narrower(s)), d.pick(0.0, 0.3, 1.0, d.tensor(d.narrower(s), 0, 1))]))
exact("tril triu", on(lambda d, s: [d.between(-4, 4)], least=1))
exact("equal", lambda d: [x := d.tensor(), d.pick(x, d.tensor(x.shape))], lambda a, b: torch.tensor(torch.equal(a, b)))
exact(
    "allclose",
    lambda d: [x := d.tensor(), d.pick(x, d.tensor(x.shape)), d.pick(0.0, 1e-5), d.pick(0.0, 7.0)],
    lambda *args: torch.tensor(torch.allclose(*args)),
)
exact("to", on(lambda d, s: [d.pick(*DTYPES)]), special=[0.0, -0.0, 0.5, 2.5, 100.0])

# Shapes and indices.


def factors(d: Draw, size: int) -> Shape:
    first = d.pick(*[n for n in range(1, 20) if size % n == 0])
    return d.pick([first, size // first + d.slip()], [-1, first], [first, 1, -1], [size], [-1])


def parts(d: Draw, joined: bool) -> list[Any]:
    shape = d.shape(most=3)
    dim = d.dim(shape if joined else [*shape, 1])
    shapes = [resized(shape, dim % max(len(shape), 1), d.size(9)) if joined else shape for _ in range(d.between(1, 4))]
    return [[d.tensor(shape) for shape in shapes], dim]


def padding(d: Draw) -> list[Any]:
    mode, pairs = d.pick(*PadMode), d.between(1, 3)
    x = d.tensor(d.shape(pairs + 1, pairs + 2) if mode != PadMode["constant"] else None)
    least = 0 if mode == PadMode["circular"] and min(x.shape[-pairs:]) < 5 else -1  # or PyTorch reads unwritten memory
    return [x, [d.between(least, 3) for _ in range(2 * pairs)], mode, d.number() if mode == PadMode["constant"] else 0]


def places(d: Draw, shape: Shape, dim: int) -> Data:
    return d.indices(resized([d.pick(n, n, d.between(0, n)) for n in shape], dim, d.size(17)), shape[dim])


def assigned(x: Tensor, value: Any) -> Tensor:
    return x.detach().clone().copy_(value.detach()) if isinstance(value, Tensor) else x.detach().clone().fill_(value)


def top(x: Tensor, k: int, dim: int, largest: bool) -> list[Tensor]:
    x.topk(k, dim)  # for its checks: which of several equal values it takes is unspecified, and Heddle's is stable
    return [part.narrow(dim, 0, k) if x.dim() else part for part in x.sort(stable=True, dim=dim, descending=largest)]


exact("clone contiguous", one)
exact("mT", one, lambda x: x.transpose(-2, -1))
exact("reshape", on(lambda d, s: [factors(d, math.prod(s))]))
exact("flatten transpose", on(lambda d, s: [d.dim(s), d.dim(s)]))
exact("unflatten", along(lambda d, s, i: [factors(d, s[i])]))
exact("squeeze", on(lambda d, s: [d.maybe(d.dim(s))]), lambda x, dim: x.squeeze() if dim is None else x.squeeze(dim))
exact("unsqueeze", on(lambda d, s: [d.dim([*s, 1])]))
exact("permute", on(lambda d, s: [d.dims(s) if d.slip() else d.random.sample(range(-len(s), 0), len(s))]))
exact("expand", on(lambda d, s: [[d.size(3)] * d.chance() + [d.pick(n, -1, d.size(5) if n == 1 else n + d.slip()) for n in s]]))
exact("slice", along(lambda d, s, i: [d.between(-9, 5), d.between(-5, 70), d.between(-d.slip(), 4)]), torch.ops.aten.slice)
exact("narrow", along(lambda d, s, i: [d.between(-s[i], s[i]), d.between(0, s[i] // 2 + 1)]))
exact("select", along(lambda d, s, i: [d.between(-s[i] - 1, s[i])]))
exact("assign", on(lambda d, s: [operand(d, s)]), assigned, special=[0.0, 2.5], mixing=0.3)
exact("cat", partial(parts, joined=True), torch.cat, mixing=0.3)
exact("stack", partial(parts, joined=False), torch.stack, mixing=0.3)
exact("split", on(lambda d, s: [d.size(17) * (1 + max([0, *s]) // 40), d.dim(s)]))
exact("chunk", on(lambda d, s: [d.size(17), d.dim(s)]))
exact("split_with_sizes", on(lambda d, s: [[n := d.between(0, s[0]), s[0] - n + d.slip()], 0], least=1))
exact("unbind", lambda d: [d.tensor(s := [d.size(9) for _ in range(d.between(0, 3))]), d.dim(s)])
exact("pad", padding, lambda x, amounts, mode, value: F.pad(x, amounts, mode.name, value or None))
exact("repeat", on(lambda d, s: [[d.size(3) for _ in range(len(s) + d.pick(0, 0, 1) - d.slip())]]))
exact("repeat_interleave", on(lambda d, s: [d.size(4) - d.slip(), d.dim(s)]))
exact("roll", on(lambda d, s: [d.between(-20, 20), d.dim(s)]))
exact("flip", on(lambda d, s: [d.dims(s)]))
exact("sort", along(lambda d, s, i: [d.chance()]), lambda x, dim, down: x.sort(stable=True, dim=dim, descending=down))
exact("argsort", along(lambda d, s, i: [d.chance()]), lambda x, dim, down: x.argsort(stable=True, dim=dim, descending=down))
exact("topk", on(lambda d, s: [d.between(0, min([4, *s]) + d.slip()), d.dim(s), d.chance()]), top)
exact("gather", along(lambda d, s, i: [places(d, s, i)], least=1))
add("scatter_add", along(lambda d, s, i: [at := places(d, s, i), d.tensor([n + d.pick(0, 0, 1) for n in at.shape])], least=1))
exact("index_select", along(lambda d, s, i: [d.indices([d.size(17)], s[i])], least=1))
add("index_add", along(lambda d, s, i: [d.indices([n := d.size(17)], s[i]), d.tensor(resized(s, i, n))], least=1))
exact("index", on(lambda d, s: [d.indices([d.size(5), d.size(5)][d.between(0, 2) :], s[0])], least=1), operator.getitem)
exact("one_hot", lambda d: [d.indices(d.shape(most=2), n := d.size(33)), n])
exact("embedding", lambda d: [d.indices(d.shape(0, 2), n := d.size()), d.tensor([n, d.size(33)]), d.maybe(d.between(-2, 2))])

# Creation. Of the random ops, only what every draw has in common.

exact("full", lambda d: [d.shape(), d.number(), d.dtype], lambda shape, value, dtype: torch.full(shape, value, dtype=dtype))
exact("full_like", on(lambda d, s: [d.number()]), torch.full_like)
exact("zeros_like", one, torch.zeros_like)
exact("ones_like", one, torch.ones_like)
add("arange", lambda d: [d.pick(0, -3, 0.5, 7), d.pick(0, 5, 33, 2.5, -9), d.pick(1, 2, 0.1, 0.25, -1, -0.3, 0)], torch.arange)
add(
    "linspace",
    lambda d: [d.pick(0, 1, 7), d.pick(0, 10, 100), d.size() - d.slip(), d.dtype],
    lambda start, end, steps, dtype: torch.linspace(start, end, steps, dtype=dtype),
)
exact("eye", lambda d: [d.size(65) - d.slip(), d.dtype], lambda n, dtype: torch.eye(n, dtype=dtype))
exact("rand", lambda d: [d.shape(), d.dtype], lambda shape, dtype: torch.rand(shape, dtype=dtype).floor())
exact("randn", lambda d: [d.shape(), d.dtype], lambda shape, dtype: 0 * torch.randn(shape, dtype=dtype))
exact("randint", lambda d: [d.between(-3, 3), d.between(0, 9), d.shape()], lambda *a: torch.randint(*a).clamp_max(a[0]))
exact("randperm", lambda d: [d.size() - d.slip()], lambda n: torch.randperm(n).sort().values)
real(
    "multinomial",
    lambda d: [d.tensor(d.shape(1, 2), -d.slip(), 1), d.between(1, 4), d.chance()],
    lambda x, count, again: x.gather(-1, x.multinomial(count, again)) > 0,
)

# Reductions.


def product(x: Tensor, dims: Shape, keep: bool) -> Tensor:
    shape = x.sum(dims, keep).shape
    for dim in dims or range(x.dim()):
        x = x.prod(dim, True)
    return x.reshape(shape) if x.dim() else x.prod()


over = on(lambda d, s: [d.dims(s), d.chance()])
add("sum mean", over)
exact("amax amin", over)
add("prod", lambda d: [x := d.tensor(None, 0.9, 1.1), d.dims(x.shape), d.chance()], product, stages=4)
exact("any", over, lambda x, dims, keep: x.any(dims or None, keep).bool())  # bool for u8 too
exact("all", over, lambda x, dims, keep: x.all(dims or None, keep).bool())
add("logsumexp", over, lambda x, dims, keep: x.logsumexp(dims or list(range(max(x.dim(), 1))), keep))
real("var", on(lambda d, s: [d.dims(s), d.chance(), d.chance()]), lambda x, dims, *rest: x.var(dims or None, *rest))
real("std", on(lambda d, s: [d.dims(s), d.chance(), d.chance()]), lambda x, dims, *rest: x.std(dims or None, *rest))
real(
    "norm",
    on(lambda d, s: [d.pick(1, 2, 2, 1.5, 3, math.inf, 0.5), d.dims(s), d.chance()]),
    lambda x, p, dims, keep: torch.linalg.vector_norm(x, p, dims or None, keep),
)
exact("max min", along(lambda d, s, i: [d.chance()]))
exact("argmax argmin", on(lambda d, s: [d.maybe(d.dim(s)), d.chance()]))
add("cumsum", with_dim)
add("sum_to", on(lambda d, s: [d.narrower(s)]), lambda x, shape: x.sum_to_size(shape), dtypes=REALS)
real("softmax log_softmax", with_dim)

# Products, norms, convolution and pooling.


def matrices(d: Draw) -> list[Any]:
    batch, (rows, inner, columns) = [d.size(3) for _ in range(d.between(0, 2))], [d.size() for _ in range(3)]
    left = d.pick(*[[*d.narrower(batch), rows, inner]] * 4, [inner])
    return [d.tensor(left, -1, 1), d.tensor(d.pick(*[[*d.narrower(batch), inner, columns]] * 4, [inner]), -1, 1)]


def normalized(d: Draw, shape: Shape) -> list[Any]:
    last = shape[-d.between(1, 2) :]
    return [last, d.maybe(d.tensor(last)), d.maybe(d.tensor(last)), d.pick(*EPSILONS)]


def statistics(d: Draw, shape: Shape) -> list[Any]:
    channels = shape[1:2]
    running = [d.tensor(channels, tracked=False), d.tensor(channels, 0.5, 2, False)] if d.chance(0.8) else [None, None]
    return [*running, d.maybe(d.tensor(channels)), d.maybe(d.tensor(channels)), d.chance(), d.pick(0.1, 1.0), d.pick(*EPSILONS)]


def batch_norm(x: Tensor, mean: Tensor | None, var: Tensor | None, *rest: Any) -> list[Tensor]:
    return [t for t in (F.batch_norm(x, mean, var, *rest), mean, var) if t is not None]


def sizes(d: Draw, spatial: int, *choices: int) -> Any:
    return d.pick(*choices) if spatial == 1 or d.chance() else [d.pick(*choices), d.pick(*choices)]


def images(d: Draw, spatial: int, channels: int) -> Data:
    return d.tensor([d.size(3)] * d.chance(0.85) + [channels] + [d.pick(d.size(17), 6, 9, 12) for _ in range(spatial)], -1, 1)


def convolution(d: Draw, spatial: int) -> list[Any]:
    """The input, and the arguments of the layer."""
    groups = d.pick(1, 1, 1, 2, 3)
    channels, filters = (groups * max(d.size(33 // groups), 1) + d.slip() for _ in range(2))
    window = [sizes(d, spatial, *choices) for choices in ([1, 2, 3, 3, 5], [1, 1, 1, 2, 3], [0, 1, 2], [1, 1, 1, 2])]
    return [images(d, spatial, channels), channels, filters, *window, groups, d.chance()]


def filtered(d: Draw, spatial: int) -> list[Any]:
    x, channels, filters, kernel, *options, groups, bias = convolution(d, spatial)
    weight = d.tensor([filters, channels // groups, *([kernel] * spatial if isinstance(kernel, int) else kernel)], -1, 1)
    return [x, weight, d.tensor([filters]) if bias else None, *options, groups]


def pooling(d: Draw, spatial: int, largest: bool) -> list[Any]:
    window = [sizes(d, spatial, *choices) for choices in ([1, 2, 2, 3, 3, 5], [1, 2, 3], [0, 0, 1], [1, 1, 1 + largest])]
    if d.chance(0.05):  # a large window
        kernel = [300] if spatial == 1 else [17, 20]
        return [
            d.tensor([2, 3] + [d.between(n, 3 * n) for n in kernel]),
            *[kernel if spatial == 2 else 300] * 2,
            0,
            1,
            False,
            True,
        ]
    return [images(d, spatial, d.size(33)), *window, d.chance(), d.chance()]


def average(function: Function, x: Tensor, kernel: Any, stride: Any, pad: Any, _: Any, *rest: bool) -> Tensor:
    return function(x, kernel, stride, pad, *rest)


def adapting(d: Draw, spatial: int) -> list[Any]:
    return [images(d, spatial, d.size(17)), sizes(d, spatial, 1, 2, 3, 4, 7, 20)]


def largest(function: Function, x: Tensor, *options: Any) -> Tensor:
    y = function(x, *options[:-1])
    # PyTorch gives the gradient of a window that sees only padding to an element outside it.
    return torch.where(function(torch.ones_like(x), *options[:-1]) > 0, y, y.detach())


add("matmul", matrices)
add("linear", on(lambda d, s: [d.tensor([n := d.size(65), s[-1]], -1, 1), d.maybe(d.tensor([n]))], 1, 3))
real("layer_norm", on(normalized, least=1), stages=2)
real(
    "rms_norm",
    on(lambda d, s: [d.maybe(d.tensor(s[-1:])), d.pick(*EPSILONS)], least=1),
    lambda x, weight, eps: F.rms_norm(x, x.shape[-1:], weight, eps),
    stages=2,
)
real("batch_norm", on(statistics, least=2), batch_norm, stages=2)
real("normalize", along(lambda d, s, i: [d.pick(1e-12, 1.501)]), lambda x, dim, eps: F.normalize(x, 2, dim, eps), stages=2)
for n in (1, 2):
    real(f"conv{n}d", partial(filtered, spatial=n))
    maximum, mean = getattr(F, f"max_pool{n}d"), getattr(F, f"avg_pool{n}d")
    exact(f"max_pool{n}d MaxPool{n}d", partial(pooling, spatial=n, largest=True), partial(largest, maximum), dtypes=FLOATS)
    real(f"avg_pool{n}d AvgPool{n}d", partial(pooling, spatial=n, largest=False), partial(average, mean))
    for kind in ("max", "avg"):
        name = f"adaptive_{kind}_pool{n}d"
        real(f"{name} Adaptive{kind.title()}Pool{n}d", partial(adapting, spatial=n), getattr(F, name))

# Losses.


def classes(d: Draw, logits: bool) -> list[Any]:
    x = d.tensor(d.shape(1, 4))
    dim = min(len(x.shape) - 1, 1)
    soft = logits and d.chance(0.3)
    targets = d.tensor(x.shape, 0, 1) if soft else d.indices(x.shape[:dim] + x.shape[dim + 1 :], x.shape[dim])
    weight = d.maybe(d.reals([x.shape[dim]], d.real, 0.1, 2))
    ignored = -100 if soft else d.pick(-100, 0, 1)
    return [x, targets, weight, ignored, d.pick(*list(Reduction)[:3])] + [d.pick(0.0, 0.0, 0.1, 1.0)] * logits


def class_loss(function: Function, x: Tensor, targets: Tensor, weight: Any, ignored: int, how: Any, *smoothing: float) -> Tensor:
    targets = targets if targets.is_floating_point() else targets.long()  # Heddle takes indices of any integer dtype
    nothing = how.name == "mean" and bool((targets == ignored).all())  # a mean of nothing is 0
    return function(x, targets, weight, None, ignored, None, "sum" if nothing else how.name, *smoothing)


def pair_loss(function: Function, x: Tensor, y: Tensor, how: Any, **options: Any) -> Tensor:
    if x.shape != y.shape:
        raise ValueError("Heddle never broadcasts a target")
    return function(x, y, reduction="sum" if x.numel() == 0 and how.name != "none" else how.name, **options)


def weights_for(d: Draw, shape: Shape) -> Data | None:
    return d.maybe(d.reals(d.narrower(shape), d.real, 0.1, 2))


real("cross_entropy", partial(classes, logits=True), partial(class_loss, F.cross_entropy), stages=2)
real("nll_loss", partial(classes, logits=False), partial(class_loss, F.nll_loss))
for name in ("mse_loss", "l1_loss"):
    real(name, on(lambda d, s: [d.tensor(s), d.pick(*list(Reduction)[:3])]), partial(pair_loss, getattr(F, name)))
real(
    "kl_div",
    on(lambda d, s: [d.tensor(s, 0, 1), d.pick(*Reduction), d.chance()]),
    lambda x, y, how, log: pair_loss(F.kl_div, x, y, how, log_target=log),
    stages=2,
)
real(
    "binary_cross_entropy_with_logits",
    on(lambda d, s: [d.tensor(s, 0, 1), weights_for(d, s), d.pick(*list(Reduction)[:3]), weights_for(d, s)]),
    lambda x, y, weight, how, positive: pair_loss(
        F.binary_cross_entropy_with_logits, x, y, how, weight=weight, pos_weight=positive
    ),
    stages=2,
)

# Attention.


def attending(d: Draw) -> list[Any]:
    batch, groups, queries, keys, width = d.size(3), d.pick(1, 2), d.size(), d.size(), d.pick(1, 3, 8, 16, 20, 64)
    heads = groups * d.pick(1, 1, 3)
    shapes = [[batch, heads, queries, width], [batch, groups, keys, width], [batch, groups, keys, d.pick(width, 5)]]
    bounds = [d.integers([batch], 0, most + 1) if d.chance(0.3) else None for most in (keys // 2, keys, queries)]
    rules = [d.pick(None, None, d.integers([1], 0, 40)), d.pick(None, None, d.reals([heads], d.real, 0, 0.1, True))]
    return [*[d.tensor(shape, -1, 1) for shape in shapes], d.chance(), d.maybe(0.5), *bounds, *rules]


def attend(q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float | None, *rest: Any) -> Tensor:
    starts, lengths, query_lengths, window, slopes = rest
    if q.size(0) != k.size(0) or k.shape[:3] != v.shape[:3] or (slopes is not None and len(slopes) < q.size(1)):
        raise ValueError("Heddle does not broadcast keys")
    rows, j = torch.arange(q.size(2))[:, None], torch.arange(k.size(2))
    distance = rows + k.size(2) - q.size(2) - j  # the queries are the last positions
    seen = ((distance >= 0) | (not causal)) & (True if window is None else distance.abs() <= window)
    for bound, test in ((starts, j.ge), (lengths, j.lt), (query_lengths, rows.lt)):
        seen = seen if bound is None else seen & test(bound.view(-1, 1, 1, 1))
    bias = torch.zeros((), dtype=q.dtype) if slopes is None else -slopes.view(-1, 1, 1) * distance.abs()
    return F.scaled_dot_product_attention(q, k, v, torch.where(seen, bias, -math.inf), scale=scale, enable_gqa=True)


real("attend", attending, attend, special=[0.0], stages=3)

# Layers. Their first argument holds a state and a mode, then come the inputs, and then the constructor's arguments.


def layer(name: str, inputs: int, arguments: Arguments, make: Function | None = None, call: Any = None, **options: Any) -> None:
    build = make or getattr(nn, name)

    def with_state(d: Draw) -> list[Any]:
        drawn = arguments(d)
        d.broadcasts = False
        try:
            module = build(*drawn[inputs:])
        except (ValueError, IndexError, AssertionError):
            module = nn.Identity()
        state = {key: d.integers([], 0, 9) for key, _ in module.named_buffers()}
        for key, t in module.state_dict(keep_vars=True).items():
            bound = 1 / math.sqrt(max(math.prod(t.shape[1:]), 1))
            if t.is_floating_point():
                state[key] = d.reals([*t.shape], d.real, 0.2 if key == "running_var" else -bound, bound, t.requires_grad)
        return [{"state": state, "training": d.chance()}, *drawn]

    def function(weights: dict[str, Any], *args: Any) -> list[Tensor]:
        module = build(*args[inputs:]).train(weights["training"])

        def forward(*x: Any, **named: Any) -> Any:
            return torch.func.functional_call(module, weights["state"], x, named)

        y = call(forward, *args[:inputs]) if call else forward(*args[:inputs])
        return [y, *(weights["state"][key] for key, _ in module.named_buffers())]

    add(name, with_state, function, **{"dtypes": FLOATS, **options})


def sequences(d: Draw) -> list[Any]:
    """x, the memory, their lengths, whether x is causal, the width and the heads."""
    d.broadcasts = False  # on constant rows, a chain of norms magnifies one rounding a million times
    batch, heads, queries, keys = d.between(1, 3), d.pick(1, 2, 3), 1 + d.size(65), 1 + d.size(65)
    width = heads * d.pick(4, 5, 8, 16)
    tensors = [d.reals([batch, n, width], d.dtype, tracked=True) for n in (queries, keys)]
    return [*tensors, *[d.maybe(d.integers([batch], 1, n + 1)) for n in (queries, keys)], d.chance(), width, heads + d.slip()]


def hidden(x: Tensor, lengths: Tensor | None) -> Tensor | None:
    return None if lengths is None else torch.arange(x.size(1)) >= lengths[:, None]


def future(x: Tensor, causal: bool) -> Tensor | None:
    return torch.ones(x.size(1), x.size(1), dtype=torch.bool).triu(1) if causal else None


def unpadded(y: Tensor, lengths: Tensor | None) -> Tensor:
    return y if lengths is None else y * (torch.arange(y.size(1)) < lengths[:, None])[..., None]


def heads_arguments(d: Draw) -> list[Any]:
    x, k, *rest = sequences(d)
    return [x, *d.pick([None, None], [k, None], [k, d.reals(k.shape, d.dtype, tracked=True)]), *rest, d.chance()]


def heads_call(f: Function, x: Tensor, k: Any, v: Any, lengths: Any, memory_lengths: Any, causal: bool) -> Tensor:
    if k is None:
        return unpadded(f(x, x, x, hidden(x, lengths), attn_mask=future(x, causal))[0], lengths)
    return unpadded(f(x, k, k if v is None else v, hidden(k, memory_lengths))[0], lengths)


def transformer(name: str, depths: Shape, call: Function, stages: int) -> None:
    def make(width: int, heads: int, inner: int, activation: Any, norm_first: bool, bias: bool) -> nn.Module:
        options = {"batch_first": True, "norm_first": norm_first, "bias": bias}
        return getattr(nn, name)(width, heads, *depths, inner, 0.0, activation.name, **options)

    def forward(f: Function, x: Tensor, memory: Tensor, lengths: Any, memory_lengths: Any, causal: bool) -> Tensor:
        return unpadded(call(f, x, memory, future(x, causal), hidden(x, lengths), hidden(memory, memory_lengths)), lengths)

    def arguments(d: Draw) -> list[Any]:
        # In bf16, rounding moves some inputs of a ReLU across its kink.
        activation = Activation["gelu"] if d.dtype == torch.bfloat16 else d.pick(*Activation)
        return [*sequences(d), 1 + d.size(33), activation, d.chance(), d.chance()]

    layer(name, 5, arguments, make, forward, dtypes=REALS, stages=stages)


def channels(least: int, most: int) -> Arguments:
    return on(lambda d, s: [s[1] + d.slip(), d.pick(*EPSILONS), d.pick(0.1, 0.7), d.chance(0.8), d.chance(0.8)], least, most)


for name in ["Identity", "ReLU", "SiLU", "Sigmoid", "Tanh", "Softplus", "LeakyReLU", "ELU", "GELU", "Flatten"]:
    real(name, one, getattr(nn, name)())
real("Softmax", with_dim, lambda x, dim: nn.Softmax(dim)(x))
real("LogSoftmax", with_dim, lambda x, dim: nn.LogSoftmax(dim)(x))
layer("Dropout", 1, on(lambda d, s: [d.pick(0.0, 1.0, 1.0, -0.1)]), dtypes=REALS, special=[0.0])
layer("Linear", 1, on(lambda d, s: [s[-1] + d.slip(), d.size(65), d.chance()], 1, 3))
layer(
    "Sequential", 1, on(lambda d, s: s[-1:], 1, 3), lambda n: nn.Sequential(nn.Linear(n, 5), nn.Tanh(), nn.Linear(5, 3)), stages=3
)
layer("Embedding", 1, lambda d: [d.indices(d.shape(0, 2), n := d.size()), n, d.size(33), d.maybe(d.between(-2, 2))])
layer("LayerNorm", 1, on(lambda d, s: [s[-d.between(1, 2) :], d.pick(*EPSILONS), d.chance(0.8), d.chance()], 1), stages=2)
layer("RMSNorm", 1, on(lambda d, s: [s[-1] + d.slip(), d.pick(*EPSILONS)], 1), stages=2)
layer("BatchNorm1d", 1, channels(2, 3), stages=2)
layer("BatchNorm2d", 1, channels(4, 4), stages=2)
layer("Conv1d", 1, partial(convolution, spatial=1))
layer("Conv2d", 1, partial(convolution, spatial=2))
layer(
    "MultiheadAttention",
    6,
    heads_arguments,
    lambda width, heads, bias: nn.MultiheadAttention(width, heads, bias=bias, batch_first=True),
    heads_call,
    dtypes=REALS,
    stages=4,
)
transformer("TransformerEncoderLayer", [], lambda f, x, memory, mask, pad, far: f(x, mask, pad), 8)
transformer("TransformerDecoderLayer", [], lambda f, x, memory, mask, pad, far: f(x, memory, mask, None, pad, far), 12)
transformer("Transformer", [2, 1], lambda f, x, memory, mask, pad, far: f(memory, x, None, mask, None, far, pad, far), 28)

# Optimizers.


def rounds(d: Draw) -> list[Any]:
    """The parameters, the gradients of five steps, and the rate."""
    start = [d.reals(d.shape(most=2), d.dtype) for _ in range(2)]
    gradients = [None if p is start[1] and d.chance(0.2) else d.reals(p.shape, d.dtype) for _ in range(5) for p in start]
    return [start, gradients, -0.1 if d.slip() else d.pick(0.001, 0.1)]


def optimize(make: Function, start: list[Tensor], gradients: list[Tensor | None], *options: Any) -> list[Tensor]:
    optimizer = make(start, *options)
    for i, gradient in enumerate(gradients):
        start[i % len(start)].grad = gradient
        if (i + 1) % len(start) == 0:
            optimizer.step()
    return start


def adam(name: str, start: list[Tensor], lr: float, beta1: float, beta2: float, *rest: float) -> torch.optim.Optimizer:
    return getattr(torch.optim, name)(start, lr, (beta1, beta2), *rest)


def clipped(clip: Function, gradients: list[Tensor], limit: float) -> list[Tensor]:
    parameters = [torch.zeros_like(gradient) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients):
        parameter.grad = gradient
    clip(parameters, limit)
    return gradients


def schedule(make: Function, steps: int, *options: Any) -> Tensor:
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    scheduler = make(optimizer, steps, *options)
    rates = []
    for _ in range(steps):
        rates.append(scheduler.get_last_lr()[0])
        scheduler.step()
    return torch.tensor(rates, dtype=torch.float64)


def adam_arguments(d: Draw) -> list[Any]:
    return [*rounds(d), d.pick(0.0, 0.9, 0.9 + d.slip()), d.pick(0.5, 0.999), d.pick(1e-8, 0.1), d.pick(0.0, 0.1)]


def to_clip(d: Draw) -> list[Any]:
    return [[d.reals([1 + d.size(), 1 + d.size(9)], d.dtype) for _ in range(3)], d.pick(0.0, 0.5, 1000.0)]


rates = torch.optim.lr_scheduler
add(
    "SGD",
    lambda d: [*rounds(d), d.pick(0.0, 0.9, 0.9), d.pick(0.0, 0.0, 0.3), d.pick(0.0, 0.1), d.chance(0.3)],
    partial(optimize, torch.optim.SGD),
    dtypes=REALS,
    stages=5,
)
for name in ("Adam", "AdamW"):
    add(name, adam_arguments, partial(optimize, partial(adam, name)), dtypes=REALS, stages=5)
add("clip_grad_norm", to_clip, partial(clipped, nn.utils.clip_grad_norm_), dtypes=REALS)
exact("clip_grad_value", to_clip, partial(clipped, nn.utils.clip_grad_value_), dtypes=REALS)
add("step_decay", lambda d: [9, d.between(1, 4), d.pick(0.1, 0.9)], partial(schedule, lambda o, n, *a: rates.StepLR(o, *a)))
add("cosine_decay", lambda d: [1 + d.size(17), d.pick(0.0, 0.1)], partial(schedule, rates.CosineAnnealingLR))
add(
    "linear_decay",
    lambda d: [1 + d.size(17), d.pick(0.0, 0.1)],
    partial(schedule, lambda o, n, end: rates.LinearLR(o, 1, end, n)),
)
