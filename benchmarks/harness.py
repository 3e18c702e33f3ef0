"""What every case shares: its options, interleaved timing, and the record of a result."""

import ctypes
import gc
import importlib.util
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import arraykit as ak

THREADS = 2
"""For us and for every peer."""

EMULATED = importlib.util.find_spec("softgpu") is not None

_Value = TypeVar("_Value")


@dataclass(frozen=True)
class Options:
    data: Path | None = None
    """The user's own images, in place of the generated ones."""
    traces: Path | None = None
    """A folder of allocation traces."""
    quick: bool = False
    """Small sizes and few rounds: checks that a case runs, and measures nothing worth keeping."""

    def pick(self, usual: _Value, *, quick: _Value) -> _Value:
        return quick if self.quick else usual


@dataclass(frozen=True)
class Result:
    """One line of the report. It meets its target if ``value`` lies within the bounds that are given."""

    job: str
    measure: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return bool(self.value >= self.at_least)
        return None if self.at_most is None else bool(self.value <= self.at_most)


class Unavailable(Exception):
    """A case raises it if it cannot go on, or yields it for one peer. The message says what is missing."""


def installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:  # a parent package is missing
        return False


def cuda_torch() -> Any:
    """torch, or None unless it can use the GPU."""
    torch = importlib.import_module("torch") if installed("torch") else None
    return torch if torch and torch.cuda.is_available() else None


def require(*modules: str) -> None:
    if missing := [module for module in modules if not installed(module)]:
        raise Unavailable(f"needs {', '.join(missing)}")


def interleave(
    contenders: dict[str, Callable[[], object]], *, rounds: int, calls: int = 1, settle: float = 0
) -> dict[str, float]:
    """Median seconds a call. After a call each to warm up, contenders take turns of ``calls`` calls.

    With ``settle``, a turn starts with a pause of that many seconds and an untimed call: OpenMP's threads go on
    spinning after their work, and would take a core from the next contender.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for contender in contenders.values():
        contender()
    for _ in range(rounds):
        for name, contender in contenders.items():
            if settle:
                time.sleep(settle)
                contender()
            start = time.perf_counter()
            for _ in range(calls):
                contender()
            times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _resident(field: str) -> int:
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def extra_memory(job: Callable[[], object]) -> int:
    """How far the resident set, mapped files included, rises above where it was."""
    gc.collect()
    ak.default_pool("cpu").free_all_blocks()
    ctypes.CDLL(None).malloc_trim(0)  # or the job could reuse what an earlier one freed, unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    job()
    return _resident("VmHWM") - before
