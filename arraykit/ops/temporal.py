"""Operators that choose and reorder the frames of a clip."""

from collections.abc import Sequence

import numpy as np

from arraykit.fields import Field
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Draw, argument, declare
from arraykit.ops.core.samples import Buffer, Placement, Windows
from arraykit.ops.passes.base import Address, Call, Operator, Pass, Work
from arraykit.ops.passes.clips import frames_in
from arraykit.ops.passes.images import is_clip
from arraykit.ops.passes.view import copying

FRAME_COUNT = checks.integer(1, 1 << 20)


def evenly_spaced(length: int, count: int) -> np.ndarray:
    """``count`` of ``length`` frames from the first to the last: ``torch.linspace(0, length - 1, count).long()``.

    torch works in float32, from the nearer end, and rounds each product and its sum together.
    """
    places = np.arange(count)
    step = float(np.float32(length - 1) / np.float32(max(count - 1, 1)))
    from_start = places < max(count // 2, 1)
    exact = np.where(from_start, step * places, length - 1 - step * (count - 1 - places))
    return exact.astype(np.float32).astype(np.int64).clip(0, length - 1)


class _Picking(Operator):
    """Gives some frames of each clip, in any order. All results are equally long."""

    def count(self) -> int:
        raise NotImplementedError

    def picks(self, length: int) -> np.ndarray:
        """The frames to take of a clip of that length. Raises ``ValueError`` if the clip is too short."""
        raise NotImplementedError

    def result(self, *sources: Field) -> Field:
        if not is_clip(source := sources[0]):
            raise ValueError(
                f"{self.name}: its input must be clips, in the layout NFHWC or NFCHW, got shape {source.shape} in "
                f"layout {source.layout.name}; decode videos with ak.data.Video or fn.readers.video"
            )
        return source._replace(shape=(self.count(), *source.shape[1:]))

    def keeps_shape(self) -> bool:
        return False

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return [_PickingPass([self], sources, target)]


@declare("sequence_rearrange")
class SequenceRearrange(_Picking):
    """The frames whose numbers are in ``new_order``, which may repeat some and leave others out."""

    new_order: tuple[int, ...] = argument(
        checks.many(checks.integer(0), range(1, 1 << 20), "a list of one or more frame numbers, counted from 0")
    )

    def count(self) -> int:
        return len(self.new_order)

    def picks(self, length: int) -> np.ndarray:
        if max(self.new_order) >= length:
            raise ValueError(
                f"{self.name}: new_order has {max(self.new_order)}, but a clip has only {length} frames, counted from 0"
            )
        return np.array(self.new_order)


@declare("temporal_subsample")
class TemporalSubsample(_Picking):
    """``num_samples`` frames at even distances, from the first to the last. A shorter clip has some repeated."""

    num_samples: int = argument(FRAME_COUNT)

    def count(self) -> int:
        return self.num_samples

    def picks(self, length: int) -> np.ndarray:
        if not length:
            raise ValueError(f"{self.name}: a clip must have at least one frame")
        return evenly_spaced(length, self.num_samples)


class _PickingPass(Pass):
    operators: Sequence[_Picking]

    def work(self, shapes: Sequence[np.ndarray], draw: Draw) -> Work:
        return _PickingWork(shapes[0], np.array([self.operators[0].picks(each) for each in shapes[0][:, 0].tolist()]))


class _PickingWork(Work):
    """A strided copy for each frame of the result."""

    def __init__(self, shapes: np.ndarray, picks: np.ndarray) -> None:
        self._picks = picks
        self._count = picks.shape[1]
        self.shapes = np.insert(shapes[:, 1:], 0, self._count, axis=1)
        self._copies = copying(shapes[:, 1:].repeat(self._count, axis=0), np.ones(picks.size, bool))

    def bind(self, sources: Sequence[Placement], target: Placement, windows: Windows | None = None) -> None:
        clips, places = np.divmod(np.arange(self._picks.size), self._count)
        self._copies.bind([frames_in(sources[0], clips, self._picks.ravel())], frames_in(target, clips, places))

    def table(self) -> np.ndarray | None:
        return self._copies.table()

    def calls(
        self, sources: Sequence[Address], target: Address, start: Address, stop: Address, stream: bool,
        bands: tuple[int, int], between: Address,
    ) -> list[Call]:  # fmt: skip
        return self._copies.calls(sources, target, start * self._count, stop * self._count, stream, bands, between)

    def on_cuda(self, sources: Sequence[Buffer], target: Buffer, table: int) -> None:
        self._copies.on_cuda(sources, target, table)
