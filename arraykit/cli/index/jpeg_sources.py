"""The JPEGs at a path that ``arraykit index`` is given: loose files, members of tar files, and images of TFRecords."""

import os
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from arraykit.columns import PATH, Table
from arraykit.errors import SampleError, printable
from arraykit.files import listing, paths
from arraykit.files.listing import Listing
from arraykit.reading import tar_files, tfrecord, unpacking
from arraykit.reading.archives import Archives, find, located
from arraykit.reading.folder import FileReader
from arraykit.remote import Access, StorageOptions
from arraykit.tasks import Task

_KINDS = "JPEGs, tar files or TFRecord files"
_ENDINGS = "jpg", "jpeg", "jpe", "jfif", "jif", "jfi", "pjpeg", "pjp", "mpo"

_is_jpeg = listing.matcher([f"*.{ending}" for ending in _ENDINGS])
_is_tar = listing.matcher(
    [f"*.tar{end}" for end in ("", *unpacking.ENDINGS)] + [f"*{end}" for end in unpacking.TAR_ENDINGS]
)
_may_be_records = listing.matcher(["*.tfrec*", "*.record", "*.record-*", "*-of-[0-9]*"])
_is_companion = listing.matcher(["*.idx", "*index", "*.json", "*.txt", "*.md5", "*.sha*", "*.parquet", "*.arrow"])


class Jpegs(NamedTuple):
    files: int
    take: Callable[[Table, np.ndarray], list[Task]]
    """Adds these files to a table, as ``take`` of a reader's ``Index`` does."""


class FoundJpegs(NamedTuple):
    found: list[Jpegs]
    faults: list[SampleError]
    has_records: bool
    options: StorageOptions
    """The options with which the URLs must be read."""


def _is_records(name: str) -> bool:
    return bool(_may_be_records(name) and not (_is_jpeg(name) or _is_tar(name) or _is_companion(name)))


def _in_tars(root: str, names: list[str], faults: list[SampleError]) -> Jpegs:
    """Find every member of the tar files that has a JPEG's extension, whatever its role in a sample."""
    archives = Archives(root, names)

    def listed(number: int) -> tuple[list[str], np.ndarray]:
        members = []
        for entry in tar_files.scan(archives.unpacked(number, tar_files.is_tar, faults), follows_links=True):
            if isinstance(entry, SampleError):
                faults.append(entry)
            elif _is_jpeg(entry.name):
                members.append(entry)
        places = np.array([(number, each.offset, each.size) for each in members], np.int64).reshape(-1, 3)
        return [each.name for each in members], places

    member_names, tables = zip(*archives.each(listed), strict=True)
    inner, places = [name for own in member_names for name in own], np.concatenate(tables)

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        table.add(PATH, [f"{archives.paths[places[index, 0]]}/{inner[index]}" for index in indices.tolist()])
        return archives.read_column(table, *places[indices].T)

    return Jpegs(len(places), take)


def jpegs_at(path: str, key: str | None) -> FoundJpegs:
    """``path`` is a folder, a file or a pattern, here or at a URL. ``key`` names the image in a TFRecord."""
    place = located("SRC", path)
    with Access(place["storage_options"]).entered():
        root, names = place["file_root"], place.get("files")
        is_named = names is None and paths.is_file(paths.absolute(root))  # one file may have any name
        if names is None:
            root, names = find("SRC", root, lambda name: _is_jpeg(name) or _is_tar(name) or _is_records(name), _KINDS)
        loose, tars = list(filter(_is_jpeg, names)), unpacking.without_twins(list(filter(_is_tar, names)))
        records = names if is_named and not (loose or tars) else list(filter(_is_records, names))
        if not (loose or tars or records):
            raise ValueError(f"SRC {printable(os.path.join(root, ''))} has no such {_KINDS}; check the pattern")
        found, faults = [], list[SampleError]()
        if loose:
            files = FileReader(file_root=root).index_of(Listing(root, loose, np.zeros(len(loose), np.int64), ()))
            found.append(Jpegs(len(loose), files.take))
        if tars:
            found.append(_in_tars(root, tars, faults))
        if records:
            keys = (tfrecord.IMAGE, key) if key else ()
            opened = tfrecord.TFRecordReader(
                file_root=root, files=tuple(records), user_feature_key_map=keys, unpacks=True, follows_reader=True
            ).open()
            found.append(Jpegs(len(opened.listing.names), opened.take))
            faults += opened.faults
    return FoundJpegs(found, faults, bool(records), place["storage_options"])
