"""The loop around a filter of volumes. A thread has one voxel, with all its channels."""

import numpy as np
from llvmlite import ir
from numba import cuda, types, uint32

from arraykit.kernels.counting import ceil_div
from arraykit.kernels.cuda.access import loader
from arraykit.kernels.cuda.code import traced
from arraykit.kernels.cuda.compile import Function, Kernel
from arraykit.kernels.lanes import Lanes, Values
from arraykit.kernels.volumes import LINEAR, Filter, Voxels, offset_of

BLOCK = (_THREADS,) = (256,)

_load_word, _RESULT = loader(np.dtype("int32"), 1, None), offset_of("result")


def grid(voxels: int) -> tuple[int]:
    return (ceil_div(voxels, _THREADS),)


class _Voxels(Voxels):
    lanes = 1

    def gather(self, address: Lanes, indices: Lanes, element: ir.Type) -> Lanes:
        builder = self.code.builder
        place = builder.gep(self.code.pointer(address.value, element), [indices.value])
        return Lanes(self.code, builder.load(place))

    def line(self, address: Lanes, element: ir.Type) -> Lanes:
        return Lanes(self.code, self.code.builder.load(self.code.pointer(address.value, element)))

    def store(self, address: Lanes, values: Lanes) -> None:
        self.code.builder.store(values.value, self.code.pointer(address.value, values.value.type))


@Kernel
def filter_volume(chosen: Filter, dtype: np.dtype) -> Function:
    def compute(job: Lanes, source: Lanes, target: Lanes, z: Lanes, y: Lanes, x: Lanes) -> Values:
        chosen.compute(_Voxels(job, source, target, z, y, x, x), dtype)
        return []

    computed = traced(0, (*[types.int64] * 3, *[types.int32] * 3), compute)

    def filter_voxel(job: int, source: int, target: int, count: int) -> None:
        index = cuda.blockIdx.x * _THREADS + cuda.threadIdx.x
        if index < count:
            height, width = uint32(_load_word(job, _RESULT + 4)[0]), uint32(_load_word(job, _RESULT + 8)[0])
            row = uint32(uint32(index) // width)
            computed((job, source, target, row // height, row % height, uint32(index) % width))

    if chosen == LINEAR:  # it keeps the places of eight neighbours through all channels
        vars(filter_voxel)["registers"] = 80
    return filter_voxel
