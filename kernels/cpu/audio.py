"""The loop around a routine of ``kernels/audio.py``, and the search for a signal's silent ends."""

from collections.abc import Callable

from llvmlite import ir
from numba import float64, int32, int64
from numba.core import types

from arraykit.kernels.audio import JOB, LANES, SLOT, Routine, Tile, offset_of
from arraykit.kernels.cpu.addresses import getter
from arraykit.kernels.cpu.code import columns_from, traced
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.vectors import gather, read, write
from arraykit.kernels.elements import F32, I32, call
from arraykit.kernels.lanes import Lanes, Values, loop, maximum, minimum, switch

_VECTOR = ir.VectorType(F32, LANES)
_JOB_BYTES, _LINES, _TILES = JOB.itemsize, offset_of("lines"), offset_of("tiles")
_word, _float = getter("int32"), getter("float32")


class _Tile(Tile):
    def share(self, count: Lanes, state: Values, body: Callable[[Lanes, Values], Values]) -> Values:
        return loop(count, state, body)

    def wait(self) -> None:
        """There is one worker."""

    def gather(self, address: Lanes, indices: Lanes) -> Lanes:
        return Lanes(self.code, gather(self.code.builder, address.value, indices.value, F32, F32))

    def _vector(self, address: Lanes) -> Lanes:
        return Lanes(self.code, read(self.code.builder, address.value, _VECTOR))

    def _is_vector(self, step: str, first: Lanes) -> Lanes:
        return self[step].equals(1) & (first <= self["columns"] - LANES)

    def load(self, row: Lanes, first: Lanes) -> Lanes:
        return switch(
            self._is_vector("source_step", first),
            lambda: [Tile.load(self, row, first)],
            lambda: [self._vector(row + first.long() * 4)],
        )[0]

    def store(self, row: Lanes, first: Lanes, values: Lanes) -> None:
        builder = self.code.builder

        def one(lane: Lanes, state: Values) -> Values:
            address = row + (first + lane).long() * self["target_step"].long() * 4
            write(builder, address.value, builder.extract_element(values.value, lane.value))
            return state

        def whole() -> Values:
            write(builder, (row + first.long() * 4).value, values.value)
            return []

        count = minimum(self["columns"] - first, LANES)
        switch(self._is_vector("target_step", first), lambda: loop(count, [], one), whole)

    def kept(self, slot: Lanes) -> Lanes:
        return self._vector(self.scratch + slot.long() * SLOT)

    def keep(self, slot: Lanes, values: Lanes) -> None:
        write(self.code.builder, (self.scratch + slot.long() * SLOT).value, values.value)

    def raise_peak(self, values: Lanes) -> None:
        """Floats that are not negative are ordered as their bits are."""
        builder, address = self.code.builder, (self.job + offset_of("peak")).value
        highest = Lanes(self.code, call(builder, f"llvm.vector.reduce.smax.v{LANES}i32", I32, values.bits().value))
        write(builder, address, maximum(highest, Lanes(self.code, read(builder, address, I32))).value)


@kernel
def audio_tiles(routine: Routine) -> Kernel:
    width = routine.width

    def compute(job: Lanes, source: Lanes, target: Lanes, scratch: Lanes, line: Lanes, first: Lanes) -> None:
        routine.compute(_Tile(job, source, target, scratch, line, first, columns_from(job.code.number(0), LANES)))

    computed = traced(types.void(int64, int64, int64, int64, int32, int32), compute)

    def run_jobs(jobs: int, start: int, stop: int, source: int, target: int, scratch: int) -> None:
        for job in range(jobs + start * _JOB_BYTES, jobs + stop * _JOB_BYTES, _JOB_BYTES):
            for line in range(_word(job + _LINES)):
                for tile in range(_word(job + _TILES)):
                    computed(job, source, target, scratch, int32(line), int32(tile * width))

    return run_jobs


@inline
def _energy(signal: int, start: int, stop: int) -> float:
    total = 0.0
    for index in range(start, stop):
        total += float64(_float(signal + 4 * index)) ** 2
    return total


@kernel
def loud_windows() -> Kernel:
    def search(
        signal: int, length: int, channels: int, window: int, reset: int, least: float
    ) -> tuple[float, int, int]:
        """Slides a window over contiguous float32 frames, from where it holds only the first to where the last enters.

        Returns the highest energy, and the last frames of the first and the last window that has ``least``, or -1. The
        running sum starts afresh every ``reset`` frames.
        """
        highest, first, last = 0.0, -1, -1
        for start in range(0, length, reset):
            energy = _energy(signal, max(start - window, 0) * channels, start * channels)
            for frame in range(start, min(start + reset, length)):
                leaving = (frame - window) * channels
                change = _energy(signal, frame * channels, (frame + 1) * channels)
                energy += change - _energy(signal, max(leaving, 0), leaving + channels)
                highest = max(highest, energy)
                if max(energy, 0.0) >= least:
                    first, last = frame if first < 0 else first, frame
        return highest, first, last

    return search
