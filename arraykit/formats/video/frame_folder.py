"""A folder of image files as the frames of a video."""

import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from arraykit.columns import PATH, Table
from arraykit.errors import Failures, SampleError, printable
from arraykit.files import listing, paths
from arraykit.files.spans import WholeFiles
from arraykit.formats import image_files
from arraykit.formats.conversion import LOSSES
from arraykit.formats.decoders import ImageDecoder
from arraykit.ops.core.samples import Buffer, Placement, Windows
from arraykit.sources.randomness import Keys
from arraykit.tasks import Task, TaskList, even_chunks
from arraykit.types import ColorFormat

_NUMBER = re.compile(r"([0-9]+)")
_FRAMES_AT_ONCE = 64  # whose files are in memory together


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Numbers count by their values, so ``2.jpg`` comes before ``10.jpg``."""

    def key(name: str) -> tuple[list[Any], str]:
        return [int(part) if place % 2 else part for place, part in enumerate(_NUMBER.split(name))], name

    return sorted(names, key=key)


def _run(tasks: Sequence[Task], count: int) -> None:
    TaskList(tasks, even_chunks(count, count)).run()


class FrameFolder:
    """The ``Footage`` of the images in a folder. ``names`` are theirs, in order, if they have been listed already."""

    bits = 8

    def __init__(self, path: str, names: Sequence[str] | None = None) -> None:
        self.path = path.rstrip("/")
        if names is None:
            try:
                found = listing.scan_folder(self.path, image_files.is_image).names
            except OSError as error:
                raise SampleError(path, f"it cannot be read ({error.strerror})") from error
            names = in_natural_order(name for name in found if "/" not in name)
        if not names:
            raise SampleError(path, "it is a folder with no image files to be its frames")
        self._names = names
        self._storage = paths.storage_of(path)
        self._reaching = paths.bound(operator.call)  # with the options of the reader, on any thread
        self.length = len(names)
        first = image_files.from_bytes(first_path := f"{self.path}/{names[0]}", paths.read_file(first_path))
        self.sides = first.sides(first.turns[1])

    def read(self, frames: np.ndarray, corner: tuple[int, int], colours: ColorFormat, out: np.ndarray) -> None:
        for start in range(0, len(frames), _FRAMES_AT_ONCE):
            part = slice(start, start + _FRAMES_AT_ONCE)
            self._reaching(self._read, frames[part], corner, colours, out[part])

    def _read(self, frames: np.ndarray, corner: tuple[int, int], colours: ColorFormat, out: np.ndarray) -> None:
        """The frames are a small batch for the decoder of images, which decodes only the window of a JPEG."""
        decoder, table = ImageDecoder(output_type=colours, jpeg_xmp=True, refuses=LOSSES), Table(len(frames))
        table.add(PATH, [f"{self.path}/{self._names[frame]}" for frame in frames.tolist()])
        _run([*WholeFiles(self._storage).read(table), *decoder.probe(table, decoder.field(None))], table.count)
        table.finish()
        if table.errors:
            raise table.errors[min(table.errors)]
        loading = decoder.loader(0, whole=False, stream=None)(table, Keys(0, 0, frames))
        if (differs := (loading.shapes[:, :2] != self.sides).any(axis=1)).any():
            raise SampleError(
                table[PATH][row := differs.argmax()],
                f"its height and width are {tuple(loading.shapes[row, :2].tolist())}, but those of the first frame, "
                f"{printable(self._names[0])}, are {self.sides}",
            )
        shapes = np.tile(out.shape[1:], (table.count, 1))
        loading.narrow(Windows.unflipped(np.tile([*corner, 0], (table.count, 1)), shapes))
        failures: Failures = {}
        _run(loading.tasks(Placement.strided(out.dtype, shapes, out.strides), Buffer.of(out), failures), table.count)
        if failures:
            raise failures[min(failures)]
