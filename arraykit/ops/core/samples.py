"""Where the samples of a batch lie in a buffer."""

import math
from typing import NamedTuple, Protocol, Self

import numpy as np

from arraykit.device import Array, address_of
from arraykit.tasks import Late

ALIGNMENT = 64


def aligned(nbytes: Array) -> Array:
    """Rounds byte counts up to a multiple of ``ALIGNMENT``."""
    return (nbytes + ALIGNMENT - 1) & -ALIGNMENT


def contiguous_strides(dtype: np.dtype, slot: tuple[int, ...]) -> tuple[int, ...]:
    """Returns the strides, in bytes, of a contiguous array of shape ``(N, *slot)``."""
    return tuple(math.prod(slot[axis:]) * dtype.itemsize for axis in range(len(slot) + 1))


class Buffer(NamedTuple):
    """Memory that holds a batch, or only the part of a batch that starts ``origin`` bytes in."""

    memory: Array
    origin: int
    address: int
    """The address at which the whole batch would start, so that a ``Placement``'s offsets count from it."""

    @classmethod
    def of(cls, memory: Array, origin: int = 0) -> Self:
        return cls(memory, origin, address_of(memory) - origin)

    def at(self, start: int) -> Self:
        return self


class Room(Protocol):
    """Where a task finds a batch's samples: a ``Buffer``, or scratch memory that holds one chunk of rows."""

    @property
    def address(self) -> int | Late:
        """The address at which the whole batch would start, for a kernel."""

    def at(self, start: int) -> Buffer:
        """Returns the buffer that holds the chunk which starts at row ``start``.

        A Python task calls it on its own thread.
        """


class Windows(NamedTuple):
    """A window in each of N samples. Each array has a row for each sample, and a column for each axis."""

    corners: np.ndarray
    shapes: np.ndarray
    flips: np.ndarray
    """Whether the window is reversed along each axis."""

    @classmethod
    def unflipped(cls, corners: np.ndarray, shapes: np.ndarray) -> Self:
        return cls(corners, shapes, np.zeros(shapes.shape, bool))


class Placement(NamedTuple):
    """The offset, shape and strides of each of N samples in a buffer. Offsets and strides are in bytes."""

    dtype: np.dtype
    offsets: np.ndarray
    shapes: np.ndarray
    strides: np.ndarray
    ends: np.ndarray
    """The offset at which the room for each sample ends."""

    @classmethod
    def packed(cls, dtype: np.dtype, shapes: np.ndarray) -> Self:
        """Places contiguous samples one after another, each at an aligned offset."""
        spans = np.empty((len(shapes), shapes.shape[1] + 1), np.int64)
        spans[:, :-1], spans[:, -1] = shapes, dtype.itemsize
        spans = np.cumprod(spans[:, ::-1], axis=1)[:, ::-1]
        room = aligned(spans[:, 0])
        ends = np.cumsum(room)
        return cls(dtype, ends - room, shapes, spans[:, 1:], ends)

    @classmethod
    def strided(cls, dtype: np.dtype, shapes: np.ndarray, strides: tuple[int, ...]) -> Self:
        """Places each sample at the start of its slot in an array. The first of ``strides`` is that between slots."""
        offsets = np.arange(len(shapes)) * strides[0]
        return cls(
            dtype, offsets, shapes, np.broadcast_to(np.array(strides[1:], np.int64), shapes.shape), offsets + strides[0]
        )

    @classmethod
    def padded(cls, dtype: np.dtype, shapes: np.ndarray, slot: tuple[int, ...]) -> Self:
        """Places each sample at the start of its slot in a contiguous array of shape ``(N, *slot)``."""
        return cls.strided(dtype, shapes, contiguous_strides(dtype, slot))

    def end(self) -> int:
        """Returns the offset just after the last element of any sample."""
        return int((self.offsets + ((self.shapes - 1) * self.strides).sum(axis=1)).max()) + self.dtype.itemsize

    def is_even(self) -> bool:
        """Whether the samples have one shape and lie at equal distances, so that they can be one array."""
        distances = self.offsets[1:] - self.offsets[:-1]
        return bool((self.shapes == self.shapes[0]).all() and (distances == distances[:1]).all())

    def samples(self, buffer: Buffer, start: int, stop: int) -> list[Array]:
        """Returns a view of each sample from ``start`` to ``stop``."""
        parts = (each[start:stop].tolist() for each in (self.offsets, self.shapes, self.strides))
        return [self._view(buffer, *part) for part in zip(*parts, strict=True)]

    def stack(self, buffer: Buffer, start: int, stop: int) -> Array:
        """Returns one view of the samples from ``start`` to ``stop``, which must be alike and evenly spaced."""
        offset, shape, strides = int(self.offsets[start]), self.shapes[start].tolist(), self.strides[start].tolist()
        return self._view(buffer, offset, [stop - start, *shape], [int(self.ends[start]) - offset, *strides])

    def _view(self, buffer: Buffer, offset: int, shape: list[int], strides: list[int]) -> Array:
        memory = buffer.memory
        if isinstance(memory, np.ndarray):
            return np.ndarray(shape, self.dtype, memory, offset - buffer.origin, strides)
        return type(memory)(shape, self.dtype, memory.data + (offset - buffer.origin), strides)
