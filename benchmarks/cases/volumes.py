"""float32 volumes of 4x144x144x144 in .npy files: a window of 96, three random flips and a z-score, on the CPU."""

import itertools
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import fn
from benchmarks import loaders
from benchmarks.harness import THREADS, Options, Result, require

_BATCH, _SPATIAL = 4, (1, 2, 3)


def pipeline(root: Path, window: int, pool: ak.TensorPool | None = None) -> ak.Pipeline:
    with ak.Pipeline(_BATCH, THREADS, rocal_cpu=True, pool=pool) as pipe:
        x = fn.random_window(fn.readers.numpy(root, random_shuffle=True), shape=[window] * 3)
        pipe.set_outputs(fn.normalize(fn.flip(x, axes=_SPATIAL, probability=0.5), axes=_SPATIAL))
    return pipe


def _dali(root: Path, side: int, window: int, in_reader: bool) -> Iterator[Any]:
    from nvidia import dali

    with dali.Pipeline(_BATCH, THREADS, device_id=None, seed=1) as pipe:
        corner = dali.fn.random.uniform(values=list(range(side - window + 1)), shape=[3], dtype=dali.types.INT32)
        files = {"file_root": str(root), "shuffle_after_epoch": True}
        if in_reader:
            x = dali.fn.readers.numpy(**files, roi_start=corner, roi_shape=[window] * 3, roi_axes=_SPATIAL)
        else:
            x = dali.fn.slice(dali.fn.readers.numpy(**files), start=corner, shape=[window] * 3, axes=_SPATIAL)
        flips = {axis: dali.fn.random.coin_flip() for axis in ("horizontal", "vertical", "depthwise")}
        x = dali.fn.flip(dali.fn.reinterpret(x, layout="CDHW"), **flips)
        pipe.set_outputs(dali.fn.normalize(x, axes=_SPATIAL))
    return loaders.dali_endless(pipe)


class _Mapped:
    def __init__(self, root: Path, window: int) -> None:
        self._paths, self._window = sorted(root.glob("*.npy")), window

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> np.ndarray:
        x = np.load(self._paths[index], mmap_mode="r")
        starts = (random.randint(0, side - self._window) for side in x.shape[1:])
        x = x[:, *(slice(start, start + self._window) for start in starts)]
        x = np.array(np.flip(x, [axis for axis in _SPATIAL if random.random() < 0.5]))
        for channel in x.reshape(len(x), -1):
            channel -= channel.mean()
            channel *= np.sqrt(channel.size / np.einsum("i,i->", channel, channel))
        return x


def _peak(root: Path, window: int) -> int:
    """Of the pool that all of a pipeline's large buffers come from."""
    pool = ak.default_pool("cpu")
    before, most = pool.used_bytes(), 0
    for _ in itertools.islice(loaders.endless(pipeline(root, window)), 6):
        most = max(most, pool.used_bytes() - before)
    return most


def _memory(side: int, window: int) -> Result:
    peaks = []
    for whole in (side, 8 * side):
        with tempfile.TemporaryDirectory() as folder:
            np.lib.format.open_memmap(Path(folder, "holes.npy"), "w+", np.float32, (4, whole, whole, whole))
            peaks.append(_peak(Path(folder), window))
    detail = f"{peaks[1] / 1e6:.0f} MB for a file of {4 * 4 * (8 * side) ** 3 / 1e9:.1f} GB"
    return Result(
        "volumes", "peak memory with files 512 times as large", peaks[1] / peaks[0], at_most=1.5, detail=detail
    )


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "torch")
    side, window = (24, 16) if options.quick else (144, 96)
    volume = np.random.default_rng(0).standard_normal((4, side, side, side), np.float32) * 40 + 300
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for index in range(options.pick(32, quick=4)):
            np.save(root / f"{index:03}.npy", volume + index)
        contenders = {"DataLoader": loaders.torch_endless(_Mapped(root, window), _BATCH)}
        next(contenders["DataLoader"])  # forks its workers before the others have threads
        dali = {"window in the reader": True, "slice": False}
        contenders |= {name: _dali(root, side, window, in_reader) for name, in_reader in dali.items()}
        contenders["ours"] = loaders.endless(pipeline(root, window))
        for name, batches in contenders.items():
            batch = loaders.as_numpy(next(batches))
            assert (batch.shape, batch.dtype) == ((_BATCH, 4, window, window, window), np.float32), name
            moments = batch.mean(axis=(2, 3, 4), dtype=float), batch.std(axis=(2, 3, 4), dtype=float) - 1
            assert np.abs(moments).max() < 1e-2, name
        turns = {"rounds": 1, "batches": 2} if options.quick else {"rounds": 5, "batches": 16}
        rates = loaders.rates(contenders, **turns, size=_BATCH)
        for batches in contenders.values():
            batches.close()
    best, ours = max(dali, key=rates.__getitem__), rates["ours"]
    yield Result(
        "volumes",
        "speed over DALI",
        ours / rates[best],
        2.5,
        detail=f"{ours:.0f} and {rates[best]:.0f} samples/s ({best})",
    )
    yield Result(
        "volumes", "speed over DataLoader", ours / rates["DataLoader"], detail=f"{rates['DataLoader']:.0f} samples/s"
    )
    yield _memory(side, window)
