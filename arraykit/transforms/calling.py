"""Calling a transform directly on one sample.

A call builds the graph that a loader would, and keeps it for similar samples.
"""

import dataclasses
import random
import sys
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from arraykit.data import fields, file_probes, objects, scales
from arraykit.data.fields import AFFINE
from arraykit.data.reading import Reading
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.data.video import Video
from arraykit.device import on_host
from arraykit.errors import SampleError
from arraykit.formats.arrays import opening
from arraykit.formats.arrays.base import Origin
from arraykit.formats.npy_columns import image_layout
from arraykit.kernels.pixels import MAX_CHANNELS
from arraykit.ops import SparseTensor
from arraykit.ops.boxes.mosaic import Mosaic
from arraykit.ops.core.objects import BOXES, Objects
from arraykit.ops.core.operands import operand
from arraykit.ops.core.randomness import SEED
from arraykit.ops.mixing import Mix
from arraykit.ops.passes.images import FRAME_LAYOUTS
from arraykit.pipeline.graph.builder import current
from arraykit.reading.given_objects import objects_of
from arraykit.transforms import inputs
from arraykit.transforms.inputs import FileInput, Given
from arraykit.transforms.lone import GIVEN_OBJECTS, VALUES, LoneAnnotatedArray, LoneArray, LoneFile
from arraykit.types import Layout

Apply = Callable[[Sample], Sample]

_MOST_KEPT = 64
_kept: dict[Hashable, "_Program"] = {}
"""The programs of recent calls, the oldest first. A program is taken out while it runs, so no two threads share one."""


_CHANNEL_AXES = {
    Layout.NHWC: -1,
    Layout.NCHW: -3,
    Layout.NDHWC: -1,
    Layout.NCDHW: -4,
    Layout.NFHWC: -1,
    Layout.NFCHW: -3,
}
_CLIPS = {frames: clips for clips, frames in FRAME_LAYOUTS.items()}
_VOLUMES = Layout.NDHWC, Layout.NCDHW


def _is_affine(name: str, given: Given) -> bool:
    """Whether ``_as_volume`` has taken the field for the matrix that places a volume in the world."""
    return name == AFFINE and given.value is not given.original and given.layout == Layout.NONE


def _as_volume(name: str, given: Given) -> Given:
    """Returns a field as a transform of volumes takes it: four axes are one volume, and not a stack."""
    if given.layout == Layout.NONE:
        is_affine = name == AFFINE and np.shape(given.value) == (4, 4)
        return given._replace(value=np.array(on_host(operand(given.value)), np.float64)) if is_affine else given
    if given.layout in (*_VOLUMES, *FRAME_LAYOUTS) or given.value.ndim < 3:
        return given
    if given.value.ndim == 3:
        is_picture = given.value.shape[-1] <= MAX_CHANNELS and given.role == Role.IMAGE
        return given if is_picture else given._replace(layout=Layout.NCHW)
    is_planar = inputs.is_tensor(given.original) or not hasattr(given.original, "shape")  # or else a decoded file
    is_planar = is_planar or given.value.shape[-4] <= given.value.shape[-1]
    return given._replace(layout=Layout.NCDHW if is_planar else Layout.NDHWC)


def _as_clip(given: Given) -> Given:
    """A field as a transform of time takes it: four axes are one clip, and not a stack of images."""
    is_stack = given.role == Role.IMAGE and given.layout in _CLIPS and given.value.ndim > 3
    return given._replace(layout=_CLIPS[given.layout]) if is_stack else given


def _affine_in_files(named: Mapping[str, Given]) -> dict[str, Given]:
    """Returns the ``affine`` field that a data set would add, if a file of the call is NIfTI and the call has none."""
    files = (each.value for each in named.values() if isinstance(each.value, FileInput))
    scan = next((file for file in files if opening.format_of_content(file.data) == opening.NIFTI), None)
    if scan is None or AFFINE in named:
        return {}
    with opening.open_array(scan.path, data=scan.data) as opened:
        return {AFFINE: Given(Role.VALUE, opened.affine, opened.affine)}


class _Program:
    """A graph that reads its one sample from ``_values``."""

    def __init__(self, owner: str, apply: Apply, named: Mapping[str, Given], factors: Mapping[str, int]) -> None:
        self._owner = owner
        self._values = {name: each.value for name, each in named.items()}
        of_objects = {name: each.of_objects for name, each in named.items() if each.of_objects}
        self._keys = objects.keys_of(owner, of_objects) if of_objects else {}
        # The image that any objects lie on, which is the one that geometry takes first.
        pixels = [name for role in (Role.IMAGE, Role.MASK) for name, each in named.items() if each.role == role]
        self._ground = pixels[0] if of_objects else None

        def add_to_graph(sampling: Mapping[str, Any]) -> Sample:
            builder = current(owner)
            builder.add_source(owner, self._values, VALUES)
            entries = {
                name: dataclasses.replace(self._entry(name, each, sampling), scale=factors.get(name, 1))
                for name, each in named.items()
            }
            sample = apply(Sample(entries, is_lone=True))
            if builder.last(Mix) or builder.last(Mosaic):
                raise ValueError(f"{owner}: it mixes the samples of a batch, so give it to a Loader as its transform")
            return sample

        self._reading = Reading(add_to_graph)

    def _entry(self, name: str, given: Given, sampling: Mapping[str, Any]) -> SampleField:
        builder, values, is_mask = current(name), self._values, given.role == Role.MASK
        if isinstance(given.value, FileInput):
            options = given.options or (fields.Mask if is_mask else fields.Image)(name)
            return options.decoded(builder.add(LoneFile, key=name, **sampling))
        if given.of_objects:
            return objects.entry_of(self._keys[name], given.format)
        if _is_affine(name, given):
            return SampleField(
                given.role, builder.add(LoneArray, key=name, layout=Layout.NONE, is_mask=False, **sampling)
            )
        if given.layout == Layout.NONE:
            return SampleField(given.role, read=lambda batch: [values[name]])
        kind = LoneAnnotatedArray if name == self._ground else LoneArray
        return SampleField(given.role, builder.add(kind, key=name, layout=given.layout, is_mask=is_mask, **sampling))

    def _objects(self, named: Mapping[str, Given], ground: Given) -> Objects:
        forms = objects.forms_of({name: each.of_objects for name, each in named.items() if each.of_objects})
        values, (height, width) = {key: named[name].value for name, key in self._keys.items()}, ground.sides()
        clamps = getattr(values.get(BOXES), "clamping_mode", True) is not None  # as torchvision's boxes say
        try:
            return objects_of(values, forms._replace(clamps=clamps), (height, width))
        except ValueError as error:
            raise ValueError(f"{self._owner}: the sample cannot be used: {error}") from None

    def __call__(self, named: Mapping[str, Given], seed: int) -> dict[str, Any]:
        self._values.update((name, each.value) for name, each in named.items())
        try:
            if self._ground:
                self._values[GIVEN_OBJECTS] = self._objects(named, named[self._ground])
            return self._reading.sample(0, seed)
        except SampleError as error:
            if any(isinstance(each.value, FileInput) for each in named.values()):
                raise
            raise ValueError(error.problem) from None  # there is no file to mend or skip
        finally:
            self._values.clear()


def _is_photo(given: Given) -> bool:
    """Whether a file needs only the usual decoder, so that a kept graph can take it."""
    if given.options or given.role != Role.IMAGE:
        return False
    kind = opening.format_of_content(given.value.data) or opening.PICTURE
    return file_probes.is_photo(Origin(given.value.path, data=given.value.data), kind)


def _decoded(owner: str, name: str, given: Given, seed: int) -> Given:
    """Returns the field with its file decoded to an array. A graph of its own does that, which chooses the decoder."""
    array = _Program(owner, lambda sample: sample, {name: given}, {})({name: given}, seed)[name]
    if isinstance(given.options, Video):
        return given._replace(value=array, layout=Layout.NFCHW)
    return given._replace(value=array, layout=Layout.NCHW if array.ndim > 2 else image_layout(array.shape, True))


def _form(given: Given) -> tuple[Any, ...]:
    """Returns all that a graph depends on in a field, for the key of ``_kept``."""
    if given.layout == Layout.NONE:
        return given.role, type(given.of_objects).__name__, given.format, given.value is given.original
    channels = given.value.shape[_CHANNEL_AXES.get(given.layout, 0)] if given.value.ndim > 2 else 0
    return given.role, given.layout, given.value.dtype, channels


def run_sample(owner: str, apply: Apply, recipe: Hashable, named: Mapping[str, Given], seed: int) -> dict[str, Any]:
    """Runs ``apply`` on the fields ``named``, with a graph that is kept for later samples of the same form."""
    sides = {name: each.sides() for name, each in named.items() if each.layout != Layout.NONE}
    factors = scales.scales_of(sides) if len(sides) > 1 else {}
    key = recipe, *((name, _form(each), factors.get(name, 1)) for name, each in named.items())
    program = _kept.pop(key, None) or _Program(owner, apply, named, factors)
    results = program(named, seed)
    _kept[key] = program
    for old in list(_kept)[:-_MOST_KEPT] if len(_kept) > _MOST_KEPT else ():
        _kept.pop(old, None)
    return results


def stacked(items: list[Any]) -> Any:
    """Stacks arrays along a new first axis. If each item is a list of views, it returns a list of stacks."""
    if isinstance(items[0], SparseTensor):
        return SparseTensor.stack(items)
    return list(map(stacked, map(list, zip(*items, strict=True)))) if isinstance(items[0], list) else np.stack(items)


def _run_stacks(owner: str, apply: Apply, recipe: Hashable, named: Mapping[str, Given], seed: int) -> dict[str, Any]:
    """Runs the transform on each image of arrays that have further leading axes.

    As in torchvision, all get the same draws.
    """
    stacks = {
        name: each
        for name, each in named.items()
        if each.layout != Layout.NONE and each.value.ndim > 3 + (each.layout in (*_VOLUMES, *FRAME_LAYOUTS))
    }
    if not stacks:
        return run_sample(owner, apply, recipe, named, seed)
    if len(counts := {len(each.value) for each in stacks.values()}) > 1 or 0 in counts:
        raise ValueError(f"{owner}: stacks of images must be equally long and not empty, got {sorted(counts)}")
    results = []
    for place in range(counts.pop()):
        items = {name: each._replace(value=each.value[place]) for name, each in stacks.items()}
        results.append(_run_stacks(owner, apply, recipe, {**named, **items}, seed))
    return results[0] | {name: stacked([each[name] for each in results]) for name in stacks}


def seed_of(owner: str, given: int | None) -> int:
    """Returns the given seed, or draws one.

    It comes from torch if that is loaded, so that ``torch.manual_seed`` has its effect.
    """
    if given is not None:
        return SEED(owner, "seed", given)
    if torch := sys.modules.get("torch"):
        return int(torch.randint(2**63 - 1, (), device="cpu"))
    return random.getrandbits(63)


def _as_pillow(array: np.ndarray, mode: str | None) -> Image.Image:
    pixels = array[0] if len(array) == 1 else np.moveaxis(array, 0, -1)
    image = Image.fromarray(np.ascontiguousarray(pixels))
    return image if mode in (None, image.mode) else Image.frombytes(str(mode), image.size, image.tobytes())


def _delivered(given: Given, result: Any, pillow_modes: list[str | None]) -> Any:
    if isinstance(result, list):
        return [_delivered(given, view, pillow_modes) for view in result]
    if isinstance(result, SparseTensor):
        return result
    if pillow_modes and given.role == Role.IMAGE:
        return _as_pillow(result, pillow_modes[0])
    axis = _CHANNEL_AXES.get(given.layout, -1)
    has_channel = axis < -1 and not isinstance(given.value, FileInput) and result.ndim < given.value.ndim
    return inputs.like(given.original, np.expand_dims(result, axis) if has_channel else result)


def _as_given(given: Given, result: Any) -> Any:
    """Returns the result for a field that is no image or mask.

    Objects come back in the kind of array that they came in.
    """
    if not (given.of_objects and isinstance(result, np.ndarray)):
        return result
    is_bool = str(getattr(given.original, "dtype", "")).endswith("bool")
    return inputs.like(given.original, result.astype(bool) if is_bool else result)


def call(
    owner: str,
    apply: Apply,
    recipe: Hashable,
    given: Any,
    seed: int | None,
    pillow_modes: list[str | None],
    takes_volumes: bool = False,
    takes_clips: bool = False,
) -> Any:
    """Transforms the sample ``given``, and returns the result in the same form.

    Args:
        owner: The name of the transform, for errors.
        apply: Adds the transform's operators to the current graph.
        recipe: A key that is equal for transforms that build the same graph.
        seed: Fixes the draws, unless it is None.
        pillow_modes: ``[mode]`` to get Pillow images of that mode, or an empty list to get arrays.
        takes_volumes: Whether arrays of four axes are volumes. An ``affine`` that the transform removes comes back as
            None.
        takes_clips: Whether arrays of four axes are clips.
    """
    seed = seed_of(owner, seed)
    named = inputs.fields_of(owner, given)
    if takes_volumes:
        named |= _affine_in_files(named)  # which comes last, and so is not given back
    pixels = [name for name, each in named.items() if each.role in (Role.IMAGE, Role.MASK)]
    is_alone = len(pixels) == 1 and not any(each.of_objects for each in named.values())
    is_one_video = is_alone and isinstance(named[pixels[0]].options, Video)
    for name in () if is_one_video else pixels:
        if isinstance(named[name].value, FileInput) and not (is_alone and _is_photo(named[name])):
            named[name] = _decoded(owner, name, named[name], seed)
    if takes_clips:
        named = {name: _as_clip(each) for name, each in named.items()}
    elif takes_volumes:
        named = {name: _as_volume(name, each) for name, each in named.items()}
    inputs.refuse_stray_pictures(owner, named)
    if is_one_video:  # a graph of its own decodes only the frames that are used
        results = _Program(owner, apply, named, {})(named, seed)
    else:
        results = _run_stacks(owner, apply, recipe, named, seed)
    delivered = (
        _delivered(each, results[name], pillow_modes) if name in pixels else _as_given(each, results.get(name))
        for name, each in named.items()
    )
    return inputs.rebuilt(given, delivered)
