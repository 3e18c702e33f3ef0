"""A Zarr folder in any of our storages. This module imports zarr, so it is loaded only when a folder is opened."""

import asyncio
import struct
from collections.abc import Iterator, Mapping
from typing import Any

from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.storage import LocalStore, MemoryStore, WrapperStore

from arraykit.files import paths
from arraykit.formats.samples import Refusal

_ZSTD = b"\x28\xb5\x2f\xfd"


def _claimed(codec: str, data: bytes) -> int:
    """The bytes that a codec would allocate for a chunk, going by the chunk's own header. 0 if it does not say."""
    if codec in ("blosc", "lz4") and len(data) >= 8:
        return int(struct.unpack_from("<I", data, 4 if codec == "blosc" else 0)[0])
    if codec == "zstd" and data.startswith(_ZSTD) and len(data) > 4:
        flags = data[4]
        at = 5 + (not flags & 0x20) + (0, 1, 2, 4)[flags & 3]
        return int.from_bytes(data[at : at + (0, 2, 4, 8)[flags >> 6]], "little")
    return 0


class _Listed(Mapping[str, Any]):
    """The names of a remote folder's files, from which a ``MemoryStore`` lists a group's members."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._list = paths.bound(paths.storage_of(root).list)

    def __getitem__(self, key: str) -> Any:
        raise KeyError(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._list(self._root, []))

    def __len__(self) -> int:
        return sum(1 for _ in self)


class FolderStore(WrapperStore[Any]):
    """Reads only the wanted part of a shard, and refuses a chunk whose header claims too much."""

    def __init__(self, root: str) -> None:
        self._is_remote = bool(paths.prefix_of(root))
        listed: Any = _Listed(root) if self._is_remote else None
        super().__init__(MemoryStore(listed, read_only=True) if self._is_remote else LocalStore(root, read_only=True))
        self._root = root
        self._read = paths.bound(self._bytes)  # zarr reads on a thread of its own
        self.codec = ""
        """The name of the first codec that decodes a chunk, once the array is known."""
        self.most_bytes = 0
        """The most bytes that a chunk's header may claim."""

    def _bytes(self, key: str, wanted: Any) -> bytes | None:
        path = f"{self._root}/{key}"
        try:
            file = paths.storage_of(path).open(path)
        except (FileNotFoundError, NotADirectoryError):  # as for a chunk that holds only the fill value
            return None
        start, end = 0, file.size
        if isinstance(wanted, RangeByteRequest):
            start, end = wanted.start, wanted.end
        elif isinstance(wanted, OffsetByteRequest):
            start = wanted.offset
        elif isinstance(wanted, SuffixByteRequest):
            start = end - wanted.suffix
        if not (0 <= start <= end <= file.size and (file.size or not self.most_bytes)):
            raise Refusal(f"its file {key} is cut off")
        data = file.read(start, end - start)
        if (claimed := _claimed(self.codec, data)) > self.most_bytes:
            raise Refusal(f"its chunk {key} is damaged: it claims {claimed:,} bytes, more than its shape can hold")
        return data

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        data = await asyncio.to_thread(self._read, key, byte_range) if self._is_remote else self._read(key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)
