"""Keys as JSON text, which is the same for equal keys in every process. Their pickles and hashes are not."""

import json
import os
import re
import reprlib
from collections.abc import Hashable
from json.encoder import encode_basestring_ascii as _quoted
from pathlib import Path, PurePath
from typing import Any

import numpy as np

_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")


def encode_key(key: Any) -> str:
    """ASCII, and one-to-one."""
    if isinstance(key, str):
        if key.isascii() or not _SURROGATE_PAIR.search(key):
            return _quoted(key)
        return f'{{"text":"{key.encode(errors="surrogatepass").hex()}"}}'  # JSON would join the pair
    if isinstance(key, int | np.integer):
        return str(int(key))
    if isinstance(key, tuple):
        return f"[{','.join(map(encode_key, key))}]"
    if isinstance(key, bytes):
        return f'{{"bytes":"{key.hex()}"}}'
    if isinstance(key, PurePath):
        return f'{{"path":{encode_key(os.fspath(key))}}}'
    raise TypeError(
        "descriptor must be a text, bytes, an integer, a path or a tuple of these in a shared or file cache, "
        f"got {reprlib.repr(key)} of type {type(key).__name__}"
    )


def decode_key(text: str) -> Hashable:
    """The inverse of ``encode_key``. Anything else is a ``ValueError``."""
    try:
        return _key_of(json.loads(text))
    except RecursionError:
        raise ValueError("a key is nested too deeply") from None


def _key_of(value: Any) -> Hashable:
    match value:
        case str() | int():
            return value
        case list():
            return tuple(map(_key_of, value))
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case {"text": str(digits)}:
            return bytes.fromhex(digits).decode(errors="surrogatepass")
        case {"path": inner} if isinstance(name := _key_of(inner), str):
            return Path(name)
    raise ValueError(f"{reprlib.repr(value)} is not a key")
