"""Finding a data set's files: in a tree of folders, or in a list file."""

import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")  # and whatever starts with a dot
_ENTRY = re.compile(r"""(.*[^\s,;])(?:\s*+[,;]\s*+|\s++)["']?([+-]?[0-9]{1,18})(?:[.,]0+)?["']?""")
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,3}\b|/")


class Listing(NamedTuple):
    root: str
    names: Sequence[str]
    """Relative to the root, with forward slashes."""
    labels: np.ndarray
    classes: tuple[str, ...]
    digest: bytes = b""
    """Of any annotations, which a checkpoint covers as it does labels."""

    def path(self, index: int) -> str:
        name = self.names[index]
        return name if name.startswith("/") else f"{self.root.rstrip('/')}/{name}"


def absolute(path: str) -> str:
    return os.path.join(os.getcwd(), os.path.expanduser(path))


def matcher(patterns: Sequence[str]) -> Callable[[str], object]:
    """Whether a path's last part fits one of the shell patterns, in any case."""
    match = re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE).match
    return lambda path: match(os.path.basename(path))


def _walk(folder: str, wanted: Callable[[str], object], errors: list[OSError], above: frozenset[str]) -> Iterator[str]:
    """Files, and folders with a slash at their end. A dangling link is a file, so that reading it reports it."""
    if (real := os.path.realpath(folder)) in above:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        kept = [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _LITTER]
    for entry in sorted(kept, key=lambda entry: os.fsencode(entry.name)):
        try:
            if entry.is_dir():
                yield (prefix := f"{entry.name}/")
                yield from (prefix + name for name in _walk(entry.path, wanted, errors, above | {real}))
            elif (entry.is_file() or not os.path.exists(entry.path)) and wanted(entry.path):
                yield entry.name
        except OSError as error:
            errors.append(error)


def require_folder(owner: str, root: str) -> None:
    if not os.path.isdir(root):
        error, problem = (
            (NotADirectoryError, "is not a folder") if os.path.exists(root) else (FileNotFoundError, "does not exist")
        )
        raise error(f"{owner}: file_root {root} {problem}; give the folder that holds the samples")


def require_pairs(first: Listing, second: Listing) -> None:
    """Readers of one graph give their samples side by side."""
    for number, pair in enumerate(itertools.zip_longest(first.names, second.names), 1):
        stems = {name and os.path.splitext(os.path.basename(name))[0] for name in pair}
        if len(stems) > 1:
            a, b = (
                os.path.join(each.root, name) if name else "missing"
                for each, name in zip((first, second), pair, strict=True)
            )
            raise ValueError(
                f"Pipeline: its readers must have the same file stems in the same order, but sample {number} is {a} "
                f"in one and {b} in another. They have {len(first.names)} and {len(second.names)} samples; "
                "add, remove or rename files"
            )


def identity(path: str) -> tuple[str, int, int, int]:
    """The time of the last change to the file's record catches a copy that keeps the time of writing."""
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def scan_folder(root: str, wanted: Callable[[str], object], errors: list[OSError] | None = None) -> Listing:
    """Each folder in ``root`` is a class, in bytewise order. Files in ``root`` itself are a last class, ``"."``.

    With ``errors``, what cannot be looked into is added to them and passed over.
    """
    met = [] if errors is None else errors
    classes: dict[str, list[str]] = {}
    for name in sorted(_walk(root, wanted, met, frozenset()), key=lambda name: "/" not in name):
        names = classes.setdefault(name.partition("/")[0] if "/" in name else ".", [])
        if not name.endswith("/"):
            names.append(name)
    if met and errors is None:
        raise met[0]
    labels = np.repeat(np.arange(len(classes), dtype=np.int64), [len(names) for names in classes.values()])
    return Listing(root, [name for names in classes.values() for name in names], labels, tuple(classes))


def read_list(owner: str, path: str, root: str) -> Listing:
    """Lines of a path and an integer label. Lines of neither may come before the first, as titles and headers do."""
    names: list[str] = []
    labels: list[int] = []
    try:
        with open(path, encoding="utf-8-sig") as file:
            for number, line in enumerate(file, 1):
                line = line.strip().strip(",;\t ")
                if not line or line.startswith("# "):
                    continue
                entry = _ENTRY.fullmatch(line) if len(line) < 5000 else None
                if entry and _is_entry(entry[1], root):
                    names.append(_unquote(entry[1]))
                    labels.append(int(entry[2]))
                elif names or _FILE_NAME.search(line) or number > 10:
                    raise ValueError(
                        f"{owner}: line {number} of {path} must be a path and an integer label, got {line[:200]!r}"
                    )
    except UnicodeDecodeError as error:
        raise ValueError(f"{owner}: file_list {path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    return Listing(root, names, np.array(labels, np.int64), ())


def _is_entry(name: str, root: str) -> bool:
    """Tells an entry from a title or a total that ends in a number."""
    return "/" in name or bool(_FILE_NAME.search(name)) or os.path.isfile(os.path.join(root, _unquote(name)))


def _unquote(name: str) -> str:
    if name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1].replace(name[0] * 2, name[0])
    return name.replace("\\", "/").removeprefix("./")
