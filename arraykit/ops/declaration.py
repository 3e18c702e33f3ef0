"""How an operator is declared: a frozen record of its checked arguments, with the rules that follow from them."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, TypeVar, dataclass_transform

import numpy as np

from arraykit.ops.checks import Check
from arraykit.types import Layout


class Spec(NamedTuple):
    """What the samples of a batch have in common."""

    dtype: np.dtype
    layout: Layout
    shape: tuple[int, ...]
    """Of a typical sample. All have its rank, and images its channels."""


class Varying:
    """Stands in an argument for a value of its own for each sample."""

    def extremes(self) -> tuple[float, ...]:
        """Values that bound it, as far as they are known."""
        return ()


Draw = Callable[[Varying], Any]
"""Gives the values for the batch at hand: a scalar, or an array with one for each sample."""


def argument(check: Check, default: Any = dataclasses.MISSING, *, per_sample: bool = False) -> Any:
    return dataclasses.field(default=default, metadata={"check": check, "per_sample": per_sample})


class Argument(NamedTuple):
    name: str
    check: Check
    per_sample: bool


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A subclass's fields are its arguments. Making an instance checks them."""

    name: ClassVar[str]

    @classmethod
    @functools.cache
    def arguments(cls) -> dict[str, Argument]:
        return {field.name: Argument(field.name, **field.metadata) for field in dataclasses.fields(cls)}

    def __post_init__(self) -> None:
        values = self.__dict__
        for name, check, per_sample in self.arguments().values():
            if per_sample and isinstance(values[name], Varying):
                for extreme in values[name].extremes():
                    check(self.name, name, extreme)
            else:
                values[name] = check(self.name, name, values[name])
        self.validate()

    def validate(self) -> None:
        """Checks the arguments against each other."""

    def varying(self) -> Iterator[Varying]:
        return (value for value in self.__dict__.values() if isinstance(value, Varying))

    def drawn(self, draw: Draw) -> dict[str, Any]:
        """The varying arguments, for the batch at hand."""
        return {name: draw(value) for name, value in self.__dict__.items() if isinstance(value, Varying)}


DECLARED: dict[str, type[Declaration]] = {}

_Class = TypeVar("_Class", bound=type[Declaration])


@dataclass_transform(frozen_default=True, kw_only_default=True)
def declare(name: str) -> Callable[[_Class], _Class]:
    """Pipeline files know the class by ``name``, so that and its arguments' names can never change."""

    def register(cls: _Class) -> _Class:
        cls.name = name
        DECLARED[name] = dataclasses.dataclass(frozen=True, kw_only=True)(cls)
        return cls

    return register


class Operator(Declaration):
    """Makes one sample of one sample."""

    def result(self, source: Spec) -> Spec:
        """The shape rule. Raises ``ValueError`` if the operator cannot take such samples."""
        raise NotImplementedError
