"""The operators, in rocAL's spelling. ``docs/operators.md`` has their formulas."""

import warnings
from collections.abc import Sequence
from typing import Any

from arraykit.fn._nodes import add, check_device
from arraykit.ops import checks
from arraykit.ops.color import Brightness
from arraykit.ops.cropping import CropMirrorNormalize
from arraykit.ops.normalization import Normalize
from arraykit.ops.resizing import Resize
from arraykit.pipeline.builder import NodeHandle
from arraykit.pipeline.parameters import Kind, Parameter, ParameterHandle
from arraykit.pipeline.rocal_files import BRIGHTNESS_RANGES
from arraykit.types import DataType, Interpolation, Layout, ScalingMode

_RANGE = checks.many(checks.real(), [2]).where("[low, high], with low <= high", lambda ends: ends[0] <= ends[1])


def uniform(range: Sequence[float] = (-1.0, 1.0), *, device: str | None = None) -> ParameterHandle:
    """A random parameter: a float within the range."""
    check_device("uniform", device)
    return ParameterHandle(Parameter(Kind.UNIFORM, False, _RANGE("uniform", "range", range)))


def resize(
    x: NodeHandle,
    *,
    max_size: Sequence[int] = (),
    resize_longer: int = 0,
    resize_shorter: int = 0,
    resize_width: int = 0,
    resize_height: int = 0,
    scaling_mode: ScalingMode = ScalingMode.SCALING_MODE_DEFAULT,
    interpolation_type: Interpolation = Interpolation.LINEAR_INTERPOLATION,
    antialias: bool = True,
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = None,
) -> NodeHandle:
    """To a width and height, or by one of them or the shorter or the longer side. The dtype stays unless given."""
    return add(Resize, locals())


def crop_mirror_normalize(
    x: NodeHandle,
    *,
    crop: Sequence[int] | None = None,
    crop_pos_x: float | ParameterHandle = 0.5,
    crop_pos_y: float | ParameterHandle = 0.5,
    crop_w: int = 0,
    crop_h: int = 0,
    mean: Sequence[float] = (0.0,),
    std: Sequence[float] = (1.0,),
    mirror: int | ParameterHandle | None = None,
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = None,
) -> NodeHandle:
    """A window of ``crop``, which is (height, width), mirrored, as ``(x - mean) / std`` on the pixels' own scale.

    As in rocAL it mirrors and gives uint8 unless told otherwise, and warns when that is relied on.
    """
    node = add(CropMirrorNormalize, locals())
    surprises = {
        "mirror=1, which mirrors every image": mirror,
        "output_dtype=types.UINT8, which rounds and clips": output_dtype,
    }
    if relied_on := [default for default, given in surprises.items() if given is None]:
        warnings.warn(
            f"crop_mirror_normalize: rocAL's default is {', and '.join(relied_on)}; pass what you mean", stacklevel=2
        )
    return node


def normalize(
    x: NodeHandle,
    *,
    axes: Sequence[int] = (),
    mean: Sequence[float] = (),
    stddev: Sequence[float] = (),
    scale: float = 1.0,
    shift: float = 0.0,
    epsilon: float = 0.0,
    device: str | None = None,
    output_datatype: Any = DataType.FLOAT,
) -> NodeHandle:
    """``(x - mean) * scale / stddev + shift``. What is not given is each sample's own, over ``axes`` or all of it."""
    return add(Normalize, locals())


def brightness(
    x: NodeHandle,
    *,
    brightness: float | ParameterHandle | None = None,
    brightness_shift: float | ParameterHandle | None = None,
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = None,
) -> NodeHandle:
    """``x * brightness + brightness_shift``. None means random: from 0.1 to 1.95, and from 0 to 25."""
    given = dict(locals())
    return add(
        Brightness,
        given,
        **{name: uniform(range=ends) for name, ends in BRIGHTNESS_RANGES.items() if given[name] is None},
    )


def brightness_fixed(
    x: NodeHandle,
    *,
    brightness: float = 1.0,
    brightness_shift: float = 0.0,
    device: str | None = None,
    output_layout: Layout = Layout.NHWC,
    output_dtype: Any = None,
) -> NodeHandle:
    """``x * brightness + brightness_shift``."""
    return add(Brightness, locals())
