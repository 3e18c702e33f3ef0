"""Effects of two images."""

from arraykit.kernels.frames import Effect, Pixel
from arraykit.kernels.lanes import Values, fma, switch, where


def _blend(p: Pixel) -> Values:
    """Blends the two images. The argument is the source's weight. Beyond its edges, the other image is black."""
    share, pairs = p.precise(p.argument(0)), zip(p.source.here(), p.other.here_or_black(), strict=True)
    return [fma(own, share, other * (1 - share)) for own, other in pairs]


def _paste(p: Pixel) -> Values:
    """Pastes a rectangle of the other image. The arguments are its top, bottom, left and right."""
    (top, bottom, left, right), x, y = p.arguments(0, 4), p.x.real(), p.y.real()
    inside = (y >= top) & (y < bottom) & (x >= left) & (x < right)
    own = p.source.here()
    return switch(
        inside.any(), lambda: own, lambda: [where(inside, *two) for two in zip(p.other.here(), own, strict=True)]
    )


BLEND, PASTE = Effect(_blend), Effect(_paste)
