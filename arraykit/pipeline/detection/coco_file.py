"""A COCO annotation file, as columns.

Each annotation goes into them as soon as it is parsed, so that its Python objects never pile up.
"""

import array
import hashlib
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.kernels.pixels import MAX_SIDE
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.notes import Id, plain_id

_INTEGERS = range(-(2**31), 2**31)


class Runs(NamedTuple):
    """A mask as the file has it, unchecked."""

    size: list[int]
    counts: str | Sequence[int]


class Annotations(NamedTuple):
    """Image ``i`` has the objects from ``starts[i]`` to ``starts[i + 1]``, in the file's order."""

    names: list[str]
    ids: list[Id]
    sides: np.ndarray
    """Heights and widths; zeros where the file has none."""
    starts: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    crowds: np.ndarray
    classes: tuple[str, ...]
    shapes: "Shapes"
    rows: np.ndarray
    """Each object's in ``shapes``."""

    def digest(self) -> bytes:
        columns = self.starts.astype("<i8"), self.boxes.astype("<f8"), self.labels.astype("<i8")
        return hashlib.sha256(b"".join(column.tobytes() for column in columns)).digest()


class Shapes:
    """The segmentations, in the order of parsing."""

    def __init__(self) -> None:
        self._numbers, self._polygon_ends, self._row_ends = (
            array.array("d"),
            array.array("q", [0]),
            array.array("q", [0]),
        )
        self._runs: dict[int, Runs] = {}

    def add(self, segmentation: Any) -> None:
        """Adds a row, or raises and adds nothing."""
        try:
            if isinstance(segmentation, dict):
                size, counts = list(map(int, segmentation["size"])), segmentation["counts"]
                counts = counts if isinstance(counts, str) else array.array("I", map(int, counts))
                self._runs[len(self._row_ends) - 1] = Runs(size, counts)
            elif segmentation:
                polygons = segmentation if isinstance(segmentation[0], list) else [segmentation]
                if len(polygons) > 2 and max(map(len, polygons)) == 2:  # corners in pairs, which would draw nothing
                    raise ValueError
                for polygon in polygons:
                    if not isinstance(polygon, list) or len(polygon) % 2:
                        raise ValueError
                    try:
                        self._numbers.fromlist(polygon)
                    except TypeError:
                        self._numbers.fromlist(list(map(float, polygon)))
                    self._polygon_ends.append(len(self._numbers))
        except (TypeError, ValueError, KeyError, OverflowError):
            del self._polygon_ends[self._row_ends[-1] + 1 :], self._numbers[self._polygon_ends[-1] :]
            raise ValueError(
                f"its segmentation must be flat lists of x and y, or have a size and counts, got {segmentation!r:.100}"
            ) from None
        self._row_ends.append(len(self._polygon_ends) - 1)

    def __getitem__(self, row: int) -> Runs | list[np.ndarray]:
        ends = self._polygon_ends[self._row_ends[row] : self._row_ends[row + 1] + 1]
        polygons = (self._numbers[start:stop] for start, stop in itertools.pairwise(ends))
        return self._runs.get(row) or [np.frombuffer(polygon).reshape(-1, 2) for polygon in polygons if polygon]


class _Row(int):
    """What is left of an annotation in the parsed file: its place in the columns."""

    __slots__ = ()


class _Columns:
    def __init__(self, masks: bool) -> None:
        self._masks, self.shapes = masks, Shapes()
        self.boxes, self.crowds = array.array("d"), bytearray()
        self.ids: list[Any] = []
        self.images: list[Any] = []
        self.categories: list[Any] = []

    def take(self, item: dict[str, Any]) -> Any:
        """Called for every JSON object. One that cannot be added stays, to be judged once its place is known."""
        try:
            return self.add(item) if "bbox" in item else item
        except ValueError:
            return item

    def add(self, item: Any) -> _Row:
        try:
            image, category, box = item["image_id"], item["category_id"], item["bbox"]
        except KeyError as error:
            raise ValueError(f"it has no {error.args[0]}") from None
        except TypeError:
            raise ValueError(f"it must be an object, got {item!r:.100}") from None
        try:
            x, y, width, height = box
            box = [float(x), float(y), float(width), float(height)]
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"its bbox must be x, y, width and height, got {box!r:.100}") from None
        if self._masks:
            self.shapes.add(item.get("segmentation"))
        self.boxes.fromlist(box)
        self.crowds.append(item.get("iscrowd", item.get("is_crowd")) in (1, "1", "true", "True"))
        self.ids.append(item.get("id"))
        self.images.append(image)
        self.categories.append(category)
        return _Row(len(self.ids) - 1)


def _places(values: list[Any], ids: Sequence[Id]) -> np.ndarray:
    """Of each value among the ids, or -1."""
    places = {id: place for place, id in enumerate(ids)}
    return np.array([places.get(value if type(value) is int else plain_id(value), -1) for value in values], np.int64)


class _File:
    def __init__(self, owner: str, path: str, masks: bool, faults: list[SampleError]) -> None:
        self._owner, self._path, self._faults, self.columns = owner, path, faults, _Columns(masks)
        try:
            with open(path, "rb") as file:
                self._document = json.load(file, object_hook=self.columns.take)
        except OSError as error:
            raise type(error)(f"{owner}: annotations_file {path} cannot be read ({error.strerror}); check it") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{owner}: {path} is cut off, or is not JSON ({error}); save it again") from None

    def items(self, key: str, *, needed: bool = False) -> list[Any]:
        items = self._document.get(key) if isinstance(self._document, dict) else 0
        if not isinstance(items, list) and (needed or items is not None):
            raise ValueError(f"{self._owner}: {self._path} must be an object with a list of {key}, as COCO's files are")
        return items or []

    def fault(self, key: str, place: int, id: Any, problem: str) -> None:
        self._faults.append(
            SampleError(f"{self._path}:{key}[{place}]", problem if id is None else f"{problem} (id {id})")
        )

    def images(self) -> tuple[list[str], list[Id], np.ndarray]:
        names: dict[Id, str] = {}
        sides = []
        for place, image in enumerate(self.items("images", needed=True)):
            try:
                id, name = plain_id(image["id"]), image["file_name"].replace("\\", "/").removeprefix("./")
                size = [round(float(image.get(side) or 0)) for side in ("height", "width")]
            except (TypeError, KeyError, AttributeError, ValueError, OverflowError):
                problem = f"it must have an id and a file_name, and numbers for any size, got {image!r:.200}"
                self.fault("images", place, None, problem)
                continue
            if id in names:
                self.fault("images", place, id, f"{name} has the id of {names[id]}")
            elif not 0 <= min(size) <= max(size) <= MAX_SIDE:
                self.fault("images", place, id, f"it claims {size[1]} x {size[0]} pixels; the limit is {MAX_SIDE:,}")
            else:
                names[id] = name
                sides.append(size if all(size) else [0, 0])
        return list(names.values()), list(names), np.array(sides, np.int64).reshape(-1, 2)

    def categories(self, remap: bool) -> dict[Id, tuple[int, str]]:
        """The label and the name of each. A file that lists none has those of its annotations."""
        used = () if (listed := self.items("categories")) else set(map(plain_id, self.columns.categories))
        listed = listed or [{"id": id} for id in sorted(used, key=lambda id: (isinstance(id, str), id))]
        found: dict[Id, tuple[int, str]] = {}
        for place, category in enumerate(listed):
            id: Any = plain_id(category["id"]) if isinstance(category, dict) and "id" in category else None
            if id is None or not (remap or (isinstance(id, int) and id in _INTEGERS)):
                raise ValueError(
                    f"{self._owner}: categories[{place}] of {self._path} must have an id, which with "
                    f"avoid_class_remapping must be a 32-bit integer, got {category!r:.200}"
                )
            found.setdefault(id, (len(found) + 1 if remap else id, str(category.get("name", id))))
        return found

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The annotations that are in the columns: their places in the file, and their rows."""
        items = self.items("annotations")
        for place in [place for place, item in enumerate(items) if type(item) is not _Row]:
            try:
                items[place] = self.columns.add(items[place])
            except ValueError as error:
                self.fault(
                    "annotations", place, items[place].get("id") if type(items[place]) is dict else None, str(error)
                )
                items[place] = -1
        rows = np.array(items, np.int64)
        return np.flatnonzero(rows >= 0), rows[rows >= 0]


def _classes(categories: dict[Id, tuple[int, str]]) -> tuple[str, ...]:
    """By label. Labels that are too far apart for a list have no names."""
    names = dict(categories.values())
    if not names or not 0 <= min(names) <= max(names) < 1 << 20:
        return ()
    return tuple(names.get(label, "" if label else "background") for label in range(max(names) + 1))


def read(owner: str, path: str, *, masks: bool, remap: bool, faults: list[SampleError]) -> Annotations:
    """Images and annotations that cannot be used are added to ``faults``. Boxes of no area are left out."""
    file = _File(owner, path, masks, faults)
    (names, ids, sides), (places, rows), columns = file.images(), file.rows(), file.columns
    categories = file.categories(remap)
    images, kinds = _places(columns.images, ids)[rows], _places(columns.categories, list(categories))[rows]
    boxes = np.frombuffer(columns.boxes).reshape(-1, 4)[rows]
    sound = (abs(boxes) < 1e9).all(axis=1) & (boxes[:, 2:] >= 0).all(axis=1)
    usable = (images >= 0) & (kinds >= 0) & sound
    for at in np.flatnonzero(~usable).tolist():
        row = rows[at]
        if images[at] < 0:
            problem = f"its image_id {columns.images[row]!r:.100} is that of no image"
        elif kinds[at] < 0:
            problem = f"its category_id {columns.categories[row]!r:.100} is that of no category"
        else:
            problem = f"its bbox must be finite, with no negative width or height, got {boxes[at].tolist()}"
        file.fault("annotations", places[at], columns.ids[row], problem)
    kept = np.flatnonzero(usable & (boxes[:, 2:] > 0).all(axis=1))
    kept = kept[images[kept].argsort(kind="stable")]
    boxes, rows = boxes[kept], rows[kept]
    boxes[:, 2:] += boxes[:, :2]
    return Annotations(
        names, ids, sides, images[kept].searchsorted(np.arange(len(ids) + 1)), boxes,
        np.array([label for label, _ in categories.values()], np.int64)[kinds[kept]],
        np.frombuffer(columns.crowds, bool)[rows], _classes(categories), columns.shapes, rows,
    )  # fmt: skip
