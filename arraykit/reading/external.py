"""The readers of a user's own Python object: anything with an index, or an iterator of batches."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np
from PIL import Image

from arraykit.columns import ARRAY, PATH, Table
from arraykit.errors import SampleError
from arraykit.fields import Field
from arraykit.files import listing
from arraykit.files.paths import read_file
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.locks import new_lock
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.labels import guessed_kind
from arraykit.ops.passes.images import SIDE
from arraykit.reading import items
from arraykit.reading.items import Item
from arraykit.reading.stream import Stream, StreamSampler
from arraykit.sources.contracts import Fill, Index, MakeLoading, Reader, Source, by_rows, first_usable, require_like
from arraykit.sources.in_memory import WHOLE_IMAGES, ArrayLoading
from arraykit.sources.sampler import EPOCH, Sampling
from arraykit.types import ColorFormat, ExternalSourceMode, Layout

_LOAD_LOCKS = [new_lock() for _ in range(251)]  # an image's id picks one
_FREE_IN_A_STREAM = "last_batch_policy", "pad_last_batch", "stick_to_shard", "seed", "shuffle_seed"


def load_pixels(image: Image.Image) -> None:
    """Loads a Pillow image under a lock, since Pillow reads lazily and two batches may ask at once."""
    with _LOAD_LOCKS[id(image) % len(_LOAD_LOCKS)]:
        image.load()


def item_of(name: str, source: Any, index: int) -> Item:
    """Returns ``source[index]`` as an ``Item``.

    An ``OSError``, as from Pillow, becomes the sample's ``SampleError``.
    """
    try:
        item = items.unpacked(source[index])
        if isinstance(item.data, Image.Image):
            load_pixels(item.data)
        return item
    except OSError as error:
        raise SampleError(f"{name}#{index}", f"it cannot be read ({error})") from error
    except StopIteration as error:  # which would pass for the end of the epoch
        raise RuntimeError(f"external_source: {name}[{index}] raised StopIteration") from error
    except Exception as error:
        error.add_note(f"in external_source, for {name}[{index}]")
        raise


def first_of(open_sample: Callable[[int], Any], count: int) -> Any:
    if not count:
        raise ValueError("external_source: the source is empty")
    return first_usable(open_sample, count)


def _no_identity(index: int) -> NoReturn:
    raise OSError


class ExternalReader(Reader):
    """The base class of the readers behind ``fn.external_source``. A subclass implements ``opener``."""

    source: str = argument(checks.TEXT)
    """The name of the user's object among the graph's callables."""
    mode: ExternalSourceMode = argument(checks.choice(ExternalSourceMode))
    color_format: ColorFormat = argument(checks.choice(ColorFormat), ColorFormat.RGB)
    num_samples: int = argument(checks.integer(0), 0)

    def is_random(self) -> bool:
        """Nothing is known of the user's object, so it counts as random."""
        return True

    def opener(self, item_at: Callable[[int], Item], count: int) -> tuple[Fill, Field | None]:
        """Returns the function that puts an item in a table, and the samples' field if they need no decoder."""
        raise NotImplementedError

    def _stream(self, source: Any) -> Stream:
        for name, value in self.sampling().items():
            declared = Sampling.arguments()[name]
            if declared.public and value != declared.default and name not in _FREE_IN_A_STREAM:
                raise ValueError(
                    f"external_source: an iterator cannot be sharded or shuffled, got {name}={value!r:.100}; do that "
                    "in the iterator, or give a source with __len__ and __getitem__"
                )
        unpack = functools.partial(items.of_batch, mode=self.mode, color=self.color_format)
        stream = Stream(self.source, source, unpack, self.num_samples)
        stream.draw(0, 1)
        return stream

    def callable_name(self) -> str:
        return self.source

    def open_with(self, callables: Mapping[str, Any]) -> Index:
        source = callables[self.source]

        def indexed(index: int) -> Item:
            item = item_of(self.source, source, index)
            return item._replace(data=items.owned(item.data, self.mode, self.color_format))

        stream = None if items.is_indexable(source) else self._stream(source)
        count = stream.count if stream else self.num_samples or len(source)
        if not stream and not 0 < count <= len(source):
            raise ValueError(f"external_source: it needs {count or 1} samples, but {self.source} has {len(source)}")
        item_at = stream.__getitem__ if stream else indexed
        fill, field = self.opener(item_at, count)
        found = listing.Listing("", listing.Numbered([self.source], [count]), np.broadcast_to(np.int64(0), count), ())
        data = Index(
            found,
            by_rows(fill),
            _no_identity,
            field,
            annotates=True,
            has_targets=lambda: first_of(item_at, count).has_target(),
        )
        return data._replace(sampler=functools.partial(StreamSampler, stream), is_stream=True) if stream else data


@declare("external_source")
class ExternalFiles(ExternalReader):
    gives_files = True

    def opener(self, item_at: Callable[[int], Item], count: int) -> tuple[Fill, None]:
        def fill(table: Table, row: int, index: int) -> None:
            data, label, components = item_at(index)
            is_path = self.mode == items.FNAME
            name = table[PATH][row] = data if is_path else f"{self.source}#{index % EPOCH}"
            table.annotate(row, name, label, components)
            table.set_bytes(row, read_file(data) if is_path else data)

        return fill, None


def _layout(shape: tuple[int, ...]) -> Layout:
    """Guesses a layout: three axes are an image if the last or the first could be its channels."""
    if len(shape) != 3 or min(shape[0], shape[2]) > MAX_CHANNELS:
        return Layout.NONE
    return Layout.NHWC if shape[2] <= MAX_CHANNELS else Layout.NCHW


@declare("external_arrays")
class ExternalArrays(ExternalReader, Source):
    output_layout: Layout | None = argument(checks.optional(checks.choice(Layout)), None)
    max_height: int = argument(SIDE, 0)
    max_width: int = argument(SIDE, 0)

    def most_sides(self) -> tuple[int, int]:
        return self.max_height, self.max_width

    def opener(self, item_at: Callable[[int], Item], count: int) -> tuple[Fill, Field]:
        first = first_of(item_at, count).data

        def fill(table: Table, row: int, index: int) -> None:
            (array, label, components), name = item_at(index), f"{self.source}#{index % EPOCH}"
            require_like(name, array, "the first", first)
            table[PATH][row] = name
            table.add(ARRAY)[row] = array
            table.annotate(row, name, label, components)
            if layout == Layout.NHWC and array.ndim == 3:
                table.add(WHOLE_IMAGES)

        likely = Layout.NCHW if self.color_format == ColorFormat.RGB_PLANAR else _layout(first.shape)
        layout = likely if self.output_layout is None else self.output_layout
        return fill, Field(first.dtype, layout, first.shape, guessed_kind([first]))

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        return lambda table, keys: ArrayLoading(table)
