"""Packing the outputs of ``fn.sparsify``, once the engine has made their dense batches."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.device import Array, on_device
from arraykit.memory import TensorPool
from arraykit.ops.sparse import packed_of
from arraykit.ops.sparse.node import Sparsify
from arraykit.pipeline.engine.executor import Outcome, Request
from arraykit.pipeline.engine.scheduler import Stages
from arraykit.pipeline.engine.targets import Made
from arraykit.pipeline.graph.nodes import Graph

Make = Callable[[Sequence[Request]], Stages]
"""Makes a job whose result has an ``Outcome`` or an error for each request."""


class Packing:
    """Packs the dense outputs that a graph asks to have sparse. ``stream`` is the pipeline's, if it has a GPU."""

    def __init__(self, graph: Graph, pool: TensorPool | None = None, stream: Any = None) -> None:
        steps = {node.id: node.declaration for node in graph.nodes}
        self._steps = {place: step for place, id in enumerate(graph.outputs) if isinstance(step := steps[id], Sparsify)}
        self._pool = pool
        self._stream = stream

    def __call__(self, outcome: Outcome) -> Outcome:
        """Returns ``outcome`` with those outputs packed.

        On a GPU it waits for the work, as a batch must be complete.
        """
        batch, made, skipped = outcome
        if not self._steps or not batch.outputs:
            return outcome
        outputs = list(batch.outputs)
        on_gpu = list[Array]()
        for place, step in self._steps.items():
            dense, shapes = batch.outputs[place], batch.shapes[place]
            if isinstance(dense, np.ndarray):
                outputs[place] = step.packed(dense, shapes, self._pool)
                continue
            with on_device(dense.device.id), self._stream:
                outputs[place] = step.packed(dense, shapes, self._pool)
                self._stream.synchronize()
            on_gpu += packed_of(outputs[place]).parts
        values = {index: array for index, array in made.values.items() if any(array is each for each in outputs)}
        packed = dataclasses.replace(batch, outputs=tuple(outputs))
        return Outcome(packed, Made(values, [*made.numbers, *on_gpu]), skipped)

    def after(self, make: Make) -> Make:
        """Wraps ``make`` so that each job ends by packing.

        A worker then does that, and the queue holds packed batches.
        """

        def make_packed(requests: Sequence[Request]) -> Stages:
            results = yield from make(requests)
            return [self(each) if isinstance(each, Outcome) else each for each in results]

        return make_packed if self._steps else make
