"""The resource of a "cuda" pool: CuPy arrays, over an arena for each device."""

from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import runtime

from arraykit.device import Array, on_device
from arraykit.memory.cuda.cupy_allocator import Devices, streams_of
from arraykit.memory.cuda.driver_calls import locate
from arraykit.memory.cuda.streams import StreamTable, as_stream
from arraykit.memory.handover import exports  # noqa: F401  (so that it sees this pool's arrays leave)
from arraykit.memory.limits import Limit
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.donations import Donation
from arraykit.memory.policy.work_queues import WorkQueue
from arraykit.memory.resource import Resource, layout


class CudaResource(Resource):
    def __init__(self, limit: Limit, slack: float, backing: str, spill: bool) -> None:
        super().__init__()
        self.devices = Devices(limit, slack, backing, spill, self.observers)
        self._malloc = self.devices.make_malloc(None)

    def streams(self, device: int | None) -> StreamTable:
        return self.devices.on(runtime.getDevice() if device is None else device)

    def arena(self, device: int | None) -> Arena:
        return self.streams(device).arena

    def tidy(self, device: int | None) -> None:
        self.streams(device).graphs.release_dropped()

    def wait_as_cuda_free_does(self, device: int | None) -> None:
        """Wait for the device if any memory is idle. Called before CuPy's or torch's call for emptying a cache.

        Their own allocators wait at that point, and programs rely on it for streams that they have not declared.
        """
        streams = self.streams(device)
        state, device = streams.arena.state, streams.device or 0
        if state.total > state.used - state.spilled and not (streams.arena.abandoned or streams.any_capturing(device)):
            with on_device(device):
                runtime.deviceSynchronize()

    def set_limit_everywhere(self, limit: Limit) -> None:
        self.devices.limit = limit
        for device in list(self.devices.streams):
            self.set_limit(limit, device)

    def malloc_for(self, device: int | None) -> Callable[[Any, int], Any]:
        return self.devices.make_malloc(device)

    def swap_allocator(self, allocator: Any) -> Any:
        before = cupy.cuda.get_allocator()
        cupy.cuda.set_allocator(allocator)
        return before

    def empty(self, shape: Any, dtype: Any, device: int | None = None) -> Array:
        if device is not None and device != runtime.getDevice():
            with on_device(device):
                return self.empty(shape, dtype)
        shape, dtype, nbytes = layout(shape, dtype)
        return cupy.ndarray(shape, dtype, self._malloc(None, nbytes))

    def clear(self, array: Array) -> None:
        with on_device(array.device.id):
            array.data.memset_async(0, array.nbytes)

    def donation(self, array: Array, device: int | None) -> tuple[Arena, Donation] | None:
        if self._is_ours(array) or streams_of(array):
            return None
        memory = array.data.mem
        if device not in (None, memory.device_id):
            raise ValueError(f"array must be on this pool's device, cuda:{device}, got cuda:{memory.device_id}")
        borrowed = isinstance(memory, cupy.cuda.UnownedMemory) or array.data.ptr != memory.ptr
        if borrowed or array.base is not None or not array.flags.forc:
            raise ValueError(
                f"array must own its contiguous data, got a view of shape {array.shape}: "
                "add the array that it is a view of"
            )
        streams = self.streams(memory.device_id)
        # Its allocator does not say which streams have used it.
        return streams.arena, Donation(memory, locate, (streams.unknown(memory.device_id),))

    def work_queue(self, stream: Any, device: int | None) -> WorkQueue:
        return self.streams(device).of(as_stream(stream))

    def record_stream(self, array: Array, stream: Any) -> None:
        stream = as_stream(stream)
        if not self._is_ours(array):
            raise ValueError("record_stream: array is not from this pool; call it on the pool that made it")
        if streams := streams_of(array):
            streams.declare(array.data.mem, stream)

    def release_graph(self, handle: int | None) -> None:
        for streams in list(self.devices.streams.values()):
            streams.graphs.release(handle)

    def _is_ours(self, array: Array) -> bool:
        if not isinstance(array, cupy.ndarray):
            raise TypeError(f"array must be a CuPy array for a CUDA pool, got {type(array)}")
        return array.data.mem.owner is self.devices if streams_of(array) else not array.size
