"""The default bound of ``fn.cache``, which follows what the machine has to spare."""

import math
import shutil
import time
import weakref

from arraykit import launchers
from arraykit.cache import system_limits
from arraykit.cache.base import STATE_LOCK

_GRANT = 32 << 20  # how much may be added before the machine is looked at again
_RETRY_SECONDS = 5
_MOST_DISK_KEPT = 5 << 30


class Allowance:
    """Decides whether the cache of ``fn.cache`` may grow, which asks ``take`` before each put.

    A subclass overrides ``_spare``. This class always agrees, except for a few seconds after ``refused``.
    """

    def __init__(self) -> None:
        # All are guarded by STATE_LOCK.
        self.used = self._granted = 0
        self._retry_at = 0.0

    def take(self, nbytes: int) -> bool:
        """Return whether ``nbytes`` more may be stored, and if so count them as used."""
        if nbytes > self._granted and time.monotonic() >= self._retry_at:
            if (spare := self._spare()) < nbytes:
                self._retry_at = time.monotonic() + _RETRY_SECONDS * (nbytes < _GRANT)
            self._grant(int(max(min(spare, max(nbytes, _GRANT)), 0)))
        with STATE_LOCK:
            if fits := nbytes <= self._granted:
                self._granted -= nbytes
                self.used += nbytes
        return fits

    def refused(self) -> None:
        """Note that the system had no room for what ``take`` allowed, so that nothing is allowed for a while."""
        with STATE_LOCK:
            self._granted, self._retry_at = 0, time.monotonic() + _RETRY_SECONDS

    def _grant(self, nbytes: int) -> None:
        with STATE_LOCK:
            self._granted = nbytes

    def _spare(self) -> float:
        """Measure how many more bytes the machine can spare now."""
        return math.inf


def _spare_memory(memory: system_limits.Memory) -> int:
    return memory.available - memory.total // 8


class MemoryAllowance(Allowance):
    """Lets all of a process's caches together take at most half of the memory, divided among the machine's ranks.

    They also stop growing while less than an eighth of the memory is available, whoever has the rest.
    """

    def __init__(self) -> None:
        super().__init__()
        with STATE_LOCK:
            _in_memory.add(self)

    def _spare(self) -> int:
        memory = system_limits.memory()
        with STATE_LOCK:
            taken = self.used + sum(other.used + other._granted for other in _in_memory if other is not self)
        ranks = launchers.local_ranks()
        return min(memory.total // 2 // ranks - taken, _spare_memory(memory) // ranks)


_in_memory: weakref.WeakSet[MemoryAllowance] = weakref.WeakSet()


class DiskAllowance(Allowance):
    """Leaves half of the space that was free at first, and at least a twentieth of the disk or 5 GiB, the smaller.

    The free space is measured, so what other ranks and programs write counts too.
    """

    def __init__(self, folder: str) -> None:
        super().__init__()
        self._folder, self._is_in_memory = folder, system_limits.is_in_memory(folder)
        disk = shutil.disk_usage(folder)
        self._kept = max(disk.free // 2, min(disk.total // 20, _MOST_DISK_KEPT))

    def _spare(self) -> float:
        try:
            disk = shutil.disk_usage(self._folder)
        except FileNotFoundError:  # the user has removed it, and the next entry makes it again
            return _GRANT
        spare = disk.free - self._kept if disk.total else math.inf  # some network file systems give no figures
        return min(spare, _spare_memory(system_limits.memory())) if self._is_in_memory else spare
