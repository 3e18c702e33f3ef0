"""A file's record in the restart index: where each segment of its scan starts, so that decoding can start there.

A segment is about 48 blocks, of consecutive MCUs in one row. A record is little-endian int64 words:

====================  ====================================================================================
2 words               the key, which is the ``fingerprint`` of all the file's bytes
1 word                the record's size in bytes
a word each segment   its entry, row by row
1 word                an entry for the end of the scan's data
2 words               a checksum of all the above, and the size again
====================  ====================================================================================

The low 28 bits of an entry count the bits from the scan's start, in the file's own bytes with their stuffed zeros. It
never points at such a zero, and it points past a restart marker that is due there. Three signed numbers of 12 bits
follow: the DC level of each component before the segment.

A file gets a record only if every code of its scan is valid, each restart marker directly follows its interval's data,
and the image's end marker follows the scan. A change to any of this needs a new ``VERSION``.
"""

from typing import Any, NamedTuple

import numpy as np

from arraykit.kernels.cpu.addresses import getter, setter
from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.jpeg.fingerprint import fingerprint

VERSION = 1

SIZE, ENTRIES = 16, 24
"""The offsets in a record of its size and of its first entry."""

TAIL_BYTES = 16
LEAST_BYTES = ENTRIES + 16 + TAIL_BYTES

_POSITION_BITS, _LEVEL_BITS = 28, 12
MAX_SCAN_BYTES = (1 << _POSITION_BITS - 3) - 1

SEGMENT_BLOCKS = 48

_get, _put = getter("int64"), setter("int64")


class McuGrid(NamedTuple):
    """How an image is cut into MCUs and segments."""

    rows: int
    columns: int
    step: int  # the MCUs of a segment. The last of a row may have fewer
    per_row: int  # the segments of a row


@inline
def layout(height: int, width: int, across: int, down: int, planes: int) -> McuGrid:
    """Returns an image's grid.

    ``across`` and ``down`` count the luma blocks of an MCU, and ``planes`` the components.
    """
    rows, columns = (height + 8 * down - 1) // (8 * down), (width + 8 * across - 1) // (8 * across)
    step = SEGMENT_BLOCKS // (across * down + planes - 1)
    return McuGrid(rows, columns, step, (columns + step - 1) // step)


@inline
def covering(first: int, count: int, side: int, blocks: int) -> tuple[int, int]:
    """The first MCU that those pixels need, and the one after the last, along an axis with ``blocks`` to an MCU.

    Subsampled colour may be blended with that of the next pixel, which may lie in another MCU.
    """
    return max(first - blocks + 1, 0) // (8 * blocks), (min(first + count + blocks - 1, side) - 1) // (8 * blocks) + 1


@inline
def record_bytes(grid: McuGrid) -> int:
    return ENTRIES + 8 * (grid.rows * grid.per_row + 1) + TAIL_BYTES


def room_for(heights: Any, widths: Any) -> Any:
    """Bytes enough for the record of an image of any sampling. Takes and gives integers, or arrays of them."""
    return (heights + 15 >> 4) * (widths + 127 >> 7) * 16 + LEAST_BYTES


@inline
def position_of(entry: int) -> int:
    return entry & (1 << _POSITION_BITS) - 1


@inline
def level_of(entry: int, component: int) -> int:
    return entry << (2 - component) * _LEVEL_BITS >> 64 - _LEVEL_BITS


@inline
def entry_of(position: int, levels: np.ndarray) -> int:
    """Packs a position and three DC levels. A level of over 12 bits is cut short, which ``level_of`` then reveals."""
    for component in range(3):
        position |= (levels[component] & (1 << _LEVEL_BITS) - 1) << _POSITION_BITS + component * _LEVEL_BITS
    return position


@inline
def name_record(record: int, file: int, file_bytes: int) -> None:
    """Writes the key of that file."""
    low, high = fingerprint(file, file_bytes)
    _put(record, low)
    _put(record + 8, high)


@inline
def checksum(record: int, nbytes: int) -> int:
    return fingerprint(record, nbytes - TAIL_BYTES)[0]


@inline
def seal(record: int, nbytes: int) -> None:
    """Completes a record that has its key and its entries."""
    _put(record + SIZE, nbytes)
    _put(record + nbytes - 16, checksum(record, nbytes))
    _put(record + nbytes - 8, nbytes)


@inline
def fits(record: int, nbytes: int, grid: McuGrid, scan_bytes: int) -> bool:
    """Returns whether the record has an entry for each segment, and their positions ascend within the scan."""
    if nbytes != record_bytes(grid):
        return False
    ascends = True
    for at in range(record + ENTRIES + 8, record + nbytes - TAIL_BYTES, 8):
        ascends &= position_of(_get(at - 8)) < position_of(_get(at))
    return ascends and position_of(_get(record + nbytes - TAIL_BYTES - 8)) <= 8 * scan_bytes
