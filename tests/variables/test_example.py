"""``examples/train.py``."""

import itertools
import re
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from arraykit.device import resolve
from tests.processes import ROOT, run_command


def accuracy(printed):
    return float(re.search(r"held-out accuracy: ([\d.]+)%", printed)[1])


@pytest.mark.slow
def test_a_killed_run_ends_with_the_weights_of_an_unbroken_one(tmp_path):
    pytest.importorskip("sklearn")
    broken, unbroken = tmp_path / "broken", tmp_path / "unbroken"
    command = [sys.executable, "examples/train.py", "--out", broken, "--epochs=1000"]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as victim:
        try:
            assert any(line.startswith("epoch 1:") for line in victim.stdout)
        finally:
            victim.kill()
        epochs = f"--epochs={len(victim.stdout.readlines()) + 3}"  # beyond wherever the kill found it
    shutil.copytree(broken / "digits", unbroken / "digits")
    resumed = run_command("examples/train.py", "--out", broken, epochs)
    whole = run_command("examples/train.py", "--out", unbroken, epochs)
    assert "resumed after step" in resumed and "epoch 1:" in whole and accuracy(resumed) == accuracy(whole) > 90
    assert (broken / "checkpoint.safetensors").read_bytes() == (unbroken / "checkpoint.safetensors").read_bytes()


@pytest.mark.slow
def test_it_learns_on_a_gpu(cupy, tmp_path):
    """To tell dark images from light ones, which takes fewer steps than digits."""
    for part, label, index in itertools.product(["train", "test"], [0, 1], range(16)):
        (folder := tmp_path / "digits" / part / str(label)).mkdir(parents=True, exist_ok=True)
        Image.new("L", (8, 8), 150 * label + index).save(folder / f"{index}.png")
    printed = run_command("examples/train.py", "--out", tmp_path, "--epochs=3")
    assert f"device: {resolve('cuda')}" in printed and accuracy(printed) == 100
