"""Tables in memory: data frames, Arrow tables, Hugging Face's data sets, and dicts of lists.

Each library is recognised by the module of its class, so that none is imported for another's sake.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.device import on_host
from arraykit.formats.libraries import library
from arraykit.ops.core.operands import operand
from arraykit.reading.tabular.cells import Cells, ListCells
from arraykit.reading.tabular.rows import Rows

KINDS = "the path of a table file, a list of those, a data frame, an Arrow table or a dict of lists"


def _is_from(value: Any, package: str) -> bool:
    return any(kind.__module__.partition(".")[0] == package for kind in type(value).__mro__)


def _arrow() -> Any:
    return library("arraykit.reading.tabular.arrow")


def cells_of(name: str, values: Any) -> Cells:
    """Returns the cells of a column that is a list, an array of any library, or a series."""
    if _is_from(values, "pandas") and not isinstance(getattr(values, "dtype", np.dtype(int)), np.dtype):
        values = _arrow().pa.array(values)  # which knows pandas' own missing values and categories
    elif _is_from(values, "polars") and hasattr(values, "dtype"):
        values = values.to_arrow()
    if _is_from(values, "pyarrow"):
        chunked = values if hasattr(values, "chunks") else _arrow().pa.chunked_array([values])
        return _arrow().ArrowCells(chunked)
    if _is_from(values, "pandas") and getattr(values, "dtype", None) == np.dtype(object):
        values = values.to_numpy(na_value=None)
    elif _is_from(values, "pandas") or _is_from(values, "polars"):
        values = values.to_numpy()
    elif hasattr(values, "__dlpack__") and not isinstance(values, np.ndarray):
        values = on_host(operand(values))
    is_column = hasattr(values, "__len__") and hasattr(values, "__getitem__") and getattr(values, "ndim", 1) > 0
    if not is_column or isinstance(values, str | bytes | Mapping):
        raise TypeError(
            f"the column {name!r} must be a list or an array with an item for each row, got {values!r:.100}"
        )
    return ListCells(values)


class MemoryRows(Rows):
    """A table in memory. ``column(place)`` returns a column's ``Cells``, or values that ``cells_of`` takes."""

    def __init__(self, origin: str, names: Sequence[Any], count: int, column: Callable[[int], Any]) -> None:
        super().__init__(list(map(str, names)), [origin], [count])
        self._column = column

    def cells(self, place: int) -> Cells:
        column = self._column(place)
        return column if isinstance(column, Cells) else cells_of(self.names[place], column)


def of_columns(origin: str, columns: Mapping[Any, Cells]) -> Rows:
    counts = {name: cells.count for name, cells in columns.items()}
    if len(set(counts.values())) != 1:
        raise ValueError(f"{origin} must have columns that are equally long, got {counts!r:.500}")
    return MemoryRows(origin, list(columns), max(counts.values()), list(columns.values()).__getitem__)


class _HubCells(Cells):
    """A column of a Hugging Face data set, which may be shuffled or filtered. Its images stay encoded, and on disk."""

    def __init__(self, dataset: Any, name: str) -> None:
        super().__init__(len(dataset))
        self._table = dataset.select_columns([name]).with_format("arrow")

    def at(self, indices: np.ndarray) -> list[Any]:
        return list(map(_arrow().value_of, _arrow().plain(self._table[indices.tolist()].column(0))))

    def in_memory(self) -> Cells:
        return cells_of("", self._table[:].column(0))


def _of_hub(origin: str, dataset: Any) -> Rows:
    names = dataset.column_names
    schema = dataset.features.arrow_schema

    def column(place: int) -> Cells:
        cells = _HubCells(dataset, names[place])
        kind = schema.field(names[place]).type
        return cells.in_memory() if _arrow().is_number(kind) or _arrow().is_text(kind) else cells

    rows = MemoryRows(origin, names, len(dataset), column)
    rows.class_names = _arrow().class_names(schema)
    return rows


def rows_of(origin: str, source: Any) -> Rows:
    """Returns the rows of a table of any supported library. Raises ``TypeError`` for anything else."""
    if _is_from(source, "datasets"):
        if isinstance(source, Mapping):
            raise TypeError(f"{origin} has the splits {list(source)}; give one of them")
        if not hasattr(source, "__len__"):
            raise TypeError(f"{origin} is a stream, which cannot be shuffled or resumed; give its Parquet files' URLs")
        return _of_hub(origin, source)
    if _is_from(source, "pandas") and hasattr(source, "columns"):
        frame = source.reset_index() if set(source.index.names) - {None, *source.columns} else source
        return MemoryRows(origin, list(frame.columns), len(frame), lambda place: frame.iloc[:, place])
    if _is_from(source, "polars") and hasattr(source, "to_series"):
        return MemoryRows(origin, source.columns, len(source), source.to_series)
    if _is_from(source, "pyarrow") and hasattr(source, "column_names"):
        rows = MemoryRows(origin, source.column_names, len(source), source.column)
        rows.class_names = _arrow().class_names(source.schema)
        return rows
    if isinstance(source, Mapping) and source:
        return of_columns(origin, {name: cells_of(str(name), values) for name, values in source.items()})
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        names = list({name: None for row in source for name in row})
        return MemoryRows(origin, names, len(source), lambda place: [row.get(names[place]) for row in source])
    raise TypeError(f"source must be {KINDS}, got {source!r:.100}; for another indexable object, use data.wrap")
