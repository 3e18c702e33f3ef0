"""The data set of a folder of images."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from arraykit.data.audio import Audio
from arraykit.data.dataset import Dataset
from arraykit.data.fields import Array, Field, Image, Mask
from arraykit.data.sample import BATCH_LABELS, Role, Sample, SampleField
from arraykit.data.video import Video
from arraykit.files import paths
from arraykit.files.listing import CLASSES
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import current
from arraykit.reading.image_folder import FolderImages, FolderMasks, ImageFolder, NoImagesError
from arraykit.reading.sound_folder import FolderSounds, NoSoundsError
from arraykit.reading.videos import FolderVideos
from arraykit.remote import STORAGE_OPTIONS, StorageOptions

_KINDS: dict[type, tuple[type[ImageFolder], str]] = {Audio: (FolderSounds, "audio"), Video: (FolderVideos, "video")}
"""The reader and the field's name, for files that are no images."""


class Folder(Dataset):
    """The data set that ``folder`` returns. The ``column`` of each of its fields is a folder or a pattern."""

    def __init__(
        self,
        images: Image | Array | Audio | Video,
        masks: Mask | None,
        classes: tuple[str, ...],
        options: StorageOptions,
    ) -> None:
        self._images = images
        self._masks = masks
        self._arguments = {"file_root": _path("root", images), "classes": classes, "storage_options": options}
        if masks and not (
            masks.key and _path("masks", masks) == _path("root", images)
        ):  # or they are in the same files
            root = str(self._arguments["file_root"])
            where = _path("masks", masks)
            is_local = not (paths.prefix_of(root) or paths.prefix_of(where))
            # A relative one moves with its images, when a saved pipeline is loaded with another file_root.
            self._arguments["masks"] = os.path.relpath(where, root) if is_local else where

    def add_fields(self, sampling: Mapping[str, Any]) -> Sample:
        builder = current("folder")
        kind, name = _KINDS.get(type(self._images), (FolderImages, "image"))
        files = builder.add(kind, **self._arguments, **sampling)
        entries = self._images.entries(name, files, {})
        if self._masks:
            own = builder.add(FolderMasks, **self._arguments, **sampling) if "masks" in self._arguments else files
            entries |= self._masks.entries("mask", own, entries)
        if (builder.index_of(files).listing.labels >= 0).any():
            entries["label"] = SampleField(Role.LABEL, read=BATCH_LABELS)
        return Sample(entries)


def _path(name: str, field: Field) -> str:
    return paths.normalized(paths.absolute(checks.PATH("folder", name, field.column)))


def folder(
    root: Any,
    *,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    masks: Any = None,
    background: Any = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Opens a folder of images, with a subfolder for each class.

    The files may also be arrays in ``.npy``, ``.npz``, NIfTI, HDF5 or Zarr.

    Args:
        root: The folder's path or URL. For further options, give an ``Image`` or ``Array`` whose column is the folder.
            With a ``Video``, the samples are videos or folders of frames, in the field ``video``. With an
            ``Audio``, or if the folder has no images, they are its sound files, in the field ``audio``.
        classes: The subfolder of each label in order, or a dict from subfolders to labels. By default the subfolders
            are numbered in sorted order.
        masks: A folder of masks, in which ``1.jpg`` pairs with ``1.png``, or with ``1_mask.png`` where all share one
            suffix. It may also be a pattern, such as ``"masks/seg_{stem}.png"``, or a ``Mask`` of either.
        background: The colour that transparent images are laid on.
        storage_options: The keys and settings for URLs, as fsspec takes them.

    Returns:
        A data set with the fields ``image`` and ``label``, and with ``masks`` also ``mask``. If the images lie in
        ``root`` itself, there is no ``label``. NIfTI files add the field ``affine``.

    Example:
        train = ak.data.folder("photos/train")
        val = ak.data.folder("photos/val", classes=train.classes)
        roads = ak.data.folder("images", masks=ak.data.Mask("masks", colors=[(0, 0, 0), (255, 0, 0)]))
    """
    if isinstance(root, Audio | Video) and masks is not None:
        raise ValueError("folder: masks cannot be paired with sounds or videos; list both in a table")
    if isinstance(root, Image | Array | Audio | Video) and background is not None:
        raise ValueError("folder: root is a field, so give background to an Image")
    data = Folder(
        root if isinstance(root, Image | Array | Audio | Video) else Image(root, background=background),
        masks if isinstance(masks, Mask | None) else Mask(masks),
        CLASSES("folder", "classes", () if classes is None else classes),
        STORAGE_OPTIONS("folder", "storage_options", storage_options),
    )
    try:
        len(data)  # so that a wrong path is an error here
    except NoImagesError:
        if not isinstance(root, Field) and masks is None and background is None:
            with contextlib.suppress(NoSoundsError):
                return folder(Audio(root), classes=classes, storage_options=storage_options)
        raise
    return data
