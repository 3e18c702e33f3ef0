"""Remembering which files a remote tar archive has, since finding out means downloading all of it.

The lists are kept in the user's cache folder, under the archive's URL and version. Each is JSON, compressed by zlib,
whose checksum shows any damage.
"""

import contextlib
import json
import os
import zlib

from arraykit.errors import SampleError
from arraykit.files import paths
from arraykit.readers import tar_files
from arraykit.readers.archives import Archive
from arraykit.readers.tar_files import Member
from arraykit.remote import disk_cache

LEAST_BYTES = 16 << 20
"""A smaller archive is scanned each time."""

_FORMAT = 1
_MAX_BYTES = 1 << 30


def members(archive: Archive, follows_links: bool) -> list[Member | SampleError]:
    """What ``tar_files.scan`` gives."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    storage = paths.storage_of(archive.path)
    if not (storage.is_slow and archive.size >= LEAST_BYTES and os.path.isabs(caches)):
        return list(tar_files.scan(archive, follows_links))
    version, cache = storage.version(archive.path), None
    name = disk_cache.name_of(archive.path, version, f"members {_FORMAT} {follows_links}")
    with contextlib.suppress(OSError, ValueError, TypeError, zlib.error):
        if version.written and version.size == archive.size:  # or else it cannot be recognised, or is unpacked
            cache = disk_cache.DiskCache(os.path.join(caches, "arraykit", "shard-lists"), _MAX_BYTES)
            return list(map(Member._make, json.loads(zlib.decompress(cache.get(name) or b""))))
    found = list(tar_files.scan(archive, follows_links))
    if cache and all(isinstance(entry, Member) for entry in found):
        cache.put(name, zlib.compress(json.dumps(found).encode()))
    return found
