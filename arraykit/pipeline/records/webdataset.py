"""WebDataset: tar archives in which the files of a sample share their name up to its first dot."""

import array
import functools
import os
import re
from collections.abc import Iterable
from typing import Any, NamedTuple, cast

import numpy as np

from arraykit.ops import checks
from arraykit.ops.declaration import argument, declare
from arraykit.pipeline import image_files, listing
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.image_files import ImageFile
from arraykit.pipeline.notes import Notes
from arraykit.pipeline.records import tar_files
from arraykit.pipeline.records.archives import ArchiveReader, Archives, find
from arraykit.pipeline.records.tar_files import Member
from arraykit.pipeline.sources import DataSet, Identity, each_of
from arraykit.types import MissingComponents

_LABEL = "cls"
_MOST_UNNAMED = 100  # components; more are files like cat.0.jpg and cat.1.jpg, which were meant as samples
_JPEG = ("jpg", "jpeg")
_INTEGER = re.compile(rb"\s*[+-]?\d{1,18}\s*")
_NO_SAMPLE = re.compile(r"(?:^|/)(?:\.[^/]*$|__MACOSX/)|^__[^/]*__(?:$|/)")  # hidden files, and WebDataset's own


def _extensions(value: Any) -> tuple[str, ...]:
    """rocAL puts all components in one set, which has them in sorted order."""
    groups = [value] if isinstance(value, str | set | frozenset) else value
    names = [name for group in groups for name in (sorted(group) if isinstance(group, set | frozenset) else [group])]
    return checks.many(checks.TEXT.where("", lambda name: all(name.split(";")))).convert(names)


_EXTENSIONS = checks.Check("""a list of extensions, such as ["jpg;png", "cls"] or [{"jpg", "cls"}]""", _extensions)

Sample = dict[str, Member]
"""By extension, in lower case."""


def _is_image(extension: str) -> bool:
    return image_files.is_image(f"sample.{extension}")


def _samples(entries: Iterable[Member | SampleError], faults: list[SampleError]) -> list[Sample]:
    """A sample's files need not be neighbours. A name that comes again starts another sample."""
    samples: list[Sample] = []
    latest: dict[str, Sample] = {}
    for entry in entries:
        if isinstance(entry, SampleError):
            faults.append(entry)
        elif (dot := entry.name.find(".", entry.name.rfind("/") + 1)) > 0 and not _NO_SAMPLE.search(entry.name):
            key, extension = entry.name[:dot], entry.name[dot + 1 :].lower()
            if key not in latest or extension in latest[key]:
                latest[key] = {}
                samples.append(latest[key])
            latest[key][extension] = entry
    return samples


class _Part(NamedTuple):
    name: str
    extensions: tuple[str, ...]
    """Any of them will do."""

    def of(self, sample: Sample) -> Member | None:
        return next((sample[extension] for extension in self.extensions if extension in sample), None)


def _parts(owner: str, ext: tuple[str, ...], samples: list[Sample]) -> list[_Part]:
    """The image, the other components, and the label."""
    parts = [_Part(name, tuple(each.lstrip(".") for each in name.lower().split(";"))) for name in ext]
    fullest = max(samples[:100], key=lambda sample: (any(map(_is_image, sample)), len(sample)))
    if not parts and len(fullest) > _MOST_UNNAMED:
        raise ValueError(
            f"{owner}: {len(fullest):,} files such as {next(iter(fullest.values())).name} are one sample, as they "
            "share their name up to its first dot; rename them, or list the components in ext"
        )
    parts = parts or [_Part(extension, (extension,)) for extension in sorted(fullest)]
    images = [part for part in parts if all(map(_is_image, part.extensions))]
    if not images:
        raise ValueError(
            f"{owner}: one of the components must be an image, such as jpg, got {[part.name for part in parts]}; "
            "name it in ext"
        )
    image = next((part for part in images if part.extensions[0].endswith(_JPEG)), images[0])
    parts.remove(image)
    if not ext and "." not in image.name:
        named = {part.name for part in parts}
        others = (each[1:] for each in sorted(image_files.EXTENSIONS) if each[1:] not in named)
        image = _Part("image", (*image.extensions, *others))
    elif image.extensions[0] in _JPEG:
        image = image._replace(extensions=image.extensions + _JPEG)
    return [image, *parts, _Part(_LABEL, (_LABEL,))]


class _Shards:
    def __init__(self, archives: Archives, parts: list[_Part], names: list[str], table: np.ndarray) -> None:
        """A sample's row of ``table`` has its archive, and an offset and a size for each part: zeros if it lacks it."""
        self._archives, self._names, self._table = archives, names, table
        self._folder = os.path.join(archives.root, "")
        self._columns = [(part.name, 2 * place + 1) for place, part in enumerate(parts[1:-1], 1)]

    def open(self, index: int) -> ImageFile:
        row, name, read = self._table[index].tolist(), self._names[index], self._archives.read
        number, path, components, label = row[0], self._folder + name, {}, None
        for component, column in self._columns:
            data = read(number, row[column], row[column + 1], path)
            components[component] = np.frombuffer(bytearray(data), np.uint8)
            label = data if row[column] == row[-2] else label
        if label is None:
            label = read(number, row[-2], row[-1], path) if row[-1] else b""
        notes = Notes(name, int(label) if _INTEGER.fullmatch(label) else -1, components)
        return image_files.from_bytes(path, read(number, row[1], row[2], path), notes)

    def identify(self, index: int) -> Identity:
        number, offset = self._table[index, :2].tolist()
        return *self._archives.identify(number, self._folder + self._names[index]), offset


@declare("readers.webdataset")
class WebDatasetReader(ArchiveReader):
    gives_files = True

    index_paths: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    ext: tuple[str, ...] = argument(_EXTENSIONS, ())
    missing_components_behavior: MissingComponents = argument(
        checks.choice(MissingComponents), MissingComponents.MISSING_COMPONENT_ERROR
    )

    def _indexes(self, archives: Archives) -> list[str]:
        paths = []
        for given in self.index_paths:
            folder, names = find(self.name, given, listing.matcher(["*.idx", "*.index", "*.txt"]), "index files")
            paths += [os.path.join(folder, name) for name in names]
        if paths and len(paths) != len(archives.paths):
            raise ValueError(
                f"{self.name}: index_paths must have a file for each of the {len(archives.paths)} archives, in their "
                f"order, got {len(paths)}"
            )
        return paths

    def _lacking(self, parts: list[_Part], members: list[Member | None]) -> _Part | None:
        """The image is always needed, and the label, which is last, never."""
        needed = 1 if self.missing_components_behavior == MissingComponents.MISSING_COMPONENT_EMPTY else -1
        return next((part for part, member in zip(parts[:needed], members, strict=False) if not member), None)

    def open(self) -> DataSet:
        archives = self.archives(listing.matcher(["*.tar"]), "uncompressed .tar files")
        indexes, table = self._indexes(archives), array.array("q")
        faults: list[SampleError] = []
        parts: list[_Part] = []
        names: list[str] = []
        for number, archive_name in enumerate(archives.names):
            archive = archives.open(number)
            read = functools.partial(tar_files.read_index, self.name, indexes[number]) if indexes else tar_files.scan
            samples = _samples(read(archive), faults)
            parts = parts or (_parts(self.name, self.ext, samples) if samples else [])
            for sample in samples:
                members = [part.of(sample) for part in parts]
                if not (lacking := self._lacking(parts, members)):
                    names.append(f"{archive_name}/{cast(Member, members[0]).name}")
                    table.append(number)
                    for member in members:
                        table.extend(member[1:] if member else (0, 0))
                elif self.missing_components_behavior != MissingComponents.MISSING_COMPONENT_SKIP:
                    faults.append(_incomplete(archive.path, sample, lacking))
        shards = _Shards(archives, parts, names, np.frombuffer(table, np.int64).reshape(-1, 1 + 2 * len(parts)))
        found = listing.Listing(archives.root, names, np.zeros(len(names), np.int64), ())
        return DataSet(found, each_of(shards.open), shards.identify, noted=True, faults=faults)


def _incomplete(path: str, sample: Sample, lacking: _Part) -> SampleError:
    return SampleError(
        f"{path}/{next(iter(sample.values())).name}",
        f"its sample has {', '.join(sample)} but no {lacking.name}, which ext and missing_components_behavior require",
    )
