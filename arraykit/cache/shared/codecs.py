"""Values as the records of a shared store. These never outlast the program, so their layout may change."""

import pickle
import struct
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.cache.tensors import FromTorch, Tensor, form_of, host_parts, marked
from arraykit.ops.sparse import wrap
from arraykit.ops.sparse.packed import Packed, packed_layout
from arraykit.ops.sparse.tensor_file import DTYPES

_FIRST_WORDS = struct.Struct("4q")
_DTYPES = sorted(DTYPES, key=str)
_NUMBERS = {dtype: number for number, dtype in enumerate(_DTYPES)}


class PickleCodec:
    def encode(self, value: Any) -> tuple[bytes, Sequence[np.ndarray]]:
        return b"", [np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)]

    def decode(self, form: bytearray, data: np.ndarray) -> Any:
        return pickle.loads(data.data)


class TensorCodec:
    """Encodes tensors. The form is some 64-bit words, and then the bytes of a sparse tensor's fill value.

    The words are the dtype's number, the count of packed values or -1, whether it was torch's, the rank and the shape.
    """

    def encode(self, value: Tensor | FromTorch) -> tuple[bytes, Sequence[np.ndarray]]:
        shape, dtype, nnz, fill, is_torch = form_of(value)
        words = array("q", (_NUMBERS[dtype], -1 if nnz is None else nnz, is_torch, len(shape), *shape))
        return words.tobytes() + fill, host_parts(value.tensor if is_torch else value)[_order(dtype)]

    def decode(self, form: bytearray, data: np.ndarray) -> Tensor | FromTorch:
        number, nnz, is_torch, rank = _FIRST_WORDS.unpack_from(form)
        end = _FIRST_WORDS.size + 8 * rank
        shape, dtype = tuple(array("q", form[_FIRST_WORDS.size : end])), _DTYPES[number]
        if nnz < 0:
            return marked(np.ndarray(shape, dtype, data), is_torch)
        parts, offset, order = [], 0, _order(dtype)
        for length, kind in packed_layout(shape, dtype, nnz)[order]:
            parts.append(np.ndarray(length, kind, data, offset))
            offset += length * kind.itemsize
        return marked(wrap(Packed(shape, tuple(parts[order]), bytes(form[end:]))), is_torch)


def _order(dtype: np.dtype) -> slice:
    """Return the order of a sparse tensor's parts. Narrow values go last, so that all are aligned without padding."""
    return slice(None, None, 1 if dtype.itemsize >= 8 else -1)
