"""The restart index on disk: two files that any number of threads and processes share without a lock.

Records are appended to one file. The other is a hash table of where they start, in levels of which each has eight
times the buckets of the one before. An entry goes to the first level whose bucket has room, so the file grows with use.

Nothing in either file is trusted: a record counts only if it has the key that was asked for and its checksum is right.
So a race, a crash or damage can only lose records, which are then made again. The files are read and written, never
mapped, since touching a mapping kills the process when the disk is full or another process shortens the file.
"""

import os

import numpy as np
from numba import int64
from numba.core import types

from arraykit.kernels.cpu.addresses import clear, getter, keep, setter
from arraykit.kernels.cpu.calling import fetch_add
from arraykit.kernels.cpu.compile import inline
from arraykit.kernels.cpu.files import read_at
from arraykit.kernels.cpu.jpeg.record import LEAST_BYTES, SIZE, TAIL_BYTES, checksum
from arraykit.kernels.cpu.spans import STATUS_BYTES, file_size

# The words of a store's handle. All zeros is a store that is switched off.
(
    TABLE,  # the table's descriptor
    RECORDS,  # the records' descriptor, which appends
    LEVELS,  # how many the table may have
    LIMIT,  # the bytes that the records may take. 0 if nothing can be written
    FOUND,  # these three count records
    ADDED,
    REFUSED,  # for want of room
    HANDLE_WORDS,
) = range(8)

# An entry of the table is 0, or 24 bits of the key above the offset of the record. The tag is never 0.
_OFFSET_BITS = 40
MAX_BYTES = 1 << _OFFSET_BITS
_SLOTS = 32  # in a bucket
_BUCKET_BYTES = 8 * _SLOTS
_FIRST_BUCKETS = 16
_MOST_OVERTAKERS = 256  # records that other threads may append before a writer has asked where its own went
_SEEK_CUR = os.SEEK_CUR

_INT, _LONG = types.intc, types.int64
_append = types.ExternalFunction("write", _LONG(_INT, _LONG, _LONG))
_write_at = types.ExternalFunction("pwrite", _LONG(_INT, _LONG, _LONG, _LONG))
_seek = types.ExternalFunction("lseek", _LONG(_INT, _LONG, _INT))
_get, _put = getter("int64"), setter("int64")


def table_bytes(levels: int) -> int:
    """The most that a table of that many levels takes."""
    return _BUCKET_BYTES * _FIRST_BUCKETS * (8**levels - 1) // 7


@inline
def _tag(record: int) -> int:
    return _get(record + 8) >> _OFFSET_BITS | 1


@inline
def _search(store: int, record: int) -> tuple[int, int]:
    """Where in the table the entry for this key is, or should go; and its record's offset, or -1 if it has none."""
    buffer = np.empty(_BUCKET_BYTES, np.uint8)
    bucket, tag = int64(buffer.ctypes.data), _tag(record)
    first, buckets, place, offset = int64(0), int64(_FIRST_BUCKETS), int64(0), int64(-1)
    for _ in range(_get(store + 8 * LEVELS)):
        start = _BUCKET_BYTES * (first + (_get(record) & buckets - 1))
        clear(bucket, _BUCKET_BYTES)
        read_at(_get(store + 8 * TABLE), bucket, _BUCKET_BYTES, start)
        # Keys start at different slots, so that two writers seldom take the same one.
        for probe in range(_SLOTS):
            slot = 8 * (_get(record + 8) + probe & _SLOTS - 1)
            place, entry = start + slot, _get(bucket + slot)
            if entry == 0 or entry >> _OFFSET_BITS == tag:
                keep(buffer)
                return place, entry & MAX_BYTES - 1 if entry else offset
        first, buckets = first + buckets, 8 * buckets
    keep(buffer)
    return place, offset  # all is full, so a new entry replaces an old one


@inline
def look_up(store: int, record: int, room: int) -> int:
    """Fills ``record``, which has its key and ``room`` bytes. Returns its size, or 0 if the store lacks it."""
    offset = _search(store, record)[1]
    if offset < 0:
        return 0
    low, high = _get(record), _get(record + 8)
    got = read_at(_get(store + 8 * RECORDS), record, room, offset)
    if got >= LEAST_BYTES and _get(record) == low and _get(record + 8) == high:
        nbytes = _get(record + SIZE)
        is_whole = LEAST_BYTES <= nbytes <= got and _get(record + nbytes - 8) == nbytes
        if is_whole and _get(record + nbytes - TAIL_BYTES) == checksum(record, nbytes):
            fetch_add(store + 8 * FOUND, 1)
            return nbytes
    _put(record, low)
    _put(record + 8, high)
    return 0


@inline
def has_room(store: int, nbytes: int) -> bool:
    """Whether a record of that size would be kept."""
    limit = _get(store + 8 * LIMIT)
    if not limit:
        return False
    buffer = np.zeros(STATUS_BYTES + 8, np.uint8)
    used = file_size(_get(store + 8 * RECORDS), int64(buffer.ctypes.data))
    keep(buffer)
    if 0 <= used <= limit - nbytes:
        return True
    fetch_add(store + 8 * REFUSED, 1)
    return False


@inline
def add(store: int, record: int, nbytes: int) -> None:
    """Keeps a sealed record if it can. After a write has failed, as on a full disk, this handle writes no more."""
    if not has_room(store, nbytes):
        return
    records = _get(store + 8 * RECORDS)
    if _append(records, record, nbytes) != nbytes:
        _put(store + 8 * LIMIT, 0)
        return
    buffer = np.empty(TAIL_BYTES, np.uint8)
    spare = int64(buffer.ctypes.data)
    end = _seek(records, 0, _SEEK_CUR)  # of the last record that any thread wrote through this descriptor
    for _ in range(_MOST_OVERTAKERS):
        if end < nbytes or read_at(records, spare, TAIL_BYTES, end - TAIL_BYTES) != TAIL_BYTES:
            break
        if _get(spare) == _get(record + nbytes - TAIL_BYTES):
            _put(spare, _tag(record) << _OFFSET_BITS | end - nbytes)
            if _write_at(_get(store + 8 * TABLE), spare, 8, _search(store, record)[0]) == 8:
                fetch_add(store + 8 * ADDED, 1)
            else:
                _put(store + 8 * LIMIT, 0)
            break
        end -= _get(spare + 8)
    keep(buffer)
