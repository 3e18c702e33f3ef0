"""Worker threads that make batches ahead of time, the oldest first."""

import collections
import os
import threading
from collections.abc import Callable, Generator, Hashable, Iterable
from typing import Any, NamedTuple, Self

from arraykit.kernels.cpu.threads import work_alone
from arraykit.tasks import TaskList

_JOIN_SECONDS = 5


class Stage(NamedTuple):
    """Work that must be complete before its job goes on."""

    run: Callable[[], None]
    """Up to ``width`` threads call this at once. A call returns when there is no more work for it to take."""
    width: int = 1
    stop: Callable[[], None] | None = None
    """Makes the calls of ``run`` return early."""
    gated: bool = False
    """Whether the stage waits until its job is among the first ``gate`` of the queue. That bounds GPU memory."""

    @classmethod
    def of(cls, tasks: TaskList) -> Self:
        return cls(tasks.run, max(tasks.chunks, 1), tasks.stop)


Stages = Generator[Stage, None, Any]
"""A job: a generator that yields each stage, is resumed once that stage is complete, and returns its result."""


def run_now(steps: Stages) -> Any:
    """Runs a job on the calling thread, and returns its result."""
    while True:
        try:
            stage = next(steps)
        except StopIteration as stop:
            return stop.value
        stage.run()


_START = Stage(lambda: None)
_END = Stage(_START.run, width=0)


class _Job:
    """All fields are guarded by the scheduler's lock."""

    def __init__(self, key: Hashable, steps: Stages) -> None:
        self.key = key
        self.steps = steps
        self.stage = _START
        self.seats = 1  # how many more threads may join the stage
        self.running = 0
        self.done = self.cancelled = False
        self.result: Any = None
        self.stage_error: BaseException | None = None
        self.error: BaseException | None = None

    def resume(self) -> Stage:
        """Returns the next stage. If the last stage failed, its error is raised inside the job's generator."""
        try:
            return self.steps.throw(self.stage_error) if self.stage_error else next(self.steps)
        finally:
            self.stage_error = None

    def cancel(self) -> None:
        self.cancelled = True
        if self.stage.stop:
            self.stage.stop()


class Scheduler:
    """Runs a queue of jobs on worker threads, which always take the oldest job that has work for them.

    Nothing here refers to the pipeline, so the pipeline can be dropped, and that stops the threads.
    """

    def __init__(self, make: Callable[[Any], Stages], threads: int, gate: int, start: Callable[[], None]) -> None:
        """``make(key)`` gives the job for a key. Each thread calls ``start`` before its first stage."""
        self._make = make
        self._gate = gate
        self._start = start
        self._thread = threading.local()
        self.pid = os.getpid()
        lock = threading.RLock()  # the collector may close a scheduler from inside any of its methods
        self._work_ready = threading.Condition(lock)
        self._progress = threading.Condition(lock)
        self._jobs: collections.deque[_Job] = collections.deque()
        self._closed = False
        self._threads = [
            threading.Thread(target=self._serve, name="arraykit-worker", daemon=True) for _ in range(threads)
        ]
        for thread in self._threads:
            thread.start()

    def expect(self, keys: Iterable[Hashable]) -> None:
        """Makes the jobs of ``keys`` the queue.

        Jobs at its head that already match go on, and the rest are cancelled.
        """
        with self._progress:
            keys = list(keys)
            jobs = self._jobs
            kept = next((i for i, (job, key) in enumerate(zip(jobs, keys, strict=False)) if job.key != key), len(keys))
            dropped = [jobs.pop() for _ in range(kept, len(jobs))]
            for job in dropped:
                job.cancel()
            while any(job.running for job in dropped):  # so that their buffers are free for the new ones
                self._progress.wait()
            for job in dropped:
                job.steps.close()
            jobs.extend(_Job(key, self._make(key)) for key in keys[len(jobs) :])
            self._work_ready.notify_all()

    def wait(self) -> None:
        """Waits until the first job is done."""
        with self._progress:
            while not self._closed and not self._jobs[0].done:
                self._progress.wait()
            if self._closed:
                raise RuntimeError("Pipeline: it was closed while a batch was awaited")

    def take(self) -> Any:
        """Removes the first job, which must be done, and returns its result or raises its error."""
        with self._progress:
            job = self._jobs.popleft()
            self._work_ready.notify_all()  # the gate has moved
        try:
            if job.error:
                raise job.error
            return job.result
        finally:
            job.error = job.result = None  # the traceback holds this frame, and so would hold itself

    def close(self) -> None:
        if self.pid != os.getpid():  # the threads are the parent's, and one of them may have held the lock
            return
        with self._progress:
            self._closed = True
            for job in self._jobs:
                job.cancel()
            self._work_ready.notify_all()
            self._progress.notify_all()
        if threading.current_thread() not in self._threads:
            for thread in self._threads:
                thread.join(_JOIN_SECONDS)  # not for ever: the collector may call this under a lock that they need
            self._jobs.clear()

    def _claim(self) -> _Job | None:
        with self._work_ready:
            while not self._closed:
                for place, job in enumerate(self._jobs):
                    if job.seats and not (job.stage.gated and place >= self._gate):
                        job.seats -= 1
                        job.running += 1
                        return job
                job = None  # type: ignore[assignment]  # an idle thread must not hold a batch
                self._work_ready.wait()
        return None

    def _run(self, job: _Job) -> None:
        try:
            if not hasattr(self._thread, "started"):  # here, so that a failure reaches the consumer
                self._start()
                self._thread.started = True
            job.stage.run()
        except BaseException as error:
            job.stage_error = job.stage_error or error
        with self._progress:
            job.seats = 0
            if job.running > 1:
                job.running -= 1
                return
        # This thread is the stage's last, and the job counts as running until it has the next.
        following = None
        try:
            if job.cancelled:
                job.steps.close()
            else:
                following = job.resume()
        except StopIteration as stop:
            job.result = stop.value
        except BaseException as error:
            job.error = error
        with self._progress:
            job.running = 0
            job.stage, job.done = following or _END, not following
            job.seats = job.stage.width
            if job.seats > 1:
                self._work_ready.notify(job.seats - 1)
            if job.done or job.cancelled:
                self._progress.notify_all()

    def _serve(self) -> None:
        work_alone()
        while job := self._claim():
            self._run(job)
            del job
