"""From planes of samples to a window's upright pixels. A thread takes a column, in strips of eight rows.

A block's samples lie column by column, so one load gives a thread its eight of a strip.
"""

import numpy as np
from numba import cuda, int32, int64, types, uint32

from arraykit.kernels.cuda.access import load_longs, load_words, loader, storer
from arraykit.kernels.cuda.code import traced
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.jpeg import (
    BLOCK_BYTES,
    BLUE_FROM_CB,
    GREEN_FROM_CB,
    GREEN_FROM_CR,
    IMAGE,
    RED_FROM_CR,
    TILE_HEIGHT,
    TILE_WIDTH,
)
from arraykit.kernels.lanes import Lanes, Values, clamp, shifted

_WARPS = 4
TILE_THREADS = TILE_WIDTH, _WARPS

_IMAGE_BYTES, _TILE_STRIPS = IMAGE.itemsize, TILE_HEIGHT // 8
_load_byte, _load_words = loader(np.dtype("uint8"), 1, None), loader(np.dtype("uint32"), 2, None)
_store_byte = storer(np.dtype("uint8"), 1, None)


def _channels(order: str, luma: Lanes, cb: Lanes, cr: Lanes) -> Values:
    """libjpeg's colours in that order, where L is Pillow's grey of them."""
    base, cb, cr = luma * 65536 + 32768, cb - 128, cr - 128
    sums = base + cr * RED_FROM_CR, base + cb * GREEN_FROM_CB + cr * GREEN_FROM_CR, base + cb * BLUE_FROM_CB
    red, green, blue = (clamp(shifted(each, 16), 0, 255) for each in sums)
    grey = red * 19595 + green * 38470 + blue * 7471 + 32768 >> 16
    return [{"R": red, "G": green, "B": blue, "L": grey}[letter] for letter in order]


@inline
def _load_strip(values: np.ndarray, address: int) -> None:
    upper, lower = _load_words(address, 0)
    for y in range(4):
        values[y], values[4 + y] = upper >> 8 * y & 255, lower >> 8 * y & 255


@inline
def _repeat(values: np.ndarray, plane: int, pitch: int, across: int, down: int, strip: int, x: int) -> None:
    """Loads a strip of a colour whose samples each stand for ``across`` by ``down`` pixels, by repeating them."""
    column = plane + 8 * uint32(uint32(x) // uint32(across))
    for y in range(8):
        row = uint32(uint32(8 * strip + y) // uint32(down))
        values[y] = _load_byte(column, uint32((row >> 3) * pitch + (row & 7)))[0]


@inline
def _blend(values: np.ndarray, image: int, plane: int, pitch: int, across: int, down: int, strip: int, x: int) -> None:
    """Loads a strip of a colour that is halved across, down or both.

    Each value is three parts of the nearer sample and one of the next.
    """
    last_row, last_column, _, _ = load_words(image, 96)
    near = far = int32(x >> across - 1)
    if across == 2:
        far = int32(min(max(int32(near - 1 + 2 * (x & 1)), int32(0)), last_column))
    near_column, far_column = plane + 8 * near, plane + 8 * far
    sums = cuda.local.array(8, int32)
    if down == 1:
        _load_strip(values, near_column + strip * pitch)
        _load_strip(sums, far_column + strip * pitch)
        for y in range(8):
            values[y] = int32(3 * values[y] + sums[y] + 1 + (x & 1)) >> 2
    else:
        for y in range(6):
            row = int32(min(max(int32(4 * strip - 1 + y), int32(0)), last_row))
            at = uint32((row >> 3) * pitch + (row & 7))
            sums[y] = 3 * _load_byte(near_column, at)[0] + _load_byte(far_column, at)[0]
        upper_bias, lower_bias = (8 - (x & 1), 8 - (x & 1)) if across == 2 else (4, 8)
        for y in range(4):
            values[2 * y] = int32(3 * sums[y + 1] + sums[y] + upper_bias) >> 4
            values[2 * y + 1] = int32(3 * sums[y + 1] + sums[y + 2] + lower_bias) >> 4


@Kernel
def write_pixels(order: str) -> Function:
    """``order`` is "RGB", "BGR" or "L". The grid has a column for each row of the table ``images``, and any height."""
    count = len(order)
    channels_of = traced(count, (types.int32,) * 3, lambda *pixel: _channels(order, *pixel), np.dtype("int32"))

    @inline
    def write_column(image: int, planes: int, target: int, strip: int, stop: int, x: int) -> None:
        """Every ``_WARPS``-th strip, as far as it lies in the window."""
        luma, cb, cr = cuda.local.array(8, int32), cuda.local.array(8, int32), cuda.local.array(8, int32)
        _, _, rows, columns = load_words(image, 48)
        across, down, chroma_across, chroma_down = load_words(image, 64)
        top, left, height, _ = load_words(image, 80)
        _, _, row_step, column_step = load_words(image, 96)
        planes += load_longs(image, 0)[1]
        target += load_longs(image, 16)[0] + int64(int32(x - left)) * column_step
        # The bytes of a strip of each component, and where the colours' planes start.
        luma_pitch, pitch = int32(columns * across * BLOCK_BYTES), int32(columns * chroma_across * BLOCK_BYTES)
        blue = planes + int64(luma_pitch) * int32(rows * down)
        red = blue + int64(pitch) * int32(rows * chroma_down)
        if chroma_across > 1 or chroma_down > 1:  # from here on, these two count the pixels to a sample of colour
            across, down = int32(uint32(across) // uint32(chroma_across)), int32(uint32(down) // uint32(chroma_down))
        while strip < stop:
            at = int64(strip) * luma_pitch + 8 * x
            _load_strip(luma, planes + at)
            if chroma_across == 0:
                for y in range(8):
                    cb[y] = cr[y] = 128
            elif across + down == 2:
                _load_strip(cb, blue + at)
                _load_strip(cr, red + at)
            elif across <= 2 and down <= 2:
                _blend(cb, image, blue, pitch, across, down, strip, x)
                _blend(cr, image, red, pitch, across, down, strip, x)
            else:
                _repeat(cb, blue, pitch, across, down, strip, x)
                _repeat(cr, red, pitch, across, down, strip, x)
            first = int32(8 * strip - top)
            out = target + int64(first) * row_step
            for y in range(8):
                if uint32(first + y) < uint32(height):
                    pixel = channels_of((luma[y], cb[y], cr[y]))
                    for c in range(count):
                        _store_byte(out, c, (pixel[c],))
                out += row_step
            strip = int32(strip + _WARPS)

    def write(images: int, planes: int, target: int) -> None:
        image, tile = images + cuda.blockIdx.x * _IMAGE_BYTES, uint32(cuda.blockIdx.y)
        while tile < uint32(load_words(image, 32)[1]):
            top, left, height, width = load_words(image, 80)
            tiles_across = uint32(uint32(width + TILE_WIDTH - 1) // uint32(TILE_WIDTH))
            band = uint32(tile // tiles_across)
            x, strip = (
                int32((tile - band * tiles_across) * TILE_WIDTH + cuda.threadIdx.x),
                (top >> 3) + band * _TILE_STRIPS,
            )
            if x < width:
                stop = int32(min(strip + _TILE_STRIPS, top + height + 7 >> 3))
                write_column(image, planes, target, int32(strip + cuda.threadIdx.y), stop, int32(left + x))
            tile = uint32(tile + cuda.gridDim.y)

    return write
