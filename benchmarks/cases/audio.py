"""From FLAC files like LibriSpeech's to log-mel features, on the CPU.

The clips are 16-bit mono at 16 kHz, and 4 to 16 seconds long. Both sides decode each whole, and make 80 mel bands of
25 ms windows every 10 ms, in decibels below the clip's peak. We also pad each batch to one array, which DALI does not.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import fn
from benchmarks import loaders
from benchmarks.harness import THREADS, Options, Result, require

_RATE = 16000


def speech_like(length: int, seed: int) -> np.ndarray:
    """Syllables of a gliding voice over faint noise. FLAC halves it, as it does recorded speech."""
    rng, time = np.random.default_rng(seed), np.arange(length) / _RATE
    phase = 2 * np.pi * np.cumsum(rng.uniform(100, 220) * (1 + 0.2 * np.sin(5 * time))) / _RATE
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 12))
    syllables = np.maximum(np.sin(2 * np.pi * rng.uniform(2, 4) * time), 0)
    return 0.1 * syllables * (voice + 0.1 * rng.normal(size=length)) + 0.001 * rng.normal(size=length)


def _log_mel(functions: Any, audio: Any) -> Any:
    """rocAL's functions have the names and arguments of DALI's."""
    power = functions.spectrogram(audio, nfft=512, window_length=400, window_step=160)
    return functions.to_decibels(functions.mel_filter_bank(power, sample_rate=_RATE, nfilter=80), cutoff_db=-80.0)


def ours(root: Path, batch: int) -> Iterator[Any]:
    with ak.Pipeline(batch, THREADS, rocal_cpu=True) as pipe:
        pipe.set_outputs(_log_mel(fn, fn.decoders.audio(fn.readers.file(root)[0], downmix=True)))
    return loaders.endless(pipe)


def dali(root: Path, batch: int) -> Iterator[Any]:
    from nvidia import dali

    with dali.Pipeline(batch, THREADS, device_id=None) as pipe:
        files, _ = dali.fn.readers.file(files=sorted(map(str, root.iterdir())))
        pipe.set_outputs(_log_mel(dali.fn, dali.fn.decoders.audio(files, downmix=True)[0]))
    return loaders.dali_endless(pipe)


def write_clips(root: Path, count: int, longest: float) -> None:
    import soundfile

    for index, seconds in enumerate(np.random.default_rng(0).uniform(longest / 4, longest, count)):
        soundfile.write(root / f"{index:03}.flac", speech_like(int(seconds * _RATE), index), _RATE)


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "soundfile")
    batch, count, longest = options.pick((32, 128, 16), quick=(2, 4, 1))
    with tempfile.TemporaryDirectory() as folder:
        write_clips(root := Path(folder), count, longest)
        contenders = {"DALI": dali(root, batch), "ours": ours(root, batch)}
        for theirs, slot in zip(*map(next, contenders.values()), strict=True):
            expected = np.array(theirs)
            assert np.abs(slot[:, : expected.shape[1]] - expected).max() < 0.01
        turns = {"rounds": 1, "batches": 2} if options.quick else {"rounds": 5, "batches": 12}
        rates = loaders.rates(contenders, **turns, size=batch)
        for batches in contenders.values():
            batches.close()
    detail = f"{rates['ours']:.0f} and {rates['DALI']:.0f} clips/s"
    yield Result("FLAC to log-mel", "speed over DALI", rates["ours"] / rates["DALI"], 1.5, detail=detail)
