"""The level of white: the pixel value of full brightness.

Colour operators need it, so fields carry it through a graph.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.fields import Field
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Bearing, Declaration, argument

_WORD, _LEVEL = checks.one_of("auto", "dtype"), checks.real(1e-30)
WHITE = checks.Check(
    'a positive number, "auto" or "dtype"', lambda value: (_WORD if isinstance(value, str) else _LEVEL).convert(value)
)
FAR_ABOVE_ONE = 16
"""A mean above this cannot be meant for pixels from 0 to 1."""


class Levels(NamedTuple):
    """The range that a colour operator works in."""

    white: float
    clamps: bool
    """Whether results are kept between 0 and white."""


def nominal_white(dtype: np.dtype) -> float:
    """Returns an integer dtype's maximum, or 1 for any other dtype."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def known_white(field: Field) -> float | None:
    """Returns the level of white, or None if the samples are not known to lie between 0 and some level.

    Floats and signed integers need not.
    """
    if field.white is None and field.dtype.kind in "bu" and field.dtype.itemsize <= 2:
        return nominal_white(field.dtype)
    return field.white


def with_white(field: Field, white: float | None) -> Field:
    """Returns ``field`` with its white at that level. An integer dtype limits the level to its maximum."""
    if white is not None and field.dtype.kind in "biu":
        white = min(white, nominal_white(field.dtype))
    plain = field._replace(white=None)
    return plain if white == known_white(plain) else field._replace(white=white)


def retyped(field: Field, dtype: np.dtype) -> Field:
    """Returns the field of the same values in another dtype."""
    return field if dtype == field.dtype else with_white(field._replace(dtype=dtype), known_white(field))


def scaled_white(field: Field, factor: float) -> float | None:
    """Returns the white of the samples after they are multiplied by ``factor``, or None if it is not known."""
    white = known_white(field)
    return white * factor if white is not None and 1e-30 < white * factor < 1e30 else None


def require_pixel_scale(owner: str, white: float | None, mean: Sequence[float], std_name: str, std: Any) -> None:
    """Refuses a mean or deviation that is meant for pixels from 0 to 1 if these go up to 255, and the reverse."""
    if white is None:
        return
    if math.isclose(white, 1, rel_tol=0.01) and min(mean) > FAR_ABOVE_ONE:
        wrong, scale = {"mean": mean, std_name: std}, 255
    elif white >= 255 and min(mean) >= 0 and 0 < max(mean) < 1 and max(std, default=0) <= 1:
        wrong, scale = {"mean": mean, std_name: std}, 1
    elif white >= 255:  # a lone fraction may be an offset or a factor, but one for each channel is a statistic
        given = {"mean": mean, std_name: std}
        wrong, scale = {name: v for name, v in given.items() if len(set(v)) > 2 and min(v) > 0 and max(v) < 0.5}, 1
    else:
        return
    if not (wrong := {name: values for name, values in wrong.items() if len(values)}):
        return
    right = [f"{name}={_listed(values, white / scale)}" for name, values in wrong.items()]
    name, values = next(iter(wrong.items()))
    raise ValueError(
        f"{owner}: {name} is {_listed(values)}, which is on a scale of 0 to {scale}, but the pixels go from 0 to "
        f"{white:g}; pass {' and '.join(right)}, or white={scale} if the values really are on that scale"
    )


def _listed(values: Sequence[float], factor: float = 1) -> str:
    return f"[{', '.join(f'{value * factor:.6g}' for value in values)}]"


class Levelled(Declaration):
    """An operator that needs to know the level of white. It gains the argument ``white``, and calls ``levels``."""

    white: float | str = argument(WHITE, "dtype", usual="auto", bearing=Bearing.RESULTS)
    """A number is the level itself. ``"auto"`` takes what is known of the input, and ``"dtype"`` ``nominal_white``."""

    def levels(self, source: Field) -> Levels:
        """Returns the white to work with for such samples, and whether to clamp the results."""
        if self.white == "dtype":
            return Levels(nominal_white(source.dtype), True)
        white = self.stated_white(source)
        return Levels(nominal_white(source.dtype), False) if white is None else Levels(white, True)

    def stated_white(self, source: Field) -> float | None:
        """Returns the level that the user gave or that is known of the input.

        It is None for ``"dtype"``, which only assumes a level.
        """
        if isinstance(self.white, str):
            return known_white(source) if self.white == "auto" else None
        return self.white

    def bounds(self, source: Field) -> tuple[float, float]:
        """Returns the least and the greatest value that results are clamped to."""
        white, clamps = self.levels(source)
        return (0, white) if clamps else (-math.inf, math.inf)


class ScaleChecked(Levelled):
    """An operator that needs the level of white only to refuse arguments that are on another scale."""

    white: float | str = argument(WHITE, "dtype", usual="auto", bearing=Bearing.ERRORS)
