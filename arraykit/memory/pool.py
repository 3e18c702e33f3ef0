"""``TensorPool``, the allocator that users hold. It checks their arguments, and leaves the work to a ``Resource``."""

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
    """Check a pool's device, and return it as ``"cpu"``, ``"pinned"``, ``"cuda"`` (every device) or ``"cuda:N"``."""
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
    """Yield the blocks whose arrays are dead, but which another library may still be using. They count as idle."""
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

    A pool gives NumPy arrays on the host and CuPy arrays on a GPU. An array's memory, its *block*, returns to the pool
    when its last view dies, and is then *idle*. Live and idle memory together are *reserved*. Every method may be
    called from any thread, and arrays may outlive the pool.

    Args:
        device: ``"cpu"``, ``"pinned"`` (page-locked host memory), ``"cuda:N"``, or ``"cuda"``, which serves every GPU,
            and allocates on and reports about the current one. ``"auto"`` is ``"cuda"`` if there is a GPU, and
            otherwise ``"cpu"``.
        limit: the most to reserve, on each device: bytes, or a text such as ``"2GiB"`` or ``"80%"``.
        slack: how far reserved memory may exceed peak live memory, as a fraction, before a stream reuses another
            stream's memory and so has to wait for that stream. It has no effect on host memory.
        backing: ``"pages"`` maps memory into an address range, and can give it back from between live blocks.
            ``"malloc"`` takes whole segments, as IPC and RDMA need. ``"auto"`` prefers pages.
        spill: for a CUDA pool, whether blocks come from managed memory once the limit is reached or the device is full.
            A job that is too large then slows down, and does not fail.

    Example::

        pool = ak.TensorPool("cpu", limit="64MiB")
        for step in range(3):
            image = pool.zeros((512, 512), "float32")
            del image
        assert pool.alloc_count() == 3 and pool.hit_count() == 2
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
        """The pool's device: ``"cpu"``, ``"pinned"``, ``"cuda"`` or ``"cuda:N"``."""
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
        """The function ``malloc(nbytes)``, for CuPy's ``set_allocator`` or, if pinned, ``set_pinned_memory_allocator``.

        The device memory that it gives may be used at once on CuPy's current stream. A ``"cpu"`` pool's raises
        ``ValueError``.
        """
        return MethodType(self._malloc, self)  # so that CuPy calls the hot path with no frame in between

    @contextmanager
    def installed(self) -> Iterator["TensorPool"]:
        """Make this pool CuPy's allocator, for every thread, until the ``with`` block ends.

        The pool must be a CUDA or a pinned one.

        Example::

            with ak.TensorPool("cuda").installed() as pool:
                x = cupy.ones(1024, "float32")
            assert pool.used_bytes() == x.nbytes
        """
        before = self._resource.swap_allocator(self.malloc)
        try:
            yield self
        finally:
            self._resource.swap_allocator(before)

    def alloc(self, capacity: int, dtype: Any) -> Array:
        """Return an uninitialised array of shape ``(capacity,)`` and this dtype, as ``empty`` does."""
        return self._resource.empty((count(capacity, "capacity"),), dtype, self._index)

    def empty(self, shape: Any, dtype: Any) -> Array:
        """Allocate an uninitialised array.

        Args:
            shape: an integer, or a sequence of integers.
            dtype: a NumPy dtype or its name. It may not hold Python objects.

        Returns:
            A C-ordered NumPy or CuPy array, at least 64-byte aligned. Its memory returns to the pool when its last view
            dies.

        Raises:
            MemoryError: the limit is reached or the device is full. The message names the largest live blocks.
        """
        return self._resource.empty(shape, dtype, self._index)

    def zeros(self, shape: Any, dtype: Any) -> Array:
        """Return an array as ``empty`` does, filled with zeros. On a GPU the current stream fills it."""
        array = self.empty(shape, dtype)
        self._resource.clear(array)
        return array

    def add(self, array: Array) -> None:
        """Donate the memory of an array that the pool did not allocate.

        The memory becomes idle only when the last reference to it dies, so the array and its views stay valid.

        Args:
            array: a contiguous array on the pool's device that owns its data. An array from any pool is ignored.

        Example::

            pool = ak.TensorPool("cpu")
            pool.add(np.empty(1 << 20, "uint8"))
            reused = pool.empty(1000, "float32")
            assert pool.hit_count() == 1
        """
        if offer := self._resource.donation(array, self._index):
            arena, donation = offer
            arena.offer(donation)

    def auto_return(self, array: Array) -> "AutoReturn":
        """Return a context manager that yields ``array``, and calls ``add(array)`` on exit.

        The context manager's ``take()`` cancels the donation, and returns the array.

        Example::

            pool = ak.TensorPool("cpu")
            with pool.auto_return(np.ones(1 << 16)) as scratch:
                total = scratch.sum()
            del scratch
            assert not pool.is_empty()
        """
        self._resource.donation(array, self._index)  # a bad array fails here, before the work and not after it
        return AutoReturn(self, array)

    def record_stream(self, array: Array, stream: Any) -> None:
        """Declare that another stream uses an array, so that its memory is not reused before that stream has finished.

        One call covers all the work that is queued on the stream until the array's last view dies.

        Args:
            array: an array from this pool, which must be a CUDA or a pinned one.
            stream: a CuPy stream, or an object with ``__cuda_stream__``.
        """
        self._resource.record_stream(array, stream)

    # Giving back

    def free_all_blocks(self, stream: Any = None) -> None:
        """Give idle memory back to the system or the driver, after waiting for the work that used it.

        Args:
            stream: for a CUDA pool, release only the memory that this stream last used.
        """
        work_queue = None if stream is None else self._resource.work_queue(stream, self._index)
        if self._device != "cpu":
            loans.release()
        self._settled().trim(last_used_by=work_queue)

    def release_graph(self, graph: Any = None) -> None:
        """Take back the memory that is kept for a captured CUDA graph, which must not be launched again.

        This waits for the device. A graph that is garbage-collected gives its memory back without this call.

        Args:
            graph: a ``cupy.cuda.Graph``, or None for all graphs.
        """
        if graph is not None and not isinstance(getattr(graph, "graph", None), int):
            raise TypeError(f"graph must be what Stream.end_capture() returned, got {graph!r}")
        self._resource.release_graph(None if graph is None else graph.graph)

    def set_limit(self, size: int | str | None = None, fraction: float | None = None) -> None:
        """Limit the memory that is reserved on this device, and release idle memory above the limit.

        With neither argument, or with 0, there is no limit.

        Args:
            size: bytes, or a text such as ``"2GiB"`` or ``"80%"``.
            fraction: in place of ``size``, a fraction of the device's memory, from 0 to 1.
        """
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
        """Return the limit in bytes, or 0 if there is none."""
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
        """Return all of the pool's figures, as one `PoolStats` of the same moment."""
        arena = self._settled()
        return arena.read(_stats, arena)

    def reset_peaks(self) -> None:
        """Start the peaks of ``stats()`` again from the present figures.

        This does not affect where blocks are placed.
        """
        arena = self._settled()
        arena.read(arena.reset_peaks)

    def snapshot(self) -> list[LiveBlock]:
        """Return a `LiveBlock` for each block that is in use, largest first."""
        arena = self._settled()
        return arena.read(_live_blocks, arena)

    def record_origins(self, enabled: bool = True) -> None:
        """Record the lines of code that allocate each later block, for ``snapshot()`` and for out-of-memory errors.

        Allocation is slower meanwhile. ``enabled=False`` stops recording, and forgets the lines.
        """
        self._resource.observers.note_origins(bool(enabled))

    @contextmanager
    def trace(self, path: str | os.PathLike[str]) -> Iterator[None]:
        """Write each allocation that is made within the ``with`` block, and its free, to a CSV file.

        The command ``arraykit trace`` plots that file.

        Args:
            path: the file to write. It is gzipped if the name ends in ``.gz``.

        Example::

            pool = ak.TensorPool("cpu")
            with pool.trace("run.csv"):
                pool.empty(1000, "float32")
        """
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
    """Return a pool's resource, for the rest of this package, which needs more of a pool than its users do."""
    return pool._resource


class AutoReturn:
    """The context manager that ``TensorPool.auto_return`` gives."""

    def __init__(self, pool: TensorPool, array: Array) -> None:
        self._pool = pool
        self._array = array

    def take(self) -> Array:
        """Return the array, and do not donate it on exit."""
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
