"""Importing a format's library when the first file needs it."""

import functools
import importlib
import os
import sys
from typing import Any

from arraykit.locks import new_rlock

# Worker threads do these imports. A child that was forked in the middle of one would wait for that module for ever, so
# a fork waits for the import.
_IMPORTING = new_rlock()
os.register_at_fork(before=_IMPORTING.acquire, after_in_parent=_IMPORTING.release, after_in_child=_IMPORTING.release)


def _make_fork_safe(module: Any) -> None:
    """Replaces the locks of a module's cached properties, which in Python 3.11 a forked child may find held."""
    classes = (each for each in vars(module).values() if isinstance(each, type))
    for attribute in (each for kind in classes for each in vars(kind).values()):
        if type(attribute).__name__ == "cached_property" and hasattr(attribute, "lock"):
            attribute.lock = new_rlock()


@functools.cache
def library(name: str) -> Any:
    """Imports the module ``name`` in a way that is safe around a fork, and returns it."""
    with _IMPORTING:
        module = importlib.import_module(name)
        _make_fork_safe(module)
        if codecs := sys.modules.get("imagecodecs.imagecodecs") or sys.modules.get("imagecodecs"):
            vars(codecs)["_LOCK"] = _IMPORTING  # imagecodecs holds this lock while it imports a codec
    return module


def optional_library(name: str, extra: str, purpose: str) -> Any:
    """As ``library``, for a package in the ``extra``. If it is missing, the error says how to install it."""
    try:
        return library(name)
    except ModuleNotFoundError as error:
        package = name.partition(".")[0]
        if (error.name or "").partition(".")[0] != package:
            raise
        raise ModuleNotFoundError(
            f'{purpose} needs {package}: pip install "arraykit-gpu[{extra}]"', name=package
        ) from None
