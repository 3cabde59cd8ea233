"""PyTorch's side of the attention rows of wide.py. PyTorch has no such layers, so these are written as users write them.

Each does the arithmetic of its variant at the same sizes. They are for timing only: nothing checks their values.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_bench import attention_op, gathered_attention

Weight = Callable[..., Tensor]  # of this name and shape
Mixer = Callable[..., Tensor]  # of q, k, v, the tokens x and a Weight
attend: Callable[..., Tensor] = F.scaled_dot_product_attention


def attention_peers(mixers: list[Mixer]) -> Iterator[Callable[..., Any]]:
    def prepare(mix: Mixer, x: Tensor, heads: int, name: str, _: bool) -> tuple[Callable[[], Tensor], list[Tensor]]:
        width, parts = x.size(2), {"synth": 1, "refor": 2}.get(name[:5], 3)  # of v, q and k
        into, out = nn.Linear(width, parts * width), nn.Linear(width, width)
        own: dict[str, Tensor] = {}

        def weight(key: str, *shape: int) -> Tensor:
            return own[key] if key in own else own.setdefault(key, nn.Parameter(0.1 * torch.randn(shape)))

        def run() -> Tensor:
            projected = into(x).unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
            return out(mix(projected[1 % parts], projected[-1], projected[0], x, weight).transpose(1, 2).flatten(2))

        run()
        return run, [*into.parameters(), *out.parameters(), *own.values()]

    return (partial(prepare, mix) for mix in mixers)


def plain(function: Callable[..., Tensor], **options: Any) -> Mixer:
    return lambda q, k, v, *_: function(q, k, v, **options)


def masked(seen: Tensor) -> list[Mixer]:
    """With a dense mask, and by gathering the blocks that it touches."""
    mixers = [plain(attend, attn_mask=torch.zeros(seen.shape).masked_fill(~seen, -math.inf))]
    if not seen.view(len(seen) // 64, 64, -1, 64).any(3).any(1).all():
        w = {"pattern": "table", "block": 1, "length": len(seen)}
        mixers.append(plain(gathered_attention(w, {"blocks": seen}, str(seen.device))))
    return mixers


def in_blocks(size: int, *rows: Tensor) -> list[Tensor]:
    return [t.flatten(0, 1).unflatten(1, (-1, size)) for t in rows]


def with_earlier(blocks: Tensor) -> Tensor:
    return torch.cat([blocks.roll(1, 1), blocks], 2)


def taken(rows: Tensor, places: Tensor) -> Tensor:
    return rows.gather(2, places[..., None].expand(-1, -1, -1, rows.size(3)))


def reformer(size: int, q: Tensor, _: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    outs, totals = [], []
    for n in range(2):
        turned = q.detach() @ weight(f"rotation {n}", q.size(3), 4).detach()
        order = torch.cat([turned, -turned], 3).argmax(3).argsort(stable=True)
        qs, vs = in_blocks(size, taken(q, order), taken(v, order))
        scores = qs @ with_earlier(F.normalize(qs, dim=3)).mT
        total = scores.logsumexp(3, keepdim=True)
        back = order.argsort()
        outs.append(taken(((scores - total).exp() @ with_earlier(vs)).view(v.shape), back))
        totals.append(total.view(order.shape).gather(2, back))
    return (torch.stack(outs) * torch.stack(totals).softmax(0)[..., None]).sum(0)


def routing(size: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    centroids = weight("centroids", q.size(1), q.size(2) // size, q.size(3)).detach()
    q, k = (F.layer_norm(t, t.shape[3:]) for t in (q, k))
    rows, keys = ((centroids @ t.detach().mT).topk(size).indices.flatten(2) for t in (q, k))
    mixed = attend(*in_blocks(size, taken(q, rows), taken(k, keys), taken(v, keys))).reshape(v.shape)
    return torch.zeros_like(v).scatter_reduce(2, rows[..., None].expand(v.shape), mixed, "mean", include_self=False)


def sinkhorn(size: int, cut: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    count = q.size(2) // size
    order = x.unflatten(1, (count, size)).sum(2)[:, None] @ weight("sorter", q.size(1), x.size(2), count)
    for _ in range(7):
        order = order.log_softmax(3).log_softmax(2)
    kept = order.exp()[:, :, : cut or None]
    ks, vs = ((kept @ t.reshape(*t.shape[:2], count, -1)).view(*t.shape[:2], -1, t.size(3)) for t in (k, v))
    if cut:
        return attend(q, ks, vs)
    qs, k, v, ks, vs = in_blocks(size, q, k, v, ks, vs)
    return attend(qs, torch.cat([k, ks], 2), torch.cat([v, vs], 2)).reshape(q.shape)


def linformer(rank: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    return attend(q, weight("E", rank, k.size(2)) @ k, weight("F", rank, k.size(2)) @ v)


def compress(t: Tensor, name: str, weight: Weight, ratio: int) -> Tensor:
    groups = t[..., : t.size(-2) // ratio * ratio, :].unflatten(-2, (-1, ratio)).flatten(-2)
    return groups @ weight(name, groups.size(-1), t.size(-1))


def compressed(q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    return attend(q, compress(k, "keys", weight, 3), compress(v, "values", weight, 3))


def kernel(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return q @ (k.mT @ v) / (q @ k.sum(2)[..., None])


def performer(q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    logs = [t @ weight("features", t.size(3), 64).detach() - t.square().sum(3, True) / 2 for t in (q, k)]
    return kernel((logs[0] - logs[0].detach().amax(3, True)).exp(), (logs[1] - logs[1].detach().amax((2, 3), True)).exp(), v)


def synthesizer(form: str, q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    _, heads, n, d = v.shape
    if form == "random":
        return weight("scores", heads, n, n).softmax(2) @ v
    if form == "factorized_random":
        return (weight("left", heads, n, 32) @ weight("right", heads, 32, n)).softmax(2) @ v
    hidden = F.linear(x, weight("hidden", heads * d, x.size(2))).relu().unflatten(2, (heads, d)).transpose(1, 2)
    if form == "dense":
        return attend(hidden, weight("places", 1, heads, n, d).expand(v.shape), v)
    a, b = (hidden @ weight(name, heads, d, size) for name, size in (("a", 64), ("b", n // 64)))
    return (a[..., None, :] * b[..., None]).flatten(3).softmax(3) @ v


def recurrent(size: int, compresses: bool, q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    qs, *both = in_blocks(size, q, k, v)
    ks, vs = (with_earlier(t) for t in both)
    if compresses:
        old = [compress(t.roll(2, 1), str(i), weight, 4) for i, t in enumerate(both)]
        ks, vs = torch.cat([old[0], ks], 2), torch.cat([old[1], vs], 2)
    n, d = ks.shape[2:]
    by_distance = (qs + weight("v", d)) @ weight("distances", d, n)
    shifted = F.pad(by_distance, (1, 0)).unflatten(1, (-1, 1)).view(*qs.shape[:2], n + 1, size)[:, :, 1:].view(by_distance.shape)
    future = torch.full((size, n), -math.inf, device=q.device).triu(n - size + 1)
    return attend(qs + weight("u", d), ks, vs, shifted + future).reshape(q.shape)


def adaptive_span(size: int, q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
    qs, ks, vs = in_blocks(size, q, k, v)
    distance = torch.arange(size, device=q.device)[:, None] + size - torch.arange(2 * size, device=q.device)
    fade = ((weight("span", q.size(1), 1, 1, 1) + size - distance) / 32).clamp(0, 1) * (distance >= 0)
    weights = (qs @ with_earlier(ks).mT).softmax(3) * fade.repeat(len(q), 1, 1, 1)
    return (weights / (weights.sum(3, True) + 1e-8) @ with_earlier(vs)).view(q.shape)


def variants(n: int, heads: int, depth: int) -> Iterator[tuple[str, bool, list[Mixer]]]:
    """Heddle's name for each, whether the call is causal, and its peers."""
    size = min(64, n // 4)
    i, j = torch.arange(n)[:, None], torch.arange(n)
    near, first = (i - j).abs() <= size, (i < 2) | (j < 2)
    blocks = torch.rand(n // size, n // size).argsort(1)[i // size, j // size] < 2
    ends = [(t < size) | (t >= n - size) for t in (i, j)]
    patterns = {
        f"local:radius={size}": near,
        f"dilated:radius={size},step=2": ((i - j).abs() <= 2 * size) & ((i - j) % 2 == 0),
        "global:globals=2": first,
        f"random:block={size},count=2": blocks,
        f"added_globals:radius={size}": near | first,
        f"sparse_strided:block={size}": near | ((i - j) % size == 0),
        f"sparse_fixed:block={size},summary=4": (i // size == j // size) | (j % size >= size - 4),
        f"longformer:radius={size},globals=2,tied=true": near | first,
        f"bigbird:block={size},count=2": ((i // size - j // size).abs() <= 1) | ends[0] | ends[1] | blocks,
    }
    for name, seen in patterns.items():
        yield name, False, masked(seen)

    labels, hidden = (j - i).clamp(-12, 12) + 12, ~(near | (i < 16) | (j < 16))

    def etc(q: Tensor, k: Tensor, v: Tensor, x: Tensor, weight: Weight) -> Tensor:
        by_label = (q @ weight("labels", depth, 25)).gather(3, labels.expand(*q.shape[:2], n, n))
        return attend(q, k, v, by_label.masked_fill(hidden, -math.inf))

    slopes = 0.5 ** torch.arange(1, heads + 1).view(1, -1, 1, 1)
    two_sided: dict[str, Mixer] = {
        "full": plain(attend),
        "alibi": plain(attend, attn_mask=-slopes * (i - j).abs()),
        f"block:block={size}": lambda q, k, v, *_: attend(*in_blocks(size, q, k, v)).reshape(q.shape),
        "stride:step=4": plain(attention_op({"pattern": "stride", "stride": 4}, {}, "cpu", False)),
        f"etc:radius={size}": etc,
        f"reformer:buckets=8,rounds=2,radius={size}": partial(reformer, size),
        f"routing:size={size}": partial(routing, size),
        f"sinkhorn:block={size}": partial(sinkhorn, size, 0),
        f"sortcut:block={size},cut=2": partial(sinkhorn, size, 2),
        f"linformer:rank={size}": partial(linformer, size),
        "compressed:ratio=3": compressed,
        "linear": lambda q, k, v, *_: kernel(F.elu(q) + 1, F.elu(k) + 1, v),
        "performer:features=64": performer,
        "efficient": lambda q, k, v, *_: q.softmax(3) @ (k.softmax(2).mT @ v),
        **{f"synth_{form}": partial(synthesizer, form) for form in ("dense", "random", "factorized_dense", "factorized_random")},
    }
    causal: dict[str, Mixer] = {
        "full": plain(attend, is_causal=True),
        "linear": plain(attention_op({"pattern": "linear", "chunk": 64}, {}, "cpu", False)),
        f"xl:segment={size}": partial(recurrent, size, False),
        f"compressive:segment={size}": partial(recurrent, size, True),
        f"adaptive_span:max_span={size},start=0.9": partial(adaptive_span, size),
    }
    for is_causal, table in enumerate((two_sided, causal)):
        for name, mixer in table.items():
            yield name, bool(is_causal), [mixer]
