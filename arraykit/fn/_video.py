"""rocAL's readers of video, the decoder of clips, and the operators that choose frames."""

from collections.abc import Mapping, Sequence
from typing import Any

from arraykit.fn._crops import resize
from arraykit.fn._nodes import check_device
from arraykit.formats.video.decoder import VideoDecoder
from arraykit.ops.core import checks
from arraykit.ops.layouts import ChannelsFirst
from arraykit.ops.ranges import ToDtype
from arraykit.ops.temporal import SequenceRearrange, TemporalSubsample
from arraykit.pipeline.graph.builder import NodeHandle, builder_of, current
from arraykit.reading.videos import SequenceReader, VideoReader
from arraykit.types import ColorFormat, DecodeDevice, Interpolation, Layout, ScalingMode

_IMAGE_TYPE = checks.choice(ColorFormat)


def decode_clips(caller: str, files: NodeHandle, image_type: Any, **arguments: Any) -> NodeHandle:
    """Adds a ``VideoDecoder``, and for ``RGB_PLANAR`` the step that puts the channels of each frame first."""
    builder, is_planar = (
        builder_of(caller, files),
        _IMAGE_TYPE(caller, "image_type", image_type) == ColorFormat.RGB_PLANAR,
    )
    clips = builder.add(VideoDecoder, files, output_type=ColorFormat.RGB if is_planar else image_type, **arguments)
    return builder.add(ChannelsFirst, clips) if is_planar else clips


def video(
    sequence_length: int,
    file_list_frame_num: bool = False,
    file_root: Any = "",
    image_type: ColorFormat = ColorFormat.RGB,
    num_shards: int | None = None,
    random_shuffle: bool | None = None,
    step: int = 1,
    stride: int = 1,
    decoder_mode: DecodeDevice = DecodeDevice.SOFTWARE_DECODE,
    enable_frame_num: bool = False,
    enable_timestamps: bool = False,
    file_list: Any = "",
    stick_to_shard: bool | None = None,
    pad_last_batch: bool | None = None,
    file_list_include_preceding_frame: bool = False,
    normalized: bool = False,
    skip_vfr_check: bool = False,
    *,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> NodeHandle:
    """Reads every clip of some MP4, MOV, MKV, WebM or AVI files. Each file is read once, to count its frames.

    Args:
        sequence_length: The frames of a clip. A video that is too short for one is an error, or is skipped if asked.
        file_list_frame_num: Whether the starts and ends in a list count frames, and not seconds.
        file_root: A folder of videos, whose first level of folders gives the labels; one video; or a ``.txt`` list.
        image_type: ``types.RGB``, ``BGR``, ``GRAY``, or ``RGB_PLANAR`` for the layout NFCHW.
        step: The distance between the first frames of two clips.
        stride: The distance between the frames of a clip.
        decoder_mode: Has no effect: the CPU decodes.
        enable_frame_num: Whether a batch's ``components["frame_num"]`` has the number of each clip's first frame.
        enable_timestamps: Whether ``components["timestamps"]`` has each frame's seconds from the start of its video.
        file_list: A file whose lines are a path, a label, and perhaps a start and an end.
        file_list_include_preceding_frame: Whether frames that lie only partly between such seconds are used.
        normalized: Whether the clips are float32 from 0 to 1.
        skip_vfr_check: Has no effect: any frame rate is read exactly.
        classes: The folder of each label, as for ``file``.

    Returns:
        The clips, as uint8 of shape (frames, height, width, channels). They need no decoder.

    Example:
        clips = fn.readers.video(16, file_root="videos", step=32, stride=2, random_shuffle=True)
    """
    name = VideoReader.name
    checks.choice(DecodeDevice)(name, "decoder_mode", decoder_mode)
    checks.FLAG(name, "skip_vfr_check", skip_vfr_check)
    is_normalized, builder = checks.FLAG(name, "normalized", normalized), current(name)
    files = builder.add(
        VideoReader, sequence_length=sequence_length, step=step, stride=stride, file_root=file_root or None,
        file_list=file_list or None, file_list_frame_num=file_list_frame_num, enable_frame_num=enable_frame_num,
        file_list_include_preceding_frame=file_list_include_preceding_frame, enable_timestamps=enable_timestamps,
        num_shards=num_shards, random_shuffle=random_shuffle, stick_to_shard=stick_to_shard,
        pad_last_batch=pad_last_batch, classes=classes, storage_options=storage_options, **shard_keywords,
    )  # fmt: skip
    clips = decode_clips(name, files, image_type, length=sequence_length, stride=stride)
    return builder.add(ToDtype, clips, scale=True) if is_normalized else clips


def video_resize(
    sequence_length: int,
    resize_width: int,
    resize_height: int,
    file_list_frame_num: bool = False,
    file_root: Any = "",
    image_type: ColorFormat = ColorFormat.RGB,
    num_shards: int | None = None,
    random_shuffle: bool | None = None,
    step: int = 3,
    stride: int = 3,
    decoder_mode: DecodeDevice = DecodeDevice.SOFTWARE_DECODE,
    scaling_mode: ScalingMode = ScalingMode.SCALING_MODE_DEFAULT,
    interpolation_type: Interpolation = Interpolation.LINEAR_INTERPOLATION,
    resize_longer: int = 0,
    resize_shorter: int = 0,
    max_size: Sequence[int] = (),
    *,
    normalized: bool = False,
    **keywords: Any,
) -> tuple[NodeHandle, NodeHandle]:
    """Reads clips as ``video`` does, and resizes them as ``fn.resize`` does. ``keywords`` go to ``video``.

    Returns:
        The clips and their labels.

    Example:
        clips, labels = fn.readers.video_resize(16, 224, 224, file_root="videos")
    """
    name = "readers.video_resize"
    is_planar = _IMAGE_TYPE(name, "image_type", image_type) == ColorFormat.RGB_PLANAR
    clips = video(
        sequence_length, file_list_frame_num, file_root, ColorFormat.RGB if is_planar else image_type, num_shards,
        random_shuffle, step, stride, decoder_mode, **keywords,
    )  # fmt: skip
    clips = resize(
        clips, resize_width=resize_width, resize_height=resize_height, resize_longer=resize_longer,
        resize_shorter=resize_shorter, max_size=max_size, scaling_mode=scaling_mode,
        interpolation_type=interpolation_type, output_layout=Layout.NFCHW if is_planar else Layout.NFHWC,
    )  # fmt: skip
    if checks.FLAG(name, "normalized", normalized):
        clips = clips.builder.add(ToDtype, clips, scale=True)
    return clips, NodeHandle(clips.builder, None)


def sequence_reader(
    file_root: Any,
    sequence_length: int,
    image_type: ColorFormat = ColorFormat.RGB,
    num_shards: int | None = None,
    random_shuffle: bool | None = None,
    step: int = 3,
    stride: int = 1,
    stick_to_shard: bool | None = None,
    pad_last_batch: bool | None = None,
    *,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> NodeHandle:
    """Reads every clip of the folders of frames under ``file_root``, in which ``2.jpg`` comes before ``10.jpg``.

    The arguments and the result are those of ``video``.

    Example:
        clips = fn.readers.sequence_reader("frames", 8, step=8)
    """
    files = current(SequenceReader.name).add(
        SequenceReader, file_root=file_root, sequence_length=sequence_length, step=step, stride=stride,
        num_shards=num_shards, random_shuffle=random_shuffle, stick_to_shard=stick_to_shard,
        pad_last_batch=pad_last_batch, classes=classes, storage_options=storage_options, **shard_keywords,
    )  # fmt: skip
    return decode_clips(SequenceReader.name, files, image_type, length=sequence_length, stride=stride)


def sequence_rearrange(x: NodeHandle, new_order: Sequence[int], *, device: str | None = None) -> NodeHandle:
    """Gives the frames of each clip whose numbers are in ``new_order``. It may repeat some and leave others out.

    Args:
        new_order: For each frame of the result, its number in the input.

    Returns:
        Clips of ``len(new_order)`` frames.

    Example:
        backwards = fn.sequence_rearrange(clips, new_order=[3, 2, 1, 0])
    """
    check_device(SequenceRearrange.name, device)
    return builder_of(SequenceRearrange.name, x).add(SequenceRearrange, x, new_order=new_order)


def temporal_subsample(x: NodeHandle, num_samples: int) -> NodeHandle:
    """Gives ``num_samples`` frames of each clip at even distances, from its first to its last.

    Straight after ``fn.decoders.video``, only those frames are decoded.

    Args:
        num_samples: The frames of the result. A shorter clip has some of its own repeated.

    Returns:
        Clips of ``num_samples`` frames.

    Example:
        clips = fn.temporal_subsample(fn.decoders.video(files), 8)
    """
    builder = builder_of(TemporalSubsample.name, x)
    TemporalSubsample(num_samples=num_samples)  # so that its own name is in any error
    if x.id is not None and isinstance(step := builder.declaration(x.id), VideoDecoder) and not step.num_samples:
        return builder.add(VideoDecoder, *builder.inputs(x.id), **vars(step) | {"num_samples": num_samples})
    return builder.add(TemporalSubsample, x, num_samples=num_samples)
