"""The files of a YOLO data set: ``data.yaml``, lists of images, and a text of labels for each image."""

import contextlib
import math
import os
import unicodedata
from typing import Any, NamedTuple

import numpy as np

from arraykit.errors import SampleError, printable
from arraykit.files import listing, paths
from arraykit.formats import image_files
from arraykit.formats.libraries import optional_library

OWNER = "yolo"
_VALIDATION = "val", "valid", "validation"
_SPLITS = "train", *_VALIDATION, "test"
_NULLS = "", "null", "Null", "NULL", "~", "None"
_MOST_CLASSES = 1 << 20
_LEAST, _MOST = -0.5, 1.5  # a coordinate outside this range must be in pixels or percent


def _text_of(path: str) -> str:
    with paths.stream(path) as file:
        return file.read().decode("utf-8-sig", "surrogateescape")


def _lines_of(path: str) -> list[str]:
    lines = filter(None, map(str.strip, _text_of(path).splitlines()))
    return [line for line in lines if not line.startswith("#")]


def _joined(folder: str, given: str) -> str:
    given = os.path.expanduser(given.replace("\\", "/"))
    return paths.normalized(given if paths.prefix_of(given) else os.path.join(folder, given))


def _places(folders: list[str], given: str) -> list[str]:
    """The places that a path may lead to. Roboflow starts its paths with one ``../`` too many."""
    spellings = given, given.replace("\\", "/").removeprefix("../")
    return list(dict.fromkeys(_joined(folder, each) for each in spellings for folder in folders))


class Description:
    """A ``data.yaml``, checked. Nothing in it is run or downloaded."""

    def __init__(self, path: str) -> None:
        yaml = optional_library("yaml", "yolo", OWNER)
        self.path = os.path.join(path, "data.yaml") if paths.is_folder(path) else path
        self._shown = printable(self.path)
        try:
            with paths.stream(self.path) as file:
                self._keys = yaml.load(file.read(), yaml.BaseLoader)  # all as text, so that a class may be called "no"
        except OSError as error:
            raise type(error)(f"{OWNER}: {self._shown} cannot be read ({error.strerror}); check the path") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise ValueError(f"{OWNER}: {self._shown} is not YAML ({' '.join(str(error).split())})") from None
        if not isinstance(self._keys, dict):
            raise ValueError(f"{OWNER}: {self._shown} must have keys such as train, val and names")
        self.classes = self._classes()
        shape = self._integers("kpt_shape", "[keypoints, 2 or 3]")
        if shape and (len(shape) != 2 or shape[1] not in (2, 3) or not shape[0]):
            raise self._wrong("kpt_shape", "[keypoints, 2 or 3]")
        self.keypoint_shape = shape
        self.flip_order = self._integers("flip_idx", "a list of keypoints' numbers")

    def _get(self, key: str) -> Any:
        value = self._keys.get(key, "")
        return None if value in _NULLS else value

    def _wrong(self, key: str, expected: str) -> ValueError:
        return ValueError(f"{OWNER}: {key} in {self._shown} must be {expected}, got {self._keys.get(key)!r:.200}")

    def _integers(self, key: str, expected: str) -> tuple[int, ...]:
        values = self._get(key) or []
        if not (isinstance(values, list) and all(isinstance(each, str) and each.isdecimal() for each in values)):
            raise self._wrong(key, expected)
        return tuple(map(int, values))

    def _classes(self) -> tuple[str, ...]:
        names, count = self._get("names"), self._get("nc")
        if count is not None and not (isinstance(count, str) and count.isdecimal() and int(count) <= _MOST_CLASSES):
            raise self._wrong("nc", f"the number of classes, up to {_MOST_CLASSES:,}")
        if isinstance(names, str):  # Darknet's file of names
            with contextlib.suppress(OSError):
                names = _lines_of(_joined(os.path.dirname(self.path), names))
        elif isinstance(names, dict) and all(key.isdecimal() and int(key) < _MOST_CLASSES for key in names):
            by_label = {int(key): name for key, name in names.items()}
            names = [by_label.get(label, "") for label in range(max(by_label, default=-1) + 1)]
        elif names is None and count:
            names = list(map(str, range(int(count))))
        if not (names and isinstance(names, list) and all(isinstance(name, str) for name in names)):
            raise self._wrong("names", "a list of the classes' names, or a name for each label")
        if count and int(count) != len(names):
            raise self._wrong("nc", f"{len(names)}, the number of names")
        return tuple(names)

    def _folders(self) -> list[str]:
        """Where relative paths may start. ``path`` is often of another machine, so the file's own folder counts."""
        own = os.path.dirname(self.path)
        given = self._get("path")
        if given is None:
            return [own]
        if not isinstance(given, str):
            raise self._wrong("path", "a folder")
        starts = own, f"{own}/datasets", f"{own}/../datasets", os.path.dirname(own), os.getcwd()
        return [*(_joined(start, given) for start in starts), own]

    def images(self, split: str) -> tuple[str, list[str]]:
        """The data set's folder, and the paths of that split's images."""
        key = next((key for key in (split, *_VALIDATION * (split in _VALIDATION)) if self._get(key)), None)
        if key is None:
            present = [key for key in _SPLITS if self._get(key)]
            raise ValueError(f"{OWNER}: {self._shown} has no split {split!r}; it has {present}")
        sources = [self._get(key)] if isinstance(self._get(key), str) else self._get(key)
        if not (isinstance(sources, list) and all(isinstance(each, str) for each in sources)):
            raise self._wrong(key, "a folder, a text file that lists images, or a list of those")
        folders = self._folders()
        found = []
        for source in sources:
            places = _places(folders, source)
            if (place := next(filter(paths.exists, places), None)) is None:
                raise FileNotFoundError(
                    f"{OWNER}: {key} in {self._shown} is {source!r}, but {printable(places[0])} does not exist; mend "
                    "it, or path"
                )
            found += _images_in(place) if paths.is_folder(place) else _listed(place, folders)
        if not found:
            raise ValueError(f"{OWNER}: {key} in {self._shown} is {self._get(key)!r:.200}, which has no images")
        return next((each for each in folders if found[0].startswith(each.rstrip("/") + "/")), ""), found


def _images_in(folder: str) -> list[str]:
    return [f"{folder}/{name}" for name in sorted(listing.scan_folder(folder, image_files.is_image).names)]


def _listed(path: str, folders: list[str]) -> list[str]:
    """The images of a text file. Its first lines tell where relative paths start. CVAT starts them with ``data/``."""
    if image_files.is_image(path):
        return [path]
    lines = [line.replace("\\", "/") for line in _lines_of(path)]
    starts = [(folder, "") for folder in (os.path.dirname(path), *folders, os.getcwd())]
    starts += [(os.path.dirname(path), "data/")]
    for folder, surplus in starts:
        if any(paths.is_file(_joined(folder, line.removeprefix(surplus))) for line in lines[:5]):
            return [_joined(folder, line.removeprefix(surplus)) for line in lines]
    return [_joined(starts[0][0], line) for line in lines]


def label_paths(image: str) -> list[str]:
    """Where an image's labels may be: under ``labels`` in place of the last ``images``, or beside the image.

    A file that is not found means an image without objects, so the other spellings that tools leave are tried too.
    """
    folder, name = os.path.split(image)
    before, found, after = f"{folder}/".rpartition("/images/")
    folders = [f"{before}/labels/{after}", f"{folder}/"] if found else [f"{folder}/"]
    stem = os.path.splitext(name)[0]
    stems = dict.fromkeys([stem, unicodedata.normalize("NFC", stem), unicodedata.normalize("NFD", stem), name])
    return [f"{each}{stem}.txt" for each in folders for stem in stems]


class Line(NamedTuple):
    """One object of a label file. Coordinates are fractions of the image's width and height."""

    label: int
    box: list[float]
    """Left, top, right and bottom."""
    polygon: list[float]
    points: list[float]


def _numbers(line: str) -> list[float]:
    line = line.replace(";", " ")
    has_decimal_commas = "." not in line and len(line.split()) > 1
    try:
        numbers = list(map(float, line.replace(",", "." if has_decimal_commas else " ").split()))
    except ValueError:
        numbers = [math.nan]
    if not all(map(math.isfinite, numbers)):
        raise ValueError("it must be a class's number and then coordinates")
    return numbers


def _line_of(numbers: list[float], classes: int, keypoint_shape: tuple[int, ...]) -> Line:
    label, *values = numbers
    if not (label.is_integer() and 0 <= label < classes):
        raise ValueError(f"its class must be from 0 to {classes - 1}, as data.yaml has {classes} names")
    points = math.prod(keypoint_shape) if keypoint_shape else 0
    is_polygon = not points and len(values) >= 6 and len(values) % 2 == 0
    if not is_polygon and len(values) != 4 + points:
        rest = f"and {points} numbers for kpt_shape" if points else "or the x and y of three or more corners"
        raise ValueError(f"it has {len(values)} numbers after the class, but needs a box's centre and size, {rest}")
    places = values if is_polygon else values[:4]
    for start in range(4, 4 + points, keypoint_shape[1] if points else 1):
        places += [max(value, 0) for value in values[start : start + 2]]  # a negative one is not labelled
    if min(places) < _LEAST or max(places) > _MOST:
        raise ValueError("its coordinates must be fractions of the image's width and height, from 0 to 1")
    if is_polygon:
        xs, ys = values[0::2], values[1::2]
        return Line(int(label), [min(xs), min(ys), max(xs), max(ys)], values, [])
    x, y, width, height = values[:4]
    if width < 0 or height < 0:
        raise ValueError("its width and height must not be negative")
    return Line(int(label), [x - width / 2, y - height / 2, x + width / 2, y + height / 2], [], values[4:])


def read_labels(image: str, description: Description, needs_polygons: bool) -> list[Line]:
    """An image's objects. It has none if it has no label file. A bad line is a ``SampleError``."""
    for path in label_paths(image):
        try:
            text = _text_of(path)
            break
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            raise SampleError(path, f"it cannot be read ({error.strerror or error})") from error
    else:
        return []
    lines = []
    for number, given in enumerate(text.splitlines(), 1):
        try:
            if numbers := _numbers(given.partition("#")[0]):
                lines.append(_line_of(numbers, len(description.classes), description.keypoint_shape))
                if needs_polygons and not lines[-1].polygon:
                    raise ValueError("it is a box, and masks=True needs a polygon")
        except ValueError as error:
            raise SampleError(f"{path}:{number}", f"{error}; got {given.strip()!r:.100}") from None
    return lines


def keypoints_of(lines: list[Line], shape: tuple[int, ...], sides: tuple[int, int]) -> np.ndarray:
    """Returns keypoints of shape (K, P, 3), in pixels.

    If the file has no visibility, that is 2, or 0 for a negative point.
    """
    given = np.array([line.points for line in lines]).reshape(len(lines), *shape)
    points = np.zeros((*given.shape[:2], 3))
    points[..., 2] = given[..., 2] if shape[1] == 3 else 2 * (given >= 0).all(axis=2)
    points[..., :2] = given[..., :2] * sides[::-1] * (points[..., 2:] != 0)
    return points
