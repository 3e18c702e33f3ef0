"""The contract of effects. An effect is a function that gives one pixel of a result, and compiles for the CPU and CUDA.

Each sample of a batch has a *frame*, which is a row of the table ``FRAME``. It says where the sample's images are, and
holds the effect's arguments. A *survey* is a measurement of the whole image that runs before the effect.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arraykit.kernels.elements import FLOAT32, FLOAT64, I32, I64
from arraykit.kernels.lanes import Lanes, Values, where

MAX_BYTES = 2**31 - 1
"""The most bytes that one image may span, since the CPU gathers pixels by 32-bit offsets."""

_IMAGE = [("at", np.int64), ("height", np.int32), ("width", np.int32), ("row", np.int32), ("unused", np.int32)]

FRAME = np.dtype(
    [
        # Each image's bytes from its buffer's start, its size, and the bytes between its rows.
        ("source", _IMAGE),
        ("other", _IMAGE),
        ("target", _IMAGE),
        ("key", np.int32),
        ("survey", np.int32),  # what must be measured first
        ("mean", np.float32),  # which `MEAN` writes
        ("arguments", np.float32, 15),
        # The level of white, and the range that colour effects clamp to.
        ("white", np.float32),
        ("low", np.float32),
        ("high", np.float32),
        ("unused", np.int32),
    ]
)
"""One sample's row of an effect's table. The images that it describes have their channels last."""

MEAN, AUTOCONTRAST, EQUALIZE = 1, 2, 3
"""The surveys. The last two write a table of tones to ``other``, as an image of 256 by 1 pixels.

Unless the pixels are uint8, ``AUTOCONTRAST`` writes only two pixels there: each channel's least and greatest value.
``EQUALIZE`` then multiplies a value by the argument at ``TO_LEVEL`` to find its level, and a tone by that at
``FROM_LEVEL``.
"""
TO_LEVEL, FROM_LEVEL = 13, 14


def offset_of(field: str) -> int:
    fields: Any = FRAME.fields
    return int(fields[field][1])


class FrameImage:
    """The source or the other image of a frame. The CPU and CUDA each subclass it to load pixels."""

    def __init__(self, pixel: "Pixel", name: str, buffer: Lanes) -> None:
        load, at = buffer.code.load, offset_of(name)
        self.pixel, self.address = pixel, buffer + load(pixel.frame, at, I64)
        self.height, self.width, self.row = (load(pixel.frame, at + offset, I32) for offset in (8, 12, 16))

    def fetch(self, x: Lanes, y: Lanes) -> Values:
        """Returns the channels of the pixel at (x, y), which must be inside the image."""
        raise NotImplementedError

    def pair(self, x: Lanes, y: Lanes) -> tuple[Values, Values]:
        """Returns the pixel at (x, y) and the one to its right. The row must have one more pixel after those two."""
        return self.fetch(x, y), self.fetch(x + 1, y)

    def here(self, right: Lanes | int = 0, down: Lanes | int = 0) -> Values:
        """Returns the pixel at the result's own place, or that far from it.

        Outside the image it returns the nearest pixel.
        """
        raise NotImplementedError

    def here_or_black(self) -> Values:
        inside = (self.pixel.x < self.width) & (self.pixel.y < self.height)
        return [where(inside, value, 0) for value in self.here()]


class Pixel:
    """What an effect is given: the place ``x``, ``y`` in the result, the two images, and the sample's arguments."""

    def __init__(
        self, image: type[FrameImage], dtype: np.dtype, channels: int, frame: Lanes, buffers: Values, x: Lanes, y: Lanes
    ) -> None:
        self.dtype, self.channels = dtype, channels
        self.code, self.frame, self.x, self.y = frame.code, frame, x, y
        self.source, self.other = image(self, "source", buffers[0]), image(self, "other", buffers[1])
        self._others = buffers[1]
        self.key, self.mean = self.code.load(frame, offset_of("key"), I32), self.code.load(frame, offset_of("mean"))
        self.white, self.low, self.high = (self.code.load(frame, offset_of(name)) for name in ("white", "low", "high"))

    def table(self) -> FrameImage:
        """The other image as one channel of float32, for an effect that is given a table and no second image."""
        floats = copy.copy(self)
        floats.dtype, floats.channels = FLOAT32, 1
        return type(self.other)(floats, "other", self._others)

    def precise(self, value: Lanes) -> Lanes:
        """Converts a float32 to the precision of the image's pixels."""
        return value.double() if self.dtype == FLOAT64 else value

    def argument(self, index: Lanes | int) -> Lanes:
        at = self.frame + (index.long() if isinstance(index, Lanes) else index) * 4
        return self.code.load(at, offset_of("arguments"))

    def arguments(self, start: int, count: int) -> Values:
        return [self.argument(start + index) for index in range(count)]


class Effect(NamedTuple):
    """A function ``paint`` that returns the channels of one ``Pixel`` of the result.

    It runs only while a kernel is compiled, on ``Lanes``. The function's name goes into its kernels' names, so it must
    be unique.
    """

    paint: Callable[[Pixel], Values]
    summand: Callable[[Pixel], Lanes] | None = None
    """Gives the value of one pixel that the ``MEAN`` survey averages."""
    channels: int | None = None
    """How many channels the result has, if that differs from the source."""

    def __str__(self) -> str:
        return self.paint.__name__.lstrip("_")


def fill_tones(counts: Any, survey: int, tones: Any) -> None:
    """Fills one channel's lookup table of 256 ``tones`` from its histogram ``counts``, as Pillow does."""
    low, high, total = 255, 0, 0
    for level in range(256):
        if counts[level]:
            low, high, total = min(low, level), level, total + counts[level]
    step = (total - counts[high]) // 255
    below = step // 2
    for level in range(256):
        tone = level
        if survey == AUTOCONTRAST and low < high:
            tone = max(level - low, 0) * 255 // (high - low)
        elif survey == EQUALIZE and step:
            tone = below // step
        tones[level] = min(tone, 255)
        below += counts[level]
