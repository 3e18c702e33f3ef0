"""The transforms that take whole samples on the host. The steps before them run on the CPU, even in a GPU loader."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from arraykit import fn
from arraykit.data.outputs import Read
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.device import on_host
from arraykit.memory.limits import parse_limit
from arraykit.ops.core.operands import operand
from arraykit.ops.layouts import ChannelsFirst
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.host.caching import CacheNode
from arraykit.transforms.arguments import FIELD_NAMES, by_kind
from arraykit.transforms.base import Transform, When
from arraykit.transforms.targets import pixels_of
from arraykit.types import Layout


def _require_repeatable(owner: str, sample: Sample, harm: str) -> None:
    if not sample.is_repeatable():
        raise ValueError(
            f"{owner}: the wrapped data set gives other values each time it is asked for an item, so {harm}; move its "
            "random steps into the transform"
        )


class Cache(Transform):
    """Keeps each sample as it is at this point, so that later epochs skip reading, decoding and the steps before.

    None of those steps may be random. A sample is computed again if its file or one of the steps has changed. Once the
    cache is full, the remaining samples are computed in every epoch.

    Args:
        max_bytes: A number, or a text such as ``"8GiB"``. Each image and mask of a sample gets an equal part. By
            default all caches together take at most half of the memory, or of the disk's free space.
        directory: A folder for the samples, which later runs and other ranks share. By default they are kept in memory.

    Example::

        T.Compose([T.Resize(256), T.Cache(), T.RandomCrop(224)])
    """

    def __init__(self, max_bytes: int | str | None = None, directory: Any = None, *, p: float = 1.0) -> None:
        super().__init__(p)
        if self.p != 1:
            raise ValueError(f"{self.name}: p must be 1, got {p}; give max_bytes to keep only some samples")
        checked = CacheNode(max_bytes=max_bytes, directory=directory)
        self.max_bytes = checked.max_bytes
        self.directory = checked.directory

    def _part(self, count: int) -> int | str | None:
        if self.max_bytes is None or count == 1:
            return self.max_bytes
        size, fraction = parse_limit(self.max_bytes)
        return f"{100 * fraction / count:.6f}%" if fraction else size // count

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if sample.is_lone:
            return sample
        _require_repeatable(self.name, sample, "the first would be kept for all epochs")
        nodes = pixels_of(self.name, sample)
        cached = {}
        for place, (name, x) in enumerate(nodes.items()):
            # Caches in one folder would share its bound.
            directory = self.directory and len(nodes) > 1 and os.path.join(self.directory, str(place))
            try:
                cached[name] = fn.cache(x, max_bytes=self._part(len(nodes)), directory=directory or self.directory)
            except ValueError as error:
                raise ValueError(str(error).replace("fn.cache", self.name)) from None
        return sample.with_nodes(cached)


def _sparing(function: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """Wraps ``function`` with a second argument, which is 0 for a sample that must pass unchanged."""

    def spared(x: Any, is_chosen: Any) -> Any:
        return function(x) if is_chosen else x

    spared.__name__ = getattr(function, "__name__", type(function).__name__)
    return spared


def _call_on(entry: SampleField, function: Callable[[Any], Any], when: When) -> SampleField:
    """Returns the field after ``function``, which gets each sample's array as the loader would deliver it."""
    if entry.views:
        return dataclasses.replace(entry, views=tuple(_call_on(view, function, when) for view in entry.views))
    assert entry.node
    x, layout = entry.node, None
    if entry.role in (Role.IMAGE, Role.MASK):
        x, layout = x.builder.add(ChannelsFirst, x, squeezes=entry.role == Role.MASK), Layout.NCHW
    more = () if when is None else (when,)
    node: NodeHandle = fn.python_function(
        x, *more, function=_sparing(function) if more else function, output_layout=layout
    )
    return dataclasses.replace(entry, node=node, least_side=1)


def _read_through(name: str, read: Read, function: Callable[[Any], Any], batch: Batch) -> Any:
    """Reads a batch's labels, numbers or texts, and applies ``function`` to each.

    Results of one shape become one array.
    """
    values, results = read(batch), []
    for value, sample in zip(values if isinstance(values, list) else on_host(values), batch.names, strict=True):
        try:
            result = function(value.item() if isinstance(value, np.generic) else value)
        except Exception as error:
            error.add_note(f"in Lambda, for the field {name!r} of {sample}")
            if isinstance(error, StopIteration):  # which would pass for the end of the epoch
                raise RuntimeError("Lambda: its function raised StopIteration") from error
            raise
        results.append(np.array(on_host(operand(result))) if hasattr(result, "__dlpack__") else result)
    if not all(isinstance(each, int | float | np.number | np.bool_ | np.ndarray) for each in results):
        return results
    if len({np.shape(each) for each in results}) > 1:
        return results
    array = np.array(results)
    return array.astype(np.float32) if any(type(each) is float for each in results) else array


class Lambda(Transform):
    """Calls your function on each sample's images, or on each of ``fields``, one at a time.

    The function gets the field as the loader would give it: a NumPy array with its channels first, a number or a text.
    For an array it must return one, always of the same dtype and rank. It is called from several threads, and holds
    the GIL unless NumPy lets go of it.

    Args:
        lambd: The function.
        types: As in torchvision, classes such as ``tv_tensors.Mask``, or ``"image"`` and ``"mask"``.
        fields: The names of the fields, in place of ``types``.

    Example::

        T.Lambda(np.log1p, fields="price")
    """

    takes_views = True

    def __init__(
        self, lambd: Callable[[Any], Any], *types: Any, fields: str | Sequence[str] | None = None, p: float = 1.0
    ) -> None:
        super().__init__(p)
        if not callable(lambd):
            raise TypeError(f"{self.name}: its first argument must be a function, got {lambd!r:.200}")
        self.lambd = lambd
        self.types = tuple(by_kind(self.name, "types", dict.fromkeys(types)))
        self.fields = FIELD_NAMES(self.name, "fields", fields)
        if self.types and (self.fields or not {*self.types} <= {"image", "tensor", "mask"}):
            raise ValueError(f"{self.name}: types can only be images and masks, and cannot be given with fields")

    def _names(self, sample: Sample) -> Sequence[str]:
        if fields := FIELD_NAMES(self.name, "fields", self.fields):
            if unknown := [name for name in fields if name not in sample.entries]:
                raise ValueError(f"{self.name}: there is no field {unknown[0]!r}; there are {list(sample.entries)}")
            return fields
        images = list(sample.having(Role.IMAGE)) or list(sample.having(Role.ARRAY))[:1]
        masks = list(sample.having(Role.MASK)) if {"mask", "tensor"} & {*self.types} else []
        if not (names := masks + (images if self.types != ("mask",) else [])) and not self.types:
            raise ValueError(f"{self.name}: the samples have no image; give fields, from {list(sample.entries)}")
        return names

    def add_operators(self, sample: Sample, when: When) -> Sample:
        entries = dict(sample.entries)
        for name in self._names(sample):
            entry = entries[name]
            if entry.role == Role.OBJECTS:
                raise ValueError(f"{self.name}: it cannot change {name!r}, which follows the image; change the batch")
            if entry.read is None:
                if len(entries.keys() - {"name"}) > 1:  # its input is read apart from the other fields
                    _require_repeatable(self.name, sample, f"{name!r} would not match the other fields")
                entries[name] = _call_on(entry, self.lambd, when)
            elif when is None:  # its results need not be classes any more
                entries[name] = SampleField(
                    Role.VALUE, read=functools.partial(_read_through, name, entry.read, self.lambd)
                )
            else:
                raise ValueError(f"{self.name}: for {name!r} it must apply to all samples; only arrays can take a p")
        return dataclasses.replace(sample, entries=entries)
