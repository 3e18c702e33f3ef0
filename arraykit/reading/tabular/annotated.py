"""The reader of a table's first image, where other columns hold the objects on it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.columns import ARRAY, LABEL, NAME, OBJECTS, PATH, Table
from arraykit.errors import SampleError
from arraykit.formats import image_columns
from arraykit.formats.image_files import ImageFile
from arraykit.ops.boxes.formats import FORMAT
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.objects import Objects
from arraykit.ops.passes.images import Axes
from arraykit.reading import given_objects
from arraykit.reading.annotated import CanvasReader
from arraykit.reading.given_objects import KEYPOINT_FORMAT, Forms, listed
from arraykit.reading.tabular import values
from arraykit.reading.tabular.cells import BadCell, Cells, ListCells
from arraykit.reading.tabular.reader import VALUES, ColumnArrays, ColumnFiles, ColumnReader
from arraykit.reading.tabular.rows import Rows
from arraykit.reading.tabular.values import Labeller, ValueSpec
from arraykit.sources.contracts import Index
from arraykit.tasks import Account, Task

_PROBES = 1000  # rows that may have no object


def classes_in(rows: Rows, column: str) -> Sequence[str]:
    """The names of the labels in a column that has one for each object. Texts are numbered in sorted order."""
    if own := rows.classes_of(column):
        return own
    cells = rows.column(column)
    firsts = (listed(cells.at(np.array([index]))[0]) for index in range(min(rows.count, _PROBES)))
    first = next((each[0] for each in firsts if len(each) and not isinstance(each[0], SampleError)), None)
    if not isinstance(first, str):
        return ()
    return sorted({values.text_of(label) for cell in cells.all() for label in listed(cell)} - {""})


def rows_by_name(names: Sequence[str]) -> dict[str, list[int]]:
    """The rows that have each name, in the order of the first of each."""
    found: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        found.setdefault(name, []).append(index)
    return found


class _ObjectCells:
    """The cells of one field of objects, whose key is the ``name`` of ``field``."""

    def __init__(self, rows: Rows, field: ValueSpec) -> None:
        self.key = field.name
        self._columns = [self._cells(rows, column, len(field.columns) > 1) for column in field.columns]
        is_label = field.kind == values.LABEL
        self._labeller = Labeller(field.classes or (), rows.classes_of(field.columns[0])) if is_label else None

    @staticmethod
    def _cells(rows: Rows, column: str, is_part: bool) -> Cells:
        """Returns a column's cells. A column of single numbers is parsed as a whole, which finds its decimal mark."""
        cells = rows.column(column)
        with rows.blaming(column):
            numbers = cells.in_memory().numbers() if is_part and not rows.is_lazy else None
        return cells if numbers is None else ListCells(numbers)

    def at(self, indices: np.ndarray) -> list[tuple[Any, ...]]:
        """For each of those rows, its cell in each column."""
        return list(zip(*(cells.at(indices) for cells in self._columns), strict=True))

    def value_of(self, cells: tuple[Any, ...]) -> Any:
        """Returns a row's value for ``objects_of``. Several columns each hold one coordinate, of one box or of many."""
        for cell in cells:
            if isinstance(cell, SampleError):
                raise ValueError(cell.problem)
        if self._labeller:
            try:
                return np.array(list(map(self._labeller, listed(cells[0]))), np.int64)
            except BadCell as bad:
                raise ValueError(f"among its {self.key} is {bad.value!r:.100}, {bad.problem}") from None
        if len(cells) == 1:
            return cells[0]
        if all(isinstance(cell, int | float | np.number | None) for cell in cells):
            return [np.nan if cell is None else cell for cell in cells]
        if len(set(map(len, parts := list(map(listed, cells))))) > 1:
            raise ValueError(f"the columns of its {self.key} must have equally many numbers, got {cells!r:.200}")
        return list(zip(*parts, strict=True))


class _Annotated(CanvasReader, ColumnReader):
    objects: tuple[str, ...] = argument(VALUES)
    """A ``ValueSpec.text()`` for each per-object field, whose name is its key in ``Batch.objects``."""
    box_format: str = argument(FORMAT, "xyxy")
    boxes_are_fractions: bool = argument(checks.FLAG, False)
    keypoint_format: str | None = argument(KEYPOINT_FORMAT, None)
    keypoints_are_fractions: bool = argument(checks.FLAG, False)
    groups: bool = argument(checks.FLAG, False)
    """Whether a row has the objects of all rows that name its image."""

    def probe_images(self, table: Table) -> list[Task]:
        """Returns the tasks that must run before ``image_at`` is called."""
        return []

    def image_at(self, data: Index, table: Table, row: int) -> ImageFile | tuple[int, int]:
        """A row's file, or the height and width of its array."""
        raise NotImplementedError

    def _members(self, data: Index, count: int) -> Callable[[int], list[int]]:
        """Gives the rows whose objects are on the image of a row."""
        if not self.groups:
            return lambda index: [index]
        by_name = rows_by_name(data.listing.names_at(np.arange(count)))
        return {index: members for members in by_name.values() for index in members}.__getitem__

    def _index(self, rows: Rows) -> Index:
        data = super()._index(rows)
        described = list(map(ValueSpec.parse, self.objects))
        fields = [_ObjectCells(rows, each) for each in described]
        members_of = self._members(data, rows.count)
        forms = Forms(self.box_format, self.boxes_are_fractions, self.keypoint_format, self.keypoints_are_fractions)

        def objects_of(index: int, cells: Sequence[tuple[Any, ...]], image: Any) -> Objects:
            try:
                given = {field.key: field.value_of(own) for field, own in zip(fields, cells, strict=True)}
                return given_objects.objects_of(given, forms, image)
            except ValueError as error:
                if self.groups:
                    raise ValueError(f"in {rows.where(index)}, {error}") from None
                raise

        def place_objects(table: Table, indices: np.ndarray, start: int, stop: int) -> None:
            groups = list(map(members_of, indices[start:stop].tolist()))
            cells = zip(*(field.at(np.concatenate(groups)) for field in fields), strict=True)
            for row, members in enumerate(groups, start):
                own = [(index, next(cells)) for index in members]
                if row not in table.errors:
                    try:
                        image = self.image_at(data, table, row)
                        parts = [objects_of(*each, image) for each in own]
                        table[OBJECTS][row] = given_objects.joined(parts) if self.groups else parts[0]
                    except ValueError as error:
                        table.errors[row] = SampleError(table[PATH][row], str(error))

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            tasks = data.take(table, indices)
            if not data.annotates:  # so that the objects pass through caches and Python functions
                table.add(NAME, data.listing.names_at(indices))
                table.add(LABEL, data.listing.labels[indices])
            table.add(OBJECTS)
            placing = Task(functools.partial(place_objects, table, indices), account=Account.LOAD)
            return [*tasks, *self.probe_images(table), placing]

        named = (tuple(each.classes) for each in described if each.classes)
        listing = data.listing._replace(classes=data.listing.classes or next(named, ()))
        return data._replace(listing=listing, take=take, annotates=True)


@declare("readers.annotated_column_files")
class AnnotatedColumnFiles(_Annotated, ColumnFiles):
    def probe_images(self, table: Table) -> list[Task]:
        return image_columns.probe(table)

    def image_at(self, data: Index, table: Table, row: int) -> ImageFile:
        return image_columns.file_at(table, row)


@declare("readers.annotated_column_arrays")
class AnnotatedColumnArrays(_Annotated, ColumnArrays):
    def image_at(self, data: Index, table: Table, row: int) -> tuple[int, int]:
        assert data.field
        height, width = (table[ARRAY][row] if ARRAY in table else data.field).shape[Axes.of(data.field).sides]
        return height, width
