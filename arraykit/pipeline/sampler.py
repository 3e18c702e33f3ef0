"""Which samples make which batch: a pure function of seed, epoch and step."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from arraykit.kernels.counting import ceil_div
from arraykit.ops import checks
from arraykit.ops.declaration import Declaration, argument
from arraykit.ops.randomness import SEED, hashes
from arraykit.pipeline.randomness import SHUFFLE, SUBSTITUTE, WEIGHTS, Keys, pick
from arraykit.types import LastBatchPolicy

_FILL, _DROP, _PARTIAL = LastBatchPolicy


def _weights(values: object) -> tuple[float, ...]:
    weights = np.asarray(values, np.float32)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all() or (weights.size and not weights.any()):
        raise ValueError
    return tuple(weights.tolist())


class Sampling(Declaration):
    """The arguments that every reader has."""

    shard_id: int = argument(checks.integer(0), 0)
    num_shards: int = argument(checks.integer(1), 1)
    random_shuffle: bool = argument(checks.FLAG, False)
    global_shuffle: bool = argument(checks.FLAG, False)
    shuffle_seed: int = argument(SEED, 0)
    weights: tuple[float, ...] = argument(checks.Check("a list of numbers of at least 0, not all 0", _weights), ())
    last_batch_policy: LastBatchPolicy = argument(checks.choice(LastBatchPolicy), _FILL)
    pad_last_batch: bool = argument(checks.FLAG, True)
    stick_to_shard: bool = argument(checks.FLAG, True)
    shard_size: int = argument(checks.integer(-1).where("positive, or -1 for the whole shard", bool), -1)
    seed: int = argument(SEED, 0)
    """For the order of samples within a shard; 0 means the pipeline's."""

    def sampling(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Sampling.arguments()}


class Position(NamedTuple):
    """The batch that comes next."""

    epoch: int
    dealt: int = 0
    """Samples of this epoch that were used before the job moved to its present shards."""
    step: int = 0


class Selection(NamedTuple):
    """The samples of a batch. The last ``padding`` of them are filler."""

    indices: np.ndarray
    draw_indices: np.ndarray
    """What keys their draws: the index, unless a sample can come twice in an epoch."""
    padding: int


class Sampler:
    resumes = True

    def __init__(self, sampling: Sampling, count: int, batch_size: int, groups: np.ndarray | None = None) -> None:
        """With ``groups``, which has one for each sample, a batch is of one group as far as that can be."""
        self._sampling, self._count, self._batch_size = sampling, count, batch_size
        name, shards = sampling.name, sampling.num_shards
        if sampling.shard_id >= shards:
            raise ValueError(f"{name}: shard_id must be below num_shards, which is {shards}, got {sampling.shard_id}")
        if count < shards:
            raise ValueError(f"{name}: num_shards is {shards}, but there are only {count} samples; use fewer shards")
        if sampling.weights and len(sampling.weights) != count:
            raise ValueError(
                f"{name}: weights must have a value for each of the {count} samples, got {len(sampling.weights)}"
            )
        if not self.steps():
            raise ValueError(
                f"{name}: LAST_BATCH_DROP drops everything, as a shard has fewer samples than batch_size, which is "
                f"{batch_size}; use a smaller batch or another policy"
            )
        self._running_weights = np.cumsum(sampling.weights)
        # Prefetching spans two epochs. The cache must not refer to the sampler, or neither would be freed at once.
        order = functools.partial(_order, sampling, count, self._running_weights)
        self._order = functools.lru_cache(2)(lambda *epoch: _grouped(order(*epoch), groups, batch_size))

    def _divided(self, count: int, size: int) -> int:
        return count // size if self._sampling.last_batch_policy == _DROP else ceil_div(count, size)

    def _length(self, dealt: int) -> int:
        """How many samples every shard delivers, before the last batch is filled."""
        sampling, left = self._sampling, max(self._count - dealt, 0)
        length = self._divided(left, sampling.num_shards)
        if sampling.shard_size < 0:
            return length
        asked = max(sampling.shard_size - dealt // sampling.num_shards, 0)
        return min(asked, length) if sampling.last_batch_policy == _DROP else asked

    def steps(self, dealt: int = 0) -> int:
        """The batches of an epoch, which are the same for all shards."""
        return self._divided(self._length(dealt), self._batch_size)

    def filler_count(self, position: Position) -> int:
        """The places of the epoch's last batch that have no sample of their own."""
        real = min(
            len(_places(self._sampling, self._count, position.epoch, position.dealt)), self._length(position.dealt)
        )
        return min(max(self.steps(position.dealt) * self._batch_size - real, 0), self._batch_size)

    def upcoming(self, position: Position) -> Iterator[Position]:
        """From ``position`` on, through all later epochs."""
        while True:
            yield from (position._replace(step=step) for step in range(position.step, self.steps(position.dealt)))
            position = Position(position.epoch + 1)

    def prepare(self, current: Position, upcoming: Iterable[Position]) -> None:
        """On the consumer's thread, before those batches are made."""

    def select(self, seed: int, position: Position) -> Selection:
        sampling, size = self._sampling, self._batch_size
        places = _places(sampling, self._count, position.epoch, position.dealt)
        order = self._order(seed, position.epoch, position.dealt)
        real = min(len(places), self._length(position.dealt))
        slots = np.arange(position.step * size, (position.step + 1) * size)
        own = int((slots < real).sum())
        if sampling.last_batch_policy == _PARTIAL:
            slots = slots[: max(own, 1)]
        slots = np.minimum(slots, max(real - 1, 0)) if sampling.pad_last_batch else slots % max(real, 1)
        indices = order[slots]
        return Selection(indices, places.start + slots * places.step if sampling.weights else indices, len(slots) - own)

    def substitute(self, seed: int, position: Position, slot: int, attempt: int) -> int:
        """A sample of the same shard, for a slot whose own cannot be read."""
        order = self._order(seed, position.epoch, position.dealt)
        place = np.array([position.step * self._batch_size + slot])
        return int(order[int(Keys(seed, position.epoch, place).uniform(SUBSTITUTE, attempt + 1)[0, -1] * len(order))])


def _places(sampling: Sampling, count: int, epoch: int, dealt: int) -> range:
    """The shard's share of the epoch's sequence of samples."""
    shards = sampling.num_shards
    if sampling.global_shuffle:  # dealt in turn, so that the steps so far have used a prefix of it
        return range(dealt + sampling.shard_id, count, shards)
    shard = sampling.shard_id if sampling.stick_to_shard else (sampling.shard_id + epoch) % shards
    return range(shard * count // shards, (shard + 1) * count // shards)


def _grouped(order: np.ndarray, groups: np.ndarray | None, batch_size: int) -> np.ndarray:
    """Each batch comes when its first sample would have. What is left over of each group comes last."""
    if groups is None:
        return order
    due = np.full(len(order), len(order))
    for group in np.unique(groups):
        places = np.flatnonzero(groups[order] == group)
        places = places[: len(places) // batch_size * batch_size]
        due[places] = places[::batch_size].repeat(batch_size)
    return order[np.lexsort((groups[order], due))]


def _order(
    sampling: Sampling, count: int, running_weights: np.ndarray, seed: int, epoch: int, dealt: int
) -> np.ndarray:
    """The shard's samples for an epoch. One that has none left after a move takes its filler from the last."""
    share = _places(sampling, count, epoch, dealt) or range(count - 1, count)
    places = np.arange(share.start, share.stop, share.step)
    seed = sampling.shuffle_seed if sampling.global_shuffle else sampling.seed or seed
    if sampling.weights:
        return pick(running_weights, Keys(seed, epoch, places).uniform(WEIGHTS)[:, 0])
    if sampling.global_shuffle:
        return hashes(seed, epoch, SHUFFLE, np.arange(count)).argsort()[places]
    return places[hashes(seed, epoch, SHUFFLE, places).argsort()] if sampling.random_shuffle else places
