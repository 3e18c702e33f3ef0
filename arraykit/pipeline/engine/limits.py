"""How large a batch's arrays may be."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from arraykit.errors import printable

MAX_OUTPUT_BYTES = 16 << 30
"""The limit on one output of one batch with its padding, and on one sample between two passes."""

MAX_PADDING_BYTES, MAX_PADDING_RATIO = 1 << 30, 8
"""An output's padding may take these bytes, or this many times its samples' own bytes if that is more."""


def check_size(array_shape: Sequence[int], shapes: np.ndarray, itemsize: int, path_of: Callable[[int], str]) -> None:
    """Raises ``ValueError`` if an array of ``array_shape``, which holds samples of ``shapes``, is over a limit.

    ``path_of(row)`` gives a sample's path, for the message.
    """
    if (nbytes := math.prod(array_shape) * itemsize) <= MAX_PADDING_BYTES:
        return
    sizes = shapes.prod(axis=1, dtype=float) * itemsize
    own = np.sort(sizes)[-array_shape[0] :].sum()
    padding = array_shape[0] * math.prod(shapes.max(axis=0).tolist()) * itemsize - own
    if nbytes > MAX_OUTPUT_BYTES:
        limit = f"an array may have {MAX_OUTPUT_BYTES >> 30} GiB"
    elif padding > max(MAX_PADDING_BYTES, MAX_PADDING_RATIO * own):
        limit = f"padding may be {MAX_PADDING_BYTES >> 30} GiB, or {MAX_PADDING_RATIO} times the samples' own bytes"
    else:
        return
    longest = [column.argmax() for column in shapes.T if column.min() < column.max()]
    largest = (
        f"{printable(path_of(int(slot)))}, of shape {tuple(shapes[slot].tolist())}"
        for slot in dict.fromkeys([sizes.argmax(), *longest])
    )
    raise ValueError(
        f"Pipeline: a batch would need an array of shape {tuple(array_shape)} and {nbytes / 2**30:,.1f} GiB, but "
        f"{limit}. Its largest sample is {', and '.join(largest)}; resize or crop the samples, or use a smaller "
        "batch_size"
    )
