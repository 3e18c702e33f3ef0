"""Intensity windows, and replacing values that are not finite. Both take samples of any rank."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from arraykit.device import Array, device_of
from arraykit.fields import Field, Kind
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, Varying, argument, declare
from arraykit.ops.core.operands import module_of
from arraykit.ops.elementwise import column
from arraykit.ops.passes.base import ArrayOperator, Pass
from arraykit.ops.precision import Precise

_NUMBER = checks.real()


@declare("intensity_window")
class IntensityWindow(ArrayOperator, Precise):
    """Maps the values from ``low`` to ``high`` to ``output_range``, and clips the others. NaN stays NaN.

    It gives float32, or float64 for float64.
    """

    precise = "low", "high", "output_range"

    low: PerSample = argument(_NUMBER, per_sample=True)
    high: PerSample = argument(_NUMBER, per_sample=True)
    output_range: tuple[float, ...] = argument(checks.many(_NUMBER, [2], "two finite numbers"), (0.0, 1.0))

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = super().respelled(arguments)
        given = [name for name in ("low", "high", "level", "width") if own.get(name) is not None]
        if given not in (["low", "high"], ["level", "width"]):
            raise ValueError(f"{cls.name}: give low and high, or level and width; got {' and '.join(given) or 'none'}")
        level, width = (own.pop(name, None) for name in ("level", "width"))
        if level is None:
            return own
        try:
            level, width = (np.array(each) if isinstance(each, list | tuple) else each for each in (level, width))
            return own | {"low": level - width / 2, "high": level + width / 2}
        except TypeError:
            raise ValueError(f"{cls.name}: level and width must be numbers, got {level!r} and {width!r}") from None

    def _require_order(self) -> None:
        low, high = np.broadcast_arrays(self.exact("low"), self.exact("high"))
        if (wrong := low >= high).any():
            raise ValueError(f"{self.name}: low must be below high, got {low[wrong][0]:g} and {high[wrong][0]:g}")

    def validate(self) -> None:
        if not isinstance(self.low, Varying) and not isinstance(self.high, Varying):
            self._require_order()

    def result(self, *sources: Field) -> Field:
        dtype = FLOAT64 if self.real(sources[0]).dtype == FLOAT64 else FLOAT32
        return sources[0]._replace(dtype=dtype, kind=Kind.ARRAY, white=None)

    def run(self, out: Array, *samples: Array) -> None:
        self._require_order()
        (x,), xp, (black, white) = samples, module_of(out), self.exact("output_range")
        is_wide = x.dtype.kind in "iu" and x.dtype.itemsize > 2  # which float32 would round before the subtraction
        work = outputs.empty(out.shape, FLOAT64, device_of(out)) if is_wide else out
        low, high = (np.float64(self.exact(name)) for name in ("low", "high"))
        with np.errstate(over="ignore"):
            xp.subtract(x, column(low, work), out=work, dtype=work.dtype, casting="unsafe")
            work /= column(high - low, work)
        work.clip(*map(work.dtype.type, (0, 1)), out=work)
        if (black, white) != (0, 1):
            work *= work.dtype.type(white - black)
            work += work.dtype.type(black)
        if work is not out:
            out[...] = work


@declare("nan_to_num")
class NanToNum(ArrayOperator, Precise):
    """Replaces NaN and the infinities, as NumPy's ``nan_to_num`` does."""

    precise = "nan", "posinf", "neginf"

    nan: float = argument(_NUMBER, 0.0)
    posinf: float | None = argument(checks.optional(_NUMBER), None)
    neginf: float | None = argument(checks.optional(_NUMBER), None)

    def result(self, *sources: Field) -> Field:
        return self.real(sources[0])

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return super().passes(sources, target) if target.dtype in checks.FLOATS else []

    def run(self, out: Array, *samples: Array) -> None:
        (x,), xp, number = samples, module_of(out), out.dtype.type
        most = float(ml_dtypes.finfo(out.dtype).max)
        out[...] = x
        if xp is np and np.isfinite(x).all():
            return
        for name, usual in (("nan", 0.0), ("posinf", most), ("neginf", -most)):
            value = usual if self.exact(name) is None else min(max(self.exact(name), -most), most)
            xp.copyto(out, number(value), where=x == number(usual * np.inf) if usual else x != x)
