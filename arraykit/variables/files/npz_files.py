"""NumPy's ``.npz`` format."""

import zipfile
from collections.abc import Mapping
from typing import BinaryIO

import numpy as np

from arraykit.device import BFLOAT16, Array
from arraykit.files.npy import parses_headers
from arraykit.files.safetensors import FLOAT8S
from arraykit.variables.loading import Unusable
from arraykit.variables.values.dtypes import SUPPORTED, native
from arraykit.variables.values.transfers import Values, pieces

_TWO_BYTES = np.dtype("V2")
"""All that the format keeps of bfloat16, which ``numpy.savez`` too writes so."""


def write(file: BinaryIO, arrays: Mapping[str, Array]) -> None:
    """As ``numpy.savez``, which would want every array on the host at once, and takes some names as its options."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            member = zipfile.ZipInfo(f"{name}.npy")
            if array.dtype in FLOAT8S.values() or member.filename != f"{name}.npy":
                raise ValueError(f".npz cannot hold {name!r}, of {array.dtype}: save as .safetensors")
            descriptor = (_TWO_BYTES if array.dtype == BFLOAT16 else array.dtype).str
            with archive.open(member, "w", force_zip64=True) as part:
                header = {"descr": descriptor, "fortran_order": False, "shape": array.shape}
                np.lib.format.write_array_header_1_0(part, header)
                for piece in pieces(array):
                    part.write(piece.data)


def read(file: BinaryIO) -> dict[str, Values | Unusable]:
    """Read every array now, since only then are the zip file's checksums known to be right."""
    with zipfile.ZipFile(file) as archive:
        return {name.removesuffix(".npy"): _member(archive, name) for name in archive.namelist()}


@parses_headers
def _member(archive: zipfile.ZipFile, name: str) -> Values | Unusable:
    if not name.endswith(".npy"):
        return Unusable("no .npy file")
    with archive.open(name) as part:
        try:
            array = np.lib.format.read_array(part, allow_pickle=False)
        except ValueError as error:  # numpy.savez pickles whatever is no array, such as a dict of settings
            return Unusable(f"of no use: {error}")
        if part.read(1):
            raise ValueError(f"{name!r} is longer than its header says")
    if array.dtype == _TWO_BYTES:
        return array.view(BFLOAT16)
    return array if native(array.dtype) in SUPPORTED else Unusable(f"of {array.dtype}, and not of numbers")
