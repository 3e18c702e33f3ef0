"""``Path`` and ``Entry``: making variables, and finding them, under a prefix."""

import builtins
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from arraykit.device import BFLOAT16, Array
from arraykit.ops.core import checks
from arraykit.variables.cells import Cell, Traits, locked
from arraykit.variables.initializers import Const, Init, Kaiming, Orthogonal, Randn, Uniform, initial_values
from arraykit.variables.table import Table
from arraykit.variables.values.draws import RandomKey
from arraykit.variables.values.dtypes import FLOAT32, KIND, native
from arraykit.variables.values.intake import bridge, can_share, is_torch, numbers_of
from arraykit.variables.values.transfers import Values, write
from arraykit.variables.variable import Variable, cell_of

Dims: TypeAlias = int | Sequence[int]
Number: TypeAlias = builtins.float  # inside Path, ``float`` is a method

_DIMS = checks.many(checks.integer(0, 2**63 - 1), expected="a list of sizes, each an integer from 0 up")


def _component(name: object) -> str:
    if "." in (text := str(name)):
        raise ValueError(
            f'a name cannot contain ".", which separates the parts of a path, got {text!r}: use path / part'
        )
    return text


class Path:
    """A place in a store's tree of names, at which variables are made. Start from ``VarStore.root()``.

    A path never changes, and costs nothing to make. Each method that makes a variable returns that `Variable`, and
    takes a ``name``, which is anything printable without a dot. Most also take ``dims``, the shape. A name that is
    taken is an error; ``entry`` reuses the variable instead.

    Example::

        store = ak.VarStore()
        layer = store.root() / "layers" / 0
        weight = layer.randn("weight", [8, 4], stdev=0.02)
        assert store["layers.0.weight"] is weight
    """

    def __init__(self, table: Table, components: tuple[str, ...] = (), group: int = 0) -> None:
        self._table, self._components, self._group = table, components, group
        self._prefix = "".join(f"{component}." for component in components)

    def sub(self, name: object) -> "Path":
        """Return the child of this name, in the same group. ``path / name`` is the same."""
        return Path(self._table, (*self._components, _component(name)), self._group)

    __truediv__ = sub

    def set_group(self, group: int) -> "Path":
        """Return a new path of the same names, whose variables are in the optimizer group of this number."""
        return Path(self._table, self._components, checks.integer(0)("set_group", "group", group))

    def components(self) -> list[str]:
        """Return the names from the root to this path."""
        return list(self._components)

    def path(self, name: object) -> str:
        """Return the full, dotted name that a variable ``name`` has under this path."""
        return self._prefix + _component(name)

    def device(self) -> str:
        """Return the store's device: ``"cpu"`` or ``"cuda:N"``."""
        return self._table.device

    def kind(self) -> np.dtype:
        """Return the dtype of new trainable variables under this path."""
        return self._table.kind(self._prefix)

    def get(self, name: object) -> Variable | None:
        """Return the variable ``name`` under this path, or None if there is none."""
        return self._table.variables.get(self.path(name))

    def entry(self, name: object) -> "Entry":
        """Return an `Entry`, which gets the variable ``name``, or makes it if it is not there."""
        return Entry(self, _component(name), self._table)

    def __repr__(self) -> str:
        return f"Path({'.'.join(self._components)!r}, group={self._group})"

    # Casting what is under this path, as the store's methods of these names do

    def set_kind(self, kind: Any) -> None:
        """As ``VarStore.set_kind``, for the variables under this path."""
        self._table.cast(self._prefix, KIND("set_kind", "kind", kind), only_floating=False)

    def half(self) -> None:
        """Cast the floating variables under this path to float16, and make that its ``kind()``."""
        self._table.cast(self._prefix, np.dtype("float16"), only_floating=True)

    def bfloat16(self) -> None:
        """As ``half``, to bfloat16."""
        self._table.cast(self._prefix, BFLOAT16, only_floating=True)

    def float(self) -> None:
        """As ``half``, to float32."""
        self._table.cast(self._prefix, FLOAT32, only_floating=True)

    def double(self) -> None:
        """As ``half``, to float64."""
        self._table.cast(self._prefix, np.dtype("float64"), only_floating=True)

    # Making variables

    def var(self, name: object, dims: Dims, init: Init) -> Variable:
        """Make a trainable variable of shape ``dims`` and dtype ``kind()``, filled by the initialiser ``init``."""
        return self._initialized(name, dims, init, learns=True)

    def zeros(self, name: object, dims: Dims) -> Variable:
        """Make a trainable variable of zeros."""
        return self.var(name, dims, Const(0))

    def ones(self, name: object, dims: Dims) -> Variable:
        """Make a trainable variable of ones."""
        return self.var(name, dims, Const(1))

    def randn_standard(self, name: object, dims: Dims) -> Variable:
        """Make a trainable variable from the standard normal distribution."""
        return self.var(name, dims, Randn())

    def randn(self, name: object, dims: Dims, mean: Number = 0.0, stdev: Number = 1.0) -> Variable:
        """Make a trainable variable from a normal distribution of this mean and standard deviation."""
        return self.var(name, dims, Randn(mean, stdev))

    def uniform(self, name: object, dims: Dims, lo: Number, up: Number) -> Variable:
        """Make a trainable variable from the uniform distribution between ``lo`` and ``up``."""
        return self.var(name, dims, Uniform(lo, up))

    def kaiming_uniform(self, name: object, dims: Dims) -> Variable:
        """Make a trainable variable by ``Kaiming("uniform")``."""
        return self.var(name, dims, Kaiming("uniform"))

    def kaiming_normal(self, name: object, dims: Dims) -> Variable:
        """Make a trainable variable by ``Kaiming("normal")``."""
        return self.var(name, dims, Kaiming("normal"))

    def orthogonal(self, name: object, dims: Dims, gain: Number = 1.0) -> Variable:
        """Make a trainable variable by ``Orthogonal(gain)``."""
        return self.var(name, dims, Orthogonal(gain))

    def zeros_no_train(self, name: object, dims: Dims) -> Variable:
        """Make an untrainable variable of zeros, as for running statistics. It is float32 whatever the kind."""
        return self._initialized(name, dims, Const(0), learns=False)

    def ones_no_train(self, name: object, dims: Dims) -> Variable:
        """As ``zeros_no_train``, of ones."""
        return self._initialized(name, dims, Const(1), learns=False)

    def var_copy(self, name: object, tensor: Any) -> Variable:
        """Make a trainable variable that is a copy of ``tensor``, in that tensor's dtype.

        Python's floats take ``kind()``.
        """
        traits = self._traits(name, learns=True)
        return self._table.insert(traits.name, lambda: self._copied(traits, tensor))

    def add(self, name: object, tensor: Any, trainable: bool = True) -> Variable:
        """Make a variable that shares the memory of an array or a tensor.

        Args:
            name: the variable's name.
            tensor: the values. They are copied if they are on another device, or cannot be written to. A shared
                ``torch.nn.Parameter`` becomes the variable's ``torch()``. A `Variable`, or the parameter of one in this
                store, is tied: it gets one more name.
            trainable: whether the variable is among ``trainable_variables()``, if its dtype allows that.
        """
        traits = self._traits(name, learns=checks.FLAG("add", "trainable", trainable))
        make = self._tied if isinstance(tensor, Variable) else self._shared
        return self._table.insert(traits.name, lambda: make(traits, tensor))

    def _traits(self, name: object, *, learns: bool) -> Traits:
        return Traits(self.path(name), self._table.seed, learns, self._group)

    def _filled(self, traits: Traits, shape: tuple[int, ...], dtype: np.dtype, source: Values) -> Variable:
        array = self._table.allocate(shape, dtype, self.device())
        write(array, source)
        return Variable(Cell(array, traits))

    def _initialized(self, name: object, dims: Dims, init: Init, *, learns: bool) -> Variable:
        traits = self._traits(name, learns=learns)
        shape = _DIMS(f"variable {traits.name!r}", "dims", dims)

        def make() -> Variable:
            dtype = self.kind() if learns else FLOAT32
            return self._filled(
                traits, shape, dtype, initial_values(init, RandomKey(traits.seed, traits.name), shape, dtype)
            )

        return self._table.insert(traits.name, make)

    def _copied(self, traits: Traits, tensor: Any) -> Variable:
        if isinstance(tensor, Variable):
            with locked([cell := cell_of(tensor)]):
                return self._filled(traits, cell.shape, cell.dtype, cell.claim())
        array = _values(traits.name, tensor)
        untyped = type(tensor) in (list, tuple, builtins.float) and array.dtype == np.float64
        return self._filled(traits, array.shape, self.kind() if untyped else native(array.dtype), array)

    def _shared(self, traits: Traits, tensor: Any) -> Variable:
        array = _values(traits.name, tensor)
        if type(tensor) in (list, tuple, builtins.float) or not can_share(array, self.device()):
            return self._copied(traits, tensor)
        if not is_torch(tensor, "nn.Parameter"):
            cell = Cell(array, traits)
            cell.expose()
            return Variable(cell)
        # A cast could not point one parameter at two new arrays.
        for variable in self._table.variables.values() if bridge().may_be_linked(tensor) else ():
            if (link := cell_of(variable).link) is not None and link.tensor is tensor:
                return self._tied(traits, variable)
        cell = Cell(array, traits, link=bridge().SharedTensor(tensor))
        cell.link.set_requires_grad(cell.trainable)
        return Variable(cell)

    def _tied(self, traits: Traits, variable: Variable) -> Variable:
        cell = cell_of(variable)
        if cell.device != self.device() or cell.traits.learns != traits.learns:
            raise ValueError(
                f"add: to share {variable!r} as {traits.name!r}, the store must be on {cell.device} and trainable "
                f"must be {cell.traits.learns}, got {self.device()} and {traits.learns}; or use var_copy"
            )
        return variable


def _values(name: str, tensor: Any) -> Array:
    return cell_of(tensor).array if isinstance(tensor, Variable) else numbers_of(tensor, f"variable {name!r}: tensor")


class Entry:
    """One name under a path, from ``Path.entry``. Each method returns its variable, and makes it if there is none yet.

    A variable that is there already keeps its values, and must have the shape that is asked for.

    Example::

        root = ak.VarStore().root()
        bias = root.entry("bias").or_zeros([4])
        assert root.entry("bias").or_ones([4]) is bias
    """

    def __init__(self, path: Path, name: str, table: Table) -> None:
        self._path, self._name, self._table = path, name, table

    def or_var(self, dims: Dims, init: Init) -> Variable:
        """Return the variable, or make it as ``Path.var`` does."""
        return self._or(dims, lambda: self._path.var(self._name, dims, init))

    def or_var_copy(self, tensor: Any) -> Variable:
        """Return the variable, or make it as ``Path.var_copy`` does."""
        shape = _values(self._path.path(self._name), tensor).shape
        return self._or(shape, lambda: self._path.var_copy(self._name, tensor))

    def or_zeros(self, dims: Dims) -> Variable:
        """Return the variable, or make it as ``Path.zeros`` does."""
        return self.or_var(dims, Const(0))

    def or_ones(self, dims: Dims) -> Variable:
        """Return the variable, or make it as ``Path.ones`` does."""
        return self.or_var(dims, Const(1))

    def or_randn_standard(self, dims: Dims) -> Variable:
        """Return the variable, or make it as ``Path.randn_standard`` does."""
        return self.or_var(dims, Randn())

    def or_randn(self, dims: Dims, mean: float = 0.0, stdev: float = 1.0) -> Variable:
        """Return the variable, or make it as ``Path.randn`` does."""
        return self.or_var(dims, Randn(mean, stdev))

    def or_uniform(self, dims: Dims, lo: float, up: float) -> Variable:
        """Return the variable, or make it as ``Path.uniform`` does."""
        return self.or_var(dims, Uniform(lo, up))

    def or_kaiming_uniform(self, dims: Dims) -> Variable:
        """Return the variable, or make it as ``Path.kaiming_uniform`` does."""
        return self.or_var(dims, Kaiming("uniform"))

    def or_kaiming_normal(self, dims: Dims) -> Variable:
        """Return the variable, or make it as ``Path.kaiming_normal`` does."""
        return self.or_var(dims, Kaiming("normal"))

    def or_orthogonal(self, dims: Dims, gain: float = 1.0) -> Variable:
        """Return the variable, or make it as ``Path.orthogonal`` does."""
        return self.or_var(dims, Orthogonal(gain))

    def or_zeros_no_train(self, dims: Dims) -> Variable:
        """Return the variable, or make it as ``Path.zeros_no_train`` does."""
        return self._or(dims, lambda: self._path.zeros_no_train(self._name, dims))

    def or_ones_no_train(self, dims: Dims) -> Variable:
        """Return the variable, or make it as ``Path.ones_no_train`` does."""
        return self._or(dims, lambda: self._path.ones_no_train(self._name, dims))

    def _or(self, dims: Dims, make: Callable[[], Variable]) -> Variable:
        with self._table.lock:
            if (variable := self._path.get(self._name)) is None:
                return make()
        what = f"variable {self._path.path(self._name)!r}"
        if (shape := _DIMS(what, "dims", dims)) != variable.shape:
            raise ValueError(f"{what} already has shape {variable.shape}, got dims {shape}: choose another name")
        return variable

    def __repr__(self) -> str:
        return f"Entry({self._path.path(self._name)!r})"
