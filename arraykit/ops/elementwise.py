"""Arithmetic on each element of samples of any rank."""

from typing import Any

import numpy as np

from arraykit.device import Array, address_of, device_of
from arraykit.kernels import cuda
from arraykit.kernels.cpu.noise import add_noise
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.kernels.noise import NOISE
from arraykit.kernels.pixels import PIXEL_DTYPES
from arraykit.memory import outputs
from arraykit.ops import checks
from arraykit.ops.declaration import Content, PerSample, Spec, argument, declare
from arraykit.ops.normalization import normalize
from arraykit.ops.operands import beside, compact, module_of
from arraykit.ops.passes import ArrayOperator
from arraykit.ops.randomness import Random

_NUMBER = checks.real()
_OPERATION = checks.one_of("add", "subtract", "multiply", "divide")


def _column(values: Any, x: Array) -> Any:
    """One number, or one for each sample, so that it broadcasts against the batch."""
    return (
        beside(values.astype(np.float32).reshape(-1, *[1] * (x.ndim - 1)), x) if np.ndim(values) else np.float32(values)
    )


def convert(samples: Array, out: Array) -> None:
    """Integers are rounded half to even and saturated, and NaN gives 0."""
    if out.dtype.kind not in "iu" or np.can_cast(samples.dtype, out.dtype):
        with np.errstate(over="ignore"):
            out[...] = samples
    elif samples.dtype.kind in "iu":
        given, wanted = np.iinfo(samples.dtype), np.iinfo(out.dtype)
        ends = (samples.dtype.type(end) for end in (max(given.min, wanted.min), min(given.max, wanted.max)))
        out[...] = samples.clip(*ends)
    else:
        normalize(samples, mean=0, std=1, dtype=out.dtype, out=out)


@declare("cast")
class Cast(ArrayOperator):
    """To ``dtype``. Integers are rounded half to even and saturated, and NaN gives 0."""

    dtype: np.dtype = argument(checks.dtype(checks.REALS))

    def result(self, *sources: Spec) -> Spec:
        return self.real(sources[0])._replace(dtype=self.dtype)

    def run(self, out: Array, *samples: Array) -> None:
        convert(samples[0], out)


@declare("clip")
class Clip(ArrayOperator):
    """To between ``low`` and ``high``, of which either may be left out. The dtype stays."""

    low: float | None = argument(checks.optional(_NUMBER), None)
    high: float | None = argument(checks.optional(_NUMBER), None)

    def _ends(self, dtype: np.dtype) -> tuple[Any, Any]:
        low, high = -np.inf if self.low is None else self.low, np.inf if self.high is None else self.high
        if dtype.kind in "biu":  # the whole numbers within
            least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            low, high = (min(max(float(end), least), most) for end in (np.ceil(low), np.floor(high)))
        return dtype.type(low), dtype.type(high)

    def validate(self) -> None:
        low, high = self._ends(FLOAT64)
        if low > high or (self.low, self.high) == (None, None):
            raise ValueError(f"{self.name}: give low, high or both, with low <= high; got {self.low} and {self.high}")

    def result(self, *sources: Spec) -> Spec:
        return self.real(sources[0])

    def run(self, out: Array, *samples: Array) -> None:
        with np.errstate(over="ignore"):
            samples[0].clip(*self._ends(out.dtype), out=out)


@declare("log1p")
class Log1p(ArrayOperator):
    """``ln(1 + abs(x))``, as in rocAL."""

    output_datatype: np.dtype = argument(checks.dtype(checks.FLOATS), FLOAT32)

    def result(self, *sources: Spec) -> Spec:
        return self.real(sources[0])._replace(dtype=self.output_datatype, content=Content.UNKNOWN)

    def run(self, out: Array, *samples: Array) -> None:
        xp = module_of(out)
        wide = out if out.dtype.itemsize >= 4 else outputs.empty(out.shape, FLOAT32, device_of(out))
        wide[...] = samples[0]
        xp.log1p(xp.abs(wide, out=wide), out=wide)
        if wide is not out:
            out[...] = wide


class _Arithmetic(ArrayOperator):
    def result(self, *sources: Spec) -> Spec:
        dtypes = [self.real(source).dtype for source in sources]
        return sources[0]._replace(dtype=FLOAT64 if FLOAT64 in dtypes else FLOAT32, content=Content.UNKNOWN)

    def compute(self, operation: str, a: Any, b: Any, out: Array) -> None:
        with np.errstate(all="ignore"):
            getattr(module_of(out), operation)(a, b, out=out, dtype=out.dtype, casting="unsafe")


@declare("scalar_arithmetic")
class ScalarArithmetic(_Arithmetic):
    """``x + scalar``, and so on; with ``swapped``, ``scalar - x`` or ``scalar / x``. It gives float32, or float64."""

    operation: str = argument(_OPERATION)
    scalar: PerSample = argument(_NUMBER, 1.0, per_sample=True)
    swapped: bool = argument(checks.FLAG, False)

    def run(self, out: Array, *samples: Array) -> None:
        a, b = samples[0], _column(self.scalar, out)
        self.compute(self.operation, *((b, a) if self.swapped else (a, b)), out=out)


@declare("arithmetic")
class Arithmetic(_Arithmetic):
    """``a + b``, and so on, of samples that broadcast as in NumPy. It gives float32, or float64."""

    inputs = 2

    operation: str = argument(_OPERATION)

    def result(self, *sources: Spec) -> Spec:
        """Typical shapes need not broadcast."""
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
class GaussianNoise(ArrayOperator, Random):
    """Adds normal noise to each element, on the samples' own scale. The dtype stays, so integers saturate."""

    mean: PerSample = argument(_NUMBER, 0.0, per_sample=True)
    stddev: PerSample = argument(checks.real(0), 1.0, per_sample=True)

    def result(self, *sources: Spec) -> Spec:
        if sources[0].dtype not in PIXEL_DTYPES:
            raise ValueError(
                f"{self.name}: the input must be floats or integers of up to 16 bits, got {sources[0].dtype}"
            )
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
