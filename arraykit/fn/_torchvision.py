"""The operators behind ``arraykit.transforms``, which have torchvision's sizes, rounding and edges.

Each geometric one takes further inputs, such as masks, which get the same geometry, and then gives a node for each.
They take any number of channels and any real dtype, and their ``when`` may change the size of only some samples.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Common, Integer, Nodes, Number, add, add_each
from arraykit.ops import mirroring, projecting, ranges, scaling
from arraykit.ops.padding import CropOrPad, PadSides, RandomPaddedCrop, ZoomOut
from arraykit.pipeline.graph.builder import NodeHandle


class Filtered(Common, total=False):
    """The further keywords of a resize."""

    interpolation: str
    antialias: bool


class Filled(Common, total=False):
    """Those of an operator that may reach outside the image."""

    fill_value: Colour
    mask_fill_value: int


def resize_to(
    x: NodeHandle,
    *others: NodeHandle,
    size: Sequence[int] | None = None,
    shorter: Integer | None = None,
    max_size: int | None = None,
    **keywords: Unpack[Filtered],
) -> Nodes:
    """To ``size``, which is (height, width), or by the shorter side, with the longer at most ``max_size``."""
    return add_each(scaling.ResizeTo, x, others, size=size, shorter=shorter, max_size=max_size, **keywords)


def resize_within(
    x: NodeHandle, *others: NodeHandle, shorter: Integer, max_size: int | None = None, **keywords: Unpack[Filtered]
) -> Nodes:
    """By one factor, as ``RandomShortestSize`` rounds it."""
    return add_each(scaling.ResizeWithin, x, others, shorter=shorter, max_size=max_size, **keywords)


def resize_to_fit(
    x: NodeHandle, *others: NodeHandle, size: Sequence[int], cover: bool = False, **keywords: Unpack[Filtered]
) -> Nodes:
    """By one factor, so that the image just fits within ``size``, or just covers it."""
    return add_each(scaling.ResizeToFit, x, others, size=size, cover=cover, **keywords)


def scale_jitter(
    x: NodeHandle, *others: NodeHandle, size: Sequence[int], scale: Number = 1.0, **keywords: Unpack[Filtered]
) -> Nodes:
    """To ``scale`` times the size at which the image just fits within ``size``."""
    return add_each(scaling.ScaleJitter, x, others, size=size, scale=scale, **keywords)


def resized_crop(
    x: NodeHandle,
    *others: NodeHandle,
    size: Sequence[int],
    scale: Sequence[float] = (0.08, 1.0),
    ratio: Sequence[float] = (3 / 4, 4 / 3),
    seed: int = 0,
    **keywords: Unpack[Filtered],
) -> Nodes:
    """A random window as torchvision draws it, resized to ``size``, which is (height, width)."""
    return add_each(scaling.ResizedCrop, x, others, size=size, scale=scale, ratio=ratio, seed=seed, **keywords)


def mirror(
    x: NodeHandle, *others: NodeHandle, vertical: bool = False, device: str | None = None, when: Integer | None = None
) -> Nodes:
    """Left to right, or upside down."""
    return add_each(mirroring.Mirror, x, others, vertical=vertical, device=device, when=when)


def crop_or_pad(
    x: NodeHandle,
    *others: NodeHandle,
    size: Sequence[int],
    top: float = 0.5,
    left: float = 0.5,
    round_down: bool = False,
    pads: bool = True,
    padding_mode: str = "constant",
    **keywords: Unpack[Filled],
) -> Nodes:
    """A window of ``size``, by default in the middle. A smaller image is padded; without ``pads`` the crop fuses."""
    return add_each(
        CropOrPad,
        x,
        others,
        size=size,
        top=top,
        left=left,
        round_down=round_down,
        pads=pads,
        padding_mode=padding_mode,
        **keywords,
    )


def random_padded_crop(
    x: NodeHandle,
    *others: NodeHandle,
    size: Sequence[int],
    padding: int | Sequence[int] = 0,
    pad_if_needed: bool = False,
    padding_mode: str = "constant",
    seed: int = 0,
    **keywords: Unpack[Filled],
) -> Nodes:
    """A window of ``size`` at a uniform place in the padded image."""
    return add_each(
        RandomPaddedCrop,
        x,
        others,
        size=size,
        padding=padding,
        pad_if_needed=pad_if_needed,
        padding_mode=padding_mode,
        seed=seed,
        **keywords,
    )


def pad_sides(
    x: NodeHandle,
    *others: NodeHandle,
    padding: int | Sequence[int],
    padding_mode: str = "constant",
    **keywords: Unpack[Filled],
) -> Nodes:
    """A border at the left, top, right and bottom: "constant", "edge", "reflect" or "symmetric"."""
    return add_each(PadSides, x, others, padding=padding, padding_mode=padding_mode, **keywords)


def zoom_out(
    x: NodeHandle,
    *others: NodeHandle,
    side_range: Sequence[float] = (1.0, 4.0),
    padding_mode: str = "constant",
    seed: int = 0,
    **keywords: Unpack[Filled],
) -> Nodes:
    """The image at a random place on a larger canvas."""
    return add_each(ZoomOut, x, others, side_range=side_range, padding_mode=padding_mode, seed=seed, **keywords)


def affine(
    x: NodeHandle,
    *others: NodeHandle,
    angle: Number = 0.0,
    translate_x: Number = 0.0,
    translate_y: Number = 0.0,
    scale: Number = 1.0,
    shear_x: Number = 0.0,
    shear_y: Number = 0.0,
    center: Sequence[float] | None = None,
    expand: bool = False,
    interpolation: str = "nearest",
    **keywords: Unpack[Filled],
) -> Nodes:
    """Sheared, scaled and turned clockwise about ``center``, and translated by fractions of the sides."""
    return add_each(
        projecting.ShearScaleRotate,
        x,
        others,
        angle=angle,
        translate_x=translate_x,
        translate_y=translate_y,
        scale=scale,
        shear_x=shear_x,
        shear_y=shear_y,
        center=center,
        expand=expand,
        interpolation=interpolation,
        **keywords,
    )


def random_perspective(
    x: NodeHandle,
    *others: NodeHandle,
    distortion_scale: float = 0.5,
    interpolation: str = "bilinear",
    seed: int = 0,
    **keywords: Unpack[Filled],
) -> Nodes:
    """Each corner moves inwards at random."""
    return add_each(
        projecting.RandomPerspective,
        x,
        others,
        distortion_scale=distortion_scale,
        interpolation=interpolation,
        seed=seed,
        **keywords,
    )


def elastic(
    x: NodeHandle,
    *others: NodeHandle,
    alpha: float | Sequence[float] = 50.0,
    sigma: float | Sequence[float] = 5.0,
    interpolation: str = "bilinear",
    seed: int = 0,
    **keywords: Unpack[Filled],
) -> Nodes:
    """The pixels shift by a smooth random field."""
    return add_each(
        projecting.Elastic, x, others, alpha=alpha, sigma=sigma, interpolation=interpolation, seed=seed, **keywords
    )


def to_dtype(
    x: NodeHandle, *, dtype: Any = None, scale: bool = False, device: str | None = None, when: Integer | None = None
) -> NodeHandle:
    """To ``dtype``, by default a float. With ``scale``, white stays white."""
    return add(ranges.ToDtype, x, dtype=dtype, scale=scale, device=device, when=when)


def standardize(
    x: NodeHandle,
    *,
    mean: Colour,
    std: Colour,
    dtype: Any = None,
    device: str | None = None,
    when: Integer | None = None,
) -> NodeHandle:
    """``(x - mean) / std`` for each channel, with integers first taken to 0..1."""
    return add(ranges.Standardize, x, mean=mean, std=std, dtype=dtype, device=device, when=when)
