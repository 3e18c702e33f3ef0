"""Functions that choose a region of each sample, and give it as arrays of integers which ``slice`` takes."""

from collections.abc import Sequence
from typing import Any

from arraykit.fn._nodes import Nodes, add
from arraykit.ops.rearranging import Row
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.host.regions import RandomObjectBox, RoiRandomCrop, SampleShape

Vector = NodeHandle | Sequence[int]
"""An integer for each axis: a node that gives them for each sample, or a list for all."""


def split_vectors(**vectors: Any) -> tuple[list[NodeHandle], dict[str, Any]]:
    """Returns the vectors that are nodes, in their order, and the others by name. rocAL puts a node in a list."""
    for name, given in vectors.items():
        if isinstance(given, list | tuple) and len(given) == 1 and isinstance(given[0], NodeHandle):
            vectors[name] = given[0]
    nodes = [given for given in vectors.values() if isinstance(given, NodeHandle)]
    return nodes, {name: given for name, given in vectors.items() if not isinstance(given, NodeHandle)}


def random_object_bbox(
    x: NodeHandle,
    *,
    format: str = "anchor_shape",
    background: int = 0,
    classes: Sequence[int] = (),
    foreground_prob: float = 1.0,
    ignore_class: bool = False,
    k_largest: int = -1,
    threshold: int | Sequence[int] = (),
    cache_objects: bool = True,
    seed: int = 0,
    device: str | None = None,
) -> Nodes:
    """Returns the bounding box of a random object in each mask, as int32 with a number for each axis. It needs SciPy.

    An object is a set of equal labels that touch along an axis. A class is drawn first, and then one of its objects.
    A mask without any gives its whole extent.

    Args:
        format: ``"anchor_shape"`` and ``"start_end"`` give two nodes. ``"box"`` gives one, with the start and the end.
        background: The label that is no object.
        classes: The labels to choose from. By default they are all others.
        foreground_prob: How often an object is chosen, and not the whole extent.
        ignore_class: Whether all objects are equally likely, whatever their classes.
        k_largest: How many of a class's objects are candidates, by the volume of their boxes; -1 is all.
        threshold: The least size of a candidate's box, along each axis or along all.
        cache_objects: Whether an unchanged file is searched only once.
        seed: Varies the draws.

    Example::

        anchor, shape = fn.random_object_bbox(masks, k_largest=2)
        objects = fn.slice(scans, anchor=anchor, shape=shape)
    """
    box = add(
        RandomObjectBox,
        x,
        format=format,
        background=background,
        classes=classes,
        foreground_prob=foreground_prob,
        ignore_class=ignore_class,
        k_largest=k_largest,
        threshold=threshold,
        cache_objects=cache_objects,
        seed=seed,
        device=device,
    )
    return box if format == "box" else tuple(add(Row, box, index=index) for index in (0, 1))


def roi_random_crop(
    x: NodeHandle,
    *,
    crop_shape: Vector,
    roi_start: Vector,
    roi_end: Vector | None = None,
    roi_shape: Vector | None = None,
    seed: int = 0,
    device: str | None = None,
) -> NodeHandle:
    """Returns the anchor of a random window in each sample of ``x``, as int32 with a number for each axis.

    Along each axis the window holds the whole region, or lies within it if the region is larger. It stays inside the
    sample, and starts at 0 where the sample is too small for it.

    Args:
        crop_shape: The window's size along every axis.
        roi_start: Where the region starts.
        roi_end: Where it ends. Give this or ``roi_shape``, which is its size.
        seed: Varies the draws.

    Example::

        start, end = fn.random_object_bbox(masks, format="start_end", foreground_prob=0.4)
        anchor = fn.roi_random_crop(masks, crop_shape=(1, 128, 128, 128), roi_start=start, roi_end=end)
        scans, masks = fn.slice(scans, masks, anchor=anchor, shape=(1, 128, 128, 128))
    """
    if (roi_end is None) == (roi_shape is None):
        raise ValueError("roi_random_crop: give either roi_end or roi_shape")
    end = roi_shape if roi_end is None else roi_end
    nodes, lists = split_vectors(roi_start=roi_start, roi_end=end, crop_shape=crop_shape)
    return add(
        RoiRandomCrop, add(SampleShape, x), *nodes, **lists, is_roi_shape=roi_end is None, seed=seed, device=device
    )
