"""The readers of Caffe's, Caffe2's and MXNet's records. Users reach them through ``fn.readers``."""

from collections.abc import Mapping
from typing import Any

from arraykit.ops.boxes.nodes import Boxes, BoxLabels
from arraykit.pipeline.graph.builder import NodeHandle, current
from arraykit.reading.archives import ArchiveReader, RecordReader, located
from arraykit.reading.caffe import Caffe2Reader, CaffeReader
from arraykit.reading.recordio import RecordIOReader
from arraykit.sources.contracts import FolderReader


def record_arguments(kind: type[RecordReader], path: Any, options: Any, gives_boxes: bool = False) -> dict[str, Any]:
    """The arguments that every reader of records gets."""
    follows = any(map(current(kind.name).last, (FolderReader, ArchiveReader))) and not gives_boxes
    return located(kind.name, path, options) | {"unpacks": True, "strict": True, "follows_reader": follows}


def _add_database(
    kind: type[RecordReader], path: Any, bbox: bool, options: Any, **keywords: Any
) -> tuple[NodeHandle, ...]:
    builder = current(kind.name)
    files = builder.add(kind, **record_arguments(kind, path, options, bool(bbox)), bbox=bbox, **keywords)
    return (files, builder.add(Boxes), builder.add(BoxLabels)) if bbox else (files, NodeHandle(builder, None))


def caffe(
    path: Any,
    bbox: bool = False,
    *,
    raw: str = "bgr",
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> tuple[NodeHandle, ...]:
    """Reads the images of Caffe's LMDB databases. It needs the ``lmdb`` extra.

    Args:
        path: A database's folder or its one file, a folder of databases, a pattern, or a list.
        bbox: True reads the boxes of ``AnnotatedDatum`` records.
        raw: What a record that is not encoded holds: ``"bgr"`` pixels, as Caffe's converter writes them; ``"rgb"``
            pixels; or an ``"array"`` of bytes or floats with any channels, which goes to ``fn.decoders.numpy``.
        storage_options: The keys and settings for a path that is a URL.
        **shard_keywords: How samples are shuffled and shared out, such as ``random_shuffle`` and ``num_shards``.

    Returns:
        The files, for a decoder, and their labels. With ``bbox``: the files, their boxes and the boxes' labels.

    Example:
        files, labels = fn.readers.caffe("train_lmdb", random_shuffle=True)
        images = fn.decoders.image(files)
    """
    return _add_database(CaffeReader, path, bbox, storage_options, raw=raw, **shard_keywords)


def caffe2(
    path: Any,
    bbox: bool = False,
    *,
    raw: str = "bgr",
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> tuple[NodeHandle, ...]:
    """Reads the images of Caffe2's LMDB databases. A record's tensors are its image, its label and any components.

    Args:
        path: As for ``caffe``.
        bbox: True takes the boxes' labels from a record's second tensor, and the boxes from its third.
        raw: As for ``caffe``.
        storage_options: The keys and settings for a path that is a URL.
        **shard_keywords: How samples are shuffled and shared out, such as ``random_shuffle`` and ``num_shards``.

    Returns:
        The files, for a decoder, and their labels. With ``bbox``: the files, their boxes and the boxes' labels.

    Example:
        files, boxes, labels = fn.readers.caffe2("train_lmdb", bbox=True)
    """
    return _add_database(Caffe2Reader, path, bbox, storage_options, raw=raw, **shard_keywords)


def mxnet(
    path: Any,
    *,
    float_labels: bool | None = None,
    storage_options: Mapping[str, Any] | None = None,
    **shard_keywords: Any,
) -> NodeHandle:
    """Reads the images of MXNet's RecordIO files. Their labels arrive in each batch.

    Args:
        path: A ``.rec`` file, a folder of them, a pattern, or a list. An ``.idx`` file beside one is used, but is not
            needed.
        float_labels: True keeps labels as the float32 that they are stored as, and False makes them int64. By default
            they become int64 if 64 records from all over the data set each have one whole number.
        storage_options: The keys and settings for a path that is a URL.
        **shard_keywords: How samples are shuffled and shared out, such as ``random_shuffle`` and ``num_shards``.

    Returns:
        The files, for a decoder.

    Example:
        images = fn.decoders.image(fn.readers.mxnet("train.rec", random_shuffle=True))
    """
    return current(RecordIOReader.name).add(
        RecordIOReader, **record_arguments(RecordIOReader, path, storage_options), float_labels=float_labels,
        **shard_keywords,
    )  # fmt: skip
