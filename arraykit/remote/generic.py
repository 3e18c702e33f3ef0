"""Any file system of fsspec's, such as ``gs://``, ``hf://`` or ``sftp://``, through its blocking methods."""

import posixpath
from collections.abc import Callable
from typing import Any, TypeVar

import fsspec
import numpy as np

from arraykit.files import urls
from arraykit.files.local import LITTER
from arraykit.files.versions import Version
from arraykit.remote import backend
from arraykit.remote.backend import Answer, Backend, Deadline, Page, RequestFailed
from arraykit.remote.loop import in_thread
from arraykit.remote.options import copied

T = TypeVar("T")

# What file systems call the fields that change with a file's content.
_STAMPS = "etag", "ETag", "generation", "blob_id", "sha", "CRC", "mtime", "modify", "last_modified", "updated"
_BYTES_A_TIMEOUT = 4 << 20  # a blocking call shows no progress, so it gets more time for more bytes
_LISTING_TIMEOUTS = 20
_CONNECTIONS = 8  # to a server whose file system may not be shared by threads


class GenericBackend(Backend):
    def __init__(self, prefix: str, options: dict[str, Any]) -> None:
        """``prefix`` names the file system, with any password in the first of its URLs."""
        self._options = options
        self._archive = urls.archive_of(prefix)
        self._prefix = prefix
        outermost = fsspec.get_filesystem_class(prefix.partition(":")[0])
        self._is_shared = outermost.async_impl
        self.width = None if self._is_shared else _CONNECTIONS
        self._idle: dict[str, list[Any]] = {}  # file systems that no thread is using, by their server

    def _on_system(self, url: str, work: Callable[[Any, str], T]) -> T:
        """Calls ``work(file system, its own path for the URL)``."""
        if self._archive:
            prefix = urls.prefix_of(url)
            scheme, archive = urls.archive_of(prefix) or self._archive
            url = f"{scheme}://{url.removeprefix(prefix)}"
            whole, server = f"{url}::{archive}", ""
        else:
            whole, server = url, url.partition("://")[2].partition("/")[0]
        idle = self._idle.setdefault(server, [])
        try:
            system = idle.pop()
        except IndexError:
            own = {} if self._is_shared else {"skip_instance_cache": True}
            system = fsspec.url_to_fs(whole, **copied(self._options) | own)[0]
        try:
            system.invalidate_cache()
            result = work(system, system._strip_protocol(url[url.rfind("::", 0, url.find("://")) + 1 :].lstrip(":")))
        except (FileNotFoundError, IsADirectoryError):
            idle.append(system)
            raise
        idle.append(system)  # after any other error its connection may be broken
        return result

    @staticmethod
    def _version(system: Any, path: str) -> Version:
        info = system.info(path)
        if info["type"] == "directory":
            raise IsADirectoryError
        stamp = [str(info[name]) for name in _STAMPS if info.get(name)] or info.get("created")
        return backend.version_from(info["size"], stamp)

    async def version(self, url: str, deadline: Deadline) -> Version:
        return await in_thread(self._on_system, url, self._version)

    async def read(self, url: str, start: int, stop: int | None, deadline: Deadline) -> Answer:
        """The version is asked for after the bytes, so that bytes of a newer file never pass for the older one's."""
        if stop is None:
            backend.require_small(size := (await self.version(url, deadline)).size)
        deadline.renew(1 + (size if stop is None else stop - start) / _BYTES_A_TIMEOUT)

        def read(system: Any, path: str) -> Answer:
            data = system.cat_file(path) if stop is None else system.cat_file(path, start=start, end=stop)
            return Answer(np.frombuffer(data, np.uint8), self._version(system, path))

        data, version = await in_thread(self._on_system, url, read)
        if len(data) != (due := max((version.size if stop is None else min(stop, version.size)) - start, 0)):
            raise RequestFailed(f"its answer had {len(data):,} bytes where {due:,} were due")
        return Answer(data, version)

    async def is_folder(self, url: str, deadline: Deadline) -> bool:
        """Uses ``info``, since fsspec's ``isdir`` would answer False when the server fails."""
        try:
            return await in_thread(self._on_system, url, lambda system, path: system.info(path)["type"] == "directory")
        except FileNotFoundError:
            return False

    async def page(self, url: str, token: str, deadline: Deadline) -> Page:
        """One folder's entries. A token is a folder within, with a slash at its end."""

        def entries(system: Any, path: str) -> list[tuple[str, bool]]:
            found = ((each["name"].rstrip("/"), each["type"] == "directory") for each in system.ls(path, detail=True))
            return [(posixpath.basename(name), is_folder) for name, is_folder in found if name != path.rstrip("/")]

        deadline.renew(_LISTING_TIMEOUTS)
        found = await in_thread(self._on_system, posixpath.join(url, token), entries)
        kept = [(name, is_folder) for name, is_folder in found if not name.startswith(".") and name not in LITTER]
        folders = [f"{token}{name}/" for name, is_folder in kept if is_folder]
        return Page(dict.fromkeys([*folders, *(token + name for name, is_folder in kept if not is_folder)]), folders)
