"""The rows of wide.py: an op of ops.cpp or wide.cpp, its arguments, and the quickest ways that we know in eager PyTorch."""

import math
import operator
import os
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from parity import mapped
from parity_ops import Gelu, PadMode, Reduction
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from wide_attention import attention_peers, variants

SIZES = ["tiny", "middling", "large"]
Function = Callable[..., Any]
Prepared = tuple[Callable[[], Any], list[Tensor]]  # a step, and its weights


@dataclass
class Given:
    """A tensor of uniform numbers, made as `stored` and then permuted."""

    stored: list[int]
    order: list[int]
    dtype: torch.dtype
    low: float
    high: float
    tracked: bool


def real(*shape: int, low: float = -2, tracked: bool = True) -> Given:
    return Given([*shape], [*range(len(shape))], torch.float32, low, 2, tracked)


def whole(*shape: int, below: int, dtype: torch.dtype = torch.int64) -> Given:
    return Given([*shape], [*range(len(shape))], dtype, 0, below - 0.01, False)


def turned(rows: int, columns: int) -> Given:
    return Given([columns, rows], [1, 0], torch.float32, -2, 2, True)


def images(count: int, channels: int, side: int) -> Given:
    return Given([count, side, side, channels], [0, 3, 1, 2], torch.float32, -2, 2, True)


class Row:
    """If the op's name is capitalised, each peer returns a Prepared. Otherwise it is the call itself."""

    def __init__(self, name: str, op: str, args: list[Any], *peers: Function):
        self.name, self.op, self.args, self.peers = name, op, args, peers
        leaves: list[Any] = []
        mapped(args, leaves.append)
        self.tensors = [x for x in leaves if isinstance(x, Given)]

    def differentiable(self) -> bool:
        return any(x.tracked for x in self.tensors)

    def shapes(self) -> str:
        return " ".join("×".join(str(x.stored[d]) for d in x.order) for x in self.tensors[:3])


def elementwise(r: int, c: int) -> Iterator[Row]:
    x, fixed = real(r, c), real(r, c, tracked=False)
    mask = Given([r, c], [0, 1], torch.bool, 0, 1, False)
    for name, other in {"": x, " a row": real(c), " a column": real(r, 1), " transposed": turned(r, c), " a number": 1.5}.items():
        yield Row("mul" + name, "mul", [x, other], operator.mul)
    yield Row("add", "add", [x, x], operator.add)
    yield Row("add integers", "add", [whole(r, c, below=99)] * 2, operator.add)
    yield Row("div", "truediv", [x, real(r, c, low=1)], operator.truediv)
    yield Row("pow", "pow", [real(r, c, low=0.1), 1.7], torch.pow)
    yield Row("less", "lt", [fixed, fixed], operator.lt)
    for name in ("exp", "sin", "tanh", "sigmoid", "relu", "silu", "softplus", "abs"):
        yield Row(name, name, [x], getattr(torch, name, None) or getattr(F, name))
    for name in ("log", "sqrt"):
        yield Row(name, name, [real(r, c, low=0.1)], getattr(torch, name))
    for form in Gelu:
        yield Row(f"gelu {form.name}", "gelu", [x, form], lambda x, form: F.gelu(x, approximate=form.name))
    yield Row("where", "where", [mask, x, x], torch.where)
    yield Row("masked_fill", "masked_fill", [x, mask, 0.0], Tensor.masked_fill)
    yield Row("clamp", "clamp", [x, -1.0, 1.0], torch.clamp)
    yield Row("dropout", "dropout", [x, 0.1, True], F.dropout)
    yield Row("tril", "tril", [x, 0], torch.tril)
    yield Row("to bf16", "to", [x, torch.bfloat16], Tensor.to)
    yield Row("u8 to f32", "to", [whole(r, c, below=256, dtype=torch.uint8), torch.float32], Tensor.to)
    yield Row("randn", "Normal", [[r, c]], lambda shape: (lambda: torch.randn(shape), []))
    yield Row("rand", "Uniform", [[r, c]], lambda shape: (lambda: torch.rand(shape), []))
    yield Row("multinomial", "Multinomial", [real(r, c, low=0, tracked=False)], lambda p: (lambda: p.multinomial(1), []))


def moves(r: int, c: int) -> Iterator[Row]:
    x = real(r, c)
    yield Row("contiguous", "contiguous", [turned(r, c)], Tensor.contiguous)
    yield Row("pad", "pad", [x, [2, 3, 1, 1], PadMode["constant"], 0], lambda x, amounts, *_: F.pad(x, amounts))
    yield Row("repeat", "repeat", [real(r // 2, c // 2), [2, 2]], Tensor.repeat)
    yield Row("embedding", "embedding", [whole(r, below=4 * r), real(4 * r, c), None], F.embedding)
    yield Row("one_hot", "one_hot", [whole(r, below=c), c], F.one_hot)
    for dim, n in enumerate((r, c)):
        places = whole(r, c, below=n)
        yield Row(f"cat {dim}", "cat", [[real(r // 2, c)] * 2, dim], torch.cat)
        yield Row(f"flip {dim}", "flip", [x, [dim]], torch.flip)
        yield Row(f"roll {dim}", "roll", [x, 3, dim], torch.roll)
        yield Row(f"gather {dim}", "gather", [x, dim, places], torch.gather)
        yield Row(f"scatter_add {dim}", "scatter_add", [x, dim, places, x], torch.scatter_add)
        yield Row(f"index_select {dim}", "index_select", [x, dim, whole(n, below=n)], torch.index_select)
        yield Row(f"cumsum {dim}", "cumsum", [x, dim], torch.cumsum)
        yield Row(f"sort {dim}", "sort", [real(r // 2, c // 2), dim, False], lambda x, dim, _: x.sort(dim=dim, stable=True)[0])
        yield Row(f"topk {dim}", "topk", [x, 5, dim, True], lambda *args: torch.topk(*args)[0])


def reductions(shape: list[int], r: int, c: int) -> Iterator[Row]:
    x, matrix = real(*shape), real(r, c)
    yield Row("sum all", "sum", [x, [], False], torch.sum)
    yield Row("sum transposed", "sum", [turned(r, c), [1], False], torch.sum)
    yield Row("mean 0 and 2", "mean", [x, [0, 2], False], torch.mean)
    for dim in range(3):
        for name in ("sum", "amax", "logsumexp"):
            yield Row(f"{name} {dim}", name, [x, [dim], False], getattr(torch, name))
        yield Row(f"var {dim}", "var", [x, [dim], True, False], torch.var)
        yield Row(f"norm {dim}", "norm", [x, 2, [dim], False], torch.linalg.vector_norm)
        yield Row(f"argmax {dim}", "argmax", [real(*shape, tracked=False), dim, False], torch.argmax)
        yield Row(f"softmax {dim}", "softmax", [x, dim], torch.softmax)
    yield Row("log_softmax", "log_softmax", [matrix, 1], torch.log_softmax)
    yield Row("layer_norm", "layer_norm", [matrix, [c], real(c), real(c), 1e-5], F.layer_norm)
    yield Row("rms_norm", "rms_norm", [matrix, real(c), 1e-5], lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps))
    mean, labels = Reduction["mean"], whole(r, below=c)
    yield Row("cross_entropy", "cross_entropy", [matrix, labels, None, -100, mean, 0.0], lambda x, y, *_: F.cross_entropy(x, y))
    yield Row("nll_loss", "nll_loss", [matrix, labels, None, -100, mean], lambda x, y, *_: F.nll_loss(x, y))
    targets = real(r, c, low=0, tracked=False)
    yield Row("mse_loss", "mse_loss", [matrix, targets, mean], lambda x, y, _: F.mse_loss(x, y))
    name = "binary_cross_entropy_with_logits"
    yield Row("binary_cross_entropy", name, [matrix, targets, None, mean, None], lambda x, y, *_: getattr(F, name)(x, y))


def products(m: int, k: int, n: int) -> Iterator[Row]:
    cases = {
        "": [real(m, k), real(k, n)],
        " left transposed": [turned(m, k), real(k, n)],
        " right transposed": [real(m, k), turned(k, n)],
        " batched": [real(12, m // 3, k // 4), real(12, k // 4, n // 3)],
        " by a vector": [real(2 * m, 2 * k), real(2 * k)],
        " deep": [real(m // 8 + 1, 8 * k), real(8 * k, n // 8 + 1)],
    }
    for name, args in cases.items():
        yield Row("matmul" + name, "matmul", args, torch.matmul)
    for name, count in {"": m, " one row": 1, " a dozen rows": 12}.items():
        yield Row("linear" + name, "linear", [real(count, k), real(n, k), real(n)], F.linear)


def convolutions(count: int, channels: int, side: int) -> Iterator[Row]:
    x, planes = images(count, channels, side), real(count, channels, side, side)
    cases = {  # the input, its channels, the kernel, the stride and the groups
        "3x3": (x, channels, 3, 1, 1),
        "3x3 channels first": (planes, channels, 3, 1, 1),
        "1x1": (x, channels, 1, 1, 1),
        "3x3 strided": (x, channels, 3, 2, 1),
        "3x3 depthwise": (x, 1, 3, 1, channels),
        "7x7 of three channels": (images(count, 3, 2 * side), 3, 7, 2, 1),
    }
    for name, (given, depth, size, stride, groups) in cases.items():
        weights = [images(channels, depth, size) if given is not planes else real(channels, depth, size, size), real(channels)]
        yield Row(f"conv2d {name}", "conv2d", [given, *weights, stride, size // 2, 1, groups], F.conv2d)
    line = real(count, channels, side * side)
    yield Row("conv1d", "conv1d", [line, real(channels, channels, 5), real(channels), 1, 2, 1, 1], F.conv1d)
    for name, given in {"": x, " channels first": planes, " of one channel": real(count, 1, 4 * side, 4 * side)}.items():
        yield Row("max_pool2d" + name, "max_pool2d", [given, 2, 2, 0, 1, False, True], lambda x, *_: F.max_pool2d(x, 2))
        yield Row("avg_pool2d" + name, "avg_pool2d", [given, 3, 2, 1, 1, False, True], lambda x, *_: F.avg_pool2d(x, 3, 2, 1))
    yield Row("adaptive_avg_pool2d", "adaptive_avg_pool2d", [x, 1], F.adaptive_avg_pool2d)
    for name, given in {"": x, " channels first": planes}.items():
        running = [real(channels, low=1, tracked=False)] * 2
        args = [given, *running, real(channels), real(channels), True, 0.1, 1e-5]
        yield Row("batch_norm" + name, "batch_norm", args, F.batch_norm)

    def block(x: Tensor, width: int) -> Prepared:
        layers = nn.Sequential(nn.Conv2d(width, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        return called(layers.to(memory_format=torch.channels_last), x)

    yield Row("conv, batch norm, relu", "ConvBlock", [x, channels], block)


def called(layer: nn.Module, *inputs: Any, **named: Any) -> Prepared:
    return lambda: layer(*inputs, **named), list(layer.parameters())


def decoding(prompt: Tensor, heads: int, depth: int) -> Prepared:
    batch, length, width = prompt.shape
    layers = [nn.TransformerEncoderLayer(width, heads, 4 * width) for _ in range(depth)]
    caches = torch.zeros(depth, 2, batch, heads, length, width // heads).unbind()

    def run() -> None:
        for t in range(length):
            x = prompt[:, t : t + 1]
            for layer, cache in zip(layers, caches):
                own = layer.self_attn
                qkv = F.linear(x, own.in_proj_weight, own.in_proj_bias).view(batch, 1, 3, heads, -1).permute(2, 0, 3, 1, 4)
                cache[:, :, :, t : t + 1] = qkv[1:]
                mixed = F.scaled_dot_product_attention(qkv[0], *cache[:, :, :, : t + 1])
                x = layer.norm1(x + own.out_proj(mixed.view(batch, 1, width)))
                x = layer.norm2(x + layer.linear2(layer.linear1(x).relu()))
            F.layer_norm(x, [width]).sum().item()

    return run, []


def transformers(batch: int, length: int, width: int) -> Iterator[Row]:
    x, heads = real(batch, length, width), 4

    def mlp(x: Tensor, width: int) -> Prepared:
        return called(nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)), x)

    def encoder(x: Tensor, heads: int) -> Prepared:
        return called(nn.TransformerEncoderLayer(width, heads, 4 * width, batch_first=True), x)

    def decoder(x: Tensor, memory: Tensor, heads: int) -> Prepared:
        layer = nn.TransformerDecoderLayer(width, heads, 4 * width, batch_first=True)
        return called(layer, x, memory, nn.Transformer.generate_square_subsequent_mask(length), tgt_is_causal=True)

    yield Row("feed-forward", "Mlp", [x, width], mlp)
    yield Row("encoder layer", "Encoder", [x, heads], encoder)
    yield Row("decoder layer", "Decoder", [x, x, heads], decoder)
    for count in (1, 12):
        yield Row(f"decoding 32 tokens, {count} at once", "Decode", [real(count, 32, width, tracked=False), heads, 4], decoding)


def attention(batch: int, length: int, width: int) -> Iterator[Row]:
    for text, causal, mixers in variants(length, 4, width // 4):
        name = f"attention {text.split(':')[0]}{' causal' * causal}"
        yield Row(name, "Attention", [real(batch, length, width), 4, text, causal], *attention_peers(mixers))


def stepping(make: Function, gradients: list[Tensor], clip: bool = False, **options: Any) -> Prepared:
    weights = [gradient.clone().requires_grad_() for gradient in gradients]
    optimizer = make(weights, 1e-3, fused=True, **options)
    for weight, gradient in zip(weights, gradients):
        weight.grad = gradient

    def run() -> None:
        if clip:
            nn.utils.clip_grad_norm_(weights, 1, foreach=True)
        optimizer.step()

    return run, []


def loading(pixels: Tensor, labels: Tensor, batch: int) -> Prepared:
    """By indexing, which is several times faster than torch.utils.data."""

    def run() -> None:
        for chosen in torch.randperm(len(labels)).split(batch):
            x, _ = pixels.index_select(0, chosen).float().mul_(4 / 255).sub_(2), labels[chosen]
            x[0].sum().item()

    return run, []


def on_disk(weights: list[Tensor], path: str, saves: bool) -> Prepared:
    state = {str(i): weight for i, weight in enumerate(weights)}

    def save() -> None:
        """As safely as Heddle does: to the disk, and then into place."""
        save_file(state, path + ".new")
        with open(path + ".new", "rb") as file:
            os.fsync(file.fileno())
        os.replace(path + ".new", path)
        folder = os.open(os.path.dirname(path), os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    return save if saves else lambda: [state[name].copy_(saved) for name, saved in load_file(path).items()], []


def training(width: int, folder: str) -> Iterator[Row]:
    weights = [real(*shape, tracked=False) for shape in [(width, width), (width,), (4 * width, width), (4 * width,)] * 4]
    for name, momentum in {"SGD": 0.0, "SGD with momentum": 0.9}.items():
        yield Row(name, "SgdStep", [weights, momentum], lambda all_, momentum: stepping(torch.optim.SGD, all_, momentum=momentum))
    yield Row("Adam", "AdamStep", [weights], lambda all_: stepping(torch.optim.Adam, all_))
    for name, clip in {"AdamW": False, "AdamW after clipping": True}.items():
        yield Row(name, "AdamWStep", [weights, clip], lambda all_, clip: stepping(torch.optim.AdamW, all_, clip))
    count, side = 8 * width, 8 + math.isqrt(width)
    samples = [whole(count, 3, side, side, below=256, dtype=torch.uint8), whole(count, below=10)]
    yield Row("loading an epoch", "Load", [*samples, width // 4], loading)
    for name, saves in {"saving": True, "opening": False}.items():
        yield Row(f"{name} a checkpoint", "Checkpoint", [weights, f"{folder}/model.safetensors", saves], on_disk)


def rows(draw: random.Random, size: int, folder: str) -> Iterator[Row]:
    def about(*sizes: int) -> int:
        return round(sizes[size] * draw.uniform(0.75, 1.25))

    yield from elementwise(about(10, 200, 1800), about(30, 300, 2000))
    yield from moves(about(10, 200, 1800), about(30, 300, 2000))
    yield from reductions([about(4, 20, 100), about(6, 50, 150), about(12, 60, 250)], about(10, 200, 1800), about(30, 300, 2000))
    yield from products(about(12, 150, 900), about(20, 200, 900), about(20, 200, 900))
    yield from convolutions(about(2, 8, 24), 4 * about(2, 8, 16), about(8, 16, 40))
    yield from transformers(about(2, 6, 6), about(10, 50, 200), 8 * about(4, 16, 48))
    yield from attention([2, 2, 1][size], 64 * about(1, 8, 32), 16 * about(2, 8, 16))
    yield from training(about(16, 128, 512), folder)
