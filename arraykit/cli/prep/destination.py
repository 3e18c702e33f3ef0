"""The folder that ``prep`` fills: its files' names, which of them are ``prep``'s own, and which are up to date.

Workers write results under ``.arraykit/partial``, and large ones under ``.arraykit/unfinished``. The command alone
records each, and then renames it into place.
"""

import collections
import contextlib
import enum
import functools
import os
import secrets
import shutil
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from arraykit.cli.prep import manifest
from arraykit.cli.prep.manifest import FileStatus, Manifest, ManifestRow, fingerprint_of, mark_of
from arraykit.formats.arrays import bare_name

_PIECE = 1 << 20


class Finished(NamedTuple):
    """A result that is complete, and waits to be moved to ``name`` in DST."""

    name: str
    origin: str
    """A text that identifies the input and the steps that the result was made from."""
    path: str
    """Where the result is now."""
    input_changed: int
    """When the input last changed, in nanoseconds."""


class NotPlaced(enum.Enum):
    """Why a result did not replace the file of its name."""

    KEPT = enum.auto()
    """The file that is there has the same bytes."""
    REFUSED = enum.auto()
    """The file that is there is not as ``prep`` left it."""


def keys_of(names: Sequence[str]) -> list[str]:
    """Name each input's result: the input's name without its extension, or with it where two results would collide."""
    stems = [bare_name(name) for name in names]
    claims = collections.Counter(stems)
    claims.update(name for name, stem in zip(names, stems, strict=True) if name != stem and name in claims)
    return [stem if claims[stem] == 1 else name for name, stem in zip(names, stems, strict=True)]


def _status(path: str) -> FileStatus:
    status = os.lstat(path)
    if not stat.S_ISDIR(status.st_mode):
        return FileStatus(status.st_size, status.st_mtime_ns, not stat.S_ISREG(status.st_mode))
    files = [os.lstat(os.path.join(folder, name)) for folder, _, names in os.walk(path) for name in names]
    return FileStatus(sum(each.st_size for each in files), max((each.st_mtime_ns for each in files), default=0), False)


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def status_of(path: str) -> FileStatus | None:
    """Return the status of the file, link or Zarr folder that a result at this path would replace, if there is one."""
    with contextlib.suppress(OSError):
        return _status(path) if path.endswith(".zarr") or not _is_folder(path) else None
    return None


def _starts(path: str, whole: str) -> bool:
    """Whether a file holds nothing but the first bytes of another, or all of them."""
    with contextlib.suppress(OSError), open(path, "rb") as part, open(whole, "rb") as other:
        return all(piece == other.read(len(piece)) for piece in iter(lambda: part.read(_PIECE), b""))
    return False


class OutputFolder:
    """DST, during a run.

    With ``overwrite``, results replace any file. Otherwise they replace only what ``prep`` wrote.
    """

    def __init__(self, root: str, records: Manifest, scratch: str, overwrite: bool) -> None:
        self._root, self._records, self.scratch, self._overwrite = root, records, scratch, overwrite

    def _status(self, name: str) -> FileStatus | None:
        return status_of(os.path.join(self._root, name))

    def is_recorded(self, name: str) -> bool:
        return self._records.get(name) is not None

    def is_current(self, name: str, origins: Iterable[str]) -> bool:
        """Whether the result is there, unchanged and made from one of ``origins``, which are read lazily."""
        if not ((status := self._status(name)) and (record := self._records.get(name)) and record.mark):
            return False
        return any(record.fingerprint == fingerprint_of(origin, status) for origin in origins)

    def _is_own(self, record: ManifestRow | None, status: FileStatus, input_changed: int = 0) -> bool:
        """Whether ``prep`` left the file so.

        With no mark, it is another's if it is newer than the manifest, and its input not.
        """
        if record is None or status.is_special:
            return False
        if record.mark is None:
            return not input_changed <= self._records.unmarked_until < status.written
        return mark_of(status) in (record.mark, record.replaced)

    def _decide(self, result: Finished) -> tuple[ManifestRow | None, int | NotPlaced]:
        """Return the manifest's row for a result, with the result's size or why it is not to be placed."""
        new, old = _status(result.path), self._status(result.name)
        record = self._records.get(result.name) if old else None
        is_own = old is not None and self._is_own(record, old, result.input_changed)
        if old and not (is_own and record and record.mark):
            # Replacing a copy of the result, or a part of one that was cut short, loses nothing.
            is_part = not old.is_special and _starts(os.path.join(self._root, result.name), result.path)
            if is_part and old.size == new.size:
                return ManifestRow(fingerprint_of(result.origin, old), mark_of(old), None), NotPlaced.KEPT
            if not (is_own or is_part or self._overwrite):
                return None, NotPlaced.REFUSED
        replaced = mark_of(old) if old and is_own else None
        return ManifestRow(fingerprint_of(result.origin, new), mark_of(new), replaced), new.size

    def _discard(self, path: str) -> None:
        """Delete a file or a folder.

        A folder is first moved away, since a Zarr array that has lost chunks looks whole.
        """
        if not _is_folder(path):
            os.unlink(path)
            return
        os.rename(path, gone := os.path.join(self.scratch, secrets.token_hex(12)))
        shutil.rmtree(gone, ignore_errors=True)

    def unfinished(self, name: str) -> str:
        """The path of a folder in which a large array is put together, and which outlasts an interrupted run."""
        return os.path.join(self._root, manifest.OWN_FOLDER, "unfinished", name)

    def drop_unfinished(self, kept: Container[str]) -> None:
        with contextlib.suppress(OSError):
            for name in os.listdir(self.unfinished("")):
                if name not in kept:
                    self._discard(self.unfinished(name))
            os.rmdir(self.unfinished(""))

    def place(self, results: Sequence[Finished]) -> list[int | NotPlaced | OSError]:
        """Record the results and move them into place. Returns for each its size, or why it was not placed."""
        decisions = [self._decide(result) for result in results]
        pairs = list(zip(results, decisions, strict=True))
        self._records.update({result.name: record for result, (record, _) in pairs if record})
        outcomes: list[int | NotPlaced | OSError] = []
        make_folder = functools.cache(functools.partial(os.makedirs, exist_ok=True))
        for result, (_, outcome) in pairs:
            target = os.path.join(self._root, result.name)
            try:
                if isinstance(outcome, NotPlaced):
                    self._discard(result.path)
                else:
                    make_folder(os.path.dirname(target))
                    if target.endswith(".zarr") and os.path.lexists(target):  # a rename replaces no folder
                        self._discard(target)
                    os.replace(result.path, target)
                outcomes.append(outcome)
            except OSError as error:
                outcomes.append(error)
        return outcomes

    def stale(self, fresh: Container[str]) -> list[str]:
        """The files that ``prep`` wrote earlier and that are still there, besides the ``fresh`` ones."""
        others = [name for name in self._records.names() if name not in fresh and _is_inside(name)]
        return [name for name in others if (old := self._status(name)) and self._is_own(self._records.get(name), old)]

    def remove(self, names: Sequence[str]) -> None:
        """Delete these results, their records, and the folders that this leaves empty."""
        for name in names:
            self._discard(os.path.join(self._root, name))
            with contextlib.suppress(OSError):
                while name := os.path.dirname(name):
                    os.rmdir(os.path.join(self._root, name))
        self._records.forget(names)


def _is_inside(name: str) -> bool:
    return not os.path.isabs(name) and ".." not in name.split("/")


@contextlib.contextmanager
def opened(root: str, overwrite: bool) -> Iterator[OutputFolder]:
    """Open DST, which one run may do at a time. What a killed run left in the scratch folder is removed."""
    partial = os.path.join(root, manifest.OWN_FOLDER, "partial")
    with manifest.opened(root) as records:
        shutil.rmtree(partial, ignore_errors=True)  # a killed run's Dask workers may still be writing there
        os.makedirs(partial, exist_ok=True)
        try:
            yield OutputFolder(root, records, partial, overwrite)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
