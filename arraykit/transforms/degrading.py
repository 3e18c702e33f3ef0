"""Blur, noise, compression, erasing and whitening.

Like the transforms of colour, they apply only to a sample's images.
"""

from collections.abc import Sequence
from typing import Any

from arraykit.data.sample import Sample
from arraykit.ops import blurring, compression, erasing, tones, whitening, windows
from arraykit.ops.core import checks
from arraykit.transforms.base import Transform, When
from arraykit.transforms.colour import add_colour, checked, colour_nodes

_ARRAY = checks.Check("an array of finite numbers", whitening.as_floats)


class GaussianBlur(Transform):
    """Blurs with a Gaussian kernel. Beyond an edge the image is mirrored.

    Args:
        kernel_size: One odd side, or (width, height).
        sigma: The kernel's deviation in pixels, or a range to draw it from.

    Example::

        T.GaussianBlur(23, sigma=(0.1, 2.0), p=0.5)
    """

    def __init__(
        self, kernel_size: int | Sequence[int], sigma: float | Sequence[float] = (0.1, 2.0), *, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.kernel_size = checked(self.name, "kernel_size", blurring.ODD_TAPS, kernel_size)
        self.sigma = checked(self.name, "sigma", blurring.SIGMAS, sigma)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(
            self.name, sample, blurring.GaussianBlur, when, kernel_size=self.kernel_size, sigma=self.sigma
        )


class GaussianNoise(Transform):
    """Adds normal noise. Each image of a sample gets noise of its own.

    Args:
        mean: The mean of the noise, as a fraction of white, whatever the dtype.
        sigma: Its standard deviation, as a fraction of white.
        clip: Whether results are kept between 0 and white. Without it, uint8 wraps round, as in torchvision.

    Example::

        T.GaussianNoise(sigma=0.05)
    """

    def __init__(self, mean: float = 0.0, sigma: float = 0.1, clip: bool = True, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.mean = checked(self.name, "mean", checks.real(), mean)
        self.sigma = checked(self.name, "sigma", tones.FACTOR, sigma)
        self.clip = checks.FLAG(self.name, "clip", clip)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        arguments = {"mean": self.mean, "sigma": self.sigma, "clip": self.clip, "white": "dtype", "when": when}
        images = colour_nodes(self.name, sample).items()
        return sample.with_nodes({name: x.builder.add(tones.PixelNoise, x, **arguments) for name, x in images})


class JPEG(Transform):
    """Gives the pixels that saving a uint8 image as a JPEG and loading it again would.

    Args:
        quality: From 1 to 100, or a range to draw it from, ends included.

    Example::

        T.JPEG((30, 90))
    """

    def __init__(self, quality: int | Sequence[int], *, p: float = 1.0) -> None:
        super().__init__(p)
        self.quality = checked(self.name, "quality", compression.QUALITIES, quality)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, compression.JpegCompression, when, quality=self.quality)


class RandomErasing(Transform):
    """Covers a random rectangle, with the probability ``p``. Masks and boxes stay as they are.

    Args:
        scale: The range of the rectangle's fraction of the area.
        ratio: The range of its height over its width.
        value: A number, one for each channel, or ``"random"`` for standard normal noise.
        inplace: It makes no difference, since no input is ever changed and no copy is made.

    Example::

        T.Compose([T.Normalize(MEAN, STD), T.RandomErasing(0.25, value="random")])
    """

    def __init__(
        self,
        p: float = 0.5,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        value: float | Sequence[float] | str = 0.0,
        inplace: bool = False,
    ) -> None:
        super().__init__(p)
        self.scale = checked(self.name, "scale", erasing.SCALES, scale)
        self.ratio = checked(self.name, "ratio", windows.RATIOS, ratio)
        self.value = checked(self.name, "value", erasing.VALUE, value)
        self.inplace = checks.FLAG(self.name, "inplace", inplace)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(
            self.name, sample, erasing.RandomErase, when, p=1, scale=self.scale, ratio=self.ratio, value=self.value
        )


class LinearTransformation(Transform):
    """Computes ``(x - mean_vector) @ transformation_matrix`` of each flattened image, as in ZCA whitening.

    Images are flattened with their channels first. The result is float32, and has the image's shape.

    Args:
        transformation_matrix: An array of any library, with a row and a column for each value of an image.
        mean_vector: An array with an element for each value of an image.

    Example::

        T.Compose([T.ToTensor(), T.LinearTransformation(zca, mean)])
    """

    def __init__(self, transformation_matrix: Any, mean_vector: Any, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.transformation_matrix = _ARRAY(self.name, "transformation_matrix", transformation_matrix)
        self.mean_vector = _ARRAY(self.name, "mean_vector", mean_vector)
        shapes = self.transformation_matrix.shape, self.mean_vector.shape
        if len(shapes[1]) != 1 or shapes[0] != shapes[1] * 2:
            raise ValueError(
                f"{self.name}: transformation_matrix must be square, and mean_vector as long as one of its sides, got "
                f"shapes {shapes[0]} and {shapes[1]}"
            )

    def add_operators(self, sample: Sample, when: When) -> Sample:
        matrix, mean = self.transformation_matrix, self.mean_vector
        return add_colour(self.name, sample, whitening.LinearTransformation, when, matrix=matrix, mean=mean)
