"""Arrays in files of any format, opened lazily: NumPy's, ours, TIFF, other images, NIfTI, HDF5 and Zarr.

Example::

    with open_array("scans/1.h5", key="raw") as array:
        print(array.shape, array.dtype, array.chunks)
        slab = array.read((slice(10, 20),))
"""

from arraykit.formats.arrays.base import ArrayFile, MemberError
from arraykit.formats.arrays.finding import bare_name, identity, is_array_file, scan_folder
from arraykit.formats.arrays.opening import members, open_array

__all__ = [
    "ArrayFile",
    "MemberError",
    "bare_name",
    "identity",
    "is_array_file",
    "members",
    "open_array",
    "scan_folder",
]
