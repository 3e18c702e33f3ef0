"""Iterators that give torch tensors. One that is on the iterator's device already is not copied."""

from collections.abc import Sequence
from typing import Any

import torch

from arraykit.device import Array, on_host
from arraykit.memory.handover.frameworks import as_tensor
from arraykit.ops.sparse import SparseTensor, for_torch
from arraykit.pipeline import Batch, Pipeline
from arraykit.pipeline.rocal.conversion import OutputFormat
from arraykit.plugin._iterator import ClassificationArguments, DeviceIterator, warn_of_display
from arraykit.types import DataType, Layout

__all__ = ["ROCALClassificationIterator", "ROCALGenericIterator", "ROCALNumpyIterator"]


class _TensorIterator(DeviceIterator):
    def _labels(self, batch: Batch) -> Any:
        """As in rocAL, a WebDataset's components take their place."""
        as_components = self.loader._reader == "WebDataset" and batch.one_hot_labels is None
        return list(map(list, batch.components.values())) if as_components else super()._labels(batch)

    def _convert(self, array: Array) -> torch.Tensor:
        if isinstance(array, SparseTensor):
            return for_torch(array.to(self._device))
        if self._device == "cpu":
            array = on_host(array)
        return as_tensor(array).to(self._device, non_blocking=True)  # pinned memory outlives any upload from it


class ROCALGenericIterator(_TensorIterator):
    """Gives ``(outputs, labels)``, with images as ``x * multiplier + offset`` in the layout and dtype that are given.

    An argument that is left out is the pipeline's. It resets itself after each epoch.
    """

    _resets_itself = True

    def __init__(
        self, pipeline: Pipeline, tensor_layout: Layout | None = None, reverse_channels: bool | None = None,
        multiplier: Sequence[float] | None = None, offset: Sequence[float] | None = None,
        tensor_dtype: DataType | None = None, device: Any = "cpu", device_id: int = 0, display: bool = False,
    ) -> None:  # fmt: skip
        warn_of_display(display)
        asked = tensor_layout, tensor_dtype, reverse_channels, multiplier, offset
        super().__init__(pipeline, device, device_id, conversion=OutputFormat.checked(type(self).__name__, *asked))


class ROCALClassificationIterator(ClassificationArguments, _TensorIterator):
    """Gives ``(outputs, labels)``, and resets itself after each epoch."""

    _resets_itself = True


class ROCALNumpyIterator(_TensorIterator):
    """Gives the list of outputs. With ``next()``, call ``reset()`` after each epoch."""

    _has_labels = False


class ROCALAudioIterator:
    """An error: audio is not supported."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        raise NotImplementedError("ROCALAudioIterator: audio is not supported; for arrays, use ROCALNumpyIterator")
