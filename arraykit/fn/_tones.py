"""torchvision's operations on tones and channels. They keep their input's layout."""

from typing import Any, Unpack

from arraykit.fn._nodes import Coloured, Common, Integer, Number, Range, Seeded, SeededColoured, add
from arraykit.ops import compression, tones, whitening
from arraykit.pipeline.graph.builder import NodeHandle


def invert(x: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """``white - x``."""
    return add(tones.Invert, x, **keywords)


def solarize(x: NodeHandle, *, threshold: Number, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Inverts the values that are at least ``threshold``, which is on the image's own scale."""
    return add(tones.Solarize, x, threshold=threshold, **keywords)


def posterize(x: NodeHandle, *, bits: Integer, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Rounds each value down to one of ``2**bits`` levels."""
    return add(tones.Posterize, x, bits=bits, **keywords)


def autocontrast(x: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Stretches each channel to the range from 0 to white."""
    return add(tones.Autocontrast, x, **keywords)


def equalize(x: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Flattens each channel's histogram."""
    return add(tones.Equalize, x, **keywords)


def sharpness(x: NodeHandle, *, factor: Number, **keywords: Unpack[Coloured]) -> NodeHandle:
    """A ``factor`` of 0 smooths the image, 1 leaves it as it is, and 2 sharpens it."""
    return add(tones.Sharpness, x, factor=factor, **keywords)


def grayscale(x: NodeHandle, *, num_output_channels: int | None = None, **keywords: Unpack[Common]) -> NodeHandle:
    """The grey level, in 1 or 3 channels. By default there are as many as ``x`` has."""
    return add(tones.Grayscale, x, num_output_channels=num_output_channels, **keywords)


def to_rgb(x: NodeHandle, **keywords: Unpack[Common]) -> NodeHandle:
    """Gives a grey image three channels."""
    return add(tones.ToRgb, x, **keywords)


def shuffle_channels(x: NodeHandle, **keywords: Unpack[Seeded]) -> NodeHandle:
    """Puts the channels in a random order."""
    return add(tones.ShuffleChannels, x, **keywords)


def pixel_noise(
    x: NodeHandle, *, mean: Number = 0.0, sigma: Number = 0.1, clip: bool = True, **keywords: Unpack[SeededColoured]
) -> NodeHandle:
    """Adds normal noise. Unlike in ``gaussian_noise``, ``mean`` and ``sigma`` are fractions of white."""
    return add(tones.PixelNoise, x, mean=mean, sigma=sigma, clip=clip, **keywords)


def jpeg_compression(x: NodeHandle, *, quality: Range, **keywords: Unpack[Seeded]) -> NodeHandle:
    """A uint8 image as it would be after saving it as a JPEG. ``quality`` is from 1 to 100, or a range."""
    return add(compression.JpegCompression, x, quality=quality, **keywords)


def linear_transformation(
    x: NodeHandle, *, matrix: Any, mean: Any, device: str | None = None, when: Integer | None = None
) -> NodeHandle:
    """``(x - mean) @ matrix`` of each image, flattened channels first, as in ZCA whitening. It gives float32."""
    return add(whitening.LinearTransformation, x, matrix=matrix, mean=mean, device=device, when=when)
