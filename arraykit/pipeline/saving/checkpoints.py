"""Checkpoints. Randomness has no state, so one holds only a position and a signature of the graph and the data."""

import hashlib
import itertools
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from arraykit.files.listing import Listing
from arraykit.ops.core.declaration import Bearing
from arraykit.pipeline.graph.nodes import Graph, Node
from arraykit.pipeline.graph.parameters import Distribution, Parameter
from arraykit.pipeline.saving import sealing
from arraykit.schemas.pipeline_pb2 import Checkpoint
from arraykit.sources.sampler import DEALS, Position, Rules, Sampling

FORMAT_VERSION = 2

# Arguments that say where the job runs, or where its data lies. The names of the samples are covered apart.
_PLACES = frozenset(
    [
        "file_root", "file_list", "file_filters", "files", "annotations_file", "index_paths", "shard_id", "num_shards",
        "device", "directory", "max_bytes", "classes", "storage_options",
    ]
)  # fmt: skip
# Arguments that choose and label samples, which the data's digest covers, or that refuse what would be misread.
_LISTING = frozenset(
    [
        "every_kind", "unpacks", "split", "strict", "follows_reader", "by_id", "mends_boxes", "fits_boxes", "refuses",
        "jpeg_xmp",
    ]
)  # fmt: skip
# Arguments that the signature leaves out because a checkpoint holds their effect, as its `Rules` or its shard.
_IN_THE_STATE = frozenset(["deal", "filler", "follows_seed", "shard_by_rank"])


class PipelineState(NamedTuple):
    seed: int
    position: Position
    constants: dict[int, float]
    used: int
    """How many samples of the epoch all shards together have delivered."""


def _spell(value: Any) -> str:
    """Returns an argument's value as text. Stored checkpoints hold this text, so it must never change."""
    if isinstance(value, Parameter) and value.operands:
        return value.operation + _spell(value.operands)
    if isinstance(value, Parameter):
        values = "" if value.kind == Distribution.CONSTANT else _spell(value.values + value.frequencies)
        return f"{value.kind.name.lower()}#{value.id}{values}"
    if isinstance(value, tuple) and len(value) > 16 and not isinstance(value[0], str):
        return f"[{len(value)} values, sha256 {hashlib.sha256(np.array(value, '<f8').tobytes()).hexdigest()[:16]}]"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spell, value))}]"
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _describe(
    node: Node, omitted: Container[str] = _PLACES | _LISTING | _IN_THE_STATE, ignored: Bearing = Bearing.RESULTS
) -> str:
    """Returns a node as one line of text. Defaults are left out, so that a declaration can gain arguments."""
    declared = node.declaration.arguments()
    immaterial = node.declaration.immaterial(ignored)
    spelled = {name: _spell(value) for name, value in vars(node.declaration).items() if name not in omitted}
    arguments = sorted(
        f"{name}={text}"
        for name, text in spelled.items()
        if name not in immaterial and (declared[name].required or text != _spell(declared[name].checked_default()))
    )
    return f"#{node.id} = {node.declaration.name}({', '.join([*(f'#{source}' for source in node.inputs), *arguments])})"


def describe_steps(nodes: Sequence[Node]) -> str:
    """Returns a text of all that the result of ``nodes`` depends on besides the files, if none is random."""
    ids = {node.id: place for place, node in enumerate(nodes)}
    omitted = _PLACES | _LISTING | Sampling.arguments().keys()
    renumbered = (Node(ids[id], declaration, tuple(map(ids.__getitem__, inputs))) for id, declaration, inputs in nodes)
    return "\n".join(_describe(node, omitted, Bearing.ERRORS) for node in renumbered)


def _digest_of(listing: Listing) -> Any:
    """Hashes a listing's names, joined by NULs, and then its labels. It takes the names a part at a time."""
    data = hashlib.sha256()
    names = iter(listing.names)
    joint = ""
    while some := list(itertools.islice(names, 1 << 16)):
        data.update((joint + "\0".join(some)).encode(errors="surrogateescape"))
        joint = "\0"
    data.update(np.ascontiguousarray(listing.labels, "<i8").data)
    data.update(listing.digest)
    return data


def signature(graph: Graph, listing: Listing, batch_size: int) -> Checkpoint:
    """Returns the part of a checkpoint that identifies the graph, the data set and the shard."""
    lines = [*map(_describe, graph.nodes), f"outputs {', '.join(f'#{output}' for output in graph.outputs)}"]
    data = _digest_of(listing)
    whole = hashlib.sha256("\n".join(lines).encode() + data.digest())
    return Checkpoint(
        pipeline_signature=int.from_bytes(whole.digest()[:8], "little"), batch_size=batch_size,
        format_version=FORMAT_VERSION, shard_id=graph.reader.shard_id, num_shards=graph.reader.num_shards,
        graph=lines, sample_count=len(listing.names), data_digest=data.digest(),
    )  # fmt: skip


def write(own: Checkpoint, state: PipelineState, filename: Any) -> bytes:
    """Returns a checkpoint of ``state`` for the signature ``own``, and writes it to ``filename`` if there is one."""
    epoch, dealt, step, rules = state.position
    assert rules
    message = Checkpoint(
        epoch=epoch, dealt=dealt, step=step, seed=state.seed, constants=state.constants, used=state.used,
        deal=rules.deal, own_seed=rules.own_seed, shared_seed=rules.shared_seed, filler=rules.filler,
    )  # fmt: skip
    message.MergeFrom(own)
    return sealing.seal(message, filename)


def _upgrade(saved: Checkpoint, reader: Sampling) -> None:
    """Fills in what a checkpoint of version 1 implies."""
    saved.used = saved.dealt + saved.step * saved.batch_size * saved.num_shards
    saved.deal, saved.shared_seed, saved.filler = "ranges", reader.shuffle_seed, True


def read(own: Checkpoint, graph: Graph, seed: int, data: Any, filename: Any) -> PipelineState:
    """Returns the state in a checkpoint, or raises ``RuntimeError`` if it does not fit the pipeline that restores.

    ``own``, ``graph`` and ``seed`` are that pipeline's signature, graph and seed.
    """
    with sealing.unseal("restore_checkpoint", Checkpoint, FORMAT_VERSION, data, filename) as saved:
        if not saved.HasField("checksum"):
            raise ValueError("it is cut off, or not a checkpoint of arraykit's; rocAL's own cannot be resumed")
        if saved.format_version == 1:
            _upgrade(saved, graph.reader)
        if saved.deal not in DEALS:
            raise ValueError(f"its samples are dealt {saved.deal!r:.100}, which is unknown; upgrade arraykit")
        for theirs, ours in itertools.zip_longest(saved.graph, own.graph, fillvalue="nothing"):
            if theirs != ours:
                raise ValueError(f"it is of another graph, which has {theirs} where this one has {ours}")
        if saved.data_digest != own.data_digest:
            detail = (
                f"{saved.sample_count} samples, not {own.sample_count}"
                if saved.sample_count != own.sample_count
                else "other names or labels"
            )
            raise ValueError(f"it is of another data set, with {detail}")
        own_seed = saved.own_seed if saved.HasField("own_seed") else graph.reader.seed or saved.seed
        rules = Rules(saved.deal, own_seed, saved.shared_seed, saved.filler)
        position = Position(saved.epoch, saved.dealt, saved.step, rules)
        changed = [
            name for name in ("batch_size", "num_shards", "shard_id") if getattr(saved, name) != getattr(own, name)
        ]
        # Ranks that took their shards from a launcher, and have one seed, are all at the same position.
        is_fellow = changed == ["shard_id"] and graph.reader.shard_by_rank and saved.seed == seed
        if changed and not (graph.reader.global_shuffle or is_fellow):
            raise ValueError(
                f"its {changed[0]} is {getattr(saved, changed[0])}, not {getattr(own, changed[0])}; "
                "only a job with global_shuffle=True can resume with another"
            )
        if set(changed) - {"shard_id"}:
            position = position._replace(dealt=saved.used, step=0)
        return PipelineState(saved.seed, position, dict(saved.constants), saved.used)
