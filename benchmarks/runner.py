"""Running a case in a process of its own, so that it inherits no threads or memory, and its crash loses no other."""

import importlib
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Iterator
from multiprocessing.connection import Connection
from unittest import mock

import arraykit as ak
from benchmarks.harness import THREADS, Options, Result, Unavailable


class Failure(Exception):
    """A case crashed, or an output was wrong."""


Outcome = Result | Unavailable | Failure


def _serve(name: str, options: Options, parent: Connection) -> None:
    sys.stdout = sys.stderr  # the table has the other
    multiprocessing.set_start_method("fork", force=True)  # as a DataLoader's workers are started
    ak.set_num_threads(THREADS)
    try:
        for outcome in importlib.import_module(f"benchmarks.cases.{name}").run(options):
            parent.send(outcome)
    except Unavailable as reason:
        parent.send(reason)


def outcomes(name: str, options: Options) -> Iterator[Outcome]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    jpeg_index = tempfile.TemporaryDirectory()  # each case starts with none, and leaves the user's alone
    with mock.patch.dict(os.environ, ARRAYKIT_JPEG_INDEX=jpeg_index.name, ARRAYKIT_JPEG_INDEX_LIMIT=""):
        (process := context.Process(target=_serve, args=(name, options, theirs))).start()
    try:
        while process.is_alive() or ours.poll():
            if ours.poll(0.2):
                yield ours.recv()
    finally:
        process.kill()
        process.join()
        jpeg_index.cleanup()
    if process.exitcode:
        yield Failure(f"its process ended with status {process.exitcode}")
