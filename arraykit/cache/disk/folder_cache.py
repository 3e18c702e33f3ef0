"""What the caches with a file for each entry share."""

import abc
import contextlib
import logging
import os
import pickle
from collections.abc import Hashable, Iterator
from typing import Any

from arraykit.cache.base import Cache, CacheStats
from arraykit.cache.disk.file_names import name_of
from arraykit.cache.folder import Folder
from arraykit.cache.keys import encode_key
from arraykit.ops.core import checks

_log = logging.getLogger("arraykit.cache")

_UNREADABLE = (OSError, EOFError, ValueError, pickle.UnpicklingError)


class FolderCache(Cache):
    """The base of the caches with a file for each entry. Any number of processes may use one folder.

    A subclass sets ``FILE_ENDING``, and implements ``put``, ``load``, ``_read`` and ``_key_in``. ``len``,
    ``descriptors`` and ``stats`` look at every file.
    """

    FILE_ENDING: str
    """The extension of the cache's files, with its dot."""

    def __init__(self, cache_root: Any) -> None:
        root = checks.PATH.where("a path", bool)(self._name, "cache_root", cache_root)
        self._folder = Folder(root)
        self._folder.sweep()

    @property
    def cache_root(self) -> str:
        """The cache's folder, as an absolute path."""
        return self._folder.root

    def descriptor_to_fp(self, descriptor: Hashable) -> str:
        """Return the path of a key's file, which is always under ``cache_root``, and need not exist."""
        return self._folder.path(self._name_of(descriptor))

    def clear(self) -> None:
        """Remove the cache's own files, and no others."""
        for name, _ in self._entries():
            self._remove(name)
        self._folder.sweep(all_writers=True)

    def descriptors(self) -> list[Hashable]:
        return [key for _, key in self._entries()]

    def stats(self) -> CacheStats:
        """Return the entries and bytes of the whole folder, with this object's own hits and misses."""
        sizes = [status.st_size for _, status in self._statuses()]
        return CacheStats(entries=len(sizes), nbytes=sum(sizes), hits=self._hits, misses=self._misses)

    def __contains__(self, descriptor: Hashable) -> bool:
        """Whether the key has a file. The file is not read."""
        return os.path.isfile(self._folder.path(self._name_of(descriptor)))

    def __delitem__(self, descriptor: Hashable) -> None:
        if not self._remove(self._name_of(descriptor)):
            raise KeyError(descriptor)

    def __repr__(self) -> str:
        return f"{self._name}(cache_root={self.cache_root!r})"

    @abc.abstractmethod
    def _read(self, path: str, descriptor: Hashable) -> Any:
        """Return the value in the file at ``path``. A damaged file must raise ``ValueError``."""

    @abc.abstractmethod
    def _key_in(self, name: str) -> Hashable | None:
        """Return the key that a file records. If it records none, return None or raise ``ValueError``."""

    def _name_of(self, descriptor: Hashable) -> str:
        return name_of(descriptor, self.FILE_ENDING)

    def _check(self, descriptor: Hashable, obj: Any) -> None:
        super()._check(descriptor, obj)
        encode_key(descriptor)

    def _remove(self, name: str) -> bool:
        return self._folder.remove(name)

    def _read_or_none(self, descriptor: Hashable) -> Any:
        path = self._folder.path(self._name_of(descriptor))
        try:
            return self._read(path, descriptor)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except _UNREADABLE as error:
            _log.warning("%s: cannot use %s, so it counts as a miss until it is put again: %s", self._name, path, error)
            return None

    def _own_key(self, name: str) -> Hashable | None:
        """The key of a file that this cache would have written under this name. None for any other file."""
        with contextlib.suppress(*_UNREADABLE):
            if (key := self._key_in(name)) is not None and self._name_of(key) == name:
                return key
        return None

    def _entries(self) -> Iterator[tuple[str, Hashable]]:
        for name in self._folder.names(self.FILE_ENDING):
            if (key := self._own_key(name)) is not None:
                yield name, key

    def _statuses(self) -> Iterator[tuple[str, os.stat_result]]:
        for name, _ in self._entries():
            with contextlib.suppress(FileNotFoundError):
                yield name, os.stat(self._folder.path(name))
