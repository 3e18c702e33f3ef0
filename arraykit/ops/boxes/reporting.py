"""Reporting a batch's objects from a ``Canvas``: boxes, instance masks, keypoints and their other fields."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.device import address_of
from arraykit.kernels.cpu import instance_masks as kernels
from arraykit.ops.boxes.canvas import Canvas, rows_of
from arraykit.ops.core.objects import BOXES, KEYPOINTS, MASKS, Objects, Outline, id_array
from arraykit.ops.core.scene import AppliedMove, Scene
from arraykit.ops.core.targets import BatchAnnotations


def report(objects: Sequence[Objects], scene: Scene) -> BatchAnnotations:
    """The ``Annotate`` of a reader whose objects follow torchvision's rules. It fills ``Batch.objects``."""
    assert isinstance(scene, Canvas)
    counts = [rows_of(each) for each in objects]
    images = np.repeat(np.arange(len(objects)), counts)[scene.origins]  # where each row was annotated
    places = scene.origins - (np.cumsum(counts) - counts)[images]
    sizes = np.array([len(each.boxes) for each in objects])
    is_object = places < sizes[images]
    whole = scene if is_object.all() else scene.having(is_object)
    rows = ((sizes.cumsum() - sizes)[images] + places)[is_object]  # among the objects of all images
    spans = whole.spans()

    columns = {BOXES: whole.boxes.astype(np.float32)}
    for name in objects[0].fields:
        columns[name] = _joined([each.fields[name] for each in objects])[rows]
    fields: dict[str, Any] = {name: [column[span] for span in spans] for name, column in columns.items()}
    if scene.points is not None:
        is_free = np.array([each.has_free_keypoints for each in objects])[images]
        fields[KEYPOINTS] = _keypoints(objects, scene.having(is_free != is_object), images[is_free != is_object])
    tasks: list[Callable[[int, int], None]] = []
    if objects[0].has_masks:
        everything = [outline for each in objects for outline in each.outlines]
        drawing = _Drawing(whole, [everything[row] for row in rows.tolist()], spans)
        fields[MASKS], tasks = drawing.masks, [drawing]
    return BatchAnnotations(
        {"objects": fields, "image_ids": id_array([each.image_id for each in objects])}, {}, {}, tasks
    )


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    """Concatenates the arrays that are not empty, since an image with no objects may have any dtype and shape."""
    return np.concatenate([each for each in arrays if len(each)] or arrays[:1])


def _keypoints(objects: Sequence[Objects], scene: Canvas, images: np.ndarray) -> list[np.ndarray]:
    """Returns each image's keypoints, in the shape that they were given in.

    ``images`` says in which image each row was annotated.
    """
    assert scene.points is not None
    points, results = scene.points.astype(np.float32), []
    for image, span in enumerate(scene.spans()):
        shapes = {np.shape(objects[each].keypoints)[1:] for each in set(images[span].tolist()) or [image]}  # type: ignore[arg-type]
        if len(shapes) > 1:
            raise ValueError(f"mosaic: all objects must have equally many keypoints, got the shapes {sorted(shapes)}")
        *count, values = shapes.pop()
        results.append(np.ascontiguousarray(points[span, : count[0], :values] if count else points[span, 0, :values]))
    return results


def _way_back(step: AppliedMove) -> np.ndarray:
    """Returns the inverse of ``step`` for each image, as the mask kernel takes it.

    The address of any shifts is left out.
    """
    move, count = step.move, len(step.table)
    table = np.zeros((count, kernels.FIELDS))
    forward = np.concatenate([step.table[:, :6], step.extras[:, :3]], axis=1)
    back = np.linalg.inv(forward.reshape(count, 3, 3)).reshape(count, 9)
    is_turned = (forward[:, 1] != 0) | (forward[:, 3] != 0)
    is_still = (forward == np.eye(3).ravel()).all(axis=1)
    by_lines = np.where(move.is_centred, kernels.BY_CENTRES, kernels.BY_CORNERS)
    table[:, :9], table[:, kernels.HEIGHT : kernels.FIELD] = back, step.before
    table[:, kernels.KIND] = np.where((move.is_warp | is_turned) & ~is_still, kernels.WARP, by_lines)
    return table


class _Drawing:
    """A task that makes the instance masks of a range of images."""

    def __init__(self, scene: Scene, outlines: Sequence[Outline], spans: Sequence[slice]) -> None:
        self.masks: list[Any] = [None] * len(spans)
        self._scene, self._outlines, self._spans = scene, outlines, spans
        self._runs: list[list[slice]] = [[] for _ in spans]
        runs = scene.runs()
        for run in runs:
            self._runs[scene.owners[run.start]].append(run)
        self._places = {run.start: place for place, run in enumerate(runs)}
        self._trails = scene.trails[list(self._places)]
        ways = [_way_back(step)[rows] for step, rows in zip(scene.steps, self._trails.T, strict=True)]
        self._ways = np.stack(ways[::-1], axis=1)

    def __call__(self, start: int, stop: int) -> None:
        for image in range(start, stop):
            span, sides = self._spans[image], self._scene.sides[image].tolist()
            self.masks[image] = masks = np.zeros((span.stop - span.start, *sides), np.uint8)
            for run in self._runs[image]:
                self._draw(run, masks[run.start - span.start :])

    def _draw(self, run: slice, masks: np.ndarray) -> None:
        pieces = []
        for place, (polygons, turns) in enumerate(self._outlines[run]):
            pieces += [(place, 1, address_of(polygon), len(polygon)) for polygon in polygons]
            if turns is not None:
                pieces.append((place, 0, address_of(turns), len(turns)))
        if not pieces:
            return
        way, trail = self._ways[self._places[run.start]], self._trails[self._places[run.start]].tolist()
        fields = []  # keeps them alive
        for row, step, image in zip(way[::-1], self._scene.steps, trail, strict=True):
            if step.move.shifts and (shifts := step.move.shifts(image)) is not None:
                fields.append(np.ascontiguousarray(shifts, np.float32))
                row[kernels.KIND], row[kernels.FIELD] = kernels.SHIFTS, address_of(fields[-1])
        table = np.array(pieces, np.int64)
        kernels.draw()(address_of(way), len(way), address_of(table), len(table), address_of(masks), *masks.shape[1:])
