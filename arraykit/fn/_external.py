"""Samples from the user's own Python object."""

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
    """Decoded images or arrays, and their labels, from anything with an index or from an iterator of batches.

    ``mode`` says whether a sample is a path, an image file's bytes or an array. By default the first sample tells,
    and for an iterator it is a path. A pipeline file stores only ``name``; pass the source again, as
    ``deserialize(..., callables={name: source})``. ``page``, ``bands`` and ``deep_range`` go to
    ``decoders.image``. With ``decode=False`` it gives the files themselves, for any of ``fn.decoders``.
    ``docs/sources.md`` has the rest.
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
