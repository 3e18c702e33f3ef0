"""Packing and unpacking of sparse tensors. Elements are only moved, so kernels depend on their size alone."""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core import cgutils, types

from arraykit.device import address_of
from arraykit.kernels.bitmask import TILE, KeyRange, tile_count
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cpu import compaction
from arraykit.kernels.cpu.addresses import (
    LINE,
    STREAM_BYTES,
    aligned,
    clear,
    copy,
    end_spooling,
    getter,
    keep,
    mover,
    prefetch,
    setter,
    spool,
)
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.cpu.vectors import define, read, repeat, write
from arraykit.kernels.elements import I64, Intrinsic, constant

_INT, _BIT = types.int64, ir.IntType(1)
_AHEAD, _TOP_BIT = 2048, -(2**63)
_PART_BYTES = 2 << 20
_FEW = TILE // 48
"""Below this many values in a tile, visiting the set bits beats vector instructions."""
_LISTED, _LISTED_SLACK = TILE // 32, 1024
"""``mark`` lists values while it has seen at most ``_LISTED`` for each tile, plus ``_LISTED_SLACK``."""
_LEAST_LISTED_TILES = 16

_get, _put, _get_short, _put_short = getter("int64"), setter("int64"), getter("uint32"), setter("uint32")
_bit_count = define(_INT(_INT), lambda builder, word: builder.ctpop(word))
_lowest_bit = define(_INT(_INT), lambda builder, word: builder.cttz(word, _BIT(1)))


@inline
def _get_index(indices: int, position: int, index_size: int) -> int:
    return _get(indices + 8 * position) if index_size == 8 else int64(_get_short(indices + 4 * position))


def _marker(size: int, count: int) -> Intrinsic:
    """``mark(address, has_span, *span)``: a bit for each of ``count`` elements, set if it is to be stored."""
    element = ir.IntType(8 * size)

    def mark(builder: ir.IRBuilder, address: ir.Value, has_span: ir.Value, *span: ir.Value) -> ir.Value:
        elements = read(builder, address, ir.VectorType(element, count))

        def word_of(flags: ir.Value) -> ir.Value:
            return builder.zext(builder.bitcast(flags, ir.IntType(count)), I64)

        if size > 8:
            return word_of(builder.icmp_unsigned("!=", elements, constant(elements, 0)))
        word = cgutils.alloca_once(builder, I64)
        with builder.if_else(has_span) as (with_span, without):
            with with_span:
                flip, low, width = (repeat(builder, builder.trunc(each, element), count) for each in span)
                signs = builder.ashr(elements, constant(elements, 8 * size - 1))
                keys = builder.xor(elements, builder.and_(signs, flip))
                builder.store(word_of(builder.icmp_unsigned(">", builder.sub(keys, low), width)), word)
            with without:
                builder.store(word_of(builder.icmp_unsigned("!=", elements, constant(elements, 0))), word)
        return builder.load(word)

    return define(_INT(_INT, types.boolean, _INT, _INT, _INT), mark)


def _filler(size: int) -> Intrinsic:
    """``fill(address, pattern, word)``: of 64 elements, those whose bit is clear become those of ``pattern``."""
    vector = ir.VectorType(ir.IntType(8 * min(size, 8)), 64)

    def fill(builder: ir.IRBuilder, address: ir.Value, pattern: ir.Value, word: ir.Value) -> None:
        flags = builder.bitcast(word, ir.VectorType(_BIT, 64))
        write(builder, address, builder.select(flags, read(builder, address, vector), read(builder, pattern, vector)))

    return define(types.void(_INT, _INT, _INT), fill)


@kernel
def mark(size: int) -> Kernel:
    mark_word, mark_one, move = _marker(size, 64), _marker(size, 1), mover(size)

    def mark(
        dense: int, elements: int, start: int, stop: int, mask: int, counts: int, values: int, indices: int,
        has_span: bool, flip: int, low: int, width: int,
    ) -> int:  # fmt: skip
        """Marks these tiles, and returns how many values they have.

        While those are few it also writes them to ``values``, and their places as uint32 to ``indices``, which is done
        in the time that it waits for memory. If it gives that up, or ``values`` is 0, it returns ``~count``.
        """
        total, lists = 0, values != 0
        for tile in range(start, stop):
            before = total
            lists = lists and total <= (tile - start) * _LISTED + _LISTED_SLACK
            for first in range(tile * TILE, min((tile + 1) * TILE, elements), 64):
                at, word, spare = dense + first * size, 0, _TOP_BIT
                if first + 64 <= elements:
                    for line in range(size):
                        prefetch(at + line * LINE + _AHEAD)
                    word = mark_word(at, has_span, flip, low, width)
                else:
                    spare = 1 << (elements - first - 1)
                    for i in range(elements - first):
                        word |= mark_one(at + i * size, has_span, flip, low, width) << i
                _put(mask + (first >> 3), word)
                position, total = total, total + _bit_count(word)
                if lists:
                    for ahead in range(3):  # without branches: what it writes past the last value is overwritten
                        bit = _lowest_bit(word | spare)
                        move(values + (position + ahead) * size, at + bit * size)
                        _put_short(indices + 4 * (position + ahead), first + bit)
                        word &= word - 1
                    position += 3
                    while word:
                        bit = _lowest_bit(word)
                        move(values + position * size, at + bit * size)
                        _put_short(indices + 4 * position, first + bit)
                        position += 1
                        word &= word - 1
            _put(counts + 8 * tile, total - before)
        return total if lists else ~total

    return mark


@kernel
def pack(size: int) -> Kernel:
    move, vectors, compress = mover(size), compaction.is_available(size), compaction.word_mover(size, packs=True)

    def pack(dense: int, elements: int, start: int, stop: int, mask: int, values: int, count: int) -> None:
        """The ``count`` values of these tiles. Until the end is near it writes ahead, which saves branches."""
        many, roomy = count > (stop - start) * _FEW, values + (count - 64) * size
        for first in range(start * TILE, min(stop * TILE, elements), 64):
            word, at = _get(mask + (first >> 3)), dense + first * size
            if values <= roomy and first + 64 <= elements:
                if vectors and many:
                    for line in range(size):
                        prefetch(at + line * LINE + _AHEAD)
                    compress(at, values, word)
                    values += _bit_count(word) * size
                    continue
                for _ in range(3):
                    move(values, at + _lowest_bit(word | _TOP_BIT) * size)
                    values += size * (word != 0)
                    word &= word - 1
            while word:
                move(values, at + _lowest_bit(word) * size)
                values += size
                word &= word - 1

    return pack


@kernel
def list_indices(index_dtype: np.dtype) -> Kernel:
    put, size = setter(index_dtype.name), index_dtype.itemsize

    def list_indices(elements: int, start: int, stop: int, mask: int, indices: int, count: int) -> None:
        """Works as ``pack`` does, but writes the values' flat indices."""
        roomy = indices + (count - 64) * size
        for first in range(start * TILE, min(stop * TILE, elements), 64):
            word = _get(mask + (first >> 3))
            if indices <= roomy:
                for _ in range(3):
                    put(indices, first + _lowest_bit(word | _TOP_BIT))
                    indices += size * (word != 0)
                    word &= word - 1
            while word:
                put(indices, first + _lowest_bit(word))
                indices += size
                word &= word - 1

    return list_indices


def _run_length(size: int) -> int:
    """Returns how many elements are made between two calls of ``spool``.

    They are few, so that loads and stores overlap.
    """
    return max(1024 // size, 64)


@kernel
def unpack(size: int) -> Kernel:
    move, vectors, expand = mover(size), compaction.is_available(size), compaction.word_mover(size, packs=False)
    run, fill = _run_length(size), _filler(size)

    def unpack(
        dense: int, start: int, stop: int, position: int, mask: int,
        values: int, nnz: int, indices: int, index_size: int, pattern: int, stream: bool,
    ) -> None:  # fmt: skip
        """Elements ``start`` to ``stop``, whose values begin at ``position``.

        ``pattern`` is the address of a run of the fill, or 0 for zeros.
        """
        scratch = np.zeros(2 * LINE + run * size, np.uint8)
        buffer = aligned(scratch) + LINE
        for begin in range(start, stop, run):
            end, expands = min(begin + run, stop), vectors and not index_size and position + run <= nnz
            is_direct = not stream and end - begin == run
            piece = dense + begin * size if is_direct else buffer
            if not expands and pattern:
                copy(piece, pattern, run * size)
            elif not expands:
                clear(piece, run * size)
            if index_size:
                while position < nnz:
                    index = _get_index(indices, position, index_size)
                    if index >= end:
                        break
                    move(piece + (index - begin) * size, values + position * size)
                    position += 1
            else:
                for first in range(begin, end, 64):
                    word, at = _get(mask + (first >> 3)), piece + (first - begin) * size
                    if expands:
                        prefetch(values + position * size + _AHEAD)
                        expand(at, values + position * size, word)
                        if pattern:
                            fill(at, pattern, word)
                        position += _bit_count(word)
                        continue
                    while word:
                        move(at + _lowest_bit(word) * size, values + position * size)
                        position += 1
                        word &= word - 1
            if stream:
                spool(
                    dense + start * size, dense + stop * size, dense + begin * size, buffer, (end - begin) * size, True
                )
            elif not is_direct:
                copy(dense + begin * size, buffer, (end - begin) * size)
        end_spooling()
        keep(scratch)

    return unpack


class Packer:
    """Packs in two steps, as the size of the result is known only after the first.

    A part with few values is packed at once, while it is in the cache, so it is read from memory only once.
    """

    def __init__(self, dense: np.ndarray, mask: np.ndarray, offsets: np.ndarray, span: KeyRange | None) -> None:
        self._rule = (False, 0, 0, 0) if span is None else (True, *span)
        self._dense, self._mask, self._offsets = dense, mask, offsets  # a task keeps them alive
        self._tiles, self._part = tile_count(dense.size), max(_PART_BYTES // (TILE * dense.itemsize), 1)
        self._arguments = address_of(dense), dense.size, address_of(mask)
        self._early: dict[int, np.ndarray] = {}  # values, by a part's first tile
        self._early_indices: dict[int, np.ndarray] = {}  # of those parts that were listed as they were marked

    def _each_part(self, task: Callable[[int, int], None], nbytes: int) -> None:
        def parts(first: int, last: int) -> None:
            for start in range(first * self._part, last * self._part, self._part):
                task(start, min(start + self._part, self._tiles))

        if self._tiles <= self._part:
            task(0, self._tiles)
        else:
            for_ranges(parts, ceil_div(self._tiles, self._part), nbytes)

    def _pack(self, start: int, stop: int, values: np.ndarray) -> None:
        dense, size, mask = self._arguments
        pack(values.itemsize)(dense, size, start, stop, mask, address_of(values), values.size)

    def mark(self) -> None:
        """Fills the mask and the offsets, which have one more entry, for the total."""
        (dense, size, mask), counts, dtype = self._arguments, address_of(self._offsets) + 8, self._dense.dtype
        run, may_list = mark(dtype.itemsize), self._tiles >= _LEAST_LISTED_TILES and size <= 2**32

        def task(start: int, stop: int) -> None:
            lists = 0, 0
            if may_list:
                room = (stop - start) * _LISTED + _LISTED_SLACK + TILE
                values, indices = np.empty(room, dtype), np.empty(room, np.uint32)
                lists = address_of(values), address_of(indices)
            count = run(dense, size, start, stop, mask, counts, *lists, *self._rule)
            if count >= 0:  # copies, so that the next part finds the same memory in the cache
                self._early[start], self._early_indices[start] = values[:count].copy(), indices[:count].copy()
            elif self._tiles > self._part and ~count <= (stop - start) * TILE // 5:
                self._early[start] = np.empty(~count, dtype)
                self._pack(start, stop, self._early[start])

        self._each_part(task, self._dense.nbytes)
        self._offsets[0] = 0
        self._offsets.cumsum(out=self._offsets)

    def pack(self, values: np.ndarray, indices: np.ndarray | None) -> None:
        def task(start: int, stop: int) -> None:
            own, (_, size, mask) = slice(self._offsets[start], self._offsets[stop]), self._arguments
            if start in self._early:
                values[own].view(np.uint8)[:] = self._early.pop(start).view(np.uint8)
            else:
                self._pack(start, stop, values[own])
            if indices is not None and start in self._early_indices:
                indices[own] = self._early_indices[start]
            elif indices is not None:
                list_indices(indices.dtype)(size, start, stop, mask, address_of(indices[own]), len(indices[own]))

        is_done = len(self._early_indices) * self._part >= self._tiles  # so that only copies are left
        self._each_part(task, values.nbytes if is_done else self._dense.nbytes)


def unpack_masked(dense: np.ndarray, fill: bytes, values: np.ndarray, mask: np.ndarray, offsets: np.ndarray) -> None:
    _unpack_tiles(dense, fill, values, lambda tile: (int(offsets[tile]), address_of(mask), 0, 0))


def unpack_listed(dense: np.ndarray, fill: bytes, values: np.ndarray, indices: np.ndarray) -> None:
    def locate(tile: int) -> tuple[int, int, int, int]:
        position = indices.searchsorted(indices.dtype.type(tile * TILE))
        return int(position), 0, address_of(indices), indices.itemsize

    _unpack_tiles(dense, fill, values, locate)


def _unpack_tiles(
    dense: np.ndarray, fill: bytes, values: np.ndarray, locate: Callable[[int], tuple[int, int, int, int]]
) -> None:
    run, pattern = unpack(dense.itemsize), np.frombuffer(fill * _run_length(dense.itemsize), np.uint8) if fill else None

    def task(start: int, stop: int) -> None:
        position, mask, indices, index_size = locate(start)
        run(
            address_of(dense), start * TILE, min(stop * TILE, dense.size), position, mask,
            address_of(values), values.size, indices, index_size,
            0 if pattern is None else address_of(pattern), dense.nbytes >= STREAM_BYTES,
        )  # fmt: skip

    for_ranges(task, tile_count(dense.size), dense.nbytes)
