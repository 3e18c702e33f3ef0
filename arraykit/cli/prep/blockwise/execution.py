"""Taking one array through its steps: on one thread, or in parts on many, so that a later run can resume it."""

import contextlib
import itertools
import os
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from arraykit.cli.prep import value_checks
from arraykit.cli.prep.blockwise import surveys
from arraykit.cli.prep.blockwise.steps import ResultBuilder, ResultSpec, remove_leftovers
from arraykit.formats.arrays import ArrayFile

Dispatch = Callable[..., Generator[Any, None, None]]
"""``dispatch(step, parts, *arguments)`` gives, in order, what that method of ``ResultBuilder`` returns for each of the
parts.
"""


class Journal:
    """How far a result has come. An entry is noted only once all that it stands for is written.

    With a ``folder``, each entry is a ``.npy`` file there. The folder's name is a hash of all that the result depends
    on, this layout's version included, so nothing else ever reads it.
    """

    VERSION = 2

    def __init__(self, folder: str | None) -> None:
        self._folder = folder

    def get(self, name: str) -> np.ndarray | None:
        if self._folder:
            with contextlib.suppress(OSError, ValueError, EOFError):  # that step is then done again
                return np.asarray(np.load(os.path.join(self._folder, f"{name}.npy")))
        return None

    def note(self, name: str, value: Any) -> None:
        if self._folder and value is not None:
            np.save(draft := os.path.join(self._folder, "draft.npy"), value)
            os.replace(draft, os.path.join(self._folder, f"{name}.npy"))

    def forget(self, name: str) -> None:
        if self._folder:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(self._folder, f"{name}.npy"))


def _figures(spec: ResultSpec, dispatch: Dispatch, journal: Journal) -> np.ndarray | None:
    plan, figures = spec.plan, journal.get("figures")
    if plan.needs_survey and figures is None:
        method, samples = str(plan.flags.normalize), plan.grid.shape[0] if plan.flags.samples else 1
        with contextlib.closing(dispatch(ResultBuilder.survey, range(plan.grid.parts))) as parts:
            survey = surveys.joined(method, samples, itertools.chain.from_iterable(parts))
        journal.note("figures", figures := surveys.figures_of(method, survey))
    return figures


def carry_out(spec: ResultSpec, dispatch: Dispatch, journal: Journal) -> str:
    """Run the steps that the journal lacks, and return the result's path. Errors are those of ``ResultBuilder``."""
    plan, written, extremes = spec.plan, journal.get("written"), journal.get("witness")
    if written is None or not os.path.exists(spec.path):  # it may have been moved into place already
        journal.forget("written")
        spec.store().create()
        list(dispatch(ResultBuilder.begin, range(1)))
        journal.note("written", written := np.array(0))
    figures = _figures(spec, dispatch, journal)
    with contextlib.closing(dispatch(ResultBuilder.write, range(int(written), plan.grid.parts), figures)) as parts:
        for count, found in enumerate(parts, int(written) + 1):
            if found is not None:
                journal.note("witness", extremes := value_checks.joined_extremes(found, extremes, plan.dtype))
            journal.note("written", count)
    if problem := value_checks.cast_loss(extremes, plan.dtype, plan.flags):
        raise ValueError(problem)
    (path,) = dispatch(ResultBuilder.end, range(1))
    return str(path)


def carry_out_here(spec: ResultSpec, array: ArrayFile) -> str:
    """As ``carry_out``, on this thread and without a journal, for an array that is open."""
    builder, path = ResultBuilder(spec, array), None

    def dispatch(step: Callable[..., Any], parts: range, *arguments: Any) -> Generator[Any, None, None]:
        return (step(builder, part, *arguments) for part in parts)

    try:
        return (path := carry_out(spec, dispatch, Journal(None)))
    finally:
        remove_leftovers(spec, path)
