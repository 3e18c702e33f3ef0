"""The readers of ``data.folder``: images in class folders or in one flat folder, and the mask of each."""

import collections
import os
import re
from collections.abc import Callable, Sequence

import numpy as np

from arraykit.columns import PATH, Table
from arraykit.errors import SampleError, printable
from arraykit.files import listing, paths
from arraykit.files.listing import LOOSE, Listing
from arraykit.files.spans import WholeFiles
from arraykit.formats import arrays
from arraykit.formats.image_files import is_image
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.reading.array_files import PathReader
from arraykit.reading.arrays import without_twins
from arraykit.reading.folder import FileReader
from arraykit.sources.contracts import FolderReader, Index
from arraykit.tasks import Task

STEM = "{stem}"
_MOST_STRAYS = 8  # files of arrays among images, besides those that are named after an image
_FIRST_CHANNEL = "_0000"  # which nnU-Net adds to the name of an image, and not to that of its mask


class NoImagesError(ValueError):
    """A folder has no images or arrays. It may still have samples of another kind."""


def _stem(name: str) -> str:
    return arrays.bare_name(os.path.basename(name))


def _scan(root: str, is_other: Callable[[str], object], unlisted: list[OSError] | None = None) -> Listing:
    """Lists the images. Files of arrays are listed too only if they are the majority, unlike a stray ``labels.npy``."""
    of_arrays = set[str]()

    def is_sample(path: str) -> bool:
        if is_other(path):
            return False
        if is_image(path):
            return True
        if is_array := arrays.is_array_file(path):
            of_arrays.add(path)
        return is_array

    found = arrays.scan_folder(root, is_sample, unlisted)
    if 2 * len(of_arrays) > len(found.names):
        return without_twins(found)
    if not of_arrays:
        return found
    kept = [at for at in range(len(found.names)) if found.path(at) not in of_arrays]
    stems = {_stem(found.names[at]) for at in kept}
    if len(alone := sorted(path for path in of_arrays if _stem(path) not in stems)) > _MOST_STRAYS:
        raise ValueError(
            f"folder: {printable(root)} has {len(kept):,} images and {len(alone):,} files of arrays, such as "
            f"{printable(alone[0])}; keep one kind there, or list the samples in a table"
        )
    return found._replace(names=[found.names[at] for at in kept], labels=found.labels[kept])


class ImageFolder(FolderReader, PathReader):
    """The base class of both readers. Each lists the images, so that they agree on the samples and their order."""

    gives_files = True

    file_root: str = argument(checks.PATH)
    masks: str = argument(checks.PATH, "")
    """A folder, or a pattern with ``{stem}``. If it is relative, it starts from ``file_root``."""

    def masks_path(self) -> str:
        root = paths.absolute(self.file_root)
        return self.masks if paths.prefix_of(self.masks) else paths.normalized(os.path.join(root, self.masks))

    def _is_mask(self, root: str) -> Callable[[str], object]:
        """Returns a test of whether a path under ``root`` is a mask's, since the masks may lie among the images."""
        masks = self.masks_path()
        if self.masks and STEM in masks:
            return re.compile(".+".join(map(re.escape, masks.split(STEM)))).fullmatch
        is_inside = self.masks and masks.startswith(os.path.join(root, ""))
        return lambda path: is_inside and path.startswith(os.path.join(masks, ""))

    def scan(self, root: str, is_other: Callable[[str], object], unlisted: list[OSError]) -> Listing:
        """Lists the samples under ``root``, without the files for which ``is_other`` is true."""
        return _scan(root, is_other, unlisted)

    def images(self) -> tuple[Listing, list[SampleError], list[OSError]]:
        """Returns the listing, an error for each image outside the class folders, and the folders that failed."""
        root = paths.normalized(paths.absolute(self.file_root))
        unlisted = list[OSError]()
        if not paths.is_folder(root):
            raise FileNotFoundError(f"folder: {printable(root)} is not a folder; give the one that holds the images")
        is_mask = self._is_mask(root)
        beside = set[str]()

        def note_mask(path: str) -> object:
            if masked := is_mask(path):
                beside.add(path.removeprefix(root).lstrip("/").partition("/")[0])
            return masked

        found = self.scan(root, note_mask, unlisted)
        if not (found.names or unlisted):
            raise NoImagesError(
                f"folder: {printable(root)} has no image files, nor any of arrays or sounds; check the path, or for "
                "videos give ak.data.Video(root, length)"
            )
        counts = dict(zip(found.classes, np.bincount(found.labels, minlength=len(found.classes)).tolist(), strict=True))
        loose = counts.pop(LOOSE, 0)
        if loose == len(found.names):
            return found._replace(labels=np.full(loose, -1), classes=self.classes), [], unlisted
        classes = tuple(name for name, count in counts.items() if count or name not in beside)
        if not self.classes and len(classes) > 1 and {name.lower() for name in classes} <= listing.SPLITS:
            raise ValueError(
                f"folder: {printable(root)} holds the splits {list(classes)}; give one of them, or pass classes= if "
                "they are classes"
            )
        labels = np.repeat(np.arange(len(classes)), [counts[name] for name in classes])
        problem = "it lies outside the class folders, so it has no label"
        strays = [SampleError(found.path(index), problem) for index in range(len(labels), len(found.names))]
        inside = Listing(root, found.names[: len(labels)], labels, classes)
        return listing.labelled("folder", inside, self.classes), strays, unlisted


@declare("readers.folder_images")
class FolderImages(ImageFolder):
    def open(self) -> Index:
        found, strays, unlisted = self.images()
        data = FileReader().index_of(found)
        return data._replace(
            identify=lambda index: arrays.identity(found.path(index)), faults=strays, unlisted=unlisted
        )


def _suffix(stems: Sequence[str], masks: Sequence[str]) -> str:
    """Returns the suffix that most ``masks`` have after one of the images' ``stems``."""
    known = set(stems)
    counts = collections.Counter(
        mask[end:] for mask in masks for end in range(len(mask), 0, -1) if mask[:end] in known
    )  # fmt: skip
    # In 1.png, 10.png and so on, "0" is no suffix.
    fitting = [suffix for suffix in counts if not suffix[:1].isdigit()]
    best = max(fitting, key=lambda suffix: (counts[suffix], -len(suffix)), default="")
    if best and (rivals := sorted(each for each in fitting if counts[each] == counts[best]))[1:]:
        raise ValueError(
            f"folder: the masks end in {' and in '.join(map(repr, rivals[:3]))}; choose one kind with a pattern, as "
            f"in masks={f'masks/{STEM}{rivals[0]}.png'!r}"
        )
    return best


def _in_folder(images: Listing, folder: str) -> list[str | SampleError]:
    """Finds each image's mask: at the same relative path in ``folder``, or else anywhere if its stem is unique."""
    if not paths.is_folder(folder):
        raise FileNotFoundError(f"folder: masks must be a folder or a pattern with {STEM}, got {printable(folder)}")
    if folder == images.root:
        raise ValueError(
            f"folder: masks is the folder of the images too, so tell them apart with a pattern, as in "
            f"masks={printable(f'{folder}/{STEM}_mask.png')!r}"
        )
    own = {images.path(index) for index in range(len(images.names))}
    found = _scan(folder, own.__contains__)
    places = list(map(arrays.bare_name, images.names))
    if not any(_FIRST_CHANNEL in name for name in found.names) and all(
        name.endswith(_FIRST_CHANNEL) for name in places
    ):
        places = [name.removesuffix(_FIRST_CHANNEL) for name in places]
    stems = list(map(os.path.basename, places))
    suffix = _suffix(stems, list(map(_stem, found.names)))
    by_place, by_stem = collections.defaultdict(list), collections.defaultdict(list)
    for index, name in enumerate(found.names):
        by_place[arrays.bare_name(name)].append(found.path(index))
        by_stem[_stem(name)].append(found.path(index))
    sharing = collections.Counter(stems)

    def mask_of(index: int) -> str | SampleError:
        place = places[index] + suffix
        stem = stems[index]
        fitting = by_place.get(place) or (by_stem.get(stem + suffix, []) if sharing[stem] == 1 else [])
        if len(fitting) == 1:
            return fitting[0]
        problem = f"it has several masks, {' and '.join(fitting[:2])}" if fitting else ""
        return SampleError(images.path(index), problem or f"it has no mask {os.path.join(folder, place)}.*")

    return list(map(mask_of, range(len(stems))))


def _by_pattern(images: Listing, pattern: str) -> list[str | SampleError]:
    """Finds each image's mask by ``pattern``.

    ``{stem}`` is the image's name without its extension: with its subfolders, or else without them if that is unique.
    """
    stems = list(map(_stem, images.names))
    sharing = collections.Counter(stems)
    nested = [pattern.replace(STEM, arrays.bare_name(name)) for name in images.names]
    flat = [pattern.replace(STEM, stem) for stem in stems]
    tried = range(0, len(stems), max(len(stems) // 16, 1))
    if any(paths.exists(nested[index]) for index in tried):
        return [*nested]
    if not any(paths.exists(flat[index]) for index in tried):
        return [SampleError(images.path(index), f"it has no mask {path}") for index, path in enumerate(flat)]
    problem = "another image has the same stem, so both would get the mask "
    pairs = enumerate(zip(stems, flat, strict=True))
    return [path if sharing[stem] == 1 else SampleError(images.path(at), problem + path) for at, (stem, path) in pairs]


@declare("readers.folder_masks")
class FolderMasks(ImageFolder):
    """Gives the masks, in the order of the images. An image that has no mask fails in its own batch."""

    def open(self) -> Index:
        images = self.images()[0]
        where = self.masks_path()
        masks = _by_pattern(images, where) if STEM in where else _in_folder(images, where)
        if all(isinstance(mask, SampleError) for mask in masks) and isinstance(first := masks[0], SampleError):
            raise ValueError(printable(f"folder: no image has a mask. Of {first.path}, {first.problem}; check masks="))
        lacking = {index: mask for index, mask in enumerate(masks) if isinstance(mask, SampleError)}
        own = np.array([mask if isinstance(mask, str) else mask.path for mask in masks], object)
        files = WholeFiles(paths.storage_of(where))

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.add(PATH, own[indices])
            for row in np.flatnonzero(is_lacking[indices]).tolist():
                table.errors[row] = SampleError(*lacking[int(indices[row])].args)
            return files.read(table)

        is_lacking = np.isin(np.arange(len(own)), list(lacking))
        placed = Listing("", images.names, np.zeros(len(own), np.int64), ())  # with no root, it pairs by place
        return Index(placed, take, lambda index: arrays.identity(own[index]))
