"""Decoding a patch from a file's record: only the segments that it touches, four at a time."""

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import aligned, clear, getter, keep, setter
from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.jpeg import huffman, strands
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.jpeg.header import ACROSS
from arraykit.kernels.cpu.jpeg.record import level_of, position_of
from arraykit.kernels.cpu.jpeg.scan import Patch, Scan, line_bytes, transform

# A strand reads a segment in pieces, which restart markers separate. Its own words:
(
    _ROW,  # of MCUs, or -1 if no segment was left for it
    _FIRST,  # the segment's first column
    _DONE,  # the MCUs of the segment before this piece
    _UNTIL,  # and up to the piece's end
    _SOURCE,  # where in the file the next piece starts
    _LIMIT,  # and where the segment ends
    _DATA_END,  # the position that the piece must not pass
    _LEVELS,  # the entry that has the DC levels before the piece
) = range(strands.OWN, strands.OWN + 64, 8)

_get, _get_short = getter("int64"), getter("int16")
_put, _put_short = setter("int64"), setter("int16")


@inline
def _add_levels(work: int, strand: int, blocks: np.ndarray) -> None:
    """Turns the DC differences of the piece that a strand has read into levels."""
    lumas = max(len(blocks) - 2, 1)
    for c in range(len(blocks) - lumas + 1):
        block, count, level = lumas + c - 1 if c else 0, 1 if c else lumas, level_of(_get(strand + _LEVELS), c)
        for first in range(_get(strand + _DONE) * len(blocks), _get(strand + _UNTIL) * len(blocks), len(blocks)):
            for each in range(first + block, first + block + count):
                at = strands.coefficient_at(work, strand, 64 * each)
                level += _get_short(at)
                _put_short(at, level)


@inline
def _take_segment(strand: int, scan: Scan, entries: int, row: int, first: int) -> int:
    """Gives a strand a segment to read. Returns how many bits of its first byte belong to the segment before."""
    at = entries + 8 * (row * scan.grid.per_row + first // scan.grid.step)
    source = scan.start + (position_of(_get(at)) >> 3)
    _put(strand + _ROW, row)
    _put(strand + _FIRST, first)
    _put(strand + _UNTIL, 0)
    _put(strand + _LEVELS, _get(at))
    _put(strand + _SOURCE, source)
    _put(strand + _LIMIT, min(scan.start + (position_of(_get(at + 8)) + 7 >> 3), source + strands.MOST_SOURCE))
    return position_of(_get(at)) & 7


@inline
def _start_piece(strand: int, scan: Scan, stop_column: int, per_mcu: int, spent: int) -> None:
    first, done, data = _get(strand + _FIRST), _get(strand + _UNTIL), strands.data_of(strand)
    until = min(scan.grid.step, stop_column - first)
    if scan.interval:
        before = _get(strand + _ROW) * scan.grid.columns + first + done
        until = min(until, done + scan.interval - before % scan.interval)
    source, data_end = huffman.unstuff(_get(strand + _SOURCE), _get(strand + _LIMIT), scan.end, data)
    _put(strand + _DONE, done)
    _put(strand + _UNTIL, until)
    _put(strand + _SOURCE, source + 2)
    _put(strand + _DATA_END, 8 * (data_end - data))
    strands.start(strand, spent, done * per_mcu, until * per_mcu)


@inline
def decode_segments(
    scan: Scan, blocks: np.ndarray, components: np.ndarray, quantizers: np.ndarray, patch: Patch, tables: int,
    entries: int,
) -> bool:  # fmt: skip
    """Decodes a patch. ``entries`` are those of a record that ``fits``, and ``tables`` holds the tables of ``blocks``.

    Returns False if libjpeg-turbo might overflow on the coefficients, or if the record is plainly another file's.
    """
    step, pitch = scan.grid.step, line_bytes(scan.grid.step, components[0, ACROSS])
    buffer = np.empty(64 + strands.WORK_BYTES, np.uint8)
    work = part(aligned(buffer), strands.WORK_BYTES)
    strands.draw_maps(work, blocks, tables, pitch)
    leftmost = patch.first_column // step * step
    row, first = patch.first_row, leftmost  # of the next segment to be taken
    started = busy = int64(0)
    while busy or row < patch.stop_row:
        if started < strands.STRANDS:
            strand, started = strands.strand_at(work, started), started + 1
            clear(strands.lines_of(strand), strands.LINES_BYTES)
            _put(strand + _ROW, -1)
        else:
            strand = strands.run(work, tables)
        if _get(strand + _ROW) >= 0:
            if _get(strand + strands.POSITION) > _get(strand + _DATA_END):
                return False
            _add_levels(work, strand, blocks)
            _put(strand + _LEVELS, 0)
            origin, lines = _get(strand + _FIRST), strands.lines_of(strand)
            stop = origin + _get(strand + _UNTIL)
            if stop == min(origin + step, patch.stop_column):
                own_row = _get(strand + _ROW)
                if not transform(patch, own_row, origin, stop, lines, pitch, components, scan.planes, quantizers):
                    return False
                _put(strand + _ROW, -1)
                busy -= 1
        spent = int64(0)
        if _get(strand + _ROW) < 0:
            if row == patch.stop_row:
                strands.park(strand)
                continue
            spent, busy = _take_segment(strand, scan, entries, row, first), busy + 1
            row, first = (row, first + step) if first + step < patch.stop_column else (row + 1, leftmost)
        _start_piece(strand, scan, patch.stop_column, len(blocks), spent)
    keep(buffer)
    return True
