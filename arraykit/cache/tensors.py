"""The values of a tensor cache, dense or sparse: converting them, moving them, and reaching their underlying arrays."""

import math
import reprlib
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import Image

from arraykit import device as devices
from arraykit.device import Array, device_of
from arraykit.memory import outputs
from arraykit.memory.foreign import as_array
from arraykit.ops import SparseTensor, densify, sparsify
from arraykit.ops.core import checks
from arraykit.ops.core.operands import OnDevice, compact
from arraykit.ops.sparse import is_foreign_sparse, packed_of, wrap
from arraykit.ops.sparse.packed import moved_to
from arraykit.ops.sparse.tensor_file import DTYPES, POOLED_BYTES, Form

Tensor: TypeAlias = Any
"""A NumPy array, a CuPy array or a ``SparseTensor``."""

SPARSE = checks.Check(
    "True, False or 'smallest'", {True: True, False: False, None: False, "smallest": "smallest"}.__getitem__
)


class FromTorch(NamedTuple):
    """Marks a stored tensor that was put as a torch tensor, so that any layer can load it as one."""

    tensor: Tensor


def marked(tensor: Tensor, is_torch: bool) -> Tensor | FromTorch:
    return FromTorch(tensor) if is_torch else tensor


def unmarked(obj: Any) -> tuple[Any, bool]:
    """``obj`` without any ``FromTorch`` around it, and whether it is or was a torch tensor."""
    if type(obj) is FromTorch:
        return obj.tensor, True
    return obj, (torch := sys.modules.get("torch")) is not None and isinstance(obj, torch.Tensor)


def channels_first(image: Image.Image) -> np.ndarray:
    """A Pillow image as float32 CHW. Values of 8 bits are scaled to [0, 1]; wider ones are kept."""
    pixels = np.atleast_3d(np.asarray(image))
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
    return planes / np.float32(255) if pixels.dtype == np.uint8 else planes


def as_any_tensor(obj: Any) -> Tensor:
    """``obj`` on its own device, of any dtype, and not copied if it is an array."""
    if type(obj) is np.ndarray or isinstance(obj, SparseTensor):
        return obj
    return sparsify(obj) if is_foreign_sparse(obj) else as_array(obj)


def as_tensor(owner: str, obj: Any) -> Tensor:
    """As ``as_any_tensor``, but of one of the ``DTYPES``."""
    tensor = channels_first(obj) if isinstance(obj, Image.Image) else as_any_tensor(obj)
    if tensor.dtype in DTYPES:
        return tensor
    if not tensor.dtype.isnative and (native := tensor.dtype.newbyteorder("=")) in DTYPES:
        return tensor.astype(native)
    raise ValueError(
        f"{owner}: obj must be an array of bools or of numbers of up to 64 bits, got {reprlib.repr(obj)} "
        f"of dtype {tensor.dtype}; a DictCache takes any object"
    )


def in_stored_form(tensor: Tensor, sparse: bool | str) -> Tensor:
    """Return the tensor as a ``SparseTensor`` or a dense array, as ``sparse`` asks, on the device where it is."""
    if sparse:
        packed = tensor if isinstance(tensor, SparseTensor) else sparsify(tensor)
        if sparse is True or packed.nbytes < dense_bytes(packed):
            return packed
    return densify(tensor) if isinstance(tensor, SparseTensor) else tensor


def dense_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape) * tensor.dtype.itemsize


def parts_of(tensor: Tensor) -> tuple[Array, ...]:
    """Return the arrays that hold a tensor's data: the packed parts of a sparse one, or a dense one itself."""
    return packed_of(tensor).parts if isinstance(tensor, SparseTensor) else (tensor,)


def with_parts(tensor: Tensor, parts: Sequence[Array]) -> Tensor:
    """A tensor like this one, over other memory."""
    return wrap(packed_of(tensor)._replace(parts=tuple(parts))) if isinstance(tensor, SparseTensor) else parts[0]


def home_of(tensor: Tensor) -> str:
    return tensor.device if isinstance(tensor, SparseTensor) else device_of(tensor)


def on_device(tensor: Tensor, device: str) -> Tensor:
    """Return the tensor if it is on ``device``, and else a contiguous copy there. An upload uses the current stream."""
    if home_of(tensor) == device:
        return tensor
    return with_parts(tensor, [_moved(part, device) for part in parts_of(tensor)])


def _moved(array: Array, device: str) -> Array:
    if isinstance(array, np.ndarray):
        with devices.on_device(int(device.removeprefix("cuda:"))):
            return outputs.upload(array)
    return moved_to(array if array.flags.c_contiguous else copy_of(array), device, None)


def dense_on(tensor: Tensor, device: str, *, copy: bool = False) -> Array:
    """The dense array on ``device``, where it is unpacked. With ``copy``, it is never ``tensor`` itself."""
    moved = on_device(tensor, device)
    if isinstance(moved, SparseTensor):
        return densify(moved)
    return copy_of(moved) if copy and moved is tensor else moved


def copy_of(array: Array) -> Array:
    if isinstance(array, np.ndarray) and array.nbytes < POOLED_BYTES:
        return array.copy()
    with OnDevice(array):
        return compact(array, None)


def host_parts(tensor: Tensor) -> list[np.ndarray]:
    """The parts, contiguous and on the host."""
    parts = parts_of(tensor)
    if not isinstance(parts[0], np.ndarray):
        return [_moved(part, "cpu") for part in parts]
    return list(parts) if parts[0].flags.c_contiguous else [copy_of(tensor)]  # packed parts always are contiguous


def form_of(stored: Tensor | FromTorch) -> Form:
    tensor, is_torch = unmarked(stored)
    if isinstance(tensor, SparseTensor):
        return Form(tensor.shape, tensor.dtype, tensor.nnz, packed_of(tensor).fill, is_torch)
    return Form(tensor.shape, tensor.dtype, None, b"", is_torch)
