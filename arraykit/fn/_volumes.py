"""Geometry for arrays of any rank.

All but ``transpose`` take further inputs, such as masks, which get the same geometry, and then give a node for each.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit.fn._arrays import converted
from arraykit.fn._audio import without_silence
from arraykit.fn._nodes import Integer, Nodes, add, add_each, or_uniform
from arraykit.fn._regions import split_vectors
from arraykit.ops import rearranging
from arraykit.ops.volume_resizing import ResizeVolume
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.graph.parameters import ParameterHandle
from arraykit.pipeline.host.foreground import Foreground
from arraykit.pipeline.host.regions import SliceBounds
from arraykit.pipeline.host.silence import RegionPart
from arraykit.types import Interpolation, Layout, OutOfBounds

Sizes = int | Sequence[int]


def random_window(
    x: NodeHandle,
    *others: NodeHandle,
    shape: Sequence[int | None],
    axes: Sequence[int] = (),
    foreground: NodeHandle | None = None,
    foreground_probability: float | None = None,
    fill_value: float = 0.0,
    mask_fill_value: int = 0,
    seed: int = 0,
    device: str | None = None,
) -> Nodes:
    """Crops a window of a fixed shape at a random place. A sample that is too small is padded.

    Giving ``foreground`` or ``foreground_probability`` centres some of the windows, as nearly as fits, on a point of a
    random class of a mask.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        shape: The window's length along each of ``axes``. None keeps a whole axis.
        axes: The axes to crop. By default they are all axes, or else the last ones that are not the channels'.
        foreground: The mask whose classes are sought. By default it is the last input.
        foreground_probability: The fraction of windows that are centred on the foreground. By default it is a third.
        fill_value: The value of the padding.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x, mask = fn.random_window(x, mask, shape=(96, 96), foreground_probability=0.5)
    """
    kind, centres = rearranging.RandomWindow, []
    if foreground is not None or foreground_probability is not None:
        kind = rearranging.BiasedWindow
        centres.append(
            builder_of("random_window", x).add(
                Foreground,
                foreground or (x, *others)[-1],
                count=len(rearranging.WINDOW("random_window", "shape", shape)),
                axes=axes,
                probability=1 / 3 if foreground_probability is None else foreground_probability,
            )
        )
    return add_each(
        kind,
        x,
        others,
        *centres,
        shape=shape,
        axes=axes,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        seed=seed,
        device=device,
    )


def rot90(
    x: NodeHandle,
    *others: NodeHandle,
    k: Integer | None = None,
    axes: Sequence[int] = (),
    device: str | None = None,
    when: Integer | None = None,
) -> Nodes:
    """Rotates each sample by quarter turns, as NumPy's ``rot90`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        k: How many quarter turns. None draws it from 0 to 3.
        axes: The two axes of the plane of rotation. By default they are the last two that are not the channels'.

    Example::

        x, mask = fn.rot90(x, mask)
    """
    return add_each(rearranging.QuarterTurns, x, others, k=or_uniform(k, 0, 3), axes=axes, device=device, when=when)


def transpose(
    x: NodeHandle,
    *,
    perm: Sequence[int],
    output_layout: Layout | None = None,
    output_dtype: Any = None,
    device: str | None = None,
) -> NodeHandle:
    """Reorders the axes of each sample.

    Args:
        perm: Axis ``i`` of the result is axis ``perm[i]`` of the sample.
        output_layout: The layout to label the result with. By default it follows from the input's.

    Example::

        x = fn.transpose(x, perm=(2, 0, 1))  # from HWC to CHW
    """
    return converted(add(rearranging.Transpose, x, perm=perm, output_layout=output_layout, device=device), output_dtype)


def slice(
    x: NodeHandle,
    *others: NodeHandle,
    anchor: Sequence[Any] | NodeHandle,
    shape: Sequence[Any] | NodeHandle,
    axes: Sequence[int] = (),
    fill_values: float | Sequence[float] = (0.0,),
    mask_fill_value: int = 0,
    out_of_bounds_policy: OutOfBounds = OutOfBounds.ERROR,
    rocal_tensor_output_type: Any = None,
    device: str | None = None,
) -> Nodes:
    """Cuts ``shape`` elements from ``anchor`` out of each sample.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        anchor: Where the slice starts along each axis: integers or parameters, or a node that gives all the integers,
            such as that of ``roi_random_crop``.
        shape: Its length along each axis, likewise. -1 reaches to the end.
        axes: The axes that those are for. By default they are the first ones.
        fill_values: What lies outside the sample, with ``types.PAD``.
        mask_fill_value: The same for the masks among ``others``.
        out_of_bounds_policy: Whether a slice that reaches outside is an error, is padded or is trimmed.
        rocal_tensor_output_type: The dtype of the first result. By default it is that of ``x``.

    Example::

        x = fn.slice(x, anchor=(30, 40), shape=(50, 110))
    """

    def cut(kind: type[rearranging.Slice], inputs: Sequence[NodeHandle], *bounds: NodeHandle, **place: Any) -> Any:
        nodes = add_each(
            kind,
            inputs[0],
            inputs[1:],
            *bounds,
            **place,
            fill_values=fill_values,
            mask_fill_value=mask_fill_value,
            out_of_bounds_policy=out_of_bounds_policy,
            device=device,
        )
        return nodes if others else [nodes]

    first, *rest = _sliced(cut, [x, *others], anchor, shape, axes)
    first = converted(first, rocal_tensor_output_type)
    return (first, *rest) if rest else first


def _sliced(
    cut: Callable[..., list[NodeHandle]], inputs: list[NodeHandle], anchor: Any, shape: Any, axes: Sequence[int]
) -> list[NodeHandle]:
    """Returns the slices of the inputs. ``cut`` adds one node of a given kind for each of them."""
    nodes, lists = split_vectors(anchor=anchor, shape=shape)
    if nodes and not any(
        node.id is None or isinstance(node.builder.declaration(node.id), RegionPart) for node in nodes
    ):
        return cut(rearranging.PlacedSlice, inputs, add(SliceBounds, *nodes, **lists), axes=axes)
    anchors, lengths = (np.array(each, object).ravel().tolist() for each in (anchor, shape))
    if anchors and lengths and any(isinstance(item, NodeHandle) for item in anchors + lengths):
        inputs, anchors, lengths = without_silence(inputs, anchors, lengths, axes)
        anchor, shape = anchors, lengths
    if not any(isinstance(item, ParameterHandle) for item in anchors + lengths):
        return cut(rearranging.Slice, inputs, anchor=anchor, shape=shape, axes=axes)
    if len({len(anchors), len(lengths), len(axes) or len(anchors)}) > 1:
        raise ValueError(f"slice: anchor, shape and axes must be equally long, got {anchor}, {shape} and {axes}")
    # A node takes parameters for one axis, and the planner fuses the nodes.
    for axis, start, length in zip(axes or range(len(anchors)), anchors, lengths, strict=True):
        inputs = cut(rearranging.Slice, inputs, anchor=start, shape=length, axes=[axis])
    return inputs


def pad(
    x: NodeHandle,
    *others: NodeHandle,
    before: Sizes = 0,
    after: Sizes = 0,
    shape: Sizes = -1,
    align: Sizes = 1,
    axes: Sequence[int] = (),
    fill_value: float = 0.0,
    mask_fill_value: int = 0,
    device: str | None = None,
) -> Nodes:
    """Pads each sample. ``before``, ``after``, ``shape`` and ``align`` are each one number, or one for each axis.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        before: How many elements are added at the start.
        after: How many elements are added at the end.
        shape: The least length of the result. More is added at the end to reach it.
        align: More is added at the end until the length is a multiple of this.
        axes: The axes to pad. By default they are all but the channels', or as for ``random_window`` if a list is
            given.
        fill_value: The value of the padding.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x = fn.pad(x, align=32)
    """
    return add_each(
        rearranging.Pad,
        x,
        others,
        before=before,
        after=after,
        shape=shape,
        align=align,
        axes=axes,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        device=device,
    )


def resize_volume(
    x: NodeHandle,
    *others: NodeHandle,
    size: Sequence[int],
    axes: Sequence[int] = (),
    interpolation_type: Interpolation | None = None,
    antialias: bool = False,
    device: str | None = None,
) -> Nodes:
    """Resizes an array along any axes. With three axes and the default filter, that is trilinear.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The new length along each of ``axes``.
        axes: The axes to resize. By default they are all axes, or else the last ones that are not the channels'.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        antialias: Whether the filter widens as the array shrinks.

    Example::

        volume = fn.resize_volume(volume, size=(64, 128, 128))
    """
    return add_each(
        ResizeVolume,
        x,
        others,
        size=size,
        axes=axes,
        interpolation_type=interpolation_type,
        antialias=antialias,
        device=device,
    )
