"""Compressed archives. They cannot be read in parts, so they are unpacked once, into a temporary file."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from typing import Any

from arraykit.errors import SampleError, printable
from arraykit.files import paths

ENDINGS = ".gz", ".gzip", ".bz2", ".xz", ".lzma", ".zst", ".zstd", ".lz4", ".z", ".zz", ".zlib"
TAR_ENDINGS = ".tgz", ".taz", ".tbz", ".tbz2", ".txz", ".tzst"

_PIECE_BYTES = 1 << 20
_SPARED_BYTES = 256 << 20  # this much of the temporary folder's disk is left free
_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08", "bzip2": rb"BZh", "xz": rb"\xfd7zXZ", "zlib": rb"\x78[\x01\x5e\x9c\xda]",
    "zstd": rb"\x28\xb5\x2f\xfd", "lz4": rb"\x04\x22\x4d\x18", "zip": rb"PK\x03\x04",
}  # fmt: skip
_OPENERS: dict[str, Any] = {"gzip": gzip.open, "bzip2": bz2.open, "xz": lzma.open}


def compression_of(start: bytes) -> str | None:
    return next((name for name, signature in _SIGNATURES.items() if re.match(signature, start)), None)


def can_unpack(compression: str | None) -> bool:
    return compression == "zlib" or compression in _OPENERS


def without_twins(names: list[str]) -> list[str]:
    """Drops each compressed file that lies beside its unpacked copy, which would give every sample twice."""
    present = set(names)

    def has_twin(name: str) -> bool:
        stem, ending = os.path.splitext(name)
        return (
            stem in present if ending.lower() in ENDINGS else ending.lower() in TAR_ENDINGS and f"{stem}.tar" in present
        )

    return [name for name in names if not has_twin(name)]


def _pieces(path: str, compression: str) -> Iterator[bytes]:
    if compression in _OPENERS:
        with paths.stream(path) as packed_file, _OPENERS[compression](packed_file) as file:
            yield from iter(lambda: file.read1(_PIECE_BYTES), b"")
        return
    with paths.stream(path) as file:  # TensorFlow's ZLIB, which has no reader in the standard library
        stream = zlib.decompressobj()
        while not stream.eof:
            packed = stream.unconsumed_tail or file.read(_PIECE_BYTES)
            if not (piece := stream.decompress(packed, _PIECE_BYTES)) and not packed:
                raise EOFError("it ends before its stream does")
            yield piece


class Unpacked:
    """One file, with no name, for all archives of a data set. The system removes it when the process ends."""

    def __init__(self) -> None:
        self._folder = tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.descriptor = self._file.fileno()

    def add(self, path: str, compression: str, faults: list[SampleError]) -> tuple[int, int]:
        """Unpacks an archive, and returns its content's offset and size.

        A damaged file gives what precedes the damage.
        """
        start = self._file.tell()
        pieces = _pieces(path, compression)
        room = 0
        while True:
            try:
                piece = next(pieces, None)
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                faults.append(SampleError(path, f"it is cut off, or its {compression} stream is damaged ({error})"))
                break
            if piece is None:
                break
            room = (room if room > 0 else self._room(path)) - len(piece)
            self._file.write(piece)
        self._file.flush()
        return start, self._file.tell() - start

    def _room(self, path: str) -> int:
        """How much may be written before the next look at the disk."""
        if (room := shutil.disk_usage(self._folder).free - _SPARED_BYTES) <= 0:
            raise OSError(
                f"{printable(path)} is compressed, and {self._folder} has no room left to unpack it; unpack the "
                "archives yourself, or set TMPDIR to a folder with room for them all"
            )
        return min(room, _SPARED_BYTES // 8)
