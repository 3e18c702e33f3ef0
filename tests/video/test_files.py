"""Any frames of a video file are those of a plain sequential decode."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from arraykit.errors import SampleError
from arraykit.formats.video import index, video_file
from arraykit.formats.video.video_file import VideoFile
from arraykit.types import ColorFormat
from tests.video.files import X264, X265, av, decoded, remux, scene, write

UNEVEN = np.cumsum(np.random.default_rng(0).integers(5, 200, 40))
OPEN = {"x264-params": X264 + "open-gop=1"}
VPX = {"g": "12", "deadline": "good", "cpu-used": "5", "auto-alt-ref": "1", "lag-in-frames": "8"}


def add_audio(container, stream):
    audio = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 12000), np.float32), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    container.mux(audio.encode(frame) + audio.encode())


def add_cover(container, stream):
    cover = container.add_stream("mjpeg", 25)
    cover.width, cover.height, cover.pix_fmt, cover.disposition = 16, 16, "yuvj420p", av.stream.Disposition.attached_pic
    container.mux(cover.encode(av.VideoFrame(16, 16, "yuvj420p")) + cover.encode())


def widen_pixels(container, stream):
    stream.codec_context.sample_aspect_ratio = 2


def two_sizes(path):
    options = {"x264-params": X264 + "repeat-headers=1"}
    parts = [write(path.with_name(f"{side}.mp4"), 20, options=options, size=(side, 48)) for side in (64, 96)]
    return remux(parts, path)


def paletted(path):
    """Its palette comes beside a packet, so only the container can give its packets."""
    colours = np.random.default_rng(0).integers(0, 256, (256, 4), np.uint8)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("rawvideo", 25, width=64, height=48, pix_fmt="pal8")
        for pixels in scene(24):
            container.mux(stream.encode(av.VideoFrame.from_ndarray((pixels[..., 0].copy(), colours), "pal8")))
    return path


KINDS = {
    "b-frames.mp4": write,
    "b-frames.mkv": write,
    "b-frames.avi": write,
    "open.mp4": lambda path: write(path, options=OPEN),
    "open.mkv": lambda path: write(path, options=OPEN),
    "refresh.mp4": lambda path: write(path, options={"x264-params": "keyint=10:intra-refresh=1:bframes=0:ref=1"}),
    "interlaced.mp4": lambda path: write(path, options={"x264-params": X264 + "interlaced=1"}),
    "variable.mp4": lambda path: write(path, times=UNEVEN),
    "late.mkv": lambda path: write(path, times=UNEVEN + 90_000),
    "edited.mp4": lambda path: remux([write(path.with_name("whole.mp4"), options=OPEN)], path, shift=15),
    "cut-in-a-group.mkv": lambda path: remux([write(path.with_name("whole.mp4"))], path, drop=5),
    "cut-at-an-open-key.mkv": lambda path: remux([write(path.with_name("whole.mp4"), options=OPEN)], path, drop=9),
    "fragments.mp4": lambda path: write(path, muxer={"movflags": "frag_keyframe+empty_moov"}),
    "live.webm": lambda path: write(path, codec="libvpx", options=VPX, muxer={"live": "1"}),
    "vp9.webm": lambda path: write(path, codec="libvpx-vp9", options=VPX, size=(51, 37)),
    "av1.mkv": lambda path: write(
        path, codec="libsvtav1", options={"g": "16", "preset": "12", "svtav1-params": "lp=1"}, size=(64, 64)
    ),
    "hevc.mp4": lambda path: write(path, codec="libx265", options={"x265-params": X265}),
    "layers.mp4": lambda path: write(path, codec="libx265", options={"x265-params": X265 + "temporal-layers=3"}),
    "ten-bits.mkv": lambda path: write(path, pix_fmt="yuv420p10le"),
    "odd.mp4": lambda path: write(path, pix_fmt="yuv444p", size=(51, 37)),
    "mpeg4.avi": lambda path: write(path, codec="mpeg4", options={"g": "12"}),
    "mpeg4-b.avi": lambda path: write(path, codec="mpeg4", options={"g": "12", "bf": "2"}),
    "packed-xvid.avi": lambda path: Path(__file__).parents[1] / "fixtures" / path.name,
    "false-keys.mkv": lambda path: remux([write(path.with_name("whole.mp4"), codec="libvpx-vp9")], path, all_keys=True),
    "mpeg4-b.mp4": lambda path: write(path, codec="mpeg4", options={"g": "12", "bf": "2"}),
    "mpeg2.mkv": lambda path: write(path, codec="mpeg2video", options={"g": "12", "bf": "2"}),
    "mjpeg.avi": lambda path: write(path, codec="mjpeg", pix_fmt="yuvj420p"),
    "divx3.avi": lambda path: write(path, codec="msmpeg4", options={"g": "12"}),
    "palette.avi": paletted,
    "copied-from-avi.mp4": lambda path: remux([write(path.with_name("whole.avi"))], path, in_order=True),
    "raw.avi": lambda path: write(path, codec="rawvideo", pix_fmt="bgr24"),
    "ffv1.mkv": lambda path: write(path, codec="ffv1"),
    "prores.mov": lambda path: write(path, codec="prores", pix_fmt="yuv422p10le"),
    "sound.mp4": lambda path: write(path, prepare=add_audio),
    "cover.mp4": lambda path: write(path, prepare=add_cover),
    "wide-pixels.mp4": lambda path: write(path, prepare=widen_pixels),
    "two-sizes.mkv": two_sizes,
}
NEED_THE_START = {"refresh.mp4", "palette.avi", "false-keys.mkv"}
NEED_THE_CONTAINER = {"palette.avi"}


def frames_of(video, frames=None, corner=(0, 0), sides=None, dtype=np.uint8):
    frames = np.arange(video.length) if frames is None else np.asarray(frames)
    out = np.empty((len(frames), *(sides or video.sides), 3), dtype)
    video.read(frames, corner, ColorFormat.RGB, out)
    return out


@pytest.fixture
def packets_decoded(monkeypatch):
    """The numbers of the packets that have gone to a decoder."""
    numbers, frames = [], video_file._frames

    def counting(context, packets, wanted):
        return frames(context, (numbers.append(each[0]) or each for each in packets), wanted)

    monkeypatch.setattr(video_file, "_frames", counting)
    return numbers


@pytest.mark.parametrize("kind", KINDS)
def test_frames_are_those_of_a_sequential_decode(tmp_path, packets_decoded, kind):
    expected, video = decoded(path := KINDS[kind](tmp_path / kind)), VideoFile(str(path))
    assert len(expected) > 20 and (video.index.codec is None) == (kind in NEED_THE_CONTAINER)
    np.testing.assert_array_equal(frames_of(video), expected)
    rng = np.random.default_rng(1)
    for frames in [*np.arange(len(expected))[:, None], *rng.integers(0, len(expected), (10, 4))]:
        packets_decoded.clear()
        np.testing.assert_array_equal(frames_of(video, frames, (3, 5), (20, 30)), expected[frames, 3:23, 5:35])
        if kind not in NEED_THE_START:
            assert len(packets_decoded) == len(set(packets_decoded)) and (len(frames) > 1 or len(packets_decoded) < 22)
    np.testing.assert_array_equal(frames_of(VideoFile("bytes", path.read_bytes()), [17]), expected[[17]])


@pytest.mark.parametrize("colours", [(1, 1), (1, 2), (6, 1), (6, 2)], ids=["709", "709 full", "601", "601 full"])
@pytest.mark.parametrize(("name", "codec", "options"), [("a.mp4", "libx264", {"qp": "0"}), ("a.mkv", "ffv1", {})])
def test_colours_are_the_ones_that_were_encoded(tmp_path, name, codec, options, colours):
    path = write(tmp_path / name, 3, codec, options, pix_fmt="yuv444p", colours=colours)
    assert abs(frames_of(VideoFile(str(path))).astype(int) - scene(3)).max() <= 3


def test_ten_bits_are_kept_in_sixteen(tmp_path):
    video = VideoFile(str(path := KINDS["ten-bits.mkv"](tmp_path / "a.mkv")))
    assert video.bits == 10
    np.testing.assert_array_equal(frames_of(video, dtype=np.uint16), decoded(path, "rgb48le"))


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_stand_as_ffmpeg_shows_them(tmp_path, degrees, mirrored):
    """FFmpeg's display rotation is counterclockwise, and comes before the mirror."""
    path = write(tmp_path / "a.mp4", 4, prepare=lambda _, stream: stream.set_display_rotation(degrees, hflip=mirrored))
    expected = np.rot90(decoded(path), degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(frames_of(VideoFile(str(path))), expected)
    np.testing.assert_array_equal(frames_of(VideoFile(str(path)), [2], (7, 2), (9, 30)), expected[[2], 7:16, 2:32])


def test_seconds_are_the_frames_own(tmp_path):
    video = VideoFile(str(KINDS["late.mkv"](tmp_path / "a.mkv")))
    np.testing.assert_allclose(video.index.seconds(), (UNEVEN - UNEVEN[0]) / 1000)


@pytest.mark.parametrize(
    ("name", "muxer"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"movflags": "faststart"}),
        ("a.mkv", {}),
        ("a.avi", {}),
        ("a.mp4", {"movflags": "frag_keyframe"}),
    ],
)
def test_a_cut_off_file_is_an_error(tmp_path, name, muxer):
    data = write(tmp_path / name, muxer=muxer).read_bytes()
    for share in (0, 0.002, 0.3, 0.62, 0.9):
        (path := tmp_path / f"{share}-{name}").write_bytes(data[: int(len(data) * share)])
        with pytest.raises(SampleError, match=rf"{share}-{name}: it (is cut off|is empty|cannot be decoded|is not an)"):
            VideoFile(str(path))


def test_damage_within_a_frame_is_not_hidden(tmp_path):
    data = bytearray((path := write(tmp_path / "a.mp4")).read_bytes())
    offset, size, *_ = VideoFile(str(path)).index.packets[12].tolist()
    data[offset + size // 2 : offset + size] = bytes(size - size // 2)
    video = VideoFile("damaged.mp4", bytes(data))
    np.testing.assert_array_equal(frames_of(video, [3, 30]), decoded(path)[[3, 30]])
    with pytest.raises(SampleError, match=r"damaged.mp4: it (is damaged|cannot be decoded)"):
        frames_of(video, [16])


@pytest.mark.parametrize("kind", ["b-frames.mp4", "b-frames.mkv", "mpeg4-b.avi"])
def test_any_damage_gives_frames_or_a_sample_error(tmp_path, kind):
    data, rng, errors = np.fromfile(KINDS[kind](tmp_path / kind), np.uint8), np.random.default_rng(2), 0
    for _ in range(40):
        damaged = data.copy()
        damaged[rng.integers(0, len(data), 4)] = rng.integers(0, 256, 4)
        try:
            frames_of(video := VideoFile("a", damaged.tobytes()), [video.length // 2], sides=(1, 1))
        except SampleError:
            errors += 1
    assert 0 < errors < 40


def test_nothing_but_the_file_is_opened(tmp_path):
    real = write(tmp_path / "real.mp4")
    playlists = [
        f"ffconcat version 1.0\nfile {real.name}\n",
        f"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\n{real}\n#EXT-X-ENDLIST\n",
    ]
    for text in playlists:
        (path := tmp_path / "list.mp4").write_text(text)
        with pytest.raises(SampleError, match="not an MP4, MOV, MKV, WebM or AVI file"):
            VideoFile(str(path))


def test_what_is_no_video_is_named(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    with av.open(str(tmp_path / "sound.mp4"), "w") as container:
        add_audio(container, None)
    write(tmp_path / "tilted.mp4", 2, prepare=lambda _, stream: stream.set_display_rotation(30))
    problems = {
        "a.png": "not an MP4",
        "sound.mp4": "no video track",
        "gone.mp4": "cannot be read",
        "tilted.mp4": "90 degrees",
    }
    for name, problem in problems.items():
        with pytest.raises(SampleError, match=f"{name}: .*{problem}"):
            VideoFile(str(tmp_path / name))


def test_a_file_that_changes_is_noticed(tmp_path):
    video = VideoFile(str(path := write(tmp_path / "a.mp4")))
    write(path, 30, size=(32, 32))
    with pytest.raises(SampleError, match="it was changed"):
        frames_of(video, [5])
    np.testing.assert_array_equal(frames_of(VideoFile(str(path))), decoded(path))


def test_indexes_are_kept_within_a_bound(tmp_path, monkeypatch):
    scans, paths = [], [str(write(tmp_path / f"{at}.mp4", 4)) for at in range(5)]
    monkeypatch.setattr(video_file, "_kept", kept := video_file._KeptIndexes())
    monkeypatch.setattr(video_file, "MAX_KEPT_BYTES", 7000)
    monkeypatch.setattr(video_file, "scan", lambda path, file: scans.append(path) or index.scan(path, file))
    for path in paths * 2:
        VideoFile(path)
    assert scans == paths + paths[2:] and len(kept._indexes) == 3
