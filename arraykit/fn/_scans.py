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
    """Applies an affine and then an elastic warp to a volume, with one resampling.

    ``angles``, ``scales``, ``shears`` and ``shifts`` are each one number or parameter, or one for each of the three
    axes.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        angles: The rotation about each axis, in degrees.
        scales: The enlargement along each axis.
        shears: The shear along each axis, in proportion to the next axis.
        shifts: The translation along each axis, in voxels.
        matrix: In place of those four, a matrix that takes the result's indices to the source's.
        size: The shape of the result, which is cut from the middle. By default it is the volume's.
        elastic: The farthest that a control point of the elastic warp moves along an axis, in voxels.
        elastic_spacing: The distance between the control points, in voxels.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.
        padding_mode: What lies outside the volume: ``"constant"`` for ``fill_value``, or ``"edge"`` for the nearest
            voxel.
        fill_value: The value outside the volume.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        volume = fn.warp_volume(volume, angles=[fn.uniform([-30, 30]) for _ in range(3)], elastic=6)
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
    """Resamples a volume so that its voxels are ``spacing`` apart. Give ``affine`` or ``source_spacing``.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        spacing: The new distance between voxels: one number, or one for each axis. An axis with None stays as it is.
        affine: The node of each sample's matrix of 4 by 4, as ``fn.readers.array(affine=True)`` gives it.
        source_spacing: The present distance between voxels, if all samples share one.
        interpolation_type: The filter. By default it is linear, and an input that looks like labels is an error.

    Returns:
        A node for each input. With ``affine``, the node of the new matrices comes after them.

    Example::

        volume = fn.resample_volume(volume, spacing=1.5, source_spacing=(3, 0.8, 0.8))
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
    """Blurs a volume with a Gaussian kernel.

    Args:
        sigma: The standard deviation in voxels: one number or parameter, or one for each axis.

    Example::

        volume = fn.blur_volume(volume, sigma=fn.uniform([0.5, 1.0]))
    """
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
    """Maps a range of values linearly to ``output_range``, and clips the values outside it.

    Give either ``low`` and ``high``, or radiology's ``level`` and ``width``.

    Args:
        low: The lower end of the range.
        high: The upper end of the range.
        level: The middle of the range.
        width: The length of the range.
        output_range: The values that the two ends become.

    Example::

        volume = fn.intensity_window(volume, level=40, width=400)  # soft tissue in a CT scan
    """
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
    """Replaces NaN and the infinities by finite numbers.

    Args:
        nan: What NaN becomes.
        posinf: What positive infinity becomes. By default it is the dtype's greatest value.
        neginf: What negative infinity becomes. By default it is the dtype's least value.

    Example::

        volume = fn.nan_to_num(volume, nan=-1024)
    """
    return add(intensities.NanToNum, x, nan=nan, posinf=posinf, neginf=neginf, device=device, when=when)
