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
    """A new file, which takes the place of ``filename`` and its permissions if the block succeeds.

    An ``OSError`` names ``filename``.
    """
    path = Path(os.path.realpath(os.fsdecode(filename)))
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fsdecode(filename)) from None
    finally:
        partial.unlink(missing_ok=True)
