"""Replaying a pool's trace. A trace holds the requests, and the pool's policy says what they reserve."""

import csv
import gzip
import itertools
import math
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.backing import SegmentBacking
from arraykit.memory.policy.extents import MiB
from arraykit.memory.policy.work_queues import WorkQueue
from arraykit.memory.tracing.observers import Observers
from arraykit.memory.tracing.timeline import Timeline

_COLUMNS = ["action", "id", "size", "stream"]
_LONGEST_LINE = 20_000
_CAPACITY = 1 << 40
_MOST_STREAMS = 1 << 16


class Event(NamedTuple):
    allocates: bool
    id: int
    size: int
    stream: int
    seconds: float
    """0 if the trace has no times."""
    origin: str


def _seconds(text: str) -> float:
    if not math.isfinite(seconds := float(text)):
        raise ValueError(text)
    return seconds


def _events(path: str) -> Iterator[tuple[int, Event]]:
    """Yield each event of a trace, with the number of its line."""
    opener = gzip.open if path.lower().endswith(".gz") else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(iter(lambda: file.readline(_LONGEST_LINE), ""), skipinitialspace=True)
        filled = (row for row in rows if "".join(row).strip())
        header = [name.strip().lower() for name in next(filled, [])]
        if not set(header) >= set(_COLUMNS):
            raise ValueError(f"its first line must name the columns {','.join(_COLUMNS)}, got {','.join(header)!r:.80}")
        action, *places = map(header.index, _COLUMNS)
        time, origin = (header.index(name) if name in header else None for name in ("time", "origin"))
        for row in filled:
            try:
                allocates = {"alloc": True, "free": False}[row[action].strip().lower()]
                number, size, stream = (int(row[place]) for place in places)
                seconds = 0.0 if time is None else _seconds(row[time])
                event = Event(allocates, number, size, stream, seconds, "" if origin is None else row[origin].strip())
                is_whole = event.size >= 0 and len(row) == len(header)
            except (ValueError, LookupError):
                is_whole = False
            if not is_whole:
                fields = "three whole numbers" if time is None else "three whole numbers and the seconds"
                raise ValueError(f"line {rows.line_num} must have alloc or free, {fields}, got {','.join(row)!r:.80}")
            yield rows.line_num, event


class _Device(SegmentBacking):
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


class Replay:
    """Serves a trace's requests as a CUDA pool would, with default settings and no limit, but with no real memory."""

    def __init__(self) -> None:
        device = _Device()
        self._arena = Arena(device, device, Observers(), slack=0.1, bloat=math.inf)
        self._leases: dict[int, object] = {}
        self.work_queues: dict[int, WorkQueue] = {}
        self.timeline = Timeline()

    def _work_queue(self, stream: int) -> WorkQueue:
        if stream not in self.work_queues:
            if len(self.work_queues) == _MOST_STREAMS:
                raise ValueError(f"is on one of over {_MOST_STREAMS:,} streams, which is the limit")
            self.work_queues[stream] = WorkQueue()
        return self.work_queues[stream]

    def add(self, event: Event) -> None:
        arena, timeline = self._arena, self.timeline
        if not event.allocates:
            if event.id not in timeline:
                raise ValueError(f"frees id {event.id}, which is not live")
            self._leases.pop(event.id, None)
            timeline.free(event.id, event.seconds, arena.state.total, 0)
            return
        if event.id in timeline:
            raise ValueError(f"allocates id {event.id}, which is live already")
        if timeline.live + event.size > _CAPACITY:
            raise ValueError(f"brings live memory over the limit of {_CAPACITY:,} bytes")
        work_queue = self._work_queue(event.stream)
        if event.size:
            self._leases[event.id] = arena.lease(arena, event.size, work_queue)
        timeline.allocate(event.id, event.size, event.origin, event.seconds, arena.state.total, 0)


def replay(path: str) -> Replay:
    result = Replay()
    try:
        for line, event in _events(path):
            try:
                result.add(event)
            except ValueError as error:
                raise ValueError(f"line {line} {error}") from None
        if not result.timeline.events:
            raise ValueError("it has no events")
    except (ValueError, EOFError, csv.Error, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"cannot use {path}: {error}; give a file that TensorPool.trace wrote") from None
    return result
