"""rocAL's operators that combine two images, ``x`` and ``other``. The result has the size of ``x``."""

import math
from typing import Any, ClassVar

import numpy as np

from arraykit.fields import Field
from arraykit.kernels import cuda
from arraykit.kernels.cpu.bitwise import combine_bits
from arraykit.kernels.effects import elements
from arraykit.kernels.effects.elements import Combination
from arraykit.kernels.effects.overlays import Overlay
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.levels import Levelled, with_white
from arraykit.ops.core.slots import Listed, listed
from arraykit.ops.covering import Overlaying
from arraykit.ops.mixing import OfTwoImages
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.effect import Frames, OwnKernels
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.types import BitwiseOp

REGIONS = listed(checks.integer(0, MAX_SIDE), 4, "[x, y, width, height] in pixels, or that for each sample")


@declare("non_linear_blend")
class NonLinearBlend(OfTwoImages, Overlaying):
    """Blends two images, so that ``x`` shows in the middle and ``other`` around it.

    At r pixels from its centre, ``x`` has the weight ``exp(-r**2 / (2 * stddev**2))``.
    """

    overlay = Overlay.SPOTLIGHT

    stddev: PerSample = argument(checks.real(1e-6), 50.0, per_sample=True)

    def arguments_of(self, frames: Frames) -> tuple[Any, ...]:
        return (-0.5 / math.log(2) / np.float64(self.stddev) ** 2,)


@declare("crop_and_patch")
class CropAndPatch(OfTwoImages, Overlaying, Listed):
    """Pastes the region ``crop_roi`` of ``other`` into the region ``patch_roi`` of ``x``.

    The regions are aligned at their top left corners, and what does not fit is cut off. ``other`` is black beyond its
    edges.
    """

    overlay = Overlay.PATCH
    entry_sizes: ClassVar = {"crop_roi": 4, "patch_roi": 4}

    crop_roi: tuple[int, ...] = argument(REGIONS, (0, 0, 0, 0))
    patch_roi: tuple[int, ...] = argument(REGIONS, (0, 0, 0, 0))

    def arguments_of(self, frames: Frames) -> tuple[Any, ...]:
        crop, patch = self.rows_of("crop_roi"), self.rows_of("patch_roi")
        ends = patch[:, :2] + np.minimum(crop[:, 2:], patch[:, 2:])
        return *patch[:, :2].T, *ends.T, *(crop - patch)[:, :2].T


class _ByElement(OfTwoImages):
    effect = elements.COMBINE
    by_element = True


@declare("magnitude")
class Magnitude(_ByElement, Levelled):
    """Computes ``sqrt(x**2 + other**2)``. The images are aligned as in ``blend``."""

    def fill(self, frames: Frames) -> None:
        frames.set(Combination.MAGNITUDE)


@declare("phase")
class Phase(_ByElement, Levelled):
    """Computes ``atan2(x, other)``, scaled so that a right angle is white. The images are aligned as in ``blend``."""

    def fill(self, frames: Frames) -> None:
        frames.set(Combination.PHASE)


def _require_integers(owner: str, source: Field) -> None:
    if source.dtype.kind not in "iu":
        raise ValueError(f"{owner}: the images must be integers, got {source.dtype}; fn.cast converts them")


def _launch(dtype: np.dtype, channels: int, sizes: tuple[int, int, int], arguments: tuple[int, ...]) -> None:
    cuda.effects.paint(elements.COMBINE, dtype, channels)(cuda.effects.grid(*sizes), cuda.effects.BLOCK, *arguments)


@declare("bitwise_ops")
class BitwiseOps(_ByElement):
    """Computes ``x & other``, ``x | other`` or ``x ^ other`` of integers. The images are aligned as in ``blend``.

    With ``types.BITWISE_NOT`` the result is ``~x``, and ``other`` may be left out.
    """

    op: BitwiseOp = argument(checks.choice(list(BitwiseOp)[:3])._replace(expected=checks.choice(BitwiseOp).expected))

    def check(self, source: Field) -> None:
        _require_integers(self.name, source)

    def result(self, *sources: Field) -> Field:
        return super().result(*(with_white(source, None) for source in sources))

    def fill(self, frames: Frames) -> None:
        frames.set(Combination.AND + self.op, frames.source.dtype.itemsize)
        if self.when is None:  # the effect's CUDA kernel cannot skip a sample in the way that own kernels must
            frames.effect = OwnKernels(lambda dtype, channels: combine_bits(), _launch)


@declare("bitwise_not")
class BitwiseNot(Banded, FusedOperator):
    """Computes ``~x`` of integers. ``bitwise_ops`` adds this operator for ``types.BITWISE_NOT``."""

    actions = Action.STEP

    def check(self, source: Field) -> None:
        _require_integers("bitwise_ops", source)

    def result(self, *sources: Field) -> Field:
        return super().result(with_white(sources[0], None))

    def record(self, edits: Edits, source: Field) -> None:
        edits.adjust(gain=(-1,), offset=int(~source.dtype.type(0)))


def is_negation(op: Any) -> bool:
    """Returns whether the ``op`` of ``bitwise_ops`` asks for ``BitwiseNot``. An unknown ``op`` is a ``ValueError``."""
    return bool(checks.choice(BitwiseOp)(BitwiseOps.name, "op", op) == BitwiseOp.BITWISE_NOT)
