"""Marks for some of a test's cases."""

import pytest


def slow(*cases):
    """The cases for ``parametrize``, left to ``make test-slow``. Each of these compiles kernels that no other needs."""
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]
