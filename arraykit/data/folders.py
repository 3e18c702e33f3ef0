"""The data set of a folder of images."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

from arraykit.data.dataset import Dataset
from arraykit.data.sample import Entry, Role, Sample
from arraykit.files import paths
from arraykit.files.listing import CLASSES
from arraykit.fn import decoders
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import current
from arraykit.readers.image_folder import FolderImages, FolderMasks
from arraykit.sources.contracts import OPENED


class Folder(Dataset):
    def __init__(self, root: str, classes: tuple[str, ...], masks: str) -> None:
        self.root = root
        self._classes = classes
        self._masks = masks

    def add_fields(self, sampling: Mapping[str, Any]) -> Sample:
        builder = current("folder")
        arguments = {"file_root": self.root, "masks": self._masks, "classes": self._classes}
        files = builder.add(FolderImages, **arguments, **sampling)
        entries = {"image": Entry(Role.IMAGE, decoders.image(files))}
        if self._masks:
            entries["mask"] = Entry(Role.MASK, decoders.mask(builder.add(FolderMasks, **arguments, **sampling)))
        if (FolderImages(**arguments).index({OPENED: self._opened}).listing.labels >= 0).any():
            entries["label"] = Entry(Role.LABEL, read=operator.attrgetter("labels"))
        return Sample(entries)


def folder(root: Any, *, classes: Sequence[str] | Mapping[str, int] | None = None, masks: Any = None) -> Dataset:
    """The images under ``root``."""
    root = paths.normalized(paths.absolute(checks.PATH("folder", "root", root)))
    where = "" if masks is None else paths.absolute(checks.PATH("folder", "masks", masks))
    if where and not paths.prefix_of(where) and not paths.prefix_of(root):
        where = os.path.relpath(where, root)
    data = Folder(root, CLASSES("folder", "classes", () if classes is None else classes), where)
    len(data)
    return data
