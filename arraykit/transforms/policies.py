"""The automatic augmentations.

torchvision's refuse masks and boxes, but here those follow the image, except in ``AugMix``.
"""

import enum
from typing import Any

from arraykit import fn, types
from arraykit.data.sample import Role, Sample
from arraykit.ops import mixing, policies
from arraykit.ops.core import checks
from arraykit.ops.core.alignment import Aligned
from arraykit.transforms.arguments import Fill, Interpolation, InterpolationMode, fill_for, fill_of, interpolation_of
from arraykit.transforms.base import Transform, When
from arraykit.transforms.colour import checked, colour_nodes
from arraykit.transforms.mixing import refuse_annotations
from arraykit.transforms.targets import add_geometry

_FILTERS = {
    "nearest": types.NEAREST_NEIGHBOR_INTERPOLATION,
    "bilinear": types.LINEAR_INTERPOLATION,
    "bicubic": types.CUBIC_INTERPOLATION,
}


class AutoAugmentPolicy(enum.StrEnum):
    """The data sets on which the policies of ``AutoAugment`` were learned.

    ``AutoAugment`` also takes torchvision's own constants, and the texts.
    """

    IMAGENET = "imagenet"
    CIFAR10 = "cifar10"
    SVHN = "svhn"

    def __repr__(self) -> str:
        return repr(self.value)


class _Automatic(Transform):
    def __init__(self, interpolation: Interpolation, fill: Fill, p: float) -> None:
        super().__init__(p)
        self.interpolation = interpolation_of(self.name, interpolation, _FILTERS)
        self.fill = fill_of(self.name, fill)

    def checked(self, kind: type[Aligned], name: str, given: Any) -> Any:
        """Checks ``given`` as the operator's argument ``name``, and returns it unrounded."""
        return checked(self.name, name, kind.arguments()[name].check, given)

    def add_rounds(self, sample: Sample, kind: type[Aligned], when: When, **arguments: Any) -> Sample:
        arguments |= {"interpolation_type": _FILTERS[self.interpolation], "white": "dtype"}
        result = add_geometry(self.name, sample, kind, when, fill=self.fill, **arguments)
        return sample.with_nodes({name: each.node for name, each in result.entries.items() if each.node})  # same sizes


class AutoAugment(_Automatic):
    """Applies one of the 25 pairs of operations that were learned on a data set.

    Args:
        policy: ``"imagenet"``, ``"cifar10"`` or ``"svhn"``, or an ``AutoAugmentPolicy``.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``. Masks take the nearest pixel.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.

    Example::

        T.AutoAugment(T.AutoAugmentPolicy.CIFAR10)
    """

    def __init__(
        self,
        policy: Any = AutoAugmentPolicy.IMAGENET,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.policy = checks.one_of(*AutoAugmentPolicy)(self.name, "policy", getattr(policy, "value", policy))

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.add_rounds(sample, policies.AutoAugment, when, policy=self.policy.value)


class RandAugment(_Automatic):
    """Applies several random operations, out of 14, to each image.

    Args:
        num_ops: How many operations each image gets.
        magnitude: Their strength, from 0 to ``num_magnitude_bins - 1``.
        num_magnitude_bins: How many strengths there are.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``. Masks take the nearest pixel.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.

    Example::

        T.RandAugment(num_ops=2, magnitude=9)
    """

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.num_ops = self.checked(policies.RandAugment, "num_ops", num_ops)
        self.num_magnitude_bins = policies.BINS(self.name, "num_magnitude_bins", num_magnitude_bins)
        self.magnitude = checks.integer(0, self.num_magnitude_bins - 1)(self.name, "magnitude", magnitude)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.add_rounds(
            sample, policies.RandAugment, when,
            num_ops=self.num_ops, magnitude=self.magnitude, num_magnitude_bins=self.num_magnitude_bins,
        )  # fmt: skip


class TrivialAugmentWide(_Automatic):
    """Applies one random operation, out of 14, at a random strength.

    Args:
        num_magnitude_bins: How many strengths there are.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``. Masks take the nearest pixel.
        fill: The value outside the image: a number, one for each channel, or a dict such as
            ``{"image": 114, "mask": 255}``. One number fills masks too.

    Example::

        T.TrivialAugmentWide(interpolation="bilinear")
    """

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.num_magnitude_bins = policies.BINS(self.name, "num_magnitude_bins", num_magnitude_bins)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return self.add_rounds(sample, policies.TrivialAugment, when, num_magnitude_bins=self.num_magnitude_bins)


class AugMix(_Automatic):
    """Blends the image with several augmented copies of itself. A sample must have one image, and no masks or boxes.

    Args:
        severity: The operations' strengths are drawn from the lowest ``severity`` of 10.
        mixture_width: How many copies there are. Each goes through its own chain of random operations.
        chain_depth: How many operations a chain has. With -1 it has 1 to 3, at random.
        alpha: The concentration of the Dirichlet and beta distributions that the weights are drawn from.
        all_ops: Whether the operations include brightness, colour, contrast and sharpness.
        interpolation: ``"nearest"``, ``"bilinear"`` or ``"bicubic"``.
        fill: The value outside the image: a number, or one for each channel.

    Example::

        T.AugMix(severity=3)
    """

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = None,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(interpolation, fill, p)
        self.severity = self.checked(policies.AugMixChain, "severity", severity)
        self.mixture_width = policies.MIXTURE_WIDTH(self.name, "mixture_width", mixture_width)
        self.chain_depth = self.checked(policies.AugMixChain, "chain_depth", chain_depth)
        self.alpha = checked(self.name, "alpha", mixing.CONCENTRATION, alpha)
        self.all_ops = checks.FLAG(self.name, "all_ops", all_ops)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        refuse_annotations(self.name, sample)
        (name, x), *others = colour_nodes(self.name, sample).items()
        if others:
            raise ValueError(f"{self.name}: a sample must have one image, got {name} and {others[0][0]}")
        mixed = fn.aug_mix(
            x, severity=self.severity, mixture_width=self.mixture_width, chain_depth=self.chain_depth, alpha=self.alpha,
            all_ops=self.all_ops, interpolation_type=_FILTERS[self.interpolation],
            fill_value=fill_for(self.name, self.fill, Role.IMAGE), white="dtype", when=when,
        )  # fmt: skip
        return sample.with_nodes({name: mixed})
