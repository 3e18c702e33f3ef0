"""Keeping compiled code in files, from one process to the next.

Code is looked for in two folders, which have the same layout: the one that a wheel brings, and the user's cache.
"""

import contextlib
import hashlib
import logging
import math
import os
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from arraykit.user_folders import user_caches

PREBUILT = Path(__file__).parent / "prebuilt"
"""What ``arraykit.prebuild`` compiled when the wheel was built. A checkout has no such folder."""

COMPILING = "arraykit: compiling code for this machine, which takes some seconds and is kept for later runs"
_QUIET_SECONDS = 30
_last_compiled = -math.inf


def cache_root() -> Path:
    """The folder for code that is compiled on demand. For a user with no home, it is a path that cannot exist."""
    return Path(os.environ.get("NUMBA_CACHE_DIR") or Path(user_caches() or os.devnull, "numba"))


def version_of(sources: Iterable[Path], compiler: str) -> str:
    """Returns a digest that changes with ``sources``, with the compiler's version and with Python's ABI."""
    digest = hashlib.sha256(
        f"{compiler} {sys.implementation.cache_tag}{sys.abiflags} {sysconfig.get_platform()}".encode()
    )
    for source in sorted(sources):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def read(path: Path) -> bytes | None:
    """The code at ``path``, if it is there and whole."""
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    return None


def _announced(build: Callable[[], bytes]) -> bytes:
    """Calls ``build``, and first logs why the program will pause, once for each run of compilations."""
    global _last_compiled
    if time.monotonic() - _last_compiled > _QUIET_SECONDS:
        logging.getLogger("arraykit.compiler").warning(COMPILING)
    code = build()
    _last_compiled = time.monotonic()
    return code


def read_or_build(path: Path, build: Callable[[], bytes]) -> bytes:
    """The code at ``path`` if it is there and whole. Otherwise it is built, and stored there behind its digest."""
    if (code := read(path)) is not None:
        return code
    code = _announced(build)
    with contextlib.suppress(OSError):  # with nowhere to write, each process compiles for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, partial = tempfile.mkstemp(dir=path.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(hashlib.sha256(code).digest() + code)
            os.replace(partial, path)
        finally:  # or a full disk would gain a useless file at each compilation
            Path(partial).unlink(missing_ok=True)
    return code
