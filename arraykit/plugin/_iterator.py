"""The base classes of the iterators in ``generic``, ``pytorch`` and ``jax``."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from arraykit.device import Array
from arraykit.kernels.counting import ceil_div
from arraykit.ops.core import checks
from arraykit.pipeline import Batch, Pipeline
from arraykit.pipeline.rocal.conversion import OutputFormat


def only(pipelines: Pipeline | Sequence[Pipeline]) -> Pipeline:
    """Returns the one pipeline that was given, alone or in a list."""
    given = [pipelines] if isinstance(pipelines, Pipeline) else pipelines
    if not isinstance(given, list | tuple) or len(given) != 1 or not isinstance(given[0], Pipeline):
        raise ValueError(f"an iterator takes one Pipeline, got {pipelines!r:.200}; use a process for each GPU")
    return given[0]


def warn_of_display(display: bool) -> None:
    if display:
        warnings.warn("an iterator's display writes no pictures; `arraykit preview` draws a pipeline's", stacklevel=3)


class BatchIterator(Iterator[Any]):
    """Gives a pipeline's batches as ``(outputs, labels)``. A subclass implements ``_convert`` for its arrays.

    Each batch has new memory, and the pipeline stays usable when the iterator is dropped. Each ``iter()``, and so each
    ``for`` loop, starts a whole epoch, except right after a restore. ``next()`` goes on from where the pipeline is.
    """

    _resets_itself = False
    _has_labels = True

    def __init__(self, pipeline: Pipeline | Sequence[Pipeline], conversion: OutputFormat | None = None) -> None:
        """What ``conversion`` sets replaces the pipeline's own ``mean``, ``tensor_layout`` and the like."""
        self.loader = only(pipeline)
        self.batch_size = self.loader._batch_size
        self._ending = self.loader._built().ending_for(type(self).__name__, conversion or OutputFormat())
        self._filler: bool | None = None  # None leaves the last batch to the reader
        self._size = 0  # the samples after which an epoch is cut, or 0

    def _take(self) -> Batch:
        batch = self.loader._advance(self._filler, self._ending)
        run = self.loader._built()
        if self._size and not run.sampler.has_filler(run.sampler.last_position(), self._filler):
            batch = batch.first(self._size - (run.position.step - 1) * self.batch_size)
        return batch

    def _convert(self, array: Array) -> Any:
        """Converts a NumPy array, a CuPy array or a ``SparseTensor`` to what the iterator gives."""
        raise NotImplementedError

    def _labels(self, batch: Batch) -> Any:
        """One-hot labels have rocAL's shape, (1, N, classes). Targets that make no array stay a list."""
        if batch.one_hot_labels is not None:
            return self._convert(batch.one_hot_labels[None])
        return batch.labels if isinstance(batch.labels, list) else self._convert(batch.labels)

    def __iter__(self) -> Iterator[Any]:
        if self._is_finished():
            self.reset()
        self.loader._start_epoch()
        return _Epoch(self)

    def _is_finished(self) -> bool:
        return self.loader._built().position.step >= len(self)

    def __next__(self) -> Any:
        if self._is_finished():
            if self._resets_itself:
                self.reset()
            raise StopIteration
        return self._item(self._take())

    def _item(self, batch: Batch) -> Any:
        outputs = [self._convert(output) for output in batch.outputs]
        return (outputs, self._labels(batch)) if self._has_labels else outputs

    def next(self) -> Any:
        """Returns the next batch, as ``next(iterator)`` does. Raises ``StopIteration`` at the end of an epoch."""
        return next(self)

    def reset(self) -> None:
        """Starts the next epoch. If no batch of the current epoch has been taken, nothing changes."""
        self.loader.reset()

    def __len__(self) -> int:
        steps = len(self.loader)
        return min(steps, ceil_div(self._size, self.batch_size)) if self._size else steps


class _Epoch(Iterator[Any]):
    """One epoch of an iterator. Its own ``iter()`` starts no new epoch, so ``islice`` and ``zip`` go on with it."""

    def __init__(self, batches: BatchIterator) -> None:
        self._batches = batches
        self._has_ended = False

    def __next__(self) -> Any:
        if self._has_ended:
            raise StopIteration
        try:
            return next(self._batches)
        except StopIteration:
            self._has_ended = True
            raise

    def next(self) -> Any:
        return next(self)

    def __len__(self) -> int:
        return len(self._batches)


class DeviceIterator(BatchIterator):
    """An iterator that moves its arrays to the device that ``device`` and ``device_id`` name."""

    def __init__(
        self, pipeline: Pipeline | Sequence[Pipeline], device: Any = "cpu", device_id: int = 0, *,
        conversion: OutputFormat | None = None,
    ) -> None:  # fmt: skip
        name = str(device).replace("gpu", "cuda")
        if name.partition(":")[0] not in ("cpu", "cuda"):
            raise ValueError(f'{type(self).__name__}: device must be "cpu", "cuda" or "gpu", got {device!r}')
        checks.optional(checks.integer(0))(type(self).__name__, "device_id", device_id)
        self._device = f"cuda:{device_id}" if name == "cuda" else name
        super().__init__(pipeline, conversion)


class ClassificationArguments(DeviceIterator):
    """The constructor that the two classes called ``ROCALClassificationIterator`` share."""

    def __init__(
        self, pipelines: Pipeline | Sequence[Pipeline], size: int = 0, auto_reset: bool = False,
        fill_last_batch: bool | None = None, dynamic_shape: bool = False, last_batch_padded: bool = False,
        display: bool = False, device: Any = "cpu", device_id: int = 0,
    ) -> None:  # fmt: skip
        name = type(self).__name__
        warn_of_display(display)
        DeviceIterator.__init__(self, pipelines, device, device_id)
        self._resets_itself |= auto_reset
        self._filler = checks.optional(checks.FLAG)(name, "fill_last_batch", fill_last_batch)
        self._size = max(checks.integer(-1)(name, "size", size), 0)
        most = max(count := len(self.loader._built().listing.names), len(self.loader) * self.batch_size)
        if self._size > most:
            raise ValueError(
                f"{name}: size is {size}, but the data set has {count} samples; leave it out, or give the reader "
                "shard_size for a longer epoch"
            )
