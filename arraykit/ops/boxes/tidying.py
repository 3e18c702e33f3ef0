"""Operators that leave an image as it is, and clamp, renumber or drop its objects."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from arraykit.fields import Field
from arraykit.ops.boxes.canvas import SLACK, Canvas
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.geometry import Images, Motion
from arraykit.ops.core.scene import Scene
from arraykit.ops.passes.base import Operator, Pass

AT_LEAST_ONE = checks.real(1)
ORDER = checks.many(checks.integer(0)).where(
    "the numbers from 0 on, each once, in any order",
    lambda order: bool(order) and sorted(order) == [*range(len(order))],
)


class Tidying(Operator):
    """An operator that changes only an image's objects. A subclass implements ``tidied``.

    It has no pass, so it costs no copy, and the operators around it still fuse.
    """

    needs_boxes = True
    is_eager = False
    needs_canvas: ClassVar[bool] = True
    """Whether the operator is only for objects that follow torchvision's rules."""

    def tidied(self, scene: Canvas, chosen: np.ndarray) -> Scene:
        """Returns the changed scene. ``chosen`` says for each object whether the operator applies to its image."""
        raise NotImplementedError

    def result(self, *sources: Field) -> Field:
        return sources[0]

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return []

    def motion(self) -> Motion:
        return Motion.OBJECTS

    def follow(self, scene: Scene, images: Images) -> Scene:
        if self.needs_canvas and not isinstance(scene, Canvas):
            raise TypeError(f"{self.name}: it works on the objects of arraykit.data, not on those of fn.readers")
        passed = self.passed_rows(len(scene.sides))
        chosen = np.ones(len(scene.boxes), bool) if passed is None else ~passed[scene.owners]
        return self.tidied(scene, chosen)  # type: ignore[arg-type]


def _ends(scene: Scene) -> np.ndarray:
    """The width and height of each object's image."""
    return scene.sides[scene.owners, ::-1]


@declare("sanitize_boxes")
class SanitizeBoxes(Tidying):
    """Drops the objects whose boxes have a side under ``min_size``, an area under ``min_area``, or a corner outside."""

    needs_canvas = False

    min_size: float = argument(AT_LEAST_ONE, 1.0)
    min_area: float = argument(AT_LEAST_ONE, 1.0)

    def tidied(self, scene: Canvas, chosen: np.ndarray) -> Scene:
        boxes = scene.boxes
        sizes = boxes[:, 2:] - boxes[:, :2] + SLACK
        is_small = (sizes < self.min_size).any(axis=1) | (sizes.prod(axis=1) < self.min_area)
        is_outside = ((boxes < -SLACK) | (boxes > np.tile(_ends(scene), 2) + SLACK)).any(axis=1)
        return scene.having(~(chosen & (is_small | is_outside)))


@declare("clamp_boxes")
class ClampBoxes(Tidying):
    """Cuts boxes to their image. Without ``always``, it leaves those for which clamping has been switched off."""

    always: bool = argument(checks.FLAG, False)

    def tidied(self, scene: Canvas, chosen: np.ndarray) -> Scene:
        clamped = scene.boxes.clip(0, np.tile(_ends(scene), 2))
        return scene.replaced(boxes=np.where((chosen & (scene.clamps | self.always))[:, None], clamped, scene.boxes))


@declare("set_clamping")
class SetClamping(Tidying):
    """Says whether later crops, padding and warps cut boxes to their image."""

    clamps: bool = argument(checks.FLAG, True)

    def tidied(self, scene: Canvas, chosen: np.ndarray) -> Scene:
        return scene.replaced(clamps=np.where(chosen, self.clamps, scene.clamps))


@declare("clamp_keypoints")
class ClampKeypoints(Tidying):
    """Takes each keypoint that is outside its image to the nearest pixel."""

    def tidied(self, scene: Canvas, chosen: np.ndarray) -> Scene:
        if scene.points is None:
            return scene
        places = scene.points[..., :2]
        clamped = places.clip(0, _ends(scene)[:, None] - 1)
        return scene.replaced(points=scene.with_places(np.where(chosen[:, None, None], clamped, places)))


@declare("sanitize_keypoints")
class SanitizeKeypoints(Tidying):
    """Drops the objects that have a labelled keypoint outside their image."""

    def tidied(self, scene: Canvas, chosen: np.ndarray) -> Scene:
        if scene.points is None:
            return scene
        places = scene.points[..., :2]
        is_inside = ((places >= -SLACK) & (places < _ends(scene)[:, None] - SLACK)).all(axis=2)
        return scene.having(~chosen | (is_inside | (scene.points[..., 2] == 0)).all(axis=1))


@declare("swap_keypoints")
class SwapKeypoints(Tidying):
    """Renumbers the keypoints of the objects that are mirrored, so that point ``i`` is what point ``order[i]`` was."""

    order: tuple[int, ...] = argument(ORDER)

    def tidied(self, scene: Canvas, chosen: np.ndarray) -> Scene:
        if scene.points is None or not len(scene.points):
            return scene
        order, count = list(self.order), scene.points.shape[1]
        swapped = chosen & scene.mirrored
        if count == 1 and len(order) > 1:  # each point is a row of its own, so an image's rows are renumbered
            return self._of_single_points(scene, swapped)
        if count != len(order):
            raise ValueError(f"{self.name}: order has {len(order)} places, but an object has {count} keypoints")
        points = np.where(swapped[:, None, None], scene.points[:, order], scene.points)
        return scene.replaced(points=points, mirrored=scene.mirrored & ~swapped)

    def _of_single_points(self, scene: Canvas, swapped: np.ndarray) -> Scene:
        assert scene.points is not None
        points = scene.points.copy()
        for run in scene.runs():
            rows = run.start + np.flatnonzero(np.isnan(scene.boxes[run, 0]))
            if len(rows) not in (0, len(self.order)):
                raise ValueError(
                    f"{self.name}: order has {len(self.order)} places, but an image has {len(rows)} keypoints"
                )
            if swapped[rows].any():
                points[rows] = points[rows[list(self.order)]]
        return scene.replaced(points=points, mirrored=scene.mirrored & ~swapped)
