"""rocAL's functions. Each adds a node to a pipeline's graph, and checks its arguments there and then."""

from arraykit.fn import decoders, random, readers
from arraykit.fn._operators import brightness, brightness_fixed, crop_mirror_normalize, normalize, resize, uniform

__all__ = [
    "brightness",
    "brightness_fixed",
    "crop_mirror_normalize",
    "decoders",
    "normalize",
    "random",
    "readers",
    "resize",
    "uniform",
]
