"""Where the JPEG restart index is kept, and how large it may grow.

The index remembers where each segment of a JPEG's scan starts, under a hash of the file's bytes. Kernels read and
write it themselves (``kernels/cpu/jpeg/store.py``); this module opens its files for them. It is only a short cut, so
no trouble with the disk is an error here.
"""

import contextlib
import os
import shutil
import time
import weakref
from typing import NamedTuple

import numpy as np

from arraykit.kernels.cpu.jpeg import store
from arraykit.kernels.cpu.jpeg.record import VERSION
from arraykit.locks import new_lock
from arraykit.memory.limits import parse_limit
from arraykit.user_folders import user_caches

FOLDER_VARIABLE, LIMIT_VARIABLE = "ARRAYKIT_JPEG_INDEX", "ARRAYKIT_JPEG_INDEX_LIMIT"
DEFAULT_LIMIT = 4 << 30

LEAST_FILE_BYTES = 2048
"""A smaller file is not indexed, since the CPU decodes it as fast as it could look it up."""

_OFF = "off", "0", "false", "no", "none"
_ON = "", "on", "1", "true", "yes"
_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_TABLE_SHARE = 16  # the table may take this part of the limit
_REVIEW_SECONDS = 1.0


class IndexSettings(NamedTuple):
    folder: str | None
    """None if the index is switched off."""
    limit: int


def settings() -> IndexSettings:
    """What the environment asks for. Raises ValueError for a limit that is no size."""
    folder = os.environ.get(FOLDER_VARIABLE, "").strip()
    if folder.lower() in _OFF:
        return IndexSettings(None, 0)
    limit = _limit(os.environ.get(LIMIT_VARIABLE, "").strip())
    if folder.lower() not in _ON:
        return IndexSettings(os.path.abspath(os.path.expanduser(folder)) if limit else None, limit)
    caches = user_caches()
    return IndexSettings(os.path.join(caches, "arraykit", "jpeg-index") if limit and caches else None, limit)


def _limit(text: str) -> int:
    if not text:
        return DEFAULT_LIMIT
    with contextlib.suppress(ValueError):
        if "%" not in text:
            return min(parse_limit(text).size, store.MAX_BYTES)
    raise ValueError(f'{LIMIT_VARIABLE} must be a number of bytes, or a size such as "500MB" or "8GiB", got {text!r}')


def files_in(folder: str) -> list[str]:
    """The paths of the table and of the records."""
    return [os.path.join(folder, f"v{VERSION}.{name}") for name in ("table", "records")]


class JpegIndex:
    """The index's open files. A task that is given ``handle`` must keep this object alive."""

    def __init__(self, chosen: IndexSettings) -> None:
        self.settings = chosen
        self.handle = np.zeros(store.HANDLE_WORDS, np.int64)
        self.problem: OSError | None = None
        """Why nothing can be written, if the files could not be opened for that."""
        self.inherited = 0
        """The bytes of the records that were there already."""
        self._descriptors: list[int] = []
        weakref.finalize(self, _close_all, self._descriptors).atexit = False  # workers may outlive the exit handlers
        self.paths = files_in(chosen.folder) if chosen.folder else []
        if not chosen.folder:
            return
        try:
            os.makedirs(chosen.folder, 0o700, exist_ok=True)
            self._open(os.O_RDWR | os.O_CREAT)
            disk = shutil.disk_usage(chosen.folder)
            spare = disk.free // 2 if disk.total else chosen.limit  # some network file systems give no figures
            room = chosen.limit - store.table_bytes(int(self.handle[store.LEVELS]))
            self.handle[store.LIMIT] = max(min(room, self.inherited + spare), 0)
        except OSError as error:
            self.problem = error
            with contextlib.suppress(OSError):
                self._open(os.O_RDONLY)

    def _open(self, flags: int) -> None:
        self.handle[:] = 0
        _close_all(self._descriptors)
        for path, own in zip(self.paths, (0, os.O_APPEND), strict=True):
            self._descriptors.append(os.open(path, flags | own | _FLAGS, 0o600))
        self.inherited = os.fstat(self._descriptors[1]).st_size
        levels = 1
        while store.table_bytes(levels + 1) <= self.settings.limit // _TABLE_SHARE:
            levels += 1
        self.handle[[store.TABLE, store.RECORDS, store.LEVELS]] = *self._descriptors, levels

    def nbytes(self) -> int:
        """The size of the index's files."""
        return sum(os.fstat(descriptor).st_size for descriptor in self._descriptors)

    def was_removed(self) -> bool:
        """Whether the index's files have been deleted or replaced, by a user or by a process that needed room."""
        try:
            pairs = zip(self.paths, self._descriptors, strict=False)
            return not all(os.path.samestat(os.stat(path), os.fstat(descriptor)) for path, descriptor in pairs)
        except OSError:
            return True

    def is_in_the_way(self) -> bool:
        """Whether the index is full, mostly of earlier runs' records, and lacks more of this run's files than it
        has.
        """
        limit, found, refused = self.handle[[store.LIMIT, store.FOUND, store.REFUSED]].tolist()
        return refused > found and self.inherited > limit // 2

    def remove(self) -> None:
        """Deletes the index's files. A process that has them open goes on with them unharmed."""
        for path in self.paths:
            with contextlib.suppress(OSError):
                os.unlink(path)


def _close_all(descriptors: list[int]) -> None:
    while descriptors:
        os.close(descriptors.pop())


class _Keeper:
    """Holds the process's index, and now and then sees whether that is still the right one."""

    def __init__(self) -> None:
        self._lock = new_lock()  # guards the rest
        self._index = JpegIndex(IndexSettings(None, 0))
        self._variables: object = None
        self._review_at = 0.0
        self._may_clear = True  # only once, or a data set that outgrows the limit would keep clearing its own records

    def current(self) -> JpegIndex:
        variables = [os.environ.get(name) for name in (FOLDER_VARIABLE, LIMIT_VARIABLE, "XDG_CACHE_HOME", "HOME")]
        with self._lock:
            if variables != self._variables:
                self._index, self._variables, self._may_clear = JpegIndex(settings()), variables, True
                if self._index.nbytes() > self._index.settings.limit and not self._index.problem:
                    self._clear()
            elif self._may_clear and self._index.is_in_the_way():
                self._clear()
            elif time.monotonic() > self._review_at:
                self._review_at = time.monotonic() + _REVIEW_SECONDS
                if self._index.was_removed():
                    self._index, self._may_clear = JpegIndex(self._index.settings), False
            return self._index

    def _clear(self) -> None:
        if not self._index.was_removed():  # or another rank has just done it
            self._index.remove()
        self._index, self._may_clear = JpegIndex(self._index.settings), False


_keeper = _Keeper()


def current() -> JpegIndex:
    """The index for a batch that is being planned. If it is switched off, its handle finds and keeps nothing."""
    return _keeper.current()
