"""The steps that ``prep``'s flags ask for, as a pipeline for photos or small ``.npy`` files."""

from typing import Any

import numpy as np

from arraykit import fn
from arraykit.cli.inputs.channels import channel_axis
from arraykit.cli.prep.flags import PrepFlags
from arraykit.cli.stats.stats_file import Figures
from arraykit.formats.npy_files import NpyFile
from arraykit.kernels.pixels import MAX_CHANNELS, PIXEL_DTYPES
from arraykit.pipeline import Pipeline
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import Interpolation, LastBatchPolicy, Layout

_INTERPOLATIONS = {
    "nearest": Interpolation.NEAREST_NEIGHBOR_INTERPOLATION,
    "linear": Interpolation.LINEAR_INTERPOLATION,
    "cubic": Interpolation.CUBIC_INTERPOLATION,
    "lanczos": Interpolation.LANCZOS_INTERPOLATION,
}
_BATCH_SIZE = 32
_OF_RGB = None, (1, 1, 3)  # shapes of figures
_AS_MEASURED = "dtype"  # figures from a file are on the data's own scale, however small they are


def _reshaped(flags: PrepFlags, x: NodeHandle, layout: Layout = Layout.NHWC) -> NodeHandle:
    if flags.resize:
        names = ["resize_shorter"] if len(flags.resize) == 1 else ["resize_height", "resize_width"]
        sides: dict[str, Any] = dict(zip(names, flags.resize, strict=True))
        method = _INTERPOLATIONS["nearest" if flags.labels else flags.interpolation or "linear"]
        x = fn.resize(x, **sides, interpolation_type=method, output_layout=Layout.NHWC if flags.crop else layout)
    return fn.center_crop(x, crop=flags.crop, output_layout=layout) if flags.crop else x


def _figures(flags: PrepFlags, channels: int, hint: str = "") -> Figures | None:
    if not isinstance(flags.normalize, Figures):
        return None
    if len(flags.normalize.mean) not in (1, channels):
        raise ValueError(f"--normalize has figures for {len(flags.normalize.mean)} channels, not {channels}{hint}")
    return flags.normalize


def _finished(flags: PrepFlags, x: NodeHandle, dtype: np.dtype, casts: bool) -> NodeHandle:
    """Add the last step: normalizing by the sample's own values if asked, or else any cast to ``dtype``."""
    if flags.normalize == "zscore":
        return fn.normalize(x, output_datatype=dtype)
    if flags.normalize == "minmax":
        return fn.min_max_normalize(x, output_datatype=dtype)
    return fn.cast(x, dtype=dtype) if casts else x


def _of_images(flags: PrepFlags, reader: dict[str, Any]) -> NodeHandle:
    files, held = fn.readers.file(**reader)[0], np.dtype(np.uint8)
    if flags.samples or flags.has_depth():
        asked = "--samples" if flags.samples else "a size of three sides"
        raise ValueError(f"{asked} is for arrays, and not for images of 8-bit RGB; run those apart")
    if isinstance(figures := flags.normalize, Figures) and len(figures.mean) > 1 and figures.shape not in _OF_RGB:
        raise ValueError(f"--normalize has figures of shape {figures.shape}, and images need one for each channel")
    if flags.labels:
        return _of_masks(flags, files)
    x = _reshaped(flags, fn.decoders.image(files, **flags.decoding._asdict()))
    dtype, figures = flags.result_dtype(held), _figures(flags, 3, " as images have")
    if not isinstance(flags.normalize, str) and dtype in PIXEL_DTYPES:
        held = dtype
    if figures or held != np.uint8 or flags.layout == "CHW":  # it fuses with the steps before
        mean, std, *_ = figures or Figures((0.0,), (1.0,))
        layout = Layout.NCHW if flags.layout == "CHW" else Layout.NHWC
        x = fn.crop_mirror_normalize(x, mean=mean, std=std, white=_AS_MEASURED, output_layout=layout, output_dtype=held)
    return _finished(flags, x, dtype, dtype != held)


def _of_masks(flags: PrepFlags, files: NodeHandle) -> NodeHandle:
    dtype = flags.result_dtype(np.dtype(np.uint8))
    if dtype == np.int8:
        raise ValueError("--mask of images needs --dtype uint8, or one of at least 16 bits, got int8")
    held = dtype if dtype in (np.uint8, np.int16) else np.dtype(np.uint16)
    x = _reshaped(flags, fn.decoders.mask(files, dtype=held, page=flags.decoding.page))
    return _finished(flags, fn.transpose(x, perm=[2, 0, 1]) if flags.layout == "CHW" else x, dtype, dtype != held)


def _of_arrays(flags: PrepFlags, reader: dict[str, Any], array: NpyFile) -> NodeHandle:
    shape, held, dtype = array.shape, array.dtype, flags.result_dtype(array.dtype)
    rank, axis = len(shape), channel_axis(shape, flags.input_layout)
    channels, wanted = 1 if axis is None else shape[axis], 0 if flags.layout == "CHW" else rank - 1
    hint = "; say where its channels are with --input-layout" if rank > 2 and axis is None else ""
    x = fn.readers.numpy(**reader, output_layout=Layout.NCHW if (rank, axis) == (3, 0) else Layout.NONE)
    if flags.resize or flags.crop:
        if held.kind == "c":
            raise ValueError(f"--resize and --crop take real numbers, but its dtype is {held}")
        if flags.has_depth() or not (rank == 2 or (rank == 3 and axis is not None and channels <= MAX_CHANNELS)):
            raise ValueError(f"a pipeline resizes and crops images, but its shape is {shape}{hint}")
        if held not in PIXEL_DTYPES:
            x = fn.cast(x, dtype=(held := np.dtype(np.uint8 if held.kind == "b" else np.float64)))
        axis = None if axis is None else wanted
        x = _reshaped(flags, x, Layout.NCHW if axis == 0 else Layout.NHWC)
    if flags.layout == "CHW" and hint:
        raise ValueError(f"--layout CHW cannot tell which axis of shape {shape} to put first{hint}")
    if axis is not None and axis != wanted:
        order = [each for each in range(rank) if each != axis]
        order.insert(wanted, axis)
        x, axis = fn.transpose(x, perm=order), wanted
    if figures := _figures(flags, channels, f" as its shape {shape} has{hint}"):
        axes = [each for each in range(rank) if each != axis]
        return fn.normalize(
            x, axes=axes, mean=figures.mean, stddev=figures.std, white=_AS_MEASURED, output_datatype=dtype
        )
    # A saved pipeline keeps --dtype even where it changes nothing, as it may meet other arrays.
    return _finished(flags, x, dtype, dtype != held or flags.dtype is not None)


def pipeline_for(flags: PrepFlags, root: str, array: NpyFile | None) -> Pipeline:
    """Build the pipeline for arrays like ``array``, or with None for images.

    A ``ValueError`` says why there is none.
    """
    reader: dict[str, Any] = {"file_root": root, "last_batch_policy": LastBatchPolicy.LAST_BATCH_PARTIAL}
    with Pipeline(batch_size=_BATCH_SIZE) as pipe:
        pipe.set_outputs(_of_images(flags, reader) if array is None else _of_arrays(flags, reader, array))
    return pipe
