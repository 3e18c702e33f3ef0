"""The arithmetic of the audio operators. Both targets compile it, and add only the loop over the tiles.

A sample is seen as planes of rows of columns, where planes are channels, rows are frequencies and columns are time.
Its ``JOB`` says where they lie and what to compute. The result is cut into tiles, each a run of columns of one line.
On the CPU one thread does a tile, with 16 columns in the lanes of a vector. On CUDA a block does it, as 16 workers of
16 threads each. ``spectra.py`` has the Fourier transform.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from arraykit.kernels.elements import F32, F64, I32, I64
from arraykit.kernels.lanes import Lanes, Values, clamp, floor, fma, log2, loop, maximum, minimum, switch, where

LANES = 16
SLOT = 4 * LANES
"""The bytes of one value of scratch space, for all lanes."""

JOB = np.dtype(
    [
        ("source", np.int64),  # bytes from the batch to the sample
        ("source_plane", np.int64),  # bytes between planes
        ("source_row", np.int64),
        ("target", np.int64),
        ("target_plane", np.int64),
        ("target_row", np.int64),
        ("source_step", np.int32),  # elements between columns
        ("target_step", np.int32),
        ("length", np.int32),  # the source's columns
        ("columns", np.int32),  # the result's
        ("lines", np.int32),
        ("rows", np.int32),  # lines in a plane
        ("tiles", np.int32),  # in a line
        ("is_passed", np.int32),  # whether the sample is only copied
        # Pre-emphasis. The value before the first is that of the column `border`, or 0 if that is negative.
        ("coefficient", np.float32),
        ("border", np.int32),
        # Resampling. Where only a window is made, `first` and `origin` are the places of the result's and the source's.
        ("ratio", np.float64),  # columns of the source for each of the result
        ("first", np.float64),
        ("origin", np.float64),
        ("reach", np.int32),  # taps on each side
        ("taps", np.int64),  # bytes from the job to a TAP for each
        # Downmixing.
        ("channels", np.int32),
        # Decibels.
        ("takes_log", np.int32),  # whether a spectrum or a filter bank ends with them
        ("gain", np.float32),  # 1 over the reference, or 0 to take the peak for that
        ("floor", np.float32),  # the least ratio
        ("floor_of_peak", np.float32),  # the same, as a fraction of the peak's
        ("per_octave", np.float32),
        ("peak", np.float32),  # which the routine PEAK writes
        # Masks.
        ("fill", np.float32),
        ("masks", np.int64),  # bytes from the job to a MASK for each plane
        # Spectra and filter banks. `spectra.py` describes the tables, which lie that many bytes from the job.
        ("hop", np.int32),
        ("lead", np.int32),  # columns by which the first window starts before the signal
        ("window", np.int32),
        ("reflects", np.int32),
        ("is_magnitude", np.int32),
        ("points", np.int32),
        ("stage_count", np.int32),
        ("bin_count", np.int32),
        ("filter_count", np.int32),
        ("inputs", np.int64),
        ("stages", np.int64),
        ("butterflies", np.int64),
        ("twiddles", np.int64),
        ("bins", np.int64),
        ("filters", np.int64),
        ("weights", np.int64),
    ],
    align=True,
)

MASK = np.dtype([(name, np.int32) for name in ("first_row", "stop_row", "first_column", "stop_column")])

TAP_TERMS = 8
TAP = np.dtype([(f"term {place}", np.float32) for place in range(TAP_TERMS)])
"""The weight of one tap of a resampling filter, as a polynomial whose highest term comes first.

Its variable is where the result's value lies between two of the source's, from -0.5 to 0.5.
"""

_ELEMENTS = {"int32": I32, "int64": I64, "float32": F32, "float64": F64}
_WIDE = 64 * LANES


def offset_of(name: str) -> int:
    fields: Any = JOB.fields
    return int(fields[name][1])


def field(address: Lanes, record: np.dtype, name: str) -> Lanes:
    """One number of the record at that address, for all lanes."""
    fields: Any = record.fields
    return address.code.load(address, fields[name][1], _ELEMENTS[fields[name][0].name])


def remainder(a: Lanes, b: Lanes) -> Lanes:
    """Returns ``a % b``, for integers that are not negative."""
    return Lanes(a.code, a.code.builder.urem(a.value, b.spread_as(a).value))


class Tile:
    """Some columns of one line of a result, through which a routine reads its job and source and stores its values.

    Each target subclasses it, and implements the methods that divide the work among threads and that reach memory.
    """

    def __init__(
        self, job: Lanes, source: Lanes, target: Lanes, scratch: Lanes, line: Lanes, first: Lanes, lane: Lanes
    ) -> None:
        """``source`` and ``target`` are the batches' addresses, and ``first`` is the tile's first column."""
        self.code = job.code
        self.job = job
        self.scratch = scratch
        self.first = first
        self.lane = lane
        self.plane = Lanes(self.code, self.code.builder.udiv(line.value, self["rows"].value))
        self.row = line - self.plane * self["rows"]
        self.source = self._line(source, "source")
        self.target = self._line(target, "target")
        self.zero = self.code.number(0.0).spread_as(lane)

    def _line(self, batch: Lanes, side: str) -> Lanes:
        return batch + self[side] + self.plane.long() * self[f"{side}_plane"] + self.row.long() * self[f"{side}_row"]

    def __getitem__(self, name: str) -> Lanes:
        """Returns the field of the ``JOB`` that has this name."""
        return field(self.job, JOB, name)

    def entry(self, table: str, record: np.dtype, index: Lanes) -> Callable[[str], Lanes]:
        """A function that gives the fields of one record of one of the job's tables."""
        address = self.job + self[table] + index.long() * record.itemsize
        return lambda name: field(address, record, name)

    def columns(self, first: Lanes) -> Lanes:
        """Each lane's column, from ``first`` on. Lanes beyond the result's end repeat its last."""
        return minimum(first + self.lane, self["columns"] - 1)

    def at(self, columns: Lanes) -> Lanes:
        """The source's values in those columns of the tile's line."""
        return self.gather(self.source, columns * self["source_step"])

    def share(self, count: Lanes, state: Values, body: Callable[[Lanes, Values], Values]) -> Values:
        """As ``loop``, but the tile's workers share the indices among them. Each worker has its own state."""
        raise NotImplementedError

    def wait(self) -> None:
        """A barrier: waits for all of the tile's workers, so that each sees what the others wrote to scratch space."""
        raise NotImplementedError

    def gather(self, address: Lanes, indices: Lanes) -> Lanes:
        """Returns, in each lane, the element at that lane's index of the float32 array at ``address``."""
        raise NotImplementedError

    def load(self, row: Lanes, first: Lanes) -> Lanes:
        """The values at ``columns(first)`` of the source's row at that address."""
        return self.gather(row, self.columns(first) * self["source_step"])

    def store(self, row: Lanes, first: Lanes, values: Lanes) -> None:
        """Writes to ``columns(first)`` of the result's row at that address."""
        raise NotImplementedError

    def kept(self, slot: Lanes) -> Lanes:
        """The values in a slot of the tile's scratch space."""
        raise NotImplementedError

    def keep(self, slot: Lanes, values: Lanes) -> None:
        raise NotImplementedError

    def raise_peak(self, values: Lanes) -> None:
        """Makes the job's ``peak`` at least as large as these values, which are not negative."""
        raise NotImplementedError

    def each(self, count: Lanes, body: Callable[[Lanes], object]) -> None:
        """Calls ``body`` for each index below ``count``, on any of the workers."""

        def step(index: Lanes, state: Values) -> Values:
            body(index)
            return state

        self.share(count, [], step)

    def runs(self) -> Lanes:
        """How many runs of ``LANES`` columns a wide tile has."""
        return minimum(self["columns"] - self.first, _WIDE) + (LANES - 1) >> 4

    def fill(self, values_at: Callable[[Lanes], Lanes]) -> None:
        """Writes a wide tile. ``values_at(first)`` gives the result for ``columns(first)``."""

        def one_run(run: Lanes) -> None:
            first = self.first + run * LANES
            (values,) = switch(
                self["is_passed"] > 0, lambda: [values_at(first)], lambda: [self.load(self.source, first)]
            )
            self.store(self.target, first, values)

        self.each(self.runs(), one_run)


def _preemphasis(tile: Tile) -> None:
    def filtered(first: Lanes) -> Lanes:
        columns, border = tile.columns(first), tile["border"]
        before = tile.at(where(columns > 0, columns - 1, clamp(border, 0, tile["length"] - 1)))
        before = where((columns > 0) | (border >= 0), before, 0.0)
        return tile.load(tile.source, first) - before * tile["coefficient"]

    tile.fill(filtered)


def _resample(tile: Tile) -> None:
    """Resamples a tile. The signal is 0 beyond its ends."""

    def resampled(first: Lanes) -> Lanes:
        columns, reach = tile.columns(first), tile["reach"]
        exact = (columns >> 12).real().double() * 4096 + (columns & 4095).real()  # float32 has only 24 bits
        place = (exact + tile["first"]) * tile["ratio"]
        whole = floor(place)
        start, between = (whole - tile["origin"]).integer() + 1 - reach, (place - whole - 0.5).single()

        def total(values_at: Callable[[Lanes], Lanes]) -> Values:
            def add_tap(tap: Lanes, sums: Values) -> Values:
                terms = map(tile.entry("taps", TAP, tap), TAP.names or ())
                weight = functools.reduce(lambda value, term: fma(value, between, term), terms)
                return [fma(values_at(tap), weight, sums[0])]

            return loop(reach * 2, [tile.zero], add_tap)

        def near_an_end(tap: Lanes) -> Lanes:
            column = clamp(start + tap, 0, tile["length"] - 1)
            return where(column.equals(start + tap), tile.at(column), 0.0)

        def inside(tap: Lanes) -> Lanes:
            return tile.gather(tile.source + (tap * tile["source_step"]).long() * 4, start * tile["source_step"])

        is_near_an_end = ((start < 0) | (start + reach * 2 > tile["length"])).any()
        return switch(is_near_an_end, lambda: total(inside), lambda: total(near_an_end))[0]

    tile.fill(resampled)


def _downmix(tile: Tile) -> None:
    """Averages the channels, which are the source's rows."""

    def mean(first: Lanes) -> Lanes:
        def add(channel: Lanes, sums: Values) -> Values:
            return [sums[0] + tile.load(tile.source + channel.long() * tile["source_row"], first)]

        return loop(tile["channels"], [tile.zero], add)[0] / tile["channels"].real()

    tile.fill(mean)


def _peak(tile: Tile) -> None:
    def higher(run: Lanes, peaks: Values) -> Values:
        return [maximum(tile.load(tile.source, tile.first + run * LANES), peaks[0])]

    tile.raise_peak(tile.share(tile.runs(), [tile.zero], higher)[0])


def in_decibels(tile: Tile, values: Lanes) -> Lanes:
    """Converts ``values`` to decibels, with the job's reference and floors. NaN and infinity stay as they are."""
    peak = tile["peak"]
    gain = where(tile["gain"] > 0, tile["gain"], where(peak > 1e-37, 1 / peak, 1.0))
    least, ratios = maximum(peak * gain * tile["floor_of_peak"], tile["floor"]), values * gain
    ratios = where(ratios < least, least, ratios)
    return where(ratios < math.inf, log2(ratios) * tile["per_octave"], ratios)


def _decibels(tile: Tile) -> None:
    tile.fill(lambda first: in_decibels(tile, tile.load(tile.source, first)))


def _mask(tile: Tile) -> None:
    mask = tile.entry("masks", MASK, tile.plane)
    has_row = (tile.row >= mask("first_row")) & (tile.row < mask("stop_row"))

    def masked(first: Lanes) -> Lanes:
        columns = tile.columns(first)
        has_column = (columns >= mask("first_column")) & (columns < mask("stop_column"))
        return where(has_column | has_row, tile["fill"], tile.load(tile.source, first))

    tile.fill(masked)


class Routine(NamedTuple):
    """A function that computes and stores one ``Tile``. Its ``str`` is part of its kernels' names."""

    compute: Callable[[Tile], None]
    width: int = _WIDE
    """The columns of a tile."""
    takes_planes: bool = False
    """Whether a tile has all rows of its plane, and not just one."""

    def __str__(self) -> str:
        return self.compute.__name__.lstrip("_")


PREEMPHASIS, RESAMPLE, DOWNMIX, PEAK, DECIBELS, MASKING = map(
    Routine, (_preemphasis, _resample, _downmix, _peak, _decibels, _mask)
)
