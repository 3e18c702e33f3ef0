"""``prep``'s record of the files that it wrote into a folder: what each was made from, and how it was left.

A file is known by its *mark*: its size and time of writing. Each result is recorded before it is renamed into place,
along with the mark of the file that it replaces. So whenever a run is killed, neither of the two is taken for the
other, or for a file that somebody else wrote.
"""

import contextlib
import hashlib
import os
import sqlite3
import urllib.parse
from collections.abc import Iterable, Iterator
from typing import NamedTuple

OWN_FOLDER = ".arraykit"

_VERSION = 1

# ``outputs`` is all that a manifest must have. A row of ``marks`` counts only while it has that table's fingerprint.
# ``unmarked`` has one row: when the manifest was last written before it had marks.
_TABLES = """
CREATE TABLE IF NOT EXISTS outputs (name BLOB PRIMARY KEY, fingerprint BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS marks (name BLOB PRIMARY KEY, fingerprint BLOB, mark TEXT, replaced TEXT) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS unmarked (id INTEGER PRIMARY KEY, until INTEGER NOT NULL);
"""


class ManifestRow(NamedTuple):
    fingerprint: bytes
    """A hash of the file's mark and of all that it was made from."""
    mark: str | None
    """The file's size and time. None in a manifest without marks, whose results have to be checked."""
    replaced: str | None
    """The mark of the earlier result, which a kill may have left in place."""


class FileStatus(NamedTuple):
    """A file's size and time of writing. A Zarr folder has the size of all its files, and the latest of their times."""

    size: int
    written: int
    is_special: bool
    """Whether it is a link, a pipe or the like, which ``prep`` never writes."""


def mark_of(status: FileStatus) -> str:
    return f"{status.size} {status.written}"


def fingerprint_of(origin: str, status: FileStatus) -> bytes:
    return hashlib.sha256(os.fsencode(f"{mark_of(status)} {origin}")).digest()[:16]


def path_in(root: str) -> str:
    return os.path.join(root, OWN_FOLDER, "prep.sqlite")


def names_in(root: str) -> set[str] | None:
    """The results that a folder's manifest lists, or None if it cannot be read.

    It neither writes nor waits for a run.
    """
    address = f"file:{urllib.parse.quote(os.fsencode(path_in(root)))}?immutable=1"
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(address, uri=True)) as database:
        return set(_names(database))
    return None


def _names(database: sqlite3.Connection) -> Iterator[str]:
    return (os.fsdecode(name) for (name,) in database.execute("SELECT name FROM outputs"))


class Manifest:
    """The open SQLite file, with a ``ManifestRow`` for each result. Names are relative to the folder."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        (self.unmarked_until,) = database.execute("SELECT until FROM unmarked").fetchone()
        """No result without a mark was written after this time, in nanoseconds."""

    def names(self) -> Iterator[str]:
        return _names(self._database)

    def get(self, name: str) -> ManifestRow | None:
        query = "SELECT fingerprint, mark, replaced FROM outputs LEFT JOIN marks USING (name, fingerprint) WHERE name=?"
        row = self._database.execute(query, [os.fsencode(name)]).fetchone()
        return row and ManifestRow(*row)

    def update(self, records: dict[str, ManifestRow]) -> None:
        rows = [(os.fsencode(name), *record) for name, record in records.items()]
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO outputs VALUES (?, ?)", [row[:2] for row in rows])
            self._database.executemany("INSERT OR REPLACE INTO marks VALUES (?, ?, ?, ?)", rows)

    def forget(self, names: Iterable[str]) -> None:
        rows = [[os.fsencode(name)] for name in names]
        with self._database:
            self._database.executemany("DELETE FROM outputs WHERE name=?", rows)
            self._database.executemany("DELETE FROM marks WHERE name=?", rows)


@contextlib.contextmanager
def opened(root: str) -> Iterator[Manifest]:
    """Open and lock a folder's manifest.

    The lock lasts as long as the connection, and so never outlives the process.
    """
    os.makedirs(os.path.dirname(path := path_in(root)), exist_ok=True)
    written = os.stat(path).st_mtime_ns if os.path.exists(path) else 0
    try:
        with contextlib.closing(sqlite3.connect(path, timeout=0)) as database:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; BEGIN EXCLUSIVE; COMMIT")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) > _VERSION:
                raise ValueError(f"{path} has format {version}, and this is {_VERSION}; upgrade arraykit")
            database.executescript(
                f"{_TABLES} INSERT OR IGNORE INTO unmarked VALUES (0, {written}); PRAGMA user_version = {_VERSION}"
            )
            yield Manifest(database)
    except sqlite3.Error as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise RuntimeError(f"another prep is writing to {root}; wait for it, or use another DST") from None
        is_damaged = error.sqlite_errorcode in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        remedy = "delete it, and run again with --overwrite" if is_damaged else "check its disk's space and rights"
        raise RuntimeError(f"{path} cannot be used ({error}); {remedy}") from None
