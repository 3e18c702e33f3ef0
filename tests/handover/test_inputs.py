"""Another library's arrays, as inputs and as ``out=``."""

import weakref

import numpy as np
import pytest

import arraykit as ak
from arraykit.cache import TensorDictCache
from arraykit.memory.handover import loans
from arraykit.variables import VarStore
from tests.handover.others import OnlyInterface, Xla, busy

VALUES = np.arange(2 * 8 * 8 * 3, dtype="float32").reshape(2, 8, 8, 3)


def cached(x):
    (cache := TensorDictCache(device="cuda")).put(0, x)
    return cache.load(0)


def assigned(x):
    (weight := VarStore("cuda").root().zeros("w", list(VALUES.shape))).assign(x)
    return weight.array


# Each gives its input back unchanged.
WRITERS = {
    "normalize": lambda x, **out: ak.normalize(x, mean=0.0, std=1.0, **out),
    "resize": lambda x, **out: ak.resize(x, (8, 8), **out),
    "crop_mirror_normalize": lambda x, **out: ak.crop_mirror_normalize(x, (8, 8), output_layout="NHWC", **out),
    "apply": lambda x, **out: ak.ops.apply("copy", x, **out),
    "sparsify": lambda x, **out: ak.densify(ak.sparsify(x), **out),
}
READERS = WRITERS | {"cache": cached, "assign": assigned}


@pytest.mark.parametrize("call", READERS)
@pytest.mark.parametrize("then", ["dies", "is overwritten", "dies on its own stream"])
def test_a_tensor_that_torch_goes_on_to_use(cupy, torch_cuda, call, then):
    torch = torch_cuda
    home = torch.cuda.Stream() if then == "dies on its own stream" else torch.cuda.current_stream()
    with torch.cuda.stream(home):
        x = torch.from_numpy(VALUES).cuda()
    with busy(cupy.cuda.Stream(non_blocking=True)):
        result = READERS[call](x)
        with torch.cuda.stream(home):
            if then != "is overwritten":
                del x
                x = torch.empty(VALUES.shape, device="cuda")
            x.fill_(-1)
        home.synchronize()
        np.testing.assert_array_equal(result.cpu() if call == "cache" else result.get(), VALUES)  # a tensor for one


@pytest.mark.parametrize("call", READERS)
def test_an_array_of_jax_that_dies(cupy, call):
    xla = Xla(cupy)
    with busy(cupy.cuda.Stream(non_blocking=True)):
        result = READERS[call](xla.put(VALUES))
        other = xla.put(-VALUES)
        np.testing.assert_array_equal(result.get(), VALUES)
    loans.wait_for(loans.holds())  # and no further call is needed for it to go back
    del other
    assert xla.pool.used_bytes() == 0


def test_a_tensor_is_not_kept(cupy, torch_cuda):
    x = torch_cuda.from_numpy(VALUES).cuda()
    storage = weakref.ref(x.untyped_storage())
    with cupy.cuda.Stream(non_blocking=True):
        ak.normalize(x)
    del x
    assert storage() is None


@pytest.mark.parametrize("call", WRITERS)
def test_out_is_ready_for_torch(cupy, torch_cuda, call):
    with torch_cuda.cuda.stream(torch_cuda.cuda.Stream()), cupy.cuda.Stream(non_blocking=True) as ours:
        x, out = cupy.asarray(VALUES), torch_cuda.zeros(VALUES.shape, device="cuda")
        busy(ours)
        view = WRITERS[call](x, out=out)
        np.testing.assert_array_equal(out.cpu(), VALUES)
        assert view.data.ptr == out.data_ptr()


@pytest.mark.parametrize("protocol", ["dlpack", "interface"])
def test_out_is_ready_for_any_other_library(cupy, protocol):
    xla = Xla(cupy)
    out = xla.put(np.zeros_like(VALUES))
    if protocol == "interface":
        out = OnlyInterface(out.array, xla.compute)
    with cupy.cuda.Stream(non_blocking=True) as ours:
        x = cupy.asarray(VALUES)
        busy(ours)
        view = WRITERS["normalize"](x, out=out)
    np.testing.assert_array_equal(xla.get(out.array), VALUES)
    assert view.data.ptr == out.array.data.ptr
