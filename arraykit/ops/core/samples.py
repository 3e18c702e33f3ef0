"""Where the samples of a batch lie in a buffer."""

import math
from typing import NamedTuple, Protocol, Self

import numpy as np

from arraykit.device import Array, address_of
from arraykit.tasks import Late

ALIGNMENT = 64


def aligned(nbytes: Array) -> Array:
    return (nbytes + ALIGNMENT - 1) & -ALIGNMENT


def contiguous_strides(dtype: np.dtype, slot: tuple[int, ...]) -> tuple[int, ...]:
    """Of an array of shape ``(N, *slot)``."""
    return tuple(math.prod(slot[axis:]) * dtype.itemsize for axis in range(len(slot) + 1))


class Buffer(NamedTuple):
    """Memory that holds a batch, or the part of one that starts ``origin`` bytes in."""

    memory: Array
    origin: int
    address: int
    """Where the batch would start."""

    @classmethod
    def of(cls, memory: Array, origin: int = 0) -> Self:
        return cls(memory, origin, address_of(memory) - origin)

    def at(self, start: int) -> Self:
        return self


class Room(Protocol):
    """Where a task finds a batch's samples: a ``Buffer``, or scratch memory that holds only the chunk at hand."""

    @property
    def address(self) -> int | Late:
        """Where the batch would start, for a kernel."""

    def at(self, start: int) -> Buffer:
        """For a Python task, on its own thread: the buffer that has the chunk which starts at that row."""


class Windows(NamedTuple):
    """A box in each of N samples."""

    corners: np.ndarray
    shapes: np.ndarray
    flips: np.ndarray
    """Along which axes it is reversed."""

    @classmethod
    def unflipped(cls, corners: np.ndarray, shapes: np.ndarray) -> Self:
        return cls(corners, shapes, np.zeros(shapes.shape, bool))


class Placement(NamedTuple):
    """For each of N samples, its offset, shape and strides. Offsets and strides are bytes."""

    dtype: np.dtype
    offsets: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray
    ends: np.ndarray
    """Where the room for each sample ends."""

    @classmethod
    def packed(cls, dtype: np.dtype, shapes: np.ndarray) -> Self:
        """Contiguous samples, one after another."""
        spans = np.empty((len(shapes), shapes.shape[1] + 1), np.int64)
        spans[:, :-1], spans[:, -1] = shapes, dtype.itemsize
        spans = np.cumprod(spans[:, ::-1], axis=1)[:, ::-1]
        room = aligned(spans[:, 0])
        ends = np.cumsum(room)
        return cls(dtype, ends - room, shapes, spans[:, 1:], ends)

    @classmethod
    def strided(cls, dtype: np.dtype, shapes: np.ndarray, strides: tuple[int, ...]) -> Self:
        """Samples in the corners of the slots of an array, whose first stride is the one between slots."""
        offsets = np.arange(len(shapes)) * strides[0]
        return cls(
            dtype, offsets, shapes, np.broadcast_to(np.array(strides[1:], np.int64), shapes.shape), offsets + strides[0]
        )

    @classmethod
    def padded(cls, dtype: np.dtype, shapes: np.ndarray, slot: tuple[int, ...]) -> Self:
        """As in a contiguous array of shape ``(N, *slot)``."""
        return cls.strided(dtype, shapes, contiguous_strides(dtype, slot))

    def end(self) -> int:
        """Of the last element."""
        return int((self.offsets + ((self.shapes - 1) * self.strides).sum(axis=1)).max()) + self.dtype.itemsize

    def is_even(self) -> bool:
        """Whether the samples have one shape and lie at equal distances, so that they can be one array."""
        distances = self.offsets[1:] - self.offsets[:-1]
        return bool((self.shapes == self.shapes[0]).all() and (distances == distances[:1]).all())

    def samples(self, buffer: Buffer, start: int, stop: int) -> list[Array]:
        parts = (each[start:stop].tolist() for each in (self.offsets, self.shapes, self.strides))
        return [self._view(buffer, *part) for part in zip(*parts, strict=True)]

    def stack(self, buffer: Buffer, start: int, stop: int) -> Array:
        """Samples of one shape, as one array."""
        offset, shape, strides = int(self.offsets[start]), self.shapes[start].tolist(), self.strides[start].tolist()
        return self._view(buffer, offset, [stop - start, *shape], [int(self.ends[start]) - offset, *strides])

    def _view(self, buffer: Buffer, offset: int, shape: list[int], strides: list[int]) -> Array:
        memory = buffer.memory
        if isinstance(memory, np.ndarray):
            return np.ndarray(shape, self.dtype, memory, offset - buffer.origin, strides)
        return type(memory)(shape, self.dtype, memory.data + (offset - buffer.origin), strides)
