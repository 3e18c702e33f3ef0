"""Spreading a tree's files over threads, a *share* of consecutive files at a time, and taking the results in order."""

import collections
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from arraykit.cli.inputs.trees import InputFile
from arraykit.kernels.cpu.threads import work_alone

_MOST_FILES = 32
_BYTES_A_FILE = 256 << 10  # a share of larger files has fewer of them
_AHEAD = 4  # shares for each thread, so that one slow file does not leave the others idle

T = TypeVar("T")


class Failure(NamedTuple):
    """The result for a file that cannot be used."""

    problem: str


Job = Callable[[list[InputFile]], list[Any]]
"""Takes a share of the inputs, and gives a result for each. It is called from several threads at once, and is pickled
for Dask."""

ResultStream = Generator[list[tuple[InputFile, Any]], None, None]
"""Gives each share's inputs with their results, in the inputs' order. Closing it stops the work."""


def shares(inputs: Iterable[InputFile], count: int, parallelism: int, most: int) -> Iterator[list[InputFile]]:
    """Split the ``count`` inputs into shares of up to ``most``, short enough that each worker gets several."""
    length = min(max(count // (_AHEAD * parallelism), 1), most)
    share: list[InputFile] = []
    nbytes = 0
    for each in inputs:
        share.append(each)
        nbytes += each.size
        if len(share) == length or nbytes >= most * _BYTES_A_FILE:
            yield share
            share, nbytes = [], 0
    if share:
        yield share


def ahead(started: Iterable[T], parallelism: int) -> Iterator[T]:
    """Yield the same items, but draw a few for each worker in advance, so that their work is started early."""
    waiting: collections.deque[T] = collections.deque()
    for each in started:
        waiting.append(each)
        if len(waiting) > _AHEAD * parallelism:
            yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def on_threads(job: Job, inputs: Iterable[InputFile], count: int, threads: int) -> ResultStream:
    """Run ``job`` over the ``count`` inputs on a pool of threads."""
    pool = ThreadPoolExecutor(threads, "arraykit-command", initializer=work_alone)
    try:
        started = ((share, pool.submit(job, share)) for share in shares(inputs, count, threads, _MOST_FILES))
        for share, future in ahead(started, threads):
            yield list(zip(share, future.result(), strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
