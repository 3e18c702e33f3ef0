"""Choosing and checking the axes of a sample of any rank."""

from collections.abc import Sequence

from arraykit.fields import Field
from arraykit.ops.core import checks
from arraykit.types import Layout

AXES = checks.many(checks.integer(-64, 63), expected="an axis or a list of axes")

_LETTERS: dict[Layout, str] = {layout: layout.name[1:] for layout in Layout if layout != Layout.NONE}


def checked_axes(owner: str, axes: Sequence[int], rank: int) -> tuple[int, ...]:
    """Returns ``axes`` as non-negative numbers, in their order. Raises if one repeats or is beyond ``rank``."""
    unique = tuple(dict.fromkeys(axis % rank for axis in axes if -rank <= axis < rank))
    if len(unique) != len(axes):
        raise ValueError(f"{owner}: axes must be distinct axes of {rank} dimensions, got {axes}")
    return unique


def spatial_axes(field: Field) -> list[int]:
    """Returns all axes but that of the channels, if the layout says where the channels are."""
    letters = _LETTERS.get(field.layout, "")
    channels = letters.find("C") if len(letters) == len(field.shape) else -1
    return [axis for axis in range(len(field.shape)) if axis != channels]


def chosen_axes(owner: str, axes: Sequence[int], count: int, field: Field) -> tuple[int, ...]:
    """Returns the axes that a list of ``count`` sizes applies to.

    They are ``axes`` if any are given. Otherwise they are all axes if there are ``count``, or else the last spatial
    ones.
    """
    rank = len(field.shape)
    if len(axes) not in (0, count) or count > rank:
        raise ValueError(
            f"{owner}: it was given {count} sizes, for {f'the axes {axes} of ' if axes else ''}a sample of shape "
            f"{field.shape}; give one for each axis"
        )
    if axes:
        return checked_axes(owner, axes, rank)
    return tuple(range(rank) if count == rank else spatial_axes(field)[-count:])


def permuted_layout(field: Field, order: Sequence[int]) -> Layout:
    """Returns the layout of samples whose axes are put in ``order``, or ``NONE`` if no layout describes it."""
    letters = _LETTERS.get(field.layout, "")
    wanted = "".join(letters[axis] for axis in order) if len(letters) == len(order) else None
    return next((layout for layout, spelled in _LETTERS.items() if spelled == wanted), Layout.NONE)
