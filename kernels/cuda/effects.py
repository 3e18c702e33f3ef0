"""The loops around an effect, and its surveys."""

from collections.abc import Callable

import numpy as np
from numba import cuda, float32, float64, int32, int64, types, uint8

from arraykit.kernels import frames
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import conversions, loader, storer
from arraykit.kernels.cuda.code import traced
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.elements import F32, FLOAT32, Intrinsic, stored_type
from arraykit.kernels.frames import FRAME, MEAN, Effect, Image, Pixel, offset_of
from arraykit.kernels.lanes import Lanes, Values, clamp

BLOCK = _BLOCK_X, _BLOCK_Y = 32, 8
SURVEY_BLOCK = _SURVEY_X, _SURVEY_Y = 32, 32
"""A survey takes a block for each sample, so that its sums have a fixed order."""

_TILE_HEIGHT, _SURVEYORS = 4 * _BLOCK_Y, _SURVEY_X * _SURVEY_Y
FRAME_BYTES, ARGUMENTS = FRAME.itemsize, offset_of("arguments")
SOURCE, OTHER, TARGET, _SURVEY, _MEAN = map(offset_of, ("source", "other", "target", "survey", "mean"))

_UINT8 = np.dtype("uint8")
_load_long, _load_word = loader(np.dtype("int64"), 1, None), loader(np.dtype("int32"), 1, None)
_load_byte, _store_byte, _store_float = loader(_UINT8, 1, None), storer(_UINT8, 1, None), storer(FLOAT32)
_fill_tones = inline(frames.fill_tones)


def grid(count: int, height: int, width: int) -> tuple[int, int, int]:
    return count, ceil_div(width, _BLOCK_X), ceil_div(height, _TILE_HEIGHT)


@inline
def read_image(at: int) -> tuple[int, int, int, int]:
    """Its offset, height and width, and the bytes between its rows."""
    return _load_long(at, 0)[0], _load_word(at, 8)[0], _load_word(at, 12)[0], _load_word(at, 16)[0]


class _Image(Image):
    def fetch(self, x: Lanes, y: Lanes) -> Values:
        code, dtype, channels = x.code, self.pixel.dtype, self.pixel.channels
        at = self.address + (y * self.row + x * (dtype.itemsize * channels)).long()
        places = (code.pointer((at + c * dtype.itemsize).value, stored_type(dtype)) for c in range(channels))
        return [Lanes(code, conversions.widen(code.builder, code.builder.load(place), dtype, F32)) for place in places]

    def here(self, right: Lanes | int = 0, down: Lanes | int = 0) -> Values:
        return self.fetch(
            clamp(self.pixel.x + right, 0, self.width - 1), clamp(self.pixel.y + down, 0, self.height - 1)
        )


def _of_pixel(results: int, function: Callable[[Pixel], Values], dtype: np.dtype, channels: int) -> Intrinsic:
    """``call((frame, source, other, x, y))``."""
    return traced(
        results,
        (types.int64, types.int64, types.int64, types.int32, types.int32),
        lambda frame, source, other, x, y: function(Pixel(_Image, dtype, channels, frame, [source, other], x, y)),
    )


@Kernel
def paint(effect: Effect, dtype: np.dtype, channels: int) -> Function:
    painted, store, size = _of_pixel(channels, effect.paint, dtype, channels), storer(dtype), dtype.itemsize

    def paint_tile(table: int, source: int, other: int, target: int) -> None:
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        at, height, width, row = read_image(frame + TARGET)
        x, top = int32(cuda.blockIdx.y * _BLOCK_X + cuda.threadIdx.x), cuda.blockIdx.z * _TILE_HEIGHT
        y = int32(top + cuda.threadIdx.y)
        while x < width and y < min(height, top + _TILE_HEIGHT):
            pixel = painted((frame, source, other, x, y))
            for c in range(channels):
                store(target + at, y * row + (x * channels + c) * size, (pixel[c],))
            y = int32(y + _BLOCK_Y)

    return paint_tile


@Kernel
def average(effect: Effect, dtype: np.dtype, channels: int) -> Function:
    summand = effect.summand
    assert summand
    summed = _of_pixel(1, lambda p: [summand(p)], dtype, channels)

    def average_image(table: int, source: int) -> None:
        sums = cuda.shared.array(_SURVEYORS, float64)
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        if _load_word(frame, _SURVEY)[0] != MEAN:
            return
        _, height, width, _ = read_image(frame + SOURCE)
        thread, total = cuda.threadIdx.y * _SURVEY_X + cuda.threadIdx.x, float64(0)
        for y in range(cuda.threadIdx.y, height, _SURVEY_Y):
            in_row = float32(0)
            for x in range(cuda.threadIdx.x, width, _SURVEY_X):
                in_row += summed((frame, source, source, x, y))[0]
            total += in_row
        sums[thread], half = total, _SURVEYORS // 2
        while half:
            cuda.syncthreads()
            if thread < half:
                sums[thread] += sums[thread + half]
            half >>= 1
        if thread == 0:
            _store_float(frame, _MEAN, (float32(sums[0]) / float32(int64(height) * width),))

    return average_image


@Kernel
def tabulate(channels: int) -> Function:
    entries = 256 * channels

    def tabulate_image(table: int, source: int, other: int) -> None:
        """Of uint8."""
        counts, tones = cuda.shared.array(entries, int32), cuda.shared.array(entries, uint8)
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        survey = _load_word(frame, _SURVEY)[0]
        if survey <= MEAN:
            return
        at, height, width, row = read_image(frame + SOURCE)
        thread = cuda.threadIdx.y * _SURVEY_X + cuda.threadIdx.x
        if thread < entries:
            counts[thread] = 0
        cuda.syncthreads()
        for y in range(cuda.threadIdx.y, height, _SURVEY_Y):
            for x in range(cuda.threadIdx.x, width, _SURVEY_X):
                for c in range(channels):
                    cuda.atomic.add(counts, 256 * c + _load_byte(source + at, y * row + x * channels + c)[0], 1)
        cuda.syncthreads()
        if thread < channels:
            _fill_tones(counts[256 * thread :], survey, tones[256 * thread :])
        cuda.syncthreads()
        if thread < entries:
            place = (thread & 255) * channels + (thread >> 8)
            _store_byte(other + read_image(frame + OTHER)[0], place, (tones[thread],))

    return tabulate_image
