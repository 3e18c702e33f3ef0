"""A worker's part of ``stats``: a pass over a file's values, with memory for a block of an array or a few images.

A channel here is a place on the axes that are not reduced. Each has figures of its own.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraykit.cli.inputs import blocks
from arraykit.cli.inputs.opening import ReadOptions
from arraykit.cli.inputs.trees import InputFile
from arraykit.cli.parallel.workers import Failure
from arraykit.errors import SampleError
from arraykit.formats.arrays import ArrayFile
from arraykit.formats.arrays.base import LoadedArray, Origin

_MOST_CHANNELS, _MOST_PLACES = 4096, 1 << 18  # by default, and with --axes
_PIECE = 1 << 17  # values, so that they stay in the cache as float64


class Tally(Protocol):
    """Accumulates something of a file's values, such as their moments. ``Measuring`` makes one for each file or part.

    It is made with the number of channels, and is used by one thread.
    """

    def add(self, channels: np.ndarray, rows: np.ndarray) -> None:
        """Take in more values. ``rows`` has a row for each of ``channels``, whose numbers ascend."""

    def result(self) -> Any:
        """Return what is sent back to the command. A ``ValueError`` marks the file as bad."""


class Measured(NamedTuple):
    """What was found in one file, or in one part of a large array."""

    shape: tuple[int, ...]
    """The shape of a sample."""
    samples: int
    dtype: str
    kept: tuple[int, ...]
    """The sample's shape, with 1 for each axis that is reduced."""
    found: Any
    """The tally's result."""


class Large(NamedTuple):
    """The answer for an array that is too large for one worker, and is to be measured in this many parts."""

    parts: int


def _pieces(array: ArrayFile, kept: list[int], part: int | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Read an array, or one part of it, and yield the arguments of ``Tally.add``."""
    numbers = np.arange(math.prod(sides := [array.shape[axis] for axis in kept])).reshape(sides)
    others = [axis for axis in range(array.ndim) if axis not in kept][:: -1 if array.fortran_order else 1]
    grid = blocks.grid_of(array)
    memory = np.empty(math.prod(grid.block), array.dtype)
    for box in grid.boxes(part):
        block = memory[: math.prod(shape := blocks.shape_of(box))].reshape(shape)
        channels = np.ravel(numbers[tuple(box[axis] for axis in kept)])
        rows = array.read(box, block).transpose([*kept, *others]).reshape(len(channels), -1)
        step = max(_PIECE // len(channels), 16)
        for start in range(0, rows.shape[1], step):
            yield channels, rows[:, start : start + step]


@dataclasses.dataclass(frozen=True)
class Measuring:
    """The ``Job`` of ``stats``. Photos are decoded by the engine, so they have the pixels that ``prep`` starts from."""

    opening: ReadOptions
    axes: tuple[int, ...] | None
    """The axes of a sample to reduce. None is all but the channels', and an empty tuple is all."""
    tally: Callable[[int], Tally]

    def _kept_axes(self, array: ArrayFile) -> list[int]:
        first = int(self.opening.samples)
        if self.axes is None:
            return [] if (channel := self.opening.roles(array).channel) is None else [channel]
        rank = array.ndim - first
        reduced = {axis % rank for axis in self.axes if -rank <= axis < rank}
        if len(reduced) < len(self.axes):
            given = ",".join(map(str, self.axes))
            raise ValueError(f"--axes {given} must name different axes of its shape {array.shape[first:]}, from 0")
        return [first + axis for axis in range(rank) if self.axes and axis not in reduced]

    def _of_array(self, array: ArrayFile, part: int | None) -> Measured | Large:
        kept, first = self._kept_axes(array), int(self.opening.samples)
        channels = math.prod(array.shape[axis] for axis in kept)
        if array.dtype.kind == "c":
            raise ValueError(f"its dtype is {array.dtype}, and only real numbers can be measured")
        if self.axes is None and not 1 <= channels <= _MOST_CHANNELS:
            raise ValueError(f"it has {channels:,} channels, not 1 to {_MOST_CHANNELS:,}; check --input-layout")
        if not 1 <= channels <= _MOST_PLACES:
            raise ValueError(f"--axes leaves {channels:,} of its places, not 1 to {_MOST_PLACES:,}; name more axes")
        if part is None and array.nbytes > blocks.WHOLE_BYTES and not array.is_sequential:
            return Large(blocks.grid_of(array).parts)
        tally = self.tally(channels)
        for piece in _pieces(array, kept, part):
            tally.add(*piece)
        sides = tuple(side if axis in kept else 1 for axis, side in enumerate(array.shape))[first:]
        return Measured(array.shape[first:], math.prod(array.shape[:first]), array.dtype.name, sides, tally.result())

    def _of_file(self, file: InputFile, photo: np.ndarray | None = None) -> Measured | Large | Failure | None:
        """Measure a file. Returns None for a photo, which must be decoded and then passed as ``photo``."""
        try:
            if photo is not None:
                if self.opening.samples:
                    raise ValueError("it is an image, with no axis for --samples; measure it apart")
                job = dataclasses.replace(self, opening=ReadOptions())  # whose channels are where the decoder put them
                return job._of_array(_Photo(Origin(file.path), photo, "YXS"), None)
            if not (array := self.opening.array_at(file.path)):
                return None
            with array:
                return self._of_array(array, file.part)
        except SampleError as error:
            return Failure(error.problem)
        except (ValueError, ModuleNotFoundError) as error:
            return Failure(str(error))
        except MemoryError as error:
            return Failure(f"there is not enough memory for it ({error})")

    def __call__(self, inputs: list[InputFile]) -> list[Any]:
        results = {file: self._of_file(file) for file in self.opening.candidates(inputs)}
        if photos := [file for file in inputs if results.get(file) is None]:
            from arraykit.cli.prep.batched.converter import converter  # which arrays need not wait for
            from arraykit.cli.prep.flags import PrepFlags

            decode = converter(PrepFlags(decoding=self.opening.decoding), "cpu", None)
            results |= zip(photos, decode(photos, lambda file, photo, _: self._of_file(file, photo)), strict=True)
        return [results[file] for file in inputs]


class _Photo(LoadedArray):
    """A decoded image. It is measured by the worker that decoded it, and never split."""

    is_sequential = True
