"""The base of caches in standard formats, whose files end with a seal: a line with the key and a checksum.

The formats' own readers ignore the seal. It tells the cache's files from others with the same ending, holds keys that
no file name could, and shows damage that the format would not.
"""

import abc
import io
import os
import re
import zlib
from collections.abc import Hashable
from pathlib import Path
from typing import Any, BinaryIO

from arraykit.cache.file_cache import FileCache
from arraykit.cache.keys import decode_key, encode_key

_MARK = b"\narraykit.cache 1 "
_TAIL = re.compile(rb" ([0-9a-f]{8}) ([0-9a-f]{8})\n")  # the key's length, and the CRC-32 of all before the mark
_TAIL_SIZE = 19


def _read_seal(file: BinaryIO) -> tuple[str, int, int] | None:
    """The key, the content's size and its checksum; or None if the file does not end with a seal."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - _TAIL_SIZE, 0))
    if not (tail := _TAIL.fullmatch(file.read())):
        return None
    key_size = int(tail[1], 16)
    if (start := size - _TAIL_SIZE - key_size - len(_MARK)) < 0:
        return None
    file.seek(start)
    if file.read(len(_MARK)) != _MARK:
        return None
    return file.read(key_size).decode(), start, int(tail[2], 16)


class SealedCache(FileCache):
    """A cache whose files are sealed. A subclass sets ``FILE_ENDING``, and implements ``_save`` and ``_parse``.

    A file with no seal, which another program put at a key's path, loads; but it is not listed or cleared.
    """

    @abc.abstractmethod
    def _save(self, file: BinaryIO, obj: Any) -> None:
        """Write ``obj`` to ``file`` in the cache's format, without the seal."""

    @abc.abstractmethod
    def _parse(self, content: bytes) -> Any:
        """Return the value in a file's bytes, which have no seal. This must run no code from the file."""

    def put_file(self, filepath: str, obj: Any) -> None:
        content = io.BytesIO()  # libraries report a full disk in their own ways, or not at all
        self._save(content, obj)
        Path(filepath).write_bytes(content.getbuffer())

    def load_file(self, filepath: str) -> Any:
        content = Path(filepath).read_bytes()
        if seal := _read_seal(io.BytesIO(content)):
            content = content[: seal[1]]
            if zlib.crc32(content) != seal[2]:
                raise ValueError("its checksum is wrong")
        elif _MARK in content:
            raise ValueError("its seal is broken")
        try:
            return self._parse(content)
        except Exception as error:  # what a parser raises for bad bytes is open-ended
            raise ValueError(f"it is not a {self.FILE_ENDING} file that can be loaded safely ({error!r})") from error

    def _write(self, name: str, descriptor: Hashable, obj: Any) -> None:
        key = encode_key(descriptor).encode()

        def save(path: str) -> None:
            self.put_file(path, obj)
            with open(path, "r+b") as file:
                file.write(b"%b%b %08x %08x\n" % (_MARK, key, len(key), zlib.crc32(file.read())))

        self._folder.write(name, save, self.FILE_ENDING)

    def _read(self, path: str, descriptor: Hashable) -> Any:
        with open(path, "rb") as file:
            if (seal := _read_seal(file)) and seal[0] != encode_key(descriptor):
                raise ValueError(f"it holds another key, {seal[0][:200]}")
        return self.load_file(path)

    def _key_in(self, name: str) -> Hashable | None:
        with open(self._folder.path(name), "rb") as file:
            return decode_key(seal[0]) if (seal := _read_seal(file)) else None
