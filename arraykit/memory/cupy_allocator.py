"""CuPy's allocator protocol, over an arena for each device. This is the hot path."""

import math
import sys
from collections.abc import Callable
from typing import Any

from cupy.cuda import BaseMemory, Memory, MemoryPointer, get_current_stream, memory_hook, runtime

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


def _references_when_dying() -> int:
    """What ``sys.getrefcount(self)`` gives in the ``__del__`` of an object that nothing refers to."""
    counts = []

    class Probe:
        def __del__(self) -> None:
            counts.append(sys.getrefcount(self))

    Probe()
    return counts[0]


class PoolMemory(BaseMemory):
    """One live block. Its death is the only sign that CuPy gives of a free."""

    __slots__ = ("block", "last_words")
    block: Any

    # What it needs is bound here, since it may run after the interpreter has cleared the modules.
    def __del__(
        self, references: Any = sys.getrefcount, alone: int = _references_when_dying(), hooked: Any = _hooked
    ) -> None:
        try:
            block = self.block
        except AttributeError:  # Ctrl-C came as it was being made
            return
        devices = block.owner
        if references(self) > alone:
            devices.free_later(self)
        elif devices.observers.active or hooked():
            devices.free_watched(block, id(self))
        else:  # as Arena.free
            block.owner = None
            block.lane.arena.used -= block.size
            block.home.append(block)


class _LastWords:
    """Frees a block when the memory object that holds this is really gone."""

    def __init__(self, block: Block, pmem_id: int) -> None:
        self._block = block
        self._pmem_id = pmem_id

    def __del__(self) -> None:
        self._block.owner.free_watched(self._block, self._pmem_id)


def block_of(array: Array) -> Any:
    """The block under a CuPy array or a view of it, or None if no pool made it."""
    memory = array.data.mem
    return memory.block if type(memory) is PoolMemory else None


class Devices:
    """One pool's arenas. Each live block keeps this alive, and its death closes them."""

    def __init__(self, limit: Limit, slack: float, backing: str, observers: Observers) -> None:
        self.limit = limit
        self.observers = observers
        self.lanes: dict[int, Lanes] = {}
        self._slack = slack
        self._backing = backing
        self._known: dict[int, dict[int, StreamLane]] = {}  # for each device, its own streams
        self._exiting = sys.is_finalizing

    def on(self, device: int) -> Lanes:
        if device in self._known:
            return self.lanes[device]
        segments, pages = DeviceSegments(device), pages_for(device, self._backing)
        arena = Arena(segments, pages, slack=self._slack, bloat=math.inf if pages else _SEGMENT_BLOAT)
        arena.extents.limit = self.limit.in_bytes(segments)
        lanes = self.lanes.setdefault(device, Lanes(arena))
        if lanes.arena is arena:  # and not that of a quicker thread
            lifetime.manage(arena, self, uses_driver=True)
        self._known[device] = lanes.known.setdefault(device, {})
        return lanes

    def make_malloc(self) -> Callable[[Any, int], Any]:
        """``malloc``, as a function to be bound to a pool. A small hit runs in this one frame."""
        known, observers, several = self._known, self.observers, runtime.getDeviceCount() > 1

        def malloc(pool: Any, nbytes: int) -> Any:
            device = _get_device() if several else 0
            handle = get_current_stream(device).ptr
            try:
                lane = known[device][handle]
            except KeyError:
                lane = self.on(device).of(get_current_stream(device))
            if observers.active or _hooked() or (handle > 1 and _is_capturing(handle)):
                return self._malloc_watched(nbytes)
            arena = lane.arena
            if listed := lane.requested.get(nbytes):  # as Arena.allocate
                try:
                    block = listed.pop()
                except IndexError:  # another thread took the last
                    return self._malloc_watched(nbytes)
                arena.requests += 1
                arena.used = used = arena.used + block.size
                if used > arena.peak_used:
                    arena.peak_used = used
            elif type(nbytes) is int and nbytes > 0:
                block = arena.allocate((nbytes + _ROUND) & _MASK, lane)
                if nbytes <= SMALL and block.home is not arena.freed:
                    lane.remember(nbytes, block.home)
            else:
                return self._malloc_watched(nbytes)
            block.owner = self
            memory = PoolMemory()
            memory.block = block
            memory.ptr = block.address
            memory.size = block.size
            if device:  # it starts at 0
                memory.device_id = device
            return MemoryPointer(memory, 0)

        return malloc

    def free_later(self, memory: PoolMemory) -> None:
        """The collector finalizes a whole cycle at once: other finalizers may yet use the array."""
        if not self._exiting():
            memory.last_words = _LastWords(memory.block, id(memory))

    def free_watched(self, block: Any, pmem_id: int) -> None:
        """A free with every case: hooks, observers and captures."""
        arena, block.owner = block.lane.arena, None
        if arena.abandoned or self._exiting():
            arena.free(block)
            return
        self.observers.freed(block)
        if self.observers.capturing and is_capturing(stream := get_current_stream()):
            capture = block.lane.table.graphs.of(stream)
            if block.extent.space not in capture.spaces.values():
                block.home = capture.freed
        hooks = current_hooks()
        facts = {"device_id": block.lane.device, "mem_size": block.size, "mem_ptr": block.address, "pmem_id": pmem_id}
        try:
            for hook in hooks:
                hook.free_preprocess(**facts)
        finally:
            arena.free(block)
        for hook in hooks:
            hook.free_postprocess(**facts)

    def _malloc_watched(self, nbytes: int) -> Any:
        """A request with every case: hooks, observers, captures, and sizes that are 0 or wrong."""
        nbytes = count(nbytes, "nbytes")
        device, size, hooks = _get_device(), (nbytes + _ROUND) & _MASK, current_hooks()
        for hook in hooks:
            hook.malloc_preprocess(device_id=device, size=nbytes, mem_size=size)
        address = pmem_id = 0
        try:
            if size:
                block = self._allocate(size, device)
                block.owner = self
                memory = PoolMemory()
                memory.block, memory.ptr, memory.size, memory.device_id = block, block.address, size, device
                self.observers.allocated(block, nbytes)
            else:
                memory = Memory(0)
            address, pmem_id = memory.ptr, id(memory)
        finally:
            for hook in hooks:
                hook.malloc_postprocess(device_id=device, size=nbytes, mem_size=size, mem_ptr=address, pmem_id=pmem_id)
        return MemoryPointer(memory, 0)

    def _allocate(self, size: int, device: int) -> Block:
        lanes, stream = self.on(device), get_current_stream(device)
        lane = lanes.of(stream)
        self.observers.note_capture(capturing := is_capturing(stream))
        private = lanes.graphs.of(stream).spaces.setdefault(lane, Space()) if capturing else None
        return lanes.arena.allocate(size, lane, private)
