"""Effects that move pixels. Coordinates are whole at pixels' centres."""

from collections.abc import Callable

from arraykit.kernels import noise
from arraykit.kernels.filters import LINEAR, smooth_weight
from arraykit.kernels.frames import Effect, FrameImage, Pixel
from arraykit.kernels.lanes import (
    Lanes,
    Values,
    clamp,
    exp2,
    floor,
    fma,
    loop,
    maximum,
    minimum,
    mix,
    rint,
    sinpi,
    sqrt,
    switch,
    where,
)

IS_MASK = 14
"""The place of the argument that makes a linear effect take the nearest pixel."""

DISTORTION = 12
"""The place of the argument that is one of the next three."""
PERSPECTIVE, WAVES, TABLE = range(3)

SAMPLING = 8
BUMPS, BUMP_LEVELS = 6, 4096
"""How many of an elastic warp's bumps reach a pixel along each axis, and how many heights a bump may have."""
PADDINGS = "constant", "edge", "reflect", "symmetric"


def _bounded(place: Lanes, side: Lanes) -> tuple[Lanes, Lanes]:
    """The nearest index inside a side, and whether the place itself is inside."""
    nearest = clamp(place, 0, (side - 1).real())
    return nearest.integer(), nearest.equals(place)


def _pixel_or_fill(image: FrameImage, x: Lanes, y: Lanes, fill: Values) -> Values:
    (column, across), (row, down) = _bounded(x, image.width), _bounded(y, image.height)
    return [where(across & down, *pair) for pair in zip(image.fetch(column, row), fill, strict=True)]


def _bilinear(image: FrameImage, x: Lanes, y: Lanes, fill: Values | None) -> Values:
    """Without ``fill``, the edges go on outwards."""
    left, top = floor(x), floor(y)

    def corner(x: Lanes, y: Lanes) -> Values:
        if fill:
            return _pixel_or_fill(image, x, y, fill)
        return image.fetch(_bounded(x, image.width)[0], _bounded(y, image.height)[0])

    def at_an_edge() -> Values:
        return mixed(*(corner(column, row) for row in (top, top + 1) for column in (left, left + 1)))

    def inside() -> Values:
        return mixed(*image.pair(left.integer(), top.integer()), *image.pair(left.integer(), top.integer() + 1))

    def mixed(*corners: Values) -> Values:
        return [mix(mix(a, b, x - left), mix(c, d, x - left), y - top) for a, b, c, d in zip(*corners, strict=True)]

    margin = minimum(minimum(left, (image.width - 3).real() - left), minimum(top, (image.height - 2).real() - top))
    return switch((maximum(margin, -1) < 0).any(), inside, at_an_edge)


def _snapped(p: Pixel, x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """For a mask, the nearest pixel's centre."""
    is_mask = p.argument(IS_MASK) > 0
    return where(is_mask, floor(x + 0.5), x), where(is_mask, floor(y + 0.5), y)


def _smooth(image: FrameImage, x: Lanes, y: Lanes, fill: Values, kind: Lanes, reach: Lanes) -> Values:
    taps, zero = (reach * 2).integer(), image.pixel.precise(x.code.number(0.0)).spread_as(x)

    def add_row(down: Lanes, sums: Values) -> Values:
        row = floor(y) + (down.real() + 1 - reach)
        row_weight = smooth_weight(kind, (row - y) / reach)

        def add_tap(right: Lanes, sums: Values) -> Values:
            column = floor(x) + (right.real() + 1 - reach)
            weight = row_weight * smooth_weight(kind, (column - x) / reach)
            weight = where(maximum(abs(row - y), abs(column - x)) < reach, weight, 0)
            values = [*_pixel_or_fill(image, column, row, fill), zero + 1]
            return [fma(value, weight, total) for value, total in zip(values, sums, strict=True)]

        return loop(taps, sums, add_tap)

    *sums, weight = loop(taps, [zero] * (len(fill) + 1), add_row)
    return [total / weight for total in sums]


def _near(image: FrameImage, x: Lanes, y: Lanes, reach: Lanes | float) -> Lanes:
    """Whether any lane's filter touches the image."""
    right, bottom = (image.width - 1).real() + reach, (image.height - 1).real() + reach
    return ((x + reach > 0) & (x < right) & (y + reach > 0) & (y < bottom)).any()


def warp(p: Pixel) -> Values:
    """Warps by an affine matrix.

    The arguments are the two rows of the matrix from the result to the source, the filter, its reach, and a fill for
    each channel.
    """
    return _filtered(p, *_mapped(p))


def _mapped(p: Pixel) -> Values:
    """The pixel's place, times the two rows of a matrix that are the first six arguments."""
    a, b, c, d, e, f = p.arguments(0, 6)
    return [fma(p.x.real(), a, fma(p.y.real(), b, c)), fma(p.x.real(), d, fma(p.y.real(), e, f))]


def _filtered(p: Pixel, x: Lanes, y: Lanes) -> Values:
    """The source at that place, with the filter and the fill among the arguments of ``warp``."""
    kind, reach = p.arguments(6, 2)
    fill = [value.spread_as(x) for value in p.arguments(8, p.channels)]
    return switch(
        where(_near(p.source, x, y, reach), minimum(kind.integer(), LINEAR + 1) + 1, 0),
        lambda: fill,
        lambda: _pixel_or_fill(p.source, floor(x + 0.5), floor(y + 0.5), fill),
        lambda: _bilinear(p.source, x, y, fill),
        lambda: _smooth(p.source, x, y, fill, kind.integer(), reach),
    )


def _distort(p: Pixel) -> Values:
    """Six numbers, the filter and the fill as for ``warp``, and from ``DISTORTION`` on its kind and two more numbers.

    A perspective has the first two rows of its matrix and then the start of the third, which ends in 1. Waves have
    an amplitude, a frequency and a phase for x and then for y; the last two are in half turns. For a table, the other
    image holds the source's x for each pixel of the result, and below that its y.
    """

    def perspective() -> Values:
        g, h = p.arguments(DISTORTION + 1, 2)
        divisor = fma(p.x.real(), g, fma(p.y.real(), h, 1))
        return [place / divisor for place in _mapped(p)]

    def waves() -> Values:
        def shifted(place: Lanes, along: Lanes, first_argument: int) -> Lanes:
            amplitude, frequency, phase = p.arguments(first_argument, 3)
            return fma(sinpi(fma(along.real(), frequency, phase)), amplitude, place.real())

        return [shifted(p.x, p.y, 0), shifted(p.y, p.x, 3)]

    def looked_up() -> Values:
        table = p.table()
        return [*table.here(), *table.here(down=table.height >> 1)]

    x, y = switch(p.argument(DISTORTION).integer(), perspective, waves, looked_up)
    return _filtered(p, clamp(x, -4, 2.0**20), clamp(y, -4, 2.0**20))  # a perspective has poles


def _sampled(p: Pixel, x: Lanes, y: Lanes) -> Values:
    """The source at that place, as torchvision samples it.

    The arguments from ``SAMPLING`` on are the filter, whether edges fade, and a fill for each channel. An edge that
    fades is blended twice: with black, and then with the fill.
    """
    image, (kind, fades) = p.source, p.arguments(SAMPLING, 2)
    x, y = clamp(x, -4, 2.0**20), clamp(y, -4, 2.0**20)  # a perspective has poles
    fill = [value.spread_as(x) for value in p.arguments(SAMPLING + 2, p.channels)]

    def covered(place: Lanes, side: Lanes) -> Lanes:
        return clamp(minimum(place + 1, side.real() - place), 0, 1)

    def linear() -> Values:
        values = _bilinear(image, x, y, [p.code.number(0.0)] * p.channels)
        share = where(fades > 0, covered(x, image.width) * covered(y, image.height), 1)
        return [where(share < 1, mix(behind, value, share), value) for behind, value in zip(fill, values, strict=True)]

    return switch(
        where(_near(image, x, y, 2.0), kind.integer() + 1, 0),
        lambda: fill,
        lambda: _pixel_or_fill(image, rint(x), rint(y), fill),
        linear,
        lambda: _smooth(image, x, y, fill, kind.integer(), p.code.number(2.0)),
    )


def _project(p: Pixel) -> Values:
    """Warps by a perspective matrix of 3 by 3, from the result to the source.

    The arguments are its first eight entries, since the last is 1, and then those of ``_sampled``.
    """
    a, b, c, d, e, f, g, h = p.arguments(0, 8)
    x, y = p.x.real(), p.y.real()
    divisor = fma(x, g, fma(y, h, 1))
    return _sampled(p, fma(x, a, fma(y, b, c)) / divisor, fma(x, d, fma(y, e, f)) / divisor)


def _elastic(p: Pixel) -> Values:
    """Shifts each pixel by a sum of Gaussian bumps of random heights, which stand on a grid.

    Across and then down, the arguments are: the grid's steps in a pixel, the first pixel's place on it, the factor of
    the squared distance in a bump's exponent of 2, and the gain. Then as ``_sampled``.
    """

    def on_grid(pixel: Lanes, first_argument: int) -> tuple[Lanes, Callable[[Lanes | int], Lanes]]:
        steps, start, sharpness = p.arguments(first_argument, 3)
        place = fma(pixel.real(), steps, start)
        first = floor(place) + (1 - BUMPS // 2)
        return first.integer(), lambda index: exp2((first + index - place) * (first + index - place) * sharpness)

    (left, weight_across), (top, weight_down) = on_grid(p.x, 0), on_grid(p.y, 4)
    weights = [weight_across(index) for index in range(BUMPS)]

    def add_row(down: Lanes, sums: Values) -> Values:
        row_weight = weight_down(down.real())
        for right, weight in enumerate(weights):
            drawn = noise.uniform(p.key, left + right, top + down)
            low = drawn * BUMP_LEVELS  # its lower bits are a second draw
            heights = drawn - 0.5, low - floor(low) - 0.5
            sums = [fma(height, weight * row_weight, total) for height, total in zip(heights, sums, strict=True)]
        return sums

    zero = p.code.number(0.0).spread_as(p.x.real())
    dx, dy = loop(p.code.number(float(BUMPS)).integer(), [zero, zero], add_row)
    return _sampled(p, fma(dx, p.argument(3), p.x.real()), fma(dy, p.argument(7), p.y.real()))


def _pad(p: Pixel) -> Values:
    """The arguments are the window's left and top in the source, an index into ``PADDINGS``, and a fill."""
    image, (left, top, mode) = p.source, p.arguments(0, 3)
    x, y = p.x.real() + left, p.y.real() + top
    fill = [value.spread_as(x) for value in p.arguments(3, p.channels)]

    def folded(place: Lanes, side: Lanes) -> Lanes:
        repeats = where(mode > 2, p.code.number(1.0), 0)  # whether the pixel at the edge comes twice
        period = maximum((side.real() - 1 + repeats) * 2, 1)
        turn = place - floor((place + 0.5) / period) * period
        return _bounded(where(mode > 1, minimum(turn, period - repeats - turn), place), side)[0]

    return switch(
        where(mode > 0, 2, where(_near(image, x, y, 1.0), p.code.number(1.0), 0)).integer(),
        lambda: fill,
        lambda: _pixel_or_fill(image, x, y, fill),
        lambda: image.fetch(folded(x, image.width), folded(y, image.height)),
    )


def _undistort(p: Pixel) -> Values:
    """The arguments are the two focal lengths, the centre, and OpenCV's eight coefficients."""
    fx, fy, cx, cy, k1, k2, p1, p2, k3, k4, k5, k6 = p.arguments(0, 12)
    x, y = (p.x.real() - cx) * (1 / fx), (p.y.real() - cy) / fy
    r2, xy = fma(x, x, y * y), x * (y * 2)
    radial = fma(fma(fma(r2, k3, k2), r2, k1), r2, 1) / fma(fma(fma(r2, k6, k5), r2, k4), r2, 1)
    u = fma(x, radial, fma(xy, p1, fma(x, x * 2, r2) * p2))
    v = fma(y, radial, fma(xy, p2, fma(y, y * 2, r2) * p1))
    u, v = (clamp(fma(*terms), -2, 2.0**20) for terms in ((u, fx, cx), (v, fy, cy)))  # the model has poles
    return _bilinear(p.source, *_snapped(p, u, v), fill=[p.code.number(0.0)] * p.channels)


def _fish_eye(p: Pixel) -> Values:
    """The arguments are a fill for each channel."""
    half_width, half_height = p.source.width.real() * 0.5, p.source.height.real() * 0.5
    x, y = p.x.real() + 0.5 - half_width, p.y.real() + 0.5 - half_height
    r2 = (x / half_width) * (x / half_width) + (y / half_height) * (y / half_height)
    # (r + 1 - sqrt(1 - r2)) / 2, over r, in a form that holds at the centre
    scale = fma(sqrt(r2) / (sqrt(maximum(1 - r2, 0)) + 1), 0.5, 0.5)
    values = _bilinear(
        p.source, *_snapped(p, fma(x, scale, half_width - 0.5), fma(y, scale, half_height - 0.5)), fill=None
    )
    return [where(r2 <= 1, *pair) for pair in zip(values, p.arguments(0, p.channels), strict=True)]


def _pixelate(p: Pixel) -> Values:
    """The arguments are the numbers of cells across and down."""

    def centre(place: Lanes, cells: Lanes, side: Lanes) -> Lanes:
        return fma(floor((place.real() + 0.5) * cells / side.real()) + 0.5, side.real() / cells, -0.5)

    x, y = centre(p.x, p.argument(0), p.source.width), centre(p.y, p.argument(1), p.source.height)
    return _bilinear(p.source, *_snapped(p, x, y), fill=None)


def _jitter(p: Pixel) -> Values:
    """The arguments are the side of the neighbourhood, whether to fill, and a fill for each channel."""
    side, fills = p.arguments(0, 2)
    x, y = (
        place.real() + floor(noise.uniform(p.key, p.x, p.y, stream) * side) - floor(side * 0.5)
        for stream, place in enumerate((p.x, p.y))
    )
    (column, across), (row, down) = _bounded(x, p.source.width), _bounded(y, p.source.height)
    pairs = zip(p.source.fetch(column, row), p.arguments(2, p.channels), strict=True)
    return [where(across & down | fills.equals(0), *pair) for pair in pairs]


WARP, UNDISTORT, FISH_EYE, PIXELATE, JITTER = map(Effect, (warp, _undistort, _fish_eye, _pixelate, _jitter))
PROJECT, ELASTIC, PAD, DISTORT = map(Effect, (_project, _elastic, _pad, _distort))
