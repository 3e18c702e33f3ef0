"""What a device is, and how arrays of other libraries come in."""

import functools
import re
import sys
from types import ModuleType
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

_DLPACK_CUDA = (2, 13)  # kDLCUDA, kDLCUDAManaged


@functools.cache
def _cuda_problem() -> str | None:
    """Why CUDA cannot be used, or None if it can. Makes no context."""
    try:
        import cupy
    except ImportError:
        return "CuPy is not installed: install arraykit's cuda13 extra, or cuda12 for a driver older than 580"
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        return (
            f"CuPy finds no device ({error}): install NVIDIA's driver, and the extra that it supports "
            "(cuda13, or cuda12 for a driver older than 580)"
        )
    return None


def cuda_available() -> bool:
    return _cuda_problem() is None


def require_cuda() -> ModuleType:
    """The ``cupy`` module, or an error that says what to install."""
    if problem := _cuda_problem():
        raise RuntimeError(f"CUDA was asked for, but {problem}")
    return sys.modules["cupy"]


def resolve(device: str) -> str:
    """``"cpu"`` or ``"cuda:N"``, for any spelling of a device."""
    if device == "auto":
        device = "cuda" if cuda_available() else "cpu"
    if device == "cpu":
        return device
    match = re.fullmatch(r"cuda(?::([0-9]+))?", str(device))
    if not match:
        raise ValueError(f'device must be "cpu", "cuda", "cuda:N" or "auto", got {device!r}')
    runtime = require_cuda().cuda.runtime
    index = runtime.getDevice() if match[1] is None else int(match[1])
    if index >= (count := runtime.getDeviceCount()):
        raise ValueError(f"device {device!r} does not exist: this machine has cuda:0 to cuda:{count - 1}")
    return f"cuda:{index}"


def device_of(array: Array) -> str:
    return "cpu" if isinstance(array, np.ndarray) else f"cuda:{array.device.id}"


def on_host(array: Array) -> np.ndarray:
    """The array itself, or a copy of a CuPy one, which waits for the current stream."""
    return array if isinstance(array, np.ndarray) else array.get()


def address_of(array: Array) -> int:
    """Where the array's first element is."""
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


def as_dtype(dtype: Any) -> np.dtype:
    """A NumPy dtype, for NumPy's spellings, ``"bfloat16"`` and torch's dtypes."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    return np.dtype(dtype)


def as_array(x: Any) -> Array:
    """A NumPy or CuPy view of ``x``, on its own device. Only what has no buffer, such as a list, is copied."""
    if type(x) is np.ndarray or type(x) is getattr(sys.modules.get("cupy"), "ndarray", None):
        return x
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(x, torch.Tensor):
        x = x.detach().resolve_conj().resolve_neg()
        if x.dtype == torch.bfloat16:  # NumPy's DLPack import has no such type
            return as_array(x.view(torch.int16)).view(BFLOAT16)
    if hasattr(x, "__dlpack_device__") and not isinstance(x, np.ndarray):
        if x.__dlpack_device__()[0] in _DLPACK_CUDA:
            return require_cuda().from_dlpack(x)
        if not hasattr(x, "__array__"):
            return np.from_dlpack(x)
    elif hasattr(x, "__cuda_array_interface__"):
        return require_cuda().asarray(x)
    return np.asarray(x)
