"""Reading the Huffman-coded data of a scan.

A bit reader is three integers: ``bits``, whose top ``count`` are valid, and ``at``, the address of the next byte. It
does not look for the data's end. The caller checks that after each block, and pads the data with ``OVERRUN`` bytes.
"""

import numpy as np
from llvmlite import ir
from numba import int16, int64
from numba.core import types

from arraykit.kernels.cpu.addresses import clear, copy, getter, setter
from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.vectors import define, read, write
from arraykit.kernels.elements import I8, I32, I64, call, constant

OVERRUN = 320
"""More bytes than one block can take: 64 symbols of 31 bits, and the reader's look-ahead."""

_PEEK = 11
_ENTRIES_BYTES, _RANKS_BYTES, _DEFINITION_BYTES = 4 << _PEEK, 4 * 256, 16 + 256

# An entry has the bits to consume in its first byte, and the coefficients that they cover in its second. The end of a
# block covers one, and has `ENDS` added. The upper half is what takes those bits, as a number, to the coefficient.
ENDS = 128
# These two cover more than a block has, so one test finds them and a run that is too long.
LONG = 65 << 8  # for `_PEEK` bits that do not hold a whole code and its sign
_NO_CODE = LONG | 1 << 16

# A table, as offsets.
_SINGLE = 0  # an entry for every `_PEEK` bits
_SEVERAL = _SINGLE + _ENTRIES_BYTES  # the same, covering every symbol whose code lies within them, without values
_BY_RANK = _SEVERAL + _ENTRIES_BYTES  # each code's entry, in their order, with the size of its number as its upper half
_LIMITS = _BY_RANK + _RANKS_BYTES  # for each length: the first code after it, and what takes a code to its rank
_DEFINITION = _LIMITS + 8 * 17  # as in the file. Most files have the same tables, which are then built once
_STATE = _DEFINITION + _DEFINITION_BYTES
NOTHING = _STATE + 4  # stays 0, which as an entry takes no bit and covers no coefficient
TABLE_BYTES = _STATE + 40
_EMPTY, _HAS_SINGLE, _HAS_SEVERAL = range(3)

_INT = types.int64
_get_byte, _get_int, _put_byte, _put_short, _put_int = (
    getter("uint8"), getter("int32"), setter("uint8"), setter("int16"), setter("int32"),
)  # fmt: skip
_zeros_below = define(_INT(_INT), lambda builder, x: builder.cttz(x, ir.IntType(1)(0)))
_big_endian = define(_INT(_INT), lambda builder, at: builder.bswap(read(builder, at, I64)))
_left = define(_INT(_INT, _INT), lambda builder, x, places: builder.shl(x, builder.and_(places, I64(63))))
_right = define(_INT(_INT, _INT), lambda builder, x, places: builder.lshr(x, builder.and_(places, I64(63))))
rarely = define(
    types.boolean(types.boolean),
    lambda builder, flag: call(builder, "llvm.expect.i1", flag.type, flag, flag.type(0)),
)
"""Gives its argument, and has the compiler keep what depends on it out of the way."""


def _before_first(builder: ir.IRBuilder, flags: ir.Value) -> ir.Value:
    return builder.zext(builder.cttz(builder.bitcast(flags, I32), ir.IntType(1)(0)), I64)


def _copy_and_flag(builder: ir.IRBuilder, target: ir.Value, source: ir.Value) -> ir.Value:
    piece = read(builder, source, ir.VectorType(I8, 32))
    write(builder, target, piece)
    return builder.zext(builder.bitcast(builder.icmp_unsigned("==", piece, constant(piece, -1)), I32), I64)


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

_copy_32 = define(_INT(_INT, _INT), _copy_and_flag)
"""Copies 32 bytes, and returns a bit for each that is 0xFF."""

_search_32 = define(_INT(_INT), _count_to_marker)
"""Returns how many of 32 bytes come before the first marker. It reads 33."""


def _zigzag() -> np.ndarray:
    """Where each coefficient goes among those of a pair of blocks, whose rows alternate."""
    cells = sorted(np.ndindex(8, 8), key=lambda cell: (sum(cell), cell[1 - sum(cell) % 2]))
    return np.array([16 * row + column for row, column in cells], np.uint8)


ZIGZAG = _zigzag()


@inline
def unstuff(source: int, stop: int, end: int, target: int) -> tuple[int, int]:
    """Copies data, less the zero after each 0xFF, and pads it. Returns where both stopped.

    That is at the next marker, or less than 33 bytes past ``stop``, or at ``end``, which must not come before ``stop``.
    """
    while source < stop:
        if source + 32 <= end:
            flags = _copy_32(target, source)
            if not flags:
                source, target = source + 32, target + 32
                continue
            source, target = source + _zeros_below(flags), target + _zeros_below(flags)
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
def _with_value(entry: int, size: int, code: int, is_positive: bool) -> int:
    """A negative number is stored with its bits inverted, so it starts with a 0."""
    return entry | -(code << size) - (0 if is_positive else (1 << size) - 1) << 16


@inline
def define_table(table: int, definition: int, nbytes: int, is_ac: bool) -> bool:
    """Builds a lookup table from a definition's 16 counts and its symbols.

    Returns False if they are no Huffman code.
    """
    single, by_rank = part(table + _SINGLE, _ENTRIES_BYTES), part(table + _BY_RANK, _RANKS_BYTES)
    known = part(table + _DEFINITION, _DEFINITION_BYTES)
    same = _get_int(table + _STATE) != _EMPTY
    for i in range(nbytes):
        same &= _get_byte(known + i) == _get_byte(definition + i)
    if same:
        return True
    _put_int(table + _STATE, _EMPTY)
    for index in range(1 << _PEEK):
        _put_int(single + 4 * index, LONG)
    code = rank = int64(0)
    for length in range(1, 17):
        count = _get_byte(definition + length - 1)
        if code + count >= 1 << length:
            return False
        for _ in range(count):
            symbol = _get_byte(definition + 16 + rank)
            size, zeros = symbol & 15, symbol >> 4
            if zeros and not is_ac:
                return False
            entry = (length + size) | (zeros + 1 if size or zeros == 15 or not is_ac else 1 + ENDS) << 8
            _put_int(by_rank + 4 * rank, entry | size << 16)
            if length + min(size, 1) <= _PEEK:
                first, stop = code << _PEEK - length, code + 1 << _PEEK - length
                for index in range(first, first + stop >> 1):
                    _put_int(single + 4 * index, _with_value(entry, size, code, False))
                for index in range(first + stop >> 1, stop):
                    _put_int(single + 4 * index, _with_value(entry, size, code, True))
            code, rank = code + 1, rank + 1
        _put_int(table + _LIMITS + 8 * length, code)
        _put_int(table + _LIMITS + 8 * length + 4, rank - code)
        code <<= 1
    copy(known, definition, nbytes)
    _put_int(table + _STATE, _HAS_SINGLE)
    return True


@inline
def skipping_entries(table: int, worth_building: bool) -> int:
    """Returns the entries that ``skip_ac`` should use.

    Those that skip several symbols are built if ``worth_building``.
    """
    if _get_int(table + _STATE) != _HAS_SEVERAL:
        if not worth_building:
            return table + _SINGLE
        # What follows the first symbol is looked up among the results for fewer bits. Those for n bits start at 2**n.
        shorter = np.zeros(2 << _PEEK, np.int32)
        for known in range(1, _PEEK + 1):
            if known == _PEEK - 1:  # a symbol and its number take two bits at least
                continue
            for index in range(min(_get_int(table + _LIMITS + 8 * known), 1 << known)):  # a whole code lies in these
                first = _get_int(table + _SINGLE + 4 * (index << _PEEK - known)) & 0xFFFF
                span = 1 << max(known - (first & 0xFF), 0)
                both = first + shorter[np.uint64(span | index & span - 1)]
                is_last = (first >= ENDS << 8) | (both & 64 << 8 != 0)
                shorter[np.uint64((1 << known) + index)] = first if is_last else both
        for index in range(1 << _PEEK):
            entry = shorter[(1 << _PEEK) + index]
            _put_int(table + _SEVERAL + 4 * index, entry if entry else LONG)
        _put_int(table + _STATE, _HAS_SEVERAL)
    return table + _SEVERAL


@inline
def _long_entry(table: int, bits: int) -> int:
    """The entry of a code for which the table has ``LONG``, or ``_NO_CODE``."""
    for length in range(_PEEK, 17):
        code = _right(bits, 64 - length)
        if code < _get_int(table + _LIMITS + 8 * length):
            rank = code + _get_int(table + _LIMITS + 8 * length + 4)
            entry = int64(_get_int(part(table + _BY_RANK, _RANKS_BYTES) + 4 * rank))
            return _with_value(entry & 0xFFFF, entry >> 16, code, _left(bits, length) < 0)
    return _NO_CODE


@inline
def _peek(entries: int, bits: int) -> int:
    return int64(_get_int(part(entries, _ENTRIES_BYTES) + 4 * _right(bits, 64 - _PEEK)))


@inline
def peek_at(tables: int, first: int, bits: int) -> int:
    """The entry, or ``LONG``, from the table that starts ``first`` entries into ``tables``."""
    return int64(_get_int(tables + 4 * (first + _right(bits, 64 - _PEEK))))


@inline
def next_entry(table: int, bits: int) -> int:
    """Returns the entry of the one symbol that ``bits`` start with."""
    entry = _peek(table + _SINGLE, bits)
    return _long_entry(table, bits) if rarely(entry == LONG) else entry


@inline
def bits_at(data: int, position: int) -> int:
    """At least 57 bits, from that many bits into ``data``."""
    return _left(_big_endian(data + (position >> 3)), position & 7)


@inline
def refill(bits: int, count: int, at: int) -> tuple[int, int, int]:
    """Refills the reader to at least 56 bits. A symbol takes at most 31, so the next look-up need not wait for this."""
    return bits | _right(_big_endian(at), count), count | 56, at + (_right(count, 3) ^ 7)


@inline
def value_of(bits: int, entry: int) -> int:
    """The number after the code. Only its low 16 bits count."""
    return _right(bits, -entry) + (entry >> 16)


@inline
def read_dc(table: int, bits: int, count: int, at: int) -> tuple[int, bool, int, int, int]:
    """Reads a DC coefficient.

    Returns its difference from the last block's, whether its code was valid, and the reader.
    """
    entry = _peek(table + _SINGLE, bits)
    bits, count, at = refill(bits, count, at)
    if rarely(entry == LONG):
        entry = _long_entry(table, bits)
    return int64(int16(value_of(bits, entry))), entry != _NO_CODE, _left(bits, entry), count - (entry & 0xFF), at


@inline
def read_ac(table: int, block: int, bits: int, count: int, at: int) -> tuple[bool, int, int, int]:
    """Reads a block's AC coefficients into a block of zeros. Returns whether the block was whole, and the reader."""
    place = int64(0)
    while True:
        entry = _peek(table + _SINGLE, bits)
        bits, count, at = refill(bits, count, at)
        if rarely(entry == LONG):
            entry = _long_entry(table, bits)
        value = value_of(bits, entry)
        bits, count, place = _left(bits, entry), count - (entry & 0xFF), place + (entry >> 8 & 0xFF)
        if place >= 63:
            if place == 63:
                _put_short(block + 2 * ZIGZAG[63], value)
            return not place & 64, bits, count, at
        _put_short(block + 2 * ZIGZAG[np.uint64(place)], value)


@inline
def skip_ac(table: int, entries: int, bits: int, count: int, at: int) -> tuple[bool, int, int, int]:
    """Skips a block's AC coefficients. Returns whether the block was whole, and the reader."""
    place = int64(0)
    while place < 63:
        entry = _peek(entries, bits)
        bits, count, at = refill(bits, count, at)
        if place + (entry >> 8) & 64:  # a long code; or a full block, which has no symbol to end it
            entry = next_entry(table, bits)
        bits, count, place = _left(bits, entry), count - (entry & 0xFF), place + (entry >> 8 & 0xFF)
    return not place & 64, bits, count, at
