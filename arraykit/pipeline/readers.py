"""Readers: what the samples of a data set are."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.kernels.cpu.files import read_small
from arraykit.ops import checks
from arraykit.ops.declaration import Spec, argument, declare
from arraykit.ops.samples import Buffer, Placement, Windows
from arraykit.pipeline import image_files, listing, npy_files
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.npy_files import NpyFile
from arraykit.pipeline.sources import DataSet, Identity, Loader, Reader, Source
from arraykit.types import Layout

_RANKS = {Layout.NHWC: (2, 3), Layout.NCHW: (2, 3), Layout.NHW: (2,), Layout.NFT: (2,), Layout.NTF: (2,)}


def _absolute(path: str) -> str:
    return os.path.join(os.getcwd(), os.path.expanduser(path))


@declare("readers.file")
class FileReader(Reader):
    file_root: str = argument(checks.PATH, "")
    file_list: str = argument(checks.PATH, "")
    file_filters: tuple[str, ...] = argument(checks.many(checks.TEXT), ())

    def open(self) -> DataSet:
        if not self.file_root and not self.file_list:
            raise ValueError(f"{self.name}: give file_root, file_list or both")
        root = _absolute(self.file_root or os.path.dirname(self.file_list))
        listing.require_folder(self.name, root)
        wanted = listing.matcher(self.file_filters) if self.file_filters else image_files.is_image
        if not self.file_list:
            found = listing.scan_folder(root, wanted)
        else:
            found = listing.read_list(self.name, _absolute(self.file_list), root)
            if self.file_filters:
                kept = [index for index, name in enumerate(found.names) if wanted(name)]
                found = found._replace(names=[found.names[index] for index in kept], labels=found.labels[kept])
        if not found.names:
            kinds = (
                f"files that match {list(self.file_filters)}"
                if self.file_filters
                else "JPEG, PNG, WebP, TIFF, BMP or PNM images"
            )
            raise ValueError(f"{self.name}: {self.file_list or root} has no {kinds}; check the path")
        folder = os.path.join(root, "")

        def open_samples(indices: list[int]) -> list[Callable[[], Any]]:
            paths = [_join(folder, found.names[index]) for index in indices]
            pairs = itertools.zip_longest(paths, read_small(paths))
            return [functools.partial(image_files.open_image, path, data) for path, data in pairs]

        return DataSet(found, open_samples, _identifier(folder, found.names))


def _join(folder: str, name: str) -> str:
    return name if name.startswith("/") else folder + name


def _identifier(folder: str, names: list[str]) -> Callable[[int], Identity]:
    return lambda index: listing.identity(_join(folder, names[index]))


@declare("readers.numpy")
class NumpyReader(Reader, Source):
    narrows = False

    file_root: str = argument(checks.PATH, "")
    files: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    output_layout: Layout = argument(checks.choice(Layout), Layout.NONE)

    def open(self) -> DataSet:
        if not self.file_root and not self.files:
            raise ValueError(f"{self.name}: give file_root, files or both")
        root = os.path.join(_absolute(self.file_root), "")
        listing.require_folder(self.name, _absolute(self.file_root))
        if self.files:
            found = listing.Listing(root, list(self.files), np.zeros(len(self.files), np.int64), ())
        else:
            found = listing.scan_folder(root, listing.matcher(["*.npy"]))
        if not found.names:
            raise ValueError(f"{self.name}: {root} has no .npy files; check the path")
        first = _first_readable([_join(root, name) for name in found.names[:100]])
        if self.output_layout != Layout.NONE and len(first.shape) not in _RANKS.get(self.output_layout, (4,)):
            raise ValueError(
                f"{self.name}: output_layout {self.output_layout.name} does not fit shape {first.shape} of {first.path}"
            )

        def open_sample(index: int) -> NpyFile:
            file = npy_files.open_npy(_join(root, found.names[index]))
            if (file.dtype, len(file.shape)) != (first.dtype, len(first.shape)):
                raise SampleError(
                    file.path,
                    f"it is {file.dtype} of shape {file.shape}, but all must have the dtype and rank of {first.path}, "
                    f"which is {first.dtype} of shape {first.shape}",
                )
            return file

        spec = Spec(first.dtype, self.output_layout, first.shape)
        return DataSet(
            found,
            lambda indices: [functools.partial(open_sample, index) for index in indices],
            _identifier(root, found.names),
            spec,
        )

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> Loader:
        return lambda files, keys: _NpyLoading(files)


def _first_readable(paths: list[str]) -> NpyFile:
    """A bad file is reported at its own batch, unless there are only bad ones."""
    for path in paths:
        with contextlib.suppress(SampleError):
            return npy_files.open_npy(path)
    return npy_files.open_npy(paths[0])


class _NpyLoading:
    sizes: np.ndarray | None = None

    def __init__(self, files: Sequence[NpyFile]) -> None:
        self._files = files
        self.encoded_bytes: Sequence[int] = [0] * len(files)
        self.shapes = np.array([file.shape for file in files], np.int64)

    def narrow(self, windows: Windows) -> None:
        raise NotImplementedError

    def load(self, placement: Placement, buffer: Buffer, start: int, stop: int) -> dict[int, SampleError]:
        errors = {}
        for slot, out in enumerate(placement.samples(buffer, start, stop), start):
            try:
                npy_files.read_into(self._files[slot], out)
            except SampleError as error:
                errors[slot] = error
        return errors
