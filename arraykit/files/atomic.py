"""Writing a file whole, or not at all."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO


@contextlib.contextmanager
def replacing(filename: Any) -> Iterator[BinaryIO]:
    """Yields a new binary file, which replaces ``filename`` if the block succeeds, and keeps its permissions.

    The file and its folder are synced, so a power cut leaves the old file or, once the block has ended, the new one. A
    pipe or a device is written to as it is. An ``OSError`` names ``filename``, and not the temporary file.
    """
    name = os.fsdecode(filename)
    is_special = os.path.exists(name) and not os.path.isfile(name)
    try:
        with open(name, "wb") if is_special else _renamed_to(Path(os.path.realpath(name))) as file:
            yield file
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, name) from None


@contextlib.contextmanager
def _renamed_to(path: Path) -> Iterator[BinaryIO]:
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # some file systems cannot sync a folder, and the file is in place by now
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
