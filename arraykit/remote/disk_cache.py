"""Blocks of remote files, kept in a folder that any number of processes may share.

An epoch reads every block once, so a cache that made room by dropping the oldest would never hit if it were even a
little too small. This one drops only what has not been used since its reader was opened, and then stays as it is.
"""

import contextlib
import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from arraykit.cache.folder import Folder
from arraykit.cache.ledger import LEDGER_BYTES, Ledger, touch
from arraykit.files import urls, vectored
from arraykit.files.versions import Version

BLOCK_BYTES = 1 << 20

_FORMAT = 1
_ENDING = ".block"
_NAME = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38}\.block")

_log = logging.getLogger("arraykit.remote")


def name_of(url: str, version: Version, part: int | str) -> str:
    """An entry's name, which tells nothing of the URL. ``part`` is a block's number, or a word for anything else."""
    key = f"{_FORMAT}\0{urls.without_secrets(url)}\0{version.size}\0{version.written}\0{part}"
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()
    return f"{digest[:2]}/{digest[2:40]}{_ENDING}"


class DiskCache:
    """The cached blocks, which any thread may use. What cannot be read is a miss, and a failed write is logged once."""

    def __init__(self, root: str, max_bytes: int | None) -> None:
        """With no ``max_bytes``, the cache may take half of the disk's free space. It may raise ``OSError``."""
        self._folder = Folder(root)
        self._ledger = Ledger(self._folder, self._entries, lambda name: bool(_NAME.fullmatch(name)))
        self._max_bytes = max_bytes
        self._opened = time.time_ns()
        self.is_full = False

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        for name in filter(_NAME.fullmatch, self._folder.names(_ENDING)):
            with contextlib.suppress(FileNotFoundError):
                yield name, os.stat(self._folder.path(name))

    def read_into(self, name: str, size: int, offset: int, out: np.ndarray) -> bool:
        """Fills ``out`` from that offset of an entry. False unless the entry is there, with that ``size``."""
        try:
            descriptor = os.open(path := self._folder.path(name), os.O_RDONLY)
            try:
                is_whole = os.fstat(descriptor).st_size == size
                if not (is_whole and vectored.read_into(descriptor, [out], offset, len(out))):
                    return False
            finally:
                os.close(descriptor)
        except OSError:
            return False
        touch(path)
        return True

    def get(self, name: str) -> bytes | None:
        """A whole entry, which the caller must check."""
        try:
            data = Path(path := self._folder.path(name)).read_bytes()
        except OSError:
            return None
        touch(path)
        return data

    def put(self, name: str, data: memoryview | bytes) -> None:
        """Stores an entry, if there is room. It may wait for another process."""
        try:
            with self._ledger.opened():
                self._ledger.drop(name)
                if self._max_bytes is None:
                    self._max_bytes = (shutil.disk_usage(self._folder.root).free + self._ledger.used) // 2
                while self._ledger.used + len(data) + LEDGER_BYTES > self._max_bytes:
                    if self.is_full or not self._ledger.evict_unused(self._opened):
                        self.is_full = True
                        return
                self._folder.write(name, lambda path: Path(path).write_bytes(data))
                self._ledger.used += len(data)
                touch(self._folder.path(name))
        except OSError as error:
            was_full, self.is_full = self.is_full, True
            if not was_full:
                _log.warning(
                    "cannot write to %s, so nothing more is cached: %s",
                    self._folder.root,
                    os.strerror(error.errno or 0),
                )
