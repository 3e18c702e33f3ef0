"""NumPy arrays over an arena."""

import ctypes
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.memory import lifetime
from arraykit.memory.arena import Arena
from arraykit.memory.blocks import Block
from arraykit.memory.gifts import Gift
from arraykit.memory.host_backing import CAN_DROP_PAGES, HostMemory
from arraykit.memory.limits import Limit
from arraykit.memory.source import Source, layout

BLOAT = 1.5
"""Nothing tells a process that the host is short of memory, so idle memory has a bound of its own."""


class Lease(np.ndarray):
    """The base of every view of a block. NumPy never skips a base of another type."""

    __slots__ = ("block", "source")
    block: Block
    source: "HostSource"

    def __del__(self) -> None:
        try:
            source = self.source
        except AttributeError:  # a copy or a view of a lease is not one
            return
        if source.observers.active:
            source.observers.freed(self.block)
        source.books.free(self.block)


def lease_of(array: Any) -> Lease | None:
    """The lease under an array, through any chain of views."""
    while array is not None and not (isinstance(array, Lease) and hasattr(array, "source")):
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array


def _locate(array: np.ndarray) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


class HostSource(Source):
    def __init__(self, arena: Arena, limit: Limit) -> None:
        super().__init__()
        self.books = arena
        self._round = arena.extents.segments.unit - 1
        arena.extents.limit = limit.in_bytes(arena.extents.segments)

    def arena(self, device: int | None) -> Arena:
        return self.books

    def empty(self, shape: Any, dtype: Any, device: int | None = None) -> Array:
        shape, dtype, nbytes = layout(shape, dtype)
        if not nbytes:
            return np.ndarray(shape, dtype, _NOTHING)
        arena = self.books
        block = arena.allocate((nbytes + self._round) & ~self._round, arena.host)
        try:
            extent = block.extent
            if extent.buffer is None:
                extent.buffer = (ctypes.c_ubyte * extent.size).from_address(extent.address)
            lease = Lease(shape, dtype, extent.buffer, block.address - extent.address)
        except BaseException:
            arena.free(block)
            raise
        lease.block = block
        lease.source = self
        if self.observers.active:
            self.observers.allocated(block, nbytes)
        return lease.view(np.ndarray)

    def clear(self, array: Array) -> None:
        ctypes.memset(array.ctypes.data, 0, array.nbytes)

    def is_ours(self, array: Array) -> bool:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"array must be a NumPy array for a pool of host memory, got {type(array)}")
        lease = lease_of(array)
        return lease.source is self if lease is not None else not array.size

    def gift(self, array: Array, device: int | None) -> tuple[Arena, Gift] | None:
        if self.is_ours(array) or lease_of(array) is not None:
            return None
        if not (array.flags.owndata and array.flags.forc):
            raise ValueError(
                f"array must own its contiguous data, got a view of shape {array.shape}: "
                "add the array that it is a view of"
            )
        if array.dtype.hasobject:
            raise ValueError(f"array must hold no Python objects, got dtype {array.dtype}")
        return self.books, Gift(array, _locate, ())


def _aligned_nothing() -> np.ndarray:
    spare = np.empty(128, np.uint8)
    return spare[-spare.ctypes.data % 64 :]


_NOTHING = _aligned_nothing()


def pageable_source(limit: Limit, slack: float, backing: str) -> HostSource:
    if backing == "pages" and not CAN_DROP_PAGES:
        raise ValueError('backing="pages" needs madvise, which this system lacks: use "auto"')
    memory = HostMemory()
    arena = Arena(memory, memory if CAN_DROP_PAGES and backing != "malloc" else None, slack=slack, bloat=BLOAT)
    source = HostSource(arena, limit)
    lifetime.manage(arena, source, uses_driver=False)
    return source
