"""Instance masks: drawn from their outlines, and sampled through a chain of steps as torchvision samples them.

Each step takes the nearest pixel, so the chain is a map from the result's pixels to those of the annotation. It is
worked out once for all of an image's objects. In a map, -1 is outside.
"""

import math

import numpy as np
from numba import float32

from arraykit.kernels.cpu.arrays import float32s, float64s, int64s, uint8s
from arraykit.kernels.cpu.compile import Kernel, inline, kernel
from arraykit.kernels.cpu.outlines import fill_runs, trace

BY_CORNERS, BY_CENTRES, WARP, SHIFTS = range(4)
"""The kinds of step. The first two take whole rows and columns, and differ in which pixel a resize takes."""

KIND, HEIGHT, WIDTH, FIELD, FIELDS = range(9, 14)
"""A step is a matrix of 3 by 3 from its result to its source; its kind; the source's sides; the address of shifts."""

PIECE_FIELDS = 4
"""A piece of an outline is its object; whether it is a polygon, and not runs; and its address and length."""

_TILE = 32


@inline
def _lines(steps: np.ndarray, first: int, axis: int, count: int) -> tuple[np.ndarray, int]:
    """Maps ``count`` columns (axis 0) or rows through the steps from ``first`` up to the next warp.

    Returns the map, and the index of that warp.
    """
    lines, index = np.empty(count, np.int32), first
    for line in range(count):
        lines[line] = line
    while index < len(steps) and steps[index, KIND] <= BY_CENTRES:
        step = steps[index]
        scale, origin, side = step[4 * axis], step[3 * axis + 2], step[WIDTH - axis]
        offset = float32(0.5 if step[KIND] == BY_CENTRES or scale < 0 else 0)
        whole = math.floor(origin + 1e-6)
        rest = float32(max(origin - whole - 1e-6, 0) if origin - whole > 2e-6 else 0)
        for line in range(count):
            source = math.floor((float32(lines[line]) + offset) * float32(scale) + rest) + whole  # as torch rounds
            lines[line] = source if lines[line] >= 0 and 0 <= source < side else -1
        index += 1
    return lines, index


@inline
def _warp(step: np.ndarray, xs: np.ndarray, ys: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> None:
    """Takes the flat maps through a warp, and then through those of ``columns`` and ``rows``."""
    height, width, is_elastic = len(rows), len(columns), step[KIND] == SHIFTS
    shifts = float32s(int(step[FIELD]), (2, height, width))
    a, b, c, d, e, f, g, h, i = step[0], step[1], step[2], step[3], step[4], step[5], step[6], step[7], step[8]
    is_affine = g == 0 and h == 0 and i == 1
    for at in range(len(xs)):
        if xs[at] < 0 or ys[at] < 0:
            continue
        x, y = xs[at] + 0.5, ys[at] + 0.5
        if is_elastic:
            x, y = x + shifts[0, ys[at], xs[at]], y + shifts[1, ys[at], xs[at]]
        else:
            share = 1.0 if is_affine else 1 / (g * x + h * y + i)
            x, y = (a * x + b * y + c) * share, (d * x + e * y + f) * share
        x, y = np.rint(x - 0.5), np.rint(y - 0.5)
        if 0 <= x < width and 0 <= y < height:
            xs[at], ys[at] = columns[int(x)], rows[int(y)]
        else:
            xs[at] = -1


@inline
def _tile_extents(xs: np.ndarray, ys: np.ndarray) -> np.ndarray:
    """For each run of pixels of the flat maps, the left, top, right and bottom of their sources."""
    extents = np.empty(((len(xs) + _TILE - 1) // _TILE, 4), np.int32)
    for tile in range(len(extents)):
        left, top, right, bottom = 1 << 30, 1 << 30, 0, 0
        for at in range(tile * _TILE, min(tile * _TILE + _TILE, len(xs))):
            left, top = min(left, xs[at]), min(top, ys[at])
            right, bottom = max(right, xs[at] + 1), max(bottom, ys[at] + 1)
        extents[tile, 0], extents[tile, 1], extents[tile, 2], extents[tile, 3] = left, top, right, bottom
    return extents


@inline
def _sort(values: np.ndarray, count: int) -> None:
    """Sorts the first ``count`` values by Shell's method, since NumPy's sort takes Numba seconds to compile."""
    gap = count
    while gap > 1:
        gap = 1 if gap < 5 else gap * 5 // 11
        for index in range(gap, count):
            value, place = values[index], index
            while place >= gap and values[place - gap] > value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value


@inline
def _sample_lines(source: np.ndarray, extent: np.ndarray, xs: np.ndarray, ys: np.ndarray, target: np.ndarray) -> None:
    first, stop = len(xs), 0
    for column in range(len(xs)):
        if extent[0] <= xs[column] < extent[2]:
            first, stop = min(first, column), column + 1
    for row in range(len(ys)):
        if row and ys[row] == ys[row - 1] and extent[1] <= ys[row] < extent[3]:
            for column in range(np.uint64(first), np.uint64(stop)):
                target[row, column] = target[row - 1, column]
        elif extent[1] <= ys[row] < extent[3]:
            y = np.uint64(ys[row])
            for column in range(np.uint64(first), np.uint64(stop)):
                target[row, column] = source[np.uint64(xs[column]), y]


@inline
def _sample_tiles(
    source: np.ndarray, extent: np.ndarray, xs: np.ndarray, ys: np.ndarray, tiles: np.ndarray, target: np.ndarray
) -> None:
    left, top, right, bottom = extent[0], extent[1], extent[2], extent[3]
    for tile in range(len(tiles)):
        if tiles[tile, 0] < right and left < tiles[tile, 2] and tiles[tile, 1] < bottom and top < tiles[tile, 3]:
            for at in range(tile * _TILE, min(tile * _TILE + _TILE, len(xs))):
                if xs[at] >= 0 and ys[at] >= 0:
                    target[at] = source[xs[at], ys[at]]


@kernel
def draw() -> Kernel:
    def draw(steps: int, count: int, pieces: int, piece_count: int, out: int, rows: int, columns: int) -> None:
        """Draws into ``out``, which is zeros of shape (objects, rows, columns). An object's pieces come together.

        The steps lead from the result to the annotations.
        """
        chain, parts = float64s(steps, (count, FIELDS)), int64s(pieces, (piece_count, PIECE_FIELDS))
        height, width = int(chain[count - 1, HEIGHT]), int(chain[count - 1, WIDTH])
        (across, index), (down, _) = _lines(chain, 0, 0, columns), _lines(chain, 0, 1, rows)
        pixels = rows * columns if index < count else 0
        xs, ys = np.empty(pixels, np.int32), np.empty(pixels, np.int32)
        for row in range(rows if pixels else 0):
            for column in range(columns):
                xs[row * columns + column], ys[row * columns + column] = across[column], down[row]
        while index < count:
            step = chain[index]
            later_columns, after = _lines(chain, index + 1, 0, int(step[WIDTH]))
            _warp(step, xs, ys, later_columns, _lines(chain, index + 1, 1, int(step[HEIGHT]))[0])
            index = after
        tiles = _tile_extents(xs, ys)

        bitmap, extent, turns = np.zeros((width, height), np.uint8), np.empty(4, np.int64), np.empty(1024, np.int64)
        for piece in range(piece_count):
            owner, address, length = parts[piece, 0], parts[piece, 2], parts[piece, 3]
            if not piece or parts[piece - 1, 0] != owner:
                extent[0], extent[1], extent[2], extent[3] = width, height, 0, 0
            while parts[piece, 1]:  # a second time, if there was too little room
                found = trace(float64s(address, (length, 2)), height, width, turns)
                if found <= len(turns):
                    _sort(turns, found)
                    address, length = np.int64(turns.ctypes.data), found
                    break
                turns = np.empty(found, np.int64)
            fill_runs(int64s(address, length), np.int64(bitmap.ctypes.data), height, extent)
            if piece + 1 < piece_count and parts[piece + 1, 0] == owner:
                continue
            plane = out + owner * rows * columns
            if pixels:
                _sample_tiles(bitmap, extent, xs, ys, tiles, uint8s(plane, pixels))
            else:
                _sample_lines(bitmap, extent, across, down, uint8s(plane, (rows, columns)))
            uint8s(np.int64(bitmap.ctypes.data) + extent[0] * height, max(extent[2] - extent[0], 0) * height)[:] = 0
        bitmap[0, 0] = turns[0] = 0  # keeps both alive while only their addresses are used

    return draw
