"""Decoding only a region of a JPEG, with nvImageCodec, into host or device memory."""

import functools
import importlib.util
import threading
from collections.abc import Sequence
from typing import Any

from arraykit.device import Array
from arraykit.pipeline.image_files import ImageFile

MIN_WIDTH = 8
"""libjpeg-turbo upsamples the colour of a narrower region otherwise than that of the whole image."""


@functools.cache
def available() -> bool:
    return (
        importlib.util.find_spec("nvidia") is not None
        and importlib.util.find_spec("nvidia.nvimgcodec") is not None
    )


class RegionDecoder(threading.local):
    """Each thread has a decoder of its own, which works on that thread. With a CuPy ``stream``, on its GPU."""

    def __init__(self, bgr: bool, stream: Any = None) -> None:
        from nvidia import nvimgcodec as codec

        self._codec, self._stream = codec, 0 if stream is None else stream.ptr
        if stream is None:
            self._decoder = codec.Decoder(
                codec.NVIMGCODEC_DEVICE_CPU_ONLY, 1, [codec.Backend(codec.CPU_ONLY)]
            )
        else:
            self._decoder = codec.Decoder(stream.device_id, 1, options=":fancy_upsampling=1")
        self._format = codec.I_BGR if bgr else codec.I_RGB
        self._parameters = codec.DecodeParams(apply_exif_orientation=False, sample_format=self._format)

    def decode(self, regions: Sequence[tuple[ImageFile, int, int, Array]]) -> list[bool]:
        """Fills each array from the file's pixels at that top and left, and says for which that worked."""
        codec, streams, images = self._codec, [], []
        try:
            for file, top, left, out in regions:
                stream, (height, width, _) = codec.CodeStream(file.data), out.shape
                if (height, width) != (file.height, file.width):
                    stream = stream.get_sub_code_stream(
                        region=codec.Region(top, left, top + height, left + width)
                    )
                streams.append(stream)
                images.append(codec.as_image(out, self._stream, sample_format=self._format))
            results = self._decoder.decode(
                streams, images=images, params=self._parameters, cuda_stream=self._stream
            )
        except RuntimeError:  # a header that it cannot parse
            return [False] if len(regions) == 1 else [self.decode([region])[0] for region in regions]
        # An image of another shape than expected goes to a buffer of the library's own.
        return [
            result is not None and result.shape == out.shape
            for result, (*_, out) in zip(results, regions, strict=True)
        ]
