"""``arraykit run``."""

import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from PIL import Image

from tests.processes import ROOT

MiB = 1 << 20
pytestmark = pytest.mark.usefixtures("in_a_folder")


@pytest.fixture
def in_a_folder(tmp_path, monkeypatch):
    pytest.importorskip("cupy")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)])))


def start(program, *words, name="job.py"):
    Path(name).write_text(textwrap.dedent(program))
    command = [sys.executable, "-m", "arraykit", "run", *words]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def run(program, *words, status=0, name="job.py"):
    process = start(program, *words, name=name)
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, err
    return out, err


@pytest.mark.parametrize("target", [["job.py"], ["--", "job.py"], ["-m", "job"]])
def test_the_program_runs_as_under_python(monkeypatch, tmp_path, target):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("hidden = True")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}")
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    program = """
        import os, sitecustomize, sys
        heavy = sorted({"numpy", "cupy", "numba"} & set(sys.modules))
        print(__name__, sys.argv, sys.path, sitecustomize.hidden, heavy, os.getenv("OPENBLAS_NUM_THREADS"))
        sys.exit(7)
    """
    arguments = ["--limit", "a b", "--", "-m", "--json", "--help"]
    printed = run(program, "--spill", *target, *arguments, status=7)
    plain = subprocess.run([sys.executable, *target, *arguments], capture_output=True, text=True, check=False)
    assert printed == (plain.stdout, "")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give a script"),
        (["-m"], "give a script"),
        (["nothing.py"], "nothing.py does not exist"),
        (["python", "job.py"], "leave that word out"),
        (["--limit", "0.8", "job.py"], "--limit must be"),
        (["--report", "memory.doc", "job.py"], ".html"),
        (["--report", "nowhere/memory.png", "job.py"], "missing"),
        (["--spil", "job.py"], "--spil"),
    ],
)
def test_a_mistake_is_refused_before_the_program_starts(cli, words, message):
    Path("job.py").write_text("open('ran', 'w')")
    assert message in cli.refusal("run", *words) and not Path("ran").exists()


def test_every_process_is_on_the_pool_and_in_the_report(cupy):
    program = """
        import multiprocessing, subprocess, sys
        import cupy

        def work(mebibytes):
            pool = cupy.get_default_memory_pool()
            kept = cupy.empty(mebibytes << 20, "uint8")
            assert type(kept.data.mem).__name__ == "PoolMemory"
            assert (pool.used_bytes(), pool.get_limit()) == (kept.nbytes, 64 << 20)

        if __name__ == "__main__":
            for method, mebibytes in ("fork", 1), ("spawn", 2):  # a fork works only if the driver has not started
                with multiprocessing.get_context(method).Pool(1) as workers:  # which are killed, and do not exit
                    workers.apply(work, [mebibytes])
            only_numba = "from numba import cuda; cuda.device_array(3 << 20, 'uint8')"
            subprocess.run([sys.executable, "-c", only_numba], check=True)
            work(4)
    """
    out, err = run(program, "--limit", "64MiB", "--json", "job.py")
    pools = json.loads(out)["pools"]
    assert err == "" and [pool["main"] for pool in pools] == [True, False, False, False]
    assert sorted(pool["peak_live_bytes"] for pool in pools) == [MiB, 2 * MiB, 3 * MiB, 4 * MiB]


def test_the_report_names_the_lines_that_own_the_peak_even_if_the_program_fails(cupy):
    pytest.importorskip("matplotlib")
    program = """\
        import cupy
        def make(mebibytes):
            return cupy.empty(mebibytes << 20, "uint8")
        make(9)
        small = [make(1), make(1)]
        large = make(12)
        del small, large
        make(99)
    """
    name = "<b>$x_^$.py"
    out, err = run(program, "--limit=32MiB", "--report", "memory.html", name, name=name, status=1)
    page = Path("memory.html").read_text()
    assert out == "" and "OutOfMemoryError" in err and err.endswith("wrote memory.html\n")
    assert f"12.0 MiB  1 block   {name}:3 < {name}:6\n  2.0 MiB   2 blocks  {name}:3 < {name}:5\n" in err
    assert "14.0 MiB" in page and "&lt;b&gt;$x_^$.py:6" in page and "<b>" not in page and "image/png" in page


def test_live_data_of_three_times_the_limit_finish_with_spill(softgpu):
    pytest.importorskip("matplotlib")
    program = """
        import cupy
        parts = [cupy.empty(4 << 20, "uint8") for _ in range(12)]
        for n, part in enumerate(parts):
            part.data.memset_async(n, part.nbytes)
        print([set(part.get()[::999].tolist()) for part in parts] == [{n} for n in range(12)])
    """
    assert "spill=True" in run(program, "--limit", "16MiB", "job.py", status=1)[1]
    assert run(program, "--limit", "16MiB", "--spill", "--report", "memory.json", "job.py")[0] == "True\n"
    (pool,) = json.loads(Path("memory.json").read_text())["pools"]
    assert [pool[f"peak_{name}_bytes"] // MiB for name in ("live", "reserved", "spilled")] == [48, 16, 32]
    assert (0xD6, 0x27, 0x28) in {colour for _, colour in Image.open("memory.png").convert("RGB").getcolors(1 << 20)}


def test_torch_and_cupy_each_take_most_of_the_device_in_turn(softgpu, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setenv("SOFTGPU_MEMORY_MIB", "200")
    program = """
        import torch, cupy
        for _ in range(3):
            torch.empty(160 << 20, dtype=torch.uint8, device="cuda")
            cupy.empty(160 << 20, "uint8")
        print(torch.cuda.max_memory_allocated() >> 20)
    """
    assert "install(torch=True)" in run(program, "job.py", status=1)[1]
    assert run(program, "--torch", "job.py") == ("160\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("words", [[], ["--report", "memory.svg"]])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_reaches_the_program(words, number):
    pytest.importorskip("matplotlib")
    program = f"""
        import signal, sys, time
        signal.signal({int(number)}, lambda *_: sys.exit(5))
        print(flush=True)
        time.sleep(600)
    """
    process = start(program, *words, "job.py")
    process.stdout.readline()
    process.send_signal(number)
    _, err = process.communicate(timeout=600)
    assert process.returncode == 5
    assert ("had no requests" in err) == Path("memory.svg").exists() == bool(words)
