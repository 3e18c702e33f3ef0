"""Tables in text files: CSV, TSV and JSON Lines. The columns that are used are held in memory."""

import contextlib
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from arraykit.errors import printable
from arraykit.formats.libraries import library
from arraykit.reading.tabular import delimited
from arraykit.reading.tabular.arrow import ArrowCells, pa
from arraykit.reading.tabular.cells import Cells, ListCells
from arraykit.reading.tabular.numerals import MixedTextCells, TextCells
from arraykit.reading.tabular.rows import Rows, located, matching, plain_columns

_JSON_BLOCK_BYTES = 32 << 20


@contextlib.contextmanager
def _as_text(path: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f"{printable(path)} is not {getattr(error, 'encoding', 'such')} text ({getattr(error, 'reason', error)}); "
            'save it as UTF-8, or give its encoding, as in encoding="cp1252" for Excel in Western countries'
        ) from None


class DelimitedRows(Rows):
    """CSV or TSV files. Each has its own header, and they may have their columns in any order."""

    def __init__(self, files: Sequence[str], parts: Sequence[str], columns: Sequence[str], encoding: str) -> None:
        self._parsed = []
        for path in files:
            with _as_text(path):
                self._parsed.append(delimited.read(path, columns, encoding))
        super().__init__(self._parsed[0].names, parts, [each.length for each in self._parsed])
        self.files = files

    def cells(self, place: int) -> Cells:
        own = [
            (parsed.columns.pop(located(self.names[place], parsed.names, path)[0]), parsed.marks)
            for path, parsed in zip(self.files, self._parsed, strict=True)
            if parsed.length
        ]
        marks = set().union(*(each for _, each in own))
        if len(own) > 1 and len(marks) > 1:
            return MixedTextCells([TextCells(*each) for each in own])
        return TextCells(pa.chunked_array([chunk for column, _ in own for chunk in column.chunks]), marks)

    def where(self, index: int) -> str:
        """Names a row by the number that a spreadsheet shows for it."""
        part, row = self.places.locate(index)
        return f"{self.files[part]}, row {row + 1 + np.searchsorted(self._parsed[part].left_out, row, 'right')}"


def _parsed(lines: bytes) -> Any:
    """Parses JSON Lines with pyarrow. Raises ``ArrowInvalid`` if the result would differ from Python's."""
    arrow_json = library("pyarrow.json")

    def read(schema: Any) -> Any:
        options = arrow_json.ReadOptions(block_size=_JSON_BLOCK_BYTES // 8)
        return arrow_json.read_json(pa.BufferReader(lines), options, arrow_json.ParseOptions(explicit_schema=schema))

    table = read(None)
    if dates := [(field.name, pa.string()) for field in table.schema if pa.types.is_timestamp(field.type)]:
        table = read(pa.schema(dates)).select(table.column_names)  # a text that looks like a date stays a text
    if "timestamp[" in str(table.schema.types):
        raise pa.ArrowInvalid
    table.validate(full=True)
    return table


def _by_arrow(path: str, encoding: str, columns: Sequence[str]) -> tuple[Any, list[str]] | None:
    """A table of the columns that are used, and the names of all. None leaves the file to Python."""
    if encoding not in ("utf-8", "utf-8-sig"):
        return None
    tables = []
    names = dict[str, None]()
    try:
        with delimited.opened(path) as file:
            while lines := file.read(_JSON_BLOCK_BYTES) + file.readline():
                keys = (table := _parsed(lines)).column_names
                names |= dict.fromkeys(keys)
                starts = (each for column in plain_columns(columns, keys) for each in (column, column.split(".")[0]))
                used = {place for start in starts for place in matching(start, keys)}
                tables.append(table.select(sorted(used)) if used else table)
        return pa.concat_tables(tables, promote_options="permissive"), list(names)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None


def _by_python(path: str, encoding: str) -> tuple[list[dict[str, Any]], list[str]]:
    """A file's objects, and their keys. It may also be one JSON list of them."""
    with io.TextIOWrapper(delimited.opened(path), encoding) as file:
        text = file.read()
    is_list = text.lstrip().startswith("[")
    records: list[dict[str, Any]] = []
    for number, line in [(1, text)] if is_list else enumerate(text.split("\n"), 1):
        try:
            found = json.loads(line) if is_list else [json.loads(line)] if line.strip() else []
        except (json.JSONDecodeError, RecursionError) as error:
            raise ValueError(
                f"{printable(path)}, line {number - 1 + getattr(error, 'lineno', 1)}: it is not JSON "
                f"({getattr(error, 'msg', error)}); each line must be one object"
            ) from None
        if odd := [each for each in found if not isinstance(each, dict)]:
            raise ValueError(f"{printable(path)}, line {number}: a row must be a JSON object, got {odd[0]!r:.100}")
        records += found
    return records, list({key: None for record in records for key in record})


class JsonRows(Rows):
    """JSON Lines files. A row that lacks a key has an empty cell."""

    def __init__(self, files: Sequence[str], parts: Sequence[str], columns: Sequence[str], encoding: str) -> None:
        self._tables: list[Any] = []  # Arrow tables, or lists of dicts
        names: dict[str, None] = {}
        for path in files:
            with _as_text(path):
                own = delimited.encoding_of(path, encoding)
                table, keys = _by_arrow(path, own, columns) or _by_python(path, own)
            names |= dict.fromkeys(keys)
            for column in plain_columns(columns, keys) if len(table) else ():
                located(column, keys, path)
            self._tables.append(table)
        super().__init__(list(names), parts, list(map(len, self._tables)))
        self.files = files

    def cells(self, place: int) -> Cells:
        name = self.names[place]
        if not any(isinstance(table, list) for table in self._tables):
            with contextlib.suppress(pa.ArrowInvalid, pa.ArrowTypeError, KeyError):
                own = [table.select(matching(name, table.column_names)) for table in self._tables]
                return ArrowCells(pa.concat_tables(own, promote_options="permissive")[name])
        tables = (table if isinstance(table, list) else table.to_pylist() for table in self._tables)
        return ListCells([row.get(name) for table in tables for row in table])

    def where(self, index: int) -> str:
        part, row = self.places.locate(index)
        return f"{self.files[part]}, row {row + 1}"
