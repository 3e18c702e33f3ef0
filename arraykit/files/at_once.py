"""Calling a function for many files, on several threads if each call has to wait for a server."""

import concurrent.futures
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from arraykit.files import paths
from arraykit.files.storage import Storage

T = TypeVar("T")
R = TypeVar("R")


def at_once(storage: Storage, function: Callable[[T], R], items: Iterable[T], threads: int = 32) -> Iterator[R]:
    """As ``map``, for a function that reads from ``storage``. The results keep their order."""
    if not storage.is_slow:
        yield from map(function, items)
        return
    pool = concurrent.futures.ThreadPoolExecutor(threads, "arraykit-opening")
    try:
        yield from pool.map(paths.bound(function), items)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
