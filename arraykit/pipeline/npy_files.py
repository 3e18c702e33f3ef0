"""``.npy`` files. They are read, never mapped: a mapped file that shrinks is a bus error."""

import math
import os
from typing import NamedTuple

import numpy as np

from arraykit.pipeline.errors import SampleError, blaming


class NpyFile(NamedTuple):
    path: str
    shape: tuple[int, ...]
    stored_dtype: np.dtype
    fortran_order: bool
    offset: int

    @property
    def dtype(self) -> np.dtype:
        return self.stored_dtype.newbyteorder("=")


def open_npy(path: str) -> NpyFile:
    if not os.path.isfile(path):
        raise SampleError(path, "there is no such file")
    with blaming(path, "it is not a .npy file"), open(path, "rb") as file:
        major, _ = np.lib.format.read_magic(file)
        # Version 3 differs from 2 only in the encoding of field names, which numbers do not have.
        read = {1: np.lib.format.read_array_header_1_0, **dict.fromkeys((2, 3), np.lib.format.read_array_header_2_0)}
        shape, fortran_order, dtype = read[major](file)
        offset, size = file.tell(), os.fstat(file.fileno()).st_size
    if dtype.kind not in "biufc":
        raise SampleError(path, f"its dtype is {dtype}, and only bool and numbers can be read")
    if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > size:
        raise SampleError(path, f"it is cut off: {size - offset:,} bytes cannot hold {dtype} of shape {shape}")
    return NpyFile(path, shape, dtype, fortran_order, offset)


def read_into(file: NpyFile, out: np.ndarray) -> None:
    """``out`` is contiguous, of the file's shape and dtype."""
    as_stored = file.stored_dtype.isnative and not file.fortran_order
    stored = out if as_stored else np.empty(file.shape[:: -1 if file.fortran_order else 1], file.stored_dtype)
    with blaming(file.path, "it cannot be read"), open(file.path, "rb") as source:
        source.seek(file.offset)
        if source.readinto(stored.reshape(-1).view(np.uint8).data) != stored.nbytes:
            raise SampleError(file.path, "it was cut off while it was read")
    if not as_stored:
        out[...] = stored.T if file.fortran_order else stored
