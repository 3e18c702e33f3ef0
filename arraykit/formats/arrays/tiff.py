"""A series of a TIFF file as an array, with tifffile's shape. Only the strips or tiles of a window are decoded."""

import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np

from arraykit.formats import orientation
from arraykit.formats.arrays.base import ArrayFile, Origin, chosen_member, reading, require_sane_chunk
from arraykit.formats.arrays.plain import read_plain
from arraykit.formats.libraries import library
from arraykit.formats.npy_files import NpyFile
from arraykit.formats.samples import Refusal
from arraykit.formats.tiff import THUMBNAIL_OR_MASK

_UNREADABLE = "it cannot be read as TIFF"
_CUT_OFF = "it is cut off before the end of its pixels"
_GREY, _RGB, _YCBCR, _JPEG = 1, 2, 6, 7
_MOST_GUESSED_BANDS = 32
_MOST_PLANES = 1 << 24


def _require_last_page(file: Any) -> None:
    """Refuses a file whose chain of pages breaks off. tifffile only logs that, and gives the pages before."""
    if not len(file.pages):
        raise Refusal("it has no page, so it is cut off or was never finished")
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise Refusal(f"it is cut off or damaged after its page {len(file.pages) - 1}")


def _require_sane_planes(file: Any) -> None:
    """Refuses an OME description that claims a vast number of planes, as tifffile would list them all."""
    for pixels in re.findall(r"<(?:\w+:)?Pixels\b[^>]*", file.ome_metadata or ""):
        if (count := math.prod(map(int, re.findall(r"\bSize[ZTC]=[\"'](\d+)", pixels)))) > _MOST_PLANES:
            raise Refusal(f"its OME description is damaged: it claims {count:,} planes, and has {len(file.pages):,}")


def _all_series(stream: IO[bytes], **flags: bool) -> dict[str, Any]:
    """Returns the series by name if each has its own, or else by number. Other files of an OME set are ignored."""
    stream.seek(0)
    file = library("tifffile").TiffFile(stream, name="file.tif", _multifile=False, is_mmstack=False, **flags)
    _require_last_page(file)
    _require_sane_planes(file)
    found = [each for each in file.series if not each.keyframe.subfiletype & THUMBNAIL_OR_MASK] or file.series
    first = found[0]
    names = [each.name for each in found]
    if first.kind == "shaped" and len(found) > 1 and not any(names):
        pages = {(each.shape, each.dtype, each.size == each.keyframe.size) for each in found}
        if pages == {(first.shape, first.dtype, True)}:  # a stack that was written a page at a time
            return _all_series(stream, is_shaped=False)
    stated = file.imagej_metadata.get("images", 1) if file.is_imagej and first.kind in ("generic", "uniform") else 1
    if stated > len(file.pages):
        raise Refusal(f"it is cut off: it should have {stated:,} images, and has {len(file.pages):,}")
    has_names = all(names) and len(set(names)) == len(names)
    return dict(zip(names if has_names else map(str, range(len(found))), found, strict=True))


def tiff_members(origin: Origin) -> list[str]:
    with reading(origin.path, _UNREADABLE), origin.stream() as stream:
        names = list(_all_series(stream))
    return names if len(names) > 1 else []


def _require_codecs(page: Any) -> None:
    tables = library("tifffile").TIFF
    if page.dtype is None:
        raise Refusal(f"its samples of {page.bitspersample} bits are of a kind that is not supported; convert it")
    if page.compression not in tables.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise Refusal(
            f"there is no codec for its compression, {name}; pip install -U imagecodecs, or save it with zlib"
        )


def _page_axes(shape: Sequence[int], page: Sequence[int]) -> list[int | None] | None:
    """For each of a page's five axes, the axis of ``shape`` that it is; None if the series reshapes its pages."""
    own = [axis for axis, side in enumerate(shape) if side != 1]
    places: list[int | None] = []
    for side in reversed(page):
        if side != 1 and not (own and shape[own[-1]] == side):
            return None
        places.insert(0, None if side == 1 else own.pop())
    return places


class TiffArray(ArrayFile):
    """One series. A page has tifffile's five axes: separate bands, depth, height, width and interleaved bands."""

    def __init__(self, origin: Origin, series: Any) -> None:
        self._page = page = series.keyframe
        _require_codecs(page)
        shape, self.axes = series.shape, series.axes
        count = series.size // max(page.size, 1)
        if _page_axes(shape, page.shaped) is None:
            shape, self.axes = (count, *page.shape), f"Q{page.axes}"
        self._places = _page_axes(shape, page.shaped) or []
        self._segment = (1, page.tiledepth, *page.chunks[page.tiledepth > 1 :][:2], page.shaped[4])
        self._stored = page.dtype.newbyteorder(series.parent.byteorder)
        self._offset = series.dataoffset
        chunks = None
        if self._offset is None:
            chunks = [1] * len(shape)
            for axis, side in zip(self._places, self._segment, strict=True):
                if axis is not None:
                    chunks[axis] = min(side, shape[axis])
            self._note_pages(series, count, origin.size)
        elif self._offset + series.nbytes > origin.size:
            raise Refusal(_CUT_OFF)
        super().__init__(origin, shape, page.dtype, chunks)
        if self.axes == "QYX" and 1 < shape[2] <= min(_MOST_GUESSED_BANDS, shape[0] // 2, shape[1] // 2):
            self.axes = "YXS"  # tifffile.imwrite makes a page of each row of an image that has over four bands
        self.is_upright = orientation.valid(page.tags.valueof(orientation.TAG) or 1) == 1
        self.holds_levels = page.photometric in (_GREY, _RGB) or (page.photometric, page.compression) == (_YCBCR, _JPEG)
        """Whether the values are brightness, and not a palette's indices, inks or darkness."""

    def _note_pages(self, series: Any, count: int, size: int) -> None:
        """Keeps where each page's segments are, so that the file can be closed."""
        page = self._page
        pages = [each for each in series if each is not None]
        if len(pages) != count:
            raise Refusal(f"it is cut off: some of the {count:,} pages that it describes are missing")
        self._grid = [-(-side // part) for side, part in zip(page.shaped, self._segment, strict=True)]
        segments = math.prod(self._grid)
        self._are_plain = page.is_final and all(_adjoin(each, page.nbytes) for each in pages)
        if self._are_plain:
            self._starts = np.array([each.dataoffsets[:1] for each in pages], np.uint64)
            self._sizes = np.full_like(self._starts, page.nbytes)
        elif any(min(len(each.dataoffsets), len(each.databytecounts)) < segments for each in pages):
            raise Refusal(f"it is cut off or damaged: a page of shape {page.shape} needs {segments:,} strips or tiles")
        else:
            require_sane_chunk(self._segment[1:], page.dtype)
            self._starts = np.array([each.dataoffsets[:segments] for each in pages], np.uint64)
            self._sizes = np.array([each.databytecounts[:segments] for each in pages], np.uint64)
            self._tables = [each.jpegtables for each in pages]
            self._decode = page.decode
        if max(self._starts.max(), self._sizes.max(), (self._starts + self._sizes).max()) > size:
            raise Refusal(_CUT_OFF)

    def fill(self, corner: tuple[int, ...], out: np.ndarray) -> None:
        if self._offset is not None:
            plain = NpyFile(self.path, self.shape, self._stored, False, self._offset)
            read_plain(plain, corner, out, self.origin.data)
            return
        first = tuple(0 if axis is None else corner[axis] for axis in self._places)
        targets = out.reshape(-1, *(1 if axis is None else out.shape[axis] for axis in self._places))
        pages = zip(self._page_numbers(corner, out.shape), targets, strict=True)
        if self._are_plain:
            for number, target in pages:
                plain = NpyFile(self.path, self._page.shaped, self._stored, False, self._starts.item(number))
                read_plain(plain, first, target, self.origin.data)
            return
        with self.origin.stream() as stream:
            for number, target in pages:
                self._fill_page(stream, number, first, target)

    def _page_numbers(self, corner: Sequence[int], shape: Sequence[int]) -> list[int]:
        numbers = np.zeros(1, np.int64)
        for axis, side in enumerate(self.shape):
            if axis not in self._places:
                numbers = np.add.outer(numbers * side, corner[axis] + np.arange(shape[axis])).ravel()
        return list(numbers.tolist())

    def _segments(self, corner: Sequence[int], shape: Sequence[int]) -> Iterator[tuple[int, Any, Any]]:
        """Yields each strip or tile that a window overlaps: its number, the overlap, and that part's place in the
        window.
        """
        axes = []
        for axis, (start, side, part) in enumerate(zip(corner, shape, self._segment, strict=True)):
            step = math.prod(self._grid[axis + 1 :])
            meetings = []
            for at in range(start - start % part, start + side, part):
                low, high = max(at, start), min(at + part, start + side)
                meetings.append((at // part * step, slice(low - at, high - at), slice(low - start, high - start)))
            axes.append(meetings)
        for meetings_of_axes in itertools.product(*axes):
            numbers, sources, targets = zip(*meetings_of_axes, strict=True)
            yield sum(numbers), sources, targets

    def _fill_page(self, stream: IO[bytes], page: int, corner: Sequence[int], out: np.ndarray) -> None:
        for number, source, target in self._segments(corner, out.shape):
            start, size = self._starts.item(page, number), self._sizes.item(page, number)
            if not (start and size):  # left out, as GDAL does with empty tiles
                out[target] = self._page.nodata
                continue
            stream.seek(start)
            data = stream.read(size)
            tables = self._tables[page]
            out[target] = self._decode(data, number, jpegtables=tables, jpegheader=self._page.jpegheader)[0][None][
                source
            ]


def _adjoin(page: Any, nbytes: int) -> bool:
    """Whether the page's strips follow one another, and hold that many bytes."""
    starts, sizes = page.dataoffsets, page.databytecounts
    ends = (start + size for start, size in zip(starts, sizes[:-1], strict=False))
    return bool(starts) and starts[0] > 0 and sum(sizes) >= nbytes and tuple(ends) == tuple(starts[1:])


def _open(origin: Origin, key: str) -> TiffArray:
    with reading(origin.path, _UNREADABLE), origin.stream() as stream:
        found = _all_series(stream)
        if key not in found and key.isdecimal() and int(key) < len(found):
            key = list(found)[int(key)]
        return TiffArray(origin, found[chosen_member(origin.path, key, list(found))])


# Parsing a long stack takes longer than decoding a window of it. An origin has its file's version.
_open_again = functools.lru_cache(64)(_open)


def open_tiff(origin: Origin, key: str) -> TiffArray:
    return _open_again(origin, key) if origin.data is None else _open(origin, key)
