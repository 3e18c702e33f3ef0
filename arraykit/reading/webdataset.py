"""WebDataset: tar archives in which the files of a sample share the start of their name."""

import array
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from arraykit.columns import BYTES, COMPONENTS, LABEL, NAME, PATH, Column, Table
from arraykit.errors import SampleError
from arraykit.files import listing
from arraykit.files.listing import Listing
from arraykit.formats import signatures
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.reading import tar_files, tar_samples, unpacking
from arraykit.reading.archives import Archives, RecordReader, find
from arraykit.reading.remembering import remembered
from arraykit.reading.tar_files import BLOCK, Member
from arraykit.reading.tar_samples import Part, SampleMembers, Splitter
from arraykit.sources.contracts import Identity, Index
from arraykit.tasks import Task
from arraykit.types import MissingComponents

_INTEGER = re.compile(rb"\s*([+-]?\d{1,18})\s*")
_WHOLE_NUMBER = re.compile(rb"(?:\xef\xbb\xbf)?\s*([+-]?\d{1,18})(?:\.0*)?\s*")
_NO_SAMPLE = re.compile(r"(?:^|/)(?:\.[^/]*$|__MACOSX/)|^__[^/]*__(?:$|/)")  # hidden files, and WebDataset's own
_MISPLACED = "it is not where its index says; make the index again, or leave index_paths out"
_BYTE = np.dtype(np.uint8)
_COMPRESSED = [*(f"*.tar{ending}" for ending in unpacking.ENDINGS), *(f"*{end}" for end in unpacking.TAR_ENDINGS)]


def _extensions(value: Any) -> tuple[str, ...]:
    """Flattens ``ext`` to a list. rocAL puts all components in one set, whose items are taken in sorted order."""
    groups = [value] if isinstance(value, str | set | frozenset) else value
    names = [name for group in groups for name in (sorted(group) if isinstance(group, set | frozenset) else [group])]
    return checks.many(checks.TEXT.where("", lambda name: all(name.split(";")))).convert(names)


_EXTENSIONS = checks.Check("""a list of extensions, such as ["jpg;png", "cls"] or [{"jpg", "cls"}]""", _extensions)


def _bytes_of(what: str, part: int) -> Column:
    return Column(f"{what} of part {part}", BYTES.dtype)


class ShardScan(NamedTuple):
    """Where the files of all samples lie."""

    archives: Archives
    parts: list[Part]
    """The image, the components and the label."""
    found: Listing
    table: np.ndarray
    """A row for each sample: its archive's number, then an offset and a size for each part, or zeros if it has none."""
    faults: list[SampleError]


class _Shards:
    """Gives a batch's columns from the table of where each sample's files lie."""

    def __init__(self, reader: "WebDatasetReader", scan: ShardScan) -> None:
        archives, parts, found, table, _ = scan
        self._reader = reader
        self._archives = archives
        self._found = found
        self._table = table
        self._components = [part.name for part in parts[1:-1]]
        label_offsets = table[:, -2] if len(table) else np.zeros(0, np.int64)
        has_labels = bool(label_offsets.any())
        allows_gaps = reader.missing_components_behavior == MissingComponents.MISSING_COMPONENT_EMPTY
        self._needs_labels = reader.strict and not allows_gaps and has_labels
        # A label that is also a component is read once.
        same = (part for part in range(1, len(parts)) if np.array_equal(table[:, 1 + 2 * part], label_offsets))
        self._label_part = next(same) if has_labels else 0
        self._read_parts = [0] if reader.follows_reader else sorted({*range(len(parts) - 1), self._label_part})

    def has_targets(self) -> bool:
        return len(self._read_parts) > 1

    def take(self, table: Table, indices: np.ndarray) -> list[Task]:
        rows = self._table[indices]
        numbers = rows[:, 0]
        offsets = rows[:, 1::2]
        sizes = rows[:, 2::2]
        table.add(PATH, self._found.paths(indices))
        tasks = []
        for part in self._read_parts:
            column = _bytes_of("content", part) if part else BYTES
            tasks += self._archives.read_column(table, numbers, offsets[:, part], sizes[:, part], column)
            if self._reader.index_paths:
                starts = np.maximum(offsets[:, part] - BLOCK, 0)
                lengths = BLOCK * (offsets[:, part] > 0)
                tasks += self._archives.read_column(table, numbers, starts, lengths, _bytes_of("header", part))

        def finish() -> None:
            """Adds the annotations. Their errors replace those of a decoder's probe, but not those of reading."""
            is_read = (table[BYTES]["address"] != 0) | (sizes[:, 0] == 0)
            for part in self._read_parts[1:]:
                is_read &= table[_bytes_of("content", part)]["size"] == sizes[:, part]
            problems = {} if self._reader.follows_reader else self._annotate(table, indices, offsets[:, -1] > 0)
            if self._reader.index_paths:
                problems |= dict.fromkeys(self._misplaced(table, offsets, sizes), _MISPLACED)
            for row, problem in problems.items():
                if is_read[row] or row not in table.errors:
                    table.errors[row] = SampleError(table[PATH][row], problem)

        table.afterwards.append(finish)
        return tasks

    def _misplaced(self, table: Table, offsets: np.ndarray, sizes: np.ndarray) -> list[int]:
        """The rows that have a file which is not where the index file says."""
        is_wrong = np.zeros(table.count, bool)
        for part in self._read_parts:
            rows = np.flatnonzero(offsets[:, part])
            headers = table.pop_bytes(_bytes_of("header", part))
            headers = list(map(headers.__getitem__, rows.tolist()))
            is_wrong[rows] |= ~np.array(tar_files.have_sizes(headers, sizes[rows, part].tolist()), bool)
        return np.flatnonzero(is_wrong).tolist()

    def _annotate(self, table: Table, indices: np.ndarray, has_label: np.ndarray) -> dict[int, str]:
        """Adds names, labels and components. Returns the problem of each row whose label is wrong or missing."""
        contents = {part: table.pop_bytes(_bytes_of("content", part)) for part in self._read_parts[1:]}
        table.add(NAME, self._found.names_at(indices))
        rows: list[dict[str, np.ndarray]] = [{} for _ in range(table.count)]
        for part, name in enumerate(self._components, 1):
            for own, values in zip(rows, map(np.frombuffer, contents[part], itertools.repeat(_BYTE)), strict=True):
                own[name] = values
        table.add(COMPONENTS, rows)

        texts = contents.get(self._label_part, [bytearray()] * table.count)
        name = self._reader.label
        matches = list(map((_WHOLE_NUMBER if self._reader.strict else _INTEGER).fullmatch, texts))
        table.add(LABEL, np.array([int(match[1]) if match else -1 for match in matches], np.int64))
        problems = {}
        for row in [row for row, match in enumerate(matches) if not match] if self._reader.strict else ():
            if has_label[row]:
                problems[row] = (
                    f"its {name} must be an integer, got {bytes(texts[row][:60])!r}; with label=None there are no "
                    "labels, and batch.components has the bytes"
                )
            elif self._needs_labels:
                problems[row] = f"it has no {name}, which gives the other samples their labels"
        return problems

    def identify(self, index: int) -> Identity:
        number, offset = self._table[index, :2].tolist()
        return *self._archives.identify(number, self._found.path(index)), offset


@declare("readers.webdataset")
class WebDatasetReader(RecordReader):
    index_paths: tuple[str, ...] = argument(checks.many(checks.PATH), ())
    ext: tuple[str, ...] = argument(_EXTENSIONS, ())
    missing_components_behavior: MissingComponents = argument(
        checks.choice(MissingComponents), MissingComponents.MISSING_COMPONENT_ERROR
    )
    split: str = argument(checks.one_of(*tar_samples.SPLITS), "first_dot")
    """Where a file's name divides into its sample and its component."""
    label: str = argument(checks.TEXT, "cls")
    """The component that holds the label; empty for none."""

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

    def _members(
        self, archives: Archives, number: int, index: str | None
    ) -> tuple[list[Member], list[str], list[SampleError]]:
        """The files of one archive's samples, their names with an extension each, and the archive's faults."""
        faults: list[SampleError] = []
        archive = archives.unpacked(number, tar_files.is_tar, faults) if self.unpacks else archives.open(number)
        members: list[Member] = []
        names: list[str] = []
        entries: Iterable[Member | SampleError] = (
            tar_files.read_index(self.name, index, archive)
            if index
            else remembered(
                archive, f"tar {self.strict}", lambda: list(tar_files.scan(archive, self.strict)), Member._make
            )
        )
        for entry in entries:
            if isinstance(entry, SampleError):
                faults.append(entry)
                continue
            name = entry.name
            if _NO_SAMPLE.search(name):
                continue
            if name.rfind(".") <= name.rfind("/"):  # with no extension, only an image is a sample
                if not (self.strict and (kind := signatures.recognised(archive.read(entry.offset, signatures.BYTES)))):
                    continue
                name = f"{name}.{kind.extension}"
            members.append(entry)
            names.append(name)
        return members, names, faults

    def named_components(self) -> Sequence[str]:
        """The components that the user asked for."""
        return self.ext

    def parts(self, samples: list[SampleMembers]) -> list[Part]:
        """The image, the other components, and the label."""
        parts = tar_samples.parts_of(self.name, self.ext, samples, self.strict)
        label = Part.named(self.label) if self.label else Part("", ())
        if self.follows_reader and self.ext and (others := [part.name for part in parts[1:] if part != label]):
            raise ValueError(f"{self.name}: only a pipeline's first reader gives components; name {others} in its ext")
        if self.label not in ("", "cls") and not any(map(label.of, samples)):
            raise ValueError(f"{self.name}: label is {self.label!r}, but samples have only {list(samples[0])!r:.300}")
        return [*parts, label]

    def fault(
        self, path: str, sample: SampleMembers, parts: list[Part], members: list[Member | None]
    ) -> SampleError | None:
        """Returns why a sample cannot be read as the others are, or None.

        It always needs an image, and never a label.
        """
        needed = 1 if self.missing_components_behavior == MissingComponents.MISSING_COMPONENT_EMPTY else -1
        if None in members[:needed]:
            lacking = parts[members.index(None)].name
            problem = f"but no {lacking}, which ext and missing_components_behavior require"
        elif self.strict and not self.ext and (image := tar_samples.unread_image(sample, parts[0], members)):
            problem = f'and its {image} would be lost; name the components in ext, or pass split="last_dot"'
        else:
            return None
        return SampleError(
            f"{path}/{next(iter(sample.values())).name}", f"its sample has {', '.join(sample)} {problem}"
        )

    def scan(self) -> ShardScan:
        archives = self.archives(listing.matcher(["*.tar", *_COMPRESSED * self.unpacks]), ".tar files")
        indexes = self._indexes(archives)
        table = array.array("q")
        split = Splitter(self.split, [each for name in self.named_components() for each in Part.named(name).extensions])
        skips = self.missing_components_behavior == MissingComponents.MISSING_COMPONENT_SKIP
        faults: list[SampleError] = []
        parts: list[Part] = []
        names: list[str] = []
        listed = archives.each(lambda number: self._members(archives, number, indexes[number] if indexes else None))
        for number, (files, file_names, own_faults) in enumerate(listed):
            faults += own_faults
            samples = tar_samples.grouped(files, split(file_names))
            parts = parts or (self.parts(samples) if samples else [])
            for sample in samples:
                members = [part.of(sample) for part in parts]
                if not (fault := self.fault(archives.paths[number], sample, parts, members)):
                    names.append(f"{archives.names[number]}/{cast(Member, members[0]).name}")
                    table.append(number)
                    for member in members:
                        table.extend(member[1:] if member else (0, 0))
                elif not (skips and None in members[:-1]):
                    faults.append(fault)
        found = Listing(archives.root, names, np.zeros(len(names), np.int64), ())
        return ShardScan(archives, parts, found, np.frombuffer(table, np.int64).reshape(-1, 1 + 2 * len(parts)), faults)

    def index_for(self, scan: ShardScan) -> Index:
        shards = _Shards(self, scan)
        annotates = not self.follows_reader
        return Index(
            scan.found, shards.take, shards.identify, None, annotates, scan.faults, has_targets=shards.has_targets
        )

    def open(self) -> Index:
        return self.index_for(self.scan())
