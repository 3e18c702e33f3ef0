"""Windows, flips, quarter turns and padding of samples of any rank and dtype."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.fields import SAMPLES, Field, Kind, Takes
from arraykit.ops.core import checks
from arraykit.ops.core.axes import AXES, checked_axes, chosen_axes, permuted_layout, spatial_axes
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.base import ArrayOperator
from arraykit.ops.passes.view import View, ViewOperator
from arraykit.ops.precision import Precise
from arraykit.types import Layout, OutOfBounds

_LENGTH, _INDEX = checks.integer(-1), checks.integer(-(2**31))
_WHOLE_OR_SIDE = checks.Check("", lambda side: -1 if side is None else _LENGTH.where("", bool).convert(side))
WINDOW = checks.many(_WHOLE_OR_SIDE, range(1, 65), "a list of positive integers, with None or -1 for a whole axis")
_COUNTS = checks.many(checks.integer(0))


class _Padding(ViewOperator, Precise):
    precise = ("fill_value",)

    axes: tuple[int, ...] = argument(AXES, ())
    fill_value: float = argument(checks.real(), 0.0)
    mask_fill_value: int = argument(_INDEX, 0)

    def fill(self, source: Field) -> float | None:
        return self.mask_fill_value if self.accompanies(source) else self.exact("fill_value")


@declare("random_window")
class RandomWindow(_Padding, Random):
    """Crops a window of ``shape`` at a uniformly random place. A smaller sample is padded on both sides."""

    shape: tuple[int, ...] = argument(WINDOW)

    def axes_of(self, source: Field) -> tuple[int, ...]:
        axes = chosen_axes(self.name, self.axes, len(self.shape), source)
        return tuple(axis for axis, side in zip(axes, self.shape, strict=True) if side > 0)

    def record(self, view: View, source: Field) -> None:
        places = [place for place, side in enumerate(self.shape) if side > 0]
        for axis, place, draws in zip(self.axes_of(source), places, self.uniform(len(places)).T, strict=True):
            side = self.shape[place]
            slack = view.sizes[:, axis] - side
            starts = np.floor(draws * (slack + 1))
            if view.others:
                centres = view.others[0][:, 1 + place] - 1
                starts = np.where(centres < 0, starts, np.clip(centres - side // 2, 0, slack))
            view.window(axis, np.where(slack < 0, -(-slack // 2), starts), side)


@declare("biased_window")
class BiasedWindow(RandomWindow):
    """A ``random_window`` that is centred on the point that its second input gives.

    A batch is planned from shapes alone, so that input carries the point in its shape: it is an empty sample of shape
    ``(0, *(point + 1))``. A shape of all zeros leaves the window at a random place.
    """

    inputs, is_eager = 2, False

    def takes(self) -> Takes:
        return Takes((SAMPLES, {Kind.POINTS}), "a decoded image or array, and the points of a mask's foreground")


@declare("flip_axes")
class FlipAxes(ViewOperator, Random):
    """Reverses each of ``axes``, independently and with ``probability``."""

    axes: tuple[int, ...] = argument(AXES.where("an axis or a list of axes", bool))
    probability: PerSample = argument(checks.FRACTION, 1.0, per_sample=True)

    def is_random(self) -> bool:
        return self.probability not in (0, 1)

    def keeps_size(self) -> bool:
        return True

    def axes_of(self, source: Field) -> tuple[int, ...]:
        return checked_axes(self.name, self.axes, len(source.shape))

    def record(self, view: View, source: Field) -> None:
        for axis, draws in zip(self.axes_of(source), self.uniform(len(self.axes)).T, strict=True):
            view.flip(axis, draws < self.probability)


@declare("rot90")
class QuarterTurns(ViewOperator):
    """Rotates by ``k`` quarter turns from the first of two ``axes`` towards the second, as NumPy's ``rot90`` does."""

    k: PerSample = argument(_INDEX, 1, per_sample=True)
    axes: tuple[int, ...] = argument(checks.many(checks.integer(-64, 63), [0, 2], "two axes"), ())

    def keeps_shape(self) -> bool:
        return isinstance(self.k, int) and self.k % 2 == 0

    def axes_of(self, source: Field) -> tuple[int, ...]:
        return chosen_axes(self.name, self.axes or spatial_axes(source)[-2:], 2, source)

    def record(self, view: View, source: Field) -> None:
        (first, second), turns, order = self.axes_of(source), np.asarray(self.k) % 4, list(range(len(source.shape)))
        view.flip(first, turns >= 2)
        view.flip(second, (turns == 1) | (turns == 2))
        order[first], order[second] = second, first
        view.permute(order, turns % 2 == 1)


@declare("transpose")
class Transpose(ViewOperator):
    """Reorders the axes, so that axis ``i`` of the result is axis ``perm[i]`` of the sample."""

    perm: tuple[int, ...] = argument(AXES)
    output_layout: Layout | None = argument(checks.optional(checks.choice(Layout)), None)

    def axes_of(self, source: Field) -> tuple[int, ...]:
        if sorted(axis + len(source.shape) * (axis < 0) for axis in self.perm) != list(range(len(source.shape))):
            raise ValueError(
                f"{self.name}: perm must have each axis of a sample of shape {source.shape} once, got {self.perm}"
            )
        return checked_axes(self.name, self.perm, len(source.shape))

    def layout_of(self, source: Field) -> Layout:
        return permuted_layout(source, self.axes_of(source)) if self.output_layout is None else self.output_layout

    def record(self, view: View, source: Field) -> None:
        view.permute(self.axes_of(source))


@declare("slice")
class Slice(_Padding):
    """Cuts ``shape`` elements from ``anchor`` on, along ``axes`` or else the first axes."""

    anchor: PerSample = argument(checks.many(_INDEX, range(1, 65)), per_sample=_INDEX)
    shape: PerSample = argument(WINDOW, per_sample=_LENGTH)
    out_of_bounds_policy: OutOfBounds = argument(checks.choice(OutOfBounds), OutOfBounds.ERROR)

    @classmethod
    def respelled(cls, arguments: Any) -> dict[str, Any]:
        others = super().respelled(arguments)
        if (fill := others.pop("fill_values", None)) is not None:
            (others["fill_value"],) = checks.many(checks.real(rounded=False), [1], "one number")(
                cls.name, "fill_values", fill
            )
        return others

    def _lists(self) -> list[Any]:
        return [each if isinstance(each, tuple) else (each,) for each in (self.anchor, self.shape)]

    def validate(self) -> None:
        if len({*map(len, self._lists())}) > 1:
            raise ValueError(f"{self.name}: anchor and shape must be equally long, got {self.anchor} and {self.shape}")

    def fill(self, source: Field) -> float | None:
        return super().fill(source) if self.out_of_bounds_policy == OutOfBounds.PAD else None

    def axes_of(self, source: Field) -> tuple[int, ...]:
        count = len(self._lists()[0])
        return chosen_axes(self.name, self.axes or tuple(range(count)), count, source)

    def typical_shape(self, *sources: Field) -> tuple[int, ...]:
        """Never raises for being out of bounds, since the real samples may be larger than the typical one."""
        if self.out_of_bounds_policy != OutOfBounds.ERROR:
            return super().typical_shape(*sources)
        return self.replaced(out_of_bounds_policy=OutOfBounds.PAD).typical_shape(*sources)

    def record(self, view: View, source: Field) -> None:
        self.cut(view, self.axes_of(source), *self._lists())

    def cut(self, view: View, axes: Sequence[int], all_anchors: Any, all_lengths: Any) -> None:
        """Along each axis, the anchor and the length are one number or one for each sample."""
        for axis, anchors, lengths in zip(axes, all_anchors, all_lengths, strict=True):
            sizes = view.sizes[:, axis]
            starts = anchors + np.zeros_like(sizes)
            stops = np.where(np.less(lengths, 0), np.maximum(sizes, starts), starts + lengths)
            if self.out_of_bounds_policy == OutOfBounds.TRIMTOSHAPE:
                starts, stops = np.clip(starts, 0, sizes), np.clip(stops, 0, sizes)
            elif self.out_of_bounds_policy == OutOfBounds.ERROR and (outside := (starts < 0) | (stops > sizes)).any():
                row = outside.argmax()
                raise ValueError(
                    f"{self.name}: axis {axis} has {sizes[row]} elements, so it cannot give {starts[row]:.0f} to "
                    f"{stops[row]:.0f}; set out_of_bounds_policy to types.PAD or types.TRIMTOSHAPE"
                )
            view.window(axis, starts, stops - starts)


@declare("placed_slice")
class PlacedSlice(Slice):
    """A ``slice`` whose second input says where: a sample of the shape ``(0, *anchor, *shape)``."""

    inputs = 2
    is_eager = False

    anchor: PerSample = argument(checks.one_of(None), None, public=False)
    shape: PerSample = argument(checks.one_of(None), None, public=False)

    def takes(self) -> Takes:
        return Takes((SAMPLES, {Kind.POINTS}), "a decoded image or array, and the bounds of its slice")

    def axes_of(self, source: Field) -> tuple[int, ...]:
        """Without ``axes`` it may work on any, since only the bounds tell how many they are."""
        return checked_axes(self.name, self.axes or range(len(source.shape)), len(source.shape))

    def record(self, view: View, source: Field) -> None:
        anchors, lengths = np.split(view.others[0][:, 1:].T, 2)
        axes = chosen_axes("slice", self.axes or tuple(range(len(anchors))), len(anchors), source)
        self.cut(view, axes, anchors, lengths)


@declare("row")
class Row(ArrayOperator):
    """``sample[index]``. It gives each of the parts of a node that computes several at once."""

    is_eager = False

    index: int = argument(checks.integer(0))

    def result(self, *sources: Field) -> Field:
        return sources[0]._replace(shape=sources[0].shape[1:])

    def keeps_size(self) -> bool:
        return False

    def shapes(self, sources: Sequence[Field], shapes: Sequence[np.ndarray]) -> np.ndarray:
        return shapes[0][:, 1:]

    def run(self, out: Array, *samples: Array) -> None:
        out[...] = samples[0][:, self.index]


@declare("pad")
class Pad(_Padding):
    """Adds ``before`` and ``after`` elements, then more at the end: up to ``shape``, and to a multiple of ``align``.

    Each of the four is one number, or one for each of ``axes``.
    """

    before: tuple[int, ...] = argument(_COUNTS, (0,))
    after: tuple[int, ...] = argument(_COUNTS, (0,))
    shape: tuple[int, ...] = argument(WINDOW, (-1,))
    align: tuple[int, ...] = argument(checks.many(checks.integer(1)), (1,))

    def _lists(self) -> list[tuple[int, ...]]:
        return [self.before, self.after, self.shape, self.align]

    def validate(self) -> None:
        if len({*map(len, self._lists()), len(self.axes) or 1} - {1}) > 1 or not all(self._lists()):
            raise ValueError(
                f"{self.name}: before, after, shape and align must each have one number, or one for each axis, got "
                f"{', '.join(map(str, self._lists()))}"
            )

    def axes_of(self, source: Field) -> tuple[int, ...]:
        count = max(*map(len, self._lists()), len(self.axes))
        return (
            chosen_axes(self.name, self.axes, count, source) if count > 1 or self.axes else tuple(spatial_axes(source))
        )

    def record(self, view: View, source: Field) -> None:
        axes = self.axes_of(source)
        lists = (np.resize(each, len(axes)) for each in self._lists())
        for axis, before, after, least, multiple in zip(axes, *lists, strict=True):
            sizes = np.maximum(view.sizes[:, axis] + before + after, least)
            view.window(axis, -before, sizes + -sizes % multiple)
