"""The records of a shared store, and the memory that they take.

A record is a value's data, its form and its key, one after another in one segment. Only the pages that are written cost
memory. So records are appended, dead ones' pages go back to the system, and there is no allocator to fragment. Records
are copied by system calls, never through a mapping, so running out of memory is an error and no crash.

Small records lie end to end, and share pages. A large one starts a page, and has a power of two to itself. The last
large one to die is the *spare*, whose pages the next may take over: that is several times quicker than new pages.

A record's data comes first, to be aligned as arrays are: on AMD's CPUs the kernel copies six times slower to an address
that is 1 to 31 bytes further into its page than the source.
"""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from arraykit.cache.base import CacheStats
from arraykit.cache.bounds import Bound
from arraykit.cache.shared import index as at
from arraykit.cache.shared.index import Digest, SharedIndex
from arraykit.cache.shared.segments import PAGE, Segment
from arraykit.files.vectored import read_into, write_from
from arraykit.ops.sparse.tensor_file import host_empty

T = TypeVar("T")

Place: TypeAlias = tuple[int, int, int, int]
"""Where a record starts, the sizes of its data and its form, and the record's serial number."""
Contents: TypeAlias = tuple[bytearray, np.ndarray]

_LARGE = 8 * PAGE
_LARGEST_SPARE = 64 << 20
_LEAST_WASTE = 256 << 10
_BYTE = np.dtype(np.uint8)


def _room(size: int) -> int:
    return 1 << (size - 1).bit_length()


class Records:
    """The operations of a shared store. Every method but ``read`` must be called under the store's lock."""

    def __init__(self, bound: Bound, index: Segment, data: Segment) -> None:
        self._bound, self._evicts = bound, bound.evicts
        self._index, self._data = SharedIndex(index), data

    def _words(self) -> memoryview:
        """Return the index's words, after repairing them if a process stopped in the middle of a change."""
        words = self._index.follow()
        if words[at.DIRTY]:
            self._index.rebuild()
            self._tidy(move=False)  # moving needs memory, and lack of that may be what stopped the change
            words[at.DIRTY] = 0
        return words

    # These may stop anywhere, and leave nothing to repair.

    def load(self, digest: Digest, most_bytes: int | None) -> tuple[Contents | None, Place | None]:
        """Return ``(contents, None)`` for a hit, and ``(None, None)`` for a miss.

        A value of ``most_bytes`` or more gives ``(None, place)``: ``read`` it outside the lock, and then ``confirm``
        it.
        """
        words = self._words()
        if not (row := self._index.find(digest)):
            words[at.MISSES] += 1
            return None, None
        nbytes = words[row + at.DATA_SIZE]
        place = words[row + at.START], nbytes, words[row + at.FORM_SIZE], words[row + at.SERIAL]
        if most_bytes and nbytes >= most_bytes:
            return None, place
        contents = self.read(place)
        self._count_hit(row)
        return contents, None

    def read(self, place: Place) -> Contents:
        start, nbytes, form_size, _ = place
        form, data = bytearray(form_size), host_empty((nbytes,), _BYTE, nbytes)
        read_into(self._data.fd, (data, form), start, nbytes + form_size)
        return form, data

    def confirm(self, digest: Digest, place: Place) -> bool:
        """Whether the record at ``place`` is still there, and so was whole while it was read. If so, count the hit."""
        words = self._words()
        if not (row := self._index.find(digest)) or words[row + at.SERIAL] != place[-1]:
            return False
        self._count_hit(row)
        return True

    def _count_hit(self, row: int) -> None:
        self._index.words[at.HITS] += 1
        if self._evicts:
            self._index.touch(row)

    def has(self, digest: Digest) -> bool:
        self._words()
        return bool(self._index.find(digest))

    def names(self) -> list[bytes]:
        self._words()
        rows = self._index.table()[self._index.in_use(order=at.STAMP)]
        starts = rows[:, [at.START, at.DATA_SIZE, at.FORM_SIZE]].sum(axis=1).tolist()
        return list(map(functools.partial(os.pread, self._data.fd), rows[:, at.KEY_SIZE].tolist(), starts))

    def stats(self) -> CacheStats:
        words = self._words()
        return CacheStats(
            entries=words[at.COUNT], nbytes=words[at.USED], max_bytes=self._bound.max_bytes, hits=words[at.HITS],
            misses=words[at.MISSES], evictions=words[at.EVICTIONS], declined=words[at.DECLINED],
        )  # fmt: skip

    def change(self, action: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        """Run one of the methods below, with the index marked for repair in case the process dies meanwhile."""
        self._words()[at.DIRTY] = 1
        result = action(*arguments)
        words, bound = self._index.words, self._bound.max_bytes
        if words[at.SPARE_SIZE] > (_LARGEST_SPARE if bound is None else min(_LARGEST_SPARE, bound - words[at.USED])):
            self._release_spare()
        # Tidying takes time in proportion to the data and the rows, so it waits for waste in that proportion.
        if words[at.WASTE] > _LEAST_WASTE + words[at.USED] // 8 + 8 * words[at.CAPACITY]:
            self._tidy(move=True)
        words[at.DIRTY] = 0
        return result

    def put(self, digest: Digest, name: bytes, form: bytes, data: Sequence[np.ndarray], nbytes: int) -> None:
        if self._bound.max_bytes is None or self.make_room(digest, nbytes):
            index = self._index
            index.reserve()
            start = self._write([*data, form + name], nbytes + len(form) + len(name))
            replaced = index.remove(row) if (row := index.find(digest)) else None
            index.insert(digest, start, len(name), len(form), nbytes)
            if replaced:  # last, as it is slow: a process that is killed in it leaves the new value
                self._retire(*replaced)

    def make_room(self, digest: Digest, nbytes: int) -> bool:
        fits = self._bound.make_room(self, digest, nbytes)
        self._index.words[at.DECLINED] += not fits
        return fits

    @property
    def used(self) -> int:
        return self._index.words[at.USED]

    def drop(self, digest: Digest) -> bool:
        if row := self._index.find(digest):
            self._retire(*self._index.remove(row))
        return bool(row)

    def evict(self) -> None:
        self._retire(*self._index.remove(self._index.oldest()))
        self._index.words[at.EVICTIONS] += 1

    def delete(self, digest: Digest) -> bool:
        found = self.drop(digest)
        self._release_spare()
        return found

    def clear(self) -> None:
        self._index.clear()
        os.ftruncate(self._data.fd, 0)
        words = self._index.words
        words[at.END] = words[at.WASTE] = words[at.SPARE_SIZE] = 0

    def _write(self, parts: Sequence[Any], size: int) -> int:
        """Write a record, and return its start. The range is claimed first, so that a repair finds a broken write."""
        words = self._index.words
        end = start = max(words[at.END], PAGE)  # never 0, which marks a free row
        if size < _LARGE:
            words[at.END] = start + size
        elif words[at.SPARE_SIZE] and size <= _room(words[at.SPARE_SIZE]):
            start = words[at.SPARE]
            self._release_spare(kept=size)
        else:
            self._release_spare()
            start += -start % PAGE
            words[at.END] = start + _room(size)
            words[at.WASTE] += start - end
        try:
            write_from(self._data.fd, parts, start, size)
        except OSError:
            self._data.release(end, words[at.END] + PAGE)
            words[at.END] = end
            raise
        return start

    def _retire(self, start: int, size: int) -> None:
        words = self._index.words
        if size < _LARGE:
            words[at.WASTE] += size - self._data.release(start, start + size)
        else:
            self._release_spare()
            words[at.SPARE], words[at.SPARE_SIZE] = start, size

    def _release_spare(self, kept: int = 0) -> None:
        words = self._index.words
        if (size := words[at.SPARE_SIZE]) > 0:
            start, words[at.SPARE_SIZE] = words[at.SPARE], 0
            self._data.release(start + kept, start + size + -size % PAGE)

    def _tidy(self, *, move: bool) -> None:
        """Release the pages between records.

        With ``move``, short runs of records, which pin whole pages, go to the end.
        """
        words, table, numbers = self._index.words, self._index.table(), self._index.in_use(order=at.START)
        starts = table[numbers, at.START]
        stops = starts + table[numbers, at.KEY_SIZE : at.DATA_SIZE + 1].sum(axis=1)
        edges = np.flatnonzero(np.append(starts, -1) != np.append(-2, stops)).tolist()
        gap, end, words[at.SPARE_SIZE] = 0, words[at.END], 0
        for first, after in itertools.pairwise(edges):
            start, stop = int(starts[first]), int(stops[after - 1])
            if move and stop - start < _LARGE:
                run = os.pread(self._data.fd, stop - start, start)
                table[numbers[first:after], at.START] += self._write([run], len(run)) - start
                self._data.release(gap, stop)
            else:
                self._data.release(gap, start)
                gap = stop
        self._data.release(gap, end)
        if move:
            words[at.WASTE] = 0
