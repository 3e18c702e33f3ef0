"""Caches that are made of other caches."""

import abc
import contextlib
import os
import reprlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from arraykit.cache.base import RETURN_NONE_IF, Cache, CacheStats, NoCache, is_miss
from arraykit.cache.disk.folder_cache import FolderCache
from arraykit.ops.core import checks

_SYNC_MODES = {False: False, "none": False, "precedence": "precedence", "all": "all", True: "all"}
_SYNC_BY = checks.Check("'precedence', 'all' (True) or 'none' (False)", _SYNC_MODES.__getitem__)


def _total(values: Iterable[int | None]) -> int | None:
    listed = list(values)
    return None if None in listed else sum(filter(None, listed))


def _discard(cache: Cache, descriptor: Hashable) -> bool:
    try:
        del cache[descriptor]
    except KeyError:
        return False
    return True


def _places(cache: Cache) -> Iterator[tuple[Hashable, Cache]]:
    """Where a cache keeps its entries. Two caches with the same place have the same entry under a key."""
    if isinstance(cache, _Combination):
        for member in cache.caches:
            yield from _places(member)
    elif isinstance(cache, FolderCache):
        yield (os.path.realpath(cache.cache_root), cache.FILE_ENDING), cache
    elif not isinstance(cache, NoCache):
        yield id(cache), cache


class _Combination(Cache):
    caches: Sequence[Cache]

    @abc.abstractmethod
    def _shares(self, obj: Any) -> list[Any]:
        """Split ``obj`` into the value for each of the caches."""

    def put(self, descriptor: Hashable, obj: Any) -> None:
        """Store ``obj``. Bad input changes nothing, and if one cache fails, the key is removed from them all."""
        self._check(descriptor, obj)
        shares = self._shares(obj)
        try:
            for cache, share in zip(self.caches, shares, strict=True):
                cache.put(descriptor, share)
        except BaseException:
            for cache in self.caches:
                with contextlib.suppress(Exception):  # the first error is the one to report
                    del cache[descriptor]
            raise

    def clear(self) -> None:
        for cache in self.caches:
            cache.clear()

    def descriptors(self) -> set[Hashable]:
        return {key for cache in self.caches for key in cache.descriptors()}

    def stats(self) -> CacheStats:
        """Return the hits and misses of loads through this object, with the sums of its caches' other figures."""
        each = [cache.stats() for cache in self.caches]
        return CacheStats(
            entries=len(self),
            nbytes=_total(stats.nbytes for stats in each),
            max_bytes=_total(stats.max_bytes for stats in each),
            hits=self._hits,
            misses=self._misses,
            evictions=sum(stats.evictions for stats in each),
            declined=sum(stats.declined for stats in each),
        )

    def __contains__(self, descriptor: Hashable) -> bool:
        return any(descriptor in cache for cache in self.caches)

    def __delitem__(self, descriptor: Hashable) -> None:
        if not sum(_discard(cache, descriptor) for cache in self.caches):
            raise KeyError(descriptor)

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        for cache, share in zip(self.caches, self._shares(obj), strict=True):
            cache._check(descriptor, share)

    def _members(self, caches: Iterable[Any]) -> list[Cache]:
        if not (members := list(caches)):
            raise ValueError(f"{self._name}: needs at least one cache, got none")
        for member in members:
            if not isinstance(member, Cache):
                raise TypeError(f"{self._name}: each cache must be a Cache, got {reprlib.repr(member)}")
        return members


class CacheCascade(_Combination):
    """Several caches as layers, such as memory in front of files. ``a + b`` makes one too.

    ``put`` stores in every layer. ``load`` tries the layers in order, and returns the first hit in the form that the
    first layer would give.

    Args:
        *caches: the layers, fastest first.
        sync_by: where a hit is copied to: the layers before it (``"precedence"``), ``"all"`` others, or ``"none"``.

    Example::

        memory, files = ak.cache.TensorDictCache(), ak.cache.TensorFileCache("features")
        files.put("a", np.ones(3))
        assert (memory + files).load("a").sum() == 3 and "a" in memory
    """

    caches: list[Cache]
    """The layers, fastest first."""

    def __init__(self, *caches: Cache, sync_by: str | bool = "precedence") -> None:
        self.caches = self._members(caches)
        self.sync_by = _SYNC_BY(self._name, "sync_by", sync_by)

    def load(self, descriptor: Hashable) -> Any:
        return self._fetch(descriptor)

    def append(self, cache: Cache) -> Self:
        """Add ``cache`` as the last layer, and return this cascade."""
        return self.insert(len(self.caches), cache)

    def insert(self, i: int, cache: Cache) -> Self:
        """Add ``cache`` as the layer at index ``i``, and return this cascade."""
        self.caches.insert(i, *self._members([cache]))
        return self

    def remove(self, i: int) -> Self:
        """Take out the layer at index ``i``, and return this cascade."""
        del self.caches[i]
        return self

    def __repr__(self) -> str:
        return f"{self._name}({', '.join([*map(repr, self.caches), f'sync_by={self.sync_by!r}'])})"

    @property
    def _takes_packed(self) -> bool:  # type: ignore[override]
        return all(cache._takes_packed for cache in self.caches)

    def _shares(self, obj: Any) -> list[Any]:
        return [obj] * len(self.caches)

    def _fetch(self, descriptor: Hashable, packed: bool = False) -> Any:
        for depth, cache in enumerate(self.caches):
            # What goes on to another layer keeps its stored form if it can: only packed bytes cross the bus, and what
            # was put as a torch tensor is still known for one.
            others = self.caches[:depth] + (self.caches[depth + 1 :] if self.sync_by == "all" else [])
            travels = depth > 0 or self.sync_by == "all"
            value = cache._fetch(descriptor, (packed or travels) and all(other._takes_packed for other in others))
            if value is None:
                continue
            if self.sync_by:
                for other in others:
                    other.put(descriptor, value)
            return self._counted(self._as_loaded(descriptor, value) if travels and not packed else value)
        return self._counted(None)

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Any:
        return self.caches[0]._as_loaded(descriptor, obj) if self.caches else obj


Cache._cascade = CacheCascade


class _Record(_Combination):
    """A value with several fields, each in a cache of its own under the same key."""

    def __init__(self, caches: Iterable[Cache], return_none_if: str | int) -> None:
        self.caches = tuple(self._members(caches))
        self.return_none_if = RETURN_NONE_IF(self._name, "return_none_if", return_none_if)
        fields: dict[Hashable, int] = {}
        for field, cache in enumerate(self.caches):
            for place, leaf in _places(cache):
                if fields.setdefault(place, field) != field:
                    raise ValueError(
                        f"{self._name}: two fields would overwrite each other in {leaf!r}; give each field a cache "
                        "and a folder of its own"
                    )

    @abc.abstractmethod
    def _joined(self, fields: list[Any]) -> Any:
        """The inverse of ``_shares``."""

    def load(self, descriptor: Hashable) -> Any:
        fields = [cache.load(descriptor) for cache in self.caches]
        self._counted(None if is_miss(fields, "any") else fields)
        return None if is_miss(fields, self.return_none_if) else self._joined(fields)

    def __contains__(self, descriptor: Hashable) -> bool:
        return (all if self.return_none_if == "any" else any)(descriptor in cache for cache in self.caches)

    def _fetch(self, descriptor: Hashable, packed: bool = False) -> Any:
        fields = [cache._fetch(descriptor) for cache in self.caches]
        return self._counted(None if is_miss(fields, "any") else self._joined(fields))

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Any:
        pairs = zip(self.caches, self._shares(obj), strict=True)
        return self._joined([cache._as_loaded(descriptor, share) for cache, share in pairs])


class CacheTuple(_Record):
    """A cache of tuples, which keeps each item in a cache of its own.

    Args:
        *caches: one cache for each item. No two may be the same cache, or keep the same files.
        return_none_if: when a load is a miss: if ``"any"`` item is missing, if ``"all"`` are, or ``"never"``. Otherwise
            a missing item is None.

    Example::

        pairs = ak.cache.CacheTuple(ak.cache.TensorDictCache(), ak.cache.DictCache())
        pairs.put(0, (np.zeros((8, 8)), "cat"))
        image, label = pairs.load(0)
    """

    def __init__(self, *caches: Cache, return_none_if: str | int = "any") -> None:
        super().__init__(caches, return_none_if)

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, self.caches))}, return_none_if={self.return_none_if!r})"

    def _shares(self, obj: Any) -> list[Any]:
        try:
            if len(obj) > len(self.caches):
                raise IndexError
            return [obj[i] for i in range(len(self.caches))]
        except (IndexError, KeyError, TypeError) as error:
            kind = IndexError if isinstance(error, IndexError) else TypeError
            problem = f"obj must be a sequence of {len(self.caches)} items, one for each cache, got {reprlib.repr(obj)}"
            raise kind(f"{self._name}: {problem}") from None

    def _joined(self, fields: list[Any]) -> tuple[Any, ...]:
        return tuple(fields)


class CacheDict(_Record):
    """A cache of dicts, which keeps each field in a cache of its own. A value must have exactly those fields.

    Args:
        cache_dict: the cache for each field's name. No two may be the same cache, or keep the same files.
        return_none_if: when a load is a miss: if ``"any"`` field is missing, if ``"all"`` are, or ``"never"``.
            Otherwise a missing field is None.

    Example::

        samples = ak.cache.CacheDict({"mask": ak.cache.TensorDictCache(sparse=True), "name": ak.cache.DictCache()})
        samples.put(0, {"mask": np.eye(8), "name": "cat"})
        assert samples.load(0)["name"] == "cat"
    """

    def __init__(self, cache_dict: Mapping[Hashable, Cache], return_none_if: str | int = "any") -> None:
        if not isinstance(cache_dict, Mapping):
            raise TypeError(f"{self._name}: cache_dict must map field names to caches, got {reprlib.repr(cache_dict)}")
        super().__init__(cache_dict.values(), return_none_if)
        self.keys = tuple(cache_dict)

    @property
    def cache_dict(self) -> dict[Hashable, Cache]:
        """A new dict of each field's cache."""
        return self._joined(list(self.caches))

    def __repr__(self) -> str:
        return f"{self._name}({self.cache_dict!r}, return_none_if={self.return_none_if!r})"

    def _shares(self, obj: Any) -> list[Any]:
        if not isinstance(obj, Mapping):
            raise TypeError(f"{self._name}: obj must be a mapping with the fields {self.keys}, got {reprlib.repr(obj)}")
        if missing := [key for key in self.keys if key not in obj]:
            raise KeyError(f"{self._name}: obj must have the fields {self.keys}, but lacks {missing}")
        if extra := [key for key in obj if key not in self.keys]:
            raise KeyError(f"{self._name}: there is no cache for obj's fields {extra}; add one, or leave them out")
        return [obj[key] for key in self.keys]

    def _joined(self, fields: list[Any]) -> dict[Hashable, Any]:
        return dict(zip(self.keys, fields, strict=True))
