"""The arrays inside a sparse tensor: their layout, checking them and moving them.

``kernels.bitmask`` describes the format.
"""

import math
from typing import NamedTuple

import numpy as np

from arraykit.device import BFLOAT16, Array, address_of, device_of, require_cuda
from arraykit.kernels.bitmask import TILE, tile_count, word_count
from arraykit.memory import TensorPool, outputs
from arraykit.ops.core.operands import OnDevice

UINT32, UINT64, INT64 = np.dtype("uint32"), np.dtype("uint64"), np.dtype("int64")


class Packed(NamedTuple):
    """The contents of a sparse tensor. Its arrays are never written to."""

    shape: tuple[int, ...]
    parts: tuple[Array, ...]
    """The values, followed by either their flat indices, or a bit mask and its offsets. Kernels do not check them."""
    fill: bytes = b""
    """The bytes of each element that is not stored. It is empty if all their bits are clear."""

    @property
    def values(self) -> Array:
        return self.parts[0]

    @property
    def is_listed(self) -> bool:
        """Whether the index is a list of flat indices, and not a bit mask."""
        return len(self.parts) == 2

    def to(self, device: str, pool: TensorPool | None = None) -> "Packed":
        """Itself, or a copy on ``device``, which is ``"cpu"`` or ``"cuda:N"``. Waits for the copy."""
        if device == device_of(self.values):
            return self
        return self._replace(parts=tuple(moved_to(part, device, pool) for part in self.parts))


def check_dtype(owner: str, dtype: np.dtype) -> None:
    if dtype.kind not in "biufc" and dtype != BFLOAT16:
        raise ValueError(f"{owner}: the dtype must be bool or numeric, got {dtype}")


def index_dtype(size: int) -> np.dtype:
    return UINT32 if size <= 2**32 else UINT64


def takes_list(size: int, nnz: int) -> bool:
    """Whether flat indices take no more room than a mask and its offsets."""
    return nnz * index_dtype(size).itemsize <= 8 * (word_count(size) + tile_count(size) + 1)


def packed_layout(shape: tuple[int, ...], dtype: np.dtype, nnz: int) -> list[tuple[int, np.dtype]]:
    """The length and dtype of each part: the values, then the indices, or the mask and the offsets."""
    size = math.prod(shape)
    if takes_list(size, nnz):
        return [(nnz, dtype), (nnz, index_dtype(size))]
    return [(nnz, dtype), (word_count(size), UINT64), (tile_count(size) + 1, INT64)]


def _offsets_of(mask: np.ndarray) -> np.ndarray:
    counts = np.add.reduceat(np.bitwise_count(mask), np.arange(0, len(mask), TILE // 64), dtype=np.int64)
    return np.concatenate([[0], counts.cumsum()])


def masked_index(flags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mask and the offsets, from a flag for each element."""
    mask, bits = np.zeros(word_count(len(flags)), UINT64), np.packbits(flags, bitorder="little")
    mask.view(np.uint8)[: len(bits)] = bits
    return mask, _offsets_of(mask)


def index_of(places: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """Returns the index for values at these ascending flat ``places``: a list or a bit mask, whichever is smaller."""
    if takes_list(size, len(places)):
        return (places.astype(index_dtype(size)),)
    flags = np.zeros(size, bool)
    flags[places] = True
    return masked_index(flags)


def index_problem(packed: Packed) -> str | None:
    """Returns what is wrong with the index of a host tensor, or None. Its parts must have the right lengths and dtypes.

    Call it for any tensor that was read from a file or a pickle, since the kernels trust the index.
    """
    size, nnz = math.prod(packed.shape), len(packed.values)
    if packed.is_listed:
        flat = packed.parts[1]
        if (flat[1:] <= flat[:-1]).any() or (nnz and int(flat[-1]) >= size):
            return "its indices are out of order or range"
        return None
    _, mask, offsets = packed.parts
    if size % 64 and int(mask[-1]) >> size % 64:
        return "its mask runs past the end"
    if offsets[-1] != nnz or not np.array_equal(offsets, _offsets_of(mask)):
        return "its offsets do not match its mask"
    return None


def moved_to(array: Array, device: str, pool: TensorPool | None) -> Array:
    """A copy of a contiguous array on another device. Waits for it."""
    moved = outputs.empty(array.shape, array.dtype, device, pool)
    if not array.size:
        return moved
    if device == "cpu":
        with OnDevice(array):
            array.reshape(-1).view(np.uint8).get(out=moved.reshape(-1).view(np.uint8))
    elif isinstance(array, np.ndarray):
        with OnDevice(moved):
            moved.data.copy_from_host_async(address_of(array), array.nbytes)
            require_cuda().cuda.get_current_stream().synchronize()  # the source may be pinned, and freed at once
    else:
        with OnDevice(array):  # on the source's stream, which is behind whatever made it
            require_cuda().cuda.Device(moved.device.id).synchronize()
            moved.data.copy_from_device_async(array.data, array.nbytes)
            require_cuda().cuda.get_current_stream().synchronize()
    return moved


def placed(array: Array, device: str) -> Array:
    """A contiguous array on ``device``: itself, or a copy."""
    return array if device_of(array) == device else moved_to(array, device, None)
