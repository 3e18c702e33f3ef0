"""The readers of the one sample that a transform is called on."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from arraykit.columns import ARRAY, OBJECTS, PATH, Table
from arraykit.fields import Field, Kind
from arraykit.files import listing
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument
from arraykit.reading.annotated import CanvasReader
from arraykit.sources.contracts import Index, MakeLoading, Reader, Source
from arraykit.sources.in_memory import ArrayLoading
from arraykit.tasks import Task
from arraykit.types import Layout

VALUES = "the sample"
"""The name, among the graph's callables, of a dict with each field's value. The dict is filled anew for each call."""
GIVEN_OBJECTS = "the objects"
"""The key in that dict of the ``Objects`` on the first image."""

_LISTING = listing.Listing("", listing.Numbered([VALUES], [1]), np.zeros(1, np.int64), ())


def _no_identity(index: int) -> NoReturn:
    raise OSError


class _LoneReader(Reader):
    key: str = argument(checks.TEXT)
    """The field's name."""

    def fill(self, table: Table, value: Any) -> None:
        """Adds the columns of a table with one row."""
        raise NotImplementedError

    def field_of(self, value: Any) -> Field | None:
        return None

    def open_with(self, callables: Mapping[str, Any]) -> Index:
        values = callables[VALUES]

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            self.fill(table, values[self.key])
            return []

        return Index(_LISTING, take, _no_identity, self.field_of(values[self.key]))


class LoneFile(_LoneReader):
    """Reads one file, whose value is its path and its bytes."""

    name = "file"
    gives_files = True

    def fill(self, table: Table, value: Any) -> None:
        table.add(PATH)[0] = value[0]
        table.set_bytes(0, value[1])


class LoneArray(_LoneReader, Source):
    """Reads one array."""

    name = "array"

    layout: Layout = argument(checks.choice(Layout))
    is_mask: bool = argument(checks.FLAG)

    def fill(self, table: Table, value: Any) -> None:
        table.add(PATH)[0] = f"the {self.key}"
        table.add(ARRAY)[0] = value

    def field_of(self, value: Any) -> Field:
        return Field(value.dtype, self.layout, value.shape, Kind.MASK if self.is_mask else Kind.IMAGE)

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: ArrayLoading(table)


class LoneAnnotatedArray(CanvasReader, LoneArray):
    """Reads one image, and the objects on it from ``GIVEN_OBJECTS``."""

    def open_with(self, callables: Mapping[str, Any]) -> Index:
        values, plain = callables[VALUES], super().open_with(callables)

        def take(table: Table, indices: np.ndarray) -> list[Task]:
            table.add(OBJECTS)[0] = values[GIVEN_OBJECTS]
            table.annotate(0, VALUES, 0, {})
            return plain.take(table, indices)

        return plain._replace(take=take, annotates=True)
