"""Operators that replace some of an image's pixels: by their values, on a grid, in boxes or under drops."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.effects import overlays
from arraykit.kernels.effects.overlays import Overlay
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, Varying, argument, declare
from arraykit.ops.core.levels import Levelled, with_white
from arraykit.ops.core.randomness import Random
from arraykit.ops.core.slots import SLOTS, Listed, entries, listed
from arraykit.ops.passes.effect import EffectOperator, Frames
from arraykit.ops.passes.images import channel_count

_NUMBER, _LEVEL = checks.real(), checks.real(0, 255)
_BOUNDS = checks.optional(listed(_NUMBER, 1, "a number, one for each channel, or those for each sample"))
_PAIRS = checks.many(_NUMBER, range(0, 1 << 30, 2))
_PLACES = checks.Check("an x and a y for each box", lambda values: _PAIRS.convert(entries(values)))
_SIZES = _PLACES.where("a width and a height for each box, none negative", lambda sides: min(sides, default=0) >= 0)


class Overlaying(EffectOperator):
    """An operator that runs one case of the overlay kernel. A subclass sets ``overlay`` and has ``arguments_of``."""

    effect = overlays.OVERLAY
    overlay: ClassVar[Overlay]

    def arguments_of(self, frames: Frames) -> tuple[Any, ...]:
        """Returns the kernel's arguments for this ``overlay``. It may also fill other parts of ``frames``."""
        raise NotImplementedError

    def fill(self, frames: Frames) -> None:
        frames.set(*self.arguments_of(frames))
        frames.table["arguments"][:, overlays.KIND] = self.overlay


@declare("threshold")
class Threshold(Overlaying, Levelled, Listed):
    """Makes a pixel white if all its channels lie from ``min`` to ``max``, and otherwise black.

    Both bounds are on the image's own scale, and either may be left out.
    """

    overlay = Overlay.THRESHOLD

    min: PerSample = argument(_BOUNDS, None, per_sample=_NUMBER)
    max: PerSample = argument(_BOUNDS, None, per_sample=_NUMBER)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The channels are not known yet. Three numbers in a flat list are taken to be for red, green and blue."""
        own = super().respelled(arguments)
        for name in ("min", "max"):
            bounds = np.array(own.get(name), object)
            if bounds.ndim > 1:
                own[name] = entries(bounds)
            if bounds.ndim > 1 or bounds.size not in (1, 3):
                own["slot"] = SLOTS
        return own

    def validate(self) -> None:
        if self.min is None and self.max is None:
            raise ValueError(f"{self.name}: give min, max or both")

    def check(self, source: Field) -> None:
        channels = channel_count(source)
        for name, bounds in (("min", self.min), ("max", self.max)):
            if not isinstance(bounds, tuple) or len(bounds) in (1, channels):
                continue
            if len(bounds) % channels or not isinstance(self.slot, Varying):
                raise ValueError(
                    f"{self.name}: {name} must have one value, one for each of the {channels} channels, or a list of "
                    f"those for each sample, got {bounds}"
                )

    def result(self, *sources: Field) -> Field:
        return with_white(super().result(*sources), self.levels(sources[0]).white)

    def _by_channel(self, name: str, missing: float, channels: int) -> list[Any]:
        """A bound for each of the kernel's channels, which is one number or one for each sample."""
        bounds = getattr(self, name)
        if isinstance(bounds, tuple) and len(bounds) > 1:
            return [*self.chosen_rows(name, np.reshape(bounds, (-1, channels))).T, *[0] * (MAX_CHANNELS - channels)]
        return [missing if bounds is None else bounds] * MAX_CHANNELS

    def arguments_of(self, frames: Frames) -> tuple[Any, ...]:
        channels = channel_count(frames.source)
        return *self._by_channel("min", -np.inf, channels), *self._by_channel("max", np.inf, channels)


@declare("grid_mask")
class GridMask(Banded, Overlaying):
    """Blackens a square in the corner of each tile of a grid. The square's side is ``grid_ratio * tile_width``.

    The grid is shifted by ``translate_x`` and ``translate_y`` pixels, and then rotated counter-clockwise about the
    image's top left pixel by ``grid_angle`` radians.
    """

    overlay = Overlay.GRID

    tile_width: PerSample = argument(checks.integer(1, MAX_SIDE), 16, per_sample=True)
    grid_ratio: PerSample = argument(checks.FRACTION, 0.5, per_sample=True)
    grid_angle: PerSample = argument(_NUMBER, 0.0, per_sample=True)
    translate_x: PerSample = argument(_NUMBER, 0.0, per_sample=True)
    translate_y: PerSample = argument(_NUMBER, 0.0, per_sample=True)

    def arguments_of(self, frames: Frames) -> tuple[Any, ...]:
        tile, angle = self.tile_width, np.float64(self.grid_angle)
        square = np.round(tile * np.float64(self.grid_ratio), 4)  # or 0.6 of 40 would be a little over 24 pixels
        return tile, square, np.cos(angle), np.sin(angle), self.translate_x % tile, self.translate_y % tile


@declare("spatter")
class Spatter(Overlaying, Levelled, Random):
    """Adds random drops of one colour, given in 255ths of white. A grey image gets the mean of the three values."""

    overlay = Overlay.SPATTER

    red: PerSample = argument(_LEVEL, 65, per_sample=True)
    green: PerSample = argument(_LEVEL, 50, per_sample=True)
    blue: PerSample = argument(_LEVEL, 23, per_sample=True)

    def arguments_of(self, frames: Frames) -> tuple[Any, ...]:
        frames.table["key"] = self.noise_keys()
        colour = tuple(value * (self.levels(frames.source).white / 255) for value in (self.red, self.green, self.blue))
        return colour if channel_count(frames.source) >= 3 else (sum(colour) / 3,)


@declare("erase")
class Erase(Banded, Overlaying, Listed):
    """Fills boxes with ``fill_value``, on the image's own scale. An ``anchor`` is (x, y), and a ``shape`` (w, h).

    ``num_boxes`` is how many each sample gets, or a list with a count for each sample of a batch. By default every
    sample gets all of them. ``fill_value`` is one number, a colour, a colour for each box, or a number or a colour for
    each sample.
    """

    overlay = Overlay.BOXES

    anchor: tuple[float, ...] = argument(_PLACES)
    shape: tuple[float, ...] = argument(_SIZES)
    num_boxes: tuple[int, ...] = argument(listed(checks.integer(0), 1, "a count, or one for each sample"))
    fill_value: tuple[float, ...] = argument(listed(_NUMBER, 1, "a number, or a list of numbers"), (0.0,))
    band: tuple[int, ...] = argument(checks.many(checks.integer(0), [0, 2]), (), public=False)
    """For an image with many bands: the band that this operator is for, and the number of bands."""

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: value for name, value in super().respelled(arguments).items() if value is not None}
        if "anchor_box_info" in own:
            if own.keys() & {"anchor", "shape"}:
                raise ValueError(f"{cls.name}: give either anchor and shape, or anchor_box_info")
            expected = "a list or an array with the left, top, right and bottom pixel of each box"
            corners = listed(_NUMBER, 4, expected)(cls.name, "anchor_box_info", given := own.pop("anchor_box_info"))
            first, last = np.reshape(corners, (-1, 2, 2)).swapaxes(0, 1)
            own |= {"anchor": first, "shape": last - first + 1}
            if np.ndim(given) == 3:
                own.setdefault("num_boxes", len(given[0]))
        if "colors" in own:
            if "fill_value" in own:
                raise ValueError(f"{cls.name}: give either fill_value or colors")
            own["fill_value"] = own.pop("colors")
        boxes = len(entries(own.get("anchor"))) // 2
        counts = entries(own.setdefault("num_boxes", boxes))
        return own if len(counts) == 1 and counts[0] == boxes else own | {"slot": SLOTS}

    def _counts(self) -> np.ndarray:
        """How many boxes each entry has. There is one entry for all samples, or one for each."""
        each, boxes = self.num_boxes[0], len(self.anchor) // 2
        return np.array(self.num_boxes * (boxes // each if len(self.num_boxes) == 1 and each else 1), np.intp)

    def validate(self) -> None:
        if not len(self._counts()) or not len(self.anchor) == len(self.shape) == 2 * self._counts().sum():
            raise ValueError(
                f"{self.name}: anchor and shape must each have two numbers per box of num_boxes={self.num_boxes}, "
                f"got {len(self.anchor)} and {len(self.shape)} numbers"
            )

    def for_band(self, band: int, source: Field) -> Self:
        return self.replaced(band=(band, channel_count(source)))

    def _colours(self, source: Field) -> np.ndarray:
        """Returns each box's colour. Where the length of ``fill_value`` is ambiguous, rocAL's first reading holds."""
        counts, values = self._counts(), np.array(self.fill_value)
        channels, total = self.band[1] if self.band else channel_count(source), counts.sum()
        if len(values) == 1 or len(values) == channels:
            colours = values[None]
        elif len(self.num_boxes) == 1 and len(values) == counts[0] * channels:
            colours = np.tile(values.reshape(-1, channels), (len(counts), 1))
        elif len(values) == len(counts):
            colours = values.repeat(counts)[:, None]
        elif len(values) == total * channels:
            colours = values.reshape(-1, channels)
        elif len(values) == len(counts) * channels:
            colours = values.reshape(-1, channels).repeat(counts, axis=0)
        else:
            raise ValueError(
                f"{self.name}: fill_value has {len(values)} numbers, which fit neither the {channels} channels nor the "
                f"{total} boxes; for a value for each sample, give anchor, shape and num_boxes for each sample too"
            )
        colours = np.broadcast_to(colours, (total, channels))
        return colours[:, self.band[0], None] if self.band else colours

    def check(self, source: Field) -> None:
        self._colours(source)

    def arguments_of(self, frames: Frames) -> tuple[Any, ...]:
        counts, colours = self._counts(), self._colours(frames.source)
        corners, sides = (np.trunc(np.reshape(each, (-1, 2))) for each in (self.anchor, self.shape))
        table = np.zeros((len(counts), max(counts.max(), 1), overlays.BOX_FLOATS), np.float32)  # of empty boxes
        is_used = np.arange(table.shape[1]) < counts[:, None]
        table[is_used, : 4 + colours.shape[1]] = np.hstack([corners, corners + sides, colours])
        frames.extra = np.resize(self.chosen_rows("anchor", table), (len(frames.table), *table.shape[1:]))
        return ()
