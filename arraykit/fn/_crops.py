"""rocAL's operators that crop and resize images.

Each takes further inputs, such as masks, which get the same geometry, and then returns a node for each input.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Common, Integer, Nodes, Number, Range, Seeded, add_each
from arraykit.ops import cropping, resizing
from arraykit.ops.cropping import CropMirrorNormalize
from arraykit.ops.resizing import Resize
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.types import DataType, Interpolation, Layout, OutOfBounds, ScalingMode


class Sizing(Common, total=False):
    """The keywords of ``resize`` that the operators which include a resize also take."""

    max_size: Sequence[int]
    resize_longer: int
    resize_shorter: int
    scaling_mode: ScalingMode
    interpolation_type: Interpolation
    antialias: bool


def resize(
    x: NodeHandle,
    *others: NodeHandle,
    max_size: Sequence[int] = (),
    resize_longer: int = 0,
    resize_shorter: int = 0,
    resize_width: int = 0,
    resize_height: int = 0,
    scaling_mode: ScalingMode = ScalingMode.SCALING_MODE_DEFAULT,
    interpolation_type: Interpolation | None = None,
    antialias: bool = True,
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = None,
) -> Nodes:
    """Resizes each image. Give the width or height or both, or else the shorter or the longer side.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        max_size: A limit on the result: ``[both sides]`` or ``[width, height]``.
        resize_longer: The length of the longer side. The proportions stay.
        resize_shorter: The length of the shorter side. The proportions stay.
        resize_width: The width. With 0 it follows from the height.
        resize_height: The height. With 0 it follows from the width.
        scaling_mode: How the given lengths decide the size, as ``docs/operators.md`` lists.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.

    Example::

        x = fn.resize(x, resize_shorter=256)
    """
    return add_each(
        Resize,
        x,
        others,
        max_size=max_size,
        resize_longer=resize_longer,
        resize_shorter=resize_shorter,
        resize_width=resize_width,
        resize_height=resize_height,
        scaling_mode=scaling_mode,
        interpolation_type=interpolation_type,
        antialias=antialias,
        device=device,
        output_layout=output_layout,
        output_dtype=output_dtype,
    )


def crop_mirror_normalize(
    x: NodeHandle,
    *others: NodeHandle,
    crop: Sequence[int] | None = None,
    crop_pos_x: float | ParameterHandle = 0.5,
    crop_pos_y: float | ParameterHandle = 0.5,
    crop_w: int = 0,
    crop_h: int = 0,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    mirror: int | ParameterHandle = 0,
    white: float | str = "auto",
    out_of_bounds_policy: OutOfBounds = OutOfBounds.ERROR,
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = DataType.FLOAT,
    when: Integer | None = None,
) -> Nodes:
    """Crops, mirrors and normalizes in one step. The result is ``(x - mean) / std``.

    Unlike rocAL's, it mirrors only if ``mirror`` is given, and it gives float32 by default.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        crop: The window's (height, width). With no size at all, the whole image is kept.
        crop_pos_x: Where the window lies, from 0 at the left edge to 1 at the right.
        crop_pos_y: Where the window lies, from 0 at the top to 1 at the bottom.
        crop_w: The window's width, in place of ``crop``.
        crop_h: The window's height, in place of ``crop``.
        mean: One number, or one for each channel, on the pixels' own scale.
        std: The standard deviation, in the same form.
        mirror: 1 mirrors the image left to right.
        out_of_bounds_policy: ``types.TRIMTOSHAPE`` shrinks a window that does not fit. By default that is an error.

    Example::

        x = fn.crop_mirror_normalize(x, crop=(96, 96), mirror=fn.random.coin_flip(), mean=[124, 116, 104], std=58)
    """
    return add_each(
        CropMirrorNormalize,
        x,
        others,
        crop=crop,
        crop_pos_x=crop_pos_x,
        crop_pos_y=crop_pos_y,
        crop_w=crop_w,
        crop_h=crop_h,
        mean=mean,
        std=std,
        mirror=mirror,
        white=white,
        out_of_bounds_policy=out_of_bounds_policy,
        device=device,
        output_layout=output_layout,
        output_dtype=output_dtype,
        when=when,
    )


def resize_mirror_normalize(
    x: NodeHandle,
    *others: NodeHandle,
    resize_width: int = 0,
    resize_height: int = 0,
    mean: Colour = (0.0,),
    std: Colour = (1.0,),
    mirror: Integer = 0,
    white: float | str = "auto",
    **keywords: Unpack[Sizing],
) -> Nodes:
    """Resizes, mirrors and normalizes in one step. It gives float32 by default.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        resize_width: The width. With 0 it follows from the height.
        resize_height: The height. With 0 it follows from the width.
        mean: What is subtracted: one number, or one for each channel, on the pixels' own scale.
        std: What is then divided by, in the same form.
        mirror: 1 mirrors the image left to right.
        **keywords: The other keywords of ``resize``.

    Example::

        x = fn.resize_mirror_normalize(x, resize_width=224, resize_height=224, mean=[124, 116, 104], std=58)
    """
    return add_each(
        resizing.ResizeMirrorNormalize,
        x,
        others,
        resize_width=resize_width,
        resize_height=resize_height,
        mean=mean,
        std=std,
        mirror=mirror,
        white=white,
        **keywords,
    )


def resize_crop_mirror(
    x: NodeHandle,
    *others: NodeHandle,
    resize_width: int = 0,
    resize_height: int = 0,
    crop_w: int = 0,
    crop_h: int = 0,
    mirror: Integer = 1,
    **keywords: Unpack[Sizing],
) -> Nodes:
    """Crops the middle of each image, resizes that window and mirrors it.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        resize_width: The width of the result. With 0 it follows from the height.
        resize_height: The height of the result. With 0 it follows from the width.
        crop_w: The window's width. 0 keeps the whole width.
        crop_h: The window's height. 0 keeps the whole height.
        mirror: 1 mirrors the result left to right.
        **keywords: The other keywords of ``resize``.

    Example::

        x = fn.resize_crop_mirror(x, crop_w=80, crop_h=80, resize_width=64, mirror=fn.random.coin_flip())
    """
    return add_each(
        resizing.ResizeCropMirror,
        x,
        others,
        resize_width=resize_width,
        resize_height=resize_height,
        crop_w=crop_w,
        crop_h=crop_h,
        mirror=mirror,
        **keywords,
    )


def roi_resize(
    x: NodeHandle,
    *others: NodeHandle,
    resize_width: int = 0,
    resize_height: int = 0,
    roi_w: int = 0,
    roi_h: int = 0,
    roi_pos_x: Number = 0.0,
    roi_pos_y: Number = 0.0,
    **keywords: Unpack[Sizing],
) -> Nodes:
    """Crops a region of interest and resizes it.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        resize_width: The width of the result. With 0 it follows from the height.
        resize_height: The height of the result. With 0 it follows from the width.
        roi_w: The region's width. 0 keeps the whole width.
        roi_h: The region's height. 0 keeps the whole height.
        roi_pos_x: Where the region lies, from 0 at the left edge to 1 at the right.
        roi_pos_y: Where the region lies, from 0 at the top to 1 at the bottom.
        **keywords: The other keywords of ``resize``.

    Example::

        x = fn.roi_resize(x, roi_w=64, roi_h=64, roi_pos_x=0.5, resize_width=128)
    """
    return add_each(
        resizing.RoiResize,
        x,
        others,
        resize_width=resize_width,
        resize_height=resize_height,
        roi_w=roi_w,
        roi_h=roi_h,
        roi_pos_x=roi_pos_x,
        roi_pos_y=roi_pos_y,
        **keywords,
    )


def resize_crop(
    x: NodeHandle,
    *others: NodeHandle,
    resize_width: int = 0,
    resize_height: int = 0,
    crop_area_factor: Range = (0.08, 1.0),
    crop_aspect_ratio: Range = (3 / 4, 4 / 3),
    x_drift: Number | None = None,
    y_drift: Number | None = None,
    num_attempts: int = 10,
    seed: int = 0,
    **keywords: Unpack[Sizing],
) -> Nodes:
    """Crops a random window and resizes it.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        resize_width: The width of the result. With 0 it follows from the height.
        resize_height: The height of the result. With 0 it follows from the width.
        crop_area_factor: The range of the window's fraction of the image's area.
        crop_aspect_ratio: The range of the window's width over its height.
        x_drift: Where the window lies, from 0 at the left edge to 1 at the right. None draws it.
        y_drift: Where the window lies, from 0 at the top to 1 at the bottom. None draws it.
        num_attempts: How many windows are drawn in search of one that fits.
        **keywords: The other keywords of ``resize``.

    Example::

        x = fn.resize_crop(x, resize_width=224, resize_height=224, crop_area_factor=(0.25, 1))
    """
    return add_each(
        resizing.ResizeCrop,
        x,
        others,
        resize_width=resize_width,
        resize_height=resize_height,
        crop_area_factor=crop_area_factor,
        crop_aspect_ratio=crop_aspect_ratio,
        x_drift=x_drift,
        y_drift=y_drift,
        num_attempts=num_attempts,
        seed=seed,
        **keywords,
    )


def random_resized_crop(
    x: NodeHandle,
    *others: NodeHandle,
    size: int | Sequence[int] | None = None,
    random_area: Range = (0.08, 1.0),
    random_aspect_ratio: Range = (3 / 4, 4 / 3),
    num_attempts: int = 10,
    interpolation_type: Interpolation | None = None,
    antialias: bool = True,
    resize_width: int = 0,
    resize_height: int = 0,
    crop_area_factor: Range | None = None,
    crop_aspect_ratio: Range | None = None,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """Crops a random window and resizes it to ``size``, as is usual for training on photos.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The result's (height, width), or the side of a square.
        random_area: The range of the window's fraction of the image's area.
        random_aspect_ratio: The range of the window's width over its height.
        num_attempts: How many windows are drawn in search of one that fits.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        antialias: Whether the filter widens as the image shrinks, as Pillow's does.
        resize_width: With ``resize_height``, rocAL's way to give ``size``.
        resize_height: The result's height, with ``resize_width``.
        crop_area_factor: rocAL's name for ``random_area``, which it replaces.
        crop_aspect_ratio: rocAL's name for ``random_aspect_ratio``, which it replaces.

    Example::

        x, mask = fn.random_resized_crop(x, mask, size=224)
    """
    return add_each(
        resizing.RandomResizedCrop,
        x,
        others,
        size=size,
        random_area=random_area,
        random_aspect_ratio=random_aspect_ratio,
        num_attempts=num_attempts,
        interpolation_type=interpolation_type,
        antialias=antialias,
        resize_width=resize_width,
        resize_height=resize_height,
        crop_area_factor=crop_area_factor,
        crop_aspect_ratio=crop_aspect_ratio,
        **keywords,
    )


def random_crop(
    x: NodeHandle,
    *others: NodeHandle,
    crop_area_factor: Range = (0.08, 1.0),
    crop_aspect_ratio: Range = (3 / 4, 4 / 3),
    crop_pox_x: Number | None = None,
    crop_pox_y: Number | None = None,
    num_attempts: int = 20,
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    ltrb: bool = True,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """Crops a window of random size and shape. For one of a fixed size, use ``crop``.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        crop_area_factor: The range of the window's fraction of the image's area.
        crop_aspect_ratio: The range of the window's width over its height.
        crop_pox_x: Where the window lies, from 0 at the left edge to 1 at the right. None draws it. The spelling is
            rocAL's.
        crop_pox_y: Where the window lies, from 0 at the top to 1 at the bottom. None draws it.
        num_attempts: How many windows are drawn in search of one that fits.
        all_boxes_above_threshold: It has no effect, as in rocAL. ``ssd_random_crop`` is the crop that looks at boxes.
        allow_no_crop: It has no effect, as in rocAL.
        ltrb: It has no effect, as in rocAL.

    Example::

        x = fn.random_crop(x, crop_area_factor=(0.5, 1))
    """
    return add_each(
        cropping.RandomCrop,
        x,
        others,
        crop_area_factor=crop_area_factor,
        crop_aspect_ratio=crop_aspect_ratio,
        crop_pox_x=crop_pox_x,
        crop_pox_y=crop_pox_y,
        num_attempts=num_attempts,
        all_boxes_above_threshold=all_boxes_above_threshold,
        allow_no_crop=allow_no_crop,
        ltrb=ltrb,
        **keywords,
    )


def crop(
    x: NodeHandle,
    *others: NodeHandle,
    crop: Sequence[int] | None = None,
    crop_pos_x: Number | None = None,
    crop_pos_y: Number | None = None,
    crop_pos_z: float = 0.5,
    crop_w: int = 0,
    crop_h: int = 0,
    crop_d: int = 1,
    out_of_bounds_policy: OutOfBounds = OutOfBounds.ERROR,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """Crops a window of a given size, by default from the middle. With no size, the window is random.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        crop: The window's (height, width).
        crop_pos_x: Where the window lies, from 0 at the left edge to 1 at the right.
        crop_pos_y: Where the window lies, from 0 at the top to 1 at the bottom.
        crop_pos_z: rocAL's position in depth. It has no effect on an image.
        crop_w: The window's width, in place of ``crop``.
        crop_h: The window's height, in place of ``crop``.
        crop_d: rocAL's depth, which must be at most 4. All channels stay.
        out_of_bounds_policy: ``types.TRIMTOSHAPE`` shrinks a window that does not fit. By default that is an error.

    Example::

        x = fn.crop(x, crop=(96, 96), crop_pos_x=fn.uniform([0, 1]), crop_pos_y=fn.uniform([0, 1]))
    """
    return add_each(
        cropping.Crop,
        x,
        others,
        crop=crop,
        crop_pos_x=crop_pos_x,
        crop_pos_y=crop_pos_y,
        crop_pos_z=crop_pos_z,
        crop_w=crop_w,
        crop_h=crop_h,
        crop_d=crop_d,
        out_of_bounds_policy=out_of_bounds_policy,
        **keywords,
    )


def center_crop(
    x: NodeHandle,
    *others: NodeHandle,
    crop: Sequence[int] | None = None,
    crop_h: int = 0,
    crop_w: int = 0,
    crop_d: int = 1,
    out_of_bounds_policy: OutOfBounds = OutOfBounds.ERROR,
    **keywords: Unpack[Common],
) -> Nodes:
    """Crops the middle of each image.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        crop: The window's (height, width).
        crop_h: The window's height, in place of ``crop``.
        crop_w: The window's width, in place of ``crop``.
        crop_d: rocAL's depth, which must be at most 4. All channels stay.
        out_of_bounds_policy: ``types.TRIMTOSHAPE`` shrinks a window that does not fit. By default that is an error.

    Example::

        x = fn.center_crop(fn.resize(x, resize_shorter=256), crop=(224, 224))
    """
    return add_each(
        cropping.CenterCrop,
        x,
        others,
        crop=crop,
        crop_h=crop_h,
        crop_w=crop_w,
        crop_d=crop_d,
        out_of_bounds_policy=out_of_bounds_policy,
        **keywords,
    )
