"""Checks on a file that a command is to write, made before the work that it would waste."""

import os
from collections.abc import Sequence


def check_writable(flag: str, path: str) -> None:
    """Refuse a path in a missing or read-only folder, or one of a device or a pipe, which writing would replace."""
    if path.endswith("/") or (os.path.exists(path) and not os.path.isfile(path)):
        raise ValueError(f"{flag} {path} is not a regular file; give a file's name")
    if not os.access(folder := os.path.dirname(os.path.realpath(path)), os.W_OK | os.X_OK):
        raise ValueError(f"{flag} {path}: the folder {folder} is missing or read-only; give a path in another")


def protect(source: str, path: str, role: str) -> None:
    """Refuse to write to ``path`` if it is the input file ``source``. ``role`` names the path in the error."""
    if os.path.exists(source) and os.path.exists(path) and os.path.samefile(source, path):
        raise ValueError(f"{role} {path} would overwrite the input {source}; write somewhere else")


def picture_format(path: str, formats: Sequence[str]) -> str:
    """Check ``--output``, and return its extension, which must be one of ``formats``."""
    check_writable("--output", path)
    if (extension := os.path.splitext(path)[1][1:].lower()) not in formats:
        raise ValueError(f"--output must end in one of {', '.join(f'.{each}' for each in formats)}, got {path}")
    return extension
