"""Making the results of arrays that are split among all threads or workers, and that outlast an interrupted run."""

import functools
import hashlib
import os
from collections.abc import Callable, Generator
from typing import Any

from arraykit.cli.inputs import blocks
from arraykit.cli.inputs.trees import InputFile, Tree
from arraykit.cli.parallel.runner import JobRunner
from arraykit.cli.parallel.workers import Failure
from arraykit.cli.prep.blockwise import execution
from arraykit.cli.prep.blockwise.execution import Journal
from arraykit.cli.prep.blockwise.plan import ArrayPlan
from arraykit.cli.prep.blockwise.steps import CHANGED, ResultSpec
from arraykit.cli.prep.result_files import Storing
from arraykit.cli.prep.task import MadeResult, attempt, do_parts

_ALWAYS_SPLIT = 16
"""From this many times ``WHOLE_BYTES`` on, a file is too much to start again after a kill."""


def most_bytes(files: int, parallelism: int) -> int:
    """Return the size above which an array is split among workers. It is higher if there are files enough for all."""
    return blocks.WHOLE_BYTES * (_ALWAYS_SPLIT if files >= 2 * parallelism else 1)


def folder_name(file: InputFile, version: str, plan: ArrayPlan, storing: Storing) -> str:
    """A hash of all that a half-made result depends on."""
    described = Journal.VERSION, file.path, version, plan, storing
    return hashlib.sha256(ascii(described).encode()).hexdigest()[:32]


def make(
    file: InputFile, plan: ArrayPlan, storing: Storing, folder: str, tree: Tree, runner: JobRunner
) -> MadeResult | Failure:
    """Make a large array's result on all workers, resuming from what an earlier run left in ``folder``."""
    spec = ResultSpec(plan, file.path, file.key, storing, os.path.join(folder, "result"))

    def dispatch(step: Callable[..., Any], parts: range, *arguments: Any) -> Generator[Any, None, None]:
        return runner.over_parts(functools.partial(do_parts, spec, step, arguments), file, parts, step.__name__)

    os.makedirs(folder, exist_ok=True)
    path = attempt(folder, execution.carry_out, spec, dispatch, Journal(folder))
    if tree.has_changed(file.number):
        return Failure(CHANGED)
    return path if isinstance(path, Failure) else MadeResult(path, plan.flags.stamp, in_blocks=True)
