"""Keeping a folder within a bound, however many processes write to it.

The files are the truth: their sizes are what is used, and their modification times the order of use. The ledger is a
small file that saves adding them up, and its lock makes writers take turns. It is blank during a change, so after a
writer's death the next one counts again.
"""

import contextlib
import fcntl
import os
import struct
import time
from collections.abc import Callable, Iterable, Iterator

from arraykit.cache.folder import Folder

_NAME = ".arraykit-ledger"
_TOTAL = struct.Struct("<qq")  # the bytes and their complement, which no blank or damaged ledger matches
LEDGER_BYTES = _TOTAL.size


def touch(path: str) -> None:
    """Marks a file as just used, by a finer clock than the file system's own."""
    now = time.time_ns()
    with contextlib.suppress(OSError):  # it may be gone, or another user's
        os.utime(path, ns=(now, now))


def forget(folder: Folder) -> None:
    """Removes the ledger, after changes that it does not know of."""
    if os.path.exists(folder.path(_NAME)):
        with _locked(folder):
            os.unlink(folder.path(_NAME))


@contextlib.contextmanager
def _locked(folder: Folder) -> Iterator[int]:
    """Yield the ledger's file descriptor, locked. The lock is the kernel's, so a process that dies lets go of it."""
    path = folder.path(_NAME)
    while True:
        try:
            fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except FileNotFoundError:
            os.makedirs(folder.root, exist_ok=True)
            continue
        try:
            fcntl.flock(fd, fcntl.LOCK_EX)
            if _is_at(fd, path):  # it may have been removed while we waited
                yield fd
                return
        finally:
            fcntl.flock(fd, fcntl.LOCK_UN)  # closing is not enough if another thread has forked
            os.close(fd)


def _is_at(fd: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(fd), os.stat(path))
    except FileNotFoundError:
        return False


class Ledger:
    """One process's view of a folder's ledger, and a ``Holder``. Use it only within ``opened``, which takes the lock.

    ``entries()`` lists the name and status of each file that counts, and ``is_entry(name)`` says whether one does.
    """

    def __init__(
        self,
        folder: Folder,
        entries: Callable[[], Iterable[tuple[str, os.stat_result]]],
        is_entry: Callable[[str], bool],
    ) -> None:
        self._folder, self._entries, self._is_entry = folder, entries, is_entry
        self._oldest: list[tuple[int, str]] = []  # the times and names when evict last counted, oldest last
        self.used = self.evictions = 0

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Lock the ledger. Meanwhile ``used`` is the bytes of the entries, and whoever adds a file must add to it."""
        with _locked(self._folder) as fd:
            stored = os.pread(fd, LEDGER_BYTES, 0)
            self.used, complement = _TOTAL.unpack(stored.ljust(LEDGER_BYTES, b"\0"))
            if stored:
                os.pwrite(fd, bytes(LEDGER_BYTES), 0)
            if self.used != ~complement or self.used < 0:
                self._count()
            yield
            if self.used > 0:
                with contextlib.suppress(OSError):  # on a full disk it stays blank
                    os.pwrite(fd, _TOTAL.pack(self.used, ~self.used), 0)

    def size_of(self, name: str) -> int:
        """Return the size of the file with this name, or 0 if it is missing or is no entry."""
        try:
            size = os.stat(self._folder.path(name)).st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0
        return size if self._is_entry(name) else 0

    def drop(self, name: str) -> bool:
        size = self.size_of(name)
        self.used -= size
        return size > 0 and self._folder.remove(name)

    def evict(self) -> None:
        """Remove the least recently used file, or else list the files again for the next call.

        A file used since the last listing is newer than all that were not, so one listing serves many evictions.
        """
        while self._oldest:
            used_at, name = self._oldest.pop()
            with contextlib.suppress(FileNotFoundError):
                if (status := os.stat(self._folder.path(name))).st_mtime_ns == used_at:
                    self._folder.remove(name)
                    self.used -= status.st_size
                    self.evictions += 1
                    return
        self._oldest = sorted(self._count(), reverse=True)

    def evict_unused(self, since: int) -> bool:
        """Remove the least recently used file. Returns False if all have been used since ``since``, in nanoseconds."""
        if not self._oldest:
            self._oldest = sorted(self._count(), reverse=True)
        while self._oldest and self._oldest[-1][0] < since:
            used_at, name = self._oldest.pop()
            with contextlib.suppress(FileNotFoundError):
                if os.stat(self._folder.path(name)).st_mtime_ns == used_at:
                    return self.drop(name)
        return False

    def _count(self) -> list[tuple[int, str]]:
        """Sets ``used`` from the files. Returns their times and names."""
        self._folder.sweep(all_writers=True)  # those that keep to the bound write only under the lock
        self.used, files = 0, []
        for name, status in self._entries():
            self.used += status.st_size
            files.append((status.st_mtime_ns, name))
        return files
