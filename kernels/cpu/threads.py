"""The threads that share a kernel's work.

None of Numba's own threading layers is safe both from several threads and after a fork. These threads are.
"""

import contextlib
import math
import numbers
import os
import queue
import threading
from collections.abc import Callable
from pathlib import Path

from arraykit.locks import new_lock

TASK_BYTES = 1 << 20
"""The least memory traffic that is worth waking a thread for."""

_CGROUP = Path("/sys/fs/cgroup")


def _quota() -> float:
    """How many CPUs' worth of time the control group allows, in either version's files."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError):
            quota, period = " ".join((_CGROUP / name).read_text() for name in names).split()
            if quota not in ("max", "-1"):
                return int(quota) / int(period)
    return math.inf


def available_cpus() -> int:
    """Returns how many CPUs this process can use, by its affinity and its control group's quota."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cpus, _quota()))


class _Job:
    """Tasks that any number of threads take in turn."""

    def __init__(self, task: Callable[[int], object], count: int) -> None:
        self.task: Callable[[int], object] | None = task
        self.pending = iter(range(count))  # next() on it is atomic
        self.outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def work(self) -> None:
        for index in self.pending:
            try:
                assert self.task is not None
                self.task(index)
            except Exception as error:
                self.outcomes.put(error)
            else:
                self.outcomes.put(None)


class _Crew:
    """The daemon threads that help callers with their jobs. More are started when a job asks for more."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self.lock = new_lock()
        self.size = 0  # guarded by lock

    def offer(self, job: _Job, threads: int) -> None:
        with self.lock:
            for _ in range(self.size, threads):
                threading.Thread(target=self.serve, name="arraykit-kernel", daemon=True).start()
                self.size += 1
        for _ in range(threads):
            self.jobs.put(job)

    def serve(self) -> None:
        while True:
            self.jobs.get().work()


class _ThisThread(threading.local):
    alone = False


_crew = _Crew()
_this_thread = _ThisThread()
_num_threads = 0

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Crew.__init__(_crew))


def set_num_threads(count: int) -> None:
    """Sets how many CPU threads the array functions, such as ``ak.resize``, may use. Results do not depend on it.

    It is also the default for pipelines and loaders that are given no ``num_threads``.

    Args:
        count: The number of threads, the caller's included.

    Example::

        ak.set_num_threads(4)
    """
    global _num_threads
    if not isinstance(count, numbers.Integral) or count < 1:
        raise ValueError(f"set_num_threads: count must be a positive integer, got {count!r}")
    _num_threads = int(count)


def get_num_threads() -> int:
    """Returns how many threads the array functions may use on the CPU.

    Until ``set_num_threads`` is called, that is the number of CPUs that the process's affinity and quota allow.
    """
    if not _num_threads:
        set_num_threads(available_cpus())
    return _num_threads


def work_alone() -> None:
    """Keeps the calling thread's kernels on that thread: for workers that are themselves one of many."""
    _this_thread.alone = True


def for_ranges(task: Callable[[int, int], object], count: int, nbytes: int) -> None:
    """Calls ``task(start, stop)`` on ranges that cover ``range(count)``, and waits for them all.

    ``nbytes`` is the job's memory traffic, which decides how many threads are worth using. ``task`` must hold
    references to the arrays that it touches, since after Ctrl-C other threads still finish their ranges.
    """
    threads = 1 if _this_thread.alone else get_num_threads()
    tasks = min(count, nbytes // TASK_BYTES, 4 * threads)  # several each, as threads run unevenly
    if threads == 1 or tasks < 2:
        if count:
            task(0, count)
        return
    job = _Job(lambda index: task(count * index // tasks, count * (index + 1) // tasks), tasks)
    _crew.offer(job, min(threads, tasks) - 1)
    job.work()
    errors = [error for _ in range(tasks) if (error := job.outcomes.get())]
    job.task = None  # a busy thread may find the job much later, and it must not hold the arrays till then
    if errors:
        raise errors[0]
