"""The readers of a table's columns. Each image, mask or array has one, and the first also gives labels and values."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from arraykit.columns import ARRAY, BYTES, PATH, Column, Table
from arraykit.device import address_of
from arraykit.errors import SampleError, printable
from arraykit.fields import Field, Kind
from arraykit.files import paths
from arraykit.files.listing import Listing
from arraykit.files.spans import PATHS_ONLY, WholeFiles
from arraykit.formats import arrays
from arraykit.formats.conversion import BACKGROUND
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.labels import guessed_kind
from arraykit.reading.array_files import PathReader
from arraykit.reading.tabular import contents, frames, stored_arrays, table_files, targets
from arraykit.reading.tabular.block_cells import blocks_of
from arraykit.reading.tabular.cells import BadCell, Cells, Regular, is_missing
from arraykit.reading.tabular.contents import CellPaths, Content, content_of, unwrapped
from arraykit.reading.tabular.rows import Rows
from arraykit.reading.tabular.values import ValueSpec, cast
from arraykit.reading.tabular.wrapped import WrappedRows
from arraykit.remote import Access
from arraykit.sources.blocks import BlockSampler
from arraykit.sources.contracts import OPENED, FolderReader, Index, Loading, MakeLoading, Source, require_like
from arraykit.sources.in_memory import ArrayLoading, StridedLoading
from arraykit.tasks import Account, Task
from arraykit.types import Layout

_SHAPE, _STEPS = Column("cell shape"), Column("cell steps")
_TEXTS = checks.many(checks.TEXT)
VALUES = checks.many(checks.TEXT.where("a field as data.table describes it", lambda text: bool(ValueSpec.parse(text))))

Fill = Callable[[Table, int, int, Any], None]
"""``fill(table, row, index, cell)`` puts a cell in the table. It may raise ``SampleError`` or ``BadCell``."""


class ColumnReader(FolderReader):
    """The base class of the readers of one column. A subclass implements ``index_of_column``.

    The arguments up to ``encoding`` say which table it is, and are the same for all readers of one data set.
    """

    form: str = argument(checks.one_of("table", "arrays", "wrap"))
    """The function of ``data`` that made the reader. It also names the user's object among the graph's callables."""
    is_in_memory: bool = argument(checks.FLAG, False)
    """Whether the table is such an object, and not only files."""
    index_paths: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    """The table's files. For ``arrays``, the file of each column that is in one."""
    members: tuple[str, ...] = argument(_TEXTS, ())
    """For ``arrays``, two texts for each of ``index_paths``: the column's name, and the array's name in the file."""
    columns: tuple[str, ...] = argument(_TEXTS, ())
    """All columns that the data set uses."""
    encoding: str = argument(checks.TEXT, "")

    file_root: str = argument(checks.PATH, "")
    beside: bool = argument(checks.FLAG, False)
    """Whether a path starts from the folder of the table file that its row is in, rather than from ``file_root``."""
    column: str = argument(checks.TEXT, "")
    """The column that this reader gives."""
    leads: bool = argument(checks.FLAG, False)
    """Whether this reader also gives the labels and the values."""
    label: str = argument(checks.TEXT, "")
    """The column of the labels, whose names are ``classes``."""
    values: tuple[str, ...] = argument(VALUES, ())
    """A ``ValueSpec.text()`` for each further field."""

    def callable_name(self) -> str | None:
        return self.form if self.is_in_memory else None

    def rows(self, callables: Mapping[str, Any]) -> Rows:
        """The table, which is opened once for all readers that have these ``callables``."""
        opened = callables.get(OPENED, {})
        key = "rows", self.form, self.index_paths, self.members, self.columns, self.encoding
        if key not in opened:
            if self.is_in_memory and self.form not in callables:
                raise ValueError(f"{self.form}: its source is in memory, and was not given")
            access = Access(self.storage_options)
            rows = access.bound(self._opened)(callables.get(self.form))
            rows.access = access
            if not rows.count:
                raise ValueError(f"{self.form}: {printable(rows.origin())} has no rows")
            opened[key] = rows
        return opened[key]

    def _opened(self, source: Any) -> Rows:
        if self.form == "wrap":
            return WrappedRows("dataset", source)
        if self.form == "table":
            if self.is_in_memory:
                return frames.rows_of("table", source)
            return table_files.rows_of(self.index_paths, self.columns, self.encoding)
        stored = zip(self.members[::2], self.index_paths, self.members[1::2], strict=True)
        columns = {name: stored_arrays.cells_at(path, member) for name, path, member in stored}
        for name, given in (source or {}).items():
            is_sliced = stored_arrays.is_sliced(given)
            columns[name] = stored_arrays.sliced_cells(given, name) if is_sliced else frames.cells_of(name, given)
        rows = frames.of_columns("arrays", columns)
        rows.depends_on = () if self.is_in_memory else self.index_paths
        rows.allows_nan = True
        return rows

    def open(self) -> Index:
        return self.open_with({})

    def open_with(self, callables: Mapping[str, Any]) -> Index:
        rows = self.rows(callables)
        with rows.access.entered():
            return self._index(rows)._replace(access=rows.access)

    def _index(self, rows: Rows) -> Index:
        data = self.index_of_column(rows, Listing("", rows.places, np.broadcast_to(np.int64(0), rows.count), ()))
        if not self.leads:  # with no root, its samples pair with the leader's by their places
            return data._replace(listing=data.listing._replace(root=""))
        data = targets.added(data, rows, self.label, self.classes, list(map(ValueSpec.parse, self.values)))
        if blocks := blocks_of([rows.column(each) for each in self.columns]):
            data = data._replace(sampler=functools.partial(BlockSampler, blocks))
        return data

    def index_of_column(self, rows: Rows, listed: Listing) -> Index:
        """Returns the index of this reader's column, without labels and values. ``listed`` names the rows by number."""
        raise NotImplementedError

    def _by_cells(self, rows: Rows, fill: Fill) -> Callable[[Table, np.ndarray], list[Task]]:
        """The ``take`` for cells that are fetched on the workers' threads, a chunk of rows at a time."""
        cells = rows.column(self.column)

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            names = table.add(PATH)

            def run(start: int, stop: int) -> None:
                rows.fetch(chunk := indices[start:stop], fill)
                for row, index, cell in zip(range(start, stop), chunk.tolist(), cells.at(chunk), strict=True):
                    names[row] = rows.where(index)
                    try:
                        if isinstance(cell, SampleError):
                            raise SampleError(names[row], cell.problem)
                        with rows.blaming(self.column, index):
                            if is_missing(cell := unwrapped(cell)):
                                raise BadCell(0, cell, "so there is no sample")
                            fill(table, row, index, cell)
                    except SampleError as error:
                        table.errors[row] = error

            return [Task(run, account=Account.LOAD)]

        return take


@declare("readers.column_values")
class ColumnValues(ColumnReader):
    """Leads a data set that has only labels and values."""

    gives_files = True

    def index_of_column(self, rows: Rows, listed: Listing) -> Index:
        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.add(PATH, listed.names_at(indices))
            return [Task(lambda start, stop: rows.fetch(indices[start:stop], take))]

        return Index(listed, take, rows.identity)


@declare("readers.column_files")
class ColumnFiles(ColumnReader, PathReader):
    """A column of paths or bytes, for a decoder. If all its cells are paths, those are the samples' names."""

    gives_files = True

    def index_of_column(self, rows: Rows, listed: Listing) -> Index:
        cells = rows.column(self.column)
        first = unwrapped(rows.first(self.column))
        found = CellPaths(rows, cells, paths.absolute(self.file_root), self.beside, first)
        if cells.are_texts():
            return self._of_paths(rows, found.listing)

        def fill(table: Table, row: int, index: int, cell: Any) -> None:
            if (content := content_of(cell)) == Content.PATH:
                table[PATH][row] = path = found.path_of(cell, index)
                if PATHS_ONLY in table:
                    return
                cell = paths.read_file(path)
            elif content != Content.BYTES:
                raise BadCell(0, cell, "which is neither a path nor a file's bytes")
            if isinstance(cell, memoryview) and cell.contiguous:  # as of a row group
                table.owners.append(view := np.frombuffer(cell, np.uint8))
                table.add(BYTES)[row] = address_of(view), view.size
            else:
                table.set_bytes(row, bytes(cell))

        def identify(index: int) -> tuple[Any, ...]:
            """A column whose first cell is bytes is taken to hold no paths, as looking would mean reading it."""
            if content_of(first) != Content.PATH or rows.is_lazy:
                return (*rows.identity(index), self.column)
            cell = unwrapped(cells.at(np.array([index]))[0])
            return (
                arrays.identity(found.path_of(cell, index))
                if content_of(cell) == Content.PATH
                else rows.identity(index)
            )

        return Index(listed, self._by_cells(rows, fill), identify)

    def _of_paths(self, rows: Rows, listed: Listing) -> Index:
        files = WholeFiles(paths.storage_of(listed.root))

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            def name_rows() -> None:
                for row, error in list(table.errors.items()):
                    where = rows.where(indices.item(row))
                    is_empty = not listed.names[indices.item(row)]
                    table.errors[row] = (
                        SampleError(where, f"its {self.column!r} is empty, so there is no sample")
                        if is_empty
                        else SampleError(error.path, f"{error.problem}. It is named by {where}")
                    )

            table.add(PATH, listed.paths(indices))
            table.afterwards.append(name_rows)
            return files.read(table)

        return Index(listed, take, lambda index: arrays.identity(listed.path(index)))


@declare("readers.column_arrays")
class ColumnArrays(ColumnReader, Source):
    """A column of arrays, nested lists or Pillow images. They must share dtype and rank."""

    role: str = argument(checks.one_of("image", "mask", "array"), "array")
    output_layout: Layout = argument(checks.choice(Layout), Layout.NONE)
    dtype: np.dtype | None = argument(checks.optional(checks.dtype(checks.REALS)), None)
    mode: str = argument(checks.one_of("", "RGB", "L"), "")
    background: tuple[int, ...] = argument(BACKGROUND, ())
    """``mode`` and ``background`` apply only to Pillow images."""

    def array_of(self, cell: Any) -> np.ndarray:
        """Returns a cell as an array, or raises ``BadCell``."""
        if (content := content_of(cell)) == Content.PILLOW:
            return cast(contents.pixels_of(cell, self.role == "mask", self.mode, self.background), self.dtype)
        if content != Content.VALUES and not isinstance(cell, np.ndarray):
            raise BadCell(0, cell, "which is not an array, as the first row's is")
        array = cast(contents.values_of(cell), self.dtype)
        return array[None] if self.output_layout == Layout.NCDHW and array.ndim == 3 else array

    def first_array(self, rows: Rows) -> np.ndarray:
        with rows.blaming(self.column):
            return self.array_of(rows.first(self.column))

    def index_of_column(self, rows: Rows, listed: Listing) -> Index:
        cells = rows.column(self.column)
        first = self.first_array(rows)
        kind = {"image": Kind.IMAGE, "mask": Kind.MASK}.get(self.role) or guessed_kind([first])
        field = Field(
            _common_dtype(cells, first) if self.dtype is None and not rows.is_lazy else first.dtype,
            self.output_layout,
            first.shape,
            kind,
        )

        def fill(table: Table, row: int, index: int, cell: Any) -> None:
            array = self.array_of(cell)
            if isinstance(cell, str | list | tuple) and np.can_cast(array.dtype, field.dtype):
                array = array.astype(field.dtype)
            require_like(table[PATH][row], array, "the first", field)
            table[ARRAY][row] = array

        by_cells = self._by_cells(rows, fill)

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.add(ARRAY)
            return by_cells(table, indices)

        if (regular := cells.regular()) and len(regular.shape) < first.ndim:  # a volume that is given its channel
            regular = regular._replace(shape=(1, *regular.shape), steps=(0, *regular.steps))
        fast = functools.partial(_take_regular, regular, listed) if regular and regular.dtype == field.dtype else None
        return Index(listed, fast or take, lambda index: (*rows.identity(index), self.column), field)

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        def load(table: Table, keys: object) -> Loading:
            if ARRAY in table:
                return ArrayLoading(table)
            return StridedLoading(table[BYTES]["address"], table[_SHAPE].copy(), table[_STEPS])

        return load


def _common_dtype(cells: Cells, first: np.ndarray) -> np.dtype:
    """The dtype for a column of lists, which have none of their own. The first may hold whole numbers by chance."""
    if first.dtype != np.int64 or not isinstance(cells.at(np.array([0]))[0], str | list | tuple):
        return first.dtype
    for cell in cells.at(np.arange(min(cells.count, 1000 // first.size + 10))):
        if isinstance(cell, str | list | tuple) and "." in str(cell):
            return np.dtype(np.float64)
    return first.dtype


def _take_regular(regular: Regular, listed: Listing, table: Table, indices: np.ndarray) -> list[Task]:
    table.add(PATH, listed.names_at(indices))
    table.add(_SHAPE, np.tile(np.array(regular.shape, np.int64), (table.count, 1)))
    table.add(_STEPS, np.tile(np.array(regular.steps, np.int64), (table.count, 1)))
    return regular.take(table, indices)
