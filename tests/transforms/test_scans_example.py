"""``examples/scans.py``, on files that nibabel wrote."""

import runpy
import sys

import nibabel
import numpy as np
import pytest

from arraykit import transforms as T
from arraykit.cache import TensorFileCache
from tests.processes import ROOT

CENTRE, RADIUS = np.array([2, -4, 13]), 5


def in_ball(affine, sides):
    world = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(sides), 0, -1))
    return np.linalg.norm(world - CENTRE, axis=-1) < RADIUS


def test_from_scans_to_batches(tmp_path, monkeypatch, capsys):
    """Each scan shows one ball, at the same place in the world."""
    for case, (spacing, sides) in enumerate([((0.8, 0.8, 2), (30, 32, 13)), ((1, 1.2, 1), (25, 22, 27))]):
        affine = nibabel.affines.from_matvec(np.diag(spacing) * [-1, 1, 1], [15, -15, 0])
        mask = in_ball(affine, sides).astype("u1")
        for folder, array in (("scans", 300 * mask.astype("i2") - 200), ("labels", mask)):
            (tmp_path / folder).mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, affine), tmp_path / folder / f"case_{case}.nii.gz")
    monkeypatch.chdir(tmp_path)
    arguments = "scans.py scans labels --spacing 1 --window -160 240 --patch 12"
    monkeypatch.setattr(sys, "argv", arguments.split())
    main = runpy.run_path(str(ROOT / "examples" / "scans.py"))["main"]
    main()
    assert "image float32[2, 1, 12, 12, 12], mask uint8[2, 12, 12, 12]" in capsys.readouterr().out
    out = tmp_path / "out" / "scans"
    for case in ("case_0", "case_1"):
        volume, affine = (np.load(out / folder / f"{case}.npy") for folder in ("volumes", "affines"))
        mask = TensorFileCache(out / "masks").load(case)
        np.testing.assert_allclose(nibabel.affines.voxel_sizes(affine), 1, rtol=1e-6)
        assert abs(volume.mean()) < 1e-4 and abs(volume.std() - 1) < 1e-4 and volume[0][mask > 0].min() > 0
        assert T.Resample(1)(f"scans/{case}.nii.gz").shape == volume.shape
        ball = in_ball(affine, mask.shape)
        assert (ball & (mask > 0)).sum() > 0.8 * (ball | (mask > 0)).sum()
    assert sum(path.stat().st_size for path in (out / "masks").rglob("*") if path.is_file()) < mask.size
    with pytest.raises(SystemExit):
        main()
    assert "is not empty" in capsys.readouterr().err
