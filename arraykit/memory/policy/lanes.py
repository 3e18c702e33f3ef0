"""Lanes: the lines of work that blocks are handed to."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from arraykit.memory.core.records import LaneRecord

Mark: TypeAlias = dict[Any, int]
"""The queued work that may still touch some memory: for each lane, the number of an event."""


class Lane:
    """A line of work that uses memory in order. This class is the host's, whose work is done when it frees.

    A lane that queues work numbers its events, and records them only on demand. ``mark`` names the upcoming one,
    which will cover everything freed so far: recorded late, it covers more, never less. Only the holder of the
    lane's arena may call its methods.
    """

    handle: int | None = None
    """The stream's, for reports."""

    key = 0
    """Under which the compiled core can find the lane, or 0 if it cannot."""

    def __init__(self) -> None:
        self.record = LaneRecord(reachable=True)

    @property
    def mark(self) -> Mark:
        return {self: self.record.upcoming} if self.record.upcoming else {}

    def follow(self, mark: Mark) -> None:
        """Makes this lane's later work come after the marked work."""
        finish(mark)

    def capturing(self) -> bool:
        """Whether a graph is being captured, so that the upcoming event cannot be recorded now."""
        return False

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
    return not any(
        lane is not taker and number > max(lane.record.finished, lane.record.recorded) and lane.capturing()
        for lane, number in mark.items()
    )


def finish(mark: Mark) -> None:
    for lane, number in mark.items():
        if number > lane.record.finished:
            lane.wait(number)
