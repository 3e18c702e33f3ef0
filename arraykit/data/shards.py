"""The data set of WebDataset's tar files."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from arraykit.data.audio import Audio
from arraykit.data.dataset import Dataset
from arraykit.data.fields import Array, Field, Image, Label, Pixels, Text
from arraykit.data.sample import BATCH_LABELS, Role, Sample, SampleField
from arraykit.errors import printable
from arraykit.files import paths
from arraykit.formats import image_files
from arraykit.formats.audio import names as sounds
from arraykit.ops.core import checks
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.graph.builder import current
from arraykit.reading.archives import located
from arraykit.reading.shard_fields import ScannedShards, ShardFields
from arraykit.reading.shard_values import ARRAY, FILE, LABEL, TEXT, VALUE, ShardField
from arraykit.sources.contracts import OPENED

_NAME = "webdataset"
_EXTENSION = checks.TEXT.where('an extension such as "jpg", "jpg;png" or "json.key"', lambda text: all(text.split(";")))


def _stacked(values: list[Any]) -> Any:
    """Returns numbers, or arrays of one shape, as one array. Anything else stays a list."""
    is_numeric = all(type(value) is int or isinstance(value, np.ndarray | np.number) for value in values)
    return np.array(values) if values and is_numeric and len(set(map(np.shape, values))) == 1 else values


def _component(name: str, batch: Batch) -> Any:
    return _stacked(list(batch.components.get(name, ())))


def _field(name: str, given: Any) -> Field:
    """Returns the field that was given. A bare extension means an ``Image`` or ``Array`` if it is one of theirs."""
    if not isinstance(given, Field):
        ending = _EXTENSION(_NAME, name, given).lower().partition(";")[0].rpartition(".")[2]
        is_key = "json." in given.lower()
        if f".{ending}" in sounds.EXTENSIONS and not is_key:
            return Audio(given)
        return (
            Image if f".{ending}" in image_files.EXTENSIONS and not is_key else Array if ending == "npy" else Field
        )(given)
    _EXTENSION(_NAME, f"the column of {name}", given.column)
    return given


def _described(name: str, field: Field) -> ShardField:
    column = field.column.lstrip(".")
    if isinstance(field, Pixels) or (isinstance(field, Array) and column.lower().endswith("npy")):
        return ShardField(name, FILE, column)
    if isinstance(field, Array):
        field.allow_only("texts or JSON values", "dtype")
        return ShardField(name, ARRAY, column, dtype=None if field.dtype is None else field.dtype.name)
    if isinstance(field, Label):
        return ShardField(name, LABEL, column, classes=field.classes)
    if type(field) in (Field, Text):
        return ShardField(name, TEXT if isinstance(field, Text) else VALUE, column)
    if type(field).decoded is Field.decoded:
        raise TypeError(
            f"{_NAME}: {name} is {field!r}, which shards cannot give; take its values with a bare extension"
        )
    return ShardField(name, FILE, column)


class Shards(Dataset):
    """The data set that ``webdataset`` returns."""

    def __init__(self, arguments: dict[str, Any], fields: dict[str, Field]) -> None:
        """``arguments`` are those of the reader, apart from the fields."""
        self._fields = fields
        described = sorted((_described(*pair) for pair in fields.items()), key=lambda field: field.kind != FILE)
        self._arguments: dict[str, Any] = arguments | {"fields": list(map(json.dumps, described))}

    def _contents(self) -> ScannedShards:
        return ShardFields(**self._arguments).contents({OPENED: self._opened})

    def add_fields(self, sampling: Mapping[str, Any]) -> Sample:
        entries: dict[str, SampleField] = {}
        for place, (name, kind, *_) in enumerate(self._contents().fields):
            if kind == FILE or not place:
                files = current(_NAME).add(
                    ShardFields, **self._arguments, place=place, follows_reader=place > 0, **sampling
                )
            if kind == FILE:
                entries[name] = self._fields[name].decoded(files)
            elif kind == LABEL and not any(entry.role == Role.LABEL for entry in entries.values()):
                entries[name] = SampleField(Role.LABEL, read=BATCH_LABELS)
            else:
                entries[name] = SampleField(
                    Role.LABEL if kind == LABEL else Role.VALUE, read=functools.partial(_component, name)
                )
        return Sample({name: entries[name] for name in self._fields if name in entries})

    def _values(self, field: str, indices: np.ndarray) -> Any:
        if field not in self._contents().parsers:
            return super()._values(field, indices)
        return _stacked(self._contents().values(field, indices))


def webdataset(
    urls: Any,
    *,
    storage_options: Mapping[str, Any] | None = None,
    index_paths: Any = None,
    shuffle_run: int | None = None,
    **fields: Field | str,
) -> Dataset:
    """Opens WebDataset's tar files, in which a sample's files share the start of their name: ``7.jpg``, ``7.cls``.

    Args:
        urls: A shard, a folder of shards, a pattern such as ``"s3://bucket/train-{000..127}.tar"``, or a list. Shards
            may be compressed.
        storage_options: The keys and settings for URLs, as fsspec takes them.
        index_paths: The index files that DALI's ``wds2idx`` writes, which save reading the shards to list them.
        shuffle_run: A shuffled epoch keeps runs of this many neighbours near each other, so that one request brings
            them all. By default it is up to 16 for a large remote data set, and otherwise 1, which is a plain shuffle.
        **fields: For each field's name, an extension, or a field such as ``Image("jpg")``. ``"json.key"`` names a value
            within a JSON file.

    Returns:
        A data set with those fields. If none is named, it has ``image``, and ``label`` if samples have a ``cls`` file.

    Example:
        data = ak.data.webdataset("shards/{000..127}.tar", image=ak.data.Image("jpg"), caption="txt")
    """
    if "name" in fields:
        raise ValueError(f"{_NAME}: every sample has a name already; call that field something else")
    chosen = {name: _field(name, given) for name, given in fields.items()} or {"image": Image(""), "label": Label("")}
    arguments = located(_NAME, urls, storage_options)
    if not arguments["file_root"]:
        raise ValueError(f"{_NAME}: urls must be a shard, a folder, a pattern or a list, got {urls!r}")
    if index_paths is not None:
        indexes = located(_NAME, index_paths, arguments["storage_options"])
        root = paths.absolute(indexes["file_root"] or "")
        arguments["index_paths"] = [os.path.join(root, name) for name in indexes.get("files", ())] or [root]
        arguments["storage_options"] = indexes["storage_options"]
    run = checks.optional(checks.integer(1))(_NAME, "shuffle_run", shuffle_run)
    arguments |= {
        "file_root": paths.absolute(arguments["file_root"]),
        "shuffle_run": run or (0 if paths.prefix_of(arguments["file_root"]) else 1),
        "unpacks": True, "strict": True, "split": "auto", "label": "",
    }  # fmt: skip
    data = Shards(arguments, chosen)
    if not len((scan := data._contents().scan).table):
        raise (
            scan.faults[0]
            if scan.faults
            else ValueError(f"{_NAME}: {printable(scan.found.root)} has no samples; check the shards")
        )
    if not fields and sounds.is_sound(scan.found.names[0]):
        data = Shards(arguments, {"audio": Audio(""), "label": Label("")})
    len(data)
    return data
