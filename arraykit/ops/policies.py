"""torchvision's automatic augmentations. In each round, a sample gets one operation at some magnitude."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.effects.tones import PolicyOp
from arraykit.kernels.frames import AUTOCONTRAST, EQUALIZE, MEAN
from arraykit.ops.any_image import Banded
from arraykit.ops.core import checks, geometry
from arraykit.ops.core.alignment import Aligned
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.geometry import Images, Motion
from arraykit.ops.core.randomness import Random
from arraykit.ops.learned_policies import LEARNED
from arraykit.ops.passes.effect import Frames
from arraykit.ops.passes.images import INTERPOLATION
from arraykit.ops.tones import GreyOrRgbRound, posterizing
from arraykit.ops.warping import Warp, rotation
from arraykit.types import Interpolation

BINS, MIXTURE_WIDTH = checks.integer(2, 1000), checks.integer(1, 32)


class _Limits(NamedTuple):
    """The greatest strength of each operation."""

    shear: float
    shift: float
    """The translation in pixels or, if it is below 1, as a fraction of the height or width."""
    degrees: float
    enhancement: float
    dropped_bits: int
    bits: int = 8
    """How many bits posterizing keeps at magnitude 0."""


_USUAL, _WIDE = _Limits(0.3, 150 / 331, 30, 0.9, 4), _Limits(0.99, 32, 135, 0.99, 6)
_MIXED = _Limits(0.3, 1 / 3, 30, 0.9, 4, bits=4)


# torchvision's operations, in its order. Only the learned policies invert.
_NAMES = (
    "identity", "shear_x", "shear_y", "shift_x", "shift_y", "rotate", "brightness", "color", "contrast", "sharpness",
    "posterize", "solarize", "autocontrast", "equalize", "invert",
)  # fmt: skip
(
    _IDENTITY, _SHEAR_X, _SHEAR_Y, _SHIFT_X, _SHIFT_Y, _ROTATE, _BRIGHTNESS, _COLOR, _CONTRAST, _SHARPNESS,
    _POSTERIZE, _SOLARIZE, _AUTOCONTRAST, _EQUALIZE, _INVERT,
) = range(len(_NAMES))  # fmt: skip
_MOVES = np.array(
    [
        PolicyOp.SOLARIZE, *[PolicyOp.WARP] * 5, PolicyOp.BRIGHTNESS, PolicyOp.SATURATION, PolicyOp.CONTRAST,
        PolicyOp.SHARPNESS, PolicyOp.POSTERIZE, PolicyOp.SOLARIZE, PolicyOp.TABLE, PolicyOp.TABLE, PolicyOp.SOLARIZE,
    ]
)  # fmt: skip
"""The identity solarizes from a threshold that no value reaches, and inverting from one that all do."""
_SURVEYS = np.zeros(len(_MOVES), int)
_SURVEYS[[_CONTRAST, _AUTOCONTRAST, _EQUALIZE]] = MEAN, AUTOCONTRAST, EQUALIZE


class _Policy(Aligned, GreyOrRgbRound, Warp, Random):
    """An automatic augmentation.

    Each round is one pass, for which a subclass's ``fill`` picks operations and calls ``play``.
    """

    interpolation_type: Interpolation = argument(INTERPOLATION, Interpolation.NEAREST_NEIGHBOR_INTERPOLATION)

    def check(self, source: Field) -> None:
        if not self.is_mask(source) and not self.levels(source).clamps:
            raise ValueError(
                f"{self.name}: the images must be uint8 or have a known range, got {source.dtype}; put it before "
                "the normalization, or give white"
            )
        super().check(source)

    def fills(self, source: Field) -> tuple[float, ...]:
        """Returns the fill. A transform gives each input its own ``fill_value``, a mask too."""
        return super().fills(source) if self.holds_labels is None else self.per_channel("fill_value", source)

    def motion(self) -> Motion:
        return Motion.AFFINE

    def geometry(self, images: Images) -> Sequence[geometry.Move]:
        """Returns a move for each round.

        It is read from the kernel's table, where pixel centres have whole coordinates.
        """
        if self.has_many_bands(images.field):
            return Banded.moves(self, images)
        moves = []
        for repeat in range(self.repeats(images.field)):
            frames = Frames(images.field, images.sides, repeat)
            self.fill(frames)
            a, b, c, d, e, f = frames.table["arguments"][:, :6].T.astype(np.float64)
            back = a, b, c - (a + b - 1) / 2, d, e, f - (d + e - 1) / 2
            moves.append(geometry.Move.of_warp(self.name, back, *images.sides.T))
        return moves

    def _pixels(self, signed: np.ndarray, most: float, side: np.ndarray) -> np.ndarray:
        """A shift in whole pixels."""
        return np.sign(signed) * self.own(abs(signed) * (most * self.first_sides(side) if most < 1 else most))

    def play(self, frames: Frames, picked: np.ndarray, magnitude: Any, bins: int, limits: _Limits) -> None:
        """Fills the table for one round of the ``picked`` operations, with random signs.

        ``magnitude`` is below ``bins``.
        """
        level, white = magnitude / (bins - 1), self.levels(frames.source).white
        signed = np.where(self.uniform(2, frames.repeat)[:, 1] < 0.5, -level, level)
        picked = self.chosen(picked, _IDENTITY)
        if self.is_mask(frames.source):
            picked = np.where(_MOVES[picked] == PolicyOp.WARP, picked, _IDENTITY)
        shear_x, shear_y, shift_x, shift_y, turn = (signed * (picked == each) for each in range(_SHEAR_X, _ROTATE + 1))
        a, b, c, d, e, f = rotation(turn * limits.degrees, *[(frames.height, frames.width)] * 2)
        right, down = (
            self._pixels(shift_x, limits.shift, frames.width),
            self._pixels(shift_y, limits.shift, frames.height),
        )
        matrix = a, b + shear_x * limits.shear, c - right, d + shear_y * limits.shear, e, f - down
        self.set_affine(frames, matrix, self.interpolation_type)
        bits = limits.bits - np.rint(magnitude / ((bins - 1) / limits.dropped_bits))
        distance, highest = posterizing(frames.source.dtype, white, bits)
        strengths = np.select(
            [picked == _IDENTITY, picked == _INVERT, picked == _POSTERIZE, picked == _SOLARIZE],
            [np.nan, -np.inf, distance, white - white * level],
            1 + signed * limits.enhancement,
        )
        self.set_moves(frames, _MOVES[picked], _SURVEYS[picked], strengths, highest)

    def any_of(self, operations: Sequence[int], frames: Frames) -> np.ndarray:
        """Draws one of ``operations`` for each sample, for this round."""
        return np.take(operations, (self.uniform(1, frames.repeat)[:, 0] * len(operations)).astype(int))


@declare("rand_augment")
class RandAugment(_Policy):
    """Applies ``num_ops`` of the 14 operations of torchvision's ``RandAugment``, each at ``magnitude``."""

    num_magnitude_bins: int = argument(BINS, 31)
    num_ops: int = argument(checks.integer(0, 32), 2)
    magnitude: PerSample = argument(checks.integer(0, 999), 9, per_sample=True)

    def _check_magnitude(self, greatest: int) -> None:
        if greatest >= self.num_magnitude_bins:
            raise ValueError(
                f"{self.name}: magnitude must be below num_magnitude_bins, which is {self.num_magnitude_bins}, "
                f"got {greatest}"
            )

    def validate(self) -> None:
        self._check_magnitude(np.max(self.typical().magnitude))

    def repeats(self, source: Field) -> int:
        return self.num_ops

    def fill(self, frames: Frames) -> None:
        self._check_magnitude(np.max(self.magnitude))
        picked = self.any_of(range(_INVERT), frames)
        self.play(frames, picked, self.magnitude, self.num_magnitude_bins, _USUAL)


@declare("trivial_augment")
class TrivialAugment(_Policy):
    """Applies one of the 14 operations of torchvision's ``TrivialAugmentWide``, at a random magnitude."""

    num_magnitude_bins: int = argument(BINS, 31)

    def fill(self, frames: Frames) -> None:
        picked, bins = self.any_of(range(_INVERT), frames), self.num_magnitude_bins
        self.play(frames, picked, np.floor(self.uniform(1, 1)[:, 0] * bins), bins, _WIDE)


@functools.cache
def _learned(policy: str) -> np.ndarray:
    """For each pair, and each of its two steps: the operation, its probability in tenths, and its magnitude."""
    steps = [step.split() for line in LEARNED[policy].strip().splitlines() for step in line.split(",")]
    return np.array([(_NAMES.index(name), int(tenths), int(size)) for name, tenths, size in steps]).reshape(-1, 2, 3)


@declare("auto_augment")
class AutoAugment(_Policy):
    """Applies one of the 25 learned pairs of operations of torchvision's ``AutoAugment``."""

    policy: str = argument(checks.one_of(*LEARNED), "imagenet")

    def repeats(self, source: Field) -> int:
        return 2

    def fill(self, frames: Frames) -> None:
        pairs, draws = _learned(self.policy), self.uniform(3, 2)
        picked, tenths, magnitude = pairs[(draws[:, 2] * len(pairs)).astype(int), frames.repeat].T
        picked = np.where(draws[:, frames.repeat] * 10 < tenths, picked, _IDENTITY)
        self.play(frames, picked, magnitude, 10, _USUAL)


@declare("aug_mix_chain")
class AugMixChain(_Policy):
    """One chain of torchvision's ``AugMix``: ``chain_depth`` operations, or 1 to 3 if that is not positive.

    Their magnitudes are among the lowest ``severity`` of 10. ``all_ops`` adds brightness, colour, contrast and
    sharpness.
    """

    severity: int = argument(checks.integer(1, 10), 3)
    chain_depth: int = argument(checks.integer(-1, 32), -1)
    all_ops: bool = argument(checks.FLAG, True)
    interpolation_type: Interpolation = argument(INTERPOLATION, Interpolation.LINEAR_INTERPOLATION)

    def repeats(self, source: Field) -> int:
        return self.chain_depth if self.chain_depth > 0 else 3

    def fill(self, frames: Frames) -> None:
        operations = [each for each in range(_SHEAR_X, _INVERT) if self.all_ops or not _ROTATE < each < _POSTERIZE]
        picked, magnitude = (
            self.any_of(operations, frames),
            np.floor(self.uniform(3, frames.repeat)[:, 2] * self.severity),
        )
        if self.chain_depth <= 0:
            picked[self.uniform(4)[:, 3] * 3 < frames.repeat] = _IDENTITY
        self.play(frames, picked, magnitude, 10, _MIXED)
