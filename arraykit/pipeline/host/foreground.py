"""The node that finds a point of a mask's foreground, for a window to be put on."""

import functools
from collections.abc import Callable

import numpy as np

from arraykit.columns import ARRAY, PATH, Table
from arraykit.fields import Field, Kind
from arraykit.files.listing import Listing
from arraykit.ops.core import checks
from arraykit.ops.core.axes import AXES, chosen_axes
from arraykit.ops.core.declaration import argument, declare
from arraykit.pipeline.engine.host_steps import HostNode, Upstream, host_feed
from arraykit.pipeline.engine.program import OUTPUTS
from arraykit.pipeline.host.caching import Caching, SampleStore
from arraykit.sources.contracts import Choice, Feed
from arraykit.types import Layout

_POINTS = 256  # how many points are kept for each class of a mask
_POINT_BYTES = 256 << 20  # the limit on the cached points of all masks


@declare("foreground")
class Foreground(HostNode):
    """With ``probability``, picks a point of a random class of each mask, for a window along ``count`` axes.

    A window must be known before any sample is loaded, when the engine knows only shapes. So the point travels in a
    shape: this node's sample is an empty array of shape ``(0, *(point + 1))``. All zeros means no point.
    """

    narrows = False

    probability: float = argument(checks.FRACTION)
    count: int = argument(checks.integer(1, 64))
    axes: tuple[int, ...] = argument(AXES, ())

    def is_random(self) -> bool:
        return True

    def gives(self) -> Kind:
        return Kind.POINTS

    def feed(self, upstream: Upstream) -> Feed:
        """Each mask is searched once and its points are cached, unless an earlier step may change it."""
        mask = upstream.field
        self.points_in(np.zeros([1] * len(mask.shape)), mask)  # which refuses axes that the masks lack

        def search(choice: Choice) -> Table:
            table = upstream.compute(choice)
            for row in table.good_rows():
                table[OUTPUTS][row] = [self.points_in(table[OUTPUTS][row][0], mask)]
            return table

        may_change = any(step.may_change() for _, step, _ in upstream.steps)
        points = Caching(SampleStore(0 if may_change else _POINT_BYTES), "", upstream.data, search)
        pointers = functools.partial(self.pointers, upstream.node_id, points, upstream.listing)
        return host_feed(pointers, Field(np.dtype(bool), Layout.NONE, (0,) * (1 + self.count)))

    def points_in(self, mask: np.ndarray, field: Field) -> np.ndarray:
        """For each value of ``mask`` but 0, returns the coordinates of evenly spaced elements that have it."""
        axes = chosen_axes("random_window", self.axes, self.count, field)
        places = np.flatnonzero(mask)
        values = mask.ravel()[places]
        order = np.argsort(values, kind="stable")
        _, starts, counts = np.unique(values[order], return_index=True, return_counts=True)
        picks = starts[:, None] + (2 * np.arange(_POINTS) + 1) * counts[:, None] // (2 * _POINTS)
        point = np.unravel_index(places[order[picks]], mask.shape)
        return np.stack([point[axis] for axis in axes], axis=-1).astype(np.int32)

    def pointers(self, node_id: int, points: Callable[[Choice], Table], listing: Listing, choice: Choice) -> Table:
        """Returns a table of this node's samples. ``points(choice)`` gives a table of the results of ``points_in``."""
        table = Table(len(choice.indices))
        table.add(PATH, listing.paths(choice.indices))
        for row, (wanted, which, where) in enumerate(choice.keys.uniform(node_id, 3).tolist()):
            shape = [0] * self.count
            if wanted < self.probability:
                found = points(choice.part([row]))  # one at a time, since a whole mask may be large
                if found.errors:
                    table.errors[row] = found.errors[0]
                elif len(places := found[ARRAY][0]):
                    shape = (places[int(which * len(places)), int(where * _POINTS)] + 1).tolist()
            table.add(ARRAY)[row] = np.empty((0, *shape), bool)
        return table
