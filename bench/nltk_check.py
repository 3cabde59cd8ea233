#!/usr/bin/env python3
"""Check the align example's table against NLTK's IBM Model 1. Needs nltk, and `./run build`.

NLTK divides a target word's counts by how often it occurs in its sentence, so it counts a repeated word once, where
the model's likelihood counts it each time. The tables must therefore agree when align is given no repeats.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

from nltk.translate import AlignedSent, IBMModel1

ALIGN = Path(__file__).resolve().parent.parent / "build" / "bin" / "align"
STEPS = 5

Sentences = list[list[str]]
Table = dict[tuple[str | None, str], float]


def heddle_table(sources: Sentences, targets: Sentences) -> Table:
    with tempfile.TemporaryDirectory() as scratch:
        for language, sentences in ("de", sources), ("en", targets):
            Path(scratch, f"text.{language}").write_text("".join(" ".join(words) + "\n" for words in sentences), "utf-8")
        flags = ["--data", f"{scratch}/text", "--steps", str(STEPS), "--out", scratch]
        subprocess.run([ALIGN, *flags], check=True, stdout=subprocess.DEVNULL)
        rows = (line.split("\t") for line in Path(scratch, "table.tsv").read_text("utf-8").splitlines())
        return {(None if e == "<null>" else e, f): float(t) for e, f, t in rows}


def likeliest(table: Table) -> dict[str | None, tuple[float, str]]:
    best: dict[str | None, tuple[float, str]] = {}
    for (e, f), t in table.items():
        best[e] = max(best.get(e, (0, "")), (round(t, 7), f))
    return best


def compare(case: str, ours: Table, theirs: Table) -> float:
    assert ours.keys() == theirs.keys()
    worst = max(ours, key=lambda key: abs(ours[key] - theirs[key]))
    a, b = likeliest(ours), likeliest(theirs)
    same = sum(a[e][1] == b[e][1] for e in a) / len(a)
    difference = abs(ours[worst] - theirs[worst])
    print(f"{case}: {len(ours)} entries differ by {difference:.1e} at most, at {worst}")
    print(f"  {same:.2%} of the source words have the same likeliest translation")
    return difference


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a Multi30k folder")
    parser.add_argument("--pairs", type=int, help="use only the first so many")
    flags = parser.parse_args()
    sources, targets = (
        [line.split() for line in (flags.data / f"train.lc.norm.tok.{language}").read_text("utf-8").splitlines()][: flags.pairs]
        for language in ("de", "en")
    )
    start = time.process_time()
    model = IBMModel1([AlignedSent(target, source) for source, target in zip(sources, targets, strict=True)], STEPS)
    print(f"NLTK: {len(sources)} pairs, {STEPS} steps, {time.process_time() - start:.1f} CPU seconds")
    theirs = {(e, f): t for f, row in model.translation_table.items() for e, t in row.items()}

    assert compare("without repeats", heddle_table(sources, [list(dict.fromkeys(words)) for words in targets]), theirs) < 1e-8
    compare("as it is", heddle_table(sources, targets), theirs)


if __name__ == "__main__":
    main()
