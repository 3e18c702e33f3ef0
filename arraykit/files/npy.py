"""Reading ``.npy`` headers in several threads.

NumPy parses headers with ``ast``. Some versions of CPython, such as 3.11.7, share that parser's depth count between
threads, and raise a ``SystemError`` if a finalizer lets a second thread in. A lock would not help, since any code in
the process may use ``ast``.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 100


def parses_headers(read: Callable[P, T]) -> Callable[P, T]:
    """Decorates a function that is safe to repeat, so that it is called again after such a ``SystemError``."""

    @functools.wraps(read)
    def retried(*args: P.args, **kwargs: P.kwargs) -> T:
        for _ in range(_ATTEMPTS - 1):
            with contextlib.suppress(SystemError):
                return read(*args, **kwargs)
        return read(*args, **kwargs)

    return retried
