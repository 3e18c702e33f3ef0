"""Random windows that are chosen by an image's boxes, as in SSD."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.device import address_of
from arraykit.fields import Field, Kind
from arraykit.kernels.cpu import box_windows
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops import windows
from arraykit.ops.core import checks
from arraykit.ops.core.alignment import Aligned
from arraykit.ops.core.declaration import Declaration, Draw, PerSample, Varying, argument, declare
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.randomness import Random
from arraykit.ops.core.scene import Scene
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import ImageOperator, same_layout, set_columns
from arraykit.types import Layout

_THRESHOLDS = checks.many(checks.FRACTION, range(1, 100), "a number from 0 to 1, or a list of them")
_SSD_THRESHOLDS, _SSD_SCALING = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9), (0.3, 1.0)
_SHAPE = checks.many(checks.integer(1, MAX_SIDE), [2], "(width, height), two positive integers")
IOU_SCALES = checks.interval(checks.FRACTION, "two fractions, with 0 <= low <= high <= 1")
IOU_THRESHOLDS = checks.many(checks.real(0), range(1, 100), "a list of overlaps from 0 to 1")
_ROUNDS = 100  # thresholds that are tried for an image, unless the attempts are limited


class _Search(NamedTuple):
    """The arguments of the kernel that searches for windows.

    Each limit and threshold is a number, or one for each sample.
    """

    form: int
    limits: tuple[Any, ...]
    thresholds: Sequence[Any]
    of_box: bool = False
    total_attempts: int = 0


def _check_sides(owner: str, scaling: tuple[float, float], ratios: tuple[float, float]) -> None:
    (low, high), (narrowest, widest) = scaling, ratios
    if not high or low * narrowest > high or low > high * widest:
        raise ValueError(
            f"{owner}: no window has both sides from {low:g} to {high:g} of the image's, and an aspect ratio from "
            f"{narrowest:g} to {widest:g}; widen one of the ranges"
        )


class BoxAware(Random):
    """A node that searches for a window which overlaps an image's boxes enough."""

    needs_boxes = True

    all_boxes_above_threshold: bool = argument(checks.FLAG, True)
    allow_no_crop: bool = argument(checks.FLAG, True)
    num_attempts: int = argument(windows.ATTEMPTS, 1)

    def search(self) -> _Search:
        """Returns what to search for. It is called on the result of ``drawn``."""
        raise NotImplementedError

    def choose(self, scene: Scene, draw: Draw) -> np.ndarray:
        """Returns the top, left, height and width of a window for each image of ``scene``."""
        drawn, count = Declaration.drawn(self, draw), len(scene.sides)
        form, limits, thresholds, of_box, total = drawn.search()
        options = (*thresholds, *[box_windows.NO_CROP] * self.allow_no_crop)
        tables = np.empty((count, box_windows.LIMITS)), np.empty((count, len(options)))
        set_columns(tables[0], limits)
        set_columns(tables[1], options)
        given = [
            np.resize(drawn.streams(), count),
            *map(np.ascontiguousarray, (scene.sides, scene.starts(), scene.boxes)),
        ]
        box_windows.search()(
            count, *map(address_of, given), form, *map(address_of, tables), len(options), of_box,
            self.all_boxes_above_threshold, self.num_attempts, total or _ROUNDS * self.num_attempts,
            address_of(chosen := np.empty((count, 4), np.int64)),
        )  # fmt: skip
        return chosen


@declare("random_bbox_crop")
class RandomBoxCrop(BoxAware):
    """Chooses a window for ``decoders.image_slice``, as ``fn.random_bbox_crop`` describes."""

    thresholds: tuple[float, ...] = argument(_THRESHOLDS, _SSD_THRESHOLDS)
    threshold_type: str = argument(checks.one_of("iou", "overlap"), "iou")
    scaling: tuple[float, float] = argument(
        checks.interval(checks.FRACTION, "[low, high], with 0 <= low <= high <= 1"), (1.0, 1.0)
    )
    aspect_ratio: tuple[float, float] = argument(windows.RATIOS, (1.0, 1.0))
    crop_shape: tuple[int, ...] | None = argument(checks.optional(_SHAPE), None)
    total_num_attempts: int = argument(checks.integer(0, 1_000_000), 0)

    def gives(self) -> Kind:
        return Kind.WINDOW

    def validate(self) -> None:
        if self.crop_shape and {*self.scaling, *self.aspect_ratio} != {1}:
            raise ValueError(f"{self.name}: give crop_shape, or scaling and aspect_ratio, but not both")
        _check_sides(self.name, self.scaling, self.aspect_ratio)

    def search(self) -> _Search:
        form = box_windows.FIXED if self.crop_shape else box_windows.BY_SIDES
        limits = *(self.crop_shape or self.scaling), *self.aspect_ratio, -1, -1
        return _Search(form, limits, self.thresholds, self.threshold_type == "overlap", self.total_num_attempts)


@dataclasses.dataclass(frozen=True)
class WindowOf(Varying):
    """The ``Chooser`` of a ``BoxAware`` node. Drawing it, as a varying argument, gives the windows that it chose."""

    operator: BoxAware
    seen_by: Declaration | None = None
    """The decoder whose images the windows are of, if ``operator`` has no input of its own."""

    def choose(self, scene: Scene, draw: Draw) -> np.ndarray:
        return self.operator.choose(scene, draw)


@declare("ssd_random_crop")
class SsdRandomCrop(FusedOperator, Geometric, BoxAware):
    """Crops a random window that overlaps the image's boxes by a random one of ``p_threshold``."""

    actions = Action.WINDOW
    is_eager = False

    p_threshold: PerSample = argument(_THRESHOLDS, _SSD_THRESHOLDS, per_sample=checks.FRACTION)
    crop_area_factor: PerSample = argument(checks.optional(windows.AREAS), None, per_sample=True)
    crop_aspect_ratio: PerSample = argument(windows.RATIOS, (0.5, 2.0), per_sample=True)
    crop_pos_x: PerSample = windows.position_argument()
    crop_pos_y: PerSample = windows.position_argument()
    num_attempts: int = argument(windows.ATTEMPTS, 20)

    def validate(self) -> None:
        if self.crop_area_factor is None and isinstance(self.crop_aspect_ratio, tuple):
            _check_sides(self.name, _SSD_SCALING, self.crop_aspect_ratio)

    def search(self) -> _Search:
        by_sides = self.crop_area_factor is None
        ranges = (
            *windows.ends(_SSD_SCALING if by_sides else self.crop_area_factor),
            *windows.ends(self.crop_aspect_ratio),
        )
        positions = (-1 if position is None else position for position in (self.crop_pos_x, self.crop_pos_y))
        return _Search(
            box_windows.BY_SIDES if by_sides else box_windows.BY_AREA,
            (*(column[:, 0] for column in ranges), *positions),
            self.p_threshold if isinstance(self.p_threshold, tuple) else [self.p_threshold],
        )

    def chooser(self, inputs: Sequence[Declaration] = ()) -> WindowOf:
        """Returns a chooser that is equal for all inputs of one call, so that an image and its mask get one window."""
        return WindowOf(self.replaced(follows=False))

    def drawn(self, draw: Draw) -> Self:
        other = super().drawn(draw)
        vars(other)["chosen"] = draw(self.chooser())
        return other

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        return ImageOperator.typical_sides(self, source)

    def record(self, edits: Edits, source: Field) -> None:
        edits.window(*vars(self)["chosen"].T)


@dataclasses.dataclass(frozen=True)
class _IouWindows(Varying):
    """The ``Chooser`` of an ``IouCrop``. Drawing it, as a varying argument, gives the windows that it chose."""

    operator: "IouCrop"

    def choose(self, scene: Scene, draw: Draw) -> np.ndarray:
        """Searches in pixels of the call's smallest input, so that the window suits all inputs."""
        drawn, count, unit = Declaration.drawn(self.operator, draw), len(scene.sides), self.operator.first_scale
        given = np.resize(drawn.streams(), count), scene.sides // unit, scene.starts(), scene.boxes / unit
        arrays, options = list(map(np.ascontiguousarray, given)), np.array(drawn.thresholds, np.float64)
        chosen = np.empty((count, 4), np.int64)
        box_windows.search_by_iou()(
            count, *map(address_of, arrays), *drawn.scale, *drawn.ratio, address_of(options), len(options),
            drawn.trials, _ROUNDS, address_of(chosen),
        )  # fmt: skip
        if (passed := drawn.passed_rows(count)) is not None:
            chosen[passed, :2], chosen[passed, 2:] = 0, arrays[1][passed]
        return chosen * unit


@declare("iou_crop")
class IouCrop(Aligned, FusedOperator, Random):
    """Crops as torchvision's ``RandomIoUCrop`` does.

    An image draws one of ``thresholds``, where 1 leaves it whole. It then has ``trials`` attempts to find a window that
    holds the centre of a box, and overlaps that box by the threshold. If none does, it draws another threshold.
    """

    actions = Action.WINDOW
    is_eager = False
    needs_boxes = True

    scale: tuple[float, float] = argument(IOU_SCALES, (0.3, 1.0))
    ratio: tuple[float, float] = argument(windows.RATIOS, (0.5, 2.0))
    thresholds: tuple[float, ...] = argument(IOU_THRESHOLDS, (*_SSD_THRESHOLDS, 1.0))
    trials: int = argument(windows.ATTEMPTS, 40)
    output_layout: Layout | None = same_layout()

    def chooser(self, inputs: Sequence[Declaration] = ()) -> _IouWindows:
        """Returns a chooser that is equal for all inputs of one call, so that an image and its mask get one window."""
        return _IouWindows(self.replaced(follows=False, holds_labels=None, own_scale=self.first_scale))

    def drawn(self, draw: Draw) -> Self:
        other = super().drawn(draw)
        vars(other)["chosen_windows"] = draw(self.chooser())
        return other

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        return ImageOperator.typical_sides(self, source)

    def record(self, edits: Edits, source: Field) -> None:
        edits.window(*self.own(vars(self)["chosen_windows"]).T)
