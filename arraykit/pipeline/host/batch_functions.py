"""The node that calls the user's own function on a whole batch, as rocAL's ``python_function`` does."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.columns import ANNOTATIONS, ARRAY, PATH, Table
from arraykit.fields import OPEN_RATE, Field
from arraykit.ops.core import checks
from arraykit.ops.core.axes import spatial_axes
from arraykit.ops.core.declaration import argument, declare
from arraykit.pipeline.engine.host_steps import HostNode, Upstream
from arraykit.pipeline.engine.program import OUTPUTS
from arraykit.pipeline.host.functions import PythonFunction, called
from arraykit.sources.contracts import Choice, Feed, first_usable
from arraykit.tasks import Account, Task

_CALLER = PythonFunction.name


def _padded(samples: list[np.ndarray]) -> np.ndarray:
    """One array that has each sample in the corner of its slot, among zeros."""
    slot = np.max([np.shape(sample) for sample in samples], axis=0).astype(int).tolist()
    batch = np.zeros((len(samples), *slot), samples[0].dtype)
    for row, sample in enumerate(samples):
        batch[row, ...][tuple(map(slice, np.shape(sample)))] = sample
    return batch


@declare("python_batch_function")
class PythonBatchFunction(PythonFunction):
    """With a ``dtype``, the function is first called for the first batch. Otherwise it is tried on a batch of one."""

    takes_whole_batch = True

    output_dims: tuple[int, ...] = argument(checks.many(checks.integer(1)), ())
    """The shape of each result."""
    dtype: np.dtype | None = argument(checks.optional(checks.dtype(checks.REALS)), None)

    def feed(self, upstream: Upstream) -> Feed:
        source, function = upstream.field, upstream.callables[self.function]

        def tried_on(index: int) -> tuple[np.ndarray, np.ndarray]:
            inputs = upstream.compute(upstream.choice_of(index))
            if inputs.errors:
                raise inputs.errors[0]
            return self._results(function, inputs, [0])

        if self.dtype is None:
            batch, results = first_usable(tried_on, len(upstream.listing.names))
            field, keeps_shape = self.field_of(source, results.dtype, results.shape[1:]), results.shape == batch.shape
        else:
            field, keeps_shape = (
                self.field_of(source, self.dtype, self.output_dims or source.shape),
                not self.output_dims,
            )
        if source.sample_rate is not None:  # a function that changes the length may have resampled the audio
            field = field._replace(sample_rate=source.sample_rate if keeps_shape else OPEN_RATE)
        follows_one = any(isinstance(step, HostNode) and step.takes_whole_batch for _, step, _ in upstream.steps)

        def take(table: Table, choice: Choice) -> list[Task]:
            def load(start: int, stop: int) -> None:
                inputs = upstream.compute(choice.part(slice(start, stop)))
                table.put(range(start, stop), inputs, (PATH, OUTPUTS, *ANNOTATIONS))

            def finish() -> None:
                if follows_one:  # an earlier function must see the whole batch too, so threads cannot share the loading
                    load(0, table.count)
                self._fill(table, function, upstream, field)

            table.afterwards.append(finish)
            return [] if follows_one else [Task(load, account=Account.LOAD)]

        return Feed(take, field)

    def _results(self, function: Callable[..., object], table: Table, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The function's first argument for those rows, and what it returns."""
        batches = [_padded(list(samples)) for samples in zip(*table[OUTPUTS][rows], strict=True)]
        note = f"It got a whole batch, of shape {batches[0].shape}. With batch_processing=False it gets one sample."
        results = called(self.function, function, batches, f"the batch that starts with {table[PATH][rows[0]]}", note)
        if results.shape[:1] != (len(rows),) or (self.output_dims and results.shape[1:] != self.output_dims):
            wanted = f"shape {(len(rows), *self.output_dims)}" if self.output_dims else "a first axis as long"
            raise TypeError(
                f"{_CALLER}: {self.function} got a batch of shape {batches[0].shape}, and must return one of {wanted}, "
                f"got shape {results.shape}" + "; output_dims is the shape of one sample" * bool(self.output_dims)
            )
        return batches[0], results

    def _fill(self, table: Table, function: Callable[..., object], upstream: Upstream, field: Field) -> None:
        """Replaces the column of inputs by that of the results."""
        arrays, source = table.add(ARRAY), upstream.field
        if rows := table.good_rows():
            batch, results = self._results(function, table, rows)
            if (results.dtype, results.ndim - 1) != (field.dtype, len(field.shape)):
                raise TypeError(
                    f"{_CALLER}: {self.function} must return {field.dtype} with {len(field.shape) + 1} axes, got "
                    f"{results.dtype} of shape {results.shape}; convert its result, or pass its dtype and output_dims"
                )
            pairs = list(zip(spatial_axes(source), spatial_axes(field), strict=False))
            keeps_sides = [batch.shape[1 + axis] for axis in spatial_axes(source)] == [
                results.shape[1 + axis] for axis in spatial_axes(field)
            ]
            if upstream.has_boxes and not keeps_sides:
                raise TypeError(
                    f"{_CALLER}: boxes cannot follow {self.function}, which must keep the images' height and width. It "
                    f"made shape {results.shape} of {batch.shape}"
                )
            for row, result in zip(rows, results, strict=True):
                window: list[Any] = [slice(None)] * result.ndim
                for before, after in pairs if keeps_sides else ():  # which cuts the padding off again
                    window[after] = slice(table[OUTPUTS][row][0].shape[before])
                arrays[row] = np.asarray(result)[(*window, ...)]
        table.drop([OUTPUTS])
