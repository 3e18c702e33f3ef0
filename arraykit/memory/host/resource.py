"""The resource of a "cpu" pool, and the base of a "pinned" pool's: NumPy arrays over an arena's blocks."""

import contextlib
import ctypes
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.memory.core.library import load
from arraykit.memory.host.backing import CAN_DROP_PAGES, HostMemory
from arraykit.memory.limits import Limit
from arraykit.memory.policy import lifetime
from arraykit.memory.policy.arena import Arena
from arraykit.memory.policy.backing import PageBacking, SegmentBacking
from arraykit.memory.policy.donations import Donation
from arraykit.memory.resource import Resource, layout

BLOAT = 1.5
"""Above this multiple of peak use, growth first releases idle memory: nothing tells a process that the host is short.
"""


def lease_of(array: Any) -> Any:
    """Return the lease (the object that holds a block) under an array or its views, or None.

    Its ``owner`` is the resource.
    """
    lease = load().Lease
    while array is not None and type(array) is not lease:
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    return array


def _locate(array: np.ndarray) -> tuple[int, int]:
    return array.ctypes.data, array.nbytes


def _lengthen(array: np.ndarray, nbytes: int) -> None:
    """Lengthen an array by ``realloc``, which mostly leaves the memory where it is."""
    with contextlib.suppress(ValueError, MemoryError):  # NumPy refuses while there is a weak reference to the array
        array.resize(array.size + math.ceil(nbytes / array.itemsize), refcheck=False)


class HostResource(Resource):
    def __init__(
        self, segments: SegmentBacking, pages: PageBacking | None, limit: Limit, slack: float, bloat: float
    ) -> None:
        super().__init__()
        self._arena = arena = Arena(segments, pages, self.observers, slack=slack, bloat=bloat)
        arena.extents.limit = limit.in_bytes(segments)
        self._lease_idle: Callable[[object, int], Any] = arena.core.bind(
            "lease_idle", ctypes.addressof(arena.state), ctypes.addressof(arena.host.record), arena.core.Lease
        )

    def arena(self, device: int | None) -> Arena:
        return self._arena

    def empty(self, shape: Any, dtype: Any, device: int | None = None) -> Array:
        shape, dtype, nbytes = layout(shape, dtype)
        if not nbytes:
            return np.ndarray(shape, dtype, _NOTHING)
        return np.ndarray(shape, dtype, self._lease_idle(self, nbytes) or self._arena.lease(self, nbytes))

    def clear(self, array: Array) -> None:
        ctypes.memset(array.ctypes.data, 0, array.nbytes)

    def is_ours(self, array: Array) -> bool:
        if not isinstance(array, np.ndarray):
            raise TypeError(f"array must be a NumPy array for a pool of host memory, got {type(array)}")
        lease = lease_of(array)
        return lease.owner is self if lease is not None else not array.size

    def donation(self, array: Array, device: int | None) -> tuple[Arena, Donation] | None:
        if self.is_ours(array) or lease_of(array) is not None:
            return None
        if not (array.flags.owndata and array.flags.forc):
            raise ValueError(
                f"array must own its contiguous data, got a view of shape {array.shape}: "
                "add the array that it is a view of"
            )
        if array.dtype.hasobject:
            raise ValueError(f"array must hold no Python objects, got dtype {array.dtype}")
        return self._arena, Donation(array, _locate, (), _lengthen)


def _aligned_nothing() -> np.ndarray:
    spare = np.empty(128, np.uint8)
    return spare[-spare.ctypes.data % 64 :]


_NOTHING = _aligned_nothing()


def pageable_resource(limit: Limit, slack: float, backing: str) -> HostResource:
    if backing == "pages" and not CAN_DROP_PAGES:
        raise ValueError('backing="pages" needs madvise, which this system lacks: use "auto"')
    memory = HostMemory()
    resource = HostResource(memory, memory if CAN_DROP_PAGES and backing != "malloc" else None, limit, slack, BLOAT)
    lifetime.manage(resource.arena(None), resource, uses_driver=False)
    return resource
