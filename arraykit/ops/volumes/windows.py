"""The steps that only the transforms of volumes need. They move elements, so they fuse with windows and flips."""

from collections.abc import Sequence

from arraykit.fields import Field, Kind
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.geometry import Motion
from arraykit.ops.passes.base import Pass
from arraykit.ops.passes.view import View, ViewOperator
from arraykit.ops.rearranging import BiasedWindow, RandomWindow
from arraykit.ops.volumes.base import volume_axes
from arraykit.types import Layout


@declare("as_volume")
class AsVolume(ViewOperator):
    """Moves a volume's channels first, and labels its layout so that no spatial axis is later taken for channels."""

    is_eager = False

    transform: str = argument(checks.TEXT)
    """The name of the transform that added the node, for errors."""

    def axes_of(self, source: Field) -> tuple[int, ...]:
        axes = volume_axes(self.transform, source)
        is_picture = len(source.shape) == 3 and source.layout == Layout.NHWC and source.shape[2] <= MAX_CHANNELS
        if is_picture and source.kind != Kind.MASK:
            raise ValueError(
                f"{self.transform}: it takes volumes, but shape {source.shape} is read as an image with its channels "
                'last; if it is a volume, declare it with ak.data.Image(..., layout="DHW")'
            )
        return *(axis for axis in range(len(source.shape)) if axis not in axes), *axes

    def layout_of(self, source: Field) -> Layout:
        if len(source.shape) == 4:
            return source.layout if self.axes_of(source)[0] == 0 else Layout.NCDHW
        return Layout.NCHW if source.layout == Layout.NHWC else source.layout

    def motion(self) -> Motion:
        return Motion.SAME

    def record(self, view: View, source: Field) -> None:
        view.permute(self.axes_of(source))

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return [] if sources[0].layout == target.layout else super().passes(sources, target)


@declare("optional_window")
class OptionalWindow(RandomWindow):
    """A ``random_window`` that takes ``when``. The samples that pass unchanged keep their sizes."""

    is_eager = False

    def keeps_shape(self) -> bool:
        return True


@declare("optional_biased_window")
class OptionalBiasedWindow(OptionalWindow, BiasedWindow):
    """A window on the foreground that takes ``when``."""
