"""The evaluation transform of a timm or Hugging Face image model, from its configuration alone."""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from arraykit.formats.libraries import optional_library
from arraykit.ops import ranges
from arraykit.transforms.base import Transform
from arraykit.transforms.composing import Compose
from arraykit.transforms.conversions import Normalize, ToDtype
from arraykit.transforms.cropping import CenterCrop
from arraykit.transforms.resizing import Resize, ResizeToFit
from arraykit.transforms.spectrograms import AmplitudeToDB, MelSpectrogram
from arraykit.transforms.waveforms import PadOrTrim, ResampleAudio, ToMono

Configuration = Mapping[str, Any]

_NAME = "from_pretrained"
_FILES = "preprocessor_config.json", "processor_config.json", "config.json"

_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_CLIP = {"image_mean": (0.48145466, 0.4578275, 0.40821073), "image_std": (0.26862954, 0.26130258, 0.27577711)}
_BILINEAR, _BICUBIC = {"resample": "bilinear"}, {"resample": "bicubic"}
_BY_SHORTER = {"default_to_square": False}
_CROPS = {"do_center_crop": True, "crop_size": 224}
_DETR = _IMAGENET | _BILINEAR | _BY_SHORTER | {"size": {"shortest_edge": 800, "longest_edge": 1333}}

# What each of Hugging Face's processors assumes where its file is silent. Only those are here that do no more than
# resize, crop, rescale and normalize.
_PROCESSORS: dict[str, dict[str, Any]] = {
    "Beit": _HALVES | _BICUBIC | {"size": 224, "crop_size": 224},
    "Bit": _CLIP | _BICUBIC | _BY_SHORTER | _CROPS | {"size": 224},
    "Blip": _CLIP | _BICUBIC | {"size": 384},
    "ChineseCLIP": _CLIP | _BICUBIC | _BY_SHORTER | _CROPS | {"size": 224},
    "CLIP": _CLIP | _BICUBIC | _BY_SHORTER | _CROPS | {"size": 224},
    "ConditionalDetr": _DETR,
    "ConvNext": _HALVES | _BICUBIC | _BY_SHORTER | {"size": 384},
    "DeformableDetr": _DETR,
    "DeiT": _HALVES | _BICUBIC | _CROPS | {"size": 256},
    "Detr": _DETR,
    "DINOv3ViT": _IMAGENET | _BILINEAR | {"size": 224},
    "MobileNetV1": _HALVES | _BILINEAR | _BY_SHORTER | _CROPS | {"size": 256},
    "MobileNetV2": _HALVES | _BILINEAR | _BY_SHORTER | _CROPS | {"size": 256},
    "Pvt": _IMAGENET | _BICUBIC | {"size": 224},
    "Segformer": _IMAGENET | _BILINEAR | {"size": 512},
    "Siglip": _HALVES | _BICUBIC | _BY_SHORTER | {"size": {"height": 224, "width": 224}},
    "ViT": _HALVES | _BILINEAR | {"size": 224},
}
# The processors of models whose files are so old that they name none.
_BY_MODEL = {name.lower(): name for name in _PROCESSORS} | {"swin": "ViT", "resnet": "ConvNext", "regnet": "ConvNext"}


def _path_of(source: str, name: str, revision: str | None) -> str | None:
    """Returns the local path of the model's file ``name``, which is downloaded if need be, or None if there is none."""
    if os.path.isdir(source):
        return path if os.path.isfile(path := os.path.join(source, name)) else None
    huggingface_hub = optional_library(
        "huggingface_hub", "hub", f"{_NAME}: {source!r} is no folder, and a model's name"
    )
    try:
        return str(huggingface_hub.hf_hub_download(source, name, revision=revision))
    except huggingface_hub.errors.EntryNotFoundError:  # also when it is offline, and the file is not in its cache
        return None
    except huggingface_hub.errors.HFValidationError:
        raise FileNotFoundError(f"{_NAME}: {source!r} is neither a folder nor a model's name") from None


def _read(source: str, name: str, revision: str | None) -> Configuration:
    if (path := _path_of(source, name, revision)) is None:
        return {}
    try:
        configuration = json.loads(Path(path).read_bytes())
    except ValueError as error:
        raise ValueError(f"{_NAME}: {path} is not JSON ({error})") from None
    if not isinstance(configuration, dict):
        raise ValueError(f"{_NAME}: {path} must hold a JSON object, got {configuration!r:.100}")
    return configuration


def _of_timm(given: Configuration) -> list[Transform]:
    """Returns the steps that ``timm.data.create_transform`` makes of a model's data configuration."""
    size, mode = given["input_size"][-2:], given.get("crop_mode") or "center"
    mean, std = given.get("mean") or _IMAGENET["image_mean"], given.get("std") or _IMAGENET["image_std"]
    larger = [math.floor(side / (given.get("crop_pct") or 0.875)) for side in size]
    interpolation = given.get("interpolation") or "bicubic"
    interpolation = "nearest-exact" if interpolation == "nearest" else interpolation  # which is Pillow's
    steps: list[Transform]
    if mode == "border":
        steps = [ResizeToFit(larger, interpolation), CenterCrop(size, fill=[round(255 * each) for each in mean])]
    elif mode == "squash":
        steps = [Resize(larger, interpolation), CenterCrop(size)]
    elif mode != "center":
        raise ValueError(f'its crop_mode must be "center", "squash" or "border", got {mode!r}')
    elif larger[0] == larger[1]:
        steps = [Resize(larger[0], interpolation), CenterCrop(size)]
    else:
        steps = [ResizeToFit(larger, interpolation, cover=True), CenterCrop(size)]
    return [*steps, Normalize(mean, std)]


def _sides(size: Any, is_square: bool = True) -> dict[str, int]:
    if isinstance(size, Mapping):
        return {name: side for name, side in size.items() if side is not None}
    if isinstance(size, int) and not is_square:
        return {"shortest_edge": size}
    height, width = (size, size) if isinstance(size, int) else size
    return {"height": height, "width": width}


def _resizing(kind: str, options: Configuration) -> list[Transform]:
    size, resample = _sides(options["size"], options.get("default_to_square", True)), options["resample"]
    if kind == "ConvNext" and (side := size["shortest_edge"]) < 384:
        larger = int(side / options.get("crop_pct", 0.875))
        return [Resize(larger, resample), CenterCrop(side, round_down=True)]
    if kind == "ConvNext":
        return [Resize((side, side), resample)]
    if size.keys() == {"height", "width"}:
        return [Resize((size["height"], size["width"]), resample)]
    if size.keys() - {"longest_edge"} != {"shortest_edge"}:
        raise ValueError(f"its size must have height and width, or shortest_edge, got {size}")
    shorter, longer = size["shortest_edge"], size.get("longest_edge", options.get("max_size"))
    return [Resize(shorter if longer is None or shorter < longer else None, resample, longer)]


def _normalizing(options: Configuration) -> list[Transform]:
    """Returns the steps that rescale and normalize.

    A processor multiplies bytes by a factor, and ``Normalize`` by 1 / 255.
    """
    gain = 255 * options.get("rescale_factor", 1 / 255) if options.get("do_rescale", True) else 255
    mean, std = (options["image_mean"], options["image_std"]) if options.get("do_normalize", True) else (0, 1)
    if math.isclose(gain, 1):
        return [Normalize(mean, std)]
    if gain == 255:
        return [ToDtype(np.float32), Normalize(mean, std)]
    mean, std = (np.array(ranges.MEANS(_NAME, "a mean or deviation", each)) / gain for each in (mean, std))
    return [Normalize(mean, std)]


def _of_processor(kind: str, given: Configuration) -> list[Transform]:
    if kind not in _PROCESSORS:
        raise ValueError(
            f"its processor {kind or 'has no name, and '} is not one of {', '.join(_PROCESSORS)}; write its steps with "
            "Compose"
        )
    options = _PROCESSORS[kind] | {name: value for name, value in given.items() if value is not None}
    if options.get("pad_size"):
        raise ValueError("it pads to pad_size, which is not supported; write its steps with Compose")
    steps = _resizing(kind, options) if options.get("do_resize", True) else []
    if options.get("do_center_crop"):
        crop = _sides(options["crop_size"])
        steps.append(CenterCrop((crop["height"], crop["width"]), round_down=True))
    return [*steps, *_normalizing(options)]


def _of_whisper(given: Configuration) -> list[Transform]:
    """Its features are ``(log10(x) + 4) / 4``, of all windows but the last."""
    if given.get("dither") or given.get("padding_side", "right") != "right":
        raise ValueError(f"{_NAME}: this Whisper model adds noise or pads on the left; write its recipe yourself")
    rate, hop = given.get("sampling_rate", 16000), given.get("hop_length", 160)
    length = given.get("chunk_length", 30) * rate
    mel = MelSpectrogram(
        rate, given.get("n_fft", 400), hop_length=hop, f_max=8000.0, n_mels=given.get("feature_size", 80),
        norm="slaney", mel_scale="slaney",
    )  # fmt: skip
    waveform = [ToMono(), ResampleAudio(new_freq=rate), PadOrTrim(length, given.get("padding_value", 0.0))]
    return [*waveform, mel, PadOrTrim(length // hop), AmplitudeToDB(top_db=80), Normalize([-40], [40])]


def _steps(source: str, revision: str | None) -> list[Transform] | None:
    given = _read(source, _FILES[0], revision) or _read(source, _FILES[1], revision).get("image_processor", {})
    named = given.get("image_processor_type") or given.get("feature_extractor_type") or ""
    if named == "WhisperFeatureExtractor":
        return _of_whisper(given)
    kind = (
        named.removesuffix("Fast").removesuffix("Pil").removesuffix("ImageProcessor").removesuffix("FeatureExtractor")
    )
    model = {} if kind in _PROCESSORS else _read(source, _FILES[2], revision)
    timms = given.get("data_config") or model.get("pretrained_cfg") or (model if "input_size" in model else None)
    try:
        if timms and "input_size" in timms and kind in ("", "TimmWrapper"):
            return _of_timm(timms)
        return _of_processor(kind or _BY_MODEL.get(model.get("model_type", ""), ""), given) if given else None
    except (KeyError, TypeError, ValueError) as error:
        problem = f"its configuration lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{_NAME}: cannot use {source}: {problem}") from None


def from_pretrained(name_or_folder: Any, *, revision: str | None = None) -> Compose:
    """The evaluation transform of a timm or Hugging Face image model, or of Whisper. It needs no weights.

    Args:
        name_or_folder: The model's name on the Hugging Face Hub, or a folder that it was saved to.
        revision: A branch, tag or commit on the Hub.

    Returns:
        A ``Compose`` of plain transforms. Print it to see the size, mean and deviation for a training recipe.

    Example::

        x = T.from_pretrained("timm/resnet18.a1_in1k")("cat.jpg")
    """
    source = os.path.expanduser(os.fsdecode(name_or_folder)).removeprefix("hf-hub:").removeprefix("hf_hub:")
    if revision is not None and os.path.isdir(source):
        raise ValueError(f"{_NAME}: revision is for a model on the Hub, but {source} is a folder")
    if "/" not in source and not os.path.isdir(source):
        raise FileNotFoundError(f"{_NAME}: {source!r} is no folder; a model's name has an owner, as in 'timm/{source}'")
    if not (steps := _steps(source, revision)):
        raise FileNotFoundError(
            f"{_NAME}: found neither {_FILES[0]} nor a timm model's {_FILES[2]} for {source}; save the model's "
            "processor beside it, or check that the Hub can be reached"
        )
    return Compose(steps)
