"""Going through a scan, MCU by MCU. An MCU is the blocks of all components for one patch of the image."""

from typing import NamedTuple

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import Kernel, inline
from arraykit.kernels.cpu.jpeg import huffman
from arraykit.kernels.cpu.jpeg.header import AC_TABLE, ACROSS, DC_TABLE, DOWN, QUANTIZER
from arraykit.kernels.cpu.jpeg.record import Layout, entry_of, level_of, position_of
from arraykit.kernels.cpu.jpeg.samples import PAIR_BYTES, transform_pair

_MANY_BYTES = 12_000  # of data, from which a table that skips several symbols repays its building
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9
_NEVER = 1 << 62

_get = getter("int64")
_put, _put_short = map(setter, ("int64", "int16"))


class Scan(NamedTuple):
    start: int  # the address of its data
    end: int  # of the file
    planes: int  # the number of components
    interval: int  # the MCUs between restart markers, or 0
    grid: Layout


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
    coefficients: int  # room for a row of these MCUs, in zeros


@inline
def _ends_well(source: int, end: int) -> bool:
    """Whether only data and restart markers lie before the image's end. libjpeg may fail at any other marker."""
    while True:
        marker, source = huffman.next_marker(source, end)
        if marker & ~7 != _FIRST_RESTART:
            return marker == _END_OF_IMAGE


@inline
def _transform_row(patch: Patch, row: int, components: np.ndarray, planes: int, quantizers: np.ndarray) -> bool:
    """From the coefficients of a row of MCUs to its samples. False if libjpeg-turbo might overflow on them."""
    down, wanted, done = components[0, DOWN], patch.stop_column - patch.first_column, row - patch.first_row
    row_bytes = (wanted * components[0, ACROSS] + 1) // 2 * PAIR_BYTES
    for line in range(down + planes - 1):
        c = max(line - down + 1, 0)
        target, pitch = patch.luma + (done * down + line) * 8 * patch.luma_pitch, patch.luma_pitch
        if c:
            pitch = patch.chroma_pitch
            target = patch.chroma + (c - 1) * patch.chroma_plane + done * 8 * pitch
        quantizer = int64(quantizers.ctypes.data) + components[c, QUANTIZER] * PAIR_BYTES
        for pair in range((wanted * components[c, ACROSS] + 1) // 2):
            stored = patch.coefficients + line * row_bytes + pair * PAIR_BYTES
            if not transform_pair(target + 16 * pair, pitch, stored, quantizer):
                return False
    return True


def scanner(decodes: bool) -> Kernel:
    """Without ``decodes`` the patch must be empty, and the code for pixels is left out."""

    @inline
    def go_through(
        scan: Scan, components: np.ndarray, quantizers: np.ndarray, patch: Patch, data: int, known: int, notes: int
    ) -> bool:
        """Decodes the patch. ``data`` has room for the scan and ``huffman.OVERRUN``.

        With ``known``, the entries of a record that ``fits``, it reads only the segments that the patch touches. With
        ``notes`` it reads the whole scan, and writes the entries there. Returns False if the scan is damaged in a way
        that libjpeg might take otherwise than this code, or if notes are asked of a file that can have no record.
        """
        across, down, grid = components[0, ACROSS], components[0, DOWN], scan.grid
        source, limit = scan.start, scan.end
        row_bytes = ((patch.stop_column - patch.first_column) * across + 1) // 2 * PAIR_BYTES
        skips_many = not known and limit - source > _MANY_BYTES
        # For each block of an MCU: its component, its row of coefficients, its place in that, and its tables.
        blocks = np.empty((across * down + scan.planes - 1, 7), np.int64)
        for block in range(len(blocks)):
            c = max(block - across * down + 1, 0)
            line, step, place = (down + c - 1, 1, 0) if c else (block // across, across, block % across)
            dc, ac = components[c, DC_TABLE], components[c, AC_TABLE]
            skipping = huffman.skipping_entries(ac, skips_many)
            for i, value in enumerate((c, patch.coefficients + line * row_bytes, step, place, dc, ac, skipping)):
                blocks[block, i] = value
        levels = np.empty(3, np.int64)  # each component's last DC
        bits = held = left = restarts = int64(0)
        at = data_end = counted = data
        shift = int64(0)  # the bytes of the scan before `data`, and the stuffed zeros from there to `counted`
        idle = False
        first = patch.first_column // grid.step * grid.step if known else 0
        for row in range(patch.first_row if known else 0, grid.rows if notes else patch.stop_row):
            if known:
                entries, done = known + 8 * row * grid.per_row, row * grid.columns + first
                entry = _get(entries + 8 * (first // grid.step))
                last = position_of(_get(entries + 8 * ((patch.stop_column - 1) // grid.step + 1)))
                limit = min(scan.start + (last >> 3) + 2, scan.end)
                source, data_end = huffman.unstuff(scan.start + (position_of(entry) >> 3), limit, data)
                bits, held, at = huffman.refill(int64(0), int64(0), data)
                bits, held = bits << (entry & 7), held - (entry & 7)
                for component in range(3):
                    levels[component] = level_of(entry, component)
                left = scan.interval - done % scan.interval if scan.interval else _NEVER
                restarts = done // scan.interval + 1 if scan.interval else 1
            noted = 0 if notes else _NEVER  # the column of the next note
            for column in range(first, patch.stop_column if known else grid.columns):
                if left == 0:
                    if restarts:
                        marker, after = huffman.next_marker(source, limit)
                        if marker != _FIRST_RESTART + (restarts - 1 & 7):
                            return False
                        if notes and (after != source + 2 or at - (held >> 3) != data_end):
                            return False
                        source = after
                    left, restarts = scan.interval if scan.interval else _NEVER, restarts + 1
                    idle = not notes and (row - patch.first_row) * grid.columns + column + left <= patch.first_column
                    if not idle:
                        counted, shift = data, source - scan.start
                        source, data_end = huffman.unstuff(source, limit, data)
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
                    c, ac = np.uint64(blocks[block, 0]), blocks[block, 5]
                    change, has_dc, bits, held, at = huffman.read_dc(blocks[block, 4], bits, held, at)
                    levels[c] += change
                    if decodes and inside:
                        place = (column - patch.first_column) * blocks[block, 2] + blocks[block, 3]
                        target = blocks[block, 1] + (place >> 1) * PAIR_BYTES + (place & 1) * 16
                        _put_short(target, levels[c])
                        has_ac, bits, held, at = huffman.read_ac(ac, target, bits, held, at)
                    else:
                        has_ac, bits, held, at = huffman.skip_ac(ac, blocks[block, 6], bits, held, at)
                    if not (has_dc & has_ac) or at - (held >> 3) > data_end:
                        return False
            if decodes and patch.first_row <= row < patch.stop_row:  # noqa: SIM102  (Numba drops only a whole branch)
                if not _transform_row(patch, row, components, scan.planes, quantizers):
                    return False
        if notes:
            used = 8 * (at - data) - held
            _put(notes, 8 * (shift + huffman.count_stuffed(counted, data + (used >> 3))) + used)
        return known != 0 or _ends_well(source, limit)

    return go_through
