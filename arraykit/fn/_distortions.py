"""rocAL's warps that are not affine, and RICAP.

Each takes further inputs, such as masks, which get the same geometry, and then gives a node for each.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Common, Nodes, Number, add_each
from arraykit.ops import distorting, patching
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import Interpolation


class Warping(Common, total=False):
    """The further keywords of a warp."""

    interpolation_type: Interpolation
    fill_value: Colour
    mask_fill_value: int


def warp_perspective(
    x: NodeHandle,
    *others: NodeHandle,
    dest_width: int = 0,
    dest_height: int = 0,
    perspective: Sequence[Any] = (1, 0, 0, 0, 1, 0, 0, 0, 1),
    origin: str = "center",
    inverse_map: bool = True,
    **keywords: Unpack[Warping],
) -> Nodes:
    """Returns the images warped by a matrix of 3 by 3. Masks, boxes and keypoints follow.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        dest_width: The result's width. With 0 it is the input's.
        dest_height: The result's height, likewise.
        perspective: Nine numbers or parameters, row by row, or nine numbers for each sample of a batch.
        origin: Where x and y count from: the ``"center"`` as in rocAL, or the top left ``"corner"`` as in OpenCV.
        inverse_map: Whether the matrix maps the result to the source, as in rocAL, and not the source to the result.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        fill_value: What shows where it reaches outside the image: one value, or one for each channel.
        mask_fill_value: The same for the masks among ``others``.

    Example::

        x = fn.warp_perspective(x, perspective=[1, 0, 0, 0, 1, 0, 0.002, 0, 1])
    """
    return add_each(
        distorting.WarpPerspective,
        x,
        others,
        dest_width=dest_width,
        dest_height=dest_height,
        perspective=perspective,
        origin=origin,
        inverse_map=inverse_map,
        **keywords,
    )


def remap(
    x: NodeHandle,
    *others: NodeHandle,
    dest_width: int = 0,
    dest_height: int = 0,
    row_remap: Any = (),
    col_remap: Any = (),
    **keywords: Unpack[Warping],
) -> Nodes:
    """Returns images whose pixels come from the places that two tables give. Masks follow, and boxes refuse it.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        dest_width: The result's width. With 0 it is the tables', or for flat tables the input's.
        dest_height: The result's height, likewise.
        row_remap: The source's y for each pixel of the result, as an array of its shape or as a flat list.
        col_remap: The source's x, likewise.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        fill_value: What shows where it reaches outside the image: one value, or one for each channel.
        mask_fill_value: The same for the masks among ``others``.

    Example::

        rows, columns = np.mgrid[:224, :224]
        x = fn.remap(x, row_remap=rows + 4 * np.sin(columns / 9), col_remap=columns)
    """
    return add_each(
        distorting.Remap,
        x,
        others,
        dest_width=dest_width,
        dest_height=dest_height,
        row_remap=row_remap,
        col_remap=col_remap,
        **keywords,
    )


def water(
    x: NodeHandle,
    *others: NodeHandle,
    amplitude_x: Number = 5.0,
    amplitude_y: Number = 5.0,
    frequency_x: Number = 0.5,
    frequency_y: Number = 0.5,
    phase_x: Number = 0.0,
    phase_y: Number = 0.0,
    **keywords: Unpack[Warping],
) -> Nodes:
    """Returns the images as if seen through ripples. Masks follow, and boxes refuse it.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        amplitude_x: How many pixels a row moves sideways at most.
        amplitude_y: How many pixels a column moves up or down at most.
        frequency_x: How many radians the rows' wave advances from one row to the next.
        frequency_y: The same for the columns' wave.
        phase_x: Where the rows' wave starts, in radians.
        phase_y: The same for the columns' wave.
        interpolation_type: The filter. By default it is the nearest pixel, as in rocAL.
        fill_value: What shows where it reaches outside the image: one value, or one for each channel.
        mask_fill_value: The same for the masks among ``others``.

    Example::

        x = fn.water(x, amplitude_x=2, amplitude_y=2, frequency_x=0.1, frequency_y=0.1)
    """
    return add_each(
        distorting.Water,
        x,
        others,
        amplitude_x=amplitude_x,
        amplitude_y=amplitude_y,
        frequency_x=frequency_x,
        frequency_y=frequency_y,
        phase_x=phase_x,
        phase_y=phase_y,
        **keywords,
    )


def ricap(
    x: NodeHandle,
    *others: NodeHandle,
    permutation: Sequence[Any] = (),
    crop_rois: Sequence[Any] = (),
    **keywords: Unpack[Common],
) -> Nodes:
    """Returns images that are each made of regions of four images of the batch. Masks follow, and boxes refuse it.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        permutation: The places in the batch of the top left, top right, bottom left and bottom right image; or those
            four for each sample of a batch.
        crop_rois: The x, y, width and height of the region of each of the four; or those for each sample.

    Example::

        quarters = [[0, 0, 112, 112], [112, 0, 112, 112], [0, 112, 112, 112], [112, 112, 112, 112]]
        x = fn.ricap(x, permutation=[[0, 1, 1, 0], [1, 0, 0, 1]], crop_rois=quarters)
    """
    return add_each(patching.Ricap, x, others, permutation=permutation, crop_rois=crop_rois, **keywords)
