"""Parsing a memory limit: bytes, or a text such as "2GiB" or "80%"."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from arraykit.memory.policy.backing import SegmentBacking

_UNITS = {"": 1, "B": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("KMGT", 1)
    for suffix, base in (("B", 1000), ("IB", 1024))
}


class Limit(NamedTuple):
    """A limit, as a size in bytes or as a fraction of the device's memory. With both at 0 there is no limit."""

    size: int = 0
    fraction: float = 0.0

    def in_bytes(self, memory: SegmentBacking) -> int:
        return max(1, int(self.fraction * memory.capacity())) if self.fraction else self.size


def parse_limit(limit: Any, name: str = "limit") -> Limit:
    """Parse None, a whole number of bytes, or a text. ``name`` is the argument's name, for errors."""
    if limit is None:
        return Limit()
    problem = f'{name} must be a whole number of bytes, or a text such as "2GiB" or "80%", got {limit!r}'
    if isinstance(limit, str):
        match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]*)?|\.[0-9]+)\s*(%|[A-Z]*)\s*", limit.upper())
        if match and match[2] == "%" and float(match[1]) <= 100:
            return Limit(fraction=float(match[1]) / 100)
        if match and match[2] in _UNITS and (match[1].isdigit() or _UNITS[match[2]] > 1):
            return Limit(math.ceil(float(match[1]) * _UNITS[match[2]]))
        raise ValueError(problem)
    if isinstance(limit, bool) or not isinstance(limit, int | float | np.integer | np.floating):
        raise TypeError(problem)
    if limit < 0 or limit % 1 != 0:
        raise ValueError(problem)
    return Limit(int(limit))
