"""The CUDA half of ``transfers``, which imports CuPy. All work goes on the current stream of the array's device."""

import contextlib
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from arraykit.device import Array, address_of, on_device, relaxed_capture
from arraykit.memory import default_pool
from arraykit.memory.handover import loans, ordering
from arraykit.ops.core.operands import OnDevice, compact

_BETWEEN_WAITS = 16 << 20
"""The bytes that a thread may upload without a wait. The pinned pool alone would let 64 MiB pile up."""


class DeviceStream(NamedTuple):
    """A stream and its device, which CuPy's default stream does not know."""

    device: int
    stream: Any


def current_queue(array: Array | None = None) -> DeviceStream:
    """Return the current stream of the array's device, or without an array, of the current device."""
    device = runtime.getDevice() if array is None else array.device.id
    stream = cupy.cuda.get_current_stream(device)
    # This handle is another stream in each thread. The legacy stream is ordered with all of them.
    return DeviceStream(device, cupy.cuda.Stream.null if stream.ptr == runtime.streamPerThread else stream)


def follow(queues: Iterable[DeviceStream], array: Array) -> None:
    """Make the current stream of the array's device wait for the work that ``queues`` have been given so far."""
    ours = current_queue(array)
    for queue in queues:
        if queue.device != ours.device or queue.stream.ptr != ours.stream.ptr:
            with on_device(queue.device):
                event = ordering.event_after(queue.stream.ptr)
            with OnDevice(array):
                ours.stream.wait_event(event)


@contextlib.contextmanager
def ordered_with_others(arrays: Iterable[Array]) -> Iterator[None]:
    """Orders a block's work on arrays that others may use on streams of their own.

    The work comes after all that the arrays' devices have been given, and torch's current streams come after the work.
    """
    devices = {array.data.device_id for array in arrays}
    for device in devices:
        with on_device(device), relaxed_capture():
            ordering.follow_device(device)
    try:
        yield
    finally:
        for device in devices:
            with on_device(device):
                ordering.follow(ordering.torch_stream(device), cupy.cuda.get_current_stream(device).ptr)
        loans.tidy()  # a cast or a move has left the old arrays dead


def pinned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return default_pool("pinned").empty(shape, dtype)


class _Backlog(threading.local):
    nbytes = 0


_backlog = _Backlog()


def upload(target: Array, staged: np.ndarray) -> None:
    """Queues a copy from a ``pinned`` array, which the caller drops."""
    with OnDevice(target):
        stream = cupy.cuda.get_current_stream()
        landing = target if target.flags.c_contiguous else compact(target, None)
        default_pool("pinned").record_stream(staged, stream)
        runtime.memcpyAsync(landing.data.ptr, address_of(staged), staged.nbytes, runtime.memcpyHostToDevice, stream.ptr)
        if landing is not target:
            target[...] = landing
        _backlog.nbytes += staged.nbytes
        if _backlog.nbytes >= _BETWEEN_WAITS:
            _backlog.nbytes = 0
            stream.synchronize()


def download(arrays: Sequence[Array]) -> list[np.ndarray]:
    """Return pinned host copies, with one wait for each device. Call ``loans.lend`` on any that a user will get."""
    copies = [pinned(array.shape, array.dtype) for array in arrays]
    streams = {}
    try:
        for array, copy in zip(arrays, copies, strict=True):
            if array.size:
                with OnDevice(array):
                    stream = streams[array.device.id] = cupy.cuda.get_current_stream()
                    source = array if array.flags.c_contiguous else compact(array, None)
                    kind = runtime.memcpyDeviceToHost
                    runtime.memcpyAsync(address_of(copy), source.data.ptr, copy.nbytes, kind, stream.ptr)
    finally:  # after an error too: the pool must not hand out memory that is still being written
        for device, stream in streams.items():
            with on_device(device):
                stream.synchronize()
    return copies
