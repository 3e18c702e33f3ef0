"""Filters, weather and noise, in rocAL's spelling. ``docs/reference.md`` has their formulas."""

from typing import Unpack

from arraykit.fn._nodes import Colour, Coloured, Common, Integer, Number, Seeded, SeededColoured, add, or_uniform
from arraykit.ops import blurring, warping, weather
from arraykit.pipeline.graph.builder import NodeHandle


def blur(
    x: NodeHandle, *, window_size: Integer | None = None, sigma: Number = 0.0, **keywords: Unpack[Common]
) -> NodeHandle:
    """A box filter, by default of 3 by 3. With a ``sigma``, a Gaussian one."""
    return add(blurring.Blur, x, window_size=window_size, sigma=sigma, **keywords)


def pixelate(x: NodeHandle, *, pixelate_percent: Number = 50.0, **keywords: Unpack[Common]) -> NodeHandle:
    """Blocks, as if each side were made that much smaller and enlarged again."""
    return add(warping.Pixelate, x, pixelate_percent=pixelate_percent, **keywords)


def jitter(
    x: NodeHandle, *, kernel_size: Integer | None = None, fill_value: Colour | None = None, **keywords: Unpack[Seeded]
) -> NodeHandle:
    """Each pixel becomes a random neighbour. None means from 2 to 5."""
    return add(warping.Jitter, x, kernel_size=or_uniform(kernel_size, 2, 5), fill_value=fill_value, **keywords)


def vignette(x: NodeHandle, *, vignette: Number = 0.5, **keywords: Unpack[Common]) -> NodeHandle:
    """Darkens towards the corners."""
    return add(weather.Vignette, x, vignette=vignette, **keywords)


def snow(x: NodeHandle, *, snow: Number = 0.5, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Bleaches what is darker than that share of white."""
    return add(weather.Snow, x, snow=snow, **keywords)


def rain(
    x: NodeHandle,
    *,
    rain: Number | None = None,
    rain_width: Integer | None = None,
    rain_height: Integer | None = None,
    rain_transparency: Number | None = None,
    rain_slant_angle: Number = 0.0,
    **keywords: Unpack[SeededColoured],
) -> NodeHandle:
    """Streaks. None means random: 5 to 15 percent, 1 or 2 wide, 15 to 17 high, and a transparency of 0.2 to 0.3."""
    return add(
        weather.Rain,
        x,
        rain=or_uniform(rain, 5.0, 15.0),
        rain_width=or_uniform(rain_width, 1, 2),
        rain_height=or_uniform(rain_height, 15, 17),
        rain_transparency=or_uniform(rain_transparency, 0.2, 0.3),
        rain_slant_angle=rain_slant_angle,
        **keywords,
    )


def fog(
    x: NodeHandle, *, intensity_factor: Number = 0.5, gray_factor: Number = 0.5, **keywords: Unpack[SeededColoured]
) -> NodeHandle:
    """Fades the colours, and veils the image with uneven white."""
    return add(weather.Fog, x, intensity_factor=intensity_factor, gray_factor=gray_factor, **keywords)


def snp_noise(
    x: NodeHandle,
    *,
    p_noise: Number = 0.05,
    p_salt: Number = 0.5,
    noise_val: Number = 0.0,
    salt_val: Number = 1.0,
    **keywords: Unpack[SeededColoured],
) -> NodeHandle:
    """Salt and pepper, whose values are shares of white."""
    return add(
        weather.SaltAndPepper, x, p_noise=p_noise, p_salt=p_salt, noise_val=noise_val, salt_val=salt_val, **keywords
    )
