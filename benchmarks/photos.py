"""JPEG data sets: the user's own, or ones that are cut from the photos that scikit-image ships."""

import argparse
import contextlib
import itertools
import tempfile
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness import Options, Unavailable, require

_PHOTOS = (
    "astronaut.png", "chelsea.png", "coffee.png", "hubble_deep_field.jpg",
    "ihc.png", "motorcycle_left.png", "retina.jpg", "rocket.jpg",
)  # fmt: skip


def chosen(options: Options, count: int, width: int, height: int) -> contextlib.AbstractContextManager[Path]:
    """A folder of at least ``count`` JPEGs: the user's own at their own sizes, or else generated ones of this size."""
    if not options.data:
        return generated(count, width, height)
    originals = jpegs(options.data)
    return contextlib.nullcontext(options.data) if len(originals) >= count else _repeated(originals, count)


@contextlib.contextmanager
def _repeated(originals: list[Path], count: int) -> Iterator[Path]:
    """Copies of a few JPEGs. Each gets a comment of its own, or the restart index would know a copy it had not seen."""
    with tempfile.TemporaryDirectory() as folder:
        for number, original in zip(range(count), itertools.cycle(originals)):
            (own := Path(folder, original.parent.name)).mkdir(exist_ok=True)
            data, comment = original.read_bytes(), b"\xff\xfe\x00\x0a%08d" % number
            (own / f"{number:05}.jpg").write_bytes(data[:2] + comment + data[2:])
        yield Path(folder)


def jpegs(root: Path) -> list[Path]:
    if found := sorted(path for path in root.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg")):
        return found
    raise Unavailable(f"needs JPEGs in class folders, such as cat/1.jpg, and {root} has none")


def decoded(options: Options, count: int, width: int, height: int) -> np.ndarray:
    """The user's own are resized, and repeated if they are too few."""
    with chosen(options, count, width, height) as root:
        paths = itertools.islice(itertools.cycle(jpegs(root)), count)
        return np.stack([Image.open(path).convert("RGB").resize((width, height)) for path in paths])


def linked(originals: list[Path], count: int, folder: Path) -> Path:
    """Makes the empty ``folder`` a data set of one class."""
    (folder / "class").mkdir()
    for index, original in zip(range(count), itertools.cycle(originals)):
        (folder / "class" / f"{index}{original.suffix}").symlink_to(original.absolute())
    return folder


def write_cuts(originals: list[Path], count: int, width: int, height: int, folder: Path) -> Path:
    """Fills ``folder`` with random windows of the photos, as JPEGs of quality 96. Each photo gives a class.

    Three in four have 4:4:4 colour, and the others 4:2:0. Decoding costs by the byte, so files of a lower quality would
    flatter every job beside a data set like ImageNet.
    """
    rng = np.random.default_rng(0)
    for first, original in enumerate(originals):
        photo = Image.open(original).convert("RGB")
        (own := folder / original.stem).mkdir(parents=True, exist_ok=True)
        for index in range(first, count, len(originals)):
            scale = min(photo.width / width, photo.height / height) * rng.uniform(0.6, 1)
            x, y = (rng.uniform(0, photo.width - width * scale), rng.uniform(0, photo.height - height * scale))
            cut = photo.resize((width, height), Image.LANCZOS, (x, y, x + width * scale, y + height * scale))
            subsampling = "4:4:4" if index // len(originals) % 4 else "4:2:0"
            cut.save(own / f"{index:05}.jpg", quality=96, subsampling=subsampling, optimize=True)
    return folder


@contextlib.contextmanager
def generated(count: int, width: int, height: int) -> Iterator[Path]:
    """A folder of classes of JPEGs that are cut from scikit-image's photos."""
    require("skimage")
    originals = [Path(str(resources.files("skimage") / "data" / name)) for name in _PHOTOS]
    with tempfile.TemporaryDirectory() as folder:
        yield write_cuts(originals, count, width, height, Path(folder))


@contextlib.contextmanager
def saved_again(root: Path, count: int, scale: int, **options: Any) -> Iterator[Path]:
    """Some of the photos, ``scale`` times as wide and high."""
    paths = jpegs(root)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "class").mkdir()
        for number, path in enumerate(paths[:: max(len(paths) // count, 1)][:count]):
            image = Image.open(path).convert("RGB")
            image = image.resize((image.width * scale, image.height * scale), Image.Resampling.LANCZOS)
            image.save(Path(folder, "class", f"{number}.jpg"), quality=92, **options)
        yield Path(folder)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.photos", description="Cut 1,024 JPEGs of 500x375.")
    parser.add_argument("source", type=Path, help="a folder of JPEGs in class folders")
    parser.add_argument("target", type=Path, help="the folder to fill, which can then be the benchmark's --data")
    arguments = parser.parse_args()
    try:
        write_cuts(jpegs(arguments.source), 1024, 500, 375, arguments.target)
    except Unavailable as error:
        parser.error(str(error))
