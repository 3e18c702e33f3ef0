"""Decoding a scan from its start. That needs no record of the restart index, and can make one on the way.

An MCU, or minimum coded unit, is the blocks of all components for one small part of the image.
"""

from typing import NamedTuple

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import aligned, clear, keep, setter
from arraykit.kernels.cpu.compile import Kernel, inline
from arraykit.kernels.cpu.jpeg import huffman
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.jpeg.header import AC_TABLE, ACROSS, DC_TABLE, DOWN, QUANTIZER
from arraykit.kernels.cpu.jpeg.record import McuGrid, entry_of, level_of
from arraykit.kernels.cpu.jpeg.samples import PAIR_BYTES, transform_pair

MANY_BYTES = 6_000  # of data, from which a table that skips several symbols repays its building
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9
_NEVER = 1 << 62

# The columns of `list_blocks`: a block's component; its line of coefficients, how many blocks an MCU has in that line,
# and which of them it is; its two tables, and the entries with which to skip it.
COMPONENT, LINE, PER_MCU, PLACE, DC, AC, SKIPPING = range(7)

_put, _put_short = setter("int64"), setter("int16")


class Scan(NamedTuple):
    """Where a file's entropy-coded data is, and how it is divided."""

    start: int  # the address of its data
    end: int  # of the file
    planes: int  # the number of components
    interval: int  # the MCUs between restart markers, or 0
    grid: McuGrid


class Patch(NamedTuple):
    """The MCUs that are decoded, and the planes of samples that they go to."""

    first_row: int
    stop_row: int
    first_column: int
    stop_column: int
    luma: int
    luma_pitch: int
    chroma: int
    chroma_pitch: int
    chroma_plane: int


@inline
def _ends_well(source: int, end: int) -> bool:
    """Whether only data and restart markers lie before the image's end. libjpeg may fail at any other marker."""
    while True:
        marker, source = huffman.next_marker(source, end)
        if marker & ~7 != _FIRST_RESTART:
            return marker == _END_OF_IMAGE


@inline
def line_bytes(columns: int, across: int) -> int:
    """Returns the bytes of one line of coefficients for ``columns`` MCUs.

    Each row of luma blocks has a line, and each colour.
    """
    return (columns * across + 1) // 2 * PAIR_BYTES


@inline
def place_of(line: int, block: int, pitch: int) -> int:
    """The offset of a block's coefficients, given the bytes of a line."""
    return line * pitch + (block >> 1) * PAIR_BYTES + (block & 1) * 16


@inline
def transform(
    patch: Patch, row: int, origin: int, stop: int, coefficients: int, pitch: int, components: np.ndarray, planes: int,
    quantizers: np.ndarray,
) -> bool:  # fmt: skip
    """From the coefficients of a row's MCUs ``origin`` to ``stop``, which it leaves zero, to the patch's samples.

    Returns False if libjpeg-turbo might overflow on them.
    """
    down, done, first = components[0, DOWN], row - patch.first_row, max(origin, patch.first_column)
    for line in range(down + planes - 1):
        c = max(line - down + 1, 0)
        target, target_pitch = patch.luma + (done * down + line) * 8 * patch.luma_pitch, patch.luma_pitch
        if c:
            target_pitch = patch.chroma_pitch
            target = patch.chroma + (c - 1) * patch.chroma_plane + done * 8 * target_pitch
        target += 8 * (first - patch.first_column) * components[c, ACROSS]
        quantizer = int64(quantizers.ctypes.data) + components[c, QUANTIZER] * PAIR_BYTES
        unwanted = line_bytes(first - origin, components[c, ACROSS])
        clear(coefficients + line * pitch, unwanted)
        for pair in range(((stop - first) * components[c, ACROSS] + 1) // 2):
            stored = coefficients + line * pitch + unwanted + pair * PAIR_BYTES
            if not transform_pair(target + 16 * pair, target_pitch, stored, quantizer):
                return False
    return True


@inline
def list_blocks(components: np.ndarray, planes: int, skips_many: bool) -> np.ndarray:
    """A row for each block of an MCU. Its line and its place there hold only for the usual samplings."""
    across, down = components[0, ACROSS], components[0, DOWN]
    chromas = components[planes - 1, ACROSS] * components[planes - 1, DOWN]
    blocks = np.empty((across * down + (planes - 1) * chromas, 7), np.int64)
    for block in range(len(blocks)):
        c = max((block - across * down) // chromas + 1, 0)
        blocks[block, COMPONENT] = c
        blocks[block, LINE] = down + c - 1 if c else block // across
        blocks[block, PER_MCU] = components[c, ACROSS]
        blocks[block, PLACE] = 0 if c else block % across
        blocks[block, DC] = components[c, DC_TABLE]
        blocks[block, AC] = components[c, AC_TABLE]
        blocks[block, SKIPPING] = huffman.skipping_entries(components[c, AC_TABLE], skips_many)
    return blocks


def scanner(decodes: bool) -> Kernel:
    """Returns the function that goes through a scan.

    Without ``decodes`` it has no code for pixels, and needs an empty patch.
    """

    @inline
    def go_through(
        scan: Scan, blocks: np.ndarray, components: np.ndarray, quantizers: np.ndarray, patch: Patch, notes: int
    ) -> bool:
        """Decodes the patch. Unless ``notes`` is 0, it reads the whole scan, and writes a record's entries there.

        Returns False if the scan is damaged in a way that libjpeg might take otherwise than this code, or if notes are
        asked of a file that can have no record.
        """
        source, end, grid = scan.start, scan.end, scan.grid
        pitch = line_bytes(patch.stop_column - patch.first_column, components[0, ACROSS])
        scratch = np.empty(64 + 4 * pitch + end - source + huffman.OVERRUN, np.uint8)
        coefficients = part(aligned(scratch), 4 * pitch)
        data = part(aligned(scratch) + 4 * pitch, end - source + huffman.OVERRUN)
        clear(coefficients, 4 * pitch)
        levels = np.empty(3, np.int64)  # each component's last DC
        bits = held = left = restarts = int64(0)
        at = data_end = counted = data
        shift = int64(0)  # the bytes of the scan before `data`, and the stuffed zeros from there to `counted`
        idle = False
        for row in range(grid.rows if notes else patch.stop_row):
            noted = 0 if notes else _NEVER  # the column of the next note
            for column in range(grid.columns):
                if left == 0:
                    if restarts:
                        marker, after = huffman.next_marker(source, end)
                        if marker != _FIRST_RESTART + (restarts - 1 & 7):
                            return False
                        if notes and (after != source + 2 or at - (held >> 3) != data_end):
                            return False
                        source = after
                    left, restarts = scan.interval if scan.interval else _NEVER, restarts + 1
                    idle = not notes and (row - patch.first_row) * grid.columns + column + left <= patch.first_column
                    if not idle:
                        counted, shift = data, source - scan.start
                        source, data_end = huffman.unstuff(source, end, end, data)
                        bits, held, at = huffman.refill(int64(0), int64(0), data)
                        levels[0] = levels[1] = levels[2] = 0
                left -= 1
                if idle:
                    continue
                if column == noted:
                    used = 8 * (at - data) - held
                    shift += huffman.count_stuffed(counted, data + (used >> 3))
                    counted, entry = data + (used >> 3), entry_of(8 * shift + used, levels)
                    for component in range(3):
                        if level_of(entry, component) != levels[component]:
                            return False
                    _put(notes, entry)
                    notes, noted = notes + 8, noted + grid.step
                inside = patch.first_row <= row < patch.stop_row and patch.first_column <= column < patch.stop_column
                for block in range(np.uint64(len(blocks))):
                    c, ac = np.uint64(blocks[block, COMPONENT]), blocks[block, AC]
                    change, has_dc, bits, held, at = huffman.read_dc(blocks[block, DC], bits, held, at)
                    levels[c] += change
                    if decodes and inside:
                        place = (column - patch.first_column) * blocks[block, PER_MCU] + blocks[block, PLACE]
                        target = coefficients + place_of(blocks[block, LINE], place, pitch)
                        _put_short(target, levels[c])
                        has_ac, bits, held, at = huffman.read_ac(ac, target, bits, held, at)
                    else:
                        has_ac, bits, held, at = huffman.skip_ac(ac, blocks[block, SKIPPING], bits, held, at)
                    if not (has_dc & has_ac) or at - (held >> 3) > data_end:
                        return False
            if decodes and patch.first_row <= row < patch.stop_row:
                first, stop = patch.first_column, patch.stop_column
                if not transform(patch, row, first, stop, coefficients, pitch, components, scan.planes, quantizers):
                    return False
        if notes:
            used = 8 * (at - data) - held
            _put(notes, 8 * (shift + huffman.count_stuffed(counted, data + (used >> 3))) + used)
        keep(scratch)
        return _ends_well(source, end)

    return go_through
