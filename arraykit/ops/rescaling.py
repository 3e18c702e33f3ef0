"""Normalization by a sample's extremes or percentiles."""

import math

import numpy as np

from arraykit.device import Array, address_of, device_of
from arraykit.kernels import cuda
from arraykit.kernels.elements import FLOAT32
from arraykit.memory import outputs
from arraykit.ops import checks
from arraykit.ops.axes import AXES, checked_axes
from arraykit.ops.declaration import Content, Spec, argument, declare
from arraykit.ops.elementwise import convert
from arraykit.ops.normalization import normalize
from arraykit.ops.operands import module_of
from arraykit.ops.passes import ArrayOperator


def _of_row(row: np.ndarray, percentiles: tuple[float, float], nonzero: bool) -> np.ndarray:
    row = row[row != 0] if nonzero else row
    with np.errstate(invalid="ignore"):
        return np.percentile(row, percentiles, overwrite_input=True) if row.size else np.zeros(2)


def _percentiles(x: Array, axes: tuple[int, ...], percentiles: tuple[float, float], nonzero: bool) -> list[Array]:
    """The two of them over those axes, which stay with a size of 1. They are taken of the values as float32."""
    kept = [1 if axis in axes else side for axis, side in enumerate(x.shape)]
    moved = x.transpose(*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    rows = outputs.empty((math.prod(kept), x.size // math.prod(kept)), FLOAT32, device_of(x))
    rows.reshape(moved.shape)[...] = moved
    if isinstance(x, np.ndarray):
        ends = np.array([_of_row(row, percentiles, nonzero) for row in rows])
    else:
        kernels, found = cuda.percentiles, outputs.empty((len(rows), 6), FLOAT32, device_of(x))
        shares = (np.float64(each / 100) for each in percentiles)
        kernels.select()(
            (len(rows), 4), kernels.BLOCK, address_of(rows), rows.shape[1], *shares, int(nonzero), address_of(found)
        )
        below, above = found[:, 0:4:2].astype(np.float64), found[:, 1:4:2]
        ends = below + (above - below) * found[:, 4:]
    return [ends[:, end].reshape(kept) for end in (0, 1)]


@declare("percentile_normalize")
class PercentileNormalize(ArrayOperator):
    """Maps a sample's two ``percentiles``, over ``axes`` or all of it, to ``output_range``, and clips to that.

    With ``nonzero``, zeros count for nothing and stay zero. Where the two are equal, nothing is scaled.
    """

    percentiles: tuple[float, float] = argument(
        checks.interval(checks.real(0, 100), "[low, high], within 0 and 100"), (0.5, 99.5)
    )
    axes: tuple[int, ...] = argument(AXES, ())
    output_range: tuple[float, float] = argument(
        checks.interval(checks.real(), "[low, high], with low <= high"), (0.0, 1.0)
    )
    clip: bool = argument(checks.FLAG, True)
    nonzero: bool = argument(checks.FLAG, False)
    output_datatype: np.dtype = argument(checks.dtype([*checks.FLOATS, *checks.INTEGERS]), FLOAT32)

    def result(self, *sources: Spec) -> Spec:
        checked_axes(self.name, self.axes, len(sources[0].shape))
        return self.real(sources[0])._replace(dtype=self.output_datatype, content=Content.UNKNOWN)

    def run(self, out: Array, *samples: Array) -> None:
        (x,), xp, (bottom, top) = samples, module_of(out), self.output_range
        axes = tuple(axis + 1 for axis in sorted(checked_axes(self.name, self.axes, x.ndim - 1)) or range(x.ndim - 1))
        if self.percentiles == (0, 100) and not self.nonzero:
            low, high = (end(axes, keepdims=True).astype(np.float64) for end in (x.min, x.max))
        else:
            low, high = _percentiles(x, axes, self.percentiles, self.nonzero)
        with np.errstate(invalid="ignore"):
            usable = xp.isfinite(high - low)
            mean, std = xp.where(usable, low, 0), xp.where(usable, high - low, 1)
        wide = (
            out
            if out.dtype.kind == "f" and out.dtype.itemsize >= 4
            else outputs.empty(out.shape, FLOAT32, device_of(x))
        )
        normalize(x, mean=mean, std=std, scale=top - bottom, shift=bottom, dtype=wide.dtype, out=wide)
        if self.clip:
            wide.clip(wide.dtype.type(bottom), wide.dtype.type(top), out=wide)
        if self.nonzero:
            xp.copyto(wide, 0, where=x == 0)
        if x.dtype.kind not in "biu" and (xp is not np or not usable.all()):
            xp.copyto(wide, np.nan, where=~usable)
        if wide is not out:
            convert(wide, out)
