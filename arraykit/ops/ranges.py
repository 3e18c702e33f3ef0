"""Conversions of dtype that keep white white, and normalization on the scale of 0 to 1, as in torchvision.

Each fuses with the image pass before it, and works on whole arrays where that pass cannot take the samples.
"""

from collections.abc import Sequence

import numpy as np

from arraykit.device import Array
from arraykit.fields import Field, Kind
from arraykit.kernels.elements import FLOAT32, FLOAT64
from arraykit.ops import normalization
from arraykit.ops.core import checks
from arraykit.ops.core.axes import spatial_axes
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.levels import FAR_ABOVE_ONE, known_white, nominal_white, retyped, scaled_white, with_white
from arraykit.ops.core.operands import module_of
from arraykit.ops.elementwise import convert
from arraykit.ops.passes.base import ArrayOperator, Pass
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator, ImagePass, conversion
from arraykit.ops.passes.images import fits_image_pass
from arraykit.ops.precision import Precise

DTYPE = checks.dtype(checks.REALS)
MEANS = checks.many(checks.real(rounded=False), range(1, 1 << 16), "a finite number, or one for each channel")
DEVIATIONS = MEANS.where("a positive number, or one for each channel", lambda values: min(values) > 1e-30)

_NUMBERS = checks.many(checks.real())
_ALMOST_ONE = 0.999  # so that white does not overflow when it is multiplied by the number of levels


def _is_float(dtype: np.dtype) -> bool:
    return dtype in checks.FLOATS


def _or_float(dtype: np.dtype | None, source: Field) -> np.dtype:
    """Returns ``dtype``. For None it returns that of ``source`` if that is a float, or else float32."""
    return dtype if dtype is not None else source.dtype if _is_float(source.dtype) else FLOAT32


class _Adjusting(FusedOperator):
    """The step of a fused pass that stands for one of this module's operators."""

    actions = Action.STEP

    centre: tuple[float, ...] = argument(_NUMBERS, (0.0,))
    gain: tuple[float, ...] = argument(_NUMBERS)
    offset: float = argument(checks.real(), -0.0)

    def record(self, edits: Edits, source: Field) -> None:
        edits.adjust(self.centre, self.gain, self.offset)


class _FusedToDtype(_Adjusting):
    name = "to_dtype"


class _FusedStandardize(_Adjusting):
    name = "standardize"


@declare("to_dtype")
class ToDtype(ArrayOperator):
    """Converts to ``dtype``. Integer results round towards zero and saturate.

    With ``scale``, white stays white: it is 1 in a float, and the maximum in an integer dtype.
    """

    dtype: np.dtype | None = argument(checks.optional(DTYPE), None)
    scale: bool = argument(checks.FLAG, False)

    def works_on_frames(self) -> bool:
        return True

    def _gain(self, source: np.dtype, target: np.dtype) -> float:
        if not self.scale or target.kind == "b":
            return 1.0
        if _is_float(target):
            return 1 / nominal_white(source)
        if _is_float(source) or source.kind == "b":
            return nominal_white(target) + _ALMOST_ONE
        return (nominal_white(target) + 1) / (nominal_white(source) + 1)

    def result(self, *sources: Field) -> Field:
        source = self.real(sources[0])
        dtype = _or_float(self.dtype, source)
        if dtype == source.dtype or (gain := self._gain(source.dtype, dtype)) == 1:
            return retyped(source, dtype)
        return with_white(source._replace(dtype=dtype), scaled_white(source, gain) if _is_float(dtype) else None)

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        source, gain = sources[0], self._gain(sources[0].dtype, target.dtype)
        if source.dtype == target.dtype:
            return []
        if self.when is None and fits_image_pass(source) and fits_image_pass(target) and target.dtype != FLOAT64:
            if _is_float(target.dtype) and gain == 1:
                return [conversion(source, target)]
            if _is_float(target.dtype):
                return [ImagePass([_FusedToDtype(gain=(gain,))], sources, target)]
            if self.scale and _is_float(source.dtype) and target.dtype == np.uint8:  # the pass rounds to the nearest
                return [ImagePass([_FusedToDtype(gain=(gain,), offset=-0.5)], sources, target)]
        return super().passes(sources, target)

    def run(self, out: Array, *samples: Array) -> None:
        (x,), xp = samples, module_of(out)
        if (gain := self._gain(x.dtype, out.dtype)) != 1:
            x = x.astype(FLOAT64) * gain
        convert(xp.trunc(x.astype(FLOAT64)) if _is_float(x.dtype) and out.dtype.kind in "iu" else x, out)


@declare("to_bytes")
class ToBytes(ArrayOperator):
    """Converts floats from 0 to 1 to uint8, rounding down, as torchvision does for a Pillow image. Integers stay."""

    is_eager = False

    def result(self, *sources: Field) -> Field:
        source = self.real(sources[0])
        return source._replace(dtype=np.dtype(np.uint8), white=None) if _is_float(source.dtype) else source

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return super().passes(sources, target) if _is_float(sources[0].dtype) else []

    def run(self, out: Array, *samples: Array) -> None:
        convert(module_of(out).floor(samples[0].astype(FLOAT32) * np.float32(255)), out)


@declare("standardize")
class Standardize(ArrayOperator, Precise):
    """Computes ``(x - mean) / std`` for each channel. Integers are first divided by their dtype's maximum."""

    precise = "mean", "std"

    mean: tuple[float, ...] = argument(_NUMBERS.where(MEANS.expected, bool))
    std: tuple[float, ...] = argument(_NUMBERS.where(DEVIATIONS.expected, lambda values: min(values) > 1e-30))
    dtype: np.dtype | None = argument(checks.optional(checks.dtype(checks.FLOATS)), None)
    """The dtype of the result. None makes float32 of integers, and leaves floats as they are."""

    def works_on_frames(self) -> bool:
        return True

    def _check_scale(self, source: Field) -> None:
        white = known_white(source)
        if not _is_float(source.dtype) or (white is not None and white < 2):
            if min(self.mean) > FAR_ABOVE_ONE:
                raise ValueError(
                    f"{self.name}: mean is {self.exact('mean')}, but the pixels are taken to a scale of 0 to 1 first; "
                    "divide mean and std by the level of white, or convert to float32 without scaling before"
                )
        elif white is not None and white >= 255 and 0 < max(self.mean) < 1 and max(self.std) <= 1:
            raise ValueError(
                f"{self.name}: mean is {self.exact('mean')}, on a scale of 0 to 1, but the pixels are floats from 0 to "
                f"{white:g}; convert them with scale=True"
            )

    def result(self, *sources: Field) -> Field:
        source = self.real(sources[0])
        self._check_scale(source)
        channels = 1 if (axis := self._channel_axis(source)) is None else source.shape[axis]
        if not {len(self.mean), len(self.std)} <= {1, channels}:
            raise ValueError(
                f"{self.name}: mean and std must have one value, or one for each of the {channels} channels, got "
                f"{len(self.mean)} and {len(self.std)}"
            )
        kind = Kind.IMAGE if source.kind == Kind.IMAGE else Kind.ARRAY
        return source._replace(dtype=_or_float(self.dtype, source), kind=kind, white=None)

    def _channel_axis(self, source: Field) -> int | None:
        rank = len(source.shape)
        others = [axis for axis in range(rank) if axis not in spatial_axes(source)]
        return others[0] if others else 2 if rank == 3 else None

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        source, count = sources[0], max(len(self.mean), len(self.std))
        mean, std = (np.resize(self.exact(name), count) * nominal_white(source.dtype) for name in self.precise)
        has_any_channels = source.sample_rate is not None and len(source.shape) == 3 and count == 1  # as sounds have
        if fits_image_pass(source) and FLOAT64 not in (source.dtype, target.dtype) and not has_any_channels:
            return [
                ImagePass([_FusedStandardize(centre=tuple(mean), gain=tuple(1 / std), when=self.when)], sources, target)
            ]
        axes = [axis for axis in range(len(source.shape)) if count == 1 or axis != self._channel_axis(source)]
        general = normalization.Normalize(
            axes=tuple(axes), mean=tuple(mean), stddev=tuple(std), output_datatype=target.dtype, when=self.when
        )
        return general.passes(sources, target)
