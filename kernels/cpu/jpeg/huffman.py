"""The entropy-coded data of a scan.

The reader is three integers: ``bits``, whose top ``count`` are valid, and ``at``, the address of the next byte.
It does not look for the data's end. The caller checks that after each block, and pads with ``OVERRUN`` bytes.
"""

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core import types

from arraykit.kernels.cpu.addresses import clear, copy, getter, setter
from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.vectors import define, read, write
from arraykit.kernels.elements import I8, I32, I64, constant

OVERRUN = 320
"""More than a block can take: 64 symbols of 31 bits, and the reader's look-ahead."""

_PEEK = 11
_ENTRIES_BYTES, _RANKS_BYTES, _DEFINITION_BYTES = 4 << _PEEK, 4 * 256, 16 + 256

# A table, as offsets. An entry has a byte each for: the bits to consume, the coefficients that they cover (64 for
# the end of a block), how many of those come before the last symbol, and the length of the code.
_SINGLE = 0  # an entry for every `_PEEK` bits; 0 if their code is longer
_SEVERAL = _SINGLE + _ENTRIES_BYTES  # the same, covering every symbol whose code lies within them
_BY_RANK = _SEVERAL + _ENTRIES_BYTES  # an entry for each code, in their order
_LIMITS = _BY_RANK + _RANKS_BYTES  # for each length: the first code after it, and what takes a code to its rank
_DEFINITION = _LIMITS + 8 * 17  # as in the file. Most files have the same tables, which are then built once
_STATE = _DEFINITION + _DEFINITION_BYTES
TABLE_BYTES = _STATE + 40
_EMPTY, _HAS_SINGLE, _HAS_SEVERAL = range(3)
_NO_CODE = 0x7F00

_INT = types.int64
_get_byte, _get_int, _put_byte, _put_short, _put_int = (
    getter("uint8"), getter("int32"), setter("uint8"), setter("int16"), setter("int32"),
)  # fmt: skip
_big_endian = define(_INT(_INT), lambda builder, at: builder.bswap(read(builder, at, I64)))
_left = define(_INT(_INT, _INT), lambda builder, x, places: builder.shl(x, builder.and_(places, I64(63))))
_right = define(_INT(_INT, _INT), lambda builder, x, places: builder.lshr(x, builder.and_(places, I64(63))))


def _before_first(builder: ir.IRBuilder, flags: ir.Value) -> ir.Value:
    return builder.zext(builder.cttz(builder.bitcast(flags, I32), ir.IntType(1)(0)), I64)


def _copy_to_marker(builder: ir.IRBuilder, target: ir.Value, source: ir.Value) -> ir.Value:
    piece = read(builder, source, ir.VectorType(I8, 32))
    write(builder, target, piece)
    return _before_first(builder, builder.icmp_unsigned("==", piece, constant(piece, -1)))


def _count_to_marker(builder: ir.IRBuilder, source: ir.Value) -> ir.Value:
    piece, following = (read(builder, source, ir.VectorType(I8, 32), offset) for offset in (0, 1))
    is_full = builder.icmp_unsigned("==", piece, constant(piece, -1))
    return _before_first(builder, builder.and_(is_full, builder.icmp_unsigned("!=", following, constant(piece, 0))))


def _full_bytes(builder: ir.IRBuilder, source: ir.Value, most: ir.Value) -> ir.Value:
    piece = read(builder, source, ir.VectorType(I8, 32))
    flags = builder.zext(builder.bitcast(builder.icmp_unsigned("==", piece, constant(piece, -1)), I32), I64)
    return builder.ctpop(builder.and_(flags, builder.sub(builder.shl(I64(1), most), I64(1))))


_count_32 = define(_INT(_INT, _INT), _full_bytes)
"""Returns how many of the first so many bytes are 0xFF. It reads 32."""

_copy_32 = define(_INT(_INT, _INT), _copy_to_marker)
"""Copies 32 bytes, and returns how many of them come before the first 0xFF."""

_search_32 = define(_INT(_INT), _count_to_marker)
"""Returns how many of 32 bytes come before the first marker. It reads 33."""


def _zigzag() -> np.ndarray:
    """Where each coefficient goes among those of a pair of blocks, whose rows alternate."""
    cells = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[1 - sum(cell) % 2]))
    return np.array([16 * row + column for row, column in cells], np.uint8)


ZIGZAG = _zigzag()


@inline
def unstuff(source: int, end: int, target: int) -> tuple[int, int]:
    """Copies data up to the next marker, less the zero after each 0xFF, and pads it. Returns where both stopped."""
    while source < end:
        if source + 32 <= end:
            plain = _copy_32(target, source)
            source, target = source + plain, target + plain
            if plain == 32:
                continue
        byte = _get_byte(source)
        if byte == 0xFF:
            if source + 1 == end or _get_byte(source + 1):
                break
            source += 1
        _put_byte(target, byte)
        source, target = source + 1, target + 1
    clear(target, OVERRUN)
    return source, target


@inline
def count_stuffed(start: int, stop: int) -> int:
    """How many zeros ``unstuff`` dropped from this part of its result."""
    count = int64(0)
    for at in range(start, stop, 32):
        count += _count_32(at, min(stop - at, 32))
    return count


@inline
def next_marker(source: int, end: int) -> tuple[int, int]:
    """Steps over data, and over the 0xFF that may pad it. Returns the marker's code or 0, and the address after it."""
    while source + 33 <= end:
        plain = _search_32(source)
        if plain < 32:
            source += plain
            break
        source += 32
    while source + 1 < end and (_get_byte(source) != 0xFF or _get_byte(source + 1) == 0):
        source += 1
    for at in range(source + 1, end):
        if _get_byte(at) != 0xFF:
            return int64(_get_byte(at)), at + 1
    return 0, end


@inline
def define_table(table: int, definition: int, nbytes: int, is_ac: bool) -> bool:
    """From the 16 counts and the symbols. False if they are no Huffman code."""
    single, by_rank = part(table + _SINGLE, _ENTRIES_BYTES), part(table + _BY_RANK, _RANKS_BYTES)
    known = part(table + _DEFINITION, _DEFINITION_BYTES)
    same = _get_int(table + _STATE) != _EMPTY
    for i in range(nbytes):
        same &= _get_byte(known + i) == _get_byte(definition + i)
    if same:
        return True
    _put_int(table + _STATE, _EMPTY)
    code = rank = filled = 0
    for length in range(1, 17):
        count = _get_byte(definition + length - 1)
        if code + count >= 1 << length:
            return False
        for _ in range(count):
            symbol = _get_byte(definition + 16 + rank)
            size, zeros = symbol & 15, symbol >> 4
            if zeros and not is_ac:
                return False
            entry = (length + size) | (zeros + 1 if size or zeros == 15 else 64) << 8 | length << 24
            _put_int(by_rank + 4 * rank, entry)
            code, rank = code + 1, rank + 1
            if length <= _PEEK:
                for index in range(filled, code << (_PEEK - length)):
                    _put_int(single + 4 * index, entry)
                filled = code << (_PEEK - length)
        _put_int(table + _LIMITS + 8 * length, code)
        _put_int(table + _LIMITS + 8 * length + 4, rank - code)
        code <<= 1
    clear(single + 4 * filled, 4 * ((1 << _PEEK) - filled))
    copy(known, definition, nbytes)
    _put_int(table + _STATE, _HAS_SINGLE)
    return True


@inline
def skipping_entries(table: int, worth_building: bool) -> int:
    """What ``skip_ac`` should look symbols up in."""
    if _get_int(table + _STATE) != _HAS_SEVERAL:
        if not worth_building:
            return table + _SINGLE
        for index in range(1 << _PEEK):
            used = covered = before_last = 0
            while used < _PEEK and covered < 64:
                entry = _get_int(table + _SINGLE + 4 * (index << used & (1 << _PEEK) - 1))
                if entry == 0 or used + (entry >> 24) > _PEEK:
                    break
                used, before_last, covered = used + (entry & 0xFF), covered, covered + (entry >> 8 & 0xFF)
            _put_int(table + _SEVERAL + 4 * index, used | covered << 8 | before_last << 16)
        _put_int(table + _STATE, _HAS_SEVERAL)
    return table + _SEVERAL


@inline
def _long_entry(table: int, bits: int) -> int:
    for length in range(_PEEK + 1, 17):
        code = _right(bits, 64 - length)
        if code < _get_int(table + _LIMITS + 8 * length):
            rank = code + _get_int(table + _LIMITS + 8 * length + 4)
            return _get_int(part(table + _BY_RANK, _RANKS_BYTES) + 4 * rank)
    return _NO_CODE


@inline
def _peek(entries: int, bits: int) -> int:
    return int64(_get_int(part(entries, _ENTRIES_BYTES) + 4 * _right(bits, 64 - _PEEK)))


@inline
def refill(bits: int, count: int, at: int) -> tuple[int, int, int]:
    """To at least 56 bits. A symbol takes at most 31, so the next can be looked up without waiting for this."""
    return bits | _right(_big_endian(at), count), count | 56, at + (_right(count, 3) ^ 7)


@inline
def _value(bits: int, entry: int) -> int:
    """The number after the code. A negative one is stored with its bits inverted."""
    length = entry >> 24
    stored = _left(bits, length)
    negative = ~stored >> 63
    return (_right(stored ^ negative, length - entry) if (entry - length) & 63 else 0) * (negative | 1)


@inline
def read_dc(table: int, bits: int, count: int, at: int) -> tuple[int, bool, int, int, int]:
    """The difference from the last block's, whether there was a code, and the reader."""
    entry = _peek(table + _SINGLE, bits)
    bits, count, at = refill(bits, count, at)
    if entry == 0:
        entry = _long_entry(table, bits)
    return _value(bits, entry), entry != _NO_CODE, _left(bits, entry), count - (entry & 0xFF), at


@inline
def read_ac(table: int, block: int, bits: int, count: int, at: int) -> tuple[bool, int, int, int]:
    """Into a block of zeros. Returns whether it was whole, and the reader."""
    place = 0
    while True:
        entry = _peek(table + _SINGLE, bits)
        bits, count, at = refill(bits, count, at)
        if entry == 0:
            entry = _long_entry(table, bits)
        value = _value(bits, entry)
        bits, count, place = _left(bits, entry), count - (entry & 0xFF), place + (entry >> 8 & 0xFF)
        if place >= 63:
            if place == 63:
                _put_short(block + 2 * ZIGZAG[63], value)
            return place == 63 or entry & 0xFF00 == 64 << 8, bits, count, at
        _put_short(block + 2 * ZIGZAG[np.uint64(place)], value)


@inline
def skip_ac(table: int, entries: int, bits: int, count: int, at: int) -> tuple[bool, int, int, int]:
    """Returns whether the block was whole, and the reader."""
    place = entry = 0
    while place < 63:
        entry = _peek(entries, bits)
        bits, count, at = refill(bits, count, at)
        if entry == 0 or place + (entry >> 16 & 0xFF) >= 63:  # a full block has no symbol to end it
            entry = _peek(table + _SINGLE, bits)
            if entry == 0:
                entry = _long_entry(table, bits)
        bits, count, place = _left(bits, entry), count - (entry & 0xFF), place + (entry >> 8 & 0xFF)
    return (place == 63) | ((entry >> 8) - (entry >> 16) & 0xFF == 64), bits, count, at
