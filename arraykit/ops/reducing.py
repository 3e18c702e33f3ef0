"""rocAL's statistics of each sample: a value for each channel, and with several channels one more for them all."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from arraykit.device import Array
from arraykit.fields import Field, Kind
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.ops.core import checks
from arraykit.ops.core.axes import spatial_axes
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.geometry import Motion
from arraykit.ops.core.operands import module_of
from arraykit.ops.elementwise import convert
from arraykit.ops.passes.base import ArrayOperator, Pass
from arraykit.types import Layout

_MOST_ELEMENTS = 1 << 20  # of the float64 deviations that are in memory at once, unless one sample has more


def _channel_axis(field: Field) -> int | None:
    """Returns the axis of the channels, or None. Without a layout, a short last axis of three counts as channels."""
    if field.layout == Layout.NONE and len(field.shape) == 3 and field.shape[2] <= MAX_CHANNELS:
        return 2
    return next(iter(set(range(len(field.shape))) - set(spatial_axes(field))), None)


def _by_channel(x: Array, axis: int | None, method: str, **keywords: Any) -> Array:
    """Reduces each channel of each sample with that method of arrays. The result has shape (samples, channels)."""
    if axis is None:
        x, axis = x[..., None], x.ndim - 1
    if axis == x.ndim - 2 and x.ndim > 3:  # whole rows first: a loop over a few channels would be slow
        x = getattr(x, method)(axis=tuple(range(1, x.ndim - 2)), **keywords)
        axis = 1
    return getattr(x, method)(axis=tuple(each for each in range(1, x.ndim) if each != axis + 1), **keywords)


class _Reduction(ArrayOperator):
    """A statistic of each channel, and then of all channels.

    A subclass implements ``of_channels``. Its ``joining`` names the array method that reduces the channels' values to
    the value for all channels.
    """

    joining: ClassVar[str]

    output_dtype: np.dtype | None = argument(checks.optional(checks.dtype(checks.REALS[1:])), None)
    output_layout: Layout | None = argument(checks.optional(checks.choice(Layout)), None)
    """It has no effect, since a few numbers have no layout."""
    channel_axis: int | None = argument(checks.optional(checks.integer(0)), None, public=False)
    """The input's channel axis. ``passes`` fills it in, since ``run`` does not see the input's field."""

    def usual_dtype(self, source: Field) -> np.dtype:
        return FLOAT64 if source.dtype == FLOAT64 else FLOAT32

    def result(self, *sources: Field) -> Field:
        source = self.real(sources[0])
        (count,) = self._counts(source, np.array([source.shape]))[0].tolist()
        dtype = self.usual_dtype(source) if self.output_dtype is None else self.output_dtype
        return Field(dtype, Layout.NONE, (count,), Kind.ARRAY)

    def keeps_size(self) -> bool:
        return False

    def motion(self) -> Motion:
        return Motion.UNKNOWN

    def _counts(self, source: Field, shapes: np.ndarray) -> np.ndarray:
        channels = np.ones(len(shapes), np.int64) if (axis := _channel_axis(source)) is None else shapes[:, axis]
        return (channels + (channels > 1))[:, None]

    def shapes(self, sources: Sequence[Field], shapes: Sequence[np.ndarray]) -> np.ndarray:
        if (empty := shapes[0][~shapes[0].all(axis=1)]).size:
            raise ValueError(f"{self.name}: a sample must have elements, got shape {tuple(empty[0].tolist())}")
        return self._counts(sources[0], shapes[0])

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return ArrayOperator.passes(self.replaced(channel_axis=_channel_axis(sources[0])), sources, target)

    def of_channels(self, x: Array) -> Array:
        """Returns each channel's statistic, as an array of shape (samples, channels)."""
        raise NotImplementedError

    def sums(self, x: Array) -> Array:
        """Each channel's sum in float64, which is exact for images of integers."""
        is_small = x.dtype.kind in "bu" and x.itemsize == 1 and x[0].size < 1 << 24
        return _by_channel(x, self.channel_axis, "sum", dtype=np.uint32 if is_small else FLOAT64).astype(FLOAT64)

    def means(self, x: Array) -> Array:
        sums = self.sums(x)
        return sums / (x[0].size // sums.shape[1])

    def run(self, out: Array, *samples: Array) -> None:
        with np.errstate(all="ignore"):
            values = self.of_channels(samples[0])
            if values.shape[1] > 1:
                values = module_of(out).concatenate([values, getattr(values, self.joining)(1, keepdims=True)], axis=1)
        convert(values, out)


@declare("tensor_sum")
class TensorSum(_Reduction):
    """The sum of each channel, and with several channels then that of all. It gives float32, or float64."""

    joining = "sum"

    def of_channels(self, x: Array) -> Array:
        return self.sums(x)


@declare("tensor_mean")
class TensorMean(_Reduction):
    """The mean of each channel, and with several channels then that of all. It gives float32, or float64."""

    joining = "mean"

    def of_channels(self, x: Array) -> Array:
        return self.means(x)


class _Extreme(_Reduction):
    def usual_dtype(self, source: Field) -> np.dtype:
        return source.dtype

    def of_channels(self, x: Array) -> Array:
        return _by_channel(x, self.channel_axis, self.joining)


@declare("tensor_min")
class TensorMin(_Extreme):
    """The least value of each channel, and with several channels then that of all. The dtype stays."""

    joining = "min"


@declare("tensor_max")
class TensorMax(_Extreme):
    """The greatest value of each channel, and with several channels then that of all. The dtype stays."""

    joining = "max"


@declare("tensor_stddev")
class TensorStddev(_Reduction):
    """The standard deviation of each channel, and with several channels then that of all.

    The deviations are taken from the means in the second input, which are in the order of ``tensor_mean``'s result.
    """

    inputs = 2

    def result(self, *sources: Field) -> Field:
        self.real(sources[1])
        return super().result(*sources)

    def shapes(self, sources: Sequence[Field], shapes: Sequence[np.ndarray]) -> np.ndarray:
        counts = super().shapes(sources, shapes)
        if (wrong := shapes[1].prod(axis=1) != counts[:, 0]).any():
            raise ValueError(
                f"{self.name}: mean_tensor must have {counts[wrong.argmax(), 0]} values for each sample, as the result "
                f"of tensor_mean has, got shape {tuple(shapes[1][wrong.argmax()].tolist())}"
            )
        return counts

    def _variances(self, x: Array, means: Array) -> Array:
        """Returns each channel's variance about its own mean."""
        shape = [-1 if axis == self.channel_axis else 1 for axis in range(x.ndim - 1)]
        together, parts = max(_MOST_ELEMENTS // math.prod(x.shape[1:]), 1), []
        for start in range(0, len(x), together):
            deviations = x[start : start + together].astype(FLOAT64)
            deviations -= means[start : start + together].reshape(len(deviations), *shape)
            deviations *= deviations
            parts.append(self.means(deviations))
        return module_of(x).concatenate(parts)

    def run(self, out: Array, *samples: Array) -> None:
        x, given, xp = samples[0], samples[1].reshape(len(out), -1).astype(FLOAT64), module_of(out)
        with np.errstate(all="ignore"):
            means = self.means(x)
            variances, channels = self._variances(x, means), means.shape[1]
            squares = variances + xp.square(means - given[:, :channels])
            if channels > 1:
                of_all = (variances + xp.square(means - given[:, channels:])).mean(1, keepdims=True)
                squares = xp.concatenate([squares, of_all], axis=1)
            convert(xp.sqrt(squares), out)
