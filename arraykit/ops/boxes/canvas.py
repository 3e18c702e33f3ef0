"""A batch's boxes and keypoints, moved by the rules of ``torchvision.transforms.v2``."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np

from arraykit.ops.core.geometry import IDENTITY, Move
from arraykit.ops.core.objects import Objects
from arraykit.ops.core.scene import AppliedMove, Scene

SLACK = 1e-4
"""How many pixels rounding may take a coordinate past an edge that it lies on."""


def rows_of(objects: Objects) -> int:
    """How many rows an image's annotations take in a ``Canvas``."""
    is_free = objects.keypoints is not None and objects.has_free_keypoints
    return len(objects.boxes) + (len(objects.keypoints) if is_free else 0)  # type: ignore[arg-type]


def _points(objects: Sequence[Objects], ends: np.ndarray) -> np.ndarray | None:
    given = [(each.keypoints, end) for each, end in zip(objects, ends.tolist(), strict=True)]
    sets = [(own if own.ndim == 3 else own[:, None], end) for own, end in given if own is not None]
    if not sets:
        return None
    points = np.zeros((ends[-1], max(own.shape[1] for own, _ in sets), 3))
    for own, end in sets:
        part = points[end - len(own) : end, : own.shape[1]]
        part[..., 2] = 1
        part[..., : own.shape[2]] = own
    return points


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Canvas(Scene):
    """A scene in which no move drops an object: a box that leaves the image is clamped to its edge.

    Keypoints that belong to no object have rows of their own, after their image's objects. The box of such a row, and
    of an object that has none, is NaN.
    """

    of_each_object = *Scene.of_each_object, "points", "clamps", "mirrored"

    points: np.ndarray | None
    """Of shape (K, P, 3): x, y and visibility. A point of visibility 0 is not labelled, and stays as it is."""
    clamps: np.ndarray
    """Whether crops, padding and warps clamp each box."""
    mirrored: np.ndarray
    """Whether each object has been mirrored, so that its left and right keypoints need swapping."""

    @classmethod
    def of(cls, objects: Sequence[Objects]) -> Self:
        sides, counts = np.array([each.sides for each in objects]), [rows_of(each) for each in objects]
        owners, ends = np.repeat(np.arange(len(objects)), counts), np.cumsum(counts)
        boxes = np.full((len(owners), 4), np.nan)
        for each, start in zip(objects, (ends - counts).tolist(), strict=True):
            boxes[start : start + len(each.boxes)] = each.boxes
        # The first step changes nothing, but it tells the objects of one image from those of another.
        return cls(
            sides, boxes, owners, np.arange(len(boxes)), owners[:, None],
            (AppliedMove.of(Move(IDENTITY, *sides.T), sides),),
            points=_points(objects, ends), clamps=np.array([each.clamps for each in objects])[owners],
            mirrored=np.zeros(len(boxes), bool),
        )  # fmt: skip

    def moved(self, move: Move) -> Self:
        step, rows = AppliedMove.of(move, self.sides), self.owners
        own = step.table[rows]
        boxes = step.boxes(self.boxes, rows) + step.extras[rows][:, [3, 4, 3, 4]]
        clamped = boxes.clip(0, own[:, [7, 6, 7, 6]])
        boxes = np.where((self.clamps & _cuts(step)[rows])[:, None], clamped, boxes)
        if self.points is None:
            return self.after(step, boxes=boxes)
        places = step.mapped(self.points[..., :2], rows, np.trunc) + step.extras[rows, None, 3:]
        if not move.is_warp:  # a flip takes a keypoint for the index of a pixel
            places -= (own[:, 0:6:3] + own[:, 1:6:3] < 0)[:, None]
        mirrored = self.mirrored ^ (own[:, 0] * own[:, 4] < own[:, 1] * own[:, 3])
        return self.after(step, boxes=boxes, points=self.with_places(places), mirrored=mirrored)

    def with_places(self, places: np.ndarray) -> np.ndarray:
        """Returns a copy of ``points`` in which the labelled ones have the x and y of ``places``."""
        assert self.points is not None
        points = self.points.copy()
        np.copyto(points[..., :2], places, where=points[..., 2:] != 0)
        return points

    def centred_in(self, windows: np.ndarray) -> Self:
        """Shrinks each box whose centre is outside its image's window to that window's corner, to become zeros."""
        top, left, height, width = windows[self.owners].T
        x, y = ((self.boxes[:, :2] + self.boxes[:, 2:]) / 2).T
        is_outside = (x <= left) | (x >= left + width) | (y <= top) | (y >= top + height)
        is_cropped = (windows[:, 2:] != self.sides).any(axis=1)[self.owners]
        corners = np.stack([left, top, left, top], axis=1)
        return self.replaced(boxes=np.where((is_outside & is_cropped)[:, None], corners, self.boxes))


def _cuts(step: AppliedMove) -> np.ndarray:
    """For each image, whether torchvision clamps its boxes. Flips and resizes, which keep all of it, do not."""
    count, ends = len(step.table), step.table[:, [7, 6]]
    if step.move.is_warp:
        return np.asarray((step.table[:, :6] != IDENTITY).any(axis=1) | bool(step.move.shifts))
    whole = np.concatenate([np.zeros((count, 2)), step.before[:, ::-1]], axis=1)
    moved = step.boxes(whole, np.arange(count))
    return (abs(moved[:, :2]) + abs(moved[:, 2:] - ends) > SLACK).any(axis=1)
