"""The audio operators on both devices, against NumPy and against DALI."""

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, ops, types
from arraykit.device import on_host
from tests.audio.sounds import assert_near, decoded, encoded, pipeline, resampled, samples_of, sound, spectrogram, write

LENGTHS = 3000, 0, 1, 70, 5555


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    """Mono clips at 16 kHz, among them an empty one and two that are shorter than a window."""
    signals = [sound(length, seed=length) for length in LENGTHS]
    files = {f"{place}.wav": encoded(x) for place, x in enumerate(signals)}
    return write(tmp_path_factory.mktemp("clips"), files), signals


def apply(xp, name, batch, **arguments):
    return on_host(ops.apply(name, xp.asarray(batch), **arguments))


# Each radix alone and mixed, primes that are not unrolled, and odd lengths, which are not packed.
@pytest.mark.parametrize("nfft", [1, 2, 4, 6, 15, 64, 77, 101, 308, 400, 512])
def test_a_transform_of_any_length(xp, nfft):
    x, step = sound(3 * nfft + 40, 2, nfft).T, max(nfft // 6, 2)
    for ours, signal in zip(apply(xp, "spectrogram", x, window_length=nfft, window_step=step), x, strict=True):
        assert_near(ours, spectrogram(signal, nfft, nfft, step))


def test_spectrograms_with_random_arguments(xp):
    rng = np.random.default_rng(0)
    for _ in range(12):
        length, step, power = int(rng.integers(2, 50)), int(rng.integers(1, 40)), int(rng.integers(1, 3))
        nfft, window = length + int(rng.integers(0, 30)), rng.uniform(0, 1, length).astype(np.float32)
        centred, reflects, time_first = map(bool, rng.integers(0, 2, 3))
        x = sound(int(rng.integers(1 if centred else length, 300)))[:, 0]
        (ours,) = apply(
            xp, "spectrogram", x[None], nfft=nfft, window_length=length, window_step=step, window_fn=window,
            power=power, center_windows=centred, reflect_padding=reflects, layout=types.NTF if time_first else None,
        )  # fmt: skip
        padding = "reflect" if reflects else "constant"
        expected = spectrogram(x, nfft, length, step, window=window, centred=centred, padding=padding, power=power)
        assert_near(ours.T if time_first else ours, expected)


def test_a_small_grid_takes_many_samples_and_tiles(cupy, monkeypatch):
    monkeypatch.setattr("arraykit.kernels.cuda.audio._MOST_BLOCKS", 2)
    x, arguments = sound(300, 3).T, {"window_length": 14, "window_step": 4}
    assert_near(apply(cupy, "spectrogram", x, **arguments), apply(np, "spectrogram", x, **arguments))


def test_clips_of_unequal_length_lie_among_zeros(clips, device):
    root, signals = clips
    pipe = pipeline(root, lambda x: fn.spectrogram(x, window_length=128, window_step=100), size=5, device=device)
    batch = next(iter(pipe))
    for ours, slot, x in zip(samples_of(batch), on_host(batch.outputs[0]), signals, strict=True):
        assert_near(ours, spectrogram(x[:, 0], 128, 128, 100))
        assert not slot[:, ours.shape[1] :].any()


@pytest.mark.parametrize("layout", [types.NFT, types.NTF])
def test_log_mel_is_one_pass_with_the_values_of_three(clips, device, layout):
    def steps(x):
        power = fn.spectrogram(x, nfft=128, window_length=100, window_step=160, layout=layout)
        return fn.to_decibels(fn.mel_filter_bank(power, nfilter=20), reference=1.0, cutoff_db=-50)

    fused, apart = (pipeline(clips[0], steps, size=5, device=device, fuse=fuse) for fuse in (True, False))
    assert "spectrogram + mel_filter_bank + to_decibels" in fused.explain()
    np.testing.assert_array_equal(*(on_host(next(iter(pipe)).outputs[0]) for pipe in (fused, apart)))


@pytest.mark.parametrize(("formula", "knee"), [(types.MELSCALE_HTK, None), (types.MELSCALE_SLANEY, 1000)])
def test_mel_filters_are_triangles_between_even_mels(xp, formula, knee):
    hertz = np.linspace(0, 8000, 200_001)
    mels = np.log10(1 + hertz / 700)
    if knee:
        mels = np.where(hertz < knee, hertz * 3 / 200, 15 + 27 * np.log(np.maximum(hertz, 1) / knee) / np.log(6.4))
    edges = np.interp(np.linspace(*np.interp([100, 7000], hertz, mels), 14), mels, hertz)
    bank = np.array([np.interp(np.linspace(0, 8000, 65), edges[at : at + 3], [0, 1, 0]) for at in range(12)])
    arguments = {"nfilter": 12, "sample_rate": 16000, "freq_low": 100, "freq_high": 7000, "mel_formula": formula}
    identity = np.eye(65, dtype=np.float32)[None]
    assert_near(apply(xp, "mel_filter_bank", identity, normalize=False, **arguments)[0], bank)
    assert_near(apply(xp, "mel_filter_bank", identity, **arguments)[0], bank * 2 / (edges[2:] - edges[:-2])[:, None])


@pytest.mark.parametrize("shape", [(), (2100,), (1500, 2), (7, 33), (2, 3, 20)])
def test_decibels(xp, shape):
    x = (10 ** np.random.default_rng(0).uniform(-9, 3, (3, *shape))).astype(np.float32)
    x[2] = 0
    with np.errstate(divide="ignore"):
        plain = 10 * np.log10(x.astype(float))
    peaks = plain.max(axis=tuple(range(1, x.ndim)), keepdims=True)
    assert_near(apply(xp, "to_decibels", x, cutoff_db=-70), np.maximum(plain - np.nan_to_num(peaks, neginf=0), -70))
    assert_near(apply(xp, "to_decibels", x, multiplier=20, reference=10), np.maximum(2 * plain - 20, -200))
    assert_near(apply(xp, "to_decibels", x, reference=1, top_db=30), np.maximum(plain, np.maximum(peaks - 30, -200)))


def test_decibels_keep_what_is_no_number(xp):
    (ours,) = apply(xp, "to_decibels", np.array([[np.nan, np.inf, -1, 100]], np.float32), reference=1)
    np.testing.assert_allclose(ours, [np.nan, np.inf, -200, 20], rtol=1e-6)


@pytest.mark.parametrize(("border", "place"), [(types.ZERO, None), (types.CLAMP, 0), (types.REFLECT, 1)])
def test_preemphasis(xp, border, place):
    x, coefficients = np.stack([sound(1100, 3, seed) for seed in range(3)]), np.array([0.97, 0.5, 0.9])
    before = np.concatenate([0 * x[:, :1] if place is None else x[:, [place]], x[:, :-1]], axis=1)
    ours = apply(xp, "preemphasis_filter", x, border=border, preemph_coeff=coefficients, when=[1, 1, 0])
    assert_near(ours, x - before * (coefficients * [1, 1, 0])[:, None, None])


def test_other_dtypes_and_strided_arrays(xp):
    x = np.random.default_rng(0).integers(-99, 99, (2, 100)).astype(np.float32)
    expected = np.diff(x[:, ::-2], prepend=0)
    for dtype in ("float32", "float64"):
        given = xp.asarray(x.astype(dtype))[:, ::-2]
        ours = ops.apply("preemphasis_filter", given, preemph_coeff=1, border=types.ZERO, output_dtype=dtype)
        np.testing.assert_array_equal(on_host(ours), expected.astype(dtype), strict=True)


@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (8000, 22050), (16000, 16001)])
def test_resampling(xp, old, new):
    x = sound(500, 2)
    (plain,) = apply(xp, "resample", x[None], input_rate=old, resample_rate=new)
    assert_near(plain, resampled(x, old, new), 3e-4)
    (filtered,) = apply(xp, "resample", x[None], input_rate=old, resample_rate=new, antialias=True, lobes=6)
    assert_near(filtered, resampled(x, old, new, 6, min(new / old, 1)))


def test_antialiasing_removes_a_tone_that_would_fold_over():
    tone = np.sin(2 * np.pi * 12000 / 48000 * np.arange(4800, dtype=np.float32))[None]
    folded, clean = (
        ops.apply("resample", tone, input_rate=48000, resample_rate=16000, antialias=each)[0, 50:-50]
        for each in (False, True)
    )
    assert folded.std() > 0.7 and clean.std() < 1e-3


def test_each_sample_may_have_its_own_new_rate(clips, device):
    root, signals = clips

    def steps(x):
        rate = fn.random.uniform(x, range=[0.1, 0.2]) * 16000
        return fn.resample(x, resample_rate=rate, resample_hint=1e5, output_datatype=types.FLOAT), rate

    batch = next(iter(pipeline(root, steps, size=5, device=device)))
    for ours, x, rate in zip(samples_of(batch), signals, on_host(batch.outputs[1]).tolist(), strict=True):
        assert_near(ours, resampled(x, 16000, rate), 3e-4)
    both = ops.apply("resample", np.stack([signals[3]] * 2), input_rate=16000, resample_rate=[16000, 8000])
    np.testing.assert_array_equal(both[0], signals[3])
    assert_near(both[1], np.pad(resampled(signals[3], 16000, 8000), ((0, 35), (0, 0))), 3e-4)


@pytest.mark.parametrize(("axis", "place"), [("frequency", 1), ("time", 2)])
def test_a_mask_is_one_band_of_uniform_width(xp, axis, place):
    ours = apply(
        xp, "mask_spectrogram", np.ones((60, 9, 20), np.float32), axis=axis, mask_param=5, mask_value=-1, seed=1
    )
    is_masked = (ours == -1).all(axis=3 - place)
    assert ((ours == 1).all(axis=3 - place) ^ is_masked).all()
    assert set(is_masked.sum(axis=1)) == {0, 1, 2, 3, 4} and is_masked[:, :-1].any(axis=0).all()
    assert np.diff(is_masked, prepend=False, append=False).sum(axis=1).max() == 2


@pytest.fixture(scope="module")
def pauses(tmp_path_factory):
    """Clips with silence at both ends, at one end, at neither, and throughout."""
    ends = [(1000, 2000), (0, 700), (0, 0)]
    signals = [np.pad(sound(1500 + sum(each)), (each, (0, 0))) for each in ends] + [np.zeros((300, 1), np.float32)]
    files = {f"{place}.wav": encoded(x) for place, x in enumerate(signals)}
    return write(tmp_path_factory.mktemp("pauses"), files), signals


def region(x, window, cutoff_db, reference=None):
    power = np.convolve(x[:, 0].astype(float) ** 2, np.ones(window) / window)[: len(x)]
    loud = np.flatnonzero(power >= (reference or power.max()) * 10 ** (cutoff_db / 10))
    return (start := max(loud[0] - window + 1, 0), loud[-1] + 1 - start) if len(loud) else (0, 0)


@pytest.mark.parametrize("reference", [0.0, 0.5])
def test_silence_is_found_and_cut_off(pauses, device, reference):
    def steps(x):
        start, length = fn.nonsilent_region(x, window_length=128, cutoff_db=-20, reference_power=reference)
        padded = fn.slice(x, anchor=[start], shape=[2000], out_of_bounds_policy=types.PAD)
        return fn.slice(x, anchor=[start], shape=[length]), padded, start, length

    batch = next(iter(pipeline(pauses[0], steps, size=4, device=device)))
    for x, trimmed, padded, *found in zip(pauses[1], *(samples_of(batch, at) for at in range(4)), strict=True):
        start, length = region(x, 128, -20, reference)
        assert found == [start, length] and found[0].dtype == np.int32
        np.testing.assert_array_equal(trimmed, x[start : start + length])
        np.testing.assert_array_equal(padded, np.pad(x, ((0, 2000), (0, 0)))[start : start + 2000])


@pytest.mark.slow
def test_normalize_takes_each_frequency_over_the_clips_own_length(pauses, device):
    def steps(x):
        return fn.normalize(fn.spectrogram(x, window_length=32, window_step=50), axes=[1])

    for ours, x in zip(decoded(pauses[0], steps, size=3, device=device), pauses[1], strict=False):
        power = spectrogram(x[:, 0], 32, 32, 50)
        assert_near(ours, (power - power.mean(1, keepdims=True)) / power.std(1, keepdims=True), 1e-4)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda x: fn.mel_filter_bank(fn.spectrogram(x), sample_rate=44100), "audio's sample rate is 16000"),
        (
            lambda x: fn.mel_filter_bank(fn.spectrogram(fn.resample(x * 2, resample_rate=8000)), sample_rate=16000),
            "audio's sample rate is 8000",
        ),
        (
            lambda x: fn.mel_filter_bank(fn.spectrogram(fn.python_function(fn.cache(x), function=abs)), sample_rate=1),
            "audio's sample rate is 16000",
        ),
        (
            lambda x: fn.mel_filter_bank(fn.spectrogram(fn.python_function(x, function=lambda x: x[::2]))),
            "give sample_rate",
        ),
        (lambda x: fn.mel_filter_bank(fn.spectrogram(fn.resample(x, resample_rate=fn.uniform([1, 9])))), "give sample"),
        (lambda x: fn.mel_filter_bank(fn.spectrogram(x), freq_high=9000), "at most 8000"),
        (lambda x: x + fn.resample(x, resample_rate=8000), "sample rates 16000 and 8000"),
        (fn.mel_filter_bank, "must be a spectrogram, got a waveform"),
        (lambda x: fn.spectrogram(fn.spectrogram(x)), "must be a waveform"),
        (lambda x: fn.spectrogram(x, nfft=256), "window_length must be at most nfft"),
        (lambda x: fn.spectrogram(x, window_fn=[1, 1]), "window_fn must have"),
        (lambda x: fn.resample(x, resample_rate=8000, input_rate=44100), "audio's sample rate is 16000"),
        (lambda x: fn.slice(x, anchor=[0], shape=[fn.nonsilent_region(x)[1]]), "start of fn.nonsilent_region"),
    ],
)
def test_a_graph_that_would_spoil_the_audio_is_refused(clips, steps, message):
    with pytest.raises(ValueError, match=message):
        pipeline(clips[0], steps, size=1)


def test_a_clip_that_an_operator_cannot_take_is_named(clips, tmp_path):
    with pytest.raises(ak.SampleError, match=r"1\.wav.*fewer than a window"):
        decoded(clips[0], lambda x: fn.spectrogram(x, center_windows=False), size=2)
    write(tmp_path, {"a.wav": encoded(sound(900)), "b.wav": encoded(sound(900, 2))})
    with pytest.raises(ak.SampleError, match=r"b\.wav.*downmix=True"):
        decoded(tmp_path, fn.spectrogram, size=2)


@pytest.mark.slow
def test_every_operator_matches_dali(tmp_path):
    dali = pytest.importorskip("nvidia.dali")
    signals = {at: np.pad(sound(9000, 2, at), ((at, 3000), (0, 0))) for at in (9, 4000)}
    write(tmp_path, {f"a/{at}.flac": encoded(x, 22050, "FLAC") for at, x in signals.items()})

    def steps(f, x, other_rate, resample, htk, reflect):
        power = f.spectrogram(x, nfft=512, window_length=321, window_step=160)
        mel = f.mel_filter_bank(power, sample_rate=22050, nfilter=80)
        start, length = f.nonsilent_region(x, cutoff_db=-30)
        return (
            x, f.preemphasis_filter(x), f.preemphasis_filter(x, border=reflect), f.spectrogram(x), power, mel,
            f.spectrogram(x, window_length=400, power=1, reflect_padding=False),
            f.spectrogram(x, window_length=400, center_windows=False),
            f.mel_filter_bank(power, sample_rate=22050, freq_low=50, freq_high=7e3, mel_formula=htk, normalize=False),
            f.to_decibels(mel, cutoff_db=-70), f.to_decibels(x, reference=2.0, multiplier=20), start, length,
            other_rate, resample(16000, 50), resample(30000, 0), resample(44100, 100),
        )  # fmt: skip

    with dali.Pipeline(2, 1, device_id=None) as theirs:
        files = dali.fn.readers.file(file_root=str(tmp_path))[0]
        y, other = (dali.fn.decoders.audio(files, downmix=True, sample_rate=rate)[0] for rate in (None, 8000))

        def by_dali(rate, quality):
            return dali.fn.audio_resample(y, in_rate=22050, out_rate=rate, quality=quality)

        theirs.set_outputs(*steps(dali.fn, y, other, by_dali, "htk", "reflect"))
    with ak.Pipeline(2, 1, rocal_cpu=True) as pipe:
        files = fn.readers.file(tmp_path)[0]
        x, other = (fn.decoders.audio(files, downmix=True, sample_rate=rate) for rate in (0.0, 8000))

        def by_us(rate, quality):
            return fn.resample(x, resample_rate=rate, quality=quality)

        pipe.set_outputs(*steps(fn, x, other, by_us, types.MELSCALE_HTK, types.REFLECT))
    batch = next(iter(pipe))
    for place, expected in enumerate(theirs.run()):
        for row, ours in enumerate(samples_of(batch, place)):
            # DALI's resampler adds up its positions in float32, and so drifts.
            assert_near(ours.squeeze(), np.array(expected[row]), 2e-3 if place > 12 else 5e-5)
