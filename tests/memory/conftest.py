import gc
import os
import subprocess
import sys
import textwrap
from functools import partial
from pathlib import Path

import pytest

from arraykit.memory import TensorPool
from tests.processes import complaints

cuda = pytest.mark.cuda

# A new kind of pool enrols in the conformance suite with a line here.
KINDS = [
    pytest.param(("cpu", "auto"), id="cpu"),
    pytest.param(("cpu", "malloc"), id="cpu-malloc"),
    pytest.param(("pinned", "auto"), id="pinned", marks=cuda),
    pytest.param(("cuda", "auto"), id="cuda", marks=cuda),
    pytest.param(("cuda", "malloc"), id="cuda-malloc", marks=cuda),
]


@pytest.fixture(scope="package", autouse=True)
def quick_collections():
    """Running out of memory collects garbage, which need not walk all that the other tests imported."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(params=KINDS)
def make_pool(request):
    device, backing = request.param
    if device != "cpu":
        request.getfixturevalue("cupy")
    return partial(TensorPool, device, backing=backing)


@pytest.fixture
def pool(make_pool):
    return make_pool()


@pytest.fixture(params=["auto", "malloc"])
def backing(request, cupy):
    return request.param


@pytest.fixture
def run_python():
    """Runs a program in a new process, which must succeed and write nothing to standard error."""

    def run(program, **environment):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(program)],
            env=os.environ | environment,
            cwd=Path(__file__).parents[2],
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert (done.returncode, complaints(done.stderr)) == (0, ""), done.stderr
        return done.stdout

    return run
