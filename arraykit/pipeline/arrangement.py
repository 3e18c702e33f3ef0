"""A plan, worked out for the samples of one batch: every shape, offset and kernel table."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.ops.passes import Work
from arraykit.ops.samples import Placement
from arraykit.pipeline.graph import ParameterValues
from arraykit.pipeline.plan import Plan
from arraykit.pipeline.randomness import Keys
from arraykit.pipeline.sources import Loader, Loading

_CHUNK_BYTES, _CHUNK_SAMPLES = 256 << 10, 64


class Arrangement:
    """Each mapping is keyed by the index of a value of the plan."""

    def __init__(
        self,
        plan: Plan,
        loaders: Mapping[int, Loader],
        samples: Sequence[Any],
        keys: Keys,
        constants: Mapping[int, float],
    ) -> None:
        self.plan, self.count = plan, len(samples)
        self._draw = functools.cache(lambda parameter: parameter.draw(keys, constants))
        self.loadings: dict[int, Loading] = {}
        self.works: dict[int, Work] = {}
        parts: list[Loading | Work] = []
        windows: dict[int, np.ndarray] = {}
        for index, value in enumerate(plan.values):
            if value.work is None:
                self.loadings[index] = loaders[index](samples, keys)
                parts.append(self.loadings[index])
                continue
            self.works[index] = work = value.work.work(parts[value.source].shapes, self._draw)
            parts.append(work)
            if plan.values[value.source].narrowed:
                windows[index] = work.source_windows()
                self.loadings[value.source].narrow(windows[index])

        self.placements: list[Placement] = []
        self.array_shapes: dict[int, tuple[int, ...]] = {}
        for index, (value, part) in enumerate(zip(plan.values, parts, strict=True)):
            if value.work is None:
                self.placements.append(Placement.packed(value.spec.dtype, part.shapes))
                continue
            slot = tuple(map(max, part.shapes.max(axis=0).tolist(), value.least_shape()))
            self.array_shapes[index] = (self.count, *slot)
            self.placements.append(Placement.padded(value.spec.dtype, part.shapes, slot))
            self.works[index].bind(self.placements[value.source], self.placements[index], windows.get(index))
        self.outputs = [index for index in range(len(plan.values)) if index in plan.outputs]

    def is_ragged(self, index: int) -> bool:
        """Whether some sample leaves part of its slot empty."""
        return bool((self.placements[index].shapes != self.array_shapes[index][1:]).any())

    def chunks(self) -> list[tuple[int, int]]:
        """Runs of samples that fit a core's cache together. They do not depend on the number of threads."""
        # An output is written once, and needs no room in the cache. It counts a little, for the time that takes.
        ends = sum(each.ends >> 4 * (index in self.outputs) for index, each in enumerate(self.placements))
        ends = ends + sum(np.cumsum(loading.encoded_bytes) for loading in self.loadings.values())
        marks = ends // _CHUNK_BYTES + np.arange(self.count) // _CHUNK_SAMPLES
        starts = [0, *(np.flatnonzero(marks[1:] != marks[:-1]) + 1).tolist()]
        return list(zip(starts, [*starts[1:], self.count], strict=True))

    def numbers(self, labels: np.ndarray) -> dict[int, np.ndarray]:
        """The outputs that have one number for each sample, by their place among the outputs."""
        numbers = {}
        for place, output in enumerate(self.plan.outputs):
            if isinstance(output, int):
                continue
            if isinstance(output.declaration, ParameterValues):
                parameter = output.declaration.parameter
                numbers[place] = np.full(
                    self.count, self._draw(parameter), np.int32 if parameter.integer else np.float32
                )
            else:
                numbers[place] = labels.copy()
        return numbers
