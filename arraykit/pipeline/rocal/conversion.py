"""rocAL's conversion of finished images: layout, dtype, channel order, and ``x * multiplier + offset``."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from arraykit.fields import Field, Kind
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, argument
from arraykit.ops.cropping import MirrorNormalize
from arraykit.ops.normalization import Normalize
from arraykit.ops.passes.edits import Edits
from arraykit.ops.passes.image import Action, FusedOperator
from arraykit.ops.passes.images import FRAME_LAYOUTS, LAYOUT, Axes, channel_count, frame_field, is_clip
from arraykit.ops.rearranging import FlipAxes
from arraykit.ops.rescaling import PercentileNormalize
from arraykit.pipeline.graph.nodes import Graph, Node, Settings
from arraykit.pipeline.graph.plan import Plan
from arraykit.types import Layout

_NUMBERS = checks.optional(checks.many(checks.real()).where("a list of finite numbers", bool))
_DTYPE = checks.optional(checks.dtype(checks.DTYPES.values()))


def scaling_of(settings: Settings) -> tuple[list[float], list[float]]:
    """The multiplier and the offset that ``Pipeline(mean=, std=)`` stands for."""
    multiplier = 1 / np.array(settings.std or [1.0] * len(settings.mean or "RGB"))
    return multiplier.tolist(), (0.0 - np.array(settings.mean or (0.0,)) * multiplier).tolist()


class OutputFormat(NamedTuple):
    """What a pipeline or an iterator was asked to do to its images. None leaves that as the graph made it."""

    layout: Layout | None = None
    dtype: np.dtype | None = None
    reverse_channels: bool | None = None
    multiplier: tuple[float, ...] | None = None
    offset: tuple[float, ...] | None = None
    clip_layout: Layout | None = None
    """That of the frames of clips, where ``layout`` is None."""

    @classmethod
    def checked(cls, caller: str, layout: Any, dtype: Any, reverse_channels: Any, multiplier: Any, offset: Any) -> Self:
        """Makes an output format from a user's arguments. Errors name ``caller``."""
        return cls(
            checks.optional(LAYOUT)(caller, "tensor_layout", layout),
            _DTYPE(caller, "tensor_dtype", dtype),
            checks.optional(checks.FLAG)(caller, "reverse_channels", reverse_channels),
            _NUMBERS(caller, "multiplier", multiplier),
            _NUMBERS(caller, "offset", offset),
        )

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """The format that ``Pipeline``'s arguments ask for. A layout of volumes is not applied."""
        asked = {name: getattr(settings, name) for name in settings.conversions}
        layout = asked.get("tensor_layout") if settings.tensor_layout in (Layout.NHWC, Layout.NCHW) else None
        scaling = scaling_of(settings) if asked.get("mean") or asked.get("std") else (None, None)
        own = cls.checked("Pipeline", layout, asked.get("tensor_dtype"), asked.get("reverse_channels"), *scaling)
        return own._replace(clip_layout=FRAME_LAYOUTS.get(settings.tensor_layout) if "tensor_layout" in asked else None)

    def over(self, other: Self) -> Self:
        """Returns this format, with the values of ``other`` wherever this one has None."""
        return other._replace(**{name: value for name, value in self._asdict().items() if value is not None})

    def scales(self) -> bool:
        return any(factor != 1 for factor in self.multiplier or ()) or any(self.offset or ())


class _Convert(FusedOperator):
    """Computes ``x * multiplier + offset``, and changes the layout and dtype. This step is never serialized."""

    name = "convert"
    actions = Action.STEP

    multiplier: tuple[float, ...] | None = argument(_NUMBERS, None)
    offset: tuple[float, ...] | None = argument(_NUMBERS, None)

    def record(self, edits: Edits, source: Field) -> None:
        if not (self.multiplier or self.offset):
            return
        gains, shifts = (
            np.resize(each, channel_count(source)) for each in (self.multiplier or 1.0, self.offset or 0.0)
        )
        if gains.all():
            edits.adjust(tuple(-shifts / gains), tuple(gains))
        else:
            edits.adjust(gain=tuple(gains))
            edits.adjust(centre=tuple(-shifts))


def _still_to_scale(caller: str, asked: OutputFormat, graph: Graph, output: int, field: Field) -> bool:
    """Whether ``output`` still needs the scaling, since the graph has not normalized it in the same way.

    Raises ``ValueError`` where scaling would spoil the images.
    """
    channels = channel_count(field)
    pair = [np.array(asked.multiplier or (1.0,)), np.array(asked.offset or (0.0,))]
    if any(len(values) != channels and len(set(values)) > 1 for values in pair):
        raise ValueError(
            f"{caller}: mean and std, or multiplier and offset, must have one value or one for each of the images' "
            f"{channels} channels, got {len(pair[0])} and {len(pair[1])}"
        )
    factors, shifts = (np.resize(values, channels) for values in pair)
    node = next(node for node in graph.nodes if node.id == output)
    for _, step, _ in [*graph.ancestors(node), node]:
        if isinstance(step, MirrorNormalize) and step.when is None:
            gains = 1 / np.resize(step.std, channels)
            own = [gains, -np.resize(step.mean, channels) * gains]
            if np.allclose(own, [factors, shifts], rtol=1e-4):
                return False
            if np.allclose(own, [[1], [0]]):
                continue
        if isinstance(step, MirrorNormalize | Normalize | PercentileNormalize):
            raise ValueError(
                f"{caller}: mean and std, or multiplier and offset, would normalize again what fn.{step.name} has "
                "normalized with other figures; give them only once"
            )
    if field.dtype == np.uint8 and ((factors > 1) & (shifts < 0) & (-shifts <= factors)).all():
        mean, std = ((255 * values).round(3).tolist() for values in (-shifts / factors, 1 / factors))
        raise ValueError(
            f"{caller}: mean and std are on a scale of 0 to 1, but the pixels are uint8, from 0 to 255; "
            f"give Pipeline(mean={mean}, std={std})"
        )
    return True


class Ending(NamedTuple):
    """The steps that follow a graph's outputs, and the outputs that result. They are planned, but never stored."""

    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]


def _steps(caller: str, asked: OutputFormat, graph: Graph, output: int, field: Field) -> Iterator[Declaration]:
    if asked.reverse_channels:
        yield FlipAxes(axes=(Axes.of(field).channels or 0,))
    if is_clip(field):
        field, asked = (
            frame_field(field),
            asked._replace(layout=asked.clip_layout if asked.layout is None else asked.layout),
        )
    scales = asked.scales() and _still_to_scale(caller, asked, graph, output, field)
    usual = np.dtype(np.float32) if scales and field.dtype.kind in "biu" else field.dtype
    layout = field.layout if asked.layout is None else asked.layout
    dtype = usual if asked.dtype is None else asked.dtype
    if dtype.kind in "iu" and (scales or not np.can_cast(field.dtype, dtype)):
        raise ValueError(
            f"{caller}: tensor_dtype is {dtype}, which cannot hold the values of the images; give a float dtype, or "
            "round them with fn.cast"
        )
    if scales:
        yield _Convert(multiplier=asked.multiplier, offset=asked.offset, output_layout=layout, output_dtype=dtype)
    elif (layout, dtype) != (field.layout, field.dtype):
        yield _Convert(output_layout=layout, output_dtype=dtype)


def _has_colours(field: Field) -> bool:
    if is_clip(field):
        return field.kind == Kind.IMAGE
    return field.layout in (Layout.NHWC, Layout.NCHW) and len(field.shape) == 3 and field.kind != Kind.MASK


def ending(caller: str, asked: OutputFormat, graph: Graph, plan: Plan) -> Ending:
    """Returns the steps that convert each image output of ``graph``. Masks and other outputs stay as they are."""
    packed = {id for id, step, _ in graph.nodes if step.is_last}
    fields = {place: plan.values[each].field for place, each in enumerate(plan.outputs) if isinstance(each, int)}
    images = {
        place: field for place, field in fields.items() if _has_colours(field) and graph.outputs[place] not in packed
    }
    if not images and (asked.scales() or asked.reverse_channels):
        raise ValueError(
            f"{caller}: mean, std, multiplier, offset and reverse_channels apply to images, and no output is one; "
            "give the reader an output_layout, or use fn.normalize"
        )
    nodes: list[Node] = []
    outputs = list(graph.outputs)
    for place, field in images.items():
        for step in _steps(caller, asked, graph, graph.outputs[place], field):
            nodes.append(Node(-1 - len(nodes), step, (outputs[place],)))  # the graph's own ids are not negative
            outputs[place] = nodes[-1].id
    return Ending(tuple(nodes), tuple(outputs))
