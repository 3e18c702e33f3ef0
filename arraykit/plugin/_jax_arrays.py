"""Making one JAX array of the batches that several pipelines gave, each on its own device."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def _along_samples(sharding: Any) -> Any:
    """The sharding of the first axis alone."""
    return jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(*sharding.spec[:1]))


def _own_parts(sharding: Any) -> tuple[dict[Any, int], int]:
    """For each device of this process, the rank of its part of the first axis among those of this process.

    Also returns the number of parts in all processes.
    """
    first, count = _along_samples(sharding), len(sharding.device_set)
    starts = {device: index[0].start or 0 for device, index in first.addressable_devices_indices_map((count,)).items()}
    ranks = sorted(set(starts.values()))
    return {device: ranks.index(start) for device, start in starts.items()}, count // first.shard_shape((count,))[0]


def local_parts(sharding: Any) -> int:
    """Into how many parts a sharding cuts the samples of this process."""
    if not isinstance(sharding, jax.sharding.NamedSharding):
        return 1
    return max(_own_parts(sharding)[0].values()) + 1


def stacked(arrays: Sequence[jax.Array]) -> jax.Array:
    """The arrays along a new first axis, as ``jax.pmap`` takes them. If each has its own device, it stays there."""
    devices = [array.device for array in arrays]
    if len(set(devices)) < len(devices):
        return jnp.stack(jax.device_put(list(arrays), devices[0]))
    mesh = jax.sharding.Mesh(np.array(devices), ("pipelines",))
    sharding = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("pipelines"))
    shape = len(arrays), *arrays[0].shape
    return jax.make_array_from_single_device_arrays(shape, sharding, [array[None] for array in arrays])


def _rows(arrays: Sequence[jax.Array], start: int, stop: int, device: Any) -> jax.Array:
    """Those rows of the arrays' concatenation, on a device. A whole array that is there already is not copied."""
    firsts = itertools.accumulate(map(len, arrays), initial=0)
    pieces = [
        array if start <= first and first + len(array) <= stop else array[max(start - first, 0) : stop - first]
        for array, first in zip(arrays, firsts, strict=False)
        if first < stop and start < first + len(array)
    ]
    moved = jax.device_put(pieces, device)
    return moved[0] if len(moved) == 1 else jnp.concatenate(moved)


def joined(arrays: Sequence[jax.Array], sharding: Any) -> jax.Array:
    """The arrays' concatenation, with that sharding. Where it spans several processes, they are this one's samples."""
    count = sum(map(len, arrays))
    if not isinstance(sharding, jax.sharding.NamedSharding):
        return jax.device_put(_rows(arrays, 0, count, arrays[0].device), sharding)
    if len(sharding.spec) > arrays[0].ndim:  # it is written for images, and these are labels
        sharding = _along_samples(sharding)
    ranks, all_parts = _own_parts(sharding)
    size, rest = divmod(count, parts := max(ranks.values()) + 1)
    if rest:
        raise ValueError(f"ROCALJaxIterator: a batch has {count} samples, which sharding cannot cut into {parts} parts")
    shape, shards = (size * all_parts, *arrays[0].shape[1:]), []
    for device, index in sharding.addressable_devices_indices_map(shape).items():
        rows = _rows(arrays, ranks[device] * size, (ranks[device] + 1) * size, device)
        shards.append(rows if sharding.shard_shape(shape) == rows.shape else rows[:, *index[1:]])
    return jax.make_array_from_single_device_arrays(shape, sharding, shards)
