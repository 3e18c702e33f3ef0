"""Iterators that give NumPy arrays or, with ``device="gpu"``, CuPy's. An array that is there already is not copied."""

from collections.abc import Sequence
from typing import Any

from arraykit.device import Array, device_of, on_host, require_cuda, resolve
from arraykit.pipeline import Pipeline
from arraykit.plugin._iterator import ClassificationArguments, DeviceIterator, warn_if_set
from arraykit.types import DataType, Layout

__all__ = ["ROCALClassificationIterator", "ROCALGenericIterator", "ROCALNumpyIterator"]


class _ArrayIterator(DeviceIterator):
    def _convert(self, array: Array) -> Array:
        if self._device in ("cpu", device_of(array)):
            return on_host(array) if self._device == "cpu" else array
        with require_cuda().cuda.Device(int(resolve(self._device)[5:])):
            return require_cuda().asarray(array)


class ROCALGenericIterator(_ArrayIterator):
    """Gives ``(outputs, labels)``. Call ``reset()`` after each epoch. The graph decides layout and dtype."""

    def __init__(
        self, pipeline: Pipeline, tensor_layout: Layout = Layout.NCHW, reverse_channels: bool = False,
        multiplier: Sequence[float] = (1.0, 1.0, 1.0), offset: Sequence[float] = (0.0, 0.0, 0.0),
        tensor_dtype: DataType = DataType.FLOAT, display: bool = False, device: Any = "cpu", device_id: int = 0,
    ) -> None:  # fmt: skip
        warn_if_set(reverse_channels, multiplier, offset, display)
        super().__init__(pipeline, device, device_id)


class ROCALClassificationIterator(ClassificationArguments, _ArrayIterator):
    """Gives ``(outputs, labels)``. Call ``reset()`` after each epoch, or pass ``auto_reset``."""


class ROCALNumpyIterator(_ArrayIterator):
    """Gives the list of outputs. Call ``reset()`` after each epoch."""

    _has_labels = False
