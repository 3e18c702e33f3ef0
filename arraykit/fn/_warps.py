"""rocAL's operators that flip, rotate and warp images, or correct their lens.

Each takes further inputs, such as masks, which get the same geometry, and then returns a node for each input.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Common, Integer, Nodes, Number, Seeded, add_each, or_uniform
from arraykit.ops import cropping, rearranging, warping
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import Interpolation


def flip(
    x: NodeHandle,
    *others: NodeHandle,
    horizontal: Integer = 0,
    vertical: Integer = 0,
    axes: int | Sequence[int] | None = None,
    probability: Number | None = None,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """Flips an image, or reverses axes of an array of any rank.

    Give either ``horizontal`` and ``vertical``, or ``axes`` and ``probability``.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        horizontal: 1 flips the image left to right.
        vertical: 1 flips the image upside down.
        axes: The axes to reverse.
        probability: The probability with which each of ``axes`` is reversed. None means always.

    Example::

        x = fn.flip(x, horizontal=fn.random.coin_flip())
        volume = fn.flip(volume, axes=(0, 1, 2), probability=0.5)
    """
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
    """Rotates each image about its centre.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        angle: Degrees counter-clockwise. None draws it from 0 to 180.
        dest_width: The width of the result. 0 keeps the image's.
        dest_height: The height of the result. 0 keeps the image's.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        fill_value: The colour outside the image: one number, or one for each channel. It is black by default.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x, mask = fn.rotate(x, mask, angle=fn.uniform([-15, 15]), mask_fill_value=255)
    """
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
    """Warps each image by an affine matrix.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        dest_width: The width of the result. 0 keeps the image's.
        dest_height: The height of the result. 0 keeps the image's.
        matrix: Two rows of three numbers or parameters, which map a point (x, y) of the result to the source.
        inverse_map: False says that ``matrix`` maps the source to the result.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        fill_value: The colour outside the image: one number, or one for each channel. It is black by default.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x = fn.warp_affine(x, matrix=[[1, fn.uniform([-0.2, 0.2]), 0], [0, 1, 0]])  # a random shear
    """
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
    distortion_coeffs: Sequence[Any],
    **keywords: Unpack[Common],
) -> Nodes:
    """Removes a lens's distortion, as OpenCV's ``undistort`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        camera_matrix: The focal lengths and the optical centre, in pixels, as OpenCV's matrix of 3 by 3 or as rocAL's
            ``[fx, cx, fy, cy]``.
        distortion_coeffs: OpenCV's radial and tangential coefficients.

    Example::

        x = fn.lens_correction(x, camera_matrix=[120, 0, 96, 0, 120, 64, 0, 0, 1], distortion_coeffs=[0.4, 0, 0, 0])
    """
    return add_each(
        warping.LensCorrection, x, others, camera_matrix=camera_matrix, distortion_coeffs=distortion_coeffs, **keywords
    )


def fish_eye(
    x: NodeHandle, *others: NodeHandle, fill_value: Colour = 0.0, mask_fill_value: int = 0, **keywords: Unpack[Common]
) -> Nodes:
    """Distorts each image as if it were seen in a glass ball.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        fill_value: The colour outside the ball: one number, or one for each channel.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x = fn.fish_eye(x)
    """
    return add_each(warping.FishEye, x, others, fill_value=fill_value, mask_fill_value=mask_fill_value, **keywords)
