"""The argument ``subset``, which says which of a data set's samples a pipeline uses, and in what order.

It is one short text, since a tuple of millions of indices would be slow to check, compare and store.
"""

import base64
import re
import zlib

import numpy as np

from arraykit.files.listing import Listing
from arraykit.ops.core import checks

_HEAD = re.compile(r"([0-9]{1,18}) of (([0-9]{1,18}) named [0-9a-f]{8}):")
_MOST_NAMES = 1 << 16  # a stamp's checksum covers at most this many names

SUBSET = checks.TEXT.where("what Dataset.subset makes", lambda text: not text or bool(_HEAD.match(text)))


def stamp_of(whole: Listing) -> str:
    """Returns a text with the number of samples and a checksum of their names, or of up to 65,536 of them."""
    total = len(whole.names)
    names = whole.names_at(np.arange(0, total, total // _MOST_NAMES + 1))
    return f"{total} named {zlib.crc32(chr(0).join(names).encode(errors='surrogateescape')):08x}"


def require_same(stamp: str, now: str) -> None:
    """Raises ``ValueError`` if the stamps differ: old indices could put training samples in a validation set."""
    before, total = (int(each.split()[0]) for each in (stamp, now))
    if stamp != now:
        found = "other samples" if total == before else f"{total:,}"
        raise ValueError(
            f"subset: it was taken from {before:,} samples, but the data set now has {found}; split it again"
        )


def encode(indices: np.ndarray, stamp: str) -> str:
    """The text for those ``indices`` of the data set that has that ``stamp``. Pipeline files hold it.

    After its head come the steps from each index to the next as int64, a byte plane at a time, compressed.
    """
    planes = np.diff(indices, prepend=0).astype("<i8", copy=False).view(np.uint8).reshape(-1, 8).T
    return f"{len(indices)} of {stamp}:{base64.b64encode(zlib.compress(planes.tobytes(), 1)).decode()}"


def decode(text: str, total: int, whole: Listing | None = None) -> np.ndarray:
    """The indices in a text of ``encode``, which are below ``total``. It must be a subset of ``whole``, if given."""
    head = _HEAD.match(text)
    assert head  # SUBSET has checked it
    if whole:
        require_same(head[2], stamp_of(whole))
    count = int(head[1])
    try:
        planes = zlib.decompressobj().decompress(base64.b64decode(text[head.end() :]), 8 * count + 1)
        indices = np.frombuffer(planes, np.uint8).reshape(8, count).T.copy().view("<i8")[:, 0].cumsum()
    except (ValueError, OverflowError, zlib.error):
        indices = np.array([-1])
    if indices.size and not 0 <= indices.min() <= indices.max() < total:
        raise ValueError("subset: its list of samples is damaged; save the pipeline again")
    return indices
