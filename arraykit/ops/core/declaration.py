"""How a node is declared: a frozen record of its checked arguments, and what it tells the graph about itself."""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np

from arraykit.fields import Kind, Takes
from arraykit.ops.core.checks import Check
from arraykit.ops.core.geometry import Images, Motion, Move
from arraykit.ops.core.scene import Chooser, Scene


class Varying:
    """Stands in an argument for a value of its own for each sample."""

    @property
    def is_bounded(self) -> bool:
        """Whether checking its ``extremes`` is enough. If not, its values are checked whenever they are drawn."""
        return True

    def extremes(self) -> tuple[float, ...]:
        """Values that bound it, as far as they are known."""
        return ()


Draw = Callable[[Varying], Any]
"""Gives the values for the batch at hand: a scalar, or an array with one for each sample."""


PerSample = Any
"""The type of an argument that may be ``Varying``, which ``Declaration.drawn`` replaces by an array."""


_REQUIRED: Any = object()


class Bearing(enum.IntEnum):
    """How much depends on an argument having its ``usual`` value, and not its default."""

    ERRORS = 0
    """Only which inputs are refused. Cached results and checkpoints hold for both."""
    RESULTS = 1
    """The results of some inputs. Checkpoints hold for both, as they store only a position."""
    EVERYTHING = 2


class Argument(NamedTuple):
    check: Check
    each: Check | None
    """Of a value for one sample, if the argument may vary."""
    public: bool
    """Whether users give it, and not only the graph's builder."""
    default: Any
    """What a stored graph means if it lacks the argument, so it can never change."""
    usual: Any = None
    """What ``fn`` and ``ops.apply`` pass when the user gives nothing, if that is not ``default``."""
    bearing: Bearing = Bearing.EVERYTHING

    @property
    def required(self) -> bool:
        return self.default is _REQUIRED

    def checked_default(self) -> Any:
        return self.check.convert(self.default)


def argument(
    check: Check,
    default: Any = _REQUIRED,
    *,
    per_sample: bool | Check = False,
    public: bool = True,
    usual: Any = None,
    bearing: Bearing = Bearing.EVERYTHING,
) -> Any:
    """``per_sample`` is a check of its own where a sample's value means something else, as within a range."""
    each = per_sample if isinstance(per_sample, Check) else check if per_sample else None
    return Argument(check, each, public, default, usual, bearing)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Declaration:
    """A subclass's attributes that come from ``argument`` are its keywords. Making an instance checks them.

    The graph and the engine know no particular node. They ask each what it ``takes`` and ``gives``, how it moves
    pixels, and so on. A node that does work is also a ``Reader``, ``Source``, ``Operator`` or ``Computed``.

    It is no dataclass, since generating the methods of each would take a fifth of the package's import.
    """

    name: ClassVar[str]
    is_stage: ClassVar[bool] = False
    """Whether adding it costs a walk of the whole graph, for ``check_after``. A graph may have only few such nodes."""
    is_last: ClassVar[bool] = False
    """Whether its result can only be an output, and no node's input."""
    needs_boxes: ClassVar[bool] = False
    """Whether it works on the boxes of the graph's reader, which must then give some."""
    batch_field: ClassVar[str | None] = None
    """The attribute of ``Batch`` that gets its result, even if it is no output. A graph can have one such node."""
    _arguments: ClassVar[dict[str, Argument]] = {}

    def __init_subclass__(cls) -> None:
        inherited = (vars(base).get("_arguments", {}) for base in reversed(cls.__mro__[1:]))
        own = {name: value for name, value in vars(cls).items() if isinstance(value, Argument)}
        cls._arguments = {name: value for each in (*inherited, own) for name, value in each.items()}

    def __init__(self, **given: Any) -> None:
        for name, (check, each, _, default, _, _) in self._arguments.items():
            value = given.pop(name) if default is _REQUIRED else given.pop(name, default)
            if each and isinstance(value, Varying):
                for extreme in value.extremes():
                    each(self.name, name, extreme)
            else:
                value = check(self.name, name, value)
            vars(self)[name] = value
        if given:
            self.check_names(given)
        self.validate()

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{self.name}: its arguments cannot change, and {name} was assigned; use replaced()")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def replaced(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    @classmethod
    def arguments(cls) -> dict[str, Argument]:
        return cls._arguments

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Its own arguments, from those of ``fn``. One that is missing or None gets its ``usual`` value."""
        usual = {name: each.usual for name, each in cls.arguments().items() if each.usual is not None}
        return dict(arguments) | {name: value for name, value in usual.items() if arguments.get(name) is None}

    @classmethod
    def check_names(cls, arguments: Mapping[str, Any]) -> None:
        known = [name for name, declared in cls.arguments().items() if declared.public]
        implied = [name for name, declared in cls.arguments().items() if declared.usual is not None]
        if unknown := sorted(arguments.keys() - {*known, *implied}):
            raise TypeError(f"{cls.name}: there is no argument {unknown[0]!r}; it takes {', '.join(known) or 'none'}")
        for name, declared in cls.arguments().items():
            if declared.required and arguments.get(name) is None:
                raise TypeError(f"{cls.name}: give {name}, which must be {declared.check.expected}")

    def immaterial(self, bearing: Bearing) -> set[str]:
        """The arguments that a description may leave out, if it need not tell differences of up to that ``bearing``."""
        declared = self.arguments().items()
        return {name for name, each in declared if each.bearing <= bearing and each.usual in (None, vars(self)[name])}

    def validate(self) -> None:
        """Checks the arguments against each other."""

    def takes(self) -> Takes:
        return Takes((), "nothing")

    def gives(self) -> Kind:
        """The kind of its result, as far as that is known without its inputs."""
        return Kind.ARRAY

    def accepts(self, inputs: Sequence["Declaration"]) -> bool:
        """Whether these nodes may be its inputs. Override it only where their kinds cannot tell."""
        return self.takes().allows([given.gives() for given in inputs])

    def check_after(self, earlier: "Declaration") -> None:
        """Raises ``ValueError`` if it cannot depend on ``earlier``, however indirectly. Only a stage is asked."""

    def callable_name(self) -> str | None:
        """The name of the user's own object that it needs, among the graph's callables."""
        return None

    def may_change(self) -> bool:
        """Whether a sample's result may differ between epochs, even if its inputs do not."""
        return self.is_random() or any(self.varying())

    def is_random(self) -> bool:
        """Whether it makes draws of its own, with these arguments."""
        return False

    def motion(self) -> Motion:
        """How this node moves the pixels of its first input. With ``AFFINE``, ``geometry`` must say where."""
        return Motion.UNKNOWN

    def geometry(self, images: Images) -> Sequence[Move]:
        """The moves that take the pixels of ``images`` to the result, in order. Varying arguments have been drawn."""
        return ()

    def moves(self, images: Images) -> Sequence[Move]:
        """What boxes follow: ``geometry``, except for the samples that an operator's ``when`` lets pass."""
        return self.geometry(images)

    def follow(self, scene: Scene, images: Images) -> Scene:
        """The objects of ``images``, after this node. Override it where ``moves`` cannot say that."""
        for move in self.moves(images):
            scene = scene.moved(move)
        return scene

    def chooser(self, inputs: Sequence["Declaration"]) -> Chooser | None:
        """What chooses this node's window, if the image's boxes decide it. ``inputs`` are the node's inputs."""
        return None

    def varying(self) -> Iterator[Varying]:
        return (value for value in self.__dict__.values() if isinstance(value, Varying))

    def drawn(self, draw: Draw) -> Self:
        """A copy in which the varying arguments have their values for the batch at hand."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        for name, given in vars(self).items():
            if isinstance(given, Varying):
                values = vars(other)[name] = draw(given)
                if not given.is_bounded and (each := self._arguments[name].each):
                    try:
                        each(self.name, name, np.min(values).item())
                        each(self.name, name, np.max(values).item())
                    except ValueError as error:  # which would be taken for a fault of the sample's file
                        raise ArithmeticError(f"{error} from a formula of parameters; change the formula") from None
        return other

    def typical(self) -> Self:
        """As ``drawn``, for a batch of one sample."""
        other = object.__new__(type(self))
        typical = {name: np.array(v.extremes()[-1:] or [1]) for name, v in vars(self).items() if isinstance(v, Varying)}
        vars(other).update(vars(self) | typical)
        return other


DECLARED: dict[str, type[Declaration]] = {}

_Class = TypeVar("_Class", bound=type[Declaration])


def declare(name: str) -> Callable[[_Class], _Class]:
    """Pipeline files know the class by ``name``, so that and its arguments' names can never change."""

    def register(cls: _Class) -> _Class:
        cls.name, DECLARED[name] = name, cls
        return cls

    return register
