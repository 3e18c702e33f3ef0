"""The artefacts of JPEG compression."""

import numpy as np

from arraykit.fields import Field
from arraykit.kernels import compression, cuda
from arraykit.kernels.cpu.compression import quantize
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.effect import EffectOperator, Frames, OwnKernels
from arraykit.ops.passes.images import channel_count, same_layout
from arraykit.ops.windows import ends
from arraykit.types import Layout

QUALITY = checks.integer(1, 100)
QUALITIES = checks.interval(QUALITY, "an integer from 1 to 100, or [low, high]")

# The divisors for a quality of 50, from annex K of the JPEG standard.
_LUMA = [
    16, 11, 10, 16, 24, 40, 51, 61, 12, 12, 14, 19, 26, 58, 60, 55,
    14, 13, 16, 24, 40, 57, 69, 56, 14, 17, 22, 29, 51, 87, 80, 62,
    18, 22, 37, 56, 68, 109, 103, 77, 24, 35, 55, 64, 81, 104, 113, 92,
    49, 64, 78, 87, 103, 121, 120, 101, 72, 92, 95, 98, 112, 100, 103, 99,
]  # fmt: skip
_CHROMA = np.pad([[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]], (0, 4), constant_values=99)
_DIVISORS = np.array([_LUMA, _CHROMA.ravel()])


def _launch(dtype: np.dtype, channels: int, sizes: tuple[int, int, int], arguments: tuple[int, ...]) -> None:
    kernels = cuda.compression
    kernels.quantize(dtype, channels)(kernels.grid(*sizes, channels), kernels.BLOCK, *arguments)


@declare("jpeg_compression")
class JpegCompression(EffectOperator, Random):
    """Gives the pixels that saving a uint8 image as a JPEG and loading it again would, as torchvision's ``JPEG`` does.

    Colour is subsampled by two in both directions.
    """

    effect = OwnKernels(quantize, _launch)

    quality: PerSample = argument(QUALITIES, per_sample=QUALITY)
    output_layout: Layout | None = same_layout()

    def is_random(self) -> bool:
        return isinstance(self.quality, tuple) and self.quality[0] < self.quality[1]

    def check(self, source: Field) -> None:
        if source.dtype != np.uint8 or channel_count(source) not in (1, 3):
            raise ValueError(
                f"{self.name}: the images must be uint8 with 1 or 3 channels, got {source.dtype} with "
                f"{channel_count(source)}; put it before the conversion to floats, or choose bands first"
            )

    def repeats(self, source: Field) -> int:
        return 2 if channel_count(source) > 1 else 1

    def fill(self, frames: Frames) -> None:
        if frames.repeat:
            frames.effect = compression.FROM_PLANES
            return
        low, high = ends(self.quality)
        quality = (low + self.uniform(1) * (high - low + 1)).astype(int).reshape(-1, 1, 1)
        percent = np.where(quality < 50, 5000 // quality, 200 - 2 * quality)
        frames.extra = np.empty((len(frames.table), *_DIVISORS.shape), np.float32)
        frames.extra[:] = ((_DIVISORS * percent + 50) // 100).clip(1, 255)
