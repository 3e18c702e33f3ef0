"""What a transform is called on, as named fields, and its results in the same form again."""

import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from arraykit.data import fields
from arraykit.data.sample import Role
from arraykit.device import on_host
from arraykit.files.paths import read_file
from arraykit.formats.npy_columns import image_layout
from arraykit.memory.handover.frameworks import as_tensor
from arraykit.ops.core.operands import OnDevice, module_of, operand
from arraykit.types import Layout

OBJECT_KEYS = "boxes", "masks", "keypoints"

_BY_CLASS = {"Image": Role.IMAGE, "Video": Role.IMAGE, "Mask": Role.MASK}
_OBJECTS_BY_CLASS = {"BoundingBoxes": "boxes", "KeyPoints": "keypoints"}


class File(NamedTuple):
    path: str
    data: bytes


class Given(NamedTuple):
    """One field of a call."""

    role: Role
    original: Any
    value: Any
    """Of an image or a mask: a ``File``, or a NumPy array. Otherwise the original."""
    layout: Layout = Layout.NONE
    """Of an array. It tells of the last three axes, before which there may be more."""
    options: fields.Pixels | None = None
    """What the user wrapped a file in, to say how it is decoded."""

    def sides(self) -> tuple[int, ...]:
        return tuple(self.value.shape[-3:-1] if self.layout == Layout.NHWC else self.value.shape[-2:])


def _torchvision_class(value: Any) -> str:
    return type(value).__name__ if type(value).__module__.startswith("torchvision.tv_tensors") else ""


def _is_tensor(value: Any) -> bool:
    return type(value).__module__.partition(".")[0] in ("torch", "torchvision") and hasattr(value, "dtype")


def _is_file(value: Any) -> bool:
    return isinstance(value, str | os.PathLike | bytes | bytearray | memoryview)


def _is_picture(value: Any) -> bool:
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) >= 2


def _leaves(given: Any, key: str | None = None) -> Iterator[tuple[str | None, Any]]:
    """Each value within the dicts and tuples, with its key. A list with a key is a value."""
    if isinstance(given, Mapping):
        for name, value in given.items():
            yield from _leaves(value, str(name))
    elif isinstance(given, tuple | list) and key is None:
        for value in given:
            yield from _leaves(value)
    else:
        yield key, given


def rebuilt(given: Any, results: Iterator[Any], key: str | None = None) -> Any:
    """``given``, with ``results`` in the places of its fields."""
    if isinstance(given, Mapping):
        return {name: rebuilt(value, results, str(name)) for name, value in given.items()}
    if isinstance(given, tuple | list) and key is None:
        values = [rebuilt(value, results) for value in given]
        return values if isinstance(given, list) else tuple(values)
    return next(results)


def _stated_role(key: str | None, value: Any) -> Role | None:
    """What the value's class or its key says that it is."""
    if isinstance(value, fields.Pixels):
        return value.role
    if key in OBJECT_KEYS or _torchvision_class(value) in _OBJECTS_BY_CLASS:
        return Role.OBJECTS
    if role := _BY_CLASS.get(_torchvision_class(value)):
        return role
    words = (key or "").lower().rstrip("0123456789").split("_")
    for role in (Role.MASK, Role.IMAGE):
        if role.value in words and (_is_picture(value) or (key == role.value and _is_file(value))):
            return role
    return Role.IMAGE if isinstance(value, Image.Image) else None


def _pillow_array(image: Image.Image, role: Role) -> np.ndarray:
    """As a file of it would be decoded: a photo as RGB, and a mask or deeper samples as they are."""
    is_kept = role == Role.MASK or image.mode[0] in "IF" or image.mode == "RGB"
    array = operand(np.asarray(image if is_kept else image.convert("RGB")))
    return array.astype(np.uint8) if array.dtype == bool else array


def _pixels(owner: str, name: str, role: Role, original: Any) -> Given:
    options = original if isinstance(original, fields.Pixels) else None
    value = options.column if options else original
    if isinstance(value, str | os.PathLike):
        path = os.fsdecode(value)
        return Given(role, value, File(path, read_file(path)), options=options)
    if _is_file(value):
        return Given(role, value, File(f"the {name}", bytes(value)), options=options)
    if isinstance(value, Image.Image):
        if options:
            options.allow_only("Pillow images")
        array = _pillow_array(value, role)
        return Given(role, value, array, Layout.NHWC if array.ndim == 3 else Layout.NHW)
    if not _is_picture(value):
        raise TypeError(f"{owner}: the {name} must be a path, a Pillow image or an array, got {value!r:.200}")
    array = on_host(operand(value))
    if options:
        options.allow_only("arrays", "layout", "dtype")
        array = array if options.dtype is None else array.astype(options.dtype)
    if options and options.layout:
        return Given(role, value, array, options.layout_of(array.shape[-3:]))
    is_planar = _is_tensor(value) and array.ndim > 2
    return Given(role, value, array, Layout.NCHW if is_planar else image_layout(array.shape[-3:], role == Role.MASK))


def fields_of(owner: str, given: Any) -> dict[str, Given]:
    """The fields, in the order of ``rebuilt``. One without a key is named for its role, as in a data set."""
    leaves = list(_leaves(given))
    roles = [_stated_role(*leaf) for leaf in leaves]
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
    return named


def refuse_stray_pictures(owner: str, named: Mapping[str, Given]) -> None:
    """An array of an image's size that is neither image nor mask would be left behind by the geometry."""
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
    if _is_tensor(original):
        return as_tensor(result).to(original.device)
    if not hasattr(original, "__cuda_array_interface__"):
        return result
    with OnDevice(model := operand(original)):
        return module_of(model).asarray(result)
