#!/usr/bin/env python3
"""Check Heddle's files against PyTorch and TensorBoard, through the cifar and demo examples.

Needs torch, safetensors and tensorboard, and `./run build`.
"""

import argparse
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator  # type: ignore
from torch import nn

BIN = Path(__file__).resolve().parent.parent / "build" / "bin"


def run(example: str, *flags: object) -> None:
    subprocess.run([BIN / example, *map(str, flags)], check=True, stdout=subprocess.DEVNULL)


def cnn() -> nn.Sequential:
    layers: list[nn.Module] = []
    for c_in, c_out in [(3, 32), (32, 32), (32, 64)]:
        layers += [nn.Conv2d(c_in, c_out, 5, padding=2), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(1024, 64), nn.Linear(64, 10))


def compare_logits(case: str, model: nn.Module, out: Path) -> None:
    sample = load_file(out / "sample.safetensors")
    difference = (model(sample["images"]) - sample["logits"]).abs().max().item()
    print(f"{case}: the logits differ by {difference:.1e} at most")
    assert difference < 1e-4


def check_weights(data: Path, scratch: Path) -> None:
    run("cifar", "--data", data, "--steps", 20, "--out", scratch / "ours")
    model = cnn()
    model.load_state_dict(load_file(scratch / "ours" / "model.safetensors"))
    compare_logits("Heddle to PyTorch", model, scratch / "ours")

    model = cnn()
    save_file(model.state_dict(), scratch / "torch.safetensors")
    run("cifar", "--data", data, "--steps", 0, "--weights", scratch / "torch.safetensors", "--out", scratch / "theirs")
    compare_logits("PyTorch to Heddle", model, scratch / "theirs")


def expect_steps(case: str, out: Path, last: int) -> None:
    """TensorBoard has two readers in Python, which treat a restart differently."""
    plain = event_accumulator.EventAccumulator(str(out)).Reload().Scalars("loss")
    plugin = plugin_event_accumulator.EventAccumulator(str(out)).Reload().Tensors("loss")
    for events in plain, plugin:
        assert [event.step for event in events] == list(range(1, last + 1))
    print(f"{case}: TensorBoard sees steps 1 to {last}, once each")


def check_log(out: Path) -> None:
    def train_until(steps: int) -> None:
        run("demo", "--out", out, "--resume", "--steps", steps)

    train_until(3)
    expect_steps("three scalars, then exit", out, 3)
    train_until(100)
    expect_steps("reopened at once", out, 100)
    shutil.copy(out / "checkpoint.safetensors", out / "step-100")
    train_until(150)
    shutil.copy(out / "step-100", out / "checkpoint.safetensors")
    train_until(120)
    expect_steps("logged to 150, resumed at 100", out, 120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of CIFAR-10's binary files")
    data = parser.parse_args().data
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        check_log(Path(scratch) / "log")
        check_weights(data, Path(scratch))


if __name__ == "__main__":
    main()
