"""Where a pipeline's time goes."""

import dataclasses
import time
from collections.abc import Sequence

from arraykit.locks import new_lock

_STAGES = ("load", "decode", "process", "transfer")


@dataclasses.dataclass(frozen=True)
class TimingInfo:
    """The result of ``Pipeline.timing_info``: microseconds since the pipeline was built, summed over its threads.

    All are times on the host. They do not include what the GPU spends on queued work.
    """

    load_time: int
    """Spent reading files and their headers."""
    decode_time: int
    """Spent decoding images, or reading arrays."""
    process_time: int
    """Spent running the operators, or queueing them on the GPU."""
    transfer_time: int
    """Spent queueing copies between host and device."""
    wait_time: int
    """Spent by your program in waiting for batches."""
    bottleneck: str
    """``"consumer"`` if your program waited for under a tenth of its time, or else the longest stage.

    The stages are ``"load"``, ``"decode"``, ``"process"`` and ``"transfer"``.
    """


class Clock:
    """Sums the seconds that any thread spends on each stage."""

    def __init__(self) -> None:
        self._lock = new_lock()
        self._seconds = dict.fromkeys((*_STAGES, "wait", "consumer"), 0.0)  # guarded by the lock

    def charge(self, stage: str, since: float) -> float:
        """Adds the time from ``since`` until now to ``stage``, and returns the present time."""
        now = time.perf_counter()
        with self._lock:
            self._seconds[stage] += now - since
        return now

    def add(self, seconds: Sequence[float]) -> None:
        """Adds what a list of tasks has taken, by ``Account``."""
        with self._lock:
            for stage, spent in zip(_STAGES, seconds, strict=False):
                self._seconds[stage] += spent

    def read(self) -> TimingInfo:
        with self._lock:
            seconds = dict(self._seconds)
        bottleneck = "consumer" if 9 * seconds["wait"] < seconds["consumer"] else max(_STAGES, key=seconds.__getitem__)
        load, decode, process, transfer, wait = (round(seconds[stage] * 1e6) for stage in (*_STAGES, "wait"))
        return TimingInfo(load, decode, process, transfer, wait, bottleneck)
