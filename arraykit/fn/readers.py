"""The readers, which say which samples a pipeline has and where their bytes are.

All take the shard keywords that ``docs/pipeline.md`` lists, such as ``random_shuffle``, ``shard_id`` and
``num_shards``. Any path may be a URL. ``storage_options`` then holds the keys and the like, as ``docs/remote.md``
describes.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from arraykit.fn import decoders
from arraykit.fn._records import caffe, caffe2, mxnet, record_arguments
from arraykit.fn._video import sequence_reader, video, video_resize
from arraykit.formats.arrays.decoder import AffineDecoder
from arraykit.ops.boxes.nodes import Boxes, BoxLabels
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle, current
from arraykit.reading import tfrecord as records
from arraykit.reading.archives import located
from arraykit.reading.array_files import ArrayFiles
from arraykit.reading.arrays import NumpyReader
from arraykit.reading.cifar10 import Cifar10Reader
from arraykit.reading.coco import CocoReader
from arraykit.reading.folder import FileReader
from arraykit.reading.webdataset import WebDatasetReader
from arraykit.types import ColorFormat, Layout, MissingComponents

__all__ = [
    "array",
    "caffe",
    "caffe2",
    "cifar10",
    "coco",
    "file",
    "mxnet",
    "numpy",
    "sequence_reader",
    "tfrecord",
    "video",
    "video_resize",
    "webdataset",
]


def file(
    file_root: Any = None,
    file_filters: Sequence[str] | None = None,
    file_list: Any = None,
    *,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> tuple[NodeHandle, NodeHandle]:
    """Reads the image files in a folder. The first level of subfolders gives their labels.

    Args:
        file_root: The folder.
        file_filters: Shell patterns, such as ``"*.jpg"``, that replace the usual extensions.
        file_list: A text file whose lines each have a path and a label, in place of the subfolders.
        classes: The subfolder's name for each label. Give a validation set those of its training set,
            ``train.classes``, in case it lacks a class.

    Returns:
        The node of the files, for a decoder, and the node of their labels.

    Example::

        files, labels = fn.readers.file("photos", random_shuffle=True)
    """
    builder = current(FileReader.name)
    files = builder.add(
        FileReader, file_root=file_root or None, file_filters=file_filters, file_list=file_list, classes=classes,
        every_kind=True, storage_options=storage_options, **shard_keywords,
    )  # fmt: skip
    return files, NodeHandle(builder, None)


def numpy(
    file_root: Any = None,
    files: Sequence[Any] | None = None,
    output_layout: Layout = Layout.NONE,
    *,
    key: str | None = None,
    mask: bool | None = None,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> NodeHandle:
    """Reads NumPy's files, which need no decoder. All arrays must have one dtype and rank.

    Args:
        file_root: A folder of ``.npy`` files, of ``.npz`` files or of a ``TensorFileCache``. If it is one ``.npz``
            file, its members are the samples.
        files: A list of the files to read.
        output_layout: Where the arrays have their channels.
        key: Which member of each ``.npz`` file to read.
        mask: Whether the values are labels.
        classes: As for ``file``.

    Returns:
        The node of the arrays.

    Example::

        volume, mask = fn.readers.numpy("scans"), fn.readers.numpy("labels", mask=True)
    """
    return current(NumpyReader.name).add(
        NumpyReader, file_root=file_root, files=files, output_layout=output_layout, key=key, mask=mask, classes=classes,
        every_kind=True, storage_options=storage_options, **shard_keywords,
    )  # fmt: skip


def array(
    file_root: Any = None,
    files: Sequence[Any] | None = None,
    output_layout: Layout = Layout.NONE,
    *,
    key: str | None = None,
    mask: bool | None = None,
    dtype: Any = None,
    affine: bool = False,
    file_filters: Sequence[str] | None = None,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> Any:
    """Reads arrays from TIFF, PNG, NIfTI, HDF5, Zarr and NumPy's files, and from cache entries.

    Each array keeps the shape and dtype that its format's own library gives. Only the window that the pipeline uses is
    read.

    Args:
        file_root: The folder.
        files: A list of the files to read.
        output_layout: Where the arrays have their channels.
        key: Which array to read from a file that has several.
        mask: Whether the values are labels.
        dtype: The dtype to cast to. Without it, all arrays must have the same.
        affine: Whether to also give each NIfTI file's matrix of 4 by 4.
        file_filters: As for ``file``, and so is ``classes``.

    Returns:
        The node of the arrays. With ``affine`` it is a pair of that node and the node of the matrices.

    Example::

        scans, labels = fn.readers.array("cases", key="raw"), fn.readers.array("cases", key="label", mask=True)
    """
    affine, builder = checks.FLAG(ArrayFiles.name, "affine", affine), current(ArrayFiles.name)
    found = builder.add(
        ArrayFiles, file_root=file_root, files=files, file_filters=file_filters, classes=classes,
        storage_options=storage_options, **shard_keywords,
    )  # fmt: skip
    values = decoders.array(found, output_layout=output_layout, key=key, mask=mask, dtype=dtype)
    return (values, builder.add(AffineDecoder, found)) if affine else values


def coco(
    annotations_file: Any = None,
    ltrb: bool = True,
    masks: bool = False,
    ratio: bool = False,
    avoid_class_remapping: bool = False,
    pixelwise_masks: bool = False,
    is_box_encoder: bool = False,
    is_box_iou_matcher: bool = False,
    aspect_ratio_grouping: bool = False,
    *,
    file_root: Any = None,
    skip_empty: bool = False,
    annotated_upright: bool = False,
    classes: Sequence[str] | Mapping[str, int] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> tuple[NodeHandle, NodeHandle, NodeHandle]:
    """Reads the images and objects of a COCO annotation file. ``docs/detection.md`` has the details.

    Boxes and masks follow the images through the graph by themselves, and arrive in each ``Batch``. rocAL's
    ``is_box_encoder`` and ``is_box_iou_matcher`` have no effect.

    Args:
        annotations_file: The JSON file.
        ltrb: Whether boxes come as left, top, right and bottom, or else as x, y, width and height.
        masks: Whether each ``Batch`` has the objects' ``polygons`` and ``masks``.
        ratio: Whether boxes and polygons are fractions of the width and height, and not pixels.
        avoid_class_remapping: Whether labels are the categories' ids. Otherwise they count from 1, in the order of the
            ids.
        pixelwise_masks: Whether each ``Batch`` has, for each image, the label of the object on each pixel.
        aspect_ratio_grouping: Whether a batch has only portrait or only landscape images, where that is possible.
        file_root: The images' folder. By default it is that of the JSON file.
        skip_empty: Whether images with no boxes are left out.
        annotated_upright: Whether the annotations are of the images after their EXIF orientation is applied.
        classes: The category's name for each label, such as ``train.classes``.

    Returns:
        The nodes of the files, for a decoder, of their boxes, and of the boxes' labels.

    Example::

        files, boxes, labels = fn.readers.coco("annotations/instances_train2017.json", file_root="train2017")
    """
    checks.FLAG(CocoReader.name, "is_box_encoder", is_box_encoder)
    checks.FLAG(CocoReader.name, "is_box_iou_matcher", is_box_iou_matcher)
    builder = current(CocoReader.name)
    files = builder.add(
        CocoReader, annotations_file=annotations_file or None, ltrb=ltrb, masks=masks, ratio=ratio,
        avoid_class_remapping=avoid_class_remapping, pixelwise_masks=pixelwise_masks,
        aspect_ratio_grouping=aspect_ratio_grouping, file_root=file_root or None, skip_empty=skip_empty,
        annotated_upright=annotated_upright, classes=classes, storage_options=storage_options, by_id=True,
        mends_boxes=True, fits_boxes=True, **shard_keywords,
    )  # fmt: skip
    return files, builder.add(Boxes), builder.add(BoxLabels)


def webdataset(
    path: Any,
    index_paths: Any = None,
    ext: Any = None,
    missing_components_behavior: MissingComponents = MissingComponents.MISSING_COMPONENT_ERROR,
    *,
    label: str | None = "cls",
    split: str = "auto",
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> NodeHandle:
    """Reads the images in WebDataset's tar files. A sample's other files are delivered as its components.

    Args:
        path: A folder of tar files, one such file, a pattern such as ``"train-{000..127}.tar"``, or a list.
        index_paths: Index files from DALI's ``wds2idx`` or rocAL's ``tar2idx``, or their folder. They spare a scan of
            the tar files.
        ext: The components to read, the image among them, such as ``["jpg;png", "cls"]``. By default they are those of
            the fullest of the first samples.
        missing_components_behavior: What becomes of a sample that lacks one of them.
        label: The component that holds the label.
        split: Where a file's name divides into sample and component: ``"first_dot"``, ``"last_dot"``, or ``"auto"`` to
            tell from the images' names.

    Returns:
        The node of the image files, for a decoder.

    Example::

        x = fn.decoders.image(fn.readers.webdataset("train-{000..127}.tar", random_shuffle=True))
    """
    return current(WebDatasetReader.name).add(
        WebDatasetReader, **record_arguments(WebDatasetReader, path, storage_options), index_paths=index_paths or None,
        ext=ext, missing_components_behavior=missing_components_behavior, label=label or "", split=split,
        **shard_keywords,
    )  # fmt: skip


def tfrecord(
    path: Any,
    user_feature_key_map: Mapping[str, str] | None = None,
    features: Mapping[str, Any] | Sequence[str] = (),
    reader_type: int = 0,
    *,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> dict[str, Any]:
    """Reads the images in TFRecord files of ``tf.train.Example``.

    Args:
        path: A folder, a file, a pattern or a list, as for ``webdataset``.
        user_feature_key_map: For each of the usual keys, such as ``"image/encoded"``, the key that your records use.
        features: Further keys, which are delivered as components.
        reader_type: 1 also reads boxes, and the labels are then those of the boxes.

    Returns:
        A dict. It has the files, for a decoder, as ``"image/encoded"`` and their labels as ``"image/class/label"``.
        With ``reader_type=1`` it has the boxes as ``"image/object/bbox"``.

    Example::

        x = fn.decoders.image(fn.readers.tfrecord("records")["image/encoded"])
    """
    kind = records.TFRecordReader
    builder, keys = current(kind.name), checks.many(checks.TEXT)(kind.name, "features", features or ())
    has_no_label = isinstance(user_feature_key_map, Mapping) and user_feature_key_map.get(records.LABEL) == ""
    own = (records.IMAGE,) if has_no_label else (records.IMAGE, records.LABEL)
    files = builder.add(
        kind, **record_arguments(kind, path, storage_options, bool(reader_type)), reader_type=reader_type,
        user_feature_key_map=user_feature_key_map, features=[key for key in keys if key not in own], **shard_keywords,
    )  # fmt: skip
    handles = {records.IMAGE: files, records.LABEL: NodeHandle(builder, None)}
    if reader_type:
        handles |= {"image/object/bbox": builder.add(Boxes), records.LABEL: builder.add(BoxLabels)}
    return (dict(features) if isinstance(features, Mapping) else {}) | handles


def cifar10(
    file_root: Any = None,
    image_type: ColorFormat = ColorFormat.RGB_PLANAR,
    filename_prefix: str = "data_batch_",
    *,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> NodeHandle:
    """Reads the binary version of CIFAR-10, whose images need no decoder.

    Args:
        file_root: The folder of its files.
        image_type: The channels and their order. By default they are RGB and come first.
        filename_prefix: How the files' names start. For the test set, pass ``"test_batch"``.

    Returns:
        The node of the images.

    Example::

        x = fn.readers.cifar10("cifar-10-batches-bin", random_shuffle=True)
    """
    return current(Cifar10Reader.name).add(
        Cifar10Reader, **located(Cifar10Reader.name, file_root or "", storage_options), image_type=image_type,
        filename_prefix=filename_prefix, **shard_keywords,
    )  # fmt: skip
