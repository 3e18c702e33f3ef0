"""Sounds and their files, and the formulas of the audio operators in NumPy."""

import io

import numpy as np
import soundfile

import arraykit as ak
from arraykit import fn
from arraykit.device import on_host


def sound(length, channels=1, seed=0):
    """Gliding tones over noise, as (time, channels), on the levels that 16 bits hold exactly."""
    rng, time = np.random.default_rng(seed), np.arange(length)[:, None]
    tones = np.sin(time * rng.uniform(0.02, 0.3, channels) + 30 * np.sin(time / 900))
    return (np.rint(2**15 * (0.3 * tones + rng.normal(0, 0.02, tones.shape))) / 2**15).astype(np.float32)


def encoded(values, rate=16000, format="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, values, rate, subtype, format=format, **options)
    return file.getvalue()


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def samples_of(batch, place=0):
    """One output of a batch, without its padding."""
    array = on_host(batch.outputs[place])
    return [array[(row, *map(slice, shape))] for row, shape in enumerate(batch.shapes[place].tolist())]


def pipeline(root, steps=lambda x: x, *, size, device="cpu", fuse=True, on_error="raise", **decoding):
    with ak.Pipeline(size, 2, rocal_cpu=device == "cpu", on_error=on_error, enable_checkpointing=True) as pipe:
        outputs = steps(fn.decoders.audio(fn.readers.file(root)[0], **decoding))
        pipe.set_outputs(*(outputs if isinstance(outputs, tuple) else [outputs]))
    pipe.build(fuse=fuse)
    return pipe


def decoded(root, steps=lambda x: x, **arguments):
    """The samples of the first batch."""
    return samples_of(next(iter(pipeline(root, steps, **arguments))))


def spectrogram(x, nfft, length, step, *, window=None, centred=True, padding="reflect", power=2):
    window = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** 2 if window is None else window
    count = len(x) // step + 1 if centred else (len(x) - length) // step + 1
    x = np.pad(x.astype(float), (length // 2 * centred, length), padding if len(x) else "constant")
    return (abs(np.fft.rfft([x[at * step :][:length] * window for at in range(count)], nfft)) ** power).T


def resampled(x, old, new, lobes=16, cutoff=1.0):
    """Of (time, channels), by the whole matrix of the filter."""
    away = cutoff * (np.arange(len(x)) - np.arange(np.ceil(len(x) * new / old))[:, None] * old / new)
    return cutoff * np.where(abs(away) < lobes, np.sinc(away) * np.cos(np.pi * away / 2 / lobes) ** 2, 0) @ x


def assert_near(ours, expected, tolerance=1e-5):
    """``tolerance`` is a fraction of the largest value."""
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance * abs(expected).max(initial=0))
