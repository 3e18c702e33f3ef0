"""Effects that cover parts of an image, or show another image there. They share one kernel, and so compile once."""

import functools
from enum import IntEnum

from arraykit.kernels.effects.weather import smooth_noise, split_alpha
from arraykit.kernels.frames import Effect, Pixel
from arraykit.kernels.lanes import Lanes, Values, clamp, exp2, floor, fma, loop, maximum, switch, where
from arraykit.kernels.pixels import MAX_CHANNELS

KIND = 14
"""The place of the argument that holds the ``Overlay``."""

BOX_FLOATS = 4 + MAX_CHANNELS
"""A row of the table of boxes to erase: left, top, right and bottom, and a value for each channel."""


class Overlay(IntEnum):
    THRESHOLD = 0
    GRID = 1
    BOXES = 2
    SPATTER = 3
    SPOTLIGHT = 4
    PATCH = 5


def _is_inside(p: Pixel, left: Lanes, top: Lanes, right: Lanes, bottom: Lanes) -> Lanes:
    x, y = p.x.real(), p.y.real()
    return (x >= left) & (x < right) & (y >= top) & (y < bottom)


def _threshold(p: Pixel, pixel: Values) -> Values:
    """The arguments are the least value for each of four channels, and then the greatest."""
    first, *others = (
        (value >= p.argument(c)) & (value <= p.argument(MAX_CHANNELS + c)) for c, value in enumerate(pixel)
    )
    for is_within in others:
        first = first & is_within
    return [where(first, p.white, 0)] * p.channels


def _grid(p: Pixel, pixel: Values) -> Values:
    """The arguments are the sides of a tile and its black square, the angle's cosine and sine, and x and y shifts."""
    (tile, square, cos, sin, right, down), x, y = p.arguments(0, 6), p.x.real(), p.y.real()
    across, along = (u - floor(u / tile) * tile for u in (x * cos - y * sin - right, x * sin + y * cos - down))
    return [where((across < square) & (along < square), 0, value) for value in pixel]


def _boxes(p: Pixel, pixel: Values) -> Values:
    """The other image is a table with a row for each box. A later box covers an earlier one."""

    def cover(box: Lanes, pixel: Values) -> Values:
        at = p.other.address + (box * p.other.row).long()
        left, top, right, bottom, *colour = (p.code.load(at, 4 * place) for place in range(4 + p.channels))
        inside = _is_inside(p, left, top, right, bottom)
        return [where(inside, *pair) for pair in zip(colour, pixel, strict=True)]

    return loop(p.other.height, pixel, cover)


def _spatter(p: Pixel, pixel: Values) -> Values:
    """The arguments are the drops' colour. Drops lie where the sum of a coarse and a fine noise is high."""
    (colours, alpha), per_pixel = split_alpha(pixel), 20 / maximum(p.source.width, p.source.height).real()

    def add_octave(octave: Lanes, state: Values) -> Values:
        # Each octave's grid is turned, so that no drop shows the axes.
        height, weight, x, y = state
        height = fma(smooth_noise(p.key + octave, x, y), weight, height)
        return [height, weight * 0.5, fma(x, 1.9, y * 1.3) + 7, fma(y, 1.9, x * -1.3) + 100]

    x, y = p.x.real() * per_pixel, (p.y.real() * per_pixel).spread_as(p.x)
    start = [x * 0, p.code.number(2 / 3), fma(x, 0.8, y * 0.6), fma(y, 0.8, x * -0.6) + 20]
    cover = clamp((loop(p.code.number(2), start, add_octave)[0] - 0.7) * 30, 0, 0.9)
    return [fma(p.argument(c) - value, cover, value) for c, value in enumerate(colours)] + alpha


def _spotlight(p: Pixel, pixel: Values) -> Values:
    """Gives the source the weight ``2 ** (argument * r**2)``, at r pixels from its centre."""
    x, y = (p.x - (p.source.width >> 1)).real(), (p.y - (p.source.height >> 1)).real()
    exponent = fma(x, x, y * y) * p.argument(0)
    share = where(exponent > -60, exp2(exponent), 0)  # products with smaller shares would be subnormal, and slow
    pairs = zip(pixel, p.other.here_or_black(), strict=True)
    return [fma(own, share, other * (1 - p.precise(share))) for own, other in pairs]


def _patch(p: Pixel, pixel: Values) -> Values:
    """The arguments are the patch's left, top, right and bottom, and its x and y offsets in the other image."""
    inside, (right, down) = _is_inside(p, *p.arguments(0, 4)), (shift.integer() for shift in p.arguments(4, 2))

    def patched() -> Values:
        exists = (p.x + right < p.other.width) & (p.y + down < p.other.height)
        pairs = zip(p.other.here(right, down), pixel, strict=True)
        return [where(inside, where(exists, other, 0), own) for other, own in pairs]

    return switch(inside.any(), lambda: pixel, patched)


def _overlay(p: Pixel) -> Values:
    pixel = p.source.here()
    cases = _threshold, _grid, _boxes, _spatter, _spotlight, _patch
    return switch(p.argument(KIND).integer(), *(functools.partial(case, p, pixel) for case in cases))


OVERLAY = Effect(_overlay)
