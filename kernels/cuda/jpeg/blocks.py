"""From the segments of a scan to planes of samples. A thread takes a segment, one block after another.

It collects a block's coefficients in shared memory and transforms them in its registers, so they never reach global
memory. Neighbouring threads take the same columns of neighbouring rows: a warp then works on one component at a time,
and passes over the blocks outside the window together.
"""

import numpy as np
from numba import cuda, int16, int32, int64, types, uint8, uint16, uint32

from arraykit.kernels.cuda.access import PIECE, copy_piece, load_longs, load_words, storer
from arraykit.kernels.cuda.code import traced
from arraykit.kernels.cuda.compile import Function, Kernel, inline
from arraykit.kernels.cuda.jpeg import huffman
from arraykit.kernels.cuda.jpeg.huffman import END_OF_BLOCK, ENTRIES, LIMITS, BitReader, Tables
from arraykit.kernels.jpeg import (
    BLOCK_BYTES,
    IMAGE,
    QUANTIZERS_AT,
    SEGMENT_BYTES,
    SEGMENTS_AT,
    ZIGZAG_CELLS,
    butterflies,
)
from arraykit.kernels.lanes import Lanes, Values, clamp, shifted

THREADS = 128

_INT32 = np.dtype("int32")
_IMAGE_BYTES = IMAGE.itemsize
# A thread's coefficients are int16, in zigzag order. The 65th takes what belongs nowhere, and the rest of that piece
# spreads the threads over the banks.
_PITCH = 64 + PIECE // 2
_COEFFICIENTS = THREADS * _PITCH
_DEFINITIONS = SEGMENTS_AT + PIECE  # the last quantizer has a 65th step too

# The bound on the sum of a block's squared coefficients. Within it no value between the transform's two passes
# reaches 2**14, from where libjpeg-turbo's vector code may overflow. Black and white noise has 1024**2.
_MOST_ENERGY = 1440**2

_store_words, _store_byte = storer(_INT32, 4, None), storer(np.dtype("uint8"), 1, None)


def _transformed(values: Values, places: int, level: int) -> Values:
    even, odd = butterflies(values, (1 << places - 1) + (level << places))
    sums = [a + b for a, b in zip(even, odd, strict=True)] + [even[i] - odd[i] for i in (3, 2, 1, 0)]
    return [shifted(each, places) for each in sums]


def _inverse_dct(*words: Lanes) -> Values:
    """From a block's coefficients, two to a word, to its samples, four to a word and column by column."""
    halves = (shifted(half, 16) for word in words for half in (word << 16, word))
    cells = dict(zip(ZIGZAG_CELLS, halves, strict=True))
    columns = [_transformed([cells[y, x] for y in range(8)], 11, 0) for x in range(8)]
    rows = [_transformed([column[y] for column in columns], 18, 128) for y in range(8)]
    samples = [clamp(row[x], 0, 255) for x in range(8) for row in rows]
    return [
        ((samples[i + 3] * 256 + samples[i + 2]) * 256 + samples[i + 1]) * 256 + samples[i] for i in range(0, 64, 4)
    ]


_samples_of = traced(16, (types.int32,) * 32, _inverse_dct, _INT32)


@inline
def _transform(coefficients: np.ndarray, own: int, target: int) -> None:
    at = uint32(2 * own)
    words = _samples_of(
        load_words(coefficients, at) + load_words(coefficients, at + 16)
        + load_words(coefficients, at + 32) + load_words(coefficients, at + 48)
        + load_words(coefficients, at + 64) + load_words(coefficients, at + 80)
        + load_words(coefficients, at + 96) + load_words(coefficients, at + 112)
    )  # fmt: skip
    _store_words(target, 0, words)
    _store_words(target, 16, words[4:])
    _store_words(target, 32, words[8:])
    _store_words(target, 48, words[12:])


@inline
def _read_block(
    data: int, reader: BitReader, tables: Tables, component: int, level: int, coefficients: np.ndarray, own: int
) -> tuple[int, bool, BitReader]:
    """Dequantizes a block into ``coefficients[own:]``. Gives its DC, whether it is an ordinary one, and the reader."""
    for piece in range(8):
        _store_words(coefficients, uint32(2 * own) + PIECE * piece, (0, 0, 0, 0))
    steps, table = int32(QUANTIZERS_AT + 64 * component), int32(2 * component)
    change, advance, reader = huffman.read_symbol(data, reader, tables, table)
    level = int32(level + change)
    value = int32(level * tables[0][uint32(steps)])
    coefficients[own] = value
    energy = int64(value) * int64(value)
    place = int32(0 if advance <= END_OF_BLOCK else 127)
    while place < 63:
        number, advance, reader = huffman.read_symbol(data, reader, tables, int32(table + 1))
        place = int32(place + advance)
        slot = int32(min(place, int32(64)))
        value = int32(number * tables[0][uint32(steps + slot)])
        coefficients[uint32(own + slot)] = value
        energy += int64(value) * int64(value)
    return level, (place == 63 or advance == END_OF_BLOCK) and energy <= _MOST_ENERGY, reader


@inline
def _place_of(image: int, row: int, column: int, block: int) -> int:
    """Which of the image's decoded blocks that block of the patch's MCU is."""
    _, _, rows, columns = load_words(image, 48)
    across, down, chroma_across, chroma_down = load_words(image, 64)
    before = int32(0)  # the MCU's blocks of other components
    if block >= int32(across * down):
        before, across, down = int32(across * down), chroma_across, chroma_down
        if block >= int32(before + across * down):
            before = int32(before + across * down)
    y, x = uint32(block - before) // uint32(across), uint32(block - before) % uint32(across)
    return uint32((before * rows + (row * down + y) * across) * columns + column * across + x)


@inline
def _decode_segment(
    image: int, staged: int, planes: int, segment: int, tables: Tables, coefficients: np.ndarray
) -> bool:
    """Decodes one segment.

    Returns whether all its blocks in the patch were valid, and too small to overflow libjpeg-turbo.
    """
    data, plane = load_longs(image, 0)
    data, plane = staged + data, planes + plane
    _, _, nbytes, all_columns = load_words(image, 16)
    _, _, step, interval = load_words(image, 32)
    first_row, first_column, rows, columns = load_words(image, 48)
    across, down, chroma_across, chroma_down = load_words(image, 64)
    lumas, chromas, own = int32(across * down), int32(chroma_across * chroma_down), uint32(cuda.threadIdx.x * _PITCH)

    part = uint32(segment // uint32(rows))
    row = int32(segment - part * rows)
    column = int32(part * step - uint32(first_column) % uint32(step))  # in the patch, so it may be negative
    stop = int32(min(column + step, columns))
    due = int32(-1)  # MCUs until the next restart marker
    if interval:
        due = int32(interval - uint32((first_row + row) * all_columns + first_column + column) % uint32(interval))
    position, luma, blue, red = load_words(data + SEGMENTS_AT, segment * SEGMENT_BYTES)
    reader = huffman.opened(data, uint32(min(int32(uint32(position) >> 3), nbytes) << 3 | position & 7))

    is_fine = True
    while column < stop:
        if due == 0:
            reader, due = huffman.restarted(data, reader), interval
            luma = blue = red = int32(0)
        block = int32(0)
        while block < int32(lumas + 2 * chromas):
            component = int32(0 if block < lumas else 1 if block < int32(lumas + chromas) else 2)
            level = luma if component == 0 else blue if component == 1 else red
            reader = huffman.bounded(reader, nbytes)
            level, is_ordinary, reader = _read_block(data, reader, tables, component, level, coefficients, own)
            luma = level if component == 0 else luma
            blue = level if component == 1 else blue
            red = level if component == 2 else red
            if column >= 0:
                is_fine &= is_ordinary
                _transform(coefficients, own, plane + int64(_place_of(image, row, column, block)) * BLOCK_BYTES)
            block = int32(block + 1)
        column, due = int32(column + 1), int32(due - 1)
    return is_fine


@Kernel
def decode_blocks() -> Function:
    """The grid has a column for each ``IMAGE`` at the start of ``staged``, and any height."""

    def decode(staged: int, planes: int, declined: int) -> None:
        """Sets an image's byte of ``declined`` if libjpeg-turbo might decode that image differently."""
        definitions = cuda.shared.array(_DEFINITIONS, uint8, alignment=16)
        tables = definitions, cuda.shared.array(LIMITS, int32), cuda.shared.array(ENTRIES, uint16)
        coefficients = cuda.shared.array(_COEFFICIENTS, int16, alignment=16)
        image = staged + cuda.blockIdx.x * _IMAGE_BYTES
        segments, segment = uint32(load_words(image, 32)[0]), uint32(cuda.blockIdx.y * THREADS)
        if segment >= segments:
            return
        at = PIECE * cuda.threadIdx.x
        while at < _DEFINITIONS:
            copy_piece(definitions, at, staged + load_longs(image, 0)[0], at)
            at += PIECE * THREADS
        cuda.syncthreads()
        huffman.build(tables, 6 if load_words(image, 64)[2] else 2)
        segment = uint32(segment + cuda.threadIdx.x)
        while segment < segments:
            if not _decode_segment(image, staged, planes, segment, tables, coefficients):
                _store_byte(declined, cuda.blockIdx.x, (1,))
            segment = uint32(segment + cuda.gridDim.y * THREADS)

    vars(decode)["registers"] = 128
    return decode
