"""Reading the arguments that many transforms share, in all the spellings that torchvision accepts."""

import enum
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from arraykit.data.sample import Role
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.core import checks

Size = int | Sequence[int]
Fill = float | Sequence[float] | Mapping[Any, Any] | None
_Value = TypeVar("_Value")

FIELD_NAMES = checks.optional(checks.many(checks.TEXT).where("a field's name, or a list of them", bool))
_SIDES = checks.many(checks.integer(1, MAX_SIDE), [1, 2], f"an integer from 1 to {MAX_SIDE:,}, or (height, width)")
_COLOUR = checks.many(checks.real(rounded=False), range(1, 1 << 16), "a number, or one for each channel")
_KINDS = "image", "mask", "boundingboxes", "keypoints", "video", "tensor", "others"


class InterpolationMode(enum.StrEnum):
    """The filters, under torchvision's names.

    Transforms also take torchvision's own constants, Pillow's, and the texts. No transform supports ``BOX`` or
    ``HAMMING``.

    Example::

        T.Resize(256, interpolation=T.InterpolationMode.BICUBIC)
    """

    NEAREST = "nearest"
    NEAREST_EXACT = "nearest-exact"
    BILINEAR = "bilinear"
    BICUBIC = "bicubic"
    BOX = "box"
    HAMMING = "hamming"
    LANCZOS = "lanczos"

    def __repr__(self) -> str:
        return repr(self.value)


Interpolation = Any
"""An ``InterpolationMode`` of ours or of torchvision's, its text, or a constant of Pillow's."""

_BY_PILLOW_NUMBER = dict(enumerate(["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]))
RESIZE_FILTERS = "nearest", "nearest-exact", "bilinear", "bicubic", "lanczos"


def interpolation_of(owner: str, given: Interpolation, allowed: Collection[str] = RESIZE_FILTERS) -> InterpolationMode:
    """The mode that ``given`` stands for, which must be one of ``allowed``."""
    text = getattr(given, "value", given)
    if isinstance(text, int):
        text = _BY_PILLOW_NUMBER.get(text)
    if not isinstance(text, str) or text not in allowed:
        raise ValueError(f"{owner}: interpolation must be {' or '.join(map(repr, allowed))}, got {text or given!r}")
    return InterpolationMode(text)


def size_of(owner: str, given: Size, name: str = "size") -> tuple[int, int]:
    """Checks a size, and returns it as a height and a width. One number stands for both."""
    sides = _SIDES(owner, name, given)
    return sides[0], sides[-1]


def by_kind(owner: str, name: str, given: Mapping[Any, _Value]) -> dict[str, _Value]:
    """Returns a dict argument with plain keys. A class such as torchvision's ``tv_tensors.Mask`` becomes ``"mask"``."""
    named = {getattr(key, "__name__", str(key)).lower(): value for key, value in given.items()}
    if unknown := [key for key in named if key not in _KINDS]:
        raise ValueError(
            f'{owner}: the keys of {name} must be "image", "mask", "others" or classes of torchvision\'s tv_tensors, '
            f"got {unknown[0]!r}"
        )
    return named


def for_role(owner: str, name: str, values: Mapping[str, _Value], role: Role) -> _Value:
    """Returns the item of ``values``, a result of ``by_kind``, that applies to the fields of ``role``."""
    for key in (role.value, "others") if role == Role.MASK else ("image", "tensor", "others"):
        if key in values:
            return values[key]
    raise ValueError(f'{owner}: {name} has nothing for a sample\'s {role.value}; add that key, or "others"')


def fill_of(owner: str, given: Fill) -> Fill:
    """A ``fill`` argument, checked and in a form that can be saved."""
    if isinstance(given, Mapping):
        return {key: fill_of(owner, value) for key, value in by_kind(owner, "fill", given).items()}
    if given is None:
        return None
    values = _COLOUR(owner, "fill", given)
    return values if len(values) > 1 else values[0]


def fill_for(owner: str, fill: Fill, role: Role) -> tuple[float, ...]:
    """The values with which the fields of that role are filled. ``fill`` is a result of ``fill_of``.

    One number fills masks too, as in torchvision. A colour means nothing for them, so they are then filled with 0.
    """
    value = for_role(owner, "fill", fill, role) if isinstance(fill, Mapping) else fill
    values = _COLOUR(owner, "fill", value or 0)
    if role != Role.MASK or len(values) == 1:
        return values
    if isinstance(fill, Mapping) and "mask" in fill:
        raise ValueError(f"{owner}: the fill of a mask must be one number, got {value}")
    return (0.0,)
