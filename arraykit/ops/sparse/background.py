"""Which elements a sparse tensor leaves out: ``fill_value`` and ``threshold``, for one dtype."""

import functools
import math
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from arraykit.device import BFLOAT16, Array
from arraykit.kernels.bitmask import KeyRange
from arraykit.ops.core import checks
from arraykit.ops.core.operands import module_of

THRESHOLD = checks.optional(checks.real(0, rounded=False))


class Background(NamedTuple):
    """The elements that are dropped, and read back as ``fill``. A NaN stands for every NaN."""

    dtype: np.dtype
    fill: bytes
    """The bytes of the fill. It is empty if all their bits are clear."""
    threshold: float | None = None
    """How far from the fill a dropped element may be. With None it must have the same bits."""

    @property
    def is_zero(self) -> bool:
        """Whether only the elements with no bit set are dropped."""
        return not self.fill and self.threshold is None

    @property
    def has_span(self) -> bool:
        """Whether the kernels can recognize these elements by a ``KeyRange``.

        That needs a real dtype of up to 64 bits.
        """
        return self.dtype.kind != "c" and self.dtype.itemsize <= 8

    def span(self) -> KeyRange:
        return _span(self)

    def kept(self, x: Array) -> Array:
        """Returns for each element of a flat, contiguous array whether it is stored.

        It takes any dtype, and is slower than the kernels.
        """
        xp, fill = module_of(x), fill_scalar(self.fill, self.dtype)
        if fill != fill:
            return ~xp.isnan(x)
        if self.threshold is not None and self.dtype.kind in "biu":
            low, high = _integer_range(self)
            return (x < self.dtype.type(low)) | (x > self.dtype.type(high))
        if self.threshold is not None:
            with np.errstate(over="ignore", invalid="ignore"):
                return ~(abs(x - fill) <= _rounded_threshold(self))
        if self.fill and self.dtype.char in "gG":  # whose padding bytes hold anything
            return x != fill
        unit = np.dtype(f"u{math.gcd(x.itemsize, 8)}")
        bits = xp.asarray(np.frombuffer(self.fill or bytes(x.itemsize), unit))
        return (x.view(unit).reshape(len(x), len(bits)) != bits).any(axis=1)


def fill_scalar(fill: bytes, dtype: np.dtype) -> Any:
    """The NumPy scalar that has these bytes."""
    return np.frombuffer(fill or bytes(dtype.itemsize), dtype)[0]


def background_of(owner: str, dtype: np.dtype, fill_value: Any, threshold: Any = None) -> Background:
    """Checks a user's ``fill_value`` and ``threshold`` against ``dtype``. ``owner`` is named in errors."""
    fill = b"" if type(fill_value) is int and not fill_value else _fill_bytes(owner, dtype, fill_value)
    if threshold is None:
        return Background(dtype, fill)
    if not np.isfinite(fill_scalar(fill, dtype)):
        raise ValueError(
            f"{owner}: threshold is a distance from fill_value, which must then be finite, got {fill_value!r}; "
            "set the small values to the fill first, and leave threshold out"
        )
    return Background(dtype, fill, THRESHOLD(owner, "threshold", threshold))


def _fill_bytes(owner: str, dtype: np.dtype, given: Any) -> bytes:
    value = given.item() if getattr(given, "shape", None) == () else given
    if not isinstance(value, numbers.Complex):
        raise ValueError(f"{owner}: fill_value must be one number, got {given!r:.100}")
    if (scalar := _scalar(value, dtype)) is None:
        raise ValueError(
            f"{owner}: fill_value must be a value that {dtype} can hold, got {given!r}; cast the array, or choose "
            "another fill"
        )
    return b"" if repr(scalar) == repr(dtype.type(0)) else np.array(scalar, dtype).tobytes()


def _scalar(value: Any, dtype: np.dtype) -> Any:
    """Returns ``value`` in ``dtype``, or None if the dtype cannot hold it.

    A float is rounded, and an integer must fit.
    """
    if value.imag and dtype.kind != "c":
        return None
    value = value if dtype.kind == "c" else value.real
    if dtype.kind in "biu":
        low, high = _limits(dtype)
        return dtype.type(int(value)) if low <= value <= high and value == int(value) else None
    if value != value:
        return dtype.type(math.nan)
    with np.errstate(over="ignore"):
        scalar = dtype.type(float(value) if dtype == BFLOAT16 else value)
    return scalar if np.isfinite(scalar) or abs(value) == math.inf else None


def _limits(dtype: np.dtype) -> tuple[int, int]:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _integer_range(background: Background) -> tuple[int, int]:
    """The least and the greatest value that is dropped."""
    dtype, fill, threshold = background
    (low, high), centre, reach = _limits(dtype), int(fill_scalar(fill, dtype)), int(threshold or 0)
    return max(centre - reach, low), min(centre + reach, high)


def _rounded_threshold(background: Background) -> Any:
    """Returns the threshold rounded as NumPy rounds it for a comparison, but never to infinity."""
    largest = ml_dtypes.finfo(background.dtype).max
    return type(largest)(min(background.threshold or 0.0, float(largest)))


@functools.lru_cache(maxsize=64)
def _span(background: Background) -> KeyRange:
    dtype, fill, threshold = background
    if dtype.kind in "biu":
        return KeyRange.between(*_integer_range(background), flip=0)
    flip, bits_dtype = 2 ** (8 * dtype.itemsize - 1) - 1, np.dtype(f"i{dtype.itemsize}")

    def key_of(value: Any) -> int:
        bits = int(np.array(value, dtype).view(bits_dtype))
        return bits ^ flip if bits < 0 else bits

    def is_far(key: int) -> bool:
        value = np.array([key ^ flip if key < 0 else key], bits_dtype).view(dtype)
        return bool(background.kept(value)[0])

    centre, lowest, highest = key_of(fill_scalar(fill, dtype)), key_of(-math.inf), key_of(math.inf)
    if centre > highest:  # the NaNs follow the one infinity, and wrap round to end before the other
        return KeyRange.between(highest + 1, lowest - 1, flip)
    if threshold is None:
        return KeyRange.between(centre, centre, flip)
    # The ends are searched for, so that they are those of `abs(x - fill) <= threshold` with all its rounding.
    return KeyRange.between(_last_near(centre, lowest, is_far), _last_near(centre, highest, is_far), flip)


def _last_near(near: int, far: int, is_far: Callable[[int], bool]) -> int:
    """By bisection, the last key on the way from ``near`` to ``far`` that is not far."""
    while abs(far - near) > 1:
        middle = (near + far) // 2
        near, far = (near, middle) if is_far(middle) else (middle, far)
    return near
