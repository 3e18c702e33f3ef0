"""The pointwise steps of a fused pass. They are data, so a new chain of them needs no new kernel."""

from enum import IntEnum

import numpy as np

from arraykit.device import BFLOAT16
from arraykit.kernels import noise
from arraykit.kernels.elements import F64, I32
from arraykit.kernels.lanes import (
    Lanes,
    Values,
    clamp,
    exp2,
    floor,
    fma,
    limit,
    log2,
    loop,
    maximum,
    minimum,
    rint,
    switch,
    where,
)
from arraykit.kernels.pixels import MAX_CHANNELS, adjust

STEP = np.dtype([("kind", np.int32), ("key", np.int32), ("arguments", np.float32, 2 * MAX_CHANNELS + 2)])
ARGUMENTS = 8
"""The offset of the arguments in a ``STEP``."""


class Step(IntEnum):
    """The kinds of pointwise step. Each member's description lists the step's arguments, in order."""

    ADJUST = 0
    """A centre and a gain for each channel, the offset and the ceiling: as at the end of a pass."""
    ROUND = 1
    """The least and the greatest integer."""
    HALF = 2
    """It has no arguments, and rounds to float16. ``BFLOAT16`` does the same for bfloat16."""
    BFLOAT16 = 3
    TWIST = 4
    """Sixths of a turn of hue, the factor of saturation, and whether the pixels may hold NaN."""
    POWER = 5
    """The exponent; white; to truncate, a little to add first; and whether to keep what is outside 0 to white."""
    ERASE = 6
    """Top, bottom, left and right in the result, whether to draw noise, and a value for each channel."""
    LIMIT = 7
    """The least and the greatest value. NaN stays."""
    GREY = 8
    """It has no arguments."""
    SOLARIZE = 9
    """The threshold, and white."""
    POSTERIZE = 10
    """The distance between two levels, and the highest one."""
    PERMUTE = 11
    """For each channel of the result, the channel that it comes from."""
    SUBTRACT = 12
    """A float64 for each channel. Only the kernels for float64 images have this step, and the next."""
    DIVIDE = 13


def scaled(arguments: Lanes, pixel: Values) -> Values:
    """Applies ``Step.ADJUST`` without its ceiling. ``arguments`` is the address of the step's arguments."""
    load = arguments.code.load
    return [
        adjust(value, *(load(arguments, 4 * place) for place in (c, MAX_CHANNELS + c, 2 * MAX_CHANNELS)))
        for c, value in enumerate(pixel)
    ]


def adjusted(arguments: Lanes, pixel: Values) -> Values:
    pixel, ceiling = scaled(arguments, pixel), arguments.code.load(arguments, 8 * MAX_CHANNELS + 4)
    return switch(ceiling > 0, lambda: pixel, lambda: [clamp(value, 0, ceiling) for value in pixel])


def twisted(pixel: Values, sixths: Lanes, saturation: Lanes | float) -> Values:
    """Rotates the hue of HSV by ``sixths`` of a turn, and scales the saturation. Grey and alpha stay as they are."""
    if len(pixel) < 3:
        return pixel
    r, g, b, *alpha = pixel
    top = maximum(maximum(r, g), b)
    chroma = top - minimum(minimum(r, g), b)
    is_red, is_green = r.equals(top), g.equals(top)
    lean = where(is_red, g - b, where(is_green, b - r, r - g)) / maximum(chroma, 1e-30)
    hue = lean + where(is_red, sixths, where(is_green, sixths + 2, sixths + 4))
    less = 0 - minimum(chroma * saturation, maximum(top, chroma))
    distances = (abs(fma(rint(angle * (1 / 6)), -6, angle)) for angle in (hue, hue - 2, hue - 4))
    return [fma(clamp(distance - 1, 0, 1), less, top) for distance in distances] + alpha


def keeping_nan(pixel: Values, results: Values) -> Values:
    """``results`` of ``twisted``, but NaN in all three colours if one was NaN, since the hue is then unknown."""
    if len(pixel) < 3:
        return results
    r, g, b = pixel[:3]
    is_known = r.equals(r) & g.equals(g) & b.equals(b)
    return [where(is_known, result, np.nan) for result in results[:3]] + results[3:]


def luma(pixel: Values) -> Lanes:
    """The grey level, with the weights of ITU-R 601 as Pillow rounds them."""
    if len(pixel) < 3:
        return pixel[0]
    return fma(pixel[0], 19595 / 65536, fma(pixel[1], 38470 / 65536, pixel[2] * (7471 / 65536)))


def solarized(pixel: Values, threshold: Lanes, white: Lanes) -> Values:
    return [where(value >= threshold, white - value, value) for value in pixel]


def posterized(pixel: Values, distance: Lanes, highest: Lanes) -> Values:
    return [limit(floor(value * (1 / distance)) * distance, 0, highest) for value in pixel]


def _channel(pixel: Values, number: Lanes) -> Lanes:
    chosen = pixel[0]
    for c, value in enumerate(pixel[1:], 1):
        chosen = where(number.equals(c).spread_as(value), value, chosen)
    return chosen


def _step(step: Lanes, x: Lanes, y: Lanes, pixel: Values) -> Values:
    code = step.code

    def argument(index: int) -> Lanes:
        return code.load(step, ARGUMENTS + 4 * index)

    def rounded() -> Values:
        low, high = argument(0), argument(1)
        return [clamp(where(value.equals(value), value, 0), low, high) + 1.5 * 2**23 - 1.5 * 2**23 for value in pixel]

    def twist() -> Values:
        results = twisted(pixel, argument(0), argument(1))
        return switch(argument(2) > 0, lambda: results, lambda: keeping_nan(pixel, results))

    def power() -> Values:
        gamma, white, is_free = argument(0), argument(1), argument(3) > 0
        sizes = switch(is_free, lambda: pixel, lambda: [abs(value) for value in pixel])
        most = where(is_free, 2.0**126, code.number(1.0))
        results = [
            where(
                (size > 0) | gamma.equals(0), exp2(log2(clamp(size * (1 / white), 2.0**-126, most)) * gamma) * white, 0
            )
            for size in sizes
        ]

        def signed() -> Values:
            pairs = zip(pixel, results, strict=True)
            return [where(abs(value) < np.inf, where(value < 0, 0 - size, size), value) for value, size in pairs]

        def truncated() -> Values:
            return [floor(value + argument(2)) for value in results]

        return switch(is_free, lambda: switch(argument(2) > 0, lambda: results, truncated), signed)

    def erase() -> Values:
        row, column, key = y.real(), x.real(), code.load(step, 4, I32)
        inside = (row >= argument(0)) & (row < argument(1)) & (column >= argument(2)) & (column < argument(3))

        def covered() -> Values:
            covers = switch(
                argument(4) > 0,
                lambda: [argument(5 + c).spread_as(x) for c in range(len(pixel))],
                lambda: [noise.normal(key, x, y, c) for c in range(len(pixel))],
            )
            return [where(inside, cover, value) for cover, value in zip(covers, pixel, strict=True)]

        return switch(inside.any(), lambda: pixel, covered)

    def subtract() -> Values:
        return [value - code.load(step, ARGUMENTS + 8 * c, F64) for c, value in enumerate(pixel)]

    def divide() -> Values:
        return [value / code.load(step, ARGUMENTS + 8 * c, F64) for c, value in enumerate(pixel)]

    return switch(
        code.load(step, 0, I32),
        lambda: adjusted(step + ARGUMENTS, pixel),
        rounded,
        lambda: [value.stored_as(np.dtype("float16")) for value in pixel],
        lambda: [value.stored_as(BFLOAT16) for value in pixel],
        twist,
        power,
        erase,
        lambda: [limit(value, argument(0), argument(1)) for value in pixel],
        lambda: [luma(pixel)] * 3 + pixel[3:] if len(pixel) >= 3 else pixel,
        lambda: solarized(pixel, argument(0), argument(1)),
        lambda: posterized(pixel, argument(0), argument(1)),
        lambda: [_channel(pixel, argument(c)) for c in range(len(pixel))],
        *([subtract, divide] if pixel[0].is_double else []),
    )


def run_steps(steps: Lanes, count: Lanes, x: Lanes, y: Lanes, pixel: Values) -> Values:
    """Applies the ``count`` steps at the address ``steps`` to the pixel that goes to column ``x`` of row ``y``."""
    return loop(count, pixel, lambda index, pixel: _step(steps + index * STEP.itemsize, x, y, pixel))
