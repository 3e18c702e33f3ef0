"""An nnU-Net-style recipe on int16 scans of 160x160x160 with masks, in .npy files, on the CPU.

Every sample gets every step: a window of 128, an intensity window, an affine and an elastic warp, noise and a z-score.
MONAI maps the files, and does both warps in one resampling too. Its elastic field is blurred noise where ours is a
B-spline, so it is also timed with no elastic warp at all.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import transforms as T
from benchmarks import loaders
from benchmarks.harness import THREADS, Options, Result, require

_BATCH, _DEGREES, _SCALE, _NOISE = 2, 30, 0.2, 0.02
_LOW, _HIGH, _ORGAN = -160, 240, 150


def _write_scans(root: Path, side: int, count: int) -> None:
    """The mask is a pattern of large boxes, in which the scan is bright."""
    mask = ((np.indices((side,) * 3) // (side // 4)).sum(axis=0) % 2).astype(np.uint8)
    scan = (np.random.default_rng(0).integers(-30, 30, mask.shape) + _ORGAN * mask).astype(np.int16)
    for folder, volume in (("scans", scan[None]), ("masks", mask)):
        (root / folder).mkdir()
        for index in range(count):
            np.save(root / folder / f"{index:03}.npy", volume)


def _ours(root: Path, window: int) -> Iterator[Any]:
    recipe = T.Compose(
        [
            T.RandomCrop3D(window),
            T.IntensityWindow(_LOW, _HIGH),
            T.RandomAffine3D(_DEGREES, scale=(1 - _SCALE, 1 + _SCALE)),
            T.RandomElastic3D(window / 16, max(window / 4, 4)),
            T.GaussianNoise3D(_NOISE),
            T.ZScore(),
        ]
    )
    data = ak.data.folder(root / "scans", masks=root / "masks")
    loader = ak.Loader(data, recipe, _BATCH, shuffle=True, device="cpu", num_threads=THREADS)
    while True:
        yield from loader


class _Monai:
    def __init__(self, root: Path, window: int, is_elastic: bool) -> None:
        from monai import data, transforms

        data.set_track_meta(False)
        warp = {
            "keys": ["image", "mask"], "prob": 1, "rotate_range": [np.radians(_DEGREES)] * 3,
            "scale_range": [_SCALE] * 3, "mode": ["bilinear", "nearest"], "padding_mode": "zeros",
            "spatial_size": [window] * 3,
        }  # fmt: skip
        steps = [
            transforms.ScaleIntensityRanged("image", _LOW, _HIGH, 0, 1, clip=True),
            transforms.Rand3DElasticd(**warp, sigma_range=(5, 7), magnitude_range=(50, 150))
            if is_elastic
            else transforms.RandAffined(**warp, cache_grid=True),
            transforms.RandGaussianNoised("image", prob=1, std=_NOISE, sample_std=False),
            transforms.NormalizeIntensityd("image", channel_wise=True),
        ]
        self._recipe, self._paths, self._window = transforms.Compose(steps), sorted(root.glob("scans/*")), window

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        path = self._paths[index]
        x, y = (np.load(path.parents[1] / folder / path.name, mmap_mode="r") for folder in ("scans", "masks"))
        starts = np.random.default_rng().integers(0, len(y) - self._window + 1, 3)
        box = tuple(slice(start, start + self._window) for start in starts)
        sample = self._recipe({"image": np.array(x[:, *box]), "mask": np.array(y[None, *box])})
        return {"image": sample["image"], "mask": sample["mask"][0].byte()}


def _check(name: str, batch: Any, window: int) -> None:
    x, y = (np.asarray(batch[field]) for field in ("image", "mask"))
    assert (x.shape, x.dtype, y.shape) == ((_BATCH, 1, *[window] * 3), np.float32, (_BATCH, *[window] * 3)), name
    assert abs(x.mean()) < 1e-2 and abs(x.std() - 1) < 1e-2 and set(np.unique(y)) == {0, 1}, name
    assert np.corrcoef(x.ravel(), y.ravel())[0, 1] > 0.55, name


def run(options: Options) -> Iterator[Result]:
    require("monai", "torch")
    for unused in ("transformers", "torchvision", "pandas", "matplotlib"):  # MONAI imports all that it finds, slowly
        sys.modules.setdefault(unused, None)
    side, window = (24, 16) if options.quick else (160, 128)
    with tempfile.TemporaryDirectory() as folder:
        _write_scans(root := Path(folder), side, options.pick(64, quick=4))
        peers = {"MONAI": True} | ({} if options.quick else {"MONAI with no elastic warp": False})
        contenders = {name: loaders.torch_endless(_Monai(root, window, each), _BATCH) for name, each in peers.items()}
        contenders["ours"] = _ours(root, window)  # the last to start, so that the others fork before it has threads
        for name, batches in contenders.items():
            _check(name, next(batches), window)
        turns = {"rounds": 1, "batches": 1} if options.quick else {"rounds": 3, "batches": 6}
        rates = loaders.rates(contenders, **turns, size=_BATCH)
        for batches in contenders.values():
            batches.close()
    for name, is_elastic in peers.items():
        detail = f"{rates['ours']:.1f} and {rates[name]:.1f} samples/s"
        yield Result(
            "scans", f"speed over {name}", rates["ours"] / rates[name], 5 if is_elastic else None, detail=detail
        )
