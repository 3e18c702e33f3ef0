"""Entries in memory that processes share.

A record is a key, a form and the data, appended to one segment; ``shared_index`` finds it. No position is used twice
between two clears: dead records' pages go back to the system. So there is no allocator to fragment, and a large record
can be read without the lock. Records pass through ``read`` and ``write``, never a mapping, so running out of memory
is an error.
"""

import itertools
import os
import zlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from arraykit.cache import shared_index as at
from arraykit.cache.base import CacheStats
from arraykit.cache.bounds import Bound
from arraykit.cache.keys import decode_key, encode_key
from arraykit.cache.segments import PAGE, Segment, SegmentLock
from arraykit.cache.vectored import read_into, write_from

T = TypeVar("T")

_LARGE = 64 << 10
"""From this size, data is read without the lock, and a run of records is never moved."""
_LEAST_WASTE = 256 << 10


class Codec(Protocol):
    """Values as a short form, which tells the data's layout, and the data."""

    def encode(self, value: Any) -> tuple[bytes, Sequence[np.ndarray]]: ...

    def empty(self, form: bytes) -> Sequence[np.ndarray]: ...

    def decode(self, form: bytes, data: Sequence[np.ndarray]) -> Any: ...


class SharedStore:
    """Copies of values, within a bound. A pickle or a fork of it is the same store."""

    def __init__(self, codec: Codec, bound: Bound, segments: tuple[Segment, Segment] | None = None) -> None:
        self._codec, self._bound, self._segments = codec, bound, segments or (Segment(), Segment())
        self._records = _Records(bound, *self._segments)
        self._lock = SegmentLock(self._segments[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedStore, (self._codec, self._bound, self._segments)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        name = encode_key(key).encode()
        form, data = self._codec.encode(value)
        nbytes = sum([part.nbytes for part in data])
        try:
            self._change(self._records.put, name, form, data, nbytes)
        except OSError as error:
            problem = f"shared memory has no room for {nbytes:,} more bytes ({error.strerror}): set a lower max_bytes"
            raise OSError(error.errno, problem) from None

    def make_room(self, key: Hashable, nbytes: int) -> bool:
        """Whether such a put would be taken now. If not, it counts as declined."""
        return self._change(self._records.make_room, encode_key(key).encode(), nbytes)

    def get(self, key: Hashable) -> Any:
        records, name = self._records, encode_key(key).encode()
        if not (found := self._look(records.find_for_load, name, self._codec, _LARGE)):
            return None
        form, data, place = found
        if data is None:
            data = self._codec.empty(form)
            read_into(records.fd, data, place[0])
            if not self._look(records.confirm, name, place):
                if not (found := self._look(records.find_for_load, name, self._codec, None)):
                    return None
                form, data, _ = found
        return self._codec.decode(form, data)

    def __contains__(self, key: Hashable) -> bool:
        return bool(self._look(self._records.find, encode_key(key).encode())[0])

    def drop(self, key: Hashable) -> bool:
        return self._change(self._records.drop, encode_key(key).encode())

    def keys(self) -> list[Hashable]:
        return [decode_key(name.decode()) for name in self._look(self._records.names)]

    def clear(self) -> None:
        self._change(self._records.clear)

    def stats(self) -> CacheStats:
        return self._look(self._records.stats)

    def _look(self, action: Callable[..., T], *arguments: Any) -> T:
        return self._lock.run(self._records.look, action, arguments)

    def _change(self, action: Callable[..., T], *arguments: Any) -> T:
        return self._lock.run(self._records.change, action, arguments)


class _Records:
    """The store under its lock. Every other method runs inside ``look`` or ``change``."""

    def __init__(self, bound: Bound, index: Segment, data: Segment) -> None:
        self._bound, self._evicts = bound, bound.evicts
        self._index, self._data, self.fd = at.SharedIndex(index), data, data.fd

    def look(self, action: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Runs what may stop anywhere without harm. First repairs what a change that did not finish has left."""
        index = self._index
        index.follow()
        if index.words[at.DIRTY]:
            index.rebuild()
            self._tidy(move=False)  # moving needs memory, and lack of that may be what stopped the change
            index.words[at.DIRTY] = 0
        return action(*arguments)

    def change(self, action: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        return self.look(self._marked, (action, arguments))

    def _marked(self, action: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        self._index.words[at.DIRTY] = 1
        result = action(*arguments)
        words = self._index.words
        if words[at.WASTE] > _LEAST_WASTE + words[at.USED] // 8 + 8 * words[at.CAPACITY]:
            self._tidy(move=True)
        words[at.DIRTY] = 0
        return result

    def find(self, name: bytes) -> tuple[int, bytes]:
        """The key's row and form, or 0."""
        words, hashed, size = self._index.words, zlib.crc32(name), len(name)
        row = self._index.first(hashed)
        while row:
            if words[row + at.HASH] == hashed and words[row + at.KEY_SIZE] == size:
                head = os.pread(self.fd, size + words[row + at.FORM_SIZE], words[row + at.START])
                if head.startswith(name):
                    return row, head[size:]
            row = words[row + at.NEXT]
        return 0, b""

    def find_for_load(self, name: bytes, codec: Codec, large: int | None) -> tuple[bytes, Any, tuple[int, int]] | None:
        """The form, the data and its place. Data that is ``large`` is left for the caller to read and ``confirm``."""
        words = self._index.words
        row, form = self.find(name)
        if not row:
            words[at.MISSES] += 1
            return None
        place = words[row + at.START] + len(name) + len(form), words[at.CLEARS]
        if large is not None and words[row + at.DATA_SIZE] >= large:
            return form, None, place
        data = codec.empty(form)
        read_into(self.fd, data, place[0])
        self._hit(row)
        return form, data, place

    def confirm(self, name: bytes, place: tuple[int, int]) -> bool:
        """Whether the key's data is still at ``place``, and so has been all along."""
        words = self._index.words
        row, form = self.find(name)
        if not row or place != (words[row + at.START] + len(name) + len(form), words[at.CLEARS]):
            return False
        self._hit(row)
        return True

    def _hit(self, row: int) -> None:
        self._index.words[at.HITS] += 1
        if self._evicts:
            self._index.touch(row)

    @property
    def used(self) -> int:
        return self._index.words[at.USED]

    def make_room(self, name: bytes, nbytes: int) -> bool:
        fits = self._bound.make_room(self, name, nbytes)
        self._index.words[at.DECLINED] += not fits
        return fits

    def put(self, name: bytes, form: bytes, data: Sequence[np.ndarray], nbytes: int) -> None:
        if self.make_room(name, nbytes):
            self._index.reserve()
            head = np.frombuffer(name + form, np.uint8)
            start = self._append([head, *data], len(head) + nbytes)
            old, _ = self.find(name)
            dead = old and self._index.remove(old)
            self._index.insert(zlib.crc32(name), start, len(name), len(form), nbytes)
            if dead:  # only now, as it is slow: a process that is killed in it leaves the new value
                self._release(*dead)

    def drop(self, name: bytes) -> bool:
        row, _ = self.find(name)
        if row:
            self._release(*self._index.remove(row))
        return bool(row)

    def evict(self) -> None:
        self._release(*self._index.remove(self._index.oldest()))
        self._index.words[at.EVICTIONS] += 1

    def clear(self) -> None:
        self._index.clear()
        words = self._index.words
        words[at.CLEARS] += 1
        os.ftruncate(self.fd, 0)
        words[at.END] = words[at.WASTE] = 0

    def names(self) -> list[bytes]:
        rows = self._index.table()[self._index.in_use(order=at.STAMP)]
        return [os.pread(self.fd, size, start) for start, size in rows[:, [at.START, at.KEY_SIZE]].tolist()]

    def stats(self) -> CacheStats:
        words = self._index.words
        return CacheStats(
            entries=words[at.COUNT], nbytes=words[at.USED], max_bytes=self._bound.max_bytes, hits=words[at.HITS],
            misses=words[at.MISSES], evictions=words[at.EVICTIONS], declined=words[at.DECLINED],
        )  # fmt: skip

    def _append(self, parts: Sequence[np.ndarray], nbytes: int) -> int:
        """The range is claimed first, so that a repair finds what a broken write has left."""
        words = self._index.words
        start = max(words[at.END], PAGE)  # never 0, which marks a free row
        words[at.END] = start + nbytes
        try:
            write_from(self.fd, parts, start)
        except OSError:
            self._data.release(start, start + nbytes + PAGE)
            words[at.END] = start
            raise
        return start

    def _release(self, start: int, stop: int) -> None:
        self._index.words[at.WASTE] += stop - start - self._data.release(start, stop)

    def _tidy(self, *, move: bool) -> None:
        """Releases all that lies between records. Short runs of them pin whole pages, so they ``move`` to the end."""
        table, numbers = self._index.table(), self._index.in_use(order=at.START)
        starts = table[numbers, at.START]
        stops = starts + table[numbers, at.KEY_SIZE : at.DATA_SIZE + 1].sum(axis=1)
        edges = np.flatnonzero(np.append(starts, -1) != np.append(-2, stops)).tolist()
        gap, end = 0, self._index.words[at.END]
        for first, after in itertools.pairwise(edges):
            start, stop = int(starts[first]), int(stops[after - 1])
            if move and stop - start < _LARGE:
                run = np.frombuffer(os.pread(self.fd, stop - start, start), np.uint8)
                table[numbers[first:after], at.START] += self._append([run], len(run)) - start
                self._data.release(gap, stop)
            else:
                self._data.release(gap, start)
                gap = stop
        self._data.release(gap, end)
        if move:
            self._index.words[at.WASTE] = 0
