"""The pytest options that keep tests from skipping unnoticed."""

import os
import re
import subprocess
import sys

import pytest

from tests.processes import ROOT

TESTS = """
import pytest

def test_runs(): pass
def test_wants_a_package(): pytest.importorskip("late")
def test_wants_a_machine(): pytest.skip("needs AVX2")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text('import pytest\npytest.importorskip("late")\ndef test_it(): pass')

    def counts(*options):
        printed = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "tests.skips", "--continue-on-collection-errors", *options],
            cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_ADDOPTS": ""},
            capture_output=True, text=True, timeout=120,
        ).stdout  # fmt: skip
        return re.sub(r" in [\d.]+s.*", "", printed.splitlines()[-1])

    return counts


@pytest.mark.slow
def test_only_a_limit_of_the_machine_may_skip(run):
    assert run("--no-skips") == "1 failed, 1 passed, 1 skipped, 1 error"


@pytest.mark.slow
def test_what_skipped_is_run_again(run, tmp_path):
    assert run() == "1 passed, 3 skipped"
    (tmp_path / "late.py").touch()
    assert run("--last-skipped", "--no-skips") == "2 passed, 1 skipped, 1 deselected"
