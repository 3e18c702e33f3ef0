"""The CUDA half of `arraykit.memory.outputs`, which documents these functions."""

import threading
from typing import Any

import cupy
import numpy as np
from cupy.cuda import get_current_stream, runtime

from arraykit.device import Array, on_device
from arraykit.memory.cuda.cupy_allocator import streams_of
from arraykit.memory.cuda.driver_calls import CUPYS_POOL
from arraykit.memory.cuda.streams import as_stream, is_capturing
from arraykit.memory.defaults import default_pool
from arraykit.memory.handover import loans
from arraykit.memory.handover.exports import note_result
from arraykit.memory.handover.imports import at_address as at_address
from arraykit.memory.handover.imports import publish as publish
from arraykit.memory.pool import TensorPool
from arraykit.memory.resource import layout

_CUPYS_OWN = CUPYS_POOL.malloc
_default_malloc = default_pool("cuda").malloc
_SLAB = 256 << 10
_BYTE = np.dtype(np.uint8)

_thread = threading.local()


def _allocator(device: int, pool: TensorPool | None) -> Any:
    if pool is None:
        allocator = cupy.cuda.get_allocator()
        return _default_malloc if allocator == _CUPYS_OWN else allocator
    if pool.device not in ("cuda", f"cuda:{device}"):
        raise ValueError(f'pool must serve "cuda:{device}", where the result is, got {pool!r}')
    return pool.malloc


def empty(shape: Any, dtype: Any, device: int, pool: TensorPool | None) -> Array:
    if device != runtime.getDevice():
        with on_device(device):
            return empty(shape, dtype, device, pool)
    shape, dtype, nbytes = layout(shape, dtype)
    if loans.dead:
        loans.tidy()
    return note_result(cupy.ndarray(shape, dtype, _allocator(device, pool)(nbytes)), get_current_stream(device))


def record_stream(array: Array, stream: Any) -> None:
    stream = as_stream(stream)
    if streams := streams_of(array):
        streams.declare(array.data.mem, stream)
    elif array.size:
        if is_capturing(stream):
            raise ValueError("record_stream: during a capture the array must be from a TensorPool")
        loans.lend(array)


def deliver(array: Array) -> None:
    loans.lend(note_result(array, None))


class _Slab:
    """Pinned memory that one thread fills from the front, so that many uploads share one block and event."""

    __slots__ = ("address", "array", "bytes", "device", "filled", "stream")

    def __init__(self, size: int) -> None:
        self.array = default_pool("pinned").empty((size,), _BYTE)
        self.address = self.array.ctypes.data
        self.bytes = self.array.data
        self.filled = 0
        self.stream: Any = None  # the latest to be declared, and the device that it was seen from
        self.device = -1


def upload(host: np.ndarray, pool: TensorPool | None) -> Array:
    dtype, nbytes, device = host.dtype, host.nbytes, runtime.getDevice()
    if dtype.hasobject or not dtype.isnative:
        raise TypeError(f"host_array must hold plain values in the machine's byte order, got dtype {dtype}")
    pointer = _allocator(device, pool)(nbytes)
    array = cupy.ndarray(host.shape, dtype, pointer)
    if not nbytes:
        return array
    stream = get_current_stream(device)
    note_result(array, stream)
    if nbytes > _SLAB // 4 or is_capturing(stream):
        return _upload_alone(host, array, stream)
    slab = getattr(_thread, "slab", None)
    if slab is None or slab.filled + nbytes > _SLAB:
        slab = _thread.slab = None  # freed first, so that its event is recorded now
        slab = _thread.slab = _Slab(_SLAB)
    if slab.stream is not stream or slab.device != device:
        default_pool("pinned").record_stream(slab.array, stream)
        slab.stream, slab.device = stream, device
    start = slab.filled
    slab.filled = (start + nbytes + 63) & -64
    slab.bytes[start : start + nbytes] = host.tobytes()
    runtime.memcpyAsync(pointer.ptr, slab.address + start, nbytes, runtime.memcpyHostToDevice, stream.ptr)
    return array


def _upload_alone(host: np.ndarray, array: Array, stream: Any) -> Array:
    pinned = default_pool("pinned")
    staged = pinned.empty(host.shape, host.dtype)
    staged[...] = host
    if is_capturing(stream) and (streams := streams_of(array)):
        # Each replay copies again, so this goes with the graph's device memory.
        streams.graphs.of(stream).owners.append(staged)
    else:
        pinned.record_stream(staged, stream)
    runtime.memcpyAsync(array.data.ptr, staged.ctypes.data, host.nbytes, runtime.memcpyHostToDevice, stream.ptr)
    return array
