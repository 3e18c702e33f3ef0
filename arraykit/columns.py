"""A batch while it is being read: a table with a row for each sample.

Readers and decoders add columns to the table with array operations, and return the tasks that fill in the rest. So a
sample is never a Python object, unless its reader or its format is written in Python.
"""

import ctypes
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.errors import SampleError
from arraykit.kernels.cpu import spans
from arraykit.tasks import Account, Task

OBJECT = np.dtype(object)

_new_bytearray = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t)(
    ("PyByteArray_FromStringAndSize", ctypes.pythonapi)
)


class Column(NamedTuple):
    """Names a column of a ``Table``. The module that fills a column declares it."""

    name: str
    dtype: np.dtype = OBJECT


PATH = Column("path")
"""The name by which errors refer to the sample. Every table has this column."""
BYTES = Column("bytes", spans.BYTES)
"""The address and size of the sample's file in memory, for a decoder."""
ARRAY = Column("array")
"""The sample as an array, if it is in memory already."""

NAME = Column("name")
LABEL = Column("label")
COMPONENTS = Column("components")
"""A dict of whatever else the sample's record holds."""
OBJECTS = Column("objects")
"""The annotations of the sample's image."""
ANNOTATIONS = NAME, LABEL, COMPONENTS, OBJECTS
"""The columns that describe a sample beside its data.

Only a pipeline's leading reader fills them, and only if its listing does not have all of this. They pass through caches
and Python functions with their rows.
"""


def _kept(column: Column) -> Column:
    """The column that keeps alive the ``bytes`` objects that a column like ``BYTES`` points to."""
    return Column(f"{column.name}, kept")


def _blank(count: int, dtype: np.dtype) -> np.ndarray:
    return np.empty(count, OBJECT) if dtype == OBJECT else np.zeros(count, dtype)


class Table:
    """The columns of a batch of ``count`` rows, each a NumPy array. Threads may fill different rows at once."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.errors: dict[int, SampleError] = {}
        """The error of each row that has failed. The other columns of such a row mean nothing."""
        self.owners: list[object] = []
        """Keeps alive the memory that the columns point into."""
        self.afterwards: list[Callable[[], None]] = []
        """Functions that ``finish`` calls once all tasks have run, for work on a whole column at once."""
        self._columns: dict[Column, np.ndarray] = {}

    def add(self, column: Column, values: Any = None) -> np.ndarray:
        """Returns the array of ``column``, after adding it if the table lacks it.

        A new column holds ``values``, or else zeros, or None for objects. An array is used as it is, in its own dtype.
        """
        if column in self._columns:
            return self._columns[column]
        if values is None:
            values = _blank(self.count, column.dtype)
        elif not isinstance(values, np.ndarray):
            values = np.fromiter(values, column.dtype, self.count)
        return self._columns.setdefault(column, values)

    def __getitem__(self, column: Column) -> np.ndarray:
        return self._columns[column]

    def __contains__(self, column: Column) -> bool:
        return column in self._columns

    def finish(self) -> None:
        """Calls what is in ``afterwards``. All tasks must have run."""
        while self.afterwards:
            self.afterwards.pop(0)()

    def drop(self, columns: Iterable[Column]) -> None:
        """Removes ``columns``, and ignores any that the table lacks."""
        for column in columns:
            self._columns.pop(column, None)

    def good_rows(self) -> list[int]:
        return [row for row in range(self.count) if row not in self.errors]

    def take(self, rows: Sequence[int]) -> Self:
        """Returns a new table with copies of ``rows``."""
        other = type(self)(len(rows))
        other._columns = {column: values[rows] for column, values in self._columns.items()}
        other.errors = {place: self.errors[row] for place, row in enumerate(rows) if row in self.errors}
        other.owners = self.owners
        return other

    def put(self, rows: Sequence[int], other: Self, columns: Iterable[Column] | None = None) -> None:
        """Replaces ``rows``, and their errors, by the rows of ``other``: in all columns, or only in ``columns``."""
        for column in other._columns if columns is None else filter(other.__contains__, columns):
            self.add(column, _blank(self.count, other[column].dtype))[rows] = other[column]
        for place, row in enumerate(rows):
            if place in other.errors:
                self.errors[row] = other.errors[place]
            else:
                self.errors.pop(row, None)
        if columns is None:
            for column in self._columns.keys() - other._columns.keys():
                self[column][rows] = _blank(len(rows), self[column].dtype)
            self.owners += other.owners

    def each_row(self, function: Callable[[int], object], where: np.ndarray | None = None) -> Task:
        """Returns a Python task that calls ``function(row)`` for each row that has no error yet.

        With ``where``, only the rows whose flag is set are taken. A ``SampleError`` from ``function`` becomes the row's
        error.
        """

        def run(start: int, stop: int) -> None:
            for row in range(start, stop) if where is None else (start + np.flatnonzero(where[start:stop])).tolist():
                if row not in self.errors:
                    try:
                        function(row)
                    except SampleError as error:
                        self.errors[row] = error

        return Task(run, account=Account.LOAD, where=where)

    def annotate(self, row: int, name: str, label: Any, components: Mapping[str, Any]) -> None:
        """Fills a row of ``NAME``, ``LABEL`` and ``COMPONENTS``."""
        self.add(NAME)[row] = name
        self.add(LABEL)[row] = label
        self.add(COMPONENTS)[row] = components

    def set_bytes(self, row: int, data: bytes, column: Column = BYTES) -> None:
        """Fills a row of a column like ``BYTES``."""
        self.add(_kept(column))[row] = data
        self.add(column)[row] = ctypes.c_void_p.from_buffer(ctypes.c_char_p(data)).value or 0, len(data)

    def pop_bytes(self, column: Column) -> list[bytearray]:
        """Removes a column like ``BYTES``, and returns a copy of each of its rows."""
        rows = self[column]
        copies = list(map(_new_bytearray, rows["address"].tolist(), rows["size"].tolist()))
        self.drop([column, _kept(column)])
        return copies

    def bytes_at(self, row: int, column: Column = BYTES) -> bytes:
        """Returns the bytes of one row, in a column like ``BYTES``."""
        kept = self._columns.get(_kept(column))
        return ctypes.string_at(*self[column][row].tolist()) if kept is None or kept[row] is None else kept[row]
