"""``fn.sparsify`` and ``T.Sparsify``."""

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit import transforms as T
from arraykit.plugin.generic import ROCALNumpyIterator
from tests.arrays import assert_same_bytes, host
from tests.ops.test_sparse_fills import scan

SCANS = scan(0.2, shape=(4, 6, 50))
SCANS[2:] = -1024


def pipeline(device, samples=SCANS, **keywords):
    with ak.Pipeline(2, rocal_cpu=device == "cpu") as pipe:
        x = fn.external_source(list(samples))[0]
        pipe.set_outputs(fn.sparsify(x, **keywords), x)
    return pipe


def test_an_output_is_packed(device):
    batches = list(pipeline(device, fill_value=-1024, threshold=1030))
    for batch, x in zip(batches, np.split(SCANS, 2), strict=True):
        packed, dense = batch.outputs
        assert packed.device.startswith(device) and packed.nnz == (x > 6).sum()
        assert_same_bytes(ak.densify(packed), np.where(x > 6, x, np.float32(-1024)))
        assert_same_bytes(dense, x)
    assert batches[0].first(1).outputs[0] == batches[0].outputs[0][:1]


def test_unequal_samples_lie_among_the_fill(device):
    samples = [SCANS[0, :3], SCANS[1, :, :20]]
    packed, dense = next(iter(pipeline(device, samples, fill_value=-1024))).outputs
    for output, fill in ((ak.densify(packed), -1024), (dense, 0)):
        expected = np.full((2, 6, 50), fill, "f4")
        expected[0, :3], expected[1, :, :20] = samples
        assert_same_bytes(output, expected)


@pytest.mark.parametrize(("dtype", "fill"), [("f4", np.nan), ("i4", 2**31 - 3)])
def test_small_batches_serialize_with_all_digits(tmp_path, dtype, fill):
    for index, x in enumerate(arrays := scan(0.1, fill, dtype, (40, 3, 7))):
        np.save(tmp_path / f"{index:02}.npy", x)
    with ak.Pipeline(2, rocal_cpu=True) as pipe:
        pipe.set_outputs(fn.sparsify(fn.readers.numpy(file_root=str(tmp_path)), fill_value=fill))
    for each in (pipe, ak.Pipeline.deserialize(pipe.serialize())):
        packed = ak.SparseTensor.stack(batch.outputs[0] for batch in each)
        assert packed.nnz == (arrays < 50).sum()
        assert_same_bytes(ak.densify(packed).reshape(arrays.shape), arrays)


def test_what_it_refuses():
    with pytest.raises(ValueError, match="a value that uint8 can hold, got -1"):
        next(iter(pipeline("cpu", np.zeros((2, 3), "u1"), fill_value=-1)))
    with pytest.raises(ValueError, match="must then be finite"):
        pipeline("cpu", fill_value=np.nan, threshold=1)
    with pytest.raises(ValueError, match="sparsify, which can only be an output"):
        ak.Loader(data(), T.Compose([T.Sparsify(), T.RandomHorizontalFlip()]))
    with pytest.raises(ValueError, match="p must be 1"):
        ak.Loader(data(), T.Sparsify(p=0.5))
    with pytest.raises(ValueError, match="fields must be among"):
        ak.Loader(data(), T.Sparsify(fields="masks"))


def test_rocals_tensors_and_iterators(device):
    tensor = pipeline(device, fill_value=-1024).run()[0]
    tensor.copy_data(copy := np.empty((2, 6, 50), "f4"))
    assert isinstance(tensor.array, ak.SparseTensor) and tensor.dimensions() == [2, 6, 50]
    assert_same_bytes(copy, SCANS[:2])
    assert_same_bytes(tensor.at(1), SCANS[1])
    packed = next(ROCALNumpyIterator(pipeline(device, fill_value=-1024)))[0]
    assert packed.device == "cpu" and packed == ak.sparsify(SCANS[:2])


MASKS = scan(0.1, 0, "int32", (4, 8, 9))


def data(masks=MASKS):
    items = [{"image": mask.astype("f4"), "mask": mask} for mask in masks]
    return ak.data.wrap(items, image=ak.data.Image("image"), mask=ak.data.Mask("mask"))


def test_a_loader_packs_the_masks(device, tmp_path):
    recipe = T.load(T.Sparsify().save())
    batch = next(iter(loader := ak.Loader(data(), recipe, 4, device=device)))
    assert batch["mask"].device.startswith(device) and batch["mask"] == ak.sparsify(MASKS)
    assert_same_bytes(host(batch["image"])[:, 0], MASKS.astype("f4"))
    loader.preview(tmp_path / "masks.png")
    unequal = [MASKS[0, :5], MASKS[1, :, :6]]
    assert next(iter(ak.Loader(data(unequal), recipe, 2, device=device)))["mask"] == list(map(ak.sparsify, unequal))


def test_a_call_packs_too():
    result = T.Sparsify()({"image": np.zeros((8, 9), "f4"), "mask": MASKS[0]})["mask"]
    assert isinstance(result, ak.SparseTensor) and result == ak.sparsify(MASKS[0])
    assert T.load(T.Sparsify(np.nan).save()) == T.Sparsify(float("nan"))


@pytest.mark.parametrize("fill", [0, 3])
def test_torch_gets_coo_where_the_fill_is_zero(fill):
    pytest.importorskip("torch")
    from arraykit.plugin import pytorch

    loaded = next(iter(ak.Loader(data(), T.Sparsify(fill), 4, device="cpu", to="torch")))["mask"]
    iterated = next(pytorch.ROCALNumpyIterator(pipeline("cpu", MASKS, fill_value=fill)))[0]
    for tensor in (loaded, iterated):
        assert tensor.is_sparse == (fill == 0)
        assert_same_bytes(tensor.to_dense().numpy(), MASKS[: len(tensor)])


def test_jax_gets_it_unpacked():
    pytest.importorskip("jax")
    from arraykit.plugin.jax import ROCALJaxIterator

    loaded = next(iter(ak.Loader(data(), T.Sparsify(), 4, device="cpu", to="jax")))["mask"]
    assert_same_bytes(np.asarray(loaded), MASKS)
    assert_same_bytes(np.asarray(next(ROCALJaxIterator(pipeline("cpu", MASKS)))[0]), MASKS[:2])
