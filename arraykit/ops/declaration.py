"""How an operator is declared: a frozen record of its checked arguments, with the rules that follow from them."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np

from arraykit.ops.checks import Check
from arraykit.types import Layout


class Content(enum.Enum):
    UNKNOWN = enum.auto()
    IMAGE = enum.auto()
    MASK = enum.auto()
    """Its values are labels, which must never be interpolated."""


class Spec(NamedTuple):
    """What the samples of a batch have in common."""

    dtype: np.dtype
    layout: Layout
    shape: tuple[int, ...]
    """Of a typical sample. All have its rank, and images its channels."""
    content: Content = Content.UNKNOWN


class Varying:
    """Stands in an argument for a value of its own for each sample."""

    def extremes(self) -> tuple[float, ...]:
        """Values that bound it, as far as they are known."""
        return ()


Draw = Callable[[Varying], Any]
"""Gives the values for the batch at hand: a scalar, or an array with one for each sample."""


PerSample = Any
"""The type of an argument that may be ``Varying``, which ``Declaration.drawn`` replaces by an array."""


class Argument(NamedTuple):
    check: Check
    each: Check | None
    """Of a value for one sample, if the argument may vary."""
    public: bool
    """Whether users give it, and not only the graph's builder."""


def argument(
    check: Check, default: Any = dataclasses.MISSING, *, per_sample: bool | Check = False, public: bool = True
) -> Any:
    """``per_sample`` is a check of its own where a sample's value means something else, as within a range."""
    each = per_sample if isinstance(per_sample, Check) else check if per_sample else None
    return dataclasses.field(default=default, metadata={"check": check, "each": each, "public": public})


@dataclasses.dataclass(frozen=True)
class Declaration:
    """A subclass's fields are its arguments. Making an instance checks them."""

    name: ClassVar[str]

    @classmethod
    @functools.cache
    def arguments(cls) -> dict[str, Argument]:
        return {field.name: Argument(**field.metadata) for field in dataclasses.fields(cls)}

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Its own arguments, from those of ``fn``."""
        return dict(arguments)

    @classmethod
    def check_names(cls, arguments: Mapping[str, Any]) -> None:
        known = [name for name, declared in cls.arguments().items() if declared.public]
        if unknown := sorted(arguments.keys() - known):
            raise TypeError(f"{cls.name}: there is no argument {unknown[0]!r}; it takes {', '.join(known) or 'none'}")
        for field in dataclasses.fields(cls):
            if field.default is dataclasses.MISSING and arguments.get(field.name) is None:
                raise TypeError(f"{cls.name}: give {field.name}, which must be {field.metadata['check'].expected}")

    def __post_init__(self) -> None:
        values = self.__dict__
        for name, (check, each, _) in self.arguments().items():
            if each and isinstance(values[name], Varying):
                for extreme in values[name].extremes():
                    each(self.name, name, extreme)
            else:
                values[name] = check(self.name, name, values[name])
        self.validate()

    def validate(self) -> None:
        """Checks the arguments against each other."""

    def is_random(self) -> bool:
        """Whether it makes draws of its own, with these arguments."""
        return False

    def varying(self) -> Iterator[Varying]:
        return (value for value in self.__dict__.values() if isinstance(value, Varying))

    def drawn(self, draw: Draw) -> Self:
        """A copy in which the varying arguments have their values for the batch at hand."""
        other = object.__new__(type(self))
        vars(other).update({name: draw(v) if isinstance(v, Varying) else v for name, v in vars(self).items()})
        return other

    def typical(self) -> Self:
        """As ``drawn``, for a batch of one sample."""
        return self.drawn(lambda value: np.array(value.extremes()[-1:] or [1]))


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
