"""The argument ``subset``, which says which of a data set's samples a pipeline uses, and in what order.

It is one short text, since a tuple of millions of indices would be slow to check, compare and store.
"""

import base64
import re
import zlib

import numpy as np

from arraykit.ops.core import checks

_HEAD = re.compile(r"([0-9]{1,18}) of ([0-9]{1,18}):")

SUBSET = checks.TEXT.where("what Dataset.subset makes", lambda text: not text or bool(_HEAD.match(text)))


def encode(indices: np.ndarray, total: int) -> str:
    """The text for those ``indices`` of a data set with ``total`` samples. Pipeline files hold it.

    After the two counts come the steps from each index to the next as int64, a byte plane at a time, compressed.
    """
    planes = np.diff(indices, prepend=0).astype("<i8", copy=False).view(np.uint8).reshape(-1, 8).T
    return f"{len(indices)} of {total}:{base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()}"


def require_total(made_for: int, total: int) -> None:
    """Indices into a data set that has changed would let training samples into the validation set."""
    if made_for != total:
        raise ValueError(
            f"subset: it was taken from {made_for:,} samples, but the data set now has {total:,}; split it again"
        )


def decode(text: str, total: int) -> np.ndarray:
    """The indices in a text of ``encode``. Raises ``ValueError`` unless it was made for ``total`` samples."""
    head = _HEAD.match(text)
    assert head  # SUBSET has checked it
    count, made_for = map(int, head.groups())
    require_total(made_for, total)
    try:
        planes = zlib.decompressobj().decompress(base64.b64decode(text[head.end() :]), 8 * count + 1)
        indices = np.frombuffer(planes, np.uint8).reshape(8, count).T.copy().view("<i8")[:, 0].cumsum()
    except (ValueError, OverflowError, zlib.error):
        indices = np.array([-1])
    if indices.size and not 0 <= indices.min() <= indices.max() < total:
        raise ValueError("subset: its list of samples is damaged; save the pipeline again")
    return indices
