"""What is measured of an image before an effect runs: its mean, or its histogram.

Each survey is two launches. The first spreads an image's rows over many blocks, a warp to a row, so that one large
image fills the GPU. The second takes a block for each image, and finishes from what the first left in scratch memory.
Floats are summed in an order that depends only on the image's size, so the rest of the batch cannot change a result.
"""

import numpy as np
from numba import cuda, float32, float64, from_dtype, int32, uint8

from arraykit.kernels import frames
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import add_to_long, loader, storer
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.cuda.effects import ARGUMENTS, FRAME_BYTES, OTHER, SOURCE, of_pixel, read_image
from arraykit.kernels.elements import FLOAT32, FLOAT64, pixel_precision
from arraykit.kernels.frames import EQUALIZE, FROM_LEVEL, MEAN, TO_LEVEL, Effect, offset_of

BLOCK = _WARP, _ROWS = 32, 4
ROW_BYTES = 16
"""The scratch memory for a row's sum and count, which are float64."""
LEVEL_BYTES = 8
"""The scratch memory for the count of one level of one channel."""

_THREADS = _WARP * _ROWS
_ENOUGH_BLOCKS = 2048  # an H100 holds 16 of these on each of its 132 multiprocessors
_ALL_LANES = 0xFFFFFFFF
_SURVEY, _MEAN = offset_of("survey"), offset_of("mean")

_UINT8 = np.dtype("uint8")
_load_long, _load_word = loader(np.dtype("int64"), 1, None), loader(np.dtype("int32"), 1, None)
_load_byte, _store_byte, _store_float = loader(_UINT8, 1, None), storer(_UINT8, 1, None), storer(FLOAT32)
_load_pair, _store_pair = loader(FLOAT64, 2, FLOAT64), storer(FLOAT64, 2, FLOAT64)
_load_float = loader(FLOAT32)
_fill_tones = inline(frames.fill_tones)


def grid(count: int, height: int) -> tuple[int, int]:
    """Returns the grid of a survey's first launch, for ``count`` images of at most that height."""
    return count, min(ceil_div(height, _ROWS), ceil_div(_ENOUGH_BLOCKS, count))


@inline
def _warp_sum(value: float) -> float:
    """Sums ``value`` over a warp. Only the first lane gets the whole sum."""
    for step in range(5):
        value += cuda.shfl_down_sync(_ALL_LANES, value, 16 >> step)
    return value


@Kernel
def sum_rows(effect: Effect, dtype: np.dtype, channels: int) -> Function:
    summand, has_nan = effect.summand, dtype.kind not in "iu"
    assert summand
    summed = of_pixel(1, lambda p: [summand(p)], dtype, channels)

    def sum_image_rows(table: int, source: int, sums: int, most_rows: int) -> None:
        """``sums`` has room for ``most_rows`` rows of each image. NaN is left out."""
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        if _load_word(frame, _SURVEY)[0] != MEAN:
            return
        _, height, width, _ = read_image(frame + SOURCE)
        y = cuda.blockIdx.y * _ROWS + cuda.threadIdx.y
        while y < height:
            in_lane, missing = float32(0), int32(0)
            for x in range(cuda.threadIdx.x, width, _WARP):
                value = float32(summed((frame, source, source, x, y))[0])
                if has_nan and value != value:
                    missing = int32(missing + 1)
                else:
                    in_lane += value
            total = _warp_sum(float64(in_lane))
            count = width - _warp_sum(float32(missing)) if has_nan else width
            if cuda.threadIdx.x == 0:
                _store_pair(sums, (cuda.blockIdx.x * most_rows + y) * ROW_BYTES, (total, float64(count)))
            y += cuda.gridDim.y * _ROWS

    return sum_image_rows


@Kernel
def average() -> Function:
    def average_rows(table: int, sums: int, most_rows: int) -> None:
        """Writes the frame's mean, from what ``sum_rows`` left. A block is one warp."""
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        if _load_word(frame, _SURVEY)[0] != MEAN:
            return
        total, count = float64(0), float64(0)
        for y in range(cuda.threadIdx.x, read_image(frame + SOURCE)[1], _WARP):
            in_row, used = _load_pair(sums, (cuda.blockIdx.x * most_rows + y) * ROW_BYTES)
            total += in_row
            count += used
        total, count = _warp_sum(total), _warp_sum(count)
        if cuda.threadIdx.x == 0:
            _store_float(frame, _MEAN, (float32(total) / float32(count),))

    return average_rows


@Kernel
def count_levels(channels: int) -> Function:
    entries = 256 * channels

    def count_image_levels(table: int, source: int, totals: int) -> None:
        """Adds to each uint8 image's histogram in ``totals``, which must start as zeros."""
        counts = cuda.shared.array(entries, int32)
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        if _load_word(frame, _SURVEY)[0] <= MEAN:
            return
        at, height, width, row = read_image(frame + SOURCE)
        thread = cuda.threadIdx.y * _WARP + cuda.threadIdx.x
        for entry in range(thread, entries, _THREADS):
            counts[entry] = 0
        cuda.syncthreads()
        y = cuda.blockIdx.y * _ROWS + cuda.threadIdx.y
        while y < height:
            for x in range(cuda.threadIdx.x, width, _WARP):
                for c in range(channels):
                    cuda.atomic.add(counts, 256 * c + _load_byte(source + at, y * row + x * channels + c)[0], 1)
            y += cuda.gridDim.y * _ROWS
        cuda.syncthreads()
        for entry in range(thread, entries, _THREADS):
            if counts[entry]:
                add_to_long(totals + (cuda.blockIdx.x * entries + entry) * LEVEL_BYTES, counts[entry])

    return count_image_levels


@Kernel
def tabulate(channels: int) -> Function:
    entries = 256 * channels

    def tabulate_image(table: int, totals: int, other: int) -> None:
        """Writes the image's table of tones, from the histogram that ``count_levels`` made."""
        counts, tones = cuda.shared.array(entries, int32), cuda.shared.array(entries, uint8)
        frame = table + cuda.blockIdx.x * FRAME_BYTES
        survey = _load_word(frame, _SURVEY)[0]
        if survey <= MEAN:
            return
        thread = cuda.threadIdx.y * _WARP + cuda.threadIdx.x
        for entry in range(thread, entries, _THREADS):
            counts[entry] = _load_long(totals, (cuda.blockIdx.x * entries + entry) * LEVEL_BYTES)[0]
        cuda.syncthreads()
        if thread < channels:
            _fill_tones(counts[256 * thread :], survey, tones[256 * thread :])
        cuda.syncthreads()
        for entry in range(thread, entries, _THREADS):
            _store_byte(other + read_image(frame + OTHER)[0], (entry & 255) * channels + (entry >> 8), (tones[entry],))

    return tabulate_image


@Kernel
def tabulate_deep(dtype: np.dtype, channels: int) -> Function:
    precision, size = pixel_precision(dtype), dtype.itemsize
    real, load, store = from_dtype(precision), loader(dtype, 1, precision), storer(dtype, 1, precision)

    def tabulate_channel(table: int, source: int, other: int) -> None:
        """The whole survey of an image that is not uint8, in one launch with a block for each channel."""
        counts, tones = cuda.shared.array(256, int32), cuda.shared.array(256, uint8)
        lows, highs = cuda.shared.array(_THREADS, real), cuda.shared.array(_THREADS, real)
        frame, c = table + cuda.blockIdx.x * FRAME_BYTES, cuda.blockIdx.y
        survey = _load_word(frame, _SURVEY)[0]
        if survey <= MEAN:
            return
        at, height, width, row = read_image(frame + SOURCE)
        thread = cuda.threadIdx.y * _WARP + cuda.threadIdx.x
        for level in range(thread, 256, _THREADS):
            counts[level] = 0
        cuda.syncthreads()
        low, high, scale = real(np.inf), real(-np.inf), _load_float(frame, ARGUMENTS + 4 * TO_LEVEL)[0]
        for y in range(cuda.threadIdx.y, height, _ROWS):
            for x in range(cuda.threadIdx.x, width, _WARP):
                value = load(source + at, y * row + (x * channels + c) * size)[0]
                if survey == EQUALIZE:
                    cuda.atomic.add(counts, int32(min(value * scale, real(255))) if value > 0 else int32(0), 1)
                else:
                    low, high = value if value < low else low, value if value > high else high
        lows[thread], highs[thread] = low, high
        cuda.syncthreads()
        out = other + read_image(frame + OTHER)[0] + c * size
        if thread == 0 and survey == EQUALIZE:
            _fill_tones(counts, EQUALIZE, tones)
            unit = _load_float(frame, ARGUMENTS + 4 * FROM_LEVEL)[0]
            for level in range(256):
                store(out, level * channels * size, (real(tones[level]) * unit,))
        elif thread == 0:
            for each in range(_THREADS):
                low, high = min(low, lows[each]), max(high, highs[each])
            store(out, 0, (low,))
            store(out, channels * size, (high,))

    return tabulate_channel
