"""Making several small batches as one large batch, which is then cut up.

Planning a batch takes about as much Python whatever its size, so for small batches it would be most of the work.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from arraykit.errors import StorageError
from arraykit.memory import TensorPool, outputs
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.engine.executor import Executor, Outcome, Request
from arraykit.pipeline.engine.scheduler import Stages
from arraykit.pipeline.graph.plan import Plan
from arraykit.sources.contracts import Choice
from arraykit.sources.randomness import Keys
from arraykit.sources.sampler import Sampler

_MOST_ROWS = 256
_BYTES_A_THREAD = 2 << 20  # a group's outputs may take this much for each thread
_LEAST_GROUPS = 8  # an epoch has at least this many, so that prefetching never reaches far into the next


class Groups:
    """Decides how many batches are made together, and makes them. Grouping changes no batch."""

    def __init__(
        self, executor: Executor, plan: Plan, sampler: Sampler, threads: int, pool: TensorPool | None, may_join: bool
    ) -> None:
        """Without ``may_join`` every group is one batch."""
        self._executor = executor
        self._sampler = sampler
        self._pool = pool
        self._least_shapes = [
            plan.values[each].least_shape() if isinstance(each, int) else None for each in plan.outputs
        ]
        self._most_bytes = threads * _BYTES_A_THREAD if may_join else 0
        self._most = sampler.steps() // _LEAST_GROUPS
        self._fitting = 1  # how many of the latest batches would have fitted a group
        self._last = 1  # the size of the latest group

    def next_size(self, first: Request) -> int:
        """Returns the number of batches in the group that starts with ``first``.

        A group has at most twice the batches of the one before, and ends with its epoch.
        """
        self._last = max(min(2 * self._last, self._fitting, self._most), 1)
        return min(self._last, self._sampler.steps(first.position.dealt) - first.position.step)

    def start_small(self) -> None:
        """Goes back to groups of one after work was thrown away: a program may change a parameter for each batch."""
        self._fitting = self._last = 1

    def make(self, requests: Sequence[Request]) -> Stages:
        """A job whose result has an ``Outcome`` or an error for each request."""
        if len(requests) > 1:
            try:
                return (yield from self._together(requests))
            except StorageError:  # each batch would wait for the server as long again
                raise
            except Exception:  # each batch finds its own error, or its own substitutes
                self.start_small()
        results: list[Outcome | Exception] = []
        for request in requests:
            try:
                results.append(outcome := (yield from self._executor.make(request)))
            except Exception as error:
                if len(requests) == 1:
                    raise
                results.append(error)
            else:
                if len(requests) == 1:
                    self._note(outcome.batch, 1)
        return results

    def _note(self, batch: Batch, batches: int) -> None:
        if self._most_bytes and len(batch):
            nbytes = max(sum(output.nbytes for output in batch.outputs), 1)
            self._fitting = min(batches * self._most_bytes // nbytes, batches * _MOST_ROWS // len(batch))

    def _together(self, requests: Sequence[Request]) -> Stages:
        seed, position, constants, _ = requests[0]
        selections = [self._sampler.select(seed, request.position, request.filler) for request in requests]
        indices, draw_indices, paddings = zip(*selections, strict=True)
        places = np.concatenate([np.arange(len(each)) for each in indices])
        keys = Keys(seed, position.epoch, np.concatenate(draw_indices), places)
        choice = Choice(np.concatenate(indices), keys, dict(constants))
        whole, made, _ = yield from self._executor.make_rows(choice, 0, None)
        self._note(whole, len(requests))
        results = []
        start = 0
        for rows, padding in zip(map(len, indices), paddings, strict=True):
            part = self._part(whole, slice(start, start + rows), padding)
            results.append(Outcome(part, made._replace(values={}, numbers=[]), {}))
            start += rows
        return results

    def _part(self, whole: Batch, rows: slice, padding: int) -> Batch:
        """Copies ``rows`` into a batch of their own, so that a batch that the user keeps does not keep the others."""
        shapes = tuple(each[rows].copy() for each in whole.shapes)
        arrays = []
        for output, own, least in zip(whole.outputs, shapes, self._least_shapes, strict=True):
            slot = output.shape[1:] if least is None else map(max, own.max(axis=0).tolist(), least)
            view = output[(rows, *map(slice, slot))]
            arrays.append(outputs.empty(view.shape, view.dtype, "cpu", self._pool))
            arrays[-1][...] = view
        return dataclasses.replace(
            whole,
            outputs=tuple(arrays),
            shapes=shapes,
            labels=whole.labels[rows].copy(),
            names=whole.names[rows],
            indices=whole.indices[rows].copy(),
            padding=padding,
            substituted=whole.substituted[rows].copy(),
            image_sizes=None if whole.image_sizes is None else whole.image_sizes[rows].copy(),
            components={name: values[rows] for name, values in whole.components.items()},
            one_hot_labels=None if whole.one_hot_labels is None else whole.one_hot_labels[rows].copy(),
        )
