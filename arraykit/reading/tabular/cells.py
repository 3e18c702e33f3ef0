"""The contract of a column, and the columns that are made of Python's own objects or of other columns."""

import contextlib
import numbers
import os
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.columns import BYTES, Table
from arraykit.device import address_of
from arraykit.errors import SampleError
from arraykit.tasks import Task

NOT_A_NUMBER = "which is not a number as the others are; mend it, or read the column as texts with ak.data.Text"


class BadCell(ValueError):
    """A cell that does not fit its column. The reader words the error, since it knows where the row is."""

    def __init__(self, index: int, value: Any, problem: str) -> None:
        """``problem`` completes the sentence "the cell is ``value``, ..."."""
        super().__init__(index, value, problem)
        self.index = index
        self.value = value
        self.problem = problem


class Regular(NamedTuple):
    """A column whose cells are arrays of one shape, which a kernel can copy."""

    dtype: np.dtype
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    """The strides of a cell, in elements."""
    take: Callable[[Table, np.ndarray], list[Task]]
    """As ``Index.take``. It puts each cell's address in ``BYTES``."""


def is_missing(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell) or (isinstance(cell, float) and cell != cell)


def _number(cell: Any) -> Any:
    """The number that a text spells, or else the cell."""
    for kind in (int, float) if isinstance(cell, str) else ():
        with contextlib.suppress(ValueError):
            return kind(cell)
    return cell


def each_or_error(read: Callable[[int], Any], indices: np.ndarray) -> list[Any]:
    """Returns ``read(index)`` for each index, or in its place the ``SampleError`` that it raises."""
    cells = []
    for index in indices.tolist():
        try:
            cells.append(read(index))
        except SampleError as error:
            cells.append(error)
    return cells


class Cells:
    """One column of a table. ``Rows.cells`` returns one, and the readers in ``reader.py`` call it.

    A subclass implements ``at``, and overrides the other methods where it can do them faster.
    """

    def __init__(self, count: int) -> None:
        self.count = count

    def at(self, indices: np.ndarray) -> list[Any]:
        """Returns the cells of the rows ``indices``, as Python's or NumPy's values. Several threads may call it at
        once.

        An empty cell is None or an empty text. A cell that cannot be read is given as its ``SampleError``.
        """
        raise NotImplementedError

    def in_memory(self) -> "Cells":
        """The same cells, in a form whose ``at`` is quick and cannot fail."""
        return self

    def are_texts(self) -> bool:
        """Whether all cells are in memory, and are texts or empty."""
        return False

    def regular(self) -> Regular | None:
        """Returns how a kernel can copy the cells, or None unless they are arrays of one shape that allow that."""
        return None

    def nested(self, key: str) -> "Cells":
        """The part ``key`` of cells that are dicts, or lists of dicts."""
        return _Nested(self, key)

    def all(self) -> list[Any]:
        return self.in_memory().at(np.arange(self.count))

    def numbers(self, decimal: str | None = None, must: bool = False) -> np.ndarray | None:
        """Returns the whole column as numbers, with NaN for an empty cell, or None if its cells are not single numbers.

        Raises ``BadCell`` if most cells are numbers and one is not or, with ``must``, if any is not. ``decimal`` is the
        decimal mark of numbers that are written as texts.
        """
        cells = [np.nan if is_missing(cell) else _number(cell) if must else cell for cell in self.all()]
        if not all(issubclass(kind, numbers.Real | np.bool_) for kind in set(map(type, cells))):
            odd = [index for index, cell in enumerate(cells) if not isinstance(cell, numbers.Real | np.bool_)]
            if must or 2 * len(odd) < sum(cell is not np.nan for cell in cells):
                raise BadCell(odd[0], cells[odd[0]], "which is not a number" if must else NOT_A_NUMBER)
            return None
        array = np.array(cells)
        return array if array.dtype != object else None  # integers of over 64 bits

    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        """Returns each cell's index among the distinct values, and those values.

        Raises ``BadCell`` for a list or an array.
        """
        places: dict[Any, int] = {}
        codes = np.empty(self.count, np.int64)
        for index, cell in enumerate(self.all()):
            try:
                codes[index] = places.setdefault(None if is_missing(cell) else cell, len(places))
            except TypeError:
                raise BadCell(index, cell, "which is not one class; for several, give the column's bare name") from None
        return codes, list(places)


class ListCells(Cells):
    """A list, or a NumPy array whose first axis is the rows."""

    def __init__(self, values: Sequence[Any] | np.ndarray) -> None:
        super().__init__(len(values))
        self._values = values

    def _numeric(self) -> np.ndarray | None:
        values = self._values
        return values if isinstance(values, np.ndarray) and values.dtype.kind in "biufc" else None

    def at(self, indices: np.ndarray) -> list[Any]:
        if isinstance(self._values, np.ndarray):
            rows = self._values[indices]
            return list(rows) if rows.ndim > 1 or rows.dtype.kind in "Mm" else rows.tolist()
        return list(map(self._values.__getitem__, indices.tolist()))

    def are_texts(self) -> bool:
        if isinstance(self._values, np.ndarray) and self._values.dtype != object:
            return self._values.ndim == 1 and self._values.dtype.kind in "UT"
        return all(isinstance(cell, str | os.PathLike) or is_missing(cell) for cell in self._values)

    def regular(self) -> Regular | None:
        array = self._numeric()
        if array is None or not (array.dtype.isnative and array.flags.aligned):
            return None
        if any(stride % array.itemsize for stride in array.strides):
            return None

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.owners.append(array)
            table.add(BYTES)["address"] = address_of(array) + indices * array.strides[0]
            return []

        return Regular(array.dtype, array.shape[1:], tuple(each // array.itemsize for each in array.strides[1:]), take)

    def numbers(self, decimal: str | None = None, must: bool = False) -> np.ndarray | None:
        if (array := self._numeric()) is not None and array.ndim == 1:
            return array.astype(array.dtype.newbyteorder("="), copy=False)
        return super().numbers(decimal, must)

    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        if (array := self._numeric()) is None or array.size != len(array):
            return super().distinct()
        values, codes = np.unique(array.ravel(), return_inverse=True)
        return codes, values.tolist()


def part_of(cell: Any, key: str) -> Any:
    """``cell[key]`` for a dict, the same of each item for a list of dicts, and otherwise None."""
    if isinstance(cell, Mapping):
        return cell.get(key)
    return [part_of(each, key) for each in cell] if isinstance(cell, list | tuple | np.ndarray) else None


class _Nested(Cells):
    def __init__(self, whole: Cells, key: str) -> None:
        super().__init__(whole.count)
        self._whole = whole
        self._key = key

    def at(self, indices: np.ndarray) -> list[Any]:
        return [cell if isinstance(cell, Exception) else part_of(cell, self._key) for cell in self._whole.at(indices)]

    def in_memory(self) -> Cells:
        return _Nested(self._whole.in_memory(), self._key)


def names_in(pattern: str) -> list[str]:
    """Returns the columns that a pattern such as ``"train/{id}.jpg"`` names. Any other text names none."""
    try:
        return [name for _, name, _, _ in string.Formatter().parse(pattern) if name]
    except ValueError:
        return []


class PatternCells(Cells):
    """Texts made from a pattern such as ``"train/{id}.jpg"``. A cell is empty if any of its parts is."""

    def __init__(self, pattern: str, columns: Mapping[str, Cells], count: int) -> None:
        super().__init__(count)
        self._pieces = list(string.Formatter().parse(pattern))
        self._columns = {name: cells.in_memory() for name, cells in columns.items()}

    def are_texts(self) -> bool:
        return True

    def at(self, indices: np.ndarray) -> list[Any]:
        rows = zip(*(cells.at(indices) for cells in self._columns.values()), strict=True)
        return [self._filled(dict(zip(self._columns, row, strict=True))) for row in rows]

    def _filled(self, row: Mapping[str, Any]) -> str | None:
        if any(map(is_missing, row.values())):
            return None
        return "".join(text + (_spelled(row[name], form or "") if name else "") for text, name, form, _ in self._pieces)


def _spelled(cell: Any, form: str) -> str:
    """Formats a cell for a pattern. A whole float counts as an integer, as do digits under a form such as ``06d``."""
    is_whole = (isinstance(cell, float) and cell.is_integer()) or (form[-1:] == "d" and str(cell).isdecimal())
    try:
        return format(int(cell) if is_whole else cell, form)
    except (TypeError, ValueError):  # reading that path then fails for this row alone
        return str(cell)
