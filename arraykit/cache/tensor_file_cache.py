"""The cache of safetensors files."""

import contextlib
import dataclasses
import reprlib
import shutil
from collections.abc import Hashable
from typing import Any

from arraykit.cache import ledger
from arraykit.cache.base import STATE_LOCK, CacheStats
from arraykit.cache.disk import entry_file
from arraykit.cache.disk.folder_cache import FolderCache
from arraykit.cache.keys import encode_key
from arraykit.cache.tensor_cache import TensorCache
from arraykit.cache.tensors import FromTorch, Tensor, form_of, marked


class TensorFileCache(TensorCache, FolderCache):
    """A cache of NumPy, CuPy and torch tensors, each in a safetensors file with a checksum.

    Entries last from run to run, and any number of processes may use one folder. ``load`` gives a dense NumPy or CuPy
    array. A damaged file is a miss, with a logged warning.

    Args:
        cache_root: the folder, which is made if need be.
        sparse: True stores every entry as a ``SparseTensor``, ``"smallest"`` those that this makes smaller, and False
            none.
        device: where ``load`` puts its result: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"auto"``.
        max_bytes: the most that the files may take together, across all processes that give it: bytes, or a text such
            as ``"2GiB"``, or ``"25%"`` of the disk.
        policy: what a full cache does. ``"keep"`` declines new entries, which suits shuffled epochs, and ``"lru"``
            evicts the least recently used.

    Example::

        ak.cache.TensorFileCache("masks").put("cat/001", np.eye(64))
        assert ak.cache.TensorFileCache("masks").load("cat/001").trace() == 64
    """

    FILE_ENDING = entry_file.ENDING

    def __init__(
        self,
        cache_root: Any,
        *,
        sparse: bool | str = "smallest",
        device: str = "cpu",
        max_bytes: int | str | None = None,
        policy: str = "keep",
    ) -> None:
        super().__init__(cache_root)
        self._configure(sparse, device, max_bytes, policy, lambda: shutil.disk_usage(self.cache_root).total)
        self._declined = 0  # guarded by STATE_LOCK
        self._ledger = ledger.Ledger(self._folder, self._statuses, self._is_entry)
        if self.max_bytes is not None:
            with contextlib.suppress(OSError):  # a folder that is read-only can still be loaded from
                ledger.forget(self._folder)  # files may have been added or removed by hand

    def clear(self) -> None:
        """Remove the cache's own files, and no others."""
        super().clear()
        ledger.forget(self._folder)

    def stats(self) -> CacheStats:
        """Return the entries and bytes of the whole folder, with this object's own counts."""
        counts = {"evictions": self._ledger.evictions, "declined": self._declined}
        return dataclasses.replace(super().stats(), max_bytes=self.max_bytes, **counts)

    def __contains__(self, descriptor: Hashable) -> bool:
        """Whether the key has a file. Only the file's header is read."""
        return self._is_entry(self._name_of(descriptor))

    def __delitem__(self, descriptor: Hashable) -> None:
        name = self._name_of(descriptor)
        if self.max_bytes is None:
            removed = self._is_entry(name) and self._remove(name)
            ledger.forget(self._folder)
        else:
            with self._ledger.opened():
                removed = self._ledger.drop(name)
        if not removed:
            raise KeyError(descriptor)

    def __repr__(self) -> str:
        return f"{self._name}({', '.join([f'cache_root={self.cache_root!r}', *self._options('smallest')])})"

    def _set(self, descriptor: Hashable, tensor: Tensor | FromTorch) -> None:
        name = self._name_of(descriptor)
        if self.max_bytes is None:
            self._write(name, entry_file.encode(descriptor, tensor))
            ledger.forget(self._folder)
            return
        size = entry_file.file_size(descriptor, form_of(tensor))
        if self.policy == "keep":  # a full cache declines without a download or a checksum
            with self._ledger.opened():
                if not self._make_room(name, size):
                    return
        pieces = entry_file.encode(descriptor, tensor)
        with self._ledger.opened():
            if self._make_room(name, size):
                replaced = self._ledger.size_of(name)
                self._write(name, pieces)
                ledger.touch(self._folder.path(name))
                self._ledger.used += size - replaced

    def _make_room(self, name: str, size: int) -> bool:
        fits = self._bound.make_room(self._ledger, name, size + ledger.LEDGER_BYTES)
        with STATE_LOCK:
            self._declined += not fits
        return fits

    def _write(self, name: str, pieces: list[Any]) -> None:
        self._folder.write(name, lambda path: entry_file.write(path, pieces))

    def _get(self, descriptor: Hashable) -> Tensor | FromTorch | None:
        return self._counted(self._read_or_none(descriptor))

    def _read(self, path: str, descriptor: Hashable) -> Tensor | FromTorch:
        header, tensor = entry_file.read(path)
        if encode_key(header.key) != encode_key(descriptor):
            raise ValueError(f"it holds another key, {reprlib.repr(header.key)}")
        if self._bound.evicts:
            ledger.touch(path)
        return marked(tensor, header.form.is_torch)

    def _key_in(self, name: str) -> Hashable:
        return entry_file.read_header(self._folder.path(name)).key

    def _is_entry(self, name: str) -> bool:
        return self._own_key(name) is not None
