"""Resizes with torchvision's sizes, rounding and filters. They fuse like those of ``resizing``."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.fields import Field
from arraykit.kernels import filters
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops import windows
from arraykit.ops.any_image import AnyImage
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.geometry import Images, Move
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import SIZE

FILTERS = {
    "nearest": filters.UNDER_CORNER,
    "nearest-exact": filters.UNDER_CENTRE,
    "bilinear": filters.LINEAR,
    "bicubic": filters.CUBIC,
    "lanczos": filters.LANCZOS,
}
LENGTH = checks.integer(1, MAX_SIDE)
RANGE = checks.interval(checks.POSITIVE, "(low, high), with 0 < low <= high")
_ATTEMPTS = 10


class _Scaling(AnyImage, FusedOperator):
    actions = Action.RESAMPLE

    interpolation: str = argument(checks.one_of(*FILTERS), "bilinear")
    """The filter. A mask takes ``"nearest"`` in place of any filter that blends."""
    antialias: bool = argument(checks.FLAG, True)

    def sides(self, heights: np.ndarray, widths: np.ndarray) -> tuple[Any, Any]:
        """Returns the results' heights and widths, given the sources'. All are in pixels of the first input."""
        raise NotImplementedError

    def record(self, edits: Edits, source: Field) -> None:
        kind, before = FILTERS[self.interpolation], (edits.height, edits.width)
        if kind > filters.NEAREST and self.is_mask(source):
            kind = filters.UNDER_CORNER
        wanted = (np.maximum(side, self.first_scale) for side in self.sides(*map(self.first_sides, before)))
        heights, widths = (self.chosen(self.own(new), old) for new, old in zip(wanted, before, strict=True))
        edits.resize(self.name, heights, widths, kind, self.antialias and kind > filters.NEAREST)

    def geometry(self, images: Images) -> Sequence[Move]:
        return [move._replace(is_centred=self.interpolation == "nearest-exact") for move in super().geometry(images)]


@declare("resize_to")
class ResizeTo(_Scaling):
    """Resizes to ``size``, or so that the shorter side is ``shorter`` and the longer at most ``max_size``.

    A side that follows from the proportions is rounded down.
    """

    size: tuple[int, ...] | None = argument(checks.optional(SIZE), None)
    shorter: PerSample = argument(checks.optional(LENGTH), None, per_sample=LENGTH)
    max_size: int | None = argument(checks.optional(LENGTH), None)

    def validate(self) -> None:
        if (self.size is None) == (self.shorter is None and self.max_size is None):
            raise ValueError(f"{self.name}: give either size, or one or both of shorter and max_size")

    def sides(self, heights: np.ndarray, widths: np.ndarray) -> tuple[Any, Any]:
        if self.size:
            return self.size[0], self.size[1]
        short, long = np.minimum(heights, widths), np.maximum(heights, widths)
        if self.shorter is not None:
            wanted = np.asarray(self.shorter, np.int64)
            short, long = wanted, wanted * long // short
        if self.max_size:
            is_limited = True if self.shorter is None else long > self.max_size
            short = np.where(is_limited, self.max_size * short // long, short)
            long = np.where(is_limited, self.max_size, long)
        is_upright = widths <= heights
        return np.where(is_upright, long, short), np.where(is_upright, short, long)


@declare("resize_within")
class ResizeWithin(_Scaling):
    """Resizes by one factor, which takes the shorter side to ``shorter`` unless the longer would exceed ``max_size``.

    Height and width are rounded down.
    """

    shorter: PerSample = argument(LENGTH, per_sample=True)
    max_size: int | None = argument(checks.optional(LENGTH), None)

    def sides(self, heights: np.ndarray, widths: np.ndarray) -> tuple[Any, Any]:
        factor = self.shorter / np.minimum(heights, widths)
        if self.max_size:
            factor = np.minimum(factor, self.max_size / np.maximum(heights, widths))
        return np.floor(heights * factor), np.floor(widths * factor)


@declare("resize_to_fit")
class ResizeToFit(_Scaling):
    """Resizes by one factor, so that the image just fits within ``size``, or with ``cover`` just covers it.

    Height and width are rounded to the nearest pixel.
    """

    size: tuple[int, ...] = argument(SIZE)
    cover: bool = argument(checks.FLAG, False)

    def sides(self, heights: np.ndarray, widths: np.ndarray) -> tuple[Any, Any]:
        reduction = (np.minimum if self.cover else np.maximum)(heights / self.size[0], widths / self.size[1])
        return np.rint(heights / reduction), np.rint(widths / reduction)


@declare("scale_jitter")
class ScaleJitter(_Scaling):
    """Resizes to ``scale`` times the size at which the image just fits within ``size``."""

    size: tuple[int, ...] = argument(SIZE)
    scale: PerSample = argument(checks.POSITIVE, 1.0, per_sample=True)

    def sides(self, heights: np.ndarray, widths: np.ndarray) -> tuple[Any, Any]:
        fit = np.minimum(self.size[0] / heights, self.size[1] / widths)
        factor = np.multiply(fit, self.scale, dtype=np.float32)  # as torchvision rounds
        return np.floor(heights.astype(np.float32) * factor), np.floor(widths.astype(np.float32) * factor)


@declare("resized_crop")
class ResizedCrop(_Scaling, Random):
    """Crops a random window as torchvision draws it, and resizes it to ``size``.

    If ten attempts do not fit, the window is the largest one of an allowed ``ratio``, in the middle.
    """

    actions = Action.WINDOW | Action.RESAMPLE

    size: tuple[int, ...] = argument(SIZE)
    scale: tuple[float, ...] = argument(
        checks.interval(checks.real(0), "(low, high), with 0 <= low <= high"), (0.08, 1)
    )
    ratio: tuple[float, ...] = argument(RANGE, (3 / 4, 4 / 3))

    def validate(self) -> None:
        self.require_whole("size", self.size)

    def sides(self, heights: np.ndarray, widths: np.ndarray) -> tuple[Any, Any]:
        return self.size[0], self.size[1]

    def record(self, edits: Edits, source: Field) -> None:
        heights, widths = edits.height, edits.width
        smallest = np.maximum(np.stack([heights, widths], axis=1) // self.own_scale, 1)
        drawn = windows.random_windows(smallest, self.streams(), _ATTEMPTS, self.scale, self.ratio, is_strict=False)
        edits.window(*map(self.chosen, drawn.T * self.own_scale, (0, 0, heights, widths)))
        super().record(edits, source)
