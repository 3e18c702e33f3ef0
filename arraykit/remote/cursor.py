"""Small reads of a remote file, such as those of a tar file's headers or of a decompressor, with few requests."""

import collections
import concurrent.futures
import threading

import numpy as np

from arraykit.files.versions import Version
from arraykit.remote.client import Client

_LEAST_BYTES = 128 << 10  # the smallest request
_BLOCK_BYTES = 2 << 20  # the size of a request that reads ahead
_MOST_BLOCKS = 8
_LONGEST_STEP = 1 << 20  # after a longer jump forward, the bytes between are not worth fetching


class Cursor(threading.local):
    """Each thread's place in the file that it read last. While it moves forward, what follows is fetched ahead."""

    def __init__(self) -> None:
        self._file: tuple[Client, str, Version] | None = None
        self._start = 0
        self._data = memoryview(b"")
        self._coming: collections.deque[tuple[int, int, concurrent.futures.Future[np.ndarray]]] = collections.deque()
        self._depth = 0  # how many blocks are to be on their way

    def read(self, client: Client, url: str, version: Version, start: int, stop: int) -> bytes:
        """Returns the bytes from ``start`` to ``stop``, which must be within the file."""
        if self._file != (client, url, version):
            self._forget(cancels=self._file is not None and self._file[0] is client)  # others may be a parent process's
            self._file = client, url, version
        parts = []
        while start < stop:
            if not self._start <= start < self._start + len(self._data):
                try:
                    self._move(client, url, version, start, stop)
                except BaseException:
                    self._forget()
                    raise
            parts.append(self._data[start - self._start : stop - self._start])
            start += len(parts[-1])
        return b"".join(parts)

    def _forget(self, cancels: bool = True) -> None:
        for _, _, future in self._coming if cancels else ():
            future.cancel()
        self._coming.clear()
        self._start, self._data, self._depth = 0, memoryview(b""), 0

    def _move(self, client: Client, url: str, version: Version, start: int, stop: int) -> None:
        """Makes the data at hand cover ``start``."""

        def fetch(first: int, last: int) -> None:
            last = min(last, version.size)
            self._coming.append((first, last, client.loop.submit(client.read(url, first, last, version))))

        is_forward = bool(self._data) and 0 <= start - (self._start + len(self._data)) < _LONGEST_STEP
        depth = min(2 * self._depth or 2, _MOST_BLOCKS) if is_forward else 0
        while self._coming and not self._coming[0][0] <= start < self._coming[0][1]:
            self._coming.popleft()[2].cancel()
        if not self._coming:
            fetch(start, max(stop, start + (_BLOCK_BYTES if is_forward else _LEAST_BYTES)))
        while len(self._coming) <= depth and (end := self._coming[-1][1]) < version.size:
            fetch(end, end + _BLOCK_BYTES)
        self._data = self._coming[0][2].result().data
        self._start, self._depth = self._coming.popleft()[0], depth
