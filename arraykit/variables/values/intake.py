"""Turning the values that a user gives into NumPy or CuPy arrays."""

import functools
import operator
import reprlib
import sys
from types import ModuleType
from typing import Any

import numpy as np

from arraykit.device import Array, device_of
from arraykit.memory.foreign import as_array
from arraykit.variables.values.dtypes import SUPPORTED, native


@functools.cache
def bridge() -> ModuleType:
    """Return the module ``torch_bridge``, which imports torch, or raise an error that says what to install."""
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise ImportError("this needs PyTorch: install arraykit's torch extra") from error
    from arraykit.variables import torch_bridge

    return torch_bridge


@functools.cache
def _torch_class(path: str) -> type:
    return operator.attrgetter(path)(sys.modules["torch"])


def is_torch(value: Any, path: str = "Tensor") -> bool:
    """Whether ``value`` is an instance of the class ``torch.<path>``. torch is not imported to find out."""
    return sys.modules.get("torch") is not None and isinstance(value, _torch_class(path))


def numbers_of(values: Any, what: str) -> Array:
    """A view of anything with a buffer, or else a new host array. ``what`` names it in an error."""
    try:
        array = bridge().array_of(values, what) if is_torch(values) else as_array(values)
    except TypeError as error:
        raise TypeError(f"{what} must be an array of numbers, got {reprlib.repr(values)}: {error}") from None
    if native(array.dtype) not in SUPPORTED:
        raise TypeError(f"{what} must be an array of numbers, got {reprlib.repr(values)} of dtype {array.dtype}")
    return array


def can_share(array: Array, device: str) -> bool:
    """Whether an array can be a variable's memory on ``device`` as it is: we and torch must be able to write it."""
    if isinstance(array, np.ndarray) and not (array.flags.writeable and array.flags.aligned):
        return False
    forwards = all(
        (stride > 0 or (stride == 0 and side == 1)) and stride % array.itemsize == 0
        for side, stride in zip(array.shape, array.strides, strict=True)
    )
    return device_of(array) == device and array.dtype.isnative and forwards
