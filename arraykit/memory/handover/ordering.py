"""Making one stream, or a thread, wait for work on other streams. Every function needs its device to be current.

Streams are given by their handles, since some belong to other libraries.
"""

import functools
import sys
import threading
from typing import Any

import cupy
from cuda.bindings import driver
from cupy.cuda import runtime

from arraykit.memory.cuda.driver_calls import checked

_CONTEXT_EVENTS_SINCE = 12050  # the driver of CUDA 12.5 brought cuCtxRecordEvent
_TORCH_POOL_SIZE = 32  # torch.cuda.Stream() deals out this many streams in turn

begun_captures: dict[int, tuple[int, object]] = {}
"""By handle, the device and the stream of each capture that CuPy or torch was seen to begin. Some may have ended."""


class _Event(cupy.cuda.Event):
    """May die on any thread. CuPy's own makes a context on device 0 if that thread has selected no device."""

    def __del__(self, destroy: Any = driver.cuEventDestroy, exiting: Any = sys.is_finalizing) -> None:
        if self.ptr and not exiting():
            destroy(self.ptr)


def is_capturing(handle: int) -> bool:
    """Whether a graph is being captured on the stream. For the legacy stream, a blocking stream's capture counts."""
    error, status = driver.cuStreamIsCapturing(handle)
    return bool(error or status)


def torch_stream(device: int) -> int | None:
    """The handle of torch's current stream, or None if the program has not imported torch."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None:
        return None
    return cuda.current_stream(device).cuda_stream if cuda.is_initialized() else 0


def is_same(a: int, b: int) -> bool:
    """Handles 0 and 1 are both the legacy default stream."""
    return max(a, runtime.streamLegacy) == max(b, runtime.streamLegacy)


def lasting_handle(stream: Any) -> int | None:
    """For a CuPy stream that was current earlier, perhaps on another thread: a handle that covers its work.

    None for a stream of another library, which may have destroyed it since.
    """
    if not isinstance(stream, cupy.cuda.Stream) or stream._foreign_stream_ref is not None:
        return None
    return runtime.streamLegacy if stream.ptr == runtime.streamPerThread else stream.ptr


def event_after(handle: int) -> Any:
    """An event that follows the stream's work so far. A thread that waits for it sleeps, and does not spin."""
    event = _Event(block=True, disable_timing=True)
    runtime.eventRecord(event.ptr, handle)
    return event


def follow(waiter: int | None, producer: int | None) -> None:
    """Makes ``waiter``'s later work wait, on the device, for what ``producer`` has been given so far.

    Nothing happens if either is None, or if only one is capturing: a graph cannot depend on work outside it.
    """
    if waiter is None or producer is None or is_same(waiter, producer):
        return
    if is_capturing(waiter) == is_capturing(producer):
        event = event_after(producer)
        runtime.streamWaitEvent(waiter, event.ptr)


def sees_a_capture(device: int) -> bool:
    """Whether a graph is being captured on the device, as far as one can tell. CUDA can be asked only about a stream.

    Any wait for the whole device spoils every capture on it, on whichever thread and in whichever mode.
    """
    handles = [runtime.streamLegacy, cupy.cuda.get_current_stream(device).ptr]
    handles += [handle for handle, (its_device, _) in list(begun_captures.items()) if its_device == device]
    if (current := torch_stream(device)) is not None:
        handles.append(current)
        # A prefetcher's thread does not share the current stream of the thread that trains.
        if threading.current_thread() is not threading.main_thread() and sys.modules["torch"].cuda.is_initialized():
            handles += _torch_pool(device)
    return any(map(is_capturing, handles))


@functools.cache
def _torch_pool(device: int) -> list[int]:
    return [sys.modules["torch"].cuda.Stream(device).cuda_stream for _ in range(_TORCH_POOL_SIZE)]


def device_event() -> Any:
    """An event that follows the work so far of every stream of the device, or None if the driver has no such events."""
    if runtime.driverGetVersion() < _CONTEXT_EVENTS_SINCE:
        return None
    event = _Event(block=True, disable_timing=True)
    result = driver.cuCtxRecordEvent(checked(driver.cuCtxGetCurrent()), event.ptr)
    if result[0] == driver.CUresult.CUDA_ERROR_NOT_SUPPORTED:
        return None
    checked(result)
    return event


def follow_device(device: int) -> None:
    """Makes CuPy's current stream wait for all the device's work so far. With an old driver the host waits instead.

    During a capture it can follow only torch's current stream.
    """
    stream = cupy.cuda.get_current_stream(device)
    if sees_a_capture(device):
        follow(stream.ptr, torch_stream(device))
    elif event := device_event():
        stream.wait_event(event)
    else:
        runtime.deviceSynchronize()
