"""An iterator that gives JAX arrays, by DLPack and without copies."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from arraykit.device import Array
from arraykit.memory.handover.frameworks import as_jax_array
from arraykit.ops import SparseTensor, densify
from arraykit.pipeline import Batch, Pipeline
from arraykit.plugin._iterator import BatchIterator

__all__ = ["ROCALJaxIterator"]


def _parts(sharding: Any) -> int:
    """The number of parts into which ``sharding`` cuts a batch's first axis."""
    if not isinstance(sharding, jax.sharding.NamedSharding) or not sharding.spec:
        return 1
    first = jax.sharding.NamedSharding(sharding.mesh, jax.sharding.PartitionSpec(sharding.spec[0]))
    count = len(sharding.device_set)
    return count // first.shard_shape((count,))[0]


class ROCALJaxIterator(BatchIterator):
    """Gives each batch as the list ``[*outputs, labels]``, in JAX arrays.

    Each ``for`` loop runs a whole epoch, and the iterator resets itself after it. Arrays have 32 bits at most, unless
    JAX's 64-bit types are on.

    Args:
        pipelines: The ``Pipeline`` to read, alone or in a list of one.
        sharding: A ``jax.sharding.Sharding`` to move each array to. By default arrays stay where the pipeline made
            them.

    Example:
        for images, labels in ROCALJaxIterator(pipe):
            print(images.shape, labels)
    """

    _resets_itself = True

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], sharding: Any = None) -> None:
        super().__init__(pipelines)
        self._sharding = sharding
        run = self.loader._built()
        last = run.sampler.last_position()
        size = len(run.sampler.select(run.seed, last, run.sampler.has_filler(last, None)).indices)
        labels = run.listing.labels
        if max(labels.max(), -labels.min()) > np.iinfo(jax.dtypes.canonicalize_dtype(np.int64)).max:
            raise ValueError(
                "ROCALJaxIterator: some labels do not fit int32, and JAX would cut them; call "
                'jax.config.update("jax_enable_x64", True)'
            )
        parts = _parts(sharding)
        if size % parts and not self.batch_size % parts:
            raise ValueError(
                f"ROCALJaxIterator: an epoch's last batch has {size} samples, which sharding cannot cut into {parts} "
                "parts; give the reader last_batch_policy=types.LAST_BATCH_DROP or LAST_BATCH_FILL"
            )

    def _item(self, batch: Batch) -> list[Any]:
        outputs, labels = super()._item(batch)
        return [*outputs, labels]

    def _convert(self, array: Array) -> jax.Array:
        result = as_jax_array(densify(array) if isinstance(array, SparseTensor) else array)
        return result if self._sharding is None else jax.device_put(result, self._sharding)
