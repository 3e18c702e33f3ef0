"""What a cell of an image, a mask or an array holds: a path, a file's bytes, a struct of both, or the values."""

import enum
import json
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from arraykit.files import paths
from arraykit.files.listing import Listing, Names
from arraykit.formats import conversion, signatures
from arraykit.formats.audio.files import as_wav
from arraykit.reading.tabular.cells import BadCell, Cells, is_missing
from arraykit.reading.tabular.rows import Rows

_DRIVE = re.compile(r"(?:[A-Za-z]:|/)/")  # after backslashes have become slashes: C:/ or //server
_LIST = re.compile(r"\[\s*[-+\d.\[\]]")


class Content(enum.Enum):
    PATH = enum.auto()
    BYTES = enum.auto()
    PILLOW = enum.auto()
    VALUES = enum.auto()
    OTHER = enum.auto()


def unwrapped(cell: Any) -> Any:
    """The bytes of Hugging Face's struct, or else its path. Any other cell is returned as it is."""
    if isinstance(cell, Mapping) and cell.get("array") is not None and cell.get("sampling_rate"):  # decoded audio
        return as_wav(np.asarray(cell["array"]), int(cell["sampling_rate"]))
    if isinstance(cell, Mapping) and not cell.keys().isdisjoint(("bytes", "path")):
        return cell.get("bytes") or cell.get("path")
    return cell


def content_of(cell: Any) -> Content:
    """Tells what an ``unwrapped`` cell holds. A flat array of bytes is a file if it starts as an image does."""
    if isinstance(cell, str):
        return Content.VALUES if _LIST.match(cell) and cell.endswith("]") else Content.PATH
    if isinstance(cell, np.ndarray) and cell.ndim == 1 and cell.dtype == np.uint8:
        known = signatures.recognised(cell[: signatures.BYTES].tobytes())
        return Content.BYTES if known and known.is_decoded else Content.VALUES
    kinds = (
        (bytes | bytearray | memoryview, Content.BYTES), (os.PathLike, Content.PATH), (Image.Image, Content.PILLOW),
    )  # fmt: skip
    is_values = isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0
    return next(
        (content for kind, content in kinds if isinstance(cell, kind)), Content.VALUES if is_values else Content.OTHER
    )


def pixels_of(image: Image.Image, is_mask: bool, mode: str, background: tuple[int, ...]) -> np.ndarray:
    """What a decoder would give for the image's file."""
    if is_mask:
        values = np.atleast_3d(np.asarray(image))
        if (values[..., : 3 if values.shape[2] > 2 else 1] != values[..., :1]).any():
            raise BadCell(0, image, "whose pixels are colours, not indices; give its file, and Mask the colors")
        return np.where(values, 1, 0).astype(np.uint8) if values.dtype == bool else values[..., :1]
    if image.mode[0] in "IF":
        if mode:
            raise BadCell(0, image, f"which has over 8 bits, so it cannot be given as {mode}; convert it first")
        return np.atleast_3d(np.asarray(image))
    image = conversion.on_background(image, background)
    return np.atleast_3d(np.asarray((image.convert("RGBA") if image.mode == "P" else image).convert(mode or "RGB")))


def values_of(cell: Any) -> np.ndarray:
    """A cell whose content is ``VALUES``, as an array of numbers. Raises ``BadCell``."""
    try:
        array = np.asarray(json.loads(cell) if isinstance(cell, str) else cell)
        if array.dtype == object:  # as pandas has Parquet's nested lists
            array = np.stack([values_of(each) for each in array])
    except (ValueError, TypeError, RecursionError):
        array = np.array(None)
    if array.dtype.kind not in "biufcV" or array.dtype.names:
        raise BadCell(0, cell, "which is not an array of numbers")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class CellPaths(Names):
    """The paths in a column, with forward slashes, and relative to ``root`` unless they are absolute.

    With ``beside``, a relative path starts from the folder of the table file that its row is in. An empty cell gives
    "".
    """

    def __init__(self, rows: Rows, cells: Cells, root: str, beside: bool, first: Any) -> None:
        """``first`` is the first cell that is not empty."""
        self._rows = rows
        self._cells = cells
        self._folders = [os.path.join(os.path.dirname(part), "") for part in rows.parts] if beside else []
        self.listing = Listing(root, self, np.broadcast_to(np.int64(0), rows.count), ())
        self._foreign = ""
        if content_of(first) == Content.PATH and _DRIVE.match(name := self._cleaned(first)):
            self._foreign = self._foreign_folder(name)

    def _foreign_folder(self, name: str) -> str:
        """For an absolute Windows path, returns the shortest prefix that can be replaced by ``root`` to find the
        file.
        """
        starts = (name[: slash.end()] for slash in re.finditer("/", name))
        return next((each for each in starts if paths.is_file(self._whole(name[len(each) :]))), "")

    def _whole(self, name: str) -> str:
        return self.listing._replace(names=[name]).path(0)

    def _cleaned(self, cell: Any) -> str:
        if is_missing(cell):
            return ""
        return os.fspath(cell).replace("\\", "/").removeprefix(self._foreign).removeprefix("./")

    def _names(self, cells: list[Any], indices: np.ndarray) -> list[str]:
        names = list(map(self._cleaned, cells))
        if not any(self._folders):
            return names
        folders = map(self._folders.__getitem__, self._rows.places.locate_all(indices)[0].tolist())
        pairs = zip(folders, names, strict=True)
        return [name if name[:1] in ("", "/") or "://" in name else folder + name for folder, name in pairs]

    def __len__(self) -> int:
        return self._rows.count

    def at(self, indices: np.ndarray) -> list[str]:
        return self._names(self._cells.at(indices), indices)

    def path_of(self, cell: Any, index: int) -> str:
        """The whole path for that row's cell."""
        return self._whole(self._names([cell], np.array([index]))[0])
