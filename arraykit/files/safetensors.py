"""The header of a safetensors file, which caches and variables both store.

A file is the header's length in 8 bytes, the header as JSON, and then the tensors' bytes with no gaps. We move those
bytes ourselves: the safetensors library copies each tensor, and maps the file, so one that shrinks is a bus error.

A ``ValueError`` from here completes a sentence about the file, such as "its JSON is damaged".
"""

import json
import math
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from arraykit.device import BFLOAT16

FLOAT8S = {
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
    "F8_E8M0": np.dtype(ml_dtypes.float8_e8m0fnu),
}
DTYPES = {
    "BOOL": np.dtype("bool"),
    **{f"{kind.upper()}{8 * size}": np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "BF16": BFLOAT16,
    "C64": np.dtype("complex64"),
    **FLOAT8S,
}
"""The NumPy dtype for each of the format's codes."""
CODES = {dtype: code for code, dtype in DTYPES.items()}
METADATA = "__metadata__"
"""The header's one field that is not a tensor."""
LENGTH_BYTES = 8

_PACKED_BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}  # valid codes that NumPy has no dtype for
_LONGEST_HEADER = 100_000_000
_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class TensorEntry(NamedTuple):
    """What the header says of one tensor."""

    begin: int
    """The offset of the tensor's first byte from the end of the header."""
    end: int
    code: str
    shape: tuple[int, ...]


def encode_header(entries: Mapping[str, TensorEntry], metadata: Mapping[str, str] | None, alignment: int = 8) -> bytes:
    """The start of a file, padded with spaces to a multiple of ``alignment`` bytes. The metadata comes first."""
    fields: dict[str, Any] = {METADATA: dict(metadata)} if metadata else {}
    for name, (begin, end, code, shape) in entries.items():
        fields[name] = {"dtype": code, "shape": shape, "data_offsets": (begin, end)}
    text = _JSON.encode(fields).encode()
    text += b" " * (-(LENGTH_BYTES + len(text)) % alignment)
    if len(text) > _LONGEST_HEADER:
        raise ValueError(f"a safetensors header may have {_LONGEST_HEADER:,} bytes, and this needs {len(text):,}")
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def data_start(head: bytes, size: int) -> int:
    """Where the header ends in a file of ``size`` bytes that starts with ``head``."""
    if len(head) < LENGTH_BYTES:
        raise ValueError(f"it has only {size} bytes")
    length = int.from_bytes(head[:LENGTH_BYTES], "little")
    if length > size and head[:4] == b"PK\x03\x04":
        raise ValueError("it is a zip archive. NumPy's must be named .npz and torch's .pt; libtorch's cannot be read")
    if length > min(size - LENGTH_BYTES, _LONGEST_HEADER):
        raise ValueError(f"its header claims {length:,} bytes, of {size:,} in all and {_LONGEST_HEADER:,} allowed")
    return LENGTH_BYTES + length


def header_text(fd: int, head: bytes) -> bytes:
    """The JSON of an open file that starts with ``head``. The file is read only if ``head`` lacks some of it."""
    end = LENGTH_BYTES + int.from_bytes(head[:LENGTH_BYTES], "little")
    if end > len(head):
        head = os.pread(fd, data_start(head, os.fstat(fd).st_size), 0)
    return head[LENGTH_BYTES:end]


def json_object(text: bytes, *, refuse_repeats: bool = True) -> dict[str, Any]:
    """Parses the JSON object of a header, or of an index of shards.

    If a name is repeated, ``json`` keeps the last value in silence. Refusing repeats takes time, which a caller that
    has a checksum may save.
    """
    try:
        parsed = json.loads(text.decode(), object_pairs_hook=_without_repeats if refuse_repeats else None)
    except (UnicodeDecodeError, json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"its JSON is damaged ({error})") from None
    if not isinstance(parsed, dict):
        raise ValueError("its JSON is not an object")
    return parsed


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for name, value in pairs:
        if name in result:
            raise ValueError(f"it names {name!r} twice")
        result[name] = value
    return result


def decode_entries(text: bytes, data_size: int) -> dict[str, TensorEntry]:
    """The tensors of a header, by name. They must fill the ``data_size`` bytes after the header exactly."""
    entries = {name: _entry(name, fields) for name, fields in json_object(text).items() if name != METADATA}
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: item[1]):
        if entry.begin != end:
            raise ValueError(f"{name!r} starts at byte {entry.begin:,} of the data, and the one before ends at {end:,}")
        end = entry.end
    if end != data_size:
        raise ValueError(f"its header describes {end:,} bytes of data, and it has {data_size:,}")
    return entries


def _entry(name: str, fields: Any) -> TensorEntry:
    match fields:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [begin, end]} if all(
            type(number) is int and number >= 0 for number in (*shape, begin, end)
        ):
            if code not in DTYPES and code not in _PACKED_BITS:
                raise ValueError(f"{name!r} has the unknown dtype {code!r}")
            if len(shape) > 64 or math.prod(filter(None, shape)) >= 2**59:
                raise ValueError(f"{name!r} has a shape that no array can have")
            bits = _PACKED_BITS.get(code) or 8 * DTYPES[code].itemsize
            if math.prod(shape) * bits != 8 * (end - begin):
                raise ValueError(f"{name!r} is {code} of shape {tuple(shape)}, but has {end - begin:,} bytes")
            return TensorEntry(begin, end, code, tuple(shape))
    raise ValueError(f"{name!r} needs a dtype, a shape and two data_offsets")
