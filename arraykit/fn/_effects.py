"""Filters, weather and noise, in rocAL's spelling. ``docs/reference.md`` has their formulas."""

from typing import Unpack

from arraykit.fn._nodes import Colour, Coloured, Common, Integer, Number, Seeded, SeededColoured, add, or_uniform
from arraykit.ops import blurring, warping, weather
from arraykit.pipeline.graph.builder import NodeHandle


def blur(
    x: NodeHandle, *, window_size: Integer | None = None, sigma: Number = 0.0, **keywords: Unpack[Common]
) -> NodeHandle:
    """Blurs with a box filter, or with a Gaussian one.

    Args:
        window_size: The filter's height and width in pixels. None means 3.
        sigma: The Gaussian's standard deviation in pixels. With 0, all pixels in the window weigh the same.

    Example::

        x = fn.blur(x, window_size=5)
    """
    return add(blurring.Blur, x, window_size=window_size, sigma=sigma, **keywords)


def pixelate(x: NodeHandle, *, pixelate_percent: Number = 50.0, **keywords: Unpack[Common]) -> NodeHandle:
    """Makes the image blocky, by shrinking it and enlarging it again.

    Args:
        pixelate_percent: By how many percent the height and the width shrink.

    Example::

        x = fn.pixelate(x, pixelate_percent=75)  # blocks of 4 by 4
    """
    return add(warping.Pixelate, x, pixelate_percent=pixelate_percent, **keywords)


def jitter(
    x: NodeHandle, *, kernel_size: Integer | None = None, fill_value: Colour | None = None, **keywords: Unpack[Seeded]
) -> NodeHandle:
    """Replaces each pixel by a random neighbour.

    Args:
        kernel_size: The side of the square that the neighbour comes from. None draws it from 2 to 5.
        fill_value: The colour of neighbours outside the image. By default the nearest pixel is taken.

    Example::

        x = fn.jitter(x, kernel_size=3)
    """
    return add(warping.Jitter, x, kernel_size=or_uniform(kernel_size, 2, 5), fill_value=fill_value, **keywords)


def vignette(x: NodeHandle, *, vignette: Number = 0.5, **keywords: Unpack[Common]) -> NodeHandle:
    """Darkens the image towards its corners.

    Args:
        vignette: The strength. 0 changes nothing.

    Example::

        x = fn.vignette(x, vignette=fn.uniform([0, 1]))
    """
    return add(weather.Vignette, x, vignette=vignette, **keywords)


def snow(
    x: NodeHandle,
    *,
    snow: Number = 0.5,
    brightness_coefficient: Number = 2.5,
    dark_mode: Integer = 0,
    **keywords: Unpack[Coloured],
) -> NodeHandle:
    """Bleaches the dark parts of the image, as if snow lay on them.

    Args:
        snow: The lightness below which a pixel is bleached, as a fraction of white.
        brightness_coefficient: What its lightness is multiplied by.
        dark_mode: Whether the shadows are lifted first, which suits dark photos.

    Example::

        x = fn.snow(x, snow=0.3)
    """
    return add(
        weather.Snow, x, snow=snow, brightness_coefficient=brightness_coefficient, dark_mode=dark_mode, **keywords
    )


def _unless_zero(size: Integer | None) -> Integer | None:
    """rocAL's default of 0 stands for no size."""
    return None if isinstance(size, int) and size == 0 else size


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
    """Draws streaks of rain over the image.

    Args:
        rain: The percentage of the image that they cover. None draws it from 5 to 15.
        rain_width: A streak's width in pixels. None or 0 draws 1 or 2.
        rain_height: A streak's height in pixels. None or 0 draws it from 15 to 17.
        rain_transparency: 0 makes the streaks opaque, and 1 invisible. None draws it from 0.2 to 0.3.
        rain_slant_angle: How many degrees they lean to the right on their way down.

    Example::

        x = fn.rain(x, rain=5, rain_slant_angle=fn.uniform([-20, 20]))
    """
    return add(
        weather.Rain,
        x,
        rain=or_uniform(rain, 5.0, 15.0),
        rain_width=or_uniform(_unless_zero(rain_width), 1, 2),
        rain_height=or_uniform(_unless_zero(rain_height), 15, 17),
        rain_transparency=or_uniform(rain_transparency, 0.2, 0.3),
        rain_slant_angle=rain_slant_angle,
        **keywords,
    )


def fog(
    x: NodeHandle, *, intensity_factor: Number = 0.5, gray_factor: Number = 0.5, **keywords: Unpack[SeededColoured]
) -> NodeHandle:
    """Fades the colours, and veils the image with uneven white.

    Args:
        intensity_factor: How far a pixel moves towards white, on average.
        gray_factor: How far a pixel moves towards its grey.

    Example::

        x = fn.fog(x, intensity_factor=fn.uniform([0.1, 0.5]))
    """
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
    """Adds salt-and-pepper noise.

    Args:
        p_noise: The probability that a pixel is replaced.
        p_salt: The probability that a replaced pixel becomes salt, and not pepper.
        noise_val: The value of pepper, as a fraction of white.
        salt_val: The value of salt, as a fraction of white.

    Example::

        x = fn.snp_noise(x, p_noise=0.02)
    """
    return add(
        weather.SaltAndPepper, x, p_noise=p_noise, p_salt=p_salt, noise_val=noise_val, salt_val=salt_val, **keywords
    )
