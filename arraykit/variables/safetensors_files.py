"""The safetensors format, read straight into the variables and written straight from them.

The library's own calls do neither: they return new arrays, and want every tensor on the host at once.
"""

import functools
import io
import json
import math
import os
import struct
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from arraykit.device import BFLOAT16, Array
from arraykit.files.vectored import read_into
from arraykit.variables.dtypes import FLOAT8S
from arraykit.variables.loading import Unusable
from arraykit.variables.transfers import Lazy, Source, pieces

_DTYPES = {
    "BOOL": np.dtype("bool"),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "BF16": BFLOAT16,
    "C64": np.dtype("complex64"),
    **FLOAT8S,
}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_PACKED = ("F4", "F6_E2M3", "F6_E3M2")
_METADATA = "__metadata__"
_LENGTH = struct.Struct("<Q")
_LONGEST_HEADER = 100_000_000


def write(file: BinaryIO, arrays: Mapping[str, Array], metadata: Mapping[str, str] | None) -> None:
    if _METADATA in arrays:
        raise ValueError(f"safetensors reserves the name {_METADATA!r}: rename that variable, or save as .npz")
    offsets, end = {}, 0
    for name in sorted(arrays, key=lambda name: -arrays[name].itemsize):  # so that each is aligned
        if (dtype := arrays[name].dtype) not in _CODES:
            raise ValueError(f"safetensors cannot hold {name!r}, which is {dtype}: save as .npz or .pt")
        offsets[name] = [end, end := end + arrays[name].nbytes]
    header: dict[str, Any] = {_METADATA: dict(metadata)} if metadata else {}
    for name, array in arrays.items():
        header[name] = {"dtype": _CODES[array.dtype], "shape": array.shape, "data_offsets": offsets[name]}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"a safetensors header may have {_LONGEST_HEADER:,} bytes, and this needs {len(text):,}")
    file.write(_LENGTH.pack(len(text)) + text)
    for name in offsets:
        for piece in pieces(arrays[name]):
            file.write(piece.data)


def read(file: BinaryIO) -> dict[str, Source | Unusable]:
    """Checks the header against the file's size. The values are read later, so ``file`` must stay open."""
    return _contents(file, os.fstat(file.fileno()).st_size, functools.partial(_Stored, file))


def read_bytes(data: bytes) -> dict[str, Source | Unusable]:
    """Views of a whole file's bytes."""
    return _contents(io.BytesIO(data), len(data), lambda offset, shape, dtype: np.ndarray(shape, dtype, data, offset))


def _contents(
    file: BinaryIO, size: int, source_at: Callable[[int, tuple[int, ...], np.dtype], Source]
) -> dict[str, Source | Unusable]:
    start = _data_start(file.read(_LENGTH.size), size)
    return {
        name: Unusable(f"of the packed dtype {entry.code}, which no array has")
        if entry.code in _PACKED
        else source_at(start + entry.begin, entry.shape, _DTYPES[entry.code])
        for name, entry in _entries(file.read(start - _LENGTH.size), size - start).items()
    }


class _Stored(Lazy):
    def __init__(self, file: BinaryIO, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.shape, self.dtype = shape, dtype
        self._file, self._offset = file, offset

    def read(self, start: int, out: np.ndarray) -> None:
        # Not by mapping it: mapped pages count as the process's memory, and a file cut meanwhile would kill it.
        if not read_into(self._file.fileno(), [out], self._offset + start * self.dtype.itemsize, out.nbytes):
            raise OSError(f"{self._file.name} was cut short while it was being read: load it again")


class _Entry(NamedTuple):
    begin: int
    end: int
    code: str
    shape: tuple[int, ...]


def _data_start(prefix: bytes, size: int) -> int:
    if len(prefix) < _LENGTH.size:
        raise ValueError(f"it has only {size} bytes")
    (length,) = _LENGTH.unpack(prefix)
    if length > size and prefix.startswith(b"PK\x03\x04"):
        raise ValueError("it is a zip archive. NumPy's must be named .npz and torch's .pt; libtorch's cannot be read")
    if length > min(size - _LENGTH.size, _LONGEST_HEADER):
        raise ValueError(f"its header claims {length:,} bytes, of {size:,} in all and {_LONGEST_HEADER:,} allowed")
    return _LENGTH.size + length


def _entries(text: bytes, data_size: int) -> dict[str, _Entry]:
    header = json_object(text)
    header.pop(_METADATA, None)
    entries = {name: _entry(name, fields) for name, fields in header.items()}
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]):
        if entry.begin != end:
            raise ValueError(f"{name!r} starts at byte {entry.begin:,} of the data, and the one before ends at {end:,}")
        end = entry.end
    if end != data_size:
        raise ValueError(f"its header describes {end:,} bytes of data, and it has {data_size:,}")
    return entries


def _entry(name: str, fields: Any) -> _Entry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [begin, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, begin, end)
        ):
            if code not in _DTYPES and code not in _PACKED:
                raise ValueError(f"{name!r} has the unknown dtype {code!r}")
            if len(shape) > 64 or math.prod(filter(None, shape)) >= 2**59:
                raise ValueError(f"{name!r} has a shape that no array can have")
            bits = int(code[1]) if code in _PACKED else 8 * _DTYPES[code].itemsize
            if math.prod(shape) * bits != 8 * (end - begin):
                raise ValueError(f"{name!r} is {code} of shape {tuple(shape)}, but has {end - begin:,} bytes")
            return _Entry(begin, end, code, tuple(shape))
    raise ValueError(f"{name!r} needs a dtype, a shape and two data_offsets")


def json_object(text: bytes) -> dict[str, Any]:
    """Refuses a repeated name, of which ``json`` would silently keep the last."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result = {}
        for name, value in pairs:
            if name in result:
                raise ValueError(f"it names {name!r} twice")
            result[name] = value
        return result

    try:
        parsed = json.loads(text.decode(), object_pairs_hook=unique)
    except (UnicodeDecodeError, json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged ({error})") from None
    if not isinstance(parsed, dict):
        raise ValueError("its JSON is not an object")
    return parsed
