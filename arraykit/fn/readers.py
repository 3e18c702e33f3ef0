"""Readers. ``docs/pipeline.md`` lists the shard keywords that they all take."""

from collections.abc import Sequence
from typing import Any

from arraykit.pipeline.builder import NodeHandle, current
from arraykit.pipeline.numpy_reader import NumpyReader
from arraykit.pipeline.readers import FileReader
from arraykit.types import Layout

__all__ = ["file", "numpy"]


def file(
    file_root: Any = None, file_filters: Sequence[str] | None = None, file_list: Any = None, **shard_keywords: Any
) -> tuple[NodeHandle, NodeHandle]:
    """The image files under ``file_root``, for a decoder, and their labels.

    The first level of folders gives the label, unless ``file_list`` has lines of a path and a label.
    ``file_filters`` are shell patterns that replace the usual extensions.
    """
    builder = current(FileReader.name)
    files = builder.add(
        FileReader, file_root=file_root or None, file_filters=file_filters, file_list=file_list, **shard_keywords
    )
    return files, NodeHandle(builder, None)


def numpy(
    file_root: Any = None,
    files: Sequence[Any] | None = None,
    output_layout: Layout = Layout.NONE,
    *,
    key: str | None = None,
    mask: bool | None = None,
    **shard_keywords: Any,
) -> NodeHandle:
    """The arrays under ``file_root``, or in ``files``. They must share dtype and rank.

    They are ``.npy`` files, the member ``key`` of ``.npz`` files, or the entries of a ``TensorFileCache``. If
    ``file_root`` is one ``.npz`` file, they are its members. ``mask`` says whether their values are labels.
    """
    return current(NumpyReader.name).add(
        NumpyReader, file_root=file_root, files=files, output_layout=output_layout, key=key, mask=mask, **shard_keywords
    )
