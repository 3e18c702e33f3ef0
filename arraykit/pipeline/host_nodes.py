"""Nodes that take whole samples on the host: a cache, and the user's own function.

The steps before one are a plan of their own. It runs on the CPU while a batch is opened, since the shapes that come
out are not known before. To the steps after it, such a node is a source.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.memory.limits import parse_limit
from arraykit.ops import checks
from arraykit.ops.declaration import argument, declare
from arraykit.ops.samples import Buffer, Placement, Windows
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.notes import Notes
from arraykit.pipeline.sources import Loader, Source
from arraykit.types import Layout


class Held(NamedTuple):
    """A sample that is in memory already."""

    path: str
    array: np.ndarray
    is_whole_image: bool = False
    notes: Notes | None = None


class HeldLoading:
    on_gpu = False

    def __init__(self, samples: Sequence[Held], planar: bool = False) -> None:
        self._arrays = [sample.array for sample in samples]
        self.encoded_bytes: Sequence[int] = [0] * len(samples)
        self.shapes = np.array([array.shape for array in self._arrays], np.int64)
        self.sizes: np.ndarray | None = self.shapes[:, planar : 2 + planar] if samples[0].is_whole_image else None

    def narrow(self, windows: Windows) -> Windows:
        ends = zip(self._arrays, windows.corners.tolist(), (windows.corners + windows.shapes).tolist(), strict=True)
        self._arrays = [array[tuple(map(slice, starts, stops))] for array, starts, stops in ends]
        self.shapes = windows.shapes
        return Windows.unflipped(windows.corners, windows.shapes)

    def load(self, placement: Placement, buffer: Buffer, start: int, stop: int) -> dict[int, SampleError]:
        for out, array in zip(placement.samples(buffer, start, stop), self._arrays[start:stop], strict=True):
            out[...] = array
        return {}


class HostNode(Source):
    def loader(self, node_id: int, *, whole: bool, stream: Any) -> Loader:
        return lambda samples, keys: HeldLoading(samples)


def _limit(value: Any) -> int | str:
    size = parse_limit(value).size
    return value if isinstance(value, str) else checks.integer(0, 2**63 - 1).convert(size)


@declare("cache")
class CacheNode(HostNode):
    max_bytes: int | str | None = argument(
        checks.optional(checks.Check('a number of bytes, or a text such as "8GiB" or "50%"', _limit)), None
    )
    directory: str | None = argument(checks.optional(checks.PATH.where("a folder's path", bool)), None)
    sparse: bool | str = argument(checks.one_of(False, True, "smallest"), False)


@declare("python_function")
class PythonFunction(HostNode):
    function: str = argument(checks.TEXT)
    """Its name among the graph's callables."""
    output_layout: Layout | None = argument(checks.optional(checks.choice(Layout)), None)

    def is_random(self) -> bool:
        """For all that is known."""
        return True
