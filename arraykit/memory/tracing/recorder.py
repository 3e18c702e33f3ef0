"""Keeping a summary of a CUDA pool's memory in a file, for another process to report on."""

import atexit
import collections
import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from arraykit.locks import new_lock
from arraykit.memory.core.records import ArenaRecord, Block
from arraykit.memory.policy.work_queues import WorkQueue
from arraykit.memory.pool import TensorPool, resource_of
from arraykit.memory.tracing.observers import BETWEEN_FRAMES, Stack
from arraykit.memory.tracing.timeline import Summary, Timeline

_SECONDS_BETWEEN_WRITES = 2
_GROWTH_BETWEEN_WRITES = 1.05


class Recorder:
    """A watcher of a pool, which keeps ``PID.json`` in a folder.

    Workers are often killed, and never reach their exit. So the file is also written whenever the count of events or
    the memory has grown by a twentieth, and every few seconds.
    """

    def __init__(self, pool: TensorPool, folder: str) -> None:
        self._resource: Any = resource_of(pool)
        self._folder = Path(folder)
        self._lock = new_lock()  # never waited for, since a finalizer may allocate on the thread that holds it
        self._reset()

    def start(self) -> None:
        self._resource.observers.note_origins(True)
        self._resource.observers.add(self)
        atexit.register(self._finish)
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._timelines: dict[ArenaRecord, Timeline] = {}
        self._events: collections.deque[tuple[Any, ...]] = collections.deque()
        self._began = self._written_at = time.monotonic_ns()
        self._written: dict[ArenaRecord, tuple[int, int]] = {}  # the events and the most live bytes, at the last write

    def allocated(
        self, state: ArenaRecord, block: Block, nbytes: int, work_queue: WorkQueue, stack: Stack, when: int
    ) -> None:
        self._events.append(
            (state, block.address, nbytes, BETWEEN_FRAMES.join(stack), when, state.total, state.spilled)
        )
        self._update(always_write=False)

    def freed(self, state: ArenaRecord, block: Block, when: int) -> None:
        self._events.append((state, block.address, 0, "", when, state.total, state.spilled))

    def _finish(self) -> None:
        self._resource.observers.settle()
        self._update(always_write=True)

    def _update(self, always_write: bool) -> None:
        if self._lock.locked():
            return
        with self._lock:
            is_due = always_write or time.monotonic_ns() - self._written_at > _SECONDS_BETWEEN_WRITES * 1e9
            while self._events:
                state, address, nbytes, origin, when, reserved, spilled = self._events.popleft()
                timeline = self._timelines.get(state) or self._timelines.setdefault(state, Timeline())
                if nbytes:
                    timeline.allocate(address, nbytes, origin, (when - self._began) / 1e9, reserved, spilled)
                else:
                    timeline.free(address, (when - self._began) / 1e9, reserved, spilled)
                events, peak = self._written.get(state, (0, 0))
                is_due |= timeline.events > _GROWTH_BETWEEN_WRITES * events
                is_due |= timeline.peak > _GROWTH_BETWEEN_WRITES * peak
            if is_due and self._timelines:
                self._write()

    def _write(self) -> None:
        self._written_at = time.monotonic_ns()
        self._written = {state: (timeline.events, timeline.peak) for state, timeline in self._timelines.items()}
        summaries = {
            device: timeline.summary()
            for device, streams in list(self._resource.devices.streams.items())
            if (timeline := self._timelines.get(streams.arena.state)) and timeline.events
        }
        path = self._folder / f"{os.getpid()}.json"
        # The program goes on, even if the report has been made and the folder is gone.
        with contextlib.suppress(OSError):
            path.with_suffix(".part").write_text(json.dumps(summaries))
            path.with_suffix(".part").replace(path)


def read_summaries(folder: str) -> dict[tuple[int, int], Summary]:
    """What recorders have left in the folder, by process id and device."""
    return {
        (int(path.stem), int(device)): Summary.from_json(values)
        for path in Path(folder).glob("*.json")
        for device, values in json.loads(path.read_text()).items()
    }
