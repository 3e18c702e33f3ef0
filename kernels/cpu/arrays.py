"""Memory as arrays, for kernels that are plain loops. Each takes an address and a shape."""

from typing import Any

import numba
import numpy as np
from numba.core import types

from arraykit.kernels.cpu.compile import Kernel, inline
from arraykit.kernels.cpu.vectors import define, pointer
from arraykit.kernels.elements import I8

_as_pointer = define(types.voidptr(types.int64), lambda builder, address: pointer(builder, address, I8))


def viewer(dtype: Any) -> Kernel:
    @inline
    def view(address: int, shape: Any) -> np.ndarray:
        return numba.carray(_as_pointer(address), shape, dtype)

    return view


uint8s, uint32s, uint64s, int32s, int64s, float32s, float64s = map(
    viewer, (np.uint8, np.uint32, np.uint64, np.int32, np.int64, np.float32, np.float64)
)
