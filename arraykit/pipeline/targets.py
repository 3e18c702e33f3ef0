"""What the executor asks of a device."""

from collections.abc import Generator
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraykit.device import Array
from arraykit.pipeline.arrangement import Arrangement
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.scheduler import Stage


class Made(NamedTuple):
    """A batch's arrays."""

    values: dict[int, Array]
    """By the index of a value of the plan."""
    numbers: list[Array]
    """Small host arrays, moved to where the outputs are."""
    event: Any = None
    """Recorded after the last work on them."""


Failures = dict[int, SampleError]


class Target(Protocol):
    stream: Any

    def make(
        self, batch: Arrangement, numbers: list[np.ndarray], failures: Failures
    ) -> Generator[Stage, None, Made | None]:
        """Gives None if it had to add to ``failures``."""

    def deliver(self, made: Made) -> None:
        """On the consumer's thread: makes the arrays safe for it to use."""
