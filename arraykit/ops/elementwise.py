"""Arithmetic on each element of samples of any rank."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from arraykit.device import Array, address_of, device_of
from arraykit.fields import Field, Kind
from arraykit.kernels import cuda
from arraykit.kernels.cpu import cast
from arraykit.kernels.cpu.noise import add_noise
from arraykit.kernels.cpu.rows import RowCall
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.kernels.noise import NOISE
from arraykit.kernels.pixels import PIXEL_DTYPES
from arraykit.kernels.slabs import Scaling
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Bearing, Draw, PerSample, Varying, argument, declare
from arraykit.ops.core.levels import ScaleChecked, nominal_white, retyped, scaled_white
from arraykit.ops.core.operands import beside, compact, module_of
from arraykit.ops.core.randomness import Random
from arraykit.ops.normalization import normalize_into
from arraykit.ops.passes.base import ArrayOperator, ArrayWork
from arraykit.ops.passes.rows import RowWork
from arraykit.ops.precision import Precise

_NUMBER = checks.real()
_OPERATION = checks.one_of("add", "subtract", "multiply", "divide")


def column(values: Any, x: Array) -> Any:
    """Returns one number, or one for each sample, in the dtype of the batch ``x`` and to broadcast against it."""
    if not np.ndim(values):
        return x.dtype.type(values)
    return beside(values.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 1)), x)


def _largest(dtype: np.dtype) -> float:
    return nominal_white(dtype) if dtype.kind in "biu" else float(ml_dtypes.finfo(dtype).max)


def _may_overflow(source: np.dtype, target: np.dtype) -> bool:
    """Whether a finite value could become an infinite float."""
    return target in checks.FLOATS and _largest(source) > _largest(target)


def _out_of_range(x: Array, dtype: np.dtype) -> Array:
    """Returns for each element whether a cast to ``dtype`` would do more than round it."""
    xp = module_of(x)
    with np.errstate(over="ignore", invalid="ignore"):
        if dtype.kind not in "iu":
            return xp.isinf(x.astype(dtype)) & xp.isfinite(x)
        wanted = np.iinfo(dtype)
        if x.dtype.kind in "iu":
            given = np.iinfo(x.dtype)
            return (x < x.dtype.type(max(given.min, wanted.min))) | (x > x.dtype.type(min(given.max, wanted.max)))
        whole = xp.rint(x.astype(FLOAT64))
        return ~((whole >= float(wanted.min)) & (whole < float(wanted.max + 1)))


def convert(samples: Array, out: Array) -> None:
    """Casts ``samples`` into ``out``.

    Finite values saturate, integers are rounded half to even, and NaN gives 0 in them.
    """
    if _may_overflow(samples.dtype, out.dtype) or (out.dtype.kind in "iu" and samples.dtype.kind not in "biu"):
        normalize_into(out, samples, (), 0, 1, Scaling(1, -0.0, 0))  # adding +0.0 would lose the sign of a zero
    elif out.dtype.kind not in "iu" or np.can_cast(samples.dtype, out.dtype):
        out[...] = samples
    else:
        given, wanted = np.iinfo(samples.dtype), np.iinfo(out.dtype)
        ends = (samples.dtype.type(end) for end in (max(given.min, wanted.min), min(given.max, wanted.max)))
        out[...] = samples.clip(*ends)


@declare("cast")
class Cast(ArrayOperator):
    """Converts to ``dtype``, without scaling. Integer results are rounded half to even and saturated, and NaN gives 0.

    With ``overflow="raise"`` on CUDA, the host waits to find out whether all values fit.
    """

    dtype: np.dtype = argument(checks.dtype(checks.REALS))
    overflow: str = argument(
        checks.one_of("saturate", "infinity", "raise"), "infinity", usual="saturate", bearing=Bearing.RESULTS
    )

    def result(self, *sources: Field) -> Field:
        return retyped(self.real(sources[0]), self.dtype)

    def work(self, shapes: np.ndarray, draw: Draw) -> ArrayWork:
        return RowWork(self, shapes, draw, self._row_calls)

    def _row_calls(self, source: np.dtype, shapes: np.ndarray) -> list[RowCall]:
        """Returns the kernel's call, or none where it would be wrong.

        It converts through a float, which rounds wide integers.
        """
        saturates = _may_overflow(source, self.dtype)
        is_rounded = source.kind in "iu" and (source.itemsize > 4 or (source.itemsize > 2 and self.dtype.kind == "V"))
        is_checked = self.overflow == "raise" or (saturates and self.overflow == "infinity")
        if is_rounded or is_checked or self.dtype.kind == "b":
            return []
        return [RowCall(cast.convert(source, self.dtype, saturates or self.dtype.kind in "iu"), [shapes.prod(axis=1)])]

    def run(self, out: Array, *samples: Array) -> None:
        (x,) = samples
        if self.overflow == "raise" and (lost := _out_of_range(x, out.dtype)).any():
            raise ValueError(
                f"{self.name}: {float(x[lost][0]):g} does not fit in {out.dtype}, whose largest value is "
                f"{_largest(out.dtype):g}; scale or clip the values first, or choose another dtype"
            )
        if self.overflow != "saturate" and _may_overflow(x.dtype, out.dtype):
            with np.errstate(over="ignore"):
                out[...] = x
        else:
            convert(x, out)


@declare("clip")
class Clip(ArrayOperator, Precise):
    """Limits the values to between ``low`` and ``high``. The dtype stays."""

    precise = "low", "high"

    low: float | None = argument(checks.optional(_NUMBER), None)
    high: float | None = argument(checks.optional(_NUMBER), None)

    def _ends(self, dtype: np.dtype) -> tuple[Any, Any]:
        low = -np.inf if self.low is None else self.exact("low")
        high = np.inf if self.high is None else self.exact("high")
        if dtype.kind in "biu":  # the whole numbers within
            least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            low, high = (min(max(float(end), least), most) for end in (np.ceil(low), np.floor(high)))
        return dtype.type(low), dtype.type(high)

    def validate(self) -> None:
        low, high = self._ends(FLOAT64)
        if low > high or (self.low, self.high) == (None, None):
            raise ValueError(f"{self.name}: give low, high or both, with low <= high; got {self.low} and {self.high}")

    def result(self, *sources: Field) -> Field:
        return self.real(sources[0])

    def run(self, out: Array, *samples: Array) -> None:
        with np.errstate(over="ignore"):
            samples[0].clip(*self._ends(out.dtype), out=out)


@declare("log1p")
class Log1p(ArrayOperator):
    """``ln(1 + abs(x))``, as in rocAL."""

    output_datatype: np.dtype = argument(checks.dtype(checks.FLOATS), FLOAT32)

    def result(self, *sources: Field) -> Field:
        return self.real(sources[0])._replace(dtype=self.output_datatype, kind=Kind.ARRAY, white=None)

    def take_logarithm(self, sizes: Array) -> None:
        """Replaces absolute values by their results."""
        module_of(sizes).log1p(sizes, out=sizes)

    def run(self, out: Array, *samples: Array) -> None:
        (x,), xp = samples, module_of(out)
        precision = FLOAT64 if FLOAT64 in (x.dtype, out.dtype) else FLOAT32
        wide = out if out.dtype == precision else outputs.empty(out.shape, precision, device_of(out))
        wide[...] = x
        self.take_logarithm(xp.abs(wide, out=wide))
        if wide is not out:
            out[...] = wide


@declare("log")
class Log(Log1p):
    """``ln(abs(x))``, as in rocAL. 0 counts as the least positive float, and gives -103.28, or -744.44 in float64."""

    def take_logarithm(self, sizes: Array) -> None:
        xp, least = module_of(sizes), np.log(np.finfo(sizes.dtype).smallest_subnormal)
        with np.errstate(divide="ignore"):
            xp.maximum(xp.log(sizes, out=sizes), least, out=sizes)


class _Arithmetic(ArrayOperator):
    def result(self, *sources: Field) -> Field:
        dtypes = [self.real(source).dtype for source in sources]
        dtype = FLOAT64 if FLOAT64 in dtypes else FLOAT32
        return sources[0]._replace(dtype=dtype, kind=Kind.ARRAY, white=None)

    def compute(self, operation: str, a: Any, b: Any, out: Array) -> None:
        with np.errstate(all="ignore"):
            getattr(module_of(out), operation)(a, b, out=out, dtype=out.dtype, casting="unsafe")


@declare("scalar_arithmetic")
class ScalarArithmetic(_Arithmetic, Precise):
    """Adds, subtracts, multiplies or divides by ``scalar``. With ``swapped`` the scalar is the left operand.

    It gives float32, or float64 for float64.
    """

    precise = ("scalar",)

    operation: str = argument(_OPERATION)
    scalar: PerSample = argument(_NUMBER, 1.0, per_sample=True)
    swapped: bool = argument(checks.FLAG, False)

    def result(self, *sources: Field) -> Field:
        """Scaling by a constant scales white too."""
        result, scalar = super().result(*sources), self.exact("scalar")
        if not isinstance(scalar, float) or scalar <= 0:
            return result
        if self.operation == "multiply":
            return result._replace(white=scaled_white(sources[0], scalar))
        if self.operation == "divide" and not self.swapped:
            return result._replace(white=scaled_white(sources[0], 1 / scalar))
        return result

    def run(self, out: Array, *samples: Array) -> None:
        a, b = samples[0], column(self.exact("scalar"), out)
        self.compute(self.operation, *((b, a) if self.swapped else (a, b)), out=out)


@declare("arithmetic")
class Arithmetic(_Arithmetic):
    """Adds, subtracts, multiplies or divides two samples, which broadcast as in NumPy.

    It gives float32, or float64 if either input is.
    """

    inputs = 2

    operation: str = argument(_OPERATION)

    def result(self, *sources: Field) -> Field:
        """Takes the larger of the typical sides, since only the real samples' shapes need to broadcast."""
        a, b = sorted(sources, key=lambda source: -len(source.shape))
        shape = tuple(map(max, a.shape, (0,) * (len(a.shape) - len(b.shape)) + b.shape))
        return super().result(*sources)._replace(shape=shape, layout=a.layout)

    def shapes(self, sources: Any, shapes: Any) -> np.ndarray:
        rank = max(each.shape[1] for each in shapes)
        a, b = (np.pad(each, [(0, 0), (rank - each.shape[1], 0)], constant_values=1) for each in shapes)
        if (wrong := ((a != b) & (a != 1) & (b != 1)).any(axis=1)).any():
            got = " and ".join(str(tuple(each[wrong.argmax()].tolist())) for each in shapes)
            raise ValueError(f"{self.operation}: the samples' shapes must broadcast, got {got}")
        return np.where(a == 1, b, a)

    def run(self, out: Array, *samples: Array) -> None:
        a, b = (x[(slice(None), *[None] * (out.ndim - x.ndim))] for x in samples)
        self.compute(self.operation, a, b, out)


@declare("gaussian_noise")
class GaussianNoise(ArrayOperator, ScaleChecked, Random):
    """Adds normal noise to each element, on the samples' own scale. The dtype stays, so integers saturate.

    rocAL's ``stddev`` is on a scale of 0 to 1. So for pixels that go up to 255 or more, one below 1 is an error, unless
    ``white`` is 1.
    """

    mean: PerSample = argument(_NUMBER, 0.0, per_sample=True)
    stddev: PerSample = argument(checks.real(0), 1.0, per_sample=True)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        if arguments.get("stddev") is None:
            raise ValueError(
                f"{cls.name}: give stddev, on the samples' own scale; rocAL's default is 25.5 for uint8 pixels, and "
                "0.1 for floats from 0 to 1"
            )
        return super().respelled(arguments)

    def _require_own_scale(self, source: Field) -> None:
        white = self.stated_white(source)
        if white is None and self.white == "auto":
            white = nominal_white(source.dtype)
        extremes = self.stddev.extremes() if isinstance(self.stddev, Varying) else (self.stddev,)
        if white is not None and white > 100 and 0 < (most := max(extremes, default=0)) < 1:
            raise ValueError(
                f"{self.name}: stddev is at most {most:g}, as on a scale of 0 to 1, but samples go up to {white:g}; "
                f"multiply mean and stddev by {white:g}, which gives {most * white:.6g}, or pass white=1 to keep them"
            )

    def result(self, *sources: Field) -> Field:
        if sources[0].dtype not in PIXEL_DTYPES:
            raise ValueError(
                f"{self.name}: the input must be floats or integers of up to 16 bits, got {sources[0].dtype}"
            )
        self._require_own_scale(sources[0])
        return sources[0]

    def run(self, out: Array, *samples: Array) -> None:
        table, count = np.zeros(len(out), NOISE), out[0].size
        table["key"], table["mean"], table["stddev"] = self.noise_keys(), self.mean, self.stddev
        x = samples[0] if samples[0].flags.c_contiguous else compact(samples[0], None)
        target = out if out.flags.c_contiguous else outputs.empty(out.shape, out.dtype, device_of(out))
        if isinstance(x, np.ndarray):
            kernel = add_noise(x.dtype)
            for_ranges(
                lambda *part: kernel(address_of(table), *part, count, address_of(x), address_of(target)),
                len(x),
                8 * x.nbytes,
            )
        else:
            kernels, rows = cuda.noise, beside(table.view(np.uint8), x)
            addresses = address_of(rows), count, address_of(x), address_of(target)
            kernels.add_noise(x.dtype)(kernels.grid(len(x), count), kernels.BLOCK, *addresses)
        if target is not out:
            out[...] = target
