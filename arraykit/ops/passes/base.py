"""The contracts of operators and of the passes that do their work.

An ``Operator`` is a node of the graph. When the graph is planned, it gives ``Pass`` objects, each of which takes every
sample of a batch from source buffers to a target buffer. For each batch, a pass makes a ``Work``, which holds that
batch's shapes and kernel tables.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from arraykit.device import Array, address_of, device_of
from arraykit.fields import Field, Takes
from arraykit.kernels import cuda, views
from arraykit.kernels.cpu.views import move
from arraykit.kernels.pixels import BANDS
from arraykit.memory import outputs
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, Draw, PerSample, argument, declare
from arraykit.ops.core.geometry import Images, Motion, Move
from arraykit.ops.core.levels import Levelled, ScaleChecked
from arraykit.ops.core.operands import beside
from arraykit.ops.core.pairing import Geometric, Pairing
from arraykit.ops.core.samples import Buffer, Placement, Room, Windows
from arraykit.tasks import START, STOP, Late, Task
from arraykit.types import Layout

WHOLE = 0, BANDS
"""The value of ``bands`` that covers all rows of each sample."""

Address = int | Late
Call = tuple[Callable[..., Any], tuple[Any, ...]]
"""A kernel and its arguments."""

_BETWEEN_BYTES = 256 << 10  # of scratch space at a time, so that it stays in the cache


class Work:
    """What one pass does to one batch. ``Pass.work`` makes it, once the shapes and the draws are known.

    The engine reads ``shapes`` to lay out the target, and calls ``bind``. On the CPU it then runs ``tasks``, or
    ``on_cpu`` in an eager call. On CUDA it uploads ``table`` and calls ``on_cuda``. A subclass sets ``shapes``, and
    implements ``bind``, ``calls`` and ``on_cuda``.
    """

    shapes: np.ndarray
    """The shape of each sample's result."""
    divisible = False
    """Whether ``on_cpu`` can do only some horizontal ``bands`` of a sample, so that threads can share one image."""
    pairings: Sequence[Pairing] = ()
    """The sizes that must agree with those of the call's other inputs, such as an image's and its mask's."""

    def table(self) -> np.ndarray | None:
        """Returns the bytes that ``on_cuda`` needs in device memory. It is called after ``bind``.

        The kernels may write to their copy.
        """
        return None

    def source_windows(self) -> Windows:
        """Returns the part of each source sample that is read. It is called only if the pass ``narrows``."""
        raise NotImplementedError

    def is_done_by(self, windows: Windows) -> bool:
        """Returns whether a source that holds just these ``windows`` is the result already, so that no work is left."""
        return False

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        """Tells the work where its samples lie. With ``windows``, the source holds only those parts of its samples."""
        raise NotImplementedError

    def between_bytes(self) -> int:
        """Returns the scratch space that the CPU kernels need for each sample. It is called after ``bind``."""
        return 0

    def by_channel(self) -> Sequence["Work"]:
        """Returns the same work as one part for each index of the samples' first axis, if it can be split.

        It is called after ``bind``. Each part finds its channel where the whole sample would start, so that a channel
        can be loaded just before it is needed.
        """
        return ()

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        """Returns the CPU kernels that do the samples from ``start`` to ``stop``, in order, with their arguments.

        Args:
            sources: The address of each source's batch.
            target: The address of the target's batch.
            stream: Whether the target is too large to stay in the CPU's cache, so that stores should bypass it.
            bands: The range of horizontal bands to do in each sample, out of ``BANDS``.
            between: The address of the scratch space, which has ``between_bytes`` for each of these samples.
        """
        raise NotImplementedError

    def tasks(self, sources: Sequence[Room], target: Room, stream: bool, between: Late) -> list[Task]:
        """Returns ``calls`` as the tasks of a pipeline, whose threads each claim their own samples."""
        calls = self.calls([source.address for source in sources], target.address, START, STOP, stream, WHOLE, between)
        return [Task(kernel, arguments, owner=self) for kernel, arguments in calls]

    def on_cpu(
        self, sources: Sequence[Buffer], target: Buffer, start: int, stop: int, stream: bool,
        bands: tuple[int, int] = WHOLE,
    ) -> None:  # fmt: skip
        """Does the samples from ``start`` to ``stop`` on the calling thread."""
        addresses, row_bytes = [source.address for source in sources], self.between_bytes()
        together = max(min(_BETWEEN_BYTES // row_bytes if row_bytes else stop, stop - start), 1)
        scratch = np.empty(together * row_bytes, np.uint8) if row_bytes else None
        between = 0 if scratch is None else address_of(scratch)
        for first in range(start, stop, together):
            last = min(first + together, stop)
            for kernel, arguments in self.calls(addresses, target.address, first, last, stream, bands, between):
                kernel(*arguments)

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        """Queues the work for all samples on the current stream.

        ``table`` is the address of the uploaded ``table()``.
        """
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False)
class Pass:
    """One trip over a batch, which computes one operator or several fused ones.

    It is part of a plan, and serves every batch.

    A subclass implements ``work``. The planner calls the other methods to fuse passes, to move windows into the
    decoder, and to know where threads must wait for each other.
    """

    operators: Sequence["Operator"]
    sources: Sequence[Field]
    target: Field

    def narrows(self) -> bool:
        """Returns whether the pass may read only a window of its source, so that the decoder can skip the rest."""
        return False

    def mixes(self) -> bool:
        """Whether a sample's result depends on other samples."""
        return False

    def joined(self, following: "Pass") -> "Pass | None":
        """Returns one pass that does this one and then ``following``, or None if no such pass gives the same values."""
        return None

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        """Returns the work for one batch, given each source's ``shapes`` and the batch's draws.

        Raises ``ValueError`` if the pass cannot take samples of these shapes.
        """
        raise NotImplementedError


class Operator(Declaration):
    """A node that makes a sample from one sample of each input.

    A subclass says what it gives (``result``), how it moves pixels (``motion``) and which ``passes`` compute it. The
    graph's builder calls the first when the node is added, and the planner or an eager call the last. The passes
    implement ``when``.

    Most operators subclass ``FusedOperator``, ``EffectOperator``, ``ViewOperator`` or ``ArrayOperator``, which do much
    of that.
    """

    inputs: ClassVar[int] = 1
    is_eager: ClassVar[bool] = True
    """Whether ``ops.apply`` can run the operator outside a pipeline."""
    mixes: ClassVar[bool] = False
    """Whether a sample's result depends on other samples of its batch."""

    when: PerSample = argument(checks.optional(checks.FLAG), None, per_sample=True)
    """Samples for which this is 0 pass unchanged. With None the operator applies to all samples."""

    def takes(self) -> Takes:
        return Takes.samples(self.inputs)

    def result(self, *sources: Field) -> Field:
        """Returns the field of the results. Raises ``ValueError`` if the operator cannot take such samples."""
        raise NotImplementedError

    def checked_result(self, *sources: Field) -> Field:
        """Returns ``result``, and raises if ``when`` is given but the shape or the dtype would change."""
        source, result = sources[0], self.result(*sources)
        if len(rates := [*dict.fromkeys(each.sample_rate for each in sources if each.sample_rate)]) > 1:
            raise ValueError(
                f"{self.name}: its inputs have the sample rates {rates[0]:g} and {rates[1]:g}; resample one of them"
            )
        if self.when is None:
            return result
        is_reordered = len(source.shape) > 2 and (source.layout == Layout.NCHW) != (result.layout == Layout.NCHW)
        if not self.keeps_shape():
            problem = "it may change a sample's shape; leave when out"
        elif result.dtype != source.dtype:
            problem = f"it makes {result.dtype} of {source.dtype}; use fn.cast first, and keep that dtype"
        elif is_reordered:
            problem = f"it makes {result.layout.name} of {source.layout.name}; pass the input's as output_layout"
        elif len(result.shape) != len(source.shape):
            problem = f"it makes {len(result.shape)} dimensions of {len(source.shape)}; leave when out"
        else:
            # An operator that rescales leaves two scales in one batch. One that only states the white leaves one.
            states_white = isinstance(self, Levelled) and not isinstance(self, ScaleChecked)
            return result if states_white or result.white == source.white else result._replace(white=None)
        raise ValueError(f"{self.name}: when needs a result of the input's shape and dtype, but {problem}")

    def works_on_frames(self) -> bool:
        """Whether a clip is given to it a frame at a time, as images. If not, a clip is one sample of four axes."""
        return False

    def keeps_size(self) -> bool:
        """Returns whether results keep the input's size, and so are padded to a decoder's maximum size too."""
        return True

    def keeps_shape(self) -> bool:
        """Returns whether each result has the shape of its first input, whatever that is. ``when`` requires it."""
        return self.keeps_size()

    def passed_rows(self, count: int) -> np.ndarray | None:
        """Returns for each of ``count`` samples whether it passes unchanged, or None if none does.

        It is called on the result of ``drawn``.
        """
        if self.when is None:
            return None
        passed = np.broadcast_to(np.equal(self.when, 0), count)
        return passed if passed.any() else None

    def moves(self, images: Images) -> Sequence[Move]:
        moves = self.geometry(images)
        if (passed := self.passed_rows(len(images.sides))) is None:
            return moves
        return [move.except_for(passed) for move in moves]

    def motion(self) -> Motion:
        return Motion.UNKNOWN if isinstance(self, Geometric) else Motion.SAME

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        """Returns the passes that bring one input into the form that ``passes`` needs, such as another layout."""
        return []

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        """Returns the passes that compute ``target``.

        The first reads the prepared inputs, and each other the one before it.
        """
        raise NotImplementedError


def require_real(owner: str, dtype: np.dtype) -> None:
    if dtype not in checks.REALS:
        raise ValueError(f"{owner}: the input must be bool, integer or float of up to 64 bits, got {dtype}")


class ArrayOperator(Operator):
    """An operator for samples of any rank, which is written as NumPy or CuPy calls on whole arrays.

    A subclass implements ``result`` and ``run``, and also ``shapes`` if a result's shape differs from its first
    input's.
    """

    def real(self, source: Field) -> Field:
        """Returns ``source``, and raises ``ValueError`` unless it holds real numbers."""
        require_real(self.name, source.dtype)
        return source

    def shapes(self, sources: Sequence[Field], shapes: Sequence[np.ndarray]) -> np.ndarray:
        """Returns the shape of each sample's result, given the shapes of each input's samples."""
        return shapes[0]

    def pairings(self, source: Field, shapes: np.ndarray) -> list[Pairing]:
        return []

    def run(self, out: Array, *samples: Array) -> None:
        """Computes ``out`` from ``samples``. Each array is a batch of samples of one shape, and ``out`` is not empty.

        The varying arguments have been drawn for just these samples.
        """
        raise NotImplementedError

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return [ArrayPass([self], sources, target)]

    def work(self, shapes: np.ndarray, draw: Draw) -> "ArrayWork":
        """Returns the work for a batch whose results have these shapes.

        By default it calls ``run`` from a Python task.
        """
        return ArrayWork(self, shapes, draw)


@declare("copy")
class Copy(ArrayOperator):
    """Copies each sample into an array of its own."""

    def result(self, *sources: Field) -> Field:
        return sources[0]

    def run(self, out: Array, *samples: Array) -> None:
        out[...] = samples[0]

    def work(self, shapes: np.ndarray, draw: Draw) -> "ArrayWork":
        return _CopyWork(self, shapes, draw)


class ArrayPass(Pass):
    """The pass of one ``ArrayOperator``."""

    operators: Sequence[ArrayOperator]

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> "ArrayWork":
        (operator,) = self.operators
        results = operator.shapes(self.sources, shapes)
        if operator.when is not None and (changed := (results != shapes[0]).any(axis=1)).any():
            before, after = (tuple(each[changed.argmax()].tolist()) for each in (shapes[0], results))
            raise ValueError(f"{operator.name}: when needs a result of the input's shape, got {after} of {before}")
        work = operator.work(results, draw) if operator.when is None else _SomeRowsWork(operator, results, draw)
        work.pairings = operator.pairings(self.sources[0], shapes[0])
        return work


class ArrayWork(Work):
    """Calls an operator's ``run``: once for many samples if they can be viewed as one array, or else once for each."""

    def __init__(self, operator: ArrayOperator, shapes: np.ndarray, draw: Draw) -> None:
        self._operator, self.shapes = operator, shapes
        self._values = {given: np.broadcast_to(draw(given), len(shapes)) for given in operator.varying()}

    def run(self, start: int, out: Array, *samples: Array) -> None:
        """Runs the operator on arrays that hold the batch's samples from row ``start`` on."""
        if out.size:
            self._operator.drawn(lambda given: self._values[given][start : start + len(out)]).run(out, *samples)

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        self._placements, self._even = [target, *sources], all(map(Placement.is_even, [target, *sources]))

    def on_cpu(
        self, sources: Sequence[Buffer], target: Buffer, start: int, stop: int, stream: bool,
        bands: tuple[int, int] = WHOLE,
    ) -> None:  # fmt: skip
        step, pairs = stop - start if self._even else 1, list(zip(self._placements, [target, *sources], strict=True))
        for first in range(start, stop, step):
            self.run(first, *(placement.stack(buffer, first, first + step) for placement, buffer in pairs))

    def tasks(self, sources: Sequence[Room], target: Room, stream: bool, between: Late) -> list[Task]:
        def run(start: int, stop: int) -> None:
            self.on_cpu([source.at(start) for source in sources], target.at(start), start, stop, stream)

        return [Task(run)]

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        self.on_cpu(sources, target, 0, len(self.shapes), False)


class _SomeRowsWork(ArrayWork):
    """The work of an array operator with ``when``. The operator never sees the samples that pass unchanged."""

    def run(self, start: int, out: Array, *samples: Array) -> None:
        own = {given: values[start : start + len(out)] for given, values in self._values.items()}
        passed = self._operator.drawn(own.__getitem__).passed_rows(len(out))
        if passed is None or not out.size:
            super().run(start, out, *samples)
            return
        out[...] = samples[0]
        if len(rows := np.flatnonzero(~passed)):
            results = outputs.empty((len(rows), *out.shape[1:]), out.dtype, device_of(out))
            places = beside(rows, out)
            self._operator.drawn(lambda given: own[given][rows]).run(results, *(each[places] for each in samples))
            out[places] = results


class _CopyWork(ArrayWork):
    """In a pipeline a kernel does the copy, so that no sample costs a Python call."""

    def _copy_table(self, unit: int) -> tuple[np.ndarray, int]:
        target, source = self._placements
        return views.copy_table(
            source.offsets, target.offsets, self.shapes, source.strides, target.strides, target.dtype.itemsize, unit
        )

    def tasks(self, sources: Sequence[Room], target: Room, stream: bool, between: Late) -> list[Task]:
        table, unit = self._copy_table(1)
        return [Task(move(unit), (table, views.rank_of(table), START, STOP, sources[0].address, target.address, 0))]

    def table(self) -> np.ndarray | None:
        if self._even:  # one call of CuPy's copies them all
            return None
        self._table, self._unit = self._copy_table(math.gcd(self._placements[0].dtype.itemsize, 8))
        return self._table

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        if self._even:
            super().on_cuda(sources, target, table)
            return
        kernels, rows = cuda.views, (table, views.rank_of(self._table))
        kernels.move(self._unit)(kernels.grid(self._table), kernels.BLOCK, *rows, sources[0].address, target.address, 0)
