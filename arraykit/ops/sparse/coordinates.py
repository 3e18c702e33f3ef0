"""Converting between the packed form and coordinates with values, which other libraries' sparse arrays use."""

import math
from typing import Any

import numpy as np

from arraykit.device import Array, device_of
from arraykit.ops.core.operands import OnDevice, module_of, operand
from arraykit.ops.sparse.background import Background, background_of
from arraykit.ops.sparse.packed import Packed, check_dtype, index_of, moved_to
from arraykit.ops.sparse.packing import unpack


def flat_places(packed: Packed) -> Array:
    """Returns the flat index of each stored value, as int64 on the values' device."""
    xp = module_of(packed.values)
    with OnDevice(packed.values):
        if packed.is_listed:
            return packed.parts[1].astype(np.int64)
        marks = Packed((math.prod(packed.shape),), (xp.ones(len(packed.values), bool), *packed.parts[1:]))
        return xp.flatnonzero(unpack(marks))


def to_coo(packed: Packed) -> tuple[Array, Array]:
    shape, values, flat = packed.shape, packed.values, flat_places(packed)
    with OnDevice(values):
        coordinates = module_of(values).empty((len(shape), len(values)), np.int64)
        for axis in reversed(range(len(shape))):
            flat, coordinates[axis] = divmod(flat, max(shape[axis], 1))
        return coordinates, values.copy()


def from_places(places: np.ndarray, values: np.ndarray, shape: tuple[int, ...], background: Background) -> Packed:
    """Packs host ``values`` that lie at ascending flat ``places``. Values that belong to the background are dropped."""
    kept = background.kept(values)
    return Packed(shape, (values[kept], *index_of(places[kept], math.prod(shape))), background.fill)


def from_coo(coordinates: Any, values: Any, shape: tuple[int, ...], fill_value: Any) -> Packed:
    """Checks a caller's arguments. The result is on the values' device, and the dense array is never built."""
    coordinates, values, shape = operand(coordinates), operand(values), tuple(map(int, shape))
    device = device_of(values)
    coordinates, values = (
        a if isinstance(a, np.ndarray) else moved_to(a.copy(), "cpu", None) for a in (coordinates, values)
    )
    check_dtype("from_coo", values.dtype)
    background = background_of("from_coo", values.dtype, fill_value)
    if min(shape, default=0) < 0 or math.prod(shape) >= 2**63:
        raise ValueError(f"from_coo: shape must have sides of 0 or more and under 2**63 elements, got {shape}")
    if (
        values.ndim != 1
        or coordinates.shape != (len(shape), len(values))
        or (coordinates.size and coordinates.dtype.kind not in "iu")
    ):
        raise ValueError(
            f"from_coo: for {len(shape)} dimensions, coordinates must be integers of shape ({len(shape)}, n) and "
            f"values of shape (n,), got {coordinates.dtype} of shape {coordinates.shape}, and {values.shape}"
        )
    flat = np.zeros(len(values), np.int64)
    for axis, (along, side) in enumerate(zip(coordinates, shape, strict=True)):
        if (outside := along[(along < 0) | (along >= side)]).size:
            raise ValueError(f"from_coo: coordinates on axis {axis} must be from 0 to {side - 1}, got {outside[0]}")
        flat = flat * side + along.astype(np.int64)
    order = np.argsort(flat, kind="stable")
    flat, values = flat[order], values[order]
    if (flat[1:] == flat[:-1]).any():
        raise ValueError("from_coo: coordinates must not repeat; sum the duplicates first")
    return from_places(flat, values, shape, background).to(device)
