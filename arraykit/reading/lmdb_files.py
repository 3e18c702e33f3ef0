"""Finding the records of LMDB databases.

The ``lmdb`` package lists where each value lies, and batches then read those bytes as they read any archive's. The
package runs in a process of its own, because LMDB maps its file into memory: a file that is damaged or cut off kills
the process that touches it. LMDB also forbids opening a database twice in a process, or using it after a fork.
"""

import array
import contextlib
import io
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import listing, paths
from arraykit.files.local import LOCAL
from arraykit.formats.libraries import optional_library
from arraykit.reading import lmdb_scan
from arraykit.reading.archives import Archive, Archives, RecordReader
from arraykit.reading.records import RecordPlaces, RecordSet
from arraykit.reading.remembering import remembered

_DATA_FILE = "data.mdb"
_MAGIC = (0xBEEFC0DE).to_bytes(4, sys.byteorder)
_MAGIC_WITHIN = 32  # bytes of the start
_CRASHES = signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE
_COPIED_AT_ONCE = 8 << 20

_has_extension = listing.matcher(["*.mdb", "*.lmdb"])


def _is_database(path: str) -> bool:
    return bool(_has_extension(path)) and os.path.basename(path) != "lock.mdb"


@contextlib.contextmanager
def _on_this_machine(path: str) -> Iterator[str]:
    """The path itself, or that of a temporary copy of a remote file."""
    if paths.storage_of(path) is LOCAL:
        yield path
        return
    with tempfile.NamedTemporaryFile(suffix=".mdb") as copy, paths.stream(path) as remote:
        shutil.copyfileobj(remote, copy, _COPIED_AT_ONCE)
        copy.flush()
        yield copy.name


def _scan(archive: Archive, packages: str) -> list[str | SampleError]:
    """What ``lmdb_scan`` prints, and then an error if the file is damaged. ``packages`` is the folder that has lmdb."""
    if _MAGIC not in archive.read(0, _MAGIC_WITHIN):
        return ["", archive.unrecognised("valid LMDB")]
    with _on_this_machine(archive.path) as path:
        child = subprocess.run(
            [sys.executable, "-P", "-S", lmdb_scan.__file__, path], env=os.environ | {"PYTHONPATH": packages},
            stdin=subprocess.DEVNULL, capture_output=True,
        )  # fmt: skip
    lines = child.stdout[: child.stdout.rfind(b"\n") + 1].decode()
    if not child.returncode:
        return [lines]
    complaint = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    kind, _, cause = complaint.partition(": ")
    if -child.returncode in _CRASHES:
        cause = "a page is missing, or makes no sense"
    elif kind != "ValueError" and not (kind.startswith("lmdb.") and kind != "lmdb.MemoryError"):
        raise OSError(f"{printable(archive.path)} could not be listed: {complaint or f'status {child.returncode}'}")
    count, cause = lines.count("\n"), cause.removeprefix(f"{path}: ")
    return [lines, SampleError(archive.path, f"it is cut off or damaged after {count:,} records ({cause})")]


def _places(archive: Archive, packages: str) -> RecordPlaces:
    # The package reads every value as it lists the keys, so the list is worth keeping for a local file too.
    lines, *faults = remembered(archive, "lmdb", lambda: _scan(archive, packages), str, reads_all=True)
    spans, keys, key_ends = array.array("q"), bytearray(), array.array("q", [0])
    for line in io.BytesIO(lines.encode()):
        offset, size, key = line.split(b" ", 2)
        spans.extend((int(offset), int(size)))
        keys += key[:-1]
        key_ends.append(len(keys))
    offsets, sizes = np.array(spans, np.int64).reshape(-1, 2).T
    return RecordPlaces(
        offsets, sizes, faults, key_of=lambda place: keys[key_ends[place] : key_ends[place + 1]].decode()
    )


def open_databases(reader: RecordReader) -> RecordSet:
    """The values of all of a reader's databases, each in the order of its keys. Nothing is written beside them."""
    package = optional_library("lmdb", "lmdb", reader.name)
    packages = os.path.dirname(os.path.dirname(package.__file__))
    if reader.files:  # a list may name the folders of databases
        root = paths.absolute(reader.file_root)
        folders = {each for each in reader.files if paths.is_folder(os.path.join(root, each))}
        files = [os.path.join(each, _DATA_FILE) if each in folders else each for each in reader.files]
        reader = reader.replaced(files=files)
    archives = Archives(*reader.found(_is_database, "LMDB databases"))
    return RecordSet(archives, list(archives.each(lambda number: _places(archives.open(number), packages))))
