import importlib

import numpy as np
import pytest

from arraykit import fn, types
from arraykit.plugin import generic
from tests.arrays import assert_same_bytes, host
from tests.pipelines import pipeline, take, training


def plugin(name):
    if name not in ("generic", "tf"):
        pytest.importorskip({"pytorch": "torch"}.get(name, name))
    return importlib.import_module(f"arraykit.plugin.{name}")


@pytest.mark.parametrize(
    ("module", "name", "resets_itself"),
    [
        ("generic", "ROCALGenericIterator", False),
        ("generic", "ROCALClassificationIterator", False),
        ("pytorch", "ROCALGenericIterator", True),
        ("pytorch", "ROCALClassificationIterator", True),
        ("jax", "ROCALJaxIterator", True),
    ],
)
def test_two_epochs(photos, module, name, resets_itself):
    partial = {"last_batch_policy": types.LAST_BATCH_PARTIAL}
    iterator = getattr(plugin(module), name)(training("cpu", photos, reader=partial))

    found = list(iterator)
    if not resets_itself:
        assert next(iterator, None) is None
    iterator.reset()
    found += [iterator.next() for _ in range(3)]

    assert len(iterator) == 3 and [len(labels) for _, labels in found] == [4, 4, 2] * 2
    for (outputs, labels), batch in zip(found, take(training("cpu", photos, reader=partial), 6), strict=True):
        assert_same_bytes(np.asarray(outputs if module == "jax" else outputs[0]), batch.outputs[0])
        assert labels.tolist() == batch.labels.tolist()


@pytest.mark.parametrize(
    ("module", "name"),
    [("generic", "ROCALGenericIterator"), ("pytorch", "ROCALGenericIterator"), ("jax", "ROCALJaxIterator")],
)
def test_nothing_is_copied(photos, module, name):
    pipe = training("cpu", photos)
    outputs, _ = next(getattr(plugin(module), name)(pipe))
    images = outputs if module == "jax" else outputs[0]
    assert np.shares_memory(np.from_dlpack(images), pipe.get_output_tensors()[0].array)


@pytest.mark.parametrize("module", ["generic", "pytorch"])
def test_arrays_and_bfloat16(device, tmp_path, module):
    np.save(tmp_path / "a.npy", np.float32([1, 3]))
    pipe = pipeline(device, lambda: fn.normalize(fn.readers.numpy(tmp_path), output_datatype="bfloat16"), 1)
    ((array,),) = plugin(module).ROCALNumpyIterator(pipe)
    assert array.tolist() == [[-1, 1]] and "bfloat16" in str(array.dtype)


@pytest.mark.parametrize("wanted", ["cpu", "gpu"])
def test_generic_gives_the_device_that_is_asked_for(cupy, device, photos, wanted):
    (images,), labels = next(
        generic.ROCALClassificationIterator([training(device, photos)], device=wanted, auto_reset=True)
    )
    assert type(images) is type(labels) is (np if wanted == "cpu" else cupy).ndarray
    assert_same_bytes(images, next(iter(training(device, photos))).outputs[0])


def test_torch_on_a_gpu(torch_cuda, photos):
    torch = torch_cuda
    with torch.cuda.stream(torch.cuda.Stream()):
        found = [
            images * 1
            for (images,), _ in plugin("pytorch").ROCALClassificationIterator(training("cuda", photos), device="cuda")
        ]
        for images, batch in zip(found, training("cuda", photos), strict=True):
            assert_same_bytes(images.cpu().numpy(), host(batch.outputs[0]))


def test_mistakes(photos):
    pipe = training("cpu", photos)
    with pytest.raises(ValueError, match="takes one Pipeline"):
        generic.ROCALClassificationIterator([pipe, pipe])
    with pytest.raises(ValueError, match="device must be"):
        generic.ROCALGenericIterator(pipe, device="tpu")
    with pytest.raises(ValueError, match="device_id must be"):
        generic.ROCALGenericIterator(pipe, device_id=-1)
    with pytest.warns(UserWarning, match="display writes no pictures"):
        generic.ROCALGenericIterator(pipe, display=True)
