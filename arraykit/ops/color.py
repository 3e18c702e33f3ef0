"""Colour operators. Integer pixels span their dtype's positive range, and float ones 0 to 1."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from arraykit.ops import checks
from arraykit.ops.declaration import Spec, Varying, argument, declare
from arraykit.ops.image_pass import ImageOperator, Stage


@declare("brightness")
class Brightness(ImageOperator):
    """``x * brightness + brightness_shift``, clamped. The shift is on the scale of 0 to 255 for any dtype."""

    stages = Stage.ADJUST, Stage.ADJUST

    brightness: float | Varying = argument(checks.real(0), 1.0, per_sample=True)
    brightness_shift: float | Varying = argument(checks.real(), 0.0, per_sample=True)

    def place(self, table: np.ndarray, source: Spec, values: Mapping[str, Any]) -> None:
        table["ceiling"] = white = np.iinfo(source.dtype).max if source.dtype.kind in "iu" else 1
        if "brightness" in values:
            table["gain"] = np.reshape(values["brightness"], (-1, 1))
        if "brightness_shift" in values:
            table["offset"] = values["brightness_shift"] * (white / 255)
