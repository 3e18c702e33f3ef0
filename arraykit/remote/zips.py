"""The members of a zip file, which may itself be remote.

fsspec's ``ZipFileSystem`` reads through one file object, a member at a time. Here ``zipfile`` reads the directory and
unpacks the members, but each member is one request to the archive's own server, so many can be under way.
"""

import asyncio
import bisect
import errno
import io
import os
import struct
import zipfile
from collections.abc import Iterable
from typing import IO, Any, NamedTuple, Protocol

import numpy as np

from arraykit.errors import StorageError
from arraykit.files import urls
from arraykit.files.storage import stream_of
from arraykit.files.versions import Version
from arraykit.remote import backend, loop

_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the member's name and extra field
_KEPT_BYTES = 1 << 28  # the limit on members that are kept unpacked, after a part of each was read


class _Client(Protocol):
    loop: loop.Loop

    async def version(self, url: str) -> Version: ...
    async def read(self, url: str, start: int, stop: int | None, version: Version | None) -> np.ndarray: ...


class _Directory(NamedTuple):
    version: Version
    members: dict[str, zipfile.ZipInfo]
    names: list[str]
    """The members' names, sorted."""
    starts: list[int]
    """The offsets of all members, sorted, and then that of the directory."""


class _Blocking:
    """The archive as a ``File``, for a thread other than the loop's."""

    def __init__(self, client: _Client, url: str, version: Version) -> None:
        self._client = client
        self._url = url
        self._version = version
        self.size = version.size

    def read(self, offset: int, nbytes: int) -> bytes:
        if (stop := min(offset + nbytes, self.size)) <= offset:
            return b""
        return self._client.loop.run(self._client.read(self._url, offset, stop, self._version)).tobytes()


def _directory_of(file: IO[bytes], url: str, version: Version) -> _Directory:
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise StorageError(url, f"it is no zip file, or is cut off ({error}); check the URL") from None
    with archive:
        members = {each.filename.removeprefix("./"): each for each in archive.infolist()}
        starts = sorted(each.header_offset for each in archive.infolist())
        return _Directory(version, members, sorted(members), [*starts, archive.start_dir])


def _unpacked(stored: np.ndarray, member: zipfile.ZipInfo) -> np.ndarray:
    """Unpacks a member, whose ``stored`` bytes start with its local header. zipfile checks the CRC."""
    try:
        file: Any = io.BytesIO(stored[_LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack_from(stored.data)) :].data)
        return np.frombuffer(zipfile.ZipExtFile(file, "r", member).read(), np.uint8)
    except MemoryError:
        raise
    except Exception as error:
        problem = "it is encrypted" if member.flag_bits & 1 else f"it cannot be unpacked: {error}"
        raise OSError(errno.EIO, problem, member.filename) from None


class ZipArchive:
    """One zip file, with the methods of ``Client`` for a path within it. Only the loop's thread uses it."""

    def __init__(self, url: str) -> None:
        self._url = urls.turned(url) if urls.prefix_of(url) else f"file://{os.path.abspath(os.path.expanduser(url))}"
        self._directory: _Directory | None = None
        self._opening = asyncio.Lock()
        self._offsets: dict[str, int] = {}  # of the content of members that are not compressed
        self._kept: dict[str, np.ndarray] = {}  # the latest last

    async def _opened(self, client: _Client) -> _Directory:
        async with self._opening:
            if self._directory is None:
                version = await client.version(self._url)
                file = stream_of(_Blocking(client, self._url, version), self._url)
                self._directory = await loop.in_thread(_directory_of, file, self._url, version)
            return self._directory

    async def _member(self, client: _Client, path: str) -> tuple[_Directory, zipfile.ZipInfo]:
        if path not in (directory := await self._opened(client)).members:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), f"{path} in {self._url}")
        return directory, directory.members[path]

    async def version(self, client: _Client, path: str) -> Version:
        _, member = await self._member(client, path)
        return backend.version_from(member.file_size, (member.CRC, await client.version(self._url)))

    async def list(self, client: _Client, path: str) -> Iterable[str]:
        names = (await self._opened(client)).names
        folder = f"{path}/" if path else ""
        inside = names[bisect.bisect_right(names, folder) : bisect.bisect_left(names, f"{path}0") if path else None]
        return [name[len(folder) :] for name in inside]

    async def is_folder(self, client: _Client, path: str) -> bool:
        return bool(await self.list(client, path)) or not path

    async def read(self, client: _Client, path: str, start: int, stop: int | None) -> np.ndarray:
        directory, member = await self._member(client, path)
        at = member.header_offset
        is_plain = member.compress_type == zipfile.ZIP_STORED and not member.flag_bits & 1
        is_part = stop is not None and (start > 0 or stop < member.file_size)
        if stop is not None and is_part and is_plain:
            if path not in self._offsets:
                header = await client.read(self._url, at, at + _LOCAL_HEADER.size, directory.version)
                self._offsets[path] = at + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header.data))
            at = self._offsets[path]
            return await client.read(self._url, at + start, at + min(stop, member.file_size), directory.version)
        if (data := self._kept.get(path)) is None:
            if member.file_size > backend.MAX_BYTES:
                raise OSError(errno.EFBIG, "it is too large to be unpacked in memory; unpack the zip file", path)
            end = directory.starts[min(bisect.bisect_right(directory.starts, at), len(directory.starts) - 1)]
            stored = await client.read(self._url, at, max(end, at + 1), directory.version)
            data = _unpacked(stored, member) if is_plain else await loop.in_thread(_unpacked, stored, member)
            if is_part:
                self._kept[path] = data
                while len(self._kept) > 1 and sum(map(len, self._kept.values())) > _KEPT_BYTES:
                    del self._kept[next(iter(self._kept))]
        return data[start:stop]
