"""Operators that make an image of two."""

import numpy as np

from arraykit.kernels.effects import mixing
from arraykit.ops import checks
from arraykit.ops.declaration import PerSample, Spec, argument, declare
from arraykit.ops.effect_pass import EffectOperator, Frames
from arraykit.ops.images import SHARE, channel_count, same_layout
from arraykit.ops.randomness import Random, beta
from arraykit.types import Layout

CLASSES = checks.integer(1, 1 << 24)


def one_hot(owner: str, labels: np.ndarray, classes: int, dtype: type) -> np.ndarray:
    if (wrong := labels[(labels < 0) | (labels >= classes)]).size:
        raise ValueError(f"{owner}: a label is {wrong[0]}, but num_classes is {classes}; labels must be below it")
    columns: np.ndarray = np.zeros((len(labels), classes), dtype)
    columns[np.arange(len(labels)), labels] = 1
    return columns


@declare("blend")
class Blend(EffectOperator):
    """``ratio * a + (1 - ratio) * b``, at the size of a. Their corners meet, and beyond its edges b is black."""

    effect, inputs, by_element = mixing.BLEND, 2, True

    ratio: PerSample = argument(SHARE, 0.5, per_sample=True)

    def result(self, *sources: Spec) -> Spec:
        result = super().result(*sources)
        kinds = [f"{source.dtype} with {channel_count(source)} channels" for source in sources]
        if kinds[0] != kinds[1]:
            raise ValueError(
                f"{self.name}: both inputs must have one dtype and channel count, got {' and '.join(kinds)}"
            )
        return result

    def fill(self, frames: Frames) -> None:
        frames.set(self.ratio)


class Mix(EffectOperator, Random):
    """Mixes each sample with the one before it in the batch. The whole batch has the first sample's draws."""

    by_plane = mixes = True

    alpha: float = argument(checks.real(1e-3, 1e6), 1.0)
    output_layout: Layout | None = same_layout()

    def own_share(self, height: int, width: int) -> float:
        return beta(self.alpha, self.streams()[:1])

    def soft_labels(self, labels: np.ndarray, classes: int, height: int, width: int) -> np.ndarray:
        soft, share = one_hot(self.name, labels, classes, np.float32), self.own_share(height, width)
        soft *= share
        soft[np.arange(len(labels)), np.roll(labels, 1)] += 1 - share
        return soft

    def common_sides(self, frames: Frames) -> tuple[int, int]:
        sides = sorted(set(zip(frames.height.tolist(), frames.width.tolist(), strict=True)))
        if len(sides) > 1:
            raise ValueError(
                f"{self.name}: the images must have one size, got {sides[0]} and {sides[1]}; resize them first"
            )
        return sides[0]


@declare("mixup")
class MixUp(Mix):
    """As torchvision's: each image is blended with the one before it, by a share drawn from Beta(alpha, alpha).

    It gives the images, and float32 labels of shape (N, ``num_classes``) that are mixed likewise.
    """

    effect, by_element = mixing.BLEND, True

    def fill(self, frames: Frames) -> None:
        frames.set(self.own_share(*self.common_sides(frames)))


@declare("cutmix")
class CutMix(Mix):
    """As ``mixup``, but a box of about that share comes from the other image. The labels follow its true area."""

    effect = mixing.PASTE

    def _box(self, height: int, width: int) -> tuple[int, ...]:
        half, box = 0.5 * (1 - super().own_share(height, width)) ** 0.5, []
        for side, draw in zip((height, width), self.uniform(2, 1)[0], strict=True):
            box += [max(int(draw * side) - int(half * side), 0), min(int(draw * side) + int(half * side), side)]
        return tuple(box)

    def own_share(self, height: int, width: int) -> float:
        top, bottom, left, right = self._box(height, width)
        return 1 - (bottom - top) * (right - left) / (height * width)

    def fill(self, frames: Frames) -> None:
        frames.set(*self._box(*self.common_sides(frames)))
