"""Parameters: arguments of operators that are drawn for each sample, or that change between batches."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from enum import IntEnum
from typing import Any, Self

import numpy as np

from arraykit.locks import cached_property
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Varying
from arraykit.ops.core.randomness import MAX_KEY, normals
from arraykit.sources.randomness import Keys, pick

_INTEGER, _REAL = checks.integer(-(2**31)), checks.real()
_NORMAL_REACH = 4  # deviations, so that a normal parameter has ends that can be checked
_MAX_TERMS, _MAX_DEPTH = 1000, 40  # protobuf refuses messages that are nested much more deeply
_MAX_CORNERS = 1024

_TESTS: dict[str, np.ufunc] = {
    each.__name__: each
    for each in (
        np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal,
        np.logical_and, np.logical_or, np.logical_xor,
    )
}  # fmt: skip
_OPERATIONS: dict[str, np.ufunc] = _TESTS | {
    each.__name__: each for each in (np.add, np.subtract, np.multiply, np.divide, np.floor_divide, np.remainder)
}
"""What a computed parameter can do with its two operands, by the names that pipeline files know."""


class Distribution(IntEnum):
    """The kinds of parameter. rocAL has the first three."""

    CONSTANT = 0
    UNIFORM = 1
    DISCRETE = 2
    NORMAL = 3
    COMPUTED = 4
    SLOT = 5
    """The sample's place in its batch."""


@dataclasses.dataclass(frozen=True)
class Parameter(Varying):
    """A parameter as a graph holds it. Users hold a ``ParameterHandle``.

    By ``kind``, ``values`` are the constant, the low and high end, the choices, or the mean and standard deviation. A
    computed parameter has no ``values``: it is the result of ``operation`` on two ``operands``.
    """

    kind: Distribution
    integer: bool
    values: tuple[float, ...]
    frequencies: tuple[float, ...] = ()
    id: int = 0
    operation: str = ""
    operands: "tuple[Parameter | float, ...]" = ()

    def __post_init__(self) -> None:
        values = tuple((_INTEGER if self.integer else _REAL)("parameter", "value", value) for value in self.values)
        object.__setattr__(self, "values", values)
        if not {
            Distribution.COMPUTED: not values and self.operation in _OPERATIONS and len(self.operands) == 2,
            Distribution.CONSTANT: len(values) == 1,
            Distribution.SLOT: values == (0,) and self.integer,
            Distribution.UNIFORM: len(values) == 2 and values[0] <= values[1],
            Distribution.NORMAL: len(values) == 2 and values[1] >= 0 and not self.integer,
            Distribution.DISCRETE: len(values) == len(self.frequencies)
            and 0 < sum(self.frequencies) < np.inf
            and min(self.frequencies) >= 0,
        }[self.kind]:
            raise ValueError(
                f"parameter: {values} with frequencies {self.frequencies} is no {self.kind.name.lower()} one"
            )
        if self.operands and (self._size[0] > _MAX_TERMS or self._size[1] > _MAX_DEPTH):
            raise ValueError(
                f"parameter: a formula may have {_MAX_TERMS:,} terms, nested {_MAX_DEPTH} deep, and this has more"
            )

    @cached_property
    def _size(self) -> tuple[int, int]:
        """The number of terms in its formula, and how deeply they are nested."""
        sizes = [each._size if isinstance(each, Parameter) else (1, 0) for each in self.operands]
        return (sum(terms for terms, _ in sizes), 1 + max(depth for _, depth in sizes)) if sizes else (1, 0)

    @property
    def is_bounded(self) -> bool:
        return self.kind != Distribution.COMPUTED or self.operation in _TESTS

    def leaves(self, is_leaf: "Callable[[Parameter], bool]" = lambda each: not each.operands) -> "Iterator[Parameter]":
        """Yields the parameters that this one is computed from, however indirectly, or itself if it is not computed."""
        if is_leaf(self):
            yield self
            return
        for operand in self.operands:
            if isinstance(operand, Parameter):
                yield from operand.leaves(is_leaf)

    def with_constants(self, values: Mapping[int, float]) -> Self:
        """Returns a copy whose constants have these ``values``, which are keyed by id."""
        if not self.operands:
            return dataclasses.replace(self, values=(values[self.id],)) if self.id in values else self
        operands = (each.with_constants(values) if isinstance(each, Parameter) else each for each in self.operands)
        return dataclasses.replace(self, operands=tuple(operands))

    def _computed(self, value_of: "Callable[[Parameter], Any]") -> Any:
        """The result of its operation, in float64. ``value_of`` gives the values of an operand."""
        left, right = (np.float64(value_of(each) if isinstance(each, Parameter) else each) for each in self.operands)
        with np.errstate(all="ignore"):  # the operator that takes the result refuses one that is not finite
            result = np.asarray(_OPERATIONS[self.operation](left, right))
            fits = self.integer and (result.dtype == bool or (np.abs(result) < 2**31).all())
            return result.astype(np.int32 if fits else np.float32)

    def _corners(self) -> tuple[float, ...]:
        """The values for every combination of the operands' extremes, or none if there are too many."""
        ends = {leaf: leaf.extremes() for leaf in self.leaves(lambda each: each.is_bounded)}
        if math.prod(map(len, ends.values())) > _MAX_CORNERS or len(ends) > 16:
            return ()
        grids = dict(zip(ends, np.meshgrid(*ends.values()), strict=True))

        def value_of(parameter: Parameter) -> Any:
            return grids[parameter] if parameter in grids else parameter._computed(value_of)

        return tuple(np.unique(value_of(self)).tolist())

    def extremes(self) -> tuple[float, ...]:
        if self.kind == Distribution.COMPUTED:
            return (0, 1) if self.operation in _TESTS else self._corners()
        if self.kind == Distribution.NORMAL:
            return tuple(self.values[0] + reach * self.values[1] for reach in (-_NORMAL_REACH, 0, _NORMAL_REACH))
        if self.kind == Distribution.UNIFORM and not self.integer:  # the middle shows that it takes fractions
            return (*self.values, sum(self.values) / 2)
        return self.values

    def draw(self, keys: Keys, constants: Mapping[int, float], known: dict["Parameter", Any]) -> Any:
        """Returns the values for a batch. ``known`` caches them by parameter, as a formula may use one many times."""
        if (values := known.get(self)) is None:
            values = known[self] = self._drawn(keys, constants, known)
        return values

    def _drawn(self, keys: Keys, constants: Mapping[int, float], known: dict["Parameter", Any]) -> Any:
        if self.kind == Distribution.CONSTANT:
            return constants[self.id]
        if self.kind == Distribution.SLOT:
            return keys.slots().astype(np.int32)
        if self.kind == Distribution.COMPUTED:
            result = self._computed(lambda operand: operand.draw(keys, constants, known))
            return result if result.ndim else result.item()
        uniform = keys.uniform(self.id)[:, 0]
        if self.kind == Distribution.NORMAL:
            spread = normals(*keys.uniform(self.id, 2).T).clip(-_NORMAL_REACH, _NORMAL_REACH)
            drawn = self.values[0] + self.values[1] * spread
        elif self.kind == Distribution.DISCRETE:
            drawn = np.array(self.values)[pick(np.cumsum(self.frequencies), uniform)]
        else:
            low, high = self.values
            drawn = low + np.floor(uniform * (high - low + 1)) if self.integer else low + uniform * (high - low)
        return drawn.astype(np.int32 if self.integer else np.float32)


def drawing(keys: Keys, constants: Mapping[int, float]) -> Callable[[Any], Any]:
    """The function that gives each parameter's values for one batch."""
    known: dict[Parameter, Any] = {}
    return lambda parameter: parameter.draw(keys, constants, known)


class ParameterHandle:
    """A value that varies, which operators take in place of a number.

    ``fn.uniform``, ``fn.random`` and ``Pipeline.create_float_param`` make one. Using one handle twice gives a sample
    the same value twice.

    ``+ - * / // %`` with a number or another parameter give a new parameter, such as ``1 - coin``. So do comparisons
    and the logical ``& | ^ ~``, which give 0 or 1, as ``when`` takes it: ``when=(u < 0.3) & ~coin``.
    """

    def __init__(self, parameter: Parameter, operands: "tuple[ParameterHandle | float, ...]" = ()) -> None:
        self.parameter = parameter
        self.operands = operands
        """What a computed parameter is made of. The graph's builder gives each parameter among them its id."""

    def _compute(self, operation: str, other: Any, swapped: bool = False) -> Any:
        if isinstance(other, numbers.Integral | np.bool_):
            other = _INTEGER("parameter", "an operand", int(other))
        elif isinstance(other, numbers.Real):
            other = _REAL("parameter", "an operand", other)
        elif not isinstance(other, ParameterHandle):
            return NotImplemented
        handles = (other, self) if swapped else (self, other)
        operands = tuple(each.parameter if isinstance(each, ParameterHandle) else each for each in handles)
        are_integers = all(each.integer if isinstance(each, Parameter) else isinstance(each, int) for each in operands)
        integer = operation in _TESTS or (are_integers and operation != "divide")
        parameter = Parameter(Distribution.COMPUTED, integer, (), operation=operation, operands=operands)
        return ParameterHandle(parameter, handles)

    __array_ufunc__ = None  # so that NumPy's scalars leave the work to these
    __add__ = __radd__ = functools.partialmethod(_compute, "add")
    __mul__ = __rmul__ = functools.partialmethod(_compute, "multiply")
    __sub__ = functools.partialmethod(_compute, "subtract")
    __rsub__ = functools.partialmethod(_compute, "subtract", swapped=True)
    __truediv__ = functools.partialmethod(_compute, "divide")
    __rtruediv__ = functools.partialmethod(_compute, "divide", swapped=True)
    __floordiv__ = functools.partialmethod(_compute, "floor_divide")
    __rfloordiv__ = functools.partialmethod(_compute, "floor_divide", swapped=True)
    __mod__ = functools.partialmethod(_compute, "remainder")
    __rmod__ = functools.partialmethod(_compute, "remainder", swapped=True)
    __neg__ = functools.partialmethod(_compute, "multiply", -1)
    __lt__ = functools.partialmethod(_compute, "less")
    __le__ = functools.partialmethod(_compute, "less_equal")
    __gt__ = functools.partialmethod(_compute, "greater")
    __ge__ = functools.partialmethod(_compute, "greater_equal")
    __and__ = __rand__ = functools.partialmethod(_compute, "logical_and")
    __or__ = __ror__ = functools.partialmethod(_compute, "logical_or")
    __xor__ = __rxor__ = functools.partialmethod(_compute, "logical_xor")
    __invert__ = functools.partialmethod(_compute, "equal", 0)

    def __eq__(self, other: object) -> Any:
        return self._compute("equal", other)

    def __ne__(self, other: object) -> Any:
        return self._compute("not_equal", other)

    __hash__ = object.__hash__

    @classmethod
    def constant(cls, value: float, *, integer: bool) -> Self:
        return cls(Parameter(Distribution.CONSTANT, integer, (value,)))

    @property
    def value(self) -> float:
        """The value of a constant parameter. Setting it takes effect at the next batch that is delivered."""
        self._require_constant()
        return self.parameter.values[0]

    @value.setter
    def value(self, value: float) -> None:
        self._require_constant()
        self.parameter = dataclasses.replace(self.parameter, values=(value,))

    def _require_constant(self) -> None:
        if self.parameter.kind == Distribution.COMPUTED:
            raise ValueError("a computed parameter has no value of its own; use that of a constant that it is made of")
        if self.parameter.kind != Distribution.CONSTANT:
            raise ValueError(
                "a random parameter has no single value; make one with create_int_param or create_float_param"
            )

    def __repr__(self) -> str:
        if self.operands:
            return f"<{self.parameter.operation} of {self.operands[0]!r} and {self.operands[1]!r}>"
        return f"<{self.parameter.kind.name.lower()} parameter {self.parameter.values}>"

    def __bool__(self) -> bool:
        raise TypeError(f"{self!r} has a value only while a batch is made; pass it to an operator")


def random_key() -> ParameterHandle:
    """Makes the parameter that seeds a random operator's draws. Operators that share one make the same draws."""
    return ParameterHandle(Parameter(Distribution.UNIFORM, True, (0, MAX_KEY)))
