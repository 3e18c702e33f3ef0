"""Each image operator that OpenCV or DALI also has, by itself, on a batch of photos on the CPU."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import arraykit as ak
from arraykit import types
from benchmarks import photos
from benchmarks.harness import Options, Result, interleave, require
from benchmarks.loaders import as_numpy
from benchmarks.peers import with_dali, with_opencv

_WIDTH, _HEIGHT = 320, 240
_SMALL = {"resize_width": 224, "resize_height": 168}


class _Job(NamedTuple):
    name: str
    arguments: dict[str, Any]
    opencv: Callable[[Any, Any], Any] | None
    dali: Callable[[Any, Any], Any] | None
    levels: float | None = 1
    """By which a peer's result may differ on average. None for a random one."""
    label: str = ""


def _colour_jobs(cv2: Any) -> list[_Job]:
    ramp = np.arange(256)
    table = (255 * (ramp / 255) ** 0.7).astype(np.uint8)
    entries = {"keys": ramp.tolist(), "values": table.tolist()}

    def in_hsv(turn: int, saturation: float, gain: float = 1, offset: float = 0) -> Callable[[Any, Any], Any]:
        tables = np.dstack([(ramp + turn // 2) % 180, (ramp * saturation).clip(0, 255).round(), ramp]).astype(np.uint8)

        def change(x: Any, dst: Any) -> Any:
            dst = cv2.cvtColor(x, cv2.COLOR_RGB2HSV, dst)
            cv2.cvtColor(cv2.LUT(dst, tables, dst), cv2.COLOR_HSV2RGB, dst)
            return dst if gain == 1 else cv2.convertScaleAbs(dst, dst, gain, offset)

        return change

    # DALI's hue and saturation are a linear approximation, in YIQ.
    return [
        _Job("brightness", {"brightness": 1.2, "brightness_shift": 5},
             lambda x, dst: cv2.convertScaleAbs(x, dst, 1.2, 5),
             lambda dali, x: dali.fn.brightness(x, brightness=1.2, brightness_shift=5 / 255)),
        _Job("contrast", {"contrast": 0.7}, lambda x, dst: cv2.convertScaleAbs(x, dst, 0.7, 0.3 * 128),
             lambda dali, x: dali.fn.contrast(x, contrast=0.7)),
        _Job("exposure", {"exposure": 1}, lambda x, dst: cv2.convertScaleAbs(x, dst, 2),
             lambda dali, x: dali.fn.brightness(x, brightness=2)),
        _Job("color_temp", {"adjustment_value": 20}, lambda x, dst: cv2.add(x, (20, 0, -20, 0), dst), None),
        _Job("gamma_correction", {"gamma": 0.7}, lambda x, dst: cv2.LUT(x, table, dst),
             lambda dali, x: dali.fn.lookup_table(x, **entries, dtype=dali.types.UINT8)),
        _Job("hue", {"hue": 10}, in_hsv(10, 1), lambda dali, x: dali.fn.hue(x, hue=10), 8),
        _Job("saturation", {"saturation": 0.9}, in_hsv(0, 0.9),
             lambda dali, x: dali.fn.saturation(x, saturation=0.9), 8),
        _Job("color_twist", {"brightness": 1.1, "hue": 10, "saturation": 0.9}, in_hsv(10, 0.9, 1.1, 1),
             lambda dali, x: dali.fn.color_twist(x, brightness=1.1, hue=10, saturation=0.9), 12),
    ]  # fmt: skip


def _resizing_jobs(cv2: Any) -> Iterator[_Job]:
    """OpenCV never antialiases these, and its cubic and Lanczos filters are other ones."""
    filters = {
        "nearest": (types.NEAREST_NEIGHBOR_INTERPOLATION, cv2.INTER_NEAREST_EXACT, "INTERP_NN"),
        "linear": (types.LINEAR_INTERPOLATION, cv2.INTER_LINEAR, "INTERP_LINEAR"),
        "cubic": (types.CUBIC_INTERPOLATION, cv2.INTER_CUBIC, "INTERP_CUBIC"),
        "Lanczos": (types.LANCZOS_INTERPOLATION, cv2.INTER_LANCZOS4, "INTERP_LANCZOS3"),
        "Gaussian": (types.GAUSSIAN_INTERPOLATION, None, "INTERP_GAUSSIAN"),
    }
    for name, (ours, flag, kind) in filters.items():
        for antialias in [False] if name == "nearest" else [True] if flag is None else [False, True]:
            yield _Job(
                "resize", {**_SMALL, "interpolation_type": ours, "antialias": antialias},
                None if antialias else lambda x, dst, flag=flag: cv2.resize(x, (224, 168), dst, interpolation=flag),
                lambda dali, x, k=kind, a=antialias: dali.fn.resize(
                    x, size=[168, 224], interp_type=getattr(dali.types, k), antialias=a
                ),
                2, f"{name}{', antialiased' * antialias}",
            )  # fmt: skip
    yield _Job(
        "random_resized_crop", {"size": 224}, None, lambda dali, x: dali.fn.random_resized_crop(x, size=224), None
    )
    yield _Job(
        "resize_crop_mirror", {"resize_width": 112, "resize_height": 112, "crop_w": 224, "crop_h": 224}, None,
        lambda dali, x: dali.fn.resize(x, size=[112, 112], roi_start=[8, 272], roi_end=[232, 48]), 2,
    )  # fmt: skip


def _geometry_jobs(cv2: Any) -> Iterator[_Job]:
    size, camera, lens = (_WIDTH, _HEIGHT), np.array([[300.0, 0, 160], [0, 300, 120], [0, 0, 1]]), [0.2, 0.1, 0, 0]
    turn, shear = cv2.getRotationMatrix2D((159.5, 119.5), 20, 1), np.array([[1, 0.2, -20], [0.1, 1, -10]])
    centred = np.add(shear, [[0, 0, 0.1], [0, 0, 0.05]])
    rotation = {"angle": 20, "keep_size": True, "fill_value": 0}
    maps = cv2.initUndistortRectifyMap(camera, np.array(lens), None, camera, size, cv2.CV_32FC1)
    for flag, axis in enumerate(("vertical", "horizontal")):
        yield _Job("flip", {axis: 1}, lambda x, dst, flag=flag: cv2.flip(x, flag, dst),
                   lambda dali, x, flag=flag: dali.fn.flip(x, horizontal=flag, vertical=1 - flag), 0, axis)  # fmt: skip
    yield from [
        _Job("crop", {"crop": (224, 224)}, lambda x, dst: cv2.copyTo(x[8:232, 48:272], None, dst),
             lambda dali, x: dali.fn.crop(x, crop=(224, 224)), 0),
        _Job("rotate", {"angle": 20}, lambda x, dst: cv2.warpAffine(x, turn, size, dst),
             lambda dali, x: dali.fn.rotate(x, **rotation), 1, "linear"),
        _Job("rotate", {"angle": 20, "interpolation_type": types.NEAREST_NEIGHBOR_INTERPOLATION},
             lambda x, dst: cv2.warpAffine(x, turn, size, dst, cv2.INTER_NEAREST),
             lambda dali, x: dali.fn.rotate(x, **rotation, interp_type=dali.types.INTERP_NN),
             1, "nearest"),
        _Job("rotate", {"angle": 20, "interpolation_type": types.CUBIC_INTERPOLATION},
             lambda x, dst: cv2.warpAffine(x, turn, size, dst, cv2.INTER_CUBIC), None, 1, "cubic"),
        _Job("warp_affine", {"matrix": shear},
             lambda x, dst: cv2.warpAffine(x, centred, size, dst, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP),
             lambda dali, x: dali.fn.warp_affine(x, matrix=shear.ravel().tolist(), fill_value=0)),
        _Job("lens_correction", {"camera_matrix": camera, "distortion_coeffs": lens},
             lambda x, dst: cv2.remap(x, *maps, cv2.INTER_LINEAR, dst), None),
    ]  # fmt: skip


def _filter_jobs(cv2: Any) -> Iterator[_Job]:
    for side in (3, 7, 15):
        yield _Job("blur", {"window_size": side}, lambda x, dst, k=side: cv2.blur(x, (k, k), dst), None, 1, str(side))
    for side, sigma in ((3, 0.7), (7, 1.5), (23, 2.0)):
        yield _Job(
            "gaussian_blur", {"kernel_size": side, "sigma": sigma},
            lambda x, dst, k=side, s=sigma: cv2.GaussianBlur(x, (k, k), s, dst),
            lambda dali, x, k=side, s=sigma: dali.fn.gaussian_blur(x, window_size=k, sigma=s), 1, str(side),
        )  # fmt: skip
    yield from [
        _Job("blend", {"ratio": 0.3}, lambda x, dst: cv2.addWeighted(x, 0.3, x, 0.7, 0, dst), None),
        _Job("snp_noise", {}, None, lambda dali, x: dali.fn.noise.salt_and_pepper(x, prob=0.05), None),
        _Job("gaussian_noise", {"stddev": 9}, None, lambda dali, x: dali.fn.noise.gaussian(x, stddev=9), None),
        _Job("random_erase", {"p": 1}, None, lambda dali, x: dali.fn.erase(x, anchor=[50, 50], shape=[110, 110]), None),
    ]


def _rocal_jobs(cv2: Any) -> Iterator[_Job]:
    """rocAL's newer operators."""
    for side in (3, 5, 7):
        yield _Job(
            "median_filter", {"kernel_size": side}, lambda x, dst, k=side: cv2.medianBlur(x, k, dst), None, 0, str(side)
        )
    for name, side in (("dilate", 3), ("dilate", 15), ("erode", 3), ("erode", 7)):
        function, square = getattr(cv2, name), np.ones((side, side), np.uint8)
        yield _Job(name, {"kernel_size": side}, lambda x, dst, f=function, s=square: f(x, s, dst), None, 0, str(side))
    matrix, size = np.array([[1, 0.1, -9], [0.05, 1, 2], [4e-4, 2e-4, 1]]), (_WIDTH, _HEIGHT)
    rows, columns = np.mgrid[:_HEIGHT, :_WIDTH].astype(np.float32)
    down, across = rows + 5 * np.cos(columns / 8), columns + 5 * np.sin(rows / 8)
    tint = np.column_stack([np.eye(3) * 0.7, np.array([255, 120, 0]) * 0.3])
    yield from [
        _Job("gaussian_filter", {"stddev": 1.5, "kernel_size": 7},
             lambda x, dst: cv2.GaussianBlur(x, (7, 7), 1.5, dst, borderType=cv2.BORDER_REPLICATE), None),
        _Job("warp_perspective", {"perspective": matrix, "origin": "corner"},
             lambda x, dst: cv2.warpPerspective(x, matrix, size, dst, cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP), None),
        _Job("remap", {"row_remap": down, "col_remap": across},
             lambda x, dst: cv2.remap(x, across, down, cv2.INTER_LINEAR, dst), None),
        _Job("water", {"frequency_x": 1 / 8, "frequency_y": 1 / 8},
             lambda x, dst: cv2.remap(x, across, down, cv2.INTER_NEAREST, dst), None),
        _Job("threshold", {"min": 30, "max": 200},
             lambda x, dst: cv2.cvtColor(cv2.inRange(x, (30,) * 3, (200,) * 3), cv2.COLOR_GRAY2RGB, dst), None, 0),
        _Job("color_cast", {"alpha": 0.7, "rgb": [255, 120, 0]}, lambda x, dst: cv2.transform(x, tint, dst), None),
        _Job("channel_permute", {"permutation": [2, 1, 0]},
             lambda x, dst: cv2.cvtColor(x, cv2.COLOR_RGB2BGR, dst), None, 0),
        _Job("color_to_greyscale", {}, lambda x, dst: cv2.cvtColor(x, cv2.COLOR_RGB2GRAY, dst).reshape(_HEIGHT, -1, 1),
             None),
        _Job("bitwise_ops", {"op": types.BITWISE_AND}, lambda x, dst: cv2.bitwise_and(x, x, dst), None, 0, "and"),
        _Job("bitwise_ops", {"op": types.BITWISE_NOT}, cv2.bitwise_not, None, 0, "not"),
        _Job("shot_noise", {"noise_factor": 5}, None, lambda dali, x: dali.fn.noise.shot(x, factor=5), None),
        _Job("grid_mask", {"tile_width": 40}, None, lambda dali, x: dali.fn.grid_mask(x, tile=40, ratio=0.5), 0),
        _Job("erase", {"anchor": [50, 50], "shape": [110, 110]}, None,
             lambda dali, x: dali.fn.erase(x, anchor=[50, 50], shape=[110, 110]), 0),
    ]  # fmt: skip


def _race(job: _Job, batch: np.ndarray, options: Options) -> Result:
    inputs = [batch] * (2 if job.name in ("blend", "bitwise_ops") else 1)
    contenders = {"ours": lambda: ak.ops.apply(job.name, *inputs, **job.arguments)}
    if job.opencv:
        contenders["OpenCV"] = with_opencv(batch, job.opencv)
    if job.dali:
        contenders["DALI"] = with_dali(batch, "HWC", job.dali)
    ours = contenders["ours"]()
    for name, contender in contenders.items():
        theirs = as_numpy(contender())
        assert (theirs.shape, theirs.dtype) == (ours.shape, ours.dtype), (job.name, name)
        assert job.levels is None or abs(theirs.astype(int) - ours).mean() <= job.levels, (job.name, job.label, name)
    seconds = interleave(contenders, rounds=1 if options.quick else 7, calls=1 if options.quick else 4)
    detail = ", ".join(f"{name} {time * 1e3:.2f}" for name, time in seconds.items()) + " ms"
    ratio = seconds.pop("ours") / min(seconds.values())
    return Result(
        ", ".join(filter(None, (job.name, job.label))), "time over the faster peer's", ratio, at_most=1.5, detail=detail
    )


def run(options: Options) -> Iterator[Result]:
    require("nvidia.dali", "cv2", "skimage")
    import cv2

    batch = photos.decoded(options, options.pick(64, quick=2), _WIDTH, _HEIGHT)
    for jobs in (_colour_jobs, _resizing_jobs, _geometry_jobs, _filter_jobs, _rocal_jobs):
        yield from (_race(job, batch, options) for job in jobs(cv2))
