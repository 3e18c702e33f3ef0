"""The transforms of audio, against torch's STFT and Whisper's own feature extractor, and calls on one sample."""

import numpy as np
import pytest

import arraykit as ak
from arraykit import transforms as T
from arraykit.data import Audio
from arraykit.device import on_host
from tests.audio.sounds import assert_near, encoded, resampled, sound, spectrogram, write

STEREO = sound(2000, 2).T
HANN = np.hanning(401)[:-1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"n_fft": 512, "win_length": 301, "hop_length": 160, "power": 1.0},
        {"n_fft": 101, "hop_length": 100, "pad_mode": "constant", "normalized": "frame_length"},
        {"n_fft": 256, "win_length": 200, "center": False, "pad": 30, "normalized": True},
    ],
)
def test_a_spectrogram_is_torchs(arguments):
    torch = pytest.importorskip("torch")
    size, normalized = arguments.get("n_fft", 400), arguments.get("normalized")
    length, x = arguments.get("win_length", size), torch.from_numpy(STEREO)
    for function in (torch.hann_window, torch.hamming_window):
        expected = torch.stft(
            torch.nn.functional.pad(x, [arguments.get("pad", 0)] * 2), size, arguments.get("hop_length", length // 2),
            length, function(length), arguments.get("center", True), arguments.get("pad_mode", "reflect"),
            normalized == "frame_length", return_complex=True,
        ).abs() / (function(length).norm() if normalized is True else 1)  # fmt: skip
        ours = T.Spectrogram(**arguments, window_fn=None if function is torch.hann_window else function)(x)
        assert_near(ours.numpy(), expected.numpy() ** arguments.get("power", 2))


@pytest.mark.slow
def test_log_mel_features_are_those_of_whispers_own_extractor(tmp_path):
    transformers = pytest.importorskip("transformers")
    extractor = transformers.AutoFeatureExtractor.from_pretrained("openai/whisper-tiny")
    fading = np.rint(sound(50_000) * np.geomspace(2**15, 3, 50_000)[:, None]) / 2**15
    signals = [fading, sound(500_000, 2), sound(100), 0 * sound(9000)]
    write(tmp_path, {f"{at}.flac": encoded(x, format="FLAC") for at, x in enumerate(signals)})
    expected = extractor([x.mean(axis=1) for x in signals], sampling_rate=16000, return_tensors="np").input_features
    transform = T.from_pretrained("openai/whisper-tiny")
    (batch,) = ak.Loader(ak.data.folder(tmp_path), transform, 4, device="cpu")
    assert (batch["audio"].shape, batch["audio"].dtype) == ((4, 80, 3000), np.float32)
    assert abs(batch["audio"] - expected).max() < 1e-3
    np.testing.assert_array_equal(transform(tmp_path / "0.flac"), batch["audio"][0])

    bank = transformers.audio_utils.mel_filter_bank(201, 40, 0, 8000, 16000)  # which has torchaudio's defaults
    assert_near(T.MelSpectrogram(n_mels=40)(STEREO[0]), bank.T @ spectrogram(STEREO[0], 400, 400, 200, window=HANN))


def test_a_call_takes_a_path_bytes_a_struct_or_an_array(tmp_path, xp):
    transform, data = T.ResampleAudio(new_freq=4000), encoded(STEREO.T, format="FLAC")
    path, expected = write(tmp_path, {"a.flac": data}) / "a.flac", resampled(STEREO.T, 16000, 4000, 6, 0.99 / 4).T
    for given in (path, str(path), data, {"bytes": data, "path": None}, {"array": STEREO, "sampling_rate": 16000}):
        assert_near(transform(given), expected)
    assert_near(transform(Audio(path, mono=True)), expected.mean(axis=0))
    result = transform({"text": "a.wav", "audio": xp.asarray(STEREO), "sample_rate": 16000})
    assert (result["text"], result["sample_rate"], type(result["audio"])) == ("a.wav", 4000, xp.ndarray)
    assert_near(on_host(result["audio"]), expected)
    stack = T.ResampleAudio(16000, 4000)(np.stack([STEREO, -STEREO]))
    assert_near(stack, np.stack([expected, -expected]))


def test_a_kept_graph_does_not_take_one_files_rate_for_anothers():
    transform = T.MelSpectrogram(n_mels=20)
    assert transform(encoded(STEREO.T)).shape == (2, 20, 11) and transform(STEREO[0]).shape == (20, 11)
    with pytest.raises(ValueError, match="audio's sample rate is 8000"):
        transform(encoded(STEREO.T, 8000))


def test_decibels_are_bounded_by_the_peak_of_all_channels():
    x = np.array([[[1, 1e-3, 0]], [[1e-6, 100, 1e-11]]], np.float32)
    assert_near(T.AmplitudeToDB()(x), np.array([[[0, -30, -100]], [[-60, 20, -100]]]))
    assert_near(T.AmplitudeToDB("magnitude", top_db=110)(x), np.array([[[0, -60, -70]], [[-70, 40, -70]]]))


def test_masks_follow_torchaudios_arguments():
    ones = np.ones((2, 30, 50), np.float32)

    def widths(transform, axis):
        return np.array([(transform(ones, seed=seed) == 0).all(axis=axis).sum(axis=1) for seed in range(25)])

    shared, own = widths(T.FrequencyMasking(20), 2), widths(T.FrequencyMasking(20, iid_masks=True), 2)
    assert (shared[:, 0] == shared[:, 1]).all() and (own[:, 0] != own[:, 1]).any() and 14 < shared.max() < 20
    assert set(widths(T.TimeMasking(40, p=0.1), 1).ravel()) == {0, 1, 2, 3, 4}
    assert not widths(T.RandomApply([T.TimeMasking(40)], p=0), 1).any()


def test_lengths_channels_and_preemphasis():
    np.testing.assert_array_equal(T.PadOrTrim(5)(STEREO), STEREO[:, :5])
    np.testing.assert_array_equal(T.PadOrTrim(5, -1)(STEREO[0, :3]), [*STEREO[0, :3], -1, -1])
    assert_near(T.ToMono()(STEREO), STEREO.mean(axis=0))
    assert_near(T.Preemphasis(0.5)(STEREO), STEREO - 0.5 * np.pad(STEREO, ((0, 0), (1, 0)))[:, :-1])
    first, second = T.Views(T.RandomCropAudio(9), T.RandomCropAudio(4))(np.arange(99.0), seed=1)
    assert (np.diff(first).tolist(), np.diff(second).tolist()) == ([1] * 8, [1] * 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: T.ResampleAudio(8000), TypeError, r"ResampleAudio\(new_freq=8000\)"),
        (lambda: T.ResampleAudio(new_freq=8000)(STEREO), ValueError, "sample rate is not known"),
        (lambda: T.ResampleAudio(44100, 8000)(encoded(STEREO.T)), ValueError, "audio's sample rate is 16000"),
        (
            lambda: T.Compose([T.Lambda(np.diff), T.MelSpectrogram(8000)])(encoded(STEREO.T)),
            ValueError,
            r"put ResampleAudio\(new_freq=8000\) first",
        ),
        (lambda: T.Spectrogram()(STEREO.T), ValueError, r"must be \(channels, time\)"),
        (lambda: T.Spectrogram(power=None), ValueError, "power must be"),
        (lambda: T.Spectrogram(p=0.5)(STEREO), ValueError, "may change a sample's shape"),
        (lambda: T.TimeMasking(3)(encoded(STEREO.T)), ValueError, "got a file"),
        (lambda: T.Compose([T.ToMono(), T.TimeMasking(3)])(encoded(STEREO.T)), ValueError, "got a waveform"),
        (lambda: T.Compose([T.Spectrogram(), T.ToMono()])(STEREO[0]), ValueError, "must be a waveform"),
        (lambda: T.ToMono()("nowhere.wav"), ak.SampleError, "nowhere.wav: there is no such file"),
        (lambda: T.ToMono()(np.arange(9)), ValueError, "got int64"),
        (lambda: T.Compose([T.ToMono(), T.Resample(16000)])(encoded(STEREO.T)), ValueError, "use ResampleAudio"),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
