"""Bringing every array of a batch to the loader's device, and to its framework.

A pipeline delivers its outputs and labels on the device. Boxes and a table's numbers come on the host, and are moved.
"""

import importlib
import itertools
from typing import Any

import numpy as np

from arraykit.device import BFLOAT16, Array, on_device, on_host, require_cuda
from arraykit.memory import outputs
from arraykit.memory.handover.frameworks import as_jax_array, as_tensor
from arraykit.ops.sparse import SparseTensor, densify, for_torch


def _is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biufc" or array.dtype == BFLOAT16


def _exportable(array: np.ndarray) -> np.ndarray:
    """The array, or a copy if DLPack could not describe it."""
    is_usable = array.flags.writeable and array.dtype.isnative and min(array.strides, default=0) >= 0
    return array if is_usable else np.array(array, array.dtype.newbyteorder("="), order="C")


class BatchConversion:
    """Moves a batch's arrays to the loader's device, as NumPy's or CuPy's. ``Epoch.fields`` calls it.

    A subclass gives a framework's arrays instead. It overrides the three ``from_`` methods, and is listed in
    ``CONVERSIONS``.
    """

    packs = True
    """Whether the host arrays of a list go to the GPU as one, whose parts are then views."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._device_arrays = () if device == "cpu" else require_cuda().ndarray

    def __call__(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: self._value(name, value) for name, value in fields.items()}

    def from_host(self, name: str, array: np.ndarray) -> Any:
        """Converts a NumPy array of the field ``name`` to what the user gets."""
        if self.device == "cpu":
            return array
        with on_device(int(self.device[5:])):
            return outputs.upload(_exportable(array))

    def from_device(self, name: str, array: Array) -> Any:
        """Converts a CuPy array, whose values are complete, to what the user gets."""
        return array

    def from_packed(self, name: str, tensor: SparseTensor) -> Any:
        """Converts a sparse tensor on the loader's device to what the user gets."""
        return tensor

    def _value(self, name: str, value: Any) -> Any:
        if isinstance(value, SparseTensor):
            return self.from_packed(name, value)
        if isinstance(value, np.ndarray):
            return self.from_host(name, value) if _is_numeric(value) else value.tolist()
        if isinstance(value, self._device_arrays):
            return self.from_device(name, value)
        if not isinstance(value, list) or not value or isinstance(value[0], str):
            return value
        if self.packs and self.device != "cpu" and _are_alike(value):
            whole = self.from_host(name, np.concatenate([array.ravel() for array in value]))
            ends = itertools.accumulate(array.size for array in value)
            return [whole[end - array.size : end].reshape(array.shape) for array, end in zip(value, ends, strict=True)]
        return [self._value(name, item) for item in value]


def _are_alike(items: list[Any]) -> bool:
    """Whether all are numeric NumPy arrays of one dtype."""
    is_one_kind = all(isinstance(item, np.ndarray) and item.dtype == items[0].dtype for item in items)
    return is_one_kind and _is_numeric(items[0])


class _ToTorch(BatchConversion):
    def from_host(self, name: str, array: np.ndarray) -> Any:
        tensor = as_tensor(_exportable(array))
        return tensor if self.device == "cpu" else tensor.to(self.device, non_blocking=True)

    def from_device(self, name: str, array: Array) -> Any:
        return as_tensor(array)

    def from_packed(self, name: str, tensor: SparseTensor) -> Any:
        return for_torch(tensor)


class _ToJax(BatchConversion):
    """Gives JAX arrays. By default JAX narrows 64-bit types to 32 bits; an integer that would change is an error."""

    packs = False  # JAX would compile a program for each slice

    def __init__(self, device: str) -> None:
        super().__init__(device)
        self._jax = importlib.import_module("jax")
        # On the CPU no device is named, so JAX puts the arrays where it computes.
        gpus = [] if device == "cpu" else self._jax.local_devices(backend="gpu")
        self._target = next((gpu for gpu in gpus if f"cuda:{gpu.local_hardware_id}" == device), None)

    def _narrows(self, array: Array) -> bool:
        return self._jax.dtypes.canonicalize_dtype(array.dtype).itemsize < array.dtype.itemsize

    def from_host(self, name: str, array: np.ndarray) -> Any:
        array = _exportable(array)
        if array.dtype.kind in "iu" and self._narrows(array):
            narrow = array.astype(self._jax.dtypes.canonicalize_dtype(array.dtype))
            if (changed := array[narrow != array]).size:
                raise ValueError(
                    f"Loader: the field {name!r} has {changed[0]}, which JAX would cut to {narrow.dtype}; call "
                    'jax.config.update("jax_enable_x64", True)'
                )
            array = narrow
        return self._jax.device_put(array, self._target)

    def from_device(self, name: str, array: Array) -> Any:
        if self._narrows(array):
            return self.from_host(name, on_host(array))
        with on_device(array.device.id):
            return as_jax_array(require_cuda().ascontiguousarray(array))

    def from_packed(self, name: str, tensor: SparseTensor) -> Any:
        return self._value(name, densify(tensor))


CONVERSIONS: dict[str | None, type[BatchConversion]] = {None: BatchConversion, "torch": _ToTorch, "jax": _ToJax}
"""The conversion for each value of the loader's ``to``."""
