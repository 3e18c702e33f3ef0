"""CSV and TSV files, with whatever separator, title rows and empty rows they were saved with.

pyarrow parses a file whose rows are all regular. Python's ``csv`` takes any other, since it can pad short rows and
notices a quote that is never closed.
"""

import collections
import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from arraykit.errors import printable
from arraykit.files import paths
from arraykit.formats.libraries import library
from arraykit.reading.tabular import numerals
from arraykit.reading.tabular.arrow import pa, pc
from arraykit.reading.tabular.rows import located, matching, place_of, plain_columns

_SEPARATORS = ",", ";", "\t", "|"
_HEAD_LINES = 100
_BLOCK_BYTES = 4 << 20
_BLOCK_ROWS = 1 << 16
_COMPRESSIONS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}


def extension_of(path: str) -> tuple[str, str | None]:
    """The extension that tells a table's format, and its compression."""
    *_, before, last = f"..{path.partition('?')[0] if paths.prefix_of(path) else path}".lower().split(".")
    return (before, _COMPRESSIONS[last]) if last in _COMPRESSIONS else (last, None)


def opened(path: str) -> IO[bytes]:
    """The file's bytes, decompressed."""
    file = paths.stream(path)
    compression = extension_of(path)[1]
    return io.BufferedReader(pa.input_stream(file, compression=compression)) if compression else file


def encoding_of(path: str, given: str) -> str:
    """Returns the encoding that the file's first bytes show, or else the ``given`` one, or else UTF-8."""
    with opened(path) as file:
        marked = json.detect_encoding(file.read(4))
    return given if given and marked == "utf-8" else marked


class Dialect(NamedTuple):
    separator: str
    names: list[str]
    skipped: int
    """The rows before the first that has data, the header among them."""
    is_quoted: bool
    is_regular: bool
    """Whether pyarrow reads the file's first rows as ``csv`` does."""
    marks: set[str]
    """The decimal marks in the file's first rows."""


class Parsed(NamedTuple):
    names: list[str]
    columns: dict[int, Any]
    """The wanted columns by their indices, as chunked arrays of trimmed texts."""
    length: int
    left_out: np.ndarray
    """For each row of the file that is no sample, how many samples come before it."""
    marks: set[str]


def _split(lines: Iterable[str], separator: str, is_quoted: bool = True, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting, strict=strict)


def _width(row: Sequence[str]) -> int:
    """The number of cells in a row, without the empty ones at its end."""
    return len(row) - len(list(itertools.takewhile(lambda cell: not cell.strip(), reversed(row))))


def _header(rows: list[list[str]], columns: Sequence[str]) -> tuple[tuple[int, ...], int]:
    """Returns a score of how well ``rows`` were split, and the index of the header.

    The header is the first row that has most of ``columns``, or else the first wide one.
    """
    filled = [sum(map(bool, row)) for row in rows]
    usual, agreeing = collections.Counter(len(row) for row in rows if any(row)).most_common(1)[0]

    def rank(number: int) -> tuple[int, bool, int]:
        wanted = [each for each in plain_columns(columns, rows[number]) if place_of(each) is None]
        found = sum(bool(matching(each, rows[number]) or matching(each.split(".")[0], rows[number])) for each in wanted)
        return found, 2 * filled[number] > max(filled) or 0 < filled[number] >= max(filled) - 1 > 1, -number

    number = max(range(len(rows)), key=rank)
    return (rank(number)[0], usual > 1, len(rows[number]) == usual, agreeing, usual), number


def _is_quoted(lines: list[str]) -> bool:
    """Whether TSV ``lines`` use quoting. Many programs write none, and then a quotation mark is just a character."""
    try:
        list(_split(lines, "\t", strict=True))
    except csv.Error:
        return False
    return True


def _dialect(path: str, lines: list[str], columns: Sequence[str]) -> Dialect:
    if lines and ("\0" in lines[0] or sum("\0" in line for line in lines) > len(lines) // 2):
        raise ValueError(f"{printable(path)} is not a text file; a table is CSV, TSV, JSON Lines or Parquet")
    stated = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # as Excel reads and some programs write
    lines = ["", *lines[1:]] if stated else lines
    found = []
    for separator in [stated[1]] if stated else _SEPARATORS:
        is_quoted = separator != "\t" or _is_quoted(lines)
        rows = [[cell.strip() for cell in row] for row in _split(lines, separator, is_quoted)]
        if not any(map(any, rows)):
            raise ValueError(f"{printable(path)} is empty")
        found.append((*_header(rows, columns), separator, is_quoted, rows))
    _, number, separator, is_quoted, rows = max(found, key=lambda each: each[0])
    names = rows[number][: _width(rows[number])]
    skipped = number + 1
    if columns and all(place_of(column) is not None for column in plain_columns(columns, ())):
        if (
            max(map(len, rows)) == 1 and len(plain_columns(columns, ())) > 1
        ):  # a list of paths and labels, as ImageNet's
            separator = " "
            rows = list(_split(lines, " "))
        names, skipped = [f"#{place}" for place in range(max(map(_width, rows[number:])))], number
    marks = numerals.marks_in(itertools.chain(*rows[skipped:])) or ({","} if separator == ";" else set())
    is_regular = not any(f'{separator} "' in line for line in lines) and len(rows) == len(lines)
    return Dialect(separator, names, skipped, is_quoted, is_regular, marks)


class _Irregular(Exception):
    pass


def _regular_blocks(path: str, encoding: str, dialect: Dialect, width: int) -> Iterator[list[Any]]:
    """The columns of each block of rows. Raises ``_Irregular`` at a row that is short or long, or has a line break."""
    arrow_csv = library("pyarrow.csv")
    names = list(map(str, range(width)))
    options = (
        arrow_csv.ReadOptions(
            use_threads=False, block_size=_BLOCK_BYTES, skip_rows=dialect.skipped, column_names=names,
            encoding="utf8" if encoding == "utf-8-sig" else encoding,
        ),
        arrow_csv.ParseOptions(
            delimiter=dialect.separator, quote_char='"' if dialect.is_quoted else False, ignore_empty_lines=False
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )  # fmt: skip
    try:
        with opened(path) as file, arrow_csv.open_csv(file, *options) as blocks:
            for block in blocks:
                texts = (bytes(column.buffers()[2] or b"") for column in block.columns)
                if any(b"\n" in text or b"\r" in text for text in texts):
                    raise _Irregular
                yield block.columns
    except pa.ArrowInvalid:
        raise _Irregular from None


def _any_blocks(path: str, encoding: str, dialect: Dialect) -> Iterator[list[Any]]:
    width = len(dialect.names)
    with io.TextIOWrapper(opened(path), encoding, newline="") as file:
        for _ in itertools.islice(_split(file, dialect.separator, dialect.is_quoted), dialect.skipped):
            pass
        lines = (line.replace(f'" {dialect.separator}', f'"{dialect.separator}') for line in file)
        rows = []
        number = dialect.skipped
        try:
            for number, row in enumerate(
                _split(lines, dialect.separator, dialect.is_quoted, True), dialect.skipped + 1
            ):
                if len(row) > width and _width(row) > width:
                    raise ValueError(
                        f"{printable(path)}, row {number}: it has {_width(row)} cells, and the header {width}: "
                        f"{row!r:.200}; put a cell that holds {dialect.separator!r} in quotes"
                    )
                rows.append(row[:width] + [""] * (width - len(row)))
                if len(rows) == _BLOCK_ROWS:
                    yield [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]
                    rows = []
        except csv.Error as error:
            raise ValueError(
                f"{printable(path)}, row {number + 1}: it cannot be read ({error}); a quoted cell must end with a "
                "quotation mark, and those within it must be doubled"
            ) from None
        if rows:
            yield [pa.array(column, pa.string()) for column in zip(*rows, strict=True)]


def _all_equal(columns: Sequence[Any], values: Iterable[str]) -> np.ndarray:
    flags = np.ones(len(columns[0]), bool)
    for column, value in zip(columns, values, strict=False):
        if flags.any():
            flags &= pc.equal(column, value).to_numpy(zero_copy_only=False)
    return flags


def _collected(blocks: Iterator[list[Any]], dialect: Dialect, places: Sequence[int]) -> Parsed:
    """Joins the blocks' columns at ``places``. It drops empty rows, and the header where joined files repeat it."""
    chunks: dict[int, list[Any]] = {place: [] for place in places}
    left_out = [np.zeros(dialect.skipped, np.int64)]
    count = 0
    for block in blocks:
        columns = [pc.utf8_trim_whitespace(column) for column in block]
        if (beyond := columns[len(dialect.names) :]) and not _all_equal(beyond, itertools.repeat("")).all():
            raise _Irregular
        is_void = _all_equal(columns, itertools.repeat(""))
        if len(dialect.names) > 1:
            is_void |= _all_equal(columns, dialect.names)
        voids = np.flatnonzero(is_void)
        left_out.append(count + voids - np.arange(len(voids)))
        count += len(is_void) - len(voids)
        for place, kept in chunks.items():
            kept.append(columns[place].filter(pa.array(~is_void)) if len(voids) else columns[place])
    joined = {place: pa.chunked_array(kept, pa.string()) for place, kept in chunks.items()}
    return Parsed(dialect.names, joined, count, np.concatenate(left_out), dialect.marks)


def read(path: str, columns: Sequence[str], encoding: str) -> Parsed:
    """Reads ``columns`` of a file, or all columns if that is empty. ``encoding`` may be empty."""
    encoding = encoding_of(path, encoding)
    with io.TextIOWrapper(opened(path), encoding, newline="") as file:
        lines = list(itertools.islice(file, _HEAD_LINES))
    try:
        dialect = _dialect(path, lines, columns)
    except csv.Error as error:
        raise ValueError(f"{printable(path)} cannot be read as a table ({error})") from None
    names = dialect.names
    places = [located(each, names, path)[0] for each in plain_columns(columns, names)] or range(len(names))
    if dialect.is_regular:
        first = next(filter(any, _split(lines[dialect.skipped :], dialect.separator, dialect.is_quoted)), names)
        try:
            return _collected(_regular_blocks(path, encoding, dialect, max(len(first), len(names))), dialect, places)
        except _Irregular:
            pass
    return _collected(_any_blocks(path, encoding, dialect), dialect, places)
