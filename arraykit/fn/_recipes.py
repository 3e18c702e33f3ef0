"""The operators of today's training recipes, with torchvision's meaning. They keep their input's layout."""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Integer, Nodes, Number, Range, Seeded, SeededColoured, add, add_each
from arraykit.ops import blurring, erasing, jitter, mixing, policies
from arraykit.ops.core import checks
from arraykit.ops.mixing import CONCENTRATION, SoftLabels
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.types import Interpolation


def color_jitter(
    x: NodeHandle,
    *,
    brightness: Range | None = None,
    contrast: Range | None = None,
    saturation: Range | None = None,
    hue: Range = 0.0,
    convention: str | None = None,
    **keywords: Unpack[SeededColoured],
) -> NodeHandle:
    """Random changes of colour, in a random order. Give each factor's range, as in ``brightness=(0.6, 1.4)``.

    One number is how far the range reaches from 1 with ``convention="torchvision"``, and the factor itself with
    ``convention="rocal"``. Without a convention it is an error.
    """
    return add(
        jitter.ColorJitter,
        x,
        brightness=brightness,
        contrast=contrast,
        saturation=saturation,
        hue=hue,
        convention=convention,
        **keywords,
    )


def photometric_distort(
    x: NodeHandle,
    *,
    brightness: Range = (0.875, 1.125),
    contrast: Range = (0.5, 1.5),
    saturation: Range = (0.5, 1.5),
    hue: Range = (-0.05, 0.05),
    p: float = 0.5,
    **keywords: Unpack[SeededColoured],
) -> NodeHandle:
    """Changes each of the four with probability ``p``, by a factor from its range."""
    return add(
        jitter.PhotometricDistort,
        x,
        brightness=brightness,
        contrast=contrast,
        saturation=saturation,
        hue=hue,
        p=p,
        **keywords,
    )


def rand_augment(
    x: NodeHandle,
    *others: NodeHandle,
    num_ops: int = 2,
    magnitude: Integer = 9,
    num_magnitude_bins: int = 31,
    interpolation_type: Interpolation = Interpolation.NEAREST_NEIGHBOR_INTERPOLATION,
    fill_value: Colour | None = None,
    mask_fill_value: int = 0,
    **keywords: Unpack[SeededColoured],
) -> Nodes:
    """``num_ops`` random operations."""
    return add_each(
        policies.RandAugment,
        x,
        others,
        num_ops=num_ops,
        magnitude=magnitude,
        num_magnitude_bins=num_magnitude_bins,
        interpolation_type=interpolation_type,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        **keywords,
    )


def trivial_augment(
    x: NodeHandle,
    *others: NodeHandle,
    num_magnitude_bins: int = 31,
    interpolation_type: Interpolation = Interpolation.NEAREST_NEIGHBOR_INTERPOLATION,
    fill_value: Colour | None = None,
    mask_fill_value: int = 0,
    **keywords: Unpack[SeededColoured],
) -> Nodes:
    """One random operation, at a random magnitude."""
    return add_each(
        policies.TrivialAugment,
        x,
        others,
        num_magnitude_bins=num_magnitude_bins,
        interpolation_type=interpolation_type,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        **keywords,
    )


def auto_augment(
    x: NodeHandle,
    *others: NodeHandle,
    policy: str = "imagenet",
    interpolation_type: Interpolation = Interpolation.NEAREST_NEIGHBOR_INTERPOLATION,
    fill_value: Colour | None = None,
    mask_fill_value: int = 0,
    **keywords: Unpack[SeededColoured],
) -> Nodes:
    """A random pair of operations from the policy that was learned on ``"imagenet"``, ``"cifar10"`` or ``"svhn"``."""
    return add_each(
        policies.AutoAugment,
        x,
        others,
        policy=policy,
        interpolation_type=interpolation_type,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        **keywords,
    )


def aug_mix(
    x: NodeHandle,
    *,
    severity: int = 3,
    mixture_width: int = 3,
    chain_depth: int = -1,
    alpha: float = 1.0,
    all_ops: bool = True,
    interpolation_type: Interpolation = Interpolation.LINEAR_INTERPOLATION,
    fill_value: Colour | None = None,
    white: float | str = "auto",
    **keywords: Unpack[Seeded],
) -> NodeHandle:
    """As torchvision's ``AugMix``: the image, blended with ``mixture_width`` chains of random operations on it.

    A chain has ``chain_depth`` operations, or by default 1 to 3, with magnitudes among the lowest ``severity`` of 10.
    ``all_ops`` adds brightness, colour, contrast and sharpness. The shares are drawn from Dirichlet(``alpha``).
    """
    width = policies.MIXTURE_WIDTH("aug_mix", "mixture_width", mixture_width)
    alpha = CONCENTRATION("aug_mix", "alpha", alpha)
    when, seed = keywords.get("when"), keywords.get("seed")

    def chain() -> NodeHandle:
        return add(
            policies.AugMixChain,
            x,
            severity=severity,
            chain_depth=chain_depth,
            all_ops=all_ops,
            interpolation_type=interpolation_type,
            fill_value=fill_value,
            white=white,
            when=when,
            seed=seed,
        )

    mixed = chain()
    # Blending in one chain after another, each by its own beta draw, gives weights that follow a Dirichlet.
    for count in range(1, width):
        mixed = add(mixing.RandomBlend, mixed, chain(), alpha=count * alpha, beta=alpha, when=when, seed=seed)
    return add(mixing.RandomBlend, x, mixed, alpha=alpha, beta=alpha, **keywords)


def random_erase(
    x: NodeHandle,
    *,
    p: Number = 0.5,
    scale: Sequence[float] = (0.02, 0.33),
    ratio: Sequence[float] = (0.3, 3.3),
    value: Colour | str = 0.0,
    **keywords: Unpack[Seeded],
) -> NodeHandle:
    """With probability ``p``, covers a random box with ``value``, which may be ``"random"``."""
    return add(erasing.RandomErase, x, p=p, scale=scale, ratio=ratio, value=value, **keywords)


def gaussian_blur(
    x: NodeHandle, *, kernel_size: int | Sequence[int], sigma: Range = (0.1, 2.0), **keywords: Unpack[Seeded]
) -> NodeHandle:
    """``kernel_size`` is one odd side, or (width, height). ``sigma`` is a number, or a range to draw from."""
    return add(blurring.GaussianBlur, x, kernel_size=kernel_size, sigma=sigma, **keywords)


def _mix(
    kind: type[mixing.Mix], x: NodeHandle, labels: NodeHandle | None, classes: int | None, /, **arguments: Any
) -> tuple[NodeHandle, NodeHandle]:
    builder = builder_of(kind.name, x)
    # The graph knows which mixes came before, so the labels are only checked.
    is_own = isinstance(labels, NodeHandle) and labels.builder is builder
    if labels is not None and not (
        is_own and (labels.id is None or isinstance(builder.declaration(labels.id), SoftLabels))
    ):
        raise ValueError(
            f"{kind.name}: labels must be those of the pipeline's reader or of an earlier mix, got {labels!r:.200}"
        )
    checks.optional(mixing.CLASSES)(kind.name, "num_classes", classes)
    images = add(kind, x, **arguments)
    return images, builder.add(SoftLabels, *builder.mixes_in(images), num_classes=classes)


def mixup(
    x: NodeHandle,
    labels: NodeHandle | None = None,
    *,
    alpha: float = 1.0,
    num_classes: int | None = None,
    whole_batch: bool = False,
    **keywords: Unpack[Seeded],
) -> tuple[NodeHandle, NodeHandle]:
    """Each image blended with the one before it, and the soft labels, for ``set_outputs``."""
    return _mix(mixing.MixUp, x, labels, num_classes, alpha=alpha, whole_batch=whole_batch, **keywords)


def cutmix(
    x: NodeHandle,
    labels: NodeHandle | None = None,
    *,
    alpha: float = 1.0,
    num_classes: int | None = None,
    whole_batch: bool = False,
    **keywords: Unpack[Seeded],
) -> tuple[NodeHandle, NodeHandle]:
    """Each image with a box from the one before it, and the soft labels, for ``set_outputs``."""
    return _mix(mixing.CutMix, x, labels, num_classes, alpha=alpha, whole_batch=whole_batch, **keywords)


def mixup_or_cutmix(
    x: NodeHandle,
    labels: NodeHandle | None = None,
    *,
    alpha: float = 1.0,
    cutmix_alpha: float = 1.0,
    cutmix_probability: float = 0.5,
    num_classes: int | None = None,
    whole_batch: bool = False,
    **keywords: Unpack[Seeded],
) -> tuple[NodeHandle, NodeHandle]:
    """Each batch after ``mixup`` or after ``cutmix``, and the soft labels, for ``set_outputs``."""
    return _mix(
        mixing.MixUpOrCutMix,
        x,
        labels,
        num_classes,
        alpha=alpha,
        cutmix_alpha=cutmix_alpha,
        cutmix_probability=cutmix_probability,
        whole_batch=whole_batch,
        **keywords,
    )
