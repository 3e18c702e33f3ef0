"""CIFAR-10's binary version. A record is a label's byte, and then three planes of 32 x 32 bytes."""

import os
from typing import Any

import numpy as np

from arraykit.columns import ARRAY, BYTES, PATH, Table
from arraykit.device import address_of
from arraykit.errors import SampleError
from arraykit.fields import Field, Kind
from arraykit.files import listing
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.reading.archives import Archive, ArchiveReader, Archives
from arraykit.sources.contracts import Identity, Index, MakeLoading, Source
from arraykit.sources.in_memory import WHOLE_IMAGES, ArrayLoading, StridedLoading
from arraykit.tasks import Task
from arraykit.types import ColorFormat, Layout

_PLANES = 3, 32, 32
_RECORD_BYTES = 1 + 3 * 32 * 32
_RECORDS_AT_ONCE = 256
_CLASSES = "airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"
_LUMA = np.array([19595, 38470, 7471])  # Pillow's, in 65,536ths


def _labels(archive: Archive, faults: list[SampleError]) -> bytes:
    count, rest = divmod(archive.size, _RECORD_BYTES)
    if (first := archive.read(0, 1)) == b"\x80":  # how a pickle starts, and no label
        faults.append(SampleError(archive.path, "it is of the Python version, and only the binary one can be read"))
        return b""
    if not first or (rest and first[0] >= len(_CLASSES)):
        faults.append(archive.unrecognised("CIFAR-10"))
        return b""
    if rest:
        faults.append(SampleError(f"{archive.path}#{count}", f"it is cut off, with {rest} of {_RECORD_BYTES:,} bytes"))
    step = _RECORDS_AT_ONCE * _RECORD_BYTES
    return b"".join(archive.read(at, step)[::_RECORD_BYTES] for at in range(0, archive.size, step))[:count]


def _coloured(planes: np.ndarray, form: ColorFormat) -> np.ndarray:
    if form == ColorFormat.RGB_PLANAR:
        return planes
    pixels = planes.transpose(1, 2, 0)
    if form == ColorFormat.GRAY:
        return ((pixels @ _LUMA + 0x8000) >> 16).astype(np.uint8)[..., None]
    return pixels[..., ::-1] if form == ColorFormat.BGR else pixels


@declare("readers.cifar10")
class Cifar10Reader(ArchiveReader, Source):
    image_type: ColorFormat = argument(checks.choice(ColorFormat), ColorFormat.RGB_PLANAR)
    filename_prefix: str = argument(checks.TEXT, "data_batch_")

    def field(self, fed: Field | None) -> Field:
        shape = _coloured(np.zeros(_PLANES, np.uint8), self.image_type).shape
        return Field(np.dtype(np.uint8), Layout.NCHW if shape == _PLANES else Layout.NHWC, shape, Kind.IMAGE)

    def _is_batch(self, path: str) -> bool:
        stem, extension = os.path.splitext(os.path.basename(path))
        return extension in ("", ".bin") and (stem + extension).startswith(self.filename_prefix)

    def open(self) -> Index:
        archives = Archives(*self.found(self._is_batch, f"files whose names start with {self.filename_prefix!r}"))
        faults: list[SampleError] = []
        labels = [_labels(archives.open(number), faults) for number in range(len(archives.names))]
        names = listing.Numbered(archives.names, list(map(len, labels)))

        numbers = np.frombuffer(b"".join(labels), np.uint8).astype(np.int64)
        found = listing.Listing(archives.root, names, numbers, _CLASSES)

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            def check_labels() -> None:
                for row in np.flatnonzero(numbers[indices] >= len(_CLASSES)).tolist():
                    problem = f"its label is {numbers[indices[row]]}, and CIFAR-10's are 0 to 9"
                    table.errors.setdefault(row, SampleError(table[PATH][row], problem))

            def make_grey(row: int) -> None:
                table[ARRAY][row] = _coloured(np.ndarray(_PLANES, np.uint8, table.bytes_at(row)), self.image_type)

            files, places = names.locate_all(indices)
            table.add(PATH, found.paths(indices))
            table.afterwards.append(check_labels)
            sizes = np.full(table.count, _RECORD_BYTES - 1)
            tasks = archives.read_column(table, files, places * _RECORD_BYTES + 1, sizes)
            if self.image_type != ColorFormat.GRAY:
                return tasks
            table.add(ARRAY)
            table.add(WHOLE_IMAGES)
            return [*tasks, table.each_row(make_grey)]

        def identify(index: int) -> Identity:
            number, place = names.locate(index)
            return archives.identify(number, f"{archives.paths[number]}#{place}")

        return Index(found, take, identify, self.field(None), faults=faults)

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        if self.image_type == ColorFormat.GRAY:
            return lambda table, keys: ArrayLoading(table)
        view = _coloured(planes := np.zeros(_PLANES, np.uint8), self.image_type)  # the others only reorder the bytes
        offset = address_of(view) - address_of(planes)

        def load(table: Table, keys: object) -> StridedLoading:
            shapes, steps = (np.tile(each, (table.count, 1)) for each in (view.shape, view.strides))
            loading = StridedLoading(table[BYTES]["address"] + offset, shapes, steps)
            loading.sizes = np.tile(_PLANES[1:], (table.count, 1))
            return loading

        return load
