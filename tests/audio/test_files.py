"""Decoding sound files as people really have them: whole, in windows, streamed, tagged and damaged."""

import io
import os
import struct
import sys

import numpy as np
import pytest
import soundfile

import arraykit as ak
from arraykit import fn, types
from arraykit.formats import libraries
from arraykit.formats.audio import files
from arraykit.formats.audio.files import open_sound
from tests.audio.sounds import assert_near, decoded, encoded, pipeline, resampled, samples_of, sound, write

KINDS = [
    ("WAV", "PCM_U8"), ("WAV", "PCM_16"), ("WAV", "PCM_24"), ("WAV", "PCM_32"), ("WAV", "FLOAT"), ("WAV", "DOUBLE"),
    ("WAV", "ULAW"), ("WAVEX", "PCM_24"), ("RF64", "PCM_16"), ("AIFF", "PCM_16"), ("W64", "PCM_16"), ("AU", "PCM_16"),
    ("NIST", "PCM_16"), ("FLAC", "PCM_16"), ("FLAC", "PCM_24"), ("OGG", "VORBIS"), ("OGG", "OPUS"),
    ("MP3", "MPEG_LAYER_III"),
]  # fmt: skip
ID3 = b"ID3\4\0\0\0\0\1\0" + b"\xff\xfb\x90\0" * 32  # whose content looks like MP3 frames
ID3_V1 = b"TAG" + b"title".ljust(125, b"\0")


def whole(data, start=0, length=None):
    opened = open_sound("file", data)
    opened.read(start, out := np.empty((opened.frames if length is None else length, opened.channels), np.float32))
    return out


def by_soundfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


@pytest.fixture(scope="module", params=KINDS, ids="-".join)
def file(request):
    return encoded(sound(90_000, 2), 48000, *request.param)


def test_a_file_and_any_window_of_it_have_soundfiles_values(file):
    expected, rng = by_soundfile(file), np.random.default_rng(0)
    tolerance = 1e-6 if file[:4] == b"OggS" or file[0] == 255 else 0
    assert_near(whole(file), expected, tolerance)
    for start in [*rng.integers(0, 89_000, 3).tolist(), 89_700]:
        assert_near(whole(file, start, 300), expected[start : start + 300], tolerance)


@pytest.mark.parametrize("kept", [0.001, 0.5, 0.999])
def test_a_cut_off_file_is_an_error_whichever_window_is_read(file, kept):
    with pytest.raises(ak.SampleError, match=r"^file: it (is cut off|cannot be decoded)"):
        whole(file[: int(len(file) * kept)], 0, 1)


@pytest.mark.parametrize("kind", [("FLAC", "PCM_16"), ("OGG", "VORBIS"), ("OGG", "OPUS")], ids="-".join)
def test_damage_within_a_file_is_an_error(kind):
    data = encoded(sound(150_000), 48000, *kind)
    for at in (len(data) // 6, len(data) // 2):
        with pytest.raises(ak.SampleError):
            whole(data[:at] + bytes(50) + data[at + 50 :], 0, 110_000)


def test_a_late_window_of_a_long_vorbis_file_is_in_its_place():
    expected = by_soundfile(data := encoded(sound(200_001), 16000, "OGG"))
    for start in range(100_000, 200_000, 19_900):
        assert_near(whole(data, start, 100), expected[start : start + 100], 1e-6)


@pytest.mark.parametrize(
    ("outer", "inner"), [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000), (0x80000024, 0x80000000), (0, 0), (36, 0)]
)
def test_a_wav_that_was_written_to_a_pipe_is_whole(outer, inner):
    data = bytearray(encoded(x := sound(500)))
    data[4:8], data[40:44] = struct.pack("<I", outer), struct.pack("<I", inner)
    np.testing.assert_array_equal(whole(bytes(data)), x)


def test_a_flac_that_does_not_state_its_length_is_whole():
    data = bytearray(encoded(x := sound(9000), format="FLAC"))
    data[22:26] = bytes(4)
    np.testing.assert_array_equal(whole(bytes(data)), x)
    np.testing.assert_array_equal(whole(bytes(data), 8000, 10), x[8000:8010])


@pytest.mark.parametrize("format", ["MP3", "FLAC"])
@pytest.mark.parametrize(("before", "after"), [(ID3, b""), (b"", ID3_V1), (ID3, ID3_V1)])
def test_tags_change_nothing(format, before, after):
    data = encoded(sound(9000), format=format)
    assert_near(whole(before + data + after), by_soundfile(data), 1e-6)


def test_an_mp3_may_have_padding_before_its_first_frame():
    data = encoded(sound(9000), format="MP3")
    assert_near(whole(ID3 + bytes(300) + data), by_soundfile(data), 1e-6)


@pytest.mark.parametrize("is_loud_first", [True, False])
def test_an_mp3_whose_length_is_only_estimated_is_read_to_its_end(is_loud_first):
    """Without a Xing header, the estimate follows from the first frame's size. So it is too short, or too long."""
    x = np.pad(sound(20_000), ((0, 60_000) if is_loud_first else (60_000, 0), (0, 0)))
    data = encoded(x, 44100, "MP3")
    bare = data[data.index(b"\xff\xfb", 100) :]
    assert abs(soundfile.info(io.BytesIO(bare)).frames - len(x)) > 10_000
    delay = 1105  # of the encoder and the decoder, which only that header tells
    assert_near(whole(ID3 + bare + ID3_V1)[delay : delay + len(x)], by_soundfile(data), 1e-6)
    with pytest.raises(ak.SampleError, match="cut off"):
        whole(bare[:-20])


def test_joined_files_lose_nothing_in_silence():
    first, second = (encoded(sound(20_000, seed=seed), 44100, "MP3") for seed in range(2))
    assert len(whole(first + ID3 + second)) > 40_000
    with pytest.raises(ak.SampleError, match="several Ogg streams"):
        whole(encoded(sound(900), format="OGG") + encoded(sound(900), format="OGG"))


def test_a_folder_gives_its_sound_files_with_all_their_channels(tmp_path):
    signals = [sound(700), sound(900, 2), sound(0), sound(50, 12), sound(600_000)]
    names = ["a/1.WAV", "a/2.Flac", "b/3.wav", "b/4.wav", "b/5.wav"]
    formats = (name.rpartition(".")[2].upper() for name in names)
    write(tmp_path, {name: encoded(x, 8000, next(formats)) for name, x in zip(names, signals, strict=True)})
    batch = next(iter(pipeline(write(tmp_path, {"a/cover.jpg": b"", "a/1.txt": b""}), size=5)))
    assert (batch.names, batch.labels.tolist()) == (names, [0, 0, 1, 1, 1])
    for ours, mixed, x in zip(samples_of(batch), decoded(tmp_path, size=5, downmix=True), signals, strict=True):
        np.testing.assert_array_equal(ours, x)
        assert_near(mixed, x.mean(axis=1, keepdims=True))


def test_dtypes_and_maximum_sizes(tmp_path):
    write(tmp_path, {"a.wav": encoded(x := sound(900, 3))})
    (short,) = decoded(tmp_path, size=1, dtype=types.INT16, max_decoded_samples=100, max_decoded_channels=2)
    np.testing.assert_array_equal(short, (x[:100, :2] * 2**15).astype(np.int16), strict=True)
    (half,) = decoded(tmp_path, size=1, dtype=types.FLOAT16, max_decoded_samples=9, decode_size_policy=types.MAX_SIZE)
    np.testing.assert_array_equal(half, x.astype(np.float16), strict=True)


@pytest.fixture
def two_rates(tmp_path):
    return write(tmp_path, {"a.wav": encoded(sound(900, 2)), "b.flac": encoded(sound(2000, 2), 44100, "FLAC")})


def test_files_of_different_rates_are_refused_or_resampled(two_rates):
    with pytest.raises(ak.SampleError, match=r"b\.flac: its sample rate is 44100.*sample_rate=16000"):
        decoded(two_rates, size=2)
    by_operator = decoded(two_rates, lambda x: fn.resample(x, resample_rate=16000), size=2)
    for first, second in (decoded(two_rates, size=2, sample_rate=16000), by_operator):
        np.testing.assert_array_equal(first, sound(900, 2))
        assert_near(second, resampled(sound(2000, 2), 44100, 16000), 3e-4)


@pytest.mark.parametrize("decoding", [{}, {"downmix": True}, {"antialias": True, "dtype": types.INT16}])
def test_a_window_has_the_values_of_the_whole_file(two_rates, decoding):
    def steps(x):
        return fn.random_window(x, shape=[200, 1])

    narrow, wide = (
        pipeline(two_rates, steps, size=2, sample_rate=16000, fuse=fuse, **decoding) for fuse in (True, False)
    )
    assert "only the window" in narrow.explain()
    for _ in range(8):
        np.testing.assert_array_equal(*(samples_of(next(iter(pipe))) for pipe in (narrow, wide)))


def test_only_the_window_of_a_long_file_is_read(tmp_path):
    head = bytearray(encoded(sound(1))[:44])
    head[4:8], head[40:44] = struct.pack("<I", 2**30 + 36), struct.pack("<I", 2**30)
    os.truncate(write(tmp_path, {"long.wav": head}) / "long.wav", 2**30 + 44)

    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    pipe = pipeline(tmp_path, lambda x: fn.random_window(x, shape=[1000, None]), size=1)
    next(iter(pipe))
    before = bytes_read()
    assert [next(iter(pipe)).outputs[0].shape for _ in range(3)] == [(1, 1000, 1)] * 3
    assert bytes_read() - before < 2**22


def test_bad_files_are_errors_with_their_paths_or_are_skipped(tmp_path):
    good = encoded(sound(9000), format="FLAC")
    bad = {"b.flac": good[:-900], "c.wav": b"", "d.mp3": b"<html>" * 99, "e.m4a": b"\0\0\0 ftypM4A " * 9}
    write(tmp_path, {"a.flac": good, **bad})
    with pytest.raises(ak.SampleError, match=str(tmp_path)):
        decoded(tmp_path, size=5)
    pipe = pipeline(tmp_path, size=5, on_error="skip")
    assert next(iter(pipe)).names == ["a.flac"] * 5
    assert {os.path.basename(path) for path in pipe.skipped} == set(bad)


def test_no_descriptor_is_left_open(tmp_path):
    write(tmp_path, {"a.wav": encoded(sound(9)), "b.wav": b"junk" * 99})
    before = len(os.listdir("/dev/fd"))
    for _ in range(20):
        whole((tmp_path / "a.wav").read_bytes())
        with pytest.raises(ak.SampleError):
            open_sound(str(tmp_path / "b.wav"))
    assert len(os.listdir("/dev/fd")) < before + 10


def test_a_missing_library_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    monkeypatch.setattr(libraries, "library", libraries.library.__wrapped__)
    monkeypatch.setattr(files, "_reader_class", files._reader_class.__wrapped__)
    with pytest.raises(ModuleNotFoundError, match=r"pip install .arraykit-gpu\[audio\]"):
        open_sound("file", b"RIFF....WAVE")
