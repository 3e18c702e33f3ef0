"""The loop around a routine of ``kernels/audio.py``. A block takes one tile after another, with its own scratch space.

That space is global memory, so a transform of any length fits. The grid is kept small enough for the L2 cache to hold.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import cuda, types

from arraykit.kernels.audio import JOB, LANES, RESAMPLE, SLOT, Routine, Tile, offset_of
from arraykit.kernels.cuda.access import loader
from arraykit.kernels.cuda.code import traced
from arraykit.kernels.cuda.compile import Function, Kernel
from arraykit.kernels.elements import F32, I32, call
from arraykit.kernels.lanes import Lanes, Values, loop, switch
from arraykit.kernels.spectra import SPECTRA

_WORKERS = 16
BLOCK = (_WORKERS * LANES,)

_MOST_BLOCKS, _MOST_SCRATCH_BYTES = 1 << 15, 32 << 20
_JOB_BYTES, _LINES, _TILES = JOB.itemsize, offset_of("lines"), offset_of("tiles")
_load_word = loader(np.dtype("int32"), 1, None)


def grid(samples: int, tiles: int, scratch_bytes: int) -> tuple[int, int]:
    """Returns the launch grid for samples of up to ``tiles`` tiles, each of which needs ``scratch_bytes``."""
    blocks = max(min(_MOST_SCRATCH_BYTES // max(scratch_bytes, 1), _MOST_BLOCKS), 1)
    across = min(tiles, blocks)
    return across, min(samples, blocks // across)


class _Tile(Tile):
    worker: Lanes

    def share(self, count: Lanes, state: Values, body: Callable[[Lanes, Values], Values]) -> Values:
        own = count - self.worker + (_WORKERS - 1) >> 4
        return loop(own, state, lambda index, carried: body(index * _WORKERS + self.worker, carried))

    def wait(self) -> None:
        call(self.code.builder, "llvm.nvvm.barrier0", ir.VoidType())

    def _float(self, address: Lanes) -> ir.Value:
        return self.code.pointer(address.value, F32)

    def gather(self, address: Lanes, indices: Lanes) -> Lanes:
        return Lanes(self.code, self.code.builder.load(self._float(address + indices.long() * 4)))

    def store(self, row: Lanes, first: Lanes, values: Lanes) -> None:
        column = first + self.lane

        def write() -> Values:
            self.code.builder.store(values.value, self._float(row + column.long() * self["target_step"].long() * 4))
            return []

        switch(column < self["columns"], list, write)

    def kept(self, slot: Lanes) -> Lanes:
        return self.gather(self.scratch + slot.long() * SLOT, self.lane)

    def keep(self, slot: Lanes, values: Lanes) -> None:
        self.code.builder.store(values.value, self._float(self.scratch + slot.long() * SLOT + self.lane.long() * 4))

    def raise_peak(self, values: Lanes) -> None:
        """Floats that are not negative are ordered as their bits are. A stale look only costs a needless atomic."""
        builder, peak = self.code.builder, self.code.pointer((self.job + offset_of("peak")).value, I32)

        def write() -> Values:
            builder.atomic_rmw("max", peak, values.bits().value, "monotonic")
            return []

        switch(values.bits() > Lanes(self.code, builder.load(peak)), list, write)


@Kernel
def audio_tiles(routine: Routine) -> Function:
    width = routine.width

    def compute(
        job: Lanes, source: Lanes, target: Lanes, scratch: Lanes, line: Lanes, first: Lanes, thread: Lanes
    ) -> Values:
        tile = _Tile(job, source, target, scratch, line, first, thread & LANES - 1)
        tile.worker = thread >> 4
        routine.compute(tile)
        return []

    computed = traced(0, (*[types.int64] * 4, *[types.int32] * 3), compute)

    def run_jobs(jobs: int, count: int, source: int, target: int, scratch: int, scratch_bytes: int) -> None:
        own = scratch + (cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x) * scratch_bytes
        for sample in range(cuda.blockIdx.y, count, cuda.gridDim.y):
            job = jobs + sample * _JOB_BYTES
            tiles = types.uint32(_load_word(job, _TILES)[0])
            for number in range(cuda.blockIdx.x, _load_word(job, _LINES)[0] * types.int64(tiles), cuda.gridDim.x):
                line, tile = types.uint32(number) // tiles, types.uint32(number) % tiles
                computed((job, source, target, own, line, tile * width, cuda.threadIdx.x))

    if routine in (SPECTRA, RESAMPLE):  # which hold a butterfly of 5 points, or the polynomials of several taps
        vars(run_jobs)["registers"] = 96
    return run_jobs
