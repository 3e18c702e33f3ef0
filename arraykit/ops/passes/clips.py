"""Running the passes of an image operator on clips. Every frame is an image, and all frames of a clip share its draws.

An operator knows nothing of clips. The planner and eager calls ask ``suited_to`` for what to use in its place, which
gives the operator the field of one frame and wraps each of its passes.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from arraykit.fields import Field
from arraykit.ops.core.declaration import Draw, Varying
from arraykit.ops.core.samples import Buffer, Placement, Room, Windows
from arraykit.ops.passes.base import WHOLE, Address, ArrayPass, Call, Operator, Pass, Work
from arraykit.ops.passes.images import clip_field, frame_field, is_clip
from arraykit.ops.passes.planes import joined_tables
from arraykit.tasks import Late, Task


class OverFrames:
    """Stands in for an operator whose inputs include a clip. An input that is an image goes with every frame."""

    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def checked_result(self, *sources: Field) -> Field:
        length = next(source.shape[0] for source in sources if is_clip(source))
        return clip_field(self._operator.checked_result(*map(frame_field, sources)), length)

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        passes = self._operator.prepare(frame_field(source), frame_field(target))
        return _over_frames(passes, [source]) if is_clip(source) else passes

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return _over_frames(self._operator.passes([*map(frame_field, sources)], frame_field(target)), sources)


def suited_to(operator: Operator, sources: Sequence[Field]) -> Operator | OverFrames:
    """What gives the result and the passes of ``operator`` for these inputs."""
    return OverFrames(operator) if operator.works_on_frames() and any(map(is_clip, sources)) else operator


def _over_frames(passes: Sequence[Pass], sources: Sequence[Field]) -> list[Pass]:
    length = next(source.shape[0] for source in sources if is_clip(source))
    wrapped: list[Pass] = []
    for step in passes:
        wrapped.append(FramesPass(step.operators, sources, clip_field(step.target, length), step))
        sources = [wrapped[-1].target]
    return wrapped


@dataclasses.dataclass(frozen=True, eq=False)
class FramesPass(Pass):
    """A pass over images, which runs on every frame of each clip."""

    of_frames: Pass

    def narrows(self) -> bool:
        return self.of_frames.narrows() and is_clip(self.sources[0])

    def mixes(self) -> bool:
        return self.of_frames.mixes()

    def joined(self, following: Pass) -> Pass | None:
        if not isinstance(following, FramesPass) or not (both := self.of_frames.joined(following.of_frames)):
            return None
        return FramesPass(both.operators, self.sources, following.target, both)

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        are_clips = [is_clip(source) for source in self.sources]
        lengths = self._lengths([each[:, 0] for each, flag in zip(shapes, are_clips, strict=True) if flag])
        frames = [each[:, 1:] if flag else each for each, flag in zip(shapes, are_clips, strict=True)]
        longest = int(lengths.max())
        if self.mixes() or isinstance(self.of_frames, ArrayPass):  # these need one row for each sample of the batch
            return _FrameByFrame([self.of_frames.work(frames, draw) for _ in range(longest)], lengths, are_clips)

        def repeated(given: Varying) -> object:
            return np.repeat(values, longest, axis=0) if np.ndim(values := draw(given)) else values

        work = self.of_frames.work([each.repeat(longest, axis=0) for each in frames], repeated)
        return _AllFrames(work, lengths, are_clips)

    def _lengths(self, of_inputs: Sequence[np.ndarray]) -> np.ndarray:
        """How many frames each sample has."""
        name, lengths = self.operators[0].name, of_inputs[0]
        if lengths.min() < 1:
            raise ValueError(f"{name}: a clip must have at least one frame")
        for others in [lengths[:1]] if self.mixes() else of_inputs[1:]:
            if (differs := lengths != others).any():
                first, second = (np.broadcast_to(each, differs.shape)[differs][0] for each in (others, lengths))
                raise ValueError(f"{name}: the clips must be equally long, got {first} and {second} frames")
        return lengths


class _ClipWork(Work):
    """What both ways of doing frames share.

    Every clip has as many rows as the longest. A shorter one does its last frame again, which changes nothing.
    """

    def __init__(self, first: Work, rows: int, lengths: np.ndarray, are_clips: Sequence[bool]) -> None:
        """``first`` does the first frame of each clip, in one of every ``rows`` rows."""
        self._first = first
        self._rows = rows
        self._lengths = lengths
        self._are_clips = are_clips
        self.shapes = np.column_stack([lengths, first.shapes[::rows]])
        self.pairings = [(operator, sizes[::rows]) for operator, sizes in first.pairings]

    def source_windows(self) -> Windows:
        corners, shapes, flips = (each[:: self._rows] for each in self._first.source_windows())
        return Windows(np.insert(corners, 0, 0, 1), np.insert(shapes, 0, self._lengths, 1), np.insert(flips, 0, 0, 1))

    def _bind(
        self, work: Work, numbers: np.ndarray, sources: Sequence[Placement], target: Placement, windows: Windows | None
    ) -> None:
        """Binds a work that has a row for each of the frames ``numbers`` of each clip."""
        frames = np.minimum(numbers, self._lengths[:, None] - 1)
        clips = np.arange(len(frames)).repeat(len(numbers))
        own = [
            frames_in(source, clips, frames.ravel() if flag else None)
            for source, flag in zip(sources, self._are_clips, strict=True)
        ]
        work.bind(own, frames_in(target, clips, frames.ravel()), windows and Windows(*(w[clips, 1:] for w in windows)))


def frames_in(placement: Placement, clips: np.ndarray, frames: np.ndarray | None) -> Placement:
    """Where those frames of those clips lie. With None the samples are images, and each is taken whole."""
    offsets, shapes, strides = placement.offsets[clips], placement.shapes[clips], placement.strides[clips]
    if frames is not None:
        offsets, shapes, strides = offsets + frames * strides[:, 0], shapes[:, 1:], strides[:, 1:]
    return Placement(placement.dtype, offsets, shapes, strides, np.append(offsets[1:], placement.ends[-1]))


class _AllFrames(_ClipWork):
    """One work with a row for each frame, so that a batch of clips costs one table and one launch."""

    def __init__(self, work: Work, lengths: np.ndarray, are_clips: Sequence[bool]) -> None:
        super().__init__(work, int(lengths.max()), lengths, are_clips)
        self.divisible = work.divisible

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        self._bind(self._first, np.arange(self._rows), sources, target, windows)

    def table(self) -> np.ndarray | None:
        return self._first.table()

    def between_bytes(self) -> int:
        return self._rows * self._first.between_bytes()

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        return self._first.calls(sources, target, start * self._rows, stop * self._rows, stream, bands, between)

    def on_cpu(
        self, sources: Sequence[Buffer], target: Buffer, start: int, stop: int, stream: bool,
        bands: tuple[int, int] = WHOLE,
    ) -> None:  # fmt: skip
        self._first.on_cpu(sources, target, start * self._rows, stop * self._rows, stream, bands)

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        self._first.on_cuda(sources, target, table)


class _FrameByFrame(_ClipWork):
    """A work for each place in time, which does that frame of every clip."""

    def __init__(self, works: Sequence[Work], lengths: np.ndarray, are_clips: Sequence[bool]) -> None:
        super().__init__(works[0], 1, lengths, are_clips)
        self._works = works
        self._starts = [0] * len(works)

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        for number, work in enumerate(self._works):
            self._bind(work, np.array([number]), sources, target, windows)

    def table(self) -> np.ndarray | None:
        tables = [work.table() for work in self._works]
        if all(table is None for table in tables):
            return None
        table, self._starts = joined_tables([np.empty(0, np.uint8) if each is None else each for each in tables])
        return table

    def between_bytes(self) -> int:
        return max(work.between_bytes() for work in self._works)

    def tasks(self, sources: Sequence[Room], target: Room, stream: bool, between: Late) -> list[Task]:
        return [task for work in self._works for task in work.tasks(sources, target, stream, between)]

    def on_cpu(
        self, sources: Sequence[Buffer], target: Buffer, start: int, stop: int, stream: bool,
        bands: tuple[int, int] = WHOLE,
    ) -> None:  # fmt: skip
        for work in self._works:
            work.on_cpu(sources, target, start, stop, stream, bands)

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        for work, start in zip(self._works, self._starts, strict=False):
            work.on_cuda(sources, target, table + start)
