"""Patterns that name several archives, as in ``train-{000..127}.tar``."""

import fnmatch
import glob
import itertools
import math
import os
import re

from arraykit.files import listing, paths

MAX_PATHS = 1_000_000

_GROUP = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{},]*(?:,[^{},]*)+)\}")


def _count(group: str) -> int:
    first, _, last = group.partition("..")
    return group.count(",") + 1 if "," in group else abs(int(last) - int(first)) + 1


def _choices(group: str) -> list[str]:
    """Expands a group in braces. As in a shell, an end that starts with 0 pads all numbers to the same width."""
    if "," in group:
        return group.split(",")
    ends = group.split("..")
    width = max(map(len, ends)) if any(len(end) > 1 and end[0] == "0" for end in ends) else 0
    first, last = map(int, ends)
    step = 1 if first <= last else -1
    return [f"{number:0{width}}" for number in range(first, last + step, step)]


def _matches(pattern: str) -> list[str]:
    """Returns the paths that fit a shell's wildcards. For a URL, the folder before the first wildcard is listed."""
    if not paths.prefix_of(pattern):
        return glob.glob(os.path.expanduser(pattern))
    prefix = paths.prefix_of(pattern)
    folder = (prefix + re.split(r"[*?\[]", pattern.removeprefix(prefix))[0]).rpartition("/")[0]
    listed = listing.scan_folder(folder, bool).names if paths.storage_of(pattern).may_be_folder(folder) else []
    wanted = pattern.count("/")
    return fnmatch.filter([path for name in listed if (path := f"{folder}/{name}").count("/") == wanted], pattern)


def expanded(owner: str, path: str) -> list[str]:
    """Expands the ranges, lists in braces and wildcards in ``path``. A local file that exists stands for itself."""
    if is_url := bool(paths.prefix_of(path)):  # a server may refuse to say whether a pattern exists
        path = paths.absolute(path)
    elif paths.exists(paths.absolute(path)):
        return [path]
    has_query = is_url and path.startswith(("http://", "https://"))
    pieces = _GROUP.split(path)
    if (count := math.prod(map(_count, pieces[1::2]))) > MAX_PATHS:
        raise ValueError(f"{owner}: {path!r} names {count:,} files, and the limit is {MAX_PATHS:,}; check its ranges")
    choices = (_choices(piece) if place % 2 else [piece] for place, piece in enumerate(pieces))
    found = []
    for each in map("".join, itertools.product(*choices)):
        matches = _matches(each) if "*" in each or ("?" in each and not has_query) else []
        found += sorted(matches, key=os.fsencode) or [each]
    return found
