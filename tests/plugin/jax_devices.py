"""Checks of the JAX iterators that need four devices. JAX fixes their number as it starts, so this is a program."""

import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from arraykit import fn, types
from arraykit.plugin import _jax_arrays
from arraykit.plugin.jax import ROCALJaxIterator
from tests.pipelines import pipeline, training

PHOTOS = sys.argv[1]
LINE, GRID = Mesh(jax.devices()[::-1], "a"), Mesh(np.reshape(jax.devices(), (2, 2)), ("a", "b"))
FILL = {"last_batch_policy": types.LAST_BATCH_FILL}


def shards(count):
    return [training("cpu", PHOTOS, reader=FILL | {"shard_id": k, "num_shards": count}) for k in range(count)]


def check_placement(count, sharding):
    expected = list(zip(*shards(count), strict=True))
    for (images, labels), batches in zip(ROCALJaxIterator(shards(count), sharding), expected, strict=True):
        whole = np.concatenate([batch.outputs[0] for batch in batches])
        assert images.sharding == sharding and images.shape == whole.shape
        assert all(np.array_equal(shard.data, whole[shard.index]) for shard in images.addressable_shards)
        assert labels.tolist() == [label for batch in batches for label in batch.labels]


check_placement(4, NamedSharding(LINE, Spec("a")))
check_placement(2, NamedSharding(LINE, Spec("a")))
check_placement(3, NamedSharding(GRID, Spec("a", None, "b")))
check_placement(2, NamedSharding(GRID, Spec()))
check_placement(2, jax.sharding.SingleDeviceSharding(jax.devices()[2]))

# What is on its own device already, as a GPU's batch is, stays there.
apart = [jax.device_put(np.full((2, 3), k, np.float32), device) for k, device in enumerate(jax.devices())]
together = _jax_arrays.joined(apart, NamedSharding(Mesh(jax.devices(), "a"), Spec("a")))
assert [s.data.unsafe_buffer_pointer() for s in together.addressable_shards] == [
    x.unsafe_buffer_pointer() for x in apart
]
stack = _jax_arrays.stacked(apart)
assert [shard.device for shard in stack.addressable_shards] == jax.devices()
assert jax.pmap(lambda x: x.sum())(stack).tolist() == [0, 6, 12, 18]


def one_hot():
    return fn.external_source([(np.ones(2, np.float32), n) for n in range(4)])[0], fn.one_hot(num_classes=4)


*_, labels = next(ROCALJaxIterator(pipeline("cpu", one_hot), NamedSharding(LINE, Spec("a"))))
assert np.array_equal(labels, np.eye(4)[None])

with pytest.raises(ValueError, match="last batch has 2 samples, which sharding cannot cut into 4"):
    ROCALJaxIterator(training("cpu", PHOTOS), NamedSharding(LINE, Spec("a")))
with pytest.raises(ValueError, match="a batch has 5 samples, which sharding cannot cut into 4"):
    next(ROCALJaxIterator(training("cpu", PHOTOS, 5), NamedSharding(LINE, Spec("a"))))
