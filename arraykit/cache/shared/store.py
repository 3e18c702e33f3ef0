"""The entries of a cache that processes share. ``records`` has what happens under the lock."""

import hashlib
import struct
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from arraykit.cache.base import CacheStats
from arraykit.cache.bounds import Bound
from arraykit.cache.keys import decode_key, encode_key
from arraykit.cache.shared.index import Digest
from arraykit.cache.shared.key_register import KeyRegister
from arraykit.cache.shared.records import Records
from arraykit.cache.shared.segments import Segment, SegmentLock

T = TypeVar("T")

_UNLOCKED_BYTES = 256 << 10
"""A value of this size is read outside the lock: reading would hold others up for longer than locking twice does."""

_as_digest = struct.Struct("qq").unpack


def _digest(text: str) -> Digest:
    return _as_digest(hashlib.blake2s(text.encode(), digest_size=16).digest())


class Codec(Protocol):
    """Converts the values of a ``SharedStore`` to bytes and back: a short *form* that describes a value, and its data.

    The store calls it outside the lock. It must pickle, since it goes to other processes with the store.
    """

    def encode(self, value: Any) -> tuple[bytes, Sequence[np.ndarray]]:
        """Return the value's form, and its data as contiguous arrays, which may be the value's own memory."""

    def decode(self, form: bytearray, data: np.ndarray) -> Any:
        """Rebuild a value. ``data`` has the bytes of all those arrays, and the value may keep it without a copy."""


class SharedStore:
    """Copies of values, within a bound. A pickle or a fork of it is the same store."""

    def __init__(self, codec: Codec, bound: Bound, segments: tuple[Segment, ...] | None = None) -> None:
        self._codec, self._bound, self._segments = codec, bound, segments or (Segment(), Segment(), Segment())
        self._records = Records(bound, self._segments[0], self._segments[1])
        self._lock = SegmentLock(self._segments[0])
        self._others = KeyRegister(self._segments[2], self._lock)

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedStore, (self._codec, self._bound, self._segments)

    def text_of(self, key: Hashable) -> str:
        """What the store knows the key by. Raises ``TypeError`` for a key that it cannot take."""
        return encode_key(key, self._others.place_of)

    def __setitem__(self, key: Hashable, value: Any) -> None:
        text = self.text_of(key)
        form, data = self._codec.encode(value)
        nbytes = sum([part.nbytes for part in data])
        try:
            self._change(self._records.put, _digest(text), text.encode(), form, data, nbytes)
        except OSError as error:
            problem = f"shared memory has no room for {nbytes:,} more bytes ({error.strerror}): set a lower max_bytes"
            raise OSError(error.errno, problem) from None

    def make_room(self, key: Hashable, nbytes: int) -> bool:
        """Evict as the policy allows, and return whether a put of ``nbytes`` would fit.

        If not, it counts as declined.
        """
        return self._change(self._records.make_room, _digest(self.text_of(key)), nbytes)

    def get(self, key: Hashable) -> Any:
        records, digest = self._records, _digest(self.text_of(key))
        found, place = self._lock.run(records.load, digest, _UNLOCKED_BYTES)
        if place:
            found = records.read(place)
            if not self._lock.run(records.confirm, digest, place):
                found, _ = self._lock.run(records.load, digest, None)
        return found and self._codec.decode(*found)

    def __contains__(self, key: Hashable) -> bool:
        return self._lock.run(self._records.has, _digest(self.text_of(key)))

    def drop(self, key: Hashable) -> bool:
        return self._change(self._records.delete, _digest(self.text_of(key)))

    def keys(self) -> list[Hashable]:
        return [decode_key(name.decode(), self._others.key_at) for name in self._lock.run(self._records.names)]

    def clear(self) -> None:
        self._change(self._records.clear)

    def stats(self) -> CacheStats:
        return self._lock.run(self._records.stats)

    def _change(self, action: Callable[..., T], *arguments: Any) -> T:
        return self._lock.run(self._records.change, action, arguments)
