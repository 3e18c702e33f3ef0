"""A key's file, relative to a cache's folder. No key leaves the folder, and no two keys share a name."""

import hashlib
import os
import re
from collections.abc import Hashable
from typing import Any

from arraykit.cache.keys import encode_key

# ASCII, so that a name depends on no locale and no version of Unicode.
_PLAIN = re.compile(r"\w[\w .,=+-]{0,199}(?:/\w[\w .,=+-]{0,199})*", re.ASCII)
_LONGEST = 512
_INTEGER = re.compile(r"@(0|-?[1-9][0-9]{0,39})")
_WORD = re.compile(r"[A-Za-z0-9]+")
_HASHED = re.compile(r"[A-Za-z0-9-]*~[0-9a-f]{32}")


def name_of(key: Any, ending: str) -> str:
    """Name a key's file: ``cat/001`` for that text, ``@7`` for that integer, and else a few of its words and a hash."""
    text = encode_key(key)
    if isinstance(key, str) and _is_plain(key, ending):
        return key + ending
    if _INTEGER.fullmatch(f"@{text}"):
        return f"@{text}{ending}"
    words = "-".join(_WORD.findall(text[-200:]))[-60:].lstrip("-")
    return f"{words}~{hashlib.sha256(text.encode()).hexdigest()[:32]}{ending}"


def key_in_name(name: str, ending: str) -> Hashable | None:
    """The inverse of ``name_of``; None for a name with a hash, or one that it never gives."""
    stem = name.removesuffix(ending)
    if _INTEGER.fullmatch(stem):
        return int(stem[1:])
    return stem if _is_plain(stem, ending) else None


def is_hashed(path: str, ending: str) -> bool:
    return bool(_HASHED.fullmatch(os.path.basename(path).removesuffix(ending)))


def _is_plain(text: str, ending: str) -> bool:
    """Whether a text can be its own file's name. None of its folders may be named as another key's file could be."""
    return len(text) <= _LONGEST and bool(_PLAIN.fullmatch(text)) and f"{ending}/" not in text
