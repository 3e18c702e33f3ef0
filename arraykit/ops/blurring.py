"""Blurs. Beyond an edge most of them mirror the image about the edge's pixel, as OpenCV and torchvision do."""

from typing import Any

import numpy as np

from arraykit.kernels import cuda
from arraykit.kernels.cpu.blur import blur
from arraykit.kernels.elements import pixel_precision
from arraykit.kernels.pixels import MAX_TAPS
from arraykit.ops import windows
from arraykit.ops.any_image import Banded, ManyBands
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.effect import EffectOperator, Frames, OwnKernels
from arraykit.ops.passes.images import same_layout
from arraykit.types import ImageBorder, Layout

_TAPS = checks.integer(1, MAX_TAPS)
ODD_TAPS = checks.many(_TAPS.where("", lambda taps: taps % 2), [1, 2], f"one or two odd numbers up to {MAX_TAPS}")
_REACH = 5.5  # deviations, beyond which all weights together move a byte by about 1e-4
SIGMAS = checks.interval(checks.POSITIVE, "a positive number, or [low, high]")
BORDER = checks.choice(ImageBorder)


def odd_side(most: int) -> checks.Check:
    """The check of a square window's side. A parameter's even values between odd ends count as the next odd one."""
    return checks.integer(1, most).where(f"an odd number from 1 to {most}", lambda side: side % 2)


ODD_SIDE = odd_side(MAX_TAPS)


def _launch(dtype: np.dtype, channels: int, sizes: tuple[int, int, int], arguments: tuple[int, ...]) -> None:
    cuda.blur.blur(dtype, channels)(cuda.blur.grid(*sizes, dtype), cuda.blur.BLOCK, *arguments)


class _Blur(Banded, EffectOperator):
    effect, by_plane = OwnKernels(blur, _launch), True

    def weigh(self, frames: Frames, across: Any, down: Any, sigma: Any) -> None:
        """Fills the table with a kernel of ``across`` by ``down`` taps. A ``sigma`` of infinity gives a box filter."""
        frames.set(across, down)
        taps, places = frames.table["arguments"][:, :2, None], np.arange(np.max([across, down]))
        weights = np.exp(-0.5 * ((places - taps // 2) / np.reshape(sigma, (-1, 1, 1))) ** 2) * (places < taps)
        weights /= weights.sum(axis=2, keepdims=True)
        precision = pixel_precision(frames.source.dtype)
        frames.extra = np.where(weights < 1e-20, 0, weights).astype(precision)  # subnormals are slow


@declare("blur")
class Blur(_Blur):
    """Takes the mean of ``window_size`` by ``window_size`` pixels. With a ``sigma``, they have Gaussian weights."""

    window_size: PerSample = argument(_TAPS, 3, per_sample=True)
    sigma: PerSample = argument(checks.real(0), 0.0, per_sample=True)

    def fill(self, frames: Frames) -> None:
        self.weigh(frames, self.window_size, self.window_size, np.where(self.sigma, self.sigma, np.inf))


@declare("gaussian_blur")
class GaussianBlur(ManyBands, _Blur, Random):
    """Blurs with a Gaussian kernel, as torchvision's ``GaussianBlur`` does."""

    kernel_size: tuple[int, ...] = argument(ODD_TAPS)
    sigma: PerSample = argument(SIGMAS, (0.1, 2.0), per_sample=checks.POSITIVE)
    output_layout: Layout | None = same_layout()

    def is_random(self) -> bool:
        return isinstance(self.sigma, tuple) and self.sigma[0] < self.sigma[1]

    def fill(self, frames: Frames) -> None:
        low, high = windows.ends(self.sigma)
        sigma = low + (high - low) * self.uniform(1)
        # Bytes cannot show the taps that are far out, and a narrow bell in a wide kernel is the usual case.
        most = 2 * np.floor(_REACH * sigma[:, 0]) + 1 if frames.source.dtype.itemsize == 1 else MAX_TAPS
        self.weigh(frames, np.minimum(self.kernel_size[0], most), np.minimum(self.kernel_size[-1], most), sigma)


@declare("gaussian_filter")
class GaussianFilter(_Blur):
    """Gaussian weights over ``kernel_size`` by ``kernel_size`` pixels. Beyond an edge, the edge's pixels go on."""

    stddev: PerSample = argument(checks.POSITIVE, 1.0, per_sample=True)
    kernel_size: PerSample = argument(ODD_SIDE, 3, per_sample=True)
    border_type: ImageBorder = argument(BORDER, ImageBorder.REPLICATE)

    def fill(self, frames: Frames) -> None:
        side = self.kernel_size // 2 * 2 + 1
        self.weigh(frames, side, side, self.stddev)
        frames.table["arguments"][:, 2] = self.border_type == ImageBorder.REPLICATE
