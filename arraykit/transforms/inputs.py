"""Turning the arguments of a direct call into named fields, and putting the results back into the same form."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from arraykit.data import fields
from arraykit.data.objects import BY_NAME, LABELS, OF_EACH_OBJECT, Boxes, InstanceMasks, PerObject
from arraykit.data.sample import Role
from arraykit.data.video import Video
from arraykit.device import on_host
from arraykit.files.paths import read_file
from arraykit.formats.npy_columns import image_layout
from arraykit.formats.video.containers import is_video
from arraykit.memory.handover.frameworks import as_tensor
from arraykit.ops.core.objects import BOXES, KEYPOINTS, MASKS
from arraykit.ops.core.operands import OnDevice, module_of, operand
from arraykit.reading.tabular.cells import BadCell
from arraykit.reading.tabular.contents import pixels_of
from arraykit.types import Layout

_BY_CLASS = {"Image": Role.IMAGE, "Video": Role.IMAGE, "Mask": Role.MASK}
_OBJECTS_BY_CLASS = {"BoundingBoxes": BOXES, "KeyPoints": KEYPOINTS}


class FileInput(NamedTuple):
    path: str
    data: bytes


class Given(NamedTuple):
    """One field of a call."""

    role: Role
    original: Any
    value: Any
    """For an image or a mask, a ``FileInput`` or a NumPy array. For any other field, the original."""
    layout: Layout = Layout.NONE
    """The layout of an array's last axes. Further axes may come before those."""
    options: fields.Pixels | None = None
    """The ``Image`` or ``Mask`` that the user wrapped the value in, to say how it is decoded."""
    of_objects: PerObject | None = None
    """For a field with an item for each object, its declaration, such as ``Boxes``."""
    format: str = "xyxy"
    """The format that boxes are given back in."""

    def sides(self) -> tuple[int, ...]:
        return tuple(self.value.shape[-3:-1] if self.layout in (Layout.NHWC, Layout.NFHWC) else self.value.shape[-2:])


def _torchvision_class(value: Any) -> str:
    return type(value).__name__ if type(value).__module__.startswith("torchvision.tv_tensors") else ""


def is_tensor(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("torch", "torchvision") and hasattr(value, "dtype")


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)


def _is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 2


def leaves_of(given: Any, key: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Yields each value within nested dicts, tuples and lists, with its key. A list under a key is one value."""
    if isinstance(given, Mapping):
        for name, value in given.items():
            yield from leaves_of(value, str(name))
    elif isinstance(given, tuple | list) and key is None:
        for value in given:
            yield from leaves_of(value)
    else:
        yield key, given


def rebuilt(given: Any, results: Iterator[Any], key: str | None = None) -> Any:
    """Returns a structure like ``given``, with ``results`` in the places of its values."""
    if isinstance(given, Mapping):
        return {name: rebuilt(value, results, str(name)) for name, value in given.items()}
    if isinstance(given, tuple | list) and key is None:
        values = [rebuilt(value, results) for value in given]
        return values if isinstance(given, list) else tuple(values)
    return next(results)


def stated_role(key: str | None, value: Any) -> Role | None:
    """Returns the role that the value's class or its key gives it, or None if neither tells."""
    if isinstance(value, fields.Pixels | PerObject):
        return value.role
    if key == MASKS and getattr(value, "ndim", 0) == 2:
        return Role.MASK
    if key in BY_NAME or _torchvision_class(value) in _OBJECTS_BY_CLASS:
        return Role.OBJECTS
    if role := _BY_CLASS.get(_torchvision_class(value)):
        return role
    words = (key or "").lower().rstrip("0123456789").split("_")
    for role in (Role.MASK, Role.IMAGE):
        if role.value in words and (_is_picture(value) or (key == role.value and _is_file(value))):
            return role
    return Role.IMAGE if isinstance(value, Image.Image) else None


def _pillow_array(owner: str, name: str, image: Image.Image, role: Role, options: fields.Pixels | None) -> np.ndarray:
    """Returns a Pillow image's pixels with their channels last, as a data set would give them."""
    if options:
        options.allow_only("Pillow images", "dtype", "mode", "background")
    given = options.given() if options else {}
    try:
        array = operand(pixels_of(image, role == Role.MASK, given.get("mode", ""), given.get("background", ())))
    except BadCell as error:
        raise ValueError(f"{owner}: the {name} is a Pillow image of mode {image.mode}, {error.problem}") from None
    return array.astype(given.get("dtype", array.dtype), copy=False)


def _pixels(owner: str, name: str, role: Role, original: Any) -> Given:
    options = original if isinstance(original, fields.Pixels) else None
    value = options.column if options else original
    if isinstance(value, str | os.PathLike):
        path = os.fsdecode(value)
        options = options or (Video(path) if role == Role.IMAGE and is_video(path) else None)
        return Given(role, value, FileInput(path, read_file(path)), options=options)
    if _is_file(value):
        return Given(role, value, FileInput(f"the {name}", bytes(value)), options=options)
    if isinstance(value, Image.Image):
        return Given(role, value, _pillow_array(owner, name, value, role, options), Layout.NHWC)
    if not _is_picture(value):
        raise TypeError(f"{owner}: the {name} must be a path, a Pillow image or an array, got {value!r:.200}")
    array = on_host(operand(value))
    if options:
        options.allow_only("arrays", "layout", "dtype")
        array = array if options.dtype is None else array.astype(options.dtype)
    if options and options.layout:
        layout = options.layout_of(array.shape[-len(options.layout) :])
        return Given(role, value, np.expand_dims(array, -4) if options.layout == "DHW" else array, layout)
    is_planar = is_tensor(value) and array.ndim > 2
    return Given(role, value, array, Layout.NCHW if is_planar else image_layout(array.shape[-3:], role == Role.MASK))


def fields_of(owner: str, given: Any) -> dict[str, Given]:
    """Returns a call's fields by name, in the order that ``rebuilt`` expects.

    A field without a key is named for its role.
    """
    leaves = list(leaves_of(given))
    roles = [stated_role(*leaf) for leaf in leaves]
    if Role.IMAGE not in roles:  # as in torchvision, the first that could be an image is one
        could_be = (_is_picture(value) or (key is None and _is_file(value)) for key, value in leaves)
        places = (place for place, (role, could) in enumerate(zip(roles, could_be, strict=True)) if could and not role)
        if (first := next(places, None)) is not None:
            roles[first] = Role.IMAGE
        elif Role.MASK not in roles:
            raise TypeError(
                f'{owner}: give a path, a Pillow image, an array, or a dict with one as its "image"; got {given!r:.200}'
            )
    named: dict[str, Given] = {}
    for (key, value), role in zip(leaves, roles, strict=True):
        name = _OBJECTS_BY_CLASS.get(_torchvision_class(value)) or key or (role or Role.LABEL).value
        name = f"{name}_{len(named)}" if name in named else name
        is_pixels = role in (Role.IMAGE, Role.MASK)
        named[name] = (
            _pixels(owner, name, role, value) if role and is_pixels else Given(role or Role.VALUE, value, value)
        )
    return _with_objects(named) if Role.OBJECTS in roles else named


def _is_binary_stack(mask: Any) -> bool:
    return bool(mask.ndim == 3 and not (mask > 1).any())


def _with_objects(named: dict[str, Given]) -> dict[str, Given]:
    """Returns the same fields, with ``of_objects`` set on those that have an item for each object."""
    for name, each in named.items():
        if each.role != Role.OBJECTS:
            continue
        if isinstance(field := each.original, PerObject):
            named[name] = Given(each.role, field.column, field.column, of_objects=field)
        elif _torchvision_class(field) == "BoundingBoxes":
            boxes = Boxes(field, field.format)
            named[name] = each._replace(of_objects=boxes, format=boxes.format)
        else:  # a second field of one kind has a number in its name, and is refused later
            named[name] = each._replace(of_objects=BY_NAME[name.partition("_")[0]](field))
    counts = {len(each.value) for each in named.values() if each.of_objects and hasattr(each.value, "__len__")}
    has_masks = any(isinstance(each.of_objects, InstanceMasks) for each in named.values())
    for name, each in named.items():
        value = each.original
        is_list = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
        fits = is_list and len(value) in counts
        if each.role == Role.VALUE and (name == LABELS or (fits and ("label" in name or name in OF_EACH_OBJECT))):
            named[name] = each._replace(role=Role.OBJECTS, of_objects=PerObject(value))
        elif _torchvision_class(value) == "Mask" and fits and not has_masks and _is_binary_stack(value):
            named[name], has_masks = Given(Role.OBJECTS, value, value, of_objects=InstanceMasks(value)), True
    return named


def refuse_stray_pictures(owner: str, named: Mapping[str, Given]) -> None:
    """Raises ``ValueError`` for an array of an image's size that has no role, since geometry would leave it behind."""
    sizes = {each.sides() for each in named.values() if each.layout != Layout.NONE}
    for name, each in named.items():
        shape = tuple(getattr(each.value, "shape", ()))
        if each.role == Role.VALUE and sizes & {shape[:2], shape[-2:]}:
            raise ValueError(
                f"{owner}: {name!r} has an image's size, but nothing says what it is; wrap it in ak.data.Image or "
                "ak.data.Mask, or pass a dict whose keys have the word image or mask"
            )


def like(original: Any, result: np.ndarray) -> Any:
    """``result`` as the kind of array that ``original`` is: torch's or CuPy's on its device, or else NumPy's."""
    if is_tensor(original):
        return as_tensor(result).to(original.device)
    if not hasattr(original, "__cuda_array_interface__"):
        return result
    with OnDevice(model := operand(original)):
        return module_of(model).asarray(result)
