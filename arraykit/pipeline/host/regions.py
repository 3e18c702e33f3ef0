"""The nodes that find a region in each sample, as a few integers on the host, and that hand one to ``slice``."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from arraykit.columns import ARRAY, PATH, Table
from arraykit.errors import SampleError
from arraykit.fields import SAMPLES, Field, Kind, Takes
from arraykit.formats.libraries import optional_library
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.randomness import SEED, hashes, uniforms
from arraykit.pipeline.engine.host_steps import HostNode, Upstream, host_feed
from arraykit.pipeline.engine.program import OUTPUTS
from arraykit.pipeline.host.caching import Caching, SampleStore, with_annotations
from arraykit.sources.contracts import Choice, Feed, MakeLoading
from arraykit.sources.in_memory import ArrayLoading
from arraykit.tasks import Task
from arraykit.types import Layout

_KEPT_BYTES = 256 << 20  # of what one node remembers about all files
_INT32 = np.dtype(np.int32)
_INTEGER = checks.integer(-(2**31))
_VECTOR = checks.optional(checks.many(_INTEGER, range(1, 65), "a node, or a list with an integer for each axis"))


def _summaries(
    upstream: Upstream, summarize: Callable[[np.ndarray], np.ndarray], keeps: bool
) -> Callable[[Choice], Table]:
    """Gives tables whose ``ARRAY`` is a summary of each input. With ``keeps``, an unchanged input is read only once."""

    def compute(choice: Choice) -> Table:
        return upstream.compute(choice, lambda row, outputs: [summarize(outputs[0])])

    keeps = keeps and not any(step.may_change() for _, step, _ in upstream.steps)
    caching = Caching(SampleStore(_KEPT_BYTES if keeps else 0), "", upstream.data, compute)
    return functools.partial(with_annotations, caching, upstream.annotations) if upstream.annotations else caching


def _draws(seed: int, node_id: int, choice: Choice, count: int) -> np.ndarray:
    """``count`` uniform values for each sample."""
    return uniforms(hashes(seed, 0, 0, choice.keys.streams(node_id)), count)


@declare("random_object_bbox")
class RandomObjectBox(HostNode):
    """The bounding box of a random object of a mask: a set of equal labels that touch along an axis.

    Its sample has two rows, with an integer for each axis, or for the ``format`` "box" those as one.
    """

    narrows = False

    format: str = argument(checks.one_of("anchor_shape", "start_end", "box"), "anchor_shape")
    background: int = argument(_INTEGER, 0)
    classes: tuple[int, ...] = argument(checks.many(_INTEGER), ())
    foreground_prob: float = argument(checks.FRACTION, 1.0)
    ignore_class: bool = argument(checks.FLAG, False)
    k_largest: int = argument(checks.integer(-1).where("a positive integer, or -1 for all", bool), -1)
    threshold: tuple[int, ...] = argument(checks.many(checks.integer(0)), ())
    cache_objects: bool = argument(checks.FLAG, True)
    seed: int = argument(SEED, 0)

    def is_random(self) -> bool:
        return True

    def validate(self) -> None:
        if self.background in self.classes:
            raise ValueError(
                f"{self.name}: classes must not hold the background, {self.background}; got {self.classes}"
            )

    def objects_in(self, mask: np.ndarray) -> np.ndarray:
        """A row for the whole mask, and then one for each candidate: its group, its start and its end.

        A group is drawn first, and then one of its objects. It is a class, or with ``ignore_class`` all objects.
        """
        ndimage = optional_library("scipy.ndimage", "objects", self.name)
        labels = self.classes or np.unique(mask[mask != self.background]).tolist()
        rows = [
            [0 if self.ignore_class else group, *(side.start for side in box), *(side.stop for side in box)]
            for group, label in enumerate(labels)
            for box in ndimage.find_objects(ndimage.label(mask == label)[0])
        ]
        boxes = np.array(rows, np.int64).reshape(-1, 1 + 2 * mask.ndim)
        sides = boxes[:, 1 + mask.ndim :] - boxes[:, 1 : 1 + mask.ndim]
        order = np.lexsort([-sides.prod(axis=1), boxes[:, 0]])
        boxes = boxes[order[(sides[order] >= (self.threshold or 0)).all(axis=1)]]
        if self.k_largest > 0:
            boxes = boxes[np.arange(len(boxes)) - boxes[:, 0].searchsorted(boxes[:, 0]) < self.k_largest]
        return np.vstack([[0] * (1 + mask.ndim) + [*mask.shape], boxes]).astype(_INT32)

    def _chosen(self, objects: np.ndarray, wanted: float, which_group: float, which: float) -> np.ndarray:
        box, candidates = objects[0], objects[1:]
        if wanted < self.foreground_prob and len(groups := np.unique(candidates[:, 0])):
            candidates = candidates[candidates[:, 0] == groups[int(which_group * len(groups))]]
            box = candidates[int(which * len(candidates))]
        start, end = box[1:].reshape(2, -1)
        return (
            box[1:] if self.format == "box" else np.stack([start, end if self.format == "start_end" else end - start])
        )

    def feed(self, upstream: Upstream) -> Feed:
        mask, rank = upstream.field, len(upstream.field.shape)
        if mask.dtype.kind not in "biu" or not rank:
            raise ValueError(
                f"{self.name}: its input must be a mask of integers, got {mask.dtype} of shape {mask.shape}; "
                "fn.cast converts it"
            )
        if len(self.threshold) not in (0, 1, rank):
            raise ValueError(
                f"{self.name}: threshold must be one size, or one for each of {rank} axes, got {self.threshold}"
            )
        self.objects_in(np.zeros([1] * rank, mask.dtype))  # which raises now if SciPy is missing
        objects = _summaries(upstream, self.objects_in, self.cache_objects)

        def choose(choice: Choice) -> Table:
            table, draws = objects(choice), _draws(self.seed, upstream.node_id, choice, 3)
            for row in table.good_rows():
                table[ARRAY][row] = self._chosen(table[ARRAY][row], *draws[row])
            return table

        return host_feed(choose, Field(_INT32, Layout.NONE, (2 * rank,) if self.format == "box" else (2, rank)))


@declare("sample_shape")
class SampleShape(HostNode):
    """The shape of each sample of its input. It is remembered, so that later epochs need not load the sample."""

    narrows = False

    def feed(self, upstream: Upstream) -> Feed:
        shapes = _summaries(upstream, lambda sample: np.array(sample.shape, _INT32), keeps=True)
        return host_feed(shapes, Field(_INT32, Layout.NONE, (len(upstream.field.shape),)))


class _OfVectors(HostNode):
    """Computes a vector of integers from others, which have an integer for each axis.

    Each of ``vectors`` is an argument, or if that is None the next of the node's inputs.
    """

    narrows = False
    caller: ClassVar[str]
    """The function of ``fn`` that errors name."""
    vectors: ClassVar[tuple[str, ...]]

    def takes(self) -> Takes:
        count = sum(getattr(self, name) is None for name in self.vectors)
        return Takes((SAMPLES,) * count, f"{count} arrays of integers, such as those of fn.random_object_bbox")

    def vector_of(self, draws: np.ndarray, *vectors: np.ndarray) -> np.ndarray:
        """One sample's result. ``draws`` has a uniform value for each axis."""
        raise NotImplementedError

    def _checked(self, path: str, inputs: list[np.ndarray], axes: int) -> list[np.ndarray]:
        given = iter(inputs)
        vectors = [np.ravel(next(given) if (own := getattr(self, name)) is None else own) for name in self.vectors]
        for name, vector in zip(self.vectors, vectors, strict=True):
            if len(vector) != axes or not (np.isfinite(vector).all() and (vector == np.rint(vector)).all()):
                raise SampleError(
                    path, f"{self.caller}: {name} must be {axes} whole numbers, got {vector.tolist()!r:.200}"
                )
        return [vector.astype(np.int64) for vector in vectors]

    def feed_of(self, upstream: Upstream, field: Field, seed: int = 0) -> Feed:
        axes = self.axes_of(upstream)
        for name in self.vectors:
            if (own := getattr(self, name)) is not None and len(own) != axes:
                raise ValueError(f"{self.caller}: {name} must have an integer for each of {axes} axes, got {own}")

        def compute(choice: Choice) -> Table:
            table, draws = upstream.compute(choice), _draws(seed, upstream.node_id, choice, axes)
            results = table.add(ARRAY)

            def fill(row: int) -> None:
                vectors = self._checked(table[PATH][row], table[OUTPUTS][row], axes)
                results[row] = self.vector_of(draws[row], *vectors).astype(_INT32)

            table.each_row(fill).kernel(0, table.count)
            return table

        return host_feed(compute, field)

    def axes_of(self, upstream: Upstream) -> int:
        return int(np.prod(upstream.field.shape))


@declare("roi_random_crop")
class RoiRandomCrop(_OfVectors):
    """The anchor of a random window of ``crop_shape`` that shows as much of a region as it can, within the sample."""

    caller = "roi_random_crop"
    vectors = "in_shape", "roi_start", "roi_end", "crop_shape"

    in_shape: tuple[int, ...] | None = argument(_VECTOR, None)
    roi_start: tuple[int, ...] | None = argument(_VECTOR, None)
    roi_end: tuple[int, ...] | None = argument(_VECTOR, None)
    crop_shape: tuple[int, ...] | None = argument(_VECTOR, None)
    is_roi_shape: bool = argument(checks.FLAG, False)
    """Whether ``roi_end`` counts from ``roi_start``."""
    seed: int = argument(SEED, 0)

    def is_random(self) -> bool:
        return True

    def validate(self) -> None:
        if min(self.crop_shape or (1,)) < 1:
            raise ValueError(f"{self.name}: crop_shape must be positive integers, got {self.crop_shape}")

    def vector_of(self, draws: np.ndarray, *vectors: np.ndarray) -> np.ndarray:
        whole, start, end, crop = vectors
        ends = np.sort([start, end + start * self.is_roi_shape - crop], axis=0)
        low, high = ends.clip(0, np.maximum(whole - crop, 0))
        return low + np.floor(draws * (high - low + 1))

    def feed(self, upstream: Upstream) -> Feed:
        return self.feed_of(upstream, Field(_INT32, Layout.NONE, (self.axes_of(upstream),)), self.seed)


class _ShapeLoading(ArrayLoading):
    """Loads nothing. Each sample has no elements, and the numbers of its array as the rest of its shape."""

    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.shapes = np.insert(np.stack(table[ARRAY].tolist()).astype(np.int64), 0, 0, axis=1)

    def tasks(self, *_: Any) -> list[Task]:
        return []


@declare("slice_bounds")
class SliceBounds(_OfVectors):
    """Hands an anchor and a shape to ``placed_slice``.

    A window must be known before any sample is loaded, when there are only shapes. So its sample has no elements, and
    the shape ``(0, *anchor, *shape)``.
    """

    caller = "slice"
    vectors = "anchor", "shape"

    anchor: tuple[int, ...] | None = argument(_VECTOR, None)
    shape: tuple[int, ...] | None = argument(_VECTOR, None)

    def gives(self) -> Kind:
        return Kind.POINTS

    def vector_of(self, draws: np.ndarray, *vectors: np.ndarray) -> np.ndarray:
        return np.concatenate(vectors)

    def feed(self, upstream: Upstream) -> Feed:
        axes = self.axes_of(upstream)
        typical = 0, *(0,) * axes, *(self.shape or (-1,) * axes)
        return self.feed_of(upstream, Field(np.dtype(bool), Layout.NONE, typical))

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: _ShapeLoading(table)
