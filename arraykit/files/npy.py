"""Reading ``.npy`` headers in several threads.

NumPy parses them with ``ast``, whose depth count CPython 3.11.7, among others, shares between threads: it raises a
``SystemError`` if a finalizer lets a second thread in. A lock would not do, since any code in the process may use it.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 100


def parses_headers(read: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that can start again, so that it does so after that error."""

    @functools.wraps(read)
    def retried(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_ATTEMPTS - 1):
            with contextlib.suppress(SystemError):
                return read(*args, **kwargs)
        return read(*args, **kwargs)

    return retried
