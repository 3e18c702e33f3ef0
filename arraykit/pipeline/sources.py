"""What the executor asks of the nodes that bring data in."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from arraykit.ops.declaration import Declaration, Spec
from arraykit.ops.samples import Buffer, Placement
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.listing import Listing
from arraykit.pipeline.randomness import Keys
from arraykit.pipeline.sampler import Sampling


class DataSet(NamedTuple):
    listing: Listing
    open: Callable[[list[int]], Sequence[Callable[[], Any]]]
    """For each index, a call that gives its sample, read far enough to know its shape, or raises ``SampleError``."""
    spec: Spec | None = None
    """Of the samples, if they need no decoder."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader(Sampling):
    def open(self) -> DataSet:
        raise NotImplementedError


class Loading(Protocol):
    """A source's part in one batch."""

    shapes: np.ndarray
    encoded_bytes: Sequence[int]
    """What each sample takes before it is decoded. A small window of a large file is still slow."""
    sizes: np.ndarray | None
    """The height and width of each whole image, if the samples are decoded images."""

    def narrow(self, windows: np.ndarray) -> None:
        """Loads only these parts of the images, whose ``shapes`` it takes. The planner asks only decoders."""

    def load(self, placement: Placement, buffer: Buffer, start: int, stop: int) -> dict[int, SampleError]:
        """Writes these samples, and returns the errors of those that it could not."""


Loader = Callable[[Sequence[Any], Keys], Loading]


class Source(Declaration):
    """A node whose samples come from the data set."""

    def spec(self, data: DataSet | None) -> Spec | None:
        """None if it depends on data that has not been opened."""
        raise NotImplementedError

    def loads_on_gpu(self) -> bool:
        return False

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> Loader:
        """``whole``: decode everything, and crop afterwards. With a CuPy ``stream``, buffers are on its GPU."""
        raise NotImplementedError
