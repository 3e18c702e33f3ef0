"""Decoders: from an image file to the pixels of a window of it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.columns import BYTES, OBJECTS, Table
from arraykit.device import Array
from arraykit.errors import Failures, SampleError
from arraykit.fields import Field, Kind, Takes
from arraykit.formats import image_columns, image_files, jpeg_regions
from arraykit.formats.conversion import BACKGROUND, LOSSES, Conversion
from arraykit.formats.image_columns import HEADER, PARSED
from arraykit.formats.image_files import ImageFile, Jpeg
from arraykit.formats.jpeg_cuda import GpuDecoding
from arraykit.formats.jpeg_regions import CodecDecoder, Region
from arraykit.formats.orientation import stored_windows, unit_maps, upright
from arraykit.memory import outputs
from arraykit.ops.boxes.crops import BoxAware, WindowOf
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument, declare
from arraykit.ops.core.geometry import IDENTITY, Images, Motion, Move
from arraykit.ops.core.objects import Objects
from arraykit.ops.core.samples import Placement, Room, Windows
from arraykit.ops.passes.images import SIDE
from arraykit.ops.passes.shrinking import Shrink
from arraykit.ops.windows import AREAS, ATTEMPTS, RATIOS, random_windows
from arraykit.sources.contracts import Loading, MakeLoading, Source, load_rows
from arraykit.sources.randomness import Keys
from arraykit.tasks import Account, Task, ThreadMemory
from arraykit.types import ColorFormat, Layout

TYPICAL_SIDE = 1000
"""Stands for a size that only the files know. It is what rocAL writes."""

_ORDERS = {ColorFormat.GRAY: "L", ColorFormat.BGR: "BGR"}
_BANDS = checks.many(checks.integer(0, 65535), [0, 1, 3], "one band for grey, or three for red, green and blue")
_DEEP_RANGE = checks.many(checks.real(), [0, 2]).where(
    "(black, white), two different numbers", lambda ends: len(set(ends)) == len(ends)
)


class Decoder(Source):
    """The base class of the decoders of image files. Its input is a reader of files."""

    decodes = True

    adjust_orientation: bool = argument(checks.FLAG, True)
    jpeg_xmp: bool = argument(checks.FLAG, False)
    """Whether a JPEG with no EXIF orientation takes that of its XMP, as files of the other formats do."""
    page: int = argument(checks.integer(0), 0)
    refuses: tuple[str, ...] = argument(checks.many(checks.one_of(*LOSSES)), ())
    """The ``LOSSES`` that are errors: dropping a file's further pages or bands, or flattening its levels."""

    def gives(self) -> Kind:
        return Kind.IMAGE

    def turning(self) -> int:
        """The index into ``ImageFile.turns`` of the orientation that this decoder applies."""
        return 0 if not self.adjust_orientation else 1 if self.jpeg_xmp else 2

    def motion(self) -> Motion:
        return Motion.AFFINE

    def framing(self, objects: Sequence[Objects]) -> Move:
        turning = self.turning()
        annotated, turns = np.array([(each.file_turns[each.upright], each.file_turns[turning]) for each in objects]).T
        claimed = np.array([each.sides for each in objects])
        stored = np.array([each.file_sides for each in objects])
        sides = np.where(turns[:, None] > 4, stored[:, ::-1], stored)
        if (annotated == turns).all() and (sides == claimed).all():
            return Move(IDENTITY, *sides.T)
        maps = (unit_maps()[turns] @ np.linalg.inv(unit_maps()[annotated]))[:, :2] * sides[:, ::-1, None]
        maps[..., :2] /= claimed[:, None, ::-1]
        return Move(tuple(maps.reshape(-1, 6).T), *sides.T)

    def probe(self, table: Table, field: Field) -> list[Task]:
        return image_columns.probe(table)


class ImagePages:
    """A table's image files, each at the page that a decoder has chosen."""

    def __init__(self, table: Table, decoder: Decoder) -> None:
        self._table = table
        self.headers = table[HEADER]
        self._others: dict[int, ImageFile | SampleError] = {}  # the rows whose page is not the first, or is refused
        if decoder.page:
            self.headers = self.headers.copy()
            rows = list(range(table.count))
        else:
            parsed = table[PARSED]
            rows = [row for row in parsed.nonzero()[0].tolist() if parsed[row].header]
        for row in rows:
            try:
                self._turn_to(row, decoder.page, "pages" in decoder.refuses)
            except SampleError as error:
                self._others[row] = error
        self.turns = self.headers["turns"][:, decoder.turning()]
        self.sides = image_columns.upright_sides(self.headers, self.turns)

    def _turn_to(self, row: int, page: int, refuses_others: bool) -> None:
        first = image_columns.file_at(self._table, row)
        if (other := image_files.at_page(first, page, refuses_others)) is first:
            return
        if OBJECTS in self._table and image_columns.header_of(other) != image_columns.header_of(first):
            raise SampleError(
                first.path, f"its page {page} lies otherwise than its first, so boxes would be out of place"
            )
        self._others[row] = other
        self.headers[row] = image_columns.header_of(other)

    def refused(self) -> list[int]:
        return [row for row, file in self._others.items() if isinstance(file, SampleError)]

    def file_at(self, row: int) -> ImageFile:
        """Raises the ``SampleError`` of a row that is refused."""
        file = self._others.get(row) or image_columns.file_at(self._table, row)
        if isinstance(file, SampleError):
            raise file
        return file


@declare("decoders.image")
class ImageDecoder(Decoder):
    output_type: ColorFormat = argument(checks.choice(ColorFormat), ColorFormat.RGB)
    device: str = argument(checks.one_of("cpu", "gpu", "auto"), "cpu", usual="auto")
    """Unless this is "cpu", a pipeline that runs on a GPU decodes baseline JPEGs there. The pixels are the same."""
    max_decoded_height: int = argument(SIDE, 0)
    max_decoded_width: int = argument(SIDE, 0)
    bands: tuple[int, ...] = argument(_BANDS, ())
    deep_range: tuple[float, ...] = argument(_DEEP_RANGE, ())
    background: tuple[int, ...] = argument(BACKGROUND, ())
    """The red, green and blue that show through a transparent image. If it is empty, alpha is dropped."""
    enlarges: bool = argument(checks.FLAG, False)
    """Whether a small image grows towards the maximum, as under rocAL's ``USER_GIVEN_SIZE``."""

    def most_sides(self) -> tuple[int, int]:
        return self.max_decoded_height, self.max_decoded_width

    def shrink(self) -> Shrink | None:
        shrink = super().shrink()
        return shrink and shrink.replaced(enlarges=self.enlarges)

    def field(self, fed: Field | None) -> Field:
        """The images as they are loaded. The planner adds the passes that shrink them and that separate planes."""
        sides = self.max_decoded_height or TYPICAL_SIDE, self.max_decoded_width or TYPICAL_SIDE
        return Field(
            np.dtype(np.uint8), Layout.NHWC, (*sides, 1 if self.output_type == ColorFormat.GRAY else 3), Kind.IMAGE
        )

    def separates_planes(self) -> bool:
        return self.output_type == ColorFormat.RGB_PLANAR

    def windows(self, sizes: np.ndarray, streams: Callable[[], np.ndarray]) -> np.ndarray:
        """Returns the top, left, height and width to decode of each upright image, given their ``sizes``.

        ``streams()`` gives a hash for each image, from which a subclass draws its window.
        """
        return np.concatenate([np.zeros_like(sizes), sizes], axis=1)

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> MakeLoading:
        order = _ORDERS.get(self.output_type, "RGB")
        by_regions = order != "L" and not self.bands
        codec = jpeg_regions.CodecDecoder(order == "BGR") if by_regions and jpeg_regions.codec_available() else None
        tables = ThreadMemory(zeroed=True)
        on_host = functools.partial(_Decoding, self, node_id, _Means(tables if by_regions else None, codec, whole))
        if stream is None or self.device == "cpu" or self.bands:
            return on_host

        def on_gpu(table: Table, keys: Keys) -> Loading:
            host = on_host(table, keys)
            return GpuDecoding(host, tables, order, whole) if (host.headers["jpeg"] == Jpeg.BASELINE).any() else host

        return on_gpu


@declare("decoders.image_random_crop")
class RandomCropDecoder(ImageDecoder):
    random_area: tuple[float, float] = argument(AREAS, (0.08, 1.0))
    random_aspect_ratio: tuple[float, float] = argument(RATIOS, (0.8, 1.25))
    num_attempts: int = argument(ATTEMPTS, 10)

    def is_random(self) -> bool:
        return True

    def windows(self, sizes: np.ndarray, streams: Callable[[], np.ndarray]) -> np.ndarray:
        return random_windows(sizes, streams(), self.num_attempts, self.random_area, self.random_aspect_ratio)

    def geometry(self, images: Images) -> Sequence[Move]:
        return [Move.crop(self.windows(images.sides, images.streams))]


@declare("decoders.image_slice")
class SliceDecoder(ImageDecoder):
    """Decodes the window that its second input chooses. The engine narrows its loading to that window."""

    def is_random(self) -> bool:
        return True

    def takes(self) -> Takes:
        return Takes(({Kind.BYTES}, {Kind.WINDOW}), "the files of a reader, and the window of fn.random_bbox_crop")

    def chooser(self, inputs: Sequence[Declaration]) -> WindowOf:
        assert isinstance(inputs[1], BoxAware)
        return WindowOf(inputs[1], seen_by=self)

    def geometry(self, images: Images) -> Sequence[Move]:
        assert images.windows is not None
        return [Move.crop(images.windows)]


class _Means(NamedTuple):
    """The decoders that can be used besides Pillow."""

    huffman_tables: ThreadMemory | None
    """The scratch memory of our own kernel for baseline JPEGs, or None if that cannot give what is wanted."""
    codec: CodecDecoder | None
    whole: bool
    """Whether whole images are decoded, and cropped afterwards."""


class _Decoding:
    """A batch's images, decoded on the host."""

    on_gpu = False

    def __init__(self, decoder: ImageDecoder, node_id: int, means: _Means, table: Table, keys: Keys) -> None:
        self._color = decoder.output_type
        self._conversion = Conversion(
            decoder.page, decoder.bands, decoder.deep_range, decoder.refuses, decoder.background
        )
        self._means = means
        self._bytes = table[BYTES]
        self._pages = ImagePages(table, decoder)
        self._windows = decoder.windows(self._pages.sides, functools.partial(keys.streams, node_id))
        self.headers = self._pages.headers
        self.turns = self._pages.turns
        self.encoded_bytes: np.ndarray | None = self._bytes["size"]
        self.sizes: np.ndarray | None = self._pages.sides
        self.shapes = np.full((table.count, 3), 1 if self._color == ColorFormat.GRAY else 3)
        self.shapes[:, :2] = self._windows[:, 2:]

    def narrow(self, windows: Windows) -> Windows:
        self._windows[:, :2] += windows.corners[:, :2]
        self.shapes[:, :2] = self._windows[:, 2:] = windows.shapes[:, :2]
        return Windows.unflipped(windows.corners * [1, 1, 0], self.shapes)

    def stored_windows(self) -> np.ndarray:
        return stored_windows(self._windows, self.headers["height"], self.headers["width"], self.turns)

    def baseline_files(self) -> np.ndarray:
        files = self._bytes.copy()
        files["address"] *= self.headers["jpeg"] == Jpeg.BASELINE
        files["address"][self._pages.refused()] = 0
        return files

    def tasks(self, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        return self.tasks_for(np.ones(len(self.shapes), bool), placement, target, failures)

    def tasks_for(self, rows: np.ndarray, placement: Placement, target: Room, failures: Failures) -> list[Task]:
        """Tries our own kernel, then nvImageCodec, then Pillow. Each takes the rows that the earlier ones have left."""
        headers = self.headers
        means = self._means
        stored = self.stored_windows()
        left = rows.astype(np.uint8)
        tasks = []
        if means.huffman_tables and (rows & (headers["jpeg"] == Jpeg.BASELINE)).any():
            table = jpeg_regions.baseline_rows(self.baseline_files(), headers, self.turns, stored, means.whole)
            table["address"] *= rows
            table["target"] = placement.offsets
            is_bgr = self._color == ColorFormat.BGR
            tasks.append(jpeg_regions.baseline_task(table, left, target.address, means.huffman_tables, is_bgr))
        if means.codec and (wanted := rows & means.codec.accepts(headers["jpeg"], stored[:, 3])).any():
            wanted[self._pages.refused()] = False
            by_codec = functools.partial(self._by_codec, stored, wanted, left, placement, target)
            tasks.append(Task(by_codec, account=Account.DECODE, where=wanted))
        return [*tasks, load_rows(functools.partial(self._by_pillow, stored), placement, target, failures, left)]

    def _by_codec(
        self, stored: np.ndarray, wanted: np.ndarray, left: np.ndarray, placement: Placement, target: Room, start: int,
        stop: int,
    ) -> None:  # fmt: skip
        assert self._means.codec
        outs = dict(enumerate(placement.samples(target.at(start), start, stop), start))
        rows = [row for row in outs if wanted[row]]
        regions = [self._region(row, stored[row].tolist(), outs[row]) for row in rows]
        for row, (_, y, x, pixels), worked in zip(rows, regions, self._means.codec.decode(regions), strict=True):
            left[row] = not worked
            if worked and pixels is not outs[row]:
                top, first, height, width = stored[row].tolist()
                outs[row][...] = upright(pixels[top - y :, first - x :][:height, :width], self.turns[row])

    def _region(self, row: int, window: list[int], out: Array) -> Region:
        """The region for nvImageCodec.

        It is decoded straight into ``out``, unless it must then be rotated or cropped.
        """
        file = self._pages.file_at(row)
        if self.turns[row] == 1 and not self._means.whole:
            return file, window[0], window[1], out
        top, left, *sides = (0, 0, file.height, file.width) if self._means.whole else window
        return file, top, left, outputs.empty((*sides, 3), np.uint8, "cpu")

    def _by_pillow(self, stored: np.ndarray, row: int, out: Array) -> None:
        mode = "L" if self._color == ColorFormat.GRAY else "RGB"
        pixels = image_files.decode(self._pages.file_at(row), tuple(stored[row].tolist()), mode, self._conversion)
        out[...] = upright(pixels[..., ::-1] if self._color == ColorFormat.BGR else pixels, self.turns[row])
