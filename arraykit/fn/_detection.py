"""The functions that work on boxes and labels. ``docs/detection.md`` is their guide.

As in rocAL, a pipeline has one set of boxes, so passing the reader's boxes and labels is optional.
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
    """Returns the builder of ``inputs``, or the current one. Raises unless they are its reader's boxes and labels."""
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
    """Chooses a random window that overlaps an image's boxes, as in SSD, for ``decoders.image_slice``.

    Each image draws one of ``thresholds``, and then windows until one overlaps its boxes by that much and holds the
    centre of one. Boxes whose centres are outside the window are dropped. rocAL's ``bbox_layout``, ``ltrb`` and
    ``input_shape`` have no effect, since the reader knows the boxes' format and the images' sizes.

    Args:
        *inputs: The reader's boxes and labels. They may be left out, and so may ``labels``.
        all_boxes_above_threshold: Whether every box must reach the threshold, or only one.
        allow_no_crop: Whether the whole image is one more choice beside the thresholds.
        aspect_ratio: The range of the window's fraction of the width over its fraction of the height. None means 1.
        threshold_type: ``"iou"``, or ``"overlap"`` for the fraction of a box that is inside the window.
        thresholds: The least overlaps to choose from. None means 0, 0.1, 0.3, 0.5, 0.7 and 0.9.
        crop_shape: A fixed (width, height), in place of ``scaling`` and ``aspect_ratio``.
        num_attempts: How many windows are tried before another threshold is drawn.
        scaling: The range of the window's fraction of the height and of the width. None means 1.
        shape_layout: ``"HW"`` says that ``crop_shape`` is (height, width).
        total_num_attempts: After this many windows the best so far is taken. 0 means 100 times ``num_attempts``.

    Returns:
        The window's start and its size, for ``decoders.image_slice``, and then the boxes and their labels.

    Example::

        files, boxes, labels = fn.readers.coco("instances.json")
        start, size, boxes, labels = fn.random_bbox_crop(scaling=(0.3, 1), aspect_ratio=(0.5, 2), num_attempts=50)
        x = fn.decoders.image_slice(files, start, size)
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
    """Crops a random window that overlaps an image's boxes: ``random_bbox_crop`` for decoded images.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        p_threshold: The least overlaps to choose from. None means 0, 0.1, 0.3, 0.5, 0.7 and 0.9.
        crop_area_factor: The range of the window's fraction of the area. With None, its height and width are each from
            0.3 of the image's to all of it.
        crop_aspect_ratio: The range of the window's aspect ratio. None means from 0.5 to 2.
        crop_pos_x: Where the window lies, from 0 at the left edge to 1 at the right. None draws it.
        crop_pos_y: Where the window lies, from 0 at the top to 1 at the bottom. None draws it.
        num_attempts: How many windows are tried before another threshold is drawn.
        all_boxes_above_threshold: Whether every box must reach the threshold, or only one.
        allow_no_crop: Whether the whole image is one more choice beside the thresholds.
        ltrb: It has no effect, since the reader knows the boxes' format.

    Example::

        x = fn.ssd_random_crop(x, p_threshold=(0.1, 0.3, 0.5))
    """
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
    """Makes SSD's training targets, by matching each anchor to a box.

    Each box claims its best anchor, and any other anchor takes its best box if they overlap enough. rocAL's
    ``bytes_per_sample_hint``, ``preserve``, ``scale`` and ``seed`` have no effect.

    Args:
        *inputs: The reader's boxes and labels. They may be left out.
        anchors: The left, top, right and bottom of each anchor. They are pixels of the output or, if none is over 2,
            fractions of its width and height.
        criteria: The IoU over which an anchor takes a box.
        means: Four numbers that are subtracted from the offsets.
        offset: Whether to give each anchor's offsets to its box, and not the box's centre and size.
        stds: Four numbers that the offsets are then divided by.

    Returns:
        The nodes of the anchors' boxes and of their labels, where 0 is the background. They may be outputs, and each
        ``Batch`` has them as ``encoded_boxes`` and ``encoded_labels`` in any case.

    Example::

        offsets, classes = fn.box_encoder(anchors=[[0, 0, 0.5, 0.5], [0.25, 0.25, 1, 1]], offset=True)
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
    """Makes RetinaNet's training targets: for each anchor, the index of the box that it overlaps most.

    Args:
        *inputs: The reader's boxes and labels. They may be left out.
        anchors: As for ``box_encoder``.
        high_threshold: An anchor whose best IoU is under this gets -2.
        low_threshold: An anchor whose best IoU is under this gets -1.
        allow_low_quality_matches: Whether an anchor that is some box's best keeps its index whatever the IoU.

    Returns:
        The node of the indices, and an empty list, as in rocAL. The node may be an output, and each ``Batch`` has the
        indices as ``matched_indices`` in any case.

    Example::

        matches, _ = fn.box_iou_matcher(anchors=[[0, 0, 32, 32], [16, 16, 80, 80]])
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
    """Encodes the labels with a column for each class. rocAL's iterators then give these as the labels.

    Args:
        labels: The reader's labels. They may be left out.
        num_classes: How many columns there are. 0 means one for each class of the data set.

    Returns:
        The node of the int32 labels. Each ``Batch`` has them as ``one_hot_labels``.

    Example::

        targets = fn.one_hot(num_classes=10)
    """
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
    """Crops a random window that holds the centre of a box, as torchvision's ``RandomIoUCrop`` does.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        scale: The range of the window's fraction of the height and of the width.
        ratio: The range of the window's width over its height.
        thresholds: The least IoUs with a box to choose from, where 1 leaves the image whole. None means 0, 0.1, 0.3,
            0.5, 0.7, 0.9 and 1.
        trials: How many windows are tried before another threshold is drawn.

    Example::

        x = fn.sanitize_boxes(fn.iou_crop(x))
    """
    return add_each(IouCrop, x, others, scale=scale, ratio=ratio, thresholds=thresholds, trials=trials, **keywords)


def sanitize_boxes(
    x: NodeHandle, *, min_size: float = 1.0, min_area: float = 1.0, when: Integer | None = None
) -> NodeHandle:
    """Drops the objects whose boxes are too small or reach outside the image. The pixels stay as they are.

    Args:
        min_size: The least height and width of a box, in pixels.
        min_area: The least area of a box, in pixels.

    Example::

        x = fn.sanitize_boxes(x, min_size=4)
    """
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
    """Lays each image and the three before it in the batch around a random point, with their boxes and masks.

    Args:
        *others: Further inputs, such as masks, that get the same geometry. The result is then a tuple of nodes.
        size: The result's (height, width). By default it is twice the image's.
        center: The range of the point's place, as a fraction of the result's height and width.
        fill_value: The value where an image does not reach.
        mask_fill_value: The fill for the masks among ``others``.

    Example::

        x = fn.mosaic(fn.resize_to_fit(x, size=(320, 320)), size=(640, 640))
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
