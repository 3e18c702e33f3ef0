"""``Variable``: the handle that users hold."""

import copy
from typing import Any

import numpy as np

from arraykit.device import BFLOAT16, Array
from arraykit.ops.core import checks
from arraykit.variables.cells import Cell, locked
from arraykit.variables.initializers import SEED, Init, initial_values
from arraykit.variables.values.draws import RandomKey
from arraykit.variables.values.dtypes import drops_imaginary
from arraykit.variables.values.intake import bridge, numbers_of
from arraykit.variables.values.overflow import overflow
from arraykit.variables.values.transfers import on_cuda


class Variable:
    """One tensor of a `VarStore`, made by a `Path`. Unlike an array, it follows the store's casts and moves.

    ``array``, ``torch()`` and DLPack share its memory.

    Example::

        bias = ak.VarStore("cpu").root().zeros("bias", [3])
        bias.assign([1, 2, 3])
        bias.array -= 1
        assert bias.array.tolist() == [0, 1, 2]
    """

    __slots__ = ("__weakref__", "_cell")

    def __init__(self, cell: Cell) -> None:
        if not isinstance(cell, Cell):
            raise TypeError("a Variable is made by a store: call vs.root().var_copy(name, values), or add")
        self._cell = cell

    @property
    def array(self) -> Array:
        """The variable's memory, as a NumPy or CuPy array.

        After a cast or a move, an array that was taken earlier keeps the old values. Setting this is ``assign``, so
        ``variable.array -= step`` updates the variable in place.
        """
        return self._cell.expose()

    @array.setter
    def array(self, values: Any) -> None:
        cell = self._cell
        with cell.lock:
            if values is cell.array:  # an operator such as -= has written already
                cell.note_write()
                return
        self.assign(values)

    @property
    def shape(self) -> tuple[int, ...]:
        """The variable's shape, which never changes."""
        return self._cell.array.shape

    @property
    def dtype(self) -> np.dtype:
        """The variable's present NumPy dtype."""
        return self._cell.array.dtype

    @property
    def device(self) -> str:
        """The variable's present device: ``"cpu"`` or ``"cuda:N"``."""
        self._cell.check()
        return self._cell.device

    @property
    def group(self) -> int:
        """The number of the variable's optimizer group, which is that of the path that made it."""
        return self._cell.traits.group

    @property
    def requires_grad(self) -> bool:
        """Whether the variable is trainable and not frozen. Set this to freeze or unfreeze this variable alone."""
        return self._cell.requires_grad

    @requires_grad.setter
    def requires_grad(self, value: bool) -> None:
        what = f"variable {self._cell.traits.name!r}"
        if checks.FLAG(what, "requires_grad", value) and not self._cell.trainable:
            raise ValueError(f"{what} cannot require gradients: it was made untrainable, or is not of a floating dtype")
        self._cell.set_frozen(not value)

    def assign(self, values: Any) -> None:
        """Overwrite the variable in place. On CUDA the copy is queued on the current stream.

        Args:
            values: an array, a tensor or a variable of the same shape, on any device; or one number. They are cast to
                this variable's dtype. Host values may be changed as soon as the call returns.

        Raises:
            ValueError: the shape differs, or a value would overflow. For values on a GPU whose dtype is wider than the
                variable's, the host waits for that check.
        """
        cell, what = self._cell, f"assign to {self._cell.traits.name!r}: values"
        other = values._cell if isinstance(values, Variable) else None
        with locked([cell] if other is None else [cell, other]):
            source = numbers_of(values, what) if other is None else other.claim()
            if source.shape not in (cell.shape, ()):
                raise ValueError(f"{what} must have shape {cell.shape} or be one number, got shape {source.shape}")
            if drops_imaginary(source.dtype, cell.dtype):
                raise ValueError(f"{what} must be real for a variable of {cell.dtype}, got {source.dtype}")
            if problem := overflow(source, cell.dtype):
                raise ValueError(f"{what} have {problem}: clip them, or cast the variable to a wider dtype")
            cell.write(source)

    def init(self, init: Init, *, seed: int | None = None) -> None:
        """Refill the variable in place, as if it were made with the initialiser ``init``.

        For other random values than the store's seed gives, pass another ``seed``.
        """
        cell = self._cell
        key = RandomKey(cell.traits.seed if seed is None else SEED("init", "seed", seed), cell.traits.name)
        with locked([cell]):
            cell.write(initial_values(init, key, cell.shape, cell.dtype))

    def torch(self) -> Any:
        """Return the one ``torch.nn.Parameter`` over this memory, or for a module's buffer, that buffer.

        The tensor follows freezing, casts and moves, each of which clears its ``grad``.
        """
        return self._cell.tensor()

    def __dlpack__(self, **options: Any) -> Any:
        array = self._cell.expose()
        if array.dtype == BFLOAT16 and not on_cuda(array):  # which NumPy does not export
            array = self._cell.lender() if self._cell.lender else bridge().as_tensor(array)
        return array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._cell.array.__dlpack_device__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if on_cuda(array := self.array):
            raise TypeError(f"variable {self._cell.traits.name!r} is on {self.device}: copy it with .array.get()")
        return np.asarray(array, dtype, copy=copy)

    def __copy__(self) -> "Variable":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Variable":
        """A cell has one handle, so a clone that shares the cell shares this too."""
        cell = copy.deepcopy(self._cell, memo)
        return self if cell is self._cell else Variable(cell)

    def __repr__(self) -> str:
        cell = self._cell
        return (
            f"Variable({cell.traits.name!r}, shape={cell.shape}, dtype={cell.dtype}, device={cell.device!r}, "
            f"requires_grad={cell.requires_grad})"
        )


def cell_of(variable: Variable) -> Cell:
    return variable._cell
