"""The functions that build a pipeline's graph, with rocAL's names. Each adds a node and checks its arguments at once.

An operator takes a node ``x``, which is the result of a decoder or of another operator, and returns the node of its
result. Nothing is computed until the pipeline runs. An argument that is one number usually also takes a parameter, such
as ``fn.uniform([0, 1])``, which gives each sample its own value. ``docs/reference.md`` marks those arguments, and has
each operator's formula and a picture.

These keywords mean the same in every operator that takes them:

- ``when`` is a parameter such as ``fn.random.coin_flip()``. Samples for which it is 0 pass unchanged.
- ``output_layout`` and ``output_dtype`` convert the result. By default the dtype stays, and the layout is NHWC for
  rocAL's operators and the input's for the others.
- ``white`` is the pixel value of full brightness. By default it follows from the dtype and the earlier operators.
- ``seed`` varies an operator's own random draws, on top of the pipeline's seed.
- ``device`` is accepted for rocAL's programs. The pipeline decides where operators run.

Example::

    with ak.Pipeline(batch_size=8) as pipe:
        files, labels = fn.readers.file("photos")
        x = fn.random_resized_crop(fn.decoders.image(files), size=224)
        pipe.set_outputs(fn.flip(x, horizontal=fn.random.coin_flip()))
"""

from arraykit.fn import decoders, random, readers
from arraykit.fn._arrays import (
    cast,
    clip,
    copy,
    gaussian_noise,
    log,
    log1p,
    min_max_normalize,
    nop,
    normalize,
    percentile_normalize,
    tensor_add_tensor_float,
    tensor_mul_scalar_float,
)
from arraykit.fn._audio import (
    mask_spectrogram,
    mel_filter_bank,
    nonsilent_region,
    preemphasis_filter,
    resample,
    spectrogram,
    to_decibels,
)
from arraykit.fn._channels import channel_permute, color_cast, color_to_greyscale, jpeg_compression_distortion, lut
from arraykit.fn._colour import (
    blend,
    brightness,
    brightness_fixed,
    color_temp,
    color_twist,
    contrast,
    exposure,
    gamma_correction,
    hue,
    saturation,
)
from arraykit.fn._crops import (
    center_crop,
    crop,
    crop_mirror_normalize,
    random_crop,
    random_resized_crop,
    resize,
    resize_crop,
    resize_crop_mirror,
    resize_mirror_normalize,
    roi_resize,
)
from arraykit.fn._detection import (
    box_encoder,
    box_iou_matcher,
    iou_crop,
    mosaic,
    one_hot,
    random_bbox_crop,
    sanitize_boxes,
    ssd_random_crop,
)
from arraykit.fn._distortions import remap, ricap, warp_perspective, water
from arraykit.fn._effects import blur, fog, jitter, pixelate, rain, snow, snp_noise, vignette
from arraykit.fn._external import external_source
from arraykit.fn._filters import (
    dilate,
    erase,
    erode,
    gaussian_filter,
    grid_mask,
    median_filter,
    shot_noise,
    spatter,
    threshold,
)
from arraykit.fn._host import cache, python_function
from arraykit.fn._pairs import bitwise_ops, crop_and_patch, magnitude, non_linear_blend, phase
from arraykit.fn._parameters import uniform
from arraykit.fn._recipes import (
    aug_mix,
    auto_augment,
    color_jitter,
    cutmix,
    gaussian_blur,
    mixup,
    mixup_or_cutmix,
    photometric_distort,
    rand_augment,
    random_erase,
    trivial_augment,
)
from arraykit.fn._regions import random_object_bbox, roi_random_crop
from arraykit.fn._scans import blur_volume, intensity_window, nan_to_num, resample_volume, warp_volume
from arraykit.fn._sparse import sparsify
from arraykit.fn._statistics import tensor_max, tensor_mean, tensor_min, tensor_stddev, tensor_sum
from arraykit.fn._tones import (
    autocontrast,
    equalize,
    grayscale,
    invert,
    jpeg_compression,
    linear_transformation,
    pixel_noise,
    posterize,
    sharpness,
    shuffle_channels,
    solarize,
    to_rgb,
)
from arraykit.fn._torchvision import (
    affine,
    crop_or_pad,
    elastic,
    mirror,
    pad_sides,
    random_padded_crop,
    random_perspective,
    resize_to,
    resize_to_fit,
    resize_within,
    resized_crop,
    scale_jitter,
    standardize,
    to_dtype,
    zoom_out,
)
from arraykit.fn._video import sequence_rearrange, temporal_subsample
from arraykit.fn._volumes import pad, random_window, resize_volume, rot90, slice, transpose
from arraykit.fn._warps import fish_eye, flip, lens_correction, rotate, warp_affine

__all__ = [
    "affine",
    "aug_mix",
    "auto_augment",
    "autocontrast",
    "bitwise_ops",
    "blend",
    "blur",
    "blur_volume",
    "box_encoder",
    "box_iou_matcher",
    "brightness",
    "brightness_fixed",
    "cache",
    "cast",
    "center_crop",
    "channel_permute",
    "clip",
    "color_cast",
    "color_jitter",
    "color_temp",
    "color_to_greyscale",
    "color_twist",
    "contrast",
    "copy",
    "crop",
    "crop_and_patch",
    "crop_mirror_normalize",
    "crop_or_pad",
    "cutmix",
    "decoders",
    "dilate",
    "elastic",
    "equalize",
    "erase",
    "erode",
    "exposure",
    "external_source",
    "fish_eye",
    "flip",
    "fog",
    "gamma_correction",
    "gaussian_blur",
    "gaussian_filter",
    "gaussian_noise",
    "grayscale",
    "grid_mask",
    "hue",
    "intensity_window",
    "invert",
    "iou_crop",
    "jitter",
    "jpeg_compression",
    "jpeg_compression_distortion",
    "lens_correction",
    "linear_transformation",
    "log",
    "log1p",
    "lut",
    "magnitude",
    "mask_spectrogram",
    "median_filter",
    "mel_filter_bank",
    "min_max_normalize",
    "mirror",
    "mixup",
    "mixup_or_cutmix",
    "mosaic",
    "nan_to_num",
    "non_linear_blend",
    "nonsilent_region",
    "nop",
    "normalize",
    "one_hot",
    "pad",
    "pad_sides",
    "percentile_normalize",
    "phase",
    "photometric_distort",
    "pixel_noise",
    "pixelate",
    "posterize",
    "preemphasis_filter",
    "python_function",
    "rain",
    "rand_augment",
    "random",
    "random_bbox_crop",
    "random_crop",
    "random_erase",
    "random_object_bbox",
    "random_padded_crop",
    "random_perspective",
    "random_resized_crop",
    "random_window",
    "readers",
    "remap",
    "resample",
    "resample_volume",
    "resize",
    "resize_crop",
    "resize_crop_mirror",
    "resize_mirror_normalize",
    "resize_to",
    "resize_to_fit",
    "resize_volume",
    "resize_within",
    "resized_crop",
    "ricap",
    "roi_random_crop",
    "roi_resize",
    "rot90",
    "rotate",
    "sanitize_boxes",
    "saturation",
    "scale_jitter",
    "sequence_rearrange",
    "sharpness",
    "shot_noise",
    "shuffle_channels",
    "slice",
    "snow",
    "snp_noise",
    "solarize",
    "sparsify",
    "spatter",
    "spectrogram",
    "ssd_random_crop",
    "standardize",
    "temporal_subsample",
    "tensor_add_tensor_float",
    "tensor_max",
    "tensor_mean",
    "tensor_min",
    "tensor_mul_scalar_float",
    "tensor_stddev",
    "tensor_sum",
    "threshold",
    "to_decibels",
    "to_dtype",
    "to_rgb",
    "transpose",
    "trivial_augment",
    "uniform",
    "vignette",
    "warp_affine",
    "warp_perspective",
    "warp_volume",
    "water",
    "zoom_out",
]
