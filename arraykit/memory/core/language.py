"""What compiled functions are made of. Importing this does not import Numba.

Their values are 64-bit integers, floats and records; a ``bool`` is an integer. They cannot raise. Python calls them
through `arraykit.memory.core.library.load`, never directly. The primitives here have no Python bodies:
``compiler`` gives them their meaning.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from arraykit.memory.core.records import FourWords, R, Record

F = TypeVar("F", bound=Callable[..., Any])

COMPILED: dict[str, Callable[..., Any]] = {}
EXPORTED: set[str] = set()
THROWING: set[str] = set()
EXTERNAL: dict[Callable[..., int], tuple[str, int]] = {}


def compiled(function: F) -> F:
    """Declares a function of the core. Its annotations are its signature, and its name must be unique."""
    COMPILED[function.__name__] = function
    return function


def exported(function: F) -> F:
    """As ``compiled``, for a function that Python or another library calls."""
    EXPORTED.add(function.__name__)
    return compiled(function)


def throwing(function: F) -> F:
    """As ``exported``, for a function of three arguments that C++ calls.

    It gets a fourth, of four zeroed words. If it puts a C function and three arguments there, that function is called
    in its place once it has returned, and may throw: no frame of ours is then left to unwind.
    """
    THROWING.add(function.__name__)
    return exported(function)


def external(symbol: str, bits: int = 64) -> Callable[..., int]:
    """A function of the C library or the interpreter, of integers and pointers, whose result has that many bits."""

    def function(*arguments: int) -> int:
        raise NotImplementedError

    EXTERNAL[function] = symbol, bits
    return function


def at(kind: type[R], address: int) -> R:
    """View an address as a record of this kind. The record at address 0 is null."""
    raise NotImplementedError


def address_of(record: Record) -> int:
    raise NotImplementedError


def scratch() -> FourWords:
    """Four words on the stack."""
    raise NotImplementedError


def static() -> FourWords:
    """Four words, at first 0, that are the same for every caller."""
    raise NotImplementedError


def byte_at(address: int) -> int:
    raise NotImplementedError


def call(function: int, *arguments: int) -> int:
    """Calls the C function at an address, which returns a pointer."""
    raise NotImplementedError


def call_for_int(function: int, *arguments: int) -> int:
    """Calls the C function at an address, which returns an ``int``."""
    raise NotImplementedError


def atomic_add(address: int, amount: int) -> int:
    """Returns the value before."""
    raise NotImplementedError


def atomic_swap(address: int, value: int) -> int:
    """Returns the value before."""
    raise NotImplementedError


def compare_and_swap(address: int, expected: int, value: int) -> int:
    """Returns whether the word had the expected value, and so was changed."""
    raise NotImplementedError


def publish(address: int, value: int) -> int:
    """Stores a word after all earlier writes, as the release of a lock must."""
    raise NotImplementedError


malloc = external("malloc")
calloc = external("calloc")
free = external("free")
