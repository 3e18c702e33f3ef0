"""``arraykit check`` passes when all is well, and finds what is broken on purpose here."""

import importlib
import pkgutil

import numpy as np
import pytest

import arraykit as ak
from arraykit.cli.check import command as check
from arraykit.cli.check import families, kernels, pools
from arraykit.cli.check.findings import Wrong
from tests.processes import run_python

EVERY = check._checks("cuda")


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr(kernels, "_MOST_BYTES", 4 << 20)


@pytest.fixture
def only(monkeypatch):
    """Leaves the command with the checks of these names."""
    return lambda *names: monkeypatch.setattr(check, "_checks", lambda _: {name: EVERY[name] for name in names})


@pytest.mark.slow
def test_all_holds(cli, device, only):
    names = [name for name in check._checks(device) if "torch" not in name]
    only(*names)
    found = cli.json("check", "--device", device)
    assert found["device"].startswith(device) and not found["failures"]
    assert [(each["name"], each["status"]) for each in found["checks"]] == [(name, "ok") for name in names]
    timings = [each["timing"] for each in found["checks"][: len(families.FAMILIES)]]
    assert all(each["time_over_copy"] == each["seconds"] / each["copy_seconds"] and each["bytes"] for each in timings)


def test_batches_reach_torch(cli, device, only):
    torch = pytest.importorskip("torch")
    only("pipeline into torch")
    status, out, _ = cli("check", "--device", device)
    assert status == 0 and "All held: 1 check" in out
    assert ("side stream" in out) == (device == "cuda" and torch.cuda.is_available())


def test_what_is_missing_is_named_and_is_no_failure(cli, only, monkeypatch):
    only("pool", "pipeline into torch")
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "torch" else find_spec(name))
    status, out, _ = cli("check")
    assert status == 0 and "not run" in out and "needs torch" in out and "All held: 1 check" in out
    assert ("No GPU was checked" in out) != ak.device.cuda_available()


def test_a_device_that_does_not_exist_is_a_mistake(cli):
    assert "cuda" in cli.refusal("check", "--device", "cuda:99")


@pytest.mark.parametrize("family", families.FAMILIES, ids=lambda family: family.name)
def test_one_wrong_value_is_found(family):
    def spoiled(result):
        array = family.after(result).copy()
        array.flat[-1] = array.flat[-1] ^ 8 if array.dtype == np.uint8 else np.nan
        return array

    with pytest.raises(Wrong):
        kernels.check(family._replace(after=spoiled), "cpu")


def test_a_fault_that_only_a_large_batch_shows_is_found(monkeypatch):
    monkeypatch.setattr(kernels, "_LONG_CALL", 10)
    family = families.Family("copy", lambda rng: rng.random((2, 9000)), lambda x: x + (len(x) > 2), lambda x, _: x, 0)
    with pytest.raises(Wrong, match="in a small batch"):
        kernels.check(family, "cpu")


def cuda_kernels():
    """Every kernel, by the name of its module and its own."""
    package = importlib.import_module("arraykit.kernels.cuda")
    kernel_type = importlib.import_module("arraykit.kernels.cuda.compile").Kernel
    modules = [
        importlib.import_module(f"{package.__name__}.{each.name}") for each in pkgutil.iter_modules(package.__path__)
    ]
    return {
        f"{module.__name__.rpartition('.')[2]}.{name}": value
        for module in modules
        for name, value in vars(module).items()
        if isinstance(value, kernel_type)
    }


@pytest.mark.slow
def test_every_family_of_cuda_kernels_is_launched(cli, cupy, only, monkeypatch):
    launched = set()
    for name, kernel in cuda_kernels().items():
        monkeypatch.setattr(
            kernel, "_load", lambda *key, name=name, load=kernel._load: launched.add(name) or load(*key)
        )
    only(*(name for name in EVERY if not name.startswith(("pipeline", "pool", "hand"))))
    cli.json("check")
    assert {name.partition(".")[0] for name in launched} == {name.partition(".")[0] for name in cuda_kernels()}


@pytest.mark.parametrize(
    ("kernel", "name"),
    [("convert.convert", "crop, mirror, normalize"), ("resample.resample", "resize"), ("blur.blur", "blur"),
     ("surveys.tabulate", "RandAugment"), ("checksums.checksums", "variables"), ("resample.resample", "pipeline"),
     ("jpeg.write_pixels", "JPEG decoding")],
)  # fmt: skip
def test_a_cuda_kernel_that_does_nothing_is_found(cupy, kernel, name):
    """In a new process, whose memory holds no right result of an earlier test."""
    printed = run_python(
        f"""
        from arraykit.cli import main
        from arraykit.cli.check import command as check
        from tests.cli.test_check import cuda_kernels

        cuda_kernels()[{kernel!r}]._load = lambda *key: lambda *arguments: None
        check._checks = lambda _, every=check._checks("cuda"): {{name: every[name] for name in ({name!r}, "transpose")}}
        assert main.main(["check"]) == 1
        """
    )
    assert printed.endswith(f"\nFAILED: {name}\n")


def test_a_cpu_kernel_that_raises_is_a_failure_and_the_rest_go_on(cli, only, monkeypatch):
    only("resize", "pool")
    monkeypatch.setattr(ak.ops, "resize", lambda *_: 1 / 0)
    found = cli.json("check", "--device", "cpu", status=1)
    assert found["failures"] == ["resize"] and [each["status"] for each in found["checks"]] == ["failed", "ok"]
    assert "ZeroDivisionError" in found["checks"][0]["detail"]


def test_a_pool_that_ignores_other_streams_is_found(softgpu, monkeypatch):
    monkeypatch.setattr(ak.TensorPool, "record_stream", lambda *_: None)
    with pytest.raises(Wrong, match="overwritten while in use"):
        pools.check("cuda:0")


def test_a_driver_whose_waits_for_the_device_do_nothing_is_found(softgpu):
    code = """
        from cuda.bindings import driver
        from arraykit.cli import main
        from arraykit.cli.check import command as check

        driver.cuCtxRecordEvent = lambda context, event: driver.cuEventRecord(event, 0)
        check._checks = lambda _, every=check._checks("cuda"): {"hand-over": every["hand-over"]}
        assert main.main(["check"]) == 1
    """
    assert "values differ from the results that were handed over" in run_python(code)


def test_a_pool_that_gives_a_block_twice_is_found(monkeypatch):
    memory = np.empty(1 << 20, np.int32)
    monkeypatch.setattr(ak.TensorPool, "empty", lambda _, length, dtype: memory[:length])
    with pytest.raises(Wrong, match="overwritten while in use"):
        pools.check("cpu")


def test_only_the_given_device_is_touched(softgpu):
    code = """
        import softgpu
        from arraykit.cli import main
        from arraykit.cli.check import command as check

        names = "resize", "pool", "hand-over"
        check._checks = lambda _, every=check._checks("cuda"): {name: every[name] for name in names}
        assert main.main(["check", "--device", "cuda:1"]) == 0 and softgpu.contexts() == [1]
    """
    assert run_python(code, SOFTGPU_DEVICES="2").startswith("cuda:1")
