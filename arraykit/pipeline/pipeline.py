"""``Pipeline``, which holds a graph of ``fn`` calls and delivers its batches."""

import contextlib
import itertools
import secrets
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self

from arraykit.device import cuda_available
from arraykit.errors import SampleError, StorageError
from arraykit.memory import TensorPool
from arraykit.ops.core import checks
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.engine.executor import compute_device
from arraykit.pipeline.engine.timing import TimingInfo
from arraykit.pipeline.graph.builder import Builder
from arraykit.pipeline.graph.nodes import CONVERSIONS, Graph, Settings
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.pipeline.rocal.conversion import Ending
from arraykit.pipeline.rocal.methods import RocalMethods
from arraykit.pipeline.rocal.tensor import TensorList
from arraykit.pipeline.run import Run
from arraykit.pipeline.saving import checkpoints, relocation, serialization
from arraykit.sources.contracts import FolderReader
from arraykit.sources.sampler import Position
from arraykit.types import DataType, Layout


def _picked(seed: Any) -> Any:
    """Returns ``seed``, or a random seed in place of None or -1."""
    return secrets.randbits(31) if seed is None or seed == -1 else seed


def _warn(message: str) -> None:
    """Warns at the user's own line, however deep in the package the first use of a pipeline was."""
    packages = (
        str(frame.f_globals.get("__package__")).partition(".")[0] for frame, _ in traceback.walk_stack(sys._getframe())
    )
    warnings.warn(message, stacklevel=1 + len(list(itertools.takewhile("arraykit".__eq__, packages))))


class Pipeline(RocalMethods):
    """A graph of ``fn`` calls, and the threads that turn it into batches. ``docs/pipeline.md`` is its guide.

    Call ``fn`` functions inside ``with pipeline:``, name the results with ``set_outputs``, and iterate to get each
    ``Batch``. Use a pipeline from one thread at a time. Its threads stop when it is closed or dropped; the end of the
    ``with`` block does not close it.

    Args:
        batch_size: The number of samples in a batch. It must be given.
        num_threads: The number of worker threads. 0 means ``get_num_threads()``, shared among the processes that
            torchrun started on this machine.
        device_id: The index of the GPU.
        seed: Decides the shuffling and all random values. -1 picks a seed, which the property ``seed`` tells.
        exec_pipelined: False turns prefetching off.
        prefetch_queue_depth: How many batches are made ahead. ``{"cpu_size": a, "gpu_size": b}`` keeps ``b`` batches on
            the GPU and ``a`` more in pinned memory.
        exec_async: False turns prefetching off.
        bytes_per_sample: Reserves CUDA staging memory for decoded samples of this size.
        rocal_cpu: True runs on the CPU. Otherwise the pipeline runs on the GPU, or warns and uses the CPU if there is
            none.
        max_streams: Has no effect, since a pipeline uses one stream.
        default_cuda_stream_priority: The priority of that stream.
        tensor_layout: The layout to convert the finished images to. This argument and the next four apply to iteration
            and to the iterators of ``arraykit.plugin``, but not to ``run``.
        reverse_channels: True reverses the order of the images' channels.
        mean: Subtracted from the images. It has one value, or one for each channel, on the pixels' own scale.
        std: Divides the images after ``mean`` has been subtracted.
        tensor_dtype: The dtype to convert the images to.
        output_memory_type: ``types.HOST_MEMORY``, ``PINNED_MEMORY`` or ``DEVICE_MEMORY``. By default the outputs stay
            where the operators run.
        deserialized_pipeline_handle: A finished graph to run, from another pipeline's ``get_handle``.
        enable_checkpointing: True allows ``checkpoint`` and ``restore_checkpoint``.
        on_error: With ``"raise"``, a bad file raises ``SampleError`` when its batch is due. With ``"skip"``, another
            sample takes its place, and ``skipped`` lists it.
        pool: The ``TensorPool`` that allocates the outputs.

    Example:
        with ak.Pipeline(batch_size=4) as pipe:
            files, labels = fn.readers.file("photos", random_shuffle=True)
            pipe.set_outputs(fn.resize(fn.decoders.image(files), resize_width=64, resize_height=64))
        for batch in pipe:
            print(batch.outputs[0].shape, batch.labels)
    """

    def __init__(
        self,
        batch_size: int = -1,
        num_threads: int = 0,
        device_id: int = 0,
        seed: int = 1,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | dict[str, int] = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        rocal_cpu: bool = False,
        max_streams: int = -1,
        default_cuda_stream_priority: int = 0,
        tensor_layout: Layout | None = None,
        reverse_channels: bool = False,
        mean: Any = None,
        std: Any = None,
        tensor_dtype: DataType | None = None,
        output_memory_type: Any = None,
        deserialized_pipeline_handle: Graph | None = None,
        enable_checkpointing: bool = False,
        *,
        on_error: str = "raise",
        pool: TensorPool | None = None,
    ) -> None:
        asked = zip(CONVERSIONS, (tensor_layout, tensor_dtype, reverse_channels, mean, std), strict=True)
        conversions: dict[str, Any] = {name: value for name, value in asked if value is not None}
        given: dict[str, Any] = {
            "batch_size": batch_size,
            "num_threads": num_threads,
            "seed": _picked(seed),
            "device_id": device_id,
            "exec_pipelined": exec_pipelined,
            "prefetch_queue_depth": prefetch_queue_depth,
            "exec_async": exec_async,
            "bytes_per_sample": bytes_per_sample,
            "rocal_cpu": rocal_cpu,
            "max_streams": max_streams,
            "default_cuda_stream_priority": default_cuda_stream_priority,
            "output_memory_type": output_memory_type,
            "enable_checkpointing": enable_checkpointing,
            "on_error": on_error,
            "conversions": list(conversions),
        }
        self._settings = Settings(**given | conversions)
        graph = deserialized_pipeline_handle
        if not isinstance(graph, Graph | None):
            raise TypeError(
                f"Pipeline: deserialized_pipeline_handle must be what get_handle() gives, got {graph!r:.200}"
            )
        if not isinstance(pool, TensorPool | None):
            raise TypeError(f"Pipeline: pool must be a TensorPool or None, got {pool!r:.200}")
        self._builder = Builder.of(graph) if graph else Builder()
        self._pool = pool
        self._run: Run | None = None
        self._batch: Batch | None = None
        self._restored: Position | None = None
        self._closed = False

    def __enter__(self) -> Self:
        self._builder.enter()
        return self

    def __exit__(self, *_: object) -> None:
        self._builder.leave()

    def set_outputs(self, *outputs: Any) -> None:
        """Names the values that each batch has as its ``outputs``.

        Args:
            *outputs: Results of ``fn`` functions: images or arrays, a reader's labels, or parameters.
        """
        self._builder.set_outputs(outputs)

    def define_graph(self) -> Any:
        """Override this in a subclass to call the ``fn`` functions, and return the outputs.

        The pipeline calls it at its first use, unless ``set_outputs`` has been called.
        """
        raise NotImplementedError("Pipeline: call set_outputs, or override define_graph in a subclass")

    def get_handle(self) -> Graph:
        """Returns the graph, which another ``Pipeline`` takes as ``deserialized_pipeline_handle``."""
        if not self._builder.outputs and type(self).define_graph is not Pipeline.define_graph:
            with self:
                self._builder.set_returned(self.define_graph())
        return self._builder.graph()

    def build(self, fuse: bool = True) -> Self:
        """Lists the data and starts to prefetch. Any first use of a pipeline does this too.

        The graph cannot change afterwards.

        Args:
            fuse: Whether neighbouring operators share one pass over the data. The results are the same either way.

        Returns:
            The pipeline itself.
        """
        if self._closed:
            raise RuntimeError("Pipeline: it is closed; make a new one")
        before = self._run
        if before and before.plan.fused == fuse:
            return self
        run = Run(self.get_handle(), self._settings, self._builder.constants(), self._pool, fuse)
        self._builder.keep_classes(run.listing.classes)
        self._run, self._builder.closed = run, True
        if before:
            self._run.position, self._run.skipped = before.position, before.skipped
        elif not self._settings.rocal_cpu and not cuda_available():
            _warn("Pipeline: no GPU is usable, so it runs on the CPU; pass rocal_cpu=True to ask for that")
        self._run.prefetch()
        return self

    def _built(self) -> Run:
        if self._run is None:
            self.build()
        assert self._run is not None
        return self._run

    def close(self) -> None:
        """Stops the threads and frees the queue. Batches that were delivered stay valid."""
        if self._run:
            self._run.close()
        self._run, self._batch, self._closed = None, None, True

    rocal_release = close

    def _advance(self, filler: bool | None = True, ending: Ending | None = None) -> Batch:
        """Returns the next batch, and makes it the current one for rocAL's getters.

        ``filler`` says whether an epoch's last batch is filled up; None leaves that to the reader's
        ``last_batch_policy``. ``ending`` has the steps that convert the images, if any.
        """
        run = self._built()
        while run.steps_left():
            self._batch = None  # so that its memory can serve a later batch
            run.end_with(ending)
            if batch := run.next_batch(filler):  # it is empty if all of its samples were left out
                self._batch = batch
                return batch
        raise StopIteration

    def run(self) -> TensorList:
        """Moves to the next batch, as rocAL's ``run`` does.

        An epoch's last batch is filled up, unless the reader's ``last_batch_policy`` says otherwise.

        Returns:
            A list with a ``Tensor`` for each output. Its ``array`` is the NumPy or CuPy array.

        Raises:
            StopIteration: At the end of an epoch, until ``reset`` is called.

        Example:
            images = pipe.run()[0].array
        """
        self._advance()
        return self.get_output_tensors()

    def __iter__(self) -> Iterator[Batch]:
        """Iterates over the rest of this epoch or, if it is finished, over the next.

        After a batch that raised an error, the iterator goes on with the following batch.
        """
        if not self._built().steps_left():
            self.reset()
        return _Epoch(lambda: self._advance(filler=None, ending=self._built().own_ending))

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        return self._built().sampler.steps(self._built().position.dealt)

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The number of the current epoch, from 0."""
        return self._built().position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of ``epoch``.

        Right after ``restore_checkpoint`` into the middle of that epoch, the restored position is kept.
        """
        run = self._built()
        epoch = checks.integer(0, 2**63 - 2)("set_epoch", "epoch", epoch)
        if epoch != run.position.epoch or run.position is not self._restored or not run.steps_left():
            run.position = Position(epoch)
            run.prefetch()

    def reset(self) -> None:
        """Starts the next epoch. If no batch of the current epoch has been taken, nothing changes."""
        if self._built().position != Position(self.epoch):
            self.set_epoch(self.epoch + 1)

    rocal_reset_loaders = reset

    def _start_epoch(self) -> None:
        """Starts an epoch for an iterator's ``iter()``. Unlike ``reset``, it keeps a position just restored."""
        run = self._built()
        if run.position is not self._restored or not run.steps_left():
            self.reset()

    @property
    def seed(self) -> int:
        """The pipeline's seed. If -1 was given, this is the seed that was picked."""
        return self._settings.seed

    def set_seed(self, seed: int = 0) -> None:
        """Changes the seed from the next batch on. An epoch that has begun keeps its order. -1 picks a seed."""
        self._settings = self._settings.replaced(seed=_picked(seed))
        if self._run:
            was_restored = self._run.position is self._restored
            self._run.reseed(self.seed)
            self._restored = self._run.position if was_restored else None

    @property
    def device(self) -> str:
        """Where the operators run: ``"cpu"`` or ``"cuda:N"``."""
        return compute_device(self._settings)

    @property
    def classes(self) -> list[str]:
        """The name of each label: its folder, or its category. The list is empty if labels are only numbers."""
        return list(self._built().listing.classes)

    @property
    def skipped(self) -> list[str]:
        """The names of the bad samples that ``on_error="skip"`` has passed over so far, each once.

        The list has the files of delivered batches, and the records and folders that ``build`` left out.
        """
        return list(self._built().skipped)

    @property
    def parameters(self) -> list[ParameterHandle]:
        """The graph's constant parameters, in the order of their first use.

        Set a parameter's ``value`` to change it, for instance in a pipeline that ``deserialize`` gave.
        """
        return [handle for _, handle in sorted(self._builder.constants().items())]

    def explain(self) -> str:
        """Prints the passes that make a batch, with the operators that each one fuses, and returns that text.

        Once a batch has been taken, the steps that have needed Python are marked "in Python".
        """
        reader = self._built().graph.reader
        shard = f", shard {reader.shard_id} of {reader.num_shards}" if reader.num_shards > 1 else ""
        print(text := f"on {self.device}{shard}\n{self._built().describe()}")
        return text

    def timing_info(self) -> TimingInfo:
        """Returns the time spent on each stage since the pipeline was built, and names the bottleneck.

        Example:
            print(pipe.timing_info().bottleneck)
        """
        return self._built().executor.clock.read()

    def serialize(self, filename: Any = None) -> bytes:
        """Saves the graph, its classes and the constructor's arguments. ``checkpoint`` saves the position.

        Args:
            filename: A file to write as well. It is replaced atomically.

        Returns:
            A protobuf message, which ``deserialize`` takes.

        Example:
            pipe.serialize("pipeline.pb")
        """
        if isinstance(reader := self.get_handle().reader, FolderReader) and not (reader.classes or self._run):
            with contextlib.suppress(
                OSError, ValueError, SampleError, StorageError
            ):  # the data may be on another machine
                self._builder.keep_classes(reader.index({}).listing.classes)
        return serialization.write(self.get_handle(), self._settings, filename)

    @classmethod
    def deserialize(
        cls, serialized_pipeline: bytes | None = None, filename: Any = None, **overrides: Any
    ) -> "Pipeline":
        """Loads a pipeline that ``serialize`` or rocAL saved. Loading runs no code from the file.

        Args:
            serialized_pipeline: The bytes that ``serialize`` returned.
            filename: The file to read, in place of the bytes.
            **overrides: Values that replace the stored ones: the constructor's arguments, and ``file_root``,
                ``annotations_file``, ``classes``, ``shard_id`` and ``num_shards``. Two things are never stored, and
                must be given again if they were used: ``callables``, a dict of the graph's Python functions and sources
                by name, and the readers' ``storage_options``.

        Returns:
            A built pipeline, at the start of epoch 0.

        Example:
            pipe = ak.Pipeline.deserialize(filename="pipeline.pb", batch_size=2)
        """
        graph, settings = serialization.read(serialized_pipeline, filename)
        shards: dict[str, Any] = {name: overrides.pop(name) for name in ("shard_id", "num_shards") if name in overrides}
        if "shard_id" in shards or shards.get("num_shards") == 1:
            shards["shard_by_rank"] = False
        graph = relocation.with_storage_options(graph, overrides.pop("storage_options", None))
        graph = relocation.moved(graph, overrides.pop("file_root", None), shards)
        graph = relocation.with_annotations(graph, overrides.pop("annotations_file", None))
        graph = relocation.with_classes(graph, overrides.pop("classes", None))
        graph = relocation.with_callables(graph, overrides.pop("callables", None) or {})
        if unknown := sorted(overrides.keys() - (Settings.arguments().keys() - {"conversions"}) - {"pool"}):
            raise TypeError(
                f"deserialize: there is no keyword {unknown[0]!r}; it takes the constructor's, file_root, "
                "annotations_file, classes, shard_id, num_shards, callables and storage_options"
            )
        pipe = Pipeline(**settings.as_given() | overrides, deserialized_pipeline_handle=graph)
        # A file may hold a mean that converts nothing, and is only for copyToExternalTensor.
        unapplied = set(CONVERSIONS) - {*settings.conversions, *overrides}
        pipe._settings = pipe._settings.replaced(**{name: getattr(settings, name) for name in unapplied})
        return pipe.build()

    def _checkpointed(self, caller: str) -> Run:
        if not self._settings.enable_checkpointing:
            raise RuntimeError(f"{caller}: pass enable_checkpointing=True to Pipeline, or to deserialize")
        if not self._built().sampler.resumes:
            raise RuntimeError(
                f"{caller}: an iterator cannot resume; give external_source an object with __len__ and __getitem__"
            )
        return self._built()

    def checkpoint(self, filename: Any = None) -> bytes:
        """Saves the position after the last batch that was delivered. Prefetched batches do not count.

        The pipeline must have ``enable_checkpointing=True``.

        Args:
            filename: A file to write as well. It is replaced atomically.

        Returns:
            A protobuf message, which ``restore_checkpoint`` takes.

        Example:
            pipe = ak.Pipeline.deserialize(filename="pipeline.pb", enable_checkpointing=True)
            next(iter(pipe))
            pipe.checkpoint("position.ckpt")
        """
        run = self._checkpointed("checkpoint")
        return checkpoints.write(run.signature, run.state(), filename)

    def restore_checkpoint(self, serialized_ckpt: bytes | None = None, filename: Any = None) -> None:
        """Goes on with the first batch after a checkpoint, with its seed and constant parameters.

        Args:
            serialized_ckpt: The bytes that ``checkpoint`` returned.
            filename: The file to read, in place of the bytes.

        Raises:
            RuntimeError: If the checkpoint is damaged, or is of another graph or data set. Another batch size or number
                of shards is refused too, unless the reader has ``global_shuffle``. The pipeline then stays as it was.

        Example:
            pipe.restore_checkpoint(filename="position.ckpt")
        """
        run = self._checkpointed("restore_checkpoint")
        run.restore(checkpoints.read(run.signature, run.graph, run.seed, serialized_ckpt, filename))
        self.set_seed(run.seed)
        self._batch, self._restored = None, run.position
        run.prefetch()


class _Epoch(Iterator[Batch]):
    """The iterator of one epoch. It is not a generator, since an error would end a generator for good."""

    def __init__(self, advance: Callable[[], Batch]) -> None:
        self._advance = advance

    def __next__(self) -> Batch:
        return self._advance()
