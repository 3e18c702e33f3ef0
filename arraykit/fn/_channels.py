"""rocAL's newer operators on colours and channels. Several are one of torchvision's under rocAL's name."""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Coloured, Common, Integer, Number, add
from arraykit.ops import color, compression, tones
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import Layout


def lut(x: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Returns ``white - x``, since rocAL's look-up table is always the one that inverts.

    Example::

        x = fn.lut(x)
    """
    keywords.setdefault("output_layout", Layout.NHWC)
    return add(tones.Invert, x, **keywords)


def channel_permute(x: NodeHandle, *, permutation: Sequence[int], **keywords: Unpack[Common]) -> NodeHandle:
    """Returns the images with their channels in another order.

    Args:
        permutation: For each channel of the result, the channel of ``x`` that it shows.

    Example::

        bgr = fn.channel_permute(x, permutation=[2, 1, 0])
    """
    return add(tones.ChannelPermute, x, permutation=permutation, **keywords)


def color_to_greyscale(x: NodeHandle, *, subpixel_layout: int = 0, **keywords: Unpack[Common]) -> NodeHandle:
    """Returns the grey level of each pixel, as images of one channel.

    Args:
        subpixel_layout: 0 if the channels are red, green and blue, and 1 if they are blue, green and red.

    Example::

        x = fn.color_to_greyscale(x)
    """
    return add(tones.ColorToGreyscale, x, subpixel_layout=subpixel_layout, **keywords)


def color_cast(
    x: NodeHandle, *, alpha: Number = 1.0, rgb: Sequence[Any] = (0.0, 0.0, 0.0), **keywords: Unpack[Coloured]
) -> NodeHandle:
    """Returns the images blended with one colour.

    Args:
        alpha: The image's weight, so 1 changes nothing.
        rgb: The colour in 255ths of white, or a colour for each sample of a batch.

    Example::

        x = fn.color_cast(x, alpha=0.7, rgb=[255, 120, 0])
    """
    return add(color.ColorCast, x, alpha=alpha, rgb=rgb, **keywords)


def jpeg_compression_distortion(x: NodeHandle, *, quality: Integer = 75, **keywords: Unpack[Common]) -> NodeHandle:
    """Returns uint8 images as they would be after saving them as JPEGs. It is rocAL's name for ``jpeg_compression``.

    Args:
        quality: From 1 to 100.

    Example::

        x = fn.jpeg_compression_distortion(x, quality=30)
    """
    keywords.setdefault("output_layout", Layout.NHWC)
    return add(compression.JpegCompression, x, quality=quality, **keywords)
