"""``arraykit index``: filling the JPEG restart index before the first epoch, or showing or clearing it."""

import argparse
import contextlib
import os
import sys
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from arraykit.cli.index.jpeg_sources import FoundJpegs, Jpegs, jpegs_at
from arraykit.cli.parallel import workers
from arraykit.cli.parallel.runner import progress_bar
from arraykit.cli.terminal import Report, counted, size_text
from arraykit.columns import BYTES, Table
from arraykit.device import address_of
from arraykit.errors import SampleError, printable
from arraykit.files import paths
from arraykit.formats import jpeg_index
from arraykit.formats.jpeg_index import FOLDER_VARIABLE, LIMIT_VARIABLE, JpegIndex
from arraykit.formats.samples import MAX_PIXELS
from arraykit.kernels.cpu.jpeg import probe, store
from arraykit.kernels.cpu.jpeg.header import TABLES_BYTES
from arraykit.kernels.cpu.jpeg.indexing import RECORD, index_rows
from arraykit.kernels.cpu.jpeg.record import room_for
from arraykit.kernels.cpu.threads import get_num_threads
from arraykit.remote import Access
from arraykit.tasks import START, STOP, Task, TaskList, even_chunks

_SHARE = 32  # files that a thread holds at once


class _Outcome(NamedTuple):
    files: int
    indexed: int
    errors: list[SampleError]


def _index_share(index: JpegIndex, jpegs: Jpegs, first: int) -> _Outcome:
    table = Table(count := min(_SHARE, jpegs.files - first))
    headers, declined = np.zeros(count, probe.HEADER), np.zeros(count, np.uint8)
    tasks = jpegs.take(table, np.arange(first, first + count))
    TaskList(tasks, even_chunks(count, count)).run()
    table.finish()
    files = table.add(BYTES)
    files[list(table.errors)] = 0, 0
    probe.probe_jpegs()(address_of(files), address_of(headers), address_of(declined), 0, count, MAX_PIXELS)
    files["address"] *= headers["jpeg"] == probe.BASELINE

    # The store keeps each record before the next is made, so one buffer serves for all.
    buffer = np.empty(room_for(headers["height"], headers["width"]).max(), np.uint8)
    records, tables = np.zeros(count, RECORD), np.zeros(TABLES_BYTES, np.uint8)
    records["address"], records["room"] = address_of(buffer), buffer.size
    TaskList([Task(index_rows(), (files, records, START, STOP, index.handle, tables))], even_chunks(count, count)).run()
    return _Outcome(count, int(np.count_nonzero(records["size"])), [table.errors[row] for row in sorted(table.errors)])


def _outcomes(
    job: Callable[[Jpegs, int], _Outcome], found: list[Jpegs], threads: int
) -> Generator[_Outcome, None, None]:
    pool = ThreadPoolExecutor(threads, "arraykit-command")
    try:
        started = (pool.submit(job, jpegs, first) for jpegs in found for first in range(0, jpegs.files, _SHARE))
        for future in workers.ahead(started, threads):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _require_room(index: JpegIndex) -> None:
    folder, limit = index.settings
    if index.problem:
        raise OSError(f"{folder} cannot be written ({index.problem.strerror}); set {FOLDER_VARIABLE} to another folder")
    if index.handle[store.REFUSED] or not index.handle[store.LIMIT]:
        raise OSError(
            f"the index in {folder} is full at {size_text(index.nbytes())}: it may take {size_text(limit)}, and half "
            f"of its disk's free space; raise {LIMIT_VARIABLE}, set {FOLDER_VARIABLE} to a larger disk, or use --clear"
        )


def _build(args: argparse.Namespace, sources: list[FoundJpegs], index: JpegIndex) -> dict[str, Any]:
    failures, files, indexed, began = [], 0, 0, time.monotonic()

    def fail(errors: list[SampleError]) -> None:
        for error in errors:
            failures.append({"file": error.path, "problem": error.problem})
            tqdm.write(printable(f"{error.path}: {error.problem}"), sys.stderr)

    _require_room(index)
    with progress_bar(args, sum(jpegs.files for source in sources for jpegs in source.found)) as progress:
        for source in sources:
            fail(source.faults)
            with Access(source.options).entered():
                job = paths.bound(lambda jpegs, first: _index_share(index, jpegs, first))
            with contextlib.closing(_outcomes(job, source.found, args.threads or get_num_threads())) as outcomes:
                for outcome in outcomes:
                    fail(outcome.errors)
                    _require_room(index)
                    files, indexed = files + outcome.files - len(outcome.errors), indexed + outcome.indexed
                    progress.update(outcome.files)
    added = int(index.handle[store.ADDED])
    return {
        "files": files, "added": added, "up_to_date": indexed - added, "passed_over": files - indexed,
        "failures": failures, "seconds": time.monotonic() - began,
    }  # fmt: skip


def run(args: argparse.Namespace) -> Report:
    settings = jpeg_index.settings()
    if not settings.folder:
        raise ValueError(
            f"the index is switched off; set {FOLDER_VARIABLE} to a folder, and {LIMIT_VARIABLE} to more than 0"
        )
    sources = [jpegs_at(source, args.key) for source in args.sources]
    if args.key and not any(source.has_records for source in sources):
        raise ValueError("--key is for TFRecord files, and SRC has none; leave it out")
    if args.clear:
        for path in jpeg_index.files_in(settings.folder):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
    data = _build(args, sources, JpegIndex(settings)) if sources else {}
    nbytes = sum(os.path.getsize(path) for path in jpeg_index.files_in(settings.folder) if os.path.exists(path))
    lines = [f"the index in {settings.folder} takes {size_text(nbytes)} of {size_text(settings.limit)}"]
    if data:
        done = f"{counted(data['files'], 'JPEG')}: {data['added']:,} added, {data['up_to_date']:,} there already"
        others = f", {data['passed_over']:,} progressive, unusual or damaged, which get no record"
        lines.insert(0, done + others * bool(data["passed_over"]))
    return Report(data | {"folder": settings.folder, "bytes": nbytes, "limit": settings.limit}, lines)
