"""The steps that ``prep``'s flags ask for, as a pipeline."""

import argparse
import dataclasses
import functools
import hashlib
import os
from typing import Any, Self

import numpy as np

from arraykit import fn
from arraykit.cli import blocks, stats_file
from arraykit.cli.channels import channel_axis
from arraykit.cli.decoding import Decoding
from arraykit.cli.opening import Opening
from arraykit.cli.stats_file import Figures
from arraykit.cli.terminal import shape_text
from arraykit.cli.trees import is_array
from arraykit.device import as_dtype
from arraykit.formats import image_files
from arraykit.formats.arrays import ArrayFile
from arraykit.formats.npy_files import NpyFile
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE, PIXEL_DTYPES
from arraykit.pipeline import Pipeline
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.types import Interpolation, LastBatchPolicy, Layout

_NAMED: dict[str, str | Figures] = {
    "zscore": "zscore",
    "minmax": "minmax",
    "imagenet": Figures((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), most=255),
}
_INTERPOLATIONS = {
    "nearest": Interpolation.NEAREST_NEIGHBOR_INTERPOLATION,
    "linear": Interpolation.LINEAR_INTERPOLATION,
    "cubic": Interpolation.CUBIC_INTERPOLATION,
    "lanczos": Interpolation.LANCZOS_INTERPOLATION,
}
_BATCH_SIZE = 32
_OF_RGB = None, (1, 1, 3)  # shapes of figures
_AS_MEASURED = "dtype"  # figures from a file are on the data's own scale, however small they are


def _normalization(text: str | None) -> str | Figures | None:
    if text is None or text.lower() in _NAMED:
        return text and _NAMED[text.lower()]
    if not os.path.exists(text):
        raise ValueError(
            f"--normalize must be {', '.join(_NAMED)} or a file of 'arraykit stats' that exists, got {text}"
        )
    return stats_file.read(text)


@dataclasses.dataclass(frozen=True)
class PrepFlags:
    """The flags that say what ``prep`` does to a file, each in the field of its name. None is a flag not given."""

    resize: tuple[int, ...] | None = None
    crop: tuple[int, ...] | None = None
    normalize: str | Figures | None = None
    dtype: str | None = None
    layout: str | None = None
    input_layout: str | None = None
    interpolation: str | None = None
    labels: bool | None = None
    key: str | None = None
    samples: bool | None = None
    decoding: Decoding = dataclasses.field(default_factory=Decoding)
    """Three more flags."""
    is_misnamed: bool = False
    """As in ``Opening``."""

    @classmethod
    def of(cls, given: argparse.Namespace) -> Self:
        flags = {name: getattr(given, name) for name in cls.flag_names() if name not in Decoding._fields}
        flags["crop"] = given.crop and given.crop * (2 if len(given.crop) == 1 else 1)
        flags["normalize"] = _normalization(given.normalize)
        return cls(**flags, decoding=Decoding.of(given), is_misnamed=Opening.of(given).is_misnamed)

    @classmethod
    def flag_names(cls) -> list[str]:
        own = (field.name for field in dataclasses.fields(cls) if field.name not in ("decoding", "is_misnamed"))
        return [*own, *Decoding._fields]

    @functools.cached_property
    def opening(self) -> Opening:
        wants_colours = isinstance(self.normalize, Figures) and len(self.normalize.mean) == 3
        samples = bool(self.samples)
        return Opening(self.key or "", samples, self.input_layout, self.decoding, wants_colours, self.is_misnamed)

    @functools.cached_property
    def stamp(self) -> str:
        """The text by which the ledger knows a result that was made in blocks. A flag left out is not in it."""
        given = {name: getattr(self, name, None) for name in self.flag_names()}
        if isinstance(self.normalize, Figures):
            given["normalize"] = self.normalize.mean, self.normalize.std, self.normalize.shape
        flags = sorted((name, value) for name, value in given.items() if value is not None)
        return hashlib.sha256(f"blocks {flags!a}".encode()).hexdigest()

    def _has_depth(self) -> bool:
        return 3 in (len(self.resize or ()), len(self.crop or ()))

    def fits_pipeline(self, array: ArrayFile) -> bool:
        """Whether ``pipeline`` can do the steps for this array, however large it is."""
        if self.samples or self._has_depth() or getattr(self.normalize, "shape", None) is not None:
            return False
        axis = channel_axis(array.shape, self.input_layout)
        is_image = array.ndim == 2 or (array.ndim == 3 and axis is not None and array.shape[axis] <= MAX_CHANNELS)
        return is_array(array.path) and (is_image or not (self.resize or self.crop))

    def array_for_blocks(self, path: str) -> ArrayFile | None:
        """None for a file that is made by ``pipeline``: a photo, or a small ``.npy``. It may raise ``SampleError``."""
        array = self.opening.array_at(path)
        return None if array and array.nbytes <= blocks.WHOLE_BYTES and self.fits_pipeline(array) else array

    def __post_init__(self) -> None:
        for flag, sides in (("--resize", self.resize), ("--crop", self.crop)):
            if sides and (max(sides) > MAX_SIDE or sides[-2:][0] * sides[-1] > image_files.MAX_PIXELS):
                raise ValueError(
                    f"{flag} may give {image_files.MAX_PIXELS:,} pixels, and {MAX_SIDE:,} a side, "
                    f"got {shape_text(sides)}"
                )
        if self.resize and self.crop and max(len(self.resize), 2) == len(self.crop):
            bounded = self.crop if len(self.resize) > 1 else (min(self.crop),)
            if any(side > most for side, most in zip(bounded, self.resize, strict=True)):
                raise ValueError(
                    f"--crop {shape_text(self.crop)} does not fit in --resize {shape_text(self.resize)}; "
                    "crop less, or resize to more"
                )
        if self.interpolation and not self.resize:
            raise ValueError("--interpolation is for --resize; add that, or leave it out")
        changes = [
            *self.decoding._replace(page=None).flags(),
            *["--normalize"] * bool(self.normalize),
            *[f"--interpolation {self.interpolation}"] * (self.interpolation not in (None, "nearest")),
        ]
        if self.labels and changes:
            raise ValueError(f"--mask keeps values as they are, which {changes[0]} would change; give only one")
        if self.normalize and self.dtype and "float" not in self.dtype:
            raise ValueError(f"--normalize gives fractions, which --dtype {self.dtype} would lose; use a float dtype")

    def pipeline(self, root: str, array: NpyFile | None) -> Pipeline:
        """For arrays like this one, or for images. A ``ValueError`` says why the steps do not suit them."""
        reader: dict[str, Any] = {"file_root": root, "last_batch_policy": LastBatchPolicy.LAST_BATCH_PARTIAL}
        with Pipeline(batch_size=_BATCH_SIZE) as pipe:
            pipe.set_outputs(self._of_images(reader) if array is None else self._of_arrays(reader, array))
        return pipe

    def result_dtype(self, source: np.dtype) -> np.dtype:
        return as_dtype(self.dtype or ("float32" if self.normalize else source))

    def _reshaped(self, x: NodeHandle, layout: Layout = Layout.NHWC) -> NodeHandle:
        if self.resize:
            names = ["resize_shorter"] if len(self.resize) == 1 else ["resize_height", "resize_width"]
            sides: dict[str, Any] = dict(zip(names, self.resize, strict=True))
            method = _INTERPOLATIONS["nearest" if self.labels else self.interpolation or "linear"]
            x = fn.resize(x, **sides, interpolation_type=method, output_layout=Layout.NHWC if self.crop else layout)
        return fn.center_crop(x, crop=self.crop, output_layout=layout) if self.crop else x

    def _figures(self, channels: int, hint: str = "") -> Figures | None:
        if not isinstance(self.normalize, Figures):
            return None
        if len(self.normalize.mean) not in (1, channels):
            raise ValueError(f"--normalize has figures for {len(self.normalize.mean)} channels, not {channels}{hint}")
        return self.normalize

    def _finished(self, x: NodeHandle, dtype: np.dtype, casts: bool) -> NodeHandle:
        """Normalized by the sample's own values if that was asked for, and as ``dtype``."""
        if self.normalize == "zscore":
            return fn.normalize(x, output_datatype=dtype)
        if self.normalize == "minmax":
            return fn.min_max_normalize(x, output_datatype=dtype)
        return fn.cast(x, dtype=dtype) if casts else x

    def _of_images(self, reader: dict[str, Any]) -> NodeHandle:
        files, held = fn.readers.file(**reader)[0], np.dtype(np.uint8)
        if self.samples or self._has_depth():
            asked = "--samples" if self.samples else "a size of three sides"
            raise ValueError(f"{asked} is for arrays, and not for images of 8-bit RGB; run those apart")
        if isinstance(figures := self.normalize, Figures) and len(figures.mean) > 1 and figures.shape not in _OF_RGB:
            raise ValueError(f"--normalize has figures of shape {figures.shape}, and images need one for each channel")
        if self.labels:
            return self._of_masks(files)
        x = self._reshaped(fn.decoders.image(files, **self.decoding._asdict()))
        dtype, figures = self.result_dtype(held), self._figures(3, " as images have")
        if not isinstance(self.normalize, str) and dtype in PIXEL_DTYPES:
            held = dtype
        if figures or held != np.uint8 or self.layout == "CHW":  # it fuses with the steps before
            mean, std, *_ = figures or Figures((0.0,), (1.0,))
            layout = Layout.NCHW if self.layout == "CHW" else Layout.NHWC
            x = fn.crop_mirror_normalize(
                x, mean=mean, std=std, white=_AS_MEASURED, output_layout=layout, output_dtype=held
            )
        return self._finished(x, dtype, dtype != held)

    def _of_masks(self, files: NodeHandle) -> NodeHandle:
        dtype = self.result_dtype(np.dtype(np.uint8))
        if dtype == np.int8:
            raise ValueError("--mask of images needs --dtype uint8, or one of at least 16 bits, got int8")
        held = dtype if dtype in (np.uint8, np.int16) else np.dtype(np.uint16)
        x = self._reshaped(fn.decoders.mask(files, dtype=held, page=self.decoding.page))
        return self._finished(fn.transpose(x, perm=[2, 0, 1]) if self.layout == "CHW" else x, dtype, dtype != held)

    def _of_arrays(self, reader: dict[str, Any], array: NpyFile) -> NodeHandle:
        shape, held, dtype = array.shape, array.dtype, self.result_dtype(array.dtype)
        rank, axis = len(shape), channel_axis(shape, self.input_layout)
        channels, wanted = 1 if axis is None else shape[axis], 0 if self.layout == "CHW" else rank - 1
        hint = "; say where its channels are with --input-layout" if rank > 2 and axis is None else ""
        x = fn.readers.numpy(**reader, output_layout=Layout.NCHW if (rank, axis) == (3, 0) else Layout.NONE)
        if self.resize or self.crop:
            if held.kind == "c":
                raise ValueError(f"--resize and --crop take real numbers, but its dtype is {held}")
            if self._has_depth() or not (rank == 2 or (rank == 3 and axis is not None and channels <= MAX_CHANNELS)):
                raise ValueError(f"a pipeline resizes and crops images, but its shape is {shape}{hint}")
            if held not in PIXEL_DTYPES:
                x = fn.cast(x, dtype=(held := np.dtype(np.uint8 if held.kind == "b" else np.float64)))
            axis = None if axis is None else wanted
            x = self._reshaped(x, Layout.NCHW if axis == 0 else Layout.NHWC)
        if self.layout == "CHW" and hint:
            raise ValueError(f"--layout CHW cannot tell which axis of shape {shape} to put first{hint}")
        if axis is not None and axis != wanted:
            order = [each for each in range(rank) if each != axis]
            order.insert(wanted, axis)
            x, axis = fn.transpose(x, perm=order), wanted
        if figures := self._figures(channels, f" as its shape {shape} has{hint}"):
            axes = [each for each in range(rank) if each != axis]
            return fn.normalize(
                x, axes=axes, mean=figures.mean, stddev=figures.std, white=_AS_MEASURED, output_datatype=dtype
            )
        # A saved pipeline keeps --dtype even where it changes nothing, as it may meet other arrays.
        return self._finished(x, dtype, dtype != held or self.dtype is not None)
