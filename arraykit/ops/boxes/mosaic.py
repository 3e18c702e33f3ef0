"""The mosaic of YOLO's recipes: four images of a batch, which meet at a random point of a larger one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from arraykit.fields import Field
from arraykit.ops.core import checks
from arraykit.ops.core.alignment import Aligned
from arraykit.ops.core.declaration import Draw, argument, declare
from arraykit.ops.core.geometry import Images, Motion, Move
from arraykit.ops.core.randomness import Random
from arraykit.ops.core.samples import Buffer, Placement, Windows
from arraykit.ops.core.scene import Scene
from arraykit.ops.passes.base import Address, Call, Operator, Pass, Work, require_real
from arraykit.ops.passes.images import SIZE, Axes, checked_sides, image_shapes
from arraykit.ops.passes.view import View, viewing

CENTRES = checks.interval(checks.FRACTION, "(low, high), with 0 <= low <= high <= 1")
_PARTS = 4
_IS_AFTER = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], bool)  # whether each quarter is below, and right of, the centre


class _Quarters(NamedTuple):
    """The layout of a batch's mosaics. All fields but ``sides`` have four rows for each sample. Pairs are y and x."""

    sides: np.ndarray
    """The height and width of each mosaic."""
    images: np.ndarray
    """Which sample of the batch each quarter shows."""
    corners: np.ndarray
    sizes: np.ndarray
    """The size of each quarter, whose top left in its mosaic is in ``corners``."""
    origins: np.ndarray
    """Where the quarter's corner is in the image. It is negative if the image does not reach that far."""


@declare("mosaic")
class Mosaic(Aligned, Operator, Random):
    """Lays out each image and the three before it in the batch, so that a corner of each touches a random point.

    The result has ``size``, or twice the image's height and width. Images are cut where they jut out, and
    ``fill_value`` shows where they fall short.
    """

    is_eager = False
    is_stage = mixes = True

    size: tuple[int, ...] | None = argument(checks.optional(SIZE), None)
    center: tuple[float, float] = argument(CENTRES, (0.25, 0.75))
    fill_value: tuple[float, ...] = argument(checks.many(checks.real(), [1], "one number"), (0.0,))
    mask_fill_value: int = argument(checks.integer(-(2**31), 2**31 - 1), 0)

    def validate(self) -> None:
        self.require_whole("size", self.size or ())

    def fill(self, source: Field) -> float:
        return self.mask_fill_value if self.holds_labels is None and self.accompanies(source) else self.fill_value[0]

    def result(self, *sources: Field) -> Field:
        source = sources[0]
        require_real(self.name, source.dtype)
        if len(source.shape) not in (2, 3):
            raise ValueError(f"{self.name}: an image must have two or three dimensions, got shape {source.shape}")
        viewing(self.name, View(np.array([source.shape])), self.fill(source), source.dtype)  # which checks the fill
        sides = self._sides(np.array([source.shape[Axes.of(source).sides]]))
        return source._replace(shape=tuple(image_shapes(source, *sides.T)[0].tolist()), kind=self.kind_of(source))

    def _sides(self, sides: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.own(np.array(self.size)), sides.shape) if self.size else 2 * sides

    def quarters(self, sides: np.ndarray) -> _Quarters:
        """Returns the layout for images of these heights and widths. The varying arguments have been drawn."""
        count, (low, high) = len(sides), self.center
        wholes = self._sides(sides)
        shares = low + (high - low) * self.uniform(2)
        centres = (wholes // self.own_scale * shares).astype(np.int64) * self.own_scale
        if (passed := self.passed_rows(count)) is not None:  # the first quarter is all, and is the image itself
            wholes, centres = (np.where(passed[:, None], sides, each) for each in (wholes, centres))
        images = (np.arange(count)[:, None] - np.arange(_PARTS)) % count
        centres = centres[:, None]
        corners, sizes = centres * _IS_AFTER, np.where(_IS_AFTER, wholes[:, None] - centres, centres)
        origins = np.where(_IS_AFTER, 0, sides[images] - centres)
        return _Quarters(wholes, images.ravel(), *(each.reshape(-1, 2) for each in (corners, sizes, origins)))

    def works_on_frames(self) -> bool:
        return True

    def keeps_size(self) -> bool:
        return False

    def motion(self) -> Motion:
        return Motion.OBJECTS

    def follow(self, scene: Scene, images: Images) -> Scene:
        """Moves the objects into the mosaics. An object is kept if any part of its box is in its quarter."""
        sides, sources, corners, sizes, origins = self.quarters(scene.sides)
        scene = scene.gathered(sources)
        starts, ends = origins[scene.owners, ::-1], (origins + sizes)[scene.owners, ::-1]
        is_cut_off = np.minimum(scene.boxes[:, 2:], ends) <= np.maximum(scene.boxes[:, :2], starts)
        is_shown = ~is_cut_off.any(axis=1) & sizes[scene.owners].all(axis=1)
        if (passed := self.passed_rows(len(sides))) is not None:
            is_shown |= passed[scene.owners // _PARTS] & (scene.owners % _PARTS == 0)
        scene = scene.having(is_shown).moved(Move.crop(np.concatenate([origins, sizes], axis=1)))
        placing = Move((1, 0, corners[:, 1], 0, 1, corners[:, 0]), *sides.repeat(_PARTS, axis=0).T)
        return scene.moved(placing).merged(_PARTS)

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return [_MosaicPass([self], sources, target)]


class _MosaicPass(Pass):
    operators: Sequence[Mosaic]

    def mixes(self) -> bool:
        return True

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        return _MosaicWork(self.operators[0].drawn(draw), self.sources[0], shapes[0])


class _MosaicWork(Work):
    """Four strided copies with padding for each sample. They see an image as planes, rows, and a row's elements."""

    def __init__(self, operator: Mosaic, field: Field, shapes: np.ndarray) -> None:
        sides = checked_sides(operator.name, field, shapes)
        self._axes, self._quarters = Axes.of(field), operator.quarters(sides)
        self.shapes, self.pairings = image_shapes(field, *self._quarters.sides.T), operator.pairing(sides)
        planes = field.shape[0] if self._axes.channels == 0 else 1
        self._spread = np.array([1, field.shape[2] if self._axes.channels == 2 else 1])
        _, images, _, sizes, origins = self._quarters
        view = View(np.column_stack([np.full(len(images), planes), sides[images] * self._spread]))
        for axis in (0, 1):
            view.window(axis + 1, *((each * self._spread)[:, axis] for each in (origins, sizes)))
        self._copies = viewing(operator.name, view, operator.fill(field), field.dtype)

    def _parts(self, whole: Placement, rows: np.ndarray, corners: np.ndarray) -> Placement:
        strides = np.full((len(rows), 3), whole.dtype.itemsize)
        strides[:, 0], strides[:, 1] = whole.strides[rows, 0], whole.strides[rows, self._axes.rows]
        offsets = whole.offsets[rows] + (corners * self._spread * strides[:, 1:]).sum(axis=1)
        return whole._replace(offsets=offsets, strides=strides)

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        images, corners = self._quarters.images, self._quarters.corners
        own = np.arange(len(images)) // _PARTS
        self._copies.bind([self._parts(sources[0], images, 0 * corners)], self._parts(target, own, corners))

    def table(self) -> np.ndarray | None:
        return self._copies.table()

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        return self._copies.calls(sources, target, start * _PARTS, stop * _PARTS, stream, bands, between)

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        self._copies.on_cuda(sources, target, table)
