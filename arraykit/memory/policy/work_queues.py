"""Work queues: the host and CUDA streams, seen alike as users of memory that run their work in order."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from arraykit.memory.core.records import WorkQueueRecord

Mark: TypeAlias = dict[Any, int]
"""The queued work that may still touch some memory: for each work queue, the number of an event."""


class WorkQueue:
    """A user of memory that runs its work in order. The arena asks it when freed memory is safe to reuse.

    This class stands for the host, whose work is done by the time that it frees. A subclass for a CUDA stream overrides
    ``follow``, ``capturing``, ``poll`` and ``wait``.

    A stream's queue numbers its events, and records them only on demand. ``mark`` names the upcoming event, which will
    cover everything freed so far: recorded late, it covers more work, never less. Only the arena's holder may call
    these methods.
    """

    handle: int | None = None
    """The stream's handle, for reports."""

    key = 0
    """The key under which the compiled core can find this queue, or 0 if it cannot."""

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
        """Whether the event of that number is complete. This never blocks, but records the event if that is needed."""
        return True

    def wait(self, number: int) -> None:
        """Blocks the host until that event is complete."""


def mark_of(work_queues: Iterable[WorkQueue]) -> Mark:
    """Return a mark of all the work that these queues have been given so far."""
    return {work_queue: number for user in work_queues for work_queue, number in user.mark.items()}


def can_finish(mark: Mark, taker: WorkQueue | None = None) -> bool:
    """Whether the marked work can be waited for now, which a capture prevents. The work of ``taker`` needs no wait."""
    return not any(
        work_queue is not taker
        and number > max(work_queue.record.finished, work_queue.record.recorded)
        and work_queue.capturing()
        for work_queue, number in mark.items()
    )


def finish(mark: Mark) -> None:
    """Block the host until the marked work has run."""
    for work_queue, number in mark.items():
        if number > work_queue.record.finished:
            work_queue.wait(number)
