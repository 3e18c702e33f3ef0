"""Window, mirror, adjust, layout and cast: one pass over rows of pixels."""

import numpy as np
from llvmlite import ir
from numba import carray, int64
from numba.core import cgutils, types

from arraykit.kernels import pixels
from arraykit.kernels.cpu.addresses import LINE, aligned, copy, end_spooling, keep, prefetch, spool
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.elements import conversions
from arraykit.kernels.cpu.vectors import Vector, concatenate, define, float32_lanes, read, shuffle, write
from arraykit.kernels.elements import F32, Intrinsic, stored_type
from arraykit.kernels.pixels import BANDS

_adjust = inline(pixels.adjust)
_as_pointer = define(types.voidptr(types.int64), lambda builder, at: builder.inttoptr(at, cgutils.voidptr_t))


@inline
def samples_at(address: int, count: int) -> np.ndarray:
    return carray(_as_pointer(address), count, pixels.SAMPLE)


def _pixel_loader(dtype: np.dtype, channels: int, lanes: int, planar: bool, mirror: bool) -> Intrinsic:
    """``load(address, plane)``: ``lanes`` pixels, as four channels. LLVM drops the work on absent ones."""
    order = range(lanes)[:: -1 if mirror else 1]

    def load(builder: ir.IRBuilder, address: ir.Value, plane: ir.Value) -> ir.Value:
        if planar:
            starts = (builder.add(address, builder.mul(plane, plane.type(c))) for c in range(channels))
            row = ir.VectorType(stored_type(dtype), lanes)
            parts = [shuffle(builder, read(builder, start, row), order) for start in starts]
        else:
            stored = read(builder, address, ir.VectorType(stored_type(dtype), lanes * channels))
            parts = [shuffle(builder, stored, (x * channels + c for x in order)) for c in range(channels)]
        return cgutils.pack_array(builder, ([conversions.widen(builder, part, dtype, F32) for part in parts] * 4)[:4])

    return define(types.UniTuple(Vector(lanes), 4)(types.int64, types.int64), load)


def _pixel_storer(dtype: np.dtype, channels: int, lanes: int, planar: bool) -> Intrinsic:
    """``store(address, plane, a, b, c, d)``."""

    def store(builder: ir.IRBuilder, address: ir.Value, plane: ir.Value, *floats: ir.Value) -> None:
        parts = [conversions.narrow(builder, part, dtype) for part in floats[:channels]]
        if planar:
            for c, part in enumerate(parts):
                write(builder, builder.add(address, builder.mul(plane, plane.type(c))), part)
        else:
            order = (c * lanes + x for x in range(lanes) for c in range(channels))
            write(builder, address, shuffle(builder, concatenate(builder, parts), order))

    return define(types.void(types.int64, types.int64, *[Vector(lanes)] * 4), store)


@kernel
def convert(source_dtype: np.dtype, target_dtype: np.dtype, channels: int) -> Kernel:
    lanes = max(float32_lanes(), 8)
    source_size, target_size = source_dtype.itemsize, target_dtype.itemsize
    load_interleaved, load_interleaved_mirrored, load_planar, load_planar_mirrored = (
        _pixel_loader(source_dtype, channels, lanes, planar, mirror)
        for planar in (False, True)
        for mirror in (False, True)
    )
    store_interleaved = _pixel_storer(target_dtype, channels, lanes, planar=False)
    store_planar = _pixel_storer(target_dtype, channels, lanes, planar=True)
    fill, clamp = Vector(lanes).filler(), Vector(lanes).clamper()
    run = 1024 // target_size  # pixels between two spools: few, so that loads and stores overlap
    buffer_plane = LINE + run * channels * target_size
    narrow_plane = lanes * channels * source_size

    def convert_rows(
        samples: int, start: int, stop: int, first_band: int, stop_band: int,
        source: int, target: int, target_row: int, target_plane: int, stream: bool,
    ) -> None:  # fmt: skip
        """Does these bands of samples ``start`` to ``stop``.

        A plane is the bytes between two channels, or 0 if they are interleaved.
        """
        target_planes = channels if target_plane else 1
        target_pixel = target_size if target_plane else target_size * channels
        scratch = np.zeros(LINE + channels * (buffer_plane + narrow_plane), np.uint8)
        buffer = aligned(scratch) + LINE
        narrow_row = aligned(scratch) + channels * buffer_plane
        table = samples_at(samples, stop)
        for index in range(start, stop):
            sample = table[index]
            width, mirror = int64(sample.width), sample.mirror
            source_row, source_plane = int64(sample.source_row), sample.source_plane
            source_planes = channels if source_plane else 1
            source_pixel = source_size if source_plane else source_size * channels
            corner = source + sample.source + sample.top * source_row + sample.left * source_pixel
            centre, gain = sample.centre, sample.gain
            centres = fill(centre[0]), fill(centre[1]), fill(centre[2]), fill(centre[3])
            gains = fill(gain[0]), fill(gain[1]), fill(gain[2]), fill(gain[3])
            offset, ceiling, clamps = fill(sample.offset), fill(sample.ceiling), sample.ceiling > 0
            first, last = sample.height * first_band // BANDS, sample.height * stop_band // BANDS
            row_bytes = width * target_pixel
            for y in range(first, last):
                row, plane = corner + y * source_row, source_plane
                ahead = 2 * source_row
                if width < lanes:  # a whole vector would read past the row
                    slack = (lanes - width) * source_pixel if mirror else 0
                    for c in range(source_planes):
                        copy(narrow_row + c * narrow_plane + slack, row + c * plane, width * source_pixel)
                    row, plane = narrow_row, narrow_plane
                last_vector = max(width - lanes, 0)
                out = target + sample.target + y * target_row
                out_start, out_stop = out, out + row_bytes
                if target_row == row_bytes:  # the rows are one span
                    out_start, out_stop = out - (y - first) * row_bytes, out + (last - y) * row_bytes
                left = 0
                while left < width:
                    # The last vector steps back to end with the row, so its run must hold a whole one.
                    right = width if width - left <= run else min(left + run, (width - lanes) & -lanes)
                    for step in range(left, right, lanes):
                        x = min(step, last_vector)
                        at = row + (last_vector - x if mirror else x) * source_pixel
                        prefetch(at + ahead)
                        if source_plane:
                            value = load_planar_mirrored(at, plane) if mirror else load_planar(at, plane)
                        else:
                            value = load_interleaved_mirrored(at, 0) if mirror else load_interleaved(at, 0)
                        r, g = (
                            _adjust(value[0], centres[0], gains[0], offset),
                            _adjust(value[1], centres[1], gains[1], offset),
                        )
                        b, a = (
                            _adjust(value[2], centres[2], gains[2], offset),
                            _adjust(value[3], centres[3], gains[3], offset),
                        )
                        if clamps:
                            r, g, b, a = (clamp(r, ceiling), clamp(g, ceiling), clamp(b, ceiling), clamp(a, ceiling))
                        if target_plane:
                            store_planar(buffer + (x - left) * target_size, buffer_plane, r, g, b, a)
                        else:
                            store_interleaved(buffer + (x - left) * target_pixel, 0, r, g, b, a)
                    for c in range(target_planes):
                        to = c * target_plane
                        spool(
                            out_start + to, out_stop + to, out + to + left * target_pixel,
                            buffer + c * buffer_plane, (right - left) * target_pixel, stream,
                        )  # fmt: skip
                    left = right
        end_spooling()
        keep(scratch)

    return convert_rows
