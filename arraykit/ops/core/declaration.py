"""Declarations: the frozen records that describe the nodes of a graph, with their checked arguments."""

import enum
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, TypeVar, dataclass_transform

import numpy as np

from arraykit.fields import Kind, Takes
from arraykit.ops.core.checks import Check
from arraykit.ops.core.geometry import Images, Motion, Move
from arraykit.ops.core.scene import Chooser, Scene


class Varying:
    """A placeholder for an argument that has its own value for each sample, such as a random parameter.

    ``Declaration.drawn`` replaces it by the values for one batch.
    """

    @property
    def is_bounded(self) -> bool:
        """Whether checking ``extremes`` once is enough. If not, the values are checked each time they are drawn."""
        return True

    def extremes(self) -> tuple[float, ...]:
        """Returns values that bound all that can be drawn, as far as they are known."""
        return ()


Draw = Callable[[Varying], Any]
"""A function that gives a placeholder's values for the current batch: a scalar, or one for each sample."""


PerSample = Any
"""The type of an argument that may be ``Varying``, which ``Declaration.drawn`` replaces by an array."""


_REQUIRED: Any = object()


class Bearing(enum.IntEnum):
    """How much changes when an argument has its ``usual`` value in place of its stored ``default``.

    Cache keys and checkpoints leave out the arguments that cannot affect them, and so stay valid across releases.
    """

    ERRORS = 0
    """Only which inputs are refused changes. Cached results and checkpoints hold for both values."""
    RESULTS = 1
    """The results of some inputs change. Checkpoints hold for both values, since they store only a position."""
    EVERYTHING = 2
    """Neither cached results nor checkpoints hold for both values."""


class Argument(NamedTuple):
    """What a declaration knows about one of its arguments. ``argument`` makes these."""

    check: Check
    each: Check | None
    """The check of one sample's value, or None if the argument cannot vary between samples."""
    public: bool
    """Whether users may give the argument. Otherwise only the graph's builder sets it."""
    default: Any
    """What a stored graph means if it lacks the argument. So the default can never change."""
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
    """Declares an argument of a node, as in ``angle: PerSample = argument(checks.real(), 0.0, per_sample=True)``.

    Args:
        check: Validates the value, and converts it to its stored form.
        default: The value if none is given. Without a default the argument is required.
        per_sample: Whether the argument may be a parameter. Pass a ``Check`` if one sample's value has another form
            than a constant, as when the constant is a range.
        public: Whether users may give the argument.
        usual: What ``fn`` and ``ops.apply`` pass when the user gives nothing, if that is not ``default``.
        bearing: Whether caches and checkpoints depend on the difference between ``usual`` and ``default``.
    """
    each = per_sample if isinstance(per_sample, Check) else check if per_sample else None
    return Argument(check, each, public, default, usual, bearing)


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Declaration:
    """The base of every node in a graph: an immutable record of checked arguments.

    A subclass declares its keywords as attributes made by ``argument``, and gets its stored name from ``declare``.
    Making an instance checks each argument, and then calls ``validate``. A node that does work subclasses ``Reader``,
    ``Source``, ``Operator`` or ``Computed``.

    The graph's builder, the planner and the engine know no particular node. They call the methods here to learn what a
    node takes and gives, whether it is random, and how it moves pixels. A subclass overrides those whose defaults are
    wrong for it.

    This is not a dataclass, since generating the methods of each subclass would take a fifth of the package's import
    time.
    """

    name: ClassVar[str]
    is_stage: ClassVar[bool] = False
    """Whether the builder calls ``check_after`` with every node that this one depends on.

    That walks the whole graph, so a graph may have only a few such nodes.
    """
    is_last: ClassVar[bool] = False
    """Whether the result can only be an output, and not another node's input."""
    needs_boxes: ClassVar[bool] = False
    """Whether the node works on the boxes of the graph's reader, which must then give boxes."""
    batch_field: ClassVar[str | None] = None
    """The attribute of ``Batch`` that gets the result, even if the node is not an output.

    A graph can have only one node for each such attribute.
    """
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
        """Returns a copy with some arguments changed. All arguments are checked again."""
        return type(self)(**vars(self) | changes)

    @classmethod
    def arguments(cls) -> dict[str, Argument]:
        """Returns the declared arguments by name, with those of the base classes first."""
        return cls._arguments

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Translates the keywords of ``fn`` or ``ops.apply`` into this class's own arguments.

        An argument that is missing or None gets its ``usual`` value. A subclass extends this where its function's
        keywords differ from what is stored.
        """
        usual = {name: each.usual for name, each in cls.arguments().items() if each.usual is not None}
        return dict(arguments) | {name: value for name, value in usual.items() if arguments.get(name) is None}

    @classmethod
    def check_names(cls, arguments: Mapping[str, Any]) -> None:
        """Raises ``TypeError`` if ``arguments`` has an unknown name, or lacks a required one."""
        known = [name for name, declared in cls.arguments().items() if declared.public]
        implied = [name for name, declared in cls.arguments().items() if declared.usual is not None]
        if unknown := sorted(arguments.keys() - {*known, *implied}):
            raise TypeError(f"{cls.name}: there is no argument {unknown[0]!r}; it takes {', '.join(known) or 'none'}")
        for name, declared in cls.arguments().items():
            if declared.required and arguments.get(name) is None:
                raise TypeError(f"{cls.name}: give {name}, which must be {declared.check.expected}")

    def immaterial(self, bearing: Bearing) -> set[str]:
        """Returns the arguments that a cache key or a checkpoint may leave out.

        ``bearing`` is the greatest kind of difference that the caller need not notice.
        """
        declared = self.arguments().items()
        return {name for name, each in declared if each.bearing <= bearing and each.usual in (None, vars(self)[name])}

    def validate(self) -> None:
        """Checks the arguments against each other, and raises ``ValueError`` if they conflict."""

    def takes(self) -> Takes:
        """Returns how many inputs the node takes, and of which kinds."""
        return Takes((), "nothing")

    def gives(self) -> Kind:
        """Returns the kind of the result, as far as that is known without the inputs."""
        return Kind.ARRAY

    def accepts(self, inputs: Sequence["Declaration"]) -> bool:
        """Returns whether these nodes may be the inputs. Override it only where their kinds cannot tell."""
        return self.takes().allows([given.gives() for given in inputs])

    def check_after(self, earlier: "Declaration") -> None:
        """Raises ``ValueError`` if this node cannot depend on ``earlier``, however indirectly.

        The builder calls it only if ``is_stage`` is true.
        """

    def callable_name(self) -> str | None:
        """Returns the name of the user's object that the node needs, among the graph's callables, if any."""
        return None

    def may_change(self) -> bool:
        """Returns whether a sample's result may differ between epochs, even if its inputs do not."""
        return self.is_random() or any(self.varying())

    def is_random(self) -> bool:
        """Returns whether the node, with these arguments, makes random draws of its own."""
        return False

    def motion(self) -> Motion:
        """Returns how the node moves the pixels of its first input. With ``AFFINE``, ``geometry`` must say where."""
        return Motion.UNKNOWN

    def geometry(self, images: Images) -> Sequence[Move]:
        """Returns the moves that take the pixels of ``images`` to the result, in order.

        It is called on the result of ``drawn``.
        """
        return ()

    def moves(self, images: Images) -> Sequence[Move]:
        """Returns the moves that boxes follow: ``geometry``, but no move for the samples whose ``when`` is 0."""
        return self.geometry(images)

    def follow(self, scene: Scene, images: Images) -> Scene:
        """Returns where the objects of ``scene`` are after this node. Override it where ``moves`` cannot say that."""
        for move in self.moves(images):
            scene = scene.moved(move)
        return scene

    def chooser(self, inputs: Sequence["Declaration"]) -> Chooser | None:
        """Returns what chooses this node's window, if the image's boxes decide it. ``inputs`` are the node's inputs."""
        return None

    def varying(self) -> Iterator[Varying]:
        """Yields the arguments that have their own value for each sample."""
        return (value for value in self.__dict__.values() if isinstance(value, Varying))

    def drawn(self, draw: Draw) -> Self:
        """Returns a copy in which the varying arguments have their values for the current batch."""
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
        """Returns a copy as ``drawn`` does, for one sample, with the last of each varying argument's ``extremes``.

        The graph uses it to work out typical shapes before there is any batch.
        """
        other = object.__new__(type(self))
        typical = {name: np.array(v.extremes()[-1:] or [1]) for name, v in vars(self).items() if isinstance(v, Varying)}
        vars(other).update(vars(self) | typical)
        return other


DECLARED: dict[str, type[Declaration]] = {}
"""Every class that ``declare`` has registered, by its stored name."""

_Class = TypeVar("_Class", bound=type[Declaration])


def declare(name: str) -> Callable[[_Class], _Class]:
    """Returns a class decorator that registers a declaration under ``name``.

    Pipeline files store that name and the names of the arguments, so neither can ever change.
    """

    def register(cls: _Class) -> _Class:
        cls.name, DECLARED[name] = name, cls
        return cls

    return register
