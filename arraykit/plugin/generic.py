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
    """Gives ``(outputs, labels)``, with images as ``x * multiplier + offset`` in the layout and dtype that are given.

    An argument that is left out is the pipeline's. If you take batches with ``next()``, ``reset()`` after each epoch.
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
    """Gives ``(outputs, labels)``. With ``next()``, call ``reset()`` after each epoch, or pass ``auto_reset``."""


class ROCALNumpyIterator(_ArrayIterator):
    """Gives the list of outputs. With ``next()``, call ``reset()`` after each epoch."""

    _has_labels = False
