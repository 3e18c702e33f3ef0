"""Finds the per-object fields of ``table``, ``arrays`` and ``wrap``, and decides how they are read."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from arraykit.data import objects
from arraykit.data.dataset import Dataset
from arraykit.data.fields import Field, Label
from arraykit.data.objects import BY_NAME, LABELS, OF_EACH_OBJECT, Boxes, PerObject
from arraykit.reading.tabular import annotated, values
from arraykit.reading.tabular.annotated import AnnotatedColumnArrays, AnnotatedColumnFiles
from arraykit.reading.tabular.reader import ColumnFiles, ColumnReader
from arraykit.reading.tabular.rows import Rows
from arraykit.reading.tabular.values import ValueSpec


class ObjectLabels(PerObject):
    """A ``Label`` of which each object has one."""

    def __init__(self, column: Any, classes: tuple[str, ...] | None) -> None:
        super().__init__(column)
        self.classes = classes


def object_fields(fields: Mapping[str, Field], has_image: bool) -> dict[str, PerObject]:
    """Returns the per-object fields. Beside an image, a bare column is one if its name says so, as ``boxes`` does."""
    found: dict[str, PerObject] = {}
    for name, field in fields.items():
        if isinstance(field, PerObject):
            found[name] = field
        elif type(field) is Field and name in BY_NAME and has_image:
            found[name] = BY_NAME[name](field.column)
    for name, field in fields.items() if found else ():
        if name == LABELS and (type(field) is Field or isinstance(field, Label)):
            found[name] = ObjectLabels(field.column, getattr(field, "classes", None))
        elif name in OF_EACH_OBJECT and type(field) is Field:
            found[name] = PerObject(field.column)
    return found


def described(key: str, field: PerObject, rows: Rows, columns: list[str]) -> ValueSpec:
    """How the field is read."""
    if isinstance(field, ObjectLabels):
        return ValueSpec(key, values.LABEL, columns, classes=field.classes or annotated.classes_in(rows, columns[0]))
    if isinstance(field, Boxes) and len(columns) not in (1, 4):
        raise ValueError(f"{field!r}: it needs one column, or one for each of a box's four numbers")
    return ValueSpec(key, values.BARE, columns)


def reading(
    plain: type[ColumnReader], fields: Mapping[str, PerObject], ways: list[ValueSpec]
) -> tuple[type[ColumnReader], dict[str, Any]]:
    """Returns the reader that replaces the first image's, so as to give its objects too, and the further arguments."""
    arguments: dict[str, Any] = objects.forms_of(fields)._asdict()
    del arguments["clamps"]
    arguments |= {"objects": [way.text() for way in ways], "groups": bool(_group_of(fields))}
    return AnnotatedColumnFiles if plain is ColumnFiles else AnnotatedColumnArrays, arguments


def _group_of(fields: Mapping[str, PerObject]) -> bool | None:
    return next((field.group for field in fields.values() if isinstance(field, Boxes)), False)


def grouped(
    data: Dataset, fields: Mapping[str, PerObject], others: list[str], where: Callable[[int], str]
) -> Dataset:  # fmt: skip
    """Returns ``data`` or, with ``Boxes(group=True)``, its subset with the first row of each image.

    ``others`` are the plain fields, in which the rows of one image must agree. ``where(row)`` names a row in an error.
    """
    if (group := _group_of(fields)) is False:
        return data
    repeated = annotated.rows_by_name(data.values("name"))
    if group is None:
        for name, (first, *rest) in repeated.items():
            if rest and name:
                raise ValueError(
                    f"table: {where(first)} and {where(rest[0])} have the same image. Give Boxes group=True to make "
                    "one sample of all rows of an image, or group=False for a sample of each row"
                )
        return data
    for field in others:
        cells = data.values(field)
        for first, *rest in repeated.values():
            if odd := [row for row in rest if repr(cells[row]) != repr(cells[first])]:
                raise ValueError(
                    f"table: {where(first)} and {where(odd[0])} have the same image, but differ in {field}; if each "
                    "object has its own, call the field labels or make it an ak.data.PerObject"
                )
    return data.subset(np.array([members[0] for members in repeated.values()]))
