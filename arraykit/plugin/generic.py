"""Iterators that give NumPy arrays or, with ``device="gpu"``, CuPy's. An array that is there already is not copied."""

from collections.abc import Sequence
from typing import Any

from arraykit.device import Array, device_of, on_device, on_host, require_cuda, resolve
from arraykit.ops import SparseTensor
from arraykit.pipeline import Pipeline
from arraykit.pipeline.rocal.conversion import OutputFormat
from arraykit.plugin._iterator import ClassificationArguments, DeviceIterator, warn_of_display
from arraykit.types import DataType, Layout

__all__ = ["ROCALClassificationIterator", "ROCALGenericIterator", "ROCALNumpyIterator"]


class _ArrayIterator(DeviceIterator):
    def _convert(self, array: Array) -> Array:
        if isinstance(array, SparseTensor):
            return array.to(self._device)
        if self._device in ("cpu", device_of(array)):
            return on_host(array) if self._device == "cpu" else array
        with on_device(int(resolve(self._device)[5:])):
            return require_cuda().asarray(array)


class ROCALGenericIterator(_ArrayIterator):
    """Gives each batch as ``(outputs, labels)``, in NumPy or CuPy arrays, and can convert its images.

    Each ``for`` loop runs a whole epoch. If you take batches with ``next()``, call ``reset()`` after each epoch. An
    argument that is None takes the pipeline's own setting.

    Args:
        pipeline: The ``Pipeline`` to read.
        tensor_layout: ``types.NCHW`` or ``types.NHWC``, for the images.
        reverse_channels: True reverses the order of the images' channels.
        multiplier: Images become ``x * multiplier + offset``. It has one value, or one for each channel.
        offset: See ``multiplier``.
        tensor_dtype: The dtype of the images, such as ``types.FLOAT16``.
        display: Has no effect but a warning.
        device: ``"cpu"`` for NumPy arrays, or ``"gpu"`` or ``"cuda"`` for CuPy's.
        device_id: The index of the GPU.

    Example:
        for (images,), labels in ROCALGenericIterator(pipe, tensor_layout=ak.types.NCHW):
            print(images.shape, labels)
    """

    def __init__(
        self, pipeline: Pipeline, tensor_layout: Layout | None = None, reverse_channels: bool | None = None,
        multiplier: Sequence[float] | None = None, offset: Sequence[float] | None = None,
        tensor_dtype: DataType | None = None, display: bool = False, device: Any = "cpu", device_id: int = 0,
    ) -> None:  # fmt: skip
        warn_of_display(display)
        asked = tensor_layout, tensor_dtype, reverse_channels, multiplier, offset
        super().__init__(pipeline, device, device_id, conversion=OutputFormat.checked(type(self).__name__, *asked))


class ROCALClassificationIterator(ClassificationArguments, _ArrayIterator):
    """Gives each batch as ``(outputs, labels)``, in NumPy or CuPy arrays.

    Each ``for`` loop runs a whole epoch. Images are converted as the pipeline's ``mean``, ``tensor_layout`` and the
    like say.

    Args:
        pipelines: The ``Pipeline`` to read, alone or in a list of one.
        size: Ends each epoch after this many samples of the shard. 0 means all.
        auto_reset: Whether ``next()`` goes on with the next epoch after it has raised ``StopIteration``. Otherwise,
            call ``reset()``.
        fill_last_batch: False delivers no filler, and True the batches of ``Pipeline.run``. By default the reader's
            ``last_batch_policy`` decides.
        dynamic_shape: Has no effect.
        last_batch_padded: Has no effect.
        display: Has no effect but a warning.
        device: ``"cpu"`` for NumPy arrays, or ``"gpu"`` or ``"cuda"`` for CuPy's.
        device_id: The index of the GPU.

    Example:
        for (images,), labels in ROCALClassificationIterator(pipe):
            print(images.shape, labels)
    """


class ROCALNumpyIterator(_ArrayIterator):
    """Gives each batch as the list of its outputs, without labels, in NumPy or CuPy arrays.

    Each ``for`` loop runs a whole epoch. If you take batches with ``next()``, call ``reset()`` after each epoch.

    Args:
        pipeline: The ``Pipeline`` to read.
        device: ``"cpu"`` for NumPy arrays, or ``"gpu"`` or ``"cuda"`` for CuPy's.
        device_id: The index of the GPU.

    Example:
        for (arrays,) in ROCALNumpyIterator(pipe):
            print(arrays.shape)
    """

    _has_labels = False
