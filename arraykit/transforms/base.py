"""``Transform``, the base of all transforms."""

import dataclasses
import functools
import inspect
import random
from collections.abc import Container, Hashable
from typing import Any, ClassVar

import numpy as np

from arraykit import fn
from arraykit.data.sample import Sample, SampleField
from arraykit.ops.core import checks
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.transforms import affines, audio_calls, calling, saving

When = ParameterHandle | None
"""A parameter that is 0 for the samples that must pass unchanged, or None if a transform applies to all."""

_PROBABILITY = checks.real(0, 1, rounded=False)
_PLAIN = frozenset([int, float, bool, str, type(None)])

CLASSES: dict[str, type["Transform"]] = {}
"""The package's own transforms, by the names that files know them by."""


@functools.cache
def _parameters(kind: Any) -> list[inspect.Parameter]:  # mypy takes a class with __hash__ for unhashable
    return list(inspect.signature(kind).parameters.values())


def parameters_of(kind: type) -> list[inspect.Parameter]:
    """Returns the parameters of a transform class's constructor."""
    return _parameters(kind)


def frozen(value: Any) -> Any:
    """Returns a hashable snapshot of ``value``, which stays the same if ``value`` is changed later."""
    if type(value) in _PLAIN:  # each call of a transform comes here for each argument
        return value
    if isinstance(value, Transform):
        return type(value), *map(frozen, value.arguments().values())
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, dict):
        return tuple((key, frozen(each)) for key, each in value.items())
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype, value.tobytes()
    if isinstance(value, np.dtype):
        return np.dtype, value.name
    return value if isinstance(value, Hashable) else id(value)  # a user's function, which a kept graph keeps alive


class Transform:
    """The base of all transforms. A transform holds only its arguments, and works by adding operators to a graph.

    A subclass implements ``add_operators``, which a loader or a direct call reaches through ``add_to_graph``. Its
    ``__init__`` takes ``p``, passes that on, and keeps each other argument in the attribute of the same name. Printing,
    comparing and saving follow from those attributes.

    Args:
        p: The probability that the transform applies to a sample.
    """

    takes_views: ClassVar[bool] = False
    """Whether ``add_operators`` takes fields that are lists of views. If not, it is called once for each view."""

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("arraykit.transforms.") and not cls.__name__.startswith("_"):
            CLASSES[cls.__name__] = cls

    def __init__(self, p: float = 1.0) -> None:
        self.p = _PROBABILITY(self.name, "p", p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        """Adds this transform's operators to the current graph, and returns the sample's fields after them.

        The operators must leave a sample unchanged where ``when`` is 0. ``when`` already includes the draw for ``p``.
        """
        raise NotImplementedError

    def add_to_graph(self, sample: Sample, when: When = None) -> Sample:
        """Calls ``add_operators`` with the probability ``p``, and for each view by itself. Callers use this method."""
        sample = sample.with_scales()
        if not self.takes_views and (count := max((len(each.views) for each in sample.entries.values()), default=0)):
            return with_views(sample, [self.add_to_graph(_view(sample, index), when) for index in range(count)])
        if self.probability() < 1:
            coin = fn.random.coin_flip(self.probability())
            when = coin if when is None else when & coin
        result = self.add_operators(sample, when)
        return result if self.takes_views else affines.without_stale_affine(sample, result, bool(self.takes_volumes()))

    def __call__(self, *inputs: Any, seed: int | None = None) -> Any:
        """Transforms one sample at once, on the CPU, to the values that a loader would give.

        Args:
            inputs: A path, a file's bytes, a Pillow image or an array. Or several fields, in a dict or one after
                another. A key with the word ``image`` or ``mask`` says what a field is, and so does wrapping it in
                ``ak.data.Image`` or ``ak.data.Mask``. Other fields come back as they are.
            seed: Fixes the draws. By default they follow torch's generator if torch is loaded, and otherwise
                Python's ``random``.

        Returns:
            The fields in the same form, with channels first. A torch or CuPy array gives one on its device, and
            anything else gives NumPy's.

        Example::

            x = transform("cat.jpg")
            pair = transform({"image": photo, "mask": labels})
        """
        given = inputs[0] if len(inputs) == 1 else inputs
        if self.mixes_samples():
            return self.call_on_batch(given, random.Random(calling.seed_of(self.name, seed)))
        if axes := self.audio_axes():
            return audio_calls.call(self.name, self.add_to_graph, frozen(self), given, seed, axes)
        of_volumes = self.takes_volumes() is not False
        return calling.call(
            self.name, self.add_to_graph, frozen(self), given, seed, self.pillow_modes(), of_volumes, self.takes_clips()
        )

    def takes_volumes(self) -> bool | None:
        """Returns whether this is, or holds, a transform of volumes.

        It is None for one that takes any rank and moves nothing.

        Unless it is False, a direct call takes an array of three or four axes for one volume.
        """
        return False

    def takes_clips(self) -> bool:
        """Whether it is, or holds, a transform of time. A call then takes an array of four axes for one clip."""
        return False

    def audio_axes(self) -> int:
        """1 if its first transform of audio takes waveforms, 2 if that takes spectrograms, and 0 if it has none."""
        return 0

    def mixes_samples(self) -> bool:
        """Returns whether this is, or holds, a ``MixUp`` or ``CutMix``. A direct call then takes a whole batch."""
        return False

    def mix_batch(self, batch: Any, draws: random.Random) -> Any:
        """Applies a transform that ``mixes_samples`` to a batch.

        ``call_on_batch`` has already made the draw for ``p``.
        """
        raise NotImplementedError

    def call_on_batch(self, batch: Any, draws: random.Random) -> Any:
        """Transforms a batch at once. As in torchvision, all its samples get the same draws."""
        if not self.mixes_samples():
            return self(batch, seed=draws.getrandbits(63))
        return self.mix_batch(batch, draws) if draws.random() < self.probability() else batch

    def pillow_modes(self) -> list[str | None]:
        """Returns ``[mode]`` if a direct call must give Pillow images, and otherwise an empty list."""
        return []

    def save(self, path: Any = None) -> bytes:
        """Writes the transform to ``path``, if one is given, and returns the file's bytes. ``load`` reads either.

        Example::

            transform.save("eval.transform")
        """
        return saving.write(self, path)

    def probability(self) -> float:
        """Returns the probability that the whole transform applies.

        It is ``p``, unless torchvision gives ``p`` another meaning.
        """
        return self.p

    @property
    def name(self) -> str:
        """The class's name, which errors and saved files use."""
        return type(self).__name__

    def arguments(self) -> dict[str, Any]:
        """Returns the constructor's arguments that make this transform again, by name."""
        return {parameter.name: getattr(self, parameter.name) for parameter in parameters_of(type(self))}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transform) and frozen(other) == frozen(self)

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        """A call that makes the transform. Arguments that have their defaults are left out."""
        parts: list[str] = []
        for parameter in parameters_of(type(self)):
            value = getattr(self, parameter.name)
            if parameter.kind == parameter.VAR_POSITIONAL:
                parts += map(_shown, value)
            elif parameter.default is parameter.empty and parameter.kind != parameter.KEYWORD_ONLY:
                parts.append(_shown(value))
            elif frozen(value) != frozen(parameter.default):
                parts.append(f"{parameter.name}={_shown(value)}")
        return f"{self.name}({', '.join(parts)})"


def _shown(value: Any) -> str:
    if isinstance(value, list) and value and all(isinstance(each, Transform) for each in value):
        lines = "".join(f"\n{each!r}," for each in value)
        return "[" + lines.replace("\n", "\n    ") + "\n]"
    return repr(value.name if isinstance(value, np.dtype) else value)


def _view(sample: Sample, index: int) -> Sample:
    """Returns the sample with each list of views replaced by its item ``index``."""
    entries = {name: entry.views[index] if entry.views else entry for name, entry in sample.entries.items()}
    return dataclasses.replace(sample, entries=entries)


def with_views(sample: Sample, views: list[Sample], names: Container[str] = ()) -> Sample:
    """Returns ``sample`` with some fields made into lists, which have an item from each of ``views``.

    Those fields are ``names``, and any that a view has changed.
    """
    entries = {name: entry for name, entry in sample.entries.items() if all(name in view.entries for view in views)}
    for name, entry in dict(entries).items():
        items = tuple(view.entries[name] for view in views)
        if name in names or entry.views or any(item is not entry for item in items):
            entries[name] = SampleField(entry.role, views=items)
    return dataclasses.replace(sample, entries=entries)


def checked_transform(owner: str, given: Any) -> Transform:
    """Returns ``given`` if it is one of our transforms. Otherwise it raises a ``TypeError`` that says what to write."""
    if isinstance(given, Transform):
        return given
    kind = given if isinstance(given, type) else type(given)
    if issubclass(kind, Transform):
        raise TypeError(f"{owner}: got the class {kind.__name__}; call it, as in {kind.__name__}(...)")
    if (package := kind.__module__.partition(".")[0]) == "torchvision":
        raise TypeError(
            f"{owner}: got torchvision's {kind.__name__}, which cannot run in a pipeline; take it from "
            "arraykit.transforms, where the names and arguments are the same"
        )
    remedy = "wrap a function of a NumPy array in Lambda" if callable(given) else "take one from arraykit.transforms"
    origin = "" if package in ("builtins", "__main__") else f" from {package}"
    raise TypeError(f"{owner}: a transform must be one of arraykit.transforms, got {given!r:.200}{origin}; {remedy}")
