"""An arena's reserved memory: which address ranges (extents) exist, and which of their chunks have memory mapped."""

import ctypes
import itertools
from collections.abc import Iterator

from arraykit.memory.core.library import load
from arraykit.memory.core.records import ArenaRecord, Block, ExtentRecord, Space
from arraykit.memory.policy.backing import PageBacking, SegmentBacking
from arraykit.memory.policy.donations import Donation

MiB = 1 << 20
SMALL_CHUNK = 2 * MiB
_SMALL_SPAN = 256 * MiB
_NO_LARGER_LIMIT = 1 << 62  # the core's numbers have 64 bits
_CHUNKS_IN_LIMIT = 64  # under a low limit chunks shrink, so that a half-used one does not matter


def round_up(n: int, step: int) -> int:
    return -(-n // step) * step


def stretches(flags: bytearray, flag: int, first: int, stop: int) -> Iterator[tuple[int, int]]:
    """Yield ``(first, stop)`` for each longest range of chunks with that flag, from the highest down."""
    while (last := flags.rfind(flag, first, stop)) >= 0:
        stop = max(first, flags.rfind(1 - flag, first, last) + 1)
        yield stop, last + 1


def _address_of(flags: bytearray) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(flags))


class Extent:
    """One address range. A segment or a donated buffer is an extent of a single chunk."""

    __slots__ = ("address", "backed", "donation", "end", "floor", "paged", "record", "size", "space", "tied")

    def __init__(self, state: ArenaRecord, number: int, address: int, size: int, chunk: int, space: Space) -> None:
        self.address = address
        self.size = size
        self.end = address + size
        self.space = space
        self.paged = chunk > 0
        self.backed = bytearray(size // chunk) if chunk else bytearray(b"\1")  # the core reads it, so it never resizes
        self.tied = bytearray(len(self.backed) + 1)  # whether each chunk was mapped in one piece with the one below
        self.donation: Donation | None = None  # whose owner has the memory
        self.record = ExtentRecord(
            arena=state,
            space=space,
            address=address,
            number=number,
            paged=self.paged,
            chunk=chunk or size,
            backed=_address_of(self.backed),
            solid=address if chunk else self.end,
        )
        self.floor = Block(address=address, extent=self.record)
        self.floor.above = self.floor.below = self.floor

    @property
    def chunk(self) -> int:
        return self.record.chunk

    @property
    def reserved(self) -> int:
        return self.backed.count(1) * self.chunk

    def blocks(self) -> Iterator[Block]:
        """Yield the blocks that have not been merged into an idle run, from the lowest address up."""
        block = self.floor
        while (block := block.above).size:
            yield block

    def flag(self, flag: int, first: int, stop: int) -> None:
        """Mark the chunks from ``first`` to ``stop`` as mapped (1) or unmapped (0)."""
        self.record.solid = self.address
        self.backed[first:stop] = bytes([flag]) * (stop - first)
        self.tied[first:stop] = bytes(stop - first)
        gap = self.backed.find(0)
        self.record.solid = self.end if gap < 0 else self.address + gap * self.chunk

    def refine(self, chunk: int) -> None:
        """Change to smaller chunks, once.

        Memory that is mapped already must still be unmapped in its original pieces.
        """
        parts = self.chunk // chunk
        backed, tied = bytearray(self.size // chunk), bytearray(self.size // chunk + 1)
        backed[::parts] = self.backed
        for part in range(1, parts):
            backed[part::parts] = tied[part::parts] = self.backed
        # One statement without a call, which Ctrl-C cannot split.
        self.backed, self.tied, self.record.backed, self.record.chunk = backed, tied, _address_of(backed), chunk

    def touching(self, address: int, size: int) -> tuple[int, int]:
        """The chunks that these bytes touch, as a half-open range."""
        offset = address - self.address
        return offset // self.chunk, -(-(offset + size) // self.chunk)

    def inside(self, address: int, size: int) -> tuple[int, int]:
        """The chunks that lie wholly within these bytes, as do any that they are tied to."""
        offset = address - self.address
        return self.tied.find(0, -(-offset // self.chunk)), self.piece_of((offset + size) // self.chunk)

    def piece_of(self, index: int) -> int:
        """Return the first of the chunks that were mapped in one piece with chunk ``index``."""
        return self.tied.rfind(0, 0, index + 1)


class Extents:
    """Every extent of an arena. Only the arena's holder may change them.

    ``total`` counts the arena's own memory. SegmentBacking from ``spill`` are counted apart, and no limit applies to
    them.
    """

    def __init__(self, state: ArenaRecord, segments: SegmentBacking, pages: PageBacking | None) -> None:
        self.segments = segments
        self.pages = pages
        self.spill: SegmentBacking | None = None
        self.peak = 0
        self._all: dict[ExtentRecord, Extent] = {}
        self._state = state
        self._core = load()
        self._numbers = itertools.count()
        self.limit = 0

    @property
    def total(self) -> int:
        return self._state.total

    @property
    def limit(self) -> int:
        """The most that may be reserved, or 0 for no limit."""
        return self._state.limit

    @limit.setter
    def limit(self, limit: int) -> None:
        state, limit = self._state, min(limit, _NO_LARGER_LIMIT)
        state.limit, state.large_chunk, state.fine_chunk = limit, self._chunk(limit, False), self._chunk(limit, True)

    def __iter__(self) -> Iterator[Extent]:
        return iter(list(self._all.values()))

    def of(self, block: Block) -> Extent:
        return self._all[block.extent]

    def allows(self, nbytes: int) -> bool:
        return not self.limit or self.total + nbytes <= self.limit

    def blocks(self) -> list[Block]:
        return [block for extent in self for block in extent.blocks()]

    def open(self, size: int, space: Space) -> Extent | None:
        """A new extent for a block of ``size``: addresses alone if there are pages, else a segment."""
        chunk = self._state.large_chunk if space.large else self._state.fine_chunk
        size = round_up(size, chunk)
        if self.pages is None or chunk < self.pages.granule:
            return self.open_segment(size, space)
        span = max(size, round_up(self.pages.span if space.large else _SMALL_SPAN, chunk))
        while not (address := self.pages.reserve(span, chunk)):
            if span == size:
                return None
            span = max(size, round_up(span // 4, chunk))
        return self._enter(self._make(address, span, chunk, space))

    def open_segment(self, size: int, space: Space) -> Extent | None:
        if not self.allows(size):
            return None
        with self.segments.growing(size) as grown:
            if not (address := self.segments.allocate(size)):
                return None
            extent = self._enter(self._make(address, size, 0, space))
            grown.append(address)
        return extent

    def open_spilled(self, size: int, space: Space) -> Extent | None:
        size = round_up(size, SMALL_CHUNK)
        if self.spill is None or not (address := self.spill.allocate(size)):
            return None
        extent = self._make(address, size, 0, space)
        extent.record.spilled = True
        return self._enter(extent)

    def aligned_part(self, donation: Donation) -> tuple[int, int]:
        """The address and size of the whole units within a donated buffer."""
        (address, size), unit = donation.locate(donation.owner), self.segments.unit
        start = round_up(address, unit)
        return start, (address + size - start) // unit * unit

    def adopt(self, donation: Donation, space: Space) -> Extent | None:
        """An extent over the aligned part of a donated buffer, if it has one and the limit allows."""
        start, size = self.aligned_part(donation)
        if size <= 0 or not self.allows(size):
            return None
        extent = self._make(start, size, 0, space)
        extent.donation = donation
        for work_queue in donation.work_queues:
            if work_queue.mark and not self._core.mark_run(extent.floor, work_queue.record):
                raise MemoryError
        return self._enter(extent)

    def back(self, extent: Extent, address: int, size: int) -> bool:
        """Puts memory under a block, if the limit and the system allow."""
        if not self.allows(self._core.missing(extent.record, address, size)):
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
        """Unmap the memory under an extent's chunks from ``first`` to ``stop``."""
        assert self.pages is not None
        first = extent.piece_of(first)
        nbytes = (stop - first) * extent.chunk
        extent.flag(0, first, stop)
        self._state.total -= nbytes
        self.pages.unmap(extent.address + first * extent.chunk, nbytes, extent.chunk)

    def close(self, extent: Extent) -> None:
        """Gives back an idle segment, a donation, or a range with nothing under it."""
        self._core.close_run(extent.floor)
        del self._all[extent.record]
        if extent.paged:
            assert self.pages is not None
            self.pages.unreserve(extent.address, extent.size)
        elif extent.record.spilled:
            assert self.spill is not None
            self.spill.release(extent.address)
        else:
            self._state.total -= extent.size
            if extent.donation is None:
                self.segments.release(extent.address)
            extent.donation = None

    def repair(self) -> None:
        """Make the records consistent after an exception, such as Ctrl-C, interrupted a change of an extent."""
        for extent in self:
            if not (extent.floor.idle or extent.floor.above.size):
                self._core.open_run(extent.floor, extent.size)
        self._state.total = 0
        self._count(sum(extent.reserved for extent in self if not extent.record.spilled))

    def settle(self) -> None:
        if self.pages is not None:
            self.pages.settle()

    def _chunk(self, limit: int, fine: bool) -> int:
        chunk = SMALL_CHUNK if fine or self.pages is None else self.pages.chunk
        floor = self.segments.unit
        if self.pages is not None and (not limit or limit >= 8 * self.pages.granule):
            floor = self.pages.granule
        while limit and chunk > floor and chunk * _CHUNKS_IN_LIMIT > limit:
            chunk //= 2
        return max(chunk, floor)

    def _make(self, address: int, size: int, chunk: int, space: Space) -> Extent:
        return Extent(self._state, next(self._numbers), address, size, chunk, space)

    def _enter(self, extent: Extent) -> Extent:
        self._all[extent.record] = extent
        self._core.open_run(extent.floor, extent.size)
        if not (extent.paged or extent.record.spilled):
            self._count(extent.size)
        return extent

    def _count(self, nbytes: int) -> None:
        self._state.total += nbytes
        self.peak = max(self.peak, self.total)
