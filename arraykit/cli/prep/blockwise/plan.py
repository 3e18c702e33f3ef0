"""Planning ``prep``'s steps for one array, and the blocks in which they are done, from the file's header alone."""

import dataclasses
import enum
import functools
import math
from collections.abc import Sequence

import numpy as np

from arraykit.cli.inputs import blocks
from arraykit.cli.inputs.blocks import Grid
from arraykit.cli.inputs.opening import Roles
from arraykit.cli.prep.flags import PrepFlags
from arraykit.cli.stats.stats_file import Figures
from arraykit.cli.terminal import shape_text
from arraykit.formats.arrays import ArrayFile
from arraykit.kernels import filters
from arraykit.kernels.slabs import precision_for

_FILTERS = {"nearest": filters.NEAREST, "linear": filters.LINEAR, "cubic": filters.CUBIC, "lanczos": filters.LANCZOS}

# A resized block also reads a margin, and the whole chunks that this touches. Beside these sides that is little.
_RESIZED_SIDE, _RESIZED_CHUNKS = 32, 3
_MOST_SLABS = 8
RESIZED_BLOCKS = 4
"""How many times ``BLOCK_BYTES`` a resized block may take."""


class Staging(enum.Enum):
    """Where blocks are read from. A file that cannot give them cheaply is first unpacked, once."""

    FILE = enum.auto()
    MEMORY = enum.auto()
    DISK = enum.auto()


@dataclasses.dataclass(frozen=True)
class ArrayPlan:
    """How one array's result is made.

    Axes are in the source's order; only a finished block is transposed, by ``order``.
    """

    flags: PrepFlags
    source_shape: tuple[int, ...]
    source_dtype: np.dtype
    roles: Roles
    resized: tuple[int, ...]
    corner: tuple[int, ...]
    """Where the crop starts in the resized array."""
    grid: Grid
    """The blocks, which cover the crop."""
    staging: Staging
    filter: int
    figures_shape: tuple[int, ...]
    """The shape in which a given mean and deviation broadcast against the crop."""
    order: tuple[int, ...]
    dtype: np.dtype
    affine: list[list[float]] | None
    """The result's matrix from voxels to the world, if the source has one."""

    def ordered(self, sides: Sequence) -> tuple:
        """Put a sequence with an item for each of the source's axes into the result's order."""
        return tuple(sides[axis] for axis in self.order)

    @property
    def nbytes(self) -> int:
        """The size of the source or of the result, whichever is larger."""
        source = math.prod(self.source_shape) * self.source_dtype.itemsize
        return max(source, math.prod(self.grid.shape) * self.dtype.itemsize)

    @property
    def needs_survey(self) -> bool:
        """Whether a sample is normalized by its own values, and has more than one block."""
        return isinstance(self.flags.normalize, str) and math.prod(self.grid.counts[bool(self.flags.samples) :]) > 1


def _spatial_axes(flag: str, count: int, array: ArrayFile, roles: Roles, flags: PrepFlags) -> tuple[int, ...]:
    """The ``count`` axes that a size is for."""
    named = tuple(axis for axis in roles.others if roles.letters and roles.letters[axis] in "ZYX"[-count:])
    if len(named) == count:
        return named
    axes, is_known = roles.others, bool(roles.letters or flags.input_layout)
    if count == 3 and len(axes) == 2 and roles.channel is not None and not is_known:  # a thin volume, then
        return (*axes, roles.channel)
    if len(axes) < count:
        raise ValueError(f"{flag} has {count} sides, but its shape {array.shape} has {len(axes)} that it could be for")
    if count == 2 and len(axes) > 2 and not is_known:
        samples = "" if flags.samples else ", add --samples if its first axis is the samples"
        raise ValueError(
            f"{flag} cannot tell which axes of shape {array.shape} are its height and width; give three sides for a "
            f"volume{samples}, or say where its channels are with --input-layout"
        )
    return axes[-count:]


def _geometry(array: ArrayFile, roles: Roles, flags: PrepFlags) -> tuple[list[int], list[int], list[int]]:
    """The resized shape, and the corner and shape of the crop."""
    resized, corner = list(array.shape), [0] * array.ndim
    if flags.resize:
        axes = _spatial_axes("--resize", max(len(flags.resize), 2), array, roles, flags)
        if not (shorter := min(array.shape[axis] for axis in axes)):
            raise ValueError(f"its shape {array.shape} has no values to resize")
        scaled = [int(array.shape[axis] * flags.resize[0] / shorter + 0.5) for axis in axes]
        for axis, side in zip(axes, scaled if len(flags.resize) == 1 else flags.resize, strict=True):
            resized[axis] = side
    shape = resized.copy()
    if flags.crop:
        for axis, side in zip(_spatial_axes("--crop", len(flags.crop), array, roles, flags), flags.crop, strict=True):
            if side > resized[axis]:
                raise ValueError(
                    f"a crop of {shape_text(flags.crop)} does not fit in {shape_text(resized)}; "
                    "crop less, or use --resize"
                )
            corner[axis], shape[axis] = round((resized[axis] - side) / 2), side
    return resized, corner, shape


def _axis_order(array: ArrayFile, roles: Roles, flags: PrepFlags) -> tuple[int, ...]:
    if roles.channel is None and flags.layout == "CHW" and len(roles.others) > 2 and not roles.letters:
        raise ValueError(
            f"--layout CHW cannot tell which axis of shape {array.shape} to put first; say where its channels are "
            "with --input-layout"
        )
    if roles.channel is None or not (flags.layout or flags.input_layout):
        return tuple(range(array.ndim))
    axes = (roles.channel, *roles.others) if flags.layout == "CHW" else (*roles.others, roles.channel)
    return (0, *axes) if flags.samples else axes


def _figures_shape(shape: Sequence[int], roles: Roles, flags: PrepFlags) -> tuple[int, ...]:
    if not isinstance(figures := flags.normalize, Figures) or len(figures.mean) == 1:
        return (1,) * len(shape)
    if figures.shape is None:
        channels = 1 if roles.channel is None else shape[roles.channel]
        if len(figures.mean) != channels:
            raise ValueError(
                f"--normalize has figures for {len(figures.mean)} channels, not {channels} as its shape {tuple(shape)} "
                "has; give figures of such files, or say where its channels are with --input-layout"
            )
        return tuple(channels if axis == roles.channel else 1 for axis in range(len(shape)))
    own = (1,) * bool(flags.samples) + figures.shape
    if len(own) != len(shape) or any(side not in (1, whole) for side, whole in zip(own, shape, strict=True)):
        raise ValueError(
            f"--normalize has figures of shape {figures.shape}, which do not broadcast against "
            f"{tuple(shape[bool(flags.samples) :])}; measure with other --axes"
        )
    return own


def _affine(array: ArrayFile, resized: list[int], corner: list[int], order: tuple[int, ...]) -> list | None:
    if array.affine is None or order[:3] != (0, 1, 2)[: array.ndim]:
        return None
    to_source = np.eye(4)
    for axis in range(min(array.ndim, 3)):
        scale = array.shape[axis] / max(resized[axis], 1)
        to_source[axis, axis], to_source[axis, 3] = scale, (corner[axis] + 0.5) * scale - 0.5
    return list((array.affine @ to_source).tolist())


def _grid(
    array: ArrayFile, resized: list[int], shape: list[int], whole_axis: int | None, reach: int, itemsize: int
) -> tuple[Grid, Staging]:
    """Choose the blocks, and where to read them. ``whole_axis`` is never cut; ``itemsize`` is the result's.

    ``reach`` is how far the resizing filter reads to each side.
    """
    scales = [old / new if old != new else 1 for old, new in zip(array.shape, resized, strict=True)]
    changing = [axis for axis, scale in enumerate(scales) if scale != 1]
    margins = [2 * reach * max(scale, 1) if scale != 1 else 0 for scale in scales]
    working = (precision_for(array.dtype) if changing else array.dtype).itemsize
    budget = blocks.BLOCK_BYTES * (RESIZED_BLOCKS if changing else 1)

    def cost_of(chunks: Sequence[int] | None, fortran_order: bool, block: Sequence[int]) -> int:
        sides = zip(block, scales, margins, array.shape, strict=True)
        window = [min(math.ceil(side * scale + margin), most) for side, scale, margin, most in sides]
        held = math.prod(window)
        if changing and not fortran_order:  # the window is read in slabs, and each is resized before the next
            first = changing[0]
            slab = held // window[first] * min(chunks[first] if chunks else 1, window[first])
            held = max(held // _MOST_SLABS, slab, math.prod(block) // block[first] * window[first])
        return max(held * working, math.prod(block) * max(itemsize, working))

    def cut(chunks: Sequence[int] | None, fortran_order: bool) -> Grid:
        cost = functools.partial(cost_of, chunks, fortran_order)
        least = [math.ceil(side / scale) for side, scale in zip(chunks or [1] * array.ndim, scales, strict=True)]
        if whole_axis is not None:
            least[whole_axis] = shape[whole_axis]
        unit = least.copy()
        for axis in changing:
            unit[axis] = 1 << (max(_RESIZED_SIDE, _RESIZED_CHUNKS * least[axis]) - 1).bit_length()
        while cost(list(map(min, unit, shape))) > budget:
            if not (spare := [axis for axis in changing if unit[axis] // 2 >= least[axis]]):
                break
            unit[max(spare, key=lambda axis: min(unit[axis], shape[axis]))] //= 2
        return blocks.grown(shape, unit, fortran_order, cost, budget)

    direct = cut(array.chunks, array.fortran_order)
    if array.nbytes <= blocks.WHOLE_BYTES:
        is_direct = not (array.is_sequential or array.fortran_order or (array.chunks and changing))
        return (direct, Staging.FILE) if is_direct else (cut(None, False), Staging.MEMORY)
    if array.is_sequential or (
        array.chunks and cost_of(array.chunks, array.fortran_order, direct.block) > 2 * blocks.WHOLE_BYTES
    ):
        return cut(None, array.fortran_order), Staging.DISK
    return direct, Staging.FILE


def plan_for(array: ArrayFile, flags: PrepFlags) -> ArrayPlan:
    """Plan an array's result. A ``ValueError`` says why the steps do not suit the array."""
    if array.dtype.kind == "c" and (flags.resize or flags.crop or flags.normalize or flags.dtype):
        raise ValueError(f"the steps take real numbers, but its dtype is {array.dtype}")
    roles, dtype = flags.opening.roles(array), flags.result_dtype(array.dtype)
    kind = _FILTERS["nearest" if flags.labels else flags.interpolation or "linear"]
    resized, corner, shape = _geometry(array, roles, flags)
    order = _axis_order(array, roles, flags)
    moved = None if order == tuple(sorted(order)) else roles.channel  # so that a block is written in long runs
    itemsize = max(dtype.itemsize, 4 if flags.normalize else 1)  # which gives float32 before any narrower dtype
    grid, staging = _grid(array, resized, shape, moved, filters.reach(kind), itemsize)
    return ArrayPlan(
        flags, array.shape, array.dtype, roles, tuple(resized), tuple(corner), grid, staging, kind,
        _figures_shape(shape, roles, flags), order, dtype, _affine(array, resized, corner, order),
    )  # fmt: skip
