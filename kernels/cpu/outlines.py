"""Drawing and moving the polygons and masks of objects, through a chain of steps.

A step is an affine map, as two rows of three, and then the height and width of the window that it leads to. A bitmap
has a byte for each pixel, column after column, as COCO counts them. Its extent is the left, top, right and bottom of
what has been filled.
"""

import math

import numpy as np
from numba import int64

from arraykit.kernels.cpu.arrays import float64s, int64s, uint8s
from arraykit.kernels.cpu.compile import Kernel, inline, kernel

STEP_FIELDS = 8

_FINE = 5  # pycocotools traces a polygon on a grid this much finer, and its pixels depend on that
_ON_EDGE = 1e-9  # how far rounding may move a corner off the edge that it was on


@kernel
def unpack_runs() -> Kernel:
    def unpack_runs(text: int, length: int, out: int) -> int:
        """Decodes COCO's text form of run lengths into ``out``. Returns their count, or -1 if the text is malformed."""
        runs, count, value, shift = int64s(out, length), 0, 0, 0
        for letter in uint8s(text, length):
            bits = int64(letter) - 48
            if not 0 <= bits < 64 or shift > 35:
                return -1
            value, shift = value | (bits & 31) << shift, shift + 5
            if not bits & 32:  # the number's last letter, whose top bit is its sign
                runs[count] = value - ((bits >> 4) << shift) + (runs[count - 2] if count > 2 else 0)
                count, value, shift = count + 1, 0, 0
        return -1 if shift else count

    return unpack_runs


@inline
def fill_runs(turns: np.ndarray, bitmap: int, height: int, extent: np.ndarray) -> None:
    """Fills the runs of a bitmap, and widens ``extent``.

    ``turns`` are the places, in order, where runs start and end.
    """
    for index in range(1, len(turns), 2):
        start, stop = turns[index - 1], turns[index]
        if start < stop:
            uint8s(bitmap + start, stop - start)[:] = 1
            first, last = start // height, (stop - 1) // height
            top, bottom = (start % height, (stop - 1) % height + 1) if first == last else (0, height)
            extent[0], extent[1] = min(extent[0], first), min(extent[1], top)
            extent[2], extent[3] = max(extent[2], last + 1), max(extent[3], bottom)


@kernel
def fill() -> Kernel:
    def fill(turns: int, count: int, bitmap: int, height: int, extent: int) -> None:
        fill_runs(int64s(turns, count), bitmap, height, int64s(extent, 4))

    return fill


@inline
def _on_edge(x0: int, y0: int, x1: int, y1: int, step: int) -> tuple[int, int]:
    """The point that many steps from the first end. An edge has the same points in both directions."""
    steep = abs(x1 - x0) < abs(y1 - y0)
    along, across, length, rise = (y0, x0, y1 - y0, x1 - x0) if steep else (x0, y0, x1 - x0, y1 - y0)
    if length < 0:
        along, across, length, rise, step = along + length, across + rise, -length, -rise, -length - step
    across = int(across + rise / max(length, 1) * step + 0.5)
    return (across, along + step) if steep else (along + step, across)


@inline
def trace(corners: np.ndarray, height: int, width: int, turns: np.ndarray) -> int:
    """The places where a polygon crosses the middle of a column. Returns their count, and writes those that fit."""
    found, before = 0, (0, 0)
    for edge in range(len(corners)):
        x0, y0 = int(_FINE * corners[edge - 1, 0] + 0.5), int(_FINE * corners[edge - 1, 1] + 0.5)
        x1, y1 = int(_FINE * corners[edge, 0] + 0.5), int(_FINE * corners[edge, 1] + 0.5)
        for step in range(max(abs(x1 - x0), abs(y1 - y0)) + 1):
            x, y = _on_edge(x0, y0, x1, y1, step)
            if x != before[0] and (edge or step):
                column, phase = divmod(x if x < before[0] else x - 1, _FINE)
                if phase == _FINE // 2 and 0 <= column < width:
                    if found < len(turns):
                        turns[found] = column * height + min(max((min(y, before[1]) + phase) // _FINE, 0), height)
                    found += 1
            before = x, y
    return found


@kernel
def trace_polygon() -> Kernel:
    def trace_polygon(points: int, count: int, height: int, width: int, out: int, room: int) -> int:
        return trace(float64s(points, (count, 2)), height, width, int64s(out, room))

    return trace_polygon


@inline
def _within(slope: float, offset: float, low: float, high: float, span: tuple[float, float]) -> tuple[float, float]:
    """The part of a span of x in which ``slope * x + offset`` lies from ``low`` to ``high``."""
    if slope == 0:
        return span if low <= offset < high else (0.0, -1.0)
    a, b = (low - offset) / slope, (high - offset) / slope
    return max(span[0], min(a, b)), min(span[1], max(a, b))


@kernel
def warp_mask() -> Kernel:
    def warp_mask(
        bitmap: int, height: int, width: int, extent: int, steps: int, count: int, out: int, rows: int, columns: int
    ) -> None:
        """Sets the pixels whose centres, taken back through the steps, stay in each window and end on a filled one.

        The steps lead from the result to the bitmap, and the last one's window is the bitmap's.
        """
        chain, filled = float64s(steps, (count, STEP_FIELDS)), int64s(extent, 4)
        source, target = uint8s(bitmap, (width, height)), uint8s(out, (rows, columns))
        for row in range(rows):
            # Along a row, a point is at (x + dx * t, y + dy * t), where t is half more than the column.
            x, dx, y, dy, span = 0.0, 1.0, row + 0.5, 0.0, (0.0, float(columns))
            for s in chain:
                x, y = s[0] * x + s[1] * y + s[2], s[3] * x + s[4] * y + s[5]
                dx, dy = s[0] * dx + s[1] * dy, s[3] * dx + s[4] * dy
                span = _within(dy, y, 0, s[6], _within(dx, x, 0, s[7], span))
            span = _within(dy, y, filled[1], filled[3], _within(dx, x, filled[0], filled[2], span))
            if span[0] <= span[1]:
                for column in range(math.ceil(span[0] - 0.5), math.floor(span[1] - 0.5) + 1):
                    across, down = int(x + dx * (column + 0.5)), int(y + dy * (column + 0.5))
                    target[row, column] = source[min(max(across, 0), width - 1), min(max(down, 0), height - 1)]

    return warp_mask


@inline
def _cut(points: np.ndarray, axis: int, edge: float, sign: float) -> np.ndarray:
    """The part of a polygon on one side of a line, by Sutherland and Hodgman's method."""
    kept, count = np.empty((2 * len(points), 2)), 0
    for i in range(len(points)):
        before, here = sign * (points[i - 1, axis] - edge), sign * (points[i, axis] - edge)
        if min(before, here) < -_ON_EDGE and max(before, here) > 0:
            start, end = points[i - 1, 1 - axis], points[i, 1 - axis]
            kept[count, axis], kept[count, 1 - axis] = edge, start + (end - start) * before / (before - here)
            count += 1
        if here >= -_ON_EDGE:
            kept[count, axis], kept[count, 1 - axis] = points[i, axis] if here > 0 else edge, points[i, 1 - axis]
            count += 1
    return kept[:count]


@kernel
def move_polygon() -> Kernel:
    def move_polygon(points: int, length: int, steps: int, count: int, out: int, room: int) -> int:
        """Moves a polygon through the steps, and cuts it to each window.

        Returns how many corners it then has. As many as there is ``room`` for are written to ``out``.
        """
        polygon = float64s(points, (length, 2)).copy()
        for s in float64s(steps, (count, STEP_FIELDS)):
            inside = True
            for i in range(len(polygon)):
                x, y = polygon[i, 0], polygon[i, 1]
                x, y = s[0] * x + s[1] * y + s[2], s[3] * x + s[4] * y + s[5]
                polygon[i, 0], polygon[i, 1], inside = x, y, inside and 0 <= x <= s[7] and 0 <= y <= s[6]
            for side in range(0 if inside else 4):
                axis, far = side % 2, side // 2
                polygon = _cut(polygon, axis, far * s[7 - axis], 1.0 - 2 * far)
        target = float64s(out, (room, 2))
        for i in range(min(len(polygon), room)):
            target[i, 0], target[i, 1] = polygon[i, 0], polygon[i, 1]
        return len(polygon)

    return move_polygon
