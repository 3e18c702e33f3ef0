"""The package as users get it: its imports, its installation, its examples and its docs."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from arraykit import device as devices
from tests.processes import ROOT, run_command, run_python


def test_devices(device):
    assert devices.resolve(device) == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    with pytest.raises(ValueError, match=r"device must be .*got 'gpu'"):
        devices.resolve("gpu")
    with pytest.raises(ValueError if devices.cuda_available() else RuntimeError, match=r"does not exist|install"):
        devices.resolve("cuda:99")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(tmp_path, photos, source):
    copy, site = tmp_path / "copy", tmp_path / "site"
    shutil.copytree(
        ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    if source == "wheel":
        run_command("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, copy)
        (requirement,) = tmp_path.glob("arraykit_gpu-*.whl")
    else:
        for command in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "All"],
        ):
            subprocess.run(["git", *command], cwd=copy, check=True, capture_output=True)
        requirement = f"git+{copy.as_uri()}"
    run_command("-m", "pip", "install", "--no-deps", "--target", site, requirement)
    shutil.rmtree(copy)

    printed = run_python(
        f"""
        import runpy, sys
        sys.argv[1:] = [{str(photos)!r}, "--seconds=0.01"]
        sys.stderr = sys.stdout
        runpy.run_path({str(ROOT / "examples" / "contact_sheet.py")!r}, run_name="__main__")
        files = [m.__file__ for name, m in sys.modules.items() if name.startswith("arraykit")]
        assert all(file.startswith({str(site)!r}) for file in files), files
        """,
        cwd=site,
    )
    assert "images a second" in printed


def test_the_contact_sheet(device, tmp_path):
    device = devices.resolve("auto")  # which the example picks
    for index in range(3):
        np.save(tmp_path / f"{index}.npy", np.random.default_rng(index).normal(100, 5, (3, 20 + index, 30)))
    for data, size in [((), (1316, 660)), ((tmp_path,), (496, 168))]:
        printed = run_command("examples/contact_sheet.py", *data, "--out", tmp_path / "out", "--seconds=0.01")
        sheet = Image.open(tmp_path / "out" / "contact-sheet.png")
        assert f"device: {device}" in printed and "pool: peak" in printed and sheet.size == size
        assert np.asarray(sheet)[4:104, 4:164].std() > 10


def test_save_and_resume(photos):
    assert "all batches are the same" in run_command("examples/save_and_resume.py", photos)


PAGES = [
    page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if "```python" in page.read_text()
]


@pytest.mark.parametrize("page", [page for page in PAGES if page.name != "memory.md"], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(device, page, photos, tmp_path):
    """In one process, in a folder that has ``photos``. Without a GPU, blocks that use CuPy are left out."""
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    shutil.copytree(photos, tmp_path / "photos")
    run_command("-c", "\n".join(block for block in blocks if device == "cuda" or "cupy" not in block), cwd=tmp_path)
