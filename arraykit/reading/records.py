"""The index of a data set whose archives hold one record for each sample, where Python parses each record."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.columns import OBJECTS, PATH, Table
from arraykit.errors import SampleError
from arraykit.files import listing
from arraykit.formats import image_files
from arraykit.ops.core.objects import Objects
from arraykit.reading.archives import Archives, RecordReader
from arraykit.sources.contracts import Identity, Index
from arraykit.tasks import Task


class RecordPlaces(NamedTuple):
    """Where the records of one archive lie."""

    offsets: np.ndarray
    sizes: np.ndarray
    faults: Sequence[SampleError] = ()
    """The damage that hides further records."""
    key_of: Callable[[int], str] | None = None
    """Gives a record's key from its number in the archive, in a format that keeps keys apart from records."""


class RecordBoxes(NamedTuple):
    corners: np.ndarray
    """A row of left, top, right and bottom for each box."""
    labels: np.ndarray
    are_shares: bool
    """Whether the corners are shares of the stored image's sides. Otherwise they are in pixels."""
    crowds: np.ndarray | None = None


class ParsedRecord(NamedTuple):
    """One sample, as its record gives it."""

    file: bytes
    """What a decoder gets."""
    label: Any
    key: str = ""
    components: Mapping[str, Any] = {}
    boxes: RecordBoxes | None = None


Parse = Callable[[str, bytes], ParsedRecord]
"""``parse(path, data)`` reads one record, or raises a ``SampleError`` with that path."""


def _objects(path: str, data: bytes, boxes: RecordBoxes, index: int) -> Objects:
    if not np.isfinite(boxes.corners).all():
        raise SampleError(path, f"its boxes must be finite, got {boxes.corners.tolist()!r:.200}")
    file = image_files.from_bytes(path, data)
    sides = file.height, file.width
    corners = boxes.corners * (file.width, file.height, file.width, file.height) if boxes.are_shares else boxes.corners
    crowds = np.zeros(len(corners), bool) if boxes.crowds is None else boxes.crowds
    return Objects(
        boxes=corners.astype(np.float64), labels=boxes.labels.astype(np.int64), crowds=crowds, outlines=(),
        image_id=index, sides=sides, upright=False, file_sides=sides, file_turns=file.turns,
    )  # fmt: skip


class RecordSet:
    """The records of all archives in turn. A sample is called ``archive#number/key``."""

    def __init__(self, archives: Archives, places: Sequence[RecordPlaces]) -> None:
        self._archives = archives
        self._offsets = np.concatenate([each.offsets for each in places])
        self._sizes = np.concatenate([each.sizes for each in places])
        self._keys = [each.key_of for each in places]
        self._faults = [fault for each in places for fault in each.faults]
        self._names = listing.Numbered(archives.names, [len(each.offsets) for each in places])

    def __len__(self) -> int:
        return len(self._names)

    def read(self, index: int) -> bytes:
        """One record, read on the calling thread. It may raise ``SampleError``."""
        number, _ = self._names.locate(index)
        return self._archives.read(number, self._offsets.item(index), self._sizes.item(index), self._path(index))

    def _path(self, index: int) -> str:
        return os.path.join(self._archives.root, self._names[index])

    def _identify(self, index: int) -> Identity:
        return self._archives.identify(self._names.locate(index)[0], self._path(index))

    def _annotate(self, table: Table, row: int, index: int, record: ParsedRecord) -> None:
        number, place = self._names.locate(index)
        key = key_of(place) if (key_of := self._keys[number]) else record.key
        label = record.label
        if record.boxes:
            table.add(OBJECTS)[row] = objects = _objects(table[PATH][row], record.file, record.boxes, index)
            label = int(objects.labels[0]) if len(objects.labels) else -1
        table.annotate(row, f"{self._names[index]}/{key}", label, record.components)

    def index(self, reader: RecordReader, parse: Parse) -> Index:
        """The reader's index. ``BYTES`` has each row's record, until that is parsed and its file takes its place."""
        found = listing.Listing(self._archives.root, self._names, np.zeros(len(self), np.int64), ())
        annotates = not reader.follows_reader

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            def fill(row: int) -> None:
                record = parse(table[PATH][row], table.bytes_at(row))
                table.set_bytes(row, record.file)
                if annotates:
                    self._annotate(table, row, indices.item(row), record)

            table.add(PATH, found.paths(indices))
            numbers, _ = self._names.locate_all(indices)
            reading = self._archives.read_column(table, numbers, self._offsets[indices], self._sizes[indices])
            return [*reading, table.each_row(fill)]

        return Index(
            found, take, self._identify, annotates=annotates, faults=self._faults, has_targets=lambda: annotates
        )
