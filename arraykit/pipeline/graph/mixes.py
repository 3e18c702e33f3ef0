"""Checks that the soft labels of ``mixup`` and ``cutmix`` still describe the pixels that a graph delivers."""

from collections.abc import Mapping, Sequence

from arraykit.fields import Field, Kind
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.effect import EffectOperator
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import Axes
from arraykit.pipeline.graph.nodes import Node, ancestors


def _pastes(node: Node) -> bool:
    return isinstance(node.declaration, EffectOperator) and node.declaration.pastes


def mixes_in(node: Node, earlier: Mapping[int, Node]) -> tuple[int, ...]:
    """The ids of the mixing ``node`` and of each earlier mix that its images have been through, latest first."""
    chains: dict[int, tuple[int, ...]] = {}
    for id, step, inputs in [*ancestors(node, earlier), node]:
        before, *others = [chains[source] for source in inputs] or [()]
        boxed = any(_pastes(earlier[each]) for each in before)
        if any(other != before for other in others) or (boxed and isinstance(step, Geometric)):
            raise ValueError(
                f"{node.declaration.name}: no labels can describe its images, as {step.name} has changed what an "
                f"earlier mix put in them; put {step.name} before the first mix"
            )
        chains[id] = (id, *before) if isinstance(step, EffectOperator) and step.mixes else before
    return chains[node.id]


def _crops(node: Node, fields: Mapping[int, Field | None]) -> bool:
    """Whether ``node`` is known to cut off part of its images. A window as large as the images does not."""
    step = node.declaration
    if not (isinstance(step, FusedOperator) and Action.WINDOW in step.actions):
        return False
    before, after = (field and field.shape[Axes.of(field).sides] for field in (fields[node.inputs[0]], fields[node.id]))
    return before != after or (isinstance(step, Random) and step.is_random())


def check_outputs(nodes: Mapping[int, Node], fields: Mapping[int, Field | None], outputs: Sequence[int]) -> None:
    """Refuses soft labels beside images that were cropped after their ``cutmix``, which changes the box's share."""
    mixes = [mix for id in outputs if nodes[id].declaration.gives() == Kind.TARGET for mix in nodes[id].inputs]
    crops = {id: "" for id in mixes if _pastes(nodes[id])}  # for each node after one, its crop
    for node in nodes.values() if crops else ():
        if before := [crops[source] for source in node.inputs if source in crops]:
            crops[node.id] = max(before) or (node.declaration.name if _crops(node, fields) else "")
    if crop := max((crops.get(id, "") for id in outputs), default=""):
        raise ValueError(f"cutmix: its labels do not describe images that {crop} has cut; put {crop} before cutmix")
