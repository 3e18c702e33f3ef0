"""Operators, and the passes that do their work. A pass takes every sample of a batch from buffers to a buffer."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from arraykit.device import Array
from arraykit.kernels.pixels import BANDS
from arraykit.ops.declaration import Declaration, Draw, Spec, declare
from arraykit.ops.samples import Buffer, Placement, Windows

WHOLE = 0, BANDS
"""All of each sample's rows."""


class Work:
    """A pass, for one batch."""

    shapes: np.ndarray
    """Of the results."""
    divisible = False
    """Whether ``on_cpu`` can do some bands of a sample."""

    def table(self) -> np.ndarray | None:
        """The bytes that ``on_cuda`` needs in device memory, once bound. It may write to them."""
        return None

    def source_windows(self) -> Windows:
        """The part of each source that is read. Only of a pass that ``narrows``."""
        raise NotImplementedError

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        """With ``windows``, the source holds only those parts."""
        raise NotImplementedError

    def on_cpu(
        self, sources: Sequence[Buffer], target: Buffer, start: int, stop: int, stream: bool,
        bands: tuple[int, int] = WHOLE,
    ) -> None:  # fmt: skip
        """Does these samples on the calling thread. ``stream``: the target is too large to stay in the cache."""
        raise NotImplementedError

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        """Queues all samples on the current stream."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class Pass:
    operators: Sequence["Operator"]
    sources: Sequence[Spec]
    target: Spec

    def narrows(self) -> bool:
        """Whether it may read only a window of its source."""
        return False

    def mixes(self) -> bool:
        """Whether a sample's result depends on other samples."""
        return False

    def joined(self, following: "Pass") -> "Pass | None":
        """One pass for both, if that changes no value."""
        return None

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        """Raises ``ValueError`` if it cannot take samples of these shapes."""
        raise NotImplementedError


class Operator(Declaration):
    """Makes a sample from one of each input."""

    inputs: ClassVar[int] = 1

    def result(self, *sources: Spec) -> Spec:
        """The shape rule. Raises ``ValueError`` if the operator cannot take such samples."""
        raise NotImplementedError

    def keeps_size(self) -> bool:
        return True

    def prepare(self, source: Spec, target: Spec) -> list[Pass]:
        """The passes that bring an input into the form that ``passes`` needs."""
        return []

    def passes(self, sources: Sequence[Spec], target: Spec) -> list[Pass]:
        """The first reads the prepared inputs, and each of the others the one before it."""
        raise NotImplementedError


class ArrayOperator(Operator):
    """Works on samples of any rank, and keeps their shape."""

    def run(self, samples: Array, out: Array) -> None:
        """Both arrays are a batch of samples of one shape."""
        raise NotImplementedError

    def passes(self, sources: Sequence[Spec], target: Spec) -> list[Pass]:
        return [_ArrayPass([self], sources, target)]


@declare("copy")
class Copy(ArrayOperator):
    """The same values, in an array of their own."""

    def result(self, *sources: Spec) -> Spec:
        return sources[0]

    def run(self, samples: Array, out: Array) -> None:
        out[...] = samples


class _ArrayPass(Pass):
    operators: Sequence[ArrayOperator]

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        return _ArrayWork(self.operators[0], shapes[0])


class _ArrayWork(Work):
    def __init__(self, operator: ArrayOperator, shapes: np.ndarray) -> None:
        self._run, self.shapes = operator.run, shapes

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        self._source, self._target, self._even = sources[0], target, sources[0].is_even()

    def on_cpu(
        self, sources: Sequence[Buffer], target: Buffer, start: int, stop: int, stream: bool,
        bands: tuple[int, int] = WHOLE,
    ) -> None:  # fmt: skip
        step = stop - start if self._even else 1
        for first in range(start, stop, step):
            part = first, first + step
            self._run(self._source.stack(sources[0], *part), self._target.stack(target, *part))

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        self.on_cpu(sources, target, 0, len(self.shapes), False)
