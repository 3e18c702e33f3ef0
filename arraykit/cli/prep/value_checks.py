"""Refusing the files that ``prep``'s steps would spoil: by interpolating labels, or losing values in a cast."""

import math

import ml_dtypes
import numpy as np

from arraykit.cli.inputs import blocks
from arraykit.cli.inputs.channels import channel_axis
from arraykit.cli.prep.flags import PrepFlags
from arraykit.columns import Table
from arraykit.errors import SampleError
from arraykit.formats import image_files
from arraykit.formats.arrays import ArrayFile
from arraykit.formats.image_columns import PARSED
from arraykit.formats.image_files import ImageFile
from arraykit.formats.npy_files import NpyFile
from arraykit.formats.npy_windows import NpyWindow, read_window
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.ops.core import checks
from arraykit.ops.core.labels import looks_like_labels

_FEW, _VERY_FEW = 32, 8  # distinct values
_PIXELS_EACH = 4  # for each distinct value; a tiny image has few values whatever it shows
_FLAT = 0.9  # the fraction of pixels, background aside, that equal their neighbours in a map of regions
_GLANCE_ROWS = 8
_TELLING_BLOCKS = 8  # that look like labels, after which no more are looked at

_MERGED = "it has labels from {exact:,} on, which {dtype} cannot tell apart; use an integer dtype"
_VANISHED = "its values are so small that {dtype} makes all of them 0; use a wider dtype, or --normalize"


def _array_in(file: NpyFile) -> np.ndarray:
    """All of the file's values. It may raise ``SampleError``."""
    rank, values = len(file.shape), np.empty(file.shape, file.dtype)
    read_window(file, NpyWindow(np.zeros(rank, np.int64), np.zeros(rank, bool)), values)
    return values


def _interpolates_unasked(flags: PrepFlags) -> bool:
    return bool(flags.resize and not flags.interpolation and not flags.labels)


def _refusal(path: str, count: int) -> SampleError:
    """Word the error for a file that looks like labels.

    Only the user can tell for sure whether it may be interpolated.
    """
    return SampleError(
        path,
        f"its {count:,} values look like labels, between which resizing would invent others; add --mask, or "
        "--interpolation linear if they are not",
    )


def _refuse(path: str, values: np.ndarray) -> None:
    if count := label_count(np.atleast_3d(values)):
        raise _refusal(path, count)


def _as_image(block: np.ndarray, channel: int | None, fortran_order: bool) -> np.ndarray:
    """Of shape (height, width, channels), with the block's planes below one another."""
    block = block[..., None] if channel is None else np.moveaxis(block, channel, -1)[..., :MAX_CHANNELS]
    if fortran_order:
        block = np.moveaxis(block.T, 0, -1)
    width = next((side for side in block.shape[-2::-1] if side > 1), 1)
    return block.reshape(-1, width, block.shape[-1])


def refuse_blocks_of_labels(array: ArrayFile, channel: int | None, flags: PrepFlags) -> None:
    """As ``refuse_labels``, a block at a time from the middle on.

    The first block that is not like labels clears the file.
    """
    if not _interpolates_unasked(flags) or array.dtype.kind not in "iuf":
        return
    grid, counts, plain = blocks.grid_of(array), list[int](), set[float]()
    gap = 1 if array.dtype.kind in "iu" else 0  # between two values, in which no label can be invented
    for number in range(grid.blocks):
        values = array.read(grid.box((number + grid.blocks // 2) % grid.blocks))
        low, high = values.min().item(), values.max().item()
        if high - low <= gap and float(low).is_integer():
            plain |= {low, high}
        elif not (count := label_count(_as_image(values, channel, array.fortran_order))):
            return
        elif len(counts := [*counts, count]) == _TELLING_BLOCKS:
            break
    if counts or (plain and max(plain) - min(plain) > gap):
        raise _refusal(array.path, max([*counts, len(plain)]))


def refuse_labels(array: NpyFile, flags: PrepFlags | None) -> None:
    """Raises ``SampleError`` for an array that looks like labels, if the flags would interpolate it."""
    if flags and _interpolates_unasked(flags) and array.dtype.kind != "b":
        values = _array_in(array)
        _refuse(
            array.path, np.moveaxis(values, 0, -1) if channel_axis(array.shape, flags.input_layout) == 0 else values
        )


def _may_be_labels(image: ImageFile) -> bool:
    """Judge by the header and size.

    A JPEG holds no exact labels, and a mask compresses far better than a photo does.
    """
    if image.data.startswith(b"\x89PNG"):
        return len(image.data) < 2048 + image.height * image.width
    return not image.data.startswith(b"\xff\xd8")


def refuse_images_of_labels(table: Table, flags: PrepFlags | None) -> None:
    """As ``refuse_labels``, for the image files of an opened table. Those that are refused get their row's error."""
    if not (flags and _interpolates_unasked(flags) and PARSED in table):
        return
    conversion = flags.decoding.conversion()

    def check(row: int) -> None:
        if _may_be_labels(image := table[PARSED][row]):
            _refuse(image.path, image_files.decode_whole(image, conversion))

    table.each_row(check, where=table[PARSED].astype(bool)).kernel(0, table.count)  # ordinary JPEGs have None


def label_count(values: np.ndarray) -> int:
    """Return how many labels an image of shape (height, width, channels) seems to hold, or 0 if it seems to be no mask.

    Labels are whole numbers, and are either few or lie in flat regions with hard edges. Two consecutive integers do not
    count, since no integer lies between them for interpolation to invent.
    """
    glance = values[:: max(len(values) // _GLANCE_ROWS, 1)]
    if not values.size or _count(glance, is_part=True) is None or (count := _count(values, is_part=False)) is None:
        return len(np.unique(values)) if looks_like_labels(values) else 0  # as the operators would refuse it
    are_neighbours = values.dtype.kind in "iu" and values.shape[2] == 1 and int(values.max()) - int(values.min()) < 2
    return 0 if count < 2 or are_neighbours else count


def _count(values: np.ndarray, *, is_part: bool) -> int | None:
    """Count the distinct values, or return None if they cannot be labels. ``is_part`` is for a few rows of an image."""
    if values.dtype.kind == "f":
        values = np.nan_to_num(values.astype(np.float64), nan=-1, posinf=-1, neginf=-1).clip(-(2.0**53), 2.0**53)
        if (values != np.rint(values)).any():
            return None
    codes = values[..., 0].astype(np.int64)
    for channel in range(1, values.shape[2]):
        codes = codes * 65537 + values[..., channel].astype(np.int64)
    labels, counts = np.unique(codes, return_counts=True)
    if len(labels) <= _FEW and (is_part or len(labels) * _PIXELS_EACH <= codes.size):
        if is_part or len(labels) <= _VERY_FEW or looks_like_labels(codes):
            return len(labels)
        # With no patches, they may be a photo's small palette, a range of counts, or the soft edge of a small figure.
        is_range = labels[-1] - labels[0] < 2 * len(labels)
        return None if values.shape[2] > 1 or is_range or np.median(counts) < _PIXELS_EACH else len(labels)
    same = (codes[:, 1:] == codes[:, :-1])[codes[:, 1:] != labels[counts.argmax()]]
    is_flat = same.size and same.mean() >= (_FLAT / 2 if is_part else _FLAT)
    return len(labels) if is_flat and (is_part or looks_like_labels(codes)) else None  # drawings are flat too


def _count_from(floats: np.ndarray, magnitude: np.generic) -> int:
    """Count the floats of at least this magnitude, by comparing their bits, since NumPy is slow with 16-bit floats."""
    bits = np.dtype(f"u{floats.itemsize}")
    least, infinity = np.array([magnitude, np.inf], floats.dtype).view(bits)
    magnitudes = floats.view(bits) & (np.iinfo(bits).max >> 1)
    if magnitudes.max(initial=0) < least:
        return 0
    return int(np.count_nonzero((magnitudes >= least) & (magnitudes <= infinity)))


def rounding_loss(values: np.ndarray) -> str | None:
    """What float64, in which wide integers are resized, would lose of them."""
    is_wide = values.dtype.kind in "iu" and values.itemsize == 8
    if is_wide and max(-int(values.min(initial=0)), int(values.max(initial=0))) > 2**53:
        return "it has integers beyond 2^53, which --resize and --crop would round; renumber them first"
    return None


def _integer_loss(values: np.ndarray, dtype: np.dtype) -> str | None:
    """What a cast to an integer dtype would lose. Floats are meant to be rounded, unless that leaves nothing."""
    if not values.size:
        return None
    low, high, limits = values.min().item(), values.max().item(), np.iinfo(dtype)
    if math.isnan(low):
        return f"it has NaN, which {dtype} cannot hold; use a float dtype, or fill the gaps first"
    if math.isinf(low) or math.isinf(high):
        return f"it has an infinity, which {dtype} cannot hold; use a float dtype, or clip it first"
    if round(low) < limits.min or round(high) > limits.max:
        ends = " to ".join(f"{end:,.9g}" if isinstance(end, float) else f"{end:,}" for end in (low, high))
        return f"its values run from {ends}, which {dtype} cannot hold; use a wider --dtype, or clip them first"
    if values.dtype.kind == "f" and -1 <= low < high <= 1 and (values != np.rint(values)).any():
        return f"its values are fractions, which {dtype} would round away; use a float dtype, or scale them first"
    return None


def _float_loss(array: NpyFile | None, result: np.ndarray, flags: PrepFlags) -> str | None:
    """What a narrow float dtype has rounded away: the difference between labels, or all of a file's small values."""
    source = array.dtype if array else np.dtype(np.uint16)
    if flags.normalize or not result.size or np.can_cast(source, result.dtype):
        return None
    exact = 2 ** (ml_dtypes.finfo(result.dtype).nmant + 1)
    if flags.labels and float(abs(result).max()) >= exact:
        return _MERGED.format(exact=exact, dtype=result.dtype)
    if array and result.flat[0] == 0 and not result.any():
        values = _array_in(array)
        with np.errstate(over="ignore"):
            vanishes = values.any() and not values.astype(result.dtype).any()
        if vanishes:
            return _VANISHED.format(dtype=result.dtype)
    return None


def loss(array: NpyFile | None, result: np.ndarray, flags: PrepFlags | None) -> str | None:
    """Describe the values that the result's dtype could not hold, or return None if there are none.

    ``array`` is None for an image. ``flags`` is None for a pipeline file, which may well scale values before it makes
    integers of them.
    """
    if flags and array and result.dtype.kind in "iu":
        is_rounded = (flags.resize or flags.crop) and array.dtype.kind in "iu" and array.dtype.itemsize == 8
        if is_rounded and (problem := rounding_loss(_array_in(array))):
            return problem
        if not np.can_cast(array.dtype, result.dtype):
            return _integer_loss(_array_in(array), result.dtype)
    if flags and result.dtype in checks.FLOATS and (problem := _float_loss(array, result, flags)):
        return problem
    source = array.dtype if array else np.dtype(np.uint8)
    if result.dtype not in checks.FLOATS or result.itemsize >= max(source.itemsize + 1, 4):
        return None
    # A value that is too large has become infinite or the dtype's largest, and so have those that were so already.
    largest = ml_dtypes.finfo(result.dtype).max
    if extreme := _count_from(result, largest):
        values = _array_in(array) if array else np.zeros(0)
        with np.errstate(over="ignore"):
            given = np.count_nonzero(np.isinf(values) | (abs(values.astype(result.dtype)) == largest))
        if not given or (values.size == result.size and extreme > given):
            return f"{extreme - given:,} of its values are too large for {result.dtype}; use a wider dtype"
    return None


def _extremes(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if values.dtype.kind in "iu":
        return np.array([values.min(), values.max()])
    values = values.astype(np.float32) if values.itemsize == 2 else values  # NumPy is slow with 16-bit floats
    ends = np.array([values.min(), values.max()], np.float64)
    if dtype.kind not in "iu":
        return ends if np.isfinite(ends).all() else _extremes(np.append(values[np.isfinite(values)], 0), dtype)
    if abs(ends).max() <= 1 and (is_fraction := values != np.rint(values)).any():
        return np.append(ends, values.flat[is_fraction.argmax()])
    return ends


def joined_extremes(one: np.ndarray, other: np.ndarray | None, dtype: np.dtype) -> np.ndarray:
    return one if other is None else _extremes(np.concatenate([one, other]), dtype)


def extremes(values: np.ndarray, dtype: np.dtype, earlier: np.ndarray | None) -> np.ndarray | None:
    """Return a few values that a cast to ``dtype`` would spoil if it spoils this block, or those that gave ``earlier``.

    Returns None if the cast is safe for every value of the block's dtype.
    """
    return None if np.can_cast(values.dtype, dtype) else joined_extremes(_extremes(values, dtype), earlier, dtype)


def cast_loss(values: np.ndarray | None, dtype: np.dtype, flags: PrepFlags) -> str | None:
    """As ``loss``, for an array that was made in blocks. ``values`` is its ``extremes``."""
    if values is None or dtype.kind in "iu":
        return None if values is None else _integer_loss(values, dtype)
    reach, exact = abs(values.astype(np.float64)).max(), 2 ** (ml_dtypes.finfo(dtype).nmant + 1)
    with np.errstate(over="ignore"):
        rounded = float(reach.astype(dtype))
    if math.isinf(rounded):
        return f"its values reach {reach:,.9g}, which is too large for {dtype}; use a wider dtype"
    if flags.labels and reach >= exact:
        return _MERGED.format(exact=exact, dtype=dtype)
    return _VANISHED.format(dtype=dtype) if reach and not rounded and not flags.normalize else None
