"""A flip of images with any channels and dtype."""

from collections.abc import Sequence

from arraykit.fields import Field
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.cropping import Flip
from arraykit.ops.passes.base import Pass
from arraykit.ops.passes.images import fits_image_pass, plane_axes
from arraykit.ops.passes.view import View, ViewOperator


@declare("mirror")
class Mirror(ViewOperator):
    """Flips left to right, or with ``vertical`` upside down.

    It fuses with image operators if those take the input too.
    """

    vertical: bool = argument(checks.FLAG, False)

    def works_on_frames(self) -> bool:
        return True

    def keeps_size(self) -> bool:
        return True

    def axes_of(self, source: Field) -> tuple[int, ...]:
        return (plane_axes(self.name, source)[not self.vertical],)

    def record(self, view: View, source: Field) -> None:
        view.flip(self.axes_of(source)[0], True)

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        if not fits_image_pass(sources[0]):
            return super().passes(sources, target)
        fused = Flip(
            horizontal=not self.vertical, vertical=self.vertical, when=self.when, pair=self.pair, follows=self.follows
        )
        return fused.passes(sources, target)
