"""Finding the arrays in a tree of folders. A Zarr folder counts as one file."""

import hashlib
import os
import re
from collections.abc import Callable

from arraykit.cache.disk import entry_file
from arraykit.files import listing, paths
from arraykit.files.listing import Listing
from arraykit.formats.arrays import zarr

NUMPY_ENDINGS = ".npy", ".npz", entry_file.ENDING
TIFF_ENDINGS = ".tif", ".tiff", ".btf", ".tf8", ".gtiff", ".geotiff", ".lsm", ".stk"
VOLUME_ENDINGS = ".nii", ".nii.gz", ".h5", ".hdf5", ".hdf", ".he5", ".zarr"
"""The endings of the formats that are neither NumPy's nor images."""

_DOUBLE_ENDING = re.compile(r"(?<=[^/])\.(?:nii\.gz|ome\.(?:tiff?|btf|tf8|zarr))$", re.IGNORECASE)


def is_array_file(path: str) -> bool:
    """Whether ``path`` ends as NumPy's files, a cache's entries, TIFF, NIfTI, HDF5 or Zarr do."""
    return path.lower().endswith(NUMPY_ENDINGS + TIFF_ENDINGS + VOLUME_ENDINGS)


def bare_name(name: str) -> str:
    """Returns ``name`` without its extension, which may be a double one such as ``.nii.gz``."""
    return name[: found.start()] if (found := _DOUBLE_ENDING.search(name)) else os.path.splitext(name)[0]


def scan_folder(root: str, wanted: Callable[[str], object], errors: list[OSError] | None = None) -> Listing:
    """As ``listing.scan_folder``, but each folder under ``root`` whose name ends in ``.zarr`` is one file."""
    return listing.scan_folder(root, wanted, errors, whole=".zarr")


def identity(path: str) -> tuple[str | int, ...]:
    """As ``paths.identity``. For a Zarr folder it covers every file in it."""
    if paths.is_file(path) or not zarr.is_zarr(path):
        return paths.identity(path)
    names = {*paths.storage_of(path).list(path, []), *zarr.METADATA}
    versions = [(name, version[:3]) for name in sorted(names) if (version := paths.version_of(f"{path}/{name}"))]
    digest = hashlib.sha256(repr(versions).encode()).digest()
    return path, sum(version[0] for _, version in versions), int.from_bytes(digest[:7]), int.from_bytes(digest[7:14])
