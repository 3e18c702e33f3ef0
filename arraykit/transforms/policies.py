"""The automatic augmentations. torchvision's refuse masks and boxes; here those follow, except in ``AugMix``."""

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
    """The data sets on which ``AutoAugment``'s policies were learned. It also takes torchvision's, and these texts."""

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
        """``given``, which must suit the operator's argument of that name."""
        return checked(self.name, name, kind.arguments()[name].check, given)

    def add_rounds(self, sample: Sample, kind: type[Aligned], when: When, **arguments: Any) -> Sample:
        arguments |= {"interpolation_type": _FILTERS[self.interpolation], "white": "dtype"}
        result = add_geometry(self.name, sample, kind, when, fill=self.fill, **arguments)
        return sample.with_nodes({name: each.node for name, each in result.entries.items() if each.node})  # same sizes


class AutoAugment(_Automatic):
    """Applies one of the 25 pairs of operations that were learned on a data set.

    Args:
        policy: ``"imagenet"``, ``"cifar10"`` or ``"svhn"``, or an ``AutoAugmentPolicy``.
        interpolation: That of the operations which move pixels: nearest, bilinear or bicubic.
        fill: What those show outside the image; by default 0.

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
    """Applies ``num_ops`` of 14 operations, each at ``magnitude``, which is below ``num_magnitude_bins``.

    ``interpolation`` and ``fill`` are as in ``AutoAugment``.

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
    """Applies one of 14 operations, at one of ``num_magnitude_bins`` magnitudes.

    ``interpolation`` and ``fill`` are as in ``AutoAugment``.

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
    """Blends the image with ``mixture_width`` chains of random operations on it. A sample must have just one image.

    Args:
        severity: How many of the 10 magnitudes are drawn from, starting with the weakest.
        chain_depth: The operations in a chain; with -1, from 1 to 3.
        alpha: That of the Dirichlet distribution of the shares.
        all_ops: Whether brightness, colour, contrast and sharpness are among the operations.
        interpolation: As in ``AutoAugment``. So is ``fill``.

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
