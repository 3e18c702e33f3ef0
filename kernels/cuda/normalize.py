"""The CUDA kernel for means, variances and scaling. ``kernels/slabs.py`` says how it sees an array.

A block's threads are arranged as (slab, copy, column), and the copies of a column take its rows in turn. Moments are
merged pairwise, with the mean as a high and a low part, so float32 is enough however far the data is from zero. Only
dtypes that float32 cannot hold are worked on in float64.

A thread sums a chunk of values at a time. If that gives NaN, or squares too large or too small for the precision, it
takes the chunk again, a value at a time. So ordinary data pay nothing for NaN, or for scales such as 1e30 and 1e-30.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, from_dtype, int32, uint32

from arraykit.device import Array
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import loader, storer
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.elements import FLOAT64
from arraykit.kernels.slabs import Scaling, Slabs, precision_for

Moments = tuple[Any, Any, Any, Any]
"""The count, the mean's high and low parts, and the sum of squared deviations.

Where that sum would overflow or vanish, the last is the standard deviation instead, negated to show it.
"""

_THREADS = 256
_CHUNK = 128  # the most values that are summed without a merge
_ENOUGH_BLOCKS = 2048
# Where a launch takes its moments from, and what it gives.
_DATA, _PARTIALS, _TABLES = range(3)

_load_table, _store_table = loader(FLOAT64, 1, FLOAT64), storer(FLOAT64, 1, FLOAT64)


@inline
def _deviation(moments: Moments) -> Any:
    return -moments[3] if moments[3] < 0 else math.sqrt(moments[3] / moments[0])


@Kernel
def normalize(source_dtype: np.dtype, target_dtype: np.dtype) -> Function:
    precision = precision_for(source_dtype, target_dtype)
    real, size, target_size = from_dtype(precision), source_dtype.itemsize, target_dtype.itemsize
    load, load_four = loader(source_dtype, 1, precision), loader(source_dtype, 4, precision)
    store, store_four = storer(target_dtype, 1, precision), storer(target_dtype, 4, precision)
    load_moments, store_moments = loader(precision, 4, precision), storer(precision, 4, precision)
    moments_size = 4 * precision.itemsize
    shared_bytes = _THREADS * moments_size
    is_float = source_dtype.kind not in "biu"  # integers have no NaN, and no extreme scale
    # A sum of squares is trusted between `least` and `most`.
    reach = 1000 if precision == FLOAT64 else 100
    least, most = precision.type(2.0**-reach), precision.type(2.0**reach * 2**20)
    # The neighbours of a value below `tiny` may differ from it so little that the squares vanish without a trace.
    tiny, magnification = precision.type(2.0**-40), precision.type(2.0**32)

    @inline
    def merge(a: Moments, b: Moments) -> Moments:
        if a[0] == 0:
            return b
        if b[0] == 0:
            return a
        count = a[0] + b[0]
        delta = (b[1] - a[1]) + (b[2] - a[2])
        step = delta * (b[0] / count)
        move = a[2] + step
        high = a[1] + move
        square = a[3] + b[3] + delta * step * a[0]
        if is_float and (min(a[3], b[3]) < 0 or not (square < most and (square > least or delta == 0))):
            root_a, root_b = math.sqrt(a[0] / count), math.sqrt(b[0] / count)
            square = -math.hypot(math.hypot(_deviation(a) * root_a, _deviation(b) * root_b), delta * root_a * root_b)
        return count, high, move - (high - a[1]), square

    @inline
    def next_four(at: int, step: int, wide: int) -> tuple[float, ...]:
        if wide:
            return load_four(at, 0)
        return load(at, 0)[0], load(at, step)[0], load(at, 2 * step)[0], load(at, 3 * step)[0]

    def normalize_block(
        takes: int, gives: int, source: int, target: int, partials: int, tables: int, variances: int,
        outer: int, rows: int, inner: int, columns: int, copies: int, block_slabs: int, across: int, pieces: int,
        piece_rows: int, wide: int, omits_nan: int, scale: float, shift: float, root_epsilon: float,
    ) -> None:  # fmt: skip
        """``wide``: a thread takes four neighbouring rows at once, which needs a single column.

        It reads means from ``tables``, and ``variances``. It writes means, variances and counts, all to ``tables``.
        """
        shared = cuda.shared.array(shared_bytes, np.uint8, alignment=16)
        thread, block = uint32(cuda.threadIdx.x), uint32(cuda.blockIdx.x)
        line, column = thread // uint32(columns), thread % uint32(columns)
        own_slab, copy = int32(line // uint32(copies)), int32(line % uint32(copies))
        slab = int32(block // uint32(across)) * block_slabs + own_slab
        # A slab may start inside a sector. Its rows are dealt so that warps do not.
        if not (wide or copies & 7):
            copy = int32(copy - (slab * rows & 7))
            copy = int32(copy + copies) if copy < 0 else copy
        place = int32(block % uint32(across)) * columns + int32(column)
        active = slab < outer and place < inner
        entry, piece = slab * inner + place, cuda.blockIdx.y

        # This thread's elements are `first` and every `step` on, below `stop`; four at a time while below `whole`.
        first = (slab * rows + piece * piece_rows + (4 * copy if wide else copy)) * inner + place
        stop = (slab * rows + min((piece + 1) * piece_rows, rows)) * inner if active else 0
        step = copies * inner
        whole = stop if wide else stop - 3 * step

        zero = real(0)
        moments = zero, zero, zero, zero
        if takes == _DATA:
            at, end = source + first * size, source + stop * size
            while at < end:
                pivot, count, total, square = load(at, 0)[0], zero, zero, zero
                gain = magnification if is_float and abs(pivot) < tiny else real(1)
                origin = -pivot * gain
                while at < source + whole * size and count < real(_CHUNK):
                    for value in next_four(at, step * size, wide):
                        away = cuda.fma(value, gain, origin)
                        total += away
                        square += away * away
                    count += real(4)
                    at += 4 * step * size
                while source + whole * size <= at < end:
                    value = cuda.fma(load(at, 0)[0], gain, origin)
                    count, total, square, at = count + real(1), total + value, square + value * value, at + step * size
                offset = total / count
                shrink = real(1) if gain == real(1) else real(2.0**-32)
                spread = max(square - total * offset, zero) * shrink * shrink
                chunk = count, pivot, offset * shrink, spread
                if is_float and not (square < most and (spread > least or (square == zero and total == zero))):
                    chunk, back = (zero, zero, zero, zero), int32(-count)
                    while back < 0:
                        value = load(at, ((back & -4) * step + (back & 3) if wide else back * step) * size)[0]
                        if value == value or not omits_nan:
                            chunk = merge(chunk, (real(1), value, zero, zero))
                        back = int32(back + 1)
                moments = merge(moments, chunk)
        elif takes == _PARTIALS:
            part = copy
            while active and part < pieces:
                moments = merge(moments, load_moments(partials, (entry * pieces + part) * moments_size))
                part = int32(part + copies)
        elif active:
            mean, variance = _load_table(tables, 8 * entry)[0], _load_table(variances, 8 * entry)[0]
            square = real(variance) if least < real(variance) < most else -real(math.sqrt(variance))
            moments = real(1), real(mean), real(mean - real(mean)), square

        if takes != _TABLES:
            slot = int32(((own_slab * copies + copy) * columns + int32(column)) * moments_size)
            left = int32(copies if takes == _DATA else min(copies, pieces))
            store_moments(shared, slot, moments)
            while left > 1:
                cuda.syncthreads()
                half = int32((left + 1) >> 1)
                if active and copy + half < left:
                    moments = merge(moments, load_moments(shared, slot + half * columns * moments_size))
                    store_moments(shared, slot, moments)
                left = half
            cuda.syncthreads()
            moments = load_moments(shared, slot - copy * columns * moments_size)
        if not active:
            return
        if gives == _PARTIALS:
            if copy == 0:
                store_moments(partials, (entry * pieces + piece) * moments_size, moments)
            return
        count, high, low, square = moments
        count = max(count, real(1))  # of a column that is all NaN, the other moments are 0
        if gives == _TABLES:
            if copy == 0:
                variance = np.float64(square) * np.float64(square) if square < zero else np.float64(square / count)
                _store_table(tables, 8 * entry, (np.float64(high) + np.float64(low),))
                _store_table(tables, 8 * (outer * inner + entry), (variance,))
                _store_table(tables, 8 * (2 * outer * inner + entry), (np.float64(moments[0]),))
            return

        deviation = _deviation((count, high, low, square))
        if root_epsilon:
            deviation = math.hypot(deviation, root_epsilon)
        factor = scale / deviation if deviation != zero else zero
        bias = shift - low * factor
        at, out, limit = source + first * size, target + first * target_size, source + whole * size
        while at < limit:
            a, b, c, d = next_four(at, step * size, wide)
            a, b, c, d = (
                (a - high) * factor + bias,
                (b - high) * factor + bias,
                (c - high) * factor + bias,
                (d - high) * factor + bias,
            )
            if wide:
                store_four(out, 0, (a, b, c, d))
            else:
                store(out, 0, (a,))
                store(out, step * target_size, (b,))
                store(out, 2 * step * target_size, (c,))
                store(out, 3 * step * target_size, (d,))
            at += 4 * step * size
            out += 4 * step * target_size
        for _ in range(3):
            if at >= source + stop * size:
                break
            store(out, 0, ((load(at, 0)[0] - high) * factor + bias,))
            at += step * size
            out += step * target_size

    normalize_block.__annotations__.update(dict.fromkeys(("scale", "shift", "root_epsilon"), precision.type))
    return normalize_block


class _Arrangement(NamedTuple):
    """How the work is divided among blocks and threads. The fields are parameters of the kernel."""

    columns: int
    copies: int
    block_slabs: int
    across: int
    pieces: int
    piece_rows: int


@functools.lru_cache(256)
def _arrange(slabs: Slabs) -> tuple[int, _Arrangement]:
    """The number of blocks for each piece, and their arrangement."""
    outer, rows, inner = slabs
    columns = inner if inner <= 96 else 64 if rows >= 64 else min(inner, _THREADS)
    copies = min(_THREADS // columns, max(1 << (rows // 32).bit_length(), min(rows, 8) // columns))
    copies &= -32 if copies > 32 else -8 if copies > 8 else -1  # a step is then whole warps, or whole sectors
    block_slabs, across = _THREADS // (columns * copies), ceil_div(inner, columns)
    blocks = ceil_div(outer, block_slabs) * across
    pieces = min(ceil_div(rows, copies * _CHUNK), ceil_div(_ENOUGH_BLOCKS, blocks))
    piece_rows = ceil_div(rows, pieces * 4 * copies) * 4 * copies
    return blocks, _Arrangement(columns, copies, block_slabs, across, ceil_div(rows, piece_rows), piece_rows)


@functools.lru_cache(256)
def _constants(
    slabs: Slabs, real: np.dtype, wide: bool, omits_nan: bool, scaling: Scaling, _sign: float
) -> tuple[Any, ...]:
    """Returns the numbers of blocks and of pieces, the block's shape, and the kernel's last arguments.

    ``_sign`` is only part of the cache's key, which would otherwise take a shift of -0.0 for 0.0.
    """
    blocks, arrangement = _arrange(slabs)
    threads = arrangement.block_slabs * arrangement.copies * arrangement.columns
    floats = map(real.type, (scaling.scale, scaling.shift, math.sqrt(scaling.epsilon)))
    return blocks, arrangement.pieces, (threads,), (*slabs, *arrangement, int(wide), int(omits_nan), *floats)


def _launcher(x: Array, out: Array, slabs: Slabs, scaling: Scaling, omits_nan: bool = False) -> Callable[..., None]:
    source, target, dtypes = x.data.ptr, out.data.ptr, (x.dtype, out.dtype)
    wide = slabs.inner == 1 and not (slabs.rows % 4 or source % (4 * x.itemsize) or target % (4 * out.itemsize))
    blocks, pieces, block, rest = _constants(
        slabs, precision_for(*dtypes), wide, omits_nan, scaling, math.copysign(1, scaling.shift)
    )
    run = normalize(*dtypes)

    def launch(takes: int, gives: int, partials: int = 0, tables: int = 0, variances: int = 0) -> None:
        grid = blocks, 1 if gives == _TABLES else pieces
        run(grid, block, takes, gives, source, target, partials, tables, variances, *rest)

    return launch


def partials_bytes(x: Array, out: Array, slabs: Slabs) -> int:
    """The scratch memory that ``moments`` and ``standardize`` need."""
    pieces = _arrange(slabs)[1].pieces
    return 0 if pieces == 1 else slabs.outer * slabs.inner * pieces * 4 * precision_for(x.dtype, out.dtype).itemsize


def moments(x: Array, out: Array, slabs: Slabs, partials: Array | None, tables: Array, omits_nan: bool) -> None:
    """Fills ``tables`` with means, variances and counts. ``out`` only picks the kernel that will rescale."""
    launch = _launcher(x, out, slabs, Scaling(1, 0, 0), omits_nan)
    if partials is None:
        launch(_DATA, _TABLES, 0, tables.data.ptr)
    else:
        launch(_DATA, _PARTIALS, partials.data.ptr)
        launch(_PARTIALS, _TABLES, partials.data.ptr, tables.data.ptr)


def rescale(x: Array, out: Array, slabs: Slabs, means: Array, variances: Array, scaling: Scaling) -> None:
    _launcher(x, out, slabs, scaling)(_TABLES, _DATA, 0, means.data.ptr, variances.data.ptr)


def can_standardize(x: Array, slabs: Slabs) -> bool:
    """Whether a column has few enough pieces for every block to merge them itself."""
    arrangement = _arrange(slabs)[1]
    return arrangement.pieces <= 8 * arrangement.copies


def standardize(x: Array, out: Array, slabs: Slabs, partials: Array | None, scaling: Scaling, omits_nan: bool) -> None:
    """``moments`` and ``rescale``, in at most two launches."""
    launch = _launcher(x, out, slabs, scaling, omits_nan)
    if partials is None:
        launch(_DATA, _DATA)
    else:
        launch(_DATA, _PARTIALS, partials.data.ptr)
        launch(_PARTIALS, _DATA, partials.data.ptr)
