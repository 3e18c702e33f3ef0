"""Contact sheets: samples of any rank and dtype, as small pictures in a grid."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from arraykit.device import Array, on_host
from arraykit.errors import printable
from arraykit.ops import SparseTensor, densify
from arraykit.pipeline import Batch

SIDE = 160

_COLUMNS, _GAP, _CAPTION = 8, 4, 14
_COLOUR_COUNTS = (3, 4)

Box = Sequence[float]
"""Left, top, right and bottom."""


class Tile(NamedTuple):
    values: np.ndarray
    """The picture, of shape (height, width, 1 or 3), on the sample's own scale."""
    is_pixels: bool
    """Whether ``values`` are colours from 0 to 255, which are drawn as they are."""
    caption: str
    boxes: Sequence[Box] = ()
    """The boxes to draw, in the tile's pixels."""


def picture(sample: np.ndarray) -> np.ndarray:
    """Returns a sample as (height, width, 1 or 3). One that is no image gives its middle slice across its shortest
    axes.
    """
    sample = np.atleast_2d(sample.squeeze())
    if sample.ndim > 3 and sample.shape[0] in _COLOUR_COUNTS and sample.shape[-1] not in _COLOUR_COUNTS:
        sample = np.moveaxis(sample, 0, -1)
    while sample.ndim > 2:
        if sample.ndim == 3 and sample.shape[2] in _COLOUR_COUNTS:
            return sample[..., :3]
        if sample.ndim == 3 and sample.shape[0] in _COLOUR_COUNTS:
            return np.moveaxis(sample[:3], 0, -1)
        has_colours = sample.shape[-1] in _COLOUR_COUNTS
        axis = int(np.argmin(sample.shape[: sample.ndim - has_colours]))
        sample = sample.take(sample.shape[axis] // 2, axis=axis)
    return sample[..., None]


def tile(sample: Array, caption: str = "", boxes: Sequence[Box] = (), side: int = SIDE) -> Tile:
    """Scales a sample to a tile, which shares no memory with it. ``boxes`` are in the sample's pixels."""
    if not sample.size:
        return Tile(np.zeros((1, 1, 1), np.float32), False, caption)
    shown = picture(on_host(sample))
    with np.errstate(over="ignore"):
        values = (abs(shown) if shown.dtype.kind == "c" else shown).astype(np.float32)
    scale = side / max(values.shape[:2])
    size = max(round(values.shape[1] * scale), 1), max(round(values.shape[0] * scale), 1)
    method = Image.Resampling.BOX if scale < 1 else Image.Resampling.NEAREST
    planes = [Image.fromarray(np.ascontiguousarray(plane)).resize(size, method) for plane in np.moveaxis(values, 2, 0)]
    values = np.stack([np.asarray(plane) for plane in planes], axis=2)
    scaled = [[edge * scale for edge in box] for box in boxes]
    return Tile(values, shown.dtype == np.uint8 and len(planes) == 3, caption, scaled)


def samples_of(batch: Batch, output: int) -> list[Array]:
    """Returns the samples of one output, without filler and without padding."""
    slots = batch.outputs[output]
    slots = densify(slots) if isinstance(slots, SparseTensor) else slots
    pairs = zip(slots, batch.shapes[output][: len(batch) - batch.padding].tolist(), strict=False)
    return [slot[(*map(slice, shape), ...)] for slot, shape in pairs]


def _ends(arrays: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's least and greatest finite value."""
    pixels = np.concatenate([each.reshape(-1, each.shape[2]) for each in arrays])
    finite = np.isfinite(pixels)
    return pixels.min(0, where=finite, initial=np.inf), pixels.max(0, where=finite, initial=-np.inf)


def _fitted(caption: str, font: ImageFont.ImageFont | ImageFont.FreeTypeFont, side: int) -> str:
    """Shortens a caption to ``side`` pixels. It keeps the end, which tells names apart."""
    text = printable(caption)[-side:]
    while font.getlength(text) > side:
        text = "..." + text[4:]
    return text


def as_pixels(tiles: Sequence[Tile]) -> list[Tile]:
    """Stretches tiles to the range from 0 to 255.

    Colour tiles share one range for each channel, which undoes a normalization and keeps the differences between
    samples. Each grey tile has its own range.
    """
    coloured = [each.values for each in tiles if each.values.shape[2] == 3]
    shared = _ends(coloured) if coloured else None

    def stretched(values: np.ndarray) -> np.ndarray:
        low, high = shared if shared and values.shape[2] == 3 else _ends([values])
        with np.errstate(all="ignore"):
            return np.nan_to_num((values - low) * (255 / (high - low))).clip(0, 255)

    return [each if each.is_pixels else each._replace(values=stretched(each.values), is_pixels=True) for each in tiles]


def draw(outputs: Sequence[Sequence[Tile]], side: int = SIDE, most_columns: int = _COLUMNS) -> Image.Image:
    """Draws a sheet on which a sample's tiles, one from each output, lie side by side."""
    tiles = [each for sample in zip(*map(as_pixels, outputs), strict=True) for each in sample]
    columns = min(len(tiles), max(most_columns // len(outputs), 1) * len(outputs))
    width, height = side + _GAP, side + _GAP + _CAPTION * any(each.caption for each in tiles)
    sheet = Image.new("RGB", (columns * width + _GAP, math.ceil(len(tiles) / columns) * height + _GAP), "white")
    font = ImageFont.load_default()
    for index, (values, _, caption, boxes) in enumerate(tiles):
        left, top = index % columns * width + _GAP, index // columns * height + _GAP
        image = Image.fromarray(np.broadcast_to(values.round().astype(np.uint8), (*values.shape[:2], 3)))
        for box in boxes:
            ImageDraw.Draw(image).rectangle(list(box), outline="lime")
        sheet.paste(image, (left, top))
        ImageDraw.Draw(sheet).text((left, top + image.height + 1), _fitted(caption, font, side), "black", font)
    return sheet
