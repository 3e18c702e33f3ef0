"""List files: on each line a sample's path and its label."""

import io
import os
import re
from collections.abc import Sequence

import numpy as np

from arraykit.errors import printable
from arraykit.files import paths
from arraykit.files.listing import Listing

_SEPARATOR = r"(?:\s*+[,;]\s*+|\s++)"
# A spreadsheet with decimal commas writes 7 as 7,0, and then separates its columns by semicolons or tabs.
_DECIMAL_COMMA = re.compile(r"""([;\t]\s*+["']?[+-]?[0-9]+),0+(["']?)$""")
_ENTRY = re.compile(rf"""(.*[^\s,;]){_SEPARATOR}["']?([+-]?[0-9]{{1,18}})(?:\.0+)?["']?""")
_NAMED_ENTRY = re.compile(rf"(.*?\.[A-Za-z]\w{{1,3}}[\"']?){_SEPARATOR}(.+)")
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,3}\b|/")
# In what was taken for a path: a column after the file's extension, or a row number before it.
_MORE_COLUMNS = re.compile(r"""\.[A-Za-z]\w{1,3}["']?[\s,;]|^["']?[0-9]+["']?[,;\t]""")

# What nearly every line is, and what needs none of the above.
_PLAIN = re.compile(r"""([\w/][^\s,;"'\\]{0,4000}\.[A-Za-z]\w{1,3})[ \t,;]([0-9]{1,18})\n?""")


def _unquote(name: str) -> str:
    quoted = name[0] == name[-1] and name[0] in "\"'"
    return name[1:-1].replace(name[0] * 2, name[0]) if quoted else name


def _path(text: str) -> str:
    return _unquote(text).replace("\\", "/").removeprefix("./")


def _entry(line: str, root: str, classes: dict[str, int]) -> tuple[str, int] | None:
    """The path and the label, unless the line is something else, such as a title or a total."""
    if len(line) >= 5000:
        return None
    if classes and (named := _NAMED_ENTRY.fullmatch(line)) and (label := _unquote(named[2])) in classes:
        return _path(named[1]), classes[label]
    if not (entry := _ENTRY.fullmatch(_DECIMAL_COMMA.sub(r"\1\2", line) if "," in line else line)):
        return None
    is_plain = _FILE_NAME.search(entry[1]) and not _MORE_COLUMNS.search(entry[1])
    name = _path(entry[1])
    return (name, int(entry[2])) if is_plain or paths.is_file(os.path.join(root, name)) else None


def read_list(owner: str, path: str, root: str, classes: Sequence[str] = ()) -> Listing:
    """Reads a list file.

    Titles and a header may precede the first entry. A label is an integer, or one of ``classes``.
    """
    names: list[str] = []
    labels: list[int] = []
    places = {name: place for place, name in enumerate(classes)}
    try:
        with io.TextIOWrapper(paths.stream(path), encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                if not classes and (plain := _PLAIN.fullmatch(line)):
                    names.append(plain[1])
                    labels.append(int(plain[2]))
                    continue
                line = line.strip().strip(",;\t ")
                if not line or line.startswith("# "):
                    continue
                entry = _entry(line, root, places)
                if entry and (not classes or 0 <= entry[1] < len(classes)):
                    names.append(entry[0])
                    labels.append(entry[1])
                elif names or entry or _FILE_NAME.search(line) or number > 10:
                    label = f"one of the {len(classes)} classes" if classes else "an integer label"
                    raise ValueError(
                        f"{owner}: line {number} of {printable(path)} must be a path and {label}, got {line[:200]!r}. "
                        "Labels that are names need classes=; for several columns or floats, use fn.external_source"
                    )
    except UnicodeDecodeError as error:
        raise ValueError(
            f"{owner}: file_list {printable(path)} is not UTF-8 text ({error.reason}); save it as UTF-8"
        ) from None
    return Listing(root, names, np.array(labels, np.int64), tuple(classes))
