"""The class that users hold."""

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
    return secrets.randbits(31) if seed is None or seed == -1 else seed


def _warn(message: str) -> None:
    """At the user's own line, however deep in the package the first use of a pipeline was."""
    packages = (
        str(frame.f_globals.get("__package__")).partition(".")[0] for frame, _ in traceback.walk_stack(sys._getframe())
    )
    warnings.warn(message, stacklevel=1 + len(list(itertools.takewhile("arraykit".__eq__, packages))))


class Pipeline(RocalMethods):
    """A graph of ``fn`` calls, and the threads that turn it into batches. ``docs/pipeline.md`` is its guide.

    Use it from one thread at a time. Its threads stop when it is closed or dropped.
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
        given = {name: value for name, value in locals().items() if name in Settings.arguments()}
        given = {name: value for name, value in given.items() if value is not None or name not in CONVERSIONS}
        given.update(seed=_picked(seed), conversions=[name for name in CONVERSIONS if name in given])
        self._settings = Settings(**given)
        graph = deserialized_pipeline_handle
        if not isinstance(graph, Graph | None):
            raise TypeError(
                f"Pipeline: deserialized_pipeline_handle must be what get_handle() gives, got {graph!r:.200}"
            )
        if not isinstance(pool, TensorPool | None):
            raise TypeError(f"Pipeline: pool must be a TensorPool or None, got {pool!r:.200}")
        self._builder, self._pool = Builder.of(graph) if graph else Builder(), pool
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
        """Each is a result of ``fn``: images or arrays, a reader's labels, or a parameter."""
        self._builder.set_outputs(outputs)

    def define_graph(self) -> Any:
        """A subclass may build its graph here, and return the outputs."""
        raise NotImplementedError("Pipeline: call set_outputs, or override define_graph in a subclass")

    def get_handle(self) -> Graph:
        """The graph, which another ``Pipeline`` takes as ``deserialized_pipeline_handle``."""
        if not self._builder.outputs and type(self).define_graph is not Pipeline.define_graph:
            with self:
                self._builder.set_returned(self.define_graph())
        return self._builder.graph()

    def build(self, fuse: bool = True) -> Self:
        """Lists the data and starts to prefetch. ``fuse=False`` gives the same bytes, with a pass for each operator."""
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
        """The next batch, by default as ``run`` gives it. A ``filler`` of None leaves the last to the reader."""
        run = self._built()
        while run.steps_left():
            self._batch = None  # so that its memory can serve a later batch
            run.end_with(ending)
            if batch := run.next_batch(filler):  # it is empty if all of its samples were left out
                self._batch = batch
                return batch
        raise StopIteration

    def run(self) -> TensorList:
        """The next batch, as rocAL's tensors. Raises ``StopIteration`` at the end of an epoch, until it is reset."""
        self._advance()
        return self.get_output_tensors()

    def __iter__(self) -> Iterator[Batch]:
        """The rest of this epoch or, if it is finished, the next. After an error it goes on with the next batch."""
        if not self._built().steps_left():
            self.reset()
        return _Epoch(lambda: self._advance(filler=None, ending=self._built().own_ending))

    def __len__(self) -> int:
        """The batches of an epoch."""
        return self._built().sampler.steps(self._built().position.dealt)

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        return self._built().position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of that epoch. Right after a restore into the middle of it, the position is kept."""
        run, epoch = self._built(), checks.integer(0, 2**63 - 2)("set_epoch", "epoch", epoch)
        if epoch != run.position.epoch or run.position is not self._restored or not run.steps_left():
            run.position = Position(epoch)
            run.prefetch()

    def reset(self) -> None:
        """Starts the next epoch. At the start of one it does nothing."""
        if self._built().position != Position(self.epoch):
            self.set_epoch(self.epoch + 1)

    rocal_reset_loaders = reset

    def _start_epoch(self) -> None:
        """For an iterator's ``iter()``: as ``reset``, but a position that was just restored is kept."""
        run = self._built()
        if run.position is not self._restored or not run.steps_left():
            self.reset()

    @property
    def seed(self) -> int:
        """The one that was given, or picked for -1."""
        return self._settings.seed

    def set_seed(self, seed: int = 0) -> None:
        """For the draws from the next batch on, and for the order of each epoch that has not begun."""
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
        """The name of each label: its folder, or its category. Empty if labels are only numbers."""
        return list(self._built().listing.classes)

    @property
    def skipped(self) -> list[str]:
        """The bad records that were left out, and the bad files that delivered batches have passed over, each once."""
        return list(self._built().skipped)

    @property
    def parameters(self) -> list[ParameterHandle]:
        """The graph's constant parameters in the order of their first use, to update those of a loaded pipeline."""
        return [handle for _, handle in sorted(self._builder.constants().items())]

    def explain(self) -> str:
        """Prints the plan, and returns it. Once a batch has been taken, it marks the steps that have run in Python."""
        reader = self._built().graph.reader
        shard = f", shard {reader.shard_id} of {reader.num_shards}" if reader.num_shards > 1 else ""
        print(text := f"on {self.device}{shard}\n{self._built().describe()}")
        return text

    def timing_info(self) -> TimingInfo:
        return self._built().executor.clock.read()

    def serialize(self, filename: Any = None) -> bytes:
        """The graph, its classes and the constructor's arguments, but no position. A file is written atomically."""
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
        """A built pipeline, from the bytes or the file. Loading runs no code from them.

        Keywords replace what was stored: the constructor's, and ``file_root``, ``annotations_file``, ``classes``,
        ``shard_id`` and ``num_shards``. ``callables`` gives the graph's Python functions and sources again, by name,
        and ``storage_options`` those of its readers, which a file never holds.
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
        """The position after the last batch delivered, whatever was prefetched. A file is written atomically."""
        run = self._checkpointed("checkpoint")
        return checkpoints.write(run.signature, run.state(), filename)

    def restore_checkpoint(self, serialized_ckpt: bytes | None = None, filename: Any = None) -> None:
        """Goes on with the next unseen batch, with the checkpoint's seed and constants. A refusal changes nothing."""
        run = self._checkpointed("restore_checkpoint")
        run.restore(checkpoints.read(run.signature, run.graph, run.seed, serialized_ckpt, filename))
        self.set_seed(run.seed)
        self._batch, self._restored = None, run.position
        run.prefetch()


class _Epoch(Iterator[Batch]):
    """Not a generator, which an error would end."""

    def __init__(self, advance: Callable[[], Batch]) -> None:
        self._advance = advance

    def __next__(self) -> Batch:
        return self._advance()
