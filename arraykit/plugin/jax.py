"""Iterators that give JAX arrays, by DLPack and without copies, from one pipeline or from one for each device."""

import concurrent.futures
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from arraykit.device import Array
from arraykit.locks import new_rlock
from arraykit.memory.handover.frameworks import as_jax_array
from arraykit.ops import SparseTensor, densify
from arraykit.pipeline import Batch, Pipeline
from arraykit.plugin import _jax_arrays
from arraykit.plugin._iterator import BatchIterator
from arraykit.sources.sampler import Position

__all__ = ["ROCALJaxIterator", "ROCALPeekableIterator"]

_POLICIES = "give the reader last_batch_policy=types.LAST_BATCH_DROP or LAST_BATCH_FILL"


def _listed(name: str, pipelines: Any) -> list[Pipeline]:
    given = list(pipelines) if isinstance(pipelines, list | tuple) else [pipelines]
    if not given or not all(isinstance(each, Pipeline) for each in given) or len(set(given)) < len(given):
        raise ValueError(f"{name}: pipelines must be a Pipeline, or a list of different ones, got {pipelines!r:.200}")
    if len(forms := {(each._batch_size, len(each), len(each.get_handle().outputs)) for each in given}) > 1:
        raise ValueError(
            f"{name}: its pipelines must agree in batch size, steps of an epoch and number of outputs, got "
            f"{sorted(forms)}; make them alike, but for device_id and shard_id"
        )
    return given


def _last_sizes(pipeline: Pipeline, filler: bool | None) -> tuple[int, ...]:
    """The sizes of an epoch's last two batches. All before them are full."""
    run = pipeline._built()
    last = run.sampler.last_position()
    positions = [last._replace(step=step) for step in range(max(last.step - 1, 0), last.step + 1)]
    return tuple(len(run.sampler.select(run.seed, at, run.sampler.has_filler(at, filler)).indices) for at in positions)


def _require_narrow(name: str, labels: np.ndarray) -> None:
    if max(labels.max(), -labels.min()) > np.iinfo(jax.dtypes.canonicalize_dtype(np.int64)).max:
        raise ValueError(
            f"{name}: some labels do not fit int32, and JAX would cut them; call "
            'jax.config.update("jax_enable_x64", True)'
        )


class _OnePipeline(BatchIterator):
    """Gives a pipeline's ``[*outputs, labels]``, on the device where it made them."""

    def _item(self, batch: Batch) -> list[Any]:
        outputs, labels = super()._item(batch)
        return [*outputs, labels]

    def _convert(self, array: Array) -> jax.Array:
        return as_jax_array(densify(array) if isinstance(array, SparseTensor) else array)


class ROCALJaxIterator(BatchIterator):
    """Gives each batch as the list ``[*outputs, labels]``, in JAX arrays, from one pipeline or one for each device.

    Each ``for`` loop runs a whole epoch, and the iterator resets itself after it. Arrays have 32 bits at most, unless
    JAX's 64-bit types are on.

    Args:
        pipelines: The ``Pipeline`` to read, or a list of them that differ in ``device_id`` and ``shard_id``.
        sharding: A ``jax.sharding.Sharding``. The pipelines' batches are joined in the order of the list, and placed as
            it says. By default arrays stay where they were made, and those of several pipelines get a new first axis,
            as ``jax.pmap`` wants.

    Example:
        pipes = [make_pipeline(device_id=k, shard_id=k, num_shards=2) for k in range(2)]
        sharding = NamedSharding(Mesh(jax.devices(), "samples"), PartitionSpec("samples"))
        for images, labels in ROCALJaxIterator(pipes, sharding):
            print(images.shape, labels)
    """

    _needs_full_batches = False

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], sharding: Any = None) -> None:
        name = type(self).__name__
        if not isinstance(sharding, jax.sharding.Sharding | jax.Device | None):
            raise TypeError(f"{name}: sharding must be a jax.sharding.NamedSharding or None, got {sharding!r:.200}")
        self.pipelines = _listed(name, pipelines)
        self.num_devices = len(self.pipelines)
        self.sharding = sharding
        super().__init__(self.pipelines[0])
        self._members = [_OnePipeline(each) for each in self.pipelines]
        for pipeline in self.pipelines:
            _require_narrow(name, pipeline._built().listing.labels)
        if self._misfit(filler=None):
            self._fill_last_batches()

    def _misfit(self, filler: bool | None) -> str:
        """Why the last batches of an epoch cannot be delivered, or nothing if they can."""
        sizes = {_last_sizes(pipeline, filler) for pipeline in self.pipelines}
        if len(sizes) > 1:
            return f"the last batches of its pipelines have different sizes, {sorted(sizes)}"
        parts = _jax_arrays.local_parts(self.sharding)
        for size in reversed(sizes.pop()):
            if self._needs_full_batches and size != self.batch_size:
                return f"an epoch's last batch has {size} samples, and every batch must have {self.batch_size}"
            if (count := size * self.num_devices) % parts and not self.batch_size * self.num_devices % parts:
                return f"an epoch's last batch has {count} samples, which sharding cannot cut into {parts} parts"
        return ""

    def _fill_last_batches(self) -> None:
        """rocAL's programs for several devices rely on filler. One pipeline is never filled unasked."""
        problem = f"{type(self).__name__}: {self._misfit(filler=None)}"
        if self._misfit(filler=True) or (self.num_devices == 1 and not self._needs_full_batches):
            raise ValueError(f"{problem}; {_POLICIES}")
        warnings.warn(f"{problem}, so samples are repeated to fill up; to choose, {_POLICIES}", stacklevel=3)
        for member in self._members:
            member._filler = True

    def _start_epochs(self) -> None:
        for member in self._members:
            iter(member)

    def __iter__(self) -> Iterator[Any]:
        self._start_epochs()
        return super().__iter__()

    def __next__(self) -> list[Any]:
        if self._is_finished():
            self.reset()
            raise StopIteration
        return self._step()

    def _step(self) -> list[Any]:
        """Takes a batch of each pipeline. If one fails, all pass over that step, and so they stay together."""
        if len(places := {(each.epoch, each._built().position.step) for each in self.pipelines}) > 1:
            raise RuntimeError(
                f"{type(self).__name__}: its pipelines are at different epochs or steps, {sorted(places)}; restore "
                "all of them, as load_state_dict does, or call set_epoch on each"
            )
        items, errors = [], []
        for member in self._members:
            try:
                items.append(next(member))
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]
        if self.num_devices == 1 and self.sharding is None:
            return items[0]
        *outputs, labels = zip(*items, strict=True)
        return [*map(self._placed, outputs), self._placed_labels(labels)]

    def _placed(self, arrays: Sequence[Any]) -> jax.Array:
        if len(shapes := {array.shape for array in arrays}) > 1:
            raise ValueError(
                f"{type(self).__name__}: its pipelines gave arrays of different shapes, {sorted(shapes)}; resize, crop "
                "or pad the samples to one size"
            )
        return _jax_arrays.stacked(arrays) if self.sharding is None else _jax_arrays.joined(arrays, self.sharding)

    def _placed_labels(self, labels: Sequence[Any]) -> Any:
        if any(isinstance(each, list) for each in labels):  # targets that make no array
            return [list(each) for each in labels] if self.sharding is None else [x for each in labels for x in each]
        if self.loader._one_hot_encoding and self.num_devices % _jax_arrays.local_parts(self.sharding):
            return self._placed([each[0] for each in labels])[None]  # their first axis is 1, which cannot be cut
        return self._placed(labels)

    def reset(self) -> None:
        """Starts the next epoch. If no batch of the current epoch has been taken, nothing changes."""
        for pipeline in self.pipelines:
            pipeline.reset()

    def state_dict(self) -> dict[str, list[bytes]]:
        """The position after the last batch delivered. Each pipeline needs ``enable_checkpointing=True``."""
        return {"checkpoints": [pipeline.checkpoint() for pipeline in self.pipelines]}

    def load_state_dict(self, state: Mapping[str, Sequence[bytes]]) -> None:
        """Goes on with the next unseen batch. If any pipeline refuses its checkpoint, all stay where they were."""
        stored = state.get("checkpoints") if isinstance(state, Mapping) else None
        if not isinstance(stored, list | tuple) or len(stored) != self.num_devices:
            raise ValueError(
                f"load_state_dict: state must be the state_dict() of an iterator over {self.num_devices} pipelines, "
                f"got {state!r:.100}"
            )
        before = self.state_dict()["checkpoints"]
        for count, (pipeline, checkpoint) in enumerate(zip(self.pipelines, stored, strict=True)):
            try:
                pipeline.restore_checkpoint(checkpoint)
            except Exception:
                for restored, own in zip(self.pipelines[:count], before, strict=False):
                    restored.restore_checkpoint(own)
                    restored._restored = None
                raise


class _Peeked(NamedTuple):
    """A batch that was taken early. The pipelines were put back, so that their checkpoints still come before it."""

    item: list[Any]
    before: list[Position]
    after: list[Position]


class ROCALPeekableIterator(ROCALJaxIterator):
    """A ``ROCALJaxIterator`` that can show its next batch, as CLU's ``PeekableDatasetIterator`` does.

    All its batches have one shape, which ``element_spec`` gives. Any thread may use it. It does not need CLU.

    Args:
        pipelines: As for ``ROCALJaxIterator``.
        sharding: As for ``ROCALJaxIterator``.

    Example:
        batches = ROCALPeekableIterator(pipe)
        images, labels = batches.peek()
        assert next(batches)[0] is images
    """

    _needs_full_batches = True

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], sharding: Any = None) -> None:
        super().__init__(pipelines, sharding)
        self._lock = new_rlock()
        self._peeked: _Peeked | None = None
        self._spec: list[jax.ShapeDtypeStruct] | None = None

    def _positions(self) -> list[Position]:
        return [pipeline._built().position for pipeline in self.pipelines]

    def _move_to(self, positions: Sequence[Position]) -> None:
        for pipeline, position in zip(self.pipelines, positions, strict=True):
            pipeline._built().position = position

    def _pending(self) -> _Peeked | None:
        """The batch that was peeked at, unless a reset, a restore or a new seed has replaced a position since."""
        if self._peeked and not all(map(operator.is_, self._positions(), self._peeked.before)):
            self._peeked = None
        return self._peeked

    def _step(self) -> list[Any]:
        if peeked := self._pending():
            self._move_to(peeked.after)
            self._peeked = None
            return peeked.item
        item = super()._step()
        if isinstance(item[-1], list):
            raise ValueError("ROCALPeekableIterator: its labels must make an array; use ROCALJaxIterator")
        spec = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in item]
        if self._spec and spec != self._spec:
            raise ValueError(
                f"ROCALPeekableIterator: every batch must be as the first, {self._spec}, got {spec}; resize, crop or "
                "pad the samples to one size"
            )
        self._spec = spec
        return item

    def __iter__(self) -> Self:
        """Starts a whole epoch, except right after a restore or a peek."""
        with self._lock:
            if not self._pending():
                self._start_epochs()
        return self

    def __next__(self) -> list[Any]:
        with self._lock:
            return super().__next__()

    def peek(self) -> list[Any]:
        """The batch that ``next()`` will give. At the end of an epoch both raise ``StopIteration``."""
        with self._lock:
            if self._is_finished():
                raise StopIteration
            if not (peeked := self._pending()):
                before = self._positions()
                self._peeked = peeked = _Peeked(self._step(), before, self._positions())
                self._move_to(before)
            return peeked.item

    def peek_async(self) -> concurrent.futures.Future[list[Any]]:
        """A future of ``peek()``, which another thread runs."""
        pool = concurrent.futures.ThreadPoolExecutor(1, "arraykit-peek")
        try:
            return pool.submit(self.peek)
        finally:
            pool.shutdown(wait=False)

    @property
    def element_spec(self) -> list[jax.ShapeDtypeStruct]:
        """The shape and dtype of each array of a batch."""
        with self._lock:
            if self._spec is None:
                if self._is_finished():
                    self.reset()
                self.peek()
            return list(self._spec or ())

    def reset(self) -> None:
        with self._lock:
            super().reset()

    def state_dict(self) -> dict[str, list[bytes]]:
        with self._lock:
            return super().state_dict()

    def load_state_dict(self, state: Mapping[str, Sequence[bytes]]) -> None:
        with self._lock:
            super().load_state_dict(state)
