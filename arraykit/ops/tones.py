"""torchvision's operations on an image's tones and channels, each as an operator of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from arraykit.fields import Field
from arraykit.kernels.effects import tones
from arraykit.kernels.effects.tones import PolicyOp
from arraykit.kernels.frames import AUTOCONTRAST, EQUALIZE
from arraykit.kernels.steps import Step
from arraykit.ops.any_image import Banded, ManyBands
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Draw, PerSample, Varying, argument, declare
from arraykit.ops.core.levels import Levelled, Levels
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.base import Pass
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.effect import EffectOperator, Frames
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import channel_count, same_layout, with_channels
from arraykit.types import Layout

FACTOR, BITS = checks.real(0), checks.integer(0, 8)


def posterizing(dtype: np.dtype, white: float, bits: Any) -> tuple[Any, Any]:
    """Returns the distance between the levels that posterizing leaves, and the highest of those levels."""
    span = white + (dtype.kind in "iu")
    distance = span / 2.0**bits
    return distance, span - distance


def require_grey_or_rgb(owner: str, source: Field) -> None:
    if channel_count(source) not in (1, 3):
        raise ValueError(
            f"{owner}: the images must have 1 or 3 channels, got {channel_count(source)}; choose bands first"
        )


class _Pointwise(Banded, FusedOperator):
    actions = Action.STEP

    output_layout: Layout | None = same_layout()


@declare("invert")
class Invert(ManyBands, _Pointwise, Levelled):
    """``white - x``."""

    def record(self, edits: Edits, source: Field) -> None:
        edits.adjust(gain=(-1,), offset=self.levels(source).white)


def _are_fractions(given: Any) -> bool:
    """Whether a number, a value for each sample or a parameter is floats from 0 to 1."""
    given = getattr(given, "parameter", given)
    values: Any = given.extremes() if isinstance(given, Varying) else given
    if not hasattr(values, "dtype") or not hasattr(values.dtype, "kind"):
        values = np.asarray(values)
    is_real = values.dtype.kind == "f" and not getattr(given, "integer", False)
    return bool(is_real and values.size and values.min() >= 0 and values.max() <= 1)


@declare("solarize")
class Solarize(ManyBands, _Pointwise, Levelled):
    """Inverts the values that are at least ``threshold``.

    With ``relative`` that is a fraction of white, as in rocAL, and otherwise it is on the image's own scale. By default
    a float from 0 to 1 is a fraction.
    """

    threshold: PerSample = argument(checks.real(), per_sample=True)
    relative: bool = argument(checks.FLAG, False)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = super().respelled(arguments)
        if own.get("threshold") is None:
            own["threshold"] = 0.5
        if own.get("relative") is None:
            own["relative"] = _are_fractions(own["threshold"])
        return own

    def _threshold(self, source: Field) -> Any:
        return self.threshold * (self.levels(source).white if self.relative else 1)

    def check(self, source: Field) -> None:
        white, threshold = self.levels(source).white, np.max(self.typical()._threshold(source))
        if threshold > white:
            raise ValueError(
                f"{self.name}: threshold must be at most {white:g}, which is white for these {source.dtype} images, "
                f"got {threshold:g}; put it before the conversion to floats, or scale the threshold"
            )

    def record(self, edits: Edits, source: Field) -> None:
        edits.step(Step.SOLARIZE, self._threshold(source), self.levels(source).white)


@declare("posterize")
class Posterize(ManyBands, _Pointwise, Levelled):
    """Rounds each value down to one of ``2**bits`` levels, which keeps an integer's highest ``bits`` bits."""

    bits: PerSample = argument(BITS, per_sample=True)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """rocAL calls it ``num_bits``, and keeps four by default."""
        own = super().respelled(arguments)
        given = [bits for bits in (own.get("bits"), own.pop("num_bits", None)) if bits is not None]
        if len(given) > 1:
            raise ValueError(f"{cls.name}: give either bits or num_bits, which are the same")
        return own | {"bits": given[0] if given else 4}

    def record(self, edits: Edits, source: Field) -> None:
        edits.step(Step.POSTERIZE, *posterizing(source.dtype, self.levels(source).white, self.bits))


@declare("shuffle_channels")
class ShuffleChannels(_Pointwise, Random):
    """Puts the channels in a random order."""

    def trusts_layout(self) -> bool:
        return True

    def band_picks(self, source: Field) -> Callable[[Draw], np.ndarray]:
        def picks(draw: Draw) -> np.ndarray:
            drawn, count = self.drawn(draw), channel_count(source)
            orders = drawn.uniform(count).argsort(axis=1)
            passed = drawn.passed_rows(len(orders))
            return orders if passed is None else np.where(passed[:, None], np.arange(count), orders)

        return picks

    def record(self, edits: Edits, source: Field) -> None:
        edits.step(Step.PERMUTE, *self.uniform(channel_count(source)).argsort(axis=1).T)


@declare("channel_permute")
class ChannelPermute(Banded, FusedOperator):
    """Channel i of the result is channel ``permutation[i]`` of the image."""

    actions = Action.STEP

    permutation: tuple[int, ...] = argument(checks.many(checks.integer(0), expected="a channel for each channel"))

    def for_band(self, band: int, source: Field) -> Any:
        return _Unchanged(output_dtype=self.output_dtype)

    def result(self, *sources: Field) -> Field:
        result, count = super().result(*sources), channel_count(sources[0])
        if len(self.permutation) != count or max(self.permutation) >= count:
            raise ValueError(
                f"{self.name}: permutation must be {count} channels, each from 0 to {count - 1}, got {self.permutation}"
            )
        return result

    def band_picks(self, source: Field) -> Callable[[Draw], np.ndarray]:
        def picks(draw: Draw) -> np.ndarray:
            when = self.drawn(draw).when
            is_chosen = np.reshape(True if when is None else when, (-1, 1))
            return np.where(is_chosen, self.permutation, range(len(self.permutation)))

        return picks

    def record(self, edits: Edits, source: Field) -> None:
        edits.step(Step.PERMUTE, *self.permutation)


class _OneGrey(EffectOperator):
    name, effect = "grayscale", tones.ONE_GREY

    is_bgr: bool = argument(checks.FLAG, False)

    def fill(self, frames: Frames) -> None:
        frames.set(self.is_bgr)


class _ThreeGreys(_OneGrey):
    name, effect = "to_rgb", tones.THREE_GREYS


class _Channels(_Pointwise):
    """An operator that may change the number of channels. It fuses and takes ``when`` only where it does not."""

    def channels_of(self, source: Field) -> int:
        raise NotImplementedError

    def result(self, *sources: Field) -> Field:
        before, after = channel_count(sources[0]), self.channels_of(sources[0])
        if self.when is not None and before != after:
            raise ValueError(
                f"{self.name}: it cannot apply to only some samples, as it makes {after} channels of {before}; apply "
                "it to all, or keep the number of channels, as RandomGrayscale does"
            )
        return with_channels(super().result(*sources), after)

    def _changer(self, source: Field, target: Field) -> EffectOperator | None:
        return {(3, 1): _OneGrey(), (1, 3): _ThreeGreys()}.get((channel_count(source), channel_count(target)))

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        return changer.prepare(source, target) if (changer := self._changer(source, target)) else []

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        changer = self._changer(sources[0], target)
        return changer.passes(sources, target) if changer else super().passes(sources, target)


@declare("grayscale")
class Grayscale(_Channels):
    """Computes ``0.299 * red + 0.587 * green + 0.114 * blue``."""

    num_output_channels: int | None = argument(checks.one_of(None, 1, 3), None)

    def channels_of(self, source: Field) -> int:
        require_grey_or_rgb(self.name, source)
        return self.num_output_channels or channel_count(source)

    def record(self, edits: Edits, source: Field) -> None:
        edits.step(Step.GREY)


@declare("color_to_greyscale")
class ColorToGreyscale(Grayscale):
    """As ``grayscale``, in one channel. With a ``subpixel_layout`` of 1 the channels are blue, green and red."""

    num_output_channels: int | None = argument(checks.one_of(1), 1, public=False)
    subpixel_layout: int = argument(checks.one_of(0, 1), 0)

    def _changer(self, source: Field, target: Field) -> EffectOperator | None:
        return _OneGrey(is_bgr=self.subpixel_layout == 1) if channel_count(source) > 1 else None


class _Unchanged(FusedOperator):
    name = "to_rgb"

    output_layout: Layout | None = same_layout()


@declare("to_rgb")
class ToRgb(_Channels):
    """Repeats a grey image's channel three times. An image with three or more stays as it is."""

    actions = Action(0)

    def for_band(self, band: int, source: Field) -> Any:
        return _Unchanged(output_layout=None, output_dtype=self.output_dtype)

    def channels_of(self, source: Field) -> int:
        if channel_count(source) == 2:
            raise ValueError(f"{self.name}: the images must have 1 channel, or at least 3, got 2")
        return max(channel_count(source), 3)


class Round(Banded, EffectOperator, Levelled):
    """An operator that runs the kernel of the automatic policies, in which each sample gets one ``PolicyOp``."""

    effect = tones.POLICY_ROUND

    output_layout: Layout | None = same_layout()

    def levels(self, source: Field) -> Levels:
        """Always gives 255 for uint8, whose lookup tables span all its levels."""
        if source.dtype != np.uint8:
            return super().levels(source)
        if not isinstance(self.white, str) and self.white != 255:
            raise ValueError(f"{self.name}: white must be 255 for uint8 images, got {self.white:g}")
        return Levels(255, True)

    def check(self, source: Field) -> None:
        self.levels(source)
        super().check(source)

    def set_moves(self, frames: Frames, moves: Any, surveys: Any = 0, strengths: Any = 0, seconds: Any = 0) -> None:
        """Gives each sample its ``PolicyOp``. Each argument is one number, or one for each sample.

        ``surveys`` says what is measured of the image first. That is all that ``PolicyOp.TABLE`` needs.
        """
        dtype, white, arguments = frames.source.dtype, self.levels(frames.source).white, frames.table["arguments"]
        if dtype != np.uint8:
            to_level, from_level = (256 / (white + 1), (white + 1) / 256) if dtype.kind in "iu" else (
                255.999 / white, white / 255
            )  # fmt: skip
            moves = np.where(surveys == AUTOCONTRAST, PolicyOp.STRETCH, moves)
            strengths = np.where(surveys == EQUALIZE, to_level, strengths)
            seconds = np.where(surveys == EQUALIZE, from_level, seconds)
        arguments[:, tones.MOVE], arguments[:, tones.STRENGTH], arguments[:, tones.SECOND] = moves, strengths, seconds
        frames.table["survey"] = surveys
        frames.extra = np.zeros((len(arguments), 1, 256, channel_count(frames.source)), dtype)


class GreyOrRgbRound(Round):
    """A ``Round`` whose kernel takes grey or RGB. With any other number of channels, each is done as a grey image."""

    def has_many_bands(self, field: Field) -> bool:
        return len(field.shape) == 3 and channel_count(field) not in (0, 1, 3)

    def trusts_layout(self) -> bool:
        return True


class _Table(ManyBands, Round):
    survey: ClassVar[int]

    def fill(self, frames: Frames) -> None:
        self.set_moves(frames, PolicyOp.TABLE, self.survey)


@declare("autocontrast")
class Autocontrast(_Table):
    """Stretches each channel, so that its least value becomes 0 and its greatest white."""

    survey = AUTOCONTRAST


@declare("equalize")
class Equalize(_Table):
    """Flattens each channel's histogram of 256 levels, as Pillow and torchvision do."""

    survey = EQUALIZE


@declare("sharpness")
class Sharpness(GreyOrRgbRound):
    """Extrapolates from a smoothed image: ``smooth + factor * (x - smooth)``."""

    factor: PerSample = argument(FACTOR, per_sample=True)

    def fill(self, frames: Frames) -> None:
        self.set_moves(frames, PolicyOp.SHARPNESS, strengths=self.factor)


@declare("pixel_noise")
class PixelNoise(ManyBands, EffectOperator, Levelled, Random):
    """Adds normal noise, as torchvision's ``GaussianNoise`` does.

    For integers the noise is truncated. Without ``clip``, floats may leave their range, and uint8 wraps round.
    """

    effect = tones.NOISY

    mean: PerSample = argument(checks.real(), 0.0, per_sample=True)
    sigma: PerSample = argument(FACTOR, 0.1, per_sample=True)
    clip: bool = argument(checks.FLAG, True)
    band: int = argument(checks.integer(0), 0, public=False)
    """Which band of an image with many bands this operator is for, so that each band gets its own noise."""

    def for_band(self, band: int, source: Field) -> Self:
        return self.replaced(band=band)

    def fill(self, frames: Frames) -> None:
        white = self.levels(frames.source).white
        frames.set(self.mean * white, self.sigma * white, self.clip)
        frames.table["key"] = self.noise_keys(self.band)
