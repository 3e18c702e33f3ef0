"""Which files are arrays and which are photos, and what the axes of an array mean."""

import argparse
import contextlib
import itertools
import math
import os
from typing import NamedTuple, Self

from arraykit.cli.inputs import blocks, trees
from arraykit.cli.inputs.channels import channel_axis
from arraykit.cli.inputs.decoding import Decoding
from arraykit.cli.inputs.trees import InputFile, Tree
from arraykit.errors import SampleError
from arraykit.formats import png
from arraykit.formats.arrays import ArrayFile, open_array
from arraykit.formats.arrays.finding import NUMPY_ENDINGS, TIFF_ENDINGS, VOLUME_ENDINGS
from arraykit.formats.arrays.tiff import TiffArray
from arraykit.formats.image_files import is_image

ARRAYS = NUMPY_ENDINGS + VOLUME_ENDINGS
"""The endings of files that are always arrays."""
MAYBE_ARRAYS = (*ARRAYS, *TIFF_ENDINGS, ".png")
WITH_MEMBERS = (".npz", *TIFF_ENDINGS, *(each for each in VOLUME_ENDINGS if not each.startswith(".nii")))

_PNG_DEPTH_AT = 24
_PNG_PROBES = 1000


def _is_deep_png(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:  # decoding it will say what is wrong
        start = file.read(_PNG_DEPTH_AT + 1)
        return start.startswith(png.SIGNATURE) and start[_PNG_DEPTH_AT:] == bytes([16])
    return False


class Roles(NamedTuple):
    """What the axes of an array are. With ``--samples``, axis 0 is none of these."""

    channel: int | None
    others: tuple[int, ...]
    letters: str
    """The file's name for each of its axes, unless it has none or ``--input-layout`` overrules them."""


class ReadOptions(NamedTuple):
    """The flags that say how a file is read, for ``prep`` and ``stats`` alike."""

    key: str = ""
    samples: bool = False
    input_layout: str | None = None
    decoding: Decoding = Decoding()
    wants_colours: bool = False
    """Whether the steps are for RGB, so that a grey TIFF of 8 bits is a photo too."""
    is_misnamed: bool = False
    """Whether SRC is one file or Zarr folder whose name does not say what it is. It is then taken for an array."""

    @classmethod
    def of(cls, args: argparse.Namespace) -> Self:
        source = os.path.normpath(args.source)
        is_misnamed = trees.is_one_file(source) and not (source.lower().endswith(ARRAYS) or is_image(source))
        return cls(args.key or "", bool(args.samples), args.input_layout, Decoding.of(args), False, is_misnamed)

    def candidates(self, inputs: list[InputFile]) -> list[InputFile]:
        """Return the inputs that may be arrays, by their names alone."""
        return [file for file in inputs if self.is_misnamed or file.path.lower().endswith(MAYBE_ARRAYS)]

    def _may_be_array(self, path: str) -> bool:
        name = path.lower()
        if self.is_misnamed or name.endswith(ARRAYS):
            return True
        return not self.decoding.flags() and (
            name.endswith(TIFF_ENDINGS) or (name[-4:] == ".png" and _is_deep_png(path))
        )

    def finds_arrays(self, tree: Tree) -> bool:
        """Whether the tree may have arrays. Of many PNGs, only an evenly spaced sample is checked for 16 bits."""
        pngs = [name for name in tree.names if name[-4:].lower() == ".png"]
        others = (name for name in tree.names if self.is_misnamed or name.lower().endswith(ARRAYS + TIFF_ENDINGS))
        names = itertools.chain(others, pngs[:: len(pngs) // _PNG_PROBES + 1])
        return any(self._may_be_array(os.path.join(tree.root, name)) for name in names)

    def check(self, tree: Tree) -> None:
        """Refuses a flag that would apply to no file."""
        if (flags := self.decoding.flags()) and (
            self.is_misnamed or all(n.lower().endswith(ARRAYS) for n in tree.names)
        ):
            raise ValueError(f"{flags[0]} is for images, and SRC has only arrays; leave it out")
        for flag, value in {"--input-layout": self.input_layout, "--samples": self.samples, "--key": self.key}.items():
            if value and not self.finds_arrays(tree):
                why = f", as {flags[0]} makes 8-bit RGB of each" if flags else ""
                raise ValueError(f"{flag} is for arrays, and SRC has only images{why}; leave it out")
        if self.key and not (self.is_misnamed or any(name.lower().endswith(WITH_MEMBERS) for name in tree.names)):
            raise ValueError(
                "--key names an array in .npz, HDF5, Zarr or TIFF, and SRC has none of these; leave it out"
            )

    def array_at(self, path: str) -> ArrayFile | None:
        """The array in a file, or None for a photo, which is decoded to 8-bit RGB. It may raise ``SampleError``."""
        name = path.lower()
        if not self._may_be_array(path):
            return None
        array = open_array(path, self.key if self.is_misnamed or name.endswith(WITH_MEMBERS) else "")
        if name.endswith(TIFF_ENDINGS) and self._is_photo(array):
            return None
        if self.samples and not array.ndim:
            raise SampleError(path, "it is a single number, with no axis for --samples; leave that out")
        return array

    def _is_photo(self, array: ArrayFile) -> bool:
        if array.dtype.name not in ("uint8", "bool") or array.axes not in ("YX", "YXS") or self.key or self.samples:
            return False
        if isinstance(array, TiffArray) and not (array.holds_levels and array.is_upright):
            return True
        bands = math.prod(array.shape[2:])
        if bands == 3:
            return array.nbytes <= blocks.WHOLE_BYTES and not self.input_layout
        return self.wants_colours and bands in (1, 4)

    def roles(self, array: ArrayFile) -> Roles:
        first, letters = int(self.samples), "" if self.input_layout else array.axes
        if letters:
            channel = max((axis for axis in range(first, array.ndim) if letters[axis] in "CS"), default=None)
        elif (channel := channel_axis(array.shape[first:], self.input_layout)) is not None:
            channel += first
        return Roles(channel, tuple(axis for axis in range(first, array.ndim) if axis != channel), letters)
