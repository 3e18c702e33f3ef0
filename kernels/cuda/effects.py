"""The CUDA loops around an effect."""

from collections.abc import Callable

import numpy as np
from numba import cuda, int32, types

from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import conversions, loader, storer
from arraykit.kernels.cuda.code import traced
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.elements import Intrinsic, pixel_precision, stored_type
from arraykit.kernels.frames import FRAME, Effect, FrameImage, Pixel, offset_of
from arraykit.kernels.lanes import Lanes, Values, clamp

BLOCK = _BLOCK_X, _BLOCK_Y = 32, 8

_TILE_HEIGHT = 4 * _BLOCK_Y
FRAME_BYTES, ARGUMENTS = FRAME.itemsize, offset_of("arguments")
SOURCE, OTHER, TARGET = map(offset_of, ("source", "other", "target"))

_load_long, _load_word = loader(np.dtype("int64"), 1, None), loader(np.dtype("int32"), 1, None)


def grid(count: int, height: int, width: int) -> tuple[int, int, int]:
    return count, ceil_div(width, _BLOCK_X), ceil_div(height, _TILE_HEIGHT)


@inline
def read_image(at: int) -> tuple[int, int, int, int]:
    """Loads one of a frame's images from the table: its offset, height and width, and the bytes between its rows."""
    return _load_long(at, 0)[0], _load_word(at, 8)[0], _load_word(at, 12)[0], _load_word(at, 16)[0]


class _Image(FrameImage):
    def fetch(self, x: Lanes, y: Lanes) -> Values:
        code, dtype, channels = x.code, self.pixel.dtype, self.pixel.channels
        at = self.address + (y * self.row + x * (dtype.itemsize * channels)).long()
        places = (code.pointer((at + c * dtype.itemsize).value, stored_type(dtype)) for c in range(channels))
        real = stored_type(pixel_precision(dtype))
        return [Lanes(code, conversions.widen(code.builder, code.builder.load(place), dtype, real)) for place in places]

    def here(self, right: Lanes | int = 0, down: Lanes | int = 0) -> Values:
        return self.fetch(
            clamp(self.pixel.x + right, 0, self.width - 1), clamp(self.pixel.y + down, 0, self.height - 1)
        )


def of_pixel(results: int, function: Callable[[Pixel], Values], dtype: np.dtype, channels: int) -> Intrinsic:
    """``call((frame, source, other, x, y))``: the floats that ``function`` gives for that pixel."""
    return traced(
        results,
        (types.int64, types.int64, types.int64, types.int32, types.int32),
        lambda frame, source, other, x, y: function(Pixel(_Image, dtype, channels, frame, [source, other], x, y)),
        pixel_precision(dtype),
    )


@Kernel
def paint(effect: Effect, dtype: np.dtype, channels: int) -> Function:
    results = effect.channels or channels
    painted = of_pixel(results, effect.paint, dtype, channels)
    store, size = storer(dtype, 1, pixel_precision(dtype)), dtype.itemsize

    def paint_tile(table: int, source: int, other: int, target: int) -> None:
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        at, height, width, row = read_image(frame + TARGET)
        x, top = int32(cuda.blockIdx.y * _BLOCK_X + cuda.threadIdx.x), cuda.blockIdx.z * _TILE_HEIGHT
        y = int32(top + cuda.threadIdx.y)
        while x < width and y < min(height, top + _TILE_HEIGHT):
            pixel = painted((frame, source, other, x, y))
            for c in range(results):
                store(target + at, y * row + (x * results + c) * size, (pixel[c],))
            y = int32(y + _BLOCK_Y)

    return paint_tile
