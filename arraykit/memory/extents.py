"""The books of reserved memory: which address ranges exist, and which of their chunks are backed."""

import itertools
from collections.abc import Iterator
from typing import Any

from arraykit.memory.backing import Pages, Segments
from arraykit.memory.blocks import Block
from arraykit.memory.placement import Space

MiB = 1 << 20
LARGEST = 1 << 47  # no extent is larger, since no address space is
SMALL_CHUNK = 2 * MiB
_SMALL_SPAN = 256 * MiB
_CHUNKS_IN_LIMIT = 64  # under a low limit chunks shrink, so that a half-used one does not matter


def round_up(n: int, step: int) -> int:
    return -(-n // step) * step


def stretches(flags: bytearray, flag: int, first: int, stop: int) -> Iterator[tuple[int, int]]:
    """Each longest range of chunks with that flag, from the highest down."""
    while (last := flags.rfind(flag, first, stop)) >= 0:
        stop = max(first, flags.rfind(1 - flag, first, last) + 1)
        yield stop, last + 1


class Extent:
    """One address range. A segment or a donated buffer is an extent of a single chunk."""

    __slots__ = (
        "address",
        "backed",
        "buffer",
        "chunk",
        "end",
        "floor",
        "gift",
        "paged",
        "size",
        "solid",
        "space",
        "tied",
    )

    def __init__(self, number: int, address: int, size: int, chunk: int, space: Space) -> None:
        self.address = address
        self.size = size
        self.end = address + size
        self.space = space
        self.floor = Block.floor(self, address, number * LARGEST)
        self.paged = chunk > 0
        self.chunk = chunk or size
        self.backed = bytearray(size // chunk) if chunk else bytearray(b"\1")  # a flag for each chunk
        self.tied = bytearray(len(self.backed) + 1)  # whether each was mapped in one piece with the one below
        self.solid = address if chunk else self.end  # every byte below this address is backed
        self.gift: Any = None  # the donated object that owns the memory
        self.buffer: Any = None  # for host memory, a buffer over the range, made at first use

    def blocks(self) -> Iterator[Block]:
        """Those that are not merged, from the lowest up."""
        block = self.floor
        while (block := block.above) is not self.floor:
            yield block

    def flag(self, flag: int, first: int, stop: int) -> None:
        self.solid = self.address
        self.backed[first:stop] = bytes([flag]) * (stop - first)
        self.tied[first:stop] = bytes(stop - first)
        gap = self.backed.find(0)
        self.solid = self.end if gap < 0 else self.address + gap * self.chunk

    def refine(self, chunk: int) -> None:
        """Makes the chunks smaller, once. What is mapped already must still go in the pieces in which it came."""
        parts = self.chunk // chunk
        backed, tied = bytearray(self.size // chunk), bytearray(self.size // chunk + 1)
        backed[::parts] = self.backed
        for part in range(1, parts):
            backed[part::parts] = tied[part::parts] = self.backed
        self.backed, self.tied, self.chunk = backed, tied, chunk

    def missing(self, address: int, size: int) -> int:
        """The new memory that a block here would need."""
        offset, chunk = address - self.address, self.chunk
        return self.backed.count(0, offset // chunk, (offset + size - 1) // chunk + 1) * chunk

    def touching(self, address: int, size: int) -> tuple[int, int]:
        """The chunks that these bytes touch, as a half-open range."""
        offset = address - self.address
        return offset // self.chunk, -(-(offset + size) // self.chunk)

    def inside(self, address: int, size: int) -> tuple[int, int]:
        """The chunks that lie wholly within these bytes, as do any that they are tied to."""
        offset = address - self.address
        return self.tied.find(0, -(-offset // self.chunk)), self.piece_of((offset + size) // self.chunk)

    def piece_of(self, index: int) -> int:
        """The first chunk of the piece that this one is part of."""
        return self.tied.rfind(0, 0, index + 1)


class Extents:
    """Every extent of an arena. Guarded by the arena's lock."""

    def __init__(self, segments: Segments, pages: Pages | None) -> None:
        self.segments = segments
        self.pages = pages
        self.all: set[Extent] = set()
        self.limit = 0  # none
        self.total = 0
        self.peak = 0
        self._numbers = itertools.count()

    def allows(self, nbytes: int) -> bool:
        return not self.limit or self.total + nbytes <= self.limit

    def blocks(self) -> list[Block]:
        return [block for extent in list(self.all) for block in extent.blocks()]

    def cost_of_new(self, size: int, fine: bool) -> int:
        """The memory that a block at the start of a new extent would need."""
        return round_up(size, self._chunk(fine))

    def open(self, size: int, space: Space, fine: bool) -> Extent | None:
        """A new extent for a block of ``size``: addresses alone if there are pages, else a segment."""
        chunk = self._chunk(fine)
        size = round_up(size, chunk)
        if self.pages is None or chunk < self.pages.granule:
            return self.open_segment(size, space)
        span = max(size, round_up(_SMALL_SPAN if fine else self.pages.span, chunk))
        while not (address := self.pages.reserve(span, chunk)):
            if span == size:
                return None
            span = max(size, round_up(span // 4, chunk))
        return self._enter(address, span, chunk, space)

    def open_segment(self, size: int, space: Space) -> Extent | None:
        if not self.allows(size):
            return None
        with self.segments.growing(size) as grown:
            if not (address := self.segments.allocate(size)):
                return None
            grown.append(address)
        return self._enter(address, size, 0, space)

    def adopt(self, gift: object, address: int, size: int, space: Space) -> Extent | None:
        """An extent over the aligned part of a donated buffer, if it has one and the limit allows."""
        unit = self.segments.unit
        start = round_up(address, unit)
        size = (address + size - start) // unit * unit
        if size <= 0 or not self.allows(size):
            return None
        extent = self._enter(start, size, 0, space)
        extent.gift = gift
        return extent

    def back(self, extent: Extent, address: int, size: int) -> bool:
        """Puts memory under a block, if the limit and the system allow."""
        if not self.allows(extent.missing(address, size)):
            return False
        for first, stop in stretches(extent.backed, 0, *extent.touching(address, size)):
            assert self.pages is not None
            start, nbytes = extent.address + first * extent.chunk, (stop - first) * extent.chunk
            with self.segments.growing(nbytes) as grown:
                if not self.pages.map(start, nbytes, extent.chunk):
                    return False
                extent.flag(1, first, stop)
                self._count(nbytes)
                grown.append(start)
        return True

    def unback(self, extent: Extent, first: int, stop: int) -> None:
        assert self.pages is not None
        first = extent.piece_of(first)
        nbytes = (stop - first) * extent.chunk
        extent.flag(0, first, stop)
        self.total -= nbytes
        self.pages.unmap(extent.address + first * extent.chunk, nbytes, extent.chunk)

    def close(self, extent: Extent) -> None:
        """Gives back an idle segment, a gift, or a range with nothing under it."""
        self.all.remove(extent)
        extent.buffer = None
        if extent.paged:
            assert self.pages is not None
            self.pages.unreserve(extent.address, extent.size)
            return
        self.total -= extent.size
        if extent.gift is None:
            self.segments.release(extent.address)
        extent.gift = None

    def recount(self) -> None:
        self.total = sum(extent.backed.count(1) * extent.chunk for extent in list(self.all))

    def settle(self) -> None:
        if self.pages is not None:
            self.pages.settle()

    def _chunk(self, fine: bool) -> int:
        chunk = SMALL_CHUNK if fine or self.pages is None else self.pages.chunk
        floor = self.segments.unit
        if self.pages is not None and (not self.limit or self.limit >= 8 * self.pages.granule):
            floor = self.pages.granule
        while self.limit and chunk > floor and chunk * _CHUNKS_IN_LIMIT > self.limit:
            chunk //= 2
        return max(chunk, floor)

    def _enter(self, address: int, size: int, chunk: int, space: Space) -> Extent:
        extent = Extent(next(self._numbers), address, size, chunk, space)
        self.all.add(extent)
        if not chunk:
            self._count(size)
        return extent

    def _count(self, nbytes: int) -> None:
        self.total += nbytes
        self.peak = max(self.peak, self.total)
