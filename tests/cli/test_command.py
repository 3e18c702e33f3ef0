"""The command as a whole: its help, its mistakes, and the imports that keep it quick."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import arraykit as ak
from arraykit.cli import arguments
from tests.processes import ROOT, run_python

COMMANDS = ["prep", "stats", "index", "show", "preview", "run", "trace", "info"]


def test_help_loads_nothing_heavy():
    printed = run_python(
        """
        import atexit, runpy, sys
        atexit.register(lambda: print(sorted({"numpy", "numba", "PIL", "tqdm"} & set(sys.modules))))
        sys.argv[1:] = ["--help"]
        runpy.run_module("arraykit", run_name="__main__")
        """
    )
    assert printed.endswith("\n[]\n") and all(f"arraykit {name}" in printed for name in COMMANDS)


def test_it_works_with_stdout_and_stderr_closed(photos, tmp_path):
    words = [sys.executable, "-m", "arraykit", "prep", photos, tmp_path / "out"]
    subprocess.run(["sh", "-c", '"$@" >&- 2>&-', "sh", *words], cwd=ROOT, check=True, timeout=600)
    assert len(list(tmp_path.rglob("*.npy"))) == 10


def test_using_every_name_loads_no_framework():
    run_python(
        """
        import sys, arraykit
        assert all(hasattr(arraykit, name) for name in dir(arraykit))
        assert not {"cupy", "torch", "dask", "jax", "matplotlib", "numba.cuda", "nvidia"} & set(sys.modules)
        """
    )


def test_the_package_gives_each_of_its_names():
    assert set(dir(ak)) > set(ak.__all__)
    assert ak.Pipeline is ak.pipeline.Pipeline and not hasattr(ak, "nothing")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_examples_in_the_help_parse(cli, command):
    status, out, _ = cli(command, "--help")
    examples = [shlex.split(line)[1:] for line in out.partition("examples:\n")[2].splitlines()]
    assert status == 0 and len(examples) >= 2 and all(arguments.parse(each).command == command for each in examples)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "COMMAND"),
        ("perp", "'perp'"),
        ("prep in", "DST"),
        ("prep in ''", "must not be empty"),
        ("prep nowhere out", "nowhere does not exist"),
        ("prep /dev/null out", "neither a folder nor"),
        ("prep empty out", "has no images"),
        ("prep in out --res 8", "--res 8; see 'arraykit prep --help'"),
        ("prep in out --resize 0x8", "'0x8'"),
        ("prep in out --resize 99999x99999", "99999x99999"),
        ("prep in out --resize 8 --crop 9", "does not fit"),
        ("prep in out --normalize z-score", "zscore, minmax, imagenet"),
        ("prep in out --normalize zscore --dtype uint8", "float dtype"),
        ("prep in out --dtype bfloat16", "--sparse"),
        ("prep in out --input-layout CHW", "only images"),
        ("prep in out --threads 0", "from 1"),
        ("prep in out --device gpu", "cuda"),
        ("prep in out --device cuda:99", "cuda"),
        ("prep in out --pipeline a.pb --resize 8", "--resize cannot go with --pipeline"),
        ("prep in out --pipeline a.pb", "a.pb: No such file"),
        ("prep in out --pipeline in/a/00.jpg", "damaged or of another kind"),
        ("prep in out --save-pipeline nowhere/a.pb", "missing"),
        ("stats in -o empty", "not a regular file"),
        ("show nothing", "nothing: No such file"),
        ("show in", "is in the folder; give a pipeline"),
        ("preview a.pb -o sheet.txt", ".png"),
    ],
)
def test_a_mistake_gets_one_line(cli, photos, words, message):
    Path("in").symlink_to(photos)
    Path("empty").mkdir()
    assert message in cli.refusal(*shlex.split(words)) and not Path("out").exists()


@pytest.mark.parametrize(
    ("module", "words", "extra"),
    [("matplotlib", ["trace", "a.csv"], "plot"), ("distributed", ["stats", "in", "--scheduler", "unused"], "dask")],
)
def test_a_missing_extra_is_named(cli, photos, monkeypatch, module, words, extra):
    Path("in").symlink_to(photos)
    monkeypatch.setitem(sys.modules, module, None)
    assert f"arraykit-gpu[{extra}]" in cli.refusal(*words)


def test_arrays_do_not_wait_for_the_engine():
    run_python("import sys, arraykit.cli.prep.command; assert 'arraykit.pipeline' not in sys.modules")
