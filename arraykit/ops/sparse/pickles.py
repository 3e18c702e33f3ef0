"""What a sparse tensor's pickle holds. Version 2 adds the fill, and is written only where that is not zero."""

import math
import zlib
from typing import Any

import numpy as np

from arraykit.device import as_dtype, device_of
from arraykit.ops.core.operands import compact
from arraykit.ops.sparse.packed import Packed, check_dtype, index_problem, packed_layout


def checksum_of(header: tuple[Any, ...], data: bytes, fill: bytes = b"") -> int:
    return zlib.crc32(fill, zlib.crc32(data, zlib.crc32(repr(header).encode())))


def encode(packed: Packed) -> tuple[Any, ...]:
    """The arguments of ``arraykit.ops.sparse._unpickle``."""
    data = b"".join(part.view(np.uint8).data for part in packed.to("cpu").parts)
    header = packed.shape, packed.values.dtype.name, len(packed.values)
    fields = *header, data, checksum_of(header, data, packed.fill), device_of(packed.values)
    return (2, *fields, packed.fill) if packed.fill else (1, *fields)


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"SparseTensor: the pickle is damaged: {what}; sparsify the original again")


def decode(version: int, *fields: Any) -> tuple[Packed, str]:
    """The tensor on the host, and the device that it was on. Kernels trust the index, so all of it is checked."""
    if version not in (1, 2):
        raise ValueError(f"SparseTensor: the pickle has format {version!r}; upgrade arraykit to read it")
    shape, name, nnz, data, checksum, device = fields[:6]
    fill = fields[6] if version == 2 else b""
    _require(checksum == checksum_of((shape, name, nnz), data, fill), "its checksum is wrong")
    dtype = as_dtype(name)
    check_dtype("SparseTensor", dtype)
    _require(min(shape, default=0) >= 0 and 0 <= nnz <= math.prod(shape), f"shape {shape} cannot hold {nnz} values")
    _require(len(fill) in (0, dtype.itemsize), f"its fill is no {dtype}")
    layout = packed_layout(shape, dtype, nnz)
    _require(len(data) == sum(length * kind.itemsize for length, kind in layout), "its length is wrong")
    parts, at = [], 0
    for length, kind in layout:
        parts.append(compact(np.frombuffer(data, np.uint8, length * kind.itemsize, at).view(kind), None))
        at += parts[-1].nbytes
    problem = index_problem(packed := Packed(shape, tuple(parts), fill))
    _require(not problem, str(problem))
    return packed, device
