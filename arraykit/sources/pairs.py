"""Matching the samples of two readers by their names, as an image with its mask."""

import itertools
import os
import re
from collections.abc import Sequence

from arraykit.errors import printable
from arraykit.files.listing import Listing

_WORD = re.compile(r"[0-9]+|[^\W\d_]+")

Words = tuple[str, ...]


def _stem(name: str) -> str:
    return os.path.splitext(os.path.basename(name))[0]


def _shared_start(rows: Sequence[Words]) -> Words:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(min(rows), max(rows), strict=False))
    return tuple(word for word, _ in pairs)


def _distinctive(names: Sequence[str]) -> tuple[list[Words], set[str]]:
    """Returns each stem's words and numbers without those that all stems begin or end with, and the removed ones."""
    rows = [tuple(_WORD.findall(_stem(name))) for name in names]
    start = _shared_start(rows)
    end = _shared_start([row[len(start) :][::-1] for row in rows])
    return [row[len(start) : len(row) - len(end)] for row in rows], {*start, *end}


def _keys(first: Listing, second: Listing) -> list[list[Words]]:
    """For each listing, what tells its samples apart. Partners have equal keys."""
    (ours, our_affixes), (theirs, their_affixes) = _distinctive(first.names), _distinctive(second.names)
    numbers = [set(filter(str.isdecimal, affixes)) for affixes in (our_affixes, their_affixes)]
    same_series = numbers[0] <= numbers[1] or numbers[1] <= numbers[0]  # unlike scan1_a and scan2_a
    if same_series and (any(ours) or our_affixes & their_affixes):
        return [ours, theirs]
    return [[(_stem(name),) for name in each.names] for each in (first, second)]


def partners(first: Listing, second: Listing) -> list[int] | None:
    """For each sample of ``first``, the index of its partner in ``second``; None if they are in one order already.

    Partners have the same stem, apart from what all stems of a listing begin or end with: ``1.jpg`` goes with
    ``1_mask.png``. Raises ``ValueError`` for a sample that has no partner, or may have several.
    """
    if list(map(_stem, first.names)) == list(map(_stem, second.names)):
        return None
    ours, theirs = _keys(first, second)
    if ours == theirs:
        return None
    places = {key: place for place, key in enumerate(theirs)}
    if len(ours) == len(theirs) == len(places) and places.keys() == set(ours):
        return [places[key] for key in ours]
    at = next(at for at, (a, b) in enumerate(itertools.zip_longest(ours, theirs)) if a != b)
    a, b = (printable(each.path(at)) if at < len(each.names) else "missing" for each in (first, second))
    raise ValueError(
        f"Pipeline: its readers must have the same file stems, apart from a common prefix or suffix, but sample "
        f"{at + 1} is {a} in one and {b} in another. They have {len(ours)} and {len(theirs)} samples; "
        "add, remove or rename files"
    )
