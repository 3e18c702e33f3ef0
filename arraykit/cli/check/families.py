"""One call for each family of kernels, with the same result as NumPy or Pillow computes it on the CPU."""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from arraykit import ops
from arraykit.cli.check.findings import Wrong

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
_MATRIX = np.random.default_rng(0).normal(size=(15, 15)).astype(np.float32)


class Family(NamedTuple):
    name: str
    make: Callable[[np.random.Generator], np.ndarray]
    """Gives a small batch."""
    call: Callable[[Any], Any]
    """What is checked and timed."""
    expected: Callable[[np.ndarray, np.ndarray], np.ndarray]
    """Takes the batch and our result, which it looks at only to learn what a random call drew."""
    tolerance: float
    is_random: bool = False
    """True if equal samples get different results."""
    before: Callable[[Any], Any] = lambda batch: batch
    """Makes the call's argument of the batch."""
    after: Callable[[Any], Any] = lambda result: result
    """Makes an array of the call's result."""


def _images(rng: np.random.Generator) -> np.ndarray:
    """Odd sides, so that no row is a whole number of vectors or of warps."""
    return rng.integers(0, 256, (2, 131, 173, 3), np.uint8)


def _dim_images(rng: np.random.Generator) -> np.ndarray:
    """Enough that a policy draws each operation, and of a narrow range, which autocontrast and equalize widen."""
    return rng.binomial(120, 0.5, (48, 37, 41, 3)).astype(np.uint8)


def _volumes(rng: np.random.Generator) -> np.ndarray:
    return rng.normal(100, 5, (2, 3, 29, 31, 37)).astype(np.float32)


def _sparse(density: float) -> Callable[[np.random.Generator], np.ndarray]:
    return lambda rng: np.where(rng.random((301, 499)) < density, rng.normal(size=(301, 499)), 0).astype(np.float32)


def _normalized_window(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return ((x[:, 1:-1, 1:-1][:, :, ::-1] - MEAN) / STD).transpose(0, 3, 1, 2)


def _resized(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.stack([np.asarray(Image.fromarray(image).resize((97, 80), Image.Resampling.BILINEAR)) for image in x])


def _shifted(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return np.pad(x[:, 3:, 5:], ((0, 0), (0, 3), (0, 5), (0, 0)))


def _contrasted(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    grey = (x @ [0.299, 0.587, 0.114]).mean((1, 2))[:, None, None, None]
    return (x - grey) * 0.5 + grey


def _nearest_operation(x: np.ndarray, found: np.ndarray) -> np.ndarray:
    """At magnitude 0, all but two of RandAugment's operations leave an image as it is."""
    images = [Image.fromarray(image) for image in x]
    choices = np.array([x, [*map(ImageOps.autocontrast, images)], [*map(ImageOps.equalize, images)]], np.float32)
    chosen = np.abs(choices - found).sum((2, 3, 4)).argmin(0)
    if len(set(chosen)) < len(choices):
        raise Wrong("autocontrast or equalize had no effect on any image")
    return choices[chosen, np.arange(len(x))]


def _blurred(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    """As torchvision's, which reflects the edges."""
    weights = np.exp(-0.5 * (np.arange(-2, 3) / 1.5) ** 2)
    padded = np.pad(x, ((0, 0), (2, 2), (2, 2), (0, 0)), "reflect")
    return np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (1, 2)) @ weights @ weights / weights.sum() ** 2


def _medians(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2)), axis=(4, 5))


def _under_a_grid(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    rows, columns = np.ogrid[: x.shape[1], : x.shape[2]]
    return x * ((rows % 16 >= 8) | (columns % 16 >= 8))[..., None]


def _compressed(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    files = [io.BytesIO() for _ in x]
    for image, file in zip(x, files, strict=True):
        Image.fromarray(image).save(file, "JPEG", quality=60)
    return np.stack([np.asarray(Image.open(file)) for file in files])


def _with_standard_noise(x: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Our own noise, with exactly the mean and the deviation that it should nearly have."""
    noise = found.astype(np.float64) - x
    if not noise.std() > 0:
        raise Wrong("the noise does not vary")
    return x + (noise - noise.mean()) / noise.std()


def _z_scores(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    return (x - x.mean((2, 3, 4), np.float64, keepdims=True)) / x.std((2, 3, 4), np.float64, keepdims=True)


def _between_percentiles(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    low, high = np.percentile(x, (10, 90), (1, 2, 3, 4), keepdims=True)
    return np.clip((x - low) / (high - low), 0, 1)


def _waveforms(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(-1, 1, (3, 2501)).astype(np.float32)


def _spectrogram_in_decibels(x: Any) -> Any:
    return ops.apply("to_decibels", ops.apply("spectrogram", x, window_length=420, window_step=100), cutoff_db=-40)


def _log_spectra(x: np.ndarray, _: np.ndarray) -> np.ndarray:
    """A window of 420 takes the Fourier transform through stages of 2, 3, 5 and 7."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, ((0, 0), (210, 210)), "reflect"), 420, 1)[:, ::100]
    power = abs(np.fft.rfft(windows * np.sin(np.pi * (np.arange(420) + 0.5) / 420) ** 2)).transpose(0, 2, 1) ** 2
    return np.maximum(10 * np.log10(power / power.max((1, 2), keepdims=True)), -40)


def _round_trips(name: str, density: float) -> list[Family]:
    return [
        Family(f"sparsify, {name}", _sparse(density), ops.sparsify, lambda x, _: x, 0, after=ops.densify),
        Family(f"densify, {name}", _sparse(density), ops.densify, lambda x, _: x, 0, before=ops.sparsify),
    ]


FAMILIES = [
    Family(
        "crop, mirror, normalize", _images,
        lambda x: ops.crop_mirror_normalize(x, (129, 171), mirror=True, mean=MEAN, std=STD), _normalized_window, 1e-5,
    ),
    Family("resize", _images, lambda x: ops.resize(x, (80, 97)), _resized, 1),
    Family("warp", _images, lambda x: ops.apply("warp_affine", x, matrix=[1, 0, 5, 0, 1, 3]), _shifted, 0),
    Family("colour jitter", _images, lambda x: ops.apply("color_jitter", x, contrast=(0.5, 0.5)), _contrasted, 1.5),
    Family(
        "RandAugment", _dim_images, lambda x: ops.apply("rand_augment", x, num_ops=1, magnitude=0, seed=1),
        _nearest_operation, 1, is_random=True,
    ),
    Family("blur", _images, lambda x: ops.apply("gaussian_blur", x, kernel_size=5, sigma=1.5), _blurred, 1),
    Family("median, dilate, erode", _images, lambda x: ops.apply("median_filter", x), _medians, 0),
    Family(
        "perspective, remap", _images,
        lambda x: ops.apply("warp_perspective", x, perspective=[2, 0, 10, 0, 2, 6, 0, 0, 2]), _shifted, 0,
    ),
    Family("overlays", _images, lambda x: ops.apply("grid_mask", x), _under_a_grid, 0),
    Family(
        "pairs of images", _images, lambda x: ops.apply("magnitude", x, x),
        lambda x, _: np.minimum(x * 2**0.5, 255), 0.51,
    ),
    Family(
        "shot noise", lambda rng: np.full((2, 131, 173, 3), 100, np.uint8),
        lambda x: ops.apply("shot_noise", x, noise_factor=1, seed=1),
        lambda x, found: _with_standard_noise(x / 10, found / 10) * 10, 0.7, is_random=True,
    ),
    Family("JPEG compression", _images, lambda x: ops.apply("jpeg_compression", x, quality=60), _compressed, 0),
    Family(
        "linear transformation", lambda rng: rng.normal(size=(70, 3, 5, 1)).astype(np.float32),
        lambda x: ops.apply("linear_transformation", x, matrix=_MATRIX, mean=np.ones(15)),
        lambda x, _: ((x.reshape(len(x), -1) - 1) @ _MATRIX).reshape(x.shape), 1e-4,
    ),
    Family(
        "noise", _volumes, lambda x: ops.apply("gaussian_noise", x, stddev=1, seed=1), _with_standard_noise, 0.05,
        is_random=True,
    ),
    Family(
        "transpose", _volumes, lambda x: ops.apply("transpose", x, perm=(3, 0, 2, 1)),
        lambda x, _: x.transpose(0, 4, 1, 3, 2), 0,
    ),
    Family(
        "3-D warp", _volumes, lambda x: ops.apply("warp_volume", x, shifts=(1, 2, 3)),
        lambda x, _: np.pad(x[:, :, :-1, :-2, :-3], ((0, 0), (0, 0), (1, 0), (2, 0), (3, 0))), 1e-3,
    ),
    Family("normalize", _volumes, lambda x: ops.normalize(x, (2, 3, 4)), _z_scores, 1e-4),
    Family(
        "percentiles", _volumes, lambda x: ops.apply("percentile_normalize", x, percentiles=(10, 90)),
        _between_percentiles, 1e-4,
    ),
    Family(
        "spectrogram, decibels", _waveforms, _spectrogram_in_decibels, _log_spectra, 1e-2,
    ),
    *_round_trips("10%", 0.1),  # packed with a bit mask
    *_round_trips("0.5%", 0.005),  # packed with a list of indices
]  # fmt: skip
