"""A user's object with ``__len__`` and ``__getitem__``, as a table whose columns are its items' keys or places."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from arraykit.device import on_host
from arraykit.errors import SampleError
from arraykit.ops.core.operands import operand
from arraykit.reading import items
from arraykit.reading.external import load_pixels
from arraykit.reading.tabular.cells import Cells, ListCells, each_or_error
from arraykit.reading.tabular.rows import Rows
from arraykit.sources.contracts import first_usable


def _owned(cell: Any) -> Any:
    """A copy that NumPy or Pillow holds, since the object may use its buffer or file again for the next item."""
    if isinstance(cell, Image.Image):
        load_pixels(cell)
        return cell.copy()
    if type(cell).__name__ == "BoundingBoxes":  # torchvision's, which have a format
        return cell.clone()
    if hasattr(cell, "get_all_samples"):  # torchcodec's decoder, as Hugging Face gives a sound
        samples = cell.get_all_samples()
        return {"array": _owned(samples.data), "sampling_rate": samples.sample_rate}
    if hasattr(cell, "__dlpack__") or isinstance(cell, np.ndarray):
        array = np.array(cell if isinstance(cell, np.ndarray) else on_host(operand(cell)))
        return array if array.ndim else array[()]
    if isinstance(cell, Mapping):
        return {key: _owned(value) for key, value in cell.items()}
    return bytes(cell) if isinstance(cell, bytearray | memoryview) else cell


class _Latest(threading.local):
    """The items that a thread has fetched last, and the readers that have had them."""

    def __init__(self) -> None:
        self.indices: list[int] = []
        self.items: list[dict[str, Any] | SampleError] = []
        self.served: set[object] = set()


class WrappedRows(Rows):
    """A user's indexable object as a table.

    All fields of a sample come from one call of ``__getitem__``, since one thread takes them one after another.
    """

    is_lazy = True

    def __init__(self, origin: str, dataset: Any) -> None:
        if not items.is_indexable(dataset):
            raise TypeError(
                f"it needs an object with __len__ and __getitem__, got {dataset!r:.100}; for an iterator, use "
                "fn.external_source"
            )
        self._dataset = dataset
        self._latest = _Latest()
        super().__init__([], [origin], [len(dataset)])
        self.names = list(first_usable(self._item, self.count)) if self.count else []
        classes = getattr(dataset, "classes", ())  # as torchvision's have
        is_named = isinstance(classes, Sequence) and all(isinstance(each, str) for each in classes)
        self._classes = classes if is_named and not isinstance(classes, str) else ()

    def _item(self, index: int) -> dict[str, Any]:
        """Returns an item as a dict. An ``OSError``, as from Pillow, becomes the sample's ``SampleError``."""
        try:
            item = self._dataset[index]
            if not isinstance(item, Mapping):
                parts = item if isinstance(item, tuple | list) else [item]
                item = item._asdict() if hasattr(item, "_asdict") else dict(enumerate(parts))
            return {str(key): _owned(cell) for key, cell in item.items()}
        except OSError as error:
            raise SampleError(self.where(index), f"it cannot be read ({error})") from error
        except StopIteration as error:  # which would pass for the end of the epoch
            raise RuntimeError(f"wrap: {self.where(index)} raised StopIteration") from error
        except Exception as error:
            error.add_note(f"in data.wrap, for {self.where(index)}")
            raise

    def fetch(self, indices: np.ndarray, reader: object) -> None:
        """Gets the items, unless this thread has just got them for the readers of other fields."""
        if self._latest.indices != indices.tolist() or reader in self._latest.served:
            self._fetch(indices)
        self._latest.served.add(reader)

    def _fetch(self, indices: np.ndarray) -> None:
        latest = self._latest
        latest.indices, latest.items, latest.served = [], [], set()
        latest.items = each_or_error(self._item, indices)
        latest.indices = indices.tolist()

    def cells_at(self, name: str, indices: np.ndarray) -> list[Any]:
        latest = self._latest
        if latest.indices != indices.tolist():
            self._fetch(indices)
        return [item if isinstance(item, SampleError) else item.get(name) for item in latest.items]

    def cells(self, place: int) -> Cells:
        return _ItemCells(self, self.names[place])

    def classes_of(self, column: str) -> Sequence[str]:
        """The object does not say which field its classes are of, so only the usual one of labels gets them."""
        return self._classes if column in ("#1", "1", "label", "labels", "target") else ()

    def where(self, index: int) -> str:
        return f"{self.parts[0]}[{index}]"


class _ItemCells(Cells):
    def __init__(self, rows: WrappedRows, name: str) -> None:
        super().__init__(rows.count)
        self._rows = rows
        self._name = name

    def at(self, indices: np.ndarray) -> list[Any]:
        return self._rows.cells_at(self._name, indices)

    def in_memory(self) -> Cells:
        """Gets every item. One that fails has an empty cell here, and its error in its own batch."""
        cells = [self.at(np.array([index]))[0] for index in range(self.count)]
        return ListCells([None if isinstance(cell, SampleError) else cell for cell in cells])
