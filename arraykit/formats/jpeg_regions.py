"""Decoding only a region of a JPEG. Each thread has its own state in a decoder, and decodes on that thread."""

import functools
import importlib.util
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.formats import jpeg_index
from arraykit.formats.image_files import ImageFile, Jpeg
from arraykit.formats.libraries import library
from arraykit.formats.orientation import reversals
from arraykit.kernels.cpu.compile import kernel_address
from arraykit.kernels.cpu.jpeg import rows as kernels
from arraykit.kernels.cpu.jpeg.decode import decode_windows
from arraykit.kernels.cpu.jpeg.header import TABLES_BYTES
from arraykit.kernels.cpu.jpeg.record import room_for
from arraykit.tasks import START, STOP, Account, Late, Task, ThreadMemory

Region = tuple[ImageFile, int, int, Array]
"""A file, a top and a left, and the contiguous array of three channels to fill from there."""


def baseline_rows(
    files: np.ndarray, headers: np.ndarray, turns: np.ndarray, windows: np.ndarray, whole: bool
) -> np.ndarray:
    """Returns the table for our own decoding kernel, with all but its targets filled in.

    ``windows`` are in the stored images. The kernel passes over ``files`` whose address is 0. With ``whole``, each
    image is decoded whole and cropped afterwards.
    """
    rows = np.zeros(len(files), kernels.ROW)
    rows["address"] = files["address"]
    rows["size"] = files["size"]
    rows["record_room"] = room_for(headers["height"], headers["width"]) * (files["size"] >= jpeg_index.LEAST_FILE_BYTES)
    regions = rows["region"]
    if whole:
        regions[:, 2], regions[:, 3] = headers["height"], headers["width"]
    else:
        regions[:] = windows
    rows["is_apart"] = whole | (turns != 1)
    if rows["is_apart"].any():
        rows_reversed, columns_reversed, swapped = reversals(turns)
        is_reversed = np.stack([rows_reversed, columns_reversed], axis=1)
        sides = windows[:, 2:]
        strides = np.stack([3 * regions[:, 3], np.full(len(rows), 3)], axis=1)
        rows["first"] = ((windows[:, :2] - regions[:, :2] + is_reversed * (sides - 1)) * strides).sum(axis=1)
        steps = np.where(is_reversed, -strides, strides)
        rows["sides"] = np.where(swapped[:, None], sides[:, ::-1], sides)
        rows["steps"] = np.where(swapped[:, None], steps[:, ::-1], steps)
    return rows


def baseline_task(rows: np.ndarray, left: np.ndarray, target: int | Late, tables: ThreadMemory, bgr: bool) -> Task:
    """Returns a task that decodes ``rows`` with our own kernel, and clears ``left`` for each row that it decodes."""
    own_tables = Late(memory=tables, nbytes=TABLES_BYTES)
    index = jpeg_index.current()
    arguments = kernel_address(decode_windows()), rows, left, START, STOP, target, own_tables, bgr, index.handle
    return Task(kernels.decode_rows(), arguments, Account.DECODE, owner=index)


@functools.cache
def codec_available() -> bool:
    return all(map(importlib.util.find_spec, ("nvidia", "nvidia.nvimgcodec")))


class CodecDecoder(threading.local):
    """nvImageCodec's CPU backend, for progressive JPEGs. Unlike Pillow, it makes only the pixels of a region."""

    def __init__(self, bgr: bool) -> None:
        self._bgr = bgr
        self._decoder: Any = None  # made at first use: it prints a line for each GPU library that it lacks

    def accepts(self, kinds: np.ndarray, widths: np.ndarray) -> np.ndarray:
        """Returns a flag for each file that this decoder takes, given the kinds of JPEG and the regions' widths."""
        # libjpeg-turbo upsamples the colour of a very narrow region otherwise than that of the whole image.
        return (kinds == Jpeg.PROGRESSIVE) & (widths >= 8)

    def decode(self, regions: Sequence[Region]) -> Sequence[int]:
        """Decodes ``regions``, and returns whether each one worked."""
        codec = library("nvidia.nvimgcodec")
        if self._decoder is None:
            self._decoder = codec.Decoder(codec.NVIMGCODEC_DEVICE_CPU_ONLY, 1, [codec.Backend(codec.CPU_ONLY)])
        order = codec.I_BGR if self._bgr else codec.I_RGB
        streams = []
        images = []
        try:
            for file, top, left, out in regions:
                stream, (height, width, _) = codec.CodeStream(file.data), out.shape
                if (height, width) != (file.height, file.width):
                    stream = stream.get_sub_code_stream(region=codec.Region(top, left, top + height, left + width))
                streams.append(stream)
                images.append(codec.as_image(out, sample_format=order))
            parameters = codec.DecodeParams(apply_exif_orientation=False, sample_format=order)
            results = self._decoder.decode(streams, images=images, params=parameters)
        except RuntimeError:  # a header that it cannot parse
            return [False] if len(regions) == 1 else [self.decode([region])[0] for region in regions]
        # An image of another shape than expected goes to a buffer of the library's own.
        return [
            result is not None and result.shape == out.shape for result, (*_, out) in zip(results, regions, strict=True)
        ]
