"""TFRecord files of ``Example`` messages. A record is its length, a checksum of that, its data, and their checksum."""

import array
import os
import re
import struct
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.columns import OBJECTS, PATH, Table
from arraykit.errors import SampleError, blaming
from arraykit.files import listing
from arraykit.formats import image_files, signatures
from arraykit.formats.image_files import ImageFile
from arraykit.formats.raw_decoder import STATED_SIDES
from arraykit.kernels.cpu.crc import crc32c
from arraykit.ops.boxes.annotator import Annotator, Style
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument, declare
from arraykit.ops.core.objects import Objects, plain_id
from arraykit.reading import examples
from arraykit.reading.archives import MAX_RECORD_BYTES, Archive, Archives, RecordReader
from arraykit.reading.remembering import remembered
from arraykit.sources.contracts import Identity, Index
from arraykit.tasks import Task

IMAGE, LABEL, FILE_NAME = "image/encoded", "image/class/label", "image/filename"
SIDES = tuple(f"image/object/bbox/{side}" for side in ("xmin", "ymin", "xmax", "ymax"))

_OBJECT_LABELS, _CROWDS, _IMAGE_ID = "image/object/class/label", "image/object/is_crowd", "image/source_id"
_LIKE_A_LABEL = re.compile(r"(?:^|/)(?:labels?|class|class_?id|cls|targets?|category|category_?id|y)$", re.IGNORECASE)
_LARGEST_SHARE = 2  # a box may jut out, but one in pixels would vanish
_HEADER, _CHECKSUM = struct.Struct("<QI"), struct.Struct("<I")
_PROBES = 8  # records that are looked at to learn whether the data set has labels
_FRAME_BYTES = _HEADER.size + _CHECKSUM.size
_BESIDE_RECORDS = listing.matcher(
    ["*.idx", "*.index", "*.tfindex", "*.json", "*.txt", "*.pbtxt", "*.md", "*.csv", "README*", "LICENSE*", "_SUCCESS"]
)


def _pairs(value: Any) -> tuple[str, ...]:
    flat = [text for pair in sorted(value.items()) for text in pair] if isinstance(value, Mapping) else value
    return checks.many(checks.TEXT, range(0, 1 << 16, 2)).convert(flat)


def _checksum(data: bytes | memoryview) -> int:
    crc = crc32c(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _is_tfrecord(archive: Archive) -> bool:
    header = archive.read(0, _HEADER.size).ljust(_HEADER.size)
    return _HEADER.unpack(header)[1] == _checksum(header[:8])


def _scan(archive: Archive) -> Sequence[Any]:
    """Returns where each record starts, and where the last ends.

    Nothing marks the start of a record, so damage hides all that follow. The last item is then a ``SampleError``.
    """
    bounds = array.array("q", [0])
    while (at := bounds[-1]) < archive.size:
        header = archive.read(at, _HEADER.size)
        length, checksum = _HEADER.unpack(header.ljust(_HEADER.size))
        if checksum != _checksum(header[:8]):
            if not at:
                return [*bounds, archive.unrecognised("TFRecord")]
            problem = "the file is cut off" if len(header) < _HEADER.size else "the checksum of its length is wrong"
        elif length > MAX_RECORD_BYTES:
            problem = f"it claims {length:,} bytes, and the limit is {MAX_RECORD_BYTES:,}"
        elif at + _FRAME_BYTES + length > archive.size:
            problem = f"it claims {length:,} bytes, but the file is cut off after {archive.size - at - _HEADER.size:,}"
        else:
            bounds.append(at + _FRAME_BYTES + length)
            continue
        return [*bounds, SampleError(f"{archive.path}#{len(bounds) - 1}", f"{problem}, in the record at byte {at:,}")]
    return bounds


def _component(values: Sequence[Any]) -> np.ndarray | list[bytes]:
    if values and isinstance(values[0], bytes):
        return list(values)
    return np.array(values, np.int64 if values and isinstance(values[0], int) else np.float32)


class _Features:
    """The features of one record, by rocAL's names for them."""

    def __init__(self, path: str, features: dict[str, Sequence[Any]], keys: Mapping[str, str]) -> None:
        self._path, self._features, self._keys = path, features, keys

    def get(self, name: str, kind: type = object, *, needed: bool = False) -> Sequence[Any]:
        key = self._keys.get(name, name)
        values = self._features.get(key, ())
        if (needed and not values) or (values and not isinstance(values[0], kind)):
            raise SampleError(
                self._path,
                f"it has no feature {key!r} of {kind.__name__} values for {name!r}. user_feature_key_map can name "
                f"another of its features, which are {sorted(self._features)}",
            )
        return values

    def component(self, name: str) -> Sequence[Any]:
        return self._features.get(self._keys.get(name) or name, ())

    def label(self, needed: bool, components: Sequence[str]) -> int:
        """The record's one label, or -1 if it has no target at all. ``components`` are delivered as they are."""
        if self._keys.get(LABEL) == "":
            return -1
        labels = self.get(LABEL, int, needed=needed or LABEL in self._keys)
        if len(labels) == 1:
            return labels[0]
        delivered = {self._keys.get(name, name) for name in components}
        unused = (key for key in self._features if key not in delivered and not key.startswith("image/object/"))
        if labels:
            problem = f"it has {len(labels)} labels, and a sample has one"
        elif key := next((key for key in unused if _LIKE_A_LABEL.search(key) and self._features[key]), None):
            problem = f"its {key!r} looks like its label, which user_feature_key_map={{{LABEL!r}: {key!r}}} would take"
        else:
            return -1
        raise SampleError(
            self._path, f"{problem}. For no labels, map {LABEL!r} to ''; what is in features comes as a component"
        )

    def raw_sides(self, data: bytes) -> tuple[int, int] | None:
        """The height and width that the record states, if ``data`` has just that many grey or colour pixels."""
        heights, widths = (self.get(f"image/{side}") or self.get(side) for side in ("height", "width"))
        if not all(values and isinstance(values[0], int) and values[0] > 0 for values in (heights, widths)):
            return None
        return (heights[0], widths[0]) if len(data) / (heights[0] * widths[0]) in (1, 3) else None

    def objects(self, file: ImageFile, index: int) -> Objects:
        """Returns the record's objects. Boxes are fractions of the stored image, which is how TensorFlow decodes it."""
        sides, crowds = [self.get(side, float) for side in SIDES], self.get(_CROWDS, int)
        has_own = LABEL not in self._keys and self._keys.get(_OBJECT_LABELS, _OBJECT_LABELS) in self._features
        labels = self.get(_OBJECT_LABELS if has_own else LABEL, int, needed=bool(sides[0]))
        if len(counts := {*map(len, sides), len(labels), len(crowds or labels)}) > 1:
            raise SampleError(self._path, f"its boxes must have as many of each side as labels, got {sorted(counts)}")
        if not (farthest := np.abs(sides).max(initial=0)) <= _LARGEST_SHARE:
            raise SampleError(self._path, f"its boxes must be shares of the image's sides, got a side at {farthest:g}")
        height, width = file.sides(file.turns[False])
        given = (self.get(_IMAGE_ID) or [index])[0]
        given = os.fsdecode(given) if isinstance(given, bytes) else given
        return Objects(
            np.array(sides, np.float64).T * (width, height, width, height), np.array(labels, np.int64),
            np.array(crowds or [0] * len(labels), bool), (), plain_id(given),
            (height, width), False, (file.height, file.width), file.turns,
        )  # fmt: skip


class _Records:
    def __init__(self, reader: "TFRecordReader", archives: Archives, bounds: list[Sequence[int]]) -> None:
        self._reader, self._archives = reader, archives
        self._bounds = np.concatenate(bounds)  # each archive has one more than it has records
        self._keys = dict(zip(reader.user_feature_key_map[::2], reader.user_feature_key_map[1::2], strict=True))
        self.names = listing.Numbered(archives.names, [len(each) - 1 for each in bounds])
        self._has_labels = reader.strict and any(map(self._has_label, range(len(self.names))[:_PROBES]))

    def has_targets(self) -> bool:
        return not self._reader.follows_reader and bool(self._has_labels or self._reader.features)

    def _spans(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each record's archive, and the offset and size of its data with their checksum."""
        numbers, _ = self.names.locate_all(indices)
        offsets = self._bounds[indices + numbers] + _HEADER.size
        return numbers, offsets, self._bounds[indices + numbers + 1] - offsets

    def _has_label(self, index: int) -> bool:
        number, offset, size = (each.item() for each in self._spans(np.array([index])))
        try:
            return bool(self._features(self._archives.read(number, offset, size, ""), offset, "").get(LABEL))
        except SampleError:  # which its own batch will report
            return False

    def _features(self, record: bytes, offset: int, path: str) -> _Features:
        start = offset - _HEADER.size
        data = memoryview(record)[: -_CHECKSUM.size]
        if (_checksum(data),) != _CHECKSUM.unpack_from(record, len(data)):
            raise SampleError(path, f"the checksum of its data is wrong, in the record at byte {start:,}")
        with blaming(path, "it is not a tf.train.Example"):
            return _Features(path, examples.parse(data), self._keys)

    def take(self, table: Table, indices: np.ndarray) -> list[Task]:
        """``BYTES`` has each row's record, until that is parsed and its image takes its place."""
        numbers, offsets, sizes = self._spans(indices)
        names, folder = self.names.at(indices), os.path.join(self._archives.root, "")
        table.add(PATH, [folder + name for name in names])
        parse = table.each_row(lambda row: self._fill(table, row, indices.item(row), names[row], offsets.item(row)))
        return [*self._archives.read_column(table, numbers, offsets, sizes), parse]

    def _fill(self, table: Table, row: int, index: int, name: str, offset: int) -> None:
        features = self._features(table.bytes_at(row), offset, path := table[PATH][row])
        data, *others = features.get(IMAGE, bytes, needed=True)
        if others and self._reader.strict:
            raise SampleError(path, f"it has {1 + len(others)} images, and a sample has one; write a record for each")
        table.set_bytes(row, data)
        if raw_sides := features.raw_sides(data):
            table.add(STATED_SIDES)[row] = raw_sides
        if self._reader.follows_reader:
            return
        objects = None
        if self._reader.reader_type:  # boxes are fractions of the image's width and height
            if raw_sides and not signatures.recognised(data):
                file = ImageFile(path, data, *raw_sides, turns=(1, 1, 1), jpeg=None)
            else:
                file = image_files.from_bytes(path, data)
            objects = table.add(OBJECTS)[row] = features.objects(file, index)
        if self._reader.strict and not objects:
            label = features.label(self._has_labels, self._reader.features)
        else:
            labels = objects.labels if objects else features.get(LABEL, int, needed=LABEL in self._keys)
            label = int(labels[0]) if len(labels) else -1
        if file_names := features.get(FILE_NAME, bytes):
            name = f"{name}/{os.fsdecode(file_names[0])}"
        components = {key: _component(features.component(key)) for key in self._reader.features}
        table.annotate(row, name, label, components)

    def identify(self, index: int) -> Identity:
        return self._archives.identify(
            self.names.locate(index)[0], os.path.join(self._archives.root, self.names[index])
        )


@declare("readers.tfrecord")
class TFRecordReader(RecordReader):
    user_feature_key_map: tuple[str, ...] = argument(checks.Check("a dict from rocAL's keys to yours", _pairs), ())
    """Each of rocAL's keys, and then the records' own for it."""
    features: tuple[str, ...] = argument(checks.many(checks.TEXT), ())
    """The features that are delivered as components."""
    reader_type: int = argument(checks.integer(0, 1)._replace(expected="0 for labels, or 1 for boxes"), 0)

    def validate(self) -> None:
        if self.follows_reader and self.features:
            names = list(self.features)
            raise ValueError(f"{self.name}: only a pipeline's first reader gives components; name {names} there")

    def gives_boxes(self) -> bool:
        return bool(self.reader_type)

    def annotator(self, steps: Sequence[Declaration], outputs: Container[str]) -> Annotator:
        return Annotator(Style(checks_labels=self.strict), steps, outputs)

    def open(self) -> Index:
        archives = self.archives(lambda path: not _BESIDE_RECORDS(path), "TFRecord files")

        def scanned(number: int) -> tuple[Sequence[int], list[SampleError]]:
            own: list[SampleError] = []
            archive = archives.unpacked(number, _is_tfrecord, own) if self.unpacks else archives.open(number)
            found = remembered(archive, "tfrecord", lambda: _scan(archive))
            return (found[:-1], [*own, found[-1]]) if isinstance(found[-1], SampleError) else (found, own)

        scans = list(archives.each(scanned))
        bounds, faults = [each for each, _ in scans], [fault for _, own in scans for fault in own]
        records = _Records(self, archives, bounds)
        found = listing.Listing(archives.root, records.names, np.zeros(len(records.names), np.int64), ())
        annotates = not self.follows_reader
        return Index(found, records.take, records.identify, None, annotates, faults, has_targets=records.has_targets)
