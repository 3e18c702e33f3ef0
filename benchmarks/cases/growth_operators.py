"""Every operator of ``ak.ops.apply`` on images of ten times the pixels, and on ten times as many images."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import types
from arraykit.ops.audio.base import AudioOperator
from arraykit.ops.core.declaration import DECLARED
from arraykit.ops.core.randomness import Random
from arraykit.ops.passes.base import Operator
from benchmarks import growth
from benchmarks.harness import Options, Result

# Not for a batch of photos: the first's matrix grows with the square of the pixels, and the others are for volumes
# and clips.
_LEFT_OUT = (
    "linear_transformation", "blur_volume", "warp_volume", "resample_volume", "sequence_rearrange", "temporal_subsample"
)  # fmt: skip
_OPERATORS = {
    name: kind
    for name, kind in DECLARED.items()
    if issubclass(kind, Operator) and kind.is_eager and name not in _LEFT_OUT and not issubclass(kind, AudioOperator)
}


def _arguments(count: int, height: int, width: int) -> dict[str, dict[str, Any]]:
    """For the operators that need some, or that would do little without. Sizes follow the image's."""
    half = height // 2, width // 2
    resizing = {"resize_height": half[0], "resize_width": half[1]}
    sized = {"size": half}
    quarter = [1, 1, half[1], half[0]]
    camera = [width, 0, width / 2, 0, width, height / 2, 0, 0, 1]
    return {
        **dict.fromkeys(
            ["resize", "resize_mirror_normalize", "roi_resize", "resize_crop_mirror", "resize_crop"], resizing
        ),
        **dict.fromkeys(["mixup", "cutmix", "mixup_or_cutmix"], {"labels": np.arange(count) % 10, "num_classes": 10}),  # noqa: RUF024
        **dict.fromkeys(["crop_or_pad", "random_padded_crop", "resize_to_fit", "scale_jitter", "resized_crop"], sized),
        **dict.fromkeys(["resize_to", "resize_within"], {"shorter": half[0]}),  # noqa: RUF024
        "intensity_window": {"low": 10, "high": 200},
        "jpeg_compression": {"quality": 50},
        "pad_sides": {"padding": 4},
        "posterize": {"bits": 4},
        "sharpness": {"factor": 2},
        "solarize": {"threshold": 128},
        "standardize": {"mean": 0.5, "std": 0.25},
        "bitwise_ops": {"op": types.BITWISE_XOR},
        "channel_permute": {"permutation": [2, 0, 1]},
        "crop_and_patch": {"crop_roi": quarter, "patch_roi": quarter},
        "erase": {"anchor": quarter[:2], "shape": quarter[2:]},
        "remap": {"row_remap": np.full((height, width), 1.5), "col_remap": np.full((height, width), 1.5)},
        "ricap": {"permutation": [0, 1, 2, 3], "crop_rois": [quarter] * 4},
        "threshold": {"min": 100},
        "arithmetic": {"operation": "add"},
        "cast": {"dtype": "float16"},
        "center_crop": {"crop": half},
        "clip": {"low": 10, "high": 200},
        "crop": {"crop": half},
        "flip": {"horizontal": 1},
        "flip_axes": {"axes": [0, 1]},
        "gaussian_blur": {"kernel_size": 7},
        "gaussian_noise": {"stddev": 9},
        "lens_correction": {"camera_matrix": camera, "distortion_coeffs": [0.2, 0.1, 0, 0]},
        "random_resized_crop": {"size": half},
        "random_window": {"shape": [*half, 3]},
        "resize_volume": {"size": [*half, 3]},
        "rot90": {"axes": [0, 1]},
        "rotate": {"angle": 20},
        "scalar_arithmetic": {"operation": "multiply", "scalar": 0.5},
        "slice": {"anchor": [1, 1, 0], "shape": [*half, 3]},
        "transpose": {"perm": [2, 0, 1]},
    }


def _call(name: str, batch: np.ndarray) -> Callable[[], object]:
    kind = _OPERATORS[name]
    arguments = _arguments(*batch.shape[:3]).get(name, {}) | ({"seed": 0} if issubclass(kind, Random) else {})
    inputs = [batch, ak.ops.apply("tensor_mean", batch)] if name == "tensor_stddev" else [batch] * kind.inputs
    return functools.partial(ak.ops.apply, name, *inputs, **arguments)


def _worst(results: tuple[Result, ...], title: str) -> Result:
    """With the median in its detail, and every one that misses."""
    ranked = sorted(results, key=lambda result: -result.value)
    named = ranked[: max(sum(not result.met for result in ranked), 1)]
    detail = "; ".join(f"{result.job}: {result.detail}" for result in named)
    return dataclasses.replace(ranked[0], job=title, detail=f"{detail}; median {ranked[len(ranked) // 2].value:.3g}")


def run(options: Options) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    count, height, width = options.pick((64, 400, 500), quick=(2, 20, 30))  # more than a cache holds
    small = rng.integers(0, 256, (count, height, width, 3), np.uint8)
    larger = {"pixels": (count, int(height * 10**0.5), int(width * 10**0.5)), "images": (10 * count, height, width)}
    for what, shape in larger.items():
        large = rng.integers(0, 256, (*shape, 3), np.uint8)
        compared = [growth.compare(name, _call(name, small), _call(name, large), options) for name in _OPERATORS]
        for results in zip(*compared, strict=True):
            yield _worst(results, f"the worst of {len(results)} operators, at ten times the {what}")
