"""Running a worker's share of files through the pipeline's engine, so that a bad file fails alone."""

import functools
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from arraykit.cli.inputs.trees import InputFile, npy_header_at
from arraykit.cli.parallel.workers import Failure
from arraykit.cli.prep import value_checks
from arraykit.cli.prep.batched.methods import Method, Methods
from arraykit.cli.prep.flags import PrepFlags
from arraykit.cli.terminal import shape_text
from arraykit.columns import Table
from arraykit.device import resolve
from arraykit.errors import SampleError
from arraykit.formats.npy_files import NpyFile
from arraykit.locks import new_lock
from arraykit.pipeline.engine.cuda import CudaTarget
from arraykit.pipeline.engine.program import HostProgram, Program
from arraykit.pipeline.engine.timing import Clock
from arraykit.pipeline.graph.nodes import Settings
from arraykit.sources.contracts import Choice, Feed, Index
from arraykit.sources.randomness import Keys
from arraykit.tasks import Task

T = TypeVar("T")

Consumer = Callable[[InputFile, np.ndarray, str], T]
"""Takes a file, its result and the stamp of how that was made. The result is a view of a batch, so do not keep it."""

_PLANNING = new_lock()  # so that threads which start together share one converter
_NO_LABELS = np.broadcast_to(np.int64(0), 2**59)  # for any number of files; no result depends on them


def converter(source: PrepFlags | bytes, device: str, flags: PrepFlags | None) -> "Converter":
    """Return the process's ``Converter`` for these arguments, which a Dask worker is sent anew with each share."""
    with _PLANNING:
        return _latest_converter(source, device, flags)


@functools.lru_cache(1)
def _latest_converter(source: PrepFlags | bytes, device: str, flags: PrepFlags | None) -> "Converter":
    target = None
    if (device := resolve(device)) != "cpu":
        settings = Settings(batch_size=1, device_id=int(device.removeprefix("cuda:")))
        target = CudaTarget(settings, None, Clock(), to_host=True, jobs=1, finished=0)
    return Converter(Methods(source), target, flags)


class Converter(threading.local):
    """Makes the results of files. Each thread has its own decoders and buffers; on a GPU all share one stream."""

    def __init__(self, methods: Methods, target: CudaTarget | None, flags: PrepFlags | None) -> None:
        """``flags`` say which files to refuse because the steps would spoil them. A pipeline file has none."""
        self._methods = methods
        self._target = target
        self._flags = flags
        self._latest: tuple[Method, HostProgram] | None = None
        self._index: Index  # of the files that this thread is working on
        self._arrays: dict[int, NpyFile] = {}  # the headers of its share's arrays, by their files' numbers

    def __call__(self, inputs: list[InputFile], consume: Consumer[T]) -> list[T | Failure]:
        """For each input, what ``consume`` returned, or why the file has no result."""
        results: dict[int, Any] = {}
        self._arrays = {}
        for method, files in self._groups(inputs, results):
            self._run(method, files, consume, results)
        return [results[file.number] for file in inputs]

    def _groups(self, inputs: list[InputFile], results: dict[int, Any]) -> list[tuple[Method, list[InputFile]]]:
        """Group the files by their method. A file that has no method gets its failure in ``results``."""
        encoded = self._methods.for_decoder(inputs)  # all of these have one method, so none is opened here
        numbers = {file.number for file in encoded}
        groups: dict[int, tuple[Method, list[InputFile]]] = {}
        for files in filter(None, [encoded, *([file] for file in inputs if file.number not in numbers)]):
            try:
                array = npy_header_at(files[0].path)
                method = self._methods.of(files[0].path, array)
                if array:
                    self._arrays[files[0].number] = array
                    value_checks.refuse_labels(array, self._flags)
                groups.setdefault(id(method), (method, []))[1].extend(files)
            except (SampleError, ValueError) as error:
                failure = Failure(error.problem if isinstance(error, SampleError) else str(error))
                results |= {file.number: failure for file in files}
        return list(groups.values())

    def _run(self, method: Method, files: list[InputFile], consume: Consumer[T], results: dict[int, Any]) -> None:
        def finish(row: int, outputs: list[np.ndarray]) -> None:
            file, result = files[row], outputs[0]
            results[file.number] = self._fault(method, file, result) or consume(file, result, method.stamp(file.number))

        # Rows are places in this share. The draws follow the files' places in the whole tree, as a pipeline's do.
        keys = Keys(method.seed, 0, np.array([file.number for file in files]))
        try:
            self._index = method.index_of([file.path for file in files])
            table = self._program(method)(Choice(np.arange(len(files)), keys, method.constants), finish)
            results |= {files[row].number: Failure(error.problem) for row, error in table.errors.items()}
        except (SampleError, MemoryError) as error:
            if len(files) == 1:
                problem = getattr(error, "problem", f"there is not enough memory for it ({error})")
                results[files[0].number] = Failure(problem)
        for file in [file for file in files if file.number not in results]:
            self._run(method, [file], consume, results)

    def _program(self, method: Method) -> HostProgram:
        if self._latest is None or self._latest[0] is not method:
            feed = Feed(self._take, None)
            feeds = {index: feed for index, value in enumerate(method.plan.values) if value.work is None}
            program = Program(method.plan, feeds, self._target and self._target.stream, None, None)
            self._latest = method, HostProgram(program, _NO_LABELS, self._target)
        return self._latest[1]

    def _take(self, table: Table, choice: Choice) -> list[Task]:
        table.afterwards.append(lambda: value_checks.refuse_images_of_labels(table, self._flags))
        return self._index.take(table, choice.indices)

    def _fault(self, method: Method, file: InputFile, result: np.ndarray) -> Failure | None:
        """Why a result that the engine has made must not be kept, if there is a reason."""
        if method.crop and (sides := method.sides(result.shape)) != method.crop:
            problem = f"only {shape_text(sides)} of the crop of {shape_text(method.crop)} lies inside it"
            return Failure(f"{problem}; crop less, or use --resize")
        try:
            loss = value_checks.loss(self._arrays.get(file.number), result, self._flags)
        except SampleError as error:
            loss = error.problem
        return Failure(loss) if loss else None
