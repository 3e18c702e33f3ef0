"""Filling a store's variables from named values, after checking all of them."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from arraykit.device import Array
from arraykit.variables.cells import Cell, locked, replace
from arraykit.variables.files.prefixes import hints
from arraykit.variables.values.dtypes import drops_imaginary, native
from arraykit.variables.values.overflow import overflow
from arraykit.variables.values.transfers import Values, same_values, write


class TensorNameNotFound(KeyError, ValueError):
    """Raised when variables are missing from a file or a store. It is both a ``KeyError`` and a ``ValueError``.

    Attributes:
        names: the full names of the missing variables.
    """

    def __init__(self, message: str, names: list[str]) -> None:
        super().__init__(message, names)
        self.names = names

    def __str__(self) -> str:
        return self.args[0]


class Unusable(NamedTuple):
    """Something in a file that cannot be a variable, described by ``what``. It is an error only if it is asked for."""

    what: str


def fill(
    cells: Mapping[str, Cell],
    sources: Mapping[str, Values | Unusable],
    origin: str,
    *,
    partial: bool,
    allocate: Callable[[tuple[int, ...], np.dtype, str], Array] | None,
) -> list[str]:
    """Write ``sources`` into the cells of the same names, once all are found to fit. Returns the names that it lacks.

    Args:
        cells: the variables to fill, by name.
        sources: their new values, by name.
        origin: where the values come from, for errors.
        partial: whether names may be missing.
        allocate: makes new storage, so that a cell takes the dtype of its values. With None, each keeps its own.
    """
    with locked(cells.values()):
        found, problems = _match(cells, sources, keep_dtypes=allocate is None)
        missing = [name for name, cell in cells.items() if cell not in found and cell.traits.persistent]
        advice = hints([name for name in sources if name not in cells], missing) if missing else []
        if missing and (not partial or (advice and not found)):
            if sources and not found and not advice:
                advice = [f"it has other names, such as {', '.join(map(repr, list(sources)[:3]))}"]
            problems += [f"{name!r} is missing" for name in missing]
            raise TensorNameNotFound(_report(origin, advice + problems), missing)
        if problems:
            raise ValueError(_report(origin, problems))
        recast = {
            cell: allocate(cell.shape, native(source.dtype), cell.device)
            for cell, source in found.items()
            if allocate is not None and native(source.dtype) != cell.dtype
        }
        for cell, array in recast.items():
            write(array, found.pop(cell))
        replace(recast)
        for cell, source in found.items():
            cell.write(source)
    return missing


def _match(
    cells: Mapping[str, Cell], sources: Mapping[str, Values | Unusable], keep_dtypes: bool
) -> tuple[dict[Cell, Values], list[str]]:
    """Pair cells with their values, and list the misfits. Any one name of a tied variable will do, as in many files."""
    found: dict[Cell, Values] = {}
    problems = []
    for name, cell in cells.items():
        if (source := sources.get(name)) is None:
            continue
        first = found.setdefault(cell, source)
        if isinstance(source, Unusable):
            problems.append(f"{name!r} is {source.what}")
        elif source.shape != cell.shape:
            problems.append(f"{name!r} has shape {source.shape} there, and {cell.shape} in the store")
        elif keep_dtypes and drops_imaginary(source.dtype, cell.dtype):
            problems.append(f"{name!r} is {source.dtype} there, and {cell.dtype} in the store")
        elif keep_dtypes and (problem := overflow(source, cell.dtype)):
            problems.append(f"{name!r} has {problem}: cast the store to a wider dtype")
        elif not isinstance(first, Unusable) and not same_values(first, source):
            problems.append(f"{name!r} is tied to {cell.traits.name!r} in the store, but has other values there")
    return found, problems


def _report(origin: str, problems: list[str]) -> str:
    return "\n  ".join([f"{origin} does not fit the store, so nothing was changed:", *problems])
