"""From NIfTI scans to normalized volumes and sparse masks, and then to training batches.

    python examples/scans.py imagesTr labelsTr --spacing 1.5 --window -160 240

The first step runs once: it resamples each scan and its mask to one spacing, z-scores the scan, and stores both with
their new affine. The second reads only the windows that it uses, and augments them as nnU-Net does.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import arraykit as ak
from arraykit import transforms as T
from arraykit.cache import TensorFileCache


def prepare(scans: Path, labels: Path, out: Path, spacing: list[float], window: list[float] | None) -> None:
    """Writes ``volumes``, ``masks`` and ``affines`` into ``out``."""
    steps = [T.NanToNum(), T.Resample(spacing), *([T.IntensityWindow(*window)] if window else []), T.ZScore()]
    loader = ak.Loader(ak.data.folder(scans, masks=labels), T.Compose(steps), device="cpu")
    masks = TensorFileCache(out / "masks", sparse=True)
    for batch in loader:
        (name,), (volume,), (mask,), (affine,) = (batch[field] for field in ("name", "image", "mask", "affine"))
        case = name.removesuffix(".gz").removesuffix(".nii")
        for folder, array in (("volumes", volume), ("affines", affine)):
            (path := out / folder / f"{case}.npy").parent.mkdir(parents=True, exist_ok=True)
            np.save(path, array)
        masks.put(case, mask)
        print(f"{case}: {'x'.join(map(str, mask.shape))} voxels, {np.count_nonzero(mask) / mask.size:.1%} labelled")


def training_loader(out: Path, patch: int, batch_size: int) -> ak.Loader:
    recipe = T.Compose(
        [
            T.RandomCrop3D(patch + patch // 4, foreground=1 / 3),  # larger, so that less fill is turned into view
            T.RandomAffine3D(30, scale=(0.7, 1.4), size=patch, p=0.2),
            T.RandomElastic3D((0, patch / 12), max(patch / 4, 4), p=0.2),
            T.GaussianNoise3D((0, 0.1), p=0.1),
            T.GaussianBlur3D((0.5, 1), p=0.2),
            T.RandomFlip3D(),
        ]
    )
    data = ak.data.folder(ak.data.Image(out / "volumes", layout="CDHW"), masks=out / "masks")
    return ak.Loader(data, recipe, batch_size, shuffle=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scans", type=Path, help="a folder of .nii or .nii.gz files")
    parser.add_argument("labels", type=Path, help="a folder of their masks")
    parser.add_argument("--out", type=Path, default=Path("out/scans"), help="a new or empty folder")
    parser.add_argument("--spacing", type=float, nargs="+", default=[1.5], help="in millimetres: one, or three")
    parser.add_argument("--window", type=float, nargs=2, metavar=("LOW", "HIGH"), help="for CT, in Hounsfield units")
    parser.add_argument("--patch", type=int, default=96, help="the side of a training sample")
    parser.add_argument("--batch-size", type=int, default=2)
    given = parser.parse_args()
    if given.out.exists() and any(given.out.iterdir()):
        parser.error(f"{given.out} is not empty; remove it, or give another --out")

    prepare(given.scans, given.labels, given.out, given.spacing, given.window)
    for batch in training_loader(given.out, given.patch, given.batch_size):
        print(", ".join(f"{field} {batch[field].dtype}{list(batch[field].shape)}" for field in ("image", "mask")))


if __name__ == "__main__":
    try:
        main()
    except (OSError, ValueError, ImportError, ak.SampleError) as error:
        sys.exit(str(error))
