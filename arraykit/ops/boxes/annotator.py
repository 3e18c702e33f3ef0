"""Reporting a batch's objects as rocAL does: boxes, polygons, masks and the targets of anchors."""

import itertools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import address_of
from arraykit.kernels.cpu import anchors as kernels
from arraykit.memory import outputs
from arraykit.ops.boxes import outlines
from arraykit.ops.boxes.nodes import Anchored, BoxEncoder, Boxes, BoxLabels, BoxMatcher, EncodedLabels
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.core.geometry import Motion
from arraykit.ops.core.objects import Objects, id_array
from arraykit.ops.core.scene import Scene
from arraykit.ops.core.targets import BatchAnnotations

_LARGEST_SHARE = 2  # no anchor in pixels is as small


class Style(NamedTuple):
    """How a reader's user wants the objects reported. The first four fields are arguments of ``fn.readers.coco``."""

    ltrb: bool = True
    ratio: bool = False
    masks: bool = False
    pixelwise_masks: bool = False
    fits_boxes: bool = False
    """Whether a box that was cut or slanted is fitted to what is left of its mask."""
    checks_labels: bool = False
    """Whether an object of label 0 is an error, wherever 0 stands for the background."""


def _shares(scene: Scene) -> np.ndarray:
    """Returns the boxes as fractions of their image's width and height."""
    return scene.boxes / scene.sides[scene.owners][:, [1, 0, 1, 0]]


class _Anchors:
    def __init__(self, given: Anchored) -> None:
        sides = np.array(given.anchors, np.float32).reshape(-1, 4)
        self.count, self.planes, self._relative = len(sides), sides.T.copy(), sides.max() <= _LARGEST_SHARE
        self.centres = np.concatenate([(sides[:, :2] + sides[:, 2:]) / 2, sides[:, 2:] - sides[:, :2]], axis=1)

    def boxes_of(self, scene: Scene) -> np.ndarray:
        """Returns the scene's boxes in the anchors' unit: fractions or pixels."""
        return np.ascontiguousarray(_shares(scene) if self._relative else scene.boxes, np.float32)

    def empty(self, scene: Scene, dtype: type, *rest: int) -> np.ndarray:
        return outputs.empty((len(scene.sides), self.count, *rest), dtype, "cpu")


class Annotator:
    """The ``Annotate`` function for rocAL's readers.

    ``steps`` are the graph's nodes, and ``outputs`` has the names of those that are outputs.
    """

    def __init__(self, style: Style, steps: Sequence[Declaration], outputs: Container[str]) -> None:
        if style.masks or style.pixelwise_masks:
            for step in steps:
                if step.motion() == Motion.POINTS:
                    raise ValueError(f"{step.name}: polygons cannot follow it; use arraykit.data.coco for masks")
        self.style = style
        self.anchored = [(step, _Anchors(step)) for step in steps if isinstance(step, Anchored)]
        self.outputs = outputs

    def __call__(self, objects: Sequence[Objects], scene: Scene) -> BatchAnnotations:
        batch = _Annotating(self, objects, scene)
        return BatchAnnotations(batch.fields, batch.arrays, batch.shapes, batch.tasks())


class _Annotating:
    """The report of one batch.

    Masks decide which objects are left and where, so with masks a task reports the boxes too.
    """

    def __init__(self, annotator: Annotator, objects: Sequence[Objects], scene: Scene) -> None:
        self._annotator, self._style, self._scene, self._starts = annotator, annotator.style, scene, scene.starts()
        self._labels = np.concatenate([each.labels for each in objects])
        self._crowds = np.concatenate([each.crowds for each in objects])
        style, count, most = annotator.style, len(objects), max(np.diff(self._starts).max(), 1)
        names = ["boxes", "box_labels", "crowds", *["polygons", "masks"] * style.masks]
        names += ["pixelwise_masks"] * style.pixelwise_masks
        self.fields: dict[str, Any] = {name: [None] * count for name in names}
        self.arrays: dict[str, np.ndarray] = {}
        self.shapes: dict[str, np.ndarray] = {}
        self.fields["image_ids"] = id_array([each.image_id for each in objects])
        for name, dtype, rest in ((Boxes.name, np.float32, [4]), (BoxLabels.name, np.int64, [])):
            if name in annotator.outputs:
                self.arrays[name] = np.zeros((count, most, *rest), dtype)
                self.shapes[name] = np.tile([0, *rest], (count, 1))
        for step, anchors in annotator.anchored:
            if isinstance(step, BoxEncoder):
                self._require_no_zero(step.name)
                self.arrays[step.name] = anchors.empty(scene, np.float32, 4)
                self.arrays[EncodedLabels.name] = anchors.empty(scene, np.int32)
            else:
                self.arrays[step.name] = anchors.empty(scene, np.int32)
        if style.pixelwise_masks:
            self._require_no_zero("pixelwise_masks")
        self._outlines = [outline for each in objects for outline in each.outlines]

    def tasks(self) -> list[Callable[[int, int], None]]:
        """Reports at once what needs no masks, and returns the tasks that do the rest."""
        if self._style.masks or self._style.pixelwise_masks:
            return [self._with_masks]
        self._report(self._scene, 0, len(self._scene.sides))
        return [self._matcher(self._scene)] if self._annotator.anchored else []

    def _require_no_zero(self, user: str) -> None:
        if self._style.checks_labels and not self._labels.all():
            raise ValueError(
                f"{user}: it gives the background label 0, which an object has too; number the classes from 1, as "
                "readers.coco does without avoid_class_remapping, or start its classes with 'background'"
            )

    def _with_masks(self, start: int, stop: int) -> None:
        part = self._scene.having(np.arange(self._starts[start], self._starts[stop]))  # a copy
        kept, starts = np.ones(len(part.boxes), bool), part.starts().tolist()
        there, back = part.ways()
        for slot in range(start, stop):
            span = slice(starts[slot], starts[slot + 1])
            kept[span] = self._draw(slot, part.having(span), there[span], back[span])
        self._report(part := part.having(kept), start, stop)
        self._matcher(part)(start, stop)

    def _draw(self, slot: int, own: Scene, there: np.ndarray, back: np.ndarray) -> list[bool]:
        """Makes an image's masks, and fits ``own``'s boxes to them in place. Returns which objects are left."""
        style, fields, sides = self._style, self.fields, own.sides[slot].tolist()
        shapes = [self._outlines[origin] for origin in own.origins.tolist()]
        masks, had_pixels = np.zeros((len(shapes), *sides), np.uint8), []
        for run in own.runs():
            had_pixels += outlines.draw_masks(shapes[run], back[run.start], masks[run])
        kept = [True] * len(shapes)
        for place, mask in enumerate(masks if style.fits_boxes else ()):
            if had_pixels[place]:
                kept[place] = _fit(own.boxes[place], mask, own.loose is not None and own.loose[place])
        if not all(kept):
            masks, there, shapes = masks[kept], there[kept], list(itertools.compress(shapes, kept))
        if style.masks:
            unit = np.array(sides[::-1] if style.ratio else 1)
            moved = map(outlines.moved_polygons, shapes, there)
            fields["polygons"][slot] = [[(each / unit).astype(np.float32) for each in row] for row in moved]
            fields["masks"][slot] = masks
        if style.pixelwise_masks:
            fields["pixelwise_masks"][slot] = painted = np.zeros(sides, np.int32)
            for mask, label in zip(masks, self._labels[own.origins[kept]].tolist(), strict=True):
                np.copyto(painted, label, where=mask.view(bool))
        return kept

    def _report(self, scene: Scene, start: int, stop: int) -> None:
        """Fills in the boxes and labels of the images from ``start`` to ``stop``. ``scene`` has just their objects."""
        boxes, starts = _shares(scene) if self._style.ratio else scene.boxes.copy(), scene.starts()
        if not self._style.ltrb:
            boxes[:, 2:] -= boxes[:, :2]
        boxes, labels = boxes.astype(np.float32), self._labels[scene.origins]
        spans = list(itertools.starmap(slice, itertools.pairwise(starts[start : stop + 1].tolist())))
        for name, column in (("boxes", boxes), ("box_labels", labels), ("crowds", self._crowds[scene.origins])):
            self.fields[name][start:stop] = [column[span] for span in spans]
        for name, column in ((Boxes.name, boxes), (BoxLabels.name, labels)):
            if name in self.arrays:
                self.arrays[name][scene.owners, np.arange(len(column)) - starts[scene.owners]] = column
                self.shapes[name][start:stop, 0] = np.diff(starts[start : stop + 1])

    def _matcher(self, scene: Scene) -> Callable[[int, int], None]:
        """A task that matches the anchors to the boxes of a range of images, all of which ``scene`` has."""
        starts, labels, arrays = scene.starts(), self._labels[scene.origins].astype(np.int32), self.arrays
        steps = [(step, anchors, anchors.boxes_of(scene)) for step, anchors in self._annotator.anchored]

        def match(start: int, stop: int) -> None:
            for step, anchors, boxes in steps:
                given, planes = (address_of(starts), start, stop, address_of(boxes)), address_of(anchors.planes)
                if isinstance(step, BoxEncoder):
                    moments = np.array([step.means, step.stds], np.float32)
                    kernels.encode()(
                        *given, address_of(labels), planes, anchors.count, step.criteria, address_of(anchors.centres),
                        address_of(moments) if step.offset else 0, address_of(arrays[step.name]),
                        address_of(arrays[EncodedLabels.name]),
                    )  # fmt: skip
                elif isinstance(step, BoxMatcher):
                    kernels.match()(
                        *given, planes, anchors.count, step.low_threshold, step.high_threshold,
                        step.allow_low_quality_matches, address_of(arrays[step.name]),
                    )  # fmt: skip

        return match


def _fit(box: np.ndarray, mask: np.ndarray, is_loose: bool) -> bool:
    """Returns whether the mask has any pixel.

    If it has, a loose ``box`` is changed in place to the smallest that holds them.
    """
    left, top, right, bottom = map(int, box.tolist())
    if not is_loose:
        return bool(mask[top : bottom + 1, left : right + 1].view(bool).any() or mask.view(bool).any())
    if tight := outlines.box_of_mask(mask):
        box[:] = tight
    return bool(tight)
