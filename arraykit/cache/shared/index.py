"""A hash table in shared memory, which says where each record is. Every call needs its store's lock.

It is an array of 64-bit words: a header, then rows. A row is named by the position of its first word, and is in use
exactly when its ``START`` is not 0. That word is set last and cleared first, so whenever a process dies the rows are
sound, and ``rebuild`` derives the chains and the totals from them.
"""

import mmap
import os
from typing import TypeAlias

import numpy as np

from arraykit.cache.shared.segments import PAGE, Segment

Digest: TypeAlias = tuple[int, int]
"""128 bits of a key's hash, which stand for the key."""

# The header: first the table's own words, of which FREE is the first free row, and USED the sum of DATA_SIZE.
CAPACITY, FREE, COUNT, USED, CLOCK = range(5)
# Then the store's. DIRTY is set during a change, END is where records are appended, and WASTE is the unused
# bytes in pages that small records share.
DIRTY, END, WASTE, SPARE, SPARE_SIZE, HITS, MISSES, EVICTIONS, DECLINED = range(5, 14)
_HEADER = 16

# A row. SERIAL is the CLOCK when it was inserted, and STAMP when it was last used. NEXT chains the rows of a bucket,
# or the free ones. BUCKET is the first row of the bucket that has this row's number.
START, HASH, MORE_HASH, KEY_SIZE, FORM_SIZE, DATA_SIZE, SERIAL, STAMP, NEXT, BUCKET = range(10)
_ROW = 10

_FIRST_CAPACITY = 32


def _size(capacity: int) -> int:
    return 8 * (_HEADER + _ROW * capacity)


class SharedIndex:
    def __init__(self, segment: Segment) -> None:
        """Starts a table in an empty segment, or joins the one that is there."""
        self.segment = segment
        self._oldest: list[list[int]] = []  # rows and their stamps when this process last looked, oldest last
        if os.fstat(segment.fd).st_size:
            self._map()
        else:
            self._resize(_FIRST_CAPACITY)

    def follow(self) -> memoryview:
        """Return the table's words, after mapping any rows that other processes have added."""
        if self.words[CAPACITY] > self._mapped:
            self._map()
        return self.words

    def find(self, digest: Digest) -> int:
        """The key's row, or 0."""
        words, (hashed, more) = self.words, digest
        row = words[self._bucket(hashed)]
        while row and (words[row + HASH] != hashed or words[row + MORE_HASH] != more):
            row = words[row + NEXT]
        return row

    def reserve(self) -> None:
        """Makes sure that ``insert`` has a row."""
        if not self.words[FREE]:
            self._resize(2 * self.words[CAPACITY])

    def insert(self, digest: Digest, start: int, key_size: int, form_size: int, data_size: int) -> None:
        words, bucket = self.words, self._bucket(digest[0])
        row = words[FREE]
        words[FREE] = words[row + NEXT]
        words[row + HASH], words[row + MORE_HASH] = digest
        words[row + KEY_SIZE] = key_size
        words[row + FORM_SIZE] = form_size
        words[row + DATA_SIZE] = data_size
        self.touch(row)
        words[row + SERIAL] = words[CLOCK]
        words[row + START] = start
        words[row + NEXT], words[bucket] = words[bucket], row
        words[COUNT] += 1
        words[USED] += data_size

    def remove(self, row: int) -> tuple[int, int]:
        """Free a row, and return its record's start and size."""
        words = self.words
        start, words[row + START] = words[row + START], 0
        link = self._bucket(words[row + HASH])
        while words[link] != row:
            link = words[link] + NEXT
        words[link] = words[row + NEXT]
        words[row + NEXT], words[FREE] = words[FREE], row
        words[COUNT] -= 1
        words[USED] -= words[row + DATA_SIZE]
        return start, words[row + KEY_SIZE] + words[row + FORM_SIZE] + words[row + DATA_SIZE]

    def touch(self, row: int) -> None:
        self.words[CLOCK] = self.words[row + STAMP] = self.words[CLOCK] + 1

    def oldest(self) -> int:
        """The row with the lowest stamp. Stamps only rise, so one search serves for an eighth of the rows."""
        words = self.words
        while True:
            while self._oldest:
                row, stamp = self._oldest.pop()
                if row < _HEADER + _ROW * words[CAPACITY] and words[row + START] and words[row + STAMP] == stamp:
                    return row
            numbers = np.flatnonzero(self.table()[:, START])
            stamps = self.table()[numbers, STAMP]
            last = min(len(numbers) // 8 + 64, len(numbers) - 1)
            picked = np.argpartition(stamps, last)[: last + 1]
            picked = picked[np.argsort(-stamps[picked])]
            self._oldest = np.column_stack([_HEADER + _ROW * numbers[picked], stamps[picked]]).tolist()

    def table(self) -> np.ndarray:
        """A view of all rows."""
        return np.frombuffer(self.words, np.int64, _ROW * self.words[CAPACITY], 8 * _HEADER).reshape(-1, _ROW)

    def in_use(self, order: int) -> np.ndarray:
        """Where in ``table()`` the rows in use are, sorted by one of their words."""
        numbers = np.flatnonzero(self.table()[:, START])
        return numbers[np.argsort(self.table()[numbers, order])]

    def rebuild(self) -> None:
        table, words = self.table(), self.words
        used, free = np.flatnonzero(table[:, START]), np.flatnonzero(table[:, START] == 0)
        used = used[np.argsort(table[used, HASH] & (len(table) - 1))]
        buckets, rows = table[used, HASH] & (len(table) - 1), _HEADER + _ROW * used
        leads = np.diff(buckets, prepend=-1) != 0
        table[:, NEXT] = table[:, BUCKET] = 0
        table[buckets[leads], BUCKET] = rows[leads]
        table[used[:-1], NEXT] = np.where(leads[1:], 0, rows[1:])
        table[free[:-1], NEXT] = _HEADER + _ROW * free[1:]
        words[FREE] = _HEADER + _ROW * int(free[0]) if len(free) else 0
        words[COUNT], words[USED] = len(used), int(table[used, DATA_SIZE].sum())

    def clear(self) -> None:
        capacity = self.words[CAPACITY]
        self.table()[:, START] = 0
        self._resize(_FIRST_CAPACITY)
        self.segment.release(_size(_FIRST_CAPACITY), _size(capacity) + PAGE)

    def _bucket(self, hashed: int) -> int:
        return _HEADER + _ROW * (hashed & (self.words[CAPACITY] - 1)) + BUCKET

    def _resize(self, capacity: int) -> None:
        """Change the number of rows.

        Pages are claimed first, so a shortage is no bus error. The file never gets shorter.
        """
        os.posix_fallocate(self.segment.fd, 0, _size(capacity))
        self._map()
        self.words[CAPACITY] = capacity
        self.rebuild()

    def _map(self) -> None:
        words = memoryview(mmap.mmap(self.segment.fd, 0)).cast("q")
        self.words, self._mapped = words, (len(words) - _HEADER) // _ROW
