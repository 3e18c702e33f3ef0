"""Where the objects of a batch are at one node of a graph. Pixel (x, y) spans from x to x + 1, and from y to y + 1."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from arraykit.kernels.cpu.outlines import STEP_FIELDS
from arraykit.ops.core.geometry import IDENTITY, Move, inverse
from arraykit.ops.core.objects import Objects

_LEAST_SIDE = 1e-3  # in pixels; a box with less has only touched the window
_LEAST_SLANT = 1e-6  # a quarter turn has less, from rounding
_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]


class AppliedMove(NamedTuple):
    """A ``Move`` that a batch's images have made, as tables. Each array has a row for each image."""

    move: Move
    table: np.ndarray
    """The matrix, and the result's height and width, as the kernels of outlines take them."""
    before: np.ndarray
    """The height and width before the move."""
    extras: np.ndarray
    """The move's ``divisor`` and ``nudge``."""

    @classmethod
    def of(cls, move: Move, sides: np.ndarray) -> Self:
        table, extras = np.empty((len(sides), STEP_FIELDS)), np.empty((len(sides), 5))
        for column, values in enumerate((*move.matrix, move.heights, move.widths)):
            table[:, column] = values
        for column, values in enumerate((*(move.divisor or (0, 0, 1)), *move.nudge)):
            extras[:, column] = values
        return cls(move, table, sides, extras)

    def mapped(self, points: np.ndarray, rows: np.ndarray, to_pixel: Callable[..., Any]) -> np.ndarray:
        """Returns where ``points`` go. They have the shape (K, P, 2), and ``rows`` gives the image of each of the K.

        As in torchvision, an elastic warp rounds a point to a pixel with ``to_pixel``, and then undoes that pixel's
        shift.
        """
        if self.move.shifts:
            moved = points.copy()
            for row in np.unique(rows).tolist():
                if (shifts := self.move.shifts(row)) is not None:
                    own = points[rows == row].astype(np.float32)
                    pixels = to_pixel(np.nan_to_num(own)).clip(0, self.before[row, ::-1] - 1).astype(np.int64)
                    shifted = pixels - np.moveaxis(shifts[:, pixels[..., 1], pixels[..., 0]], 0, -1)
                    moved[rows == row] = np.where(np.isnan(own), own, shifted)
            return moved
        maps, x, y = self.table[rows, None, :6], points[..., :1], points[..., 1:]
        moved = maps[..., 0::3] * x + maps[..., 1::3] * y + maps[..., 2::3]
        if self.move.divisor:
            g, h, i = self.extras[rows, :3].T[..., None, None]
            with np.errstate(all="ignore"):
                moved /= g * x + h * y + i
        return moved

    def boxes(self, boxes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Returns the smallest boxes that hold the moved corners of ``boxes``. They are not cut to the images."""
        corners = self.mapped(boxes[:, _CORNERS], rows, np.ceil)
        return np.concatenate([corners.min(axis=1), corners.max(axis=1)], axis=1)


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """The objects of a batch, after the moves that its images have made so far. A scene is immutable.

    The engine starts with ``of``, and passes the scene through each node's ``follow``. This class has rocAL's rules: a
    box is cut to its image at every move, and an object with nothing left is dropped at once. ``Canvas`` has
    torchvision's.
    """

    of_each_object: ClassVar[tuple[str, ...]] = "boxes", "owners", "origins", "trails", "loose"
    """The attributes that have a row for each object, or are None."""

    sides: np.ndarray
    """Each image's height and width."""
    boxes: np.ndarray
    """The boxes of all images in turn, as left, top, right and bottom."""
    owners: np.ndarray
    """The row of each box's image."""
    origins: np.ndarray
    """Each box's index among all the objects that the batch had at first."""
    trails: np.ndarray
    """For each box and each of ``steps``, the image that it was in. Only a mosaic takes a box to another image."""
    steps: tuple[AppliedMove, ...] = ()
    """The moves so far, in order."""
    loose: np.ndarray | None = None
    """Which boxes were cut or slanted, and so may be larger than what is left of their objects. None without masks."""

    @classmethod
    def of(cls, objects: Sequence[Objects]) -> Self:
        """The objects as they are annotated, with their boxes cut to the images."""
        sides, boxes = np.array([each.sides for each in objects]), np.concatenate([each.boxes for each in objects])
        owners = np.repeat(np.arange(len(objects)), [len(each.boxes) for each in objects])
        whole = cls(sides, boxes, owners, np.arange(len(boxes)), np.empty((len(boxes), 0), np.int64))
        scene = whole.having((boxes[:, 2:] > boxes[:, :2]).all(axis=1)).moved(Move(IDENTITY, *sides.T))
        has_masks = any(each.outlines for each in objects)
        return scene.replaced(loose=np.zeros(len(scene.boxes), bool)) if has_masks else scene

    def replaced(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def starts(self) -> np.ndarray:
        """Returns the index of each image's first box, and then the number of boxes."""
        return self.owners.searchsorted(np.arange(len(self.sides) + 1))

    def spans(self) -> list[slice]:
        """Returns, for each image, the slice of its objects."""
        return list(itertools.starmap(slice, itertools.pairwise(self.starts().tolist())))

    def having(self, kept: Any) -> Self:
        """Returns a scene with only the objects that ``kept`` indexes."""
        columns = {name: getattr(self, name) for name in self.of_each_object}
        return self.replaced(**{name: column[kept] for name, column in columns.items() if column is not None})

    def after(self, step: AppliedMove, **changes: Any) -> Self:
        """Returns a scene that has also made the move ``step``, with ``changes`` to its other attributes."""
        trails = np.concatenate([self.trails, self.owners[:, None]], axis=1)
        sides = step.table[:, 6:].astype(np.int64)
        return self.replaced(sides=sides, steps=(*self.steps, step), trails=trails, **changes)

    def moved(self, move: Move) -> Self:
        """The scene after that move. Each box becomes the smallest box that holds what is left of it."""
        step = AppliedMove.of(move, self.sides)
        own, uncut, loose = step.table[self.owners], step.boxes(self.boxes, self.owners), self.loose
        boxes = uncut.clip(0, own[:, [7, 6, 7, 6]])
        if loose is not None:
            is_slanted = (np.minimum(abs(own[:, 0:6:3]), abs(own[:, 1:6:3])) > _LEAST_SLANT).any(axis=1)
            loose = loose | is_slanted | (abs(boxes - uncut) > _LEAST_SIDE).any(axis=1)
        return self.after(step, boxes=boxes, loose=loose).having(
            (boxes[:, 2:] - boxes[:, :2] >= _LEAST_SIDE).all(axis=1)
        )

    def centred_in(self, windows: np.ndarray) -> Self:
        """Returns a scene with only the boxes whose centres are in their image's window."""
        top, left, height, width = windows[self.owners].T
        x, y = ((self.boxes[:, :2] + self.boxes[:, 2:]) / 2).T
        return self.having((left <= x) & (x <= left + width) & (top <= y) & (y <= top + height))

    def gathered(self, images: np.ndarray) -> Self:
        """Returns a scene of the rows ``images``, each with its objects. A row may come several times."""
        starts = self.starts()
        counts = np.diff(starts)[images]
        owners = np.repeat(np.arange(len(images)), counts)
        rows = np.arange(len(owners)) + (starts[images] - (counts.cumsum() - counts))[owners]
        return self.having(rows).replaced(sides=self.sides[images], owners=owners)

    def merged(self, count: int) -> Self:
        """A scene in which each run of ``count`` images, which have one size, is a single image."""
        return self.replaced(sides=self.sides[::count], owners=self.owners // count)

    def runs(self) -> list[slice]:
        """Returns the runs of consecutive objects that have been in the same images at every step."""
        ends = np.flatnonzero((self.trails[1:] != self.trails[:-1]).any(axis=1)) + 1
        bounds = [0, *ends.tolist(), len(self.trails)]
        return [slice(start, stop) for start, stop in itertools.pairwise(bounds) if start < stop]

    def ways(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns, for each object, the tables of the steps from its annotation to here, and of the steps back.

        All steps must be affine.
        """
        there = np.stack([step.table[rows] for step, rows in zip(self.steps, self.trails.T, strict=True)], axis=1)
        back, sides = np.empty_like(there), there[..., 6:]
        back[..., :6] = np.stack(inverse(np.moveaxis(there[..., :6], -1, 0)), axis=-1)  # type: ignore[arg-type]
        back[:, 0, 6:], back[:, 1:, 6:] = sides[:, 0], sides[:, :-1]  # the first step only cuts
        return there, np.ascontiguousarray(back[:, ::-1])


class Chooser(Protocol):
    """Chooses a window of each image from where its boxes are. The engine calls it before any pixel is made.

    Nodes whose choosers compare equal get the same windows.
    """

    def choose(self, scene: Scene, draw: Callable[[Any], Any]) -> np.ndarray:
        """Returns the top, left, height and width for each image. The engine drops boxes whose centres are outside."""
