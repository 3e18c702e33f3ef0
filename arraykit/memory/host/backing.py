"""Pageable host memory, from anonymous private mappings: a forked child gets its own copy."""

import contextlib
import ctypes
import mmap
import os

from arraykit.memory.policy.backing import SegmentBacking
from arraykit.memory.policy.extents import MiB, round_up

_HUGE_PAGE = 2 * MiB

CAN_DROP_PAGES = hasattr(mmap, "MADV_DONTNEED")


def physical_memory() -> int:
    if not hasattr(os, "sysconf"):
        raise ValueError("limit cannot be a fraction of host memory on this system: give it in bytes")
    return os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE


class HostMemory(SegmentBacking):
    """Host memory as segments and as pages. The system supplies a page when it is first touched, so mapping is free."""

    unit = 64
    granule = max(64 << 10, mmap.PAGESIZE)
    chunk = _HUGE_PAGE
    span = 2048 * MiB  # a system that does not overcommit charges for addresses

    def __init__(self) -> None:
        self._mappings: dict[int, tuple[mmap.mmap, int, int]] = {}  # address -> mapping, its start, our end

    def capacity(self) -> int:
        return physical_memory()

    def allocate(self, nbytes: int) -> int:
        return self.reserve(nbytes, nbytes)

    def release(self, address: int) -> None:
        self._mappings.pop(address)[0].close()

    def reserve(self, nbytes: int, chunk: int) -> int:
        huge = chunk >= _HUGE_PAGE and hasattr(mmap, "MADV_HUGEPAGE")
        try:
            mapping = mmap.mmap(-1, nbytes + huge * _HUGE_PAGE, access=mmap.ACCESS_COPY)
        except OSError:
            return 0
        address = start = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
        if huge:
            address = round_up(start, _HUGE_PAGE)
            with contextlib.suppress(OSError):  # a kernel built without huge pages
                mapping.madvise(mmap.MADV_HUGEPAGE, address - start, nbytes)
        self._mappings[address] = mapping, start, address + nbytes
        return address

    def unreserve(self, address: int, nbytes: int) -> None:
        self.release(address)

    def map(self, address: int, nbytes: int, chunk: int) -> bool:
        return True

    def unmap(self, address: int, nbytes: int, chunk: int) -> None:
        for mapping, start, end in list(self._mappings.values()):
            if start <= address < end:
                mapping.madvise(mmap.MADV_DONTNEED, address - start, nbytes)

    def settle(self) -> None:
        """Nothing is kept after ``unmap``."""
