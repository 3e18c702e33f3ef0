"""A pytest plugin that keeps tests from skipping unnoticed.

``--no-skips`` fails a test that skips for something that could have been installed. ``--last-skipped`` selects the
tests that the last run skipped, so that they can be run once torch, JAX or DALI is there.
"""

import importlib.util
import re

import pytest

EMULATED = importlib.util.find_spec("softgpu") is not None

# What no installation can mend. With --no-skips, a test may skip only with one of these as its reason.
MACHINE_LIMITS = (
    "needs /dev/full", "needs AVX2", "needs Linux's huge pages", "needs a machine without a GPU",
    "needs the real inputs beside the checkout", "needs user namespaces", "needs x86-64",
)  # fmt: skip
GPU_LIMITS = ("needs the emulated device's counters", "needs softgpu")
LIMITS = MACHINE_LIMITS if EMULATED else MACHINE_LIMITS + GPU_LIMITS

# Without one of these, a test or a module that imports it skips, so that the others can run with what a machine has.
_ORACLES = (
    "cv2|imagecodecs|lmdb|matplotlib|pycocotools|scipy|skimage|sklearn|soundfile|tfrecord|tifffile|torch|webdataset"
)
_MISSING_ORACLE = re.compile(rf"ModuleNotFoundError: No module named '({_ORACLES})'")

_KEY = "arraykit/skipped"


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that skips for a missing package or device")
    parser.addoption("--last-skipped", action="store_true", help="run only the tests that the last run skipped")


def _skip_without_oracle(report, node):
    missing = report.failed and _MISSING_ORACLE.search(str(report.longrepr))
    if missing and not importlib.util.find_spec(missing[1]):
        report.outcome, report.longrepr = "skipped", (str(node.path), 1, f"needs {missing[1]}")
    return report


def _refuse_skip(report, config):
    if report.skipped and config.getoption("no_skips") and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not reason.endswith(LIMITS):
            report.outcome, report.longrepr = "failed", f"with --no-skips, this may not skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _refuse_skip(_skip_without_oracle((yield), item), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip(_skip_without_oracle((yield), collector), collector.config)


def pytest_collection_modifyitems(config, items):
    if config.getoption("last_skipped"):
        skipped = set(config.cache.get(_KEY, []))  # of tests, and of whole modules
        chosen = {item for item in items if any(node.nodeid in skipped for node in item.listchain())}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


def pytest_terminal_summary(terminalreporter, config):
    """Under xdist, this is the one process that has heard of every test."""
    if hasattr(config, "cache") and not hasattr(config, "workerinput") and not config.getoption("last_skipped"):
        config.cache.set(_KEY, [report.nodeid for report in terminalreporter.stats.get("skipped", [])])
