"""NumPy arrays, and CuPy's staging buffers, over pinned host memory."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupy.cuda import pinned_memory

from arraykit.device import Array
from arraykit.memory.cuda.backing import PinnedSegments
from arraykit.memory.cuda.driver_calls import locate
from arraykit.memory.cuda.streams import StreamTable, as_stream
from arraykit.memory.host.resource import HostResource, lease_of
from arraykit.memory.limits import Limit
from arraykit.memory.policy import lifetime
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.donations import Donation
from arraykit.memory.policy.work_queues import WorkQueue
from arraykit.memory.resource import count

_BLOAT = 2.0  # higher than for pageable memory: giving a segment back stops the device
_BYTE = np.dtype(np.uint8)


class _Memory:
    """What a ``PinnedMemoryPointer`` points into."""

    __slots__ = ("base", "pool", "ptr", "size")

    def __init__(self, pool: Any, nbytes: int) -> None:
        self.pool = pool
        self.base = pool.empty(nbytes, _BYTE)
        self.ptr = self.base.ctypes.data if nbytes else 0
        self.size = nbytes


def _malloc(pool: Any, nbytes: int) -> Any:
    return pinned_memory.PinnedMemoryPointer(_Memory(pool, count(nbytes, "nbytes")), 0)


def _memory_under(array: Any) -> Any:
    """The memory object behind an array that was made over a ``PinnedMemoryPointer``."""
    while array is not None and not isinstance(array, pinned_memory.PinnedMemoryPointer):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return None if array is None else array.mem


def _unwrapped(array: Array) -> Array:
    memory = _memory_under(array)
    return memory.base if isinstance(memory, _Memory) else array


class PinnedResource(HostResource):
    def __init__(self, limit: Limit, slack: float, backing: str) -> None:
        if backing == "pages":
            raise ValueError('backing="pages" is not possible for pinned memory: use "auto"')
        super().__init__(PinnedSegments(), None, limit, slack, _BLOAT)
        self.streams = StreamTable(self._arena, None)
        lifetime.manage(self._arena, self, uses_driver=True)
        state, lease_idle = self._arena.state, self._lease_idle
        # Only Python sees that uploads have ended. If it looked only once memory ran out, the pool would grow.
        self._lease_idle = lambda owner, nbytes: None if state.quarantined else lease_idle(owner, nbytes)

    def malloc_for(self, device: int | None) -> Callable[[Any, int], Any]:
        return _malloc

    def swap_allocator(self, allocator: Any) -> Any:
        before = _current_allocator()
        cupy.cuda.set_pinned_memory_allocator(allocator)
        return before

    def donation(self, array: Array, device: int | None) -> tuple[Arena, Donation] | None:
        inner = _unwrapped(array)
        if self.is_ours(inner) or lease_of(inner) is not None:
            return None
        memory = _memory_under(array)
        if not isinstance(memory, pinned_memory.PinnedMemory) or not array.flags.forc:
            raise ValueError(
                "array must own contiguous pinned memory, as those of cupyx.empty_pinned do; "
                'add a pageable array to a "cpu" pool'
            )
        return self._arena, Donation(memory, locate, (self.streams.of(cupy.cuda.get_current_stream()),))

    def work_queue(self, stream: Any, device: int | None) -> WorkQueue:
        raise ValueError("free_all_blocks: pinned memory belongs to no stream; leave the stream out")

    def record_stream(self, array: Array, stream: Any) -> None:
        stream = as_stream(stream)
        lease = lease_of(array)
        if lease is None:
            lease = lease_of(_unwrapped(array))
        if lease is not None and lease.owner is self:
            self.streams.declare(lease, stream)
        elif not self.is_ours(array):
            raise ValueError("record_stream: array is not from this pool; call it on the pool that made it")

    def tidy(self, device: int | None) -> None:
        self.streams.graphs.release_dropped()

    def release_graph(self, handle: int | None) -> None:
        self.streams.graphs.release(handle)


def _current_allocator() -> Any:
    """Find CuPy's pinned allocator from the memory that it gives, since CuPy has no getter for it."""
    memory = cupy.cuda.alloc_pinned_memory(0).mem
    if isinstance(memory, _Memory):
        return memory.pool.malloc
    memory = cupy.cuda.alloc_pinned_memory(1).mem
    if type(memory) is pinned_memory.PinnedMemory:
        return None
    pool = memory.pool() if isinstance(memory, pinned_memory.PooledPinnedMemory) else None
    return (pool or cupy.get_default_pinned_memory_pool()).malloc
