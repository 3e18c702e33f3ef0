"""Names of devices, CUDA contexts, and the few things that NumPy's and CuPy's arrays do differently."""

import atexit
import ctypes
import functools
import importlib
import re
import sys
import threading
from types import ModuleType
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = Any
"""A NumPy or a CuPy array."""

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)

# NumPy's C ABI puts an array's data pointer right after the object's header. `array.ctypes.data` takes five times as
# long, and planning a batch asks for dozens of addresses.
_OBJECT_HEADER = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


@functools.cache
def _cuda_problem() -> str | None:
    """Why CUDA cannot be used, or None if it can. Asking makes no CUDA context."""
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
    """Whether CuPy is installed and finds a GPU. Asking makes no CUDA context."""
    return _cuda_problem() is None


def require_cuda() -> ModuleType:
    """Returns the ``cupy`` module, or raises a ``RuntimeError`` that says what to install."""
    if problem := _cuda_problem():
        raise RuntimeError(f"CUDA was asked for, but {problem}")
    return sys.modules["cupy"]


def resolve(device: str) -> str:
    """Returns ``"cpu"`` or ``"cuda:N"`` for any spelling of a device. ``"auto"`` is the current GPU if there is one."""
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


@functools.cache
def _driver() -> ModuleType:
    require_cuda()
    return importlib.import_module("cuda.bindings.driver")


_contexts: dict[int, Any] = {}  # of the devices that ``on_device`` has made current


def _primary_context(device: int) -> Any:
    if device not in _contexts:
        error, context = _driver().cuDevicePrimaryCtxRetain(device)
        if error:
            raise require_cuda().cuda.driver.CUDADriverError(int(error))
        _contexts[device] = context
    return _contexts[device]


def has_context() -> bool:
    """Whether this thread has selected a device. If not, CUDA says that 0 is current, and most calls select it."""
    return bool(int(_driver().cuCtxGetCurrent()[1] or 0))


def active_devices() -> list[int]:
    """The devices that this process has used. Each has a context, which takes hundreds of megabytes."""
    count = require_cuda().cuda.runtime.getDeviceCount()
    return [device for device in range(count) if _driver().cuDevicePrimaryCtxGetState(device)[2]]


class on_device:
    """Makes a CUDA device current for a ``with`` block, and touches no other.

    CuPy's own guard selects the earlier device as it ends. On a thread that had selected none, that makes a context
    on device 0.
    """

    __slots__ = ("_device",)

    def __init__(self, device: int) -> None:
        self._device = device

    def __enter__(self) -> None:
        _driver().cuCtxPushCurrent(_primary_context(self._device))

    def __exit__(self, *exception: object) -> None:
        _driver().cuCtxPopCurrent()


@atexit.register
def _select_a_used_device() -> None:
    """Streams and events that die at exit would otherwise make a context on device 0."""
    if _contexts and not has_context():
        _driver().cuCtxSetCurrent(next(iter(_contexts.values())))


class relaxed_capture:
    """Lets this thread make, for a ``with`` block, the calls that another thread's graph capture would forbid."""

    __slots__ = ("_before",)

    def __enter__(self) -> None:
        driver = _driver()
        relaxed = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._before = driver.cuThreadExchangeStreamCaptureMode(relaxed)[1]

    def __exit__(self, *exception: object) -> None:
        _driver().cuThreadExchangeStreamCaptureMode(self._before)


_this_thread = threading.local()


def become_worker(device: int) -> None:
    """Sets up a thread that arraykit has started: it works on ``device``, and disturbs nobody's graph capture."""
    require_cuda().cuda.runtime.setDevice(device)
    relaxed_capture().__enter__()
    _this_thread.is_worker = True


def is_worker() -> bool:
    """Whether this thread has called ``become_worker``."""
    return hasattr(_this_thread, "is_worker")


def device_of(array: Array) -> str:
    """Returns ``"cpu"`` for a NumPy array, and ``"cuda:N"`` for a CuPy one."""
    return "cpu" if isinstance(array, np.ndarray) else f"cuda:{array.device.id}"


def on_host(array: Array) -> np.ndarray:
    """Returns a NumPy array as it is, and copies a CuPy array to the host. The copy waits for the current stream."""
    if isinstance(array, np.ndarray):
        return array
    with on_device(array.data.device_id):
        return array.get()


def address_of(array: Array) -> int:
    """Returns the address of the array's first element."""
    if isinstance(array, np.ndarray):
        return _word_at(id(array) + _OBJECT_HEADER).value
    return array.data.ptr


def as_dtype(dtype: Any) -> np.dtype:
    """A NumPy dtype, for NumPy's spellings, ``"bfloat16"`` and torch's dtypes."""
    if type(dtype).__module__ == "torch":
        dtype = str(dtype).removeprefix("torch.")
    return np.dtype(dtype)
