"""Finding the storage that a path is in, and the questions that readers ask about one path.

A path that starts with ``scheme://`` is in the storage that was registered for that scheme. If none was, it is remote:
see ``arraykit.remote``. Any other path is local.
"""

import contextlib
import contextvars
import errno
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import IO, Any, TypeVar

from arraykit.errors import SampleError
from arraykit.files import urls
from arraykit.files.local import LOCAL
from arraykit.files.storage import Storage
from arraykit.files.urls import prefix_of as prefix_of
from arraykit.files.versions import Version
from arraykit.kernels.cpu.spans import MAX_BYTES

_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")

T = TypeVar("T")
Reach = Callable[[str], Storage]
"""Gives the storage of a URL whose scheme was not registered."""

_storages: dict[str, Storage] = {"": LOCAL}
_fallbacks: list[Reach] = []
_reach: contextvars.ContextVar[Reach | None] = contextvars.ContextVar("reach", default=None)


def register(scheme: str, storage: Storage) -> None:
    """Makes every reader find the paths that start with ``scheme://`` in ``storage``.

    Call it before a pipeline is built. ``docs/architecture.md`` has an example.
    """
    if not _SCHEME.fullmatch(f"{scheme}://"):
        raise ValueError(f"register: scheme must be a word such as 's3', got {scheme!r}")
    _storages[f"{scheme}://"] = storage


def set_fallback(reach: Reach) -> None:
    """Says how to reach URLs outside any ``reaching`` block."""
    _fallbacks[:] = [reach]


@contextlib.contextmanager
def reaching(reach: Reach | None) -> Iterator[None]:
    """Within the block, the calling thread gets the storage of a URL from ``reach``."""
    token = _reach.set(reach)
    try:
        yield
    finally:
        _reach.reset(token)


def call_reaching(reach: Reach | None, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Calls ``function`` as if within ``reaching(reach)``."""
    token = _reach.set(reach)
    try:
        return function(*args, **kwargs)
    finally:
        _reach.reset(token)


def bound(function: Callable[..., T]) -> Callable[..., T]:
    """Wraps ``function`` so that it reaches URLs as the calling thread does now, wherever it is called later."""
    return functools.partial(call_reaching, _reach.get(), function)


def storage_of(path: str) -> Storage:
    """Returns the storage that ``path`` is in. Raises ``FileNotFoundError`` for a scheme that has none."""
    if (prefix := prefix_of(path)) in _storages:
        return _storages[prefix]
    if not _fallbacks:
        raise unsupported(prefix, path)
    return (_reach.get() or _fallbacks[0])(path)


def unsupported(prefix: str, path: str) -> FileNotFoundError:
    problem = f"{prefix} is not supported; copy the files to this machine"
    return FileNotFoundError(errno.ENOENT, problem, urls.without_secrets(path))


def absolute(path: str) -> str:
    """Returns ``path`` in a form that does not depend on the working folder, and to which names can be appended."""
    return urls.turned(path) if prefix_of(path) else os.path.join(os.getcwd(), os.path.expanduser(path))


def normalized(path: str) -> str:
    """As ``os.path.normpath``, but it keeps the two slashes of ``scheme://``."""
    prefix = prefix_of(path)
    rest = path.removeprefix(prefix)
    return prefix + os.path.normpath(rest) if rest or not prefix else prefix


def is_folder(path: str) -> bool:
    return storage_of(path).is_folder(path)


def version_of(path: str) -> Version | None:
    """Returns the file's version, or None if there is no such file."""
    try:
        return storage_of(path).version(path)
    except (OSError, ValueError):
        return None


def is_file(path: str) -> bool:
    return version_of(path) is not None


def exists(path: str) -> bool:
    return is_file(path) or is_folder(path)


def is_current(path: str, earlier: Version) -> bool:
    """Whether the file still has the content that it had at the version ``earlier``."""
    now = version_of(path)
    return now is not None and now.has_content_of(earlier)


def identity(path: str) -> tuple[str | int, ...]:
    """The path, and numbers that change with the file's content. It may raise ``OSError``."""
    return path, *storage_of(path).version(path)[:3]


def stream(path: str) -> IO[bytes]:
    """The file as a Python file object, which the caller closes. It may raise ``OSError``."""
    return storage_of(path).stream(path)


def read_file(path: str) -> bytes:
    """Returns a whole file's bytes, or raises a ``SampleError`` that says why it cannot be read."""
    try:
        file = storage_of(path).open(path)
        if file.size > MAX_BYTES:
            raise SampleError(path, f"it has {file.size:,} bytes, and the limit for an image is {MAX_BYTES:,}")
        return file.read(0, file.size)
    except (OSError, ValueError) as error:
        raise SampleError(path, f"it cannot be read ({getattr(error, 'strerror', None) or error})") from error
