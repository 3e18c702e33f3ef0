"""The node that reads each volume's voxel spacing from its affine, so that the resampled shapes can be planned."""

from typing import Any

import numpy as np

from arraykit.columns import ARRAY, PATH, Table
from arraykit.errors import Failures, SampleError
from arraykit.fields import Field, Kind
from arraykit.ops.core.declaration import declare
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.ops.volumes.resampling import require_affine, shape_of_spacing
from arraykit.pipeline.engine.host_steps import HostNode, Upstream, host_feed
from arraykit.pipeline.engine.program import OUTPUTS
from arraykit.sources.contracts import Choice, Feed, MakeLoading
from arraykit.tasks import Task
from arraykit.types import Layout


@declare("voxel_spacing")
class VoxelSpacing(HostNode):
    """The lengths of an affine's first three columns.

    Planning sees only shapes, so the lengths are encoded in the shape of an empty sample.
    """

    narrows = False

    def gives(self) -> Kind:
        return Kind.POINTS

    def feed(self, upstream: Upstream) -> Feed:
        require_affine("resample_volume", upstream.field)

        def spacings(choice: Choice) -> Table:
            table = upstream.compute(choice)
            lengths = table.add(ARRAY)
            for row in table.good_rows():
                (affine,) = table[OUTPUTS][row]
                lengths[row] = np.linalg.norm(affine[:3, :3].astype(np.float64), axis=0)
                if affine.shape != (4, 4) or not ((lengths[row] > 1e-30) & (lengths[row] < 1e30)).all():
                    problem = f"resample_volume: its affine gives no voxel spacing: {affine.tolist()}; correct it"
                    table.errors[row] = SampleError(table[PATH][row], problem)
            return table

        return host_feed(spacings, Field(np.dtype(bool), Layout.NONE, (0,) * 4))

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: _ShapesAlone(shape_of_spacing(np.stack(table[ARRAY].tolist())))


class _ShapesAlone:
    """A ``Loading`` that has nothing to load."""

    on_gpu = False
    encoded_bytes: np.ndarray | None = None
    sizes: np.ndarray | None = None

    def __init__(self, shapes: np.ndarray) -> None:
        self.shapes = shapes

    def narrow(self, windows: Windows) -> Windows:
        return Windows.unflipped(np.zeros_like(self.shapes), self.shapes)

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        return []
