"""Normalization by a sample's extremes or percentiles."""

import math

import numpy as np

from arraykit.device import Array, address_of, device_of
from arraykit.fields import Field, Kind
from arraykit.kernels import cuda
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.kernels.slabs import Scaling, precision_for
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.core.axes import AXES, checked_axes
from arraykit.ops.core.declaration import Bearing, argument, declare
from arraykit.ops.core.levels import with_white
from arraykit.ops.core.operands import module_of
from arraykit.ops.elementwise import convert
from arraykit.ops.normalization import NAN_POLICY, normalize_into, refuse_nan
from arraykit.ops.passes.base import ArrayOperator
from arraykit.ops.precision import Precise


def _as_rows(x: Array, axes: tuple[int, ...], dtype: np.dtype, may_share: bool) -> Array:
    """Returns ``x`` as a contiguous matrix whose rows run over ``axes``.

    With ``may_share`` it may be a view of ``x``.
    """
    moved = x.transpose(*(axis for axis in range(x.ndim) if axis not in axes), *axes)
    count = math.prod(x.shape[axis] for axis in axes)
    if may_share and moved.flags.c_contiguous and x.dtype == dtype:
        return moved.reshape(-1, count)
    rows = outputs.empty((x.size // count, count), dtype, device_of(x))
    rows.reshape(moved.shape)[...] = moved
    return rows


def _of_row(row: np.ndarray, percentiles: tuple[float, float], nonzero: bool, omits_nan: bool) -> np.ndarray:
    row = row[row != 0] if nonzero else row
    with np.errstate(invalid="ignore"):
        ends = np.percentile(row, percentiles, overwrite_input=True) if row.size else np.zeros(2)
    if omits_nan and np.isnan(ends).any() and (missing := np.isnan(row)).any():
        return _of_row(row[~missing], percentiles, False, False)
    return ends


def _percentiles_on_cuda(rows: Array, percentiles: tuple[float, float], nonzero: bool, omits_nan: bool) -> Array:
    kernels, device, (count, length) = cuda.percentiles, device_of(rows), rows.shape
    values, fractions = outputs.empty((count, 2, 2), rows.dtype, device), outputs.empty((count, 2), FLOAT64, device)
    low, high = (np.float64(each / 100) for each in percentiles)

    def launch(parts: int, histograms: int, known: int) -> None:
        kernels.select(rows.dtype)(
            (count, 4, parts), kernels.BLOCK, address_of(rows), length, low, high, int(nonzero), int(omits_nan),
            histograms, known, address_of(values), address_of(fractions),
        )  # fmt: skip

    if (parts := kernels.select_parts(count, length)) == 1:
        launch(1, 0, 0)
    else:
        counts = outputs.empty((count, 4, rows.itemsize, kernels.BINS), np.int64, device)
        counts.fill(0)
        for known in range(rows.itemsize + 1):
            launch(parts if known < rows.itemsize else 1, address_of(counts), known)
    below = values[..., 0].astype(FLOAT64)
    return below + (values[..., 1] - below) * fractions


def _percentiles(
    x: Array, axes: tuple[int, ...], percentiles: tuple[float, float], nonzero: bool, omits_nan: bool
) -> Array:
    """The two percentiles over those axes, with shape (rows, 2)."""
    rows = _as_rows(x, axes, precision_for(x.dtype), may_share=not isinstance(x, np.ndarray))
    if isinstance(x, np.ndarray):
        return np.array([_of_row(row, percentiles, nonzero, omits_nan) for row in rows])
    return _percentiles_on_cuda(rows, percentiles, nonzero, omits_nan)


def _extremes(x: Array, axes: tuple[int, ...], omits_nan: bool) -> tuple[Array, Array]:
    """The least and the greatest value over those axes, as float64. They are not finite where NaN spoils them."""
    if isinstance(x, np.ndarray):
        with np.errstate(invalid="ignore"):
            low, high = x.min(axes), x.max(axes)
            if omits_nan and np.isnan(low).any():
                low, high = np.fmin.reduce(x, axes), np.fmax.reduce(x, axes)
        return low.astype(FLOAT64), high.astype(FLOAT64)
    kernels, rows = cuda.percentiles, _as_rows(x, axes, x.dtype, may_share=True)
    parts = kernels.extremes_parts(*rows.shape)
    found = outputs.empty((2, len(rows), parts), FLOAT64, device_of(x))
    kernels.extremes(x.dtype)(
        kernels.extremes_grid(len(rows), parts), kernels.EXTREMES_BLOCK,
        address_of(rows), *rows.shape, parts, int(omits_nan), address_of(found),
    )  # fmt: skip
    low, negated_high = found.min(axis=2)
    return low, -negated_high


@declare("percentile_normalize")
class PercentileNormalize(ArrayOperator, Precise):
    """Maps two ``percentiles`` of each sample linearly to the ends of ``output_range``.

    NaN stays NaN. Where the two percentiles are equal, the values are not divided by their distance.
    """

    precise = "percentiles", "output_range"

    percentiles: tuple[float, float] = argument(
        checks.interval(checks.real(0, 100), "[low, high], within 0 and 100"), (0.5, 99.5)
    )
    axes: tuple[int, ...] = argument(AXES, ())
    output_range: tuple[float, float] = argument(
        checks.interval(checks.real(), "[low, high], with low <= high"), (0.0, 1.0)
    )
    clip: bool = argument(checks.FLAG, True)
    nonzero: bool = argument(checks.FLAG, False)
    nan_policy: str = argument(NAN_POLICY, "propagate", usual="omit", bearing=Bearing.RESULTS)
    output_datatype: np.dtype = argument(checks.dtype([*checks.FLOATS, *checks.INTEGERS]), FLOAT32)

    def result(self, *sources: Field) -> Field:
        checked_axes(self.name, self.axes, len(sources[0].shape))
        result, (bottom, top) = self.real(sources[0])._replace(kind=Kind.ARRAY), self.output_range
        white = top if self.clip and bottom == 0 < top else None
        return with_white(result._replace(dtype=self.output_datatype), white)

    def run(self, out: Array, *samples: Array) -> None:
        (x,), xp, (bottom, top) = samples, module_of(out), self.exact("output_range")
        if self.nan_policy == "raise":
            refuse_nan(self.name, x)
        axes = tuple(axis + 1 for axis in sorted(checked_axes(self.name, self.axes, x.ndim - 1)) or range(x.ndim - 1))
        if self.percentiles == (0, 100) and not self.nonzero:
            ends = _extremes(x, axes, self.nan_policy == "omit")
        else:
            ends = _percentiles(x, axes, self.exact("percentiles"), self.nonzero, self.nan_policy == "omit").T
        low, high = (end.reshape([1 if axis in axes else side for axis, side in enumerate(x.shape)]) for end in ends)
        with np.errstate(invalid="ignore"):
            usable = xp.isfinite(high - low)
            mean, std = xp.where(usable, low, 0), xp.where(usable, high - low, 1)
        wide = out if out.dtype in (FLOAT32, FLOAT64) else outputs.empty(out.shape, FLOAT32, device_of(x))
        normalize_into(wide, x, axes, mean, std, Scaling(top - bottom, bottom, 0))
        if self.clip:
            wide.clip(wide.dtype.type(bottom), wide.dtype.type(top), out=wide)
        if self.nonzero:
            xp.copyto(wide, 0, where=x == 0)
        if x.dtype.kind not in "biu" and (xp is not np or not usable.all()):
            xp.copyto(wide, np.nan, where=~usable)
        if wide is not out:
            convert(wide, out)
