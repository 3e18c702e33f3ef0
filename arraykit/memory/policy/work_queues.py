"""Work queues: the lines of work that blocks are handed to."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from arraykit.memory.core.records import WorkQueueRecord

Mark: TypeAlias = dict[Any, int]
"""The queued work that may still touch some memory: for each work queue, the number of an event."""


class WorkQueue:
    """A line of work that uses memory in order. This class is the host's, whose work is done when it frees.

    A work queue that queues work numbers its events, and records them only on demand. ``mark`` names the upcoming one,
    which will cover everything freed so far: recorded late, it covers more, never less. Only the holder of the
    work queue's arena may call its methods.
    """

    handle: int | None = None
    """The stream's, for reports."""

    key = 0
    """Under which the compiled core can find the work queue, or 0 if it cannot."""

    def __init__(self) -> None:
        self.record = WorkQueueRecord(reachable=True)

    @property
    def mark(self) -> Mark:
        return {self: self.record.upcoming} if self.record.upcoming else {}

    def follow(self, mark: Mark) -> None:
        """Makes this work queue's later work come after the marked work."""
        finish(mark)

    def capturing(self) -> bool:
        """Whether a graph is being captured, so that the upcoming event cannot be recorded now."""
        return False

    def poll(self, number: int) -> bool:
        """Whether that event is complete. Never blocks, and sees to it that one day it will be."""
        return True

    def wait(self, number: int) -> None:
        """Blocks the host until that event is complete."""


def mark_of(work_queues: Iterable[WorkQueue]) -> Mark:
    """All the work that these work queues have queued so far."""
    return {work_queue: number for user in work_queues for work_queue, number in user.mark.items()}


def can_finish(mark: Mark, taker: WorkQueue | None = None) -> bool:
    """Whether the marked work can be waited for now. The taker's own needs no wait."""
    return not any(
        work_queue is not taker
        and number > max(work_queue.record.finished, work_queue.record.recorded)
        and work_queue.capturing()
        for work_queue, number in mark.items()
    )


def finish(mark: Mark) -> None:
    for work_queue, number in mark.items():
        if number > work_queue.record.finished:
            work_queue.wait(number)
