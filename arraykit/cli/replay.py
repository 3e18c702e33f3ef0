"""Replaying a pool's trace. A trace holds the requests, and the pool's policy says what they reserve."""

import csv
import gzip
import itertools
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from arraykit.memory.arena import Arena
from arraykit.memory.backing import Segments
from arraykit.memory.blocks import Block, Lane
from arraykit.memory.extents import MiB, round_up

_COLUMNS = ["action", "id", "size", "stream"]
_LONGEST_LINE = 1000
_CAPACITY = 1 << 40
_MOST_STREAMS = 1 << 16
_POINTS = 2000  # a curve has up to twice as many


class Event(NamedTuple):
    allocates: bool
    id: int
    size: int
    stream: int


def _events(path: str) -> Iterator[tuple[int, Event]]:
    """Each with the number of its line."""
    opener = gzip.open if path.lower().endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(iter(lambda: file.readline(_LONGEST_LINE), ""), skipinitialspace=True)
        filled = (row for row in rows if "".join(row).strip())
        header = [name.strip().lower() for name in next(filled, [])]
        if not set(header) >= set(_COLUMNS):
            raise ValueError(f"its first line must name the columns {','.join(_COLUMNS)}, got {','.join(header)!r:.80}")
        action, *places = map(header.index, _COLUMNS)
        for row in filled:
            try:
                event = Event(
                    {"alloc": True, "free": False}[row[action].strip().lower()], *(int(row[i]) for i in places)
                )
                is_whole = event.size >= 0 and len(row) == len(header)
            except (ValueError, LookupError):
                is_whole = False
            if not is_whole:
                raise ValueError(
                    f"line {rows.line_num} must be alloc or free, and three whole numbers, got {','.join(row)!r:.80}"
                )
            yield rows.line_num, event


class _Device(Segments):
    """A GPU's addresses and pages, with no memory behind them."""

    granule, chunk, span = 2 * MiB, 8 * MiB, _CAPACITY

    def __init__(self) -> None:
        self._addresses = itertools.count(_CAPACITY, 2 * _CAPACITY)

    def capacity(self) -> int:
        return _CAPACITY

    def reserve(self, nbytes: int, chunk: int) -> int:
        return next(self._addresses)

    def map(self, address: int, nbytes: int, chunk: int) -> bool:
        return True

    def unreserve(self, address: int, nbytes: int) -> None: ...

    def unmap(self, address: int, nbytes: int, chunk: int) -> None: ...

    def settle(self) -> None: ...


class Point(NamedTuple):
    """Bytes over a run of events, which ends after this many."""

    events: int
    least_live: int
    most_live: int
    reserved: int

    def joined(self, later: "Point") -> "Point":
        return Point(
            later.events, min(self.least_live, later.least_live), max(self.most_live, later.most_live),
            max(self.reserved, later.reserved),
        )  # fmt: skip


class Replay:
    """As a CUDA pool with the default settings and no limit serves the requests. Its memory is for the live blocks."""

    def __init__(self) -> None:
        device = _Device()
        self._arena = Arena(device, device, slack=0.1, bloat=math.inf)
        self._blocks: dict[int, tuple[int, Block | None]] = {}
        self.lanes: dict[int, Lane] = {}
        self.points: list[Point] = []
        self._stride = 1
        self.events = self.allocations = self.live = 0

    def _lane(self, stream: int) -> Lane:
        if stream not in self.lanes:
            if len(self.lanes) == _MOST_STREAMS:
                raise ValueError(f"is on one of over {_MOST_STREAMS:,} streams, which is the limit")
            self._arena.lanes.add(self.lanes.setdefault(stream, Lane()))
        return self.lanes[stream]

    def _allocate(self, event: Event) -> None:
        if event.id in self._blocks:
            raise ValueError(f"allocates id {event.id}, which is live already")
        if self.live + event.size > _CAPACITY:
            raise ValueError(f"brings live memory over the limit of {_CAPACITY:,} bytes")
        lane = self._lane(event.stream)
        block = self._arena.allocate(round_up(event.size, Segments.unit), lane) if event.size else None
        self._blocks[event.id] = event.size, block
        self.allocations += 1
        self.live += event.size

    def _free(self, event: Event) -> None:
        if event.id not in self._blocks:
            raise ValueError(f"frees id {event.id}, which is not live")
        size, block = self._blocks.pop(event.id)
        if block:
            self._arena.free(block)
        self.live -= size

    def add(self, event: Event) -> None:
        (self._allocate if event.allocates else self._free)(event)
        point = Point(self.events + 1, self.live, self.live, self._arena.extents.total)
        if self.events % self._stride:
            point = self.points.pop().joined(point)
        elif len(self.points) == 2 * _POINTS:
            self.points = list(map(Point.joined, self.points[::2], self.points[1::2]))
            self._stride *= 2
        self.points.append(point)
        self.events += 1


def replay(path: str) -> Replay:
    result = Replay()
    try:
        for line, event in _events(path):
            try:
                result.add(event)
            except ValueError as error:
                raise ValueError(f"line {line} {error}") from None
        if not result.events:
            raise ValueError("it has no events")
    except (ValueError, EOFError, csv.Error, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot use {path}: {error}; give a file that TensorPool.trace wrote") from None
    return result
