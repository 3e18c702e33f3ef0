"""Checkpoints whose names have a prefix that the store's lack, as those of a wrapped model have."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

T = TypeVar("T")

# Usual keys of a training checkpoint, then what DistributedDataParallel and torch.compile put before each name.
_WRAPPERS = re.compile(r"((model_)?state_dict\.|model\.)?(module\.|_orig_mod\.)*")


def under(prefix: str, sources: Mapping[str, T]) -> dict[str, T]:
    """The entries whose names start with ``prefix``, without it."""
    return {name.removeprefix(prefix): source for name, source in sources.items() if name.startswith(prefix)}


def unwrapped(sources: Mapping[str, T], wanted: Collection[str]) -> Mapping[str, T]:
    """Takes a wrapper's prefix off, if no name fits as it is and the wanted names are under exactly one wrapper."""
    if any(name in sources for name in wanted):
        return sources
    found = [prefix for prefix in _prefixes(sources, wanted) if _WRAPPERS.fullmatch(prefix)]
    return under(found[0], sources) if len(found) == 1 else sources


def hints(sources: Collection[str], missing: Collection[str]) -> list[str]:
    """Lines for an error, if the missing names differ from those of the file only by a prefix."""
    theirs, ours = _prefixes(sources, missing), _prefixes(missing, sources)
    return [
        *(f"it has {n} of the missing names under {p!r}: pass prefix={p!r}" for p, n in theirs.most_common(3)),
        *(f"it has {n} of the missing names without the store's {p!r}" for p, n in ours.most_common(1)),
    ]


def _prefixes(long_names: Collection[str], short_names: Collection[str]) -> Counter[str]:
    """Each prefix, with the number of long names that are that prefix and a short name."""
    short = set(short_names)
    return Counter(prefix for name in long_names for prefix, rest in _splits(name) if rest in short)


def _splits(name: str) -> Iterator[tuple[str, str]]:
    return ((name[: dot.end()], name[dot.end() :]) for dot in re.finditer(r"\.", name))
