"""The outlines of objects, as polygons or run lengths: checking, moving and drawing them."""

from collections.abc import Callable, Sequence

import numpy as np

from arraykit.device import address_of
from arraykit.kernels.cpu import outlines as kernels
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.core.objects import Outline

_REACH = 2 * MAX_SIDE


def of_polygons(polygons: list[np.ndarray]) -> Outline:
    """Returns the outline of these polygons. Raises ``ValueError`` for a coordinate that is far out of range."""
    for polygon in polygons:
        if not abs(polygon).max() <= _REACH:
            raise ValueError(f"a polygon must lie within {_REACH:,} pixels, got a coordinate of {abs(polygon).max()}")
    return Outline(polygons)


def of_runs(size: list[int], counts: str | Sequence[int], sides: tuple[int, int]) -> Outline:
    """Returns the outline of a run-length mask, and raises ``ValueError`` if it does not fit an image of ``sides``.

    ``counts`` are the lengths of the runs outside and inside in turn, or COCO's text for them.
    """
    if size != list(sides):
        raise ValueError(f"a mask's size must be the image's height and width, {list(sides)}, got {size!r:.100}")
    if isinstance(counts, str):
        text = np.frombuffer(counts.encode(errors="replace"), np.uint8)
        runs = np.empty(len(text), np.int64)
        runs = runs[: max(kernels.unpack_runs()(address_of(text), len(text), address_of(runs)), 0)]
    else:
        runs = np.array(counts, np.int64)
    pixels = sides[0] * sides[1]
    if runs.sum() != pixels or not 0 <= runs.min() <= runs.max() <= pixels:
        raise ValueError(f"a mask's counts must be run lengths that add up to {pixels:,}, got {counts[:20]!r}")
    return Outline(turns=runs.cumsum())


def of_mask(mask: np.ndarray) -> Outline:
    """Returns the outline of the pixels of ``mask`` that are not 0."""
    inside = np.concatenate([[False], mask.T.ravel() != 0, [False]])
    return Outline(turns=np.flatnonzero(inside[1:] != inside[:-1]))


def _collected(kernel: Callable[..., int], given: tuple[int, ...], out: np.ndarray) -> np.ndarray:
    """Runs a kernel that writes to ``out`` and returns how many rows it needs. If they did not fit, it runs again."""
    count = kernel(*given, address_of(out), len(out))
    return out[:count] if count <= len(out) else _collected(kernel, given, np.empty((count, *out.shape[1:]), out.dtype))


def moved_polygons(outline: Outline, steps: np.ndarray) -> list[np.ndarray]:
    """Returns the outline's polygons after ``steps``, cut to the image at each. Any left with no area are dropped."""
    results = []
    for polygon in outline.polygons:
        given = address_of(polygon), len(polygon), address_of(steps), len(steps)
        moved = _collected(kernels.move_polygon(), given, np.empty((len(polygon) + 8, 2)))
        if len(moved) >= 3 and (moved != moved[0]).any(axis=0).all():
            results.append(moved)
    return results


def box_of_runs(turns: np.ndarray, height: int) -> list[float]:
    """Left, top, right and bottom of an outline's ``turns``; zeros if it has no pixel."""
    starts, stops = turns[: len(turns) // 2 * 2].reshape(-1, 2).T
    (left, top), (right, bottom) = (divmod(ends[starts < stops], height) for ends in (starts, stops - 1))
    if not len(left):
        return [0.0] * 4
    wraps = (left < right).any()  # from the foot of one column to the head of the next
    return [left.min(), 0 if wraps else top.min(), right.max() + 1, height if wraps else bottom.max() + 1]


def box_of_mask(mask: np.ndarray) -> list[int] | None:
    """Returns the left, top, right and bottom of a mask's pixels, or None if it has none."""
    if not len(rows := np.flatnonzero(mask.view(bool).any(axis=1))):
        return None
    columns = np.flatnonzero(mask[rows[0] : rows[-1] + 1].view(bool).any(axis=0))
    return [columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]


def draw_masks(outlines: Sequence[Outline], steps_back: np.ndarray, result: np.ndarray) -> list[bool]:
    """Draws a mask for each outline into ``result``, which is zeros.

    Returns whether each had any pixel before it was moved.

    Each mask is drawn at the annotations' own size, as pycocotools draws it, and then sampled at the nearest pixel.
    """
    had_pixels = []
    height, width = map(int, steps_back[-1, -2:])
    bitmap, extent = np.zeros((width, height), np.uint8), np.empty(4, np.int64)
    drawn = address_of(bitmap), height, address_of(extent)
    for outline, mask in zip(outlines, result, strict=True):
        extent[:] = width, height, 0, 0
        all_turns = [] if outline.turns is None else [outline.turns]
        for polygon in outline.polygons:
            given = address_of(polygon), len(polygon), height, width
            all_turns.append(np.sort(_collected(kernels.trace_polygon(), given, np.empty(4 * width, np.int64))))
        for turns in all_turns:
            kernels.fill()(address_of(turns), len(turns), *drawn)
        had_pixels.append(bool(extent[2]))
        if extent[2]:
            steps = address_of(steps_back), len(steps_back)
            kernels.warp_mask()(*drawn[:2], width, drawn[2], *steps, address_of(mask), *mask.shape)
            bitmap[extent[0] : extent[2]] = 0
    return had_pixels
