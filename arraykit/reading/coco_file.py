"""Reads a COCO annotation file into columns.

Each annotation goes into the columns as soon as it is parsed, so that Python objects never pile up.
"""

import array
import collections
import hashlib
import itertools
import json
import math
import urllib.parse
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import paths
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.boxes import outlines
from arraykit.ops.core.objects import Id, plain_id

_INTEGERS = range(-(2**31), 2**31)
_MOST_NAMES = 1 << 20
_LARGEST_SHARE = 1.5  # YOLO's centre and size, read as a corner and a size, reach that


class Options(NamedTuple):
    """How to read a file. Most fields are the readers' arguments of the same names."""

    masks: bool
    remap: bool
    by_id: bool
    mends_boxes: bool
    classes: tuple[str, ...]
    keypoints: bool = False
    crowds: bool = True
    keeps_flat: bool = False
    """Whether boxes of no area are kept."""


class Runs(NamedTuple):
    """A run-length mask as the file has it, unchecked."""

    size: list[int]
    counts: str | Sequence[int]


class Annotations(NamedTuple):
    """A whole file's columns.

    Image ``i`` has the objects from ``starts[i]`` to ``starts[i + 1]``, in the file's order.
    """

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
    """Each object's row in ``shapes``, ``points`` and ``object_ids``."""
    points: "Points"
    object_ids: list[Any]
    areas: np.ndarray
    category_ids: dict[int, Id]
    """The id of each label's category."""
    keypoint_names: list[list[str]]
    """The names of the keypoints, for each category that has any."""
    spoiled: dict[Id, SampleError]
    """By an image's id, the fault of one of its annotations."""

    def digest(self) -> bytes:
        columns = self.starts.astype("<i8"), self.boxes.astype("<f8"), self.labels.astype("<i8")
        return hashlib.sha256(b"".join(column.tobytes() for column in columns)).digest()


class Shapes:
    """The segmentations, in the order of parsing."""

    def __init__(self) -> None:
        self._numbers = array.array("d")
        self._polygon_ends = array.array("q", [0])
        self._row_ends = array.array("q", [0])
        self._runs: dict[int, Runs] = {}

    def add(self, segmentation: Any) -> None:
        """Adds a row, or raises and adds nothing."""
        try:
            if isinstance(segmentation, dict):
                size = list(map(int, segmentation["size"]))
                counts = segmentation["counts"]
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

    def has_any(self) -> bool:
        return bool(self._numbers or self._runs)

    def __getitem__(self, row: int) -> Runs | list[np.ndarray]:
        ends = self._polygon_ends[self._row_ends[row] : self._row_ends[row + 1] + 1]
        polygons = (self._numbers[start:stop] for start, stop in itertools.pairwise(ends))
        return self._runs.get(row) or [np.frombuffer(polygon).reshape(-1, 2) for polygon in polygons if polygon]


class Points:
    """The keypoints, in the order of parsing."""

    def __init__(self) -> None:
        self._numbers = array.array("d")
        self._ends = array.array("q", [0])
        self.most = 0
        """The largest number of keypoints in any annotation."""

    @staticmethod
    def checked(given: Any) -> list[float]:
        """Returns an annotation's keypoints as a flat list of x, y and visibility.

        They may be given in rows of three.
        """
        try:
            is_nested = given and isinstance(given[0], list) and set(map(len, given)) == {3}
            numbers = list(map(float, itertools.chain(*given) if is_nested else given or ()))
            if len(numbers) % 3 or isinstance(given, str) or not math.isfinite(sum(numbers)):
                raise ValueError
        except (TypeError, ValueError, KeyError, OverflowError):
            raise ValueError(f"its keypoints must be an x, a y and a visibility for each, got {given!r:.100}") from None
        return numbers

    def add(self, numbers: list[float]) -> None:
        self._numbers.fromlist(numbers)
        self._ends.append(len(self._numbers))
        self.most = max(self.most, len(numbers) // 3)

    def of(self, rows: Sequence[int]) -> np.ndarray:
        """Returns the keypoints of ``rows``, of shape (rows, ``most``, 3), padded with points that are not labelled."""
        points = np.zeros((len(rows), self.most * 3))
        for place, row in enumerate(rows):
            own = self._numbers[self._ends[row] : self._ends[row + 1]]
            points[place, : len(own)] = own
        return points.reshape(len(rows), self.most, 3)


class _Row(int):
    """What is left of an annotation in the parsed file: its place in the columns."""

    __slots__ = ()


def _box_around(segmentation: Any) -> list[float]:
    """Returns the x, y, width and height of the smallest box around a segmentation."""
    (shapes := Shapes()).add(segmentation)
    if isinstance(shape := shapes[0], Runs):
        if len(shape.size) != 2 or not 0 < min(shape.size) <= max(shape.size) <= MAX_SIDE:
            raise ValueError(f"its mask's size must be a height and a width, got {shape.size!r:.100}")
        turns = outlines.of_runs(*shape, (shape.size[0], shape.size[1])).turns
        assert turns is not None
        left, top, right, bottom = outlines.box_of_runs(turns, shape.size[0])
    else:
        corners = np.concatenate(shape) if shape else np.zeros((1, 2))
        (left, top), (right, bottom) = corners.min(axis=0), corners.max(axis=0)
    return [float(side) for side in (left, top, right - left, bottom - top)]


def _polygon_of(keypoints: Any) -> list[list[float]]:
    """The labelled keypoints as a segmentation, for an annotation that has nothing else to take a box from."""
    points = np.reshape(Points.checked(keypoints), (-1, 3))
    return [points[points[:, 2] != 0, :2].ravel().tolist()]


def _area(item: dict[str, Any], box: list[float]) -> float:
    try:
        return float(item["area"])
    except (KeyError, TypeError, ValueError, OverflowError):
        return box[2] * box[3]


def _rotation(item: dict[str, Any]) -> float:
    """Returns a box's angle in degrees. CVAT writes a rotated box upright, with its angle as an attribute."""
    attributes = item.get("attributes")
    try:
        return float(attributes["rotation"]) % 180 if attributes and "rotation" in attributes else 0.0
    except (TypeError, ValueError, OverflowError):  # an attribute of the user's own
        return 0.0


def _turned(box: list[float], degrees: float) -> list[float]:
    """Returns the smallest upright box that holds ``box`` rotated about its centre."""
    x, y, width, height = box
    cos, sin = (abs(round(function(math.radians(degrees)), 15)) for function in (math.cos, math.sin))
    across, down = width * cos + height * sin, width * sin + height * cos
    return [x + (width - across) / 2, y + (height - down) / 2, across, down]


def _file_name(image: dict[str, Any]) -> str:
    """Returns an image's path. LVIS has only a URL, whose last two parts are the folder and the file."""
    if image.get("file_name") or "coco_url" not in image:
        return image["file_name"].replace("\\", "/").removeprefix("./")
    return "/".join(filter(None, urllib.parse.unquote(urllib.parse.urlsplit(image["coco_url"]).path).split("/")[-2:]))


class _Columns:
    def __init__(self, options: Options) -> None:
        self._masks = options.masks
        self._mends_boxes = options.mends_boxes
        self.shapes = Shapes()
        self.boxes = array.array("d")
        self.crowds = bytearray()
        self._keypoints = options.keypoints
        self.points = Points()
        self.areas = array.array("f")
        self.ids: list[Any] = []
        self.images: list[Any] = []
        self.categories: list[Any] = []

    def take(self, item: dict[str, Any]) -> Any:
        """The JSON parser's object hook.

        An annotation that cannot be added stays a dict, to be reported by its index.
        """
        try:
            return self.add(item) if "bbox" in item or "segmentation" in item else item
        except ValueError:
            return item

    def add(self, item: Any) -> _Row:
        try:
            image, category = item["image_id"], item["category_id"]
            outline = item.get("segmentation") if self._mends_boxes else None
            if self._mends_boxes and not (outline or item.get("bbox")) and item.get("keypoints"):
                outline = _polygon_of(item["keypoints"])
            box = item.get("bbox") or (0, 0, 0, 0) if outline else item["bbox"]
        except KeyError as error:
            raise ValueError(f"it has no {error.args[0]}") from None
        except TypeError:
            raise ValueError(f"it must be an object, got {item!r:.100}") from None
        try:
            x, y, width, height = box
            box = [float(x), float(y), float(width), float(height)]
        except (TypeError, ValueError, OverflowError):
            raise ValueError(f"its bbox must be x, y, width and height, got {box!r:.100}") from None
        degrees = _rotation(item) if self._mends_boxes and "attributes" in item else 0.0
        if outline and (degrees or not (box[2] and box[3])):
            box = _box_around(outline)
        elif degrees and box[2] >= 0 and box[3] >= 0:
            box = _turned(box, degrees)
        points = Points.checked(item.get("keypoints")) if self._keypoints else []
        if self._masks:
            self.shapes.add(item.get("segmentation"))
        if self._keypoints:
            self.points.add(points)
        self.areas.append(_area(item, box))
        self.boxes.fromlist(box)
        self.crowds.append(item.get("iscrowd", item.get("is_crowd")) in (1, "1", "true", "True"))
        self.ids.append(item.get("id"))
        self.images.append(image)
        self.categories.append(category)
        return _Row(len(self.ids) - 1)


def _text(name: Any) -> str:
    """Returns ``name`` as a text that a pipeline file can hold."""
    return str(name).encode(errors="backslashreplace").decode()


def _in_order(id: Id) -> tuple[bool, Id]:
    return isinstance(id, str), id


def _places(values: list[Any], ids: Sequence[Id]) -> np.ndarray:
    """Returns each value's index in ``ids``, or -1."""
    places = {id: place for place, id in enumerate(ids)}
    return np.array([places.get(value if type(value) is int else plain_id(value), -1) for value in values], np.int64)


class _File:
    def __init__(self, owner: str, path: str, options: Options, faults: list[SampleError]) -> None:
        self._owner = owner
        self._path = path
        self._options = options
        self._faults = faults
        self.spoiled: dict[Id, SampleError] = {}
        self._shown = printable(path)
        self.columns = _Columns(options)
        try:
            with paths.stream(path) as file:
                self._document = json.load(file, object_hook=self.columns.take)
        except OSError as error:
            problem = f"annotations_file {self._shown} cannot be read ({error.strerror})"
            raise type(error)(f"{owner}: {problem}; check it") from None
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{owner}: {self._shown} is cut off, or is not JSON ({error}); save it again") from None

    def items(self, key: str, *, needed: bool = False) -> list[Any]:
        items = self._document.get(key) if isinstance(self._document, dict) else 0
        if not isinstance(items, list) and (needed or items is not None):
            raise ValueError(f"{self._owner}: {self._shown} must be an object with a list of {key}, as in COCO")
        return items or []

    def fault(self, key: str, place: int, id: Any, problem: str, image: Any = None) -> None:
        error = SampleError(f"{self._path}:{key}[{place}]", problem if id is None else f"{problem} (id {id})")
        self._faults.append(error)
        if image is not None:
            self.spoiled.setdefault(plain_id(image), error)

    def keypoint_names(self) -> list[list[str]]:
        lists = (each.get("keypoints") for each in self.items("categories"))
        return [list(map(str, names)) for names in lists if names and isinstance(names, list)]

    def images(self) -> tuple[list[str], list[Id], np.ndarray]:
        names: dict[Id, str] = {}
        sides = []
        for place, image in enumerate(self.items("images", needed=True)):
            try:
                id = plain_id(image["id"])
                name = _file_name(image)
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

    def categories(self) -> dict[Id, tuple[int, str]]:
        """Returns each category's label and name, by id. A file that lists none has those that its annotations use."""
        remap, by_id = self._options.remap, self._options.by_id
        used = () if (listed := self.items("categories")) else set(map(plain_id, self.columns.categories))
        listed = listed or [{"id": id} for id in sorted(used, key=_in_order)]
        names: dict[Id, str] = {}
        for place, category in enumerate(listed):
            id: Any = plain_id(category["id"]) if isinstance(category, dict) and "id" in category else None
            if id is None or not (remap or (isinstance(id, int) and id in _INTEGERS)):
                raise ValueError(
                    f"{self._owner}: categories[{place}] of {self._shown} must have an id, which with "
                    f"avoid_class_remapping must be a 32-bit integer, got {category!r:.200}"
                )
            if names.setdefault(id, name := _text(category.get("name", id))) != name and by_id:
                raise ValueError(
                    f"{self._owner}: in {self._shown}, the categories {names[id]!r} and {name!r} have the same id, "
                    f"{id!r}; give each its own"
                )
        # With no list, a rank among the ids in use would shift wherever a class happens to be absent.
        keeps_ids = not remap or (by_id and used and all(isinstance(id, int) and 0 < id < _MOST_NAMES for id in used))
        ids: list[Any] = sorted(names, key=_in_order) if by_id else list(names)
        found = {id: (id if keeps_ids else rank, names[id]) for rank, id in enumerate(ids, 1)}
        return self._by_name(found) if self._options.classes else found

    def _by_name(self, found: dict[Id, tuple[int, str]]) -> dict[Id, tuple[int, str]]:
        """Relabels categories by their names' indices in ``classes``. Categories of one name take its last indices."""
        places = collections.defaultdict(list)
        used = set(map(plain_id, self.columns.categories))
        for place, name in enumerate(classes := self._options.classes):
            places[name].append(place)
        named = {}
        for id, (label, name) in sorted(found.items(), key=lambda item: -item[1][0]):
            if places[name] and (self._options.remap or label in places[name]):
                named[id] = places[name].pop() if self._options.remap else label, name
            elif id in used:
                raise ValueError(
                    f"{self._owner}: {self._shown} has the category {name!r} with id {id!r}, but the classes are "
                    f"{list(classes)!r:.300}. Add it to classes=; for a saved pipeline, deserialize(classes=[]) takes "
                    "the file's own"
                )
        return named

    def rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The annotations that are in the columns: their places in the file, and their rows."""
        items = self.items("annotations")
        for place in [place for place, item in enumerate(items) if type(item) is not _Row]:
            try:
                items[place] = self.columns.add(items[place])
            except ValueError as error:
                keys = items[place] if type(items[place]) is dict else {}
                self.fault("annotations", place, keys.get("id"), str(error), keys.get("image_id"))
                items[place] = -1
        rows = np.array(items, np.int64)
        return np.flatnonzero(rows >= 0), rows[rows >= 0]


def _classes(categories: dict[Id, tuple[int, str]]) -> tuple[str, ...]:
    """Returns the name of each label, or nothing if the labels are too far apart for a list."""
    names = dict(categories.values())
    if not names or not 0 <= min(names) <= max(names) < _MOST_NAMES:
        return ()
    return tuple(names.get(label, "" if label else "background") for label in range(max(names) + 1))


def read(owner: str, path: str, options: Options, faults: list[SampleError]) -> Annotations:
    """Reads the file at ``path``. Images and annotations that cannot be used are added to ``faults``."""
    file = _File(owner, path, options, faults)
    (names, ids, sides), (places, rows), columns = file.images(), file.rows(), file.columns
    categories = file.categories()
    images = _places(columns.images, ids)[rows]
    kinds = _places(columns.categories, list(categories))[rows]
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
        file.fault("annotations", places[at], columns.ids[row], problem, columns.images[row])
    crowds = np.frombuffer(columns.crowds, bool)
    is_wanted = ((boxes[:, 2:] > 0).all(axis=1) | options.keeps_flat) & (~crowds[rows] | options.crowds)
    kept = np.flatnonzero(usable & is_wanted)
    kept = kept[images[kept].argsort(kind="stable")]
    boxes, rows = boxes[kept], rows[kept]
    boxes[:, 2:] += boxes[:, :2]
    if options.mends_boxes and len(boxes) and boxes.max() <= _LARGEST_SHARE and (boxes % 1).any():
        raise ValueError(
            f"{owner}: every bbox of {printable(path)} lies within one pixel, as if in fractions of the image's sides; "
            "multiply them by its width and height"
        )
    return Annotations(
        names, ids, sides, images[kept].searchsorted(np.arange(len(ids) + 1)), boxes,
        np.array([label for label, _ in categories.values()], np.int64)[kinds[kept]],
        crowds[rows], options.classes or _classes(categories), columns.shapes, rows, columns.points, columns.ids,
        np.frombuffer(columns.areas, np.float32)[rows], {label: id for id, (label, _) in categories.items()},
        file.keypoint_names(), file.spoiled,
    )  # fmt: skip
