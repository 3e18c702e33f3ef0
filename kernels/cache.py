"""Compiled kernels on disk.

Numba's own cache watches only the file that defines a kernel, and so runs stale code after an edit to a
function that the kernel calls. Here the folder's name is a digest of every file of this package.
"""

import contextlib
import functools
import gc
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numba
from numba.misc.appdirs import user_cache_dir


@functools.cache
def folder() -> Path:
    digest = hashlib.sha256(f"{numba.__version__} {sys.version}".encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    root = numba.config.CACHE_DIR or user_cache_dir("numba", appauthor=False)
    return Path(root, "arraykit", digest.hexdigest()[:16])


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Numba makes so many objects that looking for cycles among them takes a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def fetch(name: str, target: object, build: Callable[[], bytes]) -> bytes:
    """The code of kernel ``name`` for ``target``: from the disk if it is there and whole, else built."""
    path = folder() / f"{name}-{hashlib.sha256(repr(target).encode()).hexdigest()[:16]}"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[32:]).digest() == stored[:32]:
            return stored[32:]
    with _collector_paused():
        code = build()
    with contextlib.suppress(OSError):  # with nowhere to write, each process compiles for itself
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)
    return code


def variant_name(factory: Callable[..., object], variant: tuple[object, ...]) -> str:
    return "_".join([factory.__name__.lstrip("_"), *map(str, variant)])
