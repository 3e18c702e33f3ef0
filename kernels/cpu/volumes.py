"""The loop around a filter of volumes."""

import numpy as np
from llvmlite import ir
from numba import int32, int64
from numba.core import types

from arraykit.kernels.cpu.addresses import getter
from arraykit.kernels.cpu.code import LANES, columns_from, traced
from arraykit.kernels.cpu.compile import Kernel, kernel
from arraykit.kernels.cpu.elements import suffix
from arraykit.kernels.cpu.vectors import gather, read, write
from arraykit.kernels.elements import I32, call
from arraykit.kernels.lanes import Lanes, Values, switch
from arraykit.kernels.volumes import Filter, Voxels, offset_of

_word, _RESULT = getter("int32"), offset_of("result")


class _Voxels(Voxels):
    lanes = LANES

    def gather(self, address: Lanes, indices: Lanes, element: ir.Type) -> Lanes:
        return Lanes(self.code, gather(self.code.builder, address.value, indices.value, element, element))

    def line(self, address: Lanes, element: ir.Type) -> Lanes:
        return Lanes(self.code, read(self.code.builder, address.value, ir.VectorType(element, LANES)))

    def store(self, address: Lanes, values: Lanes) -> None:
        builder, width, vector = self.code.builder, self.get("result", 2), values.value

        def some() -> Values:
            name, place = f"llvm.masked.store.{suffix(vector.type)}.p0", self.code.pointer(address.value, vector.type)
            call(builder, name, ir.VoidType(), vector, place, I32(1), (self.x < width).value)
            return []

        def whole() -> Values:
            write(builder, address.value, vector)
            return []

        switch(width >= LANES, some, whole)


@kernel
def filter_volume(chosen: Filter, dtype: np.dtype) -> Kernel:
    lanes = LANES

    def compute(job: Lanes, source: Lanes, target: Lanes, z: Lanes, y: Lanes, x: Lanes) -> None:
        chosen.compute(_Voxels(job, source, target, z, y, x, columns_from(x)), dtype)

    computed = traced(types.void(int64, int64, int64, int32, int32, int32), compute)

    def filter_rows(job: int, source: int, target: int, start: int, stop: int) -> None:
        """The result's rows are numbered through all its slices. A row's last vector overlaps the one before."""
        height, width = int64(_word(job + _RESULT + 4)), int64(_word(job + _RESULT + 8))
        for row in range(start, stop):
            z, y = int32(row // height), int32(row % height)
            for step in range(0, width, lanes):
                computed(job, source, target, z, y, int32(min(step, max(width - lanes, 0))))

    return filter_rows
