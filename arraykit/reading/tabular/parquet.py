"""Parquet files. Numbers and texts are held in memory; bytes and lists are read a row group at a time."""

import concurrent.futures
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import paths, versions
from arraykit.formats.libraries import library
from arraykit.reading.tabular import arrow
from arraykit.reading.tabular.arrow import ArrowCells, pa, pc
from arraykit.reading.tabular.block_cells import BlockCells
from arraykit.reading.tabular.cells import Cells
from arraykit.reading.tabular.rows import Rows, located

_Result = TypeVar("_Result")
_FILES_AT_ONCE = 16
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}  # of a value in memory; any other takes 8 bytes or more


def _is_light(kind: Any) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return arrow.is_text(kind) or pa.types.is_primitive(kind) or pa.types.is_decimal(kind)


class _File:
    """One Parquet file. Its footer is read once, and each read opens it again, so that threads share no position."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._version = paths.storage_of(path).version(path)
        self.metadata: Any = None
        with self._opened() as file:
            self.metadata = file.metadata
            self.schema = file.schema_arrow

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            # pyarrow's own file reads into memory that it uses again, where Python's would fault new pages in.
            with paths.stream(self.path) if paths.prefix_of(self.path) else pa.OSFile(os.fsencode(self.path)) as stream:
                yield library("pyarrow.parquet").ParquetFile(
                    stream, metadata=self.metadata, pre_buffer=False, page_checksum_verification=True
                )
            is_current = paths.is_current(self.path, self._version)
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            if paths.is_current(self.path, self._version):
                raise SampleError(self.path, f"it cannot be read as Parquet ({str(error).strip()})") from error
            is_current = False
        if not is_current:
            raise versions.changed(self.path)

    def own_name(self, name: str) -> str:
        return str(self.schema.names[located(name, self.schema.names, self.path)[0]])

    def read(self, keys: Sequence[str], group: int | None = None) -> Any:
        """A column, or the part of it that the further ``keys`` name: of one row group, or of all."""
        name = self.own_name(keys[0])
        groups = range(self.metadata.num_row_groups) if group is None else [group]
        with self._opened() as file:
            column = file.read_row_groups(groups, [".".join([name, *keys[1:]])], use_threads=False)[name]
        return arrow.plain(pc.struct_field(column, list(keys[1:])) if keys[1:] else column)

    def groups(self, keys: Sequence[str]) -> Iterator[tuple[int, int, int]]:
        """Yields each row group's number, its count of rows, and about what the column ``keys`` takes in memory."""
        start = ".".join([self.own_name(keys[0]), *keys[1:], ""])
        schema = self.metadata.schema
        leaves = [leaf for leaf in range(len(schema)) if f"{schema.column(leaf).path}.".startswith(start)]
        for number in range(self.metadata.num_row_groups):
            if (group := self.metadata.row_group(number)).num_rows:
                chunks = map(group.column, leaves)
                sizes = (max(c.total_uncompressed_size, c.num_values * _WIDTHS.get(c.physical_type, 8)) for c in chunks)
                yield number, group.num_rows, sum(sizes)


def _for_each(function: Callable[[Any], _Result], items: Sequence[Any]) -> list[_Result]:
    """Maps ``function`` over ``items`` on several threads, since a server may hold a thousand files."""
    if len(items) == 1:
        return [function(items[0])]
    with concurrent.futures.ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
        return list(pool.map(paths.bound(function), items))


def _whole(files: Sequence[_File], keys: Sequence[str]) -> Cells:
    tables = [pa.table([column], ["cells"]) for column in _for_each(lambda file: file.read(keys), files)]
    try:
        return ArrowCells(pa.concat_tables(tables, promote_options="permissive")["cells"])
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        kinds = {str(table.schema.types[0]): file.path for table, file in zip(tables, files, strict=True)}
        found = " and ".join(f"{kind} in {path}" for kind, path in kinds.items())
        raise ValueError(printable(f"the column {'.'.join(keys)!r} is {found}; save all files alike")) from None


def _column(files: Sequence[_File], keys: Sequence[str], kind: Any) -> Cells:
    return _whole(files, keys) if _is_light(kind) else _Grouped(files, keys, kind)


def _group_of(column: Any) -> Callable[[int], Any]:
    """Returns a function from a row of a row group to its cell. A file's bytes come as a view, with no copy."""
    is_struct = pa.types.is_struct(column.type) and set(column.type.names) == {"bytes", "path"}
    files = pc.struct_field(column, "bytes") if is_struct else column
    widths = {pa.binary(): np.int32, pa.large_binary(): np.int64}
    if files.type not in widths or files.null_count or files.num_chunks != 1:
        return lambda row: arrow.value_of(column[row])
    _, offsets, data = (chunk := files.chunk(0)).buffers()
    ends = np.frombuffer(offsets, widths[files.type])[chunk.offset :].tolist()
    view = memoryview(data or b"")
    return lambda row: view[ends[row] : ends[row + 1]] or arrow.value_of(column[row])


class _Grouped(BlockCells):
    def __init__(self, files: Sequence[_File], keys: Sequence[str], kind: Any) -> None:
        self._files = files
        self._keys = keys
        self._kind = kind
        groups = [(file, *group) for file in files for group in file.groups(keys)]
        super().__init__(
            np.cumsum([0, *(rows for _, _, rows, _ in groups)]),
            np.array([size for *_, size in groups], np.int64),
            paths.bound(lambda number: _group_of(groups[number][0].read(keys, groups[number][1]))),
            lambda group, row: group(row),
        )

    def in_memory(self) -> Cells:
        return _whole(self._files, self._keys)

    def nested(self, key: str) -> Cells:
        if pa.types.is_struct(self._kind) and key in self._kind.names:
            return _column(self._files, [*self._keys, key], self._kind.field(key).type)
        return super().nested(key)


class ParquetRows(Rows):
    def __init__(self, files: Sequence[str], parts: Sequence[str]) -> None:
        self._files = _for_each(_File, files)
        self._schema = self._files[0].schema
        super().__init__(self._schema.names, parts, [file.metadata.num_rows for file in self._files])
        self.files = files
        self.class_names = arrow.class_names(self._schema)
        for file in self._files:
            if (own := arrow.class_names(file.schema)) and self.class_names and own != self.class_names:
                raise ValueError(
                    printable(f"{file.path} numbers its classes otherwise than {files[0]}; read them apart")
                )

    def cells(self, place: int) -> Cells:
        return _column(self._files, [self.names[place]], self._schema.types[place])
