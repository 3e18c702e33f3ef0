"""``arraykit prep`` beside a Pillow and NumPy script that writes the same files, and ``arraykit --help``.

The script runs on threads and on processes, as many as ours has threads, and the faster counts.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from arraykit.formats.jpeg_index import FOLDER_VARIABLE
from benchmarks import photos
from benchmarks.harness import THREADS, Options, Result, interleave, require

_STEPS = ["--resize", "256", "--crop", "224", "--normalize", "imagenet"]
_WORKERS = ("threads", "processes")
_LEVEL = 1 / 57.12  # of a pixel, once normalized

# It resamples only the window that is kept, and normalizes in place along whole rows, which is NumPy's fast case.
_LOOP = """
import multiprocessing.pool, sys
from pathlib import Path
import numpy as np
from PIL import Image, ImageOps

MEAN = np.tile(np.float32([123.675, 116.28, 103.53]), (224, 1))
GAIN = np.tile(1 / np.float32([58.395, 57.12, 57.375]), (224, 1))
source, target = map(Path, sys.argv[1:3])

def convert(path):
    image = Image.open(path)
    ImageOps.exif_transpose(image, in_place=True)
    image = image if image.mode == "RGB" else image.convert("RGB")
    sides = [int(side * 256 / min(image.size) + 0.5) for side in image.size]
    corner = [round((side - 224) / 2) for side in sides]
    box = [(start + more) * old / new for more in (0, 224) for start, old, new in zip(corner, image.size, sides)]
    array = np.asarray(image.resize((224, 224), Image.BILINEAR, box)).astype(np.float32)
    array -= MEAN
    array *= GAIN
    result = (target / path.relative_to(source)).with_suffix(".npy")
    result.parent.mkdir(parents=True, exist_ok=True)
    np.save(result, array)

Pool = multiprocessing.pool.ThreadPool if sys.argv[3] == "threads" else multiprocessing.get_context("fork").Pool
with Pool(int(sys.argv[4])) as pool:
    pool.map(convert, [path for path in source.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg")], 16)
"""


def run_python(*arguments: object, bytecode: Path) -> None:
    """With compiled modules on disk, as after an installation."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    if sys.dont_write_bytecode:
        environment["PYTHONPYCACHEPREFIX"] = str(bytecode)
    subprocess.run([sys.executable, *map(str, arguments)], env=environment, check=True, stdout=subprocess.DEVNULL)


def _check(ours: Path, theirs: Path) -> int:
    """How many files there are. Pillow rounds between its two passes, so a pixel may be a level apart."""
    names = sorted(path.relative_to(theirs) for path in theirs.rglob("*.npy"))
    if not names or names != sorted(path.relative_to(ours) for path in ours.rglob("*.npy")):
        raise AssertionError("prep and the loop wrote different names; the data must be JPEGs with distinct stems")
    for name in names:
        a, b = np.load(ours / name), np.load(theirs / name)
        if (a.shape, a.dtype) != (b.shape, b.dtype) or abs(a - b).max() > 1.01 * _LEVEL:
            raise AssertionError(f"prep and the loop differ in {name}")
    return len(names)


def run(options: Options) -> Iterator[Result]:
    require("skimage")
    data = photos.chosen(options, options.pick(1000, quick=8), 500, 375)
    with data as root, tempfile.TemporaryDirectory() as scratch:
        bytecode, ours, theirs, index = (Path(scratch, name) for name in ("bytecode", "ours", "theirs", "index"))
        os.environ[FOLDER_VARIABLE] = str(index)  # removed before each turn, since photos are prepared once
        words = ["prep", root, ours, *_STEPS, "--threads", THREADS, "--quiet"]
        # Each starts with its last results just removed, and that is not counted.
        turns: dict[str, Callable[[], object]] = {
            "clear ours": lambda: [shutil.rmtree(folder, ignore_errors=True) for folder in (ours, index)],
            "ours": lambda: run_python("-m", "arraykit", *words, bytecode=bytecode),
        }
        for workers in _WORKERS:
            turns[f"clear for {workers}"] = lambda: shutil.rmtree(theirs, ignore_errors=True)
            turns[workers] = partial(run_python, "-c", _LOOP, root, theirs, workers, THREADS, bytecode=bytecode)
        seconds = interleave(turns, rounds=options.pick(5, quick=1))
        count = _check(ours, theirs)
        helping = {"help": lambda: run_python("-m", "arraykit", "--help", bytecode=bytecode)}
        seconds |= interleave(helping, rounds=options.pick(9, quick=1))
    best = min(_WORKERS, key=seconds.__getitem__)
    detail = f"{seconds['ours']:.2f} and {seconds[best]:.2f} s ({best}) for {count:,} photos, start-up included"
    yield Result("arraykit prep", "speed over a Pillow script", seconds[best] / seconds["ours"], 2, detail=detail)
    yield Result("arraykit --help", "seconds", seconds["help"], at_most=0.3)
