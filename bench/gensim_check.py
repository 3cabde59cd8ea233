#!/usr/bin/env python3
"""Compare the word2vec example with gensim: word similarity, speed on one thread, and loading the export.

Needs gensim, and `./run build`. The two share their default settings. gensim scores both sides' vectors.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from gensim.models import KeyedVectors, Word2Vec

WORD2VEC = Path(__file__).resolve().parent.parent / "build" / "bin" / "word2vec"
EPOCHS = 5
TOLERANCE = 0.03


def correlation(vectors: KeyedVectors, similarity: Path) -> float:
    return float(vectors.evaluate_word_pairs(similarity)[1].statistic)


def run_heddle(text: Path, similarity: Path, cbow: bool, seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as out:
        flags = ["--data", text, "--similarity", similarity, "--seed", seed, "--device", "cpu", "--out", out]
        command = [str(part) for part in [WORD2VEC, *flags, *["--cbow"] * cbow]]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | {"HEDDLE_THREADS": "1"})
        metrics = json.loads(Path(out, "metrics.json").read_text())
        score = correlation(KeyedVectors.load_word2vec_format(f"{out}/vectors.txt"), similarity)
    assert abs(score - metrics["similarity"]) < 1e-3, "gensim scores the export differently"
    return score, metrics["words_per_cpu_second"]


def run_gensim(text: Path, similarity: Path, cbow: bool, seed: int) -> tuple[float, float]:
    sentences = [line.split() for line in text.read_text("utf-8").splitlines()]
    model = Word2Vec(sg=int(not cbow), workers=1, seed=seed)
    model.build_vocab(sentences)
    start = time.process_time()
    _, words = model.train(sentences, total_examples=len(sentences), epochs=EPOCHS)
    speed = words / (time.process_time() - start)
    return correlation(model.wv, similarity), speed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="such as ptb.train.txt")
    parser.add_argument("similarity", type=Path, help="word, word and score between tabs, such as WordSim-353")
    parser.add_argument("--seeds", type=int, default=3)
    flags = parser.parse_args()
    gaps = []
    for cbow in False, True:
        means = []
        for name, run in ("Heddle", run_heddle), ("gensim", run_gensim):
            scores, speeds = zip(*(run(flags.text, flags.similarity, cbow, seed) for seed in range(flags.seeds)), strict=True)
            means.append(statistics.mean(scores))
            print(
                f"{'CBOW' if cbow else 'skip-gram':9} {name}: correlation {means[-1]:.3f}",
                f"({', '.join(f'{score:.3f}' for score in scores)}), {statistics.median(speeds):,.0f} words a CPU second",
            )
        gaps.append(abs(means[0] - means[1]))
    assert max(gaps) < TOLERANCE


if __name__ == "__main__":
    main()
