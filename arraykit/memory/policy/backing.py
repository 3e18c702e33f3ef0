"""The two contracts through which an arena gets memory. Having no memory is a return value; other failures raise."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol


class DeviceUsage(NamedTuple):
    """What the driver says of a device, and what the process's other allocators hold of it."""

    name: str
    free: int
    total: int
    cupy: int = 0
    """Reserved by CuPy's own pool."""
    torch: int = 0
    """Reserved by torch's own allocator."""


class SegmentBacking:
    """A supplier of memory in whole pieces, as ``cudaMalloc`` is. Every arena has one, and its ``Extents`` call it.

    A subclass must implement ``allocate``, ``release`` and ``capacity``. The other methods are optional hooks.
    """

    unit = 512
    """Blocks are multiples of this, and aligned to it."""

    def allocate(self, nbytes: int) -> int:
        """Return the address of a new segment, or 0 if there is no memory."""
        raise NotImplementedError

    def release(self, address: int) -> None:
        """Free a segment that ``allocate`` gave."""
        raise NotImplementedError

    def capacity(self) -> int:
        """Return the device's size in bytes, to which a fractional limit refers."""
        raise NotImplementedError

    def usage(self) -> DeviceUsage | None:
        """Return how full the device is, or None for host memory."""
        return None

    def growing(self, nbytes: int) -> AbstractContextManager[list[int]]:
        """Return a context that surrounds each request for new memory.

        The caller appends the new address to its list.
        """
        return nullcontext([])

    def out_of_memory(self, message: str, requested: int, reserved: int, limit: int) -> MemoryError:
        """Make the exception to raise when a request fails."""
        return MemoryError(message)

    def make_room(self) -> None:
        """Asks other caches of the same memory to give back what is idle."""


class PageBacking(Protocol):
    """A supplier of address ranges, under which memory is mapped and unmapped a chunk at a time.

    An arena that has one can release idle memory from between live blocks. Its ``Extents`` call these methods.
    """

    granule: int
    """The smallest chunk: a power of two."""
    chunk: int
    """The best chunk for large blocks."""
    span: int
    """How many addresses to reserve at once for large blocks."""

    def reserve(self, nbytes: int, chunk: int) -> int:
        """The address of a new range, or 0 if there is none."""

    def unreserve(self, address: int, nbytes: int) -> None:
        """Give back a range that ``reserve`` gave."""

    def map(self, address: int, nbytes: int, chunk: int) -> bool:
        """Puts memory under all of these addresses, or under none."""

    def unmap(self, address: int, nbytes: int, chunk: int) -> None:
        """Take the memory from under these addresses. It may be kept for another ``map`` until ``settle``."""

    def settle(self) -> None:
        """Release the memory that ``unmap`` has kept."""
