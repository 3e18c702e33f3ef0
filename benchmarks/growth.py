"""What the cases of growth share: a job at two sizes, one ten times the other, must cost no more than ten times."""

import timeit
from collections.abc import Callable

from benchmarks.harness import Options, Result, extra_memory, interleave

ALLOWED = 12.5
"""Ten, and the quarter by which times vary."""

_NOISE_BYTES = 16 << 20
_SECONDS = 2  # for the turns of both, since short calls vary the most


def compare(
    title: str, small: Callable[[], object], large: Callable[[], object], options: Options
) -> tuple[Result, Result]:
    """Time, and memory on the host."""
    small()
    rounds = options.pick(max(int(_SECONDS / (11 * timeit.timeit(small, number=1))), 3), quick=1)
    short, long = interleave({"small": small, "large": large}, rounds=rounds).values()
    less, more = extra_memory(small), extra_memory(large)
    ratio = max(more, _NOISE_BYTES) / max(less, _NOISE_BYTES)
    return (
        Result(title, "time", long / short, at_most=ALLOWED, detail=f"{long * 1e3:.0f} and {short * 1e3:.0f} ms"),
        Result(title, "peak extra memory", ratio, at_most=ALLOWED, detail=f"{more / 1e6:.0f} and {less / 1e6:.0f} MB"),
    )
