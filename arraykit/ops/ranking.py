"""Filters that choose one value of each window by its rank: the median, the greatest or the least."""

from typing import ClassVar

import numpy as np

from arraykit.kernels import cuda
from arraykit.kernels.cpu.ranks import rank_filter
from arraykit.kernels.ranks import MAX_MEDIAN_SIDE, Rank
from arraykit.ops.any_image import Banded
from arraykit.ops.blurring import BORDER, ODD_SIDE, odd_side
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.passes.effect import EffectOperator, Frames, OwnKernels
from arraykit.ops.passes.images import channel_count, is_planar
from arraykit.types import ImageBorder


def _launch(dtype: np.dtype, channels: int, sizes: tuple[int, int, int], arguments: tuple[int, ...]) -> None:
    count, height, width = sizes
    cuda.ranks.rank_filter(dtype)(cuda.ranks.grid(count, height, width * channels), cuda.ranks.BLOCK, *arguments)


class _RankFilter(Banded, EffectOperator):
    """One kernel for each dtype serves all three filters, every size and any number of channels."""

    effect = OwnKernels(lambda dtype, channels: rank_filter(dtype), _launch)
    by_plane = True
    rank: ClassVar[Rank]

    kernel_size: PerSample = argument(ODD_SIDE, 3, per_sample=True)

    def fill(self, frames: Frames) -> None:
        interleaved = 1 if is_planar(frames.source) else channel_count(frames.source)
        frames.set(self.kernel_size // 2 * 2 + 1, self.rank, interleaved)


@declare("median_filter")
class MedianFilter(_RankFilter):
    """Each channel's median within ``kernel_size`` by ``kernel_size`` pixels, as OpenCV's ``medianBlur``.

    Beyond an edge, the edge's pixels go on. NaN counts as the greatest value.
    """

    rank = Rank.MEDIAN

    kernel_size: PerSample = argument(odd_side(MAX_MEDIAN_SIDE), 3, per_sample=True)
    border_type: ImageBorder = argument(BORDER, ImageBorder.REPLICATE)


@declare("dilate")
class Dilate(_RankFilter):
    """Each channel's greatest value within ``kernel_size`` by ``kernel_size`` pixels. NaN counts as the greatest."""

    rank = Rank.GREATEST


@declare("erode")
class Erode(_RankFilter):
    """Each channel's least value within ``kernel_size`` by ``kernel_size`` pixels. NaN counts as the greatest."""

    rank = Rank.LEAST
