"""The initialisers, which give a new variable its values."""

import abc
import math
import numbers
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from arraykit.ops.core import checks
from arraykit.variables.values.draws import Draws, RandomKey
from arraykit.variables.values.dtypes import DIFFERENTIABLE
from arraykit.variables.values.intake import numbers_of
from arraykit.variables.values.transfers import Values, write

SEED = checks.integer(0, 2**64 - 1)

_NUMBER, _SPREAD = checks.real(rounded=False), checks.real(0, rounded=False)
_GAINS = {"relu": math.sqrt(2), "tanh": 5 / 3, "linear": 1.0, "sigmoid": 1.0, "selu": 0.75}
_GAIN = checks.Check(
    f"{', '.join(map(repr, _GAINS))} or a gain of at least 0",
    lambda value: _GAINS[value] if isinstance(value, str) else _SPREAD.convert(value),
)


class Init(abc.ABC):
    """The base of the initialisers, which are also its attributes: ``Init.Const(0)`` is ``Const(0)``.

    Pass one to ``Path.var`` or ``Variable.init``. Random values are drawn on the host, from the store's seed and the
    variable's full name alone, so they are the same on every device.

    Example::

        from arraykit.variables import Init

        weight = ak.VarStore("cpu").root().var("weight", [8, 4], Init.Uniform(-0.1, 0.1))
        assert abs(weight.array).max() <= 0.1
    """

    Const: ClassVar[type["Const"]]
    Randn: ClassVar[type["Randn"]]
    Uniform: ClassVar[type["Uniform"]]
    Kaiming: ClassVar[type["Kaiming"]]
    Orthogonal: ClassVar[type["Orthogonal"]]

    def set(self, tensor: Any, *, seed: int | None = None) -> None:
        """Refill a `Variable`, or a NumPy or CuPy array, in place.

        Args:
            tensor: what to fill.
            seed: the seed of random values. The default is the store's for a variable, and 0 for an array.
        """
        if hasattr(tensor, "init"):
            tensor.init(self, seed=seed)
            return
        array = numbers_of(tensor, "set: tensor")
        if array is not tensor:
            raise TypeError(f"set: tensor must be a Variable, or a NumPy or CuPy array, got a {type(tensor).__name__}")
        key = RandomKey(0 if seed is None else SEED("set", "seed", seed), "")
        write(array, initial_values(self, key, array.shape, array.dtype))

    @abc.abstractmethod
    def _values(self, key: RandomKey, shape: tuple[int, ...]) -> Values:
        """Return the values for a variable of this shape: an array, one number, or ``Draws``."""


def initial_values(init: Init, key: RandomKey, shape: tuple[int, ...], dtype: np.dtype) -> Values:
    """Check that ``init`` suits the dtype, and return its values in the form that ``transfers.write`` takes."""
    if not isinstance(init, Init):
        raise TypeError(f"variable {key.name!r}: init must be an initialiser, such as Const(0), got {init!r}")
    if dtype not in DIFFERENTIABLE and not isinstance(init, Const):
        raise ValueError(f"variable {key.name!r}: {init} needs a floating dtype, got {dtype}")
    return init._values(key, shape)


@dataclass(frozen=True)
class Const(Init):
    """Fills a variable with the number ``value``."""

    value: float

    def __post_init__(self) -> None:
        if not isinstance(self.value, numbers.Real) or np.asarray(self.value).dtype.hasobject:
            raise ValueError(f"Const: value must be a number, got {self.value!r}")

    def _values(self, key: RandomKey, shape: tuple[int, ...]) -> Values:
        return np.asarray(self.value)


@dataclass(frozen=True)
class Randn(Init):
    """Draws from a normal distribution, of mean ``mean`` and standard deviation ``stdev``."""

    mean: float = 0.0
    stdev: float = 1.0

    def __post_init__(self) -> None:
        _NUMBER("Randn", "mean", self.mean)
        _SPREAD("Randn", "stdev", self.stdev)

    def _values(self, key: RandomKey, shape: tuple[int, ...]) -> Values:
        return Draws(key, shape, float(self.mean), float(self.stdev), normal=True)


@dataclass(frozen=True)
class Uniform(Init):
    """Draws from the uniform distribution between ``lo`` and ``up``."""

    lo: float
    up: float

    def __post_init__(self) -> None:
        checks.real(_NUMBER("Uniform", "lo", self.lo), rounded=False)("Uniform", "up", self.up)

    def _values(self, key: RandomKey, shape: tuple[int, ...]) -> Values:
        return Draws(key, shape, float(self.lo), float(self.up) - float(self.lo), normal=False)


@dataclass(frozen=True)
class Kaiming(Init):
    """He initialisation, for weights of shape (out, in, ...): mean 0, and a standard deviation of ``gain / sqrt(fan)``.

    Args:
        dist: the distribution, ``"uniform"`` or ``"normal"``.
        fan: ``"fan_in"`` counts the inputs of each output, and ``"fan_out"`` the outputs of each input.
        non_linearity: the activation that decides the gain: ``"relu"``, ``"tanh"``, ``"linear"``, ``"sigmoid"`` or
            ``"selu"``; or the gain itself.
    """

    dist: str = "uniform"
    fan: str = "fan_in"
    non_linearity: str | float = "relu"

    def __post_init__(self) -> None:
        checks.one_of("uniform", "normal")("Kaiming", "dist", self.dist)
        checks.one_of("fan_in", "fan_out")("Kaiming", "fan", self.fan)
        _GAIN("Kaiming", "non_linearity", self.non_linearity)

    def _values(self, key: RandomKey, shape: tuple[int, ...]) -> Values:
        fan = math.prod(shape[1:] if self.fan == "fan_in" else shape[:1] + shape[2:])
        stdev = _GAIN.convert(self.non_linearity) / math.sqrt(max(fan, 1))
        bound = math.sqrt(3) * stdev
        return (Randn(0, stdev) if self.dist == "normal" else Uniform(-bound, bound))._values(key, shape)


@dataclass(frozen=True)
class Orthogonal(Init):
    """Draws a matrix with orthonormal rows, or orthonormal columns if those are fewer, and multiplies it by ``gain``.

    The variable needs two dimensions or more. It is taken as a matrix of its first dimension by all the rest.
    """

    gain: float = 1.0

    def __post_init__(self) -> None:
        _NUMBER("Orthogonal", "gain", self.gain)

    def _values(self, key: RandomKey, shape: tuple[int, ...]) -> Values:
        if len(shape) < 2:
            raise ValueError(f"variable {key.name!r}: Orthogonal needs at least 2 dimensions, got shape {shape}")
        rows, columns = shape[0], math.prod(shape[1:])
        draws = key.normal(0, rows * columns).reshape(rows, columns)
        q, r = np.linalg.qr(draws.T if rows < columns else draws)
        q *= np.copysign(1, r.diagonal()) * self.gain  # the signs make the factors unique, and Q uniform
        return (q.T if rows < columns else q).reshape(shape)


Init.Const, Init.Randn, Init.Uniform, Init.Kaiming, Init.Orthogonal = Const, Randn, Uniform, Kaiming, Orthogonal
