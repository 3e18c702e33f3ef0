"""Windows that may reach outside the image, with torchvision's geometry: crops, padding and zooming out.

A window that is known to lie inside fuses with the image pass around it. One that is padded with one value is a plain
copy. Only other padding works pixel by pixel.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.effects import warps
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Draw, Varying, argument, declare
from arraykit.ops.core.geometry import Images, Motion, Move
from arraykit.ops.core.pairing import Geometric, Pairing
from arraykit.ops.core.randomness import Random
from arraykit.ops.filling import Filling
from arraykit.ops.passes.base import Pass
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.effect import Frames
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import SIZE, Axes, fits_image_pass
from arraykit.ops.passes.view import View, ViewOperator

MODE = checks.one_of(*warps.PADDINGS)
_AMOUNTS = checks.many(checks.integer(-MAX_SIDE, MAX_SIDE), [1, 2, 4])
PADDING = checks.Check(
    "one integer, (left and right, top and bottom), or (left, top, right, bottom)",
    lambda given: (_AMOUNTS.convert(given) * 4)[:4],
)
SIDE_RANGE = checks.interval(checks.real(1), "(low, high), with 1 <= low <= high")

Rectangle = tuple[Any, Any, Any, Any]
"""The top, left, height and width. Each is a number, or one for each sample."""


class _Window(Filling):
    """An operator whose result is a window of the image, which may reach outside it.

    A subclass implements ``place``.
    """

    effect = warps.PAD

    padding_mode: str = argument(MODE, "constant")

    def place(self, heights: np.ndarray, widths: np.ndarray) -> Rectangle:
        """Returns the window for images of these sizes. All lengths are in pixels of the call's smallest input."""
        raise NotImplementedError

    def may_pad(self) -> bool:
        """Returns False if the window never reaches outside the image, or if that would be an error."""
        return True

    def in_smallest(self, lengths: Sequence[int]) -> list[int]:
        return [length // self.first_scale for length in lengths]

    def _unchecked(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        window = self.place(heights // self.own_scale, widths // self.own_scale)
        own = (each * self.own_scale + np.zeros_like(heights) for each in window)
        return np.array(list(map(self.chosen, own, (0, 0, heights, widths))), np.int64)

    def window(self, heights: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """The top, left, height and width of each sample's window, as four rows."""
        window = self._unchecked(heights, widths)
        if (wrong := ((window[2:] < 1) | (window[2:] > MAX_SIDE)).any(axis=0)).any():
            row = wrong.argmax()
            raise ValueError(
                f"{self.name}: an image of {heights[row]} by {widths[row]} would become {window[2, row]} by "
                f"{window[3, row]}, but its sides must be from 1 to {MAX_SIDE:,}"
            )
        self.check_fit(window, heights, widths)
        return window

    def check_fit(self, window: np.ndarray, heights: np.ndarray, widths: np.ndarray) -> None:
        """Raises ``ValueError`` for an image that is too small."""

    def refuse_larger(self, window: np.ndarray, heights: np.ndarray, widths: np.ndarray, remedy: str) -> None:
        if (wrong := self.chosen((window[2] > heights) | (window[3] > widths), False)).any():
            row = wrong.argmax()
            raise ValueError(
                f"{self.name}: a crop of {window[2, row]} by {window[3, row]} does not fit in an image of "
                f"{heights[row]} by {widths[row]}; {remedy}"
            )

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        sides = np.array([source.shape[Axes.of(source).sides]]).T
        return tuple(self.typical()._unchecked(*sides)[2:, 0].clip(1, MAX_SIDE).tolist())

    def keeps_size(self) -> bool:
        return False

    def motion(self) -> Motion:
        """Boxes can follow only constant padding. The other modes repeat objects where they have no boxes."""
        return Motion.AFFINE if self.padding_mode == "constant" or not self.may_pad() else Motion.UNKNOWN

    def geometry(self, images: Images) -> Sequence[Move]:
        return [Move.crop(self.window(*images.sides.T).T)]

    def fill(self, frames: Frames) -> None:
        top, left, frames.result_height, frames.result_width = self.window(frames.height, frames.width)
        frames.set(left, top, warps.PADDINGS.index(self.padding_mode), *self.fills(frames.source))

    def passed_rows(self, count: int) -> None:
        """Returns None, since a sample that passes unchanged simply gets its whole image as its window."""

    def _is_fused(self, source: Field) -> bool:
        return not self.may_pad() and fits_image_pass(source)

    def _is_copy(self, source: Field, target: Field) -> bool:
        fill, *others = set(self.fills(source))
        is_plain = self.padding_mode == "constant" and not others and (fill % 1 == 0 or source.dtype in checks.FLOATS)
        is_alike = source.dtype == target.dtype and Axes.of(source) == Axes.of(target)
        return is_alike and (is_plain or not self.may_pad())

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        return [] if self._is_fused(source) or self._is_copy(source, target) else super().prepare(source, target)

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        if self._is_fused(sources[0]):
            return _Fused(whole=self).passes(sources, target)
        if self._is_copy(sources[0], target):
            return _Copied(whole=self).passes(sources, target)
        return super().passes(sources, target)


class _StandIn(Geometric):
    """Presents a ``_Window`` to a fused pass or a view pass, where one of those can do its work faster."""

    whole: _Window

    def __init__(self, *, whole: _Window) -> None:
        vars(self).update(whole=whole, name=whole.name, pair=whole.pair, when=None)

    def varying(self) -> Iterator[Varying]:
        return self.whole.varying()

    def drawn(self, draw: Draw) -> Self:
        return type(self)(whole=self.whole.drawn(draw))

    def pairing(self, sizes: np.ndarray) -> list[Pairing]:
        return self.whole.pairing(sizes)


class _Fused(_StandIn, FusedOperator):
    actions = Action.WINDOW

    def record(self, edits: Edits, source: Field) -> None:
        edits.window(*self.whole.window(edits.height, edits.width))


class _Copied(_StandIn, ViewOperator):
    def axes_of(self, source: Field) -> tuple[int, ...]:
        return Axes.of(source)[:2]

    def pairing(self, sizes: np.ndarray) -> list[Pairing]:
        return super().pairing(sizes[:, :2])  # without the channels of an image that has no layout

    def fill(self, source: Field) -> float | None:
        return self.whole.fills(source)[0] if self.whole.may_pad() else None

    def record(self, view: View, source: Field) -> None:
        rows, columns = self.axes_of(source)
        top, left, height, width = self.whole.window(view.sizes[:, rows], view.sizes[:, columns])
        view.window(rows, top, height)
        view.window(columns, left, width)


@declare("crop_or_pad")
class CropOrPad(_Window):
    """Crops a window of ``size``. A smaller image is padded, or without ``pads`` is an error."""

    size: tuple[int, ...] = argument(SIZE)
    top: float = argument(checks.FRACTION, 0.5)
    left: float = argument(checks.FRACTION, 0.5)
    round_down: bool = argument(checks.FLAG, False)
    pads: bool = argument(checks.FLAG, True)

    def validate(self) -> None:
        self.require_whole("size", self.size)

    def may_pad(self) -> bool:
        return self.pads

    def _start(self, slack: np.ndarray, position: float) -> np.ndarray:
        place = slack * position
        return np.trunc(place) if self.round_down else np.where(slack < 0, np.trunc(place), np.rint(place))

    def place(self, heights: np.ndarray, widths: np.ndarray) -> Rectangle:
        height, width = self.in_smallest(self.size)
        return self._start(heights - height, self.top), self._start(widths - width, self.left), height, width

    def geometry(self, images: Images) -> Sequence[Move]:
        """Where torchvision pads, it rounds the window of the pixels towards 0, but that of boxes to even."""
        (move,) = super().geometry(images)
        if self.round_down or self.first_scale > 1:
            return [move]
        slack = (images.sides - self.size) * (self.top, self.left)
        down, across = (self.chosen(each, 0) for each in np.where(slack < 0, np.trunc(slack) - np.rint(slack), 0).T)
        return [move._replace(nudge=(across, down))]

    def check_fit(self, window: np.ndarray, heights: np.ndarray, widths: np.ndarray) -> None:
        if not self.pads:
            self.refuse_larger(window, heights, widths, "resize or pad it first")


@declare("random_padded_crop")
class RandomPaddedCrop(_Window, Random):
    """Adds ``padding``, and crops a window of ``size`` at a uniformly random place.

    With ``pad_if_needed``, a side that is still too short gets what it lacks at both ends. Otherwise that is an error.
    """

    size: tuple[int, ...] = argument(SIZE)
    padding: tuple[int, ...] = argument(PADDING, (0, 0, 0, 0))
    pad_if_needed: bool = argument(checks.FLAG, False)

    def validate(self) -> None:
        self.require_whole("size", self.size)
        self.require_whole("padding", self.padding)

    def may_pad(self) -> bool:
        return self.pad_if_needed or max(self.padding) > 0

    def place(self, heights: np.ndarray, widths: np.ndarray) -> Rectangle:
        (height, width), (left, top, right, bottom) = self.in_smallest(self.size), self.in_smallest(self.padding)
        down, across = self.uniform(2).T

        def start(slack: np.ndarray, before: int, draws: np.ndarray) -> np.ndarray:
            return np.floor(draws * (abs(slack) + 1)) + np.minimum(slack, 0) - before

        slacks = heights + top + bottom - height, widths + left + right - width
        return start(slacks[0], top, down), start(slacks[1], left, across), height, width

    def check_fit(self, window: np.ndarray, heights: np.ndarray, widths: np.ndarray) -> None:
        if not self.pad_if_needed:
            left, top, right, bottom = map(self.own, self.padding)
            self.refuse_larger(
                window, heights + top + bottom, widths + left + right, "resize it first, or pass pad_if_needed=True"
            )


@declare("pad_sides")
class PadSides(_Window):
    """Adds ``padding`` pixels at the left, top, right and bottom. A negative number crops."""

    padding: tuple[int, ...] = argument(PADDING)

    def validate(self) -> None:
        self.require_whole("padding", self.padding)

    def may_pad(self) -> bool:
        return max(self.padding) > 0

    def place(self, heights: np.ndarray, widths: np.ndarray) -> Rectangle:
        left, top, right, bottom = self.in_smallest(self.padding)
        return -top, -left, heights + top + bottom, widths + left + right


@declare("zoom_out")
class ZoomOut(_Window, Random):
    """Places the image at a uniformly random spot on a canvas that is larger by a factor within ``side_range``."""

    side_range: tuple[float, ...] = argument(SIDE_RANGE, (1.0, 4.0))

    def place(self, heights: np.ndarray, widths: np.ndarray) -> Rectangle:
        (low, high), (size, down, across) = self.side_range, self.uniform(3).T
        factor = (low + size * (high - low)).astype(np.float32)  # as torchvision rounds
        height, width = (np.floor(side.astype(np.float32) * factor) for side in (heights, widths))
        return -np.floor((height - heights) * down), -np.floor((width - widths) * across), height, width
