"""Warps with torchvision's geometry and edges: affine, perspective and elastic.

Matrices map the result to the source, with the origin at the image's top left corner.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.fields import Field
from arraykit.kernels import filters, noise
from arraykit.kernels.effects import warps
from arraykit.kernels.pixels import MAX_SIDE
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import PerSample, argument, declare
from arraykit.ops.core.geometry import Images, Matrix, Motion, Move
from arraykit.ops.core.randomness import Random
from arraykit.ops.filling import Filling
from arraykit.ops.passes.effect import Frames
from arraykit.ops.passes.images import Axes

FILTERS = {"nearest": filters.NEAREST, "bilinear": filters.LINEAR, "bicubic": filters.CUBIC}
POINT = checks.optional(checks.many(checks.real(), [2], "(x, y) in pixels"))
SHEAR = checks.real().where("a number of degrees between -90 and 90", lambda degrees: abs(degrees) < 90)

_FILTER = checks.one_of(*FILTERS)
_NARROWEST_BUMP = 0.2  # a deviation in pixels at which a bump no longer reaches its neighbours
_SIZE_TOLERANCE = 1e-4


def _pair(item: checks.Check, expected: str) -> checks.Check:
    items = checks.many(item, [1, 2])
    return checks.Check(expected, lambda given: (items.convert(given) * 2)[:2])


ALPHA = _pair(checks.real(), "a number, or one for x and one for y")
SIGMA = _pair(checks.real(0, MAX_SIDE), "").where(
    "0, a positive number, or a positive one for x and one for y", lambda pair: all(pair) or not any(pair)
)


class _Sampling(Filling):
    """A warp with torchvision's edges. With a ``fill_value`` and bilinear interpolation, they fade through black."""

    interpolation: str = argument(_FILTER, "bilinear")
    """The filter. A mask always takes the nearest pixel."""

    def set_arguments(self, frames: Frames, *own: Any) -> None:
        kind = filters.NEAREST if self.is_mask(frames.source) else FILTERS[self.interpolation]
        frames.set(*own, kind, self.fill_value is not None, *self.fills(frames.source))


class _Projection(_Sampling):
    effect = warps.PROJECT

    def first_matrices(self, heights: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        """Returns a matrix of 3 by 3 for each sample, and the results' heights and widths, for the first input."""
        raise NotImplementedError

    def matrices(self, heights: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns ``first_matrices`` scaled to this node's input, with the identity where ``when`` is 0."""
        matrices, *sides = self.first_matrices(self.first_sides(heights), self.first_sides(widths))
        if self.own_scale != self.first_scale:
            matrices[:, :2, 2] *= self.own_scale / self.first_scale
            matrices[:, 2, :2] /= self.own_scale / self.first_scale
        if (passed := self.passed_rows(len(matrices))) is not None:
            matrices[passed] = np.eye(3)
        height, width = (self.chosen(self.own(new), old) for new, old in zip(sides, (heights, widths), strict=True))
        return matrices, height, width

    def fill(self, frames: Frames) -> None:
        matrices, frames.result_height, frames.result_width = self.matrices(frames.height, frames.width)
        # The kernel's coordinates are whole at pixels' centres.
        matrices[:, :, 2] += (matrices[:, :, 0] + matrices[:, :, 1]) / 2
        matrices[:, :2] -= matrices[:, 2:] / 2
        with np.errstate(all="ignore"):  # the kernel shows the fill where a place is not finite
            self.set_arguments(frames, *(matrices.reshape(-1, 9)[:, :8] / matrices[:, 2, 2:]).T)


@declare("affine")
class ShearScaleRotate(_Projection):
    """Shears, scales and rotates clockwise about ``center``, and then translates by a whole number of pixels."""

    angle: PerSample = argument(checks.real(), 0.0, per_sample=True)
    translate_x: PerSample = argument(checks.real(), 0.0, per_sample=True)
    translate_y: PerSample = argument(checks.real(), 0.0, per_sample=True)
    scale: PerSample = argument(checks.POSITIVE, 1.0, per_sample=True)
    shear_x: PerSample = argument(SHEAR, 0.0, per_sample=True)
    shear_y: PerSample = argument(SHEAR, 0.0, per_sample=True)
    center: tuple[float, ...] | None = argument(POINT, None)
    expand: bool = argument(checks.FLAG, False)
    interpolation: str = argument(_FILTER, "nearest")

    def validate(self) -> None:
        others = self.translate_x, self.translate_y, self.scale, self.shear_x, self.shear_y
        if self.expand and not (all(isinstance(each, float) for each in others) and others == (0, 0, 1, 0, 0)):
            raise ValueError(f"{self.name}: expand is only for a rotation; leave out the translation, scale and shear")

    def _linear_part(self) -> tuple[Any, Any, Any, Any]:
        angle, across, down = (np.radians(np.float64(each)) for each in (self.angle, self.shear_x, self.shear_y))
        a, c = np.cos(angle - down) / np.cos(down), np.sin(angle - down) / np.cos(down)
        b, d = -a * np.tan(across) - np.sin(angle), np.cos(angle) - c * np.tan(across)
        first, second, third, fourth = (np.round(each, 14) / self.scale for each in (d, -b, -c, a))  # exact at 90
        return first, second, third, fourth

    def _expanded(self, side: np.ndarray, middle: Any, reach: np.ndarray) -> np.ndarray:
        """The whole pixels that are needed for ``reach`` to both sides of ``middle``."""
        low, high = (np.trunc((side / 2 + middle + end) / _SIZE_TOLERANCE) * _SIZE_TOLERANCE for end in (-reach, reach))
        is_quarter_turn = (np.mod(self.angle, 90) == 0) & (self.center is None)
        return np.where(is_quarter_turn, np.rint(2 * reach), np.ceil(high.round(6)) - np.floor(low.round(6)))

    def first_matrices(self, heights: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        a, b, d, e = self._linear_part()
        # About the middles of both images.
        centre_x, centre_y = (self.center[0] - widths / 2, self.center[1] - heights / 2) if self.center else (0, 0)
        x, y = centre_x + np.rint(self.translate_x * widths), centre_y + np.rint(self.translate_y * heights)
        c, f = centre_x - a * x - b * y, centre_y - d * x - e * y
        height, width = heights, widths
        if self.expand:
            width = self._expanded(widths, c, (abs(a) * widths + abs(b) * heights) / 2)
            height = self._expanded(heights, f, (abs(d) * widths + abs(e) * heights) / 2)
            height, width = (
                -(-side.astype(np.int64) // self.first_scale) * self.first_scale for side in (height, width)
            )
        c, f = c + (widths - a * width - b * height) / 2, f + (heights - d * width - e * height) / 2
        return np.stack(np.broadcast_arrays(a, b, c, d, e, f, 0, 0, 1), axis=1).reshape(-1, 3, 3), height, width

    def keeps_size(self) -> bool:
        return not self.expand

    def typical_sides(self, source: Field) -> tuple[int, ...]:
        sides = np.array([source.shape[Axes.of(source).sides]]).T
        return tuple(min(max(int(side[0]), 1), MAX_SIDE) for side in self.typical().matrices(*sides)[1:])

    def motion(self) -> Motion:
        return Motion.AFFINE

    def geometry(self, images: Images) -> Sequence[Move]:
        matrices, heights, widths = self.matrices(*images.sides.T)
        a, b, c, d, e, f = matrices[:, :2].reshape(-1, 6).T
        back: Matrix = a, b, c, d, e, f
        move = Move.of_warp(self.name, back, heights, widths)
        if not self.expand or self.center:
            return [move]
        # torchvision puts the turned image's boxes in the result's top left corner, and its pixels in the middle.
        (a, b, c, d, e, f), (height, width) = move.matrix, images.sides.T
        across, down = (np.minimum(x * width, 0) + np.minimum(y * height, 0) for x, y in ((a, b), (d, e)))
        return [move._replace(nudge=(-c - across, -f - down))]


@declare("random_perspective")
class RandomPerspective(_Projection, Random):
    """Moves each corner inwards by whole pixels, along each axis by up to ``distortion_scale`` of half the side."""

    distortion_scale: float = argument(checks.FRACTION, 0.5)

    def first_matrices(self, heights: np.ndarray, widths: np.ndarray) -> tuple[np.ndarray, Any, Any]:
        sides = np.stack([widths, heights], axis=1)[:, None]
        is_far = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        # The rounding undoes that of the argument to float32, which could lose a pixel.
        most = np.floor(round(self.distortion_scale, 6) * (sides // 2))
        starts = is_far * np.maximum(sides - 1, 1)
        ends = starts + (1 - 2 * is_far) * np.floor(self.uniform(8).reshape(-1, 4, 2) * (most + 1))
        (x, y), (u, v), zero = np.moveaxis(ends, 2, 0), np.moveaxis(starts, 2, 0), np.zeros(ends.shape[:2])
        across = np.stack([x, y, zero + 1, zero, zero, zero, -u * x, -u * y], axis=2)
        down = np.stack([zero, zero, zero, x, y, zero + 1, -v * x, -v * y], axis=2)
        equations, wanted = np.concatenate([across, down], axis=1), np.concatenate([u, v], axis=1)
        # Where three corners have come to lie on a line, which takes a tiny image, the image stays as it is.
        edges = np.roll(ends, 1, axis=1) - ends
        turns = edges[..., 0] * np.roll(edges[..., 1], 1, axis=1) - edges[..., 1] * np.roll(edges[..., 0], 1, axis=1)
        is_flat = (turns == 0).any(axis=1) | (np.linalg.slogdet(equations)[0] == 0)
        equations[is_flat], wanted[is_flat] = np.eye(8), np.eye(3).ravel()[:8]
        entries = np.linalg.solve(equations, wanted[..., None])[..., 0]
        return np.append(entries, np.ones((len(entries), 1)), axis=1).reshape(-1, 3, 3), heights, widths

    def motion(self) -> Motion:
        return Motion.POINTS

    def geometry(self, images: Images) -> Sequence[Move]:
        return [Move.of_perspective(self.name, *self.matrices(*images.sides.T))]


@declare("elastic")
class Elastic(_Sampling, Random):
    """Shifts each pixel by a random field that is like uniform noise, blurred by ``sigma`` and scaled by ``alpha / 2``.

    The shifts have the deviation and smoothness of torchvision's. They are a sum of Gaussian bumps on a grid, which the
    kernel works out at each pixel, so they take no memory.
    """

    effect = warps.ELASTIC

    alpha: tuple[float, ...] = argument(ALPHA, (50.0, 50.0))
    sigma: tuple[float, ...] = argument(SIGMA, (5.0, 5.0))

    def _axes(self) -> list[tuple[float, float, float, float]]:
        """Returns the kernel's arguments for x, and then those for y."""
        zoom, grids, deviation = self.own_scale / self.first_scale, [], 1.0
        for sigma in (max(each, _NARROWEST_BUMP) for each in self.sigma):
            spacing, reach = max(sigma, 1), math.ceil(4 * sigma)
            blur = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
            bumps = np.exp(-0.5 * (np.arange(-4, 5) * spacing / sigma) ** 2)
            deviation *= np.linalg.norm(blur) / blur.sum() / np.linalg.norm(bumps)
            sharpness = -0.5 * (spacing / sigma) ** 2 / math.log(2)
            grids.append((1 / (zoom * spacing), (0.5 / zoom - 0.5) / spacing, sharpness))
        return [(*grid, alpha * deviation * zoom) for grid, alpha in zip(grids, self.alpha, strict=True)]

    def fill(self, frames: Frames) -> None:
        across, down = self._axes()
        frames.table["key"] = self.noise_keys()
        self.set_arguments(frames, *across, *down)

    def shifts(self, key: int, height: int, width: int) -> np.ndarray:
        """What the kernel adds to each pixel's x and y, as an array of shape (2, height, width)."""

        def bumps(side: int, steps: float, start: float, sharpness: float) -> tuple[np.ndarray, np.ndarray]:
            places, reach = (np.arange(side) * steps + start)[:, None], warps.BUMPS // 2
            grid = np.arange(math.floor(places[0, 0]) + 1 - reach, math.floor(places[-1, 0]) + 1 + reach)
            reaches = abs(grid - np.floor(places) - 0.5) < reach
            return grid, (np.exp2((grid - places) ** 2 * sharpness) * reaches).astype(np.float32)

        across, down = self._axes()
        (columns, by_column), (rows, by_row) = bumps(width, *across[:3]), bumps(height, *down[:3])
        drawn = noise.uniform_grid(key, columns, rows)
        heights = np.array([(drawn - 0.5) * across[3], (drawn * warps.BUMP_LEVELS % 1 - 0.5) * down[3]], np.float32)
        return by_row @ heights @ by_column.T

    def motion(self) -> Motion:
        return Motion.POINTS

    def geometry(self, images: Images) -> Sequence[Move]:
        keys, sides = np.broadcast_to(self.noise_keys(), len(images.sides)), images.sides.tolist()
        move = Move.of_shifts(lambda row: self.shifts(keys[row], *sides[row]), *images.sides.T)
        passed = self.passed_rows(len(sides))
        return [move if passed is None else move.except_for(passed)]
