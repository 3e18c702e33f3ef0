"""From a scene to what a batch says of its objects."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import address_of
from arraykit.kernels.cpu import anchors as kernels
from arraykit.memory import outputs
from arraykit.pipeline.detection import outlines
from arraykit.pipeline.detection.coco import CocoReader
from arraykit.pipeline.detection.nodes import Anchored, BoxEncoder, Boxes, BoxLabels, BoxMatcher, EncodedLabels
from arraykit.pipeline.detection.scene import Scene
from arraykit.pipeline.detection.tracking import Tracked
from arraykit.pipeline.graph import Graph
from arraykit.pipeline.notes import Objects

_LARGEST_SHARE = 2  # no anchor in pixels is as small


class Annotated(NamedTuple):
    """It is complete once each task has been called on ranges that cover the samples."""

    fields: dict[str, Any]
    """Of a ``Batch``. They stay on the host."""
    arrays: dict[str, np.ndarray]
    """By the name of the declaration that stands for them. They go where the outputs are."""
    shapes: dict[str, np.ndarray]
    """The true shapes, for those that are padded."""
    tasks: list[Callable[[int, int], None]]


def _shares(scene: Scene) -> np.ndarray:
    return scene.boxes / scene.sides[scene.owners][:, [1, 0, 1, 0]]


class _Anchors:
    def __init__(self, given: Anchored) -> None:
        sides = np.array(given.anchors, np.float32).reshape(-1, 4)
        self.count, self.planes, self._relative = len(sides), sides.T.copy(), sides.max() <= _LARGEST_SHARE
        self.centres = np.concatenate([(sides[:, :2] + sides[:, 2:]) / 2, sides[:, 2:] - sides[:, :2]], axis=1)

    def boxes_of(self, scene: Scene) -> np.ndarray:
        """In the anchors' unit."""
        return np.ascontiguousarray(_shares(scene) if self._relative else scene.boxes, np.float32)

    def empty(self, scene: Scene, dtype: type, *rest: int) -> np.ndarray:
        return outputs.empty((len(scene.sides), self.count, *rest), dtype, "cpu")


class Annotator:
    def __init__(self, graph: Graph, end: int) -> None:
        """``end`` is the node whose images the objects lie on."""
        self._end = end
        self._style = graph.reader if isinstance(graph.reader, CocoReader) else CocoReader()
        self._anchored = [(step, _Anchors(step)) for _, step, _ in graph.nodes if isinstance(step, Anchored)]
        self._outputs = {step.name for id, step, _ in graph.nodes if id in graph.outputs}

    def __call__(self, tracked: Tracked) -> Annotated:
        objects, scene = tracked.objects, tracked.scenes[self._end]
        result, starts = Annotated({}, {}, {}, []), scene.starts()
        labels = np.concatenate([each.labels for each in objects])[scene.origins]
        crowds = np.concatenate([each.crowds for each in objects])[scene.origins]
        boxes = _shares(scene) if self._style.ratio else scene.boxes.copy()
        if not self._style.ltrb:
            boxes[:, 2:] -= boxes[:, :2]
        boxes, spans = boxes.astype(np.float32), list(itertools.starmap(slice, itertools.pairwise(starts.tolist())))
        for name, column in (("boxes", boxes), ("box_labels", labels), ("crowds", crowds)):
            result.fields[name] = [column[span] for span in spans]
        ids = [each.image_id for each in objects]
        are_numbers = all(isinstance(id, int) and abs(id) < 2**63 for id in ids)
        result.fields["image_ids"] = np.array(ids, np.int64 if are_numbers else object)
        for name, column in ((Boxes.name, boxes), (BoxLabels.name, labels)):
            if name in self._outputs:
                counts = np.diff(starts)
                padded = result.arrays[name] = np.zeros(
                    (len(counts), max(counts.max(), 1), *column.shape[1:]), column.dtype
                )
                padded[scene.owners, np.arange(len(column)) - starts[scene.owners]] = column
                result.shapes[name] = np.array([(count, *column.shape[1:]) for count in counts])
        for step, anchors in self._anchored:
            if isinstance(step, BoxEncoder):
                _encode(result, step, anchors, scene, labels.astype(np.int32))
            elif isinstance(step, BoxMatcher):
                _match(result, step, anchors, scene)
        if self._style.masks or self._style.pixelwise_masks:
            self._outline(result, objects, scene, spans)
        return result

    def _outline(self, result: Annotated, objects: Sequence[Objects], scene: Scene, spans: list[slice]) -> None:
        style, fields, (there, back) = self._style, result.fields, scene.ways()
        everyone = [outline for each in objects for outline in each.outlines]
        names = ("polygons", "masks") * style.masks + ("pixelwise_masks",) * style.pixelwise_masks
        fields |= {name: [None] * len(objects) for name in names}

        def draw(start: int, stop: int) -> None:
            for slot, sides in enumerate(scene.sides[start:stop].tolist(), start):
                own = [everyone[origin] for origin in scene.origins[spans[slot]].tolist()]
                masks, unit = outlines.masks(own, back[slot], sides), np.array(sides[::-1] if style.ratio else 1)
                if style.masks:
                    moved = (outlines.moved_polygons(outline, there[slot]) for outline in own)
                    fields["polygons"][slot] = [[(each / unit).astype(np.float32) for each in row] for row in moved]
                    fields["masks"][slot] = masks
                if style.pixelwise_masks:
                    fields["pixelwise_masks"][slot] = painted = np.zeros(sides, np.int32)
                    for mask, label in zip(masks, fields["box_labels"][slot].tolist(), strict=True):
                        np.copyto(painted, label, where=mask.view(bool))

        result.tasks.append(draw)


def _encode(result: Annotated, step: BoxEncoder, anchors: _Anchors, scene: Scene, labels: np.ndarray) -> None:
    starts, given = scene.starts(), (anchors.boxes_of(scene), labels, anchors.planes)
    made = anchors.empty(scene, np.float32, 4), anchors.empty(scene, np.int32)
    moments = np.array([step.means, step.stds], np.float32)

    def encode(start: int, stop: int) -> None:
        kernels.encode()(
            address_of(starts), start, stop, *map(address_of, given), anchors.count, step.criteria,
            address_of(anchors.centres), address_of(moments) if step.offset else 0, *map(address_of, made),
        )  # fmt: skip

    result.arrays[BoxEncoder.name], result.arrays[EncodedLabels.name] = made
    result.tasks.append(encode)


def _match(result: Annotated, step: BoxMatcher, anchors: _Anchors, scene: Scene) -> None:
    starts, given, made = scene.starts(), (anchors.boxes_of(scene), anchors.planes), anchors.empty(scene, np.int32)

    def match(start: int, stop: int) -> None:
        kernels.match()(
            address_of(starts), start, stop, *map(address_of, given), anchors.count, step.low_threshold,
            step.high_threshold, step.allow_low_quality_matches, address_of(made),
        )  # fmt: skip

    result.arrays[BoxMatcher.name] = made
    result.tasks.append(match)
