"""Parsing the marker segments before a JPEG's scan. No length or index in them is trusted."""

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import getter
from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.jpeg.huffman import TABLE_BYTES, ZIGZAG, define_table

TABLES_BYTES = 6 * TABLE_BYTES
"""A DC table and an AC table for each component."""

# The columns of the table of components. A table is the address of its definition, until `define_tables` builds it.
NAME, ACROSS, DOWN, QUANTIZER, DC_TABLE, AC_TABLE = range(6)

_BASELINE, _EXTENDED, _HUFFMAN, _SCAN, _QUANTIZERS, _RESTARTS = 0xC0, 0xC1, 0xC4, 0xDA, 0xDB, 0xDD
_APPLICATION, _ADOBE, _COMMENT = 0xE0, 0xEE, 0xFE
_START_OF_IMAGE = 0xFFD8
_MAX_SIDE, _MAX_BLOCKS = 65_500, 10  # libjpeg refuses more

_get_byte = getter("uint8")
_RED = ord("R")


@inline
def _byte(at: int) -> int:
    return int64(_get_byte(at))


@inline
def _short(at: int) -> int:
    return _byte(at) << 8 | _byte(at + 1)


@inline
def _read_quantizers(at: int, end: int, quantizers: np.ndarray) -> int:
    """Reads quantization tables, and returns a bit for each that is defined, or -1 to decline the file.

    Tables of 16 bits are declined, since they can overflow in libjpeg-turbo.
    """
    defined = 0
    while at < end:
        number = _byte(at)
        if number > 3 or at + 65 > end:
            return -1
        for i in range(64):
            quantizers[number, ZIGZAG[i]] = quantizers[number, ZIGZAG[i] + 8] = _byte(at + 1 + i)
        defined, at = defined | 1 << number, at + 65
    return defined


@inline
def _definition_bytes(at: int) -> int:
    """Returns the size of a Huffman table's definition: 16 counts, and as many symbols as they add up to."""
    nbytes = int64(16)
    for i in range(16):
        nbytes += _byte(at + i)
    return nbytes


@inline
def _read_tables(at: int, end: int, tables: np.ndarray) -> int:
    """Notes where Huffman tables are defined, and returns a bit for each, or -1 to decline the file."""
    defined = 0
    while at < end:
        if at + 17 > end or _byte(at) & 0xEC:
            return -1
        number, nbytes = _byte(at) >> 2 | _byte(at) & 3, _definition_bytes(at + 1)
        if nbytes > 16 + 256 or at + 1 + nbytes > end:
            return -1
        tables[number] = at + 1
        defined, at = defined | 1 << number, at + 1 + nbytes
    return defined


@inline
def _colours_fit(components: np.ndarray) -> bool:
    """Whether both colours are sampled alike, each sample for whole pixels, and libjpeg takes so many blocks an MCU."""
    for axis in (ACROSS, DOWN):
        if components[1, axis] != components[2, axis] or components[0, axis] % components[1, axis]:
            return False
    return components[0, ACROSS] * components[0, DOWN] + 2 * components[1, ACROSS] * components[1, DOWN] <= _MAX_BLOCKS


@inline
def is_usual_sampling(components: np.ndarray, count: int) -> bool:
    """Returns whether the image is grey, 4:4:4, 4:2:2, 4:4:0 or 4:2:0, with one block of each colour to an MCU.

    Only the GPU's kernels decode the other samplings.
    """
    is_halved_at_most = components[0, ACROSS] <= 2 and components[0, DOWN] <= 2
    return count == 1 or (is_halved_at_most and components[1, ACROSS] == components[1, DOWN] == 1)


@inline
def _read_frame(at: int, end: int, components: np.ndarray) -> int:
    """Returns the number of components, or -1 unless it is grey, or YCbCr whose colours fit its luma."""
    count = _byte(at + 5) if at + 6 <= end else 0
    if (count != 1 and count != 3) or at + 6 + 3 * count != end or _byte(at) != 8:
        return -1
    for i in range(count):
        name, sampling, quantizer = _byte(at + 6 + 3 * i), _byte(at + 7 + 3 * i), _byte(at + 8 + 3 * i)
        across, down = sampling >> 4, sampling & 15
        if not (1 <= across <= 4 and 1 <= down <= 4) or quantizer > 3 or name == _RED:
            return -1
        components[i, NAME], components[i, QUANTIZER] = name, quantizer
        components[i, ACROSS], components[i, DOWN] = (across, down) if count == 3 else (1, 1)
    return count if count == 1 or _colours_fit(components) else -1


@inline
def _read_scan(at: int, end: int, components: np.ndarray, count: int, tables: np.ndarray, defined: int) -> bool:
    """Returns whether the scan has all coefficients of every component, and names only tables that are ``defined``.

    That has a bit for each Huffman table, and from bit 8 on one for each quantization table.
    """
    if count == 0 or at + 4 + 2 * count != end or _byte(at) != count or _short(end - 3) != 63 or _byte(end - 1):
        return False
    for i in range(count):
        numbers = _byte(at + 2 + 2 * i)
        dc, ac = numbers >> 4, 4 + (numbers & 15)
        needed = 1 << dc | 1 << ac | 256 << components[i, QUANTIZER]
        if _byte(at + 1 + 2 * i) != components[i, NAME] or numbers & 0xCC or defined & needed != needed:
            return False
        components[i, DC_TABLE], components[i, AC_TABLE] = tables[dc], tables[ac]
    return True


@inline
def read_header(at: int, end: int, components: np.ndarray, quantizers: np.ndarray) -> tuple[int, ...]:
    """Parses a file's header into ``components`` and ``quantizers``.

    Returns the address of the scan's data, which is 0 to decline the file, and then the height, the width, the number
    of components and the restart interval.
    """
    if at + 2 > end or _short(at) != _START_OF_IMAGE:
        return 0, 0, 0, 0, 0
    at += 2
    tables = np.empty(8, np.int64)  # where each is defined: four for DC, then four for AC
    height = width = count = interval = defined = int64(0)
    while at + 4 <= end and _byte(at) == 0xFF and defined >= 0:
        marker, start, at = _byte(at + 1), at + 4, at + 2 + _short(at + 2)
        if not start <= at <= end:
            break
        if marker == _SCAN:
            is_usual = _read_scan(start, at, components, count, tables, defined)
            return at if is_usual else 0, height, width, count, interval
        if marker == _QUANTIZERS:
            defined |= _read_quantizers(start, at, quantizers) << 8
        elif marker == _HUFFMAN:
            defined |= _read_tables(start, at, tables)
        elif _BASELINE <= marker <= _EXTENDED and count == 0:
            count = _read_frame(start, at, components)
            if count < 0:
                break
            height, width = _short(start + 1), _short(start + 3)
            if max(height, width) > _MAX_SIDE:
                break
        elif marker == _RESTARTS and at - start == 2:
            interval = _short(start)
        elif (marker == _ADOBE and at - start >= 12 and _byte(start + 11) != 1) or (
            marker & 0xF0 != _APPLICATION and marker != _COMMENT
        ):  # not YCbCr
            break
    return 0, 0, 0, 0, 0


@inline
def define_tables(components: np.ndarray, count: int, tables: int) -> bool:
    """Builds the Huffman tables that ``read_header`` found, and puts them in the place of their definitions.

    ``tables`` has ``TABLES_BYTES``, of zeros or from an earlier call. Returns False if one is no Huffman code.
    """
    for column in range(DC_TABLE, AC_TABLE + 1):
        definition = table = int64(0)
        for c in range(count):
            if components[c, column] != definition:  # both colours usually have the same
                definition = components[c, column]
                table = part(tables + (2 * c + column - DC_TABLE) * TABLE_BYTES, TABLE_BYTES)
                if not define_table(table, definition, _definition_bytes(definition), column == AC_TABLE):
                    return False
            components[c, column] = table
    return True
