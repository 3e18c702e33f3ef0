"""What every cache does."""

import abc
import functools
import os
import sys
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from arraykit.ops.core import checks

STATE_LOCK = threading.RLock()
"""Guards what all caches keep in this process's own memory. Nothing slow happens under it, and a fork waits for it."""

os.register_at_fork(before=STATE_LOCK.acquire, after_in_parent=STATE_LOCK.release, after_in_child=STATE_LOCK.release)

_NONE_IF = {"any": "any", 1: "any", "all": "all", 0: "all", "never": "never", -1: "never"}
RETURN_NONE_IF = checks.Check("'any' (1), 'all' (0) or 'never' (-1)", _NONE_IF.__getitem__)


def is_miss(values: Sequence[Any], return_none_if: str) -> bool:
    """Whether these loaded values, taken together, count as absent."""
    missing = sum(value is None for value in values)
    return {"any": missing > 0, "all": missing == len(values), "never": False}[return_none_if]


@dataclass(frozen=True, kw_only=True)
class CacheStats:
    """A cache at one moment. ``clear()`` does not reset the four counts."""

    entries: int
    nbytes: int | None = None
    """What ``max_bytes`` bounds; None where objects have no known size."""
    max_bytes: int | None = None
    hits: int = 0
    misses: int = 0
    evictions: int = 0
    declined: int = 0
    """Puts that found no room."""

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.hits + self.misses, 1)


class Cache(abc.ABC):
    """Objects under keys, which are called descriptors. None stands for "absent", so it cannot be stored.

    A new kind needs ``put``, ``load``, ``clear`` and ``descriptors``; and ``__delitem__``, to support ``del``.
    """

    _hits = _misses = 0  # guarded by STATE_LOCK
    _takes_packed = False
    """Whether ``put`` and ``_as_loaded`` take a tensor cache's stored forms, which may be packed or marked."""

    @abc.abstractmethod
    def put(self, descriptor: Hashable, obj: Any) -> None:
        """Stores ``obj``, in place of the descriptor's old value."""

    @abc.abstractmethod
    def load(self, descriptor: Hashable) -> Any:
        """What is stored, or None."""

    @abc.abstractmethod
    def clear(self) -> None:
        """Removes every entry."""

    @abc.abstractmethod
    def descriptors(self) -> Iterable[Hashable]:
        """The keys that have an entry."""

    def put_batch(self, descriptors: Iterable[Hashable], objs: Iterable[Any]) -> None:
        """One ``put`` for each pair. Nothing is stored if the lengths differ, or if any pair is of the wrong kind."""
        keys, values = self._listed("put_batch", "descriptors", descriptors), self._listed("put_batch", "objs", objs)
        if len(keys) != len(values):
            raise ValueError(
                f"{self._name}.put_batch: descriptors and objs must be equally many, got {len(keys)} and {len(values)}"
            )
        for key, value in zip(keys, values, strict=True):
            self._check(key, value)
        for key, value in zip(keys, values, strict=True):
            self.put(key, value)

    def load_batch(self, descriptors: Iterable[Hashable], return_none_if: str | int = "any") -> list[Any] | None:
        """The values in order, with None for the absent; or just None, if "any" or "all" are absent, or "never"."""
        mode = RETURN_NONE_IF(f"{self._name}.load_batch", "return_none_if", return_none_if)
        values = [self.load(key) for key in self._listed("load_batch", "descriptors", descriptors)]
        return None if is_miss(values, mode) else values

    def as_dict(self) -> dict[Hashable, Any]:
        """Loads every entry."""
        return {key: value for key in list(self.descriptors()) if (value := self.load(key)) is not None}

    def wrap(
        self, getitem: Callable[[Any], Any], descriptor_map: Callable[[Any], Hashable] | None = None
    ) -> Callable[[Any], Any]:
        """``getitem``, called only on a miss. It must be pure, and ``descriptor_map``, which gives keys, one-to-one.

        A miss returns what a hit would, in dtype and device. The result pickles if its parts do.
        """
        if not callable(getitem):
            raise TypeError(f"{self._name}.wrap: getitem must be callable, got {getitem!r}")
        if descriptor_map is not None and not callable(descriptor_map):
            raise TypeError(f"{self._name}.wrap: descriptor_map must be callable, got {descriptor_map!r}")
        return _Wrapped(self, getitem, descriptor_map)

    def stats(self) -> CacheStats:
        return CacheStats(entries=len(self), hits=self._hits, misses=self._misses)

    def __contains__(self, descriptor: Hashable) -> bool:
        return self.load(descriptor) is not None

    def __len__(self) -> int:
        return sum(1 for _ in self.descriptors())

    def __bool__(self) -> bool:
        """True even when empty, so that ``if cache:`` asks whether there is one."""
        return True

    def __delitem__(self, descriptor: Hashable) -> None:
        raise NotImplementedError(f"{self._name} cannot remove one entry: give it a __delitem__, or use clear()")

    _cascade: ClassVar[Callable[..., "Cache"]]
    """What ``+`` makes. It is ``CacheCascade``, which derives from this class and so enters itself here."""

    def __add__(self, other: "Cache | None") -> "Cache":
        if other is None or isinstance(other, NoCache):
            return self
        if not isinstance(other, Cache):
            return NotImplemented
        return other if isinstance(self, NoCache) else Cache._cascade(self, other)

    def __radd__(self, other: None) -> "Cache":
        return self if other is None else NotImplemented

    def __repr__(self) -> str:
        return f"{self._name}()"

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        """Raises what ``put`` would for a key or value of the wrong kind, so that several puts can fail as one."""
        if obj is None:
            raise ValueError(f"{self._name}: obj must not be None, which means absent; use del to remove an entry")

    def _fetch(self, descriptor: Hashable, packed: bool = False) -> Any:
        """As ``load``, but None unless all of the value is there. If ``packed``, it is only for ``_takes_packed``."""
        return self.load(descriptor)

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Any:
        """What a hit would give for ``obj``, which ``put`` may have declined."""
        return obj

    def _counted(self, value: Any) -> Any:
        """Counts a load that gives ``value``, and returns it."""
        with STATE_LOCK:
            if value is None:
                self._misses += 1
            else:
                self._hits += 1
        return value

    def _listed(self, method: str, name: str, items: Any) -> list[Any]:
        try:
            iterator = iter(items)
        except TypeError:
            raise ValueError(f"{self._name}.{method}: {name} must be iterable, got {items!r}") from None
        return list(iterator)


class _Wrapped:
    def __init__(
        self, cache: Cache, getitem: Callable[[Any], Any], descriptor_map: Callable[[Any], Hashable] | None
    ) -> None:
        self._parts = cache, getitem, descriptor_map
        functools.update_wrapper(self, getitem, updated=())

    def __call__(self, argument: Any) -> Any:
        cache, getitem, descriptor_map = self._parts
        key = argument if descriptor_map is None else descriptor_map(argument)
        if (value := cache._fetch(key)) is None and (value := getitem(argument)) is not None:
            cache.put(key, value)
            return cache._as_loaded(key, value)
        return value

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:  # as a decorator, it took the function's name
            return name
        return _Wrapped, self._parts


class NoCache(Cache):
    """Keeps nothing: stands in where caching is switched off."""

    def put(self, descriptor: Hashable, obj: Any) -> None:
        pass

    def load(self, descriptor: Hashable) -> None:
        self._counted(None)

    def clear(self) -> None:
        pass

    def descriptors(self) -> tuple[()]:
        return ()

    def stats(self) -> CacheStats:
        return CacheStats(entries=0, nbytes=0, misses=self._misses)

    def __contains__(self, descriptor: Hashable) -> bool:
        return False

    def __delitem__(self, descriptor: Hashable) -> None:
        raise KeyError(descriptor)

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        pass
