"""Running a job over a tree's files, here or on Dask, with a progress bar and a list of the bad files."""

import argparse
import contextlib
import functools
import sys
from collections.abc import Callable, Generator, Iterable
from typing import Any, Self

from tqdm import tqdm

from arraykit.cli.inputs.decoding import with_flags
from arraykit.cli.inputs.trees import InputFile, Tree
from arraykit.cli.parallel import workers
from arraykit.cli.parallel.workers import Failure, Job
from arraykit.cli.terminal import require_extra
from arraykit.errors import SampleError, printable
from arraykit.kernels.cpu.threads import get_num_threads
from arraykit.locks import new_rlock

_LOG_SECONDS = 10  # between reports of progress to anything but a terminal
_USUAL_THREADS_AN_ARRAY = 8  # so that its memory does not grow with the machine

tqdm.set_lock(new_rlock())  # its own is for several processes, and imports multiprocessing


def progress_bar(args: argparse.Namespace, count: int, unit: str = "files", title: str | None = None) -> tqdm:
    """Return a bar for ``count`` files or other units, which is hidden as ``--quiet`` and ``--json`` ask."""
    is_watched = sys.stderr.isatty()
    return tqdm(
        total=count, unit=f" {unit}", desc=title, dynamic_ncols=True,
        mininterval=0.1 if is_watched else _LOG_SECONDS,
        disable=args.quiet or not count or (args.json and not is_watched),
    )  # fmt: skip


class JobRunner(contextlib.ExitStack):
    """Runs jobs on threads or on Dask, as the flags say, and collects the bad files in ``failures``.

    Entering it connects to the scheduler, so that a wrong address shows before anything is written.
    """

    def __init__(self, args: argparse.Namespace, tree: Tree) -> None:
        super().__init__()
        self._args, self._tree = args, tree
        self._is_from_pipeline = bool(getattr(args, "pipeline", None))  # whose remedies are Python's
        self._dispatch: Callable[..., workers.ResultStream] = workers.on_threads
        self._threads: int = args.threads or (1 if args.scheduler else get_num_threads())
        self.parallelism = self._threads
        """How many files or parts can be worked on at once."""
        self.failures: list[dict[str, str]] = []

    def __enter__(self) -> Self:
        if self._args.scheduler:
            require_extra("--scheduler", "distributed", "dask")
            from arraykit.cli.parallel import cluster

            client = self.enter_context(cluster.connected(self._args.scheduler, self._tree.root))
            self._dispatch = functools.partial(cluster.on_workers, client)
            self.parallelism *= sum(client.nthreads().values())
        for name, problem in self._tree.unreadable.items():
            self.fail(name, problem)
        return self

    def fail(self, name: str, problem: str) -> None:
        """Lists a bad file: once, however many of its parts fail."""
        if self.failures and self.failures[-1]["file"] == name:
            return
        self.failures.append({"file": name, "problem": problem})
        tqdm.write(printable(f"{name}: {problem}"), sys.stderr)

    def run(
        self, job: Job, inputs: Iterable[InputFile], count: int, take: Callable[[list[tuple[InputFile, Any]]], None],
        unit: str = "files",
    ) -> None:  # fmt: skip
        """Run ``job`` over the inputs. ``take`` gets the good results on this thread, a few at a time and in order."""
        progress = progress_bar(self._args, count, unit)
        results = self._dispatch(job, inputs, count, self._threads)
        with progress, contextlib.closing(results):
            for share in results:
                for file, result in share:
                    if isinstance(result, Failure):
                        self.fail(file.name, result.problem if self._is_from_pipeline else with_flags(result.problem))
                take([pair for pair in share if not isinstance(pair[1], Failure)])
                progress.update(len(share))

    def over_parts(self, job: Job, file: InputFile, parts: range, step: str) -> Generator[Any, None, None]:
        """The result for each of these parts of a file, in order. The first that fails raises ``SampleError``."""
        progress = progress_bar(self._args, len(parts) * (len(parts) > 1), "parts", printable(f"{file.name}: {step}"))
        threads = self._args.threads or min(self._threads, _USUAL_THREADS_AN_ARRAY)
        results = self._dispatch(job, file.in_parts(parts), len(parts), threads)
        with progress, contextlib.closing(results):
            for share in results:
                for _, result in share:
                    if isinstance(result, Failure):
                        raise SampleError(file.path, result.problem)
                    yield result
                progress.update(len(share))
