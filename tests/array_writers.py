"""Writes an array in each format that ``open_array`` reads, by that format's own library."""

import h5py
import nibabel
import numpy as np
import tifffile
import zarr

from arraykit.cache import TensorFileCache
from arraykit.ops import sparsify

AFFINE = np.array([[0, -0.5, 0, 10], [0.75, 0, 0, -20], [0, 0, 2.5, 30], [0, 0, 0, 1]])


def tiff(**options):
    return lambda path, x: tifffile.imwrite(path, x, **{"photometric": "minisblack"} | options)


def tiff_by_pages(**options):
    def write(path, x):
        with tifffile.TiffWriter(path) as file:
            for page in x:
                file.write(page, **options)

    return write


def nifti(kind=nibabel.Nifti1Image, order="<"):
    def write(path, x):
        image = kind(x, AFFINE, kind.header_class(endianness=order))
        image.set_data_dtype(x.dtype)
        nibabel.save(image, path)

    return write


def hdf5(**options):
    def write(path, x):
        with h5py.File(path, "w") as file:
            file.create_dataset("scan/raw", data=x, **options)

    return write


def zarr_array(**options):
    def write(path, x):
        zarr.create_array(path, shape=x.shape, dtype=x.dtype, **{"chunks": (4,) * x.ndim} | options)[...] = x

    return write


def entry(path, x):
    TensorFileCache(folder := path.parent / ".cache").put("x", sparsify(x))
    next(folder.rglob("*.safetensors")).rename(path)


VOLUMES = {
    "plain.npy": np.save,
    "fortran.npy": lambda path, x: np.save(path, np.asfortranarray(x)),
    "stored.npz": lambda path, x: np.savez(path, raw=x),
    "deflated.npz": lambda path, x: np.savez_compressed(path, raw=x),
    "sparse.safetensors": entry,
    "plain.tif": tiff(),
    "big-endian.tif": tiff(byteorder=">", bigtiff=True),
    "one-header.tif": tiff(truncate=True),
    "imagej.tif": tiff(imagej=True, metadata={"axes": "ZYX"}),
    "strips.tif": tiff(compression="lzw", rowsperstrip=3, predictor=True, byteorder=">"),
    "tiles.ome.tif": tiff(compression="zstd", tile=(16, 16), metadata={"axes": "ZYX"}),
    "bricks.tif": tiff(compression="zlib", tile=(2, 16, 16), volumetric=True),
    "appended.tif": tiff_by_pages(),
    "bare.tif": tiff_by_pages(metadata=None, compression="packbits"),
    "one.nii": nifti(),
    "one.nii.gz": nifti(),
    "two.nii.gz": nifti(nibabel.Nifti2Image, ">"),
    "plain.h5": hdf5(),
    "chunked.h5": hdf5(chunks=(2, 7, 9), compression="gzip", shuffle=True),
    "two.zarr": zarr_array(zarr_format=2, chunks=(2, 16, 16), order="F"),
    "three.zarr": zarr_array(chunks=(3, 11, 20)),
    "shards.zarr": zarr_array(chunks=(2, 10, 20), shards=(4, 20, 40)),
}
"""By a file's name, what writes a volume of about (5, 21, 35) there."""
