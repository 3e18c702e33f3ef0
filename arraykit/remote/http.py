"""Web servers, through the session of fsspec's ``HTTPFileSystem``, so that all its options hold.

Its own methods will not do: they take any failure for a missing file, and a whole file for the range that they asked.
"""

import contextlib
import errno
import html.parser
import os
import urllib.parse
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import numpy as np
from fsspec.implementations.http import HTTPFileSystem

from arraykit.files.versions import Version
from arraykit.remote import backend
from arraykit.remote.backend import Answer, Backend, Deadline, Page, RequestFailed, RequestRefused

_MOST_WASTED_BYTES = 8 << 20  # a file up to this size is still read from a server that only gives all of it
_TRANSIENT = 408, 425, 429  # and all from 500 on
_NO_TIMEOUT = aiohttp.ClientTimeout()  # the client has its own
_NO_RANGES = (
    "the server ignores Range requests, as `python -m http.server` does, so the file cannot be read in parts. Use a "
    "server that has them, or copy the file to this machine"
)


async def _session(**options: Any) -> aiohttp.ClientSession:
    """Makes a session with no limit on connections, and with buffers large enough not to pause the socket often."""
    if "connector" not in options:
        options["connector"] = aiohttp.TCPConnector(limit=0)
    options.setdefault("read_bufsize", 1 << 20)
    return aiohttp.ClientSession(**options)


class _Links(html.parser.HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.targets: list[str] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        self.targets += [value for name, value in attributes if tag == "a" and name == "href" and value]


def _is_page(response: aiohttp.ClientResponse) -> bool:
    """Whether a response is a folder's index. Its type is not enough, as some servers call any unknown file HTML."""
    return response.content_type == "text/html" and not os.path.splitext(response.url.path)[1]


def _inside(url: str, name: str) -> str:
    """Returns the URL of ``name`` under a folder. A signature stays at the end."""
    folder, mark, query = url.partition("?")
    return f"{folder.rstrip('/')}/{name}{mark}{query}"


class HttpBackend(Backend):
    shows_folders = False

    def __init__(self, options: dict[str, Any]) -> None:
        self._system = HTTPFileSystem(**{"get_client": _session} | options, asynchronous=True, skip_instance_cache=True)
        self._options = {"timeout": _NO_TIMEOUT, **self._system.kwargs, "auto_decompress": False}
        self._headers = {**self._options.pop("headers", {}), "Accept-Encoding": "identity"}
        self._quoted: dict[str, str] = {}  # for listed names that would be misread as part of a URL, their real URLs

    async def close(self) -> None:
        await (await self._system.set_session()).close()

    @contextlib.asynccontextmanager
    async def _get(self, url: str, **headers: str) -> AsyncIterator[aiohttp.ClientResponse]:
        session = await self._system.set_session()
        address = self._system.encode_url(self._quoted.get(url, url).replace("#", "%23"))
        async with session.get(address, headers=self._headers | headers, **self._options) as response:
            said = f"the server answered {response.status} {response.reason}"
            if response.status in (404, 410):
                raise FileNotFoundError
            if response.status in _TRANSIENT or response.status >= 500:
                wait = response.headers.get("Retry-After", "")
                raise RequestFailed(said, int(wait) if wait.isdecimal() else 0)
            if response.status in (401, 403):
                raise PermissionError(said)
            if response.status not in (200, 206, 416):
                raise RequestRefused(f"{said}; check the URL")
            yield response

    async def read(self, url: str, start: int, stop: int | None, deadline: Deadline) -> Answer:
        return await self._read(url, start, stop, deadline, wants_data=True)

    async def version(self, url: str, deadline: Deadline) -> Version:
        """Asks for one byte, since a signed URL allows no HEAD request, and a proxy may answer HEAD differently."""
        return (await self._read(url, 0, 1, deadline, wants_data=False)).version

    async def _read(self, url: str, start: int, stop: int | None, deadline: Deadline, wants_data: bool) -> Answer:
        nothing = np.zeros(0, np.uint8)
        async with self._get(url, Range=backend.range_header(start, stop)) as response:
            headers = response.headers
            chunks = response.content.iter_any()
            stamp = headers.get("ETag") or headers.get("Last-Modified")
            if response.status == 416:  # the file is empty, or has shrunk
                size = headers.get("Content-Range", "").rpartition("/")[2]
                return Answer(nothing, Version(int(size) if size.isdecimal() else 0, 0))
            if _is_page(response):
                raise IsADirectoryError
            if response.status == 206:
                length, total = backend.span_of(headers.get("Content-Range", ""), start, stop)
                return Answer(await backend.received(chunks, length, deadline), backend.version_from(total, stamp))
            if response.content_length is None:
                if "chunked" not in headers.get("Transfer-Encoding", ""):
                    raise RequestFailed(
                        "the server does not say how long the file is, so its end cannot be told from a cut"
                    )
                data = await self._chunked(chunks, deadline)
                return Answer(data[start:stop], backend.version_from(len(data), stamp))
            version = backend.version_from(total := response.content_length, stamp)
            if not wants_data:
                return Answer(nothing, version)
            if stop is None:
                backend.require_small(total)
            elif total - (stop - start) > _MOST_WASTED_BYTES:
                raise RequestFailed(_NO_RANGES)
            return Answer((await backend.received(chunks, total, deadline))[start:stop], version)

    async def _chunked(self, chunks: AsyncIterator[bytes], deadline: Deadline) -> np.ndarray:
        """Collects a body of no stated length. aiohttp raises an error if its last chunk is missing."""
        data = bytearray()
        async for chunk in chunks:
            if (len(data) + len(chunk)) >> 16 > len(data) >> 16:
                deadline.renew()
            data += chunk
            if len(data) > 8 * _MOST_WASTED_BYTES:
                raise RequestFailed(_NO_RANGES)
        return np.frombuffer(data, np.uint8)

    async def is_folder(self, url: str, deadline: Deadline) -> bool:
        try:
            async with self._get(_inside(url, "")) as response:
                return _is_page(response)
        except (FileNotFoundError, IsADirectoryError):
            return False

    async def page(self, url: str, token: str, deadline: Deadline) -> Page:
        """The links of an index page that lead one level down. A token is a folder within, as its link spells it."""
        try:
            async with self._get(_inside(url, token)) as response:
                if not _is_page(response):
                    raise FileNotFoundError
                text = bytes(await self._chunked(response.content.iter_any(), deadline)).decode(errors="replace")
                own = str(response.url.with_query(None)).rstrip("/") + "/"
        except FileNotFoundError:
            problem = "the server has no index page for it; name the files in a list, a table or a range such as {0..9}"
            raise backend.FileFault(errno.ENOENT, problem) from None
        files: dict[str, None] = {}
        folders: dict[str, None] = {}
        for target in _Links(text).targets:
            whole = urllib.parse.urljoin(own, target).partition("#")[0].partition("?")[0]
            link = whole[len(own) :]
            if not whole.startswith(own) or not link or link.startswith(".") or "/" in link[:-1]:
                continue
            if link.endswith("/"):
                folders[token + link] = None
                continue
            files[name := urllib.parse.unquote(token + link)] = None
            if "%" in name or "?" in name:
                self._quoted[_inside(url, name)] = _inside(url, token + link)
        return Page(files, list(folders))
