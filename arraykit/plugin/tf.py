"""rocAL's iterators for TensorFlow. They give NumPy arrays, which TensorFlow takes, so they do not import it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.device import Array, on_host
from arraykit.ops import SparseTensor, densify
from arraykit.pipeline import Batch, Pipeline
from arraykit.pipeline.rocal.conversion import OutputFormat
from arraykit.plugin._boxes import padded_boxes
from arraykit.plugin._iterator import ClassificationArguments, DeviceIterator
from arraykit.types import DataType, Layout

__all__ = ["ROCALGenericImageIterator", "ROCALGenericIteratorDetection", "ROCALIterator", "ROCAL_iterator"]

_BOX_ROWS = 100  # as in rocAL


class _HostIterator(DeviceIterator):
    """Gives arrays on the host. As in rocAL, ``device`` only describes where the pipeline runs."""

    def _convert(self, array: Array) -> np.ndarray:
        return on_host(densify(array) if isinstance(array, SparseTensor) else array)

    def _labels(self, batch: Batch) -> Any:
        """Integers become int32, as rocAL's are, unless one of the batch is too large for that."""
        labels = super()._labels(batch)
        if isinstance(labels, list) or labels.dtype != np.int64:
            return labels
        narrow = labels.astype(np.int32)
        return narrow if (narrow == labels).all() else labels

    def _item(self, batch: Batch) -> Any:
        if batch.boxes is None or not self._has_labels:
            return super()._item(batch)
        return [self._convert(output) for output in batch.outputs], *padded_boxes(batch, _BOX_ROWS)


class ROCALGenericImageIterator(_HostIterator):
    """Gives each batch as the list of its outputs. With ``next()``, call ``reset()`` after each epoch.

    Args:
        pipeline: The ``Pipeline`` to read.

    Example:
        for (images,) in ROCALGenericImageIterator(pipe):
            print(images.shape)
    """

    _has_labels = False

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline)


class ROCALGenericIteratorDetection(_HostIterator):
    """Gives ``(outputs, labels)`` or, if the reader has boxes, ``(outputs, boxes, labels, counts)``.

    Boxes have the shape (N, 100, 4) and their labels (N, 100, 1), with zeros after each image's count. A batch in
    which an image has over 100 boxes gets more rows. With ``next()``, call ``reset()`` after each epoch. An argument
    that is None takes the pipeline's own setting.

    Args:
        pipeline: The ``Pipeline`` to read.
        tensor_layout: ``types.NCHW`` or ``types.NHWC``, for the images.
        reverse_channels: True reverses the order of the images' channels.
        multiplier: Images become ``x * multiplier + offset``. It has one value, or one for each channel.
        offset: See ``multiplier``.
        tensor_dtype: The dtype of the images, such as ``types.FLOAT16``.
        device: Has no effect, as in rocAL: the arrays are on the host.
        device_id: Has no effect.

    Example:
        for (images,), boxes, labels, counts in ROCALGenericIteratorDetection(pipe):
            print(boxes[0, : counts[0]])
    """

    def __init__(
        self, pipeline: Pipeline, tensor_layout: Layout | None = None, reverse_channels: bool | None = None,
        multiplier: Sequence[float] | None = None, offset: Sequence[float] | None = None,
        tensor_dtype: DataType | None = None, device: Any = None, device_id: int = 0,
    ) -> None:  # fmt: skip
        asked = tensor_layout, tensor_dtype, reverse_channels, multiplier, offset
        conversion = OutputFormat.checked(type(self).__name__, *asked)
        super().__init__(pipeline, device or "cpu", device_id, conversion=conversion)


class ROCALIterator(ClassificationArguments, _HostIterator):
    """Gives what ``ROCALGenericIteratorDetection`` does, and takes the arguments of ``ROCALClassificationIterator``.

    ``device`` and ``device_id`` have no effect, as in rocAL: the arrays are on the host.

    Example:
        for (images,), labels in ROCALIterator(pipe):
            model.train_on_batch(images, labels)
    """

    def __init__(
        self, pipelines: Pipeline | Sequence[Pipeline], size: int = 0, auto_reset: bool = False,
        fill_last_batch: bool | None = None, dynamic_shape: bool = False, last_batch_padded: bool = False,
        device: Any = "cpu", device_id: int = 0,
    ) -> None:  # fmt: skip
        super().__init__(pipelines, size, auto_reset, fill_last_batch, device=device or "cpu", device_id=device_id)


class ROCAL_iterator(ClassificationArguments, _HostIterator):
    """Gives the list of a pipeline's outputs, and takes the first arguments of ``ROCALClassificationIterator``."""

    _has_labels = False

    def __init__(
        self, pipelines: Pipeline | Sequence[Pipeline], size: int = 0, auto_reset: bool = False,
        fill_last_batch: bool | None = None, dynamic_shape: bool = False, last_batch_padded: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(pipelines, size, auto_reset, fill_last_batch)
