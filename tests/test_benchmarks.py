"""Every case runs and checks its outputs, at a small size."""

import json
import pkgutil

import pytest
from PIL import Image

from benchmarks import cases
from benchmarks.harness import EMULATED
from tests.processes import run_command

ON_CUDA = ["cuda_kernels", "gpu", "pool", "pool_time"]
CASES = [
    pytest.param(name, marks=[pytest.mark.cuda] * (name in ON_CUDA))
    for _, name, _ in pkgutil.iter_modules(cases.__path__)
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_case_runs(case, tmp_path):
    printed = run_command("-m", "benchmarks", "--quick", "--out", tmp_path, case)
    record = json.loads((tmp_path / "results.json").read_text())
    assert record["results"] or "needs" in record["missing"][0]["reason"]
    assert not record["failed"] and record["machine"]["cores"] and record["versions"]["numpy"]
    rows = [line for line in printed.splitlines() if line.startswith(f"| {case} |")]
    assert len(rows) == len(record["results"]) + len(record["missing"])
    assert all(row in (tmp_path / "results.md").read_text() for row in rows)
    assert Image.open(tmp_path / "results.png").width > 500
    if case == "gpu" and EMULATED:
        assert {result["measure"] for result in record["results"]} == {"launches", "mallocs"}
