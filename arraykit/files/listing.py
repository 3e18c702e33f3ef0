"""Finding a data set's files in a tree of folders, and their labels."""

import bisect
import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from arraykit.errors import printable
from arraykit.files import paths
from arraykit.files.local import LITTER
from arraykit.ops.core import checks

_HIDDEN = re.compile(rf"(?:^|/)(?:\.|(?:{'|'.join(map(re.escape, LITTER))})(?:/|$))")
_NAMES_AT_ONCE = 1 << 16
SPLITS = frozenset(["train", "training", "val", "valid", "validation", "dev", "test", "testing"])
"""The usual names of a data set's splits. A folder that has several of them must not be read as one data set."""
LOOSE = "."
"""The class of the files that lie in the root itself."""


def _class_name(name: Any) -> str:
    """Spells out any bytes of ``name`` that are not UTF-8, so that a pipeline file can hold it."""
    return str(checks.TEXT.convert(name)).encode(errors="backslashreplace").decode()


def _classes(given: Any) -> tuple[str, ...]:
    if isinstance(given, Mapping):
        by_label = {label: name for name, label in given.items()}
        given = [by_label[label] for label in range(len(given))]
    if isinstance(given, str | Set) or len(set(names := tuple(map(_class_name, given)))) < len(names):
        raise ValueError
    return names


CLASSES = checks.Check("a list of distinct names, or a dict of names to the labels from 0 on", _classes)


class Names(Sequence[str]):
    """A sequence of names that are made only when they are asked for, as a data set may have many millions.

    A subclass implements ``__len__`` and ``at``. A ``Listing`` takes one as its ``names``.
    """

    def at(self, indices: np.ndarray) -> list[str]:
        """Returns the names at ``indices``."""
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Any:
        return self.at(np.array([range(len(self))[index]]))[0]

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _NAMES_AT_ONCE):
            yield from self.at(np.arange(start, min(start + _NAMES_AT_ONCE, len(self))))


class _Chosen(Names):
    def __init__(self, whole: "Listing", indices: np.ndarray) -> None:
        self._whole = whole
        self._indices = indices

    def __len__(self) -> int:
        return len(self._indices)

    def at(self, indices: np.ndarray) -> list[str]:
        return self._whole.names_at(self._indices[indices])


class Numbered(Names):
    """Names for records that have only a number: ``file#0``, ``file#1`` and so on, for each file in turn."""

    def __init__(self, files: Sequence[str], counts: Sequence[int]) -> None:
        self._files = files
        self._starts = [0, *itertools.accumulate(counts)]
        self._start_array = np.array(self._starts, np.int64)

    def __len__(self) -> int:
        return self._starts[-1]

    def locate(self, index: int) -> tuple[int, int]:
        """The number of the record's file, and the record's own number in that file."""
        file = bisect.bisect_right(self._starts, index) - 1
        return file, index - self._starts[file]

    def locate_all(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As ``locate``, for an array of indices."""
        files = np.searchsorted(self._start_array, indices, side="right") - 1
        return files, indices - self._start_array[files]

    def __getitem__(self, index: Any) -> Any:
        file, place = self.locate(range(len(self))[index])
        return f"{self._files[file]}#{place}"

    def at(self, indices: np.ndarray) -> list[str]:
        files, places = self.locate_all(indices)
        return [f"{self._files[file]}#{place}" for file, place in zip(files.tolist(), places.tolist(), strict=True)]


class Listing(NamedTuple):
    """What the samples of a data set are called, and their labels."""

    root: str
    names: Sequence[str]
    """Each sample's path relative to ``root``, with forward slashes, or else its absolute path or URL."""
    labels: np.ndarray
    """Each sample's label, as int64."""
    classes: tuple[str, ...]
    """The name of each label, or nothing if labels are only numbers."""
    digest: bytes = b""
    """A hash of any annotations, so that a checkpoint notices when they change, as it does for labels."""

    def path(self, index: int) -> str:
        """Returns the whole path or URL of one sample."""
        name = self.names[index]
        return name if name.startswith("/") or "://" in name else self._folder() + name

    def _folder(self) -> str:
        return self.root if self.root.endswith("://") else f"{self.root.rstrip('/')}/"

    def paths(self, indices: np.ndarray) -> list[str]:
        """As ``path``, for an array of indices."""
        folder = self._folder()
        return [name if name[:1] == "/" or "://" in name else folder + name for name in self.names_at(indices)]

    def names_at(self, indices: np.ndarray) -> list[str]:
        if isinstance(self.names, Names):
            return self.names.at(indices)
        return list(map(self.names.__getitem__, indices.tolist()))

    def chosen(self, indices: np.ndarray) -> "Listing":
        """Returns the listing of the samples at ``indices``, in that order."""
        return self._replace(names=_Chosen(self, indices), labels=self.labels[indices])


def matcher(patterns: Sequence[str]) -> Callable[[str], object]:
    """Returns a test of whether a path's last part fits one of the shell ``patterns``, ignoring case."""
    match = re.compile("|".join(map(fnmatch.translate, patterns)), re.IGNORECASE).match
    return lambda path: match(os.path.basename(path))


def require_folder(owner: str, root: str) -> None:
    if not paths.storage_of(root).may_be_folder(root):
        error, problem = (
            (NotADirectoryError, "is not a folder") if paths.is_file(root) else (FileNotFoundError, "does not exist")
        )
        raise error(f"{owner}: file_root {printable(root)} {problem}; give the folder that holds the samples")


def scan_folder(
    root: str, wanted: Callable[[str], object], errors: list[OSError] | None = None, whole: str = ""
) -> Listing:
    """Lists the files under ``root`` whose paths pass ``wanted``, with their labels.

    Each folder in ``root`` is a class, in bytewise order. Files in ``root`` itself are a last class, ``"."``. A folder
    that cannot be read raises an error, or with ``errors`` is added to that list and passed over. A folder whose name
    ends in ``whole`` counts as one file.
    """
    met: list[OSError] = []
    listed = paths.storage_of(root).list(root, met)
    if whole:
        listed = {name[: at + len(whole)] if (at := name.find(f"{whole}/")) > 0 else name for name in listed}
    found = itertools.filterfalse(_HIDDEN.search, listed)
    classes: dict[str, list[str]] = {}
    folder = os.path.join(root, "")
    # A slash sorts first, so that all of a folder comes before a neighbour with a longer name.
    for name in sorted(found, key=lambda name: ("/" not in name, os.fsencode(name.replace("/", "\0")))):
        is_sample = not name.endswith("/") and wanted(folder + name)
        if is_sample or "/" in name:
            names = classes.setdefault(name.partition("/")[0] if "/" in name else LOOSE, [])
            if is_sample:
                names.append(name)
    met.sort(key=lambda error: str(error.filename))
    if errors is not None:
        errors += met
    elif met:
        raise met[0]
    labels = np.repeat(np.arange(len(classes), dtype=np.int64), [len(names) for names in classes.values()])
    return Listing(root, [name for names in classes.values() for name in names], labels, tuple(classes))


def labelled(owner: str, found: Listing, classes: Sequence[str]) -> Listing:
    """Renumbers the labels of ``found`` by each folder's index in ``classes``, unless that is empty.

    Files in a root that has no class folders then have no label, which is -1.
    """
    if not classes:
        return found
    places = {name: place for place, name in enumerate(classes)}
    used = [_class_name(found.classes[label]) for label in np.unique(found.labels).tolist()] if found.classes else []
    if (unknown := [name for name in used if name not in places]) and used != [LOOSE]:
        stray = "files outside its class folders" if unknown[0] == LOOSE else f"the folder {unknown[0]!r}"
        raise ValueError(
            f"{owner}: {printable(found.root)} has {stray}, but the classes are {list(classes)!r:.300}. Remove it, or "
            "add it to classes=; for a saved pipeline, deserialize(classes=[]) takes the folders that are there"
        )
    labels = np.array([places.get(_class_name(name), -1) for name in found.classes or [LOOSE]], np.int64)
    return found._replace(labels=labels[found.labels], classes=tuple(classes))
