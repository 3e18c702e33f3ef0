"""Entries in the memory of one process, or on its GPU."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any, NamedTuple

from arraykit.cache.base import STATE_LOCK, CacheStats
from arraykit.cache.bounds import Bound
from arraykit.cache.tensors import FromTorch, Tensor, copy_of, marked, on_device, parts_of, unmarked, with_parts
from arraykit.device import require_cuda
from arraykit.memory import outputs
from arraykit.ops.core.operands import OnDevice


class LocalStore:
    """The entries of an unshared ``DictCache``: a dict of the objects themselves, and counts of hits and misses."""

    def __init__(self) -> None:
        # All are guarded by STATE_LOCK.
        self.entries: dict[Hashable, Any] = {}
        self._hits = self._misses = 0

    def __setitem__(self, key: Hashable, value: Any) -> None:
        with STATE_LOCK:
            self.entries[key] = value

    def get(self, key: Hashable) -> Any:
        with STATE_LOCK:
            if (value := self.entries.get(key)) is None:
                self._misses += 1
            else:
                self._hits += 1
        return value

    def __contains__(self, key: Hashable) -> bool:
        return key in self.entries

    def drop(self, key: Hashable) -> bool:
        with STATE_LOCK:
            return self.entries.pop(key, None) is not None

    def keys(self) -> list[Hashable]:
        with STATE_LOCK:
            return list(self.entries)

    def clear(self) -> None:
        with STATE_LOCK:
            self.entries.clear()

    def stats(self) -> CacheStats:
        with STATE_LOCK:
            return CacheStats(entries=len(self.entries), hits=self._hits, misses=self._misses)


class _Held(NamedTuple):
    tensor: Tensor
    nbytes: int
    ready: Any = None
    """On CUDA, an event that follows the tensor's making."""
    readers: set[tuple[Any, int]] | None = None
    """On CUDA, the streams already declared to the tensor's allocator, each with its thread: one handle is per thread.
    """
    is_torch: bool = False


class TensorStore(LocalStore):
    """The entries of an unshared ``TensorDictCache``: copies on one device, within a bound. ``get`` makes no copy."""

    entries: OrderedDict[Hashable, _Held]  # the next to be evicted is first

    def __init__(self, device: str, bound: Bound) -> None:
        super().__init__()
        self.entries = OrderedDict()
        self._device, self._bound, self._evicts = device, bound, bound.evicts
        self.used = self._evictions = self._declined = 0  # guarded by STATE_LOCK

    def __reduce__(self) -> tuple[Any, ...]:
        with STATE_LOCK:
            entries = list(self.entries.items())
        tensors = ((key, marked(on_device(_lent(held), "cpu"), held.is_torch)) for key, held in entries)
        return TensorStore, (self._device, self._bound), None, None, tensors

    def __setitem__(self, key: Hashable, stored: Tensor | FromTorch) -> None:
        tensor, is_torch = unmarked(stored)
        # Room is made before the copy, which it may spare, and again after it, as other threads ran meanwhile.
        is_unbounded = self._bound.max_bytes is None
        if is_unbounded or self._make_room(key, tensor.nbytes):
            held = _hold_on_host(tensor) if self._device == "cpu" else _hold_on_cuda(tensor, self._device)
            with STATE_LOCK:
                self.drop(key)
                if is_unbounded or self._make_room(key, held.nbytes):
                    self.entries[key] = held._replace(is_torch=True) if is_torch else held
                    self.used += held.nbytes

    def get(self, key: Hashable) -> Tensor | FromTorch | None:
        with STATE_LOCK:
            if (held := self.entries.get(key)) is None:
                self._misses += 1
                return None
            self._hits += 1
            if self._evicts:
                self.entries.move_to_end(key)
        return marked(_lent(held), held.is_torch)

    def peek(self, key: Hashable) -> Tensor | FromTorch | None:
        """As ``get``, but it does not count as a use."""
        held = self.entries.get(key)
        return held and marked(_lent(held), held.is_torch)

    def drop(self, key: Hashable) -> bool:
        with STATE_LOCK:
            if (held := self.entries.get(key)) is not None:
                del self.entries[key]  # not pop(): Ctrl-C is raised after calls, and would leave the bytes counted
                self.used -= held.nbytes
        return held is not None

    def evict(self) -> None:
        self.drop(next(iter(self.entries)))
        self._evictions += 1

    def clear(self) -> None:
        with STATE_LOCK:
            entries, self.entries, self.used = self.entries, OrderedDict(), 0
        entries.clear()  # outside the lock: there may be much to free

    def stats(self) -> CacheStats:
        with STATE_LOCK:
            return CacheStats(
                entries=len(self.entries), nbytes=self.used, max_bytes=self._bound.max_bytes,
                hits=self._hits, misses=self._misses, evictions=self._evictions, declined=self._declined,
            )  # fmt: skip

    def _make_room(self, key: Hashable, nbytes: int) -> bool:
        with STATE_LOCK:
            fits = self._bound.make_room(self, key, nbytes)
            self._declined += not fits
        return fits


def _hold_on_host(tensor: Tensor) -> _Held:
    """Make a read-only copy. It is not from the pool, which would keep the memory after ``clear()``."""
    copies, nbytes = [], 0
    for part in parts_of(on_device(tensor, "cpu")):
        copies.append(copy := part.copy())
        copy.setflags(write=False)
        nbytes += copy.nbytes
    return _Held(with_parts(tensor, copies), nbytes)


def _hold_on_cuda(tensor: Tensor, device: str) -> _Held:
    moved = on_device(tensor, device)
    parts = parts_of(moved)
    if parts[0] is tensor:  # a packed tensor needs no copy, since it never changes
        moved = copy_of(tensor)
    from arraykit.memory.handover.ordering import event_after  # which imports CuPy

    with OnDevice(parts[0]):
        ready = event_after(require_cuda().cuda.get_current_stream().ptr)
    return _Held(moved, tensor.nbytes, ready, set())


def _lent(held: _Held) -> Tensor:
    """Return the tensor, ready for the current stream. If it is evicted, its memory is not reused under that stream."""
    if held.readers is not None:
        parts = parts_of(held.tensor)
        with OnDevice(parts[0]):
            stream = require_cuda().cuda.get_current_stream()
            stream.wait_event(held.ready)
            if (reader := (stream, threading.get_ident())) not in held.readers:
                for part in parts:
                    outputs.record_stream(part, stream)
                held.readers.add(reader)
    return held.tensor
