"""The CPU's kernels for means, variances and scaling. ``kernels/slabs.py`` says how they see an array.

Sums are float64, and are taken about each column's first value, which keeps them exact for a constant and accurate far
from zero. A column whose sum turns out to be NaN is summed again without its NaN, so that other columns pay nothing for
that.
"""

import math
import struct
from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba.core import types

from arraykit.device import address_of
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cpu.addresses import (
    LINE,
    STREAM_BYTES,
    aligned,
    end_spooling,
    getter,
    keep,
    prefetch,
    setter,
    spool,
)
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.rows import RowCall
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.cpu.vectors import Vector, define, float32_lanes, fma
from arraykit.kernels.elements import FLOAT64
from arraykit.kernels.slabs import Scaling, Slabs, precision_for

_BLOCK = 512
"""How many columns have their tables in the scratch memory at once."""
_PIECE = 1 << 18
"""How many elements one thread sums. It is fixed, so that results do not depend on the number of threads."""
_AHEAD = 2048
_CACHED_SLAB_BYTES = 1 << 20
_MOST_ROW_SLAB_BYTES = 16 << 20
_MOST_ROW_ENTRIES = 1 << 17  # of a whole batch's statistics

_get, _put = getter("float64"), setter("float64")
_from_bits = define(types.float64(types.int64), lambda builder, bits: builder.bitcast(bits, ir.DoubleType()))


def _bits(scaling: Scaling) -> tuple[int, ...]:
    """Returns the three floats' bits as integers, since one kernel can pass only integers to another."""
    return struct.unpack("3q", struct.pack("3d", *scaling))


@inline
def _copies(rows: int, columns: int, inner: int) -> int:
    """How many rows to treat as one, so that few columns still fill whole vectors."""
    copies = min(_BLOCK // columns, rows // 4) if columns == inner else 1
    return copies & -16 if copies >= 16 else max(copies, 1)


@kernel
def measure_slabs(dtype: np.dtype) -> Kernel:
    lanes, size = float32_lanes(), dtype.itemsize
    vector, single = Vector(lanes, FLOAT64), Vector(1, FLOAT64)
    load, load_one, fill, total = vector.loader(dtype), single.loader(dtype), vector.filler(), vector.summer()
    load_table, store_table, scalar = vector.loader(FLOAT64), vector.storer(FLOAT64), single.summer()

    @inline
    def sums_without_nan(start: int, rows: int, step: int) -> tuple[int, float, float, float]:
        """Of one column: how many values are not NaN, the first of them, and their sum and squares about that."""
        count, pivot, offset, square = 0, 0.0, 0.0, 0.0
        for at in range(start, start + rows * step, step):
            value = scalar(load_one(at))
            if value == value:
                pivot = pivot if count else value
                count += 1
                offset += value - pivot
                square += (value - pivot) * (value - pivot)
        return count, pivot, offset, square

    def moments(
        source: int, slabs: int, slab_size: int, rows: int, inner: int, width: int, means: int, variances: int,
        counts: int, omits_nan: bool,
    ) -> None:  # fmt: skip
        """Fills the three tables for the first ``rows`` rows and ``width`` columns of each slab."""
        scratch = np.empty(LINE + 3 * 8 * _BLOCK, np.uint8)
        pivots = aligned(scratch)
        sums, squares = pivots + 8 * _BLOCK, pivots + 16 * _BLOCK
        for slab in range(slabs):
            for left in range(0, width, _BLOCK):
                start, columns = source + (slab * slab_size + left) * size, min(_BLOCK, width - left)
                copies = 1 if inner == 1 else _copies(rows, columns, inner)
                for copy in range(copies):
                    for column in range(columns):
                        slot = 8 * (copy * columns + column)
                        _put(pivots + slot, scalar(load_one(start + column * size)))
                        _put(sums + slot, 0.0)
                        _put(squares + slot, 0.0)
                done = 0
                if inner == 1 and rows >= 2 * lanes:  # one column: the sums stay in registers
                    done = rows & -(2 * lanes)
                    pivot = fill(_get(pivots))
                    sum_a = sum_b = square_a = square_b = fill(0.0)
                    for at in range(start, start + done * size, 2 * lanes * size):
                        prefetch(at + _AHEAD)
                        prefetch(at + _AHEAD + lanes * size)
                        a, b = load(at) - pivot, load(at + lanes * size) - pivot
                        sum_a, sum_b = sum_a + a, sum_b + b
                        square_a, square_b = fma(a, a, square_a), fma(b, b, square_b)
                    _put(sums, total(sum_a + sum_b))
                    _put(squares, total(square_a + square_b))
                for row in range(done, rows, copies):
                    at, count = start + row * inner * size, min(copies, rows - row) * columns
                    ahead = _AHEAD if columns == inner else inner * size
                    for i in range(0, count & -lanes, lanes):
                        prefetch(at + i * size + ahead)
                        a = load(at + i * size) - load_table(pivots + 8 * i)
                        store_table(sums + 8 * i, load_table(sums + 8 * i) + a)
                        store_table(squares + 8 * i, fma(a, a, load_table(squares + 8 * i)))
                    for i in range(count & -lanes, count):
                        one = scalar(load_one(at + i * size)) - _get(pivots + 8 * i)
                        _put(sums + 8 * i, _get(sums + 8 * i) + one)
                        _put(squares + 8 * i, _get(squares + 8 * i) + one * one)
                for column in range(columns):
                    offset = square = 0.0
                    for slot in range(8 * column, 8 * copies * columns, 8 * columns):
                        offset += _get(sums + slot)
                        square += _get(squares + slot)
                    used, first = rows, _get(pivots + 8 * column)
                    if omits_nan and offset != offset:
                        used, first, offset, square = sums_without_nan(start + column * size, rows, inner * size)
                    offset /= max(used, 1)
                    variance = square / max(used, 1) - offset * offset
                    entry = 8 * (slab * inner + left + column)
                    _put(counts + entry, float(used))
                    _put(means + entry, first + offset)
                    _put(variances + entry, 0.0 if variance < 0 else variance)
        keep(scratch)

    return moments


@kernel
def rescale_slabs(source_dtype: np.dtype, target_dtype: np.dtype) -> Kernel:
    lanes, size, target_size = float32_lanes(), source_dtype.itemsize, target_dtype.itemsize
    precision = precision_for(source_dtype, target_dtype)
    vector, single, entry_size = Vector(lanes, precision), Vector(1, precision), precision.itemsize
    load, store, fill = vector.loader(source_dtype), vector.storer(target_dtype), vector.filler()
    load_one, store_one = single.loader(source_dtype), single.storer(target_dtype)
    load_table, load_entry = vector.loader(precision), single.loader(precision)
    get, put = getter(precision.name), setter(precision.name)
    run = 512 // target_size  # elements between two spools: few, so that loads and stores overlap

    def rescale(
        source: int, target: int, slabs: int, rows: int, inner: int, width: int, means: int, variances: int,
        scale_bits: int, shift_bits: int, epsilon_bits: int, stream: bool,
    ) -> None:  # fmt: skip
        """Scales the first ``width`` columns of consecutive slabs."""
        scale, shift, epsilon = _from_bits(scale_bits), _from_bits(shift_bits), _from_bits(epsilon_bits)
        scratch = np.empty(2 * LINE + 4 * 8 * _BLOCK, np.uint8)
        centres = aligned(scratch)
        factors, biases, buffer = centres + 8 * _BLOCK, centres + 16 * _BLOCK, centres + 24 * _BLOCK + LINE
        for slab in range(slabs):
            for left in range(0, width, _BLOCK):
                columns = min(_BLOCK, width - left)
                copies = rows if inner == 1 else _copies(rows, columns, inner)
                for column in range(columns):
                    entry = 8 * (slab * inner + left + column)
                    mean, deviation = _get(means + entry), math.sqrt(_get(variances + entry) + epsilon)
                    ratio = scale / deviation if deviation != 0 else 0.0
                    for copy in range(1 if inner == 1 else copies):
                        slot = entry_size * (copy * columns + column)
                        put(centres + slot, mean)
                        put(factors + slot, ratio)
                        put(biases + slot, shift - (mean - get(centres + slot)) * ratio)
                centre, factor, bias = fill(get(centres)), fill(get(factors)), fill(get(biases))
                ahead = _AHEAD if columns == inner else inner * size
                for row in range(0, rows, copies):
                    first, count = (slab * rows + row) * inner + left, min(copies, rows - row) * columns
                    at, out = source + first * size, target + first * target_size
                    start, stop = out, out + count * target_size
                    if columns == inner:  # everything is one span
                        start, stop = target, target + slabs * rows * inner * target_size
                    for begin in range(0, count, run):
                        end = min(begin + run, count)
                        whole, to = begin + ((end - begin) & -lanes), buffer - begin * target_size
                        for i in range(begin, whole, lanes):
                            prefetch(at + i * size + ahead)
                            if inner != 1:
                                slot = entry_size * i
                                centre, factor = load_table(centres + slot), load_table(factors + slot)
                                bias = load_table(biases + slot)
                            store(to + i * target_size, fma(load(at + i * size) - centre, factor, bias))
                        for i in range(whole, end):
                            slot = 0 if inner == 1 else entry_size * i
                            one = load_one(at + i * size) - load_entry(centres + slot)
                            one = fma(one, load_entry(factors + slot), load_entry(biases + slot))
                            store_one(to + i * target_size, one)
                        nbytes = (end - begin) * target_size
                        spool(start, stop, out + begin * target_size, buffer, nbytes, stream)
        end_spooling()
        keep(scratch)

    return rescale


def _in_parts(task: Callable[[int, int, int, int, int, int], None], slabs: Slabs, nbytes: int) -> None:
    """Shares ``task(slab, slab_count, row, row_count, column, column_count)`` among the threads."""
    outer, rows, inner = slabs
    if rows * inner <= _PIECE:
        for_ranges(lambda start, stop: task(start, stop - start, 0, rows, 0, inner), outer, nbytes)
        return
    height, width = _part_shape(slabs)
    down, across = ceil_div(rows, height), ceil_div(inner, width)

    def parts(start: int, stop: int) -> None:
        for part in range(start, stop):
            row, column = part // across % down * height, part % across * width
            task(part // (down * across), 1, row, min(height, rows - row), column, min(width, inner - column))

    for_ranges(parts, outer * down * across, nbytes)


def _part_shape(slabs: Slabs) -> tuple[int, int]:
    """The rows and columns of a part. With 256 rows or more, the parts' tables are small beside the data."""
    height = min(slabs.rows, max(_PIECE // slabs.inner, 256))
    return height, min(slabs.inner, ceil_div(_PIECE, height * _BLOCK) * _BLOCK)


def moments(x: np.ndarray, slabs: Slabs, omits_nan: bool) -> np.ndarray:
    """The means, variances and counts of pieces of each column, as one array of shape ``(3, pieces, outer, inner)``."""
    outer, rows, inner = slabs
    height, _ = _part_shape(slabs)
    tables = np.empty((3, ceil_div(rows, height), outer, inner))
    run = measure_slabs(x.dtype)

    def task(slab: int, count: int, row: int, row_count: int, column: int, width: int) -> None:
        source = address_of(x) + ((slab * rows + row) * inner + column) * x.itemsize
        entry = 8 * ((row // height * outer + slab) * inner + column)
        entries = (address_of(tables) + table * tables.strides[0] + entry for table in range(3))
        run(source, count, rows * inner, row_count, inner, width, *entries, omits_nan)

    _in_parts(task, slabs, x.nbytes)
    return tables


def rescale(
    x: np.ndarray, out: np.ndarray, slabs: Slabs, means: np.ndarray, variances: np.ndarray, scaling: Scaling
) -> None:
    _, rows, inner = slabs
    run = rescale_slabs(x.dtype, out.dtype)

    def task(slab: int, count: int, row: int, row_count: int, column: int, width: int) -> None:
        first, entry = (slab * rows + row) * inner + column, 8 * (slab * inner + column)
        run(
            address_of(x) + first * x.itemsize, address_of(out) + first * out.itemsize, count, row_count, inner, width,
            address_of(means) + entry, address_of(variances) + entry, *_bits(scaling), out.nbytes >= STREAM_BYTES,
        )  # fmt: skip

    _in_parts(task, slabs, x.nbytes + out.nbytes)


def can_standardize(x: np.ndarray, slabs: Slabs) -> bool:
    """Whether a slab stays in the cache between its two passes, and there are enough of them to share out."""
    slab_bytes = x.nbytes // slabs.outer
    return slab_bytes <= (4 << 20 if slabs.outer >= 4 else _CACHED_SLAB_BYTES)


def standardize(x: np.ndarray, out: np.ndarray, slabs: Slabs, scaling: Scaling, omits_nan: bool) -> None:
    """Does ``moments`` and then ``rescale`` a few slabs at a time, so that each is read from memory only once."""
    outer, rows, inner = slabs
    measure, run, size = measure_slabs(x.dtype), rescale_slabs(x.dtype, out.dtype), rows * inner
    bits = _bits(scaling)
    together = max(1, min((1 << 15) // inner, (256 << 10) // (size * x.itemsize)))

    def task(start: int, stop: int) -> None:
        tables = np.empty((3, min(together, stop - start), inner))
        means, source, target = address_of(tables), address_of(x), address_of(out)
        variances = means + tables.strides[0]
        for slab in range(start, stop, together):
            count, at = min(together, stop - slab), source + slab * size * x.itemsize
            measure(at, count, size, rows, inner, inner, means, variances, variances + tables.strides[0], omits_nan)
            to = target + slab * size * out.itemsize
            run(at, to, count, rows, inner, inner, means, variances, *bits, out.nbytes >= STREAM_BYTES)

    for_ranges(task, outer, x.nbytes + out.nbytes)


def rescaling_rows(
    dtypes: tuple[np.dtype, np.dtype], slabs: np.ndarray, tables: np.ndarray, scaling: Scaling,
    entries: np.ndarray | int = 0,
) -> RowCall:  # fmt: skip
    """``rescale`` for each sample of a batch. ``dtypes`` are the input's and the result's.

    ``slabs`` has each sample's ``Slabs`` as a column. ``tables`` has a row of means and a row of variances, in which
    each sample's start at ``entries``.
    """
    outer, rows, inner = slabs
    means = address_of(tables) + 8 * entries
    arguments = outer * (rows * inner > 0), rows, inner, inner, means, means + tables.strides[0], *_bits(scaling)
    return RowCall(rescale_slabs(*dtypes), arguments, owner=tables, streams=True)


def standardizing_rows(
    dtypes: tuple[np.dtype, np.dtype], slabs: np.ndarray, scaling: Scaling, omits_nan: bool
) -> list[RowCall]:
    """Returns the calls that do ``standardize`` for each sample. The arguments are as for ``rescaling_rows``.

    It returns no calls for large slabs, which must be summed in pieces.
    """
    outer, rows, inner = slabs
    ends = np.cumsum(outer * inner)
    if (rows * inner).max() * dtypes[0].itemsize > _MOST_ROW_SLAB_BYTES or ends[-1] > _MOST_ROW_ENTRIES:
        return []
    tables, entries = np.empty((3, ends[-1])), ends - outer * inner
    places = (address_of(tables) + table * tables.strides[0] + 8 * entries for table in range(3))
    arguments = outer * (rows * inner > 0), rows * inner, rows, inner, inner, *places, omits_nan
    return [
        RowCall(measure_slabs(dtypes[0]), arguments, writes=False),
        rescaling_rows(dtypes, slabs, tables, scaling, entries),
    ]
