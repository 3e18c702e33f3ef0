"""Giving the leading reader of a table its labels and its other values."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.columns import COMPONENTS, LABEL, NAME, Table
from arraykit.errors import SampleError
from arraykit.reading.tabular import values
from arraykit.reading.tabular.cells import ListCells
from arraykit.reading.tabular.rows import Rows
from arraykit.reading.tabular.values import Labeller, Lookup, ValueSpec
from arraykit.sources.contracts import Index
from arraykit.tasks import Account, Task


def _labels(rows: Rows, column: str, classes: Sequence[str]) -> tuple[np.ndarray, tuple[str, ...]]:
    with rows.blaming(column):
        return values.labels_of(rows.column(column), classes, rows.classes_of(column))


def _lookup(rows: Rows, value: ValueSpec) -> Lookup:
    """Returns the function that gives a field's values. The whole column is checked now, and not hours into a run."""
    if value.kind == values.LABEL:
        return _labels(rows, value.columns[0], value.classes or ())[0].__getitem__
    found = []
    for column in value.columns:
        with rows.blaming(column):
            cells = rows.column(column).in_memory()
            array = None if value.kind == values.TEXT else values.numbers_of(cells, value, rows.allows_nan)
        if array is None:
            return values.lookup_of(cells, as_texts=value.kind == values.TEXT)
        found.append(array)
    return (np.stack(found, axis=1) if value.kind == values.VECTOR else found[0]).__getitem__


def added(data: Index, rows: Rows, label: str, classes: Sequence[str], others: Sequence[ValueSpec]) -> Index:
    """Returns ``data`` with the labels of the column ``label``, unless that is empty, and with ``others`` as values."""
    if rows.is_lazy:
        return _annotating(data, rows, label, classes, others)
    if label:
        labels, found = _labels(rows, label, classes)
        data = data._replace(listing=data.listing._replace(labels=labels, classes=found))
    return data._replace(values={value.name: _lookup(rows, value) for value in others})


def _labeller(rows: Rows, column: str, classes: Sequence[str]) -> Labeller:
    """Returns the labeller of a column. If it has texts and no classes are known, the whole column is read."""
    own = rows.classes_of(column)
    if not (classes or own) and isinstance(rows.first(column), str):
        classes = values.classes_in(rows.column(column).all())
    return Labeller(classes, own)


def _annotating(data: Index, rows: Rows, label: str, classes: Sequence[str], others: Sequence[ValueSpec]) -> Index:
    """As ``added``, for a table whose labels and values can be read only together with their sample."""
    fields = [ValueSpec("", values.LABEL, [label], classes=classes)] * bool(label) + list(others)
    labelled = (field for field in fields if field.kind == values.LABEL)
    labellers = {field.name: _labeller(rows, field.columns[0], field.classes or ()) for field in labelled}
    columns = {column: rows.column(column) for field in fields for column in field.columns}

    def value_of(field: ValueSpec, index: int, cells: dict[str, Any]) -> Any:
        found = []
        for column in field.columns:
            if isinstance(cell := cells[column], SampleError):
                raise cell
            with rows.blaming(column, index):
                if field.kind in (values.NUMBER, values.VECTOR):
                    found.append(values.numbers_of(ListCells([cell]), field, allows_nan=True))
                elif field.kind == values.LABEL:
                    return labellers[field.name](cell)
                else:
                    return values.text_of(cell) if field.kind == values.TEXT else cell
        return np.concatenate(found)[slice(None) if field.kind == values.VECTOR else 0]  # type: ignore[arg-type]

    def annotate(table: Table, indices: np.ndarray, start: int, stop: int) -> None:
        chunk = indices[start:stop]
        own = {column: cells.at(chunk) for column, cells in columns.items()}
        for place, index in enumerate(chunk.tolist()):
            cells = {column: each[place] for column, each in own.items()}
            try:
                found = {field.name: value_of(field, index, cells) for field in fields}
            except SampleError as error:
                table.errors.setdefault(start + place, error)
            else:
                table[LABEL][start + place] = found.pop("", -1)
                table[COMPONENTS][start + place] = found

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        table.add(NAME, data.listing.names_at(indices))
        table.add(LABEL, np.zeros(table.count, np.int64))
        table.add(COMPONENTS)
        return [*data.take(table, indices), Task(functools.partial(annotate, table, indices), account=Account.LOAD)]

    listing = data.listing._replace(classes=labellers[""].classes if label else ())
    return data._replace(listing=listing, take=take, annotates=True, has_targets=lambda: True)
