"""Telling the format of an array's file, and opening it."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arraykit.cache.disk import entry_file
from arraykit.errors import SampleError
from arraykit.files import paths
from arraykit.formats import deep_images, image_files, signatures
from arraykit.formats.arrays import hdf5, nifti, plain, tiff, zarr
from arraykit.formats.arrays.base import ArrayFile, LoadedArray, Origin, reading, refuse_key


class Format(NamedTuple):
    """How to open one format: ``open(origin, key)`` gives an array, and ``members(origin)`` lists the keys."""

    open: Callable[[Origin, str], ArrayFile]
    members: Callable[[Origin], list[str]] = lambda origin: []


def open_picture(origin: Origin, key: str = "", page: int | None = None, in_colours: bool = False) -> ArrayFile:
    """Decodes an image file whole and upright: all its pages, or only ``page``. See ``deep_images.values_of``."""
    refuse_key(origin.path, key, "an image")
    file = image_files.from_bytes(origin.path, origin.read())
    values = deep_images.values_of(file, page, in_colours)
    axes = "IYXS"[-values.ndim :]
    return (
        LoadedArray(origin, values[..., 0], axes[:-1]) if values.shape[-1] == 1 else LoadedArray(origin, values, axes)
    )


NPY = Format(plain.open_npy)
NPZ = Format(plain.open_npz, plain.npz_members)
TIFF = Format(tiff.open_tiff, tiff.tiff_members)
PICTURE = Format(open_picture)
NIFTI = Format(nifti.open_nifti)
HDF5 = Format(hdf5.Hdf5Array, hdf5.hdf5_members)
ZARR = Format(zarr.ZarrArray, zarr.zarr_members)

_NUMPYS = {".npy": NPY, ".npz": NPZ, entry_file.ENDING: NPY}


def format_of_content(start: bytes) -> Format | None:
    """Returns the format of a file by its first ``nifti.HEADER_BYTES`` bytes, or None if it is unknown."""
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return NPY
    if start.startswith(b"PK\3\4"):
        return NPZ
    if start.startswith(hdf5.SIGNATURE) or start.startswith(hdf5.SIGNATURE, 512):
        return HDF5
    if image := signatures.recognised(start):
        return TIFF if image.name == "TIFF" else PICTURE
    return NIFTI if start.startswith(nifti.GZIP) or nifti.header_class(start) else None


def located(path: str, data: bytes | None = None) -> tuple[Origin, Format]:
    """Returns a file's origin and its format, by its content or else its extension. Raises ``SampleError``."""
    origin = Origin(path, paths.version_of(path) if data is None else None, data)
    if data is None and not origin.version:
        if zarr.is_zarr(path):
            return origin, ZARR
        problem = "it is a folder with no Zarr metadata" if paths.is_folder(path) else "there is no such file"
        raise SampleError(path, problem)
    extension = os.path.splitext(path)[1].lower()
    if data is None and extension in _NUMPYS:
        return origin, _NUMPYS[extension]
    with reading(path, "it cannot be read"), origin.stream() as file:
        start = file.read(nifti.HEADER_BYTES)
    if not start:
        raise SampleError(path, "it is empty")
    by_name = HDF5 if extension in hdf5.EXTENSIONS else NIFTI if extension == ".nii" else None
    if found := format_of_content(start) or by_name:
        return origin, found
    if extension in image_files.EXTENSIONS:
        return origin, PICTURE
    raise SampleError(path, "it is not a .npy, .npz, TIFF, NIfTI, HDF5 or image file")


def open_array(path: str, key: str = "", data: bytes | None = None) -> ArrayFile:
    """Opens the array in a file or Zarr folder, with the shape and dtype that the format's own library gives.

    Images other than TIFF are decoded here. Of all other files, only the header is read.

    Args:
        path: The path or URL.
        key: Names one of several arrays: a member of ``.npz``, HDF5 or Zarr, or a series of a TIFF.
        data: The file's content, if that is in memory.

    Raises:
        SampleError: For a bad file.
        MemberError: For a wrong or missing key.
        ModuleNotFoundError: For a missing library, with the command that installs it.
    """
    origin, kind = located(path, data)
    return kind.open(origin, key)


def members(path: str) -> list[str]:
    """The keys of a file's arrays. A file that is just one array has none."""
    origin, kind = located(path)
    return kind.members(origin)
