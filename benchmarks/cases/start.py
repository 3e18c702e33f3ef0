"""How long a new process takes, imports and all, to give the first batch of the README's recipe on the CPU."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import arraykit as ak
from benchmarks import photos
from benchmarks.harness import THREADS, Options, Result

_PROGRAM = f"""
import sys
import arraykit as ak
from arraykit import transforms as T

steps = [T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.TrivialAugmentWide(), T.Normalize([0.5] * 3, [0.25] * 3)]
loader = ak.Loader(ak.data.folder(sys.argv[1]), T.Compose(steps), 32, device="cpu", num_threads={THREADS})
assert next(iter(loader))["image"].shape[1:] == (3, 224, 224)
"""


def _seconds(root: Path, folder: Path, **environment: str) -> float:
    """With the package that ``folder`` has."""
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-c", _PROGRAM, root.absolute()], check=True, cwd=folder, env=os.environ | environment
    )
    return time.perf_counter() - start


def run(options: Options) -> Iterator[Result]:
    package = Path(ak.__file__).parent
    with photos.chosen(options, 64, 500, 375) as root, tempfile.TemporaryDirectory() as folder:
        _seconds(root, package.parent)
        yield Result("the first batch, with its kernels cached", "seconds", _seconds(root, package.parent), at_most=2)
        if options.quick:  # the rest is a minute of compiling
            return
        site = Path(folder)
        shutil.copytree(package, site / "arraykit")
        yield Result("the first batch in a new checkout", "seconds", _seconds(root, site, NUMBA_CACHE_DIR=f"{site}/a"))
        subprocess.run([sys.executable, "-m", "arraykit.prebuild"], check=True, cwd=site)  # as building a wheel does
        seconds = _seconds(root, site, NUMBA_CACHE_DIR=f"{site}/b")
        yield Result("the first batch after installing a wheel", "seconds", seconds, at_most=3)
