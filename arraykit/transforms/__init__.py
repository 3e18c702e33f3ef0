"""Transforms with the names and arguments of ``torchvision.transforms.v2``."""

from arraykit.transforms.arguments import InterpolationMode
from arraykit.transforms.base import Transform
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
from arraykit.transforms.resizing import RandomResize, RandomResizedCrop, RandomShortestSize, Resize, ScaleJitter

__all__ = [
    "Compose",
    "ConvertImageDtype",
    "Identity",
    "InterpolationMode",
    "Normalize",
    "PILToTensor",
    "RandomHorizontalFlip",
    "RandomResize",
    "RandomResizedCrop",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "Resize",
    "ScaleJitter",
    "ToDtype",
    "ToImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
]
