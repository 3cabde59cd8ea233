#!/usr/bin/env python3
"""Compare every op, layer, loss and optimizer with PyTorch on seeded random cases: values, dtypes, gradients, refusals.

Needs torch, and `cmake --build build --target heddle-parity`. Heddle gets strided views, and PyTorch dense copies.
"""

import argparse
import itertools
import json
import math
import re
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np
import torch
from parity_draw import DTYPES, Data, Draw
from parity_ops import OPS, Op

DRIVER = Path(__file__).resolve().parent.parent / "build" / "bin" / "heddle-parity"

# The rows of "Deliberate differences" in docs/pytorch.md, each with patterns for the lines that it explains.
DOCUMENTED = {
    "dtypes and derivatives that PyTorch lacks": [r"PyTorch refuses: (backward|.*(not implemented for|LongTensor|Integral))"],
    "mixed dtypes": [
        r"^(lerp|allclose|binary_cross\w+)/.*PyTorch refuses: .*(type|match)",
        r"^binary_cross\w+/.*result 0 is torch",
        r"^\w+(_norm|Norm\w*)/.*Heddle refuses: .* but the weights are",
    ],
    "integers where floats are needed": [r"Heddle refuses: (\w+: the (input|tensor) is|randn?:) (bool|u8|i32|i64)"],
    "bools and bits": [
        r"^(not|and|or|xor|sign|matmul|linear)/.*Heddle refuses: .*bool",
        r"PyTorch refuses: .*[bB]ool",
        r"^square/\d+ \[bool",
    ],
    "a number outside u8": [
        r"^(mod|floor_divide|pow|eq|ne|[lg][te]|m\w+imum|where|clamp\w*)/(?=.*uint8)(?=[^:]*[ \[](-[12]|300)[,\]])",
        r"Heddle refuses: .* u8 cannot hold -",
    ],
    "empty tensors": [
        r"\w\[(\d+, )*0[,\]].*PyTorch refuses",
        r"\w\[(\d+, )*0[,\]].*Heddle refuses: (batch_norm|roll|linear|conv|attention|.* has nothing to|.* no elements to)",
        r"^(cross_entropy|nll_loss)/\d+ \[\w+\[0[,\]].*is finite, not NaN",  # an empty batch
    ],
    "a dimension of a tensor that has none": [r"^(transpose|sort|argsort|topk|flip|[fF]latten)/\d+ \[\w+\[\].* refuses"],
    "padding that wraps twice or leaves nothing": [r"^pad/.*PyTorch refuses: .*(wrapping around|too small|must be >= 1)"],
    "negative indices": [r"^index/.*Heddle refuses: .*index -1"],
    "norms of orders under 1": [r"Heddle refuses: norm: the order"],
    "a target of 0, or a dropped element": [
        r"^(kl_div|cross_entropy|binary_cross\w+|dropout)/.* is finite, not NaN, of (inf|NaN)"
    ],
    "the remainder by a tiny number": [r"^mod/\d+ \[.*, -?1e-(06|20)\]: (result|gradient)"],
    "division by infinity": [r"^(floor_divide/.*result 0|mod/.*gradient 1) .* of (infinite|NaN) operands"],
    "infinity for NaN, or the reverse": [r"is (NaN, not infinite|infinite, not NaN), of (NaN|infinite) operands"],
    "gradients of operands that hold NaN": [r"gradient .* of NaN operands"],
    "gradients of prod and convolution at infinity": [r"^(prod|[cC]onv\dd)/.*gradient \d is NaN, .* of infinite operands"],
    "gradients that are NaN in PyTorch": [r"gradient \d+ is finite, not NaN"],
}


@dataclass
class Result:
    dtype: torch.dtype
    values: np.ndarray


Answer = list[Result | None] | str  # the results and then the gradients, or why the call was refused


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [mapped(item, function) for item in value]
    return {key: mapped(item, function) for key, item in value.items()} if isinstance(value, dict) else function(value)


def overflowed(values: np.ndarray, dtype: torch.dtype) -> np.ndarray:
    return np.where(np.abs(values) > torch.finfo(dtype).max, values * math.inf, values)


class Case:
    def __init__(self, op: Op, number: int, seed: int):
        self.op, self.name = op, f"{op.name}/{number}"
        self.draw = Draw(f"{seed}/{self.name}", op.dtypes, op.special, op.mixing)
        self.args = op.arguments(self.draw)
        self.inputs: dict[int, Data] = {}
        mapped(self.args, lambda x: isinstance(x, Data) and self.inputs.setdefault(id(x), x))
        self.upstream: list[Data | None] = []
        self.theirs = self.in_pytorch(widen=False)

    def in_pytorch(self, widen: bool) -> Answer:
        tensors = {
            key: x.dense(torch.float64 if widen and x.dtype.is_floating_point else x.dtype) for key, x in self.inputs.items()
        }
        try:
            y = self.op.function(*mapped(self.args, lambda x: tensors[id(x)] if isinstance(x, Data) else x))
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError, ZeroDivisionError) as error:
            return str(error).split("\n")[0]
        results = [y] if isinstance(y, torch.Tensor) else list(y)
        if not widen:
            self.upstream = [self.draw.reals([*y.shape], y.dtype) if y.requires_grad else None for y in results]
        tracked = [x for x in tensors.values() if x.requires_grad]
        sources = [(y, up.dense(y.dtype)) for y, up in zip(results, self.upstream) if up]
        try:
            if sources:
                torch.autograd.backward([y for y, _ in sources], [up for _, up in sources])
        except RuntimeError as error:
            return "backward: " + str(error).split("\n")[0]
        return [
            None if t is None else Result(t.dtype, (t.double() if t.is_floating_point() else t.long()).detach().numpy())
            for t in results + [x.grad for x in tracked]
        ]

    def tensors(self) -> list[Data]:
        return [*self.inputs.values(), *filter(None, self.upstream)]

    def question(self) -> str:
        numbers = {id(x): i for i, x in enumerate(self.tensors())}

        def plain(x: Any) -> Any:
            if isinstance(x, Data):
                return {"tensor": numbers[id(x)]}
            if isinstance(x, torch.dtype | Enum):
                return x.value if isinstance(x, Enum) else DTYPES.index(x)
            return str(x) if isinstance(x, float) and not math.isfinite(x) else x

        about = [{**vars(x), "stored": x.stored.size, "dtype": plain(x.dtype)} for x in self.tensors()]
        return json.dumps({"op": self.op.name, "tensors": about, **mapped({"args": self.args, "upstream": self.upstream}, plain)})

    def __str__(self) -> str:
        args = [arg for arg in self.args if not isinstance(arg, dict)]
        shown = mapped(args, lambda x: f"{str(x.dtype)[6:]}{x.shape}" if isinstance(x, Data) else x)
        return self.name + " " + str(shown).replace("'", "")

    def allowance(self, expected: Result, is_gradient: bool) -> np.ndarray:
        """For each stage, two roundings in the result's dtype, and 4 sqrt(n) in the one that sums n terms.

        The scale is an element's own size. Where terms may cancel, it is the largest size, and at least 1.
        """
        reals = [x.dtype for x in self.inputs.values() if x.dtype.is_floating_point and is_gradient] + [expected.dtype]
        if is_gradient:
            reals += [up.dtype for up in self.upstream if up]
        eps = max(torch.finfo(dtype).eps for dtype in reals)
        largest = max([expected.values.size] + [math.prod(x.shape) for x in self.tensors()])
        sums = self.op.sums or (is_gradient and expected.values.size != max(math.prod(up.shape) for up in self.upstream if up))
        size = np.nan_to_num(np.abs(expected.values), posinf=0)
        scale = size.max(initial=1) if sums else np.maximum(size, 1 if is_gradient else 0)
        share = 2 * eps + 4 * math.sqrt(largest if sums else 1) * min(eps, torch.finfo(torch.float32).eps)
        return self.op.stages * share * scale + torch.finfo(expected.dtype).tiny

    def differences(self, ours: Answer) -> Iterator[str]:
        theirs = self.theirs
        if isinstance(ours, str) or isinstance(theirs, str):
            if isinstance(ours, str) != isinstance(theirs, str):
                yield f"Heddle refuses: {ours}" if isinstance(ours, str) else f"PyTorch refuses: {theirs}"
            return
        if len(ours) != len(theirs):
            yield f"{len(ours)} results and gradients, not {len(theirs)}"
            return
        for i, (a, b) in enumerate(zip(ours, theirs)):
            is_gradient = i >= len(self.upstream)
            what = f"gradient {i - len(self.upstream)}" if is_gradient else f"result {i}"
            if a is None or b is None:
                if any(part and np.any(part.values) for part in (a, b)):
                    yield f"{what} is missing in {'Heddle' if b else 'PyTorch'}"
            elif (a.dtype, a.values.shape) != (b.dtype, b.values.shape):
                yield f"{what} is {a.dtype} {a.values.shape}, not {b.dtype} {b.values.shape}"
            elif (wrong := self.beyond(a, b, is_gradient)).any():
                # PyTorch rounds too, so what it gives in f64 is as right as what it gives in the case's dtype.
                wide = self.in_pytorch(widen=True)
                if b.dtype.is_floating_point and not isinstance(wide, str) and (exact := wide[i]):
                    wrong &= self.beyond(a, Result(b.dtype, overflowed(exact.values, b.dtype)), is_gradient)
                yield from self.kinds(what, a.values, b.values, wrong)

    def kinds(self, what: str, ours: np.ndarray, theirs: np.ndarray, wrong: np.ndarray) -> Iterator[str]:
        """One line for each way in which elements differ, so that a documented way hides no other."""
        tests = {"finite": np.isfinite, "infinite": np.isinf, "NaN": np.isnan}
        operands: list[np.ndarray] = []
        mapped(self.args, lambda x: operands.append(np.array(x)) if isinstance(x, float) else None)
        operands += [x.dense(torch.float64).detach().numpy() for x in self.inputs.values()]
        worst = next((kind for kind in ("NaN", "infinite") if any(tests[kind](x).any() for x in operands)), "finite")
        for a, b in itertools.product(tests, repeat=2):
            for place in np.argwhere(wrong & tests[a](ours) & tests[b](theirs))[:1]:
                at = tuple(place.tolist())
                inputs = [float(x[at]) for x in operands if x.shape == ours.shape and not self.op.sums]
                yield f"{what} is {a}, not {b}, of {worst} operands: {ours[at]} and {theirs[at]} at {at} {inputs}"

    def beyond(self, ours: Result, theirs: Result, is_gradient: bool) -> np.ndarray:
        a, b = ours.values, theirs.values
        if not theirs.dtype.is_floating_point:
            return np.asarray(a != b)
        return np.asarray(~((a == b) | (np.isnan(a) & np.isnan(b)) | (np.abs(a - b) <= self.allowance(theirs, is_gradient))))


def in_heddle(cases: list[Case], device: str) -> list[Answer]:
    with tempfile.TemporaryDirectory() as folder:
        sent, received = Path(folder, "in"), Path(folder, "out")
        with sent.open("wb") as file:
            file.writelines(x.stored.tobytes() for case in cases for x in case.tensors())
        questions = "".join(case.question() + "\n" for case in cases)
        done = subprocess.run([DRIVER, device, sent, received], check=False, input=questions, stdout=subprocess.PIPE, text=True)
        replies = [json.loads(line) for line in done.stdout.splitlines()]
        if done.returncode != 0:
            sys.exit(f"Heddle ended with status {done.returncode} at {cases[min(len(replies), len(cases) - 1)]}")
        elements = np.fromfile(received, np.int64)

    def result(about: dict[str, Any]) -> Result:
        dtype, values = DTYPES[about["dtype"]], elements[about["start"] :][: math.prod(about["shape"])].reshape(about["shape"])
        return Result(dtype, values.view(np.float64) if dtype.is_floating_point else values)

    return [reply if isinstance(reply, str) else [about and result(about) for about in reply] for reply in replies]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=120, help="for each op")
    parser.add_argument("--ops", default=".*", help="a pattern for their names")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--show", type=int, default=3, help="differences for each op")
    flags = parser.parse_args()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")

    ops = [op for op in OPS if re.fullmatch(flags.ops, op.name)]
    cases = [Case(op, number, flags.seed) for op in ops for number in range(flags.cases)]
    outcomes: Counter[str] = Counter()
    faults: Counter[str] = Counter()
    for case, ours in zip(cases, in_heddle(cases, flags.device)):
        rows = set()
        for difference in case.differences(ours):
            text = f"{case}: {difference}"
            row = next((row for row, patterns in DOCUMENTED.items() if re.search("|".join(patterns), text)), "")
            rows.add("documented: " + row if row else "NOT DOCUMENTED")
            kind = re.sub(r"\d+|operands.*|\(.*\)", "", case.op.name + difference)[:60]
            faults[kind] += not row
            if not row and faults[kind] <= flags.show:
                print(f"{case}\n    {difference}")
        outcomes[min(rows, default="both refuse" if isinstance(ours, str) else "the same results and gradients")] += 1
    print(f"{len(cases)} cases of {len(ops)} ops, against PyTorch {torch.__version__}")
    for outcome, count in outcomes.most_common():
        print(f"{count:7} {outcome}")
    sys.exit(1 if faults.total() else 0)


if __name__ == "__main__":
    main()
