"""Donated buffers that somebody may still refer to."""

import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from arraykit.memory.policy.lanes import Lane


class Gift(NamedTuple):
    owner: Any
    """The object that frees the memory when it dies. Every view of the memory refers to it."""
    locate: Callable[[Any], tuple[int, int]]
    """Gives the owner's address and size. Asked last, since NumPy can resize in place."""
    lanes: tuple[Lane, ...]
    """Where it was last used."""
    lengthen: Callable[[Any, int], None] | None = None
    """Makes the owner longer by that many bytes, if it can. The memory may move, and its contents do not matter."""


def _references(gift: Gift) -> int:
    return sys.getrefcount(gift.owner)


# A weak reference reports a death too late to keep the memory, so we hold the owner and count.
_OURS_ALONE = _references(Gift(object(), lambda _: (0, 0), ()))


class Gifts:
    """Only the arena's holder may use it."""

    def __init__(self) -> None:
        self.waiting: dict[int, Gift] = {}  # by the owner's id
        self._still_referenced = 0  # at the last count

    def offer(self, gift: Gift) -> None:
        if earlier := self.waiting.get(id(gift.owner)):
            gift = gift._replace(lanes=tuple(dict.fromkeys(earlier.lanes + gift.lanes)))
        self.waiting[id(gift.owner)] = gift

    def worth_counting(self) -> bool:
        """Whether enough have come since the last count. Many live gifts then cost constant time each."""
        return len(self.waiting) > 2 * self._still_referenced

    def unreferenced(self) -> Iterator[Gift]:
        for key, gift in list(self.waiting.items()):
            if _references(gift) == _OURS_ALONE:
                yield self.waiting.pop(key)
        self._still_referenced = len(self.waiting)
