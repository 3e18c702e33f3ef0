"""What works on boxes and labels. ``docs/detection.md`` is its guide.

As in rocAL, a pipeline has one set of boxes, so passing a reader's boxes and labels is optional.
"""

from collections.abc import Sequence
from typing import Any, Unpack

from arraykit.fn._nodes import Integer, Nodes, Number, Range, Seeded, add, add_each, check_device
from arraykit.ops.boxes.crops import IouCrop, RandomBoxCrop, SsdRandomCrop
from arraykit.ops.boxes.mosaic import Mosaic
from arraykit.ops.boxes.nodes import BoxEncoder, Boxes, BoxLabels, BoxMatcher, EncodedLabels
from arraykit.ops.boxes.tidying import SanitizeBoxes
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration
from arraykit.ops.mixing import OneHot
from arraykit.pipeline.graph.builder import Builder, NodeHandle, current

_LAYOUTS = checks.one_of("", "xyXY", "xyWH")


def _builder(caller: str, inputs: Sequence[Any]) -> Builder:
    handles = [each for each in inputs if isinstance(each, NodeHandle)]
    builder = handles[0].builder if handles else current(caller)
    known = [builder.last(Boxes), builder.last(BoxLabels)]
    for each in inputs:
        if not (
            each is None or (isinstance(each, list) and not each) or (isinstance(each, NodeHandle) and each in known)
        ):
            raise ValueError(f"{caller}: its inputs must be the boxes and labels of fn.readers.coco, got {each!r:.200}")
    return builder


def _add(kind: type[Declaration], inputs: Sequence[Any], device: str | None, **arguments: Any) -> NodeHandle:
    check_device(kind.name, device)
    return _builder(kind.name, inputs).add(kind, **arguments)


def random_bbox_crop(
    *inputs: NodeHandle,
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    aspect_ratio: Sequence[float] | None = None,
    bbox_layout: str = "",
    threshold_type: str = "iou",
    thresholds: float | Sequence[float] | None = None,
    crop_shape: Sequence[int] | None = None,
    num_attempts: int = 1,
    scaling: Sequence[float] | None = None,
    seed: int = 1,
    shape_layout: str = "",
    input_shape: Any = None,
    total_num_attempts: int = 0,
    device: str | None = None,
    ltrb: bool = True,
    labels: NodeHandle | None = None,
) -> tuple[NodeHandle, NodeHandle, NodeHandle, NodeHandle]:
    """A random window that overlaps an image's boxes by a random one of ``thresholds``, as in SSD.

    It gives the window's start and size, for ``decoders.image_slice``, and then the boxes and their labels.
    """
    name = RandomBoxCrop.name
    _LAYOUTS(name, "bbox_layout", bbox_layout)
    checks.FLAG(name, "ltrb", ltrb)
    crop_shape = checks.optional(checks.many(checks.integer(1)))(name, "crop_shape", crop_shape) or None
    if checks.one_of("", "WH", "HW")(name, "shape_layout", shape_layout) == "HW" and crop_shape:
        crop_shape = crop_shape[::-1]
    window = _add(
        RandomBoxCrop,
        [*inputs, labels],
        device,
        all_boxes_above_threshold=all_boxes_above_threshold,
        allow_no_crop=allow_no_crop,
        aspect_ratio=aspect_ratio,
        threshold_type=threshold_type,
        thresholds=thresholds,
        crop_shape=crop_shape,
        num_attempts=num_attempts,
        scaling=scaling,
        seed=seed,
        total_num_attempts=total_num_attempts,
    )
    boxes, box_labels = (window.builder.last(kind) or window.builder.add(kind) for kind in (Boxes, BoxLabels))
    return window, window, boxes, box_labels


def ssd_random_crop(
    x: NodeHandle,
    *others: NodeHandle,
    p_threshold: Range | None = None,
    crop_area_factor: Range | None = None,
    crop_aspect_ratio: Range | None = None,
    crop_pos_x: Number | None = None,
    crop_pos_y: Number | None = None,
    num_attempts: int = 20,
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool = True,
    ltrb: bool = True,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """As ``random_bbox_crop``, of images that are decoded already. A side is from 0.3 of the image's to all."""
    checks.FLAG(SsdRandomCrop.name, "ltrb", ltrb)
    return add_each(
        SsdRandomCrop,
        x,
        others,
        p_threshold=p_threshold,
        crop_area_factor=crop_area_factor,
        crop_aspect_ratio=crop_aspect_ratio,
        crop_pos_x=crop_pos_x,
        crop_pos_y=crop_pos_y,
        num_attempts=num_attempts,
        all_boxes_above_threshold=all_boxes_above_threshold,
        allow_no_crop=allow_no_crop,
        **keywords,
    )


def box_encoder(
    *inputs: NodeHandle,
    anchors: Any,
    bytes_per_sample_hint: int = 0,
    criteria: float = 0.5,
    means: Sequence[float] | None = None,
    offset: bool = False,
    preserve: bool = False,
    scale: float = 1.0,
    seed: int = -1,
    stds: Sequence[float] | None = None,
    device: str | None = None,
) -> tuple[NodeHandle, NodeHandle]:
    """SSD's targets: for each anchor, the centre and size of its box or the offsets to it, and its label.

    They are in each ``Batch``, and the two results may also be outputs.
    """
    boxes = _add(
        BoxEncoder,
        inputs,
        device,
        anchors=anchors,
        criteria=criteria,
        means=means,
        offset=offset,
        scale=scale,
        stds=stds,
    )
    return boxes, boxes.builder.add(EncodedLabels, boxes)


def box_iou_matcher(
    *inputs: NodeHandle,
    anchors: Any,
    high_threshold: float = 0.5,
    low_threshold: float = 0.4,
    allow_low_quality_matches: bool = True,
    device: str | None = None,
) -> tuple[NodeHandle, list[Any]]:
    """RetinaNet's targets: for each anchor, the index of its box; -1 below the thresholds, and -2 between them.

    They are in each ``Batch``, and the first result may also be an output.
    """
    return _add(
        BoxMatcher,
        inputs,
        device,
        anchors=anchors,
        high_threshold=high_threshold,
        low_threshold=low_threshold,
        allow_low_quality_matches=allow_low_quality_matches,
    ), []


def one_hot(labels: NodeHandle | None = None, num_classes: int = 0, *, device: str | None = None) -> NodeHandle:
    """The labels with a column for each class: by default the data set's. Iterators then give these as the labels."""
    check_device(OneHot.name, device)
    builder = labels.builder if isinstance(labels, NodeHandle) else current(OneHot.name)
    if not (labels is None or isinstance(labels, list) or labels == NodeHandle(builder, None)):
        raise ValueError(f"{OneHot.name}: labels must be those of the reader's images, got {labels!r:.200}")
    return builder.add(OneHot, num_classes=num_classes or None)


def iou_crop(
    x: NodeHandle,
    *others: NodeHandle,
    scale: Sequence[float] = (0.3, 1.0),
    ratio: Sequence[float] = (0.5, 2.0),
    thresholds: Sequence[float] | None = None,
    trials: int = 40,
    **keywords: Unpack[Seeded],
) -> Nodes:
    """torchvision's ``RandomIoUCrop``: a window that holds a box's centre, and overlaps it by one of ``thresholds``.

    ``scale`` is the range of each side's fraction, and ``ratio`` of width over height. A threshold of 1 is no crop.
    """
    return add_each(IouCrop, x, others, scale=scale, ratio=ratio, thresholds=thresholds, trials=trials, **keywords)


def sanitize_boxes(
    x: NodeHandle, *, min_size: float = 1.0, min_area: float = 1.0, when: Integer | None = None
) -> NodeHandle:
    """The same images, without the objects whose boxes have a side under ``min_size`` or an area under ``min_area``."""
    return add(SanitizeBoxes, x, min_size=min_size, min_area=min_area, when=when)


def mosaic(
    x: NodeHandle,
    *others: NodeHandle,
    size: Sequence[int] | None = None,
    center: Sequence[float] = (0.25, 0.75),
    fill_value: float = 114,
    mask_fill_value: int = 0,
    seed: int = 0,
    when: Integer | None = None,
) -> Nodes:
    """Each image and the three before it in the batch, laid around a random point, with their boxes and masks.

    The result has the height and width ``size``, or twice the image's. ``center`` is the range of the point's fraction
    of each side.
    """
    return add_each(
        Mosaic,
        x,
        others,
        size=size,
        center=center,
        fill_value=fill_value,
        mask_fill_value=mask_fill_value,
        seed=seed,
        when=when,
    )
