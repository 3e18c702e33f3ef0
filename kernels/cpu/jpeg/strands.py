"""Reading four stretches of a scan at once, a symbol of each in turn.

Read alone, a stretch keeps a core waiting: each look-up needs the one before, and the end of each block is a branch
that cannot be predicted. Four *strands* overlap their waits, and here the end of a block is arithmetic.

A strand is a bit ``position`` in its unstuffed data, and the ``place`` of the last coefficient that it has read,
counted from -1 through up to ``SEGMENT_BLOCKS`` blocks of 64. Two maps say for each place which Huffman table comes
next, and where in the strand's lines the coefficient goes. The DC place gets the difference that the file stores.

Whatever the data is, a strand takes at most ``_REACH`` bytes to reach its stop, and writes only where the map says.
"""

import numpy as np
from llvmlite import ir
from numba import int64
from numba.core import types

from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.jpeg import huffman
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.jpeg.record import SEGMENT_BLOCKS
from arraykit.kernels.cpu.jpeg.samples import PAIR_BYTES
from arraykit.kernels.cpu.jpeg.scan import AC, DC, LINE, PER_MCU, PLACE, place_of
from arraykit.kernels.cpu.vectors import define

STRANDS = 4

_PLACES = 64 * SEGMENT_BLOCKS
_REACH = 4 * _PLACES + 8

MOST_SOURCE = 2 * _REACH
"""The bytes of a segment in the file, were each of them stuffed. A strand's data has room to unstuff as many."""

# A strand is these words, then the caller's own, then its lines of coefficients, then its data.
POSITION, _PLACE, _STOP, OWN = range(0, 32, 8)
_LINES = 128
LINES_BYTES = 3 * 12 * PAIR_BYTES  # as 4:2:2 needs, which needs the most
_DATA = _LINES + LINES_BYTES
_DATA_BYTES = MOST_SOURCE + 48 + huffman.OVERRUN
_STRAND_BYTES = _DATA + _DATA_BYTES + 63 & -64

# The workspace is one buffer, so that one register reaches all of it: the two maps of uint16, then the strands.
_MAP_BYTES = 2 * _PLACES + 64  # with a place for parked strands
_TABLE_MAP, _TARGET_MAP, _FIRST_STRAND = 0, _MAP_BYTES, 2 * _MAP_BYTES
WORK_BYTES = _FIRST_STRAND + STRANDS * _STRAND_BYTES

_EACH_OF_FOUR = 0x0001_0001_0001_0001
_OFFSETS = (2 * huffman.ZIGZAG.astype(np.uint16)).view(np.int64)  # of a block's coefficients, four to a word

_get, _get_short = getter("int64"), getter("uint16")
_put, _put_short = setter("int64"), setter("uint16")


def _select(builder: ir.IRBuilder, flag: ir.Value, chosen: ir.Value, other: ir.Value) -> ir.Value:
    result = builder.select(flag, chosen, other)
    result.set_metadata("unpredictable", builder.module.add_metadata([]))
    return result


_either = define(types.int64(types.boolean, types.int64, types.int64), _select)
"""``chosen if flag else other``, which the compiler must not turn into a branch."""


@inline
def strand_at(work: int, number: int) -> int:
    return work + _FIRST_STRAND + number * _STRAND_BYTES


@inline
def lines_of(strand: int) -> int:
    return part(strand + _LINES, LINES_BYTES)


@inline
def data_of(strand: int) -> int:
    return part(strand + _DATA, _DATA_BYTES)


@inline
def coefficient_at(work: int, strand: int, place: int) -> int:
    return lines_of(strand) + int64(_get_short(part(work + _TARGET_MAP, _MAP_BYTES) + 2 * place))


@inline
def draw_maps(work: int, blocks: np.ndarray, tables: int, pitch: int) -> None:
    """For the MCUs of ``list_blocks``, whose tables lie in ``tables``, and for lines of ``pitch`` bytes."""
    for block in range(SEGMENT_BLOCKS):
        column, own = divmod(block, len(blocks))
        first = place_of(blocks[own, LINE], column * blocks[own, PER_MCU] + blocks[own, PLACE], pitch)
        ac = blocks[own, AC] - tables >> 2 & 0xFFFF  # in entries
        for four in range(16):
            _put(work + _TARGET_MAP + 128 * block + 8 * four, _OFFSETS[four] + first * _EACH_OF_FOUR)
            _put(work + _TABLE_MAP + 128 * block + 8 * four, ac * _EACH_OF_FOUR)
        _put_short(work + _TABLE_MAP + 128 * block, blocks[own, DC] - tables >> 2)
    _put_short(work + _TABLE_MAP + 2 * _PLACES + 2, huffman.NOTHING >> 2)
    _put_short(work + _TARGET_MAP + 2 * _PLACES, 0)


@inline
def start(strand: int, position: int, first_block: int, stop_block: int) -> None:
    """Sets a strand to read at least one block."""
    _put(strand + POSITION, position)
    _put(strand + _PLACE, 64 * first_block - 1)
    _put(strand + _STOP, 64 * stop_block - 1)


@inline
def park(strand: int) -> None:
    """Makes an idle strand take turns without advancing.

    It must never interrupt the others, or they might get no turn.
    """
    _put(data_of(strand), 0)
    _put(strand + POSITION, 0)
    _put(strand + _PLACE, _PLACES)
    _put(strand + _STOP, _PLACES + 1)


@inline
def _turn(work: int, tables: int, strand: int, position: int, place: int) -> tuple[bool, int, int]:
    """Reads one symbol, and returns whether it could, with the new position and place.

    It cannot read a strand's last symbol, or one with a long code. The end of a block stores a zero at place 63.
    """
    bits = huffman.bits_at(data_of(strand), position)
    entry = huffman.peek_at(tables, int64(_get_short(part(work + _TABLE_MAP, _MAP_BYTES) + 2 * place + 2)), bits)
    following = _either(entry & huffman.ENDS << 8 != 0, place + 1 | 63, place + (entry >> 8 & 0xFF))
    if huffman.rarely(entry == huffman.LONG) or huffman.rarely(following >= _get(strand + _STOP)):
        return False, position, place
    _put_short(coefficient_at(work, strand, following), huffman.value_of(bits, entry))
    return True, position + (entry & 0xFF), following


@inline
def _take_turns(work: int, tables: int) -> int:
    """Gives the strands turns, and returns the first whose next symbol ``_turn`` cannot read.

    The loop does nothing else, to spare registers.
    """
    a = strand_at(work, int64(0))
    b, c, d = a + _STRAND_BYTES, a + 2 * _STRAND_BYTES, a + 3 * _STRAND_BYTES
    at_a, at_b, at_c, at_d = _get(a + POSITION), _get(b + POSITION), _get(c + POSITION), _get(d + POSITION)
    in_a, in_b, in_c, in_d = _get(a + _PLACE), _get(b + _PLACE), _get(c + _PLACE), _get(d + _PLACE)
    while True:
        goes_on, at_a, in_a = _turn(work, tables, a, at_a, in_a)
        if not goes_on:
            stuck = 0
            break
        goes_on, at_b, in_b = _turn(work, tables, b, at_b, in_b)
        if not goes_on:
            stuck = 1
            break
        goes_on, at_c, in_c = _turn(work, tables, c, at_c, in_c)
        if not goes_on:
            stuck = 2
            break
        goes_on, at_d, in_d = _turn(work, tables, d, at_d, in_d)
        if not goes_on:
            stuck = 3
            break
    for strand, position, place in ((a, at_a, in_a), (b, at_b, in_b), (c, at_c, in_c), (d, at_d, in_d)):
        _put(strand + POSITION, position)
        _put(strand + _PLACE, place)
    return strand_at(work, stuck)


@inline
def run(work: int, tables: int) -> int:
    """Returns the first strand that reaches its stop, which must then be started or parked. One must be running."""
    while True:
        strand = _take_turns(work, tables)
        position, place = _get(strand + POSITION), _get(strand + _PLACE)
        bits = huffman.bits_at(data_of(strand), position)
        entry = huffman.next_entry(tables + 4 * int64(_get_short(work + _TABLE_MAP + 2 * place + 2)), bits)
        place = min(place + (entry >> 8 & 0xFF), place + 1 | 63)
        _put_short(coefficient_at(work, strand, place), huffman.value_of(bits, entry))
        _put(strand + POSITION, position + (entry & 0xFF))
        _put(strand + _PLACE, place)
        if place >= _get(strand + _STOP):
            return strand
