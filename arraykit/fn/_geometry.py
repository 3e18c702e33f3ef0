"""The operators that crop, resize and warp, in rocAL's spelling.

Each takes further inputs, such as masks, which get the same geometry, and then gives a node for each.
Without an ``interpolation_type`` they are linear, but refuse an input that looks like labels but is no known mask.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Common, Integer, Nodes, Number, Range, Seeded, add_each, or_uniform
from arraykit.ops import cropping, rearranging, resizing, warping
from arraykit.ops.cropping import CropMirrorNormalize
from arraykit.ops.resizing import Resize
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.types import DataType, Interpolation, Layout, OutOfBounds, ScalingMode


class Sizing(Common, total=False):
    """The further keywords of ``resize``."""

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
    """To a width and height, or by one of them or the shorter or the longer side. The dtype stays unless given."""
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
    """A window of ``crop``, which is (height, width), as ``(x - mean) / std`` on the pixels' own scale.

    Unlike rocAL's, it mirrors only if ``mirror`` is given, and gives float32 by default.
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
    """``resize``, then as ``crop_mirror_normalize``, which by default does not mirror and gives float32."""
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
    """The middle window of that size, resized and mirrored."""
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
    """A window, resized. Positions are shares of the slack."""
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
    """A random window, resized. The drifts are shares of the slack, and by default random."""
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
    size: int | Sequence[int],
    random_area: Range = (0.08, 1.0),
    random_aspect_ratio: Range = (3 / 4, 4 / 3),
    num_attempts: int = 10,
    interpolation_type: Interpolation | None = None,
    antialias: bool = True,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """A random window, resized to ``size``: (height, width), or the side of a square."""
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
    **keywords: Unpack[Seeded],
) -> Nodes:
    """A random window. The positions, in rocAL's spelling, are shares of the slack, and by default random."""
    return add_each(
        cropping.RandomCrop,
        x,
        others,
        crop_area_factor=crop_area_factor,
        crop_aspect_ratio=crop_aspect_ratio,
        crop_pox_x=crop_pox_x,
        crop_pox_y=crop_pox_y,
        num_attempts=num_attempts,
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
    """A window of ``crop``, which is (height, width), by default in the middle. With no size, a random one."""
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
    """The middle window of ``crop``, which is (height, width)."""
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


def flip(
    x: NodeHandle,
    *others: NodeHandle,
    horizontal: Integer = 0,
    vertical: Integer = 0,
    axes: int | Sequence[int] | None = None,
    probability: Number | None = None,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """An image left to right, upside down or both. Or, of any rank, each of ``axes`` with ``probability``."""
    if axes is None and probability is None:
        return add_each(cropping.Flip, x, others, horizontal=horizontal, vertical=vertical, **keywords)
    if axes is None or (horizontal, vertical) != (0, 0):
        raise ValueError(
            "flip: give either horizontal and vertical, which take fn.random.coin_flip(), or axes and probability"
        )
    return add_each(rearranging.FlipAxes, x, others, axes=axes, probability=probability, **keywords)


def rotate(
    x: NodeHandle,
    *others: NodeHandle,
    angle: Number | None = None,
    dest_width: int = 0,
    dest_height: int = 0,
    interpolation_type: Interpolation | None = None,
    fill_value: Colour | None = None,
    mask_fill_value: int = 0,
    **keywords: Unpack[Common],
) -> Nodes:
    """Counter-clockwise about the centre. None means from 0 to 180 degrees."""
    return add_each(
        warping.Rotate,
        x,
        others,
        angle=or_uniform(angle, 0.0, 180.0),
        dest_width=dest_width,
        dest_height=dest_height,
        interpolation_type=interpolation_type,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        **keywords,
    )


def warp_affine(
    x: NodeHandle,
    *others: NodeHandle,
    dest_width: int = 0,
    dest_height: int = 0,
    matrix: Sequence[Any] = (0,) * 6,
    inverse_map: bool = True,
    interpolation_type: Interpolation | None = None,
    fill_value: Colour | None = None,
    mask_fill_value: int = 0,
    **keywords: Unpack[Common],
) -> Nodes:
    """``matrix`` is two rows of three numbers or parameters, which map the result to the source."""
    return add_each(
        warping.WarpAffine,
        x,
        others,
        dest_width=dest_width,
        dest_height=dest_height,
        matrix=matrix,
        inverse_map=inverse_map,
        interpolation_type=interpolation_type,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        **keywords,
    )


def lens_correction(
    x: NodeHandle,
    *others: NodeHandle,
    camera_matrix: Sequence[Any],
    distortion_coeffs: Sequence[float],
    **keywords: Unpack[Common],
) -> Nodes:
    """As OpenCV's ``undistort``."""
    return add_each(
        warping.LensCorrection, x, others, camera_matrix=camera_matrix, distortion_coeffs=distortion_coeffs, **keywords
    )


def fish_eye(
    x: NodeHandle, *others: NodeHandle, fill_value: Colour = 0.0, mask_fill_value: int = 0, **keywords: Unpack[Common]
) -> Nodes:
    """As if seen in a glass ball."""
    return add_each(warping.FishEye, x, others, fill_value=fill_value, mask_fill_value=mask_fill_value, **keywords)
