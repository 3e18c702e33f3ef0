"""Each format, against the library that owns it; and files that are cut, lie, or do not fit."""

import io
import itertools
import json
import os
import signal
import struct
import subprocess
import sys
import tracemalloc
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

import arraykit as ak
from arraykit.variables import TensorNameNotFound, VarStore
from arraykit.variables.files import safetensors_files
from tests.arrays import VIEWS, assert_same_bytes, noise, view_of
from tests.processes import ROOT
from tests.variables.stores import assert_holds, assortment, blank, store_of, values_of

INDEX = "model.safetensors.index.json"
FIRST_RELEASE = {"layer.w": np.array([[1.5, -2]], "bfloat16"), "layer.b": np.float32([0.25]), "steps": np.array(7)}
SMALL = {"a": np.float32([1, 2]), "b": np.int16([3, 4, 5])}


@pytest.fixture(params=["w.safetensors", INDEX, "w.npz", "w.pt"])
def path(request, tmp_path):
    if request.param == "w.pt":
        request.getfixturevalue("torch")
    return tmp_path / request.param


def save(store, path):
    store.save(path, **({"max_shard_bytes": 8} if path.name == INDEX else {}))


def read_by_its_library(path):
    """The shape and bytes of each tensor."""
    if path.name == INDEX:
        homes = json.loads(path.read_text())["weight_map"]
        return {name: read_by_its_library(path.with_name(shard))[name] for name, shard in homes.items()}
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return {name: (array.shape, array.tobytes()) for name, array in arrays.items()}
    if path.suffix == ".pt":
        import torch

        tensors = torch.load(path, weights_only=True).items()
        return {name: (tuple(t.shape), t.reshape(-1).view(torch.uint8).numpy().tobytes()) for name, t in tensors}
    return {name: (tuple(t["shape"]), bytes(t["data"])) for name, t in safetensors.deserialize(path.read_bytes())}


def test_round_trip(device, path):
    arrays = assortment()
    save(store_of(arrays, device), path)
    assert read_by_its_library(path) == {name: (array.shape, array.tobytes()) for name, array in arrays.items()}
    assert_holds(VarStore.from_file(path, device), arrays)
    store = store_of(blank(arrays), device)
    handle, storage = store["types.int8"], store["file"].array
    store.load(path)
    assert_holds(store, arrays)
    assert handle.dtype == np.int8 and not handle.requires_grad and store["file"].array is storage


def test_strided_and_big_endian_values(device, xp, path):
    values, store = noise((3, 4, 5), "float32"), VarStore(device)
    for view in VIEWS:
        store.root().add(view, view_of(xp, values, view))
    store.root().add("big", values.astype(">f4"))
    save(store, path)
    for variable in store.variables().values():
        variable.assign(0)
    store.load(path)
    assert_holds(store, dict.fromkeys(store, values))


@pytest.mark.parametrize("name", ["w", "w.ot", "w.bin", "w.PTH"])
def test_any_name_loads_back(tmp_path, torch, name):
    store_of(SMALL).save(str(tmp_path / name))
    assert_holds(VarStore.from_file(str(tmp_path / name), "cpu"), SMALL)
    assert zipfile.is_zipfile(tmp_path / name) == (name not in ("w", "w.ot"))


def test_the_first_release_wrote_these():
    for name in ["", "w.safetensors", "w.npz"]:
        assert_holds(VarStore.from_file(ROOT / "tests/fixtures/variables-v1" / name, "cpu"), FIRST_RELEASE)


def test_files_of_safetensors(device, tmp_path, torch):
    import safetensors.torch

    tensors = {name: torch.from_numpy(array) for name, array in assortment().items() if array.dtype != "bfloat16"}
    tensors["bfloat16"] = torch.tensor([1.5], dtype=torch.bfloat16)
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    VarStore.from_file(tmp_path, device).save(tmp_path / "again.safetensors", metadata={"step": "3"})
    with safetensors.safe_open(tmp_path / "again.safetensors", "pt") as file:
        assert file.metadata() == {"step": "3"}
        torch.testing.assert_close({n: file.get_tensor(n) for n in tensors}, tensors, rtol=0, atol=0, equal_nan=True)


def test_float8(device, tmp_path, torch):
    import safetensors.torch

    tensors = {"w": torch.tensor([0.5, -448]).to(torch.float8_e4m3fn)}
    safetensors.torch.save_file(tensors, tmp_path / "w.safetensors")
    store = VarStore.from_file(tmp_path / "w.safetensors", "cpu")
    store.save(tmp_path / "w.pt")
    assert torch.load(tmp_path / "w.pt")["w"].float().tolist() == [0.5, -448]
    assert VarStore.from_file(tmp_path / "w.pt", "cpu")["w"].dtype == "float8_e4m3fn"
    with pytest.raises(ValueError, match="npz cannot hold 'w'"):
        store.save(tmp_path / "w.npz")
    if device == "cuda":
        with pytest.raises(ValueError, match="CuPy has no float8_e4m3fn"):
            store.set_device(device)
    store.half()
    store.set_device(device)
    assert_holds(store, {"w": np.float16([0.5, -448])})


def test_files_of_numpy(device, tmp_path):
    values = noise((3, 4), "float32")
    arrays = {"big": values.astype(">f4"), "fortran": np.asfortranarray(values), "half": values.astype("bfloat16")}
    np.savez_compressed(tmp_path / "w.npz", **arrays, note="not numbers", pickled={"steps": 3})
    store = store_of(blank(arrays), device)
    store.load(tmp_path / "w.npz")
    assert_holds(store, {"big": values, "fortran": values, "half": arrays["half"]})
    with pytest.raises(ValueError, match="'note' is of <U11"):
        VarStore.from_file(tmp_path / "w.npz", device)


@pytest.mark.parametrize("zipped", [True, False])
def test_files_of_torch(tmp_path, torch, zipped):
    values = torch.arange(6.0).reshape(2, 3)
    state = {"w": torch.nn.Parameter(values.T), "epoch": 3, "sparse": values.to_sparse()}
    torch.save(state, tmp_path / "one.bin", _use_new_zipfile_serialization=zipped)
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": dict.fromkeys(state, "one.bin")}))
    store = store_of({"w": np.zeros((3, 2))})
    store.load(tmp_path)
    assert_holds(store, {"w": values.T.numpy()})
    with pytest.raises(ValueError, match=r"(?s)'epoch' is a int.*'sparse' .*must be a dense tensor"):
        store_of({"epoch": np.zeros(()), "sparse": np.zeros((2, 3))}).load(tmp_path)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_loading_runs_no_code(tmp_path, torch):
    torch.save({"w": MakesAFolder(tmp_path / "ran")}, tmp_path / "w.pt")
    np.savez(tmp_path / "w.npz", w=np.array(MakesAFolder(tmp_path / "ran")))
    torch.save([torch.ones(1)], tmp_path / "list.pt")
    for name, message in [("w.pt", "more than weights"), ("w.npz", "Object arrays"), ("list.pt", "holds a list")]:
        with pytest.raises(ValueError, match=f"{name} cannot be .*{message}"):
            VarStore.from_file(tmp_path / name, "cpu")
    assert not (tmp_path / "ran").exists()


def test_a_misfit_is_listed_in_full_and_changes_nothing(device, path):
    save(store_of({"fits": np.ones(2), "broadcasts": np.ones(1), "turned": np.ones((2, 3)), "extra": np.ones(1)}), path)
    shapes = {"fits": (2,), "broadcasts": (4,), "turned": (3, 2), "lost": (1,), "gone": (1,)}
    arrays = {name: np.zeros(shape, "float32") for name, shape in shapes.items()}
    store = store_of(arrays, device)
    with pytest.raises(TensorNameNotFound) as caught:
        store.load(path)
    assert str(caught.value).splitlines() == [
        f"{path} does not fit the store, so nothing was changed:",
        "  'broadcasts' has shape (1,) there, and (4,) in the store",
        "  'turned' has shape (2, 3) there, and (3, 2) in the store",
        "  'lost' is missing",
        "  'gone' is missing",
    ]
    with pytest.raises(ValueError, match="'turned' has shape"):
        store.load_partial(path)
    assert_holds(store, arrays)


@pytest.mark.parametrize(("method", "dtype"), [("load_partial", "float32"), ("fill_safetensors", "float16")])
def test_partial_loads(device, tmp_path, method, dtype):
    store_of(SMALL).save(tmp_path / "w")
    store = store_of({"z": np.zeros(1), "a": np.zeros(2, "float16"), "c": np.zeros(1)}, device)
    assert getattr(store, method)(tmp_path / "w") == ["z", "c"]
    assert_holds(store, {"z": np.zeros(1), "a": SMALL["a"].astype(dtype), "c": np.zeros(1)})
    with pytest.raises(TensorNameNotFound):
        store.read_safetensors(tmp_path / "w")
    for absent in (tmp_path / "absent", tmp_path):
        with pytest.raises(FileNotFoundError):
            getattr(store, method)(absent)


def test_any_name_of_a_tied_variable_will_do(tmp_path):
    store = store_of({"a": np.zeros(2)})
    store.root().add("b", store["a"])
    store_of({"b": np.ones(2)}).save(tmp_path / "one")
    store.load(tmp_path / "one")
    store.save(tmp_path / "both")
    store.load(tmp_path / "both")
    assert_holds(VarStore.from_file(tmp_path / "both", "cpu"), {"a": np.ones(2), "b": np.ones(2)})
    store_of({"a": np.zeros(2), "b": np.ones(2)}).save(tmp_path / "untied")
    with pytest.raises(ValueError, match="'b' is tied to 'a'"):
        store.load(tmp_path / "untied")


def test_a_load_that_runs_out_of_memory_changes_nothing(device, tmp_path):
    arrays = {name: np.zeros(2**18, "float32") for name in "abcd"} | {"same": np.zeros(2, "float64")}
    store = store_of(arrays, device, pool=ak.TensorPool(device, limit="8MiB"))
    store_of({name: np.ones(array.shape) for name, array in reversed(arrays.items())}).save(tmp_path / "w")
    with pytest.raises(MemoryError):
        store.load(tmp_path / "w")
    assert_holds(store, arrays)


def test_streams(device):
    stream, store = io.BytesIO(), store_of(blank(SMALL), device)
    store_of(SMALL, device).save_to_stream(stream)
    assert_same_bytes(safetensors.numpy.load(stream.getvalue())["b"], SMALL["b"])
    with pytest.raises(ValueError, match="the stream cannot be read"):
        store.load_from_stream(io.BytesIO(stream.getvalue()[:-1]))
    store.load_from_stream(io.BytesIO(stream.getvalue()))
    assert_holds(store, SMALL)


def test_saving_and_loading_hold_no_second_copy(tmp_path):
    values = noise((3, 2**20 + 1), "float64")
    store, halves = store_of({"w": values}), store_of({"w": np.zeros(values.shape, "float16")})
    before = ak.default_pool("cpu").alloc_count()
    tracemalloc.start()
    store.save(tmp_path / "w")
    store["w"].assign(0)
    store.load(tmp_path / "w")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 20 and ak.default_pool("cpu").alloc_count() == before
    halves.read_safetensors(tmp_path / "w")
    assert_holds(store, {"w": values})
    assert_holds(halves, {"w": values.astype("float16")})


def test_a_file_that_is_rewritten_during_a_load(tmp_path, monkeypatch):
    def read_and_rewrite(*arguments):
        (tmp_path / "w").write_bytes((tmp_path / "other").read_bytes())
        return read_into(*arguments)

    store_of(SMALL).save(tmp_path / "w")
    store_of({name: values + 1 for name, values in SMALL.items()}).save(tmp_path / "other")
    os.utime(tmp_path / "w", (0, 0))
    read_into = safetensors_files.read_into
    monkeypatch.setattr(safetensors_files, "read_into", read_and_rewrite)
    with pytest.raises(OSError, match="written to while it was being read"):
        VarStore.from_file(tmp_path / "w", "cpu")


# Prefixes


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.module.", "model."])
def test_a_wrappers_prefix_is_taken_off(path, prefix):
    save(store_of({prefix + name: values for name, values in SMALL.items()}), path)
    (store := store_of(blank(SMALL))).load(path)
    assert_holds(store, SMALL)


def test_a_training_checkpoint(tmp_path, torch):
    weights = {"module.w": torch.ones(2)}
    content = {"epoch": 3, "state_dict": weights, "ema": {"w": torch.zeros(2)}, "optimizer": {"state": {0: {}}}}
    torch.save(content, path := tmp_path / "w.pt")
    (store := store_of({"w": np.float32([5, 5])})).load(path)
    assert store["w"].array.tolist() == [1, 1]
    store.load(path, prefix="ema.")
    assert store["w"].array.tolist() == [0, 0]
    assert list(VarStore.from_file(path, "cpu", prefix="state_dict.module.")) == ["w"]
    with pytest.raises(ValueError, match=r"starts with 'net.'; they start with \['epoch', 'state_dict.', 'ema.'"):
        store.load(path, prefix="net.")


@pytest.mark.parametrize("method", ["load", "load_partial"])
@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        (["teacher.w", "student.w"], "w", "pass prefix='teacher.'.*\n.*pass prefix='student.'"),
        (["model.w", "module.w"], "w", "pass prefix='model.'"),
        (["w"], "module.w", "without the store's 'module.'"),
    ],
)
def test_any_other_prefix_is_named_in_the_error(tmp_path, method, theirs, ours, message):
    store_of({name: np.ones(1) for name in theirs}).save(tmp_path / "w")
    with pytest.raises(TensorNameNotFound, match=message):
        getattr(store_of({ours: np.zeros(1)}), method)(tmp_path / "w")


# Shards


def test_shards_replace_their_own_and_no_others(tmp_path):
    arrays = {name: noise((size,), "uint8") for name, size in zip("abcd", [5, 3, 20, 1], strict=True)}
    store = store_of(arrays)
    store.save(tmp_path / INDEX, max_shard_bytes=8)
    homes = {name: f"model-0000{shard}-of-00003.safetensors" for name, shard in zip("abcd", "1123", strict=True)}
    assert json.loads((tmp_path / INDEX).read_text()) == {"metadata": {"total_size": 29}, "weight_map": homes}
    bystander = tmp_path / "model-00001-of-00001.safetensors"
    bystander.write_text("not in the index")
    for limit, shards in [(8, 3), (None, 1), (1, 4)]:
        store.save(tmp_path / INDEX, max_shard_bytes=limit)
        assert len(list(tmp_path.iterdir())) == shards + 2 and bystander.read_text() == "not in the index"
        assert_holds(VarStore.from_file(tmp_path, "cpu"), arrays)


@pytest.mark.parametrize("first_save", [True, False])
@pytest.mark.parametrize("after_files", range(3))
def test_a_save_that_overtakes_another_leaves_one_whole_checkpoint(tmp_path, monkeypatch, after_files, first_save):
    def save_level(level):
        store_of({name: np.full(1, level) for name in "abc"}).save(tmp_path / INDEX, max_shard_bytes=8)

    def write_and_be_overtaken(*arguments):
        write(*arguments)
        if next(written) == after_files:
            save_level(2)
            assert_holds(VarStore.from_file(tmp_path, "cpu"), {name: np.full(1, 2) for name in "abc"})

    if not first_save:
        save_level(0)
    write, written = safetensors_files.write, itertools.count()
    monkeypatch.setattr(safetensors_files, "write", write_and_be_overtaken)
    save_level(1)
    assert_holds(VarStore.from_file(tmp_path, "cpu"), {name: np.full(1, 1) for name in "abc"})
    assert len(list(tmp_path.iterdir())) == 4


def test_saves_and_loads_at_once_see_whole_checkpoints_and_leave_no_other_shards(tmp_path):
    def work(level):
        store = store_of({name: np.full(1, level) for name in "abc"})
        for _ in range(5):
            store.save(tmp_path / INDEX, max_shard_bytes=8)
            assert len(np.unique(list(values_of(VarStore.from_file(tmp_path, "cpu")).values()))) == 1

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(work, range(4)))
    assert len(list(tmp_path.iterdir())) == 4


def test_a_folder_with_shards_and_a_whole_file_is_ambiguous(tmp_path):
    for name in (INDEX, "model.safetensors"):
        store_of(SMALL).save(tmp_path / name)
    with pytest.raises(ValueError, match="two checkpoints"):
        VarStore.from_file(tmp_path, "cpu")


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ("{", "JSON is damaged"),
        ("[]", "not an object"),
        ("{}", "no .weight_map"),
        ('{"weight_map": {"a": "../w"}}', "not a shard in its own folder"),
        ('{"weight_map": {"a": 1}}', "not a shard"),
        ('{"weight_map": {"a": "w", "c": "w"}}', "shards lack: 'c' in w"),
        ('{"weight_map": {"a": "w", "b": "absent"}}', "No such file.*absent"),
    ],
)
def test_bad_indexes(tmp_path, index, message):
    store_of(SMALL).save(tmp_path / "w")
    (tmp_path / INDEX).write_text(index)
    store = store_of(blank(SMALL))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        store.load_partial(tmp_path / INDEX)
    assert_holds(store, blank(SMALL))


# Saving is whole or not at all


@pytest.mark.parametrize(
    ("name", "options", "extra", "message"),
    [
        ("w.safetensors", {}, {"z": np.zeros(1, "complex128")}, "cannot hold 'z'"),
        (INDEX, {"max_shard_bytes": 8}, {"z": np.zeros(1, "complex128")}, "cannot hold 'z'"),
        ("w.safetensors", {}, {"__metadata__": np.zeros(1)}, "reserves the name"),
        ("w.npz", {}, {"a\0": np.zeros(1)}, "cannot hold"),
        ("w.safetensors", {"max_shard_bytes": 8}, {}, "must end in .safetensors.index.json"),
        (INDEX, {"max_shard_bytes": 0}, {}, "max_shard_bytes must"),
        ("w.safetensors", {"metadata": {"step": 3}}, {}, "metadata must be a dict from text to text"),
        ("w.npz", {"metadata": {"step": "3"}}, {}, "no place for metadata"),
    ],
)
def test_a_refused_save_leaves_the_folder_as_it_was(tmp_path, name, options, extra, message):
    save(store_of(SMALL), tmp_path / name)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=message):
        store_of(blank(SMALL) | extra).save(tmp_path / name, **options)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_saving_where_no_file_can_be(tmp_path):
    with pytest.raises(IsADirectoryError, match="needs a file's name"):
        store_of(SMALL).save(tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        store_of(SMALL).save(tmp_path / "absent" / INDEX)


def test_saving_onto_the_file_that_was_loaded(device, path):
    save(store_of(SMALL), path)
    store = VarStore.from_file(path, device)
    store["a"].assign(9)
    save(store, path)
    assert_holds(VarStore.from_file(path, device), SMALL | {"a": np.float32([9, 9])})


KILLED = """
import resource, signal, sys
from arraykit.variables import VarStore
store = VarStore.from_file(sys.argv[1], sys.argv[2])
store["a"].assign(9)
store.root().zeros("large", [2**20])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (2**21, 2**21))
store.save(sys.argv[1], **({"max_shard_bytes": 8} if sys.argv[1].endswith("json") else {}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "name"),
    [("cpu", "w.safetensors"), ("cpu", INDEX), pytest.param("cuda", INDEX, marks=pytest.mark.cuda)],
    indirect=["device"],
)
def test_a_kill_during_save_leaves_the_old_checkpoint(device, tmp_path, name):
    """The kernel kills the process when the large variable is half written; shards before it are complete."""
    save(store_of(SMALL), tmp_path / name)
    child = subprocess.run([sys.executable, "-c", KILLED, tmp_path / name, device], cwd=ROOT, capture_output=True)
    assert child.returncode == -signal.SIGXFSZ, child.stderr
    assert [file.stat().st_size for file in tmp_path.glob("*.partial")] == [2**21]
    assert_holds(VarStore.from_file(tmp_path / name, device), SMALL)


# Damage


def test_a_cut_file_changes_nothing(device, path):
    save(store_of(SMALL), path)
    victim = max(path.parent.glob("*.safetensors")) if path.name == INDEX else path
    whole, store = victim.read_bytes(), store_of(blank(SMALL), device)
    for size in [*range(0, len(whole), len(whole) // 25), len(whole) - 1]:
        victim.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=f"{victim.name} cannot be read"):
            store.load(path)
    assert_holds(store, blank(SMALL))


def test_a_file_that_is_cut_while_it_is_read(tmp_path):
    class Cutting(ak.TensorPool):
        @property
        def device(self):  # asked when the header has been checked
            if (tmp_path / "armed").exists():
                os.truncate(tmp_path / "w", 100)
            return super().device

    store_of({"w": np.ones(100)}).save(tmp_path / "w")
    store = store_of({"w": np.zeros(100, "float32")}, pool=Cutting("cpu"))
    (tmp_path / "armed").touch()
    with pytest.raises(OSError, match="cut short"):
        store.load(tmp_path / "w")


def test_damage_in_an_npz_is_found_before_any_write(tmp_path):
    store_of(SMALL).save(path := tmp_path / "w.npz")
    path.write_bytes(path.read_bytes().replace(SMALL["b"].tobytes(), bytes(6)))
    store = store_of(blank(SMALL))
    with pytest.raises(ValueError, match="Bad CRC"):
        store.load(path)
    assert_holds(store, blank(SMALL))
    with pytest.raises(ValueError, match="zip archive"):
        store.load(path.rename(tmp_path / "w.ot"))


def entry(dtype="F32", shape=(2,), offsets=(0, 8)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


def file_of(header, data=bytes(8), length=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text) if length is None else length) + text + data


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (file_of({"a": entry()}, length=2**63), "header claims"),
        (file_of({"a": entry()}, length=20), "JSON is damaged"),
        (file_of(b"\xff"), "JSON is damaged"),
        (file_of(b"[" * 100_000), "JSON is damaged"),
        (file_of(b'{"a": 1, "a": 2}'), "names 'a' twice"),
        (file_of({"a": {"dtype": "F32"}}), "needs a dtype, a shape"),
        (file_of({"a": entry(shape=[-1, -2])}), "needs a dtype, a shape"),
        (file_of({"a": entry(shape=[2.0])}), "needs a dtype, a shape"),
        (file_of({"a": entry("F33")}), "unknown dtype 'F33'"),
        (file_of({"a": entry(shape=[3])}), r"shape \(3,\), but has 8 bytes"),
        (file_of({"a": entry(offsets=[8, 0])}), "but has -8 bytes"),
        (file_of({"a": entry(shape=[0, 2**70], offsets=[0, 0])}, b""), "no array can have"),
        (file_of({"a": entry(shape=[2**40], offsets=[0, 2**42])}), "describes 4,398,046,511,104 bytes"),
        (file_of({"a": entry(), "b": entry()}), "starts at byte 0"),  # overlap
        (file_of({"a": entry(offsets=[4, 12])}, bytes(12)), "starts at byte 4"),  # gap
        (file_of({"a": entry()}, bytes(9)), "it has 9"),
        (file_of({"a": entry("F4", [16])}), "'a' is of the packed dtype F4"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_lying_headers(device, tmp_path, content, message):
    (tmp_path / "w").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        VarStore.from_file(tmp_path / "w", device)


@given(st.data())
def test_a_changed_header_is_refused_or_read_as_the_library_reads_it(tmp_path, data):
    content = bytearray(safetensors.numpy.save(SMALL))
    content[data.draw(st.integers(0, len(content) - 15))] = data.draw(st.sampled_from(b'012468 -.,"[]{}FIU\0'))
    (path := tmp_path / "w").write_bytes(content)
    try:
        expected = safetensors.numpy.load(bytes(content))
    except safetensors.SafetensorError:
        with pytest.raises(ValueError, match="cannot be read"):
            VarStore.from_file(path, "cpu")
    else:
        assert_holds(VarStore.from_file(path, "cpu"), expected)
