"""``TensorPool``: the public face of an arena."""

import numbers
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

from arraykit.device import Array, cuda_available, require_cuda, resolve
from arraykit.memory.core.library import hold_of
from arraykit.memory.core.records import Block
from arraykit.memory.handover import loans
from arraykit.memory.host.resource import pageable_resource
from arraykit.memory.limits import Limit, parse_limit
from arraykit.memory.policy.arena import Arena
from arraykit.memory.reports import LiveBlock, PoolStats
from arraykit.memory.resource import Resource, count, flag

_BACKINGS = ("auto", "pages", "malloc")


def pool_device(device: str) -> str:
    """``"cpu"``, ``"pinned"``, ``"cuda"`` (every device) or ``"cuda:N"``."""
    if device == "auto":
        return "cuda" if cuda_available() else "cpu"
    if device in ("pinned", "cuda"):
        require_cuda()
        return device
    if device != "cpu" and not str(device).startswith("cuda:"):
        raise ValueError(f'device must be "cpu", "pinned", "cuda", "cuda:N" or "auto", got {device!r}')
    return resolve(device)


@contextmanager
def _handed_back(arena: Arena) -> Iterator[list[Block]]:
    """The blocks whose arrays are dead, but which another library may still be using. They count as idle."""
    with loans.kept() as kept:
        holders = {id(loan.memory): loan.memory for loan in kept if type(loan.memory) in arena.core.holder_types}
        blocks = [hold_of(holder).block for holder in holders.values()]
        yield [block for block in blocks if block and block.extent.arena == arena.state]


def _stats(arena: Arena) -> PoolStats:
    state = arena.state
    with _handed_back(arena) as dead:
        used = state.used - sum(block.size for block in dead)
        spilled = state.spilled - sum(block.size for block in dead if block.extent.spilled)
    return PoolStats(
        used_bytes=used,
        free_bytes=state.total - (used - spilled),
        total_bytes=state.total,
        peak_used_bytes=state.peak_used,
        peak_total_bytes=arena.extents.peak,
        limit=state.limit,
        alloc_count=state.requests,
        hit_count=arena.hits(),
        n_free_blocks=arena.idle_runs(),
        spilled_bytes=spilled,
        peak_spilled_bytes=state.peak_spilled,
        graph_bytes=arena.graph_bytes(),
    )


def _live_blocks(arena: Arena) -> list[LiveBlock]:
    with _handed_back(arena) as dead:
        addresses = {block.address for block in dead}
        return [block for block in arena.live_blocks() if block.address not in addresses]


class TensorPool:
    """An allocator that keeps freed memory for the next request. Making one allocates nothing.

    Args:
        device: ``"cpu"``, ``"pinned"``, ``"cuda:N"``, ``"auto"``, or ``"cuda"``, which serves every
            device, and allocates on and reports about the current one.
        limit: the most to reserve, on each device: bytes, or a text such as ``"2GiB"`` or ``"80%"``.
        slack: the share over peak live memory beyond which a stream borrows another's memory, and so
            queues behind it. Host memory is one range, whatever the slack.
        backing: ``"pages"`` maps memory into an address range, and can give it back from between live
            blocks. ``"malloc"`` takes whole segments, as IPC and RDMA need. ``"auto"`` prefers pages.
        spill: for a CUDA pool, whether blocks come from managed memory once the limit is reached or the
            device is full. A job that is too large then slows down, and does not fail.

    Every method may be called from any thread. Arrays may outlive the pool.
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        limit: int | str | None = None,
        slack: float = 0.1,
        backing: str = "auto",
        spill: bool = False,
    ) -> None:
        if not isinstance(slack, numbers.Real) or not slack >= 0:
            raise ValueError(f"slack must be a number from 0 up, such as 0.1, got {slack!r}")
        if backing not in _BACKINGS:
            raise ValueError(f'backing must be "auto", "pages" or "malloc", got {backing!r}')
        options = parse_limit(limit), float(slack), backing
        device = pool_device(device)
        if flag(spill, "spill") and not device.startswith("cuda"):
            raise ValueError(f'spill=True needs a "cuda" pool, and this one is "{device}": leave it out')
        self._resource: Resource
        if device == "cpu":
            self._resource = pageable_resource(*options)
        elif device == "pinned":
            from arraykit.memory.cuda.pinned_resource import PinnedResource

            self._resource = PinnedResource(*options)
        else:
            from arraykit.memory.cuda.resource import CudaResource

            self._resource = CudaResource(*options, spill)
        self._bind(device)
        if backing == "pages":
            self._resource.arena(self._index)  # a device that has none says so now

    def _bind(self, device: str) -> None:
        self._device = device
        self._index = int(device[5:]) if device.startswith("cuda:") else None
        self._malloc = self._resource.malloc_for(self._index)

    @property
    def device(self) -> str:
        """``"cpu"``, ``"pinned"``, ``"cuda"`` or ``"cuda:N"``."""
        return self._device

    # Allocating

    @property
    def malloc(self) -> Callable[[int], Any]:
        """``malloc(nbytes)``, for CuPy's ``set_allocator`` or, if pinned, ``set_pinned_memory_allocator``.

        Device memory may be used at once on CuPy's current stream.
        """
        return MethodType(self._malloc, self)  # so that CuPy calls the hot path with no frame in between

    @contextmanager
    def installed(self) -> Iterator["TensorPool"]:
        """Makes this CuPy's allocator, for every thread, and then restores the one before."""
        before = self._resource.swap_allocator(self.malloc)
        try:
            yield self
        finally:
            self._resource.swap_allocator(before)

    def alloc(self, capacity: int, dtype: Any) -> Array:
        """An uninitialised array of shape ``(capacity,)``."""
        return self._resource.empty((count(capacity, "capacity"),), dtype, self._index)

    def empty(self, shape: Any, dtype: Any) -> Array:
        """An uninitialised C-ordered array, at least 64-byte aligned, freed when its last view dies."""
        return self._resource.empty(shape, dtype, self._index)

    def zeros(self, shape: Any, dtype: Any) -> Array:
        """As ``empty``, cleared; on a device, by the current stream."""
        array = self.empty(shape, dtype)
        self._resource.clear(array)
        return array

    def add(self, array: Array) -> None:
        """Donates a foreign buffer, which becomes idle when its last reference dies. Views stay valid."""
        if offer := self._resource.donation(array, self._index):
            arena, donation = offer
            arena.offer(donation)

    def auto_return(self, array: Array) -> "AutoReturn":
        """A guard that yields the array, and adds it on exit unless its ``take()`` was called."""
        self._resource.donation(array, self._index)  # a bad array fails here, before the work and not after it
        return AutoReturn(self, array)

    def record_stream(self, array: Array, stream: Any) -> None:
        """Declares that ``stream`` uses the array, so that its memory is not reused under that work.

        It covers what is queued on the stream until the array's last view dies.
        """
        self._resource.record_stream(array, stream)

    # Giving back

    def free_all_blocks(self, stream: Any = None) -> None:
        """Gives back idle memory, or only what ``stream`` last used. Waits for the work that used it."""
        work_queue = None if stream is None else self._resource.work_queue(stream, self._index)
        if self._device != "cpu":
            loans.release()
        self._settled().trim(last_used_by=work_queue)

    def release_graph(self, graph: Any = None) -> None:
        """Takes back the memory kept for a ``cupy.cuda.Graph``, or for all, which must not be launched again.

        Waits for the device. A graph that is dropped gives its memory back without this call.
        """
        if graph is not None and not isinstance(getattr(graph, "graph", None), int):
            raise TypeError(f"graph must be what Stream.end_capture() returned, got {graph!r}")
        self._resource.release_graph(None if graph is None else graph.graph)

    def set_limit(self, size: int | str | None = None, fraction: float | None = None) -> None:
        """Limits this device to ``size`` bytes or a ``fraction`` of it. Neither, or 0, means no limit."""
        if fraction is None:
            limit = parse_limit(size, "size")
        elif size is not None:
            raise ValueError(f"give size or fraction, not both; got size={size!r} and fraction={fraction!r}")
        elif isinstance(fraction, numbers.Real) and 0 <= fraction <= 1:
            limit = Limit(fraction=float(fraction))
        else:
            raise ValueError(f"fraction must be from 0 to 1, got {fraction!r}")
        self._resource.set_limit(limit, self._index)

    # Reporting

    def get_limit(self) -> int:
        """In bytes, or 0 if there is none."""
        return self._resource.arena(self._index).extents.limit

    def used_bytes(self) -> int:
        """The bytes in live blocks, those that have spilled included."""
        self._resource.tidy(self._index)
        arena = self._resource.arena(self._index)
        if not (loans.dead or loans.holds()):  # programs ask at every step
            return arena.state.used
        with _handed_back(arena) as dead:
            return arena.state.used - sum(block.size for block in dead)

    def spilled_bytes(self) -> int:
        """The bytes in live blocks that are in managed memory."""
        arena = self._resource.arena(self._index)
        with _handed_back(arena) as dead:
            return arena.state.spilled - sum(block.size for block in dead if block.extent.spilled)

    def free_bytes(self) -> int:
        """The bytes that are reserved and in no live block."""
        arena = self._settled()
        return arena.read(lambda: arena.state.total - self.used_bytes() + self.spilled_bytes())

    def total_bytes(self) -> int:
        """The bytes that are reserved. Managed memory is not counted."""
        return self._settled().state.total

    def n_free_blocks(self) -> int:
        """How many separate stretches of memory are idle."""
        arena = self._settled()
        return arena.read(arena.idle_runs)

    def is_empty(self) -> bool:
        """Whether nothing is idle."""
        return not self.n_free_blocks()

    def alloc_count(self) -> int:
        """How many requests were served. Those for no bytes do not count."""
        return self._resource.arena(self._index).state.requests

    def hit_count(self) -> int:
        """How many requests were served without new memory."""
        return self._resource.arena(self._index).hits()

    def stats(self) -> PoolStats:
        """All of the figures, at one moment."""
        arena = self._settled()
        return arena.read(_stats, arena)

    def reset_peaks(self) -> None:
        """Starts the peaks of ``stats`` again from the present figures. It changes nothing of how blocks are placed."""
        arena = self._settled()
        arena.read(arena.reset_peaks)

    def snapshot(self) -> list[LiveBlock]:
        """The live blocks, largest first."""
        arena = self._settled()
        return arena.read(_live_blocks, arena)

    def record_origins(self, enabled: bool = True) -> None:
        """Notes the code that makes each block, for ``snapshot`` and for errors. Switched off, it forgets."""
        self._resource.observers.note_origins(bool(enabled))

    @contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Writes each request made meanwhile, and its free, as CSV; gzipped if the name ends in ``.gz``."""
        with self._resource.observers.tracing(path):
            yield

    def _settled(self) -> Arena:
        """This device's arena, once it has taken back all that it can without waiting for other libraries."""
        self._resource.tidy(self._index)
        arena = self._resource.arena(self._index)
        arena.settle()
        return arena

    def __len__(self) -> int:
        return self.n_free_blocks()

    def __bool__(self) -> bool:
        """True even with nothing idle, so that ``pool or default`` means what it says."""
        return True

    def __reduce__(self) -> Any:
        raise TypeError("only a default pool can be pickled or copied: for any other, make one in each process")

    def __repr__(self) -> str:
        return f"TensorPool({self._device!r})"


def resource_of(pool: TensorPool) -> Resource:
    """For the rest of this package, which needs more of a pool than its users do."""
    return pool._resource


class AutoReturn:
    """The guard of ``TensorPool.auto_return``."""

    def __init__(self, pool: TensorPool, array: Array) -> None:
        self._pool = pool
        self._array = array

    def take(self) -> Array:
        """The array, which will not be added after all."""
        array, self._array = self._held(), None
        return array

    def __enter__(self) -> Array:
        return self._held()

    def __exit__(self, *exception: object) -> None:
        if self._array is not None:
            self._pool.add(self.take())

    def _held(self) -> Array:
        if self._array is None:
            raise RuntimeError("this guard's array was already taken or returned: call auto_return again")
        return self._array
