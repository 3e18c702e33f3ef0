"""The ``storage_options`` of a reader: how to reach its files, and the secrets that this takes."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

from arraykit.files import urls
from arraykit.ops.core import checks

_OWN = {
    "retries": checks.integer(0, 1000),
    "timeout": checks.real(0.001, 1e6, rounded=False),
    "connections": checks.integer(1, 512),
    "cache_dir": checks.optional(
        checks.PATH.where("a folder on this machine", lambda path: path and "://" not in path)
    ),
    "cache_max_bytes": checks.optional(checks.integer(1, 2**62)),
}


@dataclasses.dataclass(frozen=True, repr=False)
class StorageOptions:
    """A checked ``storage_options``. Its ``repr`` shows nothing, and pipeline files and checkpoints leave it out."""

    retries: int = 4
    """How often a request that failed is made again."""
    timeout: float = 15.0
    """The seconds after which a request that makes no progress has failed."""
    connections: int = 64
    """The most requests that are under way at once."""
    cache_dir: str | None = None
    cache_max_bytes: int | None = None
    for_fsspec: Mapping[str, Any] = dataclasses.field(default_factory=dict, hash=False)
    """The arguments of the file system, such as keys."""
    signed: Mapping[str, str] = dataclasses.field(default_factory=dict, hash=False)
    """The URLs that were given with a password or a signature, each under its form without secrets."""

    def __repr__(self) -> str:
        return "<storage options>"

    def keeping_secrets_of(self, given: Any) -> tuple[Any, Self]:
        """Returns ``given`` without the secrets in its URLs, and options that hold those secrets.

        ``given`` is a URL or a list of them. Anything else is returned as it is.
        """
        is_list = isinstance(given, list | tuple) and bool(given) and isinstance(given[0], str | os.PathLike)
        texts = given if is_list else [given]
        secret = [text for text in texts if isinstance(text, str) and "://" in text and urls.has_secret(text)]
        if not secret:
            return given, self
        signed = {clean: whole for text in secret for clean, whole in urls.secrets_of(text)}
        cleaned = [urls.without_secrets(text) if isinstance(text, str) else text for text in texts]
        return cleaned if is_list else cleaned[0], dataclasses.replace(self, signed={**self.signed, **signed})


def copied(value: Any) -> Any:
    """Copies dicts to any depth, since fsspec changes those of a chained URL.

    Other objects, such as sessions, are shared.
    """
    return {name: copied(each) for name, each in value.items()} if isinstance(value, Mapping) else value


class _OptionsCheck(checks.Check):
    """The check of ``storage_options``. It never repeats a refused value of fsspec's, which may be a secret."""

    def __call__(self, owner: str, name: str, value: Any) -> StorageOptions:
        if isinstance(value, StorageOptions):
            return value
        if value is None:
            return StorageOptions()
        if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
            raise ValueError(f"{owner}: {name} must be {self.expected}, got a {type(value).__name__}")
        own = {key: _OWN[key](owner, f"{key} in {name}", value[key]) for key in value.keys() & _OWN.keys()}
        if own.get("cache_dir"):
            own["cache_dir"] = os.path.abspath(os.path.expanduser(own["cache_dir"]))
        elif own.get("cache_max_bytes"):
            raise ValueError(f"{owner}: {name} has cache_max_bytes but no cache_dir; give the cache's folder too")
        return StorageOptions(**own, for_fsspec=copied({key: value[key] for key in value if key not in _OWN}))


STORAGE_OPTIONS: checks.Check = _OptionsCheck(
    "a dict with names for keys", lambda value: STORAGE_OPTIONS("reader", "storage_options", value)
)
"""``STORAGE_OPTIONS(owner, "storage_options", value)`` gives the ``StorageOptions`` for a dict or None."""
