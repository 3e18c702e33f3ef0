"""The operators behind ``arraykit.transforms``, which have torchvision's sizes, rounding and edges.

Each geometric one takes further inputs, such as masks, which get the same geometry, and then returns a node for each.
They take any number of channels and any real dtype. Their ``when`` may change the size of only some samples.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Common, Integer, Nodes, Number, add, add_each
from arraykit.ops import mirroring, projecting, ranges, scaling
from arraykit.ops.padding import CropOrPad, PadSides, RandomPaddedCrop, ZoomOut
from arraykit.pipeline.graph.builder import NodeHandle


class Filtered(Common, total=False):
    """The keywords of an operator that resizes."""

    interpolation: str
    antialias: bool


class Filled(Common, total=False):
    """The keywords of an operator that may reach outside the image."""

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
    """Resizes each image as torchvision's ``Resize`` does. Give ``size``, or ``shorter`` or ``max_size`` or both.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The result's (height, width).
        shorter: The length of the shorter side. The proportions stay.
        max_size: A limit on the longer side. Without ``shorter`` it is the length of that side.
        **keywords: Also ``interpolation``, by default ``"bilinear"``, and ``antialias``, by default True.

    Example::

        x = fn.resize_to(x, shorter=800, max_size=1333)
    """
    return add_each(scaling.ResizeTo, x, others, size=size, shorter=shorter, max_size=max_size, **keywords)


def resize_within(
    x: NodeHandle, *others: NodeHandle, shorter: Integer, max_size: int | None = None, **keywords: Unpack[Filtered]
) -> Nodes:
    """Resizes each image by one factor, with the rounding of torchvision's ``RandomShortestSize``.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        shorter: The length of the shorter side.
        max_size: A limit on the longer side, which lowers the factor where it is needed.
        **keywords: As for ``resize_to``.

    Example::

        x = fn.resize_within(x, shorter=480, max_size=640)
    """
    return add_each(scaling.ResizeWithin, x, others, shorter=shorter, max_size=max_size, **keywords)


def resize_to_fit(
    x: NodeHandle, *others: NodeHandle, size: Sequence[int], cover: bool = False, **keywords: Unpack[Filtered]
) -> Nodes:
    """Resizes each image by one factor, so that it just fits within ``size``.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The (height, width) to fit within.
        cover: Whether the image just covers ``size`` instead.
        **keywords: As for ``resize_to``.

    Example::

        x = fn.crop_or_pad(fn.resize_to_fit(x, size=(640, 640)), size=(640, 640), fill_value=114)  # a letterbox
    """
    return add_each(scaling.ResizeToFit, x, others, size=size, cover=cover, **keywords)


def scale_jitter(
    x: NodeHandle, *others: NodeHandle, size: Sequence[int], scale: Number = 1.0, **keywords: Unpack[Filtered]
) -> Nodes:
    """Resizes each image to a multiple of the size at which it just fits within ``size``.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The (height, width) to fit within.
        scale: The multiple.
        **keywords: As for ``resize_to``.

    Example::

        x = fn.scale_jitter(x, size=(640, 640), scale=fn.uniform([0.1, 2.0]))
    """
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
    """Crops a random window and resizes it, exactly as torchvision's ``RandomResizedCrop`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The result's (height, width).
        scale: The range of the window's fraction of the image's area.
        ratio: The range of the window's width over its height.
        **keywords: As for ``resize_to``.

    Example::

        x = fn.resized_crop(x, size=(224, 224), scale=(0.35, 1))
    """
    return add_each(scaling.ResizedCrop, x, others, size=size, scale=scale, ratio=ratio, seed=seed, **keywords)


def mirror(
    x: NodeHandle, *others: NodeHandle, vertical: bool = False, device: str | None = None, when: Integer | None = None
) -> Nodes:
    """Flips each image left to right. The images may have any channels and any dtype.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        vertical: Whether to flip upside down instead.

    Example::

        x, mask = fn.mirror(x, mask, when=fn.random.coin_flip())
    """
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
    """Crops a window of ``size``, by default from the middle, and pads an image that is smaller.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The result's (height, width).
        top: Where the window lies, from 0 at the top to 1 at the bottom.
        left: Where the window lies, from 0 at the left edge to 1 at the right.
        round_down: Whether a position between two pixels rounds down. Otherwise halves round to even.
        pads: False makes a smaller image an error, and lets the crop fuse with other operators.
        padding_mode: As for ``pad_sides``.
        **keywords: Also ``fill_value`` and ``mask_fill_value``, as for ``pad_sides``.

    Example::

        x = fn.crop_or_pad(x, size=(224, 224))
    """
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
    """Pads each image and crops a window at a random place, as torchvision's ``RandomCrop`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The result's (height, width).
        padding: What is added first, as for ``pad_sides``.
        pad_if_needed: Whether an image that is still too small is padded further. Otherwise it is an error.
        padding_mode: As for ``pad_sides``.
        **keywords: Also ``fill_value`` and ``mask_fill_value``, as for ``pad_sides``.

    Example::

        x = fn.random_padded_crop(x, size=(32, 32), padding=4)
    """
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
    """Adds a border, as torchvision's ``Pad`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        padding: The border's pixels on each side. A negative number crops.
        padding_mode: ``"constant"`` shows the fill, ``"edge"`` repeats the outermost pixel, and ``"reflect"`` and
            ``"symmetric"`` mirror the image without and with that pixel.
        **keywords: Also ``fill_value``, the border's colour, and ``mask_fill_value``, its value in masks. Both are 0 by
            default.

    Example::

        x, mask = fn.pad_sides(x, mask, padding=(16, 0), fill_value=114, mask_fill_value=255)
    """
    return add_each(PadSides, x, others, padding=padding, padding_mode=padding_mode, **keywords)


def zoom_out(
    x: NodeHandle,
    *others: NodeHandle,
    side_range: Sequence[float] = (1.0, 4.0),
    padding_mode: str = "constant",
    seed: int = 0,
    **keywords: Unpack[Filled],
) -> Nodes:
    """Places each image at random on a larger canvas, as torchvision's ``RandomZoomOut`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        side_range: The range of the factor by which the canvas is higher and wider than the image.
        padding_mode: As for ``pad_sides``.
        **keywords: Also ``fill_value`` and ``mask_fill_value``, as for ``pad_sides``.

    Example::

        x = fn.zoom_out(x, fill_value=(123, 117, 104), when=fn.random.coin_flip())
    """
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
    """Shears, scales, rotates and translates each image, as torchvision's ``affine`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        angle: The rotation, in degrees clockwise.
        translate_x: The shift to the right, as a fraction of the width.
        translate_y: The shift downwards, as a fraction of the height.
        scale: The enlargement.
        shear_x: The shear along the rows, in degrees.
        shear_y: The shear along the columns, in degrees.
        center: The point that stays in place before the shift. By default it is the middle.
        expand: Whether the result grows to hold the whole image. It is only for a pure rotation.
        interpolation: The filter. Masks always take the nearest pixel.
        **keywords: Also ``fill_value`` and ``mask_fill_value``, as for ``pad_sides``.

    Example::

        x = fn.affine(x, angle=fn.uniform([-10, 10]), scale=fn.uniform([0.9, 1.1]), interpolation="bilinear")
    """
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
    """Warps the perspective at random, as torchvision's ``RandomPerspective`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        distortion_scale: How far each corner may move inwards, as a fraction of half the height and half the width.
        interpolation: The filter. Masks always take the nearest pixel.
        **keywords: Also ``fill_value`` and ``mask_fill_value``, as for ``pad_sides``.

    Example::

        x = fn.random_perspective(x, distortion_scale=0.3)
    """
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
    """Shifts the pixels by a smooth random field, as torchvision's ``ElasticTransform`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        alpha: The strength of the shifts.
        sigma: Their smoothness, in pixels.
        interpolation: The filter. Masks always take the nearest pixel.
        **keywords: Also ``fill_value`` and ``mask_fill_value``, as for ``pad_sides``.

    Example::

        x, mask = fn.elastic(x, mask, alpha=100)
    """
    return add_each(
        projecting.Elastic, x, others, alpha=alpha, sigma=sigma, interpolation=interpolation, seed=seed, **keywords
    )


def to_dtype(
    x: NodeHandle, *, dtype: Any = None, scale: bool = False, device: str | None = None, when: Integer | None = None
) -> NodeHandle:
    """Converts to another dtype, as torchvision's ``ToDtype`` does. Conversion to integers rounds towards zero.

    Args:
        dtype: The dtype of the result. None makes float32 of integers, and leaves floats as they are.
        scale: Whether values are scaled so that white stays white, as from 255 in uint8 to 1 in floats.

    Example::

        x = fn.to_dtype(x, dtype="float32", scale=True)
    """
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
    """Computes ``(x - mean) / std`` for each channel. Integer images are first scaled to the range 0 to 1.

    Args:
        mean: One number, or one for each channel.
        std: The standard deviation, in the same form.
        dtype: The float dtype of the result. None makes float32 of integers, and leaves floats as they are.

    Example::

        x = fn.standardize(x, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    """
    return add(ranges.Standardize, x, mean=mean, std=std, dtype=dtype, device=device, when=when)
