"""A picture of samples with their masks, boxes and keypoints, to check a recipe by eye."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from arraykit.data import objects, sheets
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.data.sheets import Tile
from arraykit.device import on_host
from arraykit.errors import printable
from arraykit.files import replacing
from arraykit.ops import SparseTensor, densify
from arraykit.ops.boxes.formats import corners_of
from arraykit.ops.core.objects import BOXES, KEYPOINTS, MASKS
from arraykit.ops.core.operands import operand
from arraykit.ops.passes.images import is_clip
from arraykit.ops.ranges import Standardize

_SIDE, _COLUMNS, _LINE = 320, 4, 11
_OPACITY = 0.45
_NOT_FINITE = -1e4  # where a coordinate that is no number is drawn, which is out of sight


def picture_format(path: Any) -> str:
    """Pillow's name for the format that a path's extension asks for."""
    kind = Image.registered_extensions().get(os.path.splitext(os.fsdecode(path))[1].lower())
    if kind not in ("PNG", "JPEG", "WEBP"):
        raise ValueError(f"preview: path must end in .png, .jpg or .webp, got {os.fsdecode(path)!r}")
    return kind


def draw(path: Any, rows: Sequence[Mapping[str, Any]], sample: Sample, classes: Sequence[str] = ()) -> None:
    """Writes a picture with a tile for each image of each of ``rows``, and for each of its views.

    Args:
        path: A file name that ends in ``.png``, ``.jpg`` or ``.webp``.
        rows: Samples, as ``Outputs.row`` gives them. Their arrays may be of any library and device.
        sample: Their fields, from which it learns what each one means and how it was normalized.
        classes: The name of each label.
    """
    kind = picture_format(path)
    drawn = sample.having(Role.IMAGE) or sample.having(Role.MASK) or dict(list(sample.having(Role.ARRAY).items())[:1])
    if not (drawn and rows):
        raise ValueError(f"preview: there is no image, mask or array to draw, only {', '.join(sample.entries)}")
    columns = []
    for place, (name, entry) in enumerate(drawn.items()):
        for view, own in enumerate(entry.views or [entry]):
            tiles = [_tile(_view(row[name], entry, view), own, _caption(row, sample, classes)) for row in rows]
            tiles = sheets.as_pixels(tiles)
            if not place:
                tiles = [_marked(*pair, name, view, sample, classes) for pair in zip(tiles, rows, strict=True)]
            columns.append(tiles)
    with replacing(path) as file:
        sheets.draw(columns, _SIDE, _COLUMNS).save(file, kind)


def _array(value: Any) -> np.ndarray:
    return np.asarray(on_host(densify(value) if isinstance(value, SparseTensor) else operand(value)))


def _view(value: Any, entry: SampleField, view: int) -> np.ndarray:
    """Of a clip, it is the middle frame."""
    array, own = _array(value[view] if entry.views else value), entry.views[view] if entry.views else entry
    field = own.node and own.node.builder.field_of(own.node)
    return array[len(array) // 2] if field and is_clip(field) else array


def _normalizations(entry: SampleField) -> Iterator[Standardize]:
    """Yields the normalizations that the field has been through, the latest first."""
    node = entry.node
    while node is not None and node.id is not None:
        if isinstance(step := node.builder.declaration(node.id), Standardize):
            yield step
        node = next(iter(node.builder.inputs(node.id)), None)


def _tile(image: np.ndarray, entry: SampleField, caption: str) -> Tile:
    """A photo gets its own colours back. Anything else is stretched from its darkest to its brightest, later."""
    if entry.role != Role.IMAGE or image.ndim != 3 or len(image) not in (1, 3):
        return sheets.tile(image, caption, side=_SIDE)
    pixels = np.moveaxis(image, 0, -1)
    steps = list(_normalizations(entry))
    if pixels.dtype.kind not in "biu":
        pixels = pixels.astype(np.float32)
        for step in steps:
            pixels = pixels * step.std + step.mean
        if np.percentile(pixels, 1) > -0.5 and 0.1 < np.percentile(pixels, 99) < 1.5:
            pixels = (np.nan_to_num(pixels).clip(0, 1) * 255).round().astype(np.uint8)
    is_photo = pixels.dtype == np.uint8
    return sheets.tile(np.broadcast_to(pixels, (*pixels.shape[:2], 3)) if is_photo else pixels, caption, side=_SIDE)


def _name_of(label: Any, classes: Sequence[str]) -> str:
    is_named = isinstance(label, int) and 0 <= label < len(classes) and classes[label]
    return printable(classes[label] if is_named else str(label))


def _caption(row: Mapping[str, Any], sample: Sample, classes: Sequence[str]) -> str:
    labels = [_array(row[name]) for name, entry in sample.having(Role.LABEL).items() if not entry.views]
    names = [_name_of(label.item(), classes) for label in labels[:1] if not label.ndim]
    return ": ".join([str(row.get("name", "")), *names])


def _colour(number: int) -> tuple[int, ...]:
    """A bright colour for ``number``, which is far from the colours of neighbouring numbers."""
    return ImageColor.getrgb(f"hsv({int(number) * 137.5 % 360:.0f}, 85%, 100%)")


def _tint(pixels: np.ndarray, mask: np.ndarray, colour_of: Any) -> None:
    """Lays the colour ``colour_of(value)`` over the pixels where the mask has a value other than 0."""
    sides = zip(pixels.shape[:2], mask.shape, strict=True)
    rows, columns = ((np.arange(new) * 2 + 1) * old // (2 * new) for new, old in sides)
    small = np.nan_to_num(mask[rows[:, None], columns])
    values, places = np.unique(small[small != 0], return_inverse=True)
    colours = np.array([colour_of(value) for value in values.tolist()]).reshape(-1, 3)
    pixels[small != 0] += _OPACITY * (colours[places] - pixels[small != 0])


def _marked(tile: Tile, row: Mapping[str, Any], name: str, view: int, sample: Sample, classes: Sequence[str]) -> Tile:
    """Returns the tile of the field ``name``, with the sample's masks, boxes and keypoints drawn on it."""
    pixels = np.broadcast_to(tile.values, (*tile.values.shape[:2], 3)).astype(np.float32)
    for other, entry in sample.having(Role.MASK).items():
        _tint(pixels, sheets.picture(_view(row[other], entry, view))[..., 0], _colour)
    fields = {field.key: (_array(row[other]), field) for other, field in objects.object_fields(sample).items()}
    for number, mask in enumerate(fields[MASKS][0] if MASKS in fields else ()):
        _tint(pixels, mask, lambda value, number=number: _colour(number))
    picture = Image.fromarray(pixels.round().astype(np.uint8))
    canvas = ImageDraw.Draw(picture)
    font = ImageFont.load_default()
    scale = picture.width / np.shape(row[name][view] if sample.entries[name].views else row[name])[-1]

    def placed(values: np.ndarray) -> list[Any]:
        return np.nan_to_num(values * scale, nan=_NOT_FINITE).clip(_NOT_FINITE, -_NOT_FINITE).tolist()

    if BOXES in fields:
        boxes, field = fields[BOXES]
        labels = fields[objects.LABELS][0].tolist() if objects.LABELS in fields else [""] * len(boxes)
        written: list[tuple[float, float, float]] = []  # the ends and the top of each text, which the next ones avoid
        for number, (left, top, right, bottom) in enumerate(placed(corners_of(boxes, field.format))):
            canvas.rectangle((left, top, max(left, right - 1), max(top, bottom - 1)), outline=_colour(number), width=2)
            if (text := _name_of(labels[number], classes)[:30]) and left < right and top < bottom:
                x, y, length = max(left, 0) + 2, max(top, 0), font.getlength(text)
                while any(abs(y - at) < _LINE and x < end and start < x + length for start, end, at in written):
                    y += _LINE
                written.append((x, x + length, y))
                canvas.text((x, y), text, _colour(number), font, stroke_width=1, stroke_fill="black")
    if KEYPOINTS in fields:
        points = fields[KEYPOINTS][0]
        for number, own in enumerate(points if points.ndim == 3 else points[None]):
            for x, y in placed(own[(own[:, 2:] != 0).all(axis=1), :2]):
                canvas.ellipse((x - 3, y - 3, x + 3, y + 3), _colour(number), "black")
    return tile._replace(values=np.asarray(picture, np.float32))
