"""Normalization over any axes."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import Array, device_of
from arraykit.kernels import cuda
from arraykit.kernels.cpu import normalize as cpu_kernels
from arraykit.kernels.slabs import Scaling, Slabs
from arraykit.memory import TensorPool, outputs
from arraykit.ops import checks
from arraykit.ops.axes import AXES, checked_axes
from arraykit.ops.declaration import Content, Spec, argument, declare
from arraykit.ops.operands import OnDevice, compact, module_of, operand, result_array
from arraykit.ops.passes import ArrayOperator, require_real
from arraykit.ops.remembering import remembered

_DTYPE = checks.dtype([*checks.FLOATS, *checks.INTEGERS])
_NUMBER, _EPSILON = checks.real(rounded=False), checks.real(0, rounded=False)


class _Division(NamedTuple):
    """An array as slabs whose rows are the longest run of the axes along which statistics are constant."""

    slabs: Slabs
    table_shape: tuple[int, ...]
    """The array's, with 1 for those axes."""
    other_axes: tuple[int, ...]
    """The constant axes that are not among them."""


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


def _merge(means: Array, variances: Array, axes: tuple[int, ...], shares: Any) -> tuple[Array, Array]:
    """The moments of the union of parts. Taken about the first part's mean, so a constant stays exact."""
    pivot = means[tuple(slice(1 if axis in axes else None) for axis in range(means.ndim))]
    offsets = means - pivot
    offset = (offsets * shares).sum(axes, keepdims=True)
    return pivot + offset, ((variances + (offsets - offset) ** 2) * shares).sum(axes, keepdims=True)


def _partials(x: Array, out: Array, slabs: Slabs, pool: TensorPool | None) -> Array | None:
    nbytes = cuda.normalize.partials_bytes(x, out, slabs)
    return outputs.empty((nbytes,), np.uint8, device_of(x), pool) if nbytes else None


def _moments(x: Array, out: Array, division: _Division, pool: TensorPool | None) -> tuple[Array, Array]:
    """Float64 means and variances that broadcast against ``x``."""
    slabs, table_shape, other_axes = division
    if isinstance(x, np.ndarray):
        means, variances, shares = cpu_kernels.moments(x, slabs)
        if len(shares) > 1:
            means, variances = _merge(means, variances, (0,), shares[:, None, None])
        means, variances = means.reshape(table_shape), variances.reshape(table_shape)
    else:
        means, variances = (outputs.empty(table_shape, np.float64, device_of(x), pool) for _ in range(2))
        cuda.normalize.moments(x, out, slabs, _partials(x, out, slabs, pool), means, variances)
    if not other_axes:
        return means, variances
    return _merge(means, variances, other_axes, 1 / math.prod(x.shape[axis] for axis in other_axes))


def _table(values: Array, shape: tuple[int, ...], x: Array) -> Array:
    """``values`` broadcast to a contiguous table on the device of ``x``."""
    xp = module_of(values)
    if values.shape != shape or not values.flags.c_contiguous:
        values, given = xp.empty(shape), values
        values[...] = given
    return outputs.upload(values) if xp is np and not isinstance(x, np.ndarray) else values


def _normalize(
    x: Array, out: Array, axes: tuple[int, ...], means: Array | None, variances: Array | None, scaling: Scaling,
    pool: TensorPool | None,
) -> None:  # fmt: skip
    """Both arrays are contiguous, and not empty."""
    on_cpu = isinstance(x, np.ndarray)
    kernels = cpu_kernels if on_cpu else cuda.normalize
    if means is None or variances is None:
        division = _divide(x.shape, axes)
        slabs = division.slabs
        if means is None and variances is None and not division.other_axes and kernels.can_standardize(x, slabs):
            scratch = () if on_cpu else (_partials(x, out, slabs, pool),)
            kernels.standardize(x, out, slabs, *scratch, scaling)
            return
        with np.errstate(invalid="ignore", over="ignore"):  # infinities give NaN quietly, as in the kernels
            own_means, own_variances = _moments(x, out, division, pool)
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


@remembered
def _checked(
    source: np.dtype, rank: int, axes: Any, scale: Any, shift: Any, epsilon: Any, dtype: Any
) -> tuple[tuple[int, ...], Scaling, np.dtype]:
    name = "normalize"
    require_real(name, source)
    axes = tuple(range(rank)) if axes is None else tuple(sorted(checked_axes(name, AXES(name, "axes", axes), rank)))
    scaling = Scaling(_NUMBER(name, "scale", scale), _NUMBER(name, "shift", shift), _EPSILON(name, "epsilon", epsilon))
    return axes, scaling, _DTYPE(name, "dtype", dtype)


def normalize(
    x: Any,
    axes: Any = None,
    *,
    mean: Any = None,
    std: Any = None,
    scale: float = 1.0,
    shift: float = 0.0,
    epsilon: float = 0.0,
    dtype: Any = "float32",
    out: Any = None,
    pool: TensorPool | None = None,
) -> Array:
    """``(x - mean) / sqrt(std**2 + epsilon) * scale + shift``.

    Whichever of ``mean`` and ``std`` is not given is that of ``x`` over ``axes`` (all, by default), as NumPy
    computes it. Where ``x`` does not vary the result is ``shift``; a given ``std`` of 0 counts as 1. Strided
    input is copied first. On CUDA the work is queued on CuPy's current stream.
    """
    x = operand(x)
    axes, scaling, dtype = _checked(x.dtype, x.ndim, axes, scale, shift, epsilon, dtype)
    with OnDevice(x):
        means, variances = None if mean is None else _statistic("mean", mean, x), None
        if std is not None:
            variances = _statistic("std", std, x)
            if not scaling.epsilon:
                variances += variances == 0
            variances *= variances
        out = result_array("normalize", out, x.shape, dtype, x, pool)
        if x.size:
            target = out if out.flags.c_contiguous else outputs.empty(out.shape, out.dtype, device_of(x), pool)
            _normalize(x if x.flags.c_contiguous else compact(x, pool), target, axes, means, variances, scaling, pool)
            if target is not out:
                out[...] = target
    return out


def _nonzero_moments(x: Array, axes: tuple[int, ...], zeros: Array) -> tuple[Array, Array]:
    """The mean and deviation of what is not zero. Where NaN spoils them, both are 0."""
    xp = module_of(x)
    with np.errstate(all="ignore"):
        count = xp.maximum(math.prod(x.shape[axis] for axis in axes) - zeros.sum(axes, keepdims=True), 1)
        mean = x.sum(axes, dtype=np.float64, keepdims=True) / count
        away = xp.subtract(x, mean.astype(dtype := xp.promote_types(x.dtype, np.float32)), dtype=dtype)
        xp.copyto(away, 0, where=zeros)
        bias = away.sum(axes, dtype=np.float64, keepdims=True) / count  # from rounding the mean
        variance = xp.multiply(away, away, out=away).sum(axes, dtype=np.float64, keepdims=True) / count - bias**2
        return xp.nan_to_num(mean), xp.nan_to_num(xp.sqrt(xp.maximum(variance, 0)))


@declare("normalize")
class Normalize(ArrayOperator):
    """``(x - mean) * scale / sqrt(stddev**2 + epsilon) + shift``, over ``axes`` of each sample, or all of them.

    What is not given is the sample's own, and what is repeats over the other axes, in C order. With ``nonzero``,
    zeros count for nothing and stay zero.
    """

    axes: tuple[int, ...] = argument(AXES, ())
    mean: tuple[float, ...] = argument(checks.many(checks.real()), ())
    stddev: tuple[float, ...] = argument(checks.many(checks.real(0)), ())
    scale: float = argument(checks.real(), 1.0)
    shift: float = argument(checks.real(), 0.0)
    epsilon: float = argument(checks.real(0), 0.0)
    nonzero: bool = argument(checks.FLAG, False)
    output_datatype: np.dtype = argument(_DTYPE, np.dtype("float32"))

    def _reduced(self, rank: int) -> tuple[int, ...]:
        return tuple(sorted(checked_axes(self.name, self.axes, rank))) or tuple(range(rank))

    def _given(self, name: str, shape: tuple[int, ...]) -> Any:
        values, axes = getattr(self, name), self._reduced(len(shape))
        if len(values) < 2:
            return values[0] if values else None
        kept = [1 if axis in axes else side for axis, side in enumerate(shape)]
        if math.prod(kept) % len(values):
            raise ValueError(
                f"normalize: {name} has {len(values)} values, but reducing axes {axes} of a sample of shape {shape} "
                f"leaves {math.prod(kept)}; for one value a channel, list the other axes in axes"
            )
        return np.resize(values, kept)

    def result(self, *sources: Spec) -> Spec:
        source = self.real(sources[0])
        self._given("mean", source.shape)
        self._given("stddev", source.shape)
        return source._replace(dtype=self.output_datatype, content=Content.UNKNOWN)

    def run(self, out: Array, *samples: Array) -> None:
        (x,), shape = samples, out.shape[1:]
        axes = tuple(axis + 1 for axis in self._reduced(len(shape)))
        mean, std = self._given("mean", shape), self._given("stddev", shape)
        if self.nonzero:
            own_mean, own_std = _nonzero_moments(x, axes, zeros := x == 0)
            mean, std = own_mean if mean is None else mean, own_std if std is None else std
        normalize(
            x, axes, mean=mean, std=std, scale=self.scale, shift=self.shift, epsilon=self.epsilon,
            dtype=out.dtype, out=out,
        )  # fmt: skip
        if self.nonzero:
            module_of(x).copyto(out, out.dtype.type(0), where=zeros)
