"""A cache's ``max_bytes`` and ``policy``, which decide whether a new entry is stored and which old ones are evicted."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from arraykit.memory.limits import parse_limit
from arraykit.ops.core import checks

_POLICY = checks.one_of("keep", "lru")


class Holder(Protocol):
    """The entries that ``Bound.make_room`` works on.

    Each store of a bounded cache implements it, and is locked meanwhile.
    """

    @property
    def used(self) -> int:
        """The bytes that the entries take."""

    def drop(self, key: Any) -> object:
        """Removes the key's entry, if it has one."""

    def evict(self) -> None:
        """Removes the entry that was used longest ago."""


class Bound(NamedTuple):
    max_bytes: int | None = None
    policy: str = "keep"

    @classmethod
    def parse(cls, owner: str, max_bytes: Any, policy: Any, capacity: Callable[[], int]) -> "Bound":
        """Check a user's arguments. ``capacity()`` gives the bytes of 100%. Unlike a pool's limit, 0 holds nothing."""
        policy = _POLICY(owner, "policy", policy)
        if max_bytes is None:
            return cls(None, policy)
        size, fraction = parse_limit(max_bytes, f"{owner}: max_bytes")
        return cls(int(fraction * capacity()) if fraction else size, policy)

    @property
    def evicts(self) -> bool:
        return self.max_bytes is not None and self.policy == "lru"

    def make_room(self, holder: Holder, key: Any, nbytes: int) -> bool:
        """Evict as the policy allows, and return whether ``nbytes`` more now fit.

        The key's old value is the first to go, so a declined put leaves no stale value.
        """
        if self.max_bytes is None or holder.used + nbytes <= self.max_bytes:
            return True
        holder.drop(key)
        while self.evicts and nbytes <= self.max_bytes < holder.used + nbytes:
            holder.evict()
        return holder.used + nbytes <= self.max_bytes
