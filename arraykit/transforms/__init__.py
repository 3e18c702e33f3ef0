"""Transforms with the names and arguments of ``torchvision.transforms.v2``."""

from arraykit.transforms.arguments import InterpolationMode
from arraykit.transforms.base import Transform
from arraykit.transforms.boxes import (
    ClampBoundingBoxes,
    ClampKeyPoints,
    ConvertBoundingBoxFormat,
    RandomIoUCrop,
    SanitizeBoundingBoxes,
    SanitizeKeyPoints,
    SetClampingMode,
    SwapKeyPoints,
)
from arraykit.transforms.composing import Compose
from arraykit.transforms.conversions import (
    ConvertImageDtype,
    Identity,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPureTensor,
    ToTensor,
)
from arraykit.transforms.flipping import RandomHorizontalFlip, RandomVerticalFlip
from arraykit.transforms.mosaic import Mosaic
from arraykit.transforms.resizing import RandomResize, RandomResizedCrop, RandomShortestSize, Resize, ScaleJitter

__all__ = [
    "ClampBoundingBoxes",
    "ClampKeyPoints",
    "Compose",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "Identity",
    "InterpolationMode",
    "Mosaic",
    "Normalize",
    "PILToTensor",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomResize",
    "RandomResizedCrop",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "Resize",
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "ScaleJitter",
    "SetClampingMode",
    "SwapKeyPoints",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
]
