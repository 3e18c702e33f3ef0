"""torchvision's colour effects. On integers they round as Pillow does, since a later step may magnify a level."""

from collections.abc import Callable, Sequence
from enum import IntEnum

from arraykit.kernels import noise
from arraykit.kernels.effects.warps import warp
from arraykit.kernels.frames import FROM_LEVEL, TO_LEVEL, Effect, Pixel
from arraykit.kernels.lanes import Lanes, Values, clamp, floor, fma, limit, loop, rint, switch, where
from arraykit.kernels.steps import keeping_nan, luma, posterized, solarized, twisted


class Tone(IntEnum):
    BRIGHTNESS = 0
    CONTRAST = 1
    SATURATION = 2
    HUE = 3


class PolicyOp(IntEnum):
    """What a sample gets in one round of an automatic policy. The first three are those of ``Tone``."""

    BRIGHTNESS = 0
    CONTRAST = 1
    SATURATION = 2
    SHARPNESS = 3
    POSTERIZE = 4
    SOLARIZE = 5
    TABLE = 6
    STRETCH = 7
    """Autocontrast, of pixels that are not uint8."""
    WARP = 8


MOVE, STRENGTH, SECOND = 12, TO_LEVEL, FROM_LEVEL
"""The places of a round's ``PolicyOp``, its strength and any second number. They follow the arguments of ``warp``."""


def grey(p: Pixel, pixel: Values) -> Lanes:
    return floor(luma(pixel) + 0.5) if p.dtype.kind in "iu" and len(pixel) >= 3 else luma(pixel)


def _away_from(p: Pixel, bases: Sequence[Lanes | None], pixel: Values, factor: Lanes) -> Values:
    """Scales each colour's distance from its base by ``factor``. A base of None is black. Alpha stays."""
    colours = 3 if len(pixel) >= 3 else 1
    pairs = zip(bases, pixel[:colours], strict=False)
    results = [value * factor if base is None else (value - base) * factor + base for base, value in pairs]
    if p.dtype.kind in "iu":
        return [floor(clamp(value, p.low, p.high)) for value in results] + pixel[colours:]
    return [limit(value, p.low, p.high) for value in results] + pixel[colours:]


def _enhancements(p: Pixel, pixel: Values, factor: Lanes) -> list[Callable[[], Values]]:
    """The cases of a ``switch`` for brightness, contrast and saturation."""
    mean = floor(p.mean + 0.5) if p.dtype.kind in "iu" else p.mean
    return [
        lambda: _away_from(p, [None] * 3, pixel, factor),
        lambda: _away_from(p, [mean] * 3, pixel, factor),
        lambda: _away_from(p, [grey(p, pixel)] * 3, pixel, factor),
    ]


def _first_tones(p: Pixel, count: Lanes) -> Values:
    def apply(index: Lanes, pixel: Values) -> Values:
        tone, factor = p.argument(index).integer(), p.argument(index + 4)

        def turned() -> Values:
            results = twisted(pixel, factor * 6, 1)
            return [rint(value) for value in results] if p.dtype.kind in "iu" else keeping_nan(pixel, results)

        return switch(tone, *_enhancements(p, pixel, factor), turned)

    return loop(count.integer(), p.source.here(), apply)


def _color_jitter(p: Pixel) -> Values:
    """The arguments are four tones in order, their factors, how many apply, and how many precede contrast."""
    return _first_tones(p, p.argument(8))


def _sharpened(p: Pixel, pixel: Values, factor: Lanes) -> Values:
    def add_row(down: Lanes, sums: Values) -> Values:
        def add(right: Lanes, sums: Values) -> Values:
            return [a + b for a, b in zip(sums, p.source.here(right - 1, down - 1), strict=True)]

        return loop(p.code.number(3), sums, add)

    sums = loop(p.code.number(3), [value * 4 for value in pixel], add_row)
    inside = (p.x > 0) & (p.x < p.source.width - 1) & (p.y > 0) & (p.y < p.source.height - 1)
    means = [rint(total * (1 / 13)) if p.dtype.kind in "iu" else total / 13 for total in sums]
    return _away_from(p, [where(inside, *pair) for pair in zip(means, pixel, strict=True)], pixel, factor)


def _looked_up(p: Pixel, pixel: Values, scale: Lanes) -> Values:
    levels = pixel if p.dtype == "uint8" else [clamp(value * scale, 0, 255) for value in pixel]
    tones = [p.other.fetch(level.integer(), p.code.number(0))[c] for c, level in enumerate(levels)]
    return tones if p.dtype.kind in "iu" else [where(a.equals(a), b, a) for a, b in zip(pixel, tones, strict=True)]


def _stretched(p: Pixel, pixel: Values) -> Values:
    lows, highs = (p.other.fetch(p.code.number(x), p.code.number(0)) for x in (0, 1))
    return [
        limit(where(low < high, (value - low) / (high - low) * p.white, value), p.low, p.high)
        for value, low, high in zip(pixel, lows, highs, strict=True)
    ]


def _policy_round(p: Pixel) -> Values:
    """The arguments are those of ``warp``, and then the ``PolicyOp``, its strength and any second number."""
    move, strength = p.argument(MOVE).integer(), p.argument(STRENGTH)

    def in_place() -> Values:
        pixel = p.source.here()
        return switch(
            move,
            *_enhancements(p, pixel, strength),
            lambda: _sharpened(p, pixel, strength),
            lambda: posterized(pixel, strength, p.argument(SECOND)),
            lambda: solarized(pixel, strength, p.white),
            lambda: _looked_up(p, pixel, strength),
            *([] if p.dtype == "uint8" else [lambda: _stretched(p, pixel)]),
        )

    return switch(move.equals(PolicyOp.WARP), in_place, lambda: warp(p))


def _one_grey(p: Pixel) -> Values:
    """Whether blue is the first channel."""
    pixel = p.source.here()
    return switch(p.argument(0) > 0, lambda: [luma(pixel)], lambda: [luma(pixel[::-1])])


def _three_greys(p: Pixel) -> Values:
    return p.source.here()[:1] * 3


def _noisy(p: Pixel) -> Values:
    """Adds normal noise.

    The arguments are its mean and deviation, and whether to clip. Otherwise unsigned integers wrap.
    """
    (mean, deviation, clips), pixel = p.arguments(0, 3), p.source.here()
    draws = [fma(noise.normal(p.key, p.x, p.y, c), deviation, mean) for c in range(p.channels)]
    if p.dtype.kind in "iu":
        draws = [clamp(draw, -(2.0**23), 2.0**23).integer().real() for draw in draws]
    unclipped = sums = [value + draw for value, draw in zip(pixel, draws, strict=True)]
    if p.dtype.kind == "u":
        levels = 256.0**p.dtype.itemsize
        unclipped = [value - floor(value * (1 / levels)) * levels for value in sums]
    return switch(clips > 0, lambda: unclipped, lambda: [limit(value, 0, p.white) for value in sums])


ONE_GREY, THREE_GREYS, NOISY = Effect(_one_grey, channels=1), Effect(_three_greys, channels=3), Effect(_noisy)
COLOR_JITTER = Effect(_color_jitter, lambda p: grey(p, _first_tones(p, p.argument(9))))
POLICY_ROUND = Effect(_policy_round, lambda p: grey(p, p.source.here()))
