"""What ``prep`` promises about the files that it writes, and those that it must not."""

import contextlib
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

from arraykit.cli.prep.destination import keys_of
from tests.cli.trees import contents, identities, results, started, wait_for, write_arrays, write_slow_images
from tests.pipelines import photo, pillow
from tests.processes import complaints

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


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT], ids=lambda stop: stop.name)
def test_a_stopped_run_goes_on(cli, stop):
    words = "prep", write_slow_images("in", 300), "out", "--crop", 8
    with started("arraykit", *words, "--threads", 1, "--quiet", stderr=subprocess.PIPE) as process:
        wait_for(Path("out/000.npy").exists, process)
        process.send_signal(signal.SIGSTOP)
        assert "another prep is writing" in cli.refusal(*words)
        process.send_signal(stop)
        process.send_signal(signal.SIGCONT)
        assert (process.wait(), complaints(process.stderr.read())) in [
            (-signal.SIGKILL, ""),
            (130, "arraykit prep: interrupted\n"),
        ]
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


def unmark(root):
    """Leaves a ledger with only the table that it must have."""
    with contextlib.closing(sqlite3.connect(f"{root}/.arraykit/prep.sqlite")) as records:
        records.executescript("DROP TABLE marks; DROP TABLE unmarked")


def later(path, seconds=10):
    status = os.stat(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns + seconds * 10**9))


@pytest.mark.parametrize("has_ledger", [False, True])
def test_files_that_prep_did_not_write_stay_unless_it_is_told(cli, has_ledger):
    if has_ledger:
        cli.json("prep", write_arrays("in", {"first.npy": ONES}), "labels")
    write_arrays("in", {"a.npy": ONES, "b.npy": ONES})
    before = contents(write_arrays("labels", {"b.npy": np.arange(5)}))
    assert "1 file that prep did not write and would replace, such as b.npy" in cli.refusal("prep", "in", "labels")
    assert contents("labels") == before and Path("labels/.arraykit").exists() == has_ledger
    assert cli.json("prep", "in", "labels", "--overwrite")["written"] == 2 and contents("labels") == contents("in")


def test_another_file_is_not_replaced_by_a_pipeline(cli):
    Path("notes").write_text("mine")
    words = "prep", write_arrays("in", {"a.npy": ONES}), "out", "--save-pipeline", "notes"
    assert "is no pipeline" in cli.refusal(*words) and Path("notes").read_text() == "mine"
    assert cli(*words, "--overwrite").status == cli(*words).status == 0


@pytest.mark.parametrize("is_marked", [False, True])
def test_a_result_that_was_edited_stays_and_one_that_was_copied_is_up_to_date(cli, is_marked):
    cli.json("prep", write_arrays("in", dict.fromkeys(["copied.npy", "edited.npy", "same.npy"], ONES)), "out")
    if not is_marked:
        unmark("out")
    write_arrays("out", {"edited.npy": ONES * 7})
    later("out/edited.npy"), later("out/copied.npy")
    before = identities("out")
    for _ in range(2):
        summary = cli.json("prep", "in", "out", "--prune", status=1)
        assert (summary["written"], summary["up_to_date"]) == (0, 2) and identities("out") == before
        assert "edited.npy in DST is not as prep left it" in summary["failures"][0]["problem"]
    assert cli.json("prep", "in", "out", "--overwrite")["written"] == 1 and contents("out") == contents("in")


def test_results_without_marks_are_replaced_when_the_steps_change(cli):
    cli.json("prep", write_arrays("in", {"a.npy": ONES}), "out")
    unmark("out")
    assert cli.json("prep", "in", "out", "--dtype", "float64")["written"] == 1


def test_a_result_that_a_kill_left_in_place_is_still_preps(cli, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    cli.json("prep", write_arrays("in", {"a.npy": ONES}), "out")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", interrupted)
        assert cli("prep", "in", "out", "--dtype", "uint8").status == 130
    assert cli.json("prep", "in", "out", "--dtype", "int8")["written"] == 1


def test_stale_results_are_named_and_removed_on_request(cli):
    cli.json("prep", write_arrays("in", dict.fromkeys(["bad.npy", "kept.npy", "old/\x1bgone.npy"], ONES)), "out")
    shutil.rmtree("in/old")
    Path("in/bad.npy").write_text("?")
    write_arrays("out", {"mine.npy": ONES})
    assert "2 stale results" in (text := cli("prep", "in", "out").out) and "  old/\\x1bgone.npy\n" in text
    assert cli.json("prep", "in", "out", status=1)["stale"] == ["bad.npy", "old/\x1bgone.npy"]
    assert len(results("out")) == 4 and len(cli.json("prep", "in", "out", "--prune", status=1)["removed"]) == 2
    assert sorted(os.listdir("out")) == [".arraykit", "kept.npy", "mine.npy"]


def test_results_are_inputs_only_where_they_were_asked_for(cli):
    write_arrays("data/raw", {"a.npy": ONES, "b.npy": ONES})
    Path("data/raw/notes.TXT").touch()
    for target in ("data/raw/one", "data/raw/two?", "data", "sets/train", "sets/val"):
        assert cli.json("prep", "data/raw", target)["files"] == 2
    write_arrays("sets/val", {"added.npy": ONES})
    assert [cli.json("stats", root)["files"] for root in ("data", "data/raw/one", "sets/val")] == [2, 2, 3]
    Path("sets/val/added.npy").unlink()
    assert cli.json("stats", "sets")["files"] == 4
    assert cli.json("stats", "data/raw")["passed_over"] == {"results of prep": 4, ".txt": 1}
    assert "passed over 5 other files (results of prep: 4, .txt: 1)" in cli("stats", "data/raw").out
