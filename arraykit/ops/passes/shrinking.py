"""The resize that a source adds when it is given a maximum size."""

import numpy as np

from arraykit.fields import Field, Kind
from arraykit.kernels.filters import LINEAR, NEAREST
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator


class Shrink(FusedOperator):
    """Makes an image fit within a size, keeping its proportions. One that fits is left as it is."""

    name = "shrink"
    actions = Action.RESAMPLE

    max_height: int = argument(checks.integer(1, MAX_SIDE))
    max_width: int = argument(checks.integer(1, MAX_SIDE))
    enlarges: bool = argument(checks.FLAG, False)
    """Whether a smaller image grows too, in eighths up to twice its size, as libjpeg-turbo scales it for rocAL."""

    def record(self, edits: Edits, source: Field) -> None:
        fit = np.minimum(self.max_height / edits.height, self.max_width / edits.width)
        sides = [side * np.minimum(fit, 1) for side in (edits.height, edits.width)]
        if self.enlarges:
            eighths = np.minimum(8 * self.max_height // edits.height, 8 * self.max_width // edits.width).clip(8, 16)
            sides = [np.where(eighths > 8, np.ceil(side * eighths / 8), side) for side in sides]
        edits.resize(self.name, sides[0], sides[1], NEAREST if source.kind == Kind.MASK else LINEAR)
