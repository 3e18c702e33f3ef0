"""Training a store with torch, and sharing a module's tensors."""

import copy
import pickle

import numpy as np
import pytest

from arraykit.variables import VarStore
from tests.arrays import host
from tests.variables.stores import assert_holds, store_of, values_of

torch = pytest.importorskip("torch")
nn = torch.nn


def tied_network():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3))
    network[2].weight = network[0].weight
    network.register_buffer("scratch", torch.ones(2), persistent=False)
    return network


def step(optimizer, parameters):
    sum((parameter**2).sum() for parameter in parameters).backward()
    optimizer.step()


def test_an_optimizer_trains_a_store_as_it_would_plain_parameters(torch_device):
    store = VarStore(torch_device)
    variables = [store.root().randn("w", [3, 2]), store.root().randn("scalar", []), store.root().ones("none", [0])]
    with torch.inference_mode():  # where a first use may well be
        ours = [variable.torch() for variable in variables]
    theirs = [nn.Parameter(parameter.detach().clone()) for parameter in ours]
    for parameters in (ours, theirs):
        step(torch.optim.Adam(parameters, 0.1), parameters)
    for variable, parameter, expected in zip(variables, ours, theirs, strict=True):
        assert variable.torch() is parameter and isinstance(parameter, nn.Parameter)
        np.testing.assert_array_equal(host(variable.array), expected.detach().cpu())


def test_a_frozen_store_is_not_stepped_even_with_momentum(torch_device):
    store, other = store_of({"w": np.ones(2)}, torch_device), store_of({"w": np.ones(2)}, torch_device)
    parameters = [store["w"].torch(), other["w"].torch()]
    step(optimizer := torch.optim.SGD(parameters, 0.1, momentum=0.9), parameters)
    store.freeze()
    before = values_of(store)
    step(optimizer, parameters)
    assert parameters[0].grad is None
    assert_holds(store, before)
    store.unfreeze()
    step(optimizer, parameters)
    assert (values_of(store)["w"] < before["w"]).all()
    parameters[0].requires_grad_(False)
    assert not store["w"].requires_grad


@pytest.mark.parametrize("kind", ["float16", "bfloat16", "float32", "float64", "int32"])
def test_the_parameter_follows_a_cast(torch_device, kind):
    store = store_of({"w": np.float32([1, 2]), "frozen": np.float32([3])}, torch_device)
    store["frozen"].requires_grad = False
    parameter, frozen = store["w"].torch(), store["frozen"].torch()
    parameter.sum().backward()
    store.set_kind(getattr(torch, kind))
    store["w"].assign(torch.tensor([4, 5], dtype=torch.bfloat16))
    assert store["w"].torch() is parameter and parameter.grad is None and parameter.tolist() == [4, 5]
    assert parameter.dtype == getattr(torch, kind) and parameter.requires_grad == (kind != "int32")
    assert torch.from_dlpack(store["w"]).data_ptr() == parameter.data_ptr()
    store.set_kind("float64")
    parameter.sum().backward()
    assert parameter.grad.dtype == torch.float64 and not frozen.requires_grad


def test_the_parameter_follows_a_move_or_nothing_moves(cupy):
    store = store_of({"a": np.ones(2), "b": np.ones(2)})
    parameter = store["b"].torch()
    if torch.cuda.is_available():
        store.set_device("cuda")
        assert parameter.data_ptr() == store["b"].array.data.ptr
    else:
        with pytest.raises((AssertionError, RuntimeError), match="CUDA"):
            store.set_device("cuda")
        assert store["a"].device == store.device() == "cpu" and store["b"].torch() is parameter


def test_autograd_hears_of_a_write():
    variable = store_of({"w": np.ones(2)})["w"]
    loss = (variable.torch() ** 2).sum()
    variable.assign(3)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_add_takes_a_parameter_as_it_is():
    store, parameter, tensor = VarStore("cpu"), nn.Parameter(torch.ones(2)), torch.ones(2)
    assert store.root().add("p", parameter, False).torch() is parameter and not parameter.requires_grad
    store.root().add("t", tensor).assign(2)
    assert tensor.tolist() == [2, 2]


def test_a_parameter_that_is_added_twice_is_tied():
    store, parameter = VarStore("cpu"), nn.Parameter(torch.ones(2))
    first, second = store.root().add("a", parameter), (store.root() / "head").add("b", parameter)
    store.half()
    assert store.trainable_variables() == [first] == [second]
    assert second.torch() is parameter and parameter.dtype == torch.float16


def test_from_module_shares_everything(torch_device):
    network = tied_network().to(torch_device)
    network[0].bias.requires_grad_(False)
    store = VarStore.from_module(network)
    assert set(store) == {*network.state_dict(), "scratch"} and store["0.weight"] is store["2.weight"]
    assert [id(v.torch()) for v in store.trainable_variables()] == list(map(id, network.parameters()))
    store.double()
    assert network[2].weight is network[0].weight and network.scratch.dtype == torch.float64
    network(torch.randn(4, 3, dtype=torch.float64, device=torch_device)).sum().backward()
    assert network[0].bias.grad is None and network[0].weight.grad is not None
    for name, tensor in network.state_dict().items():
        np.testing.assert_array_equal(host(store[name].array), tensor.cpu(), strict=True)
    assert host(store["1.num_batches_tracked"].array) == 1 and VarStore.from_module(network).kind() == np.float64


def test_files_go_both_ways_with_state_dicts(tmp_path):
    import safetensors.torch

    trained, network = tied_network(), tied_network()
    trained(torch.randn(4, 3))
    safetensors.torch.save_model(trained, tmp_path / "w.safetensors")  # which leaves a tied name out
    store = VarStore.from_module(network)
    store.load(tmp_path / "w.safetensors")
    store.save(tmp_path / "w.pt")
    state = torch.load(tmp_path / "w.pt")
    torch.testing.assert_close(state, dict(trained.state_dict()), rtol=0, atol=0)
    assert state["0.weight"].data_ptr() == state["2.weight"].data_ptr()


@pytest.mark.parametrize(
    "meddle",
    [
        nn.Module.half,
        lambda network: network.double().float(),
        lambda network: setattr(network[0], "bias", nn.Parameter(torch.ones(3))),
        lambda network: setattr(network, "scratch", network.scratch.double()),
    ],
)
def test_a_module_that_was_cast_behind_the_stores_back(tmp_path, meddle):
    store = VarStore.from_module(network := tied_network())
    handles = store.variables().values()
    meddle(network)
    for use in [
        store.variables, store.float, store.freeze, lambda: store.save(tmp_path / "w"), lambda: store.copy(store),
        lambda: [v.array for v in handles], lambda: [v.torch() for v in handles],
        lambda: [v.assign(0) for v in handles],
    ]:  # fmt: skip
        with pytest.raises(RuntimeError, match="behind the store's back"):
            use()
    assert not list(tmp_path.iterdir()) and len(VarStore.from_module(network).variables()) == len(store)


def test_a_module_that_was_made_for_inference():
    with torch.inference_mode():
        layer = nn.Linear(2, 2)
    store = VarStore.from_module(layer)
    store.double()
    store["bias"].assign(3)
    with torch.inference_mode():
        assert layer(torch.zeros(2, dtype=torch.float64)).tolist() == [3, 3]


def test_a_buffer_that_its_module_rebinds_is_followed():
    store = VarStore.from_module(network := tied_network())
    network.scratch = network.scratch * 3
    assert store["scratch"].array.tolist() == [3, 3]
    store.half()
    assert network.scratch.dtype == torch.float16


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_module_and_its_store_are_duplicated_together(duplicate):
    original = tied_network()
    store, network = duplicate((VarStore.from_module(original), original))
    store.half()
    assert network[0].weight.dtype == network.scratch.dtype == torch.float16
    assert original[0].weight.dtype == torch.float32


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Linear(1, 1, device="meta"), "'weight' must be a dense tensor"),
        (lambda: nn.LazyLinear(1), "no values"),
    ],
)
def test_modules_without_values(make, message):
    with pytest.raises(ValueError, match=message):
        VarStore.from_module(make())
