"""Spreading a tree's files over the workers of Dask distributed. Importing this imports Dask."""

import contextlib
import functools
import logging
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, KilledWorker

from arraykit.cli.arguments import version
from arraykit.cli.inputs.trees import InputFile
from arraykit.cli.parallel import workers
from arraykit.cli.parallel.workers import Failure, Job, ResultStream
from arraykit.errors import printable

_CONNECT_SECONDS = 10
_MOST_FILES = 64
_LEAST_PARALLELISM = 64  # so that workers which join later find work


def _on_worker(job: Job, inputs: list[InputFile], threads: int) -> list[Any]:
    return [result for share in workers.on_threads(job, inputs, len(inputs), threads) for _, result in share]


def _check_workers(client: Client, root: str) -> None:
    """Check that each worker has this version and sees SRC.

    A task that cannot be unpickled would end worker after worker.
    """
    for worker, found in client.run(version, on_error="return").items():
        if found != version() and not isinstance(found, OSError):  # which is of one that has just left
            raise ValueError(f"the worker {worker} lacks arraykit {version()}, and answers {found}; install that there")
    for worker, found in client.run(os.path.isdir, root, on_error="return").items():
        if found is False:
            raise ValueError(f"the worker {worker} cannot see {root}; mount SRC and DST there at the same paths")


@contextlib.contextmanager
def connected(address: str, root: str) -> Iterator[Client]:
    """Connect to a scheduler, wait for a worker, and check that all can do the work."""
    with contextlib.ExitStack() as stack:
        logging.disable(logging.ERROR)  # the client logs a traceback for each error that it raises
        stack.callback(logging.disable, logging.NOTSET)
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise ValueError(
                f"--scheduler {address} cannot be reached ({error}); give the address that 'dask scheduler' prints"
            ) from None
        if not client.nthreads():
            print(
                printable(f"waiting for a worker; start one with: dask worker {shlex.quote(address)}"), file=sys.stderr
            )
            client.wait_for_workers(1)
        _check_workers(client, root)
        yield client


def on_workers(client: Client, job: Job, inputs: Iterable[InputFile], count: int, threads: int) -> ResultStream:
    """Run ``job`` over the inputs on Dask. A share runs again if its worker dies, so running twice must do no harm."""
    parallelism = max(sum(client.nthreads().values()), 1)
    started = (
        # As a partial, since Dask would search plain arguments for tasks and keys.
        (share, client.submit(functools.partial(_on_worker, job, share, threads), pure=False, priority=-place))
        for place, share in enumerate(workers.shares(inputs, count, parallelism, _MOST_FILES * threads))
    )
    for share, future in workers.ahead(started, max(parallelism, _LEAST_PARALLELISM)):
        try:
            results = future.result()
        except KilledWorker:
            problem = "the workers died on it, or on a file of the same task; give them more memory, and run again"
            results = [Failure(problem)] * len(share)
        except CancelledError:
            raise RuntimeError("the connection to the scheduler was lost; run again once it is back") from None
        yield list(zip(share, results, strict=True))
