"""CuPy's allocator protocol, over an arena for each device. This is the hot path.

Memory objects are CuPy's ``PythonFunctionAllocatorMemory``, which reports a free when it is deallocated.
A ``__del__`` of ours would run as soon as the collector found a cycle, while other finalizers in that
cycle could still use the array.
"""

import math
import sys
import weakref
from collections.abc import Callable
from typing import Any

from cupy.cuda import Memory, MemoryPointer, get_current_stream, memory_hook, runtime
from cupy.cuda.memory import PythonFunctionAllocatorMemory

from arraykit.device import Array
from arraykit.memory import lifetime
from arraykit.memory.arena import SMALL, Arena
from arraykit.memory.blocks import Block
from arraykit.memory.cuda_backing import DeviceSegments, pages_for
from arraykit.memory.cuda_calls import current_hooks
from arraykit.memory.limits import Limit
from arraykit.memory.observers import Observers
from arraykit.memory.placement import Space
from arraykit.memory.source import count
from arraykit.memory.streams import Lanes, StreamLane, is_capturing

_ROUND = DeviceSegments.unit - 1
_MASK = ~_ROUND
_SEGMENT_BLOAT = 2.0  # pages have no such bound: the driver says when the device is full

_hooked = memory_hook._has_memory_hooks
_get_device = runtime.getDevice
_is_capturing = runtime.streamIsCapturing

_open: set[Lanes] = set()  # of every CUDA pool that is alive


def block_of(array: Array) -> tuple[Lanes, Block] | None:
    """The block under a CuPy array or a view of it, and its pool's lanes, or None if no pool made it."""
    memory = array.data.mem
    if type(memory) is PythonFunctionAllocatorMemory:  # another kind may cover a part of a block
        for lanes in list(_open):
            if block := lanes.arena.blocks.get(memory.ptr):
                return lanes, block
    return None


class Devices:
    """One pool's arenas. Its memory objects keep this alive, and its death closes them."""

    def __init__(self, limit: Limit, slack: float, backing: str, observers: Observers) -> None:
        self.limit = limit
        self.lanes: dict[int, Lanes] = {}
        self._slack = slack
        self._backing = backing
        self._observers = observers
        self._arenas: dict[int, Arena] = {}
        self._known: dict[int, dict[int, StreamLane]] = {}  # for each device, its own streams
        self._exiting = sys.is_finalizing  # a free may come after the interpreter has cleared the modules

    def on(self, device: int) -> Lanes:
        if device in self._known:
            return self.lanes[device]
        segments, pages = DeviceSegments(device), pages_for(device, self._backing)
        arena = Arena(segments, pages, slack=self._slack, bloat=math.inf if pages else _SEGMENT_BLOAT)
        arena.extents.limit = self.limit.in_bytes(segments)
        lanes = self.lanes.setdefault(device, Lanes(arena))
        if lanes.arena is arena:  # and not that of a quicker thread
            lifetime.manage(arena, self, uses_driver=True)
            weakref.finalize(self, _open.discard, lanes).atexit = False
        _open.add(lanes)
        self._arenas[device] = lanes.arena
        self._known[device] = lanes.known.setdefault(device, {})
        return lanes

    def make_malloc(self) -> Callable[[Any, int], Any]:
        """``malloc``, as a function to be bound to a pool. It and its free are one frame each on a hit."""

        def free(address: int, device: int, self: Devices = self, hooked: Any = _hooked) -> None:
            arena = self._arenas[device]
            block = arena.blocks[address]
            if self._observers.active or hooked():
                self._free_watched(arena, block, device)
            else:  # as Arena.free
                arena.used -= block.size
                block.home.append(block)

        def malloc(pool: Any, nbytes: int) -> Any:
            device = _get_device()
            handle = get_current_stream(device).ptr
            try:
                lane = self._known[device][handle]
            except KeyError:
                lane = self.on(device).of(get_current_stream(device))
            if self._observers.active or _hooked() or (handle > 1 and _is_capturing(handle)):
                return self._malloc_watched(nbytes, free)
            arena = lane.arena
            if listed := lane.requested.get(nbytes):  # as Arena.allocate
                try:
                    block = listed.pop()
                except IndexError:  # another thread took the last
                    return self._malloc_watched(nbytes, free)
                arena.requests += 1
                arena.used = used = arena.used + block.size
                if used > arena.peak_used:
                    arena.peak_used = used
            elif type(nbytes) is int and nbytes > 0:
                block = arena.allocate((nbytes + _ROUND) & _MASK, lane)
                if nbytes <= SMALL and block.home is not arena.freed:
                    lane.remember(nbytes, block.home)
            else:
                return self._malloc_watched(nbytes, free)
            memory = PythonFunctionAllocatorMemory(0, None, free, device)  # of size 0, it asks for nothing
            memory.ptr = block.address
            memory.size = block.size
            return MemoryPointer(memory, 0)

        return malloc

    def _malloc_watched(self, nbytes: int, free: Callable[[int, int], None]) -> Any:
        """Every case: hooks, observers, captures, and sizes that are 0 or wrong."""
        nbytes = count(nbytes, "nbytes")
        device, size, hooks = runtime.getDevice(), (nbytes + _ROUND) & _MASK, current_hooks()
        for hook in hooks:
            hook.malloc_preprocess(device_id=device, size=nbytes, mem_size=size)
        address = pmem_id = 0
        try:
            if size:
                block = self._allocate(size, device)
                memory = PythonFunctionAllocatorMemory(0, None, free, device)
                memory.ptr, memory.size = block.address, size
                block.pmem_id = id(memory)
                self._observers.allocated(block, nbytes)
            else:
                memory = Memory(0)
            address, pmem_id = memory.ptr, id(memory)
        finally:
            for hook in hooks:
                hook.malloc_postprocess(
                    device_id=device, size=nbytes, mem_size=size, mem_ptr=address, pmem_id=pmem_id
                )
        return MemoryPointer(memory, 0)

    def _allocate(self, size: int, device: int) -> Block:
        lanes, stream = self.on(device), get_current_stream(device)
        lane = lanes.of(stream)
        if not is_capturing(stream):
            self._observers.note_capture(False)
            return lanes.arena.allocate(size, lane)
        self._observers.note_capture(True)
        return lanes.arena.allocate(size, lane, lanes.graphs.of(stream).spaces.setdefault(lane, Space()))

    def _free_watched(self, arena: Arena, block: Block, device: int) -> None:
        if arena.abandoned or self._exiting():
            arena.free(block)
            return
        self._observers.freed(block)
        if self._observers.capturing and is_capturing(stream := get_current_stream()):
            capture = self.lanes[device].graphs.of(stream)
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
