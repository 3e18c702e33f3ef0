"""Caffe's, Caffe2's and MXNet's files, written from their specifications and without arraykit."""

import shutil
import struct

import numpy as np

from tests.datasets import _field, _varint

MAGIC = bytes.fromhex("0a23d7ce")


def _integer(number, value):
    return _varint(number << 3) + _varint(value)


def _float(number, value):
    return _varint(number << 3 | 5) + struct.pack("<f", value)


def write_lmdb(path, values, **options):
    """``values`` is a dict by key, or a list, whose keys are those of Caffe's converter."""
    import lmdb

    shutil.rmtree(path, ignore_errors=True)
    keyed = values if isinstance(values, dict) else {b"%08d_x.png" % n: value for n, value in enumerate(values)}
    with lmdb.open(str(path), 1 << 28, sync=False, lock=False, **options) as database, database.begin(write=True) as to:
        for key, value in keyed.items():
            to.put(key, value)
    return path


def datum(content, label, floats=(), flag=True):
    """A ``Datum`` of an image file's bytes, or of an array with channels first."""
    if isinstance(content, bytes):
        start, end = _field(4, content), _integer(7, 1) * flag
    else:
        start, end = b"".join(_integer(number, side) for number, side in enumerate(content.shape, 1)), b""
        if content.dtype == np.uint8:
            start += _field(4, content.tobytes())
        else:
            floats = content.ravel()
    return start + _integer(5, label) + b"".join(_float(6, value) for value in floats) + end


def annotated(image, groups):
    """An ``AnnotatedDatum``. ``groups`` has the boxes of each label: four numbers, and any fields by their number."""

    def box(numbers, extras=()):
        sides = b"".join(_float(number, value) for number, value in enumerate(numbers, 1))
        return _field(2, _integer(1, 0) + _field(2, sides + b"".join(_integer(*pair) for pair in dict(extras).items())))

    each = (_integer(1, label) + b"".join(box(*entry) for entry in boxes) for label, boxes in groups.items())
    return _field(1, datum(image, -1)) + _integer(2, 0) + b"".join(_field(3, group) for group in each)


def tensor(values, dims=None, kind=None):
    """A ``TensorProto``, of a file's bytes or of an array."""
    if isinstance(values, bytes):
        return _integer(2, 3) + _field(5, values) if kind == 3 else _integer(2, 4) + _field(6, values)
    start = b"".join(_integer(1, side) for side in (values.shape if dims is None else dims))
    if values.dtype == np.float32:
        return start + _integer(2, 1) + _field(3, values.tobytes())
    if values.dtype == np.uint8 and not kind:
        return start + _integer(2, 3) + _field(5, values.tobytes())
    kind = kind or {"int32": 2, "int64": 10, "float16": 12}[values.dtype.name]
    numbers = (values.view(np.uint16) if kind == 12 else values).ravel().tolist()
    return start + _integer(2, kind) + _field(10 if kind == 10 else 4, b"".join(map(_varint, numbers)))


def tensors(*each):
    return b"".join(_field(1, one) for one in each)


def image_record(image, label, id=0):
    """What ``mxnet.recordio.pack`` gives."""
    if np.ndim(label):
        return struct.pack("<IfQQ", len(label), 0, id, 0) + np.float32(label).tobytes() + image
    return struct.pack("<IfQQ", 0, label, id, 0) + image


def framed(data):
    """A record, split wherever one of its aligned words is the magic number."""
    cuts = [at for at in range(0, len(data) - 3, 4) if data[at : at + 4] == MAGIC]
    parts = [data[start + 4 : stop] for start, stop in zip([-4, *cuts], [*cuts, len(data)], strict=True)]
    kinds = [1, *[2] * (len(cuts) - 1), 3] if cuts else [0]
    words = (struct.pack("<I", kind << 29 | len(part)) for kind, part in zip(kinds, parts, strict=True))
    return b"".join(MAGIC + word + part for word, part in zip(words, parts, strict=True)) + bytes(-len(data) % 4)


def write_recordio(path, records, index=False):
    frames = list(map(framed, records))
    path.write_bytes(b"".join(frames))
    if index:
        starts = np.cumsum([0, *map(len, frames)])[:-1]
        path.with_suffix(".idx").write_text("".join(f"{key}\t{start}\n" for key, start in enumerate(starts)))
    return path
