"""Looking at a few of a data set's files, to choose the decoder that suits them."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, TypeVar

from arraykit.errors import SampleError
from arraykit.formats import deep_images, image_files
from arraykit.formats.arrays import opening
from arraykit.formats.arrays.base import MemberError, Origin
from arraykit.formats.arrays.decoder import ArrayDecoder, located_at, spread
from arraykit.formats.arrays.tiff import open_tiff
from arraykit.formats.image_files import ImageFile
from arraykit.formats.samples import MAX_PIXELS
from arraykit.locks import cached_property
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.reading.array_files import PathReader, paths_only
from arraykit.sources.contracts import first_usable

P = ParamSpec("P")
T = TypeVar("T")

_MOST_WHOLE_BYTES = 1 << 18  # up to this size, a kernel reads a whole .npy file sooner than Python reads a window
_MOST_PHOTO_PIXELS = 1 << 24  # a larger RGB TIFF is read as an array, so only its window is decoded


def image_file(origin: Origin) -> ImageFile:
    return image_files.from_bytes(origin.path, origin.read())


def _is_more_than_a_photo(origin: Origin) -> bool:
    """Whether a TIFF is deep, vast, or has further pages or bands. Only its header is read."""
    try:
        array = open_tiff(origin, "")
    except SampleError as error:
        return isinstance(error, MemberError)
    sides = [side for side, axis in zip(array.shape, array.axes, strict=False) if axis != "S" and side > 1]
    is_rgb = array.axes == "YXS" and array.shape[2] == 3 and array.holds_levels and array.is_upright
    is_vast = math.prod(sides) > (_MOST_PHOTO_PIXELS if is_rgb else MAX_PIXELS)
    return is_vast or array.dtype.itemsize > 1 or len(sides) > 2 or array.nbytes > 5 * math.prod(sides)


def is_photo(origin: Origin, kind: opening.Format, one_page: bool = False) -> bool:
    """Whether the decoder of 8-bit RGB suits the file or, with ``one_page``, its first page."""
    if kind not in (opening.TIFF, opening.PICTURE):
        return False
    if kind == opening.TIFF and not one_page and _is_more_than_a_photo(origin):
        return False
    file = image_file(origin)
    if one_page and file.header:
        file = file._replace(header=file.header._replace(has_pages=False))
    return deep_images.is_photo(file)


def _reaching(method: Callable[Concatenate["Probe", P], T]) -> Callable[Concatenate["Probe", P], T]:
    """Makes a method of ``Probe`` read URLs with the reader's ``storage_options``."""

    @functools.wraps(method)
    def reaching(probe: "Probe", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return probe._data.reaching(method)(probe, *args, **kwargs)

    return reaching


class Probe:
    """Looks at a few of the files that a reader gives. Bad ones are passed over, as each is reported in its batch."""

    def __init__(self, files: NodeHandle) -> None:
        self.files = files
        assert files.id is not None
        reader = files.builder.declaration(files.id)
        self._can_give_paths = isinstance(reader, PathReader) and not reader.gives_boxes()
        data = files.builder.index_of(files)
        self._data = paths_only(data) if self._can_give_paths else data

    @cached_property
    @_reaching
    def first(self) -> tuple[Origin, opening.Format] | None:
        with contextlib.suppress(SampleError):
            return first_usable(lambda index: located_at(self._data.sample(index), 0), len(self._data.listing.names))
        return None

    @property
    def format(self) -> opening.Format:
        """The format of the first file that can be read."""
        return self.first[1] if self.first else opening.PICTURE

    def __iter__(self) -> Iterator[tuple[Origin, opening.Format]]:
        """The first file, and then a few from all over the data set."""
        yield from filter(None, [self.first])
        for index in spread(len(self._data.listing.names)):
            with contextlib.suppress(SampleError):
                yield located_at(self._data.sample(index), 0)

    @_reaching
    def small_npy_shape(self) -> tuple[int, ...] | None:
        """The first file's shape, if all probed files are ``.npy`` and that one is best read whole, or else None."""
        if not self.first or any(kind != opening.NPY for _, kind in self):
            return None
        origin = self.first[0]
        is_small = origin.size <= _MOST_WHOLE_BYTES and origin.path.lower().endswith(".npy")
        return opening.NPY.open(origin, "").shape if is_small or origin.data is not None else None

    @_reaching
    def are_photos(self, one_page: bool) -> bool:
        """Whether to decode as 8-bit photos: if any probed file is such a photo, or if none can be read."""
        is_any_deep = False
        for origin, kind in self:
            with contextlib.suppress(SampleError):
                if is_photo(origin, kind, one_page):
                    return True
                is_any_deep = True
        return not is_any_deep

    @_reaching
    def first_bits(self) -> int:
        """The bit depth of the first image file that can be read."""
        for origin, _ in self:
            with contextlib.suppress(SampleError):
                return header.bits if (header := image_file(origin).header) else 8
        return 8

    @_reaching
    def are_tiffs_of_one_band(self) -> bool:
        """Whether all probed files are TIFFs of one band. They may have several pages."""
        axes = []
        for origin, kind in self:
            with contextlib.suppress(SampleError):
                axes.append(kind.open(origin, "").axes if kind == opening.TIFF else "S")
        return bool(axes) and not any(each.endswith("S") for each in axes)

    @_reaching
    def decoder(self, **arguments: Any) -> NodeHandle:
        """Adds an ``ArrayDecoder``. If the reader can, it then gives only paths, and the decoder opens the files."""
        builder = self.files.builder
        given = {name: each for name, each in arguments.items() if each is not None}
        given["casts"] = "rounding" if "dtype" in given else "never"
        settled = ArrayDecoder(**given, jpeg_xmp=True).settled(self._data)
        if self._can_give_paths:
            builder.amend_reader(settled.name, self.files, {"gives_paths": True})
        return builder.add(ArrayDecoder, self.files, **{name: getattr(settled, name) for name in settled.arguments()})
