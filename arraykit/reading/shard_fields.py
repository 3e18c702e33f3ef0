"""The readers of ``ak.data.webdataset``: one for each field that is a file, all on one scan of the shards.

The first of them also reads the small files of the other fields, and gives their values as components.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.columns import BYTES, COMPONENTS, LABEL, PATH, Table
from arraykit.errors import SampleError, printable
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.reading import shard_values, tar_samples
from arraykit.reading.shard_values import FILE, Parse, ShardField
from arraykit.reading.tar_files import Member
from arraykit.reading.tar_samples import Part, SampleMembers
from arraykit.reading.webdataset import ShardScan, WebDatasetReader
from arraykit.remote import Access
from arraykit.sources.contracts import OPENED, Index
from arraykit.sources.runs import LANES, RunSampler
from arraykit.tasks import Task, TaskList, even_chunks

_PROBED = 32  # samples, to tell what a field's values are
_ROWS_AT_ONCE = 1024
_LONGEST_RUN, _RUN_BYTES = 16, 2 << 20
_FIELDS = checks.many(checks.TEXT.where("a field of ak.data.webdataset", lambda text: bool(ShardField.of(text))))


class ScannedShards:
    """The scanned shards, and how to read each field that is no file. Part ``i`` of the scan is of field ``i``."""

    def __init__(self, owner: str, fields: Sequence[ShardField], scan: ShardScan, access: Access) -> None:
        self.scan = scan
        self.access = access
        self.fields = [field for field, part in zip(fields, scan.parts, strict=False) if part.extensions]
        """The fields, without the default label if the samples do not have one."""
        self.parsers: dict[str, Parse] = {}
        self.classes: dict[str, Sequence[str]] = {}
        every = np.arange(len(scan.table))
        probed = every[:: max(len(every) // _PROBED, 1)][:_PROBED]
        for place, field in enumerate(self.fields):
            if field.kind == FILE:
                continue
            try:
                self.parsers[field.name], self.classes[field.name] = shard_values.parser(
                    field, list(self._readable(place, probed)), functools.partial(self._readable, place, every)
                )
            except ValueError as error:
                path = printable(scan.found.path(0))
                raise ValueError(
                    f"{owner}: the {field.column} of {path} {error}; check the field {field.name}"
                ) from None

    def _files(self, place: int, indices: np.ndarray) -> Iterator[bytes | SampleError]:
        """The file of one field, for each of those samples. No other file is read."""
        for start in range(0, len(indices), _ROWS_AT_ONCE):
            rows = self.scan.table[chosen := indices[start : start + _ROWS_AT_ONCE]]
            table = Table(len(rows))
            table.add(PATH, self.scan.found.paths(chosen))
            tasks = self.scan.archives.read_column(table, rows[:, 0], rows[:, 1 + 2 * place], rows[:, 2 + 2 * place])
            self.access.bound(TaskList(tasks, even_chunks(table.count, table.count)).run)()
            yield from (table.errors.get(row) or table.bytes_at(row, BYTES) for row in range(table.count))

    def _readable(self, place: int, indices: np.ndarray) -> Iterator[bytes]:
        return (data for data in self._files(place, indices) if isinstance(data, bytes))

    def value(self, field: ShardField, data: bytes, path: str) -> Any:
        try:
            return self.parsers[field.name](data)
        except ValueError as error:
            raise SampleError(path, f"its {field.column or 'cls'} {error}") from None

    def values(self, name: str, indices: np.ndarray) -> list[Any]:
        """One field of those samples. Raises the ``SampleError`` of the first that has none."""
        place = [field.name for field in self.fields].index(name)
        values = []
        for index, data in zip(indices.tolist(), self._files(place, indices), strict=True):
            if isinstance(data, SampleError):
                raise data
            values.append(self.value(self.fields[place], data, self.scan.found.path(index)))
        return values


@declare("readers.shard_fields")
class ShardFields(WebDatasetReader):
    fields: tuple[str, ...] = argument(_FIELDS, ())
    """Each ``ShardField``, as JSON. Fields of files come first."""
    place: int = argument(checks.integer(0), 0)
    """The index of the field whose files this reader gives."""
    shuffle_run: int = argument(checks.integer(0), 1)
    """How many neighbours a shuffle keeps near each other. 0 chooses by the samples' number and sizes."""

    def validate(self) -> None:
        if self.place >= len(self.fields):
            raise ValueError(f"{self.name}: place must be below its {len(self.fields)} fields, got {self.place}")

    def _fields(self) -> list[ShardField]:
        return list(map(ShardField.of, self.fields))

    def named_components(self) -> Sequence[str]:
        return [field.component() for field in self._fields() if field.column]

    def parts(self, samples: list[SampleMembers]) -> list[Part]:
        """Returns a part for each field, and then an empty one in place of ``WebDatasetReader``'s label."""
        present = sorted({component for sample in samples for component in sample})
        parts = []
        for field in self._fields():
            part = Part.named(field.component() or "cls")
            if field.kind == FILE and not field.column:
                part = self._image(samples, present)
            elif not any(map(part.of, samples)):
                if field.column:
                    raise ValueError(
                        f"webdataset: {field.name} is to come from {field.component()!r}, but the samples have only "
                        f"{present!r:.300}; give one of those"
                    )
                part = Part("", ())
            parts.append(part)
        return [*parts, Part("", ())]

    def _image(self, samples: list[SampleMembers], present: list[str]) -> Part:
        try:
            return tar_samples.parts_of(self.name, (), samples, strict=True)[0]
        except ValueError:
            raise ValueError(
                f"webdataset: it cannot tell which of {present!r:.300} is the image; name the fields, as in "
                'image=ak.data.Image("jpg")'
            ) from None

    def fault(
        self, path: str, sample: SampleMembers, parts: list[Part], members: list[Member | None]
    ) -> SampleError | None:
        for part, member in zip(parts, members, strict=True):
            if member is None and part.extensions:
                name = next(iter(sample.values())).name
                return SampleError(f"{path}/{name}", f"its sample has {', '.join(sample)} but no {part.name}")
        return None

    def contents(self, callables: Mapping[str, Any]) -> ScannedShards:
        """Scans the shards. The result is cached in ``callables[OPENED]``, for the readers of the other fields."""
        opened = callables.get(OPENED, {})
        key = ScannedShards, self.file_root, self.files, self.index_paths, self.fields, self.storage_options
        if key not in opened:
            with (access := Access(self.storage_options)).entered():
                opened[key] = ScannedShards("webdataset", self._fields(), self.scan(), access)
        return opened[key]

    def _run(self, table: np.ndarray) -> int:
        """The length of a shuffled run.

        By default it is a power of two, so that runs end where read-ahead strides do.
        """
        if self.shuffle_run or len(table) <= 2 * LANES * _LONGEST_RUN:  # so few lie close enough in any order
            return self.shuffle_run or 1
        fitting = _RUN_BYTES * len(table) // max(int(table[:, 2::2].sum()), 1)
        return min(1 << max(fitting.bit_length() - 1, 0), _LONGEST_RUN)

    def open_with(self, callables: Mapping[str, Any]) -> Index:
        contents = self.contents(callables)
        scan, fields = contents.scan, contents.fields
        values = [] if self.place else [place for place, field in enumerate(fields) if field.kind != FILE]
        places = [self.place, *values, len(scan.parts) - 1]
        labels = [field.name for field in fields if field.kind == shard_values.LABEL]
        if not scan.parts:  # there is no sample, which the engine reports
            return self.index_for(scan)
        data = self.index_for(
            scan._replace(
                parts=[scan.parts[place]._replace(name=str(place)) for place in places],
                found=scan.found._replace(classes=tuple(contents.classes[labels[0]]) if labels else ()),
                table=scan.table[:, [0, *(1 + 2 * place + half for place in places for half in (0, 1))]],
                faults=[] if self.place else scan.faults,
            )
        )

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            def parse() -> None:
                for row, files in enumerate(table[COMPONENTS].tolist()):
                    own = table[COMPONENTS][row] = {}
                    try:
                        for place in values if row not in table.errors else ():
                            field = fields[place]
                            own[field.name] = contents.value(field, files[str(place)].tobytes(), table[PATH][row])
                    except SampleError as error:
                        table.errors[row] = error
                    if labels:
                        table[LABEL][row] = own.get(labels[0], -1)

            tasks = data.take(table, indices)
            table.afterwards += [parse] * bool(values)
            return tasks

        sampler = functools.partial(RunSampler, run=self._run(scan.table))
        return data._replace(take=take, sampler=sampler, access=contents.access)
