"""The package as users get it: its imports, its examples and its docs."""

import importlib.util
import itertools
import re
import shlex
import shutil
import socket
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from arraykit import device as devices
from tests.cli.trees import results, started
from tests.manual import BLOCKS, as_python, code, missing_lines
from tests.processes import ROOT, run_command


def test_devices(device):
    assert devices.resolve(device) == {"cpu": "cpu", "cuda": "cuda:0"}[device]
    with pytest.raises(ValueError, match=r"device must be .*got 'gpu'"):
        devices.resolve("gpu")
    with pytest.raises(ValueError if devices.cuda_available() else RuntimeError, match=r"does not exist|install"):
        devices.resolve("cuda:99")


def test_the_contact_sheet(device, tmp_path):
    device = devices.resolve("auto")  # which the example picks
    for index in range(3):
        np.save(tmp_path / f"{index}.npy", np.random.default_rng(index).normal(100, 5, (3, 20 + index, 30)))
    for data, size in [((), (1316, 660)), ((tmp_path,), (496, 168))]:
        printed = run_command("examples/contact_sheet.py", *data, "--out", tmp_path / "out", "--seconds=0.01")
        sheet = Image.open(tmp_path / "out" / "contact-sheet.png")
        assert f"device: {device}" in printed and "pool: peak" in printed and sheet.size == size
        assert np.asarray(sheet)[4:104, 4:164].std() > 10


@pytest.mark.slow
def test_the_contact_sheet_of_an_untidy_folder(photos, tmp_path):
    shutil.copytree(photos, data := tmp_path / "data")
    np.save(data / "labels.npy", np.arange(10))
    (data / "bad.jpg").write_text("no image")
    printed = run_command("examples/contact_sheet.py", data, "--out", tmp_path, "--seconds=0.01")
    assert "images a second" in printed and "left out: 'bad.jpg'" in printed


def test_save_and_resume(photos):
    assert "all batches are the same" in run_command("examples/save_and_resume.py", photos)


NEEDS_A_GPU = re.compile(r"cupy|torch\.cuda\.(?!is_available)|\.cuda\(")

TRAINERS = re.compile(
    r"(?m)^(?:import|from) \S*(?:lightning|transformers|huggingface|accelerate)"
)  # run on the CPU only
FRAMEWORKS = "torch", "jax", "lightning", "transformers", "accelerate"


def missing_frameworks(block):
    imports = "\n".join(re.findall(r"(?m)^\s*(?:import|from) .*", block))
    return [name for name in FRAMEWORKS if name in imports and not importlib.util.find_spec(name)]


TOPICS = [page for page in BLOCKS if not page.startswith("tutorials/")]


def test_every_block_is_of_a_kind_that_is_run():
    assert {kind for page in TOPICS for kind, _ in BLOCKS[page]} == {"python", "sh"}
    assert {kind for blocks in BLOCKS.values() for kind, _ in blocks} == {"python", "sh", "text"}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.cuda] * bool(NEEDS_A_GPU.search("".join(code(page, "python")))))
        for page in BLOCKS
        if page not in TOPICS
    ],
)
def test_a_tutorial_prints_and_draws_what_it_shows(request, page, tmp_path):
    """Its Python and its commands run in the order of the page, in an empty folder."""
    if request.node.get_closest_marker("cuda"):
        request.getfixturevalue("cupy")
    for name in ("skimage", "matplotlib", *missing_frameworks("".join(code(page, "python")))):
        pytest.importorskip(name)
    printed = run_command("-c", "\n".join(as_python(*block) for block in BLOCKS[page]), cwd=tmp_path)
    assert missing_lines("".join(code(page, "text")), printed) == [], printed
    shown = re.findall(r"\(pictures/(.+)\)", (ROOT / "docs" / page).read_text())
    assert shown and sorted(shown) == sorted(path.name for path in tmp_path.glob("*.png"))


GUIDES = ["torchvision.md", "dali.md", "rocal.md"]  # which have one short program each, and so share a process


# tests/memory runs those of memory.md, and checks what they print.
@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [*(page for page in TOPICS if code(page, "python") and page not in ("memory.md", *GUIDES)), "+".join(GUIDES)],
)
def test_the_code_of_a_page_runs(request, device, page, photos, tmp_path):
    """In one process, in a folder that has ``photos``, as far as the first block whose framework is missing."""
    left_out = TRAINERS if device == "cuda" else NEEDS_A_GPU
    blocks = [block for part in page.split("+") for block in code(part, "python") if not left_out.search(block)]
    runnable = list(itertools.takewhile(lambda block: not missing_frameworks(block), blocks))
    if device == "cuda" and any("torch" in block for block in runnable):
        request.getfixturevalue("torch_cuda")
    shutil.copytree(photos, tmp_path / "photos")
    run_command("-c", "\n".join(runnable), cwd=tmp_path, SOFTGPU_TORCH_KERNELS="1")
    if left := blocks[len(runnable) :]:
        pytest.skip(f"the rest of the page needs {', '.join(missing_frameworks(left[0]))}")


@pytest.mark.slow
def test_the_shell_blocks_run(photos, tmp_path):
    """This Python stands in for the ``.venv`` that make would install, and ``make test`` runs one small file."""
    pytest.importorskip("distributed")
    pytest.importorskip("matplotlib")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shutil.copytree(photos, tmp_path / "photos")
    for name in ("Makefile", "setup.cfg", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / ".venv" / "bin").mkdir(parents=True)
    (python := tmp_path / ".venv" / "bin" / "python").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"')
    python.chmod(0o755)
    script = f"""
        unset MAKEFLAGS DATA PYTEST_ADDOPTS
        export PATH="$PWD/.venv/bin:$PATH" ARGS={shlex.quote(shlex.quote(str(ROOT / "tests" / "test_files.py")))}
        make --touch run test
        arraykit() {{ python -m arraykit "$@"; }}
        dask() {{ python -m dask "$@" --host 127.0.0.1 --dashboard-address 127.0.0.1:0; }}
    """ + "".join(block for page in TOPICS for block in code(page, "sh")).replace("8786", str(port))
    with (
        (tmp_path / "log").open("w") as log,
        started(script, program=("bash", "-ec"), cwd=tmp_path, stdout=log, stderr=subprocess.STDOUT) as shell,
    ):
        assert shell.wait(300) == 0, (tmp_path / "log").read_text()[-3000:]
    assert len(results(tmp_path / "arrays")) == len(results(tmp_path / "small")) == 10
    assert all((tmp_path / name).exists() for name in ("out/contact-sheet.png", "sheet.png", "memory.png"))
    assert " passed" in (tmp_path / "log").read_text()
