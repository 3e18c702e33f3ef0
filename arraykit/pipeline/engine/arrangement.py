"""A plan, worked out for the samples of one batch: every shape, offset and kernel table."""

from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from arraykit.errors import Failures
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.pairing import check_pairings
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.ops.core.targets import Computed, ComputedInput, Facts
from arraykit.ops.passes.base import Work
from arraykit.pipeline.engine.limits import check_size
from arraykit.pipeline.engine.tracking import Tracked
from arraykit.pipeline.graph.plan import Plan
from arraykit.sources.contracts import ChannelLoading, Loading
from arraykit.tasks import Task, noting_python

_CHUNK_BYTES, _CHUNK_SAMPLES = 256 << 10, 64
_LEAST_CHANNEL_BYTES, _MOST_CHANNELS = 256 << 10, 16


class Arrangement:
    """Where every sample of one batch lies in each buffer, and the work that each pass will do.

    A ``Target`` then allocates the buffers and runs that work. Each mapping here is keyed by the index of a value of
    the plan.
    """

    def __init__(
        self, plan: Plan, count: int, loadings: Mapping[int, Loading], draw: Draw, tracked: Tracked | None = None,
        path_of: Callable[[int], str] = "number {}".format,
    ) -> None:  # fmt: skip
        """Raises ``ValueError`` for samples that an operator refuses, or that are too large; ``path_of`` names one."""
        self.plan = plan
        self.count = count
        self.loadings = loadings
        self._draw = draw
        self.tracked = tracked
        works: dict[int, Work] = {}
        parts: list[Loading | Work] = []
        windows: dict[int, Windows] = {}
        for index, value in enumerate(plan.values):
            if value.work is None:
                parts.append(loadings[index])
                continue
            works[index] = work = value.work.work([parts[source].shapes for source in value.sources], self._draw)
            parts.append(work)
            if plan.values[value.sources[0]].narrowed:
                windows[index] = loadings[value.sources[0]].narrow(work.source_windows())
        check_pairings([pairing for work in works.values() for pairing in work.pairings])

        outputs = {output for output in plan.outputs if isinstance(output, int)}
        # A pass that its source has done already is left out, and what would read it reads the source.
        same = {
            index: plan.values[index].sources[0]
            for index, loaded in windows.items()
            if index not in outputs and works[index].is_done_by(loaded)
        }
        self.works = {index: work for index, work in works.items() if index not in same}
        self.sources = {index: [same.get(each, each) for each in plan.values[index].sources] for index in self.works}
        self.placements: list[Placement] = []
        self.array_shapes: dict[int, tuple[int, ...]] = {}
        for index, (value, part) in enumerate(zip(plan.values, parts, strict=True)):
            if index not in self.works:
                self.placements.append(Placement.packed(value.field.dtype, part.shapes))
                continue
            slot = tuple(map(max, part.shapes.max(axis=0).tolist(), value.least_shape()))
            held = self.count if index in outputs else 1  # between steps, the CPU holds only a few samples at a time
            check_size((held, *slot), part.shapes, value.field.dtype.itemsize, path_of)
            self.array_shapes[index] = (self.count, *slot)
            self.placements.append(Placement.padded(value.field.dtype, part.shapes, slot))
            sources = [self.placements[source] for source in self.sources[index]]
            self.works[index].bind(sources, self.placements[index], windows.get(index))
        self.outputs = sorted(outputs)

    def is_held(self, index: int) -> bool:
        """Whether the value needs a buffer. A pass that its source has already done does not."""
        return index in self.works or index in self.loadings

    def is_ragged(self, index: int) -> bool:
        """Whether some sample leaves part of its slot empty."""
        return bool((self.placements[index].shapes != self.array_shapes[index][1:]).any())

    def padding_bytes(self) -> int:
        """The bytes of padding in all outputs."""
        placements = (self.placements[index] for index in self.outputs)
        return sum(int(each.ends[-1] - each.shapes.prod(axis=1).sum() * each.dtype.itemsize) for each in placements)

    def chunks(self) -> np.ndarray:
        """The bounds of runs of rows that fit a core's cache together. They do not depend on the number of threads."""
        # An output is written once, and needs no room in the cache. It counts a little, for the time that takes.
        outputs = set(self.outputs)
        rows = np.arange(self.count)
        ends = sum(each.ends >> 4 * (index in outputs) for index, each in enumerate(self.placements))
        ends = ends + (rows + 1) * self.between_bytes()
        for loading in self.loadings.values():
            if loading.encoded_bytes is not None:
                ends += np.cumsum(loading.encoded_bytes)
        marks = ends // _CHUNK_BYTES + rows // _CHUNK_SAMPLES
        return np.concatenate([[0], np.flatnonzero(marks[1:] != marks[:-1]) + 1, [self.count]])

    def between_bytes(self) -> int:
        """The most scratch space that any pass needs for a sample on the CPU."""
        return max((work.between_bytes() for work in self.works.values()), default=0)

    def by_channel(self, index: int) -> list[tuple[Loading, Work]]:
        """Splits a pass and its source into a (loading, work) pair for each channel, or returns none.

        That needs large channels, and a source that nothing else reads. A volume is then normalized while each channel
        is still in the cache. The results are the same.
        """
        source, *others = self.sources[index]
        loading = self.loadings.get(source)
        placement = self.placements[source]
        if others or not placement.shapes.shape[1] or placement.strides[0, 0] < _LEAST_CHANNEL_BYTES:
            return []
        is_shared = sum(source in each for each in self.sources.values()) > 1
        if is_shared or not 1 < placement.shapes[0, 0] <= _MOST_CHANNELS or not isinstance(loading, ChannelLoading):
            return []
        loadings = loading.by_channel()
        works = self.works[index].by_channel()
        return list(zip(loadings, works, strict=True)) if loadings and works else []

    def load_tasks(self, rooms: Mapping[int, Room], failures: Failures, but: Container[int] = ()) -> list[Task]:
        """Returns the tasks that load all sources, except the values in ``but``."""
        return [
            task
            for index, loading in self.loadings.items()
            if index not in but
            for task in noting_python(
                loading.tasks(self.placements[index], rooms[index], failures), self.plan.in_python, index
            )
        ]

    def facts(self, labels: np.ndarray, classes: int, inputs: Sequence[int] = ()) -> Facts:
        """What a ``Computed`` node is told, if its inputs are the nodes with those ids."""
        places = (self.plan.places[id] for id in inputs)
        values = ((self.plan.values[place], self.placements[place].shapes) for place in places)
        given = [ComputedInput(value.node.declaration, value.field, shapes) for value, shapes in values]
        return Facts(labels, classes, self._draw, given)

    def numbers(self, labels: np.ndarray, classes: int) -> dict[int, np.ndarray]:
        """Computes the outputs that are ``Computed`` nodes, keyed by their index among the outputs.

        A node that has a ``batch_field`` is left out, since the executor always computes those.
        """
        return {
            place: step.numbers(self.facts(labels, classes, output.inputs))
            for place, output in enumerate(self.plan.outputs)
            if not isinstance(output, int) and isinstance(step := output.declaration, Computed) and not step.batch_field
        }
