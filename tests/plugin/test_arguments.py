"""Where an iterator's epochs start and end, and rocAL's arguments that convert its images."""

import itertools

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from arraykit.plugin import generic
from tests.arrays import host
from tests.datasets import painted, write_coco
from tests.pipelines import MEAN, STD, decoding, pillow, pipeline, samples, take, training
from tests.plugin.test_iterators import plugin

ITERATORS = [
    *itertools.product(
        ["generic", "pytorch"], ["ROCALGenericIterator", "ROCALClassificationIterator", "ROCALNumpyIterator"]
    ),
    ("jax", "ROCALJaxIterator"),
    ("tf", "ROCALIterator"),
]


def count(batches, most=None):
    return sum(1 for _ in itertools.islice(batches, most))


@pytest.mark.parametrize(("module", "name"), ITERATORS)
def test_iter_starts_a_whole_epoch_except_after_a_restore(photos, module, name):
    pipe = training("cpu", photos, enable_checkpointing=True)
    batches = getattr(plugin(module), name)(pipe)
    assert [count(batches, most) for most in (3, 3, 1, None, None, 1)] == [3, 3, 1, 3, 3, 1] and pipe.epoch == 5
    pipe.restore_checkpoint(pipe.checkpoint())
    iter(batches)
    assert [count(batches), count(batches)] == [2, 3]
    epoch = iter(batches)
    assert [count(epoch, 2), count(epoch), count(epoch)] == [2, 1, 0]


@pytest.mark.parametrize("module", ["generic", "pytorch"])
@pytest.mark.parametrize(
    ("policy", "arguments", "sizes"),
    [
        (None, {}, [4, 4, 2]),
        (None, {"fill_last_batch": True}, [4, 4, 4]),
        (None, {"size": 10}, [4, 4, 2]),
        (None, {"size": 5}, [4, 1]),
        (types.LAST_BATCH_FILL, {"size": 5}, [4, 4]),
        (types.LAST_BATCH_FILL, {"fill_last_batch": False}, [4, 4, 2]),
    ],
)
def test_the_end_of_an_epoch(photos, module, policy, arguments, sizes):
    pipe = training("cpu", photos, reader={"last_batch_policy": policy})
    batches = plugin(module).ROCALClassificationIterator(pipe, **arguments)
    for _ in range(2):
        assert [(len(images), len(labels)) for (images,), labels in batches] == [(size, size) for size in sizes]
    assert len(batches) == len(sizes)


def test_a_pipelines_arguments_convert_its_images(device, photos):
    asked = {"mean": MEAN, "std": STD, "tensor_layout": types.NCHW, "reverse_channels": True}
    pipe = ak.Pipeline.deserialize(decoding(device, photos, **asked).serialize())
    batches = list(pipe)
    for name, result in samples(batches):
        expected = (pillow(photos / name)[..., ::-1] - np.float32(MEAN)) / STD
        np.testing.assert_allclose(result, expected.transpose(2, 0, 1), atol=1e-5)
    images = host(batches[0].outputs[0])
    assert images.dtype == np.float32 and not images[0, :, batches[0].shapes[0][0, 1] :].any()
    np.testing.assert_array_equal(next(iter(generic.ROCALClassificationIterator(pipe)))[0][0], images)
    assert pipe.run()[0].dtype() == "uint8"  # for copyToExternalTensor


@pytest.mark.parametrize("module", ["generic", "pytorch"])
@pytest.mark.parametrize("gain", [4, 0])
def test_an_iterators_arguments_replace_the_pipelines(photos, module, gain):
    pipe, (raw,) = decoding("cpu", photos, 1, mean=MEAN, std=STD), take(decoding("cpu", photos, 1), 1)[0].outputs
    asked = {"multiplier": [1, 2, gain], "offset": [0, -3, 0.5], "tensor_dtype": types.FLOAT16}
    (images,), _ = next(plugin(module).ROCALGenericIterator(pipe, **asked))
    np.testing.assert_array_equal(np.asarray(images), (raw * [1, 2, gain] + [0, -3, 0.5]).astype("f2"), strict=True)


def test_a_conversion_fuses_and_leaves_boxes_where_they_are(tmp_path):
    paths = write_coco(tmp_path, [painted(seed) for seed in range(2)])

    def make(**settings):
        def graph():
            return fn.center_crop(fn.decoders.image(fn.readers.coco(**paths)[0]), crop=(50, 60))

        return pipeline("cpu", graph, **settings)

    (plain,), (converted,) = make(), (pipe := make(std=[2], tensor_layout=types.NCHW))
    assert "center_crop + convert -> float32 NCHW" in pipe.explain()
    np.testing.assert_array_equal(converted.outputs[0], plain.outputs[0].transpose(0, 3, 1, 2) / 2)
    np.testing.assert_array_equal(np.concatenate(converted.boxes), np.concatenate(plain.boxes))


def test_nothing_is_normalized_twice(photos):
    pipe = training("cpu", photos, mean=MEAN, std=STD, tensor_layout=types.NCHW, tensor_dtype=types.FLOAT)
    (images,), _ = next(generic.ROCALGenericIterator(pipe, multiplier=pipe._multiplier, offset=pipe._offset))
    assert images is pipe.get_output_tensors()[0].array


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: training("cpu", root, mean=[1, 2, 3]), "would normalize again"),
        (lambda root: training("cpu", root, tensor_dtype=types.UINT8), "cannot hold the values"),
        (lambda root: decoding("cpu", root, mean=[1, 2]), "one for each of the images' 3 channels"),
        (lambda root: decoding("cpu", root, mean=[0.5], std=[0.25]), r"scale of 0 to 1.*mean=\[127.5, "),
        (lambda _: pipeline("cpu", lambda: fn.external_source(np.ones((2, 9)))[0], std=[2]), "no output is one"),
        (lambda root: generic.ROCALClassificationIterator(training("cpu", root), 99), "size is 99, but"),
    ],
)
def test_what_cannot_take_effect_is_refused(photos, make, message):
    with pytest.raises(ValueError, match=message):
        len(make(photos))
