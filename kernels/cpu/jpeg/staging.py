"""The host's part in decoding on the GPU: it copies the segments that a window needs, as they are, to be uploaded.

``kernels/jpeg.py`` describes what it writes. Whatever a record says, it reads only the file and writes only its room.
"""

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import clear, copy, getter, setter
from arraykit.kernels.cpu.calling import fetch_add
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.jpeg.header import AC_TABLE, ACROSS, DC_TABLE, DOWN, QUANTIZER, read_header
from arraykit.kernels.cpu.jpeg.huffman import ZIGZAG
from arraykit.kernels.cpu.jpeg.record import ENTRIES, covering, fits, layout, level_of, position_of
from arraykit.kernels.cpu.jpeg.samples import PAIR_BYTES
from arraykit.kernels.jpeg import (
    BLOCK_BYTES,
    DEFINITION_BYTES,
    IMAGE,
    QUANTIZERS_AT,
    SEGMENT_BYTES,
    SEGMENTS_AT,
    TILE_HEIGHT,
    TILE_WIDTH,
)

REQUEST = np.dtype(
    [
        ("window", np.int64, 4),  # the top, left, height and width that are wanted, of the image as it is stored
        ("target", np.int64),  # the offset of the upright result
        ("turn", np.int64, 3),  # whether the stored rows are reversed, and the columns, and whether they then swap
    ]
)
CURSORS = np.dtype(
    [
        ("data", np.int64),  # the offset of the free part of the staging memory; it may pass `room`
        ("planes", np.int64),  # the bytes of decoded blocks so far
        ("room", np.int64),  # the offset at which that free part ends
    ]
)
"""What the threads that stage one batch share."""

_REQUEST_BYTES, _IMAGE_BYTES = REQUEST.itemsize, IMAGE.itemsize
_SPARE = 2  # bytes copied after a row's last whole one: the byte in which it ends, and a stuffed zero

_get = getter("int64")
_put, _put_int, _put_byte = map(setter, ("int64", "int32", "uint8"))


def room_for(file_bytes: np.ndarray, record_bytes: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    """Returns the bytes needed to stage the fractions ``shares`` of some files.

    A fraction of 1 is enough for any window.
    """
    return SEGMENTS_AT + 16 + shares * (file_bytes + record_bytes // 8 * (SEGMENT_BYTES + _SPARE))


@inline
def _run(entries: int, parts: int, scan_bytes: int) -> tuple[int, int]:
    """Where the bytes of ``parts`` segments start in the scan, and how many they are."""
    start = position_of(_get(entries)) >> 3
    return start, min((position_of(_get(entries + 8 * parts)) >> 3) + _SPARE, scan_bytes) - start


@inline
def _stage_tables(data: int, components: np.ndarray, count: int, quantizers: np.ndarray, end: int) -> None:
    for c in range(count):
        for kind, definition in enumerate((components[c, DC_TABLE], components[c, AC_TABLE])):
            copy(data + (2 * c + kind) * DEFINITION_BYTES, definition, min(DEFINITION_BYTES, end - definition))
        for i in range(64):
            _put_byte(data + QUANTIZERS_AT + 64 * c + i, quantizers[components[c, QUANTIZER], ZIGZAG[i]])


@inline
def _stage_segments(data: int, scan: int, end: int, entries: int, pitch: int, rows: int, parts: int) -> None:
    """``entries`` is the first segment's, and ``pitch`` the bytes to that of the next row."""
    at = SEGMENTS_AT + rows * parts * SEGMENT_BYTES
    for row in range(rows):
        start, nbytes = _run(entries + row * pitch, parts, end - scan)
        copy(data + at, scan + start, nbytes)
        for part in range(parts):
            entry = _get(entries + row * pitch + 8 * part)
            segment = data + SEGMENTS_AT + (part * rows + row) * SEGMENT_BYTES
            _put_int(segment, position_of(entry) + 8 * (at - start))
            for c in range(3):
                _put_int(segment + 4 + 4 * c, level_of(entry, c))
        at += nbytes


@inline
def _destination(request: int, pixel_bytes: int) -> tuple[int, int, int]:
    """Where the window's stored corner goes, and the bytes from a stored row to the next, and from a column."""
    height, width, target = _get(request + 16), _get(request + 24), _get(request + 32)
    down, across = (pixel_bytes, height * pixel_bytes) if _get(request + 56) else (width * pixel_bytes, pixel_bytes)
    if _get(request + 40):
        target, down = target + (height - 1) * down, -down
    if _get(request + 48):
        target, across = target + (width - 1) * across, -across
    return target, down, across


@kernel
def stage_rows() -> Kernel:
    def stage(
        files: int, records: int, requests: int, start: int, stop: int, staged: int, cursors: int, pixel_bytes: int,
        whole: bool,
    ) -> None:  # fmt: skip
        """``files`` and ``records`` are as ``index_rows`` leaves them. With ``whole``, a patch is all of its image.

        ``staged`` starts with an ``IMAGE`` for each row, which is all zeros for a row that is left to the host.
        """
        components, quantizers = np.empty((3, 6), np.int64), np.empty((4, PAIR_BYTES // 2), np.int16)
        for row in range(start, stop):
            image, request = staged + _IMAGE_BYTES * row, requests + _REQUEST_BYTES * row
            record, record_bytes = _get(records + 24 * row), _get(records + 24 * row + 16)
            clear(image, _IMAGE_BYTES)
            if not record_bytes:
                continue
            end = _get(files + 16 * row) + _get(files + 16 * row + 8)
            scan, all_height, all_width, count, interval = read_header(
                _get(files + 16 * row), end, components, quantizers
            )
            top, left, height, width = _get(request), _get(request + 8), _get(request + 16), _get(request + 24)
            # libjpeg upsamples the colour of the narrowest images in another way.
            if not scan or top + height > all_height or left + width > all_width or all_width <= 4:
                continue
            across, down = components[0, ACROSS], components[0, DOWN]
            chroma_across, chroma_down = (components[1, ACROSS], components[1, DOWN]) if count == 3 else (0, 0)
            grid = layout(all_height, all_width, across, down, count)
            if not fits(record, record_bytes, grid, end - scan):
                continue
            first_row, stop_row = (int64(0), grid.rows) if whole else covering(top, height, all_height, down)
            first_column, stop_column = (int64(0), grid.columns) if whole else covering(left, width, all_width, across)
            rows, columns = stop_row - first_row, stop_column - first_column
            first_part = first_column // grid.step
            parts = (stop_column - 1) // grid.step + 1 - first_part
            entries, pitch = record + ENTRIES + 8 * (first_row * grid.per_row + first_part), 8 * grid.per_row
            nbytes = SEGMENTS_AT + rows * parts * SEGMENT_BYTES
            for each in range(rows):
                nbytes += _run(entries + each * pitch, parts, end - scan)[1]
            data = fetch_add(cursors, nbytes + 15 & -16)
            if data + nbytes > _get(cursors + 16):
                continue
            _stage_tables(staged + data, components, count, quantizers, end)
            _stage_segments(staged + data, scan, end, entries, pitch, rows, parts)

            planes = fetch_add(
                cursors + 8, rows * columns * (across * down + 2 * chroma_across * chroma_down) * BLOCK_BYTES
            )
            target, row_step, column_step = _destination(request, pixel_bytes)
            for place, value in enumerate((data, planes, target)):
                _put(image + 8 * place, value)
            tiles = (((top & 7) + height - 1) // TILE_HEIGHT + 1) * ((width - 1) // TILE_WIDTH + 1)
            last_row = (min(all_height - 8 * down * first_row, 8 * down * rows) - 1) * chroma_down // down
            last_column = (
                (min(all_width - 8 * across * first_column, 8 * across * columns) - 1) * chroma_across // across
            )
            words = (
                nbytes, grid.columns,
                rows * parts, tiles, grid.step, interval,
                first_row, first_column, rows, columns,
                across, down, chroma_across, chroma_down,
                top - 8 * down * first_row, left - 8 * across * first_column, height, width,
                last_row, last_column, row_step, column_step,
            )  # fmt: skip
            for place, value in enumerate(words):
                _put_int(image + 24 + 4 * place, value)

    return stage
