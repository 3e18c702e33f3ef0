"""An iterator as a data set. Only the consumer's thread ever calls the iterator, a few batches ahead."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from arraykit.reading.items import Item
from arraykit.sources.randomness import SUBSTITUTE, Keys
from arraykit.sources.sampler import EPOCH, Position, Sampler, Sampling, Selection


class Stream:
    """Buffers an iterator's samples until they have been delivered, so that a batch can be made again."""

    def __init__(self, name: str, source: Iterable[Any], unpack: Callable[[Any], Iterable[Item]], count: int) -> None:
        self._name = name
        self._source = source
        self._unpack = unpack
        self._iterator: Iterator[Any] = iter(source)
        self._held: dict[int, Item | Exception] = {}  # workers only look items up
        self._next = 0
        self.count = count or getattr(source, "n", None) or getattr(self._iterator, "n", 0)
        if not isinstance(self.count, int | np.integer) or not 0 < self.count < EPOCH // 2:
            raise ValueError(
                f"external_source: the length of an iterator's epoch must be a positive integer, got {self.count!r}; "
                "give it as num_samples, or as the source's attribute n"
            )

    def _draw_batch(self) -> list[Item]:
        try:
            return list(self._unpack(next(self._iterator)))
        except StopIteration:
            raise RuntimeError(
                f"external_source: {self._name} ended after {self._next % EPOCH} of the {self.count} samples of epoch "
                f"{self._next // EPOCH}; correct that number, or give a source whose __iter__ starts again"
            ) from None

    def draw(self, start: int, stop: int) -> None:
        """Buffers the samples from ``start`` to ``stop``, of one epoch.

        An error is kept for the batch that it belongs to.
        """
        first = start // EPOCH * EPOCH
        stop = min(stop, first + self.count)
        try:
            if start not in self._held and not first <= self._next <= start:
                self._held, self._next = {index: item for index, item in self._held.items() if index < first}, first
                self._iterator = iter(self._source)
            while first <= self._next < stop:
                for item in self._draw_batch():
                    self._held[self._next] = item
                    self._next += 1
        except Exception as error:
            self._held |= dict.fromkeys(range(max(self._next, start), stop), error)
            self._next = stop

    def release(self, start: int) -> None:
        """Forgets the samples before ``start``."""
        self._held = {index: item for index, item in self._held.items() if index >= start}

    def __getitem__(self, index: int) -> Item:
        """Returns a buffered sample. Past an epoch's end come the rest of the source's last batch, and then repeats."""
        item = self._held.get(index) or self._held[index // EPOCH * EPOCH + self.count - 1]
        if isinstance(item, Exception):
            raise item
        return item


class StreamSampler(Sampler):
    """Keeps the iterator's own order. A bad sample's substitute is from its own batch, as no others are at hand."""

    resumes = False

    def __init__(self, stream: Stream, sampling: Sampling, count: int, batch_size: int) -> None:
        super().__init__(sampling, count, batch_size)
        self._stream = stream

    def _start(self, position: Position) -> int:
        return position.epoch * EPOCH + position.step * self._batch_size

    def prepare(self, current: Position, upcoming: Iterable[Position]) -> None:
        upcoming = list(upcoming)
        self._stream.release(self._start(current))
        for start in map(self._start, upcoming):
            self._stream.draw(start, start + self._batch_size)
        for companion in self.companions:
            companion.prepare(current, upcoming)

    def select(self, seed: int, position: Position, filler: bool = True) -> Selection:
        places, _, padding = super().select(seed, position, filler)
        if not self._sampling.pad_last_batch:
            places = position.step * self._batch_size + np.arange(len(places))
        return Selection(position.epoch * EPOCH + places, places, padding)

    def substitute(self, seed: int, position: Position, slot: int, attempt: int) -> int:
        start = self._start(position)
        own = min(self._batch_size, self._count - position.step * self._batch_size)
        return start + int(Keys(seed, 0, np.array([start + slot])).uniform(SUBSTITUTE, attempt + 1)[0, -1] * own)
