"""Normalization over any axes."""

import functools
import itertools
import math
import sys
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import Array, device_of
from arraykit.fields import Field, Kind
from arraykit.kernels import cuda
from arraykit.kernels.cpu import normalize as cpu_kernels
from arraykit.kernels.cpu.rows import RowCall
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.kernels.slabs import Scaling, Slabs, precision_for
from arraykit.memory import TensorPool, outputs
from arraykit.ops.core import checks
from arraykit.ops.core.axes import AXES, checked_axes
from arraykit.ops.core.declaration import Bearing, Draw, argument, declare
from arraykit.ops.core.levels import WHITE, ScaleChecked, require_pixel_scale, scaled_white, with_white
from arraykit.ops.core.operands import OnDevice, compact, module_of, operand, result_array
from arraykit.ops.core.remembering import remembered
from arraykit.ops.passes.base import ArrayOperator, ArrayWork, require_real
from arraykit.ops.passes.rows import RowWork
from arraykit.ops.precision import Precise

_DTYPE = checks.dtype([*checks.FLOATS, *checks.INTEGERS])
_NUMBER, _EPSILON = checks.real(rounded=False), checks.real(0, rounded=False)
_LARGEST = np.finfo(np.float64).max
NAN_POLICY = checks.one_of("omit", "propagate", "raise")


class _Division(NamedTuple):
    """An array's shape as three axes. The middle one is the longest run of axes that share their statistics."""

    slabs: Slabs
    table_shape: tuple[int, ...]
    """The array's shape, with 1 for the axes of that run."""
    other_axes: tuple[int, ...]
    """The axes that share their statistics but are not in that run."""


@functools.lru_cache(256)
def _divide(shape: tuple[int, ...], constant: tuple[int, ...]) -> _Division:
    runs = itertools.groupby(range(len(shape)), lambda axis: axis in constant or shape[axis] == 1)
    row_axes = max(
        (list(axes) for is_constant, axes in runs if is_constant),
        key=lambda axes: math.prod(shape[axis] for axis in axes),
        default=[],
    )
    start, stop = (row_axes[0], row_axes[-1] + 1) if row_axes else (0, 0)
    if math.prod(shape[start:stop]) == 1:  # one long row is better than many short slabs
        start = stop = 0
    return _Division(
        Slabs(math.prod(shape[:start]), math.prod(shape[start:stop]), math.prod(shape[stop:])),
        (*shape[:start], *[1] * (stop - start), *shape[stop:]),
        tuple(axis for axis in constant if shape[axis] > 1 and not start <= axis < stop),
    )


def merged_moments(parts: Array, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Merges the means, variances and counts of parts along ``axes``, and returns those of their union.

    Differences are taken from the mean of a part that is not empty, so that a constant stays exact.
    """
    (means, variances, counts), xp = parts, module_of(parts[0])
    first = tuple(slice(1 if axis in axes else None) for axis in range(means.ndim))
    total = counts.sum(axes, keepdims=True)
    spare = xp.where(counts > 0, means, -_LARGEST).max(axes, keepdims=True) * (total > 0)
    pivot, shares = xp.where(counts[first] > 0, means[first], spare), counts / xp.maximum(total, 1)
    offsets = means - pivot
    offset = (offsets * shares).sum(axes, keepdims=True)
    return pivot + offset, ((variances + (offsets - offset) ** 2) * shares).sum(axes, keepdims=True), total


def _partials(x: Array, out: Array, slabs: Slabs, pool: TensorPool | None) -> Array | None:
    nbytes = cuda.normalize.partials_bytes(x, out, slabs)
    return outputs.empty((nbytes,), np.uint8, device_of(x), pool) if nbytes else None


def _moments(
    x: Array, out: Array, division: _Division, omits_nan: bool, pool: TensorPool | None
) -> tuple[Array, Array]:
    """Float64 means and variances that broadcast against ``x``."""
    slabs, table_shape, other_axes = division
    tables: Any
    if isinstance(x, np.ndarray):
        tables = cpu_kernels.moments(x, slabs, omits_nan)
        tables = [
            each.reshape(table_shape) for each in (merged_moments(tables, (0,)) if tables.shape[1] > 1 else tables)
        ]
    else:
        tables = outputs.empty((3, *table_shape), np.float64, device_of(x), pool)
        cuda.normalize.moments(x, out, slabs, _partials(x, out, slabs, pool), tables, omits_nan)
    tables = merged_moments(tables, other_axes) if other_axes else tables
    return tables[0], tables[1]


def _table(values: Array, shape: tuple[int, ...], x: Array) -> Array:
    """``values`` broadcast to a contiguous table on the device of ``x``."""
    xp = module_of(values)
    if values.shape != shape or not values.flags.c_contiguous:
        values, given = xp.empty(shape), values
        values[...] = given
    return outputs.upload(values) if xp is np and not isinstance(x, np.ndarray) else values


def _run_kernels(
    x: Array, out: Array, axes: tuple[int, ...], means: Array | None, variances: Array | None, scaling: Scaling,
    omits_nan: bool, pool: TensorPool | None,
) -> None:  # fmt: skip
    """Normalizes ``x`` into ``out``, measuring the statistics that are None. Both are contiguous and not empty."""
    on_cpu = isinstance(x, np.ndarray)
    kernels = cpu_kernels if on_cpu else cuda.normalize
    if means is None or variances is None:
        division = _divide(x.shape, axes)
        slabs = division.slabs
        if means is None and variances is None and not division.other_axes and kernels.can_standardize(x, slabs):
            scratch = () if on_cpu else (_partials(x, out, slabs, pool),)
            kernels.standardize(x, out, slabs, *scratch, scaling, omits_nan)
            return
        with np.errstate(invalid="ignore", over="ignore"):  # infinities give NaN quietly, as in the kernels
            own_means, own_variances = _moments(x, out, division, omits_nan, pool)
        means, variances = (own_means if means is None else means, own_variances if variances is None else variances)
    constant = tuple(axis for axis in range(x.ndim) if means.shape[axis] == variances.shape[axis] == 1)
    slabs, shape, _ = _divide(x.shape, constant)
    kernels.rescale(x, out, slabs, _table(means, shape, x), _table(variances, shape, x), scaling)


def _statistic(name: str, given: Any, x: Array) -> Array:
    """A given mean or deviation as float64, with the rank of ``x``. One that is on the GPU stays there."""
    values = operand(given)
    shape = (1,) * (x.ndim - values.ndim) + values.shape
    fits = len(shape) == x.ndim and all(side in (1, whole) for side, whole in zip(shape, x.shape, strict=True))
    if values.dtype not in checks.REALS or not fits:
        raise ValueError(
            f"normalize: {name} must be real numbers that broadcast against x, of shape {x.shape}, "
            f"got {values.dtype} of shape {values.shape}"
        )
    if device_of(values) not in ("cpu", device_of(x)):
        raise ValueError(f"normalize: {name} must be on the CPU or with x on {device_of(x)}, got {device_of(values)}")
    values = values.astype(np.float64).reshape(shape)
    if isinstance(values, np.ndarray) and not (np.isfinite(values).all() and (name == "mean" or (values >= 0).all())):
        raise ValueError(
            f"normalize: {name} must be finite{'' if name == 'mean' else ' and not negative'}, got {given!r}"
        )
    return values


def _squared(deviations: Array, scaling: Scaling) -> Array:
    """Turns given deviations into variances, in place. With no epsilon, a deviation of 0 counts as 1."""
    if not scaling.epsilon:
        deviations += deviations == 0
    deviations *= deviations
    return deviations


def refuse_nan(owner: str, x: Array) -> None:
    """Raises ``ValueError`` if ``x`` has a NaN, for ``nan_policy="raise"``. On CUDA the host waits for the answer."""
    if x.dtype.kind not in "biu" and (count := int((x != x).sum())):
        raise ValueError(
            f'{owner}: {count:,} of the input\'s {x.size:,} values are NaN, and nan_policy is "raise"; '
            'with "omit" they are left out of the statistics'
        )


def normalize_into(
    out: Array, x: Array, axes: tuple[int, ...], mean: Any, std: Any, scaling: Scaling, omits_nan: bool = True,
    pool: TensorPool | None = None,
) -> None:  # fmt: skip
    """The work of ``normalize``, on the current device, which must be that of both arrays. ``axes`` are sorted."""
    means, variances = None if mean is None else _statistic("mean", mean, x), None
    if std is not None:
        variances = _squared(_statistic("std", std, x), scaling)
    if x.size:
        source = x if x.flags.c_contiguous else compact(x, pool)
        target = out if out.flags.c_contiguous else outputs.empty(out.shape, out.dtype, device_of(x), pool)
        _run_kernels(source, target, axes, means, variances, scaling, omits_nan, pool)
        if target is not out:
            out[...] = target


@remembered
def _checked(
    source: np.dtype,
    rank: int,
    axes: Any,
    scale: Any,
    shift: Any,
    epsilon: Any,
    dtype: Any,
    nan_policy: Any,
    white: Any,
) -> tuple[tuple[int, ...], Scaling, np.dtype, bool]:
    """Checks ``normalize``'s arguments. Returns its axes, scaling and dtype, and whether values go from 0 to 255."""
    name = "normalize"
    require_real(name, source)
    NAN_POLICY(name, "nan_policy", nan_policy)
    axes = tuple(range(rank)) if axes is None else tuple(sorted(checked_axes(name, AXES(name, "axes", axes), rank)))
    scaling = Scaling(_NUMBER(name, "scale", scale), _NUMBER(name, "shift", shift), _EPSILON(name, "epsilon", epsilon))
    white = WHITE(name, "white", white)
    return axes, scaling, _DTYPE(name, "dtype", dtype), white == 255 or (white == "auto" and source == np.uint8)


def _require_byte_scale(mean: Any, std: Any) -> None:
    """Refuses statistics on the scale of 0 to 1. Those on the GPU are not checked, since the host would wait."""
    given = [np.empty(0) if values is None else operand(values) for values in (mean, std)]
    if all(isinstance(values, np.ndarray) and values.size <= MAX_CHANNELS for values in given) and given[0].size:
        means, deviations = (values.ravel().tolist() if values.dtype in checks.REALS else [1] for values in given)
        require_pixel_scale("normalize", 255, means, "std", deviations)


def _mask_of(x: Any) -> np.ndarray | None:
    """The mask of a NumPy masked array that has masked elements."""
    masked = sys.modules.get("numpy.ma")
    return masked.getmaskarray(x) if masked and isinstance(x, masked.MaskedArray) and masked.is_masked(x) else None


def normalize(
    x: Any,
    axes: Any = None,
    *,
    mean: Any = None,
    std: Any = None,
    scale: float = 1.0,
    shift: float = 0.0,
    epsilon: float = 0.0,
    nan_policy: str = "omit",
    white: float | str = "auto",
    dtype: Any = "float32",
    out: Any = None,
    pool: TensorPool | None = None,
) -> Array:
    """Computes ``(x - mean) / sqrt(std**2 + epsilon) * scale + shift``.

    Where ``x`` does not vary, the result is ``shift``. NaN stays where it is. An input that is not contiguous is copied
    first. On CUDA the work is queued on CuPy's current stream.

    Args:
        x: An array of any library. The masked elements of a NumPy masked array are left out, and the result has its
            mask.
        axes: The axes over which the statistics are taken. By default they are taken over all axes.
        mean: A number or an array that broadcasts against ``x``. By default it is ``x.mean(axes)``.
        std: The standard deviation, in the same form. By default it is ``x.std(axes)``. A given 0 counts as 1.
        scale: The factor after the division.
        shift: What is added last.
        epsilon: What is added to the variance.
        nan_policy: ``"omit"`` leaves NaN out of the statistics, ``"propagate"`` makes them NaN, and ``"raise"`` makes
            NaN an error.
        white: The pixel value of full brightness. For uint8, a ``mean`` and ``std`` on the scale of 0 to 1 are an error
            unless this is 1.
        dtype: The dtype of the result, a float or an integer.
        out: An array that receives the result. It must have the result's shape, dtype and device.
        pool: The pool that the result's memory comes from.

    Returns:
        A NumPy or CuPy array of the shape of ``x``, on its device.

    Example::

        z = ak.normalize(np.array([[1, 3], [10, 50]]), axes=1)
        assert z.tolist() == [[-1, 1], [-1, 1]]
    """
    mask = None if type(x) is np.ndarray else _mask_of(x)
    x = operand(x if mask is None else x.data)
    axes, scaling, dtype, is_bytes = _checked(x.dtype, x.ndim, axes, scale, shift, epsilon, dtype, nan_policy, white)
    if is_bytes and mean is not None:
        _require_byte_scale(mean, std)
    with OnDevice(x):
        if nan_policy == "raise":
            refuse_nan("normalize", x if mask is None else x[~mask])
        out = result_array("normalize", out, x.shape, dtype, x, pool)
        if mask is None:
            normalize_into(out, x, axes, mean, std, scaling, nan_policy == "omit", pool)
            return outputs.publish(out)
    values = x.astype(precision_for(x.dtype))
    values[mask] = np.nan
    if nan_policy == "propagate" and (mean is None or std is None):
        np.copyto(values, np.nan, where=(np.isnan(values) & ~mask).any(axes, keepdims=True))
    normalize_into(out, values, axes, mean, std, scaling, pool=pool)
    return np.ma.MaskedArray(out, mask.copy())


def _nonzero_moments(x: Array, axes: tuple[int, ...], zeros: Array, omits_nan: bool) -> tuple[Array, Array]:
    """The mean and deviation of what is not zero. Where a NaN that is not omitted spoils them, both are 0."""
    xp = module_of(x)
    if omits_nan and x.dtype.kind not in "biu" and (xp is not np or np.isnan(x).any()):
        zeros = zeros | (x != x)
        x = xp.where(zeros, x.dtype.type(0), x)
    with np.errstate(all="ignore"):
        count = xp.maximum(math.prod(x.shape[axis] for axis in axes) - zeros.sum(axes, keepdims=True), 1)
        mean = x.sum(axes, dtype=np.float64, keepdims=True) / count
        away = xp.subtract(x, mean.astype(dtype := xp.promote_types(x.dtype, np.float32)), dtype=dtype)
        xp.copyto(away, 0, where=zeros)
        bias = away.sum(axes, dtype=np.float64, keepdims=True) / count  # from rounding the mean
        # A power of two changes no digit, and keeps the squares within the dtype's range.
        reach = xp.maximum(away.max(axes, keepdims=True), -away.min(axes, keepdims=True))
        unit = xp.ldexp(xp.ones_like(reach), xp.frexp(reach)[1] - 1)
        away /= unit
        square = xp.multiply(away, away, out=away).sum(axes, dtype=np.float64, keepdims=True) / count
        return xp.nan_to_num(mean), xp.nan_to_num(xp.sqrt(xp.maximum(square - (bias / unit) ** 2, 0)) * unit)


@declare("normalize")
class Normalize(ArrayOperator, ScaleChecked, Precise):
    """Computes ``(x - mean) * scale / sqrt(stddev**2 + epsilon) + shift`` for each sample.

    A list in ``mean`` or ``stddev`` is repeated over the axes that are not in ``axes``, in C order. NaN stays NaN. For
    pixels that go up to 255, a ``mean`` and ``stddev`` on the scale of 0 to 1 are an error, unless ``white`` is 1.
    """

    precise = "mean", "stddev", "scale", "shift", "epsilon"

    axes: tuple[int, ...] = argument(AXES, ())
    mean: tuple[float, ...] = argument(checks.many(checks.real()), ())
    stddev: tuple[float, ...] = argument(checks.many(checks.real(0)), ())
    scale: float = argument(checks.real(), 1.0)
    shift: float = argument(checks.real(), 0.0)
    epsilon: float = argument(checks.real(0), 0.0)
    nonzero: bool = argument(checks.FLAG, False)
    nan_policy: str = argument(NAN_POLICY, "propagate", usual="omit", bearing=Bearing.RESULTS)
    output_datatype: np.dtype = argument(_DTYPE, np.dtype("float32"))

    def _reduced(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted(checked_axes(self.name, self.axes, rank))) or tuple(range(rank))

    def _given(self, name: str, shape: tuple[int, ...]) -> Any:
        values, axes = self.exact(name), self._reduced(len(shape))
        if len(values) < 2:
            return values[0] if values else None
        kept = [1 if axis in axes else side for axis, side in enumerate(shape)]
        if math.prod(kept) % len(values):
            raise ValueError(
                f"normalize: {name} has {len(values)} values, but reducing axes {axes} of a sample of shape {shape} "
                f"leaves {math.prod(kept)}; for one value a channel, list the other axes in axes"
            )
        return np.resize(values, kept)

    def result(self, *sources: Field) -> Field:
        source, white = self.real(sources[0]), None
        self._given("mean", source.shape)
        self._given("stddev", source.shape)
        if 0 < len(self.mean) <= MAX_CHANNELS and (self.stated_white(source) or math.inf) <= 255:
            require_pixel_scale(self.name, self.stated_white(source), self.mean, "stddev", self.stddev)
        if set(self.mean) == {0} and len(set(self.stddev)) == 1 and not (self.shift or self.epsilon):
            white = scaled_white(source, self.scale / (self.stddev[0] or 1))
        return with_white(source._replace(dtype=self.output_datatype, kind=Kind.ARRAY), white)

    def work(self, shapes: np.ndarray, draw: Draw) -> ArrayWork:
        is_separable = not self.mean and shapes.shape[1] > 1 and 0 not in self._reduced(shapes.shape[1])
        return RowWork(self, shapes, draw, self._row_calls, is_separable)

    def _row_calls(self, source: np.dtype, shapes: np.ndarray) -> list[RowCall]:
        """Returns kernel calls if both statistics are given or both are measured, over adjacent axes."""
        if self.nonzero or self.nan_policy == "raise" or bool(self.mean) != bool(self.stddev):
            return []
        rank = shapes.shape[1]
        axes = range(rank) if len(self.mean) == len(self.stddev) == 1 else self._reduced(rank)
        if not axes or axes[-1] - axes[0] >= len(axes):
            return []
        parts = before, _, after = np.split(shapes, [axes[0], axes[-1] + 1], axis=1)
        slabs, dtypes = np.array([part.prod(axis=1) for part in parts]), (source, self.output_datatype)
        scaling = Scaling(*map(self.exact, Scaling._fields))
        if not self.mean:
            return cpu_kernels.standardizing_rows(dtypes, slabs, scaling, self.nan_policy == "omit")
        if (before != before[0]).any() or (after != after[0]).any():  # the given values would repeat otherwise in each
            return []
        tables, shape = np.empty((2, slabs[0, 0] * slabs[2, 0])), tuple(shapes[0].tolist())
        tables[0], tables[1] = np.ravel(self._given("mean", shape)), np.ravel(self._given("stddev", shape))
        _squared(tables[1], scaling)
        return [cpu_kernels.rescaling_rows(dtypes, slabs, tables, scaling)]

    def run(self, out: Array, *samples: Array) -> None:
        (x,), shape, omits_nan = samples, out.shape[1:], self.nan_policy == "omit"
        if self.nan_policy == "raise":
            refuse_nan(self.name, x)
        axes = tuple(axis + 1 for axis in self._reduced(len(shape)))
        mean, std = self._given("mean", shape), self._given("stddev", shape)
        if self.nonzero:
            own_mean, own_std = _nonzero_moments(x, axes, zeros := x == 0, omits_nan)
            mean, std = own_mean if mean is None else mean, own_std if std is None else std
        normalize_into(out, x, axes, mean, std, Scaling(*map(self.exact, Scaling._fields)), omits_nan)
        if self.nonzero:
            module_of(x).copyto(out, out.dtype.type(0), where=zeros)
