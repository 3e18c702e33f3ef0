"""The two records of an arena: a block that was handed out, and the lane that it was handed to."""

from collections import deque
from typing import Any

from arraykit.memory.placement import NO_WORK, Mark, Space


class Block:
    """A stretch of one extent. Its owner frees it, without a lock, by appending it to ``home``."""

    __slots__ = ("address", "home", "lane", "live", "origin", "pmem_id", "position", "size", "space", "users")

    position: int
    size: int
    address: int
    space: Space  # where it merges back
    lane: "Lane"  # that it was allocated for
    users: "tuple[Lane, ...]"  # other lanes that use it
    home: "list[Block] | deque[Block]"
    live: bool
    origin: str | None
    pmem_id: int  # what CuPy's hooks were told; unset if they never saw it


class Lane:
    """A line of work that uses memory in order. This one is the host, whose work is done when it frees.

    A lane that queues work numbers its events, and records them only on demand. ``mark`` names the
    next one, which will cover everything freed so far: recorded late, it covers more, never less.
    All but ``lists`` is guarded by the arena's lock.
    """

    handle: int | None = None
    """The stream's, for reports."""

    reachable = True
    """Whether work can be followed without stopping the host."""

    def __init__(self) -> None:
        self.mark: Mark = NO_WORK
        self.finished = 0  # events up to this number are known to be complete
        self.lists: dict[int, list[Block]] = {}  # idle small blocks, by size; append and pop need no lock
        self.space: Any = None  # its range for large blocks, which the arena deals at the first one

    def follow(self, mark: Mark) -> None:
        """Makes this lane's later work come after the marked work."""
        finish(mark)

    def join(self, mark: Mark, other: Mark) -> Mark:
        """One mark for both. ``mark`` includes this lane's own, as it is now."""
        extra = {lane: n for lane, n in other.items() if n > lane.finished and n > mark.get(lane, 0)}
        return mark | extra if extra else mark

    def capturing(self) -> bool:
        """Whether a graph is being captured, so that this lane's earlier work cannot be waited for."""
        return False

    def poll(self, number: int) -> bool:
        """Whether that event is complete. Never blocks, and sees to it that one day it will be."""
        return True

    def wait(self, number: int) -> None:
        """Blocks the host until that event is complete."""


def can_finish(mark: Mark, taker: Lane | None = None) -> bool:
    """Whether the marked work can be waited for now. The taker's own needs no wait."""
    return not any(lane is not taker and n > lane.finished and lane.capturing() for lane, n in mark.items())


def finish(mark: Mark) -> None:
    for lane, number in mark.items():
        if number > lane.finished:
            lane.wait(number)
