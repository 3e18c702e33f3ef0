"""Host copies of arrays, each kept until its original changes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.locks import new_lock
from arraykit.memory.handover import loans
from arraykit.variables.cells import Cell, locked
from arraykit.variables.cloning.contents import Contents, Opaque, device_of_leaf
from arraykit.variables.values.fingerprints import Fingerprints
from arraykit.variables.values.intake import bridge, is_torch
from arraykit.variables.values.transfers import copy_of, cuda, on_cuda, ordered_with_others


class _Snapshot:
    """The host copy of one array, which all clones share. A refresh makes a new one, so earlier clones keep theirs."""

    def __init__(self, original: Any, stamp: object, fingerprint: bytes | None, array: np.ndarray) -> None:
        self.fingerprint = fingerprint  # of the values, if they could be written behind our back when they were copied
        self.original = original  # kept, so that its id stays its own
        self.view = array.view()
        self.view.flags.writeable = False
        self._stamp, self._array = stamp, array
        self._lock = new_lock()
        self._watched: Any = None  # guarded by _lock

    def is_fresh(self, stamp: object) -> bool:
        """Whether the original has the same stamp, and no clone has written here: torch has no read-only tensors."""
        return stamp == self._stamp and not (self._watched and self._watched.was_written())

    def stand_in(self, leaf: Any) -> Any:
        if isinstance(leaf, Cell):
            cell = Cell(self.view, leaf.traits, frozen=True)
            cell.lender = self._tensor
            return cell
        return bridge().in_place_of(leaf, self._tensor(), requires_grad=False) if is_torch(leaf) else self.view

    def _tensor(self) -> Any:
        with self._lock:
            self._watched = self._watched or bridge().WatchedTensor(self._array)
            return self._watched.tensor()


class HostCopies(Opaque):
    """The CPU copy of a ``WithCpuCopy``, whose lock guards it."""

    def __init__(self) -> None:
        self._snapshots: dict[int, _Snapshot] = {}  # by the original's id

    def is_empty(self) -> bool:
        return not self._snapshots

    def invalidate(self) -> None:
        self._snapshots = {}

    def stand_ins(self, contents: Contents, *, of_host_arrays: bool) -> dict[int, Any]:
        """Return, by the id of each leaf to be copied, an object of its type with its present values on the host."""
        leaves = [leaf for leaf in contents.leaves if of_host_arrays or device_of_leaf(leaf) != "cpu"]
        with reading(leaves) as cells:
            # A variable, its array and its tensor may all be held, and are copied once.
            owners = {id(held): cell for cell in cells for held in cell.holds()}
            originals = [owners.get(id(leaf), leaf) for leaf in leaves]
            self._refresh({id(original): original for original in originals}, contents.buffers)
        return {
            id(leaf): self._snapshots[id(original)].stand_in(leaf)
            for leaf, original in zip(leaves, originals, strict=True)
        }

    def _refresh(self, originals: dict[int, Any], buffers: set[int]) -> None:
        # Stamps come before values, so a write that races with the copy is noticed by the next refresh.
        stamps = {key: object() if key in buffers else _stamp(original) for key, original in originals.items()}
        self._snapshots = {
            key: snapshot
            for key, snapshot in self._snapshots.items()
            if key in stamps and snapshot.is_fresh(stamps[key])
        }
        exposed = [key for key, original in originals.items() if _is_exposed(original)]
        stale = [key for key in originals if key not in self._snapshots]
        needed = list(dict.fromkeys([*exposed, *stale]))
        arrays = {key: array_of(originals[key]) for key in needed}
        # One wait brings the fingerprints and what is known to be stale. A second brings what they show to be.
        pending = Fingerprints([arrays[key] for key in exposed])
        copies = _host_copies([*(arrays[key] for key in stale), *pending.on_devices])
        fingerprints = dict(zip(exposed, pending.finish(copies[len(stale) :]), strict=True))
        kept = self._snapshots
        changed = [key for key in exposed if key in kept and kept[key].fingerprint != fingerprints[key]]
        copies[len(stale) :] = _host_copies([arrays[key] for key in changed])
        for key, values in zip([*stale, *changed], copies, strict=True):
            self._snapshots[key] = _Snapshot(originals[key], stamps[key], fingerprints.get(key), values)


@contextlib.contextmanager
def reading(leaves: list[Any]) -> Iterator[list[Cell]]:
    """Makes the leaves' present values ready for the current stream, whichever stream wrote them. Yields the cells."""
    cells = [leaf for leaf in leaves if isinstance(leaf, Cell)]
    others = {device_of_leaf(leaf): leaf for leaf in leaves if not isinstance(leaf, Cell)}  # one stands for its device
    others.pop("cpu", None)
    with locked(cells), ordered_with_others(map(array_of, others.values())):
        yield cells


def _host_copies(arrays: list[Array]) -> list[np.ndarray]:
    remote = [array for array in arrays if on_cuda(array)]
    downloads = cuda().download(remote) if remote else []
    for pinned in downloads:
        loans.lend(pinned)  # a clone may be uploaded without waiting
    in_order = iter(downloads)
    return [next(in_order) if on_cuda(array) else copy_of(array, "cpu") for array in arrays]


def _stamp(leaf: Any) -> object:
    if isinstance(leaf, Cell):
        return leaf.stamp()
    return bridge().stamp(leaf) if is_torch(leaf) else (leaf.shape, leaf.dtype)


def _is_exposed(leaf: Any) -> bool:
    """Whether the leaf can be written with no change of its stamp: through an array, or a tensor's ``data``."""
    return not isinstance(leaf, Cell) or leaf.is_shared


def array_of(leaf: Any) -> Array:
    """The values of a cell, a torch tensor or an array. Call it within ``reading``."""
    if isinstance(leaf, Cell):
        return leaf.read()
    return bridge().array_of(leaf, "WithCpuCopy: each tensor") if is_torch(leaf) else leaf
