"""Telling remote storages which samples come next, long before their batches are made.

A few batches under way would not hide a server's delay, and neighbours in a file can share a request only if they are
asked for together. So an epoch is announced in strides of many rows: a reader's ``take`` is called on a table that is
then thrown away, and its storage fetches what that asks for.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from arraykit.columns import Table
from arraykit.sources.contracts import Index
from arraykit.sources.sampler import Position, Sampler

STRIDE = 1024
"""How many rows are announced together. In each epoch, strides start at multiples of this number."""


class ReadAhead:
    """Announces coming samples to their storages, which changes no batch. Only the consumer's thread calls it."""

    def __init__(self, indexes: Sequence[Index], sampler: Sampler, batch_size: int) -> None:
        self._indexes = [] if any(index.is_stream for index in indexes) else indexes
        self._sampler = sampler
        self._batch_size = batch_size
        self._announced: dict[Hashable, list[object]] = {}  # what keeps each stride's bytes
        self._reads: dict[object, int] = {}  # each storage's count of reads, when it was last told anything

    def _strides(self, position: Position, rows: int) -> Iterator[tuple[Position, int]]:
        """The strides of that many rows from ``position`` on, each as a position in its epoch and its first row."""
        first = position.step * self._batch_size
        for _ in range(2):
            length = self._sampler.steps(position.dealt) * self._batch_size
            if first < length:
                later = range(first - first % STRIDE + STRIDE, min(first + rows, length), STRIDE)
                yield from ((position, start) for start in (first, *later))
            if (rows := rows - max(length - first, 0)) <= 0:
                return
            position = Position(position.epoch + 1)
            first = 0

    def advance(self, seed: int, position: Position, pending: Iterable[object]) -> None:
        """Announces the strides after the consumer's ``position``. ``pending`` has an item for each batch under way."""
        remote = {index.access.storage for index in self._indexes if index.access and index.access.storage}
        if not remote:
            return
        lead = min(STRIDE, self._sampler.steps() * self._batch_size // 4)
        before, self._announced = self._announced, {}
        # A storage that has read nothing since it was last told has a cache after it, which has all its samples.
        busy = [storage for storage in remote if self._reads.get(storage) != storage.reads]
        for place, first in self._strides(position, len(list(pending)) * self._batch_size + lead):
            key = self._sampler.rules(seed, place), place.epoch, place.dealt, first // STRIDE
            if key in before:
                self._announced[key] = before[key]
                continue
            indices = self._sampler.own_order(seed, place)[first : first - first % STRIDE + STRIDE]
            for storage in busy if len(indices) else ():
                with storage.expecting() as expected:
                    for index in self._indexes:
                        if index.access and index.access.storage is storage:
                            index.take(table := Table(len(indices)), indices)
                            table.afterwards.clear()  # they refer to their table
                self._announced.setdefault(key, []).append(expected)
                self._reads[storage] = storage.reads
