"""The operators for scans and other volumes. ``docs/volumes.md`` has their conventions."""

from collections.abc import Sequence
from typing import Any

from arraykit.fn._nodes import Integer, Nodes, Number, add, add_each
from arraykit.ops.volumes import blurring, intensities, resampling, warping
from arraykit.pipeline.graph.builder import NodeHandle, builder_of
from arraykit.pipeline.host.spacing import VoxelSpacing
from arraykit.types import Interpolation

PerAxis = Number | Sequence[Number]


def warp_volume(
    x: NodeHandle,
    *others: NodeHandle,
    angles: PerAxis = 0.0,
    scales: PerAxis = 1.0,
    shears: PerAxis = 0.0,
    shifts: PerAxis = 0.0,
    matrix: Any = None,
    size: Sequence[int] | None = None,
    elastic: Number = 0.0,
    elastic_spacing: float | Sequence[float] = 32.0,
    interpolation_type: Interpolation | None = None,
    padding_mode: str = "constant",
    fill_value: float = 0.0,
    mask_fill_value: int = 0,
    seed: int = 0,
    device: str | None = None,
    when: Integer | None = None,
) -> Nodes:
    """An affine and then an elastic warp of a volume and its masks, in one resampling.

    ``angles`` in degrees, ``scales``, ``shears`` and ``shifts`` in voxels are each one number or parameter, or one for
    each axis. ``elastic`` is the most that control points, ``elastic_spacing`` voxels apart, are moved at random.

    Example::

        x, y = fn.warp_volume(x, y, angles=[fn.uniform([-30, 30]) for _ in range(3)], elastic=6)
    """
    return add_each(
        warping.WarpVolume,
        x,
        others,
        angles=angles,
        scales=scales,
        shears=shears,
        shifts=shifts,
        matrix=matrix,
        size=size,
        elastic=elastic,
        elastic_spacing=elastic_spacing,
        interpolation_type=interpolation_type,
        padding_mode=padding_mode,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        seed=seed,
        device=device,
        when=when,
    )


def resample_volume(
    x: NodeHandle,
    *others: NodeHandle,
    spacing: float | Sequence[float | None],
    affine: NodeHandle | None = None,
    source_spacing: float | Sequence[float] | None = None,
    interpolation_type: Interpolation | None = None,
    device: str | None = None,
    when: Integer | None = None,
) -> Nodes:
    """Resamples a volume and its masks so that their voxels are ``spacing`` apart. An axis with None stays.

    Give ``source_spacing`` if all samples share one, or else the node of each sample's ``affine``, of 4 by 4. The new
    affine then comes after the other results.

    Example::

        x, y, affine = fn.resample_volume(x, y, spacing=1.5, affine=affine)
    """
    if (affine is None) == (source_spacing is None):
        raise ValueError("resample_volume: give either affine or source_spacing, to say what the spacing is now")
    if affine is None:
        return add_each(
            resampling.Resample,
            x,
            others,
            spacing=spacing,
            source_spacing=source_spacing,
            interpolation_type=interpolation_type,
            device=device,
            when=when,
        )
    builder = builder_of("resample_volume", x)
    builder_of("resample_volume", affine)
    resampling.SPACING("resample_volume", "spacing", spacing)
    nodes = add_each(
        resampling.ResampleByAffine,
        x,
        others,
        builder.add(VoxelSpacing, affine),
        spacing=spacing,
        interpolation_type=interpolation_type,
        device=device,
        when=when,
    )
    return *(nodes if others else [nodes]), builder.add(resampling.ResampledAffine, affine, spacing=spacing, when=when)


def blur_volume(x: NodeHandle, *, sigma: PerAxis, device: str | None = None, when: Integer | None = None) -> NodeHandle:
    """A Gaussian blur of a volume. ``sigma`` is in voxels: one number or parameter, or one for each axis."""
    return add(blurring.BlurVolume, x, sigma=sigma, device=device, when=when)


def intensity_window(
    x: NodeHandle,
    *,
    low: Number | None = None,
    high: Number | None = None,
    level: Number | None = None,
    width: Number | None = None,
    output_range: Sequence[float] = (0.0, 1.0),
    device: str | None = None,
    when: Integer | None = None,
) -> NodeHandle:
    """Maps the values from ``low`` to ``high``, or ``width`` about ``level``, to ``output_range``, and clips others."""
    return add(
        intensities.IntensityWindow,
        x,
        low=low,
        high=high,
        level=level,
        width=width,
        output_range=output_range,
        device=device,
        when=when,
    )


def nan_to_num(
    x: NodeHandle,
    *,
    nan: float = 0.0,
    posinf: float | None = None,
    neginf: float | None = None,
    device: str | None = None,
    when: Integer | None = None,
) -> NodeHandle:
    """Replaces NaN and the infinities. By default the latter get the largest and the least value of the dtype."""
    return add(intensities.NanToNum, x, nan=nan, posinf=posinf, neginf=neginf, device=device, when=when)
