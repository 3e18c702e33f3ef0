"""The state that a store and its paths share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.locks import new_rlock
from arraykit.memory import TensorPool
from arraykit.variables.cells import Cell, locked, replace
from arraykit.variables.values.dtypes import FLOAT32, FLOATING, drops_imaginary
from arraykit.variables.values.overflow import overflow
from arraykit.variables.values.transfers import allocate, write
from arraykit.variables.variable import Variable, cell_of


def serves(pool: TensorPool, device: str) -> bool:
    return pool.device in (("cpu", "pinned") if device == "cpu" else ("cuda", device))


class Table:
    """A store's variables by full name, in the order in which they were made.

    A prefix is empty, or starts some names.
    """

    def __init__(self, device: str, seed: int, pool: TensorPool | None) -> None:
        self.seed = seed
        self.pool = pool
        self.lock = new_rlock()  # guards the fields below, and is taken before any cell's
        self.variables: dict[str, Variable] = {}
        self.kinds: dict[str, np.dtype] = {"": FLOAT32}  # of new variables, by prefix
        self._device = device

    @property
    def device(self) -> str:
        """The variables' device, if there are any: another store that shares them may have moved them."""
        with self.lock:
            first = next(iter(self.variables.values()), None)
            return self._device if first is None else cell_of(first).device

    def kind(self, name: str) -> np.dtype:
        with self.lock:
            return self.kinds[max((prefix for prefix in self.kinds if name.startswith(prefix)), key=len)]

    def infer_kind(self) -> None:
        """Make the dtype of the trainable variables the store's kind, if they all have the same."""
        kinds = {cell.dtype for cell in self.cells().values() if cell.trainable}
        if len(kinds) == 1:
            self.kinds[""] = kinds.pop()

    def cells(self, prefix: str = "") -> dict[str, Cell]:
        with self.lock:
            return {name: cell_of(variable) for name, variable in self.variables.items() if name.startswith(prefix)}

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, device: str) -> Array:
        return allocate(shape, dtype, device, self.pool if self.pool and serves(self.pool, device) else None)

    def insert(self, name: str, make: Callable[[], Variable]) -> Variable:
        with self.lock:
            if name in self.variables:
                raise ValueError(f"the store already has a variable {name!r}: choose another name, or use entry")
            variable = self.variables[name] = make()
            return variable

    def cast(self, prefix: str, kind: np.dtype, *, only_floating: bool) -> None:
        with self.lock:
            cells = self.cells(prefix)
            with locked(cells.values()):
                chosen = [cell for cell in cells.values() if cell.dtype in FLOATING or not only_floating]
                for cell in chosen:
                    if drops_imaginary(cell.dtype, kind):
                        raise ValueError(f"set_kind: {kind} would drop the imaginary part of {cell.traits.name!r}")
                    if problem := overflow(cell.read(), kind):
                        raise ValueError(
                            f"nothing was cast, since {cell.traits.name!r} has {problem}: choose a wider dtype, or "
                            "first assign it values that fit, or infinities"
                        )
                self._convert({cell: (kind, cell.device) for cell in chosen})
            self.kinds = {other: old for other, old in self.kinds.items() if not other.startswith(prefix)}
            self.kinds[prefix] = kind

    def move(self, device: str) -> None:
        with self.lock:
            cells = self.cells().values()
            with locked(cells):
                self._convert({cell: (cell.dtype, device) for cell in cells})
            self._device = device

    def _convert(self, wanted: dict[Cell, tuple[np.dtype, str]]) -> None:
        """Give each cell a dtype and a device. All the new arrays are filled before any cell lets its old one go."""
        arrays = {
            cell: self.allocate(cell.shape, *form) for cell, form in wanted.items() if form != (cell.dtype, cell.device)
        }
        for cell, array in arrays.items():
            write(array, cell.claim())
        replace(arrays)
        for cell in wanted:
            cell.clear_grad()

    def __getstate__(self) -> tuple[Any, ...]:
        """Leave out the pool, which cannot be copied."""
        with self.lock:
            return self.device, self.seed, dict(self.variables), dict(self.kinds)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        device, seed, variables, kinds = state
        Table.__init__(self, device, seed, None)
        self.variables, self.kinds = variables, kinds
