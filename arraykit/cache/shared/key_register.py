"""Keys that have no text of their own in a shared store: enums, dataclasses and any other value that pickles.

Only Python can say whether two such keys are equal, and their hashes differ between processes. So each new key is
appended to a log that all processes read into a dict of their own, and its place in the log stands for it.
"""

import contextlib
import os
import pickle
import reprlib
from collections.abc import Hashable

from arraykit.cache.shared.segments import Segment, SegmentLock
from arraykit.files.vectored import write_from

_WORD = 8


def _pickled(key: Hashable) -> bytes:
    try:
        data = pickle.dumps(key, pickle.HIGHEST_PROTOCOL)
        problem = None if pickle.loads(data) in {key} else "its copy is not equal to it"
    except (pickle.PickleError, TypeError, AttributeError) as error:
        problem = str(error)
    if problem:
        raise TypeError(
            f"descriptor must compare by value and pickle in a shared cache, got {reprlib.repr(key)} of type "
            f"{type(key).__name__} ({problem}); with thread_safe=False any hashable key will do"
        )
    return data


class KeyRegister:
    """Numbers keys alike in every process, by their places in a shared log.

    The log holds its own length, and then each key's length and pickle. It only grows, so a killed writer does no harm.
    """

    def __init__(self, segment: Segment, lock: SegmentLock) -> None:
        self._segment, self._lock = segment, lock
        self._places: dict[Hashable, int] = {}  # written under the lock
        self._read = _WORD  # how much of the log is in `_places`

    def place_of(self, key: Hashable) -> int:
        """The same number for equal keys, in every process."""
        return self._places.get(key) or self._lock.run(self._enter, key, _pickled(key))

    def key_at(self, place: int) -> Hashable:
        return pickle.loads(os.pread(self._segment.fd, self._word_at(place), place + _WORD))

    def _word_at(self, place: int) -> int:
        return int.from_bytes(os.pread(self._segment.fd, _WORD, place), "little")

    def _catch_up(self) -> None:
        end = self._word_at(0)
        while (place := self._read) < end:
            with contextlib.suppress(ImportError, AttributeError):  # a class that this process lacks, so never asks for
                self._places.setdefault(self.key_at(place), place)
            self._read = place + _WORD + self._word_at(place)

    def _enter(self, key: Hashable, data: bytes) -> int:
        self._catch_up()
        if key not in self._places:
            record = len(data).to_bytes(_WORD, "little") + data
            write_from(self._segment.fd, [record], self._read, len(record))
            os.pwrite(self._segment.fd, (self._read + len(record)).to_bytes(_WORD, "little"), 0)
            self._catch_up()
        return self._places[key]
