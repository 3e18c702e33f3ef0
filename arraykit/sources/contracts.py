"""What the executor asks of the nodes that bring data in."""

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
"""Among a graph's callables, a dict in which graphs of one data set keep each reader's ``Index`` for each other."""

Identity = tuple[str | int, ...]
"""A sample's path, and then whatever changes when its content does."""


Fill = Callable[[Table, int, int], object]
"""``fill(table, row, index)`` puts one sample in a table, or raises ``SampleError``."""


class Index(NamedTuple):
    """An opened data set: what its samples are called, and how to get any of them."""

    listing: Listing
    take: Callable[[Table, np.ndarray], list[Task]]
    """``take(table, indices)`` adds those samples' columns to an empty table, and returns the tasks that fill them.

    It gives ``PATH``, and then ``BYTES`` for a decoder, or whatever the reader's own ``loader`` needs.
    """
    identify: Callable[[int], Identity]
    """It may raise ``OSError``."""
    field: Field | None = None
    """Of the samples, if they need no decoder."""
    annotates: bool = False
    """Whether ``take`` gives ``ANNOTATIONS``. Its names and labels then replace the listing's."""
    faults: Sequence[SampleError] = ()
    """What was left out of the listing because it is damaged."""
    unlisted: Sequence[OSError] = ()
    """Of the folders and links that could not be looked into."""
    sampler: Callable[[Sampling, int, int], Sampler] = Sampler
    has_targets: Callable[[], bool] = bool
    """Whether its ``ANNOTATIONS`` hold labels or components, and not only names. It may read a sample."""
    is_stream: bool = False
    """Whether it is an iterator, whose samples can be taken only in the order of its own ``sampler``."""
    values: Mapping[str, Callable[[np.ndarray], Any]] = {}
    """Further fields that are known without reading a sample, which a batch has among its ``components``.

    ``values[name](indices)`` gives an array with a row for each index, or a list.
    """
    access: Access | None = None
    """The reader's way to remote files. ``Reader.index`` sets it, unless ``open`` has used one of its own."""
    facts: Mapping[str, Any] = {}
    """What else the reader knows of the whole data set, for its ``Dataset`` to tell. The engine uses none of it."""

    def reaching(self, function: Callable[..., _Sample]) -> Callable[..., _Sample]:
        """The same function, which reads URLs with the reader's ``storage_options``, on any thread."""
        return self.access.bound(function) if self.access else function

    def sample(self, index: int) -> Table:
        """A table of one sample, filled on the calling thread. Raises the sample's ``SampleError``."""
        table = Table(1)
        TaskList(self.take(table, np.array([index])), even_chunks(1, 1)).run()
        table.finish()
        if table.errors:
            raise table.errors[0]
        return table


def by_rows(fill: Fill) -> Callable[[Table, np.ndarray], list[Task]]:
    """The ``take`` of a reader that is written in Python."""

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        numbers = indices.tolist()
        table.add(PATH)
        return [table.each_row(lambda row: fill(table, row, numbers[row]))]

    return take


def first_usable(open_sample: Callable[[int], _Sample], count: int) -> _Sample:
    """To learn what the samples are like. A bad one is reported at its own batch, unless there are only bad ones."""
    for index in range(min(count, _PROBES)):
        with contextlib.suppress(SampleError):
            return open_sample(index)
    return open_sample(0)


def require_like(name: str, sample: Any, first_name: str, first: Any) -> None:
    """Each is an array, or the header of one."""
    if (sample.dtype, len(sample.shape)) != (first.dtype, len(first.shape)):
        raise SampleError(
            name,
            f"it is {sample.dtype} of shape {sample.shape}, but all must have the dtype and rank of {first_name}, "
            f"which is {first.dtype} of shape {first.shape}",
        )


class Reader(Sampling):
    """Says which samples a data set has. The engine opens it once, and takes each batch's rows from its ``Index``."""

    is_stage = True
    gives_files: ClassVar[bool] = False
    """Whether its samples are files, which need a decoder."""

    storage_options: StorageOptions = argument(STORAGE_OPTIONS, None)
    """For its paths that are URLs. It may hold secrets, so it is never stored or shown."""

    def __init__(self, **given: Any) -> None:
        """Passwords and signatures move from its URLs into ``storage_options``, and chained URLs are turned."""
        options = STORAGE_OPTIONS(self.name, "storage_options", given.get("storage_options"))
        for name, value in given.items():
            value, options = options.keeping_secrets_of(value)
            given[name] = urls.turned(value) if isinstance(value, str) else value
        super().__init__(**given | {"storage_options": options})

    def gives(self) -> Kind:
        return Kind.BYTES if self.gives_files else Kind.ARRAY

    def gives_boxes(self) -> bool:
        """Whether its index fills the column ``OBJECTS``. It must then have an ``annotator``."""
        return False

    def scene(self, objects: Sequence[Objects]) -> Scene:
        """A batch's objects as they are annotated. The class of the scene decides by which rules they move."""
        return Scene.of(objects)

    def annotator(self, steps: Sequence[Declaration], outputs: Container[str]) -> Annotate:
        """What reports each batch's objects, for a graph of ``steps`` whose outputs have the names ``outputs``."""
        raise NotImplementedError

    def open_with(self, callables: Mapping[str, Any]) -> Index:
        """As ``open``, for a reader that needs one of the user's own objects."""
        return self.open()

    def open(self) -> Index:
        raise NotImplementedError

    def index(self, callables: Mapping[str, Any]) -> Index:
        """As ``open_with``, unless ``callables[OPENED]`` has its index already. That holds for any shard keywords."""
        opened = callables.get(OPENED, {})
        key = self.name, *(value for name, value in vars(self).items() if name not in Sampling.arguments())
        if key not in opened:
            access = Access(self.storage_options)
            data = access.bound(self.open_with)(callables)
            opened.setdefault(key, _reaching(data, data.access or access))
        return opened[key]


def tasks_reaching(tasks: list[Task], access: Access | None) -> list[Task]:
    """The same tasks, of which those in Python read URLs through ``access``."""
    return [task._replace(kernel=access.bound(task.kernel)) if access and task.is_python() else task for task in tasks]


def _reaching(data: Index, access: Access) -> Index:
    """The same index, which reads its URLs through ``access`` on whichever thread it is used."""
    own_take = access.bound(data.take)

    def take(table: Table, indices: np.ndarray) -> list[Task]:
        return tasks_reaching(own_take(table, indices), access)

    is_plain = access.storage is None and access.options == StorageOptions()
    return data._replace(take=own_take if is_plain else take, identify=access.bound(data.identify), access=access)


class FolderReader(Reader):
    """A reader whose labels come from folders. Its ``open`` passes its listing through ``listing.labelled``."""

    classes: tuple[str, ...] = argument(CLASSES, ())
    """The folder of each label. With none, the folders that are there, in order."""


class Choice(NamedTuple):
    """Some samples of the data set, and what their arguments depend on."""

    indices: np.ndarray
    keys: Keys
    constants: Mapping[int, float]

    def part(self, slots: Any) -> Self:
        return self._replace(indices=self.indices[slots], keys=self.keys._replace(indices=self.keys.indices[slots]))


class Feed(NamedTuple):
    """Where a source gets its rows: from a reader's index, a cache or a Python function."""

    take: Callable[[Table, Choice], list[Task]]
    """As that of an ``Index``."""
    field: Field | None
    access: Access | None = None
    """How a decoder that opens the rows' files itself reaches URLs."""


class Loading(Protocol):
    """A source's part in one batch. A loader makes it from the opened table, and the arrangement calls it."""

    shapes: np.ndarray
    """Of the samples that it will load."""
    encoded_bytes: np.ndarray | None
    """What each sample takes before it is decoded. A small window of a large file is still slow."""
    sizes: np.ndarray | None
    """The height and width of each whole image, if the samples are decoded images."""
    on_gpu: bool
    """Whether it writes to a buffer on the GPU, on the stream that its loader was given."""

    def narrow(self, windows: Windows) -> Windows:
        """Load only ``windows``, one box for each sample. A loader may load more than was asked, and may ignore flips.

        Returns the boxes that it will really load, whose shapes become its ``shapes``.
        """

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        """The tasks that write each sample to its place. They put the error of one that they cannot in ``failures``."""


class EncodedLoading(abc.ABC):
    """A ``Loading`` whose samples go to the GPU still encoded. A loader may give one only if it was given a stream.

    Its ``tasks`` do not write samples: they fill the room in pinned memory that ``target`` starts at. The
    engine uploads the first ``staged_bytes`` and calls ``unpack``. Before that, and again once the GPU has finished, it
    asks ``needs_host``; if so, it runs ``host_tasks``, and then uploads and unpacks anew.
    """

    on_gpu = False

    @abc.abstractmethod
    def reserve(self) -> int:
        """The bytes of room that it needs. Called once, after ``narrow`` and before ``tasks``."""

    @abc.abstractmethod
    def staged_bytes(self) -> int: ...

    @abc.abstractmethod
    def needs_host(self) -> bool:
        """Whether some rows are not for the GPU, or were declined by it, and have not been through ``host_tasks``."""

    @abc.abstractmethod
    def host_tasks(self, failures: Failures) -> list[Task]:
        """The tasks that decode those rows on the host, into memory that it keeps."""

    @abc.abstractmethod
    def unpack(self, uploaded: Any, placement: Placement, target: Array, empty: Callable[[int], Array]) -> None:
        """Queues, on the current stream, the work that puts every sample in its place in ``target``.

        ``uploaded`` is a CuPy pointer to as much room on the GPU, and ``empty(nbytes)`` gives scratch memory there.
        """


@runtime_checkable
class ChannelLoading(Protocol):
    """A ``Loading`` that may be able to load one index of its samples' first axis at a time, at no extra cost."""

    def by_channel(self) -> Sequence[Loading]:
        """A loading for each index, whose samples have a first axis of 1; or none. Called after ``narrow``."""


MakeLoading = Callable[[Table, Keys], Loading]


def load_rows(
    load: Callable[[int, Array], object], placement: Placement, target: Room, failures: Failures,
    where: np.ndarray | None = None,
) -> Task:  # fmt: skip
    """A Python task that calls ``load(row, out)`` for each row whose ``where`` is set. It may raise ``SampleError``."""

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
    """A node whose samples come from a feed: its own, or that of the reader which is its input."""

    narrows: ClassVar[bool] = True
    decodes: ClassVar[bool] = False
    """Whether its input is a reader of files, whose ``BYTES`` it makes samples of."""

    def takes(self) -> Takes:
        return (
            Takes(({Kind.BYTES},), "the files of fn.readers.file or another reader")
            if self.decodes
            else super().takes()
        )

    def known_fed(self, inputs: Sequence[Field | None]) -> Field | None:
        """The field of its feed, if that follows from its inputs' fields before anything is opened."""
        return None

    def fed_field(self, data: Index) -> Field | None:
        """What a reader's samples are to this source. A decoder may look at the first of them to find out."""
        return data.field

    def field(self, fed: Field | None) -> Field | None:
        """None if it depends on a feed that has not been opened."""
        return fed

    def most_sides(self) -> tuple[int, int]:
        """The height and width that its images must fit in; 0 is no limit."""
        return 0, 0

    def separates_planes(self) -> bool:
        """Whether it loads interleaved pixels, but is to give them channels first."""
        return False

    def shrink(self) -> Shrink | None:
        height, width = self.most_sides()
        return Shrink(max_height=height or MAX_SIDE, max_width=width or MAX_SIDE) if height or width else None

    def framing(self, objects: Sequence[Objects]) -> Move:
        """The move from the images as they were annotated to the whole images as this source sees them.

        Only a source that boxes can follow needs it. Its ``geometry`` starts from there, and ``shrink`` comes last.
        """
        raise NotImplementedError

    def probe(self, table: Table, field: Field) -> list[Task]:
        """Adds the columns that its loader needs besides the feed's, and returns the tasks that fill them."""
        return []

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        """``whole``: decode everything, and crop afterwards. With a CuPy ``stream``, it may load on that GPU."""
        raise NotImplementedError
