"""The fields that need no decoder: labels, numbers, vectors and texts."""

import json
import numbers
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.reading.tabular.cells import BadCell, Cells, is_missing

BARE, NUMBER, VECTOR, TEXT, LABEL = KINDS = "bare", "number", "vector", "text", "label"

Lookup = Callable[[np.ndarray], Any]
"""Gives a field for some rows: an array, or a list."""

_EMPTY = "and a number is needed; mend it, or say what stands for it, as in ak.data.Array(column, missing=0)"


class ValueSpec(NamedTuple):
    """How one field comes from its columns. A pipeline file holds it as JSON, so the names can never change."""

    name: str
    kind: str
    columns: Sequence[str]
    dtype: str | None = None
    missing: float | None = None
    decimal: str | None = None
    classes: Sequence[str] | None = None

    def text(self) -> str:
        return json.dumps({name: value for name, value in self._asdict().items() if value is not None})

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ``TypeError`` or ``ValueError`` for what ``text`` cannot have made."""
        self = cls(**json.loads(text))
        texts = self.name, *self.columns, *(self.classes or ()), self.dtype or "", self.decimal or ""
        if self.kind not in KINDS or not self.columns or not all(isinstance(each, str) for each in texts):
            raise ValueError
        if np.dtype(self.dtype).kind not in "biufV" or not isinstance(self.missing, float | None):
            raise ValueError
        return self


def together(cells: Sequence[Any]) -> Any:
    """Numbers, or arrays or lists of them that have one shape, as an array. Anything else stays a list."""
    if cells and all(isinstance(cell, numbers.Real | np.generic | np.ndarray | list | tuple) for cell in cells):
        try:
            if (array := np.array(cells)).dtype.kind in "biufc":
                return array
        except ValueError:  # they differ in shape
            pass
    return list(cells)


def cast(array: np.ndarray, dtype: Any) -> np.ndarray:
    """Casts ``array``, which may round floats. For any other change it raises ``BadCell``, with the row's index."""
    if dtype is None or array.dtype == dtype:
        return array
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(dtype)
    changed = result != array if result.dtype.kind in "biu" else np.isinf(result) & np.isfinite(array)
    if changed.any():
        place = np.unravel_index(changed.argmax(), array.shape)
        raise BadCell(int(place[0]) if place else 0, array[place].item(), f"which {result.dtype} cannot hold")
    return result


def numbers_of(cells: Cells, value: ValueSpec, allows_nan: bool) -> np.ndarray | None:
    """Returns a whole column as numbers, or None for a bare column that is not of numbers. Raises ``BadCell``."""
    array = cells.numbers(value.decimal, must=value.kind != BARE)
    if array is not None and array.dtype.kind == "f" and (absent := np.isnan(array)).any():
        if value.kind == BARE and absent.all() and not allows_nan:  # nothing says that it is of numbers
            return None
        if value.missing is not None:
            array = np.where(absent, value.missing, array)
        elif not allows_nan:
            row = int(absent.argmax())
            raise BadCell(row, cells.at(np.array([row]))[0], _EMPTY)
    return None if array is None else cast(array, value.dtype)


def text_of(cell: Any) -> str:
    return "" if is_missing(cell) else cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def lookup_of(cells: Cells, as_texts: bool) -> Lookup:
    """Returns the function that gives the values of a column that is not of single numbers."""
    cells = cells.in_memory()
    if as_texts or cells.are_texts():
        return lambda indices: list(map(text_of, cells.at(indices)))
    return lambda indices: together(cells.at(indices))


def class_name(cell: Any) -> str:
    """Returns a cell as a class's name: without spaces around it, and with its accents in one normal form."""
    return unicodedata.normalize("NFC", text_of(cell)).strip()


def classes_in(cells: Iterable[Any]) -> list[str]:
    """Returns the distinct classes in sorted order. It warns of two that are probably one, typed in two ways."""
    classes = sorted(set(map(class_name, cells)) - {""})
    spellings: dict[str, str] = {}
    for name in classes:
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().rstrip(".").split())
        if len(plain) > 1 and (other := spellings.setdefault(plain, name)) != name:
            warnings.warn(
                f"Label: {other!r} and {name!r} are two classes. If they are one, mend the table; if not, give "
                "Label the classes",
                stacklevel=2,
            )
            break
    return classes


def _whole(cell: Any) -> int | None:
    is_number = isinstance(cell, numbers.Real | np.bool_)
    return int(cell) if is_number and -(2**63) <= cell < 2**63 and cell == int(cell) else None


class Labeller:
    """Turns a cell into its label. ``own`` are the names that the table itself has for its integers."""

    def __init__(self, classes: Sequence[str], own: Sequence[str] = ()) -> None:
        self.classes = tuple(classes or own)
        self._own = own if tuple(own) != self.classes else ()
        self._labels = {class_name(name): label for label, name in enumerate(self.classes)}
        self._are_numerals = not own and all(name.removeprefix("-").isdecimal() for name in self.classes)

    def __call__(self, cell: Any) -> int:
        """Returns a cell's label, or raises a ``BadCell`` whose index is 0."""
        if is_missing(cell):
            raise BadCell(0, cell, "and a label is needed; mend it or remove the row")
        cell = cell.item() if isinstance(cell, np.ndarray) and cell.size == 1 else cell
        label = _whole(cell)
        if label is not None and self._own and 0 <= label < len(self._own):
            cell = self._own[label]
        elif label is not None and self.classes and self._are_numerals:
            cell = label
        elif label is not None and (not self.classes or -1 <= label < len(self.classes)):  # -1 is "no label"
            return label
        if (name := class_name(cell)) in self._labels:
            return self._labels[name]
        if self.classes:
            raise BadCell(0, cell, f"which is not among the classes {list(self.classes)!r:.300}")
        raise BadCell(0, cell, "which is neither an integer nor a text; for such a target, give the column's bare name")


def labels_of(cells: Cells, classes: Sequence[str], own: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    """The label of each row, and the classes. Raises ``BadCell``."""
    cells = cells.in_memory()
    codes, found = cells.distinct()
    if not set(map(class_name, found)) <= {*map(class_name, classes), ""}:
        try:
            array = cells.numbers()
        except BadCell as bad:
            problem = "which is not a number as the others are; mend it, or give Label all the classes"
            raise BadCell(bad.index, bad.value, problem) from None
        if array is not None:
            rows = np.zeros(len(found), np.int64)
            rows[codes] = np.arange(len(codes))
            found = array[rows].tolist()
    if not (classes or own) and any(isinstance(cell, str | bytes) for cell in found):
        classes = classes_in(found)
    labeller = Labeller(classes, own)
    labels = np.zeros(len(found), np.int64)
    problems = {}
    for place, cell in enumerate(found):
        try:
            labels[place] = labeller(cell)
        except BadCell as bad:
            problems[place] = bad.problem
    if problems:
        row = int(np.isin(codes, list(problems)).argmax())
        raise BadCell(row, cells.at(np.array([row]))[0], problems[int(codes[row])])
    return labels[codes], labeller.classes
