"""Names, entries, freezing, casts, moves, copies and merges."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import arraykit as ak
from arraykit.device import resolve
from arraykit.memory.foreign import as_array
from arraykit.variables import Const, TensorNameNotFound, Variable, VarStore
from tests.arrays import VIEWS, assert_same_bytes, host, noise, view_of
from tests.processes import run_python
from tests.variables.stores import assert_holds, assortment, store_of, values_of

FLOATS = ["float16", "bfloat16", "float32", "float64"]
CASTS = {"half": "float16", "bfloat16": "bfloat16", "float": "float32", "double": "float64"}


def test_the_cpu_needs_no_framework(tmp_path):
    run_python(
        f"""
        import sys
        from arraykit.variables import VarStore, WithCpuCopy
        store = VarStore("cpu")
        store.root().randn("w", [3])
        store.half()
        store.save({str(tmp_path / "w.safetensors")!r})
        WithCpuCopy(store).shallow_clone_module_cpu()
        assert not {{"cupy", "torch"}} & set(sys.modules)
        """
    )


def test_paths(device, xp):
    store = VarStore(device)
    assert store.is_empty() and len(store) == 0 and store and store.device() == resolve(device)
    path = store.root() / "block" / 3
    weight = path.zeros("weight", [2, 3])
    assert (path.components(), path.path("bias"), path.kind()) == (["block", "3"], "block.3.bias", np.float32)
    assert path.get("weight") is weight is store["block.3.weight"] and path.get("bias") is None
    assert store.variables() == {"block.3.weight": weight} and list(store) == ["block.3.weight"]
    assert isinstance(weight.array, xp.ndarray) and weight.device == path.device() == store.device()
    assert "block.3.weight" in repr(weight) and "1 variables" in repr(store) and not store.is_empty()
    assert store.root().sub("").ones("", 2) is store["."]
    with pytest.raises(TensorNameNotFound, match="no variable 'bias'"):
        store["bias"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda root: root / "a.b", ValueError, "cannot contain .*'a.b'"),
        (lambda root: root.zeros("a.b", [1]), ValueError, "cannot contain"),
        (lambda root: root.ones("w", [2]), ValueError, "already has a variable 'w'"),
        (lambda root: root.add("w", np.ones(2)), ValueError, "already has a variable 'w'"),
        (lambda root: root.zeros("x", [2, -1]), ValueError, r"'x': dims must .*\[2, -1\]"),
        (lambda root: root.zeros("x", [2.5]), ValueError, "dims must"),
        (lambda root: root.var("x", [2], 0), TypeError, "init must be an initialiser"),
        (lambda root: root.var_copy("x", ["a"]), TypeError, "'x': tensor must be an array of numbers"),
        (lambda root: root.add("x", None), TypeError, "array of numbers"),
        (lambda root: root.add("x", root.get("w"), False), ValueError, "trainable must be True"),
        (lambda root: root.set_group(-1), ValueError, "group must"),
        (lambda root: root.set_kind("U3"), ValueError, "kind must be one of"),
        (lambda root: root.entry("w").or_zeros([3]), ValueError, r"already has shape \(2,\)"),
        (lambda root: root.get("w").assign(np.ones(1)), ValueError, r"must have shape \(2,\).*\(1,\)"),
        (lambda root: root.get("w").assign(1j), ValueError, "must be real"),
        (lambda root: store_of({"w": [1.0]}).copy(store_of({"w": [1j]})), ValueError, "'w' is complex128 there"),
        (lambda root: VarStore("gpu"), ValueError, "device must"),
        (lambda root: VarStore("cpu", seed=-1), ValueError, "seed must"),
        (lambda root: VarStore("cpu", pool="mine"), ValueError, "pool must"),
        (lambda root: VarStore("cpu").copy({}), TypeError, "src must be a VarStore"),
        (lambda root: VarStore.merge([VarStore("cpu")]), TypeError, "a VarStore and its prefix"),
        (lambda root: VarStore.from_module({}), TypeError, "torch.nn.Module"),
        (lambda root: Variable(np.ones(2)), TypeError, "made by a store"),
    ],
)
def test_bad_arguments_change_nothing(call, error, message):
    store = store_of({"w": np.float32([1, 2])})
    with pytest.raises(error, match=message):
        call(store.root())
    assert_holds(store, {"w": np.float32([1, 2])})


def test_groups_and_freezing(device):
    store = VarStore(device)
    root = store.root()
    b, a = root.ones("b", [1]), (root.set_group(2) / "child").ones("a", [1])
    fixed = [root.zeros_no_train("mean", [1]), root.var_copy("steps", np.int64([3])), root.add("c", [1.0], False)]
    assert store.trainable_variables() == [b, a] and (b.group, a.group) == (0, 2)
    store.freeze()
    later = root.ones("later", [1])
    assert [v.requires_grad for v in store.trainable_variables()] == [False, False, True]
    b.assign(5)
    store.half()
    assert host(b.array) == 5 and not b.requires_grad
    store.unfreeze()
    later.requires_grad = False
    assert a.requires_grad and b.requires_grad and not any(v.requires_grad for v in [*fixed, later])
    with pytest.raises(ValueError, match="'steps' cannot require gradients"):
        fixed[1].requires_grad = True


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("var", ([4, 3], Const(2))), ("var_copy", (np.ones((4, 3), "int8"),)), ("zeros", ([4, 3],)),
        ("ones", ([4, 3],)), ("randn", ([4, 3], 1, 2)), ("randn_standard", ([4, 3],)), ("uniform", ([4, 3], 1, 2)),
        ("kaiming_uniform", ([4, 3],)), ("kaiming_normal", ([4, 3],)), ("orthogonal", ([4, 3], 2)),
        ("zeros_no_train", ([4, 3],)), ("ones_no_train", ([4, 3],)),
    ],
)  # fmt: skip
def test_an_entry_makes_what_its_path_would_and_only_once(name, arguments):
    direct, store = VarStore("cpu"), VarStore("cpu")
    direct.double(), store.double()
    expected = getattr(direct.root(), name)("w", *arguments)
    get = getattr(store.root().entry("w"), f"or_{name}")
    variable = get(*arguments)
    assert_same_bytes(variable.array, expected.array)
    assert variable.requires_grad == expected.requires_grad
    variable.assign(7)
    assert get(*arguments) is variable and (variable.array == 7).all()


def test_threads_that_race_for_entries_get_the_same():
    root = VarStore("cpu").root()
    with ThreadPoolExecutor(4) as threads:
        got = list(threads.map(lambda _: [root.entry(n).or_randn_standard([5000]) for n in range(20)], range(4)))
    assert got[0] == got[1] == got[2] == got[3]


def test_add_shares_and_var_copy_copies(device, xp):
    root, values = VarStore(device).root(), xp.asarray(noise((3, 4), "float64"))
    shared, column, copied = root.add("a", values), root.add("b", values[:, 1]), root.var_copy("c", values)
    column.assign(np.float32([1, 2, 3]))
    assert shared.array is values and host(values)[:, 1].tolist() == [1, 2, 3]
    assert_same_bytes(copied.array, noise((3, 4), "float64"))
    assert root.add("tied", shared) is shared and root.var_copy("d", shared).array is not values
    assert (root.var_copy("list", [0.5]).dtype, root.add("integers", [1]).dtype) == (np.float32, np.int64)
    for name, unfit in enumerate([np.broadcast_to(np.float32(1), (2,)), np.ones(2, ">f4"), np.ones(2, "f4")[::-1]]):
        root.add(name, unfit).assign([3, 4])
        assert_same_bytes(root.get(name).array, np.float32([3, 4]))
        assert unfit.tolist() == [1, 1]


@pytest.mark.parametrize("view", VIEWS)
def test_assign_takes_any_layout_in_pieces(device, xp, view, monkeypatch):
    monkeypatch.setattr("arraykit.variables.values.transfers._HOST_PIECE", 88)
    monkeypatch.setattr("arraykit.variables.values.transfers._CUDA_PIECE", 88)
    values = noise((2, 7, 5), "float64")
    for ours, theirs in [(device, np), ("cpu", xp), (device, xp)]:
        variable = VarStore(ours).root().zeros("w", values.shape)
        storage = variable.array
        variable.assign(view_of(theirs, values, view))
        assert variable.array is storage
        assert_same_bytes(storage, values.astype("float32"))


def test_assign_takes_variables_and_its_own_views(device):
    store = store_of({"a": np.arange(6.0), "b": np.zeros(6, "float32")}, device)
    store["a"].assign(store["a"].array[::-1])
    store["b"].assign(store["a"])
    assert_holds(store, {"a": np.arange(6.0)[::-1], "b": np.arange(6, dtype="float32")[::-1]})


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_variable_is_an_input_without_a_copy(device, xp, dtype):
    variable = store_of({"w": np.ones(3, dtype)}, device)["w"]
    as_array(variable)[...] = xp.asarray(np.zeros(3, dtype))
    assert not host(variable.array).any()
    if device == "cuda":
        with pytest.raises(TypeError, match=r"\.array\.get\(\)"):
            np.asarray(variable)
    elif dtype == "float32":
        assert np.shares_memory(np.from_dlpack(variable), variable.array)


@pytest.mark.parametrize("method", CASTS)
def test_casts_reach_earlier_handles_and_later_variables(device, method):
    arrays = {"w": noise((3, 2), "float32"), "steps": np.int64([7])}
    store = store_of(arrays, device)
    handle = store["w"]
    getattr(store, method)()
    assert_holds(store, arrays | {"w": arrays["w"].astype(CASTS[method])})
    assert handle.dtype == store.kind() == store.root().ones("new", [1]).dtype == CASTS[method]
    assert store.root().ones_no_train("variance", [1]).dtype == np.float32


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("source", FLOATS)
def test_casts_on_the_cpu_round_as_numpy_does(source, target, num_threads):
    """Random bits, so subnormals and infinities are among them; in a size for several threads and a remainder."""
    num_threads(2)
    values = np.random.default_rng(0).integers(0, 256, 600_005 * np.dtype(source).itemsize, "uint8").view(source)
    with np.errstate(all="ignore"):
        values[np.isnan(values)] = np.inf
        values[:3] = [1 + 2**-11, 1 + 2**-8, 1 + 2**-11 + 2**-40]  # ties, and one that two roundings get wrong
        expected = values.astype(target)
        values[np.isinf(expected)] = expected[np.isinf(expected)]  # an overflow would be refused
    store = store_of({"w": values, "nan": np.full(20_000, np.nan, source)})
    store.set_kind(target)
    assert_same_bytes(store["w"].array, expected)
    assert np.isnan(store["nan"].array).all()


def test_set_kind_casts_integers_too(device):
    store = store_of({"w": np.float32([1.75]), "steps": np.int64([7])}, device)
    store.set_kind("int32")
    assert_holds(store, {"w": np.int32([1]), "steps": np.int32([7])})
    assert store.trainable_variables() == []
    with pytest.raises(ValueError, match="needs a floating dtype"):
        store.root().randn("x", [1])
    store.set_kind(np.float64)
    assert store["w"].requires_grad
    store.root().var_copy("z", np.complex64([1j]))
    with pytest.raises(ValueError, match="imaginary part of 'z'"):
        store.set_kind("float32")


def test_a_path_casts_whole_components():
    store = store_of({name: np.ones(1, "float32") for name in ["layer1.w", "layer1.a.w", "layer10.w", "layer1"]})
    (store.root() / "layer1").half()
    assert [v.dtype.name for v in store.variables().values()] == ["float16", "float16", "float32", "float32"]
    assert ((store.root() / "layer1" / "b").kind(), (store.root() / "layer10").kind()) == (np.float16, np.float32)
    store.double()
    assert (store.root() / "layer1").kind() == np.float64


def test_storage_is_the_pools_and_returns_at_once(device):
    pool = ak.TensorPool(device)
    gc.disable()
    try:
        store = store_of({"w": np.ones(4096, "float32")}, device, pool=pool)
        assert pool.used_bytes() == 16384
        store.half()
        assert pool.used_bytes() == 8192
        del store
        assert pool.used_bytes() == 0
    finally:
        gc.enable()


def test_a_cast_that_runs_out_of_memory_changes_nothing(device):
    pool = ak.TensorPool(device, limit="8MiB")
    arrays = {name: noise((2**18,), "float32", seed) for seed, name in enumerate("abcd")}
    store = store_of(arrays, device, pool=pool)
    before = [variable.array for variable in store.variables().values()]
    with pytest.raises(MemoryError):
        store.double()
    assert all(variable.array is array for variable, array in zip(store.variables().values(), before, strict=True))
    assert store.kind() == np.float32 and pool.used_bytes() == 4 << 20
    assert_holds(store, arrays)


def test_copy_from_the_same_variables_under_other_names(device):
    store, swapped = store_of({"a": np.float32([1]), "b": np.float32([2])}, device), VarStore(device)
    swapped.root().add("a", store["b"])
    swapped.root().add("b", store["a"])
    store.copy(swapped)
    assert_holds(store, {"a": np.float32([2]), "b": np.float32([1])})


def test_copy_checks_first_and_keeps_dtypes(device):
    source = store_of({"a": np.float64([1, 2]), "b": np.float64([3]), "extra": np.ones(1)}, device)
    target = store_of({"a": np.float16([0, 0]), "b": np.float32([0])})
    target.copy(source)
    assert_holds(target, {"a": np.float16([1, 2]), "b": np.float32([3])})
    misfit = store_of({"a": np.zeros(2), "b": np.zeros(3), "c": np.zeros(1), "d": np.zeros(1)}, device)
    with pytest.raises(TensorNameNotFound, match=r"(?s)'b' has shape \(1,\) there.*'c' is missing.*'d'") as caught:
        misfit.copy(source)
    assert pickle.loads(pickle.dumps(caught.value)).names == ["c", "d"]
    assert not any(values.any() for values in values_of(misfit).values())


def test_merge_shares(device):
    first, second = store_of({"w": np.ones(1)}, device, seed=4), store_of({"w": np.zeros(1)}, device)
    first.half()
    second.freeze()
    merged = VarStore.merge([(first, None), (second, "b."), (second, "glued")])
    assert merged.variables() == {"w": first["w"], "b.w": second["w"], "gluedw": second["w"]}
    assert [v.requires_grad for v in merged.trainable_variables()] == [True, False]
    assert (merged.device(), merged.seed) == (first.device(), 4)
    assert (merged.kind(), (merged.root() / "b").kind()) == (np.float16, np.float32)
    with pytest.raises(ValueError, match="two stores have a variable 'w'"):
        VarStore.merge([(first, None), (second, "")])
    assert VarStore.merge([]).is_empty() and VarStore.merge([]).device() == "cpu"


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_duplicates_are_independent_and_keep_flags_and_ties(device, duplicate):
    arrays = assortment() | {"scalar": np.float32(2)}  # CuPy unpickles a 0-d -0.0 as 0.0
    store = store_of(arrays, device, seed=3, pool=ak.TensorPool(device))
    weight = store.root().set_group(1).ones("w", [2])
    store.root().add("tied", weight)
    weight.requires_grad = False
    other, handle = duplicate((store, weight))
    assert_holds(other, values_of(store))
    handle.assign(2)
    assert other["w"] is other["tied"] is handle and host(weight.array).tolist() == [1, 1]
    assert (other.device(), other.seed, handle.group, handle.requires_grad) == (store.device(), 3, 1, False)


def test_a_shallow_copy_shares_variables_but_not_names():
    store = store_of({"w": np.ones(1)})
    other = copy.copy(store)
    other.root().ones("new", [1])
    assert other["w"] is store["w"] is copy.copy(store["w"]) and "new" not in store


@given(st.lists(st.sampled_from([*CASTS, "assign", "freeze", "unfreeze", "cpu", "home"]), max_size=6))
def test_any_sequence_agrees_with_a_plain_model(device, steps):
    expected, frozen = noise((5,), "float32"), False
    store = store_of({"w": expected}, device)
    handle = store["w"]
    for step in steps:
        if step == "assign":
            handle.assign(expected := expected[::-1])
        elif step in ("cpu", "home"):
            store.set_device(device if step == "home" else "cpu")
        else:
            getattr(store, step)()
            expected = expected.astype(CASTS.get(step, expected.dtype))
            frozen = {"freeze": True, "unfreeze": False}.get(step, frozen)
        assert_same_bytes(handle.array, expected)
        assert handle.requires_grad != frozen and handle.device == store.device()


def test_the_array_can_be_updated_and_set(device, xp):
    weight = store_of({"w": np.float32([3, 4])}, device)["w"]
    memory = weight.array
    weight.array -= 1
    assert host(memory).tolist() == [2, 3]
    weight.array = weight.array * 2
    assert weight.array is memory and host(memory).tolist() == [4, 6]
    with pytest.raises(ValueError, match="must have shape"):
        weight.array = xp.ones(3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64", "int32"])
def test_no_cast_turns_a_finite_value_into_an_infinity(device, xp, dtype, tmp_path):
    values = np.float32([1, -(2**17), *([] if dtype == "int32" else [np.inf, np.nan])]).astype(dtype)
    wide = store_of({"fits": np.ones(1, dtype), "w": values}, device)
    narrow = store_of(zeros := {"fits": np.zeros(1, "float16"), "w": np.zeros(len(values), "float16")}, device)
    wide.save(tmp_path / "w")
    for cast in [
        lambda: wide.set_kind("float16"), lambda: narrow.copy(wide),
        lambda: narrow["w"].assign(values), lambda: narrow.read_safetensors(tmp_path / "w"),
        lambda: narrow["w"].assign(wide["w"]), lambda: narrow["w"].assign(wide["w"].array),
    ]:  # fmt: skip
        with pytest.raises(ValueError, match=r"'w'.* magnitude 131072, and float16 ends at 65504"):
            cast()
    assert_holds(narrow, zeros)
    assert wide["fits"].dtype == dtype
    narrow["w"].assign(np.float32([65519, -np.inf, np.nan, 1])[: len(values)])  # which rounds down
    assert host(narrow["w"].array)[:2].tolist() == [65504, -np.inf]


def test_masked_elements_are_refused(device):
    store, masked = store_of({"w": np.zeros(2)}, device), np.ma.masked_equal([1.0, -9999], -9999)
    for take in (store["w"].assign, lambda x: store.root().add("a", x), lambda x: store.root().var_copy("b", x)):
        with pytest.raises(ValueError, match="masked"):
            take(masked)
    assert_holds(store, {"w": np.zeros(2)})
