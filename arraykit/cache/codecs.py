"""Values as the records of a shared store. These never outlast the program, so their layout may change."""

import functools
import pickle
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.cache.tensors import DTYPES, Form, Tensor, host_parts

_DTYPES = sorted(DTYPES, key=str)
_NUMBERS = {dtype: number for number, dtype in enumerate(_DTYPES)}


class PickleCodec:
    def encode(self, value: Any) -> tuple[bytes, Sequence[np.ndarray]]:
        return b"", [np.frombuffer(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), np.uint8)]

    def decode(self, form: bytes, data: np.ndarray) -> Any:
        return pickle.loads(data.data)


class TensorCodec:
    """The parts with the widest elements come first, so that all are aligned without padding."""

    def encode(self, value: Tensor) -> tuple[bytes, Sequence[np.ndarray]]:
        shape, dtype, nnz = Form.of(value)
        form = struct.pack(f"{2 + len(shape)}q", _NUMBERS[dtype], -1 if nnz is None else nnz, *shape)
        return form, sorted(host_parts(value), key=lambda part: -part.itemsize)

    def decode(self, form: bytes, data: np.ndarray) -> Tensor:
        parsed, places = _parse(form)
        if parsed.nnz is None:
            return np.ndarray(parsed.shape, parsed.dtype, data)
        return parsed.assemble([np.ndarray(shape, dtype, data, offset) for shape, dtype, offset in places])


@functools.lru_cache(256)
def _parse(form: bytes) -> tuple[Form, list[tuple[tuple[int, ...], np.dtype, int]]]:
    """With the shape, dtype and offset of each part."""
    number, nnz, *sides = memoryview(form).cast("q")
    parsed = Form(tuple(sides), _DTYPES[number], None if nnz < 0 else nnz)
    places, offset = parsed.layout(), 0
    for i in sorted(range(len(places)), key=lambda i: -places[i][1].itemsize):
        shape, dtype, nbytes = places[i]
        places[i] = shape, dtype, offset
        offset += nbytes
    return parsed, places
