"""The files in which ``prep`` puts an array together. Any threads or processes may write different blocks at once."""

import argparse
import errno
import functools
import io
import math
import os
from collections.abc import Hashable
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.cache.disk import entry_file, file_names
from arraykit.cache.tensors import as_tensor, in_stored_form
from arraykit.cli.inputs import blocks
from arraykit.cli.terminal import size_text
from arraykit.files.vectored import write_from
from arraykit.formats.arrays import ArrayFile
from arraykit.formats.arrays.base import Box, Origin
from arraykit.formats.arrays.plain import PlainArray
from arraykit.formats.libraries import optional_library
from arraykit.formats.npy_files import NpyFile
from arraykit.ops import sparsify
from arraykit.ops.core.samples import contiguous_strides

_CHUNK_BYTES = 1 << 20


@functools.lru_cache(256)
def _npy_header(dtype: np.dtype, shape: tuple[int, ...], fortran_order: bool) -> bytes:
    fields = {"descr": dtype.str, "fortran_order": fortran_order, "shape": shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


class NpyStore(NamedTuple):
    """A ``.npy`` file with the bytes of ``numpy.save``.

    It is written without a mapping, which would count as memory.
    """

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran_order: bool = False

    def _header(self) -> bytes:
        return _npy_header(self.dtype, self.shape, self.fortran_order)

    def create(self) -> None:
        """Make the file at its full size, so that a disk that is too small shows before the work."""
        nbytes = len(self._header()) + math.prod(self.shape) * self.dtype.itemsize
        with open(self.path, "wb") as file:
            disk = os.fstatvfs(file.fileno())
            if 0 < disk.f_blocks * disk.f_frsize < nbytes:  # some file systems give no size
                raise ValueError(
                    f"{self.dtype} of shape {self.shape} takes {size_text(nbytes)}, which is more than the whole disk "
                    "of DST; if that shape is right, use --crop or a larger disk"
                )
            if disk.f_blocks and disk.f_bfree * disk.f_frsize < nbytes:  # trying would fill the disk for everyone
                raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} for {size_text(nbytes)}")
            file.write(self._header())
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, nbytes)

    def write(self, box: Box, values: np.ndarray) -> None:
        step = -1 if self.fortran_order else 1
        shape, box, values = self.shape[::step], box[::step], values.T if self.fortran_order else values
        strides = contiguous_strides(self.dtype, shape)[1:]
        # A run is contiguous in the file: it has all of the last axes, and a range of the one before.
        split = max((axis for axis, side in enumerate(shape) if values.shape[axis] != side), default=0)
        starts = np.array([len(self._header()) + sum(each.start * s for each, s in zip(box, strides, strict=True))])
        for side, stride in zip(values.shape[:split], strides, strict=False):
            starts = np.add.outer(starts, np.arange(side) * stride).ravel()
        runs = np.ravel(values).view(np.uint8).reshape(len(starts), -1)
        with open(self.path, "r+b", buffering=0) as file:
            for start, run in zip(starts.tolist(), runs, strict=True):
                write_from(file.fileno(), [run], start, run.nbytes)

    def opened(self) -> ArrayFile:
        file = NpyFile(self.path, self.shape, self.dtype, self.fortran_order, len(self._header()))
        return PlainArray(Origin(self.path), file)

    def mapped(self) -> np.ndarray:
        order: Any = "F" if self.fortran_order else "C"
        if not math.prod(self.shape):
            return np.empty(self.shape, self.dtype)
        return np.asarray(np.memmap(self.path, self.dtype, "r", len(self._header()), self.shape, order))


def _zarr() -> Any:
    return optional_library("zarr", "zarr", "Writing Zarr")


class ZarrStore(NamedTuple):
    """A Zarr array. Each block is a whole number of its chunks, so no two writers share a chunk."""

    path: str
    shape: tuple[int, ...]
    dtype: np.dtype
    block: tuple[int, ...]
    version: int
    has_samples: bool = False
    letters: str = ""
    affine: list[list[float]] | None = None

    def _chunks(self) -> list[int]:
        """Return the chunks' shape: a block's, halved along the samples or else its longest axis until it is small."""
        chunks = [max(side, 1) for side in self.block]
        while math.prod(chunks) * self.dtype.itemsize > _CHUNK_BYTES:
            sides = enumerate(zip(chunks, self.block, self.shape, strict=True))
            if not (axes := [axis for axis, (c, block, side) in sides if c > 1 and (c % 2 == 0 or block >= side)]):
                break
            axis = 0 if self.has_samples and axes[0] == 0 else max(axes, key=chunks.__getitem__)
            chunks[axis] = -(-chunks[axis] // 2)
        return chunks

    def _folder(self) -> Any:
        return _zarr().storage.LocalStore(self.path)

    def create(self) -> None:
        names = list(self.letters.lower().replace("s", "c"))
        is_named = self.version == 3 and names and len(set(names)) == len(names) and set(names) <= set("tczyx")
        _zarr().create_array(
            self._folder(), shape=self.shape, dtype=self.dtype, chunks=tuple(self._chunks()), zarr_format=self.version,
            dimension_names=names if is_named else None, attributes={"affine": self.affine} if self.affine else None,
            overwrite=True,
        )  # fmt: skip

    def write(self, box: Box, values: np.ndarray) -> None:
        _zarr().open_array(self._folder(), mode="r+", zarr_format=self.version)[box] = values


class Storing(NamedTuple):
    """The flags that say what kind of file a result is."""

    format: str = "npy"
    """``npy``, ``zarr``, ``zarr2`` or ``sparse``."""
    fill_value: float | None = None
    threshold: float | None = None
    """This and ``fill_value`` are as for ``sparsify``."""

    @classmethod
    def of(cls, args: argparse.Namespace, implied: str | None) -> Self:
        """Check the flags. ``implied`` is the format that the name of DST asks for, if it asks for one."""
        if args.sparse and args.format:
            raise ValueError(f"--sparse is a format of its own, and cannot go with --format {args.format}; give one")
        storing = cls("sparse" if args.sparse else args.format or implied or "npy", args.fill_value, args.threshold)
        for flag, value in {"--fill-value": args.fill_value, "--threshold": args.threshold}.items():
            if value is not None and not args.sparse:
                raise ValueError(f"{flag} is for --sparse; add that, or leave it out")
        if args.threshold is not None and not (0 <= args.threshold < math.inf and math.isfinite(args.fill_value or 0)):
            raise ValueError(f"--threshold must be a distance of 0 or more from a finite fill, got {args.threshold}")
        if implied and not storing.format.startswith(implied):
            raise ValueError(f"DST {args.destination} is named as {implied}, not {storing.format}; give another name")
        if storing.zarr_version:
            _zarr()
        return storing

    @property
    def zarr_version(self) -> int | None:
        return {"zarr": 3, "zarr2": 2}.get(self.format)

    def name_of(self, key: Hashable) -> str:
        if self.format == "sparse":
            return file_names.name_of(key, entry_file.ENDING)
        return f"{key}.zarr" if self.zarr_version else f"{key}.npy"

    def stamp(self, of_steps: str) -> str:
        """The stamp of the steps, with what else a result depends on that its name does not tell."""
        if (self.fill_value, self.threshold) != (None, None):
            return f"{of_steps} {self.fill_value} {self.threshold}"
        return f"{of_steps} zarr2" if self.format == "zarr2" else of_steps

    def check(self, dtype: np.dtype) -> None:
        if dtype.kind == "V" and self.format != "sparse":
            kind = "Zarr" if self.zarr_version else ".npy"
            raise ValueError(f"its result is {dtype}, which {kind} cannot hold; add --sparse, or --dtype float32")

    def write_whole(self, path: str, key: Hashable, values: np.ndarray) -> None:
        """Write a whole result at ``path``.

        A ``ValueError`` or ``TypeError`` says why the format cannot hold the values.
        """
        self.check(values.dtype)
        if self.format == "sparse":
            packed = sparsify(as_tensor("--sparse", values), fill_value=self.fill_value, threshold=self.threshold)
            entry_file.write(path, entry_file.encode(key, in_stored_form(packed, "smallest")))
        elif self.zarr_version:
            (store := ZarrStore(path, values.shape, values.dtype, values.shape, self.zarr_version)).create()
            store.write(tuple(slice(0, side) for side in values.shape), values)
        else:
            with open(path, "xb") as file:  # the error of numpy.save for a full disk does not say so
                file.write(_npy_header(values.dtype, values.shape, False))
                file.write(np.ravel(values).view(np.uint8).data)


def copy_to_disk(array: ArrayFile, store: NpyStore) -> None:
    """Unpack an array into ``store``, in one pass from the file's start to its end."""
    store.create()
    with array:
        for box in blocks.grid_of(array).boxes():
            store.write(box, array.read(box))
