"""The labels, numbers and texts in the small files of a WebDataset sample, such as ``cls``, ``txt`` and ``json``."""

import contextlib
import json
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Parse = Callable[[bytes], Any]
"""Gives a field's value from its file, or raises ``ValueError`` with what completes "its FIELD ..."."""

FILE, LABEL, TEXT, ARRAY, VALUE = KINDS = "file", "label", "text", "array", "value"

_JSON = re.compile(r"((?:[^.;]+\.)*?json)(?:\.(.+))?", re.IGNORECASE)
_TEXTS = "txt", "text", "transcript", "caption"
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}(?:\.0*)?")


class ShardField(NamedTuple):
    """One field of the data set. Pipeline files hold it as a JSON list."""

    name: str
    kind: str
    column: str
    """An extension, or ``json`` and then the keys within that file, all joined by dots. If it is empty, the field
    is the sample's image, whichever extension that has, or its label in ``cls`` if there is one."""
    classes: Sequence[str] | None = None
    dtype: str | None = None

    @classmethod
    def of(cls, text: str) -> "ShardField":
        field = cls(*json.loads(text))
        if field.kind not in KINDS or not all(isinstance(each, str) for each in (*field[:3], *(field.classes or ()))):
            raise ValueError
        return field

    def component(self) -> str:
        within = self.kind != FILE and _JSON.fullmatch(self.column)
        return within[1] if within else self.column

    def raw(self, data: bytes) -> Any:
        """Returns the text of the field's file, or for JSON the value at the field's keys."""
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError(f"is not UTF-8 text, got {data[:40]!r}") from None
        if not (within := _JSON.fullmatch(self.column)):
            return text
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"is not JSON ({error})") from None
        keys = within[2]
        while keys:
            key, _, rest = (keys, "", "") if isinstance(value, Mapping) and keys in value else keys.partition(".")
            if not isinstance(value, Mapping) or key not in value:
                raise ValueError(f"is missing, as there is no key {key!r} in {_keys_of(value)}")
            value = value[key]
            keys = rest
        return value


def _keys_of(value: Any) -> str:
    return f"{list(value) if isinstance(value, Mapping) else value!r:.300}"


def _integer(value: Any) -> int:
    if not (type(value) in (str, int, float) and _INTEGER.fullmatch(text := str(value).strip())):
        raise ValueError(f"must be an integer like those of the other samples, got {value!r:.60}")
    return int(text.partition(".")[0])


def _real(value: Any) -> np.float32:
    with contextlib.suppress(ValueError, OverflowError):
        if type(value) in (str, int, float) and "_" not in str(value):
            return np.float32(float(value))
    raise ValueError(f"must be a number like those of the other samples, got {value!r:.60}")


def _text(value: Any) -> str:
    if not isinstance(value, str | numbers.Real):
        raise ValueError(f"must be a text, got {value!r:.60}")
    return str(value)


def _class_name(value: Any) -> str:
    if not (name := _text(value).strip()):
        raise ValueError("is empty")
    return name


def _array(value: Any, dtype: np.dtype) -> np.ndarray:
    """Parses an array from a JSON value, or from a text of numbers with spaces or commas between them."""
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if isinstance(value, str):
            words = [
                json.loads(word) if word.lstrip("-").isdecimal() else float(word)
                for word in re.split(r"\s*[\s,]\s*", value.strip())
            ]
            value = words[0] if len(words) == 1 else words
        given = np.array(value)
        if given.dtype.kind in "biuf" and (dtype.kind not in "biu" or np.array_equal(given.astype(dtype), given)):
            return given.astype(dtype)
    raise ValueError(f"must be numbers that fit {dtype}, got {value!r:.60}")


def _usable(parse: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """Returns ``parse(item)`` for each item that it does not refuse. The others are reported in their own batches."""
    results = []
    for item in items:
        with contextlib.suppress(ValueError):
            results.append(parse(item))
    return results


def _mostly(parse: Callable[[Any], Any], values: Sequence[Any]) -> bool:
    return 2 * len(_usable(parse, values)) > len(values)


def _labelling(
    field: ShardField, first: list[Any], every: Callable[[], Iterable[bytes]]
) -> tuple[Parse, Sequence[str]]:
    if field.classes is None and _mostly(_integer, first):
        return lambda data: _integer(field.raw(data)), ()
    classes = field.classes or sorted(set(_usable(lambda data: _class_name(field.raw(data)), every())))
    places = {str(place): place for place in range(len(classes))} if field.classes else {}
    if any(name.isdecimal() for name in classes):  # then a number is a name, and never a place
        places = {}
    places |= {name: place for place, name in enumerate(classes)}

    def parse(data: bytes) -> int:
        if (name := _class_name(field.raw(data))) not in places:
            raise ValueError(f"is {name!r:.60}, which is none of the classes {list(classes)!r:.200}")
        return places[name]

    return parse, classes


def parser(
    field: ShardField, probed: Sequence[bytes], every: Callable[[], Iterable[bytes]]
) -> tuple[Parse, Sequence[str]]:
    """How to read a field, and its classes. The files of a few samples, ``probed``, say what its values are.

    ``every`` gives the files of all samples. It is called only for labels that are texts and have no ``classes``.
    """
    first = _usable(field.raw, probed)
    if probed and not first and field.kind == VALUE and not _JSON.fullmatch(field.column):
        return bytes, ()
    if probed and not first:
        field.raw(probed[0])
    if field.kind == LABEL:
        return _labelling(field, first, every)
    convert: Callable[[Any], Any] = _text
    is_json = bool(_JSON.fullmatch(field.column))
    if field.kind == ARRAY:
        dtype = np.dtype(field.dtype or np.float32)
        return lambda data: _array(field.raw(data), dtype), ()
    if field.kind == VALUE and field.column.lower().rpartition(".")[2] not in _TEXTS * (not is_json):
        if is_json and not _mostly(lambda value: _real(value if type(value) in (int, float) else None), first):
            return field.raw, ()
        if _mostly(_real, first):
            is_whole = all(re.fullmatch(r"\s*[+-]?\d+\s*", str(each)) for each in first if _usable(_real, [each]))
            convert = _integer if is_whole else _real
    return lambda data: convert(field.raw(data)), ()
