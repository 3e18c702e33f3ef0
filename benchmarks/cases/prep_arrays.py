"""``arraykit prep`` on 16-bit TIFF stacks beside a threaded tifffile and NumPy script, and on one very large array.

It needs 25 GB of room in the folder for temporary files.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.cases.prep import run_python
from benchmarks.harness import THREADS, Options, Result, Unavailable, interleave

_SIDE = 1024  # of the large array's planes, which are float32

_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
import numpy as np
import tifffile

source, target = map(Path, sys.argv[1:3])

def convert(path):
    stack = tifffile.imread(path).astype(np.float32)
    stack -= stack.mean()
    stack /= np.sqrt(np.square(stack).mean())
    np.save(target / f"{path.stem}.npy", stack)

target.mkdir()
with ThreadPoolExecutor(int(sys.argv[3])) as threads:
    list(threads.map(convert, source.glob("*.tif")))
"""

# A child's own record of its peak would start from its parent's size.
_WITH_PEAK = """
import re, sys
from arraykit.cli.main import main
assert not main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _words(source: Path, target: Path) -> list[str]:
    return ["prep", str(source), str(target), "--normalize", "zscore", "--threads", str(THREADS), "--quiet"]


def _stacks(options: Options, scratch: Path) -> Result:
    count, shape = options.pick((48, (64, 512, 512)), quick=(2, (5, 64, 64)))
    bytecode, root, ours, theirs = (scratch / name for name in ("bytecode", "stacks", "ours", "theirs"))
    root.mkdir()
    noise = np.random.default_rng(0).integers(100, 4096, shape, np.uint16)
    for number in range(count):
        tifffile.imwrite(root / f"{number}.tif", noise + np.uint16(number), photometric="minisblack")

    def clear() -> None:
        """So that neither waits for the disk to take the other's results."""
        for folder in (ours, theirs):
            shutil.rmtree(folder, ignore_errors=True)

    turns: dict[str, Callable[[], object]] = {
        "clear": clear,
        "ours": lambda: run_python("-m", "arraykit", *_words(root, ours), bytecode=bytecode),
        "clear again": clear,
        "script": lambda: run_python("-c", _SCRIPT, root, theirs, THREADS, bytecode=bytecode),
    }
    os.sync()
    seconds = interleave(turns, rounds=options.pick(5, quick=1))
    turns["ours"]()
    for number in range(count):
        a, b = (np.load(folder / f"{number}.npy") for folder in (ours, theirs))
        if (a.shape, a.dtype) != (b.shape, b.dtype) or not abs(a - b).max() < 1e-5:
            raise AssertionError(f"prep and the script differ in {number}.npy")
    clear()
    shutil.rmtree(root)
    detail = (
        f"{seconds['ours']:.2f} and {seconds['script']:.2f} s for {count} stacks of {'x'.join(map(str, shape))}, "
        "start-up included"
    )
    ratio = seconds["script"] / seconds["ours"]
    return Result(
        "arraykit prep, z-scoring 16-bit TIFF stacks", "speed over tifffile and NumPy", ratio, 2, None, detail
    )


def _one_array(planes: int, scratch: Path) -> tuple[float, float]:
    """The seconds until the result is on the disk, and the peak resident megabytes."""
    source, target = scratch / "large.npy", scratch / "result.npy"
    plane = np.random.default_rng(0).random((_SIDE, _SIDE), np.float32)
    with source.open("wb") as file:
        fields = {"descr": plane.dtype.str, "fortran_order": False, "shape": (planes, _SIDE, _SIDE)}
        np.lib.format.write_array_header_1_0(file, fields)
        for number in range(planes):
            file.write((plane + np.float32(number % 8)).data)
        os.fsync(file.fileno())
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", _WITH_PEAK, *_words(source, target)], text=True)
    with target.open("rb") as file:  # a small result would otherwise wait in memory, and a large one not
        os.fsync(file.fileno())
    seconds = time.perf_counter() - start
    steps = np.arange(planes) % 8
    mean, std = plane.mean(dtype=float) + steps.mean(), np.sqrt(plane.var(dtype=float) + steps.var())
    result = np.load(target, mmap_mode="r")
    for number in (0, planes // 2, planes - 1):
        if not abs(result[number] - (plane + steps[number] - mean) / std).max() < 1e-5:
            raise AssertionError(f"plane {number} of the large array is wrong")
    source.unlink()
    target.unlink()
    return seconds, int(printed.split()[-1]) * 1024 / 1e6


def large_array(options: Options, scratch: Path) -> Iterator[Result]:
    planes = options.pick(2048, quick=20)
    nbytes = planes * _SIDE * _SIDE * 4
    if shutil.disk_usage(scratch).free < 2.5 * nbytes:
        raise Unavailable(f"needs {2.5 * nbytes / 1e9:.0f} GB in {tempfile.gettempdir()}")
    seconds, peak = _one_array(planes, scratch)
    job = f"arraykit prep, one array of {nbytes / 1e9:.1f} GB"
    yield Result(job, "peak resident MB", peak, at_most=500)
    if not options.quick:
        quarter, _ = _one_array(planes // 4, scratch)
        detail = f"{seconds:.1f} and {quarter:.1f} s, until the result is on the disk"
        yield Result(job, "time over that of a quarter of it", seconds / quarter, at_most=5, detail=detail)


def run(options: Options) -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        yield _stacks(options, Path(scratch))
        yield from large_array(options, Path(scratch))
