"""Which fields of a sample a transform applies to, and adding one operator to all of them."""

import dataclasses
from typing import Any

from arraykit.data.sample import Role, Sample, SampleField
from arraykit.ops.core.alignment import Aligned
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.transforms.arguments import Fill, fill_for
from arraykit.transforms.base import When


def images_of(sample: Sample) -> dict[str, NodeHandle]:
    """Returns the nodes that colour applies to. As in torchvision, the first array stands in if there is no image."""
    entries = list(sample.having(Role.IMAGE).items()) or list(sample.having(Role.ARRAY).items())[:1]
    return {name: entry.node for name, entry in entries if entry.node}


def pixels_of(owner: str, sample: Sample) -> dict[str, NodeHandle]:
    """Returns the nodes that geometry applies to: the images, and then the masks.

    Raises ``ValueError`` if there are none.
    """
    nodes = images_of(sample) | {name: entry.node for name, entry in sample.having(Role.MASK).items() if entry.node}
    if not nodes:
        raise ValueError(
            f"{owner}: the samples have no image or mask, only the fields {', '.join(sample.entries)}; declare one "
            "with ak.data.Image"
        )
    return nodes


def add_geometry(
    owner: str,
    sample: Sample,
    kind: type[Aligned],
    when: When,
    *shared: NodeHandle,
    fill: Fill = None,
    least_side: int = 1,
    separately: bool = False,
    needs_one_size: bool = True,
    **arguments: Any,
) -> Sample:
    """Applies one operator to all images and masks of the sample, with the same draws.

    Args:
        owner: The name of the transform, for errors.
        kind: The operator. It gets ``arguments``, and the nodes ``shared`` as further inputs.
        fill: The transform's ``fill``, from which each field gets its ``fill_value``.
        least_side: A lower bound on the first image's height and width afterwards. A later crop that is no larger can
            fuse.
        separately: Whether each field is taken at its own size, whatever the sizes of the others.
        needs_one_size: False if images of unrelated sizes are fine. A mask must always be aligned with its image.
    """
    nodes = pixels_of(owner, sample)
    entries = [sample.entries[name] for name in nodes]
    scales = [1 if separately else entry.scale for entry in entries]
    is_checked = needs_one_size or max(scales) > 1 or bool(sample.having(Role.MASK))
    inputs = []
    for entry, scale in zip(entries, scales, strict=True):
        own: dict[str, Any] = {"holds_labels": entry.role == Role.MASK, "own_scale": scale, "first_scale": scales[0]}
        if separately or not is_checked:
            own["pair"] = 0
        if fill is not None:
            own["fill_value"] = fill_for(owner, fill, entry.role)
        inputs.append((entry.node, own))
    results = next(iter(nodes.values())).builder.add_together(kind, inputs, *shared, when=when, **arguments)

    def moved(entry: SampleField, node: NodeHandle, scale: int) -> SampleField:
        least = max(least_side // scales[0] * scale, 1)
        if when is None:
            return dataclasses.replace(entry, node=node, scale=scale, least_side=least)
        return dataclasses.replace(entry, node=node, least_side=min(least, entry.least_side))

    changed = dict(zip(nodes, map(moved, entries, results, scales), strict=True))
    return dataclasses.replace(sample, entries={**sample.entries, **changed})


def least_side_of(owner: str, sample: Sample) -> int:
    """Returns a lower bound on the height and width of the sample's first image."""
    return sample.entries[next(iter(pixels_of(owner, sample)))].least_side
