"""``Loader``, which turns a data set and a transform into batches for a model."""

import contextlib
import copy
import hashlib
import importlib.util
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.data import preview
from arraykit.data.dataset import Dataset
from arraykit.data.outputs import Outputs
from arraykit.errors import StorageError
from arraykit.loader import placement
from arraykit.loader.conversion import CONVERSIONS
from arraykit.loader.progress import EPOCH, Batching, LoaderState, Order, Progress, read_state, require_same_order
from arraykit.locks import cached_property
from arraykit.ops.core import checks
from arraykit.ops.core.randomness import SEED
from arraykit.pipeline import Batch, Pipeline
from arraykit.pipeline.graph.builder import Builder
from arraykit.pipeline.graph.nodes import Settings
from arraykit.pipeline.saving import checkpoints
from arraykit.sources.sampler import Position, Sampler, Sampling
from arraykit.transforms.base import Transform, checked_transform
from arraykit.types import LastBatchPolicy

_SETTINGS = Settings.arguments()


class _Shard(Sampling):
    """A loader's shard keywords. Errors about them name ``Loader``."""

    name = "Loader"


class _Place(NamedTuple):
    """The settings that can change while a loader lives. A change makes it build a new pipeline."""

    rank: int
    world_size: int
    device: str
    seed: int


class Loader:
    """Reads a data set, transforms it, and gives batches as dicts. ``docs/loader.md`` is its guide.

    A batch has a key for each field of the data set, and ``name``. Images are channels first. Texts, and fields whose
    samples differ in shape, are lists.

    Each ``for`` loop runs the next epoch from its start. Under several ranks, each rank gets its share of the epoch.
    Threads start with the first batch, and stop when the loader is closed or dropped. Use a loader from one thread at a
    time.

    Args:
        data: A data set of ``arraykit.data``.
        transform: A transform of ``arraykit.transforms``, or None for the samples as they are.
        batch_size: The number of samples in a batch, on each rank.
        shuffle: Whether each epoch has a new order.
        drop_last: Whether the samples that do not fill a last batch on every rank are left out.
        weights: A number for each sample. An epoch is then ``len(data)`` draws in that proportion, with replacement.
        seed: Decides the order and all random values of the transform. It must be the same on all ranks.
        device: ``"cpu"``, ``"cuda"``, ``"cuda:N"``, or ``"auto"`` for this rank's GPU if there is one.
        to: ``"torch"`` or ``"jax"`` for that framework's arrays. By default arrays are NumPy's, or CuPy's on a GPU.
        num_threads: The number of worker threads. By default the CPUs are shared among the ranks of this machine.
        rank: This process's rank. By default it comes from ``torch.distributed``, or else from the launcher's
            variables.
        world_size: The number of ranks. Give it together with ``rank``; ``world_size=1`` alone reads everything.
        on_error: With ``"raise"``, a sample that cannot be read raises ``SampleError``. With ``"skip"`` it is passed
            over, and listed in ``skipped``.

    Example:
        loader = ak.Loader(ak.data.folder("photos"), T.RandomResizedCrop(224), batch_size=4, shuffle=True)
        for batch in loader:
            print(batch["image"].shape, batch["label"])
    """

    batch_sampler = None
    """Always None. Lightning reads this attribute of any loader that has a ``sampler``."""

    def __init__(
        self, data: Dataset, transform: Transform | None = None, batch_size: int = 1, *, shuffle: bool = False,
        drop_last: bool = False, weights: Any = None, seed: int = 0, device: Any = "auto", to: str | None = None,
        num_threads: int | None = None, rank: int | None = None, world_size: int | None = None,
        on_error: str = "raise",
    ) -> None:  # fmt: skip
        _check_kinds(data, transform)
        self._data = data
        self._transform = transform
        self._batch_size: int = _SETTINGS["batch_size"].check("Loader", "batch_size", batch_size)
        self._weights = None if weights is None else _checked_weights(weights, len(data))
        self._shuffle: bool = checks.FLAG("Loader", "shuffle", shuffle) or weights is not None
        self._drop_last: bool = checks.FLAG("Loader", "drop_last", drop_last)
        self._seed: int = SEED("Loader", "seed", seed)
        self._device: str = placement.DEVICE("Loader", "device", device)
        self._to: str | None = checks.one_of(*CONVERSIONS)("Loader", "to", to)
        self._num_threads: int = _SETTINGS["num_threads"].check("Loader", "num_threads", num_threads or 0)
        self._given_ranks = placement.checked_ranks(rank, world_size)
        self._on_error: str = _SETTINGS["on_error"].check("Loader", "on_error", on_error)
        if to and not importlib.util.find_spec(to):
            raise ModuleNotFoundError(f"Loader: to={to!r} needs that package: pip install {to}", name=to)

        self._start = Progress(0, self._batching())  # where the next loop begins
        self._reached = self._start  # what a state holds
        self._is_restored = False  # whether `_start` is from a state, and no loop has begun since
        self._is_confirmed = False  # whether set_epoch has asked for that very epoch since
        self._skipped: dict[str, None] = {}  # the samples that earlier pipelines skipped
        self._define()

    def _define(self) -> None:
        """Makes the graph. The pipeline waits for its first use, by which time a rank has its group and its GPU."""
        builder = Builder()
        with builder.aside():
            sample = self._data.add_to_graph({"global_shuffle": self._shuffle})  # by which clips are chosen too
            self._outputs = Outputs(self._transform.add_to_graph(sample) if self._transform else sample, builder)
        self._graph = builder.graph()
        self._running: tuple[_Place, Pipeline] | None = None

    def __getstate__(self) -> dict[str, Any]:
        derived = "_outputs", "_graph", "_running", "_order"
        own = {name: value for name, value in vars(self).items() if name not in derived}
        return own | {"_skipped": dict.fromkeys(self.skipped)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._define()

    @property
    def dataset(self) -> Dataset:
        """The data set that the loader reads."""
        return self._data

    @property
    def batch_size(self) -> int:
        """The number of samples in a full batch, on each rank."""
        return self._batch_size

    @property
    def rank(self) -> int:
        """This process's rank, from 0: as it was given, or as the launcher has it now."""
        return (self._given_ranks or placement.launched_ranks())[0]

    @property
    def world_size(self) -> int:
        """The number of ranks that share each epoch: as it was given, or as the launcher has it now."""
        return (self._given_ranks or placement.launched_ranks())[1]

    @property
    def device(self) -> str:
        """Where the next epoch runs: ``"cpu"`` or ``"cuda:N"``."""
        return placement.chosen_device(self._device, self._to)

    @property
    def epoch(self) -> int:
        """The number of the epoch that the next batch belongs to, from 0."""
        return self._reached.epoch + self._reached.finished

    @property
    def sampler(self) -> Self:
        """The loader itself, since Lightning and many training loops call ``loader.sampler.set_epoch``."""
        return self

    @property
    def skipped(self) -> list[str]:
        """The names of the samples that this rank has passed over so far, each once."""
        return list(self._skipped | dict.fromkeys(self._running[1].skipped if self._running else ()))

    def _batching(self) -> Batching:
        return Batching(self.world_size, self._batch_size, self._drop_last)

    def _sampling(self) -> dict[str, Any]:
        """The shard keywords of this rank's readers, without the weights."""
        if self._drop_last and len(self._data) < self._batch_size * self.world_size:
            ranks = f" on each of {self.world_size} ranks" if self.world_size > 1 else ""
            raise ValueError(
                f"Loader: drop_last would drop all {len(self._data):,} samples, as they do not fill a batch of "
                f"{self._batch_size}{ranks}; use a smaller batch_size"
            )
        policy = LastBatchPolicy.LAST_BATCH_DROP if self._drop_last else LastBatchPolicy.LAST_BATCH_FILL
        return {
            "shard_id": self.rank, "num_shards": self.world_size, "global_shuffle": self._shuffle, "exact": True,
            "last_batch_policy": policy, "filler": False, "shard_by_rank": False,
        }  # fmt: skip

    def _sampler(self) -> Sampler:
        """A sampler that counts steps as the pipeline's does, without building a pipeline."""
        return Sampler(_Shard(**self._sampling()), len(self._data), self._batch_size)

    @property
    def pipeline(self) -> Pipeline:
        """This rank's built ``Pipeline``, to serialize or to time. Taking batches from it does not move the loader."""
        place = _Place(self.rank, self.world_size, self.device, self._seed)
        if not self._running or self._running[0] != place:
            sampling = self._sampling() | ({} if self._weights is None else {"weights": self._weights})
            pipeline = Pipeline(
                self._batch_size, self._num_threads, int(place.device[5:] or 0), self._seed,
                rocal_cpu=place.device == "cpu", enable_checkpointing=True, on_error=self._on_error,
                deserialized_pipeline_handle=self._graph.with_readers([sampling] * len(self._graph.readers)),
            )  # fmt: skip
            self.close()
            self._running = place, pipeline.build()
        return self._running[1]

    def close(self) -> None:
        """Stops the threads and frees the prefetched batches. A later loop starts them again."""
        self._skipped = dict.fromkeys(self.skipped)
        self._running = None

    def explain(self) -> str:
        """Prints the passes that make a batch, and returns that text. See ``Pipeline.explain``."""
        return self.pipeline.explain()

    def preview(self, path: Any, count: int = 16) -> None:
        """Draws the first samples of the next epoch, with their masks, boxes and keypoints, to an image file.

        The loader stays where it is. ``Normalize`` is undone in the picture.

        Args:
            path: A file name that ends in ``.png``, ``.jpg`` or ``.webp``.
            count: How many samples to draw, up to 1,024.

        Example:
            loader.preview("preview.png")
        """
        preview.picture_format(path)
        count = checks.integer(1, 1024)("preview", "count", count)
        twin = copy.copy(self)
        twin._is_confirmed = False  # so that it goes past an epoch that has ended
        epoch = iter(twin)
        rows = list[dict[str, Any]]()
        with contextlib.suppress(StopIteration):
            while len(rows) < count:
                if batch := epoch.step():
                    rows += [twin._outputs.row(batch, row) for row in range(min(len(batch), count - len(rows)))]
        if not rows:
            raise ValueError("preview: this rank's next epoch has no sample that can be read")
        preview.draw(path, rows, twin._outputs.sample, self._data.classes)

    def __len__(self) -> int:
        """The number of batches that this rank gets in a whole epoch."""
        sampler = self._sampler()
        return sampler.steps() - self._lacks_sample(sampler, sampler.last_position())

    def _lacks_sample(self, sampler: Sampler, position: Position) -> bool:
        """Whether this rank has nothing for that step. A shuffled epoch repeats a sample there."""
        return not self._shuffle and sampler.is_only_filler(position)

    def set_epoch(self, epoch: int, step: int = 0) -> None:
        """Chooses the epoch that the next loop runs. Without this call, each loop runs the following epoch.

        After ``load_state_dict``, asking for the state's own epoch changes nothing: the loop gives the rest of it.

        Args:
            epoch: The number of the epoch, from 0.
            step: How many of its first batches to leave out.
        """
        epoch = EPOCH("set_epoch", "epoch", epoch)
        step = checks.integer(0)("set_epoch", "step", step)
        if self._is_restored and epoch == self._start.epoch and not step:
            self._is_confirmed = True
            return
        start = Progress(epoch, self._batching())
        if step:
            sampler = self._sampler()
            checks.integer(0, sampler.steps())("set_epoch", "step", step)
            start = _progress_at(sampler, start, Position(epoch, 0, step))
        self._start = self._reached = start
        self._is_restored, self._is_confirmed = False, True

    def __iter__(self) -> "Epoch":
        self._reached = self._start
        return Epoch(self)

    def _begin(self) -> Progress:
        """Hands the next epoch to a loop."""
        start = self._start.moved_to(self._batching())
        if start.finished and not self._is_confirmed:
            start = Progress(start.epoch + 1, start.batching)
        self._start, self._reached = Progress(start.epoch + 1, start.batching), start
        self._is_restored = self._is_confirmed = False
        return start

    @cached_property
    def _order(self) -> Order:
        signature = checkpoints.signature(self._graph, self._data._reading.listing, self._batch_size)
        weights = "" if self._weights is None else hashlib.sha256(self._weights.tobytes()).hexdigest()
        return Order(signature.sample_count, signature.data_digest.hex(), self._shuffle, weights)

    def state_dict(self) -> dict[str, Any]:
        """Returns the position after the last batch that was delivered, for ``load_state_dict``.

        It is a small dict of numbers, flags and texts, which is the same on every rank.

        Example:
            state = loader.state_dict()
            loader.load_state_dict(state)
        """
        return LoaderState(self._seed, self._reached, self._order).as_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next loop go on from where ``state_dict()`` was called, with the seed of that time.

        The number of ranks, the batch size, the device and the transform may have changed.

        Args:
            state_dict: What ``state_dict()`` returned, on any rank.

        Raises:
            ValueError: If the state is from the middle of an epoch, and the samples, ``shuffle`` or ``weights`` differ.
                The loader then stays as it was.
        """
        state = read_state(state_dict)
        if state.progress.is_within_epoch():
            require_same_order(state.order, self._order)
        self._seed, self._start, self._reached = state.seed, state.progress, state.progress
        self._is_restored, self._is_confirmed = True, False

    def __repr__(self) -> str:
        return f"<Loader of {self._data!r}, in batches of {self._batch_size}>"


def _progress_at(sampler: Sampler, progress: Progress, position: Position) -> Progress:
    used = sampler.used(position, filler=False)
    finished = position.step >= sampler.steps(position.dealt)
    return Progress(position.epoch, progress.batching, position.dealt, position.step, used, finished)


class Epoch(Iterator[dict[str, Any]]):
    """One loop over a loader. It keeps its own position, so another loop over the same loader does not disturb it.

    The epoch is chosen at the first batch, since Lightning calls ``iter`` more than once, and before ``set_epoch``.
    This is not a generator, so a loop can go on after a batch that raised an error.
    """

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._progress: Progress | None = None

    def __next__(self) -> dict[str, Any]:
        while (batch := self.step()) is None:
            pass
        return self.fields(batch)

    def _begin(self) -> Progress:
        loader = self._loader
        pipeline = self._loader.pipeline
        self._run, self._convert = pipeline._built(), CONVERSIONS[loader._to](pipeline.device)
        self._progress = loader._begin()
        return self._progress

    def step(self) -> Batch | None:
        """Takes the next of the steps that all ranks share. Returns None if this rank has no sample for that step."""
        progress = self._progress or self._begin()
        run = self._run
        position = progress.position()
        if progress.finished or position.step >= run.sampler.steps(position.dealt):
            raise StopIteration
        following = _progress_at(run.sampler, progress, position._replace(step=position.step + 1))
        run.position, batch = position, None
        try:
            if not self._loader._lacks_sample(run.sampler, position):
                batch = run.next_batch()
        except (StorageError, MemoryError):  # these may not recur, so the next call tries the batch again
            raise
        except Exception:
            self._progress = following  # the loop may go on, but a state taken now still has that batch to come
            raise
        self._progress = self._loader._reached = following
        return batch or None

    def fields(self, batch: Batch) -> dict[str, Any]:
        """Turns a batch from ``step`` into the dict that the user gets."""
        return self._convert(self._loader._outputs(batch))


def _check_kinds(data: Any, transform: Any) -> None:
    if not isinstance(data, Dataset):
        raise TypeError(
            f"Loader: data must be a data set of arraykit.data, got {data!r:.200}; pass a path to ak.data.folder, or "
            "a torch data set to ak.data.wrap"
        )
    if isinstance(transform, int | list | tuple):
        remedy = f"write batch_size={transform}" if isinstance(transform, int) else "put the list in T.Compose"
        raise TypeError(f"Loader: transform must be one of arraykit.transforms, got {transform!r:.200}; {remedy}")
    if transform is not None:
        checked_transform("Loader", transform)


def _checked_weights(weights: Any, count: int) -> np.ndarray:
    check = Sampling.arguments()["weights"].check
    values = np.array(check("Loader", "weights", weights), "<f4")
    if len(values) != count:
        raise ValueError(f"Loader: weights must have a value for each of the {count:,} samples, got {len(values):,}")
    return values
