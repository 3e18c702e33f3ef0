"""The work of an array operator whose CPU kernels take one contiguous sample. A pipeline runs it without Python."""

from collections.abc import Callable, Sequence

import numpy as np

from arraykit.kernels import views
from arraykit.kernels.cpu.calling import MAX_ARGUMENTS
from arraykit.kernels.cpu.compile import kernel_address
from arraykit.kernels.cpu.rows import RowCall, call_rows
from arraykit.kernels.cpu.views import move
from arraykit.locks import cached_property
from arraykit.ops.core.declaration import Draw
from arraykit.ops.core.samples import Placement, Room, aligned
from arraykit.ops.passes.base import Address, ArrayOperator, ArrayWork, Work
from arraykit.tasks import START, STOP, Late, Task

RowCalls = Callable[[np.dtype, np.ndarray], Sequence[RowCall]]
"""A function of the input's dtype and the samples' shapes that returns kernel calls equal to the operator's ``run``.

It returns no calls if the kernels cannot do these samples.
"""


def _copy(source: Placement, source_address: Address, target: Placement, target_address: Address) -> Task:
    table, unit = views.copy_table(
        source.offsets, target.offsets, source.shapes, source.strides, target.strides, source.dtype.itemsize, 1
    )
    return Task(move(unit), (table, views.rank_of(table), START, STOP, source_address, target_address, 0))


class RowWork(ArrayWork):
    """The work of an operator that has one input and keeps its shape.

    A padded sample is copied through scratch space.
    """

    def __init__(
        self, operator: ArrayOperator, shapes: np.ndarray, draw: Draw, row_calls: RowCalls, is_separable: bool = False
    ) -> None:
        """``is_separable`` says that the result at each index of a sample's first axis needs only the input there."""
        super().__init__(operator, shapes, draw)
        self._row_calls = row_calls
        self._is_separable = is_separable

    def by_channel(self) -> Sequence[Work]:
        results, inputs = self._placements
        if not self._is_separable or np.ptp(self.shapes[:, 0]) or not self._row_calls(inputs.dtype, self.shapes):
            return ()
        shapes, parts = self.shapes.copy(), []
        shapes[:, 0] = 1
        for channel in range(self.shapes[0, 0]):
            parts.append(part := RowWork(self._operator, shapes, self._values.__getitem__, self._row_calls))
            offsets = results.offsets + channel * results.strides[:, 0]
            part.bind([inputs._replace(shapes=shapes)], results._replace(shapes=shapes, offsets=offsets))
        return parts

    @cached_property
    def _scratch_bytes(self) -> list[int]:
        """The scratch bytes for one result and for one input. Each is 0 if those samples are contiguous already."""
        most = int(self.shapes.prod(axis=1).max())
        return [
            0 if np.array_equal(Placement.packed(each.dtype, self.shapes).strides, each.strides)
            else aligned(most * each.dtype.itemsize)
            for each in self._placements
        ]  # fmt: skip

    def between_bytes(self) -> int:
        return sum(self._scratch_bytes)

    def tasks(self, sources: Sequence[Room], target: Room, stream: bool, between: Late) -> list[Task]:
        results, inputs = self._placements
        if not (calls := self._row_calls(inputs.dtype, self.shapes)):
            return super().tasks(sources, target, stream, between)
        row_bytes, before, after = self.between_bytes(), [], []
        result_bytes, input_bytes = self._scratch_bytes
        scratch, offsets = between + START * -row_bytes, np.arange(len(self.shapes)) * row_bytes
        read_from, write_to = sources[0].address, target.address
        if input_bytes:
            packed = Placement.packed(inputs.dtype, self.shapes)._replace(offsets=offsets + result_bytes)
            before.append(_copy(inputs, read_from, packed, scratch))
            inputs, read_from = packed, scratch
        if result_bytes:
            packed = Placement.packed(results.dtype, self.shapes)._replace(offsets=offsets)
            after.append(_copy(packed, scratch, results, write_to))
            results, write_to = packed, scratch
        for call in calls:
            table = np.zeros((len(self.shapes), MAX_ARGUMENTS), np.int64)
            last = [stream and not result_bytes] * call.streams
            for place, values in enumerate([inputs.offsets, *[results.offsets] * call.writes, *call.arguments, *last]):
                table[:, place] = values
            arguments = kernel_address(call.kernel), table, START, STOP, read_from, write_to if call.writes else 0
            before.append(Task(call_rows(), arguments, owner=call))
        return before + after
