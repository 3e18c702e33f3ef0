"""From a file's samples to 8-bit pixels, refusing what would lose pages, bands or levels unasked."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image, ImageColor

from arraykit.formats.samples import Refusal, Samples
from arraykit.ops.core import checks

LOSSES = "pages", "bands", "levels"

_FEW_LEVELS = 16
_BANDS = {"L": 1, "P": 1, "RGB": 3, "YCbCr": 3, "LAB": 3, "CMYK": 4}


def _colour(value: Any) -> tuple[int, ...]:
    levels = checks.many(checks.integer(0, 255), [0, 1, 3]).convert(
        ImageColor.getrgb(value) if isinstance(value, str) else value
    )
    return (levels * 3)[:3]


BACKGROUND = checks.Check(
    'a level from 0 to 255, (red, green, blue), or a colour such as "white" or "#808080"', _colour
)


class Conversion(NamedTuple):
    """Which part of a file becomes the image. The fields are the decoder's arguments of those names."""

    page: int = 0
    bands: tuple[int, ...] = ()
    deep_range: tuple[float, ...] = ()
    refuses: tuple[str, ...] = LOSSES
    background: tuple[int, ...] = ()

    @classmethod
    def asked(
        cls, page: int | None = None, bands: Sequence[int] | None = None, deep_range: Sequence[float] | None = None
    ) -> Self:
        """Makes a conversion from a user's arguments, each of which may be None."""
        return cls(page or 0, tuple(bands or ()), tuple(deep_range or ()), refused(page, bands, deep_range))


def refused(page: int | None, bands: Sequence[int] | None, deep_range: Sequence[float] | None) -> tuple[str, ...]:
    """Returns the ``LOSSES`` to refuse: each one whose argument the user has not given."""
    given = page, bands, deep_range
    return tuple(loss for loss, value in zip(LOSSES, given, strict=True) if value is None or not np.size(value))


def has_few_levels(pixels: np.ndarray, margin: int = 0) -> bool:
    """Whether uint8 ``pixels`` use only a few distinct values. A look at some rows settles it for most photos."""
    parts = pixels[:: max(len(pixels) // 8, 1)], pixels
    return all(np.count_nonzero(np.bincount(part.ravel())) <= _FEW_LEVELS + margin for part in parts)


def _varies(values: np.ndarray) -> bool:
    return bool((values != values[0, 0]).any())


def _default_bands(samples: Samples, refuses: bool, keeps_alpha: bool) -> tuple[list[int], str]:
    """The bands that make the picture, and their mode. Three that are not said to be colours are taken as RGB."""
    values = samples.values
    opaque = samples.opaque_bands()
    mode = "RGB" if samples.colours == "L" and len(opaque) == 3 else samples.colours
    used, dropped = opaque[: _BANDS[mode]], opaque[_BANDS[mode] :]
    if len(used) < _BANDS[mode]:
        raise Refusal(f"it has {len(used)} bands, too few for {mode}; pass bands=[0] to take one as grey")
    if refuses and dropped and (mode == "L" or _varies(values[..., dropped])):
        raise Refusal(
            f"it has {len(opaque)} bands, and an image has one or three; choose red, green and blue, as in "
            "bands=[0, 1, 2], or one grey band, as in bands=[0], or read it with fn.readers.array"
        )
    drops_alpha = refuses and samples.alpha and not keeps_alpha
    if drops_alpha and _varies(values[..., samples.alpha[0]]) and not _varies(values[..., used]):
        raise Refusal(
            "it has a single colour, and its picture is in the alpha band, which is dropped; "
            f"take that with bands=[{samples.alpha[0]}], or the colour with bands={used}, or lay it on a background="
        )
    return used, mode


def _stretched(values: np.ndarray, black: float, white: float) -> np.ndarray:
    levels = np.nan_to_num((values.astype(np.float64) - black) / (white - black) * 255, copy=False)
    return levels.round(out=levels).clip(0, 255, out=levels).astype(np.uint8)


def _high_bytes(values: np.ndarray, white: float) -> np.ndarray:
    """Returns the high byte of each value, after stretching ``white`` to 65,535."""
    return ((values if white == 0xFFFF else np.rint(values / white * 0xFFFF).astype(np.uint16)) >> 8).astype(np.uint8)


def _eight_bits(values: np.ndarray, white: float, conversion: Conversion) -> np.ndarray:
    if values.dtype.kind == "c":
        raise Refusal("its samples are complex numbers; read it with fn.readers.array")
    if values.dtype == np.uint8:
        return values if white == 255 else _stretched(np.arange(256), 0, white)[values]
    if conversion.deep_range:
        return _stretched(values, *conversion.deep_range)
    is_float = values.dtype.kind == "f"
    checks_levels = "levels" in conversion.refuses
    low, high = values.min(), values.max()
    if not checks_levels and not is_float and white >= 0x7FFF and high <= 0xFFFF:
        white = 0xFFFF  # a graph that does not check levels takes any wide integer for 16 bits
    remedy = "say which values are black and white, as in deep_range=({:g}, {:g}), or read it with fn.readers.array"
    if not 0 <= low <= high <= white:
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
        raise Refusal(
            f"its samples are {'floats' if is_float else 'integers'} from {low:g} to {high:g}"
            f"{', and NaN or infinite' * (finite.size < values.size)}, where 0 is black and {white:g} white; "
            + remedy.format(low, high)
        )
    pixels = _stretched(values, 0, white) if is_float else _high_bytes(values, white)
    if checks_levels and has_few_levels(pixels) and (left := np.unique(pixels).size) < (had := np.unique(values).size):
        raise Refusal(
            f"its {values.dtype} samples run only from {low:g} to {high:g}, so 8 bits would flatten their {had:,} "
            f"levels to {left}; " + remedy.format(0, high if is_float else (1 << int(high).bit_length()) - 1)
        )
    return pixels


def to_image(samples: Samples, conversion: Conversion) -> Image.Image:
    """An 8-bit image, in a mode that Pillow can convert to RGB. It has alpha only if there is a background."""
    if samples.palette is not None:
        colours = samples.palette.take(samples.values[..., 0], axis=0, mode="clip")
        others = _stretched(samples.values[..., 1:], 0, samples.white)
        samples = Samples(np.concatenate([colours, others], 2), 255, "RGB", tuple(band + 2 for band in samples.alpha))
    if not conversion.bands:
        bands, mode = _default_bands(samples, "bands" in conversion.refuses, bool(conversion.background))
    elif max(conversion.bands) < (count := samples.values.shape[2]):
        bands, mode = list(conversion.bands), "L" if len(conversion.bands) == 1 else "RGB"
    else:
        raise Refusal(
            f"it has only {count} band{'s' * (count > 1)}, counted from 0, got bands={list(conversion.bands)}"
        )
    pixels = _eight_bits(samples.values[..., bands], samples.white, conversion)
    if samples.is_premultiplied and not conversion.bands:
        opacity = _stretched(samples.values[..., samples.alpha[:1]], 0, samples.white)
        pixels = (pixels.astype(np.uint16) * 255 // np.maximum(opacity, 1)).clip(max=255).astype(np.uint8)
    if samples.is_inverted:
        pixels = 255 - pixels
    image = Image.frombytes(mode, (pixels.shape[1], pixels.shape[0]), pixels.tobytes())
    if conversion.background and samples.alpha:
        image = image.convert("RGB")
        image.putalpha(Image.fromarray(_stretched(samples.values[..., samples.alpha[0]], 0, samples.white)))
    return image


def on_background(image: Image.Image, colour: tuple[int, ...]) -> Image.Image:
    """The image as it looks in front of that colour. An opaque image, or any without a colour, stays as it is."""
    if not (colour and image.has_transparency_data):
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA"))
