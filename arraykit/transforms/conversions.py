"""``Normalize``, and the conversions between dtypes.

Images are always arrays here, and always come out channels first. So some of torchvision's conversions have nothing to
do, and exist so that its recipes run as they are.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.data.objects import BOXES, KEYPOINTS, MASKS, object_fields
from arraykit.data.sample import Role, Sample
from arraykit.kernels.elements import FLOAT32
from arraykit.ops import ranges
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.transforms.arguments import by_kind, for_role
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import images_of, pixels_of

_OPTIONAL_DTYPE = checks.optional(ranges.DTYPE)
_OBJECT_KINDS = {BOXES: "boundingboxes", KEYPOINTS: "keypoints", MASKS: "mask"}


def _converted(x: NodeHandle, dtype: np.dtype | None, scale: bool) -> NodeHandle:
    return x.builder.add(ranges.ToDtype, x, dtype=dtype, scale=scale)


def _unscaled(x: NodeHandle) -> tuple[NodeHandle, np.dtype | None]:
    """If ``x`` only scales its input to floats from 0 to 1, returns that input and the floats' dtype, if one was given.

    ``Normalize`` does that scaling at no cost. For any other node the result is ``x`` and None.
    """
    assert x.id is not None
    step = x.builder.declaration(x.id)
    if isinstance(step, ranges.ToDtype) and step.scale and (step.dtype is None or step.dtype in checks.FLOATS):
        return x.builder.inputs(x.id)[0], step.dtype
    return x, None


def _images(owner: str, sample: Sample) -> dict[str, NodeHandle]:
    pixels_of(owner, sample)  # which refuses a sample that has no pixels at all
    return images_of(sample)


class Normalize(Transform):
    """Computes ``(x - mean) / std`` for each channel of each image.

    An integer image is first scaled to the range 0 to 1, and gives float32.

    Args:
        mean: One number, or one for each channel.
        std: The standard deviation, in the same form.
        inplace: It makes no difference, since no input is ever changed and no copy is made.

    Example::

        T.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    """

    def __init__(
        self, mean: float | Sequence[float], std: float | Sequence[float], inplace: bool = False, *, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.mean = ranges.MEANS(self.name, "mean", mean)
        self.std = ranges.DEVIATIONS(self.name, "std", std)
        self.inplace = checks.FLAG(self.name, "inplace", inplace)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        def normalized(x: NodeHandle) -> NodeHandle:
            x, dtype = _unscaled(x) if when is None else (_converted(x, None, scale=True), None)
            return x.builder.add(ranges.Standardize, x, mean=self.mean, std=self.std, dtype=dtype, when=when)

        return sample.with_nodes({name: normalized(x) for name, x in _images(self.name, sample).items()})


class _Converting(Transform):
    """A transform that changes the dtype.

    A batch has one dtype, so even within a random choice it applies to all samples.
    """

    def __init__(self, p: float) -> None:
        super().__init__(p)
        if self.p != 1:
            raise ValueError(f"{self.name}: p must be 1, since all samples of a batch have one dtype; got {p}")


class ToDtype(_Converting):
    """Converts the images to ``dtype``, which may be NumPy's, torch's or a text.

    Args:
        dtype: With a dict such as ``{"image": "float32", "mask": "int64"}``, masks are converted too. Its keys may be
            torchvision's classes, and ``"others"`` stands for the rest. None leaves a field as it is.
        scale: Whether white stays white: 255 in uint8, and 1 in a float. Masks are never scaled.

    Example::

        T.ToDtype("float32", scale=True)
    """

    def __init__(self, dtype: Any, scale: bool = False, *, p: float = 1.0) -> None:
        super().__init__(p)
        if isinstance(dtype, Mapping):
            named = by_kind(self.name, "dtype", dtype).items()
            self.dtype = {key: _OPTIONAL_DTYPE(self.name, "dtype", each) for key, each in named}
        else:
            self.dtype = ranges.DTYPE(self.name, "dtype", dtype)
        self.scale = checks.FLAG(self.name, "scale", scale)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        dtypes = self.dtype if isinstance(self.dtype, Mapping) else {"image": self.dtype, "mask": None}
        nodes = {}
        for name, x in pixels_of(self.name, sample).items():
            role = sample.entries[name].role
            if (dtype := for_role(self.name, "dtype", dtypes, role)) is not None:
                nodes[name] = _converted(x, dtype, self.scale and role != Role.MASK)
        entries = dict(sample.with_nodes(nodes).entries)
        for name, read in object_fields(sample).items() if dtypes is self.dtype else ():
            dtype = dtypes.get(_OBJECT_KINDS[read.key], dtypes.get("others")) if read.key in _OBJECT_KINDS else None
            if dtype is not None:
                entries[name] = dataclasses.replace(entries[name], read=dataclasses.replace(read, dtype=dtype))
        return dataclasses.replace(sample, entries=entries)


class ConvertImageDtype(_Converting):
    """Converts images to ``dtype``, and scales them so that white stays white.

    It is torchvision's older name for ``ToDtype(dtype, scale=True)``.

    Example::

        T.ConvertImageDtype("float16")
    """

    def __init__(self, dtype: Any = FLOAT32, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.dtype = ranges.DTYPE(self.name, "dtype", dtype)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return sample.with_nodes({n: _converted(x, self.dtype, True) for n, x in _images(self.name, sample).items()})


class ToTensor(_Converting):
    """Converts integer images to float32 from 0 to 1. Floats stay as they are.

    Example::

        T.Compose([T.Resize(256), T.ToTensor()])
    """

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return sample.with_nodes({name: _converted(x, None, True) for name, x in _images(self.name, sample).items()})


class ToPILImage(_Converting):
    """Converts float images from the range 0 to 1 to uint8.

    In a loader they stay arrays. A direct call of a transform that ends with this one gives Pillow images.

    Args:
        mode: The mode of those Pillow images. By default it follows from the array.

    Example::

        T.Compose([T.Resize(256), T.ToPILImage()])("cat.jpg").save("small.png")
    """

    def __init__(self, mode: str | None = None, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.mode = checks.optional(checks.TEXT)(self.name, "mode", mode)

    def pillow_modes(self) -> list[str | None]:
        return [self.mode]

    def add_operators(self, sample: Sample, when: When) -> Sample:
        nodes = _images(self.name, sample).items()
        return sample.with_nodes({name: x.builder.add(ranges.ToBytes, x) for name, x in nodes})


class Identity(Transform):
    """Changes nothing.

    Example::

        T.RandomChoice([T.Identity(), T.RandomRotation(30)])
    """

    takes_views = True

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return sample


class ToImage(Identity):
    """Changes nothing, since images are arrays already. It lets torchvision's recipes run as they are."""


class PILToTensor(Identity):
    """Changes nothing, since images are arrays already. It lets torchvision's recipes run as they are."""


class ToPureTensor(Identity):
    """Changes nothing, since fields are plain arrays already. It lets torchvision's recipes run as they are."""
