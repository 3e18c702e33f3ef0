"""The package as pip installs it from a git URL, by way of a wheel."""

import json
import platform
import shutil
import subprocess

import numpy as np
import pytest

from arraykit.kernels.cpu import levels
from arraykit.kernels.cpu.compile import has_feature
from tests.processes import ROOT, run_command, run_python

pytestmark = pytest.mark.slow

USUAL_JOBS = """
import json, sys
import numpy as np
import arraykit as ak
from arraykit import fn
from arraykit import transforms as T

with ak.Pipeline(4, seed=1, rocal_cpu=True) as pipe:
    x = fn.decoders.image_random_crop(fn.readers.file(PHOTOS, random_shuffle=True)[0])
    x = fn.resize(x, resize_width=24, resize_height=24)
    pipe.set_outputs(fn.crop_mirror_normalize(x, crop=(24, 24), mean=[9] * 3, std=[60] * 3))
results = [batch.outputs[0] for epoch in range(2) for batch in pipe]
steps = [T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.TrivialAugmentWide(), T.Normalize([0.5] * 3, [0.2] * 3)]
assert len(list(ak.Loader(ak.data.folder(PHOTOS), T.Compose(steps), 4, shuffle=True, device="cpu"))) == 3
results.append(ak.normalize(ak.densify(ak.sparsify(np.eye(50, dtype="f4"))), axes=1))
files = [module.__file__ for name, module in sys.modules.items() if name.startswith("arraykit")]
print(json.dumps([list(filter(None, files)), np.concatenate([each.ravel() for each in results]).tolist()]))
"""


def python_files(root, folder):
    return {file.relative_to(root) for file in folder.rglob("*.py")}


def test_the_wheel_is_whole_and_compiles_nothing_for_the_usual_jobs(tmp_path, photos):
    """One test, since the build takes a minute."""
    copy, site, cache = tmp_path / "copy", tmp_path / "site", tmp_path / "cache"
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, copy, symlinks=True, ignore=ignored)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@localhost commit -m All"):
        subprocess.run(["git", *command.split()], cwd=copy, check=True, capture_output=True)
    run_command("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{copy.as_uri()}")
    run_command("-m", "pip", "install", "--no-deps", "--target", site, *tmp_path.glob("arraykit_gpu-*.whl"))
    shutil.rmtree(copy)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"arraykit", "bin"}
    assert python_files(site / "arraykit", site) == python_files(ROOT / "arraykit", ROOT / "arraykit").union(
        *(python_files(ROOT, ROOT / top) for top in ("kernels", "schemas"))
    )

    jobs = USUAL_JOBS.replace("PHOTOS", repr(str(photos)))
    _, expected = json.loads(run_python(jobs))
    avx2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": levels.features_of("x86-64-v3")}
    has_kernels = platform.machine() == "x86_64" and has_feature("avx2")
    for cpu in [{}, avx2] if has_kernels else [{}]:
        files, found = json.loads(run_python(jobs, cwd=site, NUMBA_CACHE_DIR=str(cache), **cpu))
        assert all(file.startswith(str(site)) for file in files), files
        np.testing.assert_allclose(found, expected, atol=1e-5)
        assert not has_kernels or not list(cache.glob("*/*/*"))
