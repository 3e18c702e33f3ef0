"""Remembering where the records of a remote archive lie, since finding out means downloading all of it.

The lists are kept in the user's cache folder, under the archive's URL and version. Each is JSON, compressed by zlib,
whose checksum shows any damage.
"""

import contextlib
import json
import os
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from arraykit.errors import SampleError
from arraykit.files import paths
from arraykit.reading.archives import Archive
from arraykit.remote import disk_cache
from arraykit.user_folders import user_caches

LEAST_BYTES = 16 << 20
"""A smaller archive is scanned each time."""

_FORMAT = 1
_MAX_BYTES = 1 << 30


def remembered(
    archive: Archive, kind: str, scan: Callable[[], Sequence[Any]], restore: Callable[[Any], Any] = int,
    reads_all: bool = False,
) -> Sequence[Any]:  # fmt: skip
    """Returns ``scan()``, or its cached result for this version of the archive.

    ``restore`` makes an item from its JSON value, and ``kind`` names the way of scanning. ``reads_all`` says that the
    scan reads the whole archive, and then a local archive's result is cached too. A result that holds a ``SampleError``
    is never cached.
    """
    caches = user_caches()
    storage = paths.storage_of(archive.path)
    if not ((storage.is_slow or reads_all) and archive.size >= LEAST_BYTES and caches):
        return scan()
    version, cache = storage.version(archive.path), None
    name = disk_cache.name_of(archive.path, version, f"{kind} {_FORMAT}")
    with contextlib.suppress(OSError, ValueError, TypeError, zlib.error):
        if version.written and version.size == archive.size:  # or else it cannot be recognised, or is unpacked
            cache = disk_cache.DiskCache(os.path.join(caches, "arraykit", "shard-lists"), _MAX_BYTES)
            return list(map(restore, json.loads(zlib.decompress(cache.get(name) or b""))))
    found = scan()
    if cache and not any(isinstance(item, SampleError) for item in found):
        cache.put(name, zlib.compress(json.dumps(list(found)).encode()))
    return found
