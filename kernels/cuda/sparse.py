"""Packing and unpacking of sparse tensors: mark, scan, pack. A block takes a tile, and none waits for another.

Elements are only moved, so kernels depend on their size alone. Dense arrays must be aligned to a piece.
"""

import struct

import numpy as np
from numba import cuda, int32, int64, uint8, uint16, uint32, uint64

from arraykit.device import Array
from arraykit.kernels.bitmask import TILE, KeyRange, tile_count
from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import PIECE, copier, copy_piece, loader, storer
from arraykit.kernels.cuda.compile import Function, Kernel, inline

_THREADS = TILE // 32  # one for each 32-bit word of a tile's mask
_SCAN_THREADS, _SCAN_RUN = 1024, 8
_WARPS, _SCAN_WARPS = _THREADS // 32, _SCAN_THREADS // 32
_ALL = 0xFFFFFFFF

_INT32, _INT64 = np.dtype("int32"), np.dtype("int64")
_load_int, _store_int = loader(_INT32, 1, None), storer(_INT32, 1, None)
_load_long, _store_long = loader(_INT64, 1, None), storer(_INT64, 1, None)
_store_piece = storer(_INT64, 2, None)


@inline
def _scan(count: int, totals: np.ndarray) -> tuple[int, int]:
    """The sum of the counts of the threads before this one, and of all. ``totals`` has a slot for each warp."""
    lane, warp, inclusive = cuda.threadIdx.x & 31, uint64(cuda.threadIdx.x >> 5), int32(count)
    for distance in (1, 2, 4, 8, 16):
        lower = cuda.shfl_up_sync(_ALL, inclusive, distance)
        inclusive = int32(inclusive + lower) if lane >= distance else inclusive
    if lane == 31:
        totals[warp] = inclusive
    cuda.syncthreads()
    before, total = int32(inclusive - count), int32(0)
    for other in range(len(totals)):
        before = int32(before + totals[other]) if int32(other) < int32(warp) else before
        total = int32(total + totals[other])
    return before, total


@inline
def _list_tile(mask: int, elements: int, places: np.ndarray, totals: np.ndarray) -> int:
    """Lists where this tile's values are within it, and returns how many there are."""
    thread, own = cuda.threadIdx.x, cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
    word = uint32(_load_int(mask, 4 * own)[0] if 32 * own < elements else 0)
    before, total = _scan(cuda.popc(word), totals)
    position = int64(before + cuda.popc(word))
    while word:
        bit = int32(31 - int32(cuda.clz(word)))
        position -= 1
        places[uint64(position)] = 32 * thread + bit
        word = uint32(word ^ (uint32(1) << uint32(bit)))
    cuda.syncthreads()
    return total


@Kernel
def mark_tiles(size: int, has_span: bool = False) -> Function:
    part = np.dtype(f"{'int' if has_span else 'uint'}{8 * min(size, 8)}")
    unsigned = {1: uint8, 2: uint16, 4: uint32}.get(size, uint64)
    parts, each = PIECE // part.itemsize, PIECE // size  # in a piece
    load_piece, load_part = loader(part, parts, None), loader(part, 1, None)
    sharing = 32 // each  # threads whose pieces make one word
    rounds = sharing.bit_length() - 1

    def has_bits(bits: int, flip: int, low: int, width: int) -> bool:
        return bits != 0

    def is_outside(bits: int, flip: int, low: int, width: int) -> bool:
        return unsigned((bits ^ (bits >> 63 & flip)) - low) > unsigned(width)

    is_stored = inline(is_outside if has_span else has_bits)

    def mark(dense: int, elements: int, mask: int, counts: int, flip: int, low: int, width: int) -> None:
        words, totals = cuda.shared.array(_THREADS, int32), cuda.shared.array(_WARPS, int32)
        thread, first = cuda.threadIdx.x, cuda.blockIdx.x * TILE
        left = int32(min(elements - first, TILE))
        at = dense + first * size + thread * PIECE
        if left == TILE:
            for turn in range(sharing):
                values, bits = load_piece(at, turn * _THREADS * PIECE), uint32(0)
                for i in range(parts):
                    bits = uint32(
                        bits | uint32(1 << i * each // parts if is_stored(values[i], flip, low, width) else 0)
                    )
                word = int32(bits << uint32((thread & (sharing - 1)) * each))
                for i in range(rounds):
                    word = int32(word | cuda.shfl_xor_sync(_ALL, word, 1 << i))
                words[uint64(turn * (_THREADS // sharing) + (thread >> rounds))] = word
            cuda.syncthreads()
            word = words[uint64(thread)]
        else:
            word, byte = int32(0), int32(32 * thread * size)
            while byte < min(32 * thread + 32, left) * size:
                if is_stored(load_part(dense, first * size + byte)[0], flip, low, width):
                    word = int32(word | 1 << (byte // size & 31))
                byte = int32(byte + PIECE // parts)
        if 32 * (thread & -2) < left:
            _store_int(mask, (first >> 3) + 4 * thread, (word,))
        _, total = _scan(cuda.popc(word), totals)
        if thread == 0:
            _store_long(counts, 8 * cuda.blockIdx.x, (total,))

    return mark


@Kernel
def scan_counts() -> Function:
    def scan(counts: int, tiles: int, run: int) -> None:
        """Turns counts into offsets, and appends the total. One block, whose threads take ``run`` each."""
        totals = cuda.shared.array(_SCAN_WARPS, int32)
        carried, start = int64(0), int64(0)
        if cuda.threadIdx.x < 32:
            totals[uint64(cuda.threadIdx.x)] = 0
        while start < tiles:
            cuda.syncthreads()
            first = start + cuda.threadIdx.x * run
            stop, count = min(first + run, tiles), int64(0)
            for tile in range(first, stop):
                count += _load_long(counts, 8 * tile)[0]
            before, total = _scan(count, totals)
            offset = carried + before
            for tile in range(first, stop):
                count = _load_long(counts, 8 * tile)[0]
                _store_long(counts, 8 * tile, (offset,))
                offset += count
            carried += total
            start += cuda.blockDim.x * run
        if cuda.threadIdx.x == 0:
            _store_long(counts, 8 * tiles, (carried,))

    return scan


@Kernel
def pack_tiles(size: int) -> Function:
    move = copier(size)

    def pack(dense: int, elements: int, mask: int, offsets: int, values: int, indices: int, index_size: int) -> None:
        places, totals = cuda.shared.array(TILE, uint16), cuda.shared.array(_WARPS, int32)
        count = _list_tile(mask, elements, places, totals)
        first, offset = cuda.blockIdx.x * TILE, _load_long(offsets, 8 * cuda.blockIdx.x)[0]
        i = int64(cuda.threadIdx.x)
        while i < count:
            index = first + places[uint64(i)]
            move(values, (offset + i) * size, dense, index * size)
            if index_size == 4:
                _store_int(indices, 4 * (offset + i), (int32(index),))
            elif index_size == 8:
                _store_long(indices, 8 * (offset + i), (index,))
            i += _THREADS

    return pack


@Kernel
def unpack_tiles(size: int) -> Function:
    move = copier(size)
    window_bytes = TILE * min(size, 4)  # the part of a tile that is put together in shared memory

    def unpack(dense: int, elements: int, mask: int, offsets: int, values: int, low: int, high: int) -> None:
        """Unpacks one tile. ``low`` and ``high`` are the two halves of 16 bytes of the repeated fill."""
        places, totals = cuda.shared.array(TILE, uint16), cuda.shared.array(_WARPS, int32)
        window = cuda.shared.array(window_bytes, uint8, alignment=16)
        count = _list_tile(mask, elements, places, totals)
        own, i = cuda.threadIdx.x * PIECE, int64(cuda.threadIdx.x)
        first = cuda.blockIdx.x * TILE
        source = values + _load_long(offsets, 8 * cuda.blockIdx.x)[0] * size
        for start in range(0, TILE * size, window_bytes):
            for at in range(0, window_bytes, _THREADS * PIECE):
                _store_piece(window, own + at, (low, high))
            cuda.syncthreads()
            while i < count and places[uint64(i)] * size < start + window_bytes:
                move(window, places[uint64(i)] * size - start, source, i * size)
                i += _THREADS
            cuda.syncthreads()
            out, left = dense + first * size + start, (elements - first) * size - start
            if left >= window_bytes:
                for at in range(0, window_bytes, _THREADS * PIECE):
                    copy_piece(out, own + at, window, own + at)
            else:
                at = cuda.threadIdx.x * size
                while at < left:
                    move(out, at, window, at)
                    at += _THREADS * size
                cuda.syncthreads()  # these reads were of other threads' pieces

    return unpack


@Kernel
def scatter_values(size: int) -> Function:
    move = copier(size)

    def scatter(dense: int, values: int, nnz: int, indices: int, index_size: int) -> None:
        i = cuda.grid(1)
        if i < nnz:
            index = _load_long(indices, 8 * i)[0] if index_size == 8 else int64(uint32(_load_int(indices, 4 * i)[0]))
            move(dense, index * size, values, i * size)

    return scatter


class Packer:
    """Packs in two steps, as the size of the result is known only after the first."""

    def __init__(self, dense: Array, mask: Array, offsets: Array, span: KeyRange | None) -> None:
        self._size, self._tiles, self._span = dense.itemsize, tile_count(dense.size), span
        self._arguments = dense.data.ptr, dense.size, mask.data.ptr, offsets.data.ptr

    def mark(self) -> None:
        """Fills the mask and the offsets, which have one more entry, for the total."""
        tiles, threads = self._tiles, min(ceil_div(self._tiles, 32) * 32, _SCAN_THREADS)
        mark = mark_tiles(self._size, self._span is not None)
        mark((tiles,), (_THREADS,), *self._arguments, *(self._span or (0, 0, 0)))
        scan_counts()((1,), (threads,), self._arguments[-1], tiles, min(ceil_div(tiles, threads), _SCAN_RUN))

    def pack(self, values: Array, indices: Array | None) -> None:
        listed = (0, 0) if indices is None else (indices.data.ptr, indices.itemsize)
        pack_tiles(self._size)((self._tiles,), (_THREADS,), *self._arguments, values.data.ptr, *listed)


def unpack_masked(dense: Array, fill: bytes, values: Array, mask: Array, offsets: Array) -> None:
    halves = struct.unpack("qq", fill * (PIECE // len(fill))) if fill else (0, 0)
    unpack_tiles(dense.itemsize)(
        (tile_count(dense.size),), (_THREADS,),
        dense.data.ptr, dense.size, mask.data.ptr, offsets.data.ptr, values.data.ptr, *halves,
    )  # fmt: skip


def unpack_listed(dense: Array, fill: bytes, values: Array, indices: Array) -> None:
    if len(set(fill)) > 1:
        unit = np.dtype(f"u{len(fill)}" if len(fill) <= 8 else "complex128")
        dense.reshape(-1).view(unit).fill(np.frombuffer(fill, unit)[0])
    else:
        dense.data.memset_async(fill[0] if fill else 0, dense.nbytes)
    if values.size:
        scatter_values(dense.itemsize)(
            (ceil_div(values.size, 256),), (256,),
            dense.data.ptr, values.data.ptr, values.size, indices.data.ptr, indices.itemsize,
        )  # fmt: skip
