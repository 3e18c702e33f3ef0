"""Which backend serves a URL, and which of the ``storage_options`` are meant for it."""

import functools
import importlib
import re
from collections.abc import Mapping
from typing import Any

from arraykit.files import paths, urls
from arraykit.remote import loop
from arraykit.remote.backend import Backend
from arraykit.remote.options import StorageOptions, copied

_WEB, _S3 = ("http", "https"), ("s3", "s3a")
_PACKAGES = {
    **dict.fromkeys(_S3, "s3fs"), "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs", "abfss": "adlfs",
    "hf": "huggingface_hub", "sftp": "paramiko", "ssh": "paramiko",
}  # fmt: skip
_SCHEMES = re.compile(r"(?:^|(?<=::))([A-Za-z][A-Za-z0-9+._-]+)(?=://|::(?!/))")


@functools.cache
def _is_known(scheme: str) -> bool:
    """Whether fsspec knows ``scheme``.

    It imports the backend now, so that a missing package is named before any request.
    """
    try:
        importlib.import_module("fsspec").get_filesystem_class(scheme)
        importlib.import_module(f"arraykit.remote.{'http' if scheme in _WEB else 's3' if scheme in _S3 else 'generic'}")
    except ValueError:
        return False
    except ImportError as error:
        install = f'pip install "arraykit-gpu[remote]" {_PACKAGES.get(scheme, "")}'.strip()
        raise ImportError(f"{scheme}:// needs a package that is missing ({error}); run: {install}") from error
    return True


def require(url: str) -> None:
    """Raises ``FileNotFoundError`` if fsspec does not know the URL's schemes, or ``ImportError`` for a package."""
    prefix = urls.prefix_of(urls.turned(url))
    for scheme in _SCHEMES.findall(prefix.removesuffix("/").removesuffix("::") if "::/" in prefix else prefix):
        if not _is_known(scheme):
            raise paths.unsupported(f"{scheme}://", url)


def _meant_for(schemes: tuple[str, ...], options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options for ``schemes``. A dict under a scheme's name, as in ``{"s3": {...}}``, is for it alone."""
    known = importlib.import_module("fsspec").available_protocols()
    own = {name: value for name, value in options.items() if not (name in known and isinstance(value, Mapping))}
    for scheme in schemes:
        own |= options.get(scheme, {})
    return copied(own)


def backend_for(prefix: str, options: StorageOptions) -> Backend:
    """Returns the backend for the URLs whose ``urls.prefix_of`` is ``prefix``. Only the loop's thread calls it.

    Readers with equal options share a backend for the web or S3, since connections are slow to make.
    """
    scheme = prefix.removesuffix("://")
    if scheme not in (*_WEB, *_S3):
        own = options.for_fsspec if "::" in prefix else _meant_for((scheme,), options.for_fsspec)
        return importlib.import_module("arraykit.remote.generic").GenericBackend(prefix, own)
    key = scheme, _meant_for(_WEB if scheme in _WEB else _S3, options.for_fsspec)
    shared = loop.current().shared
    if not (found := next((backend for other, backend in shared if other == key), None)):
        module = importlib.import_module(f"arraykit.remote.{'http' if scheme in _WEB else 's3'}")
        found = (module.HttpBackend if scheme in _WEB else module.S3Backend)(copied(key[1]))
        shared.append((key, found))
        loop.current().closers.append(found.close)
    return found
