"""The flags that say what ``prep`` does to a file, and whether a pipeline or blocks will do it."""

import argparse
import dataclasses
import hashlib
import os
from typing import Self

import numpy as np

from arraykit.cli.inputs import blocks
from arraykit.cli.inputs.channels import channel_axis
from arraykit.cli.inputs.decoding import Decoding
from arraykit.cli.inputs.opening import ReadOptions
from arraykit.cli.inputs.trees import is_npy
from arraykit.cli.stats import stats_file
from arraykit.cli.stats.stats_file import Figures
from arraykit.cli.terminal import shape_text
from arraykit.device import as_dtype
from arraykit.formats import image_files
from arraykit.formats.arrays import ArrayFile
from arraykit.kernels.pixels import MAX_CHANNELS, MAX_SIDE
from arraykit.locks import cached_property

_NAMED: dict[str, str | Figures] = {
    "zscore": "zscore",
    "minmax": "minmax",
    "imagenet": Figures((123.675, 116.28, 103.53), (58.395, 57.12, 57.375), most=255),
}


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
    """``--page``, ``--bands`` and ``--deep-range``."""
    is_misnamed: bool = False
    """As in ``ReadOptions``."""

    @classmethod
    def of(cls, args: argparse.Namespace) -> Self:
        flags = {name: getattr(args, name) for name in cls.flag_names() if name not in Decoding._fields}
        flags["crop"] = args.crop and args.crop * (2 if len(args.crop) == 1 else 1)
        flags["normalize"] = _normalization(args.normalize)
        return cls(**flags, decoding=Decoding.of(args), is_misnamed=ReadOptions.of(args).is_misnamed)

    @classmethod
    def flag_names(cls) -> list[str]:
        own = (field.name for field in dataclasses.fields(cls) if field.name not in ("decoding", "is_misnamed"))
        return [*own, *Decoding._fields]

    @cached_property
    def opening(self) -> ReadOptions:
        wants_colours = isinstance(self.normalize, Figures) and len(self.normalize.mean) == 3
        samples = bool(self.samples)
        return ReadOptions(self.key or "", samples, self.input_layout, self.decoding, wants_colours, self.is_misnamed)

    @cached_property
    def stamp(self) -> str:
        """The text by which the manifest knows a result that was made in blocks. A flag left out is not in it."""
        given = {name: getattr(self, name, None) for name in self.flag_names()}
        if isinstance(self.normalize, Figures):
            given["normalize"] = self.normalize.mean, self.normalize.std, self.normalize.shape
        flags = sorted((name, value) for name, value in given.items() if value is not None)
        return hashlib.sha256(f"blocks {flags!a}".encode()).hexdigest()

    def has_depth(self) -> bool:
        return 3 in (len(self.resize or ()), len(self.crop or ()))

    def fits_pipeline(self, array: ArrayFile) -> bool:
        """Whether a pipeline can do the steps for this array, however large it is."""
        if self.samples or self.has_depth() or getattr(self.normalize, "shape", None) is not None:
            return False
        axis = channel_axis(array.shape, self.input_layout)
        is_image = array.ndim == 2 or (array.ndim == 3 and axis is not None and array.shape[axis] <= MAX_CHANNELS)
        return is_npy(array.path) and (is_image or not (self.resize or self.crop))

    def array_for_blocks(self, path: str) -> ArrayFile | None:
        """None for a file that is made by a pipeline: a photo, or a small ``.npy``. It may raise ``SampleError``."""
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

    def result_dtype(self, source: np.dtype) -> np.dtype:
        return as_dtype(self.dtype or ("float32" if self.normalize else source))
