"""Checks of arguments. A check turns any accepted spelling of a value into one plain, hashable form."""

import math
import operator
import os
import reprlib
import struct
from collections.abc import Callable, Container, Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import BFLOAT16, as_dtype
from arraykit.types import DataType

_FLOAT32 = struct.Struct("f")
_REJECTIONS = (TypeError, ValueError, KeyError, OverflowError)

DTYPES: dict[DataType, np.dtype] = {
    DataType.FLOAT: np.dtype("float32"),
    DataType.FLOAT16: np.dtype("float16"),
    DataType.UINT8: np.dtype("uint8"),
    DataType.INT16: np.dtype("int16"),
}

_brief = reprlib.Repr()
_brief.maxstring = _brief.maxother = 300


class Check(NamedTuple):
    """A rule for an argument. Call it as ``check(owner, name, value)`` to get the value in its plain form.

    A bad value raises a ``ValueError`` such as "resize: size must be two positive integers, got (224, 0)", where
    ``owner`` is "resize" and ``name`` is "size".
    """

    expected: str
    """The words that complete "... must be" in the error."""
    convert: Callable[[Any], Any]
    """Returns the plain value, or raises ``TypeError``, ``ValueError``, ``KeyError`` or ``OverflowError``."""

    def __call__(self, owner: str, name: str, value: Any) -> Any:
        try:
            return self.convert(value)
        except _REJECTIONS:
            raise ValueError(f"{owner}: {name} must be {self.expected}, got {_brief.repr(value)}") from None

    def where(self, expected: str, condition: Callable[[Any], bool]) -> "Check":
        """Returns a stricter check, whose converted value must also meet ``condition``."""
        return Check(expected, lambda value: _require(result := self.convert(value), condition(result)))


def _require(value: Any, condition: bool) -> Any:
    if not condition:
        raise ValueError
    return value


def _number(value: Any) -> float:
    """Converts to float, but refuses a text, which ``float`` would parse."""
    return float(_require(value, not isinstance(value, str | bytes)))


def integer(low: int, high: int = 2**31 - 1) -> Check:
    """Accepts an integer from ``low`` to ``high``, both included."""
    expected = f"an integer from {low} to {high:,}"
    return Check(expected, operator.index).where(expected, lambda value: low <= value <= high)


def real(low: float = -math.inf, high: float = math.inf, *, rounded: bool = True) -> Check:
    """Accepts a finite number in a range. With ``rounded`` it is rounded to float32, as a pipeline file stores it."""

    def convert(value: Any) -> float:
        value = _FLOAT32.unpack(_FLOAT32.pack(_number(value)))[0] if rounded else _number(value)
        return _require(value, low <= value <= high and math.isfinite(value))

    if high < math.inf:
        return Check(f"a number from {low:g} to {high:g}", convert)
    return Check("a finite number" + (f" of at least {low:g}" if low > -math.inf else ""), convert)


def many(item: Check, lengths: Container[int] | None = None, expected: str = "") -> Check:
    """Accepts a list or an array whose items pass ``item``, and gives a tuple. A single item becomes a tuple of one.

    ``lengths`` has the allowed numbers of items.
    """

    def convert(values: Any) -> tuple[Any, ...]:
        if hasattr(values, "ravel"):
            values = values.ravel().tolist()
        elif isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
            values = (values,)
        values = tuple(map(item.convert, values))
        return _require(values, lengths is None or len(values) in lengths)

    return Check(expected or f"a list, each item {item.expected}", convert)


def interval(item: Check, expected: str) -> Check:
    """Accepts (low, high) with ``low <= high``. One number stands for both ends."""
    ends = many(item, [1, 2])
    return Check(expected, lambda value: _require(pair := (ends.convert(value) * 2)[:2], pair[0] <= pair[1]))


def optional(check: Check) -> Check:
    """Accepts None, and whatever ``check`` accepts."""
    return Check(check.expected, lambda value: None if value is None else check.convert(value))


def one_of(*values: Any) -> Check:
    """Accepts a value that equals one of ``values``."""
    return Check(" or ".join(map(repr, values)), lambda value: values[values.index(value)])


def choice(members: Iterable[IntEnum]) -> Check:
    """Accepts one of these constants of ``types``, or its name or number."""
    members = list(members)
    known = {spelling: member for member in members for spelling in (member, member.name)}

    def convert(value: Any) -> IntEnum:
        return known[_require(value, not isinstance(value, IntEnum) or type(value) is type(members[0]))]

    return Check(" or ".join(f"types.{member.name}" for member in members), convert)


def dtype(allowed: Iterable[np.dtype]) -> Check:
    """Accepts one of the ``allowed`` dtypes, in any library's spelling or as a ``types.DataType``."""
    allowed = list(allowed)
    known = frozenset(allowed)

    def convert(value: Any) -> np.dtype:
        result = DTYPES[value] if isinstance(value, DataType) else as_dtype(_require(value, value is not None))
        return _require(result, result in known)

    return Check(f"one of {', '.join(map(str, allowed))}", convert)


FLAG = Check("true or false", lambda value: bool(_require(value, value in (0, 1))))
FRACTION = real(0, 1)
POSITIVE = real(0).where("a positive number", bool)
PATH = Check("a path", os.fsdecode)
TEXT = Check("a text", lambda value: _require(value, isinstance(value, str)))

FLOATS = (np.dtype("float32"), np.dtype("float16"), BFLOAT16, np.dtype("float64"))
INTEGERS = tuple(np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "ui")
REALS = (np.dtype(bool), *INTEGERS, *FLOATS)
