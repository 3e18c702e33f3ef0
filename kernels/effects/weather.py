"""Effects that paint over an image: weather, noise and shade."""

import math

from arraykit.kernels import noise
from arraykit.kernels.effects.tones import grey
from arraykit.kernels.frames import Effect, Pixel
from arraykit.kernels.lanes import Lanes, Values, exp2, floor, fma, maximum, minimum, mix, where

_SHADOWS = 100 / 255


def split_alpha(pixel: Values) -> tuple[Values, Values]:
    """The colours, and alpha if there is one."""
    colours = 3 if len(pixel) >= 3 else 1
    return pixel[:colours], pixel[colours:]


def _split(p: Pixel) -> tuple[Values, Values]:
    return split_alpha(p.source.here())


def smooth_noise(key: Lanes, x: Lanes, y: Lanes) -> Lanes:
    """A field from 0 to 1, which is uniform noise at whole places and smooth between them. No place is negative."""
    across, down = (t * t * fma(t, -2, 3) for t in (x - floor(x), y - floor(y)))
    a, b, c, d = (noise.uniform(key, x.integer() + right, y.integer() + low) for low in (0, 1) for right in (0, 1))
    return mix(mix(a, b, across), mix(c, d, across), down)


def _vignette(p: Pixel) -> Values:
    """The argument is the strength."""
    (colours, alpha), width, height = _split(p), p.source.width.real(), p.source.height.real()
    x, y = p.x.real() + (1 - width) * 0.5, p.y.real() + (1 - height) * 0.5
    shade = exp2(fma(x, x, y * y) * (p.argument(0) * (-8 / math.log(2)) / fma(width, width, height * height)))
    return [value * shade for value in colours] + alpha


def _snow(p: Pixel) -> Values:
    """Bleaches pixels whose lightness is low.

    The arguments are that threshold, the factor for their lightness, and whether to lift shadows first.
    """
    colours, alpha = _split(p)
    high, low = colours[0], colours[0]
    for value in colours[1:]:
        high, low = maximum(high, value), minimum(low, value)
    before = (high + low) * 0.5
    threshold, factor, is_dark = p.arguments(0, 3)
    lift = maximum(fma(before, -1.5 / (p.white * _SHADOWS), 2.5), 1)  # from 2.5 at black to 1 where the shadows end
    lifted = where(is_dark > 0, before * lift, before)
    is_snow = lifted < threshold * p.white
    after = minimum(where(is_snow, lifted * factor, lifted), p.white)
    chroma = minimum(after, p.white - after) / maximum(minimum(before, p.white - before), 1e-30)
    bleached = (before > 0) & (is_snow | (lifted > before))  # floats may lie below black
    return [where(bleached, fma(value - before, chroma, after), value) for value in colours] + alpha


def _rain(p: Pixel) -> Values:
    """The arguments are the fraction that drops cover, and their width, height, opacity, slant and grey level.

    The slant is the number of columns that a drop moves in each row.
    """
    (colours, alpha), (share, width, height, opacity, slant, level) = _split(p), p.arguments(0, 6)
    lane = floor((p.x.real() - floor(p.y.real() * slant) + 0.5) / width).integer()
    drop = floor(p.y.real() / height + noise.uniform(p.key, lane, p.code.number(0), 1)).integer()
    wet = noise.uniform(p.key, lane, drop) < share
    return [where(wet, fma(level - value, opacity, value), value) for value in colours] + alpha


def _fog(p: Pixel) -> Values:
    """The arguments are the intensity, and how far the colours fade to grey."""
    (colours, alpha), (intensity, greying) = _split(p), p.arguments(0, 2)
    per_pixel = 4 / maximum(p.source.width, p.source.height).real()
    x, y = p.x.real() * per_pixel, p.y.real() * per_pixel
    density = minimum((smooth_noise(p.key, x, y) + 0.5) * intensity, 1)
    faded = (mix(value, grey(p, colours), greying) for value in colours)
    return [fma(p.white - value, density, value) for value in faded] + alpha


def _salt_and_pepper(p: Pixel) -> Values:
    """The arguments are the fraction of pixels hit, the fraction of those that get salt, and pepper and salt."""
    (colours, alpha), (hit, salted, pepper, salt) = _split(p), p.arguments(0, 4)
    draw = noise.uniform(p.key, p.x, p.y)
    grain = where(draw < hit * salted, salt, pepper) * p.white
    return [where(draw < hit, grain, value) for value in colours] + alpha


VIGNETTE, SNOW, RAIN, FOG, SALT_AND_PEPPER = map(Effect, (_vignette, _snow, _rain, _fog, _salt_and_pepper))
