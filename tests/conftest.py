"""Fixtures that give one test body to both devices."""

import contextlib
import importlib.util
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import arraykit as ak
from arraykit.device import cuda_available, require_cuda
from tests import stand_ins
from tests.pipelines import write_photos
from tests.skips import EMULATED

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of a GPU from the other tests

if importlib.util.find_spec("hypothesis"):
    from hypothesis import HealthCheck, Phase, settings

    settings.register_profile(
        "quick", derandomize=True, database=None, deadline=None, max_examples=40,
        suppress_health_check=list(HealthCheck),
    )  # fmt: skip
    settings.register_profile("unshrunk", settings.get_profile("quick"), phases=[Phase.explicit, Phase.generate])
    settings.load_profile("quick")
else:
    stand_ins.replace_hypothesis()

SHARED = Path(__file__).parents[2] / "shared"


def pytest_configure(config):
    index = tempfile.TemporaryDirectory(prefix="jpeg-index-")  # not the user's own; child processes inherit it
    config.add_cleanup(index.cleanup)
    os.environ["ARRAYKIT_JPEG_INDEX"] = index.name
    os.environ.pop("ARRAYKIT_JPEG_INDEX_LIMIT", None)
    if os.environ.get("ARRAYKIT_REQUIRE_CUDA"):
        try:
            require_cuda()
        except RuntimeError as error:
            raise pytest.UsageError(str(error)) from None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "cupy" in item.fixturenames:
            item.add_marker(pytest.mark.cuda)


@pytest.fixture
def cupy():
    """CuPy, with a device. A fault in work that the test left queued fails that test."""
    if not cuda_available():
        pytest.skip("needs a CUDA device")
    import cupy

    yield cupy
    if EMULATED:
        importlib.import_module("softgpu").finish()
    else:
        cupy.cuda.runtime.deviceSynchronize()


@pytest.fixture
def softgpu(cupy):
    """The emulated device's counters."""
    return pytest.importorskip("softgpu", reason="needs the emulated device's counters")


@pytest.fixture
def torch_cuda(cupy):
    """torch, with CUDA operators that work. On the emulated device the CPU computes them, as work on their stream."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch's CUDA build")
    with importlib.import_module("softgpu").torch_kernels() if EMULATED else contextlib.nullcontext():
        yield torch
        torch.cuda.synchronize()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


@pytest.fixture
def xp(device):
    """The array module of ``device``."""
    return np if device == "cpu" else importlib.import_module("cupy")


@pytest.fixture
def shared():
    """The folder of real inputs beside the checkout, which is not part of the project."""
    if not SHARED.is_dir():
        pytest.skip("needs the real inputs beside the checkout")
    return SHARED


@pytest.fixture
def unpooled(request):
    """Gives each CUDA array an allocation of its own, so that a kernel that strays outside it faults."""
    if "device" not in request.fixturenames or request.getfixturevalue("device") == "cpu":
        yield
        return
    with importlib.import_module("cupy").cuda.using_allocator(None):
        yield


@pytest.fixture
def jpeg_index_folder(tmp_path, monkeypatch):
    """The place of a JPEG restart index that is the test's own. It does not exist yet."""
    monkeypatch.setenv("ARRAYKIT_JPEG_INDEX", str(tmp_path / "jpeg index"))
    return tmp_path / "jpeg index"


@pytest.fixture
def num_threads():
    """``set_num_threads``, undone after the test."""
    before = ak.get_num_threads()
    yield ak.set_num_threads
    ak.set_num_threads(before)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Ten JPEGs in three classes. Tests must not change them."""
    return write_photos(tmp_path_factory.mktemp("photos"), 10)
