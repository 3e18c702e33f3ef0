"""rocAL's filters, and its effects that cover pixels or add noise. ``docs/reference.md`` has their formulas."""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Colour, Coloured, Common, Integer, Number, SeededColoured, add, or_uniform
from arraykit.ops import blurring, covering, ranking, weather
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import ImageBorder


def median_filter(
    x: NodeHandle,
    *,
    kernel_size: Integer = 3,
    border_type: ImageBorder = ImageBorder.REPLICATE,
    **keywords: Unpack[Common],
) -> NodeHandle:
    """Returns the images with each value replaced by the median of its window, which removes specks.

    Args:
        kernel_size: The side of the window, which is odd.
        border_type: What lies beyond an edge. As in rocAL, that can only be the edge's own pixels.

    Example::

        x = fn.median_filter(x, kernel_size=5)
    """
    return add(ranking.MedianFilter, x, kernel_size=kernel_size, border_type=border_type, **keywords)


def gaussian_filter(
    x: NodeHandle,
    *,
    stddev: Number | None = None,
    kernel_size: Integer = 3,
    border_type: ImageBorder = ImageBorder.REPLICATE,
    **keywords: Unpack[Common],
) -> NodeHandle:
    """Returns the images blurred with Gaussian weights. Unlike ``gaussian_blur``, it repeats the pixels at an edge.

    Args:
        stddev: The deviation in pixels. None means random, from 0.01 to 64.
        kernel_size: The side of the window, which is odd.
        border_type: What lies beyond an edge. As in rocAL, that can only be the edge's own pixels.

    Example::

        x = fn.gaussian_filter(x, stddev=1.5, kernel_size=7)
    """
    stddev = or_uniform(stddev, 0.01, 64.0)
    return add(blurring.GaussianFilter, x, stddev=stddev, kernel_size=kernel_size, border_type=border_type, **keywords)


def dilate(x: NodeHandle, *, kernel_size: Integer = 3, **keywords: Unpack[Common]) -> NodeHandle:
    """Returns the images with each value replaced by the greatest of its window, so that bright areas grow.

    Args:
        kernel_size: The side of the window, which is odd.

    Example::

        x = fn.dilate(masks, kernel_size=5)
    """
    return add(ranking.Dilate, x, kernel_size=kernel_size, **keywords)


def erode(x: NodeHandle, *, kernel_size: Integer = 3, **keywords: Unpack[Common]) -> NodeHandle:
    """Returns the images with each value replaced by the least of its window, so that bright areas shrink.

    Args:
        kernel_size: The side of the window, which is odd.

    Example::

        x = fn.erode(masks, kernel_size=5)
    """
    return add(ranking.Erode, x, kernel_size=kernel_size, **keywords)


def threshold(
    x: NodeHandle,
    *,
    min: Number | Sequence[Any] | None = None,
    max: Number | Sequence[Any] | None = None,
    **keywords: Unpack[Coloured],
) -> NodeHandle:
    """Returns images that are white where all channels of ``x`` lie within the bounds, and black elsewhere.

    Args:
        min: The least value, on the image's own scale: one, one for each channel, or those for each sample of a batch.
        max: The greatest value, likewise. One of the two may be left out.

    Example::

        x = fn.threshold(x, min=[30, 30, 30], max=[100, 100, 100])
    """
    return add(covering.Threshold, x, min=min, max=max, **keywords)


def shot_noise(x: NodeHandle, *, noise_factor: Number = 0.1, **keywords: Unpack[SeededColoured]) -> NodeHandle:
    """Returns the images with Poisson noise, as a sensor has in little light.

    Args:
        noise_factor: What one photon adds, in 255ths of white. More is noisier, and 0 changes nothing.

    Example::

        x = fn.shot_noise(x, noise_factor=5)
    """
    return add(weather.ShotNoise, x, noise_factor=noise_factor, **keywords)


def spatter(
    x: NodeHandle, *, red: Number = 65, green: Number = 50, blue: Number = 23, **keywords: Unpack[SeededColoured]
) -> NodeHandle:
    """Returns the images under random drops of one colour, by default that of mud.

    Args:
        red: The drops' red, from 0 to 255 whatever the dtype.
        green: Their green, likewise.
        blue: Their blue, likewise.

    Example::

        x = fn.spatter(x, red=175, green=238, blue=238)
    """
    return add(covering.Spatter, x, red=red, green=green, blue=blue, **keywords)


def grid_mask(
    x: NodeHandle,
    *,
    tile_width: Integer = 16,
    grid_ratio: Number = 0.5,
    grid_angle: Number = 0.0,
    translate_x: Number = 0,
    translate_y: Number = 0,
    **keywords: Unpack[Common],
) -> NodeHandle:
    """Returns the images with a black square in each tile of a grid, which is the augmentation GridMask.

    Args:
        tile_width: The side of a tile in pixels.
        grid_ratio: The side of a square, as a fraction of the tile's.
        grid_angle: How far the grid is turned, in radians.
        translate_x: How far the grid is shifted along its rows, in pixels.
        translate_y: How far it is shifted along its columns.

    Example::

        x = fn.grid_mask(x, tile_width=40, grid_ratio=0.6, grid_angle=fn.uniform([0, 1.57]))
    """
    return add(
        covering.GridMask,
        x,
        tile_width=tile_width,
        grid_ratio=grid_ratio,
        grid_angle=grid_angle,
        translate_x=translate_x,
        translate_y=translate_y,
        **keywords,
    )


def erase(
    x: NodeHandle,
    *,
    anchor: Sequence[Any] | None = None,
    shape: Sequence[Any] | None = None,
    num_boxes: int | Sequence[int] | None = None,
    fill_value: Colour | None = None,
    anchor_box_info: Any = None,
    colors: Any = None,
    **keywords: Unpack[Common],
) -> NodeHandle:
    """Returns the images with the given boxes filled. ``random_erase`` draws a box by itself.

    Args:
        anchor: The x and y of each box's top left pixel.
        shape: The width and height of each box.
        num_boxes: How many boxes each sample gets, or a count for each sample of a batch. By default it gets all.
        fill_value: One number, a colour, a colour for each box, or a number or a colour for each sample. None is 0.
        anchor_box_info: In place of ``anchor`` and ``shape``, a list or an array with the left, top, right and bottom
            pixel of each box. With three axes, the first is for the samples of a batch.
        colors: Another name for ``fill_value``.

    Example::

        x = fn.erase(x, anchor=[10, 10, 80, 40], shape=[30, 20, 16, 16], fill_value=[255, 0, 0])
    """
    return add(
        covering.Erase,
        x,
        anchor=anchor,
        shape=shape,
        num_boxes=num_boxes,
        fill_value=fill_value,
        anchor_box_info=anchor_box_info,
        colors=colors,
        **keywords,
    )
