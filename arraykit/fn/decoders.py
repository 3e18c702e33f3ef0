"""Decoders. They also take the reader's ``file_root`` and shard keywords, which rocAL's programs give them."""

from collections.abc import Sequence
from typing import Any

from arraykit.ops import checks
from arraykit.pipeline.builder import NodeHandle, builder_of
from arraykit.pipeline.decoders import ImageDecoder, RandomCropDecoder
from arraykit.pipeline.masks import MaskDecoder
from arraykit.types import ColorFormat, DecoderType, DecodeSizePolicy

__all__ = ["image", "image_random_crop", "mask"]

_OF_OTHER_READERS = ("user_feature_key_map", "path", "annotations_file", "index_path")
_WITHOUT_EFFECT = {
    "decoder_type": checks.choice([DecoderType.DECODER_TJPEG, DecoderType.DECODER_OPENCV, DecoderType.DECODER_ROCJPEG]),
    "decode_size_policy": checks.choice(DecodeSizePolicy),
}


def _add(kind: type[ImageDecoder], given: dict[str, Any]) -> NodeHandle:
    files, keywords = given.pop("files"), given.pop("reader_keywords")
    for name in _OF_OTHER_READERS:
        if value := keywords.pop(name, None):
            raise ValueError(f"{kind.name}: {name} is for readers that are not supported, got {value!r}; leave it out")
    for name in _WITHOUT_EFFECT.keys() & keywords.keys():
        _WITHOUT_EFFECT[name](kind.name, name, keywords.pop(name))
    builder = builder_of(kind.name, files)
    node = builder.add(kind, files, **given | {"device": "gpu" if given["device"] == "mixed" else given["device"]})
    builder.amend_reader(kind.name, files, keywords | {"file_root": keywords.get("file_root") or None})
    return node


def image(
    files: NodeHandle,
    *,
    output_type: ColorFormat = ColorFormat.RGB,
    adjust_orientation: bool = True,
    device: str | None = None,
    max_decoded_width: int | None = None,
    max_decoded_height: int | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """uint8 images, turned upright as their EXIF orientation says.

    A larger image shrinks to fit a maximum that is given. ``device="gpu"`` decodes JPEGs on the pipeline's GPU.
    """
    return _add(ImageDecoder, dict(locals()))


def image_random_crop(
    files: NodeHandle,
    *,
    random_area: Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: Sequence[float] = (0.8, 1.25),
    num_attempts: int = 10,
    output_type: ColorFormat = ColorFormat.RGB,
    adjust_orientation: bool = True,
    device: str | None = None,
    max_decoded_width: int | None = None,
    max_decoded_height: int | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """As ``image``, but a random window of each. Only that window of a JPEG is decoded.

    Its share of the area is uniform, and its width over height log-uniform, within those ranges.
    """
    return _add(RandomCropDecoder, dict(locals()))


def mask(
    files: NodeHandle, *, dtype: Any = None, adjust_orientation: bool = True, **reader_keywords: Any
) -> NodeHandle:
    """The raw indices of palette or grey images, of shape (height, width, 1). ``dtype`` is uint8, or uint16.

    They are always resampled by nearest neighbour.
    """
    builder = builder_of(MaskDecoder.name, files)
    node = builder.add(MaskDecoder, files, dtype=dtype, adjust_orientation=adjust_orientation)
    builder.amend_reader(MaskDecoder.name, files, reader_keywords)
    return node
