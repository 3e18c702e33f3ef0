"""``Cache``, the contract that every cache meets, and ``NoCache``."""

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
    """Whether some loaded values, taken together, count as a miss under the rule ``return_none_if``."""
    missing = sum(value is None for value in values)
    return {"any": missing > 0, "all": missing == len(values), "never": False}[return_none_if]


@dataclass(frozen=True, kw_only=True)
class CacheStats:
    """A cache's figures at one moment, from ``Cache.stats()``. ``clear()`` does not reset the four counts."""

    entries: int
    """How many keys have a value."""
    nbytes: int | None = None
    """The bytes that count towards ``max_bytes``, or None if the values have no known size."""
    max_bytes: int | None = None
    """The cache's bound, or None if it has none."""
    hits: int = 0
    """How many loads found a value."""
    misses: int = 0
    """How many loads found none."""
    evictions: int = 0
    """How many entries were removed to make room."""
    declined: int = 0
    """How many puts found no room."""

    @property
    def hit_rate(self) -> float:
        """The fraction of loads that were hits, or 0 if there were no loads."""
        return self.hits / max(self.hits + self.misses, 1)


class Cache(abc.ABC):
    """The base of all caches: values under keys, which are called descriptors. None means a miss, so cannot be stored.

    A cache supports ``in``, ``len`` and ``del`` as a dict does, but is true even when empty. ``a + b`` makes a
    `CacheCascade`.

    A subclass must implement ``put``, ``load``, ``clear`` and ``descriptors``, and ``__delitem__`` to support ``del``.
    The other methods, and the caches that combine caches, call those.

    Example::

        class Memo(ak.cache.Cache):
            def __init__(self):
                self.values = {}

            def put(self, descriptor, obj):
                self.values[descriptor] = obj

            def load(self, descriptor):
                return self.values.get(descriptor)

            def clear(self):
                self.values.clear()

            def descriptors(self):
                return list(self.values)

        assert Memo().wrap(len)("four") == 4
    """

    _hits = _misses = 0  # guarded by STATE_LOCK
    _takes_packed = False
    """Whether ``put`` and ``_as_loaded`` accept a tensor cache's stored values: a ``SparseTensor`` or a ``FromTorch``.
    """

    @abc.abstractmethod
    def put(self, descriptor: Hashable, obj: Any) -> None:
        """Store ``obj``, which may not be None, under the key ``descriptor``, in place of any old value."""

    @abc.abstractmethod
    def load(self, descriptor: Hashable) -> Any:
        """Return the value under the key ``descriptor``, or None if there is none."""

    @abc.abstractmethod
    def clear(self) -> None:
        """Remove every entry."""

    @abc.abstractmethod
    def descriptors(self) -> Iterable[Hashable]:
        """Return the keys that have an entry."""

    def put_batch(self, descriptors: Iterable[Hashable], objs: Iterable[Any]) -> None:
        """Store each of ``objs`` under the key at the same place in ``descriptors``.

        Nothing is stored if their lengths differ, or if any key or value is of the wrong kind.
        """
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
        """Load several keys.

        Args:
            descriptors: the keys.
            return_none_if: when to return None in place of the list: if ``"any"`` key is missing, if ``"all"`` are, or
                ``"never"``.

        Returns:
            The values in order, with None for each that is missing; or None.

        Example::

            cache = ak.cache.DictCache()
            cache.put_batch(["a", "b"], [1, 2])
            assert cache.load_batch(["a", "z"]) is None
            assert cache.load_batch(["a", "z"], return_none_if="never") == [1, None]
        """
        mode = RETURN_NONE_IF(f"{self._name}.load_batch", "return_none_if", return_none_if)
        values = [self.load(key) for key in self._listed("load_batch", "descriptors", descriptors)]
        return None if is_miss(values, mode) else values

    def as_dict(self) -> dict[Hashable, Any]:
        """Load every entry into a new dict."""
        return {key: value for key in list(self.descriptors()) if (value := self.load(key)) is not None}

    def wrap(
        self, getitem: Callable[[Any], Any], descriptor_map: Callable[[Any], Hashable] | None = None
    ) -> Callable[[Any], Any]:
        """Memoize a function of one argument in this cache.

        Args:
            getitem: the function, which is called only on a miss. Its result must depend on its argument alone.
            descriptor_map: turns the argument into a key, and must give different arguments different keys. By default
                the argument is the key.

        Returns:
            The memoized function. On a miss it returns what a hit would, in dtype and device. It pickles if the cache
            and both functions do.

        Example::

            cache = ak.cache.TensorDictCache()
            identity = cache.wrap(np.eye)
            assert np.array_equal(identity(3), identity(3)) and cache.stats().hits == 1
        """
        if not callable(getitem):
            raise TypeError(f"{self._name}.wrap: getitem must be callable, got {getitem!r}")
        if descriptor_map is not None and not callable(descriptor_map):
            raise TypeError(f"{self._name}.wrap: descriptor_map must be callable, got {descriptor_map!r}")
        return _Wrapped(self, getitem, descriptor_map)

    def stats(self) -> CacheStats:
        """Return the cache's size, and its counts of hits and misses, as a `CacheStats`."""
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
    """``CacheCascade``, which ``+`` makes. That class derives from this one, so its own module sets this attribute."""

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
        """As ``load``, but return None unless every field of the value is there.

        With ``packed``, the value may be in its stored form, so it may only be given to a cache that ``_takes_packed``.
        """
        return self.load(descriptor)

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Any:
        """Return what a hit would give after ``put(descriptor, obj)``, even if that put was declined."""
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
    """A cache that keeps nothing, to pass where caching is switched off. Every load is a miss."""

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
