"""The contract of a node that takes whole samples on the host, such as a cache or the user's own function.

The nodes before such a host node are a plan of their own. That plan runs on the CPU while a batch is opened, since the
shapes that come out of the node are not known earlier. To the nodes after it, the host node is a source.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from arraykit.columns import ANNOTATIONS, ARRAY, PATH, Table
from arraykit.fields import Field, Takes
from arraykit.files.listing import Listing
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.passes.base import Operator
from arraykit.pipeline.engine.program import HostProgram
from arraykit.pipeline.graph.nodes import Node
from arraykit.sources.contracts import Choice, Feed, Index, MakeLoading, Source
from arraykit.sources.in_memory import WHOLE_IMAGES, ArrayLoading
from arraykit.tasks import Account, Task


class Upstream(NamedTuple):
    """What comes before a host node, opened and ready to run."""

    node_id: int
    steps: Sequence[Node]
    """All the nodes that the host node depends on, in the graph's order."""
    compute: HostProgram
    """``compute(choice)`` makes the host node's inputs for some samples, in the column ``OUTPUTS``."""
    field: Field
    """The field of the host node's first input."""
    data: list[Index]
    """The data sets of the readers among ``steps``."""
    listing: Listing
    """The listing of the pipeline's leading reader."""
    annotations: Feed | None
    """The leading reader's feed, if the host node must pass on the ``ANNOTATIONS`` of its rows."""
    has_boxes: bool
    """Whether boxes follow the node."""
    callables: Mapping[str, Any]
    choice_of: Callable[[int], Choice]
    """``choice_of(index)`` chooses one sample with its draws of epoch 0, for a trial run."""


class HostNode(Source):
    """A node that works on whole samples in Python, one at a time.

    A subclass implements ``feed``, usually with ``host_feed``. The engine calls it once for each pipeline that it
    builds.
    """

    is_stage = True
    takes_whole_batch: ClassVar[bool] = False
    """True for a node that takes all samples of a batch at once. No node that takes one at a time may follow it."""

    def takes(self) -> Takes:
        return Takes.samples(1)

    def check_after(self, earlier: Declaration) -> None:
        if isinstance(earlier, Operator) and earlier.mixes:
            raise ValueError(f"{self.name}: it takes a sample at a time, so it must come before {earlier.name}")
        if isinstance(earlier, HostNode) and earlier.takes_whole_batch and not self.takes_whole_batch:
            raise ValueError(f"{self.name}: it takes a sample at a time, so it must come before a function of batches")

    def feed(self, upstream: Upstream) -> Feed:
        """Returns the feed that gives this node's samples in the column ``ARRAY``, computed from ``upstream``."""
        raise NotImplementedError

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: ArrayLoading(table)


def host_feed(compute: Callable[[Choice], Table], field: Field, whole_images: bool = False) -> Feed:
    """A feed whose rows Python computes, a chunk at a time. ``compute`` gives a table with ``PATH`` and ``ARRAY``."""

    def take(table: Table, choice: Choice) -> list[Task]:
        def fill(start: int, stop: int) -> None:
            table.put(range(start, stop), compute(choice.part(slice(start, stop))), (PATH, ARRAY, *ANNOTATIONS))

        if whole_images:
            table.add(WHOLE_IMAGES)
        return [Task(fill, account=Account.LOAD)]

    return Feed(take, field)
