"""The last operator on a loader's images and masks, which puts their channels first whatever their layout was."""

from collections.abc import Sequence

import numpy as np

from arraykit.device import Array
from arraykit.fields import Field
from arraykit.kernels.pixels import MAX_CHANNELS, PIXEL_DTYPES
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.passes.base import ArrayOperator, Pass
from arraykit.ops.passes.image import conversion
from arraykit.ops.passes.images import Axes, channel_count
from arraykit.ops.rearranging import Transpose
from arraykit.types import Layout

# For each layout that has its channels last, the order of axes that moves them.
_ORDERS = {Layout.NHWC: (2, 0, 1), Layout.NFHWC: (0, 3, 1, 2), Layout.NDHWC: (3, 0, 1, 2)}


def _is_image(field: Field) -> bool:
    return len(field.shape) == 2 or (len(field.shape) == 3 and field.layout in (Layout.NHWC, Layout.NCHW))


def _lone_channel(field: Field) -> int | None:
    """Returns the channel axis of a volume that has just one channel, or else None."""
    axis = {Layout.NCDHW: 0, Layout.NDHWC: 3}.get(field.layout)
    return axis if axis is not None and len(field.shape) == 4 and field.shape[axis] == 1 else None


def _transposition(source: Field) -> Transpose | None:
    order = _ORDERS.get(source.layout, ())
    return Transpose(perm=order) if order and len(order) == len(source.shape) else None


@declare("channels_first")
class ChannelsFirst(ArrayOperator):
    """Gives images as (channels, height, width), and volumes and frames likewise. Other layouts stay as they are.

    It fuses with the image pass before it, and is no pass at all where there is nothing to move.
    """

    is_eager = False

    squeezes: bool = argument(checks.FLAG, False)
    """Whether an image of one channel is given as (height, width), as a mask is, and a volume likewise."""

    def works_on_frames(self) -> bool:
        return not self.squeezes

    def result(self, *sources: Field) -> Field:
        source = sources[0]
        if _is_image(source):
            channels, sides = channel_count(source), source.shape[Axes.of(source).sides]
            if self.squeezes and channels == 1:
                return source if len(source.shape) == 2 else source._replace(layout=Layout.NHW, shape=sides)
            return source._replace(layout=Layout.NCHW, shape=(channels, *sides))
        if self.squeezes and (axis := _lone_channel(source)) is not None:
            return source._replace(layout=Layout.NONE, shape=tuple(np.delete(source.shape, axis).tolist()))
        transposition = _transposition(source)
        return transposition.result(source)._replace(kind=source.kind) if transposition else source

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        source = sources[0]
        if source == target:
            return []
        if _is_image(source) and source.dtype in PIXEL_DTYPES and channel_count(source) <= MAX_CHANNELS:
            return [conversion(source, target)]
        if len(source.shape) == len(target.shape) and (transposition := _transposition(source)):
            return transposition.passes(sources, target)
        return super().passes(sources, target)  # which adds or removes an axis of length 1

    def shapes(self, sources: Sequence[Field], shapes: Sequence[np.ndarray]) -> np.ndarray:
        if (axis := _lone_channel(sources[0])) is not None:
            if (wrong := shapes[0][shapes[0][:, axis] != 1]).size:
                raise ValueError(f"{self.name}: all masks must have one channel, got shape {tuple(wrong[0].tolist())}")
            return np.delete(shapes[0], axis, axis=1)
        sides = shapes[0][:, Axes.of(sources[0]).sides]
        return sides if self.squeezes else np.insert(sides, 0, 1, axis=1)

    def run(self, out: Array, *samples: Array) -> None:
        out[...] = samples[0].reshape(out.shape)
