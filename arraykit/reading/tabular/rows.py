"""The contract of a source of columns."""

import contextlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import paths
from arraykit.files.listing import Numbered
from arraykit.reading.tabular.cells import BadCell, Cells, PatternCells, is_missing, names_in
from arraykit.remote import Access
from arraykit.sources.contracts import Identity

_PROBES = 100  # rows that may be empty or bad

PLACE = "#"
"""The prefix of a column that is named by its index: ``#0`` is the first."""


def place_of(column: str) -> int | None:
    return int(column[1:]) if column[:1] == PLACE and column[1:].isdecimal() else None


def _plain(name: str) -> str:
    return " ".join(name.split()).casefold()


def matching(column: str, names: Sequence[str]) -> list[int]:
    """Returns the indices of the ``names`` that equal ``column``: exactly, or else apart from capitals and spaces."""
    if exact := [place for place, name in enumerate(names) if name == column]:
        return exact
    if (place := place_of(column)) is not None:
        return matching(str(place), names) or ([place] if place < len(names) else [])
    return [place for place, name in enumerate(names) if _plain(name) == _plain(column)]


def located(column: str, names: Sequence[str], origin: str) -> tuple[int, list[str]]:
    """Returns a column's index in ``names`` and, for a part such as ``objects.bbox``, the keys that follow."""
    parts = column.split(".")
    for length in range(len(parts), 0, -1):
        if len(places := matching(".".join(parts[:length]), names)) == 1:
            return places[0], parts[length:]
        if places:
            raise ValueError(printable(f"{origin} has {len(places)} columns {column!r}; rename all but one"))
    raise ValueError(printable(f"{origin} has no column {column!r}; its columns are {list(names)!r:.2000}"))


def plain_columns(columns: Sequence[str], names: Sequence[str]) -> list[str]:
    """Returns ``columns``, with each pattern replaced by the columns that it names."""
    return [each for column in columns for each in ([] if column in names else names_in(column)) or [column]]


class Rows:
    """An opened table, whatever its format. ``ColumnReader.rows`` makes one, which all readers of a data set share.

    A subclass passes its columns' names and its parts to this constructor, and implements ``cells``. It may also set
    the attributes below, where it knows better than their defaults.
    """

    is_lazy = False
    """Whether a column cannot be read without all the others, so that even labels come only with their sample."""

    def __init__(self, names: Sequence[str], parts: Sequence[str], counts: Sequence[int]) -> None:
        """``names`` are the columns' names.

        The table is made of ``parts``, such as files, which have ``counts`` rows.
        """
        self.names = list(names)
        self.parts = list(parts)
        self.places = Numbered(parts, counts)
        self.count = len(self.places)
        self.class_names: Mapping[str, Sequence[str]] = {}
        """The names of the classes, for each column of integer labels for which the table has them."""
        self.files: Sequence[str] = ()
        """The paths of the parts, if they are files."""
        self.access = Access()
        """How the table's URLs are read. Call the table's methods within ``access.entered()``."""
        self.depends_on: Sequence[str] = ()
        """The files that hold all its rows, if those are not its parts."""
        self.allows_nan = False
        """Whether NaN is a number like any other, and not an empty cell."""
        self._columns: dict[str, Cells] = {}
        self._token = secrets.token_hex(16)

    def cells(self, place: int) -> Cells:
        """Returns the column at the index ``place`` of ``names``. It is called once for each column."""
        raise NotImplementedError

    def column(self, column: str) -> Cells:
        """Returns a column by its name, its index, a path to a part, or a pattern.

        Raises ``ValueError`` if there is none.
        """
        if column not in self._columns:
            self._columns[column] = self._found(column)
        return self._columns[column]

    def _found(self, column: str) -> Cells:
        if (inner := plain_columns([column], self.names)) != [column]:
            return PatternCells(column, {name: self.column(name) for name in inner}, self.count)
        place, keys = located(column, self.names, self.origin())
        if not keys:
            return self.cells(place) if column == self.names[place] else self.column(self.names[place])
        whole = self.column(parent := column.rpartition(".")[0])
        self._require_part(parent, whole, keys[-1])
        return whole.nested(keys[-1])

    def _require_part(self, column: str, cells: Cells, key: str) -> None:
        """Refuses a key that none of the first cells has, unless those are all empty."""
        seen: dict[str, None] = {}
        is_empty = True
        for index in range(min(self.count, _PROBES)):
            cell = cells.at(np.array([index]))[0]
            for part in cell if isinstance(cell, list | tuple | np.ndarray) else [cell]:
                is_empty &= is_missing(part) or isinstance(part, SampleError)
                seen |= dict.fromkeys(part if isinstance(part, Mapping) else ())
            if key in seen:
                return
        if not is_empty:
            parts = (
                f"the parts of {column!r} are {list(seen)!r:.500}" if seen else f"its columns are {self.names!r:.2000}"
            )
            raise ValueError(printable(f"{self.origin()} has no column {f'{column}.{key}'!r}; {parts}"))

    def classes_of(self, column: str) -> Sequence[str]:
        places = matching(column, self.names)
        return self.class_names.get(self.names[places[0]], ()) if places else ()

    def origin(self) -> str:
        """What errors call the table."""
        return (self.files or self.parts)[0]

    def where(self, index: int) -> str:
        """What errors call a row. By default, rows count from 0 as the indices of a data set do."""
        part, row = self.places.locate(index)
        return f"{(self.files or self.parts)[part]}, row {row}"

    def identity(self, index: int) -> Identity:
        """Returns a row's identity, for caches.

        A table in memory gets a random one, as it may differ from run to run.
        """
        part, _ = self.places.locate(index)
        if not (files := self.files[part : part + 1] or self.depends_on):
            return self.where(index), self._token
        return self.where(index), *(each for file in files for each in paths.identity(file))

    def fetch(self, indices: np.ndarray, reader: object) -> None:
        """A hook that each ``reader`` calls on a worker's thread, before it takes the cells of ``indices``."""

    def first(self, column: str) -> Any:
        """Returns the first cell that is not empty and can be read, or None if the first rows have none."""
        cells = self.column(column)
        for index in range(min(self.count, _PROBES)):
            cell = cells.at(np.array([index]))[0]
            if not (is_missing(cell) or isinstance(cell, SampleError)):
                return cell
        if isinstance(error := cells.at(np.array([0]))[0], SampleError):
            raise error
        return None

    @contextlib.contextmanager
    def blaming(self, column: str, index: int | None = None) -> Iterator[None]:
        """Turns a ``BadCell`` into the ``SampleError`` of the row ``index``, or without an index into a
        ``ValueError``.
        """
        try:
            yield
        except BadCell as bad:
            value = "empty" if is_missing(bad.value) else f"{bad.value!r:.100}"
            problem = f"its {column.removeprefix(PLACE)!r} is {value}, {bad.problem}"
            if index is not None:
                raise SampleError(self.where(index), problem) from None
            raise ValueError(printable(f"{self.where(bad.index)}: {problem}")) from None
