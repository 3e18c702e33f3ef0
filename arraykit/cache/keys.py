"""Keys as JSON text, which is the same for equal keys in every process. Their pickles and hashes are not."""

import contextlib
import datetime
import json
import math
import numbers
import os
import re
import reprlib
from collections.abc import Callable, Hashable
from decimal import Decimal
from fractions import Fraction
from json.encoder import encode_basestring_ascii as _quoted
from pathlib import Path, PurePath
from typing import Any

import numpy as np

_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")
_TIMES: dict[str, Any] = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
"""In this order, since a datetime is also a date."""


def _refuse(key: Any) -> int:
    raise TypeError(
        "descriptor must be a text, bytes, a number, a path, a date, a time, or a tuple or frozenset of these in a "
        f"file cache, got {reprlib.repr(key)} of type {type(key).__name__}"
    )


def encode_key(key: Any, number_of: Callable[[Any], int] = _refuse) -> str:
    """Return a key as ASCII JSON, which is the same for two keys exactly if they are equal.

    ``number_of(key)`` gives a number to a key of a type that has no text of its own. By default such a key is refused.
    """
    if isinstance(key, str):
        if key.isascii() or not _SURROGATE_PAIR.search(key):
            return _quoted(key)
        return f'{{"text":"{key.encode(errors="surrogatepass").hex()}"}}'  # JSON would join the pair
    if isinstance(key, int | np.integer | np.bool_) and not isinstance(key, np.timedelta64):
        return str(int(key))
    if isinstance(key, tuple | frozenset):  # None is a key only within these: alone, it stands for no key
        items = ["null" if item is None else encode_key(item, number_of) for item in key]
        return f"[{','.join(items)}]" if isinstance(key, tuple) else f'{{"set":[{",".join(sorted(items))}]}}'
    if isinstance(key, bytes):
        return f'{{"bytes":"{key.hex()}"}}'
    if isinstance(key, PurePath):
        return f'{{"path":{encode_key(os.fspath(key))}}}'
    if isinstance(key, np.datetime64 | np.timedelta64 | datetime.date | datetime.time | datetime.timedelta):
        text = _time_text(_compared(key))
    else:
        text = _number_text(_compared(key)) if isinstance(key, complex | np.inexact | Decimal | numbers.Real) else None
    return text or f'{{"other":{number_of(key)}}}'


def _compared(key: Any) -> Any:
    if key != key:
        raise TypeError(f"descriptor must compare by value, and {key!r} is not equal to itself; use a text for it")
    return key


def _number_text(key: Any) -> str | None:
    """Encode a number by its exact value, so that 1.0 is the integer 1, and ``Fraction(1, 2)`` the float 0.5."""
    if key.imag:
        return f'{{"complex":[{encode_key(key.real)},{encode_key(key.imag)}]}}'
    if key.real in (math.inf, -math.inf):
        return f'{{"float":"{float(key.real)!r}"}}'
    if not hasattr(key.real, "as_integer_ratio"):
        return None
    if (exact := Fraction(*key.real.as_integer_ratio())).denominator == 1:
        return str(exact)
    with contextlib.suppress(OverflowError):
        if float(exact) == exact:
            return f'{{"float":"{float(exact)!r}"}}'
    return f'{{"fraction":"{exact}"}}'


def _time_text(key: Any) -> str | None:
    """Encode a time.

    Returns None if Python's types cannot hold it, as with nanoseconds, or for a time of day with a zone.
    """
    with contextlib.suppress(OverflowError, TypeError):
        if isinstance(key, np.datetime64 | np.timedelta64):
            rounded = key.astype(f"{key.dtype.kind}8[us]")
            return _naive_text(rounded.item()) if rounded == key else None
        if isinstance(key, datetime.datetime) and key.utcoffset() is not None:
            return _naive_text(key.astimezone(datetime.UTC).replace(tzinfo=None), "+00:00")
        return _naive_text(key) if getattr(key, "tzinfo", None) is None else None
    return None


def _naive_text(key: Any, zone: str = "") -> str | None:
    if isinstance(key, datetime.timedelta):
        count, rest = divmod(key, datetime.timedelta(microseconds=1))
        return None if rest else f'{{"microseconds":{count}}}'
    for name, kind in _TIMES.items():
        if isinstance(key, kind):
            text = key.isoformat()
            return f'{{"{name}":"{text}{zone}"}}' if kind.fromisoformat(text) == key else None
    return None


def _no_key(number: int) -> Hashable:
    raise ValueError(f"key {number} belongs to a shared cache")


def decode_key(text: str, key_at: Callable[[int], Hashable] = _no_key) -> Hashable:
    """A key equal to the one that ``encode_key`` was given. Any other text is a ``ValueError``."""
    try:
        return _key_of(json.loads(text), key_at)
    except (RecursionError, ArithmeticError) as error:
        raise ValueError(f"a key is damaged ({error!r})") from None


def _key_of(value: Any, key_at: Callable[[int], Hashable]) -> Any:
    match value:
        case str() | int():
            return value
        case list():
            return tuple(None if item is None else _key_of(item, key_at) for item in value)
        case {"set": list(items)}:
            return frozenset(_key_of(items, key_at))
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"text": str(digits)}:
            return bytes.fromhex(digits).decode(errors="surrogatepass")
        case {"path": inner} if isinstance(name := _key_of(inner, key_at), str):
            return Path(name)
        case {"float": str(digits)}:
            return float(digits)
        case {"fraction": str(digits)}:
            return Fraction(*map(int, digits.partition("/")[::2]))
        case {"complex": [_, _] as parts} if all(isinstance(part, int | float) for part in _key_of(parts, key_at)):
            return complex(*_key_of(parts, key_at))
        case {"microseconds": int(count)}:
            return datetime.timedelta(microseconds=count)
        case {"datetime": str(moment)} | {"date": str(moment)} | {"time": str(moment)} if len(value) == 1:
            return _TIMES[next(iter(value))].fromisoformat(moment)
        case {"other": int(number)}:
            return key_at(number)
    raise ValueError(f"{reprlib.repr(value)} is not a key")
