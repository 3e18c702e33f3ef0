"""Work on the rows of a batch, as a list of tasks that any number of threads run without the GIL.

Python plans a whole batch, and writes a ``Task`` for each thing to do. The rows are cut into chunks. A thread claims a
chunk, takes it through all the tasks while its data is in the CPU's cache, and claims the next. The thread returns to
Python only for a task that is written in Python.
"""

import array
import enum
import functools
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.device import address_of
from arraykit.kernels.cpu import loop
from arraykit.kernels.cpu.calling import MAX_ARGUMENTS
from arraykit.kernels.cpu.compile import kernel_address
from arraykit.memory import outputs


class Account(enum.IntEnum):
    """The total of ``Pipeline.timing_info`` that a task's time is added to."""

    LOAD = 0
    DECODE = 1
    PROCESS = 2


_SPARE = loop.TIMES + len(Account)  # in a thread's state, where the cursor ends and the loop's own room starts


class ThreadMemory(threading.local):
    """A scratch buffer for each thread, which the thread keeps from batch to batch."""

    def __init__(self, zeroed: bool = False) -> None:
        self._array = np.empty(0, np.uint8)
        self._zeroed = zeroed

    def at_least(self, nbytes: int) -> np.ndarray:
        """Returns the calling thread's buffer, with at least ``nbytes``. Growing it loses its content."""
        if nbytes > self._array.size:
            self._array = outputs.empty((nbytes + nbytes // 4,), np.uint8, "cpu")
            if self._zeroed:
                self._array[:] = 0
        return self._array


class Late:
    """An argument of a kernel whose value is known only once a thread has claimed a chunk.

    For the chunk of rows from ``start`` to ``stop``, the value is ``constant + per_start * start + per_stop * stop -
    origins[start]``. With ``memory``, the address of the thread's buffer is added, and that buffer has at least
    ``nbytes``.
    """

    __slots__ = ("constant", "memory", "nbytes", "origins", "per_start", "per_stop")

    def __init__(
        self,
        constant: int = 0,
        *,
        per_start: int = 0,
        per_stop: int = 0,
        origins: np.ndarray | None = None,
        memory: ThreadMemory | None = None,
        nbytes: int = 0,
    ) -> None:
        self.constant = constant
        self.per_start = per_start
        self.per_stop = per_stop
        self.origins = origins
        self.memory = memory
        self.nbytes = nbytes

    def __mul__(self, factor: int) -> "Late":
        """Scales ``START`` or ``STOP``. Any other terms are dropped."""
        return Late(per_start=self.per_start * factor, per_stop=self.per_stop * factor)

    def __add__(self, other: "Late | int") -> "Late":
        """``other`` is an integer, or a multiple of ``START`` or ``STOP``."""
        other = other if isinstance(other, Late) else Late(other)
        return Late(
            self.constant + other.constant, per_start=self.per_start + other.per_start,
            per_stop=self.per_stop + other.per_stop, origins=self.origins, memory=self.memory, nbytes=self.nbytes,
        )  # fmt: skip

    __radd__ = __add__


START, STOP = Late(per_start=1), Late(per_stop=1)
"""The chunk's first row, and the row after its last."""


class Task(NamedTuple):
    """One piece of work, which is done for each chunk of rows."""

    kernel: Callable[..., Any]
    """A CPU kernel, or a Python function of ``(start, stop)``.

    If the function returns False, the chunk's later tasks are skipped.
    """
    arguments: Sequence[Any] = ()
    """The kernel's arguments: integers, flags, ``Late`` values, or contiguous arrays, passed by address."""
    account: Account = Account.PROCESS
    where: np.ndarray | None = None
    """A flag byte for each row, which earlier tasks may set. The task runs only on chunks that have a flag set."""
    owner: object = None
    """Keeps alive whatever the integers point to."""
    is_upkeep: bool = False
    """True for a Python task that works on no sample, such as one that finds more memory. ``explain`` ignores it."""

    def is_python(self) -> bool:
        return not kernel_address(self.kernel)


def _note_and_run(noted: set[int], step: int, function: Callable[[int, int], Any], start: int, stop: int) -> Any:
    noted.add(step)
    return function(start, stop)


def noting_python(tasks: Sequence[Task], noted: set[int], step: int) -> list[Task]:
    """Returns ``tasks``, wrapped so that ``step`` is added to ``noted`` when a Python one runs, for ``explain``."""
    return [
        Task(functools.partial(_note_and_run, noted, step, task.kernel), *task[1:])
        if task.is_python() and not task.is_upkeep
        else task
        for task in tasks
    ]


def even_chunks(count: int, rows: int) -> np.ndarray:
    """Returns the bounds that cut ``count`` rows into chunks of ``rows`` each."""
    return np.array([*range(0, count, max(rows, 1)), count])


class TaskList:
    """Runs a list of tasks on every chunk of a batch. Threads share the chunks by calling ``run``."""

    def __init__(
        self, tasks: Sequence[Task], bounds: np.ndarray, charge: Callable[[Sequence[float]], None] | None = None
    ) -> None:
        """Chunk ``i`` is the rows from ``bounds[i]`` to ``bounds[i + 1]``. ``charge`` gets seconds by ``Account``."""
        self._tasks = tasks
        self._bounds = np.ascontiguousarray(bounds, np.int64)
        self._charge = charge
        self.chunks = len(bounds) - 1 if tasks else 0
        self._counter = np.zeros(1, np.int64)
        self._per_thread: dict[ThreadMemory, tuple[int, list[int]]] = {}  # its size, and the words that need it
        self._words = array.array("q", bytes(8 * len(tasks) * loop.TASK_WORDS))
        for number, task in enumerate(tasks):
            self._write(task, number * loop.TASK_WORDS)

    def _write(self, task: Task, row: int) -> None:
        words = self._words
        assert len(task.arguments) <= MAX_ARGUMENTS
        where = 0 if task.where is None else address_of(task.where)
        words[row + loop.KERNEL] = kernel_address(task.kernel)
        words[row + loop.WHERE] = where
        words[row + loop.ACCOUNT] = task.account
        words[row + loop.COUNT] = len(task.arguments)
        at = row + loop.HEAD
        for argument in task.arguments:
            if type(argument) is Late:
                origins = 0 if argument.origins is None else address_of(argument.origins)
                words[at + loop.CONSTANT] = argument.constant
                words[at + loop.PER_START] = argument.per_start
                words[at + loop.PER_STOP] = argument.per_stop
                words[at + loop.ORIGINS] = origins
                if argument.memory is not None:
                    nbytes, places = self._per_thread.get(argument.memory, (0, []))
                    places.append(at)
                    self._per_thread[argument.memory] = max(nbytes, argument.nbytes), places
            else:
                words[at] = address_of(argument) if isinstance(argument, np.ndarray) else int(argument)
            at += loop.TERMS

    def run(self) -> None:
        """Takes chunks until none is left. Any number of threads may call it at once."""
        words = self._words[:] if self._per_thread else self._words
        for memory, (nbytes, places) in self._per_thread.items():
            address = address_of(memory.at_least(nbytes))
            for place in places:
                words[place] += address
        state = np.zeros(_SPARE + MAX_ARGUMENTS + 2, np.int64)
        state[loop.TASK] = len(self._tasks)
        cursor = address_of(state)
        run_tasks = loop.run_tasks()
        arguments = (
            words.buffer_info()[0], len(self._tasks), address_of(self._bounds), self.chunks, address_of(self._counter),
            cursor, cursor + 8 * _SPARE,
        )  # fmt: skip
        try:
            while (outcome := run_tasks(*arguments)) == loop.NEEDS_PYTHON:
                self._run_python(state)
            if outcome == loop.FAILED:  # kernels check nothing, so this is all that one can raise
                raise MemoryError("there is not enough memory for a kernel's scratch space")
        except BaseException:
            self.stop()
            raise
        finally:
            if self._charge:
                self._charge([spent / 1e9 for spent in state.tolist()[loop.TIMES : _SPARE]])

    def _run_python(self, state: np.ndarray) -> None:
        chunk, number = state[: loop.TIMES].tolist()
        task = self._tasks[number]
        began = time.perf_counter_ns()
        goes_on = task.kernel(*self._bounds[chunk : chunk + 2].tolist()) is not False
        state[loop.TIMES + task.account] += time.perf_counter_ns() - began
        state[loop.TASK] = number + 1 if goes_on else len(self._tasks)

    def stop(self) -> None:
        """Lets each thread finish its chunk, and claim no other."""
        self._counter[0] = self.chunks
