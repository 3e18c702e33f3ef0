"""Several readers in one pipeline: which of them leads, and how the samples of the others line up with its own.

A batch has one order, and one name and label for each sample. They are those of the leading reader.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.columns import ANNOTATIONS, COMPONENTS, LABEL, Table
from arraykit.files.listing import LOOSE, Listing
from arraykit.sources import subsets
from arraykit.sources.contracts import Index, Reader
from arraykit.sources.pairs import partners
from arraykit.sources.sampler import EPOCH, Sampler, Sampling
from arraykit.tasks import Task


def _lists_labels(data: Index) -> bool:
    return bool(set(data.listing.classes) - {LOOSE}) or bool((data.listing.labels > 0).any())


def _second_targets(reader: Reader, leader: Reader) -> ValueError:
    return ValueError(
        f"{reader.name}: it has labels or components, but a pipeline takes those from one reader, and here that is "
        f"{leader.name}. Give them all to that one, and let the others give only their samples"
    )


def _leader(readers: Sequence[Reader], data: Sequence[Index]) -> int:
    """Returns the index of the leading reader.

    That is the first that has boxes; or else the first that is an iterator; or that has targets; or that reads files.
    """
    places = range(len(readers))
    targets = [each.has_targets() for each in data]

    def rank(at: int) -> tuple[bool, ...]:
        return readers[at].gives_boxes(), data[at].is_stream, targets[at], bool(data[at].listing.root)

    leader = max(places, key=rank)
    is_unlabelled_stream = data[leader].is_stream and not targets[leader]
    for at in places:
        if data[at].is_stream and not data[leader].is_stream:
            raise ValueError(
                f"{readers[at].name}: an iterator cannot follow {readers[leader].name}; give a source with __len__ "
                "and __getitem__"
            )
        would_lead = (at < leader or is_unlabelled_stream) and not readers[leader].gives_boxes()
        if at != leader and (targets[at] or (would_lead and _lists_labels(data[at]))):
            raise _second_targets(readers[at], readers[leader])
    return leader


def _order(reader: Reader, data: Index, leading: Index) -> list[int] | None:
    """For each sample of ``leading``, the index of its partner in ``data``. None means the same index.

    Files pair by their names. The samples of an external source have none, and pair by their indices.
    """
    if data.listing.root and leading.listing.root:
        return partners(leading.listing, data.listing)
    if (count := len(data.listing.names)) != (wanted := len(leading.listing.names)):
        raise ValueError(
            f"{reader.name}: it has {count:,} samples, and another of the pipeline's readers has {wanted:,}; they go "
            "side by side, so they must be equally many"
        )
    return None


def _reindexed(data: Index, found: Listing, own: Callable[[np.ndarray], np.ndarray]) -> Index:
    """Returns ``data`` with the listing ``found``. ``own`` turns indices of ``found`` into those of ``data``."""

    def values_of(values: Callable[[np.ndarray], Any]) -> Callable[[np.ndarray], Any]:
        return lambda indices: values(own(indices))

    return data._replace(
        listing=found,
        take=lambda table, indices: data.take(table, own(indices)),
        identify=lambda index: data.identify(int(own(np.array(index)))),
        values={name: values_of(values) for name, values in data.values.items()},
    )


def _following(reader: Reader, data: Index, leader: Reader, leading: Index) -> Index:
    """Returns ``data`` in the order of ``leading``, and without annotations."""
    order = _order(reader, data, leading)
    found = data.listing
    places = None if order is None else np.array(order)
    if order is not None:
        found = found._replace(names=[found.names[index] for index in order], labels=found.labels[order])

    def own(indices: np.ndarray) -> np.ndarray:
        if leading.is_stream and not data.is_stream:  # an iterator counts on through its epochs, and into its filler
            return np.minimum(indices % EPOCH, len(found.names) - 1)
        return indices if places is None else places[indices]

    def drop_annotations(table: Table) -> None:
        """Refuses a follower's labels. Only its first samples were checked when it was opened."""
        for row in table.good_rows() if LABEL in table else ():
            if not np.array_equal(table[LABEL][row], -1) or (COMPONENTS in table and table[COMPONENTS][row]):
                raise _second_targets(reader, leader)
        table.drop(ANNOTATIONS)

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        tasks = data.take(table, own(indices))
        if data.annotates:
            table.afterwards.append(functools.partial(drop_annotations, table))
        return tasks

    return _reindexed(data, found, own)._replace(take=take, annotates=False)


def _together(makers: Sequence[Callable[..., Sampler]], sampling: Sampling, count: int, batch_size: int) -> Sampler:
    first, *others = (make(sampling, count, batch_size) for make in makers)
    first.companions = others
    return first


def lined_up(readers: Sequence[Reader], data: Sequence[Index]) -> tuple[int, list[Index]]:
    """Returns which reader leads, and every reader's index in the order of the leader's samples or ``subset``.

    Raises ``ValueError`` if the readers' samples do not pair, or if the labels of one would be lost.
    """
    place, whole = _in_one_order(readers, data)
    if not (subset := readers[place].subset):
        return place, whole
    chosen = subsets.decode(subset, len(whole[place].listing.names), whole[place].listing)
    if not len(chosen):
        raise ValueError("subset: it has no samples, so there is nothing to load")
    return place, [_reindexed(each, each.listing.chosen(chosen), chosen.__getitem__) for each in whole]


def _in_one_order(readers: Sequence[Reader], data: Sequence[Index]) -> tuple[int, list[Index]]:
    if len(readers) == 1:
        return 0, list(data)
    place = _leader(readers, data)
    leader, leading = readers[place], data[place]
    if streams := [each.sampler for at, each in enumerate(data) if each.is_stream and at != place]:
        leading = leading._replace(sampler=functools.partial(_together, [leading.sampler, *streams]))
    pairs = enumerate(zip(readers, data, strict=True))
    return place, [leading if at == place else _following(*pair, leader, leading) for at, pair in pairs]
