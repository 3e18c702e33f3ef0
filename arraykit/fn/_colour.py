"""rocAL's colour operators. Arguments that are pixel values are in 255ths of white, whatever the dtype."""

from typing import Any, Unpack

import numpy as np

from arraykit.fn._nodes import Coloured, Common, Integer, Number, add, or_uniform
from arraykit.ops import color, mixing
from arraykit.ops.core.randomness import SEED, hashes, uniforms
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.pipeline.rocal.rocal_files import BRIGHTNESS_RANGES
from arraykit.types import Layout


def brightness(
    x: NodeHandle,
    *,
    brightness: float | ParameterHandle | None = None,
    brightness_shift: float | ParameterHandle | None = None,
    white: float | str = "auto",
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = None,
    when: Integer | None = None,
) -> NodeHandle:
    """Changes the brightness to ``x * brightness + brightness_shift``, by default at random.

    Args:
        brightness: The factor. None draws it from 0.1 to 1.95.
        brightness_shift: What is added, in 255ths of white. None draws it from 0 to 25.

    Example::

        x = fn.brightness(x, brightness=fn.uniform([0.7, 1.3]), brightness_shift=0)
    """
    return add(
        color.Brightness,
        x,
        brightness=or_uniform(brightness, *BRIGHTNESS_RANGES["brightness"]),
        brightness_shift=or_uniform(brightness_shift, *BRIGHTNESS_RANGES["brightness_shift"]),
        white=white,
        device=device,
        output_layout=output_layout,
        output_dtype=output_dtype,
        when=when,
    )


def brightness_fixed(
    x: NodeHandle,
    *,
    brightness: float = 1.0,
    brightness_shift: float = 0.0,
    white: float | str = "auto",
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = None,
    when: Integer | None = None,
) -> NodeHandle:
    """Changes the brightness to ``x * brightness + brightness_shift``. Its defaults are not random.

    Args:
        brightness: The factor.
        brightness_shift: What is added, in 255ths of white.

    Example::

        x = fn.brightness_fixed(x, brightness=1.2)
    """
    return add(
        color.Brightness,
        x,
        brightness=brightness,
        brightness_shift=brightness_shift,
        white=white,
        device=device,
        output_layout=output_layout,
        output_dtype=output_dtype,
        when=when,
    )


def contrast(
    x: NodeHandle,
    *,
    contrast: Number | None = None,
    contrast_center: Number | None = None,
    **keywords: Unpack[Coloured],
) -> NodeHandle:
    """Changes the contrast, by moving each value towards or away from a fixed level.

    Args:
        contrast: The factor on the distance from ``contrast_center``. None draws it from 0.1 to 1.95.
        contrast_center: The level that stays, in 255ths of white. None draws it from 60 to 90.

    Example::

        x = fn.contrast(x, contrast=fn.uniform([0.7, 1.3]), contrast_center=128)
    """
    return add(
        color.Contrast,
        x,
        contrast=or_uniform(contrast, 0.1, 1.95),
        contrast_center=or_uniform(contrast_center, 60.0, 90.0),
        **keywords,
    )


def color_twist(
    x: NodeHandle,
    *,
    brightness: Number = 1.0,
    contrast: Number = 1.0,
    hue: Number = 0.0,
    saturation: Number = 1.0,
    **keywords: Unpack[Coloured],
) -> NodeHandle:
    """Changes hue and saturation, and then computes ``x * brightness + contrast``.

    Args:
        brightness: The factor on each value.
        contrast: What is added, in 255ths of white. As in rocAL, it is not a factor.
        hue: The rotation of the hue, in whole degrees.
        saturation: The factor on the saturation.

    Example::

        x = fn.color_twist(x, brightness=fn.uniform([0.8, 1.2]), hue=fn.uniform([-20, 20]))
    """
    return add(
        color.ColorTwist, x, brightness=brightness, contrast=contrast, hue=hue, saturation=saturation, **keywords
    )


def hue(x: NodeHandle, *, hue: Number | None = None, seed: int = 0, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Rotates the hue.

    Args:
        hue: The angle in degrees, from red towards green. None draws it from -359 to 359.
        seed: Varies that draw.

    Example::

        x = fn.hue(x, hue=fn.uniform([-20, 20]))
    """
    angle = or_uniform(hue, -359.0, 359.0)
    if hue is None and SEED("hue", "seed", seed):  # a uniform angle that is turned by a fixed one is still uniform
        angle = (angle + 718 * uniforms(hashes(seed, 0, 0, np.zeros(1)), 1).item()) % 718 - 359
    return add(color.Hue, x, hue=angle, seed=seed, **keywords)


def saturation(x: NodeHandle, *, saturation: Number = 1.0, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Changes the saturation.

    Args:
        saturation: The factor. 0 removes all colour.

    Example::

        x = fn.saturation(x, saturation=fn.uniform([0.5, 1.5]))
    """
    return add(color.Saturation, x, saturation=saturation, **keywords)


def gamma_correction(x: NodeHandle, *, gamma: Number = 0.5, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Computes ``white * (x / white)**gamma``.

    Args:
        gamma: The exponent. One below 1 brightens the image.

    Example::

        x = fn.gamma_correction(x, gamma=fn.uniform([0.8, 1.25]))
    """
    return add(color.GammaCorrection, x, gamma=gamma, **keywords)


def exposure(x: NodeHandle, *, exposure: Number = 0.5, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Changes the exposure to ``x * 2**exposure``.

    Args:
        exposure: The change in stops. Each doubles the values.

    Example::

        x = fn.exposure(x, exposure=fn.uniform([-0.5, 0.5]))
    """
    return add(color.Exposure, x, exposure=exposure, **keywords)


def color_temp(x: NodeHandle, *, adjustment_value: Number = 50, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Makes the colours warmer or cooler.

    Args:
        adjustment_value: What is added to red and taken from blue, in 255ths of white.

    Example::

        x = fn.color_temp(x, adjustment_value=fn.uniform([-20, 20]))
    """
    return add(color.ColorTemp, x, adjustment_value=adjustment_value, **keywords)


def blend(x: NodeHandle, other: NodeHandle, *, ratio: Number | None = None, **keywords: Unpack[Common]) -> NodeHandle:
    """Blends two images as ``ratio * x + (1 - ratio) * other``. The result has the size of ``x``.

    Args:
        other: Images of the same dtype and number of channels.
        ratio: The weight of ``x``. None draws it from 0.1 to 0.9.

    Example::

        x = fn.blend(x, y, ratio=0.7)
    """
    return add(mixing.Blend, x, other, ratio=or_uniform(ratio, 0.1, 0.9), **keywords)
