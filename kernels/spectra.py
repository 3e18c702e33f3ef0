"""Short-time Fourier transforms and mel filter banks, for both targets, and the tables that drive them.

A tile is 16 windows, one in each lane, so the transform needs no shuffles and any length is one kernel. It is a mixed
radix transform in place, by decimation in time. An even number of real values is packed into half as many complex
points. Point ``i`` lies in the scratch slots ``2 * i`` and ``2 * i + 1``, and as many slots again follow as a spare.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arraykit.kernels.audio import LANES, SLOT, Routine, Tile, in_decibels, remainder
from arraykit.kernels.lanes import Lanes, Values, clamp, fma, loop, minimum, sqrt, switch, where

INPUT = np.dtype([("place", np.int32), ("weight", np.float32)])
"""For each slot: which of the window's columns it starts with, and the window function there."""
STAGE = np.dtype([(name, np.int32) for name in ("kind", "radix", "span", "first", "count")])
"""A stage joins transforms of ``span`` points. Its ``kind`` is the place of its radix in ``_UNROLLED``, or one more."""
BUTTERFLY = np.dtype([("point", np.int32), ("turn", np.int32)])
"""Its first point, and the step between its twiddles. A stage that is not unrolled has one for each point."""
TWIDDLE = np.dtype([("re", np.float32), ("im", np.float32)])
BIN = np.dtype([("a", np.int32), ("b", np.int32), *((name, np.float32) for name in ("a_re", "a_im", "b_re", "b_im"))])
"""A bin is point ``a`` times one factor, plus the conjugate of point ``b`` times another."""
FILTER = np.dtype([(name, np.int32) for name in ("first_bin", "count", "first_weight")])
WEIGHT = np.dtype([("weight", np.float32)])

_UNROLLED = 4, 2, 3, 5


class _Complex(NamedTuple):
    re: Lanes
    im: Lanes

    def plus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re + other.re, self.im + other.im)

    def minus(self, other: "_Complex") -> "_Complex":
        return _Complex(self.re - other.re, self.im - other.im)

    def times(self, re: Lanes, im: Lanes) -> "_Complex":
        return _Complex(fma(self.re, re, self.im * (0 - im)), fma(self.re, im, self.im * re))

    def plus_scaled(self, other: "_Complex", factor: float) -> "_Complex":
        return _Complex(fma(other.re, factor, self.re), fma(other.im, factor, self.im))

    def with_turned(self, other: "_Complex") -> tuple["_Complex", "_Complex"]:
        """``self - i * other`` and ``self + i * other``."""
        return _Complex(self.re + other.im, self.im - other.re), _Complex(self.re - other.im, self.im + other.re)


def _small_transform(x: list[_Complex]) -> list[_Complex]:
    """Returns the Fourier transform of 2 or 4 points, or of an odd number of points."""
    radix = len(x)
    if radix == 2:
        return [x[0].plus(x[1]), x[0].minus(x[1])]
    if radix == 4:
        even, odd = x[0].plus(x[2]), x[1].plus(x[3])
        first, third = x[0].minus(x[2]).with_turned(x[1].minus(x[3]))
        return [even.plus(odd), first, even.minus(odd), third]
    pairs = range(1, radix // 2 + 1)
    sums, differences = [x[q].plus(x[-q]) for q in pairs], [x[q].minus(x[-q]) for q in pairs]
    results = [functools.reduce(_Complex.plus, sums, x[0])] * radix
    for p in pairs:
        angles = [2 * math.pi * p * q / radix for q in pairs]
        cosines = x[0].plus_scaled(sums[0], math.cos(angles[0]))
        sines = _Complex(*(part * math.sin(angles[0]) for part in differences[0]))
        for angle, total, difference in zip(angles[1:], sums[1:], differences[1:], strict=True):
            cosines = cosines.plus_scaled(total, math.cos(angle))
            sines = sines.plus_scaled(difference, math.sin(angle))
        results[p], results[-p] = cosines.with_turned(sines)
    return results


def _point(tile: Tile, index: Lanes) -> _Complex:
    return _Complex(tile.kept(index * 2), tile.kept(index * 2 + 1))


def _keep_point(tile: Tile, index: Lanes, value: _Complex) -> None:
    tile.keep(index * 2, value.re)
    tile.keep(index * 2 + 1, value.im)


def _turned(tile: Tile, index: Lanes, turn: Lanes) -> _Complex:
    twiddle = tile.entry("twiddles", TWIDDLE, turn)
    return _point(tile, index).times(twiddle("re"), twiddle("im"))


def _load_windows(tile: Tile) -> None:
    length, hop, lead = tile["length"], tile["hop"], tile["lead"]
    starts = tile.columns(tile.first) * hop - lead
    last_start = minimum(tile.first + (LANES - 1), tile["columns"] - 1) * hop - lead
    is_inside = (tile.first * hop >= lead) & (last_start + tile["window"] <= length)

    def near_an_end(columns: Lanes) -> Lanes:
        """A signal that is shorter than the padding is reflected again and again."""
        period = where(length > 1, length * 2 - 2, 1)
        folded = remainder(where(columns < 0, 0 - columns, columns), period)
        reflected = where(folded < length, folded, period - folded)
        is_real = (tile["reflects"] > 0) | clamp(columns, 0, length - 1).equals(columns)
        return where(is_real, tile.at(reflected), 0.0)

    def load(values_at: Callable[[Lanes], Lanes]) -> Values:
        def one_slot(slot: Lanes) -> None:
            entry = tile.entry("inputs", INPUT, slot)
            (values,) = switch(
                entry("weight").equals(0.0) | length.equals(0),
                lambda: [values_at(starts + entry("place")) * entry("weight")],
                lambda: [tile.zero],
            )
            tile.keep(slot, values)

        tile.each(tile["points"] * 2, one_slot)
        return []

    switch(is_inside, lambda: load(near_an_end), lambda: load(tile.at))


def _run_stage(tile: Tile, number: Lanes) -> None:
    stage, points = tile.entry("stages", STAGE, number), tile["points"]

    def unrolled(radix: int) -> Values:
        def butterfly(index: Lanes) -> None:
            entry = tile.entry("butterflies", BUTTERFLY, stage("first") + index)
            places = [entry("point") + stage("span") * q for q in range(radix)]
            others = [_turned(tile, places[q], entry("turn") * q) for q in range(1, radix)]
            for place, value in zip(places, _small_transform([_point(tile, places[0]), *others]), strict=True):
                _keep_point(tile, place, value)

        tile.each(stage("count"), butterfly)
        return []

    def of_any_radix() -> Values:
        def one_point(index: Lanes) -> None:
            entry = tile.entry("butterflies", BUTTERFLY, stage("first") + index)

            def add(q: Lanes, state: Values) -> Values:
                re, im, turn = state
                total = _Complex(re, im).plus(_turned(tile, entry("point") + stage("span") * q, turn))
                turn = turn + entry("turn")
                return [*total, where(turn < points, turn, turn - points)]

            re, im, _ = loop(stage("radix"), [tile.zero, tile.zero, tile.code.number(0)], add)
            _keep_point(tile, points + index, _Complex(re, im))

        tile.each(points, one_point)
        tile.wait()
        tile.each(points, lambda index: _keep_point(tile, index, _point(tile, points + index)))
        return []

    switch(stage("kind"), *(functools.partial(unrolled, radix) for radix in _UNROLLED), of_any_radix)


def _bin(tile: Tile, index: Lanes) -> Lanes:
    """Returns the power or the magnitude of the frequency bin ``index``."""
    entry = tile.entry("bins", BIN, index)
    a, b = _point(tile, entry("a")), _point(tile, entry("b"))
    re = fma(a.re, entry("a_re"), fma(a.im, 0 - entry("a_im"), fma(b.re, entry("b_re"), b.im * entry("b_im"))))
    im = fma(a.re, entry("a_im"), fma(a.im, entry("a_re"), fma(b.re, entry("b_im"), b.im * (0 - entry("b_re")))))
    power = fma(re, re, im * im)
    return switch(tile["is_magnitude"] > 0, lambda: [power], lambda: [sqrt(power)])[0]


def _store_row(tile: Tile, row: Lanes, values: Lanes) -> None:
    (result,) = switch(tile["takes_log"] > 0, lambda: [values], lambda: [in_decibels(tile, values)])
    tile.store(tile.target + row.long() * tile["target_row"], tile.first, result)


def _store_filtered(tile: Tile, bin_at: Callable[[Lanes], Lanes]) -> None:
    def one_filter(row: Lanes) -> None:
        entry = tile.entry("filters", FILTER, row)

        def add(index: Lanes, sums: Values) -> Values:
            weight = tile.entry("weights", WEIGHT, entry("first_weight") + index)("weight")
            return [fma(bin_at(entry("first_bin") + index), weight, sums[0])]

        _store_row(tile, row, loop(entry("count"), [tile.zero], add)[0])

    tile.each(tile["filter_count"], one_filter)


def _spectra(tile: Tile) -> None:
    """With a filter bank, the spectrum never leaves the scratch space."""
    spare = tile["points"] * 2

    def one_stage(number: Lanes, state: Values) -> Values:
        _run_stage(tile, number)
        tile.wait()
        return state

    def plain() -> Values:
        tile.each(tile["bin_count"], lambda index: _store_row(tile, index, _bin(tile, index)))
        return []

    def filtered() -> Values:
        tile.each(tile["bin_count"], lambda index: tile.keep(spare + index, _bin(tile, index)))
        tile.wait()
        _store_filtered(tile, lambda index: tile.kept(spare + index))
        return []

    _load_windows(tile)
    tile.wait()
    loop(tile["stage_count"], [], one_stage)
    switch(tile["filter_count"] > 0, plain, filtered)
    tile.wait()  # before the next tile takes the scratch space


def _filter_bank(tile: Tile) -> None:
    _store_filtered(tile, lambda index: tile.load(tile.source + index.long() * tile["source_row"], tile.first))


SPECTRA, FILTER_BANK = (Routine(compute, LANES, takes_planes=True) for compute in (_spectra, _filter_bank))


def _records(record: np.dtype, *columns: object) -> np.ndarray:
    table = np.empty(np.broadcast(*columns, [0]).size, record)  # type: ignore[arg-type]
    for name, values in zip(record.names or (), columns, strict=True):
        table[name] = values
    return table


def _radices(points: int) -> list[int]:
    radices = []
    for radix in (*_UNROLLED, *range(7, math.isqrt(points) + 1, 2)):
        while points % radix == 0:
            radices.append(radix)
            points //= radix
    return radices + [points] * (points > 1)


def points_of(nfft: int) -> int:
    """The complex points of a transform of ``nfft`` real values."""
    return nfft if nfft % 2 else nfft // 2


def scratch_bytes(nfft: int) -> int:
    """Returns the bytes of scratch space that one tile needs."""
    return 4 * points_of(nfft) * SLOT


def transform_tables(nfft: int, window: np.ndarray) -> dict[str, np.ndarray]:
    """The tables of ``SPECTRA``, by their names in the job. ``window`` has at most ``nfft`` weights."""
    points = points_of(nfft)
    stages, butterflies, order, span = [], [np.empty(0, BUTTERFLY)], np.zeros(1, np.int64), 1
    for radix in _radices(points):
        size = span * radix
        if radix in _UNROLLED:
            groups, turns = np.divmod(np.arange(points // radix), span)
        else:
            groups, turns = np.divmod(np.arange(points), size)
        kind = _UNROLLED.index(radix) if radix in _UNROLLED else len(_UNROLLED)
        stages.append((kind, radix, span, sum(map(len, butterflies)), len(turns)))
        butterflies.append(_records(BUTTERFLY, groups * size + turns % span, turns * (points // size)))
        order, span = (np.arange(radix)[:, None] + order * radix).ravel(), size

    numbers = np.arange(nfft // 2 + 1)
    if nfft % 2:  # the imaginary parts get the weight after the last, which is 0
        places = np.stack([order, np.full(points, nfft)], axis=1).ravel()
        bins = _records(BIN, numbers, 0, 1, 0, 0, 0)
    else:
        places = np.stack([2 * order, 2 * order + 1], axis=1).ravel()
        turned = 0.5j * np.exp(-2j * np.pi * numbers / nfft)
        a, b = 0.5 - turned, 0.5 + turned
        bins = _records(BIN, numbers % points, -numbers % points, a.real, a.imag, b.real, b.imag)
    twiddles = np.exp(-2j * np.pi * np.arange(points) / points)
    return {
        "inputs": _records(INPUT, places, np.pad(window, (0, nfft + 1 - len(window)))[places]),
        "stages": np.array(stages, STAGE),
        "butterflies": np.concatenate(butterflies),
        "twiddles": _records(TWIDDLE, twiddles.real, twiddles.imag),
        "bins": bins,
    }


def bank_tables(bank: np.ndarray) -> dict[str, np.ndarray]:
    """The tables of a filter bank that has a row for each filter, whose weights above 0 are neighbours."""
    is_used = bank > 0
    counts = is_used.sum(axis=1)
    filters = _records(FILTER, is_used.argmax(axis=1), counts, np.cumsum(counts) - counts)
    return {"filters": filters, "weights": bank[is_used].astype(np.float32)}
