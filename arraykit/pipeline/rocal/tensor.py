"""rocAL's batch tensor: a view of one output of a ``Batch``."""

import ctypes
from typing import Any

import numpy as np

from arraykit.device import Array, device_of, on_host, require_cuda
from arraykit.memory import outputs
from arraykit.memory.foreign import as_array
from arraykit.ops import SparseTensor, densify
from arraykit.ops.core.operands import OnDevice
from arraykit.types import Layout, MemoryType


def copy_into(out: Array, array: Array) -> None:
    """Copies ``array`` to ``out``. Each may be on the host or on a GPU."""
    if isinstance(out, np.ndarray):
        out[...] = on_host(array)
        return
    with OnDevice(out):
        out[...] = require_cuda().asarray(array)
    outputs.publish(out)


def array_at(caller: str, address: Any, memory_type: Any, shape: tuple[int, ...], dtype: np.dtype) -> Array:
    """Returns an array over the memory at ``address``. The caller vouches that it is there and large enough."""
    address = getattr(address, "value", address)
    nbytes = int(np.prod(shape)) * dtype.itemsize
    if not address:
        raise ValueError(f"{caller}: the address must not be null, got {address!r}")
    if memory_type != MemoryType.DEVICE_MEMORY:
        return np.ctypeslib.as_array((ctypes.c_uint8 * nbytes).from_address(address)).view(dtype).reshape(shape)
    return outputs.at_address(address, shape, dtype)


class Tensor:
    """One output of a batch, with rocAL's methods. ``Pipeline.run`` gives one for each output.

    The attribute ``array`` is the NumPy or CuPy array itself. After ``fn.sparsify`` it is a ``SparseTensor``, which the
    methods that copy or export values unpack.
    """

    def __init__(self, array: Array, shapes: np.ndarray, layout: Layout) -> None:
        self.array = array
        self._shapes = shapes
        self._layout = layout

    def dense(self) -> Array:
        """Returns ``array``, unpacked if it is a ``SparseTensor``."""
        return densify(self.array) if isinstance(self.array, SparseTensor) else self.array

    @property
    def _device(self) -> str:
        return self.array.device if isinstance(self.array, SparseTensor) else device_of(self.array)

    def _extent_axes(self) -> list[int]:
        """The axes of a sample that rocAL reports: width and height for an image, and otherwise all."""
        rank = self.array.ndim - 1
        if self._layout in (Layout.NHWC, Layout.NCHW, Layout.NHW):
            return [2, 1] if self._layout == Layout.NCHW and rank == 3 else [1, 0]
        return list(range(rank))

    def dimensions(self) -> list[int]:
        """Returns the shape of the whole batch."""
        return list(self.array.shape)

    def max_shape(self) -> list[int]:
        """Returns the padded size of a sample: its width and height for images, and otherwise its shape."""
        return [self.array.shape[axis + 1] for axis in self._extent_axes()]

    def batch_size(self) -> int:
        """Returns the number of samples."""
        return len(self.array)

    def layout(self) -> str:
        """Returns the name of the layout, such as ``"NHWC"``."""
        return self._layout.name

    def dtype(self) -> str:
        """Returns the name of the dtype, such as ``"uint8"``."""
        return self.array.dtype.name

    def at(self, index: int) -> np.ndarray:
        """Returns one sample as a NumPy array, with its padding."""
        return on_host(densify(self.array[index]) if isinstance(self.array, SparseTensor) else self.array[index, ...])

    def roi_dims_size(self) -> int:
        """Returns how many axes ``copy_roi`` describes, which is 2 for images."""
        return len(self._extent_axes())

    def copy_roi(self, array: np.ndarray) -> None:
        """Fills ``array`` with each sample's corner, which is 0, and its size: x, y, width and height for images."""
        extents = self._shapes[:, self._extent_axes()]
        fill("copy_roi", array, np.concatenate([np.zeros_like(extents), extents], axis=1))

    def copy_data(self, target: Any, *more: Any) -> None:
        """Copies the batch to an array, a device address, ``(address, memory_type)`` or ``(address, x, y, w, h)``.

        The last takes that window of each image, to an address in the same kind of memory as the batch.
        """
        array = self.dense()
        is_address = isinstance(target, int | ctypes.c_void_p)
        if len(more) not in ((0, 1, 4) if is_address else (0, 4)):
            raise TypeError(
                f"copy_data: after the target must come a memory type, or x, y, width and height, got {more}"
            )
        if len(more) == 4:
            (x, y, width, height), (columns, rows) = more, self._extent_axes()
            window = [slice(None)] * array.ndim
            window[rows + 1], window[columns + 1] = slice(y, y + height), slice(x, x + width)
            array = array[tuple(window)]
            if min(more) < 0 or (array.shape[columns + 1], array.shape[rows + 1]) != (width, height):
                raise ValueError(f"copy_data: the window {more} must lie within {self.max_shape()}")
        if is_address:
            own = MemoryType.HOST_MEMORY if device_of(array) == "cpu" else MemoryType.DEVICE_MEMORY
            target = array_at("copy_data", target, more[0] if len(more) == 1 else own, array.shape, array.dtype)
        target = as_array(target)
        if target.dtype != array.dtype:
            raise ValueError(f"copy_data: the target must be {array.dtype}, got {target.dtype}")
        fill("copy_data", target, array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.array, dtype, copy=copy)

    def __dlpack__(self, device_id: int | None = None, **keywords: Any) -> Any:
        """The standard protocol. rocAL's form passes the device's number, which must be the batch's."""
        if device_id is not None:
            self.dlpack_device(device_id)
        return self.dense().__dlpack__(**keywords)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (densify(self.array[:0]) if isinstance(self.array, SparseTensor) else self.array).__dlpack_device__()

    def dlpack_device(self, device_id: int = 0) -> tuple[int, int]:
        """Returns DLPack's device type and id. For a batch on a GPU, ``device_id`` must be that GPU's."""
        if self._device not in ("cpu", f"cuda:{device_id}"):
            raise ValueError(f"dlpack_device: the batch is on {self._device}, got device_id {device_id}")
        return self.__dlpack_device__()

    def __repr__(self) -> str:
        return f"Tensor({self.dtype()}{self.dimensions()}, {self.layout()}, on {self._device})"


class TensorList(list[Tensor]):
    """A list with a ``Tensor`` for each output, which also has rocAL's ``at``."""

    def at(self, index: int) -> Tensor:
        return self[index]


def fill(caller: str, out: Array, values: Array) -> None:
    """Writes ``values`` to the start of the user's array ``out``, which may be flat, or longer than a short batch."""
    if out.shape[1:] == values.shape[1:] and out.ndim and len(out) >= len(values):
        copy_into(out[: len(values)], values)
    elif out.flags.c_contiguous and out.size >= values.size and (out.ndim == 1 or out.size == values.size):
        copy_into(out.reshape(-1)[: values.size].reshape(values.shape), values)
    else:
        raise ValueError(
            f"{caller}: the array must have shape {values.shape}, or be flat and as large, got {out.shape}"
        )
