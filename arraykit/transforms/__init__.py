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
from arraykit.transforms.composing import Compose, Views
from arraykit.transforms.conversions import (
    ConvertImageDtype,
    Identity,
    Normalize,
    PILToTensor,
    ToDtype,
    ToImage,
    ToPILImage,
    ToPureTensor,
    ToTensor,
)
from arraykit.transforms.cropping import CenterCrop, FiveCrop, Pad, RandomCrop, RandomZoomOut, TenCrop
from arraykit.transforms.flipping import RandomHorizontalFlip, RandomVerticalFlip
from arraykit.transforms.host import Cache, Lambda
from arraykit.transforms.loading import load
from arraykit.transforms.missing import missing as __getattr__  # noqa: F401
from arraykit.transforms.mosaic import Mosaic
from arraykit.transforms.pretrained import from_pretrained
from arraykit.transforms.resizing import (
    RandomResize,
    RandomResizedCrop,
    RandomShortestSize,
    Resize,
    ResizeToFit,
    ScaleJitter,
)
from arraykit.transforms.warping import ElasticTransform, RandomAffine, RandomPerspective, RandomRotation

__all__ = [
    "Cache",
    "CenterCrop",
    "ClampBoundingBoxes",
    "ClampKeyPoints",
    "Compose",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "ElasticTransform",
    "FiveCrop",
    "Identity",
    "InterpolationMode",
    "Lambda",
    "Mosaic",
    "Normalize",
    "PILToTensor",
    "Pad",
    "RandomAffine",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomIoUCrop",
    "RandomPerspective",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resize",
    "ResizeToFit",
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "ScaleJitter",
    "SetClampingMode",
    "SwapKeyPoints",
    "TenCrop",
    "ToDtype",
    "ToImage",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
    "Views",
    "from_pretrained",
    "load",
]
