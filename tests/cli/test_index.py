"""``arraykit index``."""

import gzip
import shlex
from pathlib import Path

import pytest

from benchmarks.server import serving
from tests.datasets import encoded, example, record, write_tar
from tests.pipeline.test_jpeg_index import check, size_of
from tests.pipelines import photo

pytestmark = pytest.mark.usefixtures("jpeg_index_folder")


@pytest.fixture(scope="module")
def jpegs():
    return [encoded(photo(300, 48, seed), "JPEG", quality=95) for seed in range(8)]


@pytest.fixture
def data(tmp_path, jpegs):
    """Eight JPEGs in all the containers, beside files that are none."""
    (root := tmp_path / "data" / "deep").mkdir(parents=True)
    (root / "a.JPG").write_bytes(jpegs[0])
    (root / "b.jpeg").write_bytes(jpegs[1])
    (root / "notes.txt").touch()
    write_tar(root / "s-0.tar", {"1.left.jpg": jpegs[2], "1.right.jpg": jpegs[3], "1.cls": b"0"})
    write_tar(root / "s-1.tar", {"2.jpg": jpegs[4], "2.png": encoded(photo(8, 8))})
    (root / "z.tar.gz").write_bytes(gzip.compress(write_tar(tmp_path / "z", {"3.jpg": jpegs[5]}).read_bytes()))
    (root / "train-00000-of-00001").write_bytes(b"".join(record(example({"image/encoded": [d]})) for d in jpegs[6:]))
    return root


def counts(result):
    return [result[name] for name in ("files", "added", "up_to_date", "passed_over")]


@pytest.mark.slow
def test_a_pipeline_finds_all_that_it_has_indexed(cli, data, jpegs, jpeg_index_folder):
    before = sorted(data.iterdir())
    assert counts(result := cli.json("index", "data")) == [8, 8, 0, 0]
    assert (result["folder"], result["bytes"]) == (str(jpeg_index_folder), size_of(jpeg_index_folder))
    assert cli("index", "data", "-q", "--threads", 1).out.startswith("8 JPEGs: 0 added, 8 there already\n")
    assert sorted(data.iterdir()) == before
    Path("loose").mkdir()
    for number, each in enumerate(jpegs):
        Path(f"loose/{number}.jpg").write_bytes(each)
    assert check(Path("loose"), jpegs) == [8, 0]


def test_files_patterns_and_urls(cli, data, jpegs):
    Path("mine.bin").write_bytes(record(example({"raw": [jpegs[7]]})))
    assert counts(cli.json("index", "data/deep/a.JPG", "data/deep/s-{0..1}.tar")) == [4, 4, 0, 0]
    assert counts(cli.json("index", "mine.bin", "--key", "raw")) == [1, 1, 0, 0]
    pytest.importorskip("aiohttp")
    with serving(data, 0) as url:
        assert counts(cli.json("index", f"{url}/s-{{0..1}}.tar", f"{url}/b.jpeg")) == [4, 1, 3, 0]


def test_what_gets_no_record_is_counted_and_what_cannot_be_read_is_listed(cli, data, jpegs):
    (data / "progressive.jpg").write_bytes(encoded(photo(40, 40), "JPEG", progressive=True))
    (data / "cut.jpg").write_bytes(jpegs[0][:-500])
    (data / "empty.jpg").touch()
    (data / "cut.tar").write_bytes((data / "s-1.tar").read_bytes()[:1000])
    result = cli.json("index", "data", status=1)
    assert counts(result) == [11, 8, 0, 3]
    assert [Path(each["file"]).relative_to(data).parts[0] for each in result["failures"]] == ["cut.tar"]


def test_showing_and_clearing(cli, data, jpeg_index_folder):
    assert cli.json("index")["bytes"] == 0 and not jpeg_index_folder.exists()
    nbytes = cli.json("index", "data")["bytes"]
    (jpeg_index_folder / "other").touch()
    assert "nowhere" in cli.refusal("index", "nowhere", "--clear") and cli.json("index")["bytes"] == nbytes > 0
    assert counts(cli.json("index", "data", "--clear")) == [8, 8, 0, 0]
    assert cli.json("index", "--clear")["bytes"] == 0
    assert [path.name for path in jpeg_index_folder.iterdir()] == ["other"]


@pytest.mark.parametrize(
    ("words", "variables", "message"),
    [
        ("nowhere", {}, "nowhere does not exist"),
        ("empty", {}, "has no JPEGs, tar files or TFRecord files"),
        ("'data/deep/*.txt'", {}, "check the pattern"),
        ("data/deep/s-0.tar --key raw", {}, "--key is for TFRecord files"),
        ("data", {"ARRAYKIT_JPEG_INDEX": "off"}, "switched off"),
        ("data", {"ARRAYKIT_JPEG_INDEX": "data/deep/notes.txt/index"}, "cannot be written"),
        ("data", {"ARRAYKIT_JPEG_INDEX_LIMIT": "4400"}, "raise ARRAYKIT_JPEG_INDEX_LIMIT"),
        ("data", {"ARRAYKIT_JPEG_INDEX_LIMIT": "much"}, "got 'much'"),
    ],
)
def test_a_mistake_gets_one_line(cli, data, monkeypatch, words, variables, message):
    Path("empty").mkdir()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert message in cli.refusal("index", "-q", *shlex.split(words))
