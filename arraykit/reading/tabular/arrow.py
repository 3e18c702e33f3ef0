"""Columns that pyarrow holds. Importing this module imports pyarrow."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.formats.libraries import optional_library
from arraykit.reading.tabular.cells import Cells

pa = optional_library("pyarrow", "tables", "data.table")
pc = optional_library("pyarrow.compute", "tables", "data.table")

_WORTH_A_CALL = 16  # cells of one chunk


def is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_number(kind: Any) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_text(kind: Any) -> bool:
    return pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)


def plain(column: Any) -> Any:
    """A chunked array without the encodings that mean nothing here: categories, views, decimals and extensions."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.FixedShapeTensorType):
        return plain(pa.chunked_array([chunk.storage for chunk in column.chunks], kind.storage_type))
    if pa.types.is_dictionary(kind):
        values = [plain(pa.chunked_array([chunk.dictionary])).take(chunk.indices) for chunk in column.chunks]
        return pa.chunked_array([chunk for each in values for chunk in each.chunks]) if values else column
    if pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    return column.cast(pa.large_string()) if pa.types.is_string_view(kind) else column


def _array_of(values: Any) -> np.ndarray | None:
    """Nested lists of numbers as an array of their own dtype, unless they are ragged or have a hole."""
    shape = [len(values)]
    while is_list(values.type) and not values.null_count:
        lengths = values.value_lengths().to_numpy() if len(values) else np.zeros(1, int)
        if np.ptp(lengths):
            return None
        shape.append(int(lengths[0]))
        values = values.flatten()
    if not is_number(values.type) or values.null_count:
        return None
    return np.array(values.to_numpy(zero_copy_only=False)).reshape(shape)  # a copy, which keeps no row group alive


def value_of(scalar: Any) -> Any:
    """One cell, as ``Cells.at`` gives it."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar.type, pa.FixedShapeTensorType):
        return np.array(scalar.to_numpy())
    if is_list(scalar.type) and (array := _array_of(scalar.values)) is not None:
        return array
    return scalar.as_py()


def class_names(schema: Any) -> dict[str, Sequence[str]]:
    """The names of each column's classes, which Hugging Face keeps in a table's schema."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"]
        labels = {name: each for name, each in features.items() if isinstance(each, dict)}
        return {name: list(each["names"]) for name, each in labels.items() if each.get("_type") == "ClassLabel"}
    except (KeyError, TypeError, ValueError):
        return {}


class ArrowCells(Cells):
    """A chunked array in memory."""

    def __init__(self, column: Any) -> None:
        super().__init__(len(column))
        self.array = plain(column)
        self._chunks = self.array.chunks
        self._starts = np.cumsum([0, *map(len, self._chunks)])

    def _is_flat(self) -> bool:
        return is_number(self.array.type) or is_text(self.array.type)

    def at(self, indices: np.ndarray) -> list[Any]:
        """Takes the cells chunk by chunk, since pyarrow's own ``take`` would join all chunks at each call."""
        if not self._is_flat():
            return [value_of(self.array[index]) for index in indices.tolist()]
        numbers = np.searchsorted(self._starts, indices, "right") - 1
        used, counts = np.unique(numbers, return_counts=True)
        if len(indices) < _WORTH_A_CALL * len(used):
            return [self.array[index].as_py() for index in indices.tolist()]
        order = numbers.argsort(kind="stable")
        cells = np.empty(len(indices), object)
        for number, places in zip(used.tolist(), np.split(order, counts.cumsum()[:-1]), strict=False):
            cells[places] = self._chunks[number].take(indices[places] - self._starts[number]).to_pylist()
        return cells.tolist()

    def are_texts(self) -> bool:
        return is_text(self.array.type)

    def nested(self, key: str) -> Cells:
        if pa.types.is_struct(self.array.type) and key in self.array.type.names:
            return ArrowCells(pc.struct_field(self.array, key))
        return super().nested(key)

    def numbers(self, decimal: str | None = None, must: bool = False) -> np.ndarray | None:
        if is_number(self.array.type):
            return np.asarray((self.array.cast(pa.float64()) if self.array.null_count else self.array).to_numpy())
        return super().numbers(decimal, must) if must or pa.types.is_null(self.array.type) else None

    def distinct(self) -> tuple[np.ndarray, list[Any]]:
        if not self._is_flat():
            return super().distinct()
        found = self.array.unique()
        return pc.index_in(self.array, found).to_numpy(), found.to_pylist()
