"""What ``prep`` promises about the files that it writes, and those that it must not."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraykit.cli.destination import keys_of
from tests.cli.trees import contents, identities, results, started, wait_for, write_arrays, write_slow_images
from tests.pipelines import photo, pillow

ONES = np.ones((4, 5), "f4")


def test_a_rerun_does_only_what_is_missing_or_out_of_date(cli):
    write_arrays("in", {f"{name}.npy": ONES for name in ("kept", "removed", "cut", "changed", "disguised")})
    cli.json("prep", "in", "out")
    before, old = identities("out"), os.stat("in/disguised.npy")
    os.remove("out/removed.npy")
    os.truncate("out/cut.npy", 50)
    write_arrays("in", {"changed.npy": ONES[:2], "disguised.npy": ONES * 2, "new.npy": ONES})
    os.utime("in/disguised.npy", ns=(old.st_atime_ns, old.st_mtime_ns))
    summary = cli.json("prep", "in", "out")
    assert (summary["written"], summary["up_to_date"]) == (5, 1)
    assert contents("out") == contents("in") and identities("out")["kept.npy"] == before["kept.npy"]
    assert cli.json("prep", "in", "out", "--threads", 1)["written"] == 0

    for mean in (1, 2):  # the figures count, and not their file's name
        Path("stats.json").write_text(f'{{"mean": {mean}, "std": 2}}')
        assert cli.json("prep", "in", "out", "--normalize", "stats.json")["written"] == 6
        assert np.load("out/kept.npy")[0, 0] == (1 - mean) / 2


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_run_goes_on(cli, stop):
    words = "prep", write_slow_images("in", 300), "out", "--crop", 8
    with started("arraykit", *words, "--threads", 1, "--quiet", stderr=subprocess.PIPE) as process:
        wait_for(Path("out/000.npy").exists, process)
        process.send_signal(signal.SIGSTOP)
        assert "another prep is writing" in cli.refusal(*words)
        process.send_signal(stop)
        process.send_signal(signal.SIGCONT)
        assert (process.wait(), process.stderr.read()) in [(-signal.SIGKILL, ""), (130, "arraykit prep: interrupted\n")]
    before = identities("out")
    assert 0 < len(before) < 300 and cli.json(*words)["written"] == 300 - len(before)
    assert before.items() < identities("out").items() and os.listdir("out/.arraykit") == ["prep.sqlite"]
    made = list(contents("out").values())
    assert made == (made[:7] * 43)[:300]
    np.testing.assert_array_equal(np.load("out/000.npy"), pillow("in/000.png")[96:104, 146:154])


def test_a_full_disk_ends_the_run_and_leaves_no_part(cli):
    write_arrays("in", {"a.npy": np.ones(1 << 18)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        assert "File too large" in cli.refusal("prep", "in", "out", "--quiet")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not results("out") and cli.json("prep", "in", "out")["written"] == 1


@given(st.sets(st.text("ab./", min_size=1, max_size=5), max_size=12))
def test_no_two_names_share_a_key(names):
    assert len(set(keys_of(list(names)))) == len(names)


def test_inputs_with_one_stem(cli):
    write_arrays("in", {"a.npy": ONES})
    names = ["a.jpg", "a.png", "a.jpg.png", os.fsdecode(b"caf\xe9.png")]
    for index, name in enumerate(names):
        photo(8 + index, 8).save(Path("in", name))
    assert "4 results kept the input's extension" in cli("prep", "in", "out").out
    widths = {name: np.load(path).shape[1] for name, path in results("out").items()}
    assert widths == {"a.npy.npy": 5, "a.jpg.npy": 8, "a.png.npy": 9, "a.jpg.png.npy": 10, f"{names[3][:-4]}.npy": 11}


def test_a_result_that_cannot_take_its_name_fails_alone(cli):
    write_arrays("in", {"a.npy": ONES, "b.npy": ONES, "c/d.npy": ONES})
    Path("out/a.npy").mkdir(parents=True)
    Path("out/c").write_text("mine")
    assert [each["file"] for each in cli.json("prep", "in", "out", status=1)["failures"]] == ["c/d.npy", "a.npy"]
    assert contents("out") == {"b.npy": contents("in")["b.npy"], "c": b"mine"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("data/in data/in/", "is SRC itself"),
        ("data/in link", "is SRC itself"),
        ("data/in data/in/in", "has inputs"),
        ("data/in data", "would land in"),
        ("links data/in", "would overwrite the input"),
        ("data/in data/in/a.npy", "is not a folder"),
        ("data/in out --save-pipeline link/a.npy", "would overwrite the input"),
    ],
)
def test_inputs_are_never_overwritten(cli, words, message):
    before = contents(write_arrays("data/in", {"a.npy": ONES, "in/a.npy": ONES * 2}))
    Path("link").symlink_to("data/in")
    Path("links").mkdir()
    Path("links/a.npy").symlink_to("../data/in/a.npy")
    assert message in cli.refusal("prep", *words.split(), "--normalize", "zscore")
    assert contents("data/in") == before and not list(Path().rglob(".arraykit"))


def test_results_inside_the_source_are_no_inputs(cli):
    write_arrays(".", {"a.npy": ONES})
    assert [cli.json("prep", ".", "out")["written"] for _ in range(2)] == [1, 0]
    assert list(results("out")) == ["a.npy"]


def test_a_record_that_cannot_be_used(cli):
    cli.json("prep", write_arrays("in", {"a.npy": ONES}), "out")
    records = sqlite3.connect("out/.arraykit/prep.sqlite")
    records.execute("PRAGMA user_version = 2")
    records.close()
    assert "upgrade arraykit" in cli.refusal("prep", "in", "out")
    Path("out/.arraykit/prep.sqlite").write_bytes(b"damaged" * 100)
    assert "delete it" in cli.refusal("prep", "in", "out")


def test_a_record_of_version_1_opens(cli):
    """It is of another copy of the input, so the result is out of date."""
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "prep-v1", "out/.arraykit")
    write_arrays("in", {"a.npy": ONES})
    write_arrays("out", {"a.npy": ONES * 2})
    assert [cli.json("prep", "in", "out")["written"] for _ in range(2)] == [1, 0]
