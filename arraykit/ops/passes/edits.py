"""``Edits``: what a fused pass does to each sample of a batch. The pass's operators add to it in turn."""

from typing import Any

import numpy as np

from arraykit.device import BFLOAT16
from arraykit.kernels.filters import LINEAR, NEAREST, reach
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE, MIRROR, SAMPLE, UPSIDE_DOWN
from arraykit.kernels.steps import STEP, Step
from arraykit.ops.core.geometry import Move
from arraykit.ops.passes.images import set_columns

# The rows that a step has for a sample that passes unchanged. Erasing keeps its kind, as it has a kernel of its own.
_NO_CHANGE = np.array((Step.ADJUST, 0, [0] * MAX_CHANNELS + [1] * MAX_CHANNELS + [-0.0, 0]), STEP)
_EMPTY_BOX = np.array((Step.ERASE, 0, 0), STEP)


class Edits:
    """The table that the kernels of a fused pass read, with methods that add one edit to it.

    The kernels take a window and resample it, take a window of that and flip it, apply the pointwise ``steps``, and end
    with one adjustment. Each argument of the methods is one number, or one for each sample.
    """

    def __init__(self, sides: np.ndarray, is_typical: bool = False) -> None:
        self.is_typical = is_typical
        """Whether the sizes are only a guess at the samples', so that an image's being too small is no error."""
        self.table = table = np.zeros(len(sides), SAMPLE)
        table["source_height"] = table["resized_height"] = table["height"] = sides[:, 0]
        table["source_width"] = table["resized_width"] = table["width"] = sides[:, 1]
        self.origins = np.zeros((len(sides), 2), np.int64)
        """The top and left of the window that is resampled."""
        self.filter: int | None = None
        self.antialias = False
        self.steps: list[np.ndarray] = []
        self.kinds: set[Step] = set()
        """The kinds of the steps. Rows that only let a sample pass unchanged do not count."""
        self.passed: np.ndarray | None = None
        """For each sample, whether the flips, adjustments and steps that are added now leave it unchanged."""
        self.adjusts = False
        self._neutralize()

    @property
    def height(self) -> np.ndarray:
        """Each image's height after the edits so far."""
        return self.table["height"].astype(np.int64)

    @property
    def width(self) -> np.ndarray:
        """Each image's width after the edits so far."""
        return self.table["width"].astype(np.int64)

    def window(self, top: Any, left: Any, height: Any, width: Any) -> None:
        """Crops each image, as it is after the edits so far. The window must lie inside the image."""
        table = self.table
        for corner, side, flip, start, size in (
            ("top", "height", UPSIDE_DOWN, top, height),
            ("left", "width", MIRROR, left, width),
        ):
            table[corner] += np.where(table["flips"] & flip, table[side] - start - size, start).astype(np.int32)
            table[side] = size

    def flip(self, horizontal: Any, vertical: Any = 0) -> None:
        """Flips the images left to right where ``horizontal`` is 1, and upside down where ``vertical`` is."""
        flips = np.asarray(horizontal * MIRROR + vertical * UPSIDE_DOWN, np.int32)
        self.table["flips"] ^= flips if self.passed is None else flips * ~self.passed

    def resize(self, owner: str, heights: Any, widths: Any, kind: int = LINEAR, antialias: bool = True) -> None:
        """Resizes with the filter ``kind``. Only windows may come before. Sizes are rounded half up, to at least 1."""
        table, self.filter, self.antialias = self.table, kind, antialias
        for axis, (corner, side, sizes) in enumerate((("top", "height", heights), ("left", "width", widths))):
            sizes = np.maximum(np.floor(sizes + 0.5), 1)
            if sizes.max() > MAX_SIDE:
                raise ValueError(
                    f"{owner}: a result's {side} would be {sizes.max():,.0f}, over {MAX_SIDE:,}; set max_size"
                )
            self.origins[:, axis], table[f"source_{side}"] = table[corner], table[side]
            table[corner], table[f"resized_{side}"], table[side] = 0, sizes, sizes

    def adjust(
        self, centre: tuple[Any, ...] = (0,), gain: tuple[Any, ...] = (1,), offset: Any = -0.0, ceiling: Any = 0
    ) -> None:
        """Computes ``(x - centre) * gain + offset``, and clamps it to ``ceiling`` if that is above 0.

        ``centre`` and ``gain`` have an item for each channel, or one for them all.
        """
        self._retire_adjustment()
        for name, values in (("centre", centre), ("gain", gain)):
            set_columns(self.table[name], values * MAX_CHANNELS if len(values) == 1 else values)
        self.table["offset"], self.table["ceiling"], self.adjusts = offset, ceiling, True
        if self.passed is not None:
            self._neutralize(self.passed)

    def step(self, kind: Step, *arguments: Any, keys: Any = 0) -> None:
        """Adds a pointwise step, whose arguments ``Step`` describes."""
        self._retire_adjustment()
        step = self._append(kind, arguments)
        step["key"] = keys
        if self.passed is not None:
            step[self.passed] = _EMPTY_BOX if kind == Step.ERASE else _NO_CHANGE

    def _append(self, kind: Step, arguments: tuple[Any, ...]) -> np.ndarray:
        step = np.zeros(len(self.table), STEP)
        step["kind"] = kind
        set_columns(step["arguments"], arguments)
        self.steps.append(step)
        self.kinds.add(kind)
        return step

    def standardize(self, means: tuple[float, ...], deviations: tuple[float, ...]) -> None:
        """Computes ``(x - mean) / deviation`` for each channel in double precision. It is only for float64 images."""
        for kind, values in ((Step.SUBTRACT, means), (Step.DIVIDE, deviations)):
            self.step(kind, *np.array(values, np.float64).view(np.float32))

    def largest_from_bytes(self) -> float:
        """Returns a bound on the magnitude of what the adjustment makes of 8-bit pixels."""
        centre, gain, offset = (float(abs(self.table[name]).max()) for name in ("centre", "gain", "offset"))
        return (255 + centre) * gain + offset

    def round(self, dtype: np.dtype) -> None:
        """Adds a step that rounds as if the pixels were stored as ``dtype`` and loaded again."""
        if dtype.kind in "iu":
            self.step(Step.ROUND, np.iinfo(dtype).min, np.iinfo(dtype).max)
        elif dtype.itemsize == 2:
            self.step(Step.BFLOAT16 if dtype == BFLOAT16 else Step.HALF)

    def _retire_adjustment(self) -> None:
        """Turns the adjustment into a step, since the kernels apply it last and another edit now follows."""
        if self.adjusts:
            table, self.adjusts = self.table, False
            self._append(Step.ADJUST, (*table["centre"].T, *table["gain"].T, table["offset"], table["ceiling"]))
            self._neutralize()

    def _neutralize(self, rows: Any = ...) -> None:
        """Makes the adjustment change nothing in those rows, or in all."""
        table = self.table
        table["centre"][rows] = table["ceiling"][rows] = 0
        table["gain"][rows] = 1
        table["offset"][rows] = -0.0  # adding +0.0 would lose the sign of a zero

    def move(self) -> Move:
        """Returns where the windows, the resampling and the flips together take the pixels."""
        table, rows = self.table, []
        for axis, (corner, side, flip) in enumerate((("top", "height", UPSIDE_DOWN), ("left", "width", MIRROR))):
            scale = table[f"resized_{side}"] / table[f"source_{side}"]
            shift = -self.origins[:, axis] * scale - table[corner]
            flipped = table["flips"] & flip > 0
            rows.append((np.where(flipped, -scale, scale), np.where(flipped, table[side] - shift, shift)))
        (down, top), (across, left) = rows
        return Move((across, 0, left, 0, down, top), self.height, self.width, is_centred=self.filter == NEAREST)

    def footprints(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the part of each source that is read, as its top and left, and its height and width."""
        table, starts, stops = self.table, self.origins.copy(), self.origins.copy()
        for axis, (corner, side) in enumerate((("top", "height"), ("left", "width"))):
            start = table[corner].astype(np.int64)
            stop = start + table[side]
            if self.filter is not None:
                source, resized = table[f"source_{side}"], table[f"resized_{side}"]
                margin = reach(self.filter) * (source // resized + 1) + 1  # more than half the filter's width
                start = np.maximum(start * source // resized - margin, 0)
                stop = np.minimum(stop * source // resized + margin, source)
            starts[:, axis] += start
            stops[:, axis] += stop
        return starts, stops - starts
