"""What saving an image as a JPEG and loading it again does to its pixels, with libjpeg's integer arithmetic.

It takes two passes. The first puts each block of 8 by 8 samples through the transform, the quantization and back. Its
result has the source's shape: luma in channel 0, and in the top left quarter of channels 1 and 2 the two chromas, which
have half the resolution. The second pass is an effect that enlarges those and converts them to RGB.
"""

from collections.abc import Callable
from typing import Any

from numba import float32, int32

from arraykit.kernels.frames import Effect, Pixel
from arraykit.kernels.lanes import Values, clamp, floor, where

SIDE = 8


def block_coder(inline: Callable[[Any], Any], load: Any, store: Any, load_float: Any, channels: int) -> Any:
    """Returns the function that compresses and restores one block, for the CPU or for CUDA.

    ``inline`` declares a function for that device's kernels, and the next three arguments access memory by address.
    """

    @inline
    def descale(block: Any, bits: int) -> None:
        for place in range(SIDE * SIDE):
            block[place] = int32(block[place] + (1 << bits - 1)) >> bits

    @inline
    def rotated(a: int, b: int, c: int, d: int) -> tuple[int, int, int, int]:
        """The odd half of the transform, in either direction. Its constants have 13 bits of fraction."""
        both = (a + b + c + d) * 9633
        ad, bc, ac, bd = (a + d) * -7373, (b + c) * -20995, (a + c) * -16069 + both, (b + d) * -3196 + both
        return a * 2446 + ad + ac, b * 16819 + bc + bd, c * 25172 + bc + ac, d * 12299 + ad + bd

    @inline
    def forward(block: Any, step: int, next_line: int, bits: int) -> None:
        for line in range(SIDE):
            at = line * next_line
            x0, x1, x2, x3 = block[at], block[at + step], block[at + 2 * step], block[at + 3 * step]
            x4, x5, x6, x7 = block[at + 4 * step], block[at + 5 * step], block[at + 6 * step], block[at + 7 * step]
            outer, inner = x0 + x7 + x3 + x4, x1 + x6 + x2 + x5
            near, far = x1 + x6 - x2 - x5, x0 + x7 - x3 - x4
            y7, y5, y3, y1 = rotated(x3 - x4, x2 - x5, x1 - x6, x0 - x7)
            block[at], block[at + step] = outer + inner << 13, y1
            block[at + 2 * step], block[at + 3 * step] = near * 4433 + far * 10703, y3
            block[at + 4 * step], block[at + 5 * step] = outer - inner << 13, y5
            block[at + 6 * step], block[at + 7 * step] = far * 4433 - near * 10704, y7
        descale(block, bits)

    @inline
    def backward(block: Any, step: int, next_line: int, bits: int) -> None:
        for line in range(SIDE):
            at = line * next_line
            y0, y2, y4, y6 = block[at], block[at + 2 * step], block[at + 4 * step], block[at + 6 * step]
            d, c, b, a = rotated(block[at + 7 * step], block[at + 5 * step], block[at + 3 * step], block[at + step])
            total, difference, far, near = y0 + y4 << 13, y0 - y4 << 13, y2 * 10703 + y6 * 4433, y2 * 4433 - y6 * 10704
            x0, x1, x2, x3 = total + far, difference + near, difference - near, total - far
            block[at], block[at + 7 * step] = x0 + a, x0 - a
            block[at + step], block[at + 6 * step] = x1 + b, x1 - b
            block[at + 2 * step], block[at + 5 * step] = x2 + c, x2 - c
            block[at + 3 * step], block[at + 4 * step] = x3 + d, x3 - d
        descale(block, bits)

    @inline
    def weighed(at: int, red: int, green: int, blue: int, offset: int) -> int:
        """The weights have 16 bits of fraction. Every sum is a whole number that float32 holds exactly."""
        r, g, b = float32(load(at)), float32(load(at + 1)), float32(load(at + 2))
        return int32(r * float32(red) + g * float32(green) + b * float32(blue) + float32(offset)) >> 16

    @inline
    def gather(block: Any, source: int, row: int, height: int, width: int, plane: int, top: int, left: int) -> None:
        """Beyond the right and the bottom edge, the last samples repeat."""
        red, green, blue = (-11059, -21709, 32768) if plane == 1 else (32768, -27439, -5329)
        for y in range(SIDE):
            if plane == 0:
                line = source + min(top + y, height - 1) * row
                for x in range(SIDE):
                    at = line + min(left + x, width - 1) * channels
                    block[y * SIDE + x] = (weighed(at, 19595, 38470, 7471, 32768) if channels > 1 else load(at)) - 128
                continue
            upper = min(2 * (top + y), height - 1 & -2)
            above, below = source + upper * row, source + min(upper + 1, height - 1) * row
            for x in range(SIDE):
                first, second = min(2 * (left + x), width - 1) * channels, min(2 * (left + x) + 1, width - 1) * channels
                total = weighed(above + first, red, green, blue, 32767) + weighed(
                    above + second, red, green, blue, 32767
                )
                total += weighed(below + first, red, green, blue, 32767) + weighed(
                    below + second, red, green, blue, 32767
                )
                block[y * SIDE + x] = total + 1 + (x & 1) >> 2

    @inline
    def code_block(
        block: Any, source: int, source_row: int, target: int, target_row: int, height: int, width: int,
        divisors: int, plane: int, top: int, left: int,
    ) -> None:  # fmt: skip
        """``block`` is room for 64 int32. ``divisors`` is the address of 64 float32 for luma, and 64 for chroma."""
        gather(block, source, source_row, height, width, plane, top, left)
        forward(block, 1, SIDE, 11)
        forward(block, SIDE, 1, 15)
        own = divisors + 256 * min(plane, 1)
        for place in range(SIDE * SIDE):
            divisor, value = load_float(own + 4 * place), block[place]
            size = int32((float32(abs(value)) + float32(4) * divisor) / (float32(8) * divisor)) * int32(divisor)
            block[place] = -size if value < 0 else size
        backward(block, SIDE, 1, 11)
        backward(block, 1, SIDE, 18)
        rows, columns = (height + 1 >> 1, width + 1 >> 1) if plane else (height, width)
        for y in range(min(SIDE, rows - top)):
            line = target + (top + y) * target_row + left * channels + plane
            for x in range(min(SIDE, columns - left)):
                store(line + x * channels, min(max(block[y * SIDE + x] + 128, 0), 255))

    return code_block


def _from_planes(p: Pixel) -> Values:
    """A chroma is 3 parts of the nearest sample and 1 of the next, both ways, unless the image is very narrow."""
    image = p.source
    last_x, last_y, reach = image.width - 1 >> 1, image.height - 1 >> 1, where(image.width > 4, p.code.number(1), 0)
    x, y = clamp(p.x >> 1, 0, last_x), p.y >> 1
    other_x, other_y = (
        clamp(x + ((p.x & 1) * 2 - 1) * reach, 0, last_x),
        clamp(y + ((p.y & 1) * 2 - 1) * reach, 0, last_y),
    )
    corners = zip(*(image.fetch(column, row)[1:] for row in (y, other_y) for column in (x, other_x)), strict=True)
    half = 8 - (p.x & 1).real()
    blue, red = (floor((a * 9 + (b + c) * 3 + d + half) * (1 / 16)) - 128 for a, b, c, d in corners)
    luma, shifts = image.here()[0], (red * 91881, blue * -22554 + red * -46802, blue * 116130)
    return [luma + floor((shift + 32768) * 2.0**-16) for shift in shifts]


FROM_PLANES = Effect(_from_planes)
