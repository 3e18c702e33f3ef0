import numpy as np
import pytest

import arraykit
from arraykit import fn, types
from arraykit.plugin import tf
from tests.arrays import assert_same_bytes
from tests.datasets import encoded, example, pictures, record
from tests.pipelines import decoding, pipeline, take, training


@pytest.mark.parametrize("kind", [tf.ROCALIterator, tf.ROCALGenericIteratorDetection])
def test_outputs_and_labels_are_on_the_host(device, photos, kind):
    batches = kind(training(device, photos), device="cpu" if device == "cpu" else "gpu")
    found = list(batches)
    assert next(batches, None) is None
    batches.reset()
    for ((images,), labels), batch in zip([*found, batches.next()], take(training(device, photos), 4), strict=True):
        assert type(images) is type(labels) is np.ndarray and labels.dtype == np.int32
        assert_same_bytes(images, batch.outputs[0])
        assert labels.tolist() == batch.labels.tolist()


@pytest.mark.parametrize("kind", [tf.ROCAL_iterator, tf.ROCALGenericImageIterator])
def test_outputs_alone(photos, kind):
    for (images,), batch in zip(kind(training("cpu", photos)), training("cpu", photos), strict=True):
        assert_same_bytes(images, batch.outputs[0])


def test_the_arguments_have_their_effects(photos):
    assert [len(x) for (x,) in tf.ROCAL_iterator(training("cpu", photos), fill_last_batch=True)] == [4, 4, 4]
    batches = tf.ROCALIterator(training("cpu", photos), 5, auto_reset=True)
    assert [len(labels) for _, labels in batches] == [4, 1] and len(next(batches)[1]) == 4
    (images,), _ = next(tf.ROCALGenericIteratorDetection(decoding("cpu", photos), types.NCHW, True))
    assert np.array_equal(images, next(iter(decoding("cpu", photos))).outputs[0].transpose(0, 3, 1, 2)[:, ::-1])


@pytest.mark.parametrize("label", [2**40, 0.5])
def test_labels_that_int32_cannot_hold_are_kept(label):
    pipe = pipeline("cpu", lambda: fn.external_source([(np.ones(2), label)])[0])
    assert next(tf.ROCALIterator(pipe))[1].tolist() == [label]


def test_boxes_are_padded_and_never_cut(tmp_path):
    def boxes(count):
        sides = {"xmin": 0.0, "ymin": 0.25, "xmax": 0.5, "ymax": 1.0}
        features = {f"image/object/bbox/{side}": [at] * count for side, at in sides.items()}
        return example(features | {"image/encoded": [encoded(pictures(1)[0])], "image/class/label": [7] * count})

    (tmp_path / "a").write_bytes(b"".join(record(boxes(count)) for count in (2, 0, 101)))
    pipe = pipeline("cpu", lambda: fn.decoders.image(fn.readers.tfrecord(tmp_path, reader_type=1)["image/encoded"]), 2)
    ((images,), corners, labels, counts), crowded = tf.ROCALIterator(pipe)
    assert (images.shape, corners.shape, labels.shape) == ((2, 32, 32, 3), (2, 100, 4), (2, 100, 1))
    assert counts.tolist() == [2, 0] and corners[0, :3].tolist() == [[0, 8, 16, 32]] * 2 + [[0] * 4]
    assert labels[0, :3, 0].tolist() == [7, 7, 0] and not corners[1].any()
    assert crowded[1].shape == (1, 101, 4) and crowded[3].tolist() == [101]


@pytest.mark.parametrize("name", ["readers", "decoders", "random"])
def test_the_modules_that_rocal_has_at_the_top(name):
    exec(f"from arraykit.{name} import *", found := {})
    own = getattr(fn, name)
    assert all(found[each] is getattr(own, each) is getattr(getattr(arraykit, name), each) for each in own.__all__)
