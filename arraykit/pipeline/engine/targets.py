"""What the executor asks of a device."""

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraykit.device import Array
from arraykit.errors import Failures
from arraykit.pipeline.engine.arrangement import Arrangement
from arraykit.pipeline.engine.scheduler import Stage


class Made(NamedTuple):
    """A batch's arrays. Their values are complete: no work on them is still queued."""

    values: dict[int, Array]
    """The output arrays, keyed by the index of their value in the plan."""
    numbers: list[Array]
    """The small arrays that ``make`` was given, such as labels, now on the outputs' device."""


class Target(Protocol):
    """Allocates a batch's buffers, and runs its loadings and passes, on one kind of device.

    ``Executor`` picks one of ``CpuTarget``, ``CudaTarget`` and ``UploadingTarget``, and drives it on the scheduler's
    threads, for several batches at once.
    """

    stream: Any
    """The CuPy stream that the target works on, or None on the CPU."""

    def start_thread(self) -> None:
        """Sets up a worker thread. Each worker calls it once, before anything else."""

    def make(
        self, batch: Arrangement, numbers: list[np.ndarray], failures: Failures
    ) -> Generator[Stage, None, Made | None]:
        """A job that makes the arrays of ``batch``, and moves ``numbers`` to the same device.

        If some samples cannot be loaded, it adds their errors to ``failures`` and returns None.
        """

    def deliver(self, made: Made) -> None:
        """Hands the arrays over, so that any library and stream may use them. The consumer's thread calls it."""
