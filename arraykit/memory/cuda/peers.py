"""Which devices may touch a device's mapped memory.

``cudaDeviceEnablePeerAccess``, which CuPy calls before it reads another device's array, does not cover mapped pages.
Each chunk must be opened to each peer, and the driver's cost grows with the peers. So a peer gets access at its first
use, wherever we are sure to see that in time. Otherwise all get it from the start, since a late grant is a crash.
"""

import weakref
from typing import Protocol

from cupy.cuda import runtime

from arraykit.device import active_devices
from arraykit.launchers import is_one_of_several
from arraykit.locks import new_rlock


class Mapped(Protocol):
    """One device's mapped memory. ``note_use`` calls every registered one when another device comes into use."""

    def open_to(self, devices: set[int]) -> None:
        """Gives these devices access to what is mapped, now and later. The caller holds ``lock``."""


lock = new_rlock()
"""Held while any device's mappings, or the access to them, change."""

_mappings: weakref.WeakSet[Mapped] = weakref.WeakSet()
_used: set[int] = set()
_sees_allocations = False


def note_installed() -> None:
    """Note that a pool is CuPy's allocator for good. CuPy then cannot use a device without asking a pool first."""
    global _sees_allocations
    _sees_allocations = True


def note_use(device: int) -> None:
    """Open all mapped memory to a device that a pool is about to serve, whose kernels may then read any other's."""
    with lock:
        _used.add(device)
        for mapped in list(_mappings):
            mapped.open_to({device})


def register(mapped: Mapped) -> None:
    with lock:
        _mappings.add(mapped)


def wanted() -> set[int]:
    """The devices that need access to memory that is mapped now."""
    if _sees_allocations or is_one_of_several():
        return _used.union(active_devices())
    return set(range(runtime.getDeviceCount()))
