"""The base of caches in a file format of your own."""

import abc
import os
from collections.abc import Hashable
from pathlib import Path
from typing import Any

from arraykit.cache.base import Cache
from arraykit.cache.disk.file_names import is_hashed, key_in_name
from arraykit.cache.disk.folder_cache import FolderCache
from arraykit.cache.disk.private_folders import private_folder
from arraykit.cache.keys import decode_key, encode_key

_KEY_ENDING = ".key"


class FileCache(FolderCache):
    """The base of a cache in a file format of your own. Each entry is a file, which appears whole or not at all.

    A subclass sets ``FILE_ENDING``, and implements ``put_file`` and ``load_file``, which ``put`` and ``load`` call.
    Nothing marks its files, so any file under the root that has such a name is taken for an entry.

    Args:
        cache_root: the folder. Name one to keep entries for a later run, or to share them with another program. By
            default the cache gets a new folder under ``.cache``, which is removed along with the cache.

    Example::

        from pathlib import Path

        class TextCache(ak.cache.FileCache):
            FILE_ENDING = ".txt"

            def put_file(self, filepath, obj):
                Path(filepath).write_text(obj)

            def load_file(self, filepath):
                return Path(filepath).read_text()

        TextCache("captions").put("cat", "A cat on a mat.")
        assert TextCache("captions").load("cat") == "A cat on a mat."
    """

    def __init__(self, cache_root: Any = None) -> None:
        super().__init__(private_folder(self) if cache_root is None else cache_root)

    @abc.abstractmethod
    def put_file(self, filepath: str, obj: Any) -> None:
        """Write ``obj`` to a new file at ``filepath``. The cache renames that file into place afterwards."""

    @abc.abstractmethod
    def load_file(self, filepath: str) -> Any:
        """Return the value in the file at ``filepath``.

        An ``OSError``, ``EOFError``, ``ValueError`` or ``UnpicklingError`` is logged, and makes the load a miss.
        """

    def put(self, descriptor: Hashable, obj: Any) -> None:
        Cache._check(self, descriptor, obj)
        self._write(self._name_of(descriptor), descriptor, obj)

    def load(self, descriptor: Hashable) -> Any:
        value = self._counted(self._read_or_none(descriptor))
        return None if value is None else self._finished(value)

    def _finished(self, value: Any) -> Any:
        """Do the last step of a load. An error here is not the file's fault, so it is raised and is no miss."""
        return value

    def _as_loaded(self, descriptor: Hashable, obj: Any) -> Any:
        value = self._read_or_none(descriptor)
        return obj if value is None else self._finished(value)

    def _write(self, name: str, descriptor: Hashable, obj: Any) -> None:
        if is_hashed(name, self.FILE_ENDING):  # the name does not tell the key, so a file beside it does
            self._folder.write(name + _KEY_ENDING, lambda path: Path(path).write_text(encode_key(descriptor)))
        self._folder.write(name, lambda path: self.put_file(path, obj), self.FILE_ENDING)

    def _read(self, path: str, descriptor: Hashable) -> Any:
        return self.load_file(path) if os.path.isfile(path) else None

    def _key_in(self, name: str) -> Hashable | None:
        if is_hashed(name, self.FILE_ENDING):
            return decode_key(Path(self._folder.path(name + _KEY_ENDING)).read_text())
        return key_in_name(name, self.FILE_ENDING)

    def _remove(self, name: str) -> bool:
        removed = super()._remove(name)
        if is_hashed(name, self.FILE_ENDING):
            super()._remove(name + _KEY_ENDING)
        return removed
