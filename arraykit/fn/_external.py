"""``fn.external_source``, which takes samples from the user's own Python object."""

import functools
from collections.abc import Sequence
from typing import Any

from arraykit.fn import decoders
from arraykit.fn._nodes import check_device
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle, current
from arraykit.reading import external, items
from arraykit.reading.external import ExternalArrays, ExternalFiles
from arraykit.types import ColorFormat, ExternalSourceMode, Layout

_NAME = ExternalFiles.name


def _mode(source: Any, name: str, mode: Any) -> ExternalSourceMode:
    """Returns ``mode`` if it is given, and otherwise what the first sample shows it to be."""
    if mode is not None:
        return checks.choice(ExternalSourceMode)(_NAME, "mode", mode)
    if not items.is_indexable(source):
        return items.FNAME
    return items.mode_of(external.first_of(functools.partial(external.item_of, name, source), len(source)).data)


def external_source(
    source: Any,
    device: str | None = None,
    color_format: ColorFormat = ColorFormat.RGB,
    random_shuffle: bool = False,
    mode: ExternalSourceMode | None = None,
    max_width: int | None = None,
    max_height: int | None = None,
    *,
    name: str = "source",
    num_samples: int | None = None,
    output_layout: Layout | None = None,
    pad_last_batch_repeated: bool | None = None,
    page: int | None = None,
    bands: Sequence[int] | None = None,
    deep_range: Sequence[float] | None = None,
    decode: bool = True,
    **shard_keywords: Any,
) -> tuple[NodeHandle, NodeHandle]:
    """Reads samples from your own object. ``docs/sources.md`` describes the forms that a sample may have.

    Args:
        source: Anything with ``__len__`` and ``__getitem__``, or an iterable of batches.
        color_format: The channels of the images, as ``output_type`` is for ``decoders.image``.
        random_shuffle: Whether each epoch has a new random order.
        mode: Whether a sample is a path, an image file's bytes or an array. By default the first sample tells, and an
            iterable's samples are paths.
        max_width: A wider image is shrunk to fit.
        max_height: A higher image is shrunk to fit.
        name: What a pipeline file stores in place of the source. To load such a file, pass
            ``deserialize(..., callables={name: source})``.
        num_samples: The length of an epoch. By default it is ``len(source)``, or an iterable's attribute ``n``.
        output_layout: The layout of samples that are arrays.
        pad_last_batch_repeated: rocAL's name for the shard keyword ``pad_last_batch``.
        page: As for ``decoders.image``, and so are ``bands`` and ``deep_range``.
        decode: False gives the files themselves, for any of ``fn.decoders``.
        **shard_keywords: The keywords that all readers take, which ``docs/pipeline.md`` lists.

    Returns:
        The nodes of the samples and of their labels.

    Example::

        x, labels = fn.external_source([(np.zeros((32, 32, 3), np.uint8), label) for label in range(100)])
    """
    builder, indexable = current(_NAME), items.is_indexable(source)
    if isinstance(source, str | bytes) or not (indexable or hasattr(source, "__iter__")):
        raise TypeError(f"{_NAME}: source must have __len__ and __getitem__, or __iter__, got {source!r:.200}")
    check_device(_NAME, device)
    mode = _mode(source, name, mode)
    if pad_last_batch_repeated is not None or not indexable:  # rocAL's sources fill their last batch themselves
        shard_keywords.setdefault("pad_last_batch", pad_last_batch_repeated or False)
    given = {"source": builder.add_source(_NAME, source, name), "mode": mode, "num_samples": num_samples}
    given |= {"color_format": color_format, "random_shuffle": random_shuffle or None, **shard_keywords}
    if not checks.FLAG(_NAME, "decode", decode):
        if mode == items.UNCOMPRESSED:
            raise ValueError(f"{_NAME}: decode=False is for paths and files' bytes, but the samples are arrays")
        choices = max_width, max_height, output_layout, page, bands, deep_range
        if color_format != ColorFormat.RGB or any(choice is not None for choice in choices):
            raise ValueError(f"{_NAME}: with decode=False, give the arguments of decoding to the decoder")
        x = builder.add(ExternalFiles, **given)
    elif mode == items.UNCOMPRESSED:
        if any(choice is not None for choice in (page, bands, deep_range)):
            raise ValueError(f"{_NAME}: page, bands and deep_range are for image files; for arrays, use fn.slice")
        x = builder.add(
            ExternalArrays, output_layout=output_layout, max_height=max_height, max_width=max_width, **given
        )
    elif output_layout is not None:
        raise ValueError(f"{_NAME}: output_layout is for arrays; for image files, use color_format=types.RGB_PLANAR")
    else:
        files = builder.add(ExternalFiles, **given)
        x = decoders.image(
            files,
            output_type=color_format,
            max_decoded_width=max_width,
            max_decoded_height=max_height,
            page=page,
            bands=bands,
            deep_range=deep_range,
        )
    return x, NodeHandle(builder, None)
