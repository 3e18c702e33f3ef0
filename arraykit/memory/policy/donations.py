"""Buffers given to ``TensorPool.add``, which wait here until nobody else refers to them."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from arraykit.memory.policy.work_queues import WorkQueue


class Donation(NamedTuple):
    """One donated buffer."""

    owner: Any
    """The object that frees the memory when it dies. Every view of the memory refers to it."""
    locate: Callable[[Any], tuple[int, int]]
    """Gives the owner's address and size. It is called as late as possible, since NumPy can resize in place."""
    work_queues: tuple[WorkQueue, ...]
    """The work queues that may have used the buffer last."""
    lengthen: Callable[[Any, int], None] | None = None
    """Makes the owner longer by that many bytes, if it can. The memory may move, and its contents do not matter."""


def _references(donation: Donation) -> int:
    return sys.getrefcount(donation.owner)


# A weak reference reports a death too late to keep the memory, so we hold the owner and count.
_OURS_ALONE = _references(Donation(object(), lambda _: (0, 0), ()))


class Donations:
    """The donations that an arena has not adopted yet. Only the arena's holder may use this object."""

    def __init__(self) -> None:
        self.waiting: dict[int, Donation] = {}  # by the owner's id
        self._still_referenced = 0  # at the last count

    def offer(self, donation: Donation) -> None:
        if earlier := self.waiting.get(id(donation.owner)):
            donation = donation._replace(work_queues=tuple(dict.fromkeys(earlier.work_queues + donation.work_queues)))
        self.waiting[id(donation.owner)] = donation

    def worth_counting(self) -> bool:
        """Whether enough donations have come to count references again. Many live ones then cost constant time each."""
        return len(self.waiting) > 2 * self._still_referenced

    def unreferenced(self) -> Iterator[Donation]:
        """Remove and yield the donations that nobody else refers to."""
        for key, donation in list(self.waiting.items()):
            if _references(donation) == _OURS_ALONE:
                yield self.waiting.pop(key)
        self._still_referenced = len(self.waiting)
