"""Decoders: from an image file to the pixels of a window of it."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.device import Array, device_of
from arraykit.memory import outputs
from arraykit.ops import checks
from arraykit.ops.declaration import Content, Spec, argument, declare
from arraykit.ops.images import SIDE
from arraykit.ops.samples import Buffer, Placement, Windows
from arraykit.ops.windows import AREAS, ATTEMPTS, RATIOS, random_windows
from arraykit.pipeline import image_files, jpeg_regions
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.image_files import ImageFile
from arraykit.pipeline.jpeg_regions import Region, RegionDecoder
from arraykit.pipeline.randomness import Keys
from arraykit.pipeline.sources import Loader, Source
from arraykit.types import ColorFormat, Layout

Window = tuple[int, int, int, int]
"""Top, left, height and width."""

TYPICAL_SIDE = 1000
"""Stands for a size that only the files know. It is what rocAL writes."""

# For each EXIF orientation: whether the stored rows and columns are reversed, and whether they then swap.
TURNS = {
    1: (False, False, False), 2: (False, True, False), 3: (True, True, False), 4: (True, False, False),
    5: (False, False, True), 6: (True, False, True), 7: (True, True, True), 8: (False, True, True),
}  # fmt: skip


class Decoder(Source):
    """Its input is a reader of files."""


@declare("decoders.image")
class ImageDecoder(Decoder):
    output_type: ColorFormat = argument(checks.choice(ColorFormat), ColorFormat.RGB)
    adjust_orientation: bool = argument(checks.FLAG, True)
    device: str = argument(checks.one_of("cpu", "gpu"), "cpu")
    max_decoded_height: int = argument(SIDE, 0)
    max_decoded_width: int = argument(SIDE, 0)

    def most_sides(self) -> tuple[int, int]:
        return self.max_decoded_height, self.max_decoded_width

    def spec(self, fed: Spec | None) -> Spec:
        """As loaded. The planner adds the passes that shrink it and that separate planes."""
        sides = self.max_decoded_height or TYPICAL_SIDE, self.max_decoded_width or TYPICAL_SIDE
        return Spec(
            np.dtype(np.uint8), Layout.NHWC, (*sides, 1 if self.output_type == ColorFormat.GRAY else 3), Content.IMAGE
        )

    def loads_on_gpu(self) -> bool:
        return self.device == "gpu"

    def windows(self, sizes: np.ndarray, keys: Keys, node_id: int) -> np.ndarray:
        """A window of each upright image, given their heights and widths."""
        return np.concatenate([np.zeros_like(sizes), sizes], axis=1)

    def loader(self, node_id: int, *, whole: bool, stream: Any) -> Loader:
        is_grey, is_bgr = self.output_type == ColorFormat.GRAY, self.output_type == ColorFormat.BGR
        stream = stream if self.loads_on_gpu() else None
        regions = [] if is_grey else jpeg_regions.decoders_for(is_bgr, stream)
        return functools.partial(_Decoding, self, node_id, regions, whole, stream is not None)


@declare("decoders.image_random_crop")
class RandomCropDecoder(ImageDecoder):
    random_area: tuple[float, float] = argument(AREAS, (0.08, 1.0))
    random_aspect_ratio: tuple[float, float] = argument(RATIOS, (0.8, 1.25))
    num_attempts: int = argument(ATTEMPTS, 10)

    def is_random(self) -> bool:
        return True

    def windows(self, sizes: np.ndarray, keys: Keys, node_id: int) -> np.ndarray:
        draws = keys.uniform(node_id, 2 + 2 * self.num_attempts)
        return random_windows(sizes, draws, self.random_area, self.random_aspect_ratio)


def _stored_window(file: ImageFile, turn: int, window: Window) -> Window:
    top, left, height, width = window
    rows_reversed, columns_reversed, swapped = TURNS[turn]
    if swapped:
        top, left, height, width = left, top, width, height
    return (
        file.height - top - height if rows_reversed else top,
        file.width - left - width if columns_reversed else left,
        height,
        width,
    )


def upright(pixels: Array, turn: int) -> Array:
    rows_reversed, columns_reversed, swapped = TURNS[turn]
    pixels = pixels[:: -1 if rows_reversed else 1, :: -1 if columns_reversed else 1]
    return pixels.swapaxes(0, 1) if swapped else pixels


class _Decoding:
    def __init__(
        self, decoder: ImageDecoder, node_id: int, regions: Sequence[RegionDecoder], whole: bool, on_gpu: bool,
        files: Sequence[ImageFile], keys: Keys,
    ) -> None:  # fmt: skip
        self._color, self._regions, self._whole, self._files = decoder.output_type, regions, whole, files
        self.on_gpu = on_gpu
        self.encoded_bytes: Sequence[int] = [len(file.data) for file in files]
        self._turns = [file.turns[decoder.adjust_orientation] for file in files]
        sizes = [file.sides(turn) for file, turn in zip(files, self._turns, strict=True)]
        self.sizes: np.ndarray | None = np.array(sizes, np.int64)
        self._windows = decoder.windows(self.sizes, keys, node_id)
        self.shapes = np.full((len(files), 3), decoder.spec(None).shape[2])
        self.shapes[:, :2] = self._windows[:, 2:]

    def narrow(self, windows: Windows) -> Windows:
        self._windows[:, :2] += windows.corners[:, :2]
        self.shapes[:, :2] = self._windows[:, 2:] = windows.shapes[:, :2]
        return Windows.unflipped(windows.corners * [1, 1, 0], self.shapes)

    def load(self, placement: Placement, buffer: Buffer, start: int, stop: int) -> dict[int, SampleError]:
        left = dict(zip(range(start, stop), placement.samples(buffer, start, stop), strict=True))
        windows = dict(enumerate(self._windows[start:stop].tolist(), start))
        for decoder in self._regions:
            slots = [
                slot for slot in left if decoder.accepts(self._files[slot], self._stored_width(slot, windows[slot]))
            ]
            regions = [self._region(slot, windows[slot], left[slot]) for slot in slots]
            for slot, region, worked in zip(slots, regions, decoder.decode(regions) if slots else (), strict=True):
                if worked and region[3] is not (out := left.pop(slot)):
                    file, y, x, pixels = region
                    top, first, height, width = _stored_window(file, self._turns[slot], windows[slot])
                    out[...] = upright(pixels[top - y :, first - x :][:height, :width], self._turns[slot])
        errors = {}
        for slot, out in left.items():
            try:
                self._load_with_pillow(self._files[slot], self._turns[slot], windows[slot], out)
            except SampleError as error:
                errors[slot] = error
        return errors

    def _stored_width(self, slot: int, window: Window) -> int:
        return window[2] if self._turns[slot] > 4 else window[3]

    def _region(self, slot: int, window: Window, out: Array) -> Region:
        """Straight into ``out``, unless the pixels must be turned or cropped afterwards."""
        file, turn = self._files[slot], self._turns[slot]
        if turn == 1 and not self._whole:
            return file, window[0], window[1], out
        top, left, *sides = (0, 0, file.height, file.width) if self._whole else _stored_window(file, turn, window)
        return file, top, left, outputs.empty((*sides, 3), np.uint8, device_of(out))

    def _load_with_pillow(self, file: ImageFile, turn: int, window: Window, out: Array) -> None:
        mode = "L" if self._color == ColorFormat.GRAY else "RGB"
        pixels = image_files.decode(file, _stored_window(file, turn, window), mode)
        pixels = upright(pixels[..., ::-1] if self._color == ColorFormat.BGR else pixels, turn)
        out[...] = pixels if isinstance(out, np.ndarray) else outputs.upload(np.ascontiguousarray(pixels))
