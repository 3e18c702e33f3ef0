"""Real Dask processes, on loopback."""

import contextlib
import filecmp
import json
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

import arraykit as ak
from tests.arrays import noise
from tests.cli.trees import ENVIRONMENT, contents, results, started, wait_for, write_arrays, write_slow_images

distributed = pytest.importorskip("distributed")

LOCAL = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


def start_scheduler(stack):
    scheduler = stack.enter_context(started("dask", "scheduler", *LOCAL, "--port", 0, "--scheduler-file", "at"))
    wait_for(lambda: Path("at").exists() and Path("at").read_text().endswith("}"), scheduler)
    return json.loads(Path("at").read_text())["address"]


def check_that_one_array_is_split(cli, address):
    np.save("large.npy", np.resize(noise((999_983,), "u2"), (40, 1000, 1000)))
    flags = "--resize", "30x100x100", "--interpolation", "linear", "--normalize", "zscore"
    with distributed.Client(address, set_as_default=False) as client, distributed.get_task_stream(client) as tasks:
        cli.json("prep", "large.npy", "split.npy", "--normalize", "zscore", "--scheduler", address)
    assert len({task["worker"] for task in tasks.data}) == 2 and len(tasks.data) > 10
    cli.json("prep", "large.npy", "here.npy", "--normalize", "zscore")
    assert filecmp.cmp("split.npy", "here.npy", shallow=False)
    cli.json("prep", "large.npy", "split.zarr", *flags, "--scheduler", address)
    cli.json("prep", "large.npy", "here.zarr", *flags)
    assert contents("split.zarr") == contents("here.zarr")
    assert cli.json("stats", "large.npy", "--scheduler", address) == cli.json("stats", "large.npy")
    for name in ("large.npy", "split.npy", "here.npy"):
        Path(name).unlink()


@pytest.mark.slow
def test_results_equal_a_local_run_also_when_a_worker_is_killed(cli):
    write_slow_images("in", 300)
    write_arrays("in", {f"arrays/{n}.npy": noise((20 + n, 30, 3), "f4", n) for n in range(5)})
    Path("in/bad.jpg").write_text("no image")
    steps = "--crop", 16, "--normalize", "zscore"
    with contextlib.ExitStack() as stack:
        address = start_scheduler(stack)
        workers = [
            stack.enter_context(started("dask", "worker", address, *LOCAL, "--no-nanny", "--nthreads", 1, cwd="/"))
            for _ in range(2)
        ]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        assert cli.json("stats", "in", "--scheduler", address, status=1) == cli.json("stats", "in", status=1)

        check_that_one_array_is_split(cli, address)

        words = "arraykit", "prep", "in", "remote", *steps, "--scheduler", address, "--json"
        with started(*words, stdout=subprocess.PIPE) as command:
            wait_for(Path("remote/arrays/0.npy").exists, command)
            workers[0].send_signal(signal.SIGKILL)
            assert len(results("remote")) < 305
            remote = json.loads(command.communicate(timeout=120)[0])

        Path("bare").mkdir()
        Path("bare/arraykit.py").write_text("raise ImportError('not installed')")
        bare = "dask", "worker", address, *LOCAL, "--no-nanny"
        with (
            started(*bare, env=ENVIRONMENT | {"PYTHONPATH": "bare"}),
            distributed.Client(address, set_as_default=False) as client,
        ):
            client.wait_for_workers(2, timeout=120)
            assert "lacks arraykit" in cli.refusal("stats", "in", "--scheduler", address)
    local = cli.json("prep", "in", "local", *steps, status=1)
    assert (command.returncode, remote["written"], remote["failures"]) == (1, 305, local["failures"])
    assert contents("remote") == contents("local")
    assert cli.json("prep", "in", "remote", *steps, status=1)["up_to_date"] == 305


def test_a_worker_with_a_gpu(cli, cupy, photos):
    shutil.copytree(photos, "in")
    write_arrays("in", {"a.npy": noise((20, 30, 3), "f4")})
    Path("in/bad.jpg").write_text("no image")
    steps = "--resize", 12, "--crop", 8, "--normalize", "imagenet", "--device", "cuda"
    local = cli.json("prep", "in", "local", *steps, status=1)
    with contextlib.ExitStack() as stack:
        address = start_scheduler(stack)
        stack.enter_context(started("dask", "worker", address, *LOCAL, "--no-nanny", "--nthreads", 2))
        remote = cli.json("prep", "in", "remote", *steps, "--threads", 2, "--scheduler", address, status=1)
        assert "cuda:99" in cli.refusal("prep", "in", "other", "--device", "cuda:99", "--scheduler", address, "-q")
        with distributed.Client(address, set_as_default=False) as client:
            assert all(client.run(lambda: ak.default_pool("cuda").alloc_count()).values())
    assert (remote["written"], remote["failures"]) == (11, local["failures"])
    assert contents("remote") == contents("local")


def test_a_scheduler_that_does_not_answer(cli, photos, monkeypatch):
    monkeypatch.setattr("arraykit.cli.parallel.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        assert f"{address} cannot be reached" in cli.refusal("prep", photos, "out", "--scheduler", address)
    assert not Path("out").exists()
