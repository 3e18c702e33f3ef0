"""The augmentations of today's training recipes, with torchvision's meaning. They keep their input's layout."""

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
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order.

    Args:
        brightness: The range to draw the factor from, or a parameter that is the factor. None changes nothing.
        contrast: The same for the contrast.
        saturation: The same for the saturation.
        hue: The range of the rotation, as a fraction of the colour wheel. One number v means from -v to v.
        convention: What one number for a factor means, which is otherwise an error. With ``"torchvision"`` it is how
            far the range reaches from 1. With ``"rocal"`` it is the factor itself, and ``hue`` is in degrees.

    Example::

        x = fn.color_jitter(x, brightness=(0.6, 1.4), contrast=(0.6, 1.4), hue=0.1)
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
    """Changes brightness, contrast, saturation and hue, each only in some images, as SSD does.

    Args:
        brightness: The range of the factor on the brightness.
        contrast: The range of the factor on the contrast.
        saturation: The range of the factor on the saturation.
        hue: The range of the rotation, as a fraction of the colour wheel.
        p: The probability of each of the four changes.

    Example::

        x = fn.photometric_distort(x, p=0.8)
    """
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
    """Applies several random operations to each image, as torchvision's ``RandAugment`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        num_ops: How many operations each image gets.
        magnitude: Their strength, from 0 to ``num_magnitude_bins - 1``.
        num_magnitude_bins: How many strengths there are.
        interpolation_type: The filter of the operations that warp.
        fill_value: The colour outside the image: one number, or one for each channel. It is black by default.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x = fn.rand_augment(x, num_ops=2, magnitude=9)
    """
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
    """Applies one random operation at a random strength, as torchvision's ``TrivialAugmentWide`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        num_magnitude_bins: How many strengths there are.
        interpolation_type: The filter of the operations that warp.
        fill_value: The colour outside the image: one number, or one for each channel. It is black by default.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x = fn.trivial_augment(x)
    """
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
    """Applies a random pair of operations from a learned policy, as torchvision's ``AutoAugment`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        policy: The data set that the policy was learned on: ``"imagenet"``, ``"cifar10"`` or ``"svhn"``.
        interpolation_type: The filter of the operations that warp.
        fill_value: The colour outside the image: one number, or one for each channel. It is black by default.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x = fn.auto_augment(x, policy="cifar10")
    """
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
    """Blends each image with several augmented copies of itself, as torchvision's ``AugMix`` does.

    Args:
        severity: The operations' strengths are drawn from the lowest ``severity`` of 10.
        mixture_width: How many copies there are. Each goes through its own chain of random operations.
        chain_depth: How many operations a chain has. With -1 it has 1 to 3, at random.
        alpha: The concentration of the Dirichlet and beta distributions that the weights are drawn from.
        all_ops: Whether the operations include brightness, colour, contrast and sharpness.
        interpolation_type: The filter of the operations that warp.
        fill_value: The colour outside the image: one number, or one for each channel. It is black by default.

    Example::

        x = fn.aug_mix(x, severity=5)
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
    """Covers a random rectangle of the image, as torchvision's ``RandomErasing`` does.

    Args:
        p: The probability that an image gets a rectangle.
        scale: The range of the rectangle's fraction of the area.
        ratio: The range of its height over its width.
        value: Its colour, or ``"random"`` for standard normal noise, which suits normalized images.

    Example::

        x = fn.random_erase(fn.normalize(x), p=0.25, value="random")
    """
    return add(erasing.RandomErase, x, p=p, scale=scale, ratio=ratio, value=value, **keywords)


def gaussian_blur(
    x: NodeHandle, *, kernel_size: int | Sequence[int], sigma: Range = (0.1, 2.0), **keywords: Unpack[Seeded]
) -> NodeHandle:
    """Blurs with a Gaussian kernel, as torchvision's ``GaussianBlur`` does.

    Args:
        kernel_size: One odd side, or (width, height).
        sigma: The standard deviation in pixels, or a range to draw it from.

    Example::

        x = fn.gaussian_blur(x, kernel_size=23, when=fn.random.coin_flip())
    """
    return add(blurring.GaussianBlur, x, kernel_size=kernel_size, sigma=sigma, **keywords)


def _mix(
    kind: type[mixing.Mix], x: NodeHandle, labels: NodeHandle | None, classes: int | None, /, **arguments: Any
) -> tuple[NodeHandle, NodeHandle]:
    """Adds a mix of ``x``, and the node of the labels that goes with it."""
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
    """Blends each image with the one before it in the batch, and mixes their labels by the same weight.

    All images must have one size.

    Args:
        labels: The reader's labels, or those of an earlier mix. They may be left out.
        alpha: The batch's weight is drawn from Beta(alpha, alpha).
        num_classes: How many columns the labels get. By default there is one for each class of the data set.
        whole_batch: Whether the first sample's ``when`` holds for its whole batch.

    Returns:
        The images, and float32 labels of shape (N, ``num_classes``). Pass both to ``set_outputs``.

    Example::

        x, soft_labels = fn.mixup(x, alpha=0.2)
    """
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
    """Pastes into each image a rectangle from the one before it in the batch, and mixes their labels by area.

    All images must have one size.

    Args:
        labels: The reader's labels, or those of an earlier mix. They may be left out.
        alpha: The rectangle's fraction of the area is drawn from Beta(alpha, alpha), once for a batch.
        num_classes: How many columns the labels get. By default there is one for each class of the data set.
        whole_batch: Whether the first sample's ``when`` holds for its whole batch.

    Returns:
        The images, and float32 labels of shape (N, ``num_classes``). Pass both to ``set_outputs``.

    Example::

        x, soft_labels = fn.cutmix(x, alpha=1.0)
    """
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
    """Applies either ``mixup`` or ``cutmix`` to each batch, at random.

    Args:
        labels: The reader's labels, or those of an earlier mix. They may be left out.
        alpha: The ``alpha`` of ``mixup``.
        cutmix_alpha: The ``alpha`` of ``cutmix``.
        cutmix_probability: The probability that a batch gets ``cutmix``.
        num_classes: How many columns the labels get. By default there is one for each class of the data set.
        whole_batch: Whether the first sample's ``when`` holds for its whole batch.

    Returns:
        The images, and float32 labels of shape (N, ``num_classes``). Pass both to ``set_outputs``.

    Example::

        x, soft_labels = fn.mixup_or_cutmix(x, alpha=0.2, cutmix_alpha=1.0)
    """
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
