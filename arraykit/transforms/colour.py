"""The transforms of colour. They apply only to a sample's images, and give all images of a sample the same draws.

As in torchvision, white is an integer dtype's maximum, and 1 for floats.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.data.sample import Sample
from arraykit.ops import jitter, tones
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.core.levels import Levelled
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import images_of

Reach = float | Sequence[float] | None


def checked(owner: str, name: str, check: checks.Check, given: Any) -> Any:
    """Checks ``given``, and returns it as a number or a tuple of numbers.

    Unlike ``check`` itself, it rounds nothing.
    """
    check(owner, name, given)
    plain = np.asarray(given).tolist()
    return tuple(plain) if isinstance(plain, list) else plain


def colour_nodes(owner: str, sample: Sample) -> dict[str, Any]:
    """Returns the nodes of the sample's images by name. Raises ``ValueError`` if it has none."""
    if not (images := images_of(sample)):
        raise ValueError(
            f"{owner}: the samples have no image, only the fields {', '.join(sample.entries)}; declare one with "
            "ak.data.Image"
        )
    return images


def add_colour(owner: str, sample: Sample, kind: type[Declaration], when: When, **arguments: Any) -> Sample:
    """Applies one operator to all images of the sample, with the same draws. ``owner`` names the transform."""
    images = colour_nodes(owner, sample)
    if issubclass(kind, Levelled):
        arguments["white"] = "dtype"
    nodes = next(iter(images.values())).builder.add_alike(kind, images.values(), when=when, **arguments)
    return sample.with_nodes(dict(zip(images, nodes, strict=True)))


class ColorJitter(Transform):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order. None changes nothing.

    Args:
        brightness: The range to draw the factor from. One number v means from 1 - v to 1 + v, but not below 0.
        contrast: The same for the contrast.
        saturation: The same for the saturation.
        hue: The range of the rotation, as a fraction of the colour wheel. One number v, at most 0.5, means from -v to
            v.

    Example::

        T.ColorJitter(0.4, 0.4, 0.2, 0.1)
    """

    def __init__(
        self, brightness: Reach = None, contrast: Reach = None, saturation: Reach = None, hue: Reach = None,
        *, p: float = 1.0,
    ) -> None:  # fmt: skip
        super().__init__(p)
        factors = checks.optional(jitter.FACTORS)
        self.brightness = checked(self.name, "brightness", factors, brightness)
        self.contrast = checked(self.name, "contrast", factors, contrast)
        self.saturation = checked(self.name, "saturation", factors, saturation)
        self.hue = checked(self.name, "hue", checks.optional(jitter.TURNS), hue)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(
            self.name, sample, jitter.ColorJitter, when, convention="torchvision",
            brightness=self.brightness, contrast=self.contrast, saturation=self.saturation, hue=self.hue,
        )  # fmt: skip


class RandomPhotometricDistort(Transform):
    """Changes brightness, contrast, saturation, hue and the order of the channels at random, as SSD does.

    Args:
        brightness: The range of the factor on the brightness.
        contrast: The range of the factor on the contrast.
        saturation: The range of the factor on the saturation.
        hue: The range of the rotation, as a fraction of the colour wheel.
        p: The probability of each of the five changes.

    Example::

        T.RandomPhotometricDistort(p=0.5)
    """

    def __init__(
        self,
        brightness: tuple[float, float] = (0.875, 1.125),
        contrast: tuple[float, float] = (0.5, 1.5),
        saturation: tuple[float, float] = (0.5, 1.5),
        hue: tuple[float, float] = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__(p)
        self.brightness = checked(self.name, "brightness", jitter.FACTORS, brightness)
        self.contrast = checked(self.name, "contrast", jitter.FACTORS, contrast)
        self.saturation = checked(self.name, "saturation", jitter.FACTORS, saturation)
        self.hue = checked(self.name, "hue", jitter.TURNS, hue)

    def probability(self) -> float:
        return 1.0

    def add_operators(self, sample: Sample, when: When) -> Sample:
        sample = add_colour(
            self.name, sample, jitter.PhotometricDistort, when, convention="torchvision", p=self.p,
            brightness=self.brightness, contrast=self.contrast, saturation=self.saturation, hue=self.hue,
        )  # fmt: skip
        return RandomChannelPermutation(p=self.p).add_to_graph(sample, when)


class Grayscale(Transform):
    """Converts images to their grey level.

    Args:
        num_output_channels: 1, or 3 for three equal channels.

    Example::

        T.Grayscale(3)
    """

    def __init__(self, num_output_channels: int = 1, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.num_output_channels = checks.one_of(1, 3)(self.name, "num_output_channels", num_output_channels)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Grayscale, when, num_output_channels=self.num_output_channels)


class RandomGrayscale(Transform):
    """Makes an image grey with the probability ``p``, and keeps its number of channels.

    Example::

        T.RandomGrayscale(0.2)
    """

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Grayscale, when)


class RGB(Transform):
    """Gives a grey image three channels. An image that has three or more stays as it is.

    Example::

        T.RGB()
    """

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.ToRgb, when)


class RandomChannelPermutation(Transform):
    """Puts the channels in a random order.

    Example::

        T.RandomChannelPermutation()
    """

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.ShuffleChannels, when)


class RandomInvert(Transform):
    """Replaces each value by white minus that value, with the probability ``p``.

    Example::

        T.RandomInvert(0.1)
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Invert, when)


class RandomPosterize(Transform):
    """Rounds each value down to one of a few levels, with the probability ``p``.

    Args:
        bits: How many bits remain, from 0 to 8, so that there are ``2**bits`` levels.

    Example::

        T.RandomPosterize(bits=4)
    """

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = tones.BITS(self.name, "bits", bits)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Posterize, when, bits=self.bits)


class RandomSolarize(Transform):
    """Inverts the bright values, with the probability ``p``.

    Args:
        threshold: The least value that is inverted, on the image's own scale: such as 128 for uint8, and 0.5 for
            floats.

    Example::

        T.RandomSolarize(128, p=0.2)
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = checked(self.name, "threshold", checks.real(), threshold)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Solarize, when, threshold=self.threshold, relative=False)


class RandomAutocontrast(Transform):
    """Stretches each channel to the range from 0 to white, with the probability ``p``.

    Example::

        T.RandomAutocontrast()
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Autocontrast, when)


class RandomEqualize(Transform):
    """Flattens each channel's histogram, with the probability ``p``.

    Example::

        T.RandomEqualize()
    """

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Equalize, when)


class RandomAdjustSharpness(Transform):
    """Sharpens or smooths images, with the probability ``p``.

    Args:
        sharpness_factor: 0 smooths, 1 changes nothing, and 2 sharpens.

    Example::

        T.RandomAdjustSharpness(2)
    """

    def __init__(self, sharpness_factor: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.sharpness_factor = checked(self.name, "sharpness_factor", tones.FACTOR, sharpness_factor)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return add_colour(self.name, sample, tones.Sharpness, when, factor=self.sharpness_factor)
