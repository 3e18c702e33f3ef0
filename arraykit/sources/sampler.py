"""Which samples make which batch: a pure function of seed, epoch and step."""

import functools
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.kernels.counting import ceil_div
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument
from arraykit.ops.core.randomness import SEED, hashes
from arraykit.sources import subsets
from arraykit.sources.randomness import DEAL, SHUFFLE, SUBSTITUTE, WEIGHTS, Keys, pick
from arraykit.types import LastBatchPolicy

_FILL, _DROP, _PARTIAL = LastBatchPolicy

DEALS = "ranges", "once", "each epoch"
"""How ``random_shuffle`` shares the samples out: as ranges of the listing, or at random, once or for each epoch."""


def _weights(values: object) -> tuple[float, ...]:
    weights = np.asarray(values, np.float32)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all() or (weights.size and not weights.any()):
        raise ValueError
    return tuple(weights.tolist())


EPOCH = 1 << 32
"""The index of an iterator's sample is its epoch times this, plus its place in that epoch."""


class Sampling(Declaration):
    """The shard keywords, which every reader has: they choose the samples of each batch.

    ``docs/pipeline.md`` describes the public ones, under "Epochs and shards".
    """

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
    """The seed of the order within a shard. 0 means the pipeline's seed."""
    subset: str = argument(subsets.SUBSET, "")
    """The samples that are used, as ``subsets.encode`` spells them, or empty for all.

    Shards and ``weights`` then cover only the subset.
    """

    # These record what follows from the keywords that a program left out; see `implied_by`.
    deal: str = argument(checks.one_of(*DEALS), "ranges", public=False)
    filler: bool = argument(checks.FLAG, True, public=False)
    """Whether iteration fills the last batch as ``last_batch_policy`` says. ``run()`` always does."""
    follows_seed: bool = argument(checks.FLAG, False, public=False)
    """Whether a single shard's ``global_shuffle`` uses the pipeline's seed in place of ``shuffle_seed``."""
    shard_by_rank: bool = argument(checks.FLAG, False, public=False)
    """Whether a launcher's rank chooses the shard."""
    exact: bool = argument(checks.FLAG, False, public=False)
    """Whether epochs follow the rules of ``Loader``.

    Samples are then dealt to the shards in turn even if they are not shuffled, and a shuffle uses the pipeline's seed.
    A shard may run out, or have no sample at all. An unshuffled epoch leaves a bad sample out, with no substitute.
    """

    def sampling(self) -> dict[str, Any]:
        """Returns the shard keywords, by name."""
        return {name: getattr(self, name) for name in Sampling.arguments()}

    def implied_by(self, given: Container[str]) -> dict[str, Any]:
        """Returns the non-public arguments, which follow from which shard keywords the user has ``given``."""
        return {
            "deal": "once" if "stick_to_shard" in given and self.stick_to_shard else "each epoch",
            "filler": "last_batch_policy" in given,
            "follows_seed": "shuffle_seed" not in given,
            "shard_by_rank": "shard_id" not in given and ("num_shards" not in given or self.num_shards > 1),
        }


class Rules(NamedTuple):
    """The settings that decide an epoch's order.

    An epoch ends by the rules that it began with, so that it stays whole.
    """

    deal: str
    own_seed: int
    """The seed of the order within the shard."""
    shared_seed: int
    """The seed of the permutation that all shards share."""
    filler: bool


class Position(NamedTuple):
    """Identifies the batch that comes next."""

    epoch: int
    dealt: int = 0
    """Samples of this epoch that were used before the job moved to its present shards."""
    step: int = 0
    rules: Rules | None = None
    """The rules by which the epoch began, if a restore or a new seed has changed the pipeline's own since."""


class Selection(NamedTuple):
    """The samples of a batch. The last ``padding`` of them are filler."""

    indices: np.ndarray
    draw_indices: np.ndarray
    """The indices that key the samples' draws. With ``weights`` a sample can repeat, so these are places in the epoch.
    """
    padding: int


class Sampler:
    """Selects the samples of each batch of one shard. All shards take the same number of steps.

    Filler is the repeated samples that complete an epoch's last batch. Without filler, a shard that would run out one
    step early holds its last sample back for that step.

    The engine makes one through ``Index.sampler``, and calls ``select`` on any worker thread. A subclass may change the
    order, as ``BlockSampler`` does.
    """

    resumes = True
    """Whether any position can be reached directly, as a checkpoint needs. That is false for an iterator."""
    companions: Sequence["Sampler"] = ()
    """The samplers of a pipeline's other iterators, which ``prepare`` must keep in step."""

    def __init__(self, sampling: Sampling, count: int, batch_size: int, groups: np.ndarray | None = None) -> None:
        """``count`` is the number of samples, or of those in the ``subset`` if there is one.

        ``groups`` has a number for each sample of the whole data set. With it, a batch has samples of one group as far
        as possible.
        """
        if groups is not None and sampling.subset:
            groups = groups[subsets.decode(sampling.subset, len(groups))]
        self._sampling = sampling
        self._count = count
        self._batch_size = batch_size
        name, shards = sampling.name, sampling.num_shards
        if sampling.shard_id >= shards:
            raise ValueError(f"{name}: shard_id must be below num_shards, which is {shards}, got {sampling.shard_id}")
        if count < shards and not sampling.exact:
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
        sampling = self._sampling
        left = max(self._count - dealt, 0)
        length = self._divided(left, sampling.num_shards)
        if sampling.shard_size < 0:
            return length
        asked = max(sampling.shard_size - dealt // sampling.num_shards, 0)
        return min(asked, length) if sampling.last_batch_policy == _DROP else asked

    def steps(self, dealt: int = 0) -> int:
        """The number of batches in an epoch, after ``dealt`` samples of it. It is the same for all shards."""
        return self._divided(self._length(dealt), self._batch_size)

    def last_position(self) -> Position:
        return Position(0, 0, self.steps() - 1)

    def shard_samples(self, position: Position) -> int:
        """How many samples of its own this shard has in that epoch."""
        places = places_of(self._sampling, self._count, position.epoch, position.dealt)
        return min(len(places), self._length(position.dealt))

    def filler_count(self, position: Position) -> int:
        """How many samples this shard lacks to fill the epoch's last batch."""
        missing = self.steps(position.dealt) * self._batch_size - self.shard_samples(position)
        return min(max(missing, 0), self._batch_size)

    def rules(self, seed: int, position: Position) -> Rules:
        """The rules of the epoch at ``position``, for a pipeline with that ``seed``."""
        if position.rules:
            return position.rules
        sampling = self._sampling
        is_alone = sampling.follows_seed and sampling.global_shuffle and sampling.num_shards == 1
        own_seed = sampling.seed or seed
        return Rules(
            sampling.deal, own_seed, own_seed if is_alone or sampling.exact else sampling.shuffle_seed, sampling.filler
        )

    def _is_stretched(self) -> bool:
        """Whether ``shard_size`` asks for more samples than any shard has, and so for filler."""
        return self._sampling.shard_size > ceil_div(self._count, self._sampling.num_shards)

    def has_filler(self, position: Position, asked: bool | None) -> bool:
        """Returns the ``filler`` to pass to ``select``. ``asked`` is the consumer's wish, or None for the reader's.

        The result is True wherever it makes no difference, so that prefetched batches serve any consumer.
        """
        if position.step < self.steps(position.dealt) - 2 or self._is_stretched():
            return True
        return self.rules(0, position).filler if asked is None else asked

    def _short_shards(self, dealt: int) -> int:
        """How many shards have no sample of their own for the last step."""
        before = (self.steps(dealt) - 1) * self._batch_size * self._sampling.num_shards
        return max(self._sampling.num_shards - (self._count - dealt - before), 0)

    def require_even(self) -> None:
        """Refuses, on every shard alike, an epoch that cannot have equal steps without filler."""
        if self._batch_size == 1 and self._short_shards(0) and not self._sampling.exact:
            raise ValueError(
                f"{self._sampling.name}: with batch_size=1, {self._sampling.num_shards} shards cannot share "
                f"{self._count} samples in equal steps. Use a larger batch, or give last_batch_policy: "
                "types.LAST_BATCH_FILL repeats a sample, which batch.padding marks, and LAST_BATCH_DROP leaves some out"
            )

    def is_only_filler(self, position: Position) -> bool:
        """Whether this shard has no sample of its own for that step, not even by holding one back."""
        own = self.shard_samples(position)
        return own <= position.step * self._batch_size and (self._batch_size == 1 or not own)

    def used(self, position: Position, filler: bool) -> int:
        """How many samples of the epoch all shards together have delivered before that position."""
        holds_back = not filler and self._batch_size > 1 and 0 < position.step == self.steps(position.dealt) - 1
        held = self._short_shards(position.dealt) if holds_back else 0
        return position.dealt + position.step * self._batch_size * self._sampling.num_shards - held

    def upcoming(self, position: Position) -> Iterator[Position]:
        """Yields the positions from ``position`` on, through all later epochs."""
        while True:
            yield from (position._replace(step=step) for step in range(position.step, self.steps(position.dealt)))
            position = Position(position.epoch + 1)

    def prepare(self, current: Position, upcoming: Iterable[Position]) -> None:
        """A hook that the consumer's thread calls before the ``upcoming`` batches are made. Iterators read there."""

    def _shard(self, seed: int, position: Position) -> np.ndarray:
        return self._order(self.rules(seed, position), position.epoch, position.dealt)

    def own_order(self, seed: int, position: Position) -> np.ndarray:
        """The samples that this shard delivers in that epoch, in their order and without filler."""
        return self._shard(seed, position)[: self.shard_samples(position)]

    def select(self, seed: int, position: Position, filler: bool = True) -> Selection:
        """Returns the samples of the batch at ``position``. ``filler`` says whether a last batch is filled up."""
        sampling, size = self._sampling, self._batch_size
        places = places_of(sampling, self._count, position.epoch, position.dealt)
        order = self._shard(seed, position)
        real = self.shard_samples(position)
        slots = np.arange(position.step * size, (position.step + 1) * size)
        last_step = self.steps(position.dealt) - 1
        if not filler and size > 1 and 0 < real == last_step * size:
            slots = np.array([real - 1]) if position.step == last_step else slots[slots < real - 1]
        own = int((slots < real).sum())
        if sampling.last_batch_policy == _PARTIAL or not filler:
            slots = slots[: max(own, 1)]
        slots = np.minimum(slots, max(real - 1, 0)) if sampling.pad_last_batch else slots % max(real, 1)
        indices = order[slots]
        return Selection(indices, places.start + slots * places.step if sampling.weights else indices, len(slots) - own)

    def leaves_out(self) -> bool:
        """Whether a batch goes without a sample that is skipped. Otherwise it gets a ``substitute``."""
        return self._sampling.exact and not self._sampling.global_shuffle

    def substitute(self, seed: int, position: Position, slot: int, attempt: int) -> int:
        """Picks a sample of the same shard, for the row ``slot`` whose own sample cannot be read."""
        order = self._shard(seed, position)
        place = np.array([position.step * self._batch_size + slot])
        return int(order[int(Keys(seed, position.epoch, place).uniform(SUBSTITUTE, attempt + 1)[0, -1] * len(order))])


def places_of(sampling: Sampling, count: int, epoch: int, dealt: int) -> range:
    """Returns the places in the epoch's sequence of samples that this shard takes."""
    shards = sampling.num_shards
    if sampling.global_shuffle or sampling.exact:  # dealt in turn, so that the steps so far have used a prefix of it
        return range(dealt + sampling.shard_id, count, shards)
    shard = sampling.shard_id if sampling.stick_to_shard else (sampling.shard_id + epoch) % shards
    return range(shard * count // shards, (shard + 1) * count // shards)


def _grouped(order: np.ndarray, groups: np.ndarray | None, batch_size: int) -> np.ndarray:
    """Reorders samples into batches of one group each.

    A batch comes when its first sample would have come. What is left over of each group comes last.
    """
    if groups is None:
        return order
    due = np.full(len(order), len(order))
    for group in np.unique(groups):
        places = np.flatnonzero(groups[order] == group)
        places = places[: len(places) // batch_size * batch_size]
        due[places] = places[::batch_size].repeat(batch_size)
    return order[np.lexsort((groups[order], due))]


def _order(
    sampling: Sampling, count: int, running_weights: np.ndarray, rules: Rules, epoch: int, dealt: int
) -> np.ndarray:
    """Returns the shard's samples for an epoch.

    A shard may have none left after the job has moved to more shards. It then gets the epoch's last, as filler.
    """
    share = places_of(sampling, count, epoch, dealt) or range(count - 1, count)
    places = np.arange(share.start, share.stop, share.step)
    seed = rules.shared_seed if sampling.global_shuffle else rules.own_seed
    if sampling.weights:
        return pick(running_weights, Keys(seed, epoch, places).uniform(WEIGHTS)[:, 0])
    if sampling.global_shuffle:
        return hashes(seed, epoch, SHUFFLE, np.arange(count)).argsort()[places]
    if not sampling.random_shuffle:
        return places
    if rules.deal != "ranges" and sampling.num_shards > 1:  # by a seed that all ranks share, whatever their own are
        places = hashes(rules.shared_seed, 0 if rules.deal == "once" else epoch, DEAL, np.arange(count)).argsort()[
            places
        ]
    return places[hashes(seed, epoch, SHUFFLE, places).argsort()]
