"""CuPy arrays, and CuPy's allocator protocol, over an arena for each device.

CuPy's ``PythonFunctionAllocator`` makes the memory objects. It is compiled, and it reports a free when
the object is deallocated. A ``__del__`` of ours would run as soon as the collector found a cycle, while
other finalizers in that cycle could still use the array.
"""

import math
import sys
import threading
from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import memory_hook, runtime

from arraykit.device import Array
from arraykit.memory import lifetime
from arraykit.memory.arena import Arena
from arraykit.memory.blocks import Block, Lane
from arraykit.memory.cuda_backing import DevicePages, DeviceSegments, supports_pages
from arraykit.memory.cuda_calls import current_hooks, on_device
from arraykit.memory.gifts import Gift
from arraykit.memory.limits import Limit
from arraykit.memory.observers import Observers
from arraykit.memory.placement import Space
from arraykit.memory.source import Source, layout
from arraykit.memory.streams import Lanes, StreamLane, as_stream, is_capturing

_ROUND = DeviceSegments.unit - 1
_SEGMENT_BLOAT = 2.0
_LARGEST_SIZE = (1 << 63) - 1

LIVE: dict[int, Block] = {}
"""The block under each live CuPy memory object of any pool, by address."""


class _Devices:
    """Everything that CuPy's two callbacks need. Memory objects keep it alive, and it keeps the arenas."""

    def __init__(self, limit: Limit, slack: float, backing: str, observers: Observers) -> None:
        self.limit = limit
        self.lanes: dict[int, Lanes] = {}
        self._slack = slack
        self._backing = backing
        self._observers = observers
        self._known: dict[int, dict[int, StreamLane]] = {}  # for each device, its own streams
        self._capturing: set[int] = set()  # threads whose latest request was part of a capture
        # Bound here, since a free may come after the interpreter has cleared the modules.
        self._live = LIVE
        self._exiting = sys.is_finalizing
        self._hooked: Callable[[], bool] = memory_hook._has_memory_hooks

    def on(self, device: int) -> Lanes:
        if lanes := self.lanes.get(device):
            return lanes
        segments, pages = DeviceSegments(device), self._pages(device)
        arena = Arena(segments, pages, slack=self._slack, bloat=math.inf if pages else _SEGMENT_BLOAT)
        arena.extents.limit = self.limit.in_bytes(segments)
        lanes = self.lanes.setdefault(device, Lanes(arena))
        if lanes.arena is arena:
            self._known[device] = lanes.known.setdefault(device, {})
            lifetime.manage(arena, self, uses_driver=True)
        return lanes

    def take(self, nbytes: int, device: int) -> int:
        size = (nbytes + _ROUND) & ~_ROUND
        stream = _current_stream(device)
        handle = stream.ptr
        try:
            lane = self._known[device][handle]
        except KeyError:
            lane = self.on(device).of(stream)
        if (handle > 1 and _stream_is_capturing(handle)) or self._capturing:
            block = self._take_around_capture(size, lane, stream)
        else:
            block = lane.arena.allocate(size, lane)
        if self._observers.active:
            self._observers.allocated(block, nbytes)
        address = block.address
        self._live[address] = block
        return address

    def give_back(self, address: int, device: int) -> None:
        block: Any = self._live.pop(address)
        if self._observers.active or self._capturing or self._hooked():
            self._give_back_watched(block, device)
        else:
            block.lane.arena.free(block)

    def _take_around_capture(self, size: int, lane: StreamLane, stream: Any) -> Block:
        if not is_capturing(stream):
            self._capturing.discard(threading.get_ident())
            return lane.arena.allocate(size, lane)
        self._capturing.add(threading.get_ident())
        return lane.arena.allocate(size, lane, lane.table.graphs.of(stream).spaces.setdefault(lane, Space()))

    def _give_back_watched(self, block: Any, device: int) -> None:
        arena = block.lane.arena
        if arena.abandoned or self._exiting():
            return
        self._observers.freed(block)
        if threading.get_ident() in self._capturing and is_capturing(stream := _current_stream()):
            capture = block.lane.table.graphs.of(stream)
            if block.space not in capture.spaces.values():
                block.home = capture.freed
        hooks = current_hooks()
        facts = {
            "device_id": device,
            "mem_size": block.size,
            "mem_ptr": block.address,
            "pmem_id": getattr(block, "pmem_id", id(block)),
        }
        try:
            for hook in hooks:
                hook.free_preprocess(**facts)
        finally:
            arena.free(block)
        for hook in hooks:
            hook.free_postprocess(**facts)

    def _pages(self, device: int) -> DevicePages | None:
        if self._backing == "malloc":
            return None
        if not supports_pages(device):
            if self._backing == "pages":
                raise ValueError(
                    f'backing="pages" needs virtual memory management, which cuda:{device} lacks: use "auto"'
                )
            return None
        pages = DevicePages(device)
        # Between devices that are not peers, CuPy's plain copy works on cudaMalloc memory alone.
        return pages if self._backing == "pages" or pages.reaches_every_device() else None


_current_stream = cupy.cuda.get_current_stream
_stream_is_capturing = runtime.streamIsCapturing


def _locate(memory: Any) -> tuple[int, int]:
    return memory.ptr, memory.size


def block_of(array: Array) -> Any:
    """The block under a CuPy array or a view of it, or None if no pool made it."""
    return LIVE.get(array.data.mem.ptr)


class CudaSource(Source):
    def __init__(self, limit: Limit, slack: float, backing: str) -> None:
        super().__init__()
        self.devices = devices = _Devices(limit, slack, backing, self.observers)
        self.hooked: Callable[[], bool] = memory_hook._has_memory_hooks
        self.unhooked_malloc = cupy.cuda.PythonFunctionAllocator(devices.take, devices.give_back).malloc
        """For the current device and a size that fits a ``size_t``."""

    def lanes(self, device: int | None) -> Lanes:
        return self.devices.on(runtime.getDevice() if device is None else device)

    def arena(self, device: int | None) -> Arena:
        return self.lanes(device).arena

    def set_limit_everywhere(self, limit: Limit) -> None:
        self.devices.limit = limit
        for device in list(self.devices.lanes):
            self.set_limit(limit, device)

    def malloc(self, nbytes: int, device: int | None) -> Any:
        if device is not None and device != runtime.getDevice():
            raise ValueError(
                f"malloc: this pool serves cuda:{device}, but cuda:{runtime.getDevice()} is current: "
                'use a "cuda" pool, which serves every device'
            )
        if nbytes > _LARGEST_SIZE:
            raise self.arena(device).out_of_memory(nbytes)
        if not (self.hooked() and (hooks := current_hooks())):
            return self.unhooked_malloc(nbytes)
        facts = {"device_id": runtime.getDevice(), "size": nbytes, "mem_size": (nbytes + _ROUND) & ~_ROUND}
        for hook in hooks:
            hook.malloc_preprocess(**facts)
        address = pmem_id = 0
        try:
            pointer = self.unhooked_malloc(nbytes)
            address, pmem_id = pointer.ptr, id(pointer.mem)
            if address:
                LIVE[address].pmem_id = pmem_id
        finally:
            for hook in hooks:
                hook.malloc_postprocess(**facts, mem_ptr=address, pmem_id=pmem_id)
        return pointer

    def swap_allocator(self, allocator: Any) -> Any:
        before = cupy.cuda.get_allocator()
        cupy.cuda.set_allocator(allocator)
        return before

    def empty(self, shape: Any, dtype: Any, device: int | None = None) -> Array:
        if device is not None and device != runtime.getDevice():
            with on_device(device):
                return self.empty(shape, dtype)
        shape, dtype, nbytes = layout(shape, dtype)
        return cupy.ndarray(shape, dtype, self.malloc(nbytes, None))

    def clear(self, array: Array) -> None:
        with on_device(array.device.id):
            array.data.memset_async(0, array.nbytes)

    def gift(self, array: Array, device: int | None) -> tuple[Arena, Gift] | None:
        if self._is_ours(array):
            return None
        memory = array.data.mem
        if device not in (None, memory.device_id):
            raise ValueError(
                f"array must be on this pool's device, cuda:{device}, got cuda:{memory.device_id}"
            )
        borrowed = isinstance(memory, cupy.cuda.UnownedMemory) or array.data.ptr != memory.ptr
        if borrowed or array.base is not None or not array.flags.forc:
            raise ValueError(
                f"array must own its contiguous data, got a view of shape {array.shape}: "
                "add the array that it is a view of"
            )
        lanes = self.lanes(memory.device_id)
        # Its allocator does not say which streams have used it.
        return lanes.arena, Gift(memory, _locate, (lanes.unknown(memory.device_id),))

    def lane(self, stream: Any, device: int | None) -> Lane:
        return self.lanes(device).of(as_stream(stream))

    def record_stream(self, array: Array, stream: Any) -> None:
        stream = as_stream(stream)
        if not self._is_ours(array):
            raise ValueError("record_stream: array is not from this pool; call it on the pool that made it")
        if block := block_of(array):
            block.lane.table.declare(block, stream, array.data.mem)

    def release_graph(self, handle: int | None) -> None:
        for lanes in list(self.devices.lanes.values()):
            lanes.graphs.release(handle)

    def _is_ours(self, array: Array) -> bool:
        if not isinstance(array, cupy.ndarray):
            raise TypeError(f"array must be a CuPy array for a CUDA pool, got {type(array)}")
        block = block_of(array)
        return block.lane.table in self.devices.lanes.values() if block else not array.size
