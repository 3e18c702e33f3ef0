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
    """A request cannot succeed as it is, as with a wrong key. Its text ends with the remedy."""


class Answer(NamedTuple):
    data: np.ndarray
    """Bytes. They are fewer than were asked for only where the file ends."""
    version: Version
    """Of the file that they came from."""


class Page(NamedTuple):
    """A part of a folder's listing."""

    files: Mapping[str, Version | None]
    """By their names, relative to the folder. A version is given only if it is the one that ``read`` gives."""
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
        """Allows that many whole time-outs from now on, which is at least one."""
        self._due = self._loop.time() + times * self._seconds

    def _check(self) -> None:
        if self._due > self._timer.when():
            self._timer = self._loop.call_at(self._due, self._check)
        else:
            self._timeout.reschedule(self._due)

    def end(self) -> None:
        self._timer.cancel()


class Backend(abc.ABC):
    """Each method is one attempt, which the client times and repeats. It gets URLs with their secrets.

    A file that is not there is a ``FileNotFoundError``, and a folder in its place an ``IsADirectoryError``.
    """

    shows_folders = True
    """Whether every folder that has files can be recognised."""
    width: int | None = None
    """How many requests it can have under way, if that is limited."""

    @abc.abstractmethod
    async def version(self, url: str, deadline: Deadline) -> Version: ...

    @abc.abstractmethod
    async def read(self, url: str, start: int, stop: int | None, deadline: Deadline) -> Answer:
        """At least one byte is asked for. With no ``stop`` it is the whole file, which passes ``require_small``."""

    @abc.abstractmethod
    async def is_folder(self, url: str, deadline: Deadline) -> bool: ...

    @abc.abstractmethod
    async def page(self, url: str, token: str, deadline: Deadline) -> Page:
        """A page of the files under a folder, to any depth. The first has an empty ``token``."""


class FileFault(OSError):
    """What is wrong with the file itself, so that no other attempt would help."""


def require_small(size: int) -> None:
    if size > MAX_BYTES:
        raise FileFault(errno.EFBIG, "File too large")


def version_from(size: int, stamp: Any) -> Version:
    """``stamp`` is whatever a server says of the content, such as an ETag. Without one, ``written`` is 0."""
    digest = hashlib.blake2b(str(stamp).encode(errors="replace"), digest_size=8).digest()
    return Version(size, int.from_bytes(digest) >> 1 if stamp else 0)


def new_buffer(nbytes: int) -> np.ndarray:
    """From the pool, whose memory has been touched before."""
    return outputs.empty((nbytes,), np.uint8, "cpu")


async def received(chunks: AsyncIterator[bytes], nbytes: int, deadline: Deadline) -> np.ndarray:
    """A body that must have exactly that many bytes."""
    buffer, at, renewed = new_buffer(nbytes), 0, 0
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
    """From a ``Content-Range`` header, the length of the body and the size of the file. It must be what was asked."""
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
