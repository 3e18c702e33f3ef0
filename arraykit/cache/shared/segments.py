"""Memory that processes share, and its lock.

A segment is a ``memfd``: a file in memory with no name in any folder. The kernel frees it when the last process that
has it open ends, however that ends, and the size of ``/dev/shm`` does not limit it. Another process gets at it through
``/proc``, which lets in only the same user.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

PAGE = mmap.PAGESIZE
_MFD_CLOEXEC = 1
_PUNCH_HOLE = 3  # FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE

_libc = ctypes.CDLL(None, use_errno=True)  # Python has no fallocate, and many builds of it no memfd_create


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class _Holder(NamedTuple):
    pid: int
    fd: int


class Segment:
    """One file in shared memory, which is open until this object is collected.

    A pickle refers to the same memory, and loads while the process that made or pickled the segment still has it.
    """

    def __init__(self) -> None:
        name = f"arraykit-cache-{secrets.token_hex(8)}"
        fd = _checked(_libc.memfd_create(name.encode(), _MFD_CLOEXEC))
        self._adopt(fd, name, _Holder(os.getpid(), fd))
        os.fchmod(fd, 0o600)

    def _adopt(self, fd: int, name: str, maker: _Holder) -> None:
        self.fd, self._name, self._maker = fd, name, maker
        weakref.finalize(self, os.close, fd).atexit = False

    def __getstate__(self) -> tuple[str, _Holder, _Holder]:
        return self._name, self._maker, _Holder(os.getpid(), self.fd)

    def __setstate__(self, state: tuple[str, _Holder, _Holder]) -> None:
        name, maker, pickler = state
        for pid, fd in (pickler, maker):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
                link = f"/proc/{pid}/fd/{fd}"
                if name in os.readlink(link):  # both numbers may have been given out again
                    self._adopt(os.open(link, os.O_RDWR), name, maker)
                    return
        raise RuntimeError(
            f"the shared cache of process {maker.pid} is gone, or is another user's or another machine's: keep a "
            "reference to it there until its workers have started, or use a TensorFileCache, which lasts"
        )

    def release(self, start: int, stop: int) -> int:
        """Gives back the whole pages in a range, which then read as zeros. Returns their bytes."""
        first, last = -(-start // PAGE) * PAGE, stop // PAGE * PAGE
        if first >= last:
            return 0
        _checked(_libc.fallocate64(self.fd, _PUNCH_HOLE, ctypes.c_int64(first), ctypes.c_int64(last - first)))
        return last - first


class SegmentLock:
    """Excludes other threads and processes. It is the kernel's ``flock``, so a process that dies lets go of it."""

    def __init__(self, segment: Segment) -> None:
        self._segment = segment
        self._open()
        _locks.add(self)

    def _open(self) -> None:
        """Open the segment again: ``flock`` belongs to one opening of a file, so each process needs its own."""
        self._threads = threading.Lock()
        self._fd = os.open(f"/proc/self/fd/{self._segment.fd}", os.O_RDWR)
        self._close = weakref.finalize(self, os.close, self._fd)
        self._close.atexit = False

    def reopen(self) -> None:
        self._close()
        self._open()

    def run(self, action: Callable[..., T], *arguments: Any) -> T:
        """Call ``action`` under the lock.

        A context manager would have a moment in which Ctrl-C leaves the lock held.
        """
        with self._threads:
            try:
                fcntl.flock(self._fd, fcntl.LOCK_EX)
                return action(*arguments)
            finally:
                fcntl.flock(self._fd, fcntl.LOCK_UN)


_locks: weakref.WeakSet[SegmentLock] = weakref.WeakSet()


def _in_child() -> None:
    for lock in list(_locks):
        lock.reopen()


os.register_at_fork(after_in_child=_in_child)
