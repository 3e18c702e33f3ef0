"""The folder that ``prep`` fills: its files' names, and its record of which are up to date.

Workers write results under ``.arraykit/partial``. The command alone records each, and then renames it into place. A
record names the very file that it is for, by size and time, so wherever a kill falls no file passes for another.
"""

import collections
import contextlib
import functools
import hashlib
import os
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from arraykit.cache import entry_file, file_names

OWN_FOLDER = ".arraykit"

_VERSION = 1


class Finished(NamedTuple):
    name: str
    origin: str
    """A text that covers all that it was made from."""
    path: str
    """Where it waits."""


def keys_of(names: Sequence[str]) -> list[str]:
    """Each name without its extension. It keeps that if another has the same stem, or has that stem as its name."""
    stems = [os.path.splitext(name)[0] for name in names]
    claims = collections.Counter(stems)
    claims.update(name for name, stem in zip(names, stems, strict=True) if name != stem and name in claims)
    return [stem if claims[stem] == 1 else name for name, stem in zip(names, stems, strict=True)]


def output_name(key: str, sparse: bool) -> str:
    return file_names.name_of(key, entry_file.ENDING) if sparse else f"{key}.npy"


def _fingerprint(origin: str, status: os.stat_result) -> bytes:
    return hashlib.sha256(os.fsencode(f"{status.st_size} {status.st_mtime_ns} {origin}")).digest()[:16]


class Destination:
    def __init__(self, root: str, records: sqlite3.Connection, scratch: str) -> None:
        self._root, self._records, self.scratch = root, records, scratch

    def has(self, name: str) -> bool:
        return os.path.exists(os.path.join(self._root, name))

    def is_current(self, name: str, origin: str) -> bool:
        row = self._records.execute("SELECT fingerprint FROM outputs WHERE name = ?", [os.fsencode(name)]).fetchone()
        return row == (_fingerprint(origin, os.stat(os.path.join(self._root, name))),)

    def place(self, results: Sequence[Finished]) -> list[int | OSError]:
        """For each, its size, or why it cannot take its name."""
        statuses = [os.stat(each.path) for each in results]
        with self._records:
            self._records.executemany(
                "INSERT OR REPLACE INTO outputs VALUES (?, ?)",
                [
                    (os.fsencode(name), _fingerprint(origin, status))
                    for (name, origin, _), status in zip(results, statuses, strict=True)
                ],
            )
        outcomes: list[int | OSError] = []
        make_folder = functools.cache(functools.partial(os.makedirs, exist_ok=True))
        for (name, _, path), status in zip(results, statuses, strict=True):
            target = os.path.join(self._root, name)
            try:
                make_folder(os.path.dirname(target))
                os.replace(path, target)
                outcomes.append(status.st_size)
            except OSError as error:
                outcomes.append(error)
        return outcomes


def _lock(records: sqlite3.Connection, path: str) -> None:
    """The lock lasts as long as the connection, and so never outlives the process."""
    records.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; BEGIN EXCLUSIVE; COMMIT")
    if (version := records.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
        raise ValueError(f"{path} has format {version}, and this is {_VERSION}; upgrade arraykit")
    records.executescript(
        "CREATE TABLE IF NOT EXISTS outputs (name BLOB PRIMARY KEY, fingerprint BLOB NOT NULL) WITHOUT ROWID;"
        f"PRAGMA user_version = {_VERSION}"
    )


@contextlib.contextmanager
def opened(root: str) -> Iterator[Destination]:
    """For one run at a time. What a killed one left unfinished is removed."""
    path, partial = (os.path.join(root, OWN_FOLDER, name) for name in ("prep.sqlite", "partial"))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as records:
            _lock(records, path)
            shutil.rmtree(partial, ignore_errors=True)  # a killed run's Dask workers may still be writing there
            os.makedirs(partial, exist_ok=True)
            try:
                yield Destination(root, records, partial)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise RuntimeError(f"another prep is writing to {root}; wait for it, or use another DST") from None
        is_damaged = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        remedy = "delete it, and every file will be made again" if is_damaged else "check its disk's space and rights"
        raise RuntimeError(f"{path} cannot be used ({error}); {remedy}") from None
