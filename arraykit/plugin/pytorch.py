"""Iterators that give torch tensors. An array that is on the iterator's device already is not copied."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from arraykit.device import Array, on_host
from arraykit.memory.handover.frameworks import as_tensor
from arraykit.ops.core import checks
from arraykit.ops.sparse import SparseTensor, for_torch
from arraykit.pipeline import Batch, Pipeline
from arraykit.pipeline.rocal.conversion import OutputFormat
from arraykit.plugin._boxes import padded_boxes
from arraykit.plugin._iterator import ClassificationArguments, DeviceIterator, warn_of_display
from arraykit.types import DataType, Layout

__all__ = ["ROCALAudioIterator", "ROCALClassificationIterator", "ROCALGenericIterator", "ROCALNumpyIterator"]


class _TensorIterator(DeviceIterator):
    def _labels(self, batch: Batch) -> Any:
        """As in rocAL, a WebDataset's components take the place of the labels."""
        as_components = self.loader._reader == "WebDataset" and batch.one_hot_labels is None
        return list(map(list, batch.components.values())) if as_components else super()._labels(batch)

    def _item(self, batch: Batch) -> Any:
        """As in rocAL, the boxes of Caffe's databases and their labels follow the outputs, padded with zeros."""
        if not (self._has_labels and self.loader._reader in ("CaffeReaderDetection", "Caffe2ReaderDetection")):
            return super()._item(batch)
        boxes, labels, _ = padded_boxes(batch)
        return list(map(self._convert, batch.outputs)), self._convert(boxes), self._convert(labels)

    def _convert(self, array: Array) -> torch.Tensor:
        if isinstance(array, SparseTensor):
            return for_torch(array.to(self._device))
        if self._device == "cpu":
            array = on_host(array)
        return as_tensor(array).to(self._device, non_blocking=True)  # pinned memory outlives any upload from it


class ROCALGenericIterator(_TensorIterator):
    """Gives each batch as ``(outputs, labels)``, in torch tensors, and can convert its images.

    Each ``for`` loop runs a whole epoch, and the iterator resets itself after it. An argument that is None takes the
    pipeline's own setting.

    Args:
        pipeline: The ``Pipeline`` to read.
        tensor_layout: ``types.NCHW`` or ``types.NHWC``, for the images.
        reverse_channels: True reverses the order of the images' channels.
        multiplier: Images become ``x * multiplier + offset``. It has one value, or one for each channel.
        offset: See ``multiplier``.
        tensor_dtype: The dtype of the images, such as ``types.FLOAT16``.
        device: Where the tensors go: ``"cpu"``, or ``"cuda"`` or ``"gpu"``.
        device_id: The index of the GPU.
        display: Has no effect but a warning.

    Example:
        for (images,), labels in ROCALGenericIterator(pipe, tensor_layout=ak.types.NCHW):
            print(images.shape, labels)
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
    """Gives each batch as ``(outputs, labels)``, in torch tensors.

    Each ``for`` loop runs a whole epoch, and the iterator resets itself after it. Images are converted as the
    pipeline's ``mean``, ``tensor_layout`` and the like say.

    Args:
        pipelines: The ``Pipeline`` to read, alone or in a list of one.
        size: Ends each epoch after this many samples of the shard. 0 means all.
        auto_reset: Has no effect, since this iterator always resets itself.
        fill_last_batch: False delivers no filler, and True the batches of ``Pipeline.run``. By default the reader's
            ``last_batch_policy`` decides.
        dynamic_shape: Has no effect.
        last_batch_padded: Has no effect.
        display: Has no effect but a warning.
        device: Where the tensors go: ``"cpu"``, or ``"cuda"`` or ``"gpu"``.
        device_id: The index of the GPU.

    Example:
        for (images,), labels in ROCALClassificationIterator(pipe):
            print(images.shape, labels)
    """

    _resets_itself = True


class ROCALNumpyIterator(_TensorIterator):
    """Gives each batch as the list of its outputs, without labels, in torch tensors.

    Each ``for`` loop runs a whole epoch. If you take batches with ``next()``, call ``reset()`` after each epoch.

    Args:
        pipeline: The ``Pipeline`` to read.
        device: Where the tensors go: ``"cpu"``, or ``"cuda"`` or ``"gpu"``.
        device_id: The index of the GPU.

    Example:
        for (arrays,) in ROCALNumpyIterator(pipe):
            print(arrays.shape)
    """

    _has_labels = False


class ROCALAudioIterator(ClassificationArguments, _TensorIterator):
    """Gives each batch as ``(outputs, labels, sides)``, in torch tensors.

    Samples lie in the corners of their slots, among zeros. ``sides`` is int32 of shape (N, 2), on the host. It has the
    true sides of each sample of the last output that has any: (time, channels), or those of a spectrogram.

    Args:
        pipeline: The ``Pipeline`` to read.
        tensor_dtype: ``types.FLOAT16`` makes float32 outputs float16. With ``types.FLOAT`` they stay as they are.
        size: The samples after which an epoch ends, or -1 for all.
        auto_reset: Whether ``next()`` goes on to the next epoch after it has raised ``StopIteration``.
        device: Where the outputs and labels go: ``"cpu"``, or ``"cuda"`` or ``"gpu"``.
        device_id: The index of the GPU.

    Example:
        for (audio,), labels, sides in ROCALAudioIterator(pipe):
            first = audio[0, : sides[0, 0]]
    """

    def __init__(
        self, pipeline: Pipeline, tensor_dtype: DataType = DataType.FLOAT, size: int = -1, auto_reset: bool = False,
        device: Any = "cpu", device_id: int = 0,
    ) -> None:  # fmt: skip
        dtype = checks.choice([DataType.FLOAT, DataType.FLOAT16])(type(self).__name__, "tensor_dtype", tensor_dtype)
        self._halves = dtype == DataType.FLOAT16
        super().__init__(pipeline, size, auto_reset, device=device, device_id=device_id)

    def _item(self, batch: Batch) -> Any:
        outputs, labels = super()._item(batch)
        if self._halves:
            outputs = [each.half() if each.dtype == torch.float32 else each for each in outputs]
        shapes = next((each for each in reversed(batch.shapes) if each.shape[1]), batch.shapes[-1])[:, -2:]
        sides = np.ones((len(batch), 2), np.int32)
        sides[:, : shapes.shape[1]] = shapes
        return outputs, labels, torch.from_numpy(sides)
