"""Checking the arrays that a public function is given, and laying them out as a kernel needs them."""

from types import ModuleType
from typing import Any

import numpy as np

from arraykit.device import Array, device_of, on_device, require_cuda
from arraykit.memory import TensorPool, outputs
from arraykit.memory.foreign import as_array


def operand(x: Any) -> Array:
    """Returns ``x`` as a NumPy or CuPy array in the machine's byte order."""
    x = as_array(x)
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def module_of(x: Array) -> ModuleType:
    """Returns NumPy or CuPy, whichever ``x`` is an array of."""
    return np if isinstance(x, np.ndarray) else require_cuda()


def beside(values: np.ndarray, x: Array) -> Array:
    """Returns the host array ``values`` on the device of ``x``, which must be the current one."""
    return values if isinstance(x, np.ndarray) else outputs.upload(values)


class OnDevice:
    """A context in which an array's GPU is the current device.

    It does nothing for a host array, or if that device is current already.
    """

    def __init__(self, array: Array) -> None:
        is_current = isinstance(array, np.ndarray) or array.data.device_id == require_cuda().cuda.runtime.getDevice()
        self._guard = None if is_current else on_device(array.data.device_id)

    def __enter__(self) -> None:
        if self._guard:
            self._guard.__enter__()

    def __exit__(self, *_: object) -> None:
        if self._guard:
            self._guard.__exit__()


def compact(x: Array, pool: TensorPool | None) -> Array:
    """Returns a contiguous, aligned copy of ``x``."""
    copy = outputs.empty(x.shape, x.dtype, device_of(x), pool)
    copy[...] = x
    return copy


def _overlap(a: Array, b: Array) -> bool:
    if isinstance(a, np.ndarray):
        return np.may_share_memory(a, b) and np.shares_memory(a, b)
    (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
    return a.size > 0 and b.size > 0 and a_low < b_high and b_low < a_high


def _bounds(x: Array) -> tuple[int, int]:
    """Returns the lowest address of a CuPy array, and the one after its highest.

    CuPy's own test for overlap takes two imports of one tensor for different memory.
    """
    start = x.data.ptr
    if x.flags.c_contiguous:
        return start, start + x.nbytes
    reaches = [(side - 1) * stride for side, stride in zip(x.shape, x.strides, strict=True)]
    return start + sum(min(r, 0) for r in reaches), start + sum(max(r, 0) for r in reaches) + x.itemsize


def result_array(
    owner: str, out: Any, shape: tuple[int, ...], dtype: np.dtype, source: Array, pool: TensorPool | None
) -> Array:
    """Returns ``out`` after checking it, or for None a new array on the device of ``source``."""
    device = device_of(source)
    if out is None:
        return outputs.empty(shape, dtype, device, pool)
    if not any(hasattr(out, name) for name in ("__dlpack__", "__array_interface__", "__cuda_array_interface__")):
        raise ValueError(f"{owner}: out must be an array, got a {type(out).__name__}")
    out = as_array(out)
    if (out.shape, out.dtype, device_of(out)) != (shape, dtype, device):
        raise ValueError(
            f"{owner}: out must be {dtype} of shape {shape} on {device}, "
            f"got {out.dtype} of shape {out.shape} on {device_of(out)}"
        )
    repeats = 0 in out.strides and any(s == 0 and n > 1 for n, s in zip(out.shape, out.strides, strict=True))
    if (repeats and out.size) or (device == "cpu" and not out.flags.writeable):
        raise ValueError(f"{owner}: out must be writable, got a read-only or broadcast array; pass a copy")
    if _overlap(out, source):
        raise ValueError(f"{owner}: out overlaps the input; pass another array, or leave out unset")
    return out
