"""What the state need of a source of memory. A refusal is a return value; other failures raise."""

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
    """Memory that comes and goes in whole pieces."""

    unit = 512
    """Blocks are multiples of this, and aligned to it."""

    def allocate(self, nbytes: int) -> int:
        """An address, or 0 if there is no memory."""
        raise NotImplementedError

    def release(self, address: int) -> None:
        raise NotImplementedError

    def capacity(self) -> int:
        """The bytes that a fractional limit is a share of."""
        raise NotImplementedError

    def usage(self) -> DeviceUsage | None:
        """None for host memory."""
        return None

    def growing(self, nbytes: int) -> AbstractContextManager[list[int]]:
        """Surrounds each request for new memory. The address, if any, is appended to what it yields."""
        return nullcontext([])

    def out_of_memory(self, message: str, requested: int, reserved: int, limit: int) -> MemoryError:
        return MemoryError(message)

    def make_room(self) -> None:
        """Asks other caches of the same memory to give back what is idle."""


class PageBacking(Protocol):
    """Address ranges, under which memory comes and goes a chunk at a time."""

    granule: int
    """The smallest chunk: a power of two."""
    chunk: int
    """The best chunk for large blocks."""
    span: int
    """How many addresses to reserve at once for large blocks."""

    def reserve(self, nbytes: int, chunk: int) -> int:
        """The address of a new range, or 0 if there is none."""

    def unreserve(self, address: int, nbytes: int) -> None: ...

    def map(self, address: int, nbytes: int, chunk: int) -> bool:
        """Puts memory under all of these addresses, or under none."""

    def unmap(self, address: int, nbytes: int, chunk: int) -> None:
        """Takes memory away. It may be kept for another ``map`` until ``settle``."""

    def settle(self) -> None: ...
