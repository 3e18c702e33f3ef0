"""The state behind a ``Variable``: its present array, its torch tensor, and the stream that last worked on it."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from arraykit.device import Array, device_of
from arraykit.locks import new_rlock
from arraykit.memory import outputs
from arraykit.memory.handover import loans
from arraykit.variables.values.dtypes import DIFFERENTIABLE
from arraykit.variables.values.intake import bridge, can_share, is_torch
from arraykit.variables.values.transfers import Values, copy_of, cuda, on_cuda, ordered_with_others, write


@dataclasses.dataclass(frozen=True)
class Traits:
    """What was fixed about a variable when it was made."""

    name: str
    """The variable's first name. With ``seed``, it decides the random values."""
    seed: int
    learns: bool
    """Whether it is trainable, while its dtype allows that."""
    group: int = 0
    persistent: bool = True
    """False for a module's buffer that is no part of its state dict."""


class Cell:
    """One variable, however many names it has.

    Call ``read``, ``claim``, ``write`` and ``stamp``, and ``replace`` it, only within ``locked``.
    """

    def __init__(self, array: Array, traits: Traits, *, link: Any = None, frozen: bool = False) -> None:
        self.lock = new_rlock()
        self.traits = traits
        self.link = link
        """The ``SharedTensor``, once torch shares the memory. From then on that tensor says whether it is frozen."""
        self.lender: Callable[[], Any] | None = None
        """If the array is a read-only view of a CPU copy, a function that gives a torch tensor over it."""
        self.exposed = False
        """Whether users have been given this memory, so that they may write to it without the cell's knowing."""
        self._array = array
        self._frozen = frozen
        self._version = 0
        self._queue = cuda().current_queue(array) if on_cuda(array) else None  # the last to be given work on it

    # Looking

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    @property
    def device(self) -> str:
        return device_of(self._array)

    @property
    def trainable(self) -> bool:
        return self.traits.learns and self.dtype in DIFFERENTIABLE

    @property
    def requires_grad(self) -> bool:
        return self.trainable and (not self._frozen if self.link is None else self.link.tensor.requires_grad)

    def check(self) -> None:
        """Raises if torch has taken its tensor off this memory."""
        if self.link is None or self.link.is_intact():
            return
        with self.lock:  # another thread may have been half way through a cast
            if self.link.is_intact():
                return
            if (tensor := self.link.successor()) is None:
                raise RuntimeError(
                    f"variable {self.traits.name!r} no longer shares memory with its torch tensor, which was cast, "
                    "moved or replaced behind the store's back: cast and move through the store, write in place, "
                    "or call VarStore.from_module again"
                )
            self._array = bridge().array_of(tensor, f"buffer {self.traits.name!r}")
            self.link = bridge().SharedTensor(tensor, self.link.homes)
            self._version += 1

    @property
    def array(self) -> Array:
        self.check()
        return self._array

    def holds(self) -> list[Any]:
        """Return the objects through which others may hold these values: the array, and any torch tensor."""
        return [self.array] if self.link is None else [self.array, self.link.tensor]

    def stamp(self) -> object:
        """Return a token that equals an earlier one, which the caller has kept, if no write is known of since."""
        self.check()
        if self.link is None:
            return self._version
        # Torch's batch_norm, for one, updates running statistics without counting the write.
        return (self._version, bridge().stamp(self.link.tensor)) if self.traits.learns else object()

    @property
    def is_shared(self) -> bool:
        """Whether others can reach the memory, and so may use it at any time and on any stream."""
        return self.exposed or self.link is not None

    # Using the values

    def expose(self) -> Array:
        """The array, for a user: ready for the current stream, and from now on open to work that we do not see."""
        with self.lock:
            array = self.read()
            self.exposed = True
            if on_cuda(array):
                loans.lend(array)
            return array

    def read(self) -> Array:
        """Return the array, ready for the current stream. Use ``claim`` unless the host will wait for the work."""
        array = self.array
        if self._queue is not None:
            cuda().follow([self._queue], array)
        return array

    def claim(self) -> Array:
        """As ``read``, and also make later work, and the memory's next owner, wait for the current stream."""
        array = self.read()
        if self._queue is not None and (queue := cuda().current_queue(array)) != self._queue:
            outputs.record_stream(array, queue.stream)
            self._queue = queue
        return array

    def write(self, source: Values) -> None:
        if self.lender is not None:  # other clones share that memory
            replace({self: copy_of(self.array, "cpu")})
        array = self.claim()
        try:
            write(array, source)
        finally:
            self.note_write()

    def note_write(self) -> None:
        """Tells CPU copies and autograd that the values have changed."""
        self._version += 1
        if self.link is not None:
            self.link.note_write()

    def take(self, array: Array, tensor: Any) -> None:
        """Switch to a new array, and to the torch storage over it. This is the step of ``replace`` that cannot fail."""
        if self.trainable:
            self._frozen = not self.requires_grad
        self._array, self.lender, self.exposed = array, None, False
        self._queue = cuda().current_queue(array) if on_cuda(array) else None
        self._version += 1
        if self.link is not None:
            self.link.repoint(tensor, self.trainable and not self._frozen)

    # Torch

    def tensor(self) -> Any:
        if self.link is None:
            with self.lock:
                if self.link is None:
                    storage = bridge().as_tensor(self.read()) if self.lender is None else self.lender()
                    self.link = bridge().SharedTensor(bridge().as_parameter(storage, self.requires_grad))
        self.check()
        return self.link.tensor

    def set_frozen(self, frozen: bool) -> None:
        with self.lock:
            self._frozen = frozen
            if self.link is not None and self.trainable:
                self.link.set_requires_grad(not frozen)

    def clear_grad(self) -> None:
        if self.link is not None:
            self.link.tensor.grad = None

    # Copying. A torch tensor carries the values if there is one, so that a module copied along shares them again.

    def __getstate__(self) -> tuple[Any, ...]:
        with locked([self]):
            array = self.read()
            values, homes = (array, []) if self.link is None else (self.link.tensor, self.link.homes)
            return values, homes, self.traits, self._frozen

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        values, homes, traits, frozen = state
        link = None
        if is_torch(values):
            values, link = bridge().array_of(values, repr(traits.name)), bridge().SharedTensor(values, homes)
        elif not can_share(values, device_of(values)):
            values = copy_of(values, device_of(values))
        Cell.__init__(self, values, traits, link=link, frozen=frozen)
        self.exposed = True  # whatever was copied along may hold the array too

    def __deepcopy__(self, memo: dict[int, Any]) -> "Cell":
        duplicate = object.__new__(Cell)
        with locked([self]):
            if self.link is None and id(self._array) not in memo:
                memo[id(self._array)] = copy_of(self.claim(), self.device)  # from the pool
            duplicate.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return duplicate


@contextlib.contextmanager
def locked(cells: Iterable[Cell]) -> Iterator[None]:
    """Lock the cells, in the one order that every thread uses, and ``check`` each.

    On CUDA, the work within the ``with`` block is also ordered with what other libraries do to the shared cells.
    """
    ordered = sorted(set(cells), key=id)
    with contextlib.ExitStack() as stack:
        for cell in ordered:
            stack.enter_context(cell.lock)
            cell.check()
        stack.enter_context(ordered_with_others(cell.array for cell in ordered if cell.is_shared))
        yield


def replace(arrays: Mapping[Cell, Array]) -> None:
    """Give each cell its new array. If torch cannot take one of the arrays, no cell is changed."""
    tensors = [None if cell.link is None else cell.link.storage_for(array) for cell, array in arrays.items()]
    for (cell, array), tensor in zip(arrays.items(), tensors, strict=True):
        cell.take(array, tensor)
