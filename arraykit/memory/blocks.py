"""The two records of an arena: a block that was handed out, and the lane that it was handed to."""

import math
from collections.abc import Iterable
from typing import Any, TypeAlias

_REMEMBERED_SIZES = 1024

Mark: TypeAlias = dict[Any, int]
"""The queued work that may still touch a run: for each lane, the number of an event. Never mutated."""

NO_WORK: Mark = {}


class Block:
    """A stretch of one extent. Its holder frees it, without a lock, by appending it to ``home``."""

    __slots__ = (
        "above",
        "address",
        "below",
        "born",
        "extent",
        "home",
        "idle",
        "key",
        "lane",
        "mark",
        "owner",
        "position",
        "size",
        "users",
    )

    # Guarded by the arena's lock:
    above: "Block"
    below: "Block"
    born: float  # later blocks have higher numbers
    idle: int  # the size of the run above it
    mark: Mark  # that run's, while there is one
    key: int  # and its entry in the space

    address: int
    position: int  # orders blocks by the age of their extents, and then by address
    size: int
    extent: Any
    lane: Any  # that it was allocated for
    users: tuple[Any, ...]  # other lanes that use it
    home: "list[Block]"
    owner: Any  # what must outlive it, while it is a live block of CuPy's

    @staticmethod
    def floor(extent: Any, address: int, position: int) -> "Block":
        """The start of an empty ring."""
        block = Block()
        block.extent, block.address, block.position = extent, address, position
        block.size = block.idle = 0
        block.above = block.below = block
        block.born = math.nan  # neither older nor younger than any
        return block

    @property
    def end(self) -> int:
        return self.address + self.size


class Lane:
    """A line of work that uses memory in order. This one is the host, whose work is done when it frees.

    A lane that queues work numbers its events, and records them only on demand. ``mark`` names the
    next one, which will cover everything freed so far: recorded late, it covers more, never less.
    All but the lists is guarded by the arena's lock.
    """

    handle: int | None = None
    """The stream's, for reports."""

    reachable = True
    """Whether work can be followed without stopping the host."""

    def __init__(self) -> None:
        self.mark: Mark = NO_WORK
        self.finished = 0  # events up to this number are known to be complete
        self.lists: dict[int, list[Block]] = {}  # idle small blocks, by size; append and pop need no lock
        self.requested: dict[int, list[Block]] = {}  # the same lists, by sizes as they were asked for
        self.space: Any = None  # its range for large blocks, which the arena deals at the first one

    def remember(self, nbytes: int, blocks: list[Block]) -> None:
        if len(self.requested) >= _REMEMBERED_SIZES:
            self.requested = {}
        self.requested[nbytes] = blocks

    def follow(self, mark: Mark) -> None:
        """Makes this lane's later work come after the marked work."""
        finish(mark)

    def join(self, mark: Mark, other: Mark) -> Mark:
        """One mark for both. ``mark`` includes this lane's own, as it is now."""
        extra = {lane: n for lane, n in other.items() if n > lane.finished and n > mark.get(lane, 0)}
        return mark | extra if extra else mark

    def can_wait(self, number: int) -> bool:
        """Whether that event can be waited for now. It cannot be recorded while a graph is captured."""
        return True

    def poll(self, number: int) -> bool:
        """Whether that event is complete. Never blocks, and sees to it that one day it will be."""
        return True

    def wait(self, number: int) -> None:
        """Blocks the host until that event is complete."""


def mark_of(lanes: Iterable[Lane]) -> Mark:
    """All the work that these lanes have queued so far."""
    return {lane: number for user in lanes for lane, number in user.mark.items()}


def can_finish(mark: Mark, taker: Lane | None = None) -> bool:
    """Whether the marked work can be waited for now. The taker's own needs no wait."""
    for lane, number in mark.items():
        if lane is not taker and number > lane.finished and not lane.can_wait(number):
            return False
    return True


def finish(mark: Mark) -> None:
    for lane, number in mark.items():
        if number > lane.finished:
            lane.wait(number)
