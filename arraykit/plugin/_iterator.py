"""What the iterators share."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from arraykit.device import Array
from arraykit.pipeline import Batch, Pipeline


def only(pipelines: Pipeline | Sequence[Pipeline]) -> Pipeline:
    given = [pipelines] if isinstance(pipelines, Pipeline) else pipelines
    if not isinstance(given, list | tuple) or len(given) != 1 or not isinstance(given[0], Pipeline):
        raise ValueError(f"an iterator takes one Pipeline, got {pipelines!r:.200}; use a process for each GPU")
    return given[0]


def warn_if_set(reverse_channels: bool, multiplier: Sequence[float], offset: Sequence[float], display: bool) -> None:
    if reverse_channels or display or any(factor != 1 for factor in multiplier) or any(offset):
        warnings.warn(
            "an iterator's reverse_channels, multiplier, offset and display have no effect; "
            "use the decoder's output_type and fn.crop_mirror_normalize",
            stacklevel=3,
        )


class BatchIterator(Iterator[Any]):
    """Gives ``(outputs, labels)``, in new memory for each batch, and leaves the pipeline usable when it is dropped."""

    _resets_itself = False
    _has_labels = True

    def __init__(self, pipeline: Pipeline | Sequence[Pipeline]) -> None:
        self.loader = only(pipeline)
        self.batch_size = self.loader._batch_size
        len(self.loader)  # builds it, so that a mistake shows here

    def _take(self) -> Batch:
        return next(iter(self.loader))

    def _convert(self, array: Array) -> Any:
        raise NotImplementedError

    def _labels(self, batch: Batch) -> Any:
        """One-hot labels have rocAL's shape, (1, N, classes)."""
        return self._convert(batch.labels if batch.one_hot_labels is None else batch.one_hot_labels[None])

    def __next__(self) -> Any:
        if self.loader.is_empty():
            if self._resets_itself:
                self.reset()
            raise StopIteration
        batch = self._take()
        outputs = [self._convert(output) for output in batch.outputs]
        return (outputs, self._labels(batch)) if self._has_labels else outputs

    def next(self) -> Any:
        return next(self)

    def reset(self) -> None:
        """Starts the next epoch. At the start of one it does nothing."""
        self.loader.reset()

    def __len__(self) -> int:
        return len(self.loader)


class DeviceIterator(BatchIterator):
    """With a device for its arrays."""

    def __init__(self, pipeline: Pipeline | Sequence[Pipeline], device: Any = "cpu", device_id: int = 0) -> None:
        name = str(device).replace("gpu", "cuda")
        if name.partition(":")[0] not in ("cpu", "cuda"):
            raise ValueError(f'{type(self).__name__}: device must be "cpu", "cuda" or "gpu", got {device!r}')
        self._device = f"cuda:{device_id}" if name == "cuda" else name
        super().__init__(pipeline)


class ClassificationArguments(DeviceIterator):
    """The constructor of rocAL's ``ROCALClassificationIterator``. The reader decides what the last batch is."""

    def __init__(
        self, pipelines: Pipeline | Sequence[Pipeline], size: int = 0, auto_reset: bool = False,
        fill_last_batch: bool = True, dynamic_shape: bool = False, last_batch_padded: bool = False,
        display: bool = False, device: Any = "cpu", device_id: int = 0,
    ) -> None:  # fmt: skip
        warn_if_set(False, (), (), display)
        DeviceIterator.__init__(self, pipelines, device, device_id)
        self._resets_itself |= auto_reset
