import pytest

from tests import public_api
from tests.processes import ROOT


def test_the_public_names_and_signatures_are_pinned():
    """Programs depend on each line, so one may be added or gain an optional argument, and no more."""
    pytest.importorskip("torch")
    pytest.importorskip("jax")
    assert list(public_api.lines()) == (ROOT / "tests" / "public_api.txt").read_text().splitlines()
