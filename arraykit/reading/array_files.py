"""Readers that give only their files' paths, so that a decoder can read just the window that the graph uses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from arraykit.columns import PATH, Table
from arraykit.errors import printable
from arraykit.files import listing, paths
from arraykit.files.listing import Listing
from arraykit.files.spans import PATHS_ONLY
from arraykit.formats import arrays
from arraykit.formats.arrays.zarr import is_zarr
from arraykit.formats.image_files import is_image
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.reading.arrays import without_twins
from arraykit.sources.contracts import FolderReader, Index, Reader
from arraykit.tasks import Task


def paths_only(data: Index) -> Index:
    """Returns ``data`` with a ``take`` that gives only paths, and leaves the files unread."""

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        table.add(PATHS_ONLY)
        return data.take(table, indices)

    return data._replace(take=take)


class PathReader(Reader):
    """A reader of files whose ``take`` heeds ``PATHS_ONLY``."""

    gives_paths: bool = argument(checks.FLAG, False)
    """Whether the reader gives only paths, and leaves it to its decoders to open the files."""

    def index(self, callables: Mapping[str, Any]) -> Index:
        if not self.gives_paths:
            return super().index(callables)
        return paths_only(self.replaced(gives_paths=False).index(callables))


@declare("readers.array")
class ArrayFiles(FolderReader):
    gives_files = True

    file_root: str = argument(checks.PATH, "")
    files: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    file_filters: tuple[str, ...] = argument(checks.many(checks.TEXT), ())

    def validate(self) -> None:
        if self.files and self.file_filters:
            raise ValueError(f"{self.name}: files and file_filters both choose the files; give only one")

    def wanted(self) -> Callable[[str], object]:
        """A test of whether the file at a path is one of this reader's samples."""
        if self.file_filters:
            return listing.matcher(self.file_filters)
        return lambda path: arrays.is_array_file(path) or is_image(path)

    def open(self) -> Index:
        if not self.file_root and not self.files:
            raise ValueError(f"{self.name}: give file_root, files or both")
        root = paths.normalized(paths.absolute(self.file_root))
        names = list(self.files)
        unlisted = list[OSError]()
        if not names and (paths.is_file(root) or is_zarr(root)):
            root, _, name = root.rpartition("/")
            root = f"{root}/"
            names = [name]
        else:
            listing.require_folder(self.name, root)
        if names:
            found = Listing(root, names, np.zeros(len(names), np.int64), ())
        elif not (found := without_twins(arrays.scan_folder(root, self.wanted(), unlisted))).names and not unlisted:
            kinds = f"files that match {list(self.file_filters)}" if self.file_filters else "files of arrays or images"
            raise ValueError(f"{self.name}: {printable(root)} has no {kinds}; check the path")
        return self.index_of(listing.labelled(self.name, found, self.classes))._replace(unlisted=unlisted)

    def index_of(self, found: Listing) -> Index:
        """Returns the index of exactly the files in ``found``, wherever the reader's own root is."""

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.add(PATH, found.paths(indices))
            return []

        return Index(found, take, lambda index: arrays.identity(found.path(index)))
