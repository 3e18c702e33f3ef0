"""Small videos, and the oracle: a plain sequential decode."""

import functools
from fractions import Fraction

import numpy as np
import pytest

from tests.pipelines import photo

av = pytest.importorskip("av")

X265 = "log-level=none:pools=none:frame-threads=1:keyint=12:bframes=3:scenecut=0:"
X264 = "keyint=12:min-keyint=12:scenecut=0:bframes=3:b-adapt=0:"


@functools.cache
def scene(count, width=64, height=48):
    """Frames that all differ: a pan over a photo."""
    whole = np.asarray(photo(width + count, height + count // 2))
    return np.stack([whole[at // 2 : at // 2 + height, at : at + width] for at in range(count)])


def write(
    path, count=40, codec="libx264", options=None, *, pix_fmt="yuv420p", size=(64, 48), times=None, muxer=None,
    prepare=None, colours=None,
):  # fmt: skip
    """``times`` are in milliseconds. ``prepare(container, stream)`` may add to the file before the frames."""
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"x264-params": X264} if options is None and codec == "libx264" else options
    with av.open(str(path), "w", options=muxer or {}) as container:
        stream = container.add_stream(codec, 25, options=options or {})
        stream.width, stream.height, stream.pix_fmt = *size, pix_fmt
        stream.codec_context.thread_count = 1
        if times is not None:
            stream.codec_context.time_base = Fraction(1, 1000)
        if colours:
            stream.codec_context.colorspace, stream.codec_context.color_range = colours
        if prepare:
            prepare(container, stream)
        for at, pixels in enumerate(scene(count, *size)):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            if colours:
                matrix = {1: "itu709", 6: "itu601"}[colours[0]]
                frame = frame.reformat(format=pix_fmt, dst_colorspace=matrix, dst_color_range=colours[1])
            frame.pts, frame.time_base = (at, Fraction(1, 25)) if times is None else (int(times[at]), Fraction(1, 1000))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def remux(sources, path, *, shift=0, drop=0, in_order=False, all_keys=False):
    """Joins the packets of some files, ``shift`` frames earlier and without the first ``drop``.

    ``in_order`` gives them timestamps that hide any reordering, and ``all_keys`` flags each as a key.
    """
    with av.open(str(path), "w") as container:
        stream, offset = None, -shift
        for source in sources:
            with av.open(str(source)) as given:
                own = given.streams.video[0]
                stream = stream or container.add_stream_from_template(own)
                packets = [packet for packet in given.demux(own) if packet.size]
                for at, packet in enumerate(packets[drop:]):
                    if in_order:
                        packet.pts = packet.dts = round(at / 25 / packet.time_base)
                    ticks = round(offset / 25 / packet.time_base)
                    packet.pts, packet.stream = packet.pts + ticks, stream
                    packet.dts = None if packet.dts is None else packet.dts + ticks
                    packet.is_keyframe |= all_keys
                    container.mux(packet)
                offset += len(packets)
    return path


def decoded(path, pixel_format="rgb24"):
    """All frames, at the size of the first."""
    with av.open(str(path)) as container:
        stream = next(each for each in container.streams.video if not each.disposition & 1024)
        frames = list(container.decode(stream))
    sides = {"width": frames[0].width, "height": frames[0].height}
    return np.stack([frame.to_ndarray(format=pixel_format, **sides) for frame in frames])
