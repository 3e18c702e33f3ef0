"""rocAL's operators on two images. Both must have one dtype and channel count, and the result has the first's size."""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Coloured, Common, Number, add, or_uniform
from arraykit.ops import combining
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import BitwiseOp


def non_linear_blend(
    x: NodeHandle, other: NodeHandle, *, stddev: Number | None = None, **keywords: Unpack[Common]
) -> NodeHandle:
    """Returns images that show ``x`` in the middle, and fade to ``other`` along a Gaussian bell.

    Args:
        stddev: The bell's deviation in pixels. None means random, from 0.05 to 0.5 as in rocAL.

    Example::

        x = fn.non_linear_blend(x, fn.blur(x, window_size=15), stddev=50)
    """
    return add(combining.NonLinearBlend, x, other, stddev=or_uniform(stddev, 0.05, 0.5), **keywords)


def crop_and_patch(
    x: NodeHandle,
    other: NodeHandle,
    *,
    crop_roi: Sequence[Any] = (0, 0, 0, 0),
    patch_roi: Sequence[Any] = (0, 0, 0, 0),
    **keywords: Unpack[Common],
) -> NodeHandle:
    """Returns the images of ``x`` with a region of ``other`` pasted in.

    Args:
        crop_roi: The x, y, width and height of the region in ``other``, or those for each sample of a batch.
        patch_roi: The same for where it goes in ``x``.

    Example::

        x = fn.crop_and_patch(x, backgrounds, crop_roi=[40, 40, 64, 64], patch_roi=[0, 0, 64, 64])
    """
    return add(combining.CropAndPatch, x, other, crop_roi=crop_roi, patch_roi=patch_roi, **keywords)


def magnitude(x: NodeHandle, other: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Returns ``sqrt(x**2 + other**2)`` of each pair of values.

    Example::

        x = fn.magnitude(horizontal_edges, vertical_edges)
    """
    return add(combining.Magnitude, x, other, **keywords)


def phase(x: NodeHandle, other: NodeHandle, **keywords: Unpack[Coloured]) -> NodeHandle:
    """Returns ``atan2(x, other)`` of each pair of values, scaled so that a right angle is white.

    Example::

        x = fn.phase(vertical_edges, horizontal_edges)
    """
    return add(combining.Phase, x, other, **keywords)


def bitwise_ops(
    x: NodeHandle, other: NodeHandle | None = None, *, op: BitwiseOp | None = None, **keywords: Unpack[Common]
) -> NodeHandle:
    """Returns the bitwise and, or or exclusive or of two images of integers, or the bitwise negation of one.

    Args:
        other: The second images. ``types.BITWISE_NOT`` does not use them.
        op: ``types.BITWISE_AND``, ``BITWISE_OR``, ``BITWISE_XOR`` or ``BITWISE_NOT``.

    Example::

        x = fn.bitwise_ops(x, fn.threshold(x, min=100), op=types.BITWISE_AND)
    """
    if combining.is_negation(op):
        return add(combining.BitwiseNot, x, **keywords)
    if other is None:
        raise TypeError("bitwise_ops: it takes two inputs, unless op is types.BITWISE_NOT")
    return add(combining.BitwiseOps, x, other, op=op, **keywords)
