"""The field of a data set whose cells are videos."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from arraykit.data.fields import Pixels
from arraykit.data.sample import Role, SampleField
from arraykit.errors import SampleError
from arraykit.formats.arrays.decoder import spread
from arraykit.formats.npy_columns import image_layout
from arraykit.formats.video.decoder import DTYPE, PAD, START, VideoDecoder, footage_at
from arraykit.ops.core import checks
from arraykit.ops.temporal import FRAME_COUNT
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.reading.array_files import PathReader
from arraykit.sources.contracts import Index, Reader
from arraykit.types import ColorFormat, Layout

_LAYOUTS = {"FHWC": Layout.NFHWC, "FCHW": Layout.NFCHW}


def _are_all_deep(data: Index) -> bool:
    """Whether those that can be read of a few videos from across the data set have over 8 bits, and there is one."""
    is_any_deep = False
    for index in (0, *spread(len(data.listing.names))):
        with contextlib.suppress(SampleError):  # which its own batch reports
            if footage_at(data.sample(index), 0).bits <= 8:
                return False
            is_any_deep = True
    return is_any_deep


class Video(Pixels):
    """A clip from a video. A batch has it as (frames, channels, height, width), and transforms treat it as an image.

    A cell is the path or the bytes of an MP4, MOV, MKV, WebM or AVI file, the path of a folder of frames, or an array
    of the frames.

    Args:
        column: The column. For ``ak.data.folder`` it is the folder of videos.
        length: The frames of a clip. By default a sample has all frames of its video.
        stride: The distance between a clip's frames. By default it is 1.
        start: ``"random"``, ``"center"``, or the number of the first frame. By default a loader that shuffles takes a
            random clip, another in each epoch, and anything else takes the one in the centre.
        pad: What lengthens a video that is too short: ``"last"`` repeats its last frame, and ``"loop"`` starts it
            again. By default such a video is an error.
        mode: ``"RGB"``, which is the default, or ``"L"`` for grey.
        dtype: ``"uint8"`` or ``"uint16"``. By default it is uint16 only if all of a few files have over 8 bits.
        layout: For arrays, ``"FHWC"`` or ``"FCHW"``. By default the channels are the shorter of the two axes.

    Example:
        ak.data.folder(ak.data.Video("kinetics/train", length=16, stride=4))
        ak.data.table("train.csv", video=ak.data.Video("path", 16), label=ak.data.Label("action"))
    """

    role = Role.IMAGE

    def __init__(
        self, column: Any, length: int | None = None, stride: int | None = None, *, start: int | str | None = None,
        pad: str | None = None, mode: str | None = None, dtype: Any = None, layout: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(column, dtype, None, None, None)
        self.length = checks.optional(FRAME_COUNT)("Video", "length", length)
        self.stride = checks.optional(FRAME_COUNT)("Video", "stride", stride)
        self.start = checks.optional(START)("Video", "start", start)
        self.pad = PAD("Video", "pad", pad)
        self.mode = checks.one_of(None, "RGB", "L")("Video", "mode", mode)
        self.layout = checks.one_of(None, *_LAYOUTS)("Video", "layout", layout)
        if length is None and (pad or isinstance(start, str)):
            raise ValueError(f"{self!r}: give a length too, since without one a clip goes to its video's end")

    def layout_of(self, shape: tuple[int, ...]) -> Layout:
        if len(shape) != 4:
            raise ValueError(f"{self!r}: an array of frames must have 4 dimensions, got shape {shape}")
        if self.layout:
            return _LAYOUTS[self.layout]
        return Layout.NFCHW if image_layout(shape[1:], is_mask=False) == Layout.NCHW else Layout.NFHWC

    def entries(self, name: str, files: NodeHandle, earlier: Mapping[str, SampleField]) -> dict[str, SampleField]:
        return {name: self.decoded(files)}

    def decoded(self, files: NodeHandle) -> SampleField:
        self.allow_only("video files", "length", "stride", "start", "pad", "mode", "dtype")
        assert files.id is not None
        builder, start = files.builder, self.start
        reader = builder.declaration(files.id)
        assert isinstance(reader, Reader)
        if reader.gives_boxes():
            raise ValueError(
                f"{self!r}: boxes, masks of objects and keypoints cannot lie on a video; take them as Arrays"
            )
        if isinstance(reader, PathReader):
            builder.amend_reader("Video", files, {"gives_paths": True})
        if start is None and self.length:
            start = "random" if reader.global_shuffle or reader.random_shuffle else "center"
        if (dtype := checks.optional(DTYPE)("Video", "dtype", self.dtype)) is None:
            data = builder.index_of(files)
            dtype = np.uint16 if data.reaching(_are_all_deep)(data) else np.uint8
        clips = builder.add(
            VideoDecoder, files, length=self.length, stride=self.stride, start=start, pad=self.pad, dtype=dtype,
            output_type=ColorFormat.GRAY if self.mode == "L" else ColorFormat.RGB,
        )  # fmt: skip
        return SampleField(self.role, clips)
