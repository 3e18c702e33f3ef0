"""The instruction sets that a wheel has kernels for."""

_AVX2 = (
    "cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2",
    "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave",
)  # fmt: skip
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

LEVELS = {"x86-64-v3": _AVX2, "x86-64-v4": _AVX512}
"""LLVM's name of each level, and the features that it needs."""


def features_of(level: str) -> str:
    """As ``NUMBA_CPU_FEATURES`` takes them."""
    return ",".join(f"+{name}" for name in LEVELS[level])


def level_of(features: str) -> str | None:
    """The level whose kernels can stand in for those of a CPU with these features, if there is one.

    It has vectors as wide as that CPU's, since Python lays out some buffers by their width.
    """
    present = set(features.split(","))
    level = "x86-64-v4" if "+avx512f" in present else "x86-64-v3"
    return level if present.issuperset(features_of(level).split(",")) else None
