"""Finding out whether the images and masks of a sample differ by whole factors, as a pair for super-resolution does."""

from collections.abc import Callable, Mapping, Sequence

_PROBED = 3  # samples, which must agree


def scales_of(sides: Mapping[str, Sequence[int]]) -> dict[str, int]:
    """Returns each field's size as a whole multiple of the smallest field's. The dict is empty if one is not."""
    height, width = min(map(tuple, sides.values()))
    scales = {name: own[0] // max(height, 1) for name, own in sides.items()}
    is_whole = all(tuple(own) == (height * scales[name], width * scales[name]) for name, own in sides.items())
    return scales if is_whole and height else {}


def probed_scales(sides_at: Callable[[int], Mapping[str, Sequence[int]]], count: int) -> dict[str, int]:
    """Returns ``scales_of`` a few samples from across a data set, or an empty dict if they disagree.

    ``sides_at(index)`` gives a sample's heights and widths, or nothing for a bad sample.
    """
    found = []
    for index in {count * part // _PROBED for part in range(_PROBED)} if count else ():
        if sides := sides_at(index):
            found.append(scales_of(sides))
            if max(found[-1].values(), default=1) == 1:
                break
    return found[0] if found and all(each == found[0] for each in found) else {}
