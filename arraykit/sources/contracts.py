"""The contracts of the nodes that bring data into a graph.

A ``Reader`` says which samples a data set has. Opening it gives an ``Index``, which puts any of them in a ``Table``. A
``Source``, such as a decoder, finds the shapes of a table's samples, and then gives a ``Loading``, which writes them to
their buffer. The engine, in ``pipeline/engine``, calls all of these. ``docs/architecture.md`` has examples.
"""

import abc
import contextlib
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

import numpy as np

from arraykit.columns import PATH, Table
from arraykit.device import Array
from arraykit.errors import Failures, SampleError
from arraykit.fields import Field, Kind, Takes
from arraykit.files import urls
from arraykit.files.listing import CLASSES, Listing
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.core.declaration import Declaration, argument
from arraykit.ops.core.geometry import Move
from arraykit.ops.core.objects import Objects
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.ops.core.scene import Scene
from arraykit.ops.core.targets import Annotate
from arraykit.ops.passes.shrinking import Shrink
from arraykit.remote import STORAGE_OPTIONS, Access, StorageOptions
from arraykit.sources.randomness import Keys
from arraykit.sources.sampler import Sampler, Sampling
from arraykit.tasks import Account, Task, TaskList, even_chunks

_Sample = TypeVar("_Sample")
_PROBES = 100  # samples in a row that may be bad

OPENED = "opened readers"
"""A key of a graph's ``callables``. Its value is a dict of opened indexes, which the graphs of one data set share."""

Identity = tuple[str | int, ...]
"""A sample's path, and then whatever changes when its content does."""


Fill = Callable[[Table, int, int], object]
"""``fill(table, row, index)`` puts one sample in a table, or raises ``SampleError``."""


class Index(NamedTuple):
    """An opened data set: what its samples are called, and how to get any of them.

    ``Reader.open`` returns one. It needs only ``listing``, ``take`` and ``identify``. Worker threads call ``take`` for
    several batches at once.
    """

    listing: Listing
    """The samples' names and labels."""
    take: Callable[[Table, np.ndarray], list[Task]]
    """``take(table, indices)`` adds those samples' columns to an empty table, and returns the tasks that fill them.

    It must add ``PATH``, and then ``BYTES`` for a decoder, or whatever the reader's own ``loader`` needs. Only the
    tasks may do I/O: to read ahead, the engine also calls ``take`` for coming samples and drops the tasks.
    """
    identify: Callable[[int], Identity]
    """``identify(index)`` returns a sample's ``Identity``, by which caches know it. It may raise ``OSError``."""
    field: Field | None = None
    """The dtype, layout and typical shape of the samples, or None if they need a decoder."""
    annotates: bool = False
    """Whether ``take`` fills the ``ANNOTATIONS`` columns, whose names and labels then replace the listing's."""
    faults: Sequence[SampleError] = ()
    """The error of each record that was left out of the listing because it is damaged."""
    unlisted: Sequence[OSError] = ()
    """The error of each folder or link that could not be looked into."""
    sampler: Callable[[Sampling, int, int], Sampler] = Sampler
    """``sampler(sampling, count, batch_size)`` makes the ``Sampler`` that puts these samples in order."""
    has_targets: Callable[[], bool] = bool
    """Says whether the ``ANNOTATIONS`` hold labels or components, and not only names. It may read a sample."""
    is_stream: bool = False
    """Whether the data set is an iterator, whose samples can be taken only in the order of its own ``sampler``."""
    values: Mapping[str, Callable[[np.ndarray], Any]] = {}
    """Further fields that are known without reading a sample, which a batch has among its ``components``.

    ``values[name](indices)`` gives an array with a row for each index, or a list.
    """
    access: Access | None = None
    """The reader's way to remote files. ``Reader.index`` sets it, unless ``open`` has used one of its own."""
    facts: Mapping[str, Any] = {}
    """Whatever else the reader knows of the whole data set, for a ``Dataset`` to tell. The engine does not use it."""

    def reaching(self, function: Callable[..., _Sample]) -> Callable[..., _Sample]:
        """Wraps ``function`` so that it reads URLs with the reader's ``storage_options``, on any thread."""
        return self.access.bound(function) if self.access else function

    def sample(self, index: int) -> Table:
        """Returns a table of one sample, filled on the calling thread. Raises the sample's ``SampleError``."""
        table = Table(1)
        TaskList(self.take(table, np.array([index])), even_chunks(1, 1)).run()
        table.finish()
        if table.errors:
            raise table.errors[0]
        return table


def by_rows(fill: Fill) -> Callable[[Table, np.ndarray], list[Task]]:
    """Makes an index's ``take`` from a Python function that fills one row."""

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        numbers = indices.tolist()
        table.add(PATH)
        return [table.each_row(lambda row: fill(table, row, numbers[row]))]

    return take


def first_usable(open_sample: Callable[[int], _Sample], count: int) -> _Sample:
    """Returns ``open_sample(index)`` for the first sample that can be read, to learn what the samples are like.

    Bad samples are passed over here, since each is reported at its own batch. If the first 100 are all bad, the error
    of the first is raised.
    """
    for index in range(min(count, _PROBES)):
        with contextlib.suppress(SampleError):
            return open_sample(index)
    return open_sample(0)


def require_like(name: str, sample: Any, first_name: str, first: Any) -> None:
    """Raises ``SampleError`` unless ``sample`` has the dtype and rank of ``first``. Each is an array or a header."""
    if (sample.dtype, len(sample.shape)) != (first.dtype, len(first.shape)):
        raise SampleError(
            name,
            f"it is {sample.dtype} of shape {sample.shape}, but all must have the dtype and rank of {first_name}, "
            f"which is {first.dtype} of shape {first.shape}",
        )


class Reader(Sampling):
    """A node that says which samples a data set has, and which bytes and values make each one.

    A subclass declares its arguments and implements ``open``. If its samples are files for a decoder, it sets
    ``gives_files``. If they are arrays, it is also a ``Source``. The engine calls ``index`` once when a pipeline is
    built, and takes each batch's rows from the result.
    """

    is_stage = True
    gives_files: ClassVar[bool] = False
    """Whether its samples are files, which need a decoder."""

    storage_options: StorageOptions = argument(STORAGE_OPTIONS, None)
    """The settings for the reader's URLs. They may hold secrets, so they are never stored or shown."""

    def __init__(self, **given: Any) -> None:
        """Moves passwords and signatures from URLs into ``storage_options``, and rewrites chained URLs as paths."""
        options = STORAGE_OPTIONS(self.name, "storage_options", given.get("storage_options"))
        for name, value in given.items():
            value, options = options.keeping_secrets_of(value)
            given[name] = urls.turned(value) if isinstance(value, str) else value
        super().__init__(**given | {"storage_options": options})

    def gives(self) -> Kind:
        return Kind.BYTES if self.gives_files else Kind.ARRAY

    def gives_boxes(self) -> bool:
        """Whether the reader's index fills the column ``OBJECTS``. Such a reader must implement ``annotator``."""
        return False

    def scene(self, objects: Sequence[Objects]) -> Scene:
        """Returns a batch's objects as they are annotated. The scene's class has the rules by which they move."""
        return Scene.of(objects)

    def annotator(self, steps: Sequence[Declaration], outputs: Container[str]) -> Annotate:
        """Returns the function that turns each batch's moved objects into its boxes, masks and targets.

        ``steps`` are all the graph's declarations, and ``outputs`` the names of those outputs that are not samples.
        """
        raise NotImplementedError

    def open_with(self, callables: Mapping[str, Any]) -> Index:
        """As ``open``, for a reader that needs one of the user's own objects, which are in ``callables``."""
        return self.open()

    def open(self) -> Index:
        """Lists the data set, and returns its ``Index``. The result must not depend on the shard keywords."""
        raise NotImplementedError

    def index(self, callables: Mapping[str, Any]) -> Index:
        """Returns the result of ``open_with``, which is cached in ``callables[OPENED]`` for all shards."""
        opened = callables.get(OPENED, {})
        key = self.name, *(value for name, value in vars(self).items() if name not in Sampling.arguments())
        if key not in opened:
            access = Access(self.storage_options)
            data = access.bound(self.open_with)(callables)
            opened.setdefault(key, _reaching(data, data.access or access))
        return opened[key]


def tasks_reaching(tasks: list[Task], access: Access | None) -> list[Task]:
    """Returns ``tasks``, with the Python ones wrapped to read URLs through ``access``."""
    return [task._replace(kernel=access.bound(task.kernel)) if access and task.is_python() else task for task in tasks]


def _reaching(data: Index, access: Access) -> Index:
    """Returns ``data``, wrapped to read its URLs through ``access`` on whichever thread it is used."""
    own_take = access.bound(data.take)

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        return tasks_reaching(own_take(table, indices), access)

    is_plain = access.storage is None and access.options == StorageOptions()
    return data._replace(take=own_take if is_plain else take, identify=access.bound(data.identify), access=access)


class FolderReader(Reader):
    """A reader whose labels come from folders. Its ``open`` passes its listing through ``listing.labelled``."""

    classes: tuple[str, ...] = argument(CLASSES, ())
    """The folder of each label. If it is empty, the folders that are found are numbered in sorted order."""


class Choice(NamedTuple):
    """The samples that were chosen for a batch, with all that their parameters depend on."""

    indices: np.ndarray
    """Each row's index in the data set."""
    keys: Keys
    constants: Mapping[int, float]
    """The present value of each constant parameter, by its id."""

    def part(self, slots: Any) -> Self:
        """Returns the choice of only the rows ``slots``, which are a list or a slice."""
        keys = self.keys._replace(indices=self.keys.indices[slots], places=self.keys.slots()[slots])
        return self._replace(indices=self.indices[slots], keys=keys)


class Feed(NamedTuple):
    """Where a source gets its rows: from a reader's index, a cache or a Python function."""

    take: Callable[[Table, Choice], list[Task]]
    """As ``Index.take``, but it is given a ``Choice`` in place of the indices."""
    field: Field | None
    access: Access | None = None
    """How a decoder that opens the rows' files itself reaches URLs."""


class Loading(Protocol):
    """A source's work for one batch: it knows the samples' shapes, and writes the samples to their buffer.

    ``Source.loader`` gives the function that makes one from a filled table. The engine reads ``shapes``, may call
    ``narrow``, lays the buffer out, and then runs the ``tasks``.
    """

    shapes: np.ndarray
    """The shape of each sample that will be loaded, as int64 of shape (N, rank)."""
    encoded_bytes: np.ndarray | None
    """Each sample's size before decoding, or None. It sizes the chunks, since a window of a large file is slow."""
    sizes: np.ndarray | None
    """The height and width of each whole image, if the samples are decoded images."""
    on_gpu: bool
    """Whether the tasks write to a buffer on the GPU, on the stream that ``Source.loader`` was given."""

    def narrow(self, windows: Windows) -> Windows:
        """Asks to load only ``windows``, one for each sample. More may be loaded, and flips may be ignored.

        Returns the windows that will really be loaded, whose shapes must become ``shapes``.
        """

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        """Returns the tasks that write each sample into ``target``, at the place that ``placement`` gives it.

        For a sample that cannot be loaded, a task puts a ``SampleError`` in ``failures``, under the sample's row.
        """


class EncodedLoading(abc.ABC):
    """A ``Loading`` whose samples go to the GPU still encoded. A source may give one only if it has a stream.

    Its ``tasks`` do not write samples. They fill the ``reserve()`` bytes of pinned memory that start at ``target``. The
    engine uploads the first ``staged_bytes()`` of those and calls ``unpack``. Before the upload, and again once the GPU
    has finished, the engine asks ``needs_host``. If the answer is yes, it runs ``host_tasks``, and then uploads and
    unpacks.
    """

    on_gpu = False

    @abc.abstractmethod
    def reserve(self) -> int:
        """Returns how many bytes of pinned memory the tasks need.

        It is called once, between ``narrow`` and ``tasks``.
        """

    @abc.abstractmethod
    def staged_bytes(self) -> int:
        """Returns how many of the reserved bytes the tasks have filled."""

    @abc.abstractmethod
    def needs_host(self) -> bool:
        """Whether some rows that the GPU cannot decode have not been through ``host_tasks`` yet."""

    @abc.abstractmethod
    def host_tasks(self, failures: Failures) -> list[Task]:
        """Returns the tasks that decode such rows on the host, into memory that this object keeps."""

    @abc.abstractmethod
    def unpack(self, uploaded: Any, placement: Placement, target: Array, empty: Callable[[int], Array]) -> None:
        """Queues, on the current stream, the work that puts every sample in its place in ``target``.

        ``uploaded`` is a CuPy pointer to the GPU's copy of the reserved bytes, and ``empty(nbytes)`` gives scratch
        memory there.
        """


@runtime_checkable
class ChannelLoading(Protocol):
    """A ``Loading`` that may be able to load one index of its samples' first axis at a time, at no extra cost."""

    def by_channel(self) -> Sequence[Loading]:
        """Returns a loading for each channel, whose samples have a first axis of 1, or else an empty list.

        The engine calls it after ``narrow``.
        """


MakeLoading = Callable[[Table, Keys], Loading]
"""Makes a batch's ``Loading`` from its filled table and the keys of its draws."""


def load_rows(
    load: Callable[[int, Array], object], placement: Placement, target: Room, failures: Failures,
    where: np.ndarray | None = None,
) -> Task:  # fmt: skip
    """Returns a Python task that calls ``load(row, out)`` for each row, or for those whose ``where`` is set.

    ``load`` writes the sample to the array ``out``. A ``SampleError`` from it goes into ``failures``.
    """

    def run(start: int, stop: int) -> bool:
        for row, out in enumerate(placement.samples(target.at(start), start, stop), start):
            if where is None or where[row]:
                try:
                    load(row, out)
                except SampleError as error:
                    failures[row] = error
        return not failures  # otherwise the batch will be made again

    return Task(run, account=Account.DECODE, where=where)


class Source(Declaration):
    """A node that brings samples into a graph: a decoder, a reader of arrays, a cache or a Python function.

    Its rows come from a ``Feed``: its own, or that of the reader which is its input. A subclass must implement
    ``loader``. A decoder also sets ``decodes``, and implements ``probe``, and ``fed_field`` or ``field``.

    The engine calls ``fed_field``, ``field`` and ``loader`` while a pipeline is built. For each batch it runs the tasks
    of ``probe``, and then those of the batch's ``Loading``.
    """

    narrows: ClassVar[bool] = True
    """Whether the engine may call ``Loading.narrow``, to load only the window that the next pass reads."""
    decodes: ClassVar[bool] = False
    """Whether the source is a decoder: its input is a reader of files, whose ``BYTES`` it turns into samples."""

    def takes(self) -> Takes:
        return (
            Takes(({Kind.BYTES},), "the files of fn.readers.file or another reader")
            if self.decodes
            else super().takes()
        )

    def known_fed(self, inputs: Sequence[Field | None]) -> Field | None:
        """Returns the field of the feed, if that follows from the inputs' fields before anything is opened."""
        return None

    def fed_field(self, data: Index) -> Field | None:
        """Returns the field that the samples of ``data`` have. A decoder may read the first sample to find out."""
        return data.field

    def field(self, fed: Field | None) -> Field | None:
        """Returns the field of what the source loads, given that of its feed. None means that it is not known yet."""
        return fed

    def most_sides(self) -> tuple[int, int]:
        """The height and width that the source's images are shrunk to fit in. 0 means no limit."""
        return 0, 0

    def separates_planes(self) -> bool:
        """Whether the source loads interleaved pixels, which a further pass must then make channels first."""
        return False

    def shrink(self) -> Shrink | None:
        """Returns the operator that shrinks the loaded images to ``most_sides``, or None if there is no limit."""
        height, width = self.most_sides()
        return Shrink(max_height=height or MAX_SIDE, max_width=width or MAX_SIDE) if height or width else None

    def framing(self, objects: Sequence[Objects]) -> Move:
        """Returns the move from the images as they were annotated to the whole images as this source sees them.

        Only a source that boxes can follow needs this method. Its ``geometry`` starts from there, and ``shrink`` comes
        last.
        """
        raise NotImplementedError

    def probe(self, table: Table, field: Field) -> list[Task]:
        """Adds the columns that loading needs besides the feed's, such as shapes. Returns the tasks that fill them.

        Those tasks run after the feed's own, so they can read each row's ``BYTES``.
        """
        return []

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        """Returns the function that makes each batch's ``Loading``.

        Args:
            node_id: The node's id, which keys any draws of the source.
            whole: Whether to decode whole samples and crop afterwards, as ``build(fuse=False)`` asks.
            stream: The pipeline's CuPy stream, on which the source may load, or None on the CPU.
        """
        raise NotImplementedError
