"""The transforms that work on boxes and keypoints, or that choose a window by them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from arraykit.data import objects
from arraykit.data.sample import Sample
from arraykit.ops.boxes import formats, tidying
from arraykit.ops.boxes.crops import IOU_SCALES, IOU_THRESHOLDS, IouCrop
from arraykit.ops.core import checks
from arraykit.ops.core.objects import BOXES, KEYPOINTS
from arraykit.ops.windows import ATTEMPTS, RATIOS
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import add_geometry, pixels_of

_MODES = checks.one_of("soft", "hard", None)
_MODES_OR_AUTO = checks.one_of("auto", "soft", "hard", None)


def _has(sample: Sample, key: str) -> bool:
    return any(field.key == key for field in objects.object_fields(sample).values())


def _require(owner: str, sample: Sample, key: str) -> None:
    if not _has(sample, key):
        raise ValueError(
            f"{owner}: the samples have no {key}, only the fields {', '.join(sample.entries)}; read them with "
            f"ak.data.coco or ak.data.yolo, or declare them with ak.data.{key.capitalize()}"
        )


def _tidied(owner: str, sample: Sample, key: str, kind: type[tidying.Tidying], when: When, **arguments: Any) -> Sample:
    """Adds the operator to the image that the objects lie on. A sample without that kind of object passes."""
    if not _has(sample, key):
        return sample
    name, node = next(iter(pixels_of(owner, sample).items()))
    return sample.with_nodes({name: node.builder.add(kind, node, when=when, **arguments)})


_GETTER = checks.Check(
    '"default", None or a function',
    lambda given: given if callable(given) else checks.one_of("default", None).convert(given),
)


class _Names(dict[Any, Any]):
    """Stands for a sample, with each field's name for its value. It is also its own target, as in ``sample[1]``."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, int) or key == "target":
            return self
        raise KeyError(key)


def _check_getter(owner: str, getter: Any, sample: Sample) -> None:
    """Raises ``ValueError`` if ``labels_getter`` picks a field that is not known to have an item for each object.

    The getter has no other use, since all fields of an object are always dropped with it.
    """
    if not callable(getter):
        return
    try:
        picked = getter(_Names({name: name for name in sample.entries}))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{owner}: labels_getter must pick among {list(sample.entries)}, but raised {error!r}"
        ) from None
    for name in picked if isinstance(picked, list | tuple) else [picked]:
        if isinstance(name, str) and name not in objects.object_fields(sample):
            raise ValueError(
                f"{owner}: labels_getter picks {name}, which is not known to have an item for each object; wrap it in "
                "ak.data.PerObject"
            )


class RandomIoUCrop(Transform):
    """Crops a random window that overlaps one of the boxes by a random one of ``sampler_options``, as SSD does.

    Boxes whose centres are outside become zeros, so follow it with ``SanitizeBoundingBoxes``.

    Args:
        min_scale, max_scale: The range of the window's fraction of the image's height and of its width.
        min_aspect_ratio, max_aspect_ratio: The range of the window's width over its height.
        sampler_options: The least overlaps. 1 leaves the image whole. By default they are 0, 0.1, 0.3, 0.5, 0.7, 0.9
            and 1.
        trials: How many windows are tried before another overlap is drawn. After 100 overlaps the image stays whole.

    Example::

        T.Compose([T.RandomIoUCrop(), T.SanitizeBoundingBoxes()])
    """

    def __init__(
        self,
        min_scale: float = 0.3,
        max_scale: float = 1.0,
        min_aspect_ratio: float = 0.5,
        max_aspect_ratio: float = 2.0,
        sampler_options: Sequence[float] | None = None,
        trials: int = 40,
        *,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        IOU_SCALES(self.name, "(min_scale, max_scale)", (min_scale, max_scale))
        RATIOS(self.name, "(min_aspect_ratio, max_aspect_ratio)", (min_aspect_ratio, max_aspect_ratio))
        checks.optional(IOU_THRESHOLDS)(self.name, "sampler_options", sampler_options)
        self.min_scale, self.max_scale = float(min_scale), float(max_scale)
        self.min_aspect_ratio, self.max_aspect_ratio = float(min_aspect_ratio), float(max_aspect_ratio)
        self.sampler_options = sampler_options
        self.trials = ATTEMPTS(self.name, "trials", trials)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        _require(self.name, sample, BOXES)
        return add_geometry(
            self.name, sample, IouCrop, when, scale=(self.min_scale, self.max_scale),
            ratio=(self.min_aspect_ratio, self.max_aspect_ratio), thresholds=self.sampler_options, trials=self.trials,
        )  # fmt: skip


class SanitizeBoundingBoxes(Transform):
    """Drops the objects whose boxes are too small or not inside the image, with all their fields.

    Args:
        min_size: The least width and height, in pixels.
        min_area: The least area.
        labels_getter: As in torchvision, but never needed: all fields of an object always go with it.

    Example::

        T.Compose([T.RandomCrop(512, pad_if_needed=True), T.SanitizeBoundingBoxes(min_size=2)])
    """

    def __init__(
        self, min_size: float = 1.0, min_area: float = 1.0, labels_getter: Any = "default", *, p: float = 1.0
    ) -> None:
        super().__init__(p)
        self.min_size = tidying.AT_LEAST_ONE(self.name, "min_size", min_size)
        self.min_area = tidying.AT_LEAST_ONE(self.name, "min_area", min_area)
        self.labels_getter = _GETTER(self.name, "labels_getter", labels_getter)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        _require(self.name, sample, BOXES)
        _check_getter(self.name, self.labels_getter, sample)
        limits = {"min_size": self.min_size, "min_area": self.min_area}
        return _tidied(self.name, sample, BOXES, tidying.SanitizeBoxes, when, **limits)


class ClampBoundingBoxes(Transform):
    """Cuts boxes to the image.

    Args:
        clamping_mode: ``"soft"`` and ``"hard"`` cut all boxes, and None cuts none. ``"auto"`` cuts them unless
            ``SetClampingMode`` has switched clamping off.

    Example::

        T.ClampBoundingBoxes()
    """

    def __init__(self, clamping_mode: str | None = "auto", *, p: float = 1.0) -> None:
        super().__init__(p)
        self.clamping_mode = _MODES_OR_AUTO(self.name, "clamping_mode", clamping_mode)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if self.clamping_mode is None:
            return sample
        return _tidied(self.name, sample, BOXES, tidying.ClampBoxes, when, always=self.clamping_mode != "auto")


class SetClampingMode(Transform):
    """Sets whether later crops, padding and warps cut boxes to the image.

    Args:
        clamping_mode: ``"soft"`` and ``"hard"`` both cut them, and None does not.

    Example::

        T.Compose([T.SetClampingMode(None), T.RandomCrop(224)])  # a box keeps the part that is out of sight
    """

    def __init__(self, clamping_mode: str | None, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.clamping_mode = _MODES(self.name, "clamping_mode", clamping_mode)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        clamps = self.clamping_mode is not None
        return _tidied(self.name, sample, BOXES, tidying.SetClamping, when, clamps=clamps)


class ConvertBoundingBoxFormat(Transform):
    """Chooses the format in which boxes are delivered, in pixels. Later transforms still move them correctly.

    Args:
        format: ``"xyxy"``, ``"xywh"`` or ``"cxcywh"``, or torchvision's ``BoundingBoxFormat``.

    Example::

        T.ConvertBoundingBoxFormat("cxcywh")
    """

    def __init__(self, format: Any, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.format = formats.FORMAT(self.name, "format", format)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if when is not None:
            raise ValueError(f"{self.name}: all samples must have one format; apply it to all, and not by chance")
        entries = dict(sample.entries)
        for name, field in objects.object_fields(sample).items():
            if field.key == BOXES:
                entries[name] = dataclasses.replace(entries[name], read=dataclasses.replace(field, format=self.format))
        return dataclasses.replace(sample, entries=entries)


class ClampKeyPoints(Transform):
    """Takes each keypoint that is outside the image to the nearest pixel.

    Example::

        T.Compose([T.RandomRotation(30), T.ClampKeyPoints()])
    """

    def __init__(self, *, p: float = 1.0) -> None:
        super().__init__(p)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        return _tidied(self.name, sample, KEYPOINTS, tidying.ClampKeypoints, when)


class SanitizeKeyPoints(Transform):
    """Drops the objects that have a keypoint outside the image, with all their fields. Unlabelled points do not count.

    Keypoints of shape (P, 2) are dropped one by one.

    Args:
        labels_getter: As in torchvision, but never needed: all fields of an object always go with it.

    Example::

        T.Compose([T.RandomCrop(224), T.SanitizeKeyPoints()])
    """

    def __init__(self, labels_getter: Any = None, *, p: float = 1.0) -> None:
        super().__init__(p)
        self.labels_getter = _GETTER(self.name, "labels_getter", labels_getter)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        _require(self.name, sample, KEYPOINTS)
        _check_getter(self.name, self.labels_getter, sample)
        return _tidied(self.name, sample, KEYPOINTS, tidying.SanitizeKeypoints, when)


class SwapKeyPoints(Transform):
    """Renumbers the keypoints of the samples that earlier transforms have mirrored, so that left stays left.

    Args:
        order: For each keypoint, the one that takes its place, such as a data set's ``flip_order``.

    Example::

        T.Compose([T.RandomHorizontalFlip(), T.SwapKeyPoints([0, 2, 1])])  # nose, left eye, right eye
    """

    def __init__(self, order: Sequence[int], *, p: float = 1.0) -> None:
        super().__init__(p)
        self.order = tidying.ORDER(self.name, "order", order)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        _require(self.name, sample, KEYPOINTS)
        return _tidied(self.name, sample, KEYPOINTS, tidying.SwapKeypoints, when, order=self.order)
