"""MXNet's RecordIO files of images.

A record has one or more parts. Each part is a magic number, a word with its kind and length, and its data, padded to
a multiple of 4 bytes. Where the record's own data has the magic number, the writer drops that and starts a new part.
The data is a header, any further labels, and an image file.
"""

import array
import contextlib
import functools
import io
import os
import struct

import numpy as np

from arraykit.errors import SampleError
from arraykit.files import listing, paths
from arraykit.files.at_once import at_once
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.reading import unpacking
from arraykit.reading.archives import Archive, RecordReader
from arraykit.reading.records import ParsedRecord, RecordPlaces, RecordSet
from arraykit.reading.remembering import remembered
from arraykit.sources.contracts import Index

_MAGIC = struct.pack("<I", 0xCED7230A)
_FRAME = struct.Struct("<4sI")
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)  # the kinds of part
_HEADER = struct.Struct("<IfQQ")  # the count of further labels, the label if there are none, and two ids
_RANGE_BYTES = _FRAME.size + _HEADER.size + 8  # a record that has two labels and no image
_PROBES = 64  # records that are looked at to learn whether labels are classes
_STALE_INDEX = "make the index again, or remove it to read every record"

_is_records = listing.matcher([f"*.rec{ending}" for ending in ("", *unpacking.ENDINGS)])


class _Damage(Exception):
    """The text says what is wrong with a record's framing."""


def _part(frame: bytes, is_first: bool, room: int) -> tuple[int, int, bool]:
    """A part's length, its size with frame and padding, and whether it ends the record. ``room`` bytes are left."""
    if len(frame) < _FRAME.size:
        raise _Damage("it is cut off")
    magic, word = _FRAME.unpack(frame)
    kind, length = divmod(word, 1 << _LENGTH_BITS)
    if magic != _MAGIC or kind not in ((_WHOLE, _FIRST) if is_first else (_MIDDLE, _LAST)):
        raise _Damage("a part of it has a damaged start")
    if _FRAME.size + length > room:
        raise _Damage(f"it claims {length:,} bytes, but is cut off after {room - _FRAME.size:,}")
    return length, min(_FRAME.size + length + -length % 4, room), kind in (_WHOLE, _LAST)


def _end_of_record(archive: Archive, start: int) -> int:
    at, is_last = start, False
    while not is_last:
        _, size, is_last = _part(archive.read(at, _FRAME.size), at == start, archive.size - at)
        at += size
    return at


def _scan(archive: Archive) -> list[int | SampleError]:
    """Where each record starts, and where the last ends. If the file is damaged there, an error follows."""
    bounds = array.array("q", [0])
    if not _is_recordio(archive):
        return [0, archive.unrecognised("RecordIO")]
    while (at := bounds[-1]) < archive.size:
        try:
            bounds.append(_end_of_record(archive, at))
        except _Damage as damage:
            return [*bounds, SampleError(f"{archive.path}#{len(bounds) - 1}", f"{damage}, at byte {at:,}")]
    return list(bounds)


def _is_recordio(archive: Archive) -> bool:
    return archive.read(0, len(_MAGIC)) == _MAGIC


def _indexed_bounds(archive: Archive, index_path: str) -> np.ndarray:
    """As ``_scan``, from an index's lines of key and offset. Raises ``SampleError`` if it does not fit the archive."""
    starts = array.array("q")
    text = io.TextIOWrapper(io.BytesIO(paths.read_file(index_path)), "utf-8-sig", errors="replace")
    for number, line in enumerate(text, 1):
        words = line.split()
        if len(words) > 1 and words[-1].isdecimal() and len(words[-1]) < 19:
            starts.append(int(words[-1]))
        elif words:
            raise SampleError(index_path, f"its line {number} is not a key and an offset: {line!r:.60}; {_STALE_INDEX}")
    bounds = np.append(np.unique(starts), archive.size).astype(np.int64)
    with contextlib.suppress(_Damage):
        if starts and not bounds[0] and _end_of_record(archive, bounds.item(-2)) == archive.size:
            return bounds
    name = os.path.basename(archive.path)
    raise SampleError(index_path, f"its records do not start and end where those of {name} do; {_STALE_INDEX}")


def _joined(path: str, framed: bytes) -> bytes:
    """A record's data, from all its parts."""
    parts, at, is_last = list[bytes](), 0, False
    while not is_last:
        try:
            length, size, is_last = _part(framed[at : at + _FRAME.size], not parts, len(framed) - at)
        except _Damage as damage:
            raise SampleError(path, f"{damage}; its file is damaged, or has an index that does not fit it") from None
        parts.append(framed[at + _FRAME.size : at + _FRAME.size + length])
        at += size
    if at < len(framed):
        raise SampleError(path, f"{len(framed) - at:,} bytes follow it that the index leaves out; {_STALE_INDEX}")
    return _MAGIC.join(parts)


def _unpacked(path: str, framed: bytes) -> tuple[int, np.ndarray, bytes]:
    """A record's id, its float32 labels and its image file."""
    data = _joined(path, framed)
    count, label, id, _ = _HEADER.unpack(data[: _HEADER.size].ljust(_HEADER.size, b"\0"))
    if (start := _HEADER.size + 4 * count) > len(data):
        raise SampleError(path, f"its {len(data):,} bytes do not start with the header of an image record")
    labels = np.frombuffer(data, "<f4", count, _HEADER.size).copy() if count else np.array([label], np.float32)
    return id, labels, data[start:]


def _without_ranges(archive: Archive, places: RecordPlaces) -> RecordPlaces:
    """InsightFace's files end with records that hold a range of other records and no image. Record 0 is one of them."""
    ranges = {}
    for place in np.flatnonzero(places.sizes == _RANGE_BYTES).tolist():
        with contextlib.suppress(SampleError):
            id, _, image = _unpacked(archive.path, archive.read(places.offsets.item(place), _RANGE_BYTES))
            if not image:
                ranges[place] = id
    if 0 not in ranges.values():
        return places
    return places._replace(offsets=np.delete(places.offsets, [*ranges]), sizes=np.delete(places.sizes, [*ranges]))


def _places(archive: Archive, faults: list[SampleError]) -> RecordPlaces:
    """Through the index beside the archive, if there is one that fits, and otherwise from every record's frame."""
    bounds, index_faults = None, []
    if _is_recordio(archive) and paths.is_file(index_path := f"{os.path.splitext(archive.path)[0]}.idx"):
        try:
            bounds = _indexed_bounds(archive, index_path)
        except SampleError as fault:
            index_faults.append(fault)
    if bounds is None:
        *found, last = remembered(archive, "recordio", lambda: _scan(archive))
        is_damaged = isinstance(last, SampleError)
        bounds = np.array(found if is_damaged else [*found, last], np.int64)
        faults = [*faults, *([last] if is_damaged else index_faults)]  # damage explains an index that does not fit
    return _without_ranges(archive, RecordPlaces(bounds[:-1], np.diff(bounds), faults))


def _are_whole(labels: np.ndarray) -> bool:
    return all(label.is_integer() and abs(label) < 2**63 for label in labels.tolist())


def _holds_class(records: RecordSet, index: int) -> bool:
    """Whether the record's label is one whole number. A damaged record is left for its own batch to report."""
    try:
        _, labels, _ = _unpacked("", records.read(index))
    except SampleError:
        return True
    return len(labels) == 1 and _are_whole(labels)


def _parse(has_floats: bool, path: str, framed: bytes) -> ParsedRecord:
    id, labels, image = _unpacked(path, framed)
    if has_floats:
        return ParsedRecord(image, labels[0] if len(labels) == 1 else labels, str(id))
    if not _are_whole(labels):
        raise SampleError(path, f"its label {labels.tolist()!r:.100} is not whole; give the reader float_labels=True")
    return ParsedRecord(image, int(labels[0]) if len(labels) == 1 else labels.astype(np.int64), str(id))


@declare("readers.mxnet")
class RecordIOReader(RecordReader):
    float_labels: bool | None = argument(checks.optional(checks.FLAG), None)
    """Whether labels stay the float32 that they are stored as. With None, a look at some records decides."""

    def open(self) -> Index:
        archives = self.archives(_is_records, "RecordIO files (.rec)")

        def places_in(number: int) -> RecordPlaces:
            faults: list[SampleError] = []
            return _places(archives.unpacked(number, _is_recordio, faults), faults)

        records = RecordSet(archives, list(archives.each(places_in)))
        has_floats = self.float_labels or self.follows_reader
        if self.float_labels is None and not has_floats:
            spread = np.linspace(0, len(records) - 1, min(len(records), _PROBES), dtype=np.int64).tolist()
            storage = paths.storage_of(archives.root)
            has_floats = not all(at_once(storage, functools.partial(_holds_class, records), spread))
        return records.index(self, functools.partial(_parse, has_floats))
