"""Choosing a reader's shard when a launcher has started several ranks and the program has named none."""

from arraykit.launchers import current_launch
from arraykit.sources.sampler import Sampling


def own_shard(reader: Sampling) -> dict[str, int]:
    """Returns the ``shard_id`` and ``num_shards`` that keep this rank from repeating another's batches.

    The dict is empty if the reader is to stay as it is. One that neither shuffles nor has shards stays whole, as for a
    validation that one rank runs.
    """
    shuffles = reader.random_shuffle or reader.global_shuffle or reader.weights
    if not (reader.shard_by_rank and (shuffles or reader.num_shards > 1) and (launch := current_launch())):
        return {}
    if reader.num_shards == launch.ranks or (reader.num_shards == 1 and launch.is_one_job):
        return {"shard_id": launch.rank, "num_shards": launch.ranks}
    raise ValueError(
        f"{reader.name}: this is rank {launch.rank} of {launch.ranks} under {launch.launcher}, and with no shard_id "
        f"every rank would get the same batches. To share the data out, pass shard_id={launch.rank}, "
        f"num_shards={launch.ranks}; for all of it on each rank, pass num_shards=1"
    )
