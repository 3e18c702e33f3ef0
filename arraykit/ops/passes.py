"""A pass takes every sample of a batch from one buffer to another, with the work of one or more operators."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from arraykit.device import Array
from arraykit.ops.declaration import Draw, Operator, Spec
from arraykit.ops.samples import Buffer, Placement


class Work(Protocol):
    """A pass, for one batch."""

    shapes: np.ndarray
    """Of the results."""

    @property
    def table(self) -> np.ndarray | None:
        """What ``on_cuda`` needs in device memory, once bound."""

    def source_windows(self) -> np.ndarray:
        """Top, left, height and width of the part of each image that is read. Only of an image pass."""

    def bind(self, source: Placement, target: Placement, windows: np.ndarray | None = None) -> None:
        """With ``windows``, the source holds only those parts."""

    def on_cpu(self, source: Buffer, target: Buffer, start: int, stop: int, stream: bool) -> None:
        """Does these samples on the calling thread. ``stream``: the target is too large to stay in the cache."""

    def on_cuda(self, source: Buffer, target: Buffer, table: int) -> None:
        """Queues all samples on the current stream."""


class Pass(Protocol):
    @property
    def operators(self) -> Sequence[Operator]: ...

    @property
    def target(self) -> Spec: ...

    def work(self, shapes: np.ndarray, draw: Draw) -> Work: ...


class ArrayOperator(Operator):
    """Works on samples of any rank, and keeps their shape."""

    def run(self, samples: Array, out: Array) -> None:
        """Both arrays are a batch of samples of one shape."""
        raise NotImplementedError


class ArrayPass:
    """One array operator or, with none, a copy."""

    def __init__(self, operators: Sequence[ArrayOperator], target: Spec) -> None:
        self.operators, self.target = operators, target

    def work(self, shapes: np.ndarray, draw: Draw) -> Work:
        return _ArrayWork(self.operators, shapes)


class _ArrayWork:
    table: np.ndarray | None = None

    def __init__(self, operators: Sequence[ArrayOperator], shapes: np.ndarray) -> None:
        self.shapes = shapes
        self._run = operators[0].run if operators else lambda samples, out: out.__setitem__(..., samples)

    def source_windows(self) -> np.ndarray:
        raise NotImplementedError

    def bind(self, source: Placement, target: Placement, windows: np.ndarray | None = None) -> None:
        self._source, self._target, self._even = source, target, source.is_even()

    def on_cpu(self, source: Buffer, target: Buffer, start: int, stop: int, stream: bool) -> None:
        step = stop - start if self._even else 1
        for first in range(start, stop, step):
            self._run(self._source.stack(source, first, first + step), self._target.stack(target, first, first + step))

    def on_cuda(self, source: Buffer, target: Buffer, table: int) -> None:
        self.on_cpu(source, target, 0, len(self.shapes), False)
