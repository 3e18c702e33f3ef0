"""Compiled kernels on disk.

Numba's own cache watches only the file that defines a kernel, and so runs stale code after an edit to a
function that the kernel calls. Here the folder's name is a digest of every file of this package.
"""

import contextlib
import functools
import gc
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

import llvmlite
import numba

from arraykit.stored_code import PREBUILT, cache_root, read, read_or_build, version_of


@functools.cache
def _subfolder() -> Path:
    sources = Path(__file__).parent.rglob("*.py")
    return Path("arraykit", version_of(sources, f"{numba.__version__} {llvmlite.__version__}"))


def folder() -> Path:
    """Where kernels that are compiled on demand are kept."""
    return cache_root() / _subfolder()


def _file_name(name: str, target: object) -> str:
    return f"{name}-{hashlib.sha256(repr(target).encode()).hexdigest()[:16]}"


def prebuilt(name: str, target: object) -> bytes | None:
    """The code of kernel ``name`` for ``target``, if the wheel brought it."""
    return read(PREBUILT / _subfolder() / _file_name(name, target))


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
    return read_or_build(folder() / _file_name(name, target), _collector_paused()(build))


def variant_name(factory: Callable[..., object], variant: tuple[object, ...]) -> str:
    return "_".join([factory.__name__.lstrip("_"), *map(str, variant)])
