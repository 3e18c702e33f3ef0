"""Transforms with the names and arguments of ``torchvision.transforms.v2``. ``docs/transforms.md`` is their guide.

Give a transform to an ``ak.Loader``, or call it on one sample. Geometry applies to a sample's images, masks and boxes
together, and colour to its images alone. Every transform takes ``p``, which is the probability that it applies to a
sample unless its own description says otherwise.

Example::

    transform = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), T.ToTensor()])
    x = transform("cat.jpg")
"""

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
from arraykit.transforms.choosing import RandomApply, RandomChoice, RandomOrder
from arraykit.transforms.colour import (
    RGB,
    ColorJitter,
    Grayscale,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomChannelPermutation,
    RandomEqualize,
    RandomGrayscale,
    RandomInvert,
    RandomPhotometricDistort,
    RandomPosterize,
    RandomSolarize,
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
from arraykit.transforms.degrading import JPEG, GaussianBlur, GaussianNoise, LinearTransformation, RandomErasing
from arraykit.transforms.flipping import RandomHorizontalFlip, RandomVerticalFlip
from arraykit.transforms.host import Cache, Lambda
from arraykit.transforms.intensities import GaussianBlur3D, GaussianNoise3D, IntensityWindow, NanToNum, ZScore
from arraykit.transforms.loading import load
from arraykit.transforms.missing import missing as __getattr__  # noqa: F401
from arraykit.transforms.mixing import CutMix, MixUp
from arraykit.transforms.mosaic import Mosaic
from arraykit.transforms.packing import Sparsify
from arraykit.transforms.policies import AugMix, AutoAugment, AutoAugmentPolicy, RandAugment, TrivialAugmentWide
from arraykit.transforms.pretrained import from_pretrained
from arraykit.transforms.resizing import (
    RandomResize,
    RandomResizedCrop,
    RandomShortestSize,
    Resize,
    ResizeToFit,
    ScaleJitter,
)
from arraykit.transforms.spectrograms import AmplitudeToDB, FrequencyMasking, MelSpectrogram, Spectrogram, TimeMasking
from arraykit.transforms.temporal import UniformTemporalSubsample
from arraykit.transforms.volume_warping import RandomAffine3D, RandomElastic3D
from arraykit.transforms.volumes import RandomCrop3D, RandomFlip3D, Resample
from arraykit.transforms.warping import ElasticTransform, RandomAffine, RandomPerspective, RandomRotation
from arraykit.transforms.waveforms import PadOrTrim, Preemphasis, RandomCropAudio, ResampleAudio, ToMono

__all__ = [
    "JPEG",
    "RGB",
    "AmplitudeToDB",
    "AugMix",
    "AutoAugment",
    "AutoAugmentPolicy",
    "Cache",
    "CenterCrop",
    "ClampBoundingBoxes",
    "ClampKeyPoints",
    "ColorJitter",
    "Compose",
    "ConvertBoundingBoxFormat",
    "ConvertImageDtype",
    "CutMix",
    "ElasticTransform",
    "FiveCrop",
    "FrequencyMasking",
    "GaussianBlur",
    "GaussianBlur3D",
    "GaussianNoise",
    "GaussianNoise3D",
    "Grayscale",
    "Identity",
    "IntensityWindow",
    "InterpolationMode",
    "Lambda",
    "LinearTransformation",
    "MelSpectrogram",
    "MixUp",
    "Mosaic",
    "NanToNum",
    "Normalize",
    "PILToTensor",
    "Pad",
    "PadOrTrim",
    "Preemphasis",
    "RandAugment",
    "RandomAdjustSharpness",
    "RandomAffine",
    "RandomAffine3D",
    "RandomApply",
    "RandomAutocontrast",
    "RandomChannelPermutation",
    "RandomChoice",
    "RandomCrop",
    "RandomCrop3D",
    "RandomCropAudio",
    "RandomElastic3D",
    "RandomEqualize",
    "RandomErasing",
    "RandomFlip3D",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomInvert",
    "RandomIoUCrop",
    "RandomOrder",
    "RandomPerspective",
    "RandomPhotometricDistort",
    "RandomPosterize",
    "RandomResize",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomShortestSize",
    "RandomSolarize",
    "RandomVerticalFlip",
    "RandomZoomOut",
    "Resample",
    "ResampleAudio",
    "Resize",
    "ResizeToFit",
    "SanitizeBoundingBoxes",
    "SanitizeKeyPoints",
    "ScaleJitter",
    "SetClampingMode",
    "Sparsify",
    "Spectrogram",
    "SwapKeyPoints",
    "TenCrop",
    "TimeMasking",
    "ToDtype",
    "ToImage",
    "ToMono",
    "ToPILImage",
    "ToPureTensor",
    "ToTensor",
    "Transform",
    "TrivialAugmentWide",
    "UniformTemporalSubsample",
    "Views",
    "ZScore",
    "from_pretrained",
    "load",
]
