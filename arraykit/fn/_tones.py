"""torchvision's operations on tones and channels. They keep their input's layout."""

from typing import Any, Unpack

from arraykit.fn._nodes import Coloured, Common, Integer, Number, Range, Seeded, SeededColoured, add
from arraykit.ops import compression, tones, whitening
from arraykit.pipeline.graph.builder import NodeHandle


def invert(x: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Makes the negative of each image, ``white - x``.

    Example::

        x = fn.invert(x, when=fn.random.coin_flip())
    """
    return add(tones.Invert, x, **keywords)


def solarize(
    x: NodeHandle, *, threshold: Number = 0.5, relative: bool | None = None, **keywords: Unpack[Coloured]
) -> NodeHandle:
    """Inverts the bright values.

    Args:
        threshold: The least value that is inverted.
        relative: Whether that is a fraction of white. None takes a float from 0 to 1 for one, as rocAL does.

    Example::

        x = fn.solarize(x, threshold=128, when=fn.random.coin_flip(probability=0.2))
    """
    return add(tones.Solarize, x, threshold=threshold, relative=relative, **keywords)


def posterize(
    x: NodeHandle, *, bits: Integer | None = None, num_bits: Integer | None = None, **keywords: Unpack[Coloured]
) -> NodeHandle:
    """Rounds each value down to one of a few levels.

    Args:
        bits: How many bits remain, so that there are ``2**bits`` levels. None keeps 4.
        num_bits: rocAL's name for ``bits``.

    Example::

        x = fn.posterize(x, bits=4)
    """
    return add(tones.Posterize, x, bits=bits, num_bits=num_bits, **keywords)


def autocontrast(x: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Stretches each channel, so that it spans the range from 0 to white.

    Example::

        x = fn.autocontrast(x)
    """
    return add(tones.Autocontrast, x, **keywords)


def equalize(x: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Flattens each channel's histogram.

    Example::

        x = fn.equalize(x)
    """
    return add(tones.Equalize, x, **keywords)


def sharpness(x: NodeHandle, *, factor: Number, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Sharpens or smooths each image.

    Args:
        factor: 0 smooths the image, 1 leaves it as it is, and 2 sharpens it.

    Example::

        x = fn.sharpness(x, factor=fn.uniform([0.5, 2]))
    """
    return add(tones.Sharpness, x, factor=factor, **keywords)


def grayscale(x: NodeHandle, *, num_output_channels: int | None = None, **keywords: Unpack[Common]) -> NodeHandle:
    """Converts each image to its grey level.

    Args:
        num_output_channels: 1 or 3. By default the result has as many channels as ``x``.

    Example::

        x = fn.grayscale(x, when=fn.random.coin_flip(probability=0.2))
    """
    return add(tones.Grayscale, x, num_output_channels=num_output_channels, **keywords)


def to_rgb(x: NodeHandle, **keywords: Unpack[Common]) -> NodeHandle:
    """Gives a grey image three equal channels. An image that has three or more stays as it is.

    Example::

        x = fn.to_rgb(fn.grayscale(x, num_output_channels=1))
    """
    return add(tones.ToRgb, x, **keywords)


def shuffle_channels(x: NodeHandle, **keywords: Unpack[Seeded]) -> NodeHandle:
    """Puts the channels of each image in a random order.

    Example::

        x = fn.shuffle_channels(x)
    """
    return add(tones.ShuffleChannels, x, **keywords)


def pixel_noise(
    x: NodeHandle, *, mean: Number = 0.0, sigma: Number = 0.1, clip: bool = True, **keywords: Unpack[SeededColoured]
) -> NodeHandle:
    """Adds normal noise. Unlike in ``gaussian_noise``, its strength is the same for every dtype.

    Args:
        mean: The mean of the noise, as a fraction of white.
        sigma: Its standard deviation, as a fraction of white.
        clip: Whether results are kept between 0 and white.

    Example::

        x = fn.pixel_noise(x, sigma=0.05)
    """
    return add(tones.PixelNoise, x, mean=mean, sigma=sigma, clip=clip, **keywords)


def jpeg_compression(x: NodeHandle, *, quality: Range, **keywords: Unpack[Seeded]) -> NodeHandle:
    """Gives a uint8 image the artefacts of being saved as a JPEG.

    Args:
        quality: The quality from 1 to 100, or a range to draw it from.

    Example::

        x = fn.jpeg_compression(x, quality=(30, 90))
    """
    return add(compression.JpegCompression, x, quality=quality, **keywords)


def linear_transformation(
    x: NodeHandle, *, matrix: Any, mean: Any, device: str | None = None, when: Integer | None = None
) -> NodeHandle:
    """Computes ``(x - mean) @ matrix`` of each flattened image, as in ZCA whitening.

    Images are flattened with their channels first. The result is float32, and has the image's shape.

    Args:
        matrix: A square matrix, with a row for each value of an image.
        mean: A vector with an element for each value of an image.

    Example::

        small = fn.resize(x, resize_width=8, resize_height=8)
        x = fn.linear_transformation(small, matrix=np.eye(192), mean=np.full(192, 128))
    """
    return add(whitening.LinearTransformation, x, matrix=matrix, mean=mean, device=device, when=when)
