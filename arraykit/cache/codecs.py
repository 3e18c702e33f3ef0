"""Values as the records of a shared store. These never outlast the program, so their layout may change."""

import pickle
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.cache.tensors import DTYPES, Tensor, host_parts
from arraykit.ops.sparse import from_packed, packed_layout

_DTYPES = sorted(DTYPES, key=str)
_NUMBERS = {dtype: number for number, dtype in enumerate(_DTYPES)}


class PickleCodec:
    def encode(self, value: Any) -> tuple[bytes, Sequence[np.ndarray]]:
        return b"", [np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)]

    def decode(self, form: bytearray, data: np.ndarray) -> Any:
        return pickle.loads(data.data)


class TensorCodec:
    """The form is 64-bit words: the dtype's number, the count of packed values or -1, and the shape."""

    def encode(self, value: Tensor) -> tuple[bytes, Sequence[np.ndarray]]:
        parts, shape = host_parts(value), value.shape
        dtype, nnz = parts[0].dtype, len(parts[0]) if len(parts) > 1 else -1
        return array("q", (_NUMBERS[dtype], nnz, *shape)).tobytes(), parts[_order(dtype)]

    def decode(self, form: bytearray, data: np.ndarray) -> Tensor:
        number, nnz, *sides = array("q", form)
        shape, dtype = tuple(sides), _DTYPES[number]
        if nnz < 0:
            return np.ndarray(shape, dtype, data)
        parts, offset, order = [], 0, _order(dtype)
        for length, kind in packed_layout(shape, dtype, nnz)[order]:
            parts.append(np.ndarray(length, kind, data, offset))
            offset += length * kind.itemsize
        return from_packed(shape, parts[order])


def _order(dtype: np.dtype) -> slice:
    """Narrow values go after the index, so that all parts are aligned without padding."""
    return slice(None, None, 1 if dtype.itemsize >= 8 else -1)
