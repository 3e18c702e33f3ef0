"""The JPEG restart index is shared and bounded, and whatever befalls it, the pixels are Pillow's."""

import io
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from arraykit import fn
from arraykit.formats import jpeg_index
from arraykit.kernels.cpu.jpeg import store
from tests.arrays import assert_same_bytes
from tests.datasets import encoded, example, record, write_tar
from tests.kernels.jpeg_kernels import GuardedKernels
from tests.pipelines import photo, pipeline, samples
from tests.processes import ROOT, run_python

COUNT, HEIGHT, WIDTH = 8, 48, 300
TABLE, RECORDS = "v1.table", "v1.records"

pytestmark = pytest.mark.usefixtures("jpeg_index_folder")


@pytest.fixture(scope="module")
def jpegs():
    pictures = (photo(WIDTH, HEIGHT, seed) for seed in range(COUNT))
    return [encoded(each, "JPEG", quality=95, subsampling=seed % 3) for seed, each in enumerate(pictures)]


@pytest.fixture
def root(tmp_path, jpegs):
    (tmp_path / "data").mkdir()
    for number, data in enumerate(jpegs):
        (tmp_path / "data" / f"{number}.jpg").write_bytes(data)
    return tmp_path / "data"


def check(read, jpegs, device="cpu"):
    """Decodes a window of each file, as a new run would. Returns how many records it found, and how many it added."""
    jpeg_index._keeper = jpeg_index._Keeper()

    def graph():
        files = read() if callable(read) else fn.readers.file(read)[0]
        return fn.center_crop(fn.decoders.image(files), crop=(20, 40))

    pipe = pipeline(device, graph, len(jpegs))
    decoded = samples([next(iter(pipe))])
    for (_, pixels), data in zip(decoded, jpegs, strict=True):
        assert_same_bytes(pixels, np.asarray(Image.open(io.BytesIO(data)))[14:34, 130:170])
    pipe.close()
    return np.minimum(jpeg_index.current().handle[[store.FOUND, store.ADDED]], len(jpegs)).tolist()


def size_of(folder):
    return sum(path.stat().st_size for path in folder.iterdir())


def distinct(count):
    """Small files that differ only after their end."""
    jpeg = encoded(photo(8, 8), "JPEG")
    return [jpeg + number.to_bytes(4) for number in range(count)]


def test_a_file_is_known_again_in_any_container(device, root, jpegs, tmp_path, jpeg_index_folder):
    assert check(root, jpegs, device)[1] == COUNT
    size = size_of(jpeg_index_folder)
    tar = write_tar(tmp_path / "a.tar", {f"{number}.jpg": data for number, data in enumerate(jpegs)})
    (tmp_path / "a.tfrecord").write_bytes(b"".join(record(example({"image/encoded": [data]})) for data in jpegs))
    readers = lambda: fn.readers.webdataset(tar), lambda: fn.readers.tfrecord(tmp_path / "a.tfrecord")["image/encoded"]
    for read in (root, *readers):
        assert check(read, jpegs, device) == [COUNT, 0]
    assert size_of(jpeg_index_folder) == size and len(list(root.iterdir())) == COUNT
    assert not any(path.stat().st_mode & 0o077 for path in (jpeg_index_folder, *jpeg_index_folder.iterdir()))


def test_a_file_that_changes_but_keeps_its_size_and_time(device, root, jpegs):
    jpegs = [data.ljust(20_000, b"\0") for data in jpegs]
    for turn in range(2):
        others = [encoded(photo(WIDTH, HEIGHT, 50 + seed), "JPEG", quality=95) for seed in range(COUNT)]
        files = [data.ljust(20_000, b"\0") for data in others] if turn else jpegs
        for number, data in enumerate(files):
            (root / f"{number}.jpg").write_bytes(data)
            os.utime(root / f"{number}.jpg", ns=(1, 1))
        assert check(root, files, device)[1] == COUNT


def flip_bits(path, rng):
    data = np.fromfile(path, np.uint8)
    places = rng.choice(np.flatnonzero(data), 5)
    data[places] ^= np.uint8(1) << rng.integers(8, size=5, dtype=np.uint8)
    data.tofile(path)


DAMAGE = {
    "bits": flip_bits,
    "cut": lambda path, rng: os.truncate(path, rng.integers(path.stat().st_size)),
    "noise": lambda path, rng: path.write_bytes(rng.bytes(path.stat().st_size)),
    "zeros": lambda path, rng: path.write_bytes(bytes(path.stat().st_size)),
    "shifted": lambda path, rng: path.write_bytes(np.roll(np.fromfile(path, np.int64), rng.integers(1, 30)).tobytes()),
    "gone": lambda path, rng: path.unlink(),
}


@pytest.mark.parametrize("name", [TABLE, RECORDS])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_index_changes_no_pixel_and_mends(root, jpegs, jpeg_index_folder, damage, name):
    for seed in range(3):
        shutil.rmtree(jpeg_index_folder, ignore_errors=True)
        check(root, jpegs)
        DAMAGE[damage](jpeg_index_folder / name, np.random.default_rng(seed))
        check(root, jpegs)
        assert check(root, jpegs) == [COUNT, 0]


def test_no_damaged_bit_of_a_record_gets_through(jpegs, jpeg_index_folder):
    kernels, index = GuardedKernels(), jpeg_index.current()
    good = kernels.index(jpegs[2], index.handle)
    table = (jpeg_index_folder / TABLE).read_bytes()
    for bit in range(8 * len(good)):
        damaged = good.copy()
        damaged[bit // 8] ^= 1 << bit % 8
        for name, data in ((RECORDS, damaged), (TABLE, table)):
            with open(jpeg_index_folder / name, "r+b") as file:
                file.write(data)
        assert_same_bytes(kernels.index(jpegs[2], index.handle), good)
    assert index.handle[store.FOUND] == 0


@pytest.mark.parametrize("obstacle", ["a file for its folder", "a folder", "a link", "a pipe"])
def test_a_place_that_cannot_be_used_is_no_error(root, jpegs, jpeg_index_folder, obstacle):
    if obstacle == "a file for its folder":
        jpeg_index_folder.touch()
    else:
        jpeg_index_folder.mkdir()
        make = {"a folder": os.mkdir, "a link": lambda path: path.symlink_to(root / "0.jpg"), "a pipe": os.mkfifo}
        make[obstacle](jpeg_index_folder / RECORDS)
    assert check(root, jpegs) == [0, 0] and (root / "0.jpg").read_bytes() == jpegs[0]


def test_an_index_that_is_read_only_is_still_used(root, jpegs, monkeypatch):
    (root / "7.jpg").unlink()
    check(root, jpegs[:7])
    (root / "7.jpg").write_bytes(jpegs[7])
    open_file = os.open

    def refusing(path, flags, *others, **options):  # permissions would not stop the superuser
        if flags & os.O_RDWR and "jpeg index" in str(path):
            raise OSError(30, "Read-only file system")
        return open_file(path, flags, *others, **options)

    monkeypatch.setattr(os, "open", refusing)
    found, added = check(root, jpegs)
    assert found >= 7 and added == 0


def test_a_disk_that_fills_up_in_the_middle_of_a_write(root, jpegs, jpeg_index_folder):
    """A limit on the size of files makes writes fall short, and then fail, as a full disk does."""
    run_python(
        f"""
        import resource, shutil
        from pathlib import Path
        from tests.pipeline.test_jpeg_index import check
        root = Path({str(root)!r})
        jpegs = [path.read_bytes() for path in sorted(root.iterdir())]
        for most in (resource.RLIM_INFINITY, 0, 1500, 100):
            shutil.rmtree({str(jpeg_index_folder)!r}, ignore_errors=True)
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, resource.RLIM_INFINITY))
            assert (check(root, jpegs)[1] == len(jpegs)) == (most == resource.RLIM_INFINITY)
        """
    )
    assert (jpeg_index_folder / RECORDS).stat().st_size == 100
    assert check(root, jpegs)[1] == COUNT and check(root, jpegs) == [COUNT, 0]


def test_processes_and_threads_write_at_once():
    """There are enough files for three levels of the table."""
    program = """
import sys
from tests.pipeline.test_jpeg_index import GuardedKernels, distinct, jpeg_index
kernels, index, files = GuardedKernels(), jpeg_index.current(), distinct(6000)
kernels.index(files[0], index.handle)
print(flush=True)
for data in files[::3]:
    kernels.index(data, index.handle)
"""
    files, index = distinct(6000), jpeg_index.current()

    def add(share):
        kernels = GuardedKernels()
        return [kernels.index(data, index.handle) for data in share]

    with subprocess.Popen([sys.executable, "-c", program], cwd=ROOT, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(add, (files[1::3], files[2::3])))
    assert other.returncode == 0
    kernels = GuardedKernels()
    assert np.array_equal(add(files), [kernels.index(data) for data in files])
    assert index.handle[store.FOUND] >= len(files) - 5  # two writers may, very seldom, take the same slot


def test_it_keeps_to_its_limit_and_a_later_run_makes_room_once(jpeg_index_folder, monkeypatch):
    monkeypatch.setenv("ARRAYKIT_JPEG_INDEX_LIMIT", "12KiB")
    kernels, files = GuardedKernels(), distinct(600)

    def run(files):
        """Three epochs. Returns how many files the last found."""
        keeper = jpeg_index._Keeper()
        for _ in range(3):
            before = keeper.current().handle[store.FOUND]
            for data in files:
                kernels.index(data, keeper.current().handle)
                assert size_of(jpeg_index_folder) <= 12 << 10
        return keeper.current().handle[store.FOUND] - before

    assert run(files[:300]) == 146  # of 56 bytes, beside the table's 4 KiB
    assert run(files[:200]) == 146
    assert run(files[300:400]) == 100
    assert run(files[400:]) == 146
    monkeypatch.setenv("ARRAYKIT_JPEG_INDEX_LIMIT", "8000")
    assert jpeg_index.current().nbytes() == 0


def test_it_may_be_deleted_during_a_run(jpeg_index_folder, monkeypatch):
    monkeypatch.setattr(jpeg_index, "_REVIEW_SECONDS", -1)
    kernels, (file,), keeper = GuardedKernels(), distinct(1), jpeg_index._Keeper()
    good = kernels.index(file, (first := keeper.current()).handle)
    shutil.rmtree(jpeg_index_folder)
    for index in (first, keeper.current()):
        assert_same_bytes(kernels.index(file, index.handle), good)
    assert (jpeg_index_folder / RECORDS).read_bytes() == good.tobytes()


@pytest.mark.parametrize(
    ("variables", "place"),
    [
        ({}, "home/.cache/arraykit/jpeg-index"),
        ({"XDG_CACHE_HOME": "{}/caches"}, "caches/arraykit/jpeg-index"),
        ({"ARRAYKIT_JPEG_INDEX": "1", "XDG_CACHE_HOME": "relative"}, "home/.cache/arraykit/jpeg-index"),
        ({"ARRAYKIT_JPEG_INDEX": "~/mine"}, "home/mine"),
        ({"ARRAYKIT_JPEG_INDEX": " Off "}, None),
        ({"ARRAYKIT_JPEG_INDEX": "0"}, None),
        ({"ARRAYKIT_JPEG_INDEX_LIMIT": "0"}, None),
    ],
)
def test_it_can_be_moved_or_switched_off(root, jpegs, tmp_path, monkeypatch, variables, place):
    check(root, jpegs)  # so that the kernels are not looked for in the other cache folder
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    monkeypatch.delenv("ARRAYKIT_JPEG_INDEX")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for name, value in ({"HOME": "{}/home"} | variables).items():
        monkeypatch.setenv(name, value.format(tmp_path))
    assert check(root, jpegs)[1] == (COUNT if place else 0)
    written = {path for path in set(tmp_path.rglob("*")) - before if path.is_file()}
    assert written == ({tmp_path / place / TABLE, tmp_path / place / RECORDS} if place else set())


@pytest.mark.parametrize("limit", ["lots", "-1", "50%", "1,5GB"])
def test_a_limit_that_is_no_size_is_an_error(root, jpegs, monkeypatch, limit):
    monkeypatch.setenv("ARRAYKIT_JPEG_INDEX_LIMIT", limit)
    with pytest.raises(ValueError, match=f"ARRAYKIT_JPEG_INDEX_LIMIT must be .* got '{limit}'"):
        check(root, jpegs)


def test_an_index_of_version_1_is_read(jpeg_index_folder):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "jpeg-index-v1", jpeg_index_folder)
    kernels, index = GuardedKernels(), jpeg_index.current()
    for path in jpeg_index_folder.glob("*.jpg"):
        kernels.index(path.read_bytes(), index.handle)
    assert index.handle[[store.FOUND, store.ADDED]].tolist() == [3, 0]
