"""The decoder of raw pixels: bytes with no header, whose height and width come from elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.columns import BYTES, PATH, Column, Table
from arraykit.errors import SampleError
from arraykit.fields import Field, Kind
from arraykit.formats import signatures
from arraykit.formats.decoders import TYPICAL_SIDE
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.geometry import IDENTITY, Motion, Move
from arraykit.ops.core.objects import Objects
from arraykit.ops.passes.images import SIDE
from arraykit.sources.contracts import MakeLoading, Source
from arraykit.sources.in_memory import StridedLoading
from arraykit.tasks import Task
from arraykit.types import ColorFormat, Layout

STATED_SIDES = Column("stated sides", np.dtype([("height", np.int64), ("width", np.int64)]))
"""The sides that a row's record gives for its raw pixels, or zeros. A reader adds it only if some record does."""


@declare("decoders.image_raw")
class RawDecoder(Source):
    decodes = True

    output_type: ColorFormat = argument(checks.choice(ColorFormat), ColorFormat.RGB)
    """What the bytes are. They are delivered in the order in which they are stored."""
    max_decoded_height: int = argument(SIDE, 0)
    max_decoded_width: int = argument(SIDE, 0)
    """The sides of every image whose record states none."""

    def validate(self) -> None:
        if bool(self.max_decoded_height) != bool(self.max_decoded_width):
            raise ValueError(f"{self.name}: give both max_decoded_height and max_decoded_width, or neither")

    def gives(self) -> Kind:
        return Kind.IMAGE

    def motion(self) -> Motion:
        return Motion.AFFINE

    def framing(self, objects: Sequence[Objects]) -> Move:
        return Move(IDENTITY, *np.array([each.sides for each in objects]).T)

    def most_sides(self) -> tuple[int, int]:
        return self.max_decoded_height, self.max_decoded_width

    def separates_planes(self) -> bool:
        return self.output_type == ColorFormat.RGB_PLANAR

    def _channels(self) -> int:
        return 1 if self.output_type == ColorFormat.GRAY else 3

    def field(self, fed: Field | None) -> Field:
        height, width = (side or TYPICAL_SIDE for side in self.most_sides())
        return Field(np.dtype(np.uint8), Layout.NHWC, (height, width, self._channels()), Kind.IMAGE)

    def _sides(self, table: Table) -> np.ndarray:
        """Each row's height and width."""
        given = np.tile(self.most_sides(), (table.count, 1))
        if STATED_SIDES not in table:
            return given
        stated = np.stack([table[STATED_SIDES]["height"], table[STATED_SIDES]["width"]], axis=1)
        return np.where(stated > 0, stated, given)

    def _misfit(self, data: bytes, height: int, width: int) -> str:
        if known := signatures.recognised(data):
            return f"it is a {known.name} file, and not raw pixels; use fn.decoders.image"
        if not height:
            return (
                f"nothing gives the sides of its {len(data):,} bytes of pixels; pass max_decoded_height and "
                "max_decoded_width, or write the features 'image/height' and 'image/width'"
            )
        return (
            f"it has {len(data):,} bytes, but {height} x {width} pixels of {self._channels()} bytes have "
            f"{height * width * self._channels():,}; check max_decoded_height, max_decoded_width and output_type"
        )

    def probe(self, table: Table, field: Field) -> list[Task]:
        def check_sizes() -> None:
            sides = self._sides(table)
            wanted = sides.prod(axis=1) * self._channels()
            for row in np.flatnonzero((table[BYTES]["size"] != wanted) | (wanted == 0)).tolist():
                if row not in table.errors:
                    problem = self._misfit(table.bytes_at(row), *sides[row].tolist())
                    table.errors[row] = SampleError(table[PATH][row], problem)

        table.afterwards.append(check_sizes)
        return []

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        def load(table: Table, keys: object) -> StridedLoading:
            sides, ones = self._sides(table), np.ones(table.count, np.int64)
            (heights, widths), channels = sides.T, ones * self._channels()
            steps = (widths, ones, heights * widths) if self.separates_planes() else (widths * channels, channels, ones)
            shapes = np.stack([heights, widths, channels], axis=1)
            loading = StridedLoading(table[BYTES]["address"], shapes, np.stack(steps, axis=1))
            loading.sizes = sides
            return loading

        return load
