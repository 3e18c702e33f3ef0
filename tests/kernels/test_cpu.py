"""The compiler's cache, other instruction sets, and the threads."""

import math
import os
import platform
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import arraykit as ak
from arraykit import stored_code
from arraykit.kernels.cpu import levels, threads
from arraykit.kernels.cpu.compile import has_feature
from tests.arrays import assert_same_bytes, noise
from tests.processes import ROOT, run_command, run_python

AVX2 = "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+popcnt,+sse4.2,-avx512f"


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", AVX2)], ids=["sse2", "avx2"])
def test_other_instruction_sets(name, features):
    if features and not has_feature("avx2"):
        pytest.skip("needs AVX2")
    chosen = "uint8-float32 or uint8-3-NHWC or every_float16 or float32-float32"
    chosen += " or (round_trip and float32) or (streaming and not longdouble) or any_window"
    printed = run_command(
        "-m", "pytest", "-q", "tests/ops", "tests/kernels/test_jpeg.py", "-m", "not cuda", "-k", chosen,
        NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features,
    )  # fmt: skip
    assert " passed" in printed


@pytest.mark.slow
def test_the_cache_serves_what_is_whole_and_never_what_is_stale(tmp_path):
    shutil.copytree(ROOT / "arraykit", tmp_path / "arraykit", ignore=shutil.ignore_patterns("__pycache__"))
    cache, pixels = tmp_path / "cache", tmp_path / "arraykit" / "kernels" / "pixels.py"

    def result(cache=cache):
        code = (
            "import arraykit as ak, numpy; print(ak.crop_mirror_normalize(numpy.float32([[5]]), (1, 1), mean=2).item())"
        )
        return float(run_python(code, cwd=tmp_path, NUMBA_CACHE_DIR=str(cache), PYTHONDONTWRITEBYTECODE="1"))

    assert result() == 3
    (stored,) = cache.glob("arraykit/*/*")
    written = stored.stat().st_mtime_ns
    assert result() == 3 and stored.stat().st_mtime_ns == written
    stored.write_bytes(stored.read_bytes()[:-100])
    assert result() == 3
    pixels.write_text(pixels.read_text().replace("(value - centre)", "(value + centre)"))  # not the kernel's own file
    assert result() == 7
    assert result(cache=pixels / "not a folder") == 7


def test_a_run_of_compilations_is_announced_once(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(stored_code, "_last_compiled", -math.inf)
    for name in "aba":
        assert stored_code.read_or_build(tmp_path / name, name.encode) == name.encode()
    assert caplog.messages == [stored_code.COMPILING]
    monkeypatch.setattr(stored_code, "_last_compiled", -math.inf)
    assert stored_code.read_or_build(tmp_path / "a", bytes) == b"a" and len(caplog.messages) == 1


def test_code_that_cannot_be_stored_leaves_no_file(tmp_path):
    (blocked := tmp_path / "kernel").mkdir()
    assert stored_code.read_or_build(blocked, lambda: b"code") == b"code"
    assert list(tmp_path.iterdir()) == [blocked]


@pytest.mark.parametrize(
    ("features", "level"),
    [
        (levels.features_of("x86-64-v3") + ",-avx512f", "x86-64-v3"),
        (levels.features_of("x86-64-v4") + ",+avx512vbmi2", "x86-64-v4"),
        (levels.features_of("x86-64-v3") + ",+avx512f", None),  # Xeon Phi, whose vectors are wider than AVX2's
        (levels.features_of("x86-64-v3").replace("+fma", "-fma"), None),
        ("+neon", None),
    ],
)
def test_prebuilt_kernels_are_only_for_cpus_that_can_run_them(features, level):
    assert levels.level_of(features) == level


def test_several_callers_at_once(num_threads):
    num_threads(3)
    arrays = [noise((600, 2000), "f4", seed) for seed in range(4)] * 5
    expected = [ak.normalize(x, 1) for x in arrays]
    with ThreadPoolExecutor(4) as callers:
        for result, wanted in zip(callers.map(lambda x: ak.normalize(x, 1), arrays), expected, strict=True):
            assert_same_bytes(result, wanted)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_start_only_for_large_work_and_again_after_a_fork():
    run_python(
        """
        import os, threading, warnings, numpy as np, arraykit as ak
        warnings.simplefilter("ignore", DeprecationWarning)
        ak.set_num_threads(3)
        x = np.random.default_rng(0).random((2000, 2000), "f4")
        ak.normalize(x[:10], 1)
        assert threading.active_count() == 1
        expected = ak.normalize(x, 1)
        assert threading.active_count() == 3
        if not (child := os.fork()):
            os._exit(not (np.array_equal(ak.normalize(x, 1), expected) and threading.active_count() == 3))
        assert os.waitpid(child, 0)[1] == 0
        """
    )


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_compiles(tmp_path):
    run_python(
        """
        import os, signal, threading, time, warnings, arraykit as ak
        warnings.simplefilter("ignore", DeprecationWarning)
        threading.Thread(target=ak.crop_mirror_normalize, args=([[1.0]], (1, 1))).start()
        time.sleep(0.2)
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(ak.crop_mirror_normalize([[7.0]], (1, 1)).item() != 7)
        assert os.waitpid(child, 0)[1] == 0
        """,
        NUMBA_CACHE_DIR=str(tmp_path),
    )


def test_a_tasks_error_reaches_the_caller(num_threads):
    num_threads(2)
    with pytest.raises(ZeroDivisionError):
        threads.for_ranges(lambda start, stop: 1 / (stop - 100), 100, 1 << 30)
    with pytest.raises(ValueError, match="count must be a positive integer, got 0"):
        ak.set_num_threads(0)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_the_default_follows_affinity_and_quota(tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(np.arange(64)), raising=False)
    assert threads.available_cpus() == expected
