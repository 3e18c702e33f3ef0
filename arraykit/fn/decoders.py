"""The decoders, which turn the files that a reader gives into arrays.

A decoder also takes its reader's ``file_root`` and shard keywords, since rocAL's programs pass them there.
"""

from collections.abc import Sequence
from typing import Any

from arraykit.files import paths
from arraykit.fn._video import decode_clips
from arraykit.formats.arrays.decoder import ArrayDecoder
from arraykit.formats.audio.decoder import AudioDecoder
from arraykit.formats.conversion import refused
from arraykit.formats.decoders import Decoder, ImageDecoder, RandomCropDecoder, SliceDecoder
from arraykit.formats.masks import MaskDecoder
from arraykit.formats.npy_decoder import NumpyDecoder
from arraykit.formats.raw_decoder import RawDecoder
from arraykit.ops.boxes.crops import RandomBoxCrop
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.reading.archives import ArchiveReader, located
from arraykit.reading.folder import FileReader
from arraykit.types import ColorFormat, DataType, DecoderType, DecodeSizePolicy, Layout

__all__ = ["array", "audio", "image", "image_random_crop", "image_raw", "image_slice", "mask", "numpy", "video"]


# rocAL's keywords that only some readers have, and the readers' own names for them.
_OF_SOME_READERS = {
    "file_root": "file_root",
    "path": "file_root",
    "file_list_path": "file_list",
    "annotations_file": "annotations_file",
    "index_path": "index_paths",
    "user_feature_key_map": "user_feature_key_map",
}
_AUDIO_POLICY = checks.choice(policy for policy in DecodeSizePolicy if policy != DecodeSizePolicy.MOST_FREQUENT_SIZE)
_DECODER_TYPE = checks.choice([DecoderType.DECODER_TJPEG, DecoderType.DECODER_OPENCV, DecoderType.DECODER_ROCJPEG])


def _apply_size_policy(caller: str, policy: Any, given: dict[str, Any]) -> None:
    """Applies rocAL's ``decode_size_policy`` to the decoder's arguments ``given``, in place.

    As in rocAL, only some policies heed a maximum size, and only a whole image is enlarged to it.
    """
    policy = checks.choice(DecodeSizePolicy)(caller, "decode_size_policy", policy)
    if policy == DecodeSizePolicy.MOST_FREQUENT_SIZE:
        raise ValueError(
            f"{caller}: decode_size_policy=types.MOST_FREQUENT_SIZE is not supported; leave it out, and give "
            "max_decoded_width and max_decoded_height or use fn.resize"
        )
    if policy in (DecodeSizePolicy.MAX_SIZE, DecodeSizePolicy.MAX_SIZE_ORIG):
        given.pop("max_decoded_width", None)
        given.pop("max_decoded_height", None)
    if policy == DecodeSizePolicy.USER_GIVEN_SIZE and caller == ImageDecoder.name:
        given["enlarges"] = bool(given["max_decoded_width"] or given["max_decoded_height"])


def _amend_reader(caller: str, files: NodeHandle, keywords: dict[str, Any]) -> None:
    """Hands the reader the keywords that its decoder was given."""
    assert files.id is not None  # the decoder has taken it as its input
    builder = builder_of(caller, files)
    reader = builder.declaration(files.id)
    for name, own in _OF_SOME_READERS.items():
        if not (value := keywords.pop(name, None)):
            continue
        if own not in reader.arguments():
            raise ValueError(f"{caller}: {name} is not supported by {reader.name}, got {value!r:.200}; leave it out")
        is_located = own == "file_root" and isinstance(reader, ArchiveReader)
        builder.amend_reader(caller, files, located(caller, value) if is_located else {own: value})
    builder.amend_reader(caller, files, keywords)


def _add(
    kind: type[Decoder], files: NodeHandle, keywords: dict[str, Any], *window: NodeHandle, **given: Any
) -> NodeHandle:
    """Adds a decoder of ``files`` with the arguments ``given``. ``keywords`` are for the reader, except rocAL's two."""
    _DECODER_TYPE(kind.name, "decoder_type", keywords.pop("decoder_type", DecoderType.DECODER_TJPEG))
    _apply_size_policy(kind.name, keywords.pop("decode_size_policy", DecodeSizePolicy.USER_GIVEN_SIZE_ORIG), given)
    given |= {"jpeg_xmp": True, "refuses": refused(given["page"], given.get("bands"), given.get("deep_range"))}
    if given.get("device") == "mixed":
        given["device"] = "gpu"
    builder = builder_of(kind.name, files)
    node = builder.add(kind, files, *window, **given)
    _amend_reader(kind.name, files, keywords)
    return node


def image(
    files: NodeHandle,
    *,
    output_type: ColorFormat = ColorFormat.RGB,
    adjust_orientation: bool = True,
    device: str | None = None,
    max_decoded_width: int | None = None,
    max_decoded_height: int | None = None,
    page: int | None = None,
    bands: Sequence[int] | None = None,
    deep_range: Sequence[float] | None = None,
    background: str | int | Sequence[int] | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """Decodes image files to uint8 pixels. ``docs/images.md`` lists the formats.

    A file that would lose pages, bands or nearly all of its levels is an error, unless you say what to take.

    Args:
        files: The files that a reader gives.
        output_type: The channels and their order, such as ``types.RGB`` or ``types.GRAY``.
        adjust_orientation: Whether images are turned upright, as their EXIF or XMP orientation says.
        device: A pipeline that runs on a GPU decodes baseline JPEGs there, to the same bytes, unless this is ``"cpu"``.
        max_decoded_width: A wider image is shrunk to fit. Its proportions stay.
        max_decoded_height: A higher image is shrunk to fit.
        page: Which page or frame to take from a file that has several.
        bands: One band to take for grey, or three for red, green and blue.
        deep_range: The values of black and of white in files of over 8 bits.
        background: A colour to lay transparent images on. By default alpha is dropped.

    Example::

        files, labels = fn.readers.file("photos")
        x = fn.decoders.image(files)
    """
    return _add(
        ImageDecoder,
        files,
        reader_keywords,
        output_type=output_type,
        adjust_orientation=adjust_orientation,
        device=device,
        max_decoded_width=max_decoded_width,
        max_decoded_height=max_decoded_height,
        page=page,
        bands=bands,
        deep_range=deep_range,
        background=background,
    )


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
    page: int | None = None,
    bands: Sequence[int] | None = None,
    deep_range: Sequence[float] | None = None,
    background: str | int | Sequence[int] | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """Decodes a random window of each image. Of a JPEG, only that window is decoded.

    The arguments that are not listed here are those of ``image``.

    Args:
        random_area: The range of the window's fraction of the image's area, which is drawn uniformly.
        random_aspect_ratio: The range of the window's width over its height, which is drawn log-uniformly.
        num_attempts: How many windows are drawn in search of one that fits.

    Example::

        x = fn.resize(fn.decoders.image_random_crop(files), resize_width=224, resize_height=224)
    """
    return _add(
        RandomCropDecoder,
        files,
        reader_keywords,
        random_area=random_area,
        random_aspect_ratio=random_aspect_ratio,
        num_attempts=num_attempts,
        output_type=output_type,
        adjust_orientation=adjust_orientation,
        device=device,
        max_decoded_width=max_decoded_width,
        max_decoded_height=max_decoded_height,
        page=page,
        bands=bands,
        deep_range=deep_range,
        background=background,
    )


def image_slice(
    files: NodeHandle,
    *window: NodeHandle,
    random_area: Sequence[float] = (0.08, 1.0),
    random_aspect_ratio: Sequence[float] = (0.75, 1.33333),
    num_attempts: int = 100,
    output_type: ColorFormat = ColorFormat.RGB,
    adjust_orientation: bool = True,
    device: str | None = None,
    max_decoded_width: int | None = None,
    max_decoded_height: int | None = None,
    page: int | None = None,
    bands: Sequence[int] | None = None,
    deep_range: Sequence[float] | None = None,
    background: str | int | Sequence[int] | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """Decodes the window of each image that ``fn.random_bbox_crop`` chose.

    In a pipeline without such a window it is ``image_random_crop``, and only then do ``random_area``,
    ``random_aspect_ratio`` and ``num_attempts`` count. The other keywords are those of ``image``.

    Args:
        files: The files that a reader gives.
        *window: The start and the size that ``fn.random_bbox_crop`` returned. By default they are those of its last
            call.

    Example::

        files, boxes, labels = fn.readers.coco("instances.json")
        start, size, boxes, labels = fn.random_bbox_crop(scaling=(0.3, 1), aspect_ratio=(0.5, 2))
        x = fn.decoders.image_slice(files, start, size)
    """
    chosen = list(dict.fromkeys(window or filter(None, [builder_of(SliceDecoder.name, files).last(RandomBoxCrop)])))
    drawing = {"random_area": random_area, "random_aspect_ratio": random_aspect_ratio, "num_attempts": num_attempts}
    return _add(
        SliceDecoder if chosen else RandomCropDecoder,
        files,
        reader_keywords,
        *chosen,
        **({} if chosen else drawing),
        output_type=output_type,
        adjust_orientation=adjust_orientation,
        device=device,
        max_decoded_width=max_decoded_width,
        max_decoded_height=max_decoded_height,
        page=page,
        bands=bands,
        deep_range=deep_range,
        background=background,
    )


def image_raw(
    files: NodeHandle,
    *,
    output_type: ColorFormat = ColorFormat.RGB,
    max_decoded_width: int | None = None,
    max_decoded_height: int | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """Gives the images of records that hold bare uint8 pixels, with no header and no compression.

    A TFRecord may state its sides in the features ``image/height`` and ``image/width``, or ``height`` and ``width``.
    A record whose size does not fit its sides is a bad file.

    Args:
        files: The files of a reader, usually ``"image/encoded"`` of ``fn.readers.tfrecord``.
        output_type: What the bytes are: ``types.RGB``, ``BGR``, ``GRAY`` or ``RGB_PLANAR``. They are not reordered.
        max_decoded_width: The width of every image whose record states none. A wider image shrinks to fit.
        max_decoded_height: The same for the height.
        **reader_keywords: The reader's ``path``, ``user_feature_key_map`` and shard keywords.

    Returns:
        The uint8 images.

    Example:
        records = fn.readers.tfrecord("mnist.tfrecord", {"image/encoded": "image_raw", "image/class/label": "label"})
        digits = fn.decoders.image_raw(
            records["image/encoded"], output_type=types.GRAY, max_decoded_width=28, max_decoded_height=28
        )
    """
    node = builder_of(RawDecoder.name, files).add(
        RawDecoder, files, output_type=output_type, max_decoded_width=max_decoded_width,
        max_decoded_height=max_decoded_height,
    )  # fmt: skip
    _amend_reader(RawDecoder.name, files, reader_keywords)
    return node


def mask(
    files: NodeHandle,
    *,
    dtype: Any = None,
    adjust_orientation: bool = True,
    colors: Any = None,
    page: int | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """Decodes segmentation masks: the raw indices of palette or grey images, with shape (height, width, 1).

    Operators always resample a mask by nearest neighbour.

    Args:
        files: The files that a reader gives.
        dtype: uint8, which is the default, uint16 or int16.
        adjust_orientation: Whether masks are turned upright, as their EXIF or XMP orientation says.
        colors: For colour masks, a list of (red, green, blue). A pixel's index is the place of its colour in the list.
        page: Which page to take from a file that has several.

    Example::

        mask = fn.decoders.mask(fn.readers.file("masks")[0])
    """
    return _add(
        MaskDecoder,
        files,
        reader_keywords,
        dtype=dtype,
        adjust_orientation=adjust_orientation,
        colors=colors,
        page=page,
    )


def array(
    files: NodeHandle,
    *,
    output_layout: Layout = Layout.NONE,
    key: str | None = None,
    mask: bool | None = None,
    dtype: Any = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """Decodes the arrays in TIFF, PNG, NIfTI, HDF5, ``.npy`` or ``.npz`` files from any reader.

    The keywords are those of ``fn.readers.array``. That reader is faster for large files in a folder, since it does not
    read each file whole.

    Example::

        volume = fn.decoders.array(fn.readers.file("scans", file_filters=["*.nii.gz"])[0], dtype="float32")
    """
    node = builder_of(ArrayDecoder.name, files).add(
        ArrayDecoder, files, output_layout=output_layout, key=key, mask=mask, dtype=dtype, jpeg_xmp=True,
        casts=None if dtype is None else "rounding",
    )  # fmt: skip
    _amend_reader(ArrayDecoder.name, files, reader_keywords)
    return node


def numpy(
    files: NodeHandle, *, output_layout: Layout = Layout.NONE, mask: bool | None = None, **reader_keywords: Any
) -> NodeHandle:
    """Decodes the arrays in ``.npy`` files from any reader, such as the members of a tar file.

    All must have one dtype and rank. Each file is read whole; for large files in a folder, ``fn.readers.numpy`` reads
    only the window that is used.

    Args:
        files: The files that a reader gives.
        output_layout: Where the arrays have their channels.
        mask: Whether their values are labels.

    Example::

        volume = fn.decoders.numpy(fn.readers.file("scans", file_filters=["*.npy"])[0])
    """
    node = builder_of(NumpyDecoder.name, files).add(NumpyDecoder, files, output_layout=output_layout, mask=mask)
    _amend_reader(NumpyDecoder.name, files, reader_keywords)
    return node


def video(
    files: NodeHandle,
    length: int | None = None,
    stride: int = 1,
    *,
    start: int | str = 0,
    pad: str | None = None,
    image_type: ColorFormat = ColorFormat.RGB,
    dtype: Any = "uint8",
    **reader_keywords: Any,
) -> NodeHandle:
    """Decodes one clip of each video file that any reader gives, such as the members of a tar.

    Args:
        length: The frames of a clip. By default it goes to its video's end.
        stride: The distance between the frames of a clip.
        start: The number of the first frame, ``"center"``, or ``"random"`` for another clip in each epoch.
        pad: ``"last"`` or ``"loop"`` lengthens a video that is too short, which is otherwise an error.
        image_type: ``types.RGB``, ``BGR``, ``GRAY``, or ``RGB_PLANAR`` for the layout NFCHW.
        dtype: ``"uint8"``, or ``"uint16"`` to keep the levels of a video of 10 bits or more.

    Returns:
        The clips, of shape (frames, height, width, channels).

    Example:
        files, labels = fn.readers.file("videos", file_filters=["*.mp4"])
        clips = fn.decoders.video(files, 16, 2, start="random")
    """
    name = "decoders.video"
    node = decode_clips(name, files, image_type, length=length, stride=stride, start=start, pad=pad, dtype=dtype)
    _amend_reader(name, files, reader_keywords)
    return node


def audio(
    files: NodeHandle,
    *,
    file_list_path: Any = None,
    downmix: bool = False,
    dtype: Any = DataType.FLOAT,
    quality: float = 50.0,
    sample_rate: float = 0.0,
    antialias: bool = False,
    max_decoded_samples: int | None = None,
    max_decoded_channels: int | None = None,
    **reader_keywords: Any,
) -> NodeHandle:
    """Decodes WAV, FLAC, Ogg and MP3 files to waveforms of shape (time, channels), on the scale of -1 to 1.

    If a window such as ``fn.slice`` comes next, only that part is decoded. ``fn.readers.file`` lists sound files for
    this decoder. ``docs/audio.md`` has the details.

    Args:
        files: The files of any reader.
        file_list_path: rocAL's name for the reader's ``file_list``.
        downmix: Whether to give one channel, the mean of all.
        dtype: ``types.FLOAT`` or ``FLOAT16``, or ``INT16`` for the scale of 16 bits.
        quality: Of the resampling filter, as for ``fn.resample``.
        sample_rate: The rate that all files are resampled to. With 0, a file whose rate is not the first's is an error.
        antialias: As for ``fn.resample``.
        max_decoded_samples: The length that longer files are cut to. By default nothing is cut.
        max_decoded_channels: The same for their channels.

    Example:
        files, labels = fn.readers.file("speech")
        audio = fn.decoders.audio(files, downmix=True, sample_rate=16000)
    """
    name, builder = AudioDecoder.name, builder_of(AudioDecoder.name, files)
    generic = DecoderType.DECODER_AUDIO_GENERIC
    checks.choice([generic])(name, "decoder_type", reader_keywords.pop("decoder_type", generic))
    policy = reader_keywords.pop("decode_size_policy", DecodeSizePolicy.USER_GIVEN_SIZE_ORIG)
    if _AUDIO_POLICY(name, "decode_size_policy", policy) in (DecodeSizePolicy.MAX_SIZE, DecodeSizePolicy.MAX_SIZE_ORIG):
        max_decoded_samples = max_decoded_channels = None
    node = builder.add(
        AudioDecoder, files, downmix=downmix, dtype=dtype, quality=quality, sample_rate=sample_rate or None,
        antialias=antialias, max_decoded_samples=max_decoded_samples, max_decoded_channels=max_decoded_channels,
    )  # fmt: skip
    _amend_reader(name, files, reader_keywords | {"file_list_path": file_list_path})
    if files.id is not None and isinstance(reader := builder.declaration(files.id), FileReader):
        # Remote files are better fetched whole, since the reader does that ahead of their batch.
        is_local = not (paths.prefix_of(reader.file_root) or paths.prefix_of(reader.file_list))
        builder.amend_reader(name, files, {"of_sounds": True, "gives_paths": is_local or None})
    return node
