"""Opening the files of a table, by their format. pyarrow is imported only then."""

import itertools
import re
from collections.abc import Sequence

from arraykit.errors import printable
from arraykit.files import listing, paths
from arraykit.formats.libraries import library
from arraykit.reading import patterns
from arraykit.reading.tabular.rows import Rows

_PARQUET, _JSON = ("parquet", "pq", "parq"), ("jsonl", "ndjson", "json")
_TEXT = "csv", "tsv", "tab", "txt"
_WORKBOOKS = "xlsx", "xlsm", "xls", "ods", "numbers"


def found(given: Sequence[str]) -> list[str]:
    """The files that paths, patterns and folders stand for. A folder stands for the Parquet files in it."""
    files = []
    for path in (paths.absolute(each) for pattern in given for each in patterns.expanded("table", pattern)):
        if paths.is_file(path):
            files.append(path)
        elif not paths.is_folder(path):
            raise FileNotFoundError(f"table: there is no file {printable(path)}; check the path")
        elif (inside := listing.scan_folder(path, listing.matcher([f"*.{each}" for each in _PARQUET]))).names:
            words = {word for name in inside.names for word in re.split("[^a-z]+", name.lower())}
            if len(splits := sorted(words & listing.SPLITS)) > 1:
                raise ValueError(
                    f"table: the folder {printable(path)} holds the splits {splits}; choose files with a pattern, "
                    f"such as {f'{splits[0]}-*.parquet'!r}"
                )
            files += map(inside.path, range(len(inside.names)))
        else:
            raise ValueError(f"table: the folder {printable(path)} has no Parquet files; give a file or a pattern")
    return files


def shared_folder(files: Sequence[str]) -> str:
    """The deepest folder that holds all ``files``, without a slash at its end."""
    folders = zip(*(file.split("/")[:-1] for file in files), strict=False)
    return "/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, folders))


def _short_names(files: Sequence[str]) -> list[str]:
    """The paths without the folders that all share, so that the samples keep their names when the files move."""
    shared = shared_folder(files)
    return [file[len(shared) :].lstrip("/") for file in files]


def _format_of(path: str) -> str:
    extension, _ = library("arraykit.reading.tabular.delimited").extension_of(path)
    if extension in _WORKBOOKS:
        raise ValueError(f"{printable(path)} is a workbook; save it as CSV, or give what pandas.read_excel makes of it")
    if extension not in (*_PARQUET, *_JSON, *_TEXT):
        with paths.stream(path) as file:
            start = file.read(4)
        extension = "parquet" if start == b"PAR1" else "json" if start.startswith(b"{") else "csv"
    return "Parquet" if extension in _PARQUET else "JSON Lines" if extension in _JSON else "CSV"


def rows_of(files: Sequence[str], columns: Sequence[str], encoding: str) -> Rows:
    """Opens table files of one format. Only ``columns`` can be read from the result, or all if that is empty."""
    formats = {_format_of(file): file for file in files}
    if len(formats) > 1:
        raise ValueError(printable(f"its files must have one format, got {' and '.join(formats.values())}"))
    if "Parquet" in formats:
        if encoding:
            raise ValueError(f"Parquet has no encoding to choose, got encoding={encoding!r}; leave it out")
        return library("arraykit.reading.tabular.parquet").ParquetRows(files, _short_names(files))
    text_files = library("arraykit.reading.tabular.text_files")
    kind = text_files.JsonRows if "JSON Lines" in formats else text_files.DelimitedRows
    return kind(files, _short_names(files), columns, encoding)
