"""Effects that treat each element by itself, so that they can take any image as one of a single channel."""

import math
from enum import IntEnum

from arraykit.kernels import noise
from arraykit.kernels.frames import Effect, Pixel
from arraykit.kernels.lanes import Lanes, Values, atan2, exp2, floor, fma, limit, loop, maximum, sqrt, switch, where

_FEW = 10  # the mean count below which a Poisson variate is found by adding up its probabilities
_MOST_OF_FEW = 32


class Combination(IntEnum):
    """What becomes of two elements. Only the kernels for integers have the last three."""

    MAGNITUDE = 0
    PHASE = 1
    AND = 2
    OR = 3
    XOR = 4


def _combine(p: Pixel) -> Values:
    """The argument is the ``Combination``. The other image is black beyond its edges."""
    (a,), (b,) = p.source.here(), p.other.here_or_black()
    bitwise = [
        lambda: [(a.integer() & b.integer()).real()],
        lambda: [(a.integer() | b.integer()).real()],
        lambda: [(a.integer() ^ b.integer()).real()],
    ]
    return switch(
        p.argument(0).integer(),
        lambda: [limit(sqrt(fma(a, a, b * b)), p.low, p.high)],
        lambda: [limit(atan2(a, b) * p.white * (2 / math.pi), p.low, p.high)],
        *(bitwise if p.dtype.kind in "iu" else []),
    )


def _poisson(p: Pixel, mean: Lanes) -> Lanes:
    """A Poisson variate. Large ones come from a normal variate, by three terms of the Cornish-Fisher expansion."""
    z, deviation, is_few = noise.normal(p.key, p.x, p.y), sqrt(maximum(mean, _FEW)), mean < _FEW
    skew = fma(z, z, -1) * (1 / 6) - z * fma(z, z, 2) / (deviation * 72)
    many = maximum(floor(fma(z, deviation, mean) + skew + 0.5), 0)

    def pass_count(index: Lanes, state: Values) -> Values:
        count, probability, rest = state
        goes_on = (rest >= probability) & (probability > 2.0**-26)
        following = where(goes_on, probability * mean * (1 / (index + 1).real()), 0)
        return [where(goes_on, count + 1, count), following, rest - probability]

    def with_few() -> Values:
        draw = noise.uniform(p.key, p.x, p.y, 2)
        start = [draw * 0, where(is_few, exp2(mean * (-1 / math.log(2))), 0), draw]
        return [where(is_few, loop(p.code.number(_MOST_OF_FEW), start, pass_count)[0], many)]

    return switch(is_few.any(), lambda: [many], with_few)[0]


def _shot_noise(p: Pixel) -> Values:
    """The argument is the value of one photon. With 0 the image stays as it is. NaN and infinity always do."""
    (value,), photon = p.source.here(), p.argument(0)
    mean = maximum(value.single() / photon, 0)
    return [
        where(
            (photon > 0) & (mean < 2.0**100) & value.equals(value),
            limit(_poisson(p, mean) * photon, p.low, p.high),
            value,
        )
    ]


COMBINE, SHOT_NOISE = Effect(_combine), Effect(_shot_noise)
