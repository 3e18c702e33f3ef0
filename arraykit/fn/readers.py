"""Readers. ``docs/pipeline.md`` lists the shard keywords that they all take.

Any path may be a URL. ``storage_options`` then has the keys and the like, as ``docs/remote.md`` describes.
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
    """The image files under ``file_root``, for a decoder, and their labels.

    The first level of folders gives the label, unless ``file_list`` has lines of a path and a label.
    ``file_filters`` are shell patterns that replace the usual extensions. ``classes`` names the folder of each label:
    give a validation set those of its training set, ``train.classes``, in case it lacks one.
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
    """The arrays under ``file_root``, or in ``files``. They must share dtype and rank.

    They are ``.npy`` files, the member ``key`` of ``.npz`` files, or the entries of a ``TensorFileCache``. If
    ``file_root`` is one ``.npz`` file, they are its members. ``mask`` says whether their values are labels.
    ``classes`` is as for ``file``.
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
    """The arrays under ``file_root``, or in ``files``: TIFF, PNG, NIfTI, HDF5, Zarr, NumPy's files and cache entries.

    Each keeps the shape and dtype that its own library gives, and only the window that the pipeline uses is read.
    ``key`` names one of a file's several arrays. ``dtype`` casts them, and without it all must have the same.
    ``output_layout`` says where their channels are, and ``mask`` whether their values are labels. With ``affine``,
    the result is a pair: the voxels, and each NIfTI file's 4 x 4 matrix. The rest is as for ``file``.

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
    """The images of a COCO annotation file, for a decoder; their boxes; and the boxes' labels.

    Boxes and masks follow the images through the graph by themselves, and arrive in each ``Batch``.
    ``docs/detection.md`` has the arguments.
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
    """The images in WebDataset's tar files, for a decoder.

    ``path`` is a folder of them, one, a pattern such as ``"train-{000..127}.tar"``, or a list. A sample's other files,
    or those of them in ``ext``, are its components, and the one that ``label`` names holds its label. ``split`` says
    where a name divides into sample and component: ``"first_dot"``, ``"last_dot"``, or as the archive's images show.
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
    """The images in TFRecord files of ``tf.train.Example``. ``path`` is as for ``webdataset``.

    It gives ``features``, with the files for a decoder as ``"image/encoded"`` and their labels as
    ``"image/class/label"``. Its other keys are delivered as components. With ``reader_type=1`` the labels are those
    of the boxes, which are ``"image/object/bbox"``.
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
    """The images of CIFAR-10's binary version, which need no decoder. The test set's prefix is ``"test_batch"``."""
    return current(Cifar10Reader.name).add(
        Cifar10Reader, **located(Cifar10Reader.name, file_root or "", storage_options), image_type=image_type,
        filename_prefix=filename_prefix, **shard_keywords,
    )  # fmt: skip
