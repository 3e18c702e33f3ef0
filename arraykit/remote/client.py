"""What a reader asks of its remote files, as coroutines: versions, listings and bytes, through the disk cache."""

import asyncio
import errno
from collections.abc import Iterable

import numpy as np

from arraykit.files import urls
from arraykit.files.versions import Version
from arraykit.remote import backend, disk_cache, loop
from arraykit.remote.attempts import Attempts
from arraykit.remote.backend import Backend, Deadline
from arraykit.remote.disk_cache import BLOCK_BYTES, DiskCache
from arraykit.remote.options import StorageOptions
from arraykit.remote.zips import ZipArchive

FIRST_SEEN = Version(-1, 0)
"""As the version of a ``read``, this asks for whichever version the file had when it was first seen."""

_DEEPEST = 64  # levels of folders; a server that shows more has a link back up its tree


class Versions:
    """The version that each file had when it was first seen, until a read shows that it has changed.

    Each is packed into one integer, since a listing may have millions.
    """

    def __init__(self) -> None:
        self._packed: dict[str, int] = {}

    def get(self, url: str) -> Version | None:
        packed = self._packed.get(url)
        return None if packed is None else Version(*divmod(packed, 1 << 64))

    def set(self, url: str, version: Version) -> None:
        self._packed[url] = version.size << 64 | version.written

    def forget(self, url: str) -> None:
        self._packed.pop(url, None)


class Client:
    """Reads one reader's remote files, on one process's loop.

    It raises the errors of ``Attempts.make``. Chained URLs must have been through ``urls.turned``.
    """

    def __init__(self, options: StorageOptions, versions: Versions, cache: DiskCache | None) -> None:
        self.loop = loop.current()
        self._attempts = Attempts(options)
        self._versions = versions
        self._cache = cache
        self._zips: dict[str, ZipArchive] = {}
        self._downloads: dict[str, asyncio.Task[np.ndarray]] = {}  # of blocks, by their names in the cache

    def _zip(self, url: str) -> tuple[ZipArchive, str] | None:
        """The zip file that a URL lies in, and its path there."""
        if not url.startswith("zip://::") or not (parts := urls.archive_of(prefix := urls.prefix_of(url))):
            return None
        if parts[1] not in self._zips:
            self._zips[parts[1]] = ZipArchive(parts[1])
        return self._zips[parts[1]], url.removeprefix(prefix).strip("/")

    async def version(self, url: str) -> Version:
        if (version := self._versions.get(url)) is None:
            if inside := self._zip(url):
                return await inside[0].version(self, inside[1])
            version = await self._attempts.make(url, lambda server, url, deadline: server.version(url, deadline))
            self._versions.set(url, version)
        return version

    async def is_folder(self, url: str, if_unknown: bool) -> bool:
        """Whether ``url`` is a folder. ``if_unknown`` is the answer for a server that need not show its folders."""

        async def ask(server: Backend, url: str, deadline: Deadline) -> bool:
            return (if_unknown and not server.shows_folders) or await server.is_folder(url, deadline)

        if inside := self._zip(url):
            return await inside[0].is_folder(self, inside[1])
        return await self._attempts.make(url, ask)

    async def list(self, root: str) -> Iterable[str]:
        """As ``Storage.list``. The pages of different folders are fetched at once."""
        if inside := self._zip(root):
            return await inside[0].list(self, inside[1])
        names: dict[str, None] = {}

        async def follow(token: str) -> Iterable[str]:
            page = await self._attempts.make(root, lambda server, url, deadline: server.page(url, token, deadline))
            for name, version in page.files.items():
                if name.count("/") > _DEEPEST:
                    raise OSError(errno.ELOOP, "Its folders have no end", f"{root}/{name:.100}")
                names[name] = None
                if version:
                    self._versions.set(f"{root.rstrip('/')}/{name}", version)
            return page.later

        tokens = [""]
        while tokens:
            tokens = [token for later in await loop.all_of(list(map(follow, tokens))) for token in later]
        return names

    async def read(self, url: str, start: int, stop: int | None, version: Version | None) -> np.ndarray:
        """Returns the bytes from ``start`` to ``stop``, or with no ``stop`` the whole file.

        Raises ``OSError`` if the file has another version than ``version``.
        """
        if inside := self._zip(url):
            return await inside[0].read(self, inside[1], start, stop)
        if version == FIRST_SEEN:
            version = await self.version(url)
        if self._cache and (version := version or await self.version(url)).written:
            if stop is None:
                backend.require_small(version.size)
            return await self._cached(self._cache, url, start, version.size if stop is None else stop, version)
        return await self._download(url, start, stop, version)

    async def _download(self, url: str, start: int, stop: int | None, version: Version | None) -> np.ndarray:
        try:
            data, found = await self._attempts.make(
                url, lambda server, url, deadline: server.read(url, start, stop, deadline)
            )
        except FileNotFoundError:
            self._versions.forget(url)
            raise
        if version and found != version:
            self._versions.set(url, found)
            raise OSError(errno.ESTALE, "it was changed while it was read", urls.without_secrets(url))
        return data

    async def _cached(self, cache: DiskCache, url: str, start: int, stop: int, version: Version) -> np.ndarray:
        stop = max(min(stop, version.size), start)
        out = backend.new_buffer(stop - start)

        async def fill(name: str, first: int, last: int, offset: int, part: np.ndarray) -> None:
            if cache.is_full:  # so the rest of the block would be wasted
                part[:] = await self._download(url, first + offset, first + offset + len(part), version)
                return
            if name not in self._downloads:
                self._downloads[name] = task = self.loop.spawn(self._store(cache, name, url, first, last, version))
                task.add_done_callback(lambda task: (self._downloads.pop(name), task.cancelled() or task.exception()))
            part[:] = (await asyncio.shield(self._downloads[name]))[offset : offset + len(part)]

        misses = []
        for first in range(start - start % BLOCK_BYTES, stop if stop > start else 0, BLOCK_BYTES):
            name = disk_cache.name_of(url, version, first // BLOCK_BYTES)
            last = min(first + BLOCK_BYTES, version.size)
            offset = max(start - first, 0)
            part = out[max(first - start, 0) : last - start]
            if not cache.read_into(name, last - first, offset, part):
                misses.append(fill(name, first, last, offset, part))
        if misses:
            await loop.all_of(misses)
        return out

    async def _store(
        self, cache: DiskCache, name: str, url: str, start: int, stop: int, version: Version
    ) -> np.ndarray:
        data = await self._download(url, start, stop, version)
        await loop.in_thread(cache.put, name, data.data)
        return data
