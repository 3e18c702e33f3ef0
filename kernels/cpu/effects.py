"""The CPU's loops around an effect, and the surveys that measure an image before an effect runs."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import float32, from_dtype, int32, int64
from numba.core import types

from arraykit.kernels import frames
from arraykit.kernels.cpu.addresses import copy, getter, keep
from arraykit.kernels.cpu.arrays import uint8s, viewer
from arraykit.kernels.cpu.code import LANES, columns_from, load_pixels, store_pixels, traced, widened
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.vectors import Vector, gather, shuffle
from arraykit.kernels.elements import I8, I32, I64, like, pixel_precision, stored_type
from arraykit.kernels.frames import EQUALIZE, FRAME, FROM_LEVEL, MEAN, TO_LEVEL, Effect, FrameImage, Pixel
from arraykit.kernels.lanes import Lanes, Values, clamp, minimum, switch, where
from arraykit.kernels.pixels import BANDS

_FRAME_BYTES = FRAME.itemsize
_WORD = 4
frames_at = viewer(FRAME)
_byte, _fill_tones = getter("uint8"), inline(frames.fill_tones)


def _lanes(channels: int) -> int:
    return LANES if channels > 1 else 2 * LANES


class _Image(FrameImage):
    def _gather(self, offsets: Lanes, element: ir.Type) -> ir.Value:
        return gather(offsets.code.builder, self.address.value, offsets.value, I8, element)

    def fetch(self, x: Lanes, y: Lanes) -> Values:
        dtype, channels, code = self.pixel.dtype, self.pixel.channels, x.code
        size = dtype.itemsize
        offsets = (y * self.row + x * (size * channels)).spread_as(self.pixel.x)
        if size >= _WORD:
            return [widened(code, self._gather(offsets + c * size, stored_type(dtype)), dtype) for c in range(channels)]
        words = []
        for start in range(0, size * channels, _WORD):  # a word that would pass the image's end is read earlier
            early = minimum(offsets + start, (self.height - 1) * self.row + self.width * (size * channels) - _WORD)
            words.append(Lanes(code, self._gather(early, I32)) >> (offsets + start - early << 3))
        parts = (words[c * size // _WORD] >> c * size % _WORD * 8 for c in range(channels))
        if dtype.kind == "u":  # which needs no shuffle
            return [(part & 256**size - 1).real() for part in parts]
        return [
            widened(code, code.builder.trunc(part.value, like(part.value, stored_type(dtype))), dtype) for part in parts
        ]

    def pair(self, x: Lanes, y: Lanes) -> tuple[Values, Values]:
        if self.pixel.dtype != np.uint8 or self.pixel.channels != 3:
            return super().pair(x, y)
        builder, lanes = x.code.builder, _lanes(3)
        both = builder.bitcast(
            self._gather((y * self.row + x * 3).spread_as(self.pixel.x), I64), ir.VectorType(I32, 2 * lanes)
        )
        low, high = (Lanes(x.code, shuffle(builder, both, range(half, 2 * lanes, 2))) for half in (0, 1))
        levels = [(word & 255).real() for word in (low, low >> 8, low >> 16, low >> 24, high, high >> 8)]
        return levels[:3], levels[3:]

    def _lanes(self) -> int:
        return int(self.pixel.x.value.type.count)

    def _first_column(self) -> Lanes:
        return Lanes(self.pixel.code, self.pixel.code.builder.extract_element(self.pixel.x.value, I32(0)))

    def _loaded(self, first: Lanes, row: Lanes) -> Values:
        dtype, channels = self.pixel.dtype, self.pixel.channels
        at = self.address + (row * self.row).long() + first.long() * (dtype.itemsize * channels)
        return load_pixels(at, dtype, channels, lanes=self._lanes())

    def here(self, right: Lanes | int = 0, down: Lanes | int = 0) -> Values:
        p, first = self.pixel, self._first_column() + right
        row = clamp(p.y + down, 0, self.height - 1)
        return switch(
            (first >= 0) & (first + self._lanes() <= self.width),
            lambda: self.fetch(clamp(p.x + right, 0, self.width - 1), row),
            lambda: self._loaded(first, row),
        )

    def here_or_black(self) -> Values:
        p, first = self.pixel, self._first_column()
        is_inside = (first + self._lanes() <= self.width) & (p.y < self.height)
        return switch(is_inside, super().here_or_black, lambda: self._loaded(first, p.y))


@inline
def _readable(buffer: int, image: Any, pixel: int, spare: int) -> int:
    """Returns ``buffer``, moved so that an image smaller than a word is read from a copy that ends at ``spare``."""
    nbytes = (image.height - 1) * int64(image.row) + image.width * pixel
    if not 0 < nbytes < _WORD:
        return buffer
    copy(spare - nbytes, buffer + image.at, nbytes)
    return spare - nbytes - image.at


@kernel
def paint(effect: Effect, dtype: np.dtype, channels: int) -> Kernel:
    lanes, source_pixel = _lanes(channels), dtype.itemsize * channels
    pixel = dtype.itemsize * (effect.channels or channels)

    def paint_vector(frame: Lanes, source: Lanes, other: Lanes, x: Lanes, y: Lanes, to: Lanes) -> None:
        p = Pixel(_Image, dtype, channels, frame, [source, other], columns_from(x, lanes), y)
        store_pixels(to, dtype, [value.spread_as(p.x) for value in effect.paint(p)])

    painted = traced(types.void(int64, int64, int64, int32, int32, int64), paint_vector)

    def paint_rows(
        table: int, start: int, stop: int, first_band: int, stop_band: int, sources: int, others: int, target: int
    ) -> None:
        scratch = np.zeros(2 * _WORD + lanes * pixel, np.uint8)
        spare = int64(scratch.ctypes.data) + _WORD
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            source = _readable(sources, frame.source, source_pixel, spare)
            other = _readable(others, frame.other, source_pixel, spare + _WORD)
            height, width = int64(frame.target.height), int64(frame.target.width)
            for y in range(height * first_band // BANDS, height * stop_band // BANDS):
                out = target + frame.target.at + y * frame.target.row
                row = out if width >= lanes else spare + _WORD
                for step in range(0, width, lanes):
                    x = min(step, max(width - lanes, 0))
                    painted(table + index * _FRAME_BYTES, source, other, int32(x), int32(y), row + x * pixel)
                if width < lanes:
                    copy(out, row, width * pixel)
        keep(scratch)

    return paint_rows


@kernel
def average(effect: Effect, dtype: np.dtype, channels: int) -> Kernel:
    lanes, pixel = _lanes(channels), dtype.itemsize * channels
    vector, has_nan = Vector(lanes), dtype.kind not in "iu"
    fill, total_of = vector.filler(), vector.summer()

    def summands(frame: Lanes, source: Lanes, x: Lanes, y: Lanes) -> Lanes:
        p = Pixel(_Image, dtype, channels, frame, [source, source], columns_from(x, lanes), y)
        assert effect.summand
        return where(p.x < p.source.width, effect.summand(p).single(), 0)

    summed = traced(vector(int64, int64, int32, int32), summands)
    without_nan = traced(vector(vector), lambda values: where(values.equals(values), values, 0))
    nan_flags = traced(vector(vector), lambda values: where(values.equals(values), 0, values.code.number(1.0)))

    def average_images(table: int, start: int, stop: int, sources: int) -> None:
        """Writes each frame's mean, which leaves NaN out."""
        scratch = np.zeros(_WORD, np.uint8)
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            if frame.survey != MEAN:
                continue
            source, total = _readable(sources, frame.source, pixel, int64(scratch.ctypes.data) + _WORD), 0.0
            count = int64(frame.source.height) * frame.source.width
            for y in range(frame.source.height):
                sums = missing = fill(0.0)
                for x in range(0, frame.source.width, lanes):
                    values = summed(table + index * _FRAME_BYTES, source, int32(x), int32(y))
                    if has_nan:
                        values, missing = without_nan(values), missing + nan_flags(values)
                    sums = sums + values
                total += total_of(sums)
                count -= int64(total_of(missing))
            frame.mean = float32(total) / float32(count)
        keep(scratch)

    return average_images


@kernel
def tabulate(channels: int) -> Kernel:
    def tabulate_images(table: int, start: int, stop: int, source: int, others: int) -> None:
        """Writes the lookup table of each uint8 image whose survey needs one."""
        counts = np.empty((channels, 256), np.int64)
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            if frame.survey <= MEAN:
                continue
            counts.fill(0)
            for y in range(frame.source.height):
                row = source + frame.source.at + y * frame.source.row
                for at in range(row, row + frame.source.width * channels, channels):
                    for c in range(channels):
                        counts[c, _byte(at + c)] += 1
            tones = uint8s(others + frame.other.at, (256, channels))
            for c in range(channels):
                _fill_tones(counts[c], frame.survey, tones[:, c])

    return tabulate_images


@kernel
def tabulate_deep(dtype: np.dtype, channels: int) -> Kernel:
    precision, size = pixel_precision(dtype), dtype.itemsize
    one, real = Vector(1, precision), from_dtype(precision)
    load, store, fill, value_of = one.loader(dtype), one.storer(dtype), one.filler(), one.summer()

    def tabulate_images(table: int, start: int, stop: int, source: int, others: int) -> None:
        """As ``tabulate``, for any other dtype. NaN has level 0, and is neither the least nor the greatest value."""
        counts, tones = np.empty(256, np.int64), np.empty(256, np.uint8)
        for index in range(start, stop):
            frame = frames_at(table, stop)[index]
            for c in range(channels if frame.survey > MEAN else 0):
                counts.fill(0)
                low, high, scale = real(np.inf), real(-np.inf), frame.arguments[TO_LEVEL]
                for y in range(frame.source.height):
                    row = source + frame.source.at + y * frame.source.row + c * size
                    for x in range(frame.source.width):
                        value = value_of(load(row + x * channels * size))
                        if frame.survey == EQUALIZE:
                            counts[int64(min(value * scale, real(255))) if value > 0 else 0] += 1
                        else:
                            low, high = value if value < low else low, value if value > high else high
                out = others + frame.other.at + c * size
                if frame.survey == EQUALIZE:
                    _fill_tones(counts, EQUALIZE, tones)
                    for level in range(256):
                        store(out + level * channels * size, fill(real(tones[level]) * frame.arguments[FROM_LEVEL]))
                else:
                    store(out, fill(low))
                    store(out + channels * size, fill(high))

    return tabulate_images
