#!/usr/bin/env python3
"""Check Heddle's transport plans, their costs and the costs' gradients against POT's, which are in f64.

Needs POT, torch and safetensors, and `./run build`.
"""

import subprocess
import tempfile
from pathlib import Path

import ot
import torch
from safetensors.torch import load_file, save_file

BIN = Path(__file__).resolve().parent.parent / "build" / "bin"
TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-3}

Problem = dict[str, torch.Tensor]


def clouds(m: int, n: int) -> Problem:
    """Squared distances between points of the unit square, with uneven masses."""
    x, y, a, b = (torch.rand(shape).double() for shape in [(m, 2), (n, 2), (m,), (n,)])
    return {"cost": torch.cdist(x, y) ** 2, "a": a / a.sum(), "b": b / b.sum()}


def warehouses() -> Problem:
    """The problem of `match --warehouses`."""
    problem = {"cost": [[4, 6, 9, 12, 7], [8, 3, 5, 6, 11], [10, 9, 4, 8, 5]], "a": [30, 45, 25], "b": [10, 25, 20, 30, 15]}
    return {name: torch.tensor(values).double() for name, values in problem.items()}


def heddle(problem: Problem, regularizer: float, iterations: int, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    settings = {"regularizer": torch.tensor(regularizer, dtype=torch.float64), "iterations": torch.tensor(iterations)}
    with tempfile.TemporaryDirectory() as scratch:
        paths = Path(scratch, "problem"), Path(scratch, "answers")
        save_file({name: values.to(dtype) for name, values in problem.items()} | settings, paths[0])
        subprocess.run([BIN / "heddle-transport-outputs", *paths], check=True)
        return load_file(paths[1])


def check(name: str, problem: Problem, regularizer: float, iterations: int) -> None:
    a, b, cost = problem["a"], problem["b"], problem["cost"].clone().requires_grad_()
    plan = ot.sinkhorn(a, b, cost, regularizer, method="sinkhorn_log", numItermax=iterations, stopThr=0, warn=False)
    distance = (plan * cost).sum()
    expected = {"plan": plan, "distance": distance, "gradient": torch.autograd.grad(distance, cost)[0]}
    print(f"{name}, regularizer {regularizer}: POT's cost is {distance:.6f}, and {ot.emd2(a, b, cost):.6f} with none")
    for dtype, tolerance in TOLERANCES.items():
        ours = heddle(problem, regularizer, iterations, dtype)
        errors = {key: ((ours[key] - value).abs().max() / value.abs().max()).item() for key, value in expected.items()}
        print(f"  {dtype}: relative errors", ", ".join(f"{key} {error:.1e}" for key, error in errors.items()))
        assert all(error < tolerance for error in errors.values())


def main() -> None:
    torch.manual_seed(0)
    problem = clouds(30, 40)
    for regularizer, iterations in (1, 100), (0.1, 100), (0.01, 1000), (0.001, 6000):
        check("30 by 40 points", problem, regularizer, iterations)
    for regularizer in 2, 0.05:
        check("warehouses", warehouses(), regularizer, 1000)


if __name__ == "__main__":
    main()
