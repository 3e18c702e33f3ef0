"""Dropping a sample's ``affine``, which says where its voxels lie in the world, once a transform has made it wrong."""

import dataclasses

from arraykit.data.fields import AFFINE
from arraykit.data.sample import Role, Sample
from arraykit.ops.core.geometry import Motion
from arraykit.pipeline.graph.builder import NodeHandle


def _has_moved(before: NodeHandle | None, after: NodeHandle | None) -> bool:
    """Whether any node between the two moves pixels."""
    while after is not None and after.id is not None and after != before:
        if after.builder.declaration(after.id).motion() != Motion.SAME:
            return True
        after = next(iter(after.builder.inputs(after.id)), None)
    return False


def without_stale_affine(before: Sample, after: Sample, of_volumes: bool) -> Sample:
    """Returns ``after`` without its affine, if a transform moved the voxels but did not update the affine.

    A data set's own affine has the role ``VALUE``. An ``Array`` field of that name counts as an affine only if the
    transform is ``of_volumes``.
    """
    affine = after.entries.get(AFFINE)
    if affine is None or affine is not before.entries.get(AFFINE) or not affine.node:
        return after
    if affine.role != Role.VALUE and not of_volumes:
        return after
    pairs = (
        (entry.node, view.node)
        for name, entry in before.having(Role.IMAGE, Role.MASK, Role.ARRAY).items()
        for view in after.entries[name].views or [after.entries[name]]
    )
    if not any(_has_moved(*pair) for pair in pairs):
        return after
    return dataclasses.replace(after, entries={name: each for name, each in after.entries.items() if name != AFFINE})
