"""Decoding a window of a JPEG, from the file's bytes to interleaved pixels."""

import numpy as np
from numba import int64

from arraykit.kernels.cpu.addresses import LINE, aligned, copy, getter, keep, setter
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.jpeg.buffers import part
from arraykit.kernels.cpu.jpeg.header import ACROSS, DOWN, define_tables, is_usual_sampling, read_header
from arraykit.kernels.cpu.jpeg.record import ENTRIES, MAX_SCAN_BYTES, covering, fits, layout, record_bytes
from arraykit.kernels.cpu.jpeg.samples import PAIR_BYTES, RUN, rgb_maker
from arraykit.kernels.cpu.jpeg.scan import MANY_BYTES, Patch, Scan, list_blocks, scanner
from arraykit.kernels.cpu.jpeg.segments import decode_segments

REQUEST = np.dtype(
    [
        ("address", np.int64),  # of the file's bytes
        ("size", np.int64),
        ("window", np.int64, 4),  # top, left, height and width
        ("target", np.int64),
        ("outcome", np.int64),  # becomes 1, or 0 if the kernel declines
        ("record", np.int64),  # the address of the file's record in the restart index
        ("known", np.int64),  # its bytes, or 0 if there is none yet
        ("room", np.int64),  # the bytes there in which to note a new record's entries, or 0 to note none
        ("noted", np.int64),  # becomes the bytes of that new record, which is not yet sealed, or 0
    ]
)

REQUEST_BYTES = REQUEST.itemsize
TARGET, OUTCOME, RECORD, KNOWN, ROOM, NOTED = (REQUEST.fields[name][1] for name in REQUEST.names[3:])  # type: ignore[index]

_get, _get_byte = map(getter, ("int64", "uint8"))
_put, _put_byte = map(setter, ("int64", "uint8"))
_to_rgb_full, _to_rgb_halved = rgb_maker(1), rgb_maker(2)
_decode_scan = scanner(decodes=True)


@inline
def _extend_chroma(patch: Patch, width: int) -> None:
    """Repeats the leftmost and rightmost colour samples outwards. ``width`` is the image's width in colour samples."""
    last = min(width, 8 * patch.stop_column) - 8 * patch.first_column - 1
    for plane in (patch.chroma, patch.chroma + patch.chroma_plane):
        for row in range(plane, plane + patch.chroma_plane, patch.chroma_pitch):
            _put_byte(row - 1, _get_byte(row))
            _put_byte(row + last + 1, _get_byte(row + last))


@inline
def _write_pixels(
    patch: Patch, across: int, down: int, image_height: int, window: tuple[int, ...], target: int, line: int, bgr: bool
) -> None:
    top, left, height, width = window
    start = (left & -across) - 8 * across * patch.first_column  # in the patch, on a colour sample's first pixel
    spare = left & (across - 1)
    for y in range(top, top + height):
        near = far = y >> (down - 1)
        bias = 0x0804 if across == 2 else 0
        if down == 2:
            far = min(max(near + (1 if y & 1 else -1), 0), (image_height - 1) >> 1)
            bias = 0x0708 if across == 2 else 1 + (y & 1)
        luma = patch.luma + (y - 8 * down * patch.first_row) * patch.luma_pitch + start
        corner = patch.chroma - 8 * patch.first_row * patch.chroma_pitch + (start >> (across - 1))
        near, far = corner + near * patch.chroma_pitch, corner + far * patch.chroma_pitch
        for x in range(0, spare + width, RUN):
            if across == 2:
                _to_rgb_halved(line + 3 * x, luma + x, near + (x >> 1), far + (x >> 1), patch.chroma_plane, bias, bgr)
            else:
                _to_rgb_full(line + 3 * x, luma + x, near + x, far + x, patch.chroma_plane, bias, bgr)
        copy(target + (y - top) * 3 * width, line + 3 * spare, 3 * width)


@kernel
def decode_windows() -> Kernel:
    def decode(requests: int, count: int, tables: int, bgr: bool) -> None:
        """Serves ``count`` rows of ``REQUEST``.

        ``tables`` is the calling thread's own ``TABLES_BYTES``, which start as zeros.
        """
        components, quantizers = np.empty((3, 6), np.int64), np.empty((4, PAIR_BYTES // 2), np.int16)
        for request in range(requests, requests + REQUEST_BYTES * count, REQUEST_BYTES):
            end, target = _get(request) + _get(request + 8), _get(request + TARGET)
            top, left, height, width = _get(request + 16), _get(request + 24), _get(request + 32), _get(request + 40)
            _put(request + OUTCOME, 0)
            _put(request + NOTED, 0)
            first, image_height, image_width, planes, interval = read_header(_get(request), end, components, quantizers)
            # libjpeg upsamples the colour of the narrowest images in another way.
            if not first or top + height > image_height or left + width > image_width or image_width <= 4:
                continue
            if not (is_usual_sampling(components, planes) and define_tables(components, planes, tables)):
                continue
            across, down = components[0, ACROSS], components[0, DOWN]
            first_row, stop_row = covering(top, height, image_height, down)
            first_column, stop_column = covering(left, width, image_width, across)
            first_column &= -2  # blocks are transformed in pairs, which start where segments do
            rows, columns = stop_row - first_row, stop_column - first_column
            # Rows have room for a last pair's idle half, and for a last run's reads.
            luma_pitch, chroma_pitch = (8 * across * columns + 2 * RUN) & -16, (8 * columns + 2 * RUN) & -16
            luma_bytes, chroma_bytes = 8 * down * rows * luma_pitch, 8 * rows * chroma_pitch

            scratch = np.empty(2 * LINE + luma_bytes + 2 * chroma_bytes + 3 * luma_pitch, np.uint8)
            start = aligned(scratch)
            luma, start = part(start, luma_bytes), start + luma_bytes
            # The first row of colour, like the others, has a sample to its left.
            chroma, start = part(start, LINE + 2 * chroma_bytes) + LINE, start + LINE + 2 * chroma_bytes
            line = part(start, 3 * luma_pitch)
            if planes == 1:  # one row of no colour serves for all
                chroma_pitch = chroma_bytes = 0
                for at in range(chroma, chroma + luma_pitch):
                    _put_byte(at, 128)
            patch = Patch(
                first_row, stop_row, first_column, stop_column, luma, luma_pitch, chroma, chroma_pitch, chroma_bytes
            )
            scan = Scan(first, end, planes, interval, layout(image_height, image_width, across, down, planes))
            record, notes = _get(request + RECORD), int64(0)
            is_known = fits(record, _get(request + KNOWN), scan.grid, end - first)
            blocks = list_blocks(components, planes, not is_known and end - first > MANY_BYTES)
            is_decoded = is_known and decode_segments(
                scan, blocks, components, quantizers, patch, tables, record + ENTRIES
            )
            if not is_known and record_bytes(scan.grid) <= _get(request + ROOM) and end - first <= MAX_SCAN_BYTES:
                notes = record + ENTRIES
            while not is_decoded:  # the index never decides whether a file is taken: the last try is without it
                is_decoded = _decode_scan(scan, blocks, components, quantizers, patch, notes)
                if is_decoded or not notes:
                    break
                notes = 0
            if is_decoded:
                if across == 2:
                    _extend_chroma(patch, (image_width + 1) >> 1)
                _write_pixels(patch, across, down, image_height, (top, left, height, width), target, line, bgr)
                _put(request + OUTCOME, 1)
                _put(request + NOTED, record_bytes(scan.grid) if notes else 0)
            keep(scratch)

    return decode
