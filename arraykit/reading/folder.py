"""The reader of image files in a tree of folders, or in a list file."""

import os
from collections.abc import Callable

import numpy as np

from arraykit.columns import PATH, Table
from arraykit.errors import printable
from arraykit.files import listing, paths
from arraykit.files.listing import Listing
from arraykit.files.spans import WholeFiles
from arraykit.formats import image_files
from arraykit.formats.audio.names import is_sound
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Bearing, argument, declare
from arraykit.reading.array_files import PathReader
from arraykit.reading.list_files import read_list
from arraykit.sources.contracts import FolderReader, Index
from arraykit.tasks import Task


@declare("readers.file")
class FileReader(FolderReader, PathReader):
    gives_files = True

    file_root: str = argument(checks.PATH, "")
    file_list: str = argument(checks.PATH, "")
    file_filters: tuple[str, ...] = argument(checks.many(checks.TEXT), ())
    every_kind: bool = argument(checks.FLAG, False)
    """Whether the reader lists every kind of image file, and not only JPEG, PNG, WebP, TIFF, BMP and PNM."""
    of_sounds: bool = argument(checks.FLAG, False)
    """Whether it lists sound files, and not images."""
    gives_paths: bool = argument(checks.FLAG, False, bearing=Bearing.ERRORS)
    """Whether it leaves the files to its decoder. That changes no sample."""

    def wanted(self) -> Callable[[str], object]:
        """A test of whether the file at a path is one of this reader's samples."""
        is_image = image_files.is_image if self.every_kind else image_files.was_image
        return listing.matcher(self.file_filters) if self.file_filters else is_sound if self.of_sounds else is_image

    def open(self) -> Index:
        if not self.file_root and not self.file_list:
            raise ValueError(f"{self.name}: give file_root, file_list or both")
        root = paths.absolute(self.file_root or os.path.dirname(self.file_list))
        listing.require_folder(self.name, root)
        wanted = self.wanted()
        unlisted: list[OSError] = []
        if not self.file_list:
            found = listing.labelled(self.name, listing.scan_folder(root, wanted, unlisted), self.classes)
        else:
            found = read_list(self.name, paths.absolute(self.file_list), root, self.classes)
            if self.file_filters:
                kept = [index for index, name in enumerate(found.names) if wanted(name)]
                found = found._replace(names=[found.names[index] for index in kept], labels=found.labels[kept])
        if not (found.names or unlisted):
            usual = "sound files" if self.of_sounds else "image files"
            kinds = f"files that match {list(self.file_filters)}" if self.file_filters else usual
            raise ValueError(f"{self.name}: {printable(self.file_list or root)} has no {kinds}; check the path")
        return self.index_of(found)._replace(unlisted=unlisted)

    def index_of(self, found: Listing) -> Index:
        """Returns the index of exactly the files in ``found``, wherever the reader's own root is."""
        files = WholeFiles(paths.storage_of(found.root))

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.add(PATH, found.paths(indices))
            return files.read(table)

        return Index(found, take, lambda index: paths.identity(found.path(index)))
