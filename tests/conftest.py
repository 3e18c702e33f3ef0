"""Fixtures that give one test body to both devices."""

import importlib.util
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from arraykit.device import cuda_available

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=40,
    suppress_health_check=list(HealthCheck),
)  # fmt: skip
settings.load_profile("quick")

SHARED = Path(__file__).parents[2] / "shared"
EMULATED = importlib.util.find_spec("softgpu") is not None

# What the emulated device cannot do. Under it, a CUDA test may skip only with one of these as its reason.
EMULATOR_LIMITS = ("needs PyTorch's CUDA build",)


def pytest_collection_modifyitems(items):
    for item in items:
        if "cupy" in item.fixturenames:
            item.add_marker(pytest.mark.cuda)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("ARRAYKIT_REQUIRE_CUDA") and item.get_closest_marker("cuda"):
        reason = report.longrepr[2]
        if not reason.endswith(EMULATOR_LIMITS):
            report.outcome, report.longrepr = "failed", f"a CUDA test may not skip here. {reason}"
    return report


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
