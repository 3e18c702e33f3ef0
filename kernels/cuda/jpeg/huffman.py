"""The entropy-coded data of a scan, as one thread reads it.

A reader is a tuple: ``bits``, whose top ``held`` are valid; ``at``, the offset of the next byte; and the two aligned
words around that byte, which are loaded before they are needed. It drops stuffed bytes, and gives zeros at a marker.
It does not look for the data's end: the caller calls ``bounded`` before each block.

An entry of a table says what a code means: from bit 0, the bits of the code and its number together; from bit 5, those
of the number; and from bit 9, how many coefficients further on the number belongs.
"""

from typing import Any

import numpy as np
from numba import cuda, int32, types, uint32, uint64
from numba.cuda.extending import intrinsic

from arraykit.kernels.cuda.access import loader, ptx
from arraykit.kernels.cuda.compile import inline
from arraykit.kernels.elements import I32
from arraykit.kernels.jpeg import DEFINITION_BYTES

BitReader = tuple[int, int, int, int, int]
Tables = tuple[np.ndarray, np.ndarray, np.ndarray]
"""In shared memory: the definitions as they were staged; ``LIMITS`` int32; and ``ENTRIES`` uint16."""

_PEEK = 10
_TABLES = 6
LIMITS = 2 * 16 * _TABLES
"""For each length of code: the first 16 bits that start a longer one, and what takes a code to its symbol's place."""
ENTRIES = _TABLES << _PEEK
"""An entry for every ``_PEEK`` bits; 0 if their code is longer."""

END_OF_BLOCK = 64
"""How many coefficients the symbol that ends a block advances by."""
_NO_CODE = 127 << 9 | 1

_load_byte, _load_word = loader(np.dtype("uint8"), 1, None), loader(np.dtype("uint32"), 1, None)


@intrinsic
def _picked(_: Any, low: Any, high: Any, choice: Any) -> Any:
    """Four of the eight bytes of two words. Each nibble of ``choice`` names one."""
    word = types.uint32
    return word(word, word, word), lambda _, builder, __, values: ptx(builder, "prmt.b32", I32, *values)


@inline
def _length_of(tables: Tables, table: int, front: int, shortest: int, longest: int) -> int:
    """Returns the length of the code that starts the 16 bits ``front``, or ``longest + 1`` if it is longer."""
    length = int32(shortest)
    while length <= longest and int32(front) >= tables[1][uint32(32 * table + 2 * length - 2)]:
        length = int32(length + 1)
    return length


@inline
def _entry_of(tables: Tables, table: int, front: int, length: int) -> int:
    place = uint32(front >> uint32(16 - length)) + tables[1][uint32(32 * table + 2 * length - 1)] & 255
    symbol = uint32(tables[0][uint32(table * DEFINITION_BYTES + 16 + place)])
    size, zeros = uint32(symbol & 15), uint32(symbol >> 4)
    return uint32(length + size | size << 5 | (int32(zeros + 1) if size or zeros == 15 else END_OF_BLOCK) << 9)


@inline
def build(tables: Tables, count: int) -> None:
    """Fills the first ``count`` tables from their definitions. All threads of the block must call it."""
    definitions, limits, entries = tables
    slot = uint32(cuda.threadIdx.x)
    while slot < uint32(16 * count):
        code = rank = length = int32(0)
        while length <= int32(slot & 15):
            codes = int32(definitions[uint32((slot >> 4) * DEFINITION_BYTES + length)])
            code, rank, length = int32(2 * code + codes), int32(rank + codes), int32(length + 1)
        limits[uint32(2 * slot)], limits[uint32(2 * slot + 1)] = code << (16 - length), rank - code
        slot = uint32(slot + cuda.blockDim.x)
    cuda.syncthreads()
    table = int32(0)
    while table < count:
        slot, length = uint32(cuda.threadIdx.x), int32(1)
        while slot < 1 << _PEEK:
            front = uint32(slot << 16 - _PEEK)
            length = _length_of(tables, table, front, length, _PEEK)  # later codes are never shorter
            entries[uint32((table << _PEEK) + slot)] = _entry_of(tables, table, front, length) if length <= _PEEK else 0
            slot = uint32(slot + cuda.blockDim.x)
        table = int32(table + 1)
    cuda.syncthreads()


@inline
def _reader(data: int, bits: int, held: int, at: int) -> BitReader:
    word = uint32(at & -4)
    return uint64(bits), int32(held), uint32(at), _load_word(data, word)[0], _load_word(data + 4, word)[0]


@inline
def _refilled(data: int, reader: BitReader) -> BitReader:
    """Returns the reader with at least 32 valid bits. A symbol takes at most 31."""
    while reader[1] < 32:
        bits, held, at, low, high = reader
        word = _picked(low, high, 0x0123 + 0x1111 * (at & 3))
        taken, step = int32(32), int32(4)
        marks = uint32((word & 0x7F7F7F7F) + 0x01010101 & word & 0x80808080)  # the top bit of each byte of 0xFF
        if marks:
            step = int32(cuda.clz(marks) >> 3)
            kept = int32(8 * step)
            if _load_byte(data + 1, uint32(at + step))[0] == 0:
                kept = taken = int32(kept + 8)
                step = int32(step + 2)
            word = uint32(word & ~(0xFFFFFFFF >> kept))
        reader = _reader(data, bits | uint64(word) << uint32(32 - held), held + taken, at + step)
    return reader


@inline
def opened(data: int, position: int) -> BitReader:
    """A reader at that bit of ``data``."""
    bits, held, at, low, high = _refilled(data, _reader(data, 0, 0, position >> 3))
    return uint64(bits << uint32(position & 7)), int32(held - (position & 7)), at, low, high


@inline
def restarted(data: int, reader: BitReader) -> BitReader:
    """Returns the reader after the restart marker that is due.

    It has stopped at that marker, and holds only padding.
    """
    return _reader(data, 0, 0, reader[2] + 2)


@inline
def bounded(reader: BitReader, end: int) -> BitReader:
    """Returns the reader, moved back to ``end`` if it has passed that. Only a wrong index can cause that."""
    bits, held, at, low, high = reader
    return bits, held, uint32(min(at, uint32(end))), low, high


@inline
def read_symbol(data: int, reader: BitReader, tables: Tables, table: int) -> tuple[int, int, BitReader]:
    """Reads one symbol. Returns its number, how many coefficients it advances by, and the reader.

    An invalid code advances by more than 64.
    """
    bits, held, at, low, high = _refilled(data, reader)
    front = uint32(bits >> uint32(32))
    entry = uint32(tables[2][uint32((table << _PEEK) + (front >> 32 - _PEEK))])
    if entry == 0:
        length = _length_of(tables, table, uint32(front >> 16), _PEEK + 1, 16)
        entry = _entry_of(tables, table, uint32(front >> 16), length) if length <= 16 else uint32(_NO_CODE)
    used, ones = uint32(entry & 31), int32((1 << (entry >> 5 & 15)) - 1)
    number = int32(uint32(front >> uint32(32 - used & 31)) & ones)
    number = int32(number - ones) if number <= int32(ones >> 1) else number  # a negative one has its bits inverted
    return number, int32(entry >> 9), (uint64(bits << used), int32(held - used), at, low, high)
