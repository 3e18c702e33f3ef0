"""Making one request until it succeeds: the limit on connections, time-outs, pauses, and the wording of errors."""

import asyncio
import errno
import os
import random
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any, TypeVar

from arraykit.errors import StorageError
from arraykit.files import urls
from arraykit.remote import loop, schemes
from arraykit.remote.backend import Backend, Deadline, FileFault, RequestFailed, RequestRefused
from arraykit.remote.options import StorageOptions

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_NO_SECRETS = "endpoint_url", "region_name", "host", "project", "fo", "target_protocol", "cache_storage"
_OF_THE_FILE = {FileNotFoundError: errno.ENOENT, IsADirectoryError: errno.EISDIR, NotADirectoryError: errno.ENOTDIR}

_jitter = random.Random()  # not the global generator, which users seed


def _texts(value: Any) -> Iterator[str]:
    """All texts in some options that might be secret, and each word of those, as the token after "Bearer"."""
    if isinstance(value, str):
        yield from (text for text in (value, repr(value)[1:-1], *value.split()) if len(text) > 3)
    elif isinstance(value, Mapping):
        yield from _texts([each for name, each in value.items() if name not in _NO_SECRETS])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)


class Attempts:
    """Makes one reader's requests, and repeats those that fail. Only the loop's thread uses it."""

    def __init__(self, options: StorageOptions) -> None:
        self._options = options
        self._backends: dict[str, tuple[Backend, asyncio.Semaphore]] = {}

    def _backend(self, url: str) -> tuple[Backend, asyncio.Semaphore]:
        if (prefix := urls.prefix_of(url)) not in self._backends:
            made = schemes.backend_for(prefix, self._options)
            most = self._options.connections
            self._backends[prefix] = made, asyncio.Semaphore(min(made.width or most, most))
        return self._backends[prefix]

    def _worded(self, error: Exception) -> str:
        """Returns an error's text without secrets, since a library may repeat its arguments in an error."""
        if isinstance(error, TimeoutError):
            return f"the server did not answer for {self._options.timeout:g} s"
        text = (
            str(error)
            if isinstance(error, RequestFailed | RequestRefused | PermissionError)
            else f"{type(error).__name__}: {error}"
        )
        for secret in sorted(_texts(self._options.for_fsspec), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text[:500]

    async def make(self, url: str, request: Callable[[Backend, str, Deadline], Awaitable[T]]) -> T:
        """The result of ``request(backend, URL with its secrets, deadline)``.

        Raises ``OSError`` for what is wrong with the file itself, and ``StorageError`` for all else.
        """
        options = self._options
        whole = urls.with_secrets(url, options.signed)
        attempt = 0
        while not loop.current().is_closed:
            attempt += 1
            final: Exception | None = None
            try:
                backend, connections = self._backend(url)
                async with connections, asyncio.timeout(None) as timeout:
                    deadline = Deadline(timeout, options.timeout)
                    try:
                        return await request(backend, whole, deadline)
                    finally:
                        deadline.end()
            except MemoryError:
                raise
            except FileFault as error:
                final = OSError(error.errno, error.strerror, urls.without_secrets(url))
            except tuple(_OF_THE_FILE) as error:
                number = next(number for kind, number in _OF_THE_FILE.items() if isinstance(error, kind))
                final = OSError(number, os.strerror(number), urls.without_secrets(url))
            except PermissionError as error:
                final = StorageError(
                    url, f"access is denied ({self._worded(error)}); check the URL and storage_options"
                )
            except RequestRefused as error:
                final = StorageError(url, self._worded(error))
            except TypeError as error:
                final = StorageError(
                    url, f"the file system refuses a request ({self._worded(error)}); check storage_options"
                )
            except Exception as error:
                problem = self._worded(error)
                asked = getattr(error, "wait", 0) if isinstance(error, RequestFailed) else 0
            if final is None and attempt > options.retries:
                times = "once" if attempt == 1 else f"{attempt} times"
                remedy = 'check the server, or raise "retries" or "timeout" in storage_options'
                final = StorageError(url, f"it failed {times}, because {problem}; {remedy}")
            if final is not None:
                raise final
            pause = _FIRST_PAUSE * 2 ** min(attempt - 1, 10) * _jitter.uniform(0.5, 1)
            await asyncio.sleep(min(max(pause, asked), _LONGEST_PAUSE))
        raise StorageError(url, "the process is ending")
