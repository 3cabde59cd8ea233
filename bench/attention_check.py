#!/usr/bin/env python3
"""Check attention variants against outside implementations, with the same weights and inputs.

Needs torch, safetensors, transformers and performer-pytorch, and `./run build`.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from performer_pytorch.performer_pytorch import causal_linear_attention_noncuda, linear_attention
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from transformers import LongformerConfig
from transformers.models.longformer.modeling_longformer import LongformerSelfAttention

BIN = Path(__file__).resolve().parent.parent / "build" / "bin"
LENGTH, WIDTH, HEADS = 256, 64, 4
TOLERANCE = 2e-5  # of the largest value


def with_gradient(name: str, y: Tensor, x: Tensor) -> dict[str, Tensor]:
    return {name: y, f"{name}_gradient": torch.autograd.grad(y.square().sum(), x)[0]}


def longformer(case: dict[str, Tensor]) -> dict[str, Tensor]:
    config = LongformerConfig(hidden_size=WIDTH, num_attention_heads=HEADS, attention_window=[64])
    layer = LongformerSelfAttention(config, 0).eval()
    for part in ("weight", "bias"):
        for ours, suffix in ((f"in_proj_{part}", ""), (f"mechanism.global_proj.{part}", "_global")):
            case[ours] = torch.cat([getattr(getattr(layer, name + suffix), part) for name in ("query", "key", "value")])
    case |= {"out_proj.weight": torch.eye(WIDTH), "x": torch.randn(2, LENGTH, WIDTH), "lengths": torch.tensor([LENGTH, 210])}
    padding = torch.arange(LENGTH) >= case["lengths"][:, None]
    chosen = torch.isin(torch.arange(LENGTH), torch.tensor([0, 70, 140, 200])).expand(2, -1)
    x = case["x"].requires_grad_()
    return with_gradient("longformer", layer(x, 1e4 * (chosen.float() - padding.float()), padding, chosen, True)[0], x)


def flex(case: dict[str, Tensor]) -> dict[str, Tensor]:
    """FlexAttention has no backward pass on a CPU."""
    offsets = case["offsets"] = torch.randn(HEADS, 17)
    window = create_block_mask(lambda b, h, i, j: (j <= i) & (i - j <= 100), None, None, LENGTH, LENGTH, "cpu")

    def capped(s: Tensor, batch: Tensor, head: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return 5 * torch.tanh(s / 5) + offsets[head, (i - j).clamp(-8, 8) + 8]

    with torch.no_grad():
        return {"flex": flex_attention(case["q"], case["k"], case["v"], capped, window)}


def linear(case: dict[str, Tensor]) -> dict[str, Tensor]:
    results: dict[str, Tensor] = {}
    k = case["k"].clone().requires_grad_()
    for name, function in (("linear", linear_attention), ("causal_linear", causal_linear_attention_noncuda)):
        results |= with_gradient(name, function(*(torch.nn.functional.elu(x) + 1 for x in (case["q"], k)), case["v"]), k)
    return results


def main() -> int:
    torch.manual_seed(0)
    case = {name: torch.randn(2, HEADS, LENGTH, WIDTH // HEADS) for name in "qkv"}
    theirs = longformer(case) | flex(case) | linear(case)
    with tempfile.TemporaryDirectory() as folder:
        save_file({name: x.detach() for name, x in case.items()}, f"{folder}/in")
        subprocess.run([BIN / "heddle-attention-outputs", f"{folder}/in", f"{folder}/out"], check=True)
        ours = load_file(f"{folder}/out")
    errors = {name: float(((ours[name] - x).abs().max() / x.abs().max()).detach()) for name, x in theirs.items()}
    for name, error in errors.items():
        print(f"{name:24}{error:.1e} of the largest value")
    return 0 if all(error < TOLERANCE for error in errors.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
