"""The colour operators, in rocAL's spelling. Where an argument is None it is random."""

from typing import Any, Unpack

from arraykit.fn._nodes import Coloured, Common, Integer, Number, add, or_uniform
from arraykit.ops import color, mixing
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
    """``x * brightness + brightness_shift``. None means random: from 0.1 to 1.95, and from 0 to 25."""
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
    """``x * brightness + brightness_shift``."""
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
    """``(x - center) * contrast + center``. None means from 0.1 to 1.95, and from 60 to 90."""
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
    """Hue in degrees and saturation, then ``x * brightness + contrast``: as in rocAL, ``contrast`` is added."""
    return add(
        color.ColorTwist, x, brightness=brightness, contrast=contrast, hue=hue, saturation=saturation, **keywords
    )


def hue(x: NodeHandle, *, hue: Number | None = None, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Turns the hue. None means from -359 to 359 degrees."""
    return add(color.Hue, x, hue=or_uniform(hue, -359.0, 359.0), **keywords)


def saturation(x: NodeHandle, *, saturation: Number = 1.0, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Multiplies the saturation."""
    return add(color.Saturation, x, saturation=saturation, **keywords)


def gamma_correction(x: NodeHandle, *, gamma: Number = 0.5, **keywords: Unpack[Coloured]) -> NodeHandle:
    """``white * (x / white)**gamma``."""
    return add(color.GammaCorrection, x, gamma=gamma, **keywords)


def exposure(x: NodeHandle, *, exposure: Number = 0.5, **keywords: Unpack[Coloured]) -> NodeHandle:
    """``x * 2**exposure``."""
    return add(color.Exposure, x, exposure=exposure, **keywords)


def color_temp(x: NodeHandle, *, adjustment_value: Number = 50, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Adds the value to red, and takes it from blue."""
    return add(color.ColorTemp, x, adjustment_value=adjustment_value, **keywords)


def blend(x: NodeHandle, other: NodeHandle, *, ratio: Number | None = None, **keywords: Unpack[Common]) -> NodeHandle:
    """``ratio * x + (1 - ratio) * other``, at the size of ``x``. None means from 0.1 to 0.9."""
    return add(mixing.Blend, x, other, ratio=or_uniform(ratio, 0.1, 0.9), **keywords)
