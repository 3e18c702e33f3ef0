"""The data sets that are made of columns: ``table``, ``arrays`` and ``wrap``."""

import codecs
import contextlib
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.data import object_columns, objects
from arraykit.data.audio import Audio
from arraykit.data.dataset import Dataset
from arraykit.data.fields import Array, Field, Image, Label, Mask, Pixels, Text
from arraykit.data.objects import Boxes, Keypoints, PerObject
from arraykit.data.sample import BATCH_LABELS, Role, Sample, SampleField
from arraykit.errors import SampleError
from arraykit.files import paths
from arraykit.formats.arrays import is_array_file
from arraykit.formats.arrays.arranging import VOLUMES
from arraykit.formats.audio import names as sounds
from arraykit.formats.image_files import EXTENSIONS
from arraykit.locks import cached_property
from arraykit.ops.core import checks
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.graph.builder import current
from arraykit.reading.tabular import frames, stored_arrays, table_files, values
from arraykit.reading.tabular.contents import Content, content_of, unwrapped
from arraykit.reading.tabular.reader import ColumnArrays, ColumnFiles, ColumnReader, ColumnValues
from arraykit.reading.tabular.rows import PLACE, Rows
from arraykit.reading.tabular.values import ValueSpec
from arraykit.remote import STORAGE_OPTIONS, Access
from arraykit.sources.contracts import OPENED
from arraykit.types import Layout

_OF_THREE_AXES = Layout.NHWC, Layout.NCHW

_REPEATS = 16  # samples that are read twice, to see whether a user's class is random


def _codec(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError from None


_ENCODING = checks.Check('the name of an encoding, such as "cp1252"', _codec)


def _component(name: str, batch: Batch) -> Any:
    found = batch.components[name]
    return values.together(found) if isinstance(found, list) else found


def _column(owner: str, name: str, given: Any) -> str:
    if isinstance(given, int | np.integer) and not isinstance(given, bool) and given >= 0:
        return f"{PLACE}{given}"
    if not isinstance(given, str):
        raise TypeError(
            f"{owner}: {name} must be a column's name or place, a list of those, or a field such as "
            f"ak.data.Image(column), got {given!r:.100}"
        )
    return given


def _is_several(column: Any) -> bool:
    return isinstance(column, list | tuple | range) or (np.ndim(column) == 1 and len(column) > 0)


def _columns(owner: str, name: str, field: Field) -> list[str]:
    """The columns that a field is made of."""
    if not _is_several(field.column):
        return [_column(owner, name, field.column)]
    if type(field) not in (Field, Array, Boxes, Keypoints) or not len(field.column):
        raise TypeError(f"{owner}: {name} is {field!r}, but only an Array, Boxes or Keypoints can be a list of columns")
    return [_column(owner, name, each) for each in field.column]


class ReaderField(NamedTuple):
    """How a field of files or arrays is read: by a reader of its own, of this class and with these arguments."""

    kind: type[ColumnReader]
    arguments: dict[str, Any]


class Columns(Dataset):
    """The data set that ``table``, ``arrays`` and ``wrap`` return. ``form`` is the name of that function.

    ``source`` is the user's object, if the data is in memory, and ``where`` has the readers' arguments that locate it
    otherwise. Without ``fields``, each column becomes a field.
    """

    def __init__(self, form: str, source: Any, fields: Mapping[str, Any], **where: Any) -> None:
        self._form = form
        self._source = source
        self._fields = {name: given if isinstance(given, Field) else Field(given) for name, given in fields.items()}
        self._where = {"form": form, "is_in_memory": source is not None, **where}
        if not self._fields:
            with (rows := self._rows()).access.entered():
                self._fields = _all_columns(rows)
        has_image = any(isinstance(each, Image) for each in self._fields.values())
        has_image |= form != "table" and "image" in self._fields
        self._objects: dict[str, PerObject] = object_columns.object_fields(self._fields, has_image)
        len(self)  # so that a wrong path, column or cell is an error here

    @cached_property
    def _is_repeatable(self) -> bool:
        """Reads a few items twice, since a user's class may augment at random.

        A class that flips half of its items passes this test once in 65,536 times.
        """
        if self._form != "wrap" or not len(self):
            return True
        for index in np.linspace(0, len(self) - 1, _REPEATS, dtype=int).tolist():
            with contextlib.suppress(SampleError):  # a bad sample is reported in its own batch
                first, second = self[index], self[index]
                try:
                    np.testing.assert_equal(first, second)  # which goes into dicts and lists, and takes NaN for NaN
                except AssertionError:
                    return False
        return True

    def _arguments(self) -> dict[str, Any]:
        columns = (each for name, field in self._fields.items() for each in _columns(self._form, name, field))
        return self._where | {"columns": list(dict.fromkeys(columns))}

    def _rows(self) -> Rows:
        """Opens the table. While there are no fields yet, the result has all columns, and is not cached."""
        callables = {OPENED: self._opened if self._fields else {}, self._form: self._source}
        return ColumnValues(**self._arguments()).rows(callables)

    @cached_property
    def _ways(self) -> dict[str, tuple[Field, ReaderField | ValueSpec]]:
        """What each field is, once its cells have been looked at, and how it is read."""
        rows = self._rows()
        ways = dict[str, tuple[Field, ReaderField | ValueSpec]]()
        with rows.access.entered():
            for name, given in self._fields.items():
                columns = _columns(self._form, name, given)
                for column in columns:
                    rows.column(column)
                if name in self._objects:
                    key = objects.keys_of(self._form, self._objects)[name]
                    ways[name] = self._objects[name], object_columns.described(key, self._objects[name], rows, columns)
                    continue
                field = self._meant(name, given, rows, columns[0]) if type(given) is Field else given
                ways[name] = field, _way(name, field, rows, columns)
        reads = [(field, way.arguments) for field, way in ways.values() if isinstance(way, ReaderField)]
        if any(isinstance(field, Image) and own.get("output_layout") in VOLUMES for field, own in reads):
            for field, own in reads:  # beside a volume, a mask's three axes are depth, height and width
                if isinstance(field, Mask) and not field.layout and own.get("output_layout") in _OF_THREE_AXES:
                    own["output_layout"] = Layout.NCDHW
        return ways

    def _meant(self, name: str, field: Field, rows: Rows, column: str) -> Field:
        """Infers the field for a bare column. In a table it stays as it is, but integers may be the labels."""
        if _is_several(field.column):
            return Array(field.column)
        if name == "name":
            return Text(field.column)
        first = rows.first(column)
        if self._form != "table":
            if _is_sound(first) and (name == "audio" or not isinstance(first, str)):
                return Audio(field.column)
            kind = {"image": Image, "mask": Mask}.get(name)
            if kind or (np.ndim(first) > 0 if isinstance(first, np.ndarray) else content_of(first) == Content.PILLOW):
                return (kind or (Array if isinstance(first, np.ndarray) else Image))(field.column)
        if name != "label":
            return field
        if self._form != "table":
            return Label(field.column) if isinstance(first, int | np.integer | str) else field
        with rows.blaming(column):
            numbers = rows.column(column).numbers()
        return Label(field.column) if numbers is not None and numbers.dtype.kind in "iu" else field

    def add_fields(self, sampling: Mapping[str, Any]) -> Sample:
        builder = current(self._form)
        shared = {**self._arguments(), **sampling}
        if self._source is not None:
            builder.add_source(self._form, self._source, self._form)
        described = {name: way for name, (_, way) in self._ways.items() if isinstance(way, ValueSpec)}
        of_objects = {name: described.pop(name) for name in self._objects}
        plain = list(described.values())
        labels = (way for way in plain if way.kind == values.LABEL)
        label = min(labels, key=lambda way: way.name != "label", default=None)  # the one that mixup mixes
        leading: dict[str, Any] = {"leads": True, "values": [way.text() for way in plain if way is not label]}
        if label:
            leading |= {"label": label.columns[0], "classes": label.classes}
        entries = {way.name: SampleField(Role.VALUE, read=functools.partial(_component, way.name)) for way in plain}
        if label:
            entries[label.name] = SampleField(Role.LABEL, read=BATCH_LABELS)
        entries |= {name: objects.entry_of(way.name) for name, way in of_objects.items()}
        if of_objects and not any(field.role == Role.IMAGE for field, _ in self._ways.values()):
            raise ValueError(f"{self._form}: {next(iter(of_objects))} must lie on an image; add an ak.data.Image")
        # The first image leads, and so gives the samples their names.
        for name, (field, way) in sorted(self._ways.items(), key=lambda item: item[1][0].role != Role.IMAGE):
            if isinstance(way, ReaderField):
                kind = way.kind
                if leading and of_objects:
                    kind, more = object_columns.reading(kind, self._objects, list(of_objects.values()))
                    leading |= more
                node = builder.add(kind, **shared, **way.arguments, **leading)
                is_files = way.kind.gives_files
                made = field.entries(name, node, entries) if is_files else {name: field.of_arrays(node)}
                entries |= {each: made[each] for each in made if each == name or each not in self._fields}
                leading = {}
        if leading:
            builder.add(ColumnValues, **shared, **leading)
        return Sample({name: entries[name] for name in self._fields} | entries)

    def grouped(self) -> Dataset:
        """The data set itself, unless its ``Boxes`` make one sample of all rows that name one image."""
        ways = self._ways.items()
        plain = [name for name, (_, way) in ways if isinstance(way, ValueSpec) and name not in self._objects]
        return object_columns.grouped(self, self._objects, plain, self._rows().where)


def _is_sound(cell: Any) -> bool:
    """Whether a cell is the bytes or the path of a sound file, or Hugging Face's struct of those."""
    if content_of(cell := unwrapped(cell)) == Content.BYTES:
        return sounds.starts_as_sound(bytes(cell[: sounds.SIGNATURE_BYTES]))
    return content_of(cell) == Content.PATH and sounds.is_sound(os.fspath(cell))


def _names_file(text: str) -> bool:
    """Whether a cell's text is a path or URL, and not numbers. A signed URL has no extension at its end."""
    return "://" in text or is_array_file(text.rstrip("/")) or os.path.splitext(text)[1].lower() in EXTENSIONS


def _way(name: str, field: Field, rows: Rows, columns: list[str]) -> ReaderField | ValueSpec:
    """Decides from a field's first cell whether it is a plain value, or needs a reader of files or of arrays."""
    if isinstance(field, Label):
        return ValueSpec(name, values.LABEL, columns, classes=field.classes)
    if type(field) is Field or isinstance(field, Text):
        return ValueSpec(name, values.TEXT if isinstance(field, Text) else values.BARE, columns)
    first = unwrapped(rows.first(columns[0]))
    content = content_of(first)
    if isinstance(field, Array):
        is_numeral = isinstance(first, str) and content == Content.PATH and not _names_file(first)
        if _is_several(field.column) or is_numeral or content == Content.OTHER:
            kind = values.VECTOR if _is_several(field.column) else values.NUMBER
            return ValueSpec(name, kind, columns, field.dtype and field.dtype.name, field.missing, field.decimal)
    if content == Content.OTHER:
        found = "its first cells are all empty" if first is None else f"its first cell is {first!r:.100}"
        raise ValueError(
            f"{field!r}: its cells must be paths, bytes or arrays, but {found}. To make a path of an id, give a "
            f"pattern such as {f'images/{{{columns[0]}}}.jpg'!r}"
        )
    if content in (Content.PATH, Content.BYTES) and not (isinstance(field, Array) and isinstance(first, np.ndarray)):
        return ReaderField(ColumnFiles, {"column": columns[0]})
    return ReaderField(ColumnArrays, _of_arrays(field, rows, columns[0], content == Content.PILLOW))


def _of_arrays(field: Field, rows: Rows, column: str, are_pillow: bool) -> dict[str, Any]:
    """The arguments of a ``ColumnArrays``."""
    if isinstance(field, Audio):
        return {"column": column, "role": field.role.value}
    if are_pillow:
        field.allow_only("Pillow images", "dtype", "mode", "background")
    else:
        field.allow_only("arrays", "dtype", "layout")
    arguments = {name: value for name, value in field.given().items() if name != "layout"}
    arguments |= {"column": column, "role": field.role.value}
    if isinstance(field, Pixels):
        shape = ColumnArrays(form="table", **arguments).first_array(rows).shape
        arguments["output_layout"] = (
            Image(column, layout="HWC").layout_of(shape) if are_pillow else field.layout_of(shape)
        )
    return arguments


def _all_columns(rows: Rows) -> dict[str, Field]:
    """A field for each column. Images, and labels that have names, are recognised."""
    if rows.is_lazy and rows.names[0] == "0":
        if len(rows.names) > 2:
            raise ValueError(f"wrap: an item has {len(rows.names)} parts; name them, as in image=0, mask=1, label=2")
        second = rows.first("1") if len(rows.names) == 2 else None
        if isinstance(second, Mapping) and not second.keys().isdisjoint(objects.BY_NAME):  # a detector's target
            return {"image": Field("0")} | {key: Field(f"1.{key}") for key in second}
        is_mask = content_of(second) == Content.PILLOW or (isinstance(second, np.ndarray) and second.ndim > 1)
        if is_mask:
            raise ValueError("wrap: an item has two images or arrays; say what they are, as in image=0, mask=1")
        return dict(zip(("image", "label"), map(Field, rows.names), strict=False))
    fields: dict[str, Field] = {}
    for column in filter(None, rows.names):
        first = rows.first(column)
        is_image = content_of(unwrapped(first)) == Content.BYTES or unwrapped(first) is not first
        kind = Label if rows.classes_of(column) and not rows.is_lazy else Field
        kind = (Mask if column == "mask" else Image) if is_image or content_of(first) == Content.PILLOW else kind
        fields[column] = Audio(column) if is_image and _is_sound(first) else kind(column)
    return fields


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _root(owner: str, root: Any) -> str:
    root = paths.normalized(paths.absolute(checks.PATH(owner, "root", root)))
    if not paths.prefix_of(root) and not paths.is_folder(root):
        raise FileNotFoundError(f"{owner}: root must be the folder that its paths start from, got {root!r}")
    return root


def table(
    source: Any, *, root: Any = None, encoding: str | None = None, storage_options: Any = None, **fields: Any
) -> Dataset:
    """Opens a table, with a sample for each row.

    Args:
        source: A CSV, TSV, JSON Lines or Parquet file, or a pattern or list of such files, as paths or URLs. It may
            also be a pandas or polars frame, an Arrow table, a Hugging Face data set, or a dict of lists.
        root: The folder that paths in the table start from. By default it is the folder of the table's file, or the
            current folder for a table in memory.
        encoding: The encoding of a text file that is not UTF-8 and has no byte-order mark.
        storage_options: The keys and settings for URLs, as fsspec takes them.
        **fields: For each field's name, a field such as ``Image(column)`` or ``Label(column)``. A bare column name
            gives the numbers or texts as they are, and a list of names gives a vector.

    Returns:
        A data set with those fields. If none is named, it has a field for each column.

    Example:
        data = ak.data.table("train.csv", image=ak.data.Image("path"), label=ak.data.Label("breed"), age="age")
    """
    encoding = checks.optional(_ENCODING)("table", "encoding", encoding)
    root, options = STORAGE_OPTIONS("table", "storage_options", storage_options).keeping_secrets_of(root)
    given = [source] if _is_path(source) else source
    if not (isinstance(given, Sequence) and given and all(map(_is_path, given))):
        if source is None:
            raise TypeError(f"table: source must be {frames.KINDS}, got None")
        if encoding:
            raise ValueError(f"table: only a text file has an encoding, got encoding={encoding!r}; leave it out")
        folder = _root("table", "." if root is None else root)
        return Columns("table", source, fields, file_root=folder, storage_options=options).grouped()
    given, options = options.keeping_secrets_of(list(map(os.fspath, given)))
    files = Access(options).bound(table_files.found)(given)
    folder = (table_files.shared_folder(files) or "/") if root is None else _root("table", root)
    return Columns(
        "table", None, fields, index_paths=files, encoding=encoding or "", file_root=folder, beside=root is None,
        storage_options=options,
    ).grouped()  # fmt: skip


def arrays(*, storage_options: Any = None, **sources: Any) -> Dataset:
    """Makes a data set of arrays whose first axis is the samples. Files are read as their samples are needed.

    Args:
        storage_options: The keys and settings for URLs, as fsspec takes them.
        **sources: For each field's name, an array, a list, or the path of an array in a ``.npy``, ``.npz``, HDF5 or
            Zarr file, as in ``"train.h5/images"``. The names ``image``, ``mask`` and ``label`` give fields of those
            kinds. Under another name, say the kind with ``Image(source)``, ``Mask(source)`` or ``Label(source)``.

    Returns:
        A data set with a field for each source.

    Example:
        data = ak.data.arrays(image=np.zeros((100, 32, 32, 3), np.uint8), label=np.arange(100) % 10)
    """
    if not sources:
        raise TypeError("arrays: give at least one source, as in arrays(image=x, label=y)")
    options = STORAGE_OPTIONS("arrays", "storage_options", storage_options)
    fields, stored, in_memory = {}, {}, {}
    for name, given in sources.items():
        fields[name] = (given if isinstance(given, Field) else Field(given)).of_column(name)
        source = given.column if isinstance(given, Field) else given
        if _is_path(source):
            path, options = options.keeping_secrets_of(os.fspath(source))
            stored[name] = Access(options).bound(stored_arrays.split)(path)
        else:
            in_memory[name] = source
    files = [path for path, _ in stored.values()]
    members = [part for name, (_, member) in stored.items() for part in (name, member)]
    where = {"index_paths": files, "members": members, "file_root": _root("arrays", "."), "storage_options": options}
    return Columns("arrays", in_memory or None, fields, **where).grouped()


def wrap(dataset: Any, *, storage_options: Any = None, **fields: Any) -> Dataset:
    """Makes a data set of any object with ``__len__`` and ``__getitem__``, such as a torch data set.

    Several threads call ``dataset[i]`` at once. Let it return paths or bytes if it can, since those are decoded much
    faster.

    Args:
        dataset: The object, whose items are dicts, tuples or single values.
        storage_options: The keys and settings for URLs, as fsspec takes them.
        **fields: As for ``table``. A column is a key of a dict, or an index into a tuple. The names ``image``, ``mask``
            and ``label`` give fields of those kinds.

    Returns:
        A data set with those fields. If none is named, a pair is an image and its label, and each key of a dict is a
        field.

    Example:
        data = ak.data.wrap(torchvision.datasets.VOCSegmentation("voc"), image=0, mask=1)
    """
    if any(isinstance(field, Boxes) and field.group for field in fields.values()):
        raise ValueError("wrap: each item is a sample, so Boxes cannot have group=True; use table")
    if dataset is None:
        raise TypeError("wrap: it needs an object with __len__ and __getitem__, got None")
    options = STORAGE_OPTIONS("wrap", "storage_options", storage_options)
    return Columns("wrap", dataset, fields, file_root=_root("wrap", "."), storage_options=options)
