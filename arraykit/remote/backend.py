"""The contract of a backend, which makes single requests to one kind of server, and what all backends share."""

import abc
import asyncio
import errno
import hashlib
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.files.versions import Version
from arraykit.kernels.cpu.spans import MAX_BYTES
from arraykit.memory import outputs

_PROGRESS_BYTES = 1 << 16  # a body must bring this much within each time-out, so that a trickle is a stall too


class RequestFailed(Exception):
    """A request went wrong, and another attempt may succeed. Any unknown error of a library counts as one too."""

    def __init__(self, problem: str, wait: float = 0) -> None:
        """``wait`` is the seconds for which the server has asked to be left alone."""
        super().__init__(problem)
        self.wait = wait


class RequestRefused(Exception):
    """A request cannot succeed as it is, as with a wrong key. The message ends with the remedy."""


class Answer(NamedTuple):
    """The result of ``Backend.read``."""

    data: np.ndarray
    """The bytes, as uint8. They are fewer than were asked for only where the file ends."""
    version: Version
    """The version of the file that the bytes came from."""


class Page(NamedTuple):
    """A part of a folder's listing."""

    files: Mapping[str, Version | None]
    """The files' versions by their names, relative to the folder. A version is None unless ``read`` gives the same."""
    later: Sequence[str]
    """The tokens of the pages that follow from this one."""


class Deadline:
    """The time by which a request must next make progress. Moving it on is cheap, since its timer follows lazily."""

    def __init__(self, timeout: asyncio.Timeout, seconds: float) -> None:
        """``timeout`` has been entered, with no time of its own. Call ``end`` before it is left."""
        self._timeout = timeout
        self._seconds = seconds
        self._loop = asyncio.get_running_loop()
        self.renew()
        self._timer = self._loop.call_at(self._due, self._check)

    def renew(self, times: float = 1) -> None:
        """Moves the deadline to ``times`` time-outs from now. ``times`` must be at least 1."""
        self._due = self._loop.time() + times * self._seconds

    def _check(self) -> None:
        if self._due > self._timer.when():
            self._timer = self._loop.call_at(self._due, self._check)
        else:
            self._timeout.reschedule(self._due)

    def end(self) -> None:
        self._timer.cancel()


class Backend(abc.ABC):
    """Makes single requests to one kind of server. ``schemes.backend_for`` picks one for each URL.

    ``Attempts`` calls the methods on the loop's thread, with URLs that have their secrets, and times and repeats them.
    So each method is one attempt. It raises ``FileNotFoundError`` for a missing file, ``IsADirectoryError`` for a
    folder in a file's place, ``RequestRefused`` if no other attempt can succeed, and ``RequestFailed`` if one may.
    While a long request makes progress, the method renews its ``deadline``.
    """

    shows_folders = True
    """Whether every folder that has files can be recognised."""
    width: int | None = None
    """How many requests the backend can have under way, if that is limited."""

    @abc.abstractmethod
    async def version(self, url: str, deadline: Deadline) -> Version:
        """Returns the file's version, which must equal the one that ``read`` gives for the same content."""

    @abc.abstractmethod
    async def read(self, url: str, start: int, stop: int | None, deadline: Deadline) -> Answer:
        """Returns the bytes from ``start`` to ``stop``, which are at least one.

        With no ``stop``, it returns the whole file, whose size must first pass ``require_small``.
        """

    @abc.abstractmethod
    async def is_folder(self, url: str, deadline: Deadline) -> bool:
        """Whether ``url`` is a folder. A failure of the server must raise an error, and not give False."""

    @abc.abstractmethod
    async def page(self, url: str, token: str, deadline: Deadline) -> Page:
        """Returns a page of the files under a folder, to any depth. The first page has an empty ``token``."""


class FileFault(OSError):
    """What is wrong with the file itself, so that no other attempt would help."""


def require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise FileFault(errno.EFBIG, "File too large")


def version_from(size: int, stamp: Any) -> Version:
    """Makes a version of a size and a server's ``stamp``, such as an ETag. Without a stamp, ``written`` is 0."""
    digest = hashlib.blake2b(str(stamp).encode(errors="replace"), digest_size=8).digest()
    return Version(size, int.from_bytes(digest) >> 1 if stamp else 0)


def new_buffer(nbytes: int) -> np.ndarray:
    """Allocates bytes from the pool, whose memory has been touched before and so takes no page faults."""
    return outputs.empty((nbytes,), np.uint8, "cpu")


async def received(chunks: AsyncIterator[bytes], nbytes: int, deadline: Deadline) -> np.ndarray:
    """Collects a response's body, which must have exactly ``nbytes``."""
    buffer = new_buffer(nbytes)
    at = 0
    renewed = 0
    view = buffer.data
    async for chunk in chunks:
        if at + len(chunk) > nbytes:
            raise RequestFailed(f"the server sent more than the {nbytes:,} bytes that it had announced")
        view[at : at + len(chunk)] = chunk
        at += len(chunk)
        if nbytes > at >= renewed + _PROGRESS_BYTES:
            deadline.renew()
            renewed = at
    if at < nbytes:
        raise RequestFailed(f"its answer was cut off after {at:,} of {nbytes:,} bytes")
    return buffer


def span_of(content_range: str, start: int, stop: int | None) -> tuple[int, int]:
    """Returns the body's length and the file's size in a ``Content-Range``, which must be the range asked for."""
    try:
        span, size = content_range.removeprefix("bytes ").split("/")
        first, last, total = *map(int, span.split("-")), int(size)
    except ValueError:
        raise RequestFailed(
            f"the server's Content-Range, {content_range[:80]!r}, does not give the file's size"
        ) from None
    if stop is None:
        require_small(total)
    if (first, last + 1) != (start, total if stop is None else min(stop, total)):
        raise RequestFailed(f"the server sent {content_range[:80]!r}, which is not the range that was asked for")
    return last + 1 - first, total


def range_header(start: int, stop: int | None) -> str:
    return f"bytes={start}-{'' if stop is None else stop - 1}"
