"""Transforms of the values of scans and other measurements. They apply to a sample's images alone."""

from collections.abc import Callable, Sequence

from arraykit import fn
from arraykit.data.sample import Sample
from arraykit.ops.core import checks
from arraykit.ops.ranges import ToDtype
from arraykit.ops.volumes import blurring, intensities
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.transforms.base import Transform, When
from arraykit.transforms.colour import colour_nodes
from arraykit.transforms.volume_warping import Ranges, drawn, drawn_for_axes, range_of, ranges_of
from arraykit.transforms.volumes import VolumeTransform

_NUMBER = checks.real(rounded=False)
_OPTIONAL = checks.optional(_NUMBER)


def _with_images(owner: str, sample: Sample, change: Callable[[NodeHandle], NodeHandle]) -> Sample:
    return sample.with_nodes({name: change(x) for name, x in colour_nodes(owner, sample).items()})


def _floats(x: NodeHandle) -> NodeHandle:
    """Integers as float32, without scaling. Floats stay as they are."""
    return x.builder.add(ToDtype, x)


class _OfAnyRank(Transform):
    def takes_volumes(self) -> None:
        return None


class IntensityWindow(_OfAnyRank):
    """Maps a range of values linearly to ``output_range``, and clips the values outside it. It takes any rank.

    Give either ``low`` and ``high``, or radiology's ``level`` and ``width``. The result is float32, or float64 for
    float64.

    Args:
        low, high: The ends of the range.
        output_range: The values that the two ends become.
        level: The middle of the range.
        width: The length of the range.

    Example::

        T.IntensityWindow(level=40, width=400)  # soft tissue in CT
    """

    def __init__(
        self,
        low: float | None = None,
        high: float | None = None,
        output_range: Sequence[float] = (0.0, 1.0),
        *,
        level: float | None = None,
        width: float | None = None,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.low = _OPTIONAL(self.name, "low", low)
        self.high = _OPTIONAL(self.name, "high", high)
        self.output_range = checks.many(_NUMBER, [2], "two finite numbers")(self.name, "output_range", output_range)
        self.level = _OPTIONAL(self.name, "level", level)
        self.width = _OPTIONAL(self.name, "width", width)
        try:
            intensities.IntensityWindow(**intensities.IntensityWindow.respelled(self._window()))
        except ValueError as error:
            raise ValueError(str(error).replace(intensities.IntensityWindow.name, self.name)) from None

    def _window(self) -> dict[str, object]:
        return {name: value for name, value in self.arguments().items() if name != "p"}

    def add_operators(self, sample: Sample, when: When) -> Sample:
        def windowed(x: NodeHandle) -> NodeHandle:
            if when is not None:  # the samples that pass must have the others' dtype
                x = fn.cast(x, dtype="float32")
            return x.builder.add(intensities.IntensityWindow, x, when=when, **self._window())

        return _with_images(self.name, sample, windowed)


class NanToNum(_OfAnyRank):
    """Replaces NaN and the infinities by finite numbers, in images of any rank.

    Args:
        nan: What NaN becomes.
        posinf: What positive infinity becomes. By default it is the dtype's greatest value.
        neginf: What negative infinity becomes. By default it is the dtype's least value.

    Example::

        T.NanToNum(nan=-1024)
    """

    def __init__(
        self, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None, *, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.nan = _NUMBER(self.name, "nan", nan)
        self.posinf = _OPTIONAL(self.name, "posinf", posinf)
        self.neginf = _OPTIONAL(self.name, "neginf", neginf)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        values = {"nan": self.nan, "posinf": self.posinf, "neginf": self.neginf}
        return _with_images(self.name, sample, lambda x: fn.nan_to_num(x, when=when, **values))


class ZScore(VolumeTransform):
    """Gives each volume a mean of 0 and a standard deviation of 1, as float32. NaN is left out, and stays NaN.

    Args:
        per_channel: Whether each channel has statistics of its own.
        nonzero: Whether zeros are left out and stay zero, as the background of a skull-stripped scan should.

    Example::

        T.ZScore(nonzero=True)
    """

    def __init__(self, per_channel: bool = True, nonzero: bool = False, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.per_channel = checks.FLAG(self.name, "per_channel", per_channel)
        self.nonzero = checks.FLAG(self.name, "nonzero", nonzero)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        def scored(x: NodeHandle) -> NodeHandle:
            x = self.volume(x) if when is None else fn.cast(self.volume(x), dtype="float32")
            return fn.normalize(x, axes=(-3, -2, -1) if self.per_channel else (), nonzero=self.nonzero, when=when)

        return _with_images(self.name, sample, scored)


class GaussianNoise3D(VolumeTransform):
    """Adds normal noise to each voxel, on the volume's own scale and without clipping. Integers become float32.

    Args:
        sigma: The standard deviation of the noise, or a range to draw it from.
        mean: The mean of the noise.

    Example::

        T.GaussianNoise3D((0, 0.1), p=0.15)
    """

    def __init__(self, sigma: float | Sequence[float] = (0.0, 0.1), mean: float = 0.0, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.sigma = range_of(self.name, "sigma", sigma, checks.real(0))
        self.mean = _NUMBER(self.name, "mean", mean)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        noise = {"mean": self.mean, "stddev": drawn(self.sigma), "white": 1, "when": when}
        return _with_images(self.name, sample, lambda x: fn.gaussian_noise(_floats(self.volume(x)), **noise))


class GaussianBlur3D(VolumeTransform):
    """Blurs each channel of a volume, as SciPy's ``gaussian_filter`` does. The dtype stays.

    Args:
        sigma: The standard deviation in voxels, or a range to draw it from, for all axes alike. A list of three such
            values gives each axis its own.

    Example::

        T.GaussianBlur3D((0.5, 1.0), p=0.2)
    """

    def __init__(self, sigma: Ranges = (0.5, 1.0), *, p: float = 1.0) -> None:
        super().__init__(p)
        self.sigma = ranges_of(self.name, "sigma", sigma, blurring.SIGMA, mirrors=False)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        sigma = drawn_for_axes(self.sigma, alike=True)
        return _with_images(self.name, sample, lambda x: fn.blur_volume(self.volume(x), sigma=sigma, when=when))
