"""Running a transform of audio at once, on one sample. Files are decoded first, so the graph always takes arrays."""

import dataclasses
import os
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from arraykit.data.audio import HERTZ, Audio, waveform_field
from arraykit.data.sample import SAMPLE_RATE, Role, Sample
from arraykit.device import on_host
from arraykit.formats.audio.decoder import AudioDecoder, decode
from arraykit.formats.audio.files import open_sound
from arraykit.ops.core.operands import operand
from arraykit.reading.tabular.contents import unwrapped
from arraykit.transforms import calling, inputs
from arraykit.transforms.inputs import Given
from arraykit.types import Layout

_WORDS = frozenset(["audio", "sound", "speech", "wav", "waveform", "spectrogram"])
_RATE_KEYS = SAMPLE_RATE, "sampling_rate"
_FILES = str, os.PathLike, bytes, bytearray, memoryview


def _with_structs_wrapped(given: Any) -> Any:
    """Wraps each of Hugging Face's audio dicts in ``Audio``, so that it counts as one field."""
    if not isinstance(given, Mapping):
        return given
    if given.keys() <= {"bytes", "path", "array", "sampling_rate"} and unwrapped(given) is not given:
        return Audio(unwrapped(given))
    return {key: _with_structs_wrapped(value) for key, value in given.items()}


def _places(owner: str, leaves: list[tuple[str | None, Any]]) -> list[int]:
    """Returns the indices of the leaves whose class or key marks them as audio, or else of the first that could be."""
    if any(inputs.stated_role(*leaf) == Role.IMAGE for leaf in leaves):
        raise TypeError(f"{owner}: it transforms audio, and a call cannot take an image too; call it on each apart")
    could = [
        place
        for place, (key, value) in enumerate(leaves)
        if getattr(value, "ndim", 0) > 0 or (isinstance(value, _FILES) and key in (None, *_WORDS))
    ]
    stated = [place for place, (_, value) in enumerate(leaves) if isinstance(value, Audio)]
    stated += [place for place in could if not _WORDS.isdisjoint((leaves[place][0] or "").lower().split("_"))]
    if not (stated or could):
        raise TypeError(f'{owner}: give a sound file, an array, or a dict with one as its "audio"')
    return sorted(stated) or could[:1]


def _array_and_rate(field: Audio, stated_rate: int | None) -> tuple[np.ndarray, int | None]:
    """Returns the waveform and the sample rate that a data set would give for the one cell in ``field``."""
    if isinstance(value := unwrapped(field.column), _FILES):
        if isinstance(value, str | os.PathLike):
            sound = open_sound(os.fsdecode(value))
        else:
            sound = open_sound("the audio", bytes(value))
        return decode(AudioDecoder(**field.decoding()), sound), field.sample_rate or sound.rate
    array = on_host(operand(value))
    if field.mono and array.ndim > 1:
        raise ValueError(f"{field!r}: in a call, mono is for files; start the recipe with ToMono")
    return array, field.sample_rate or stated_rate


def _run(
    owner: str, apply: calling.Apply, recipe: Hashable, axes: int, arrays: Mapping[str, np.ndarray],
    rates: Mapping[str, int | None], seed: int,
) -> dict[str, Any]:  # fmt: skip
    """Runs ``apply`` on the arrays. One with further axes is a stack of samples, which all get the same draws."""
    if stacks := [name for name, array in arrays.items() if array.ndim > axes + 1]:
        if len(counts := {len(arrays[name]) for name in stacks}) > 1 or 0 in counts:
            raise ValueError(f"{owner}: stacks of audio must be equally long and not empty, got {sorted(counts)}")
        items = ({**arrays, **{name: arrays[name][at] for name in stacks}} for at in range(counts.pop()))
        results = [_run(owner, apply, recipe, axes, item, rates, seed) for item in items]
        return results[0] | {name: calling.stacked([each[name] for each in results]) for name in stacks}

    def on_audio(sample: Sample) -> Sample:
        entries = {
            name: waveform_field(entry.node, rates[name]) if axes == 1 and entry.node else entry
            for name, entry in sample.entries.items()
        }
        return apply(dataclasses.replace(sample, entries=entries).with_sample_rates())

    named = {name: Given(Role.ARRAY, x, x, Layout.NCHW if x.ndim == 3 else Layout.NFT) for name, x in arrays.items()}
    form = tuple((array.shape[:-1], rates[name]) for name, array in arrays.items())
    return calling.run_sample(owner, on_audio, (recipe, form), named, seed)


def call(owner: str, apply: calling.Apply, recipe: Hashable, given: Any, seed: int | None, axes: int) -> Any:
    """Runs ``apply`` on the sample ``given``, and returns the result in the same form.

    ``axes`` is the transform's ``audio_axes``. A dict's ``sample_rate`` states the rate of its arrays, and is updated
    in the result.
    """
    seed, given = calling.seed_of(owner, seed), _with_structs_wrapped(given)
    leaves = list(inputs.leaves_of(given))
    stated = next((HERTZ(owner, key, value) for key, value in leaves if key in _RATE_KEYS), None)
    fields = {place: leaves[place][1] for place in _places(owner, leaves)}
    fields = {place: value if isinstance(value, Audio) else Audio(value) for place, value in fields.items()}
    names = {place: leaves[place][0] or f"audio {place}" for place in fields}
    arrays, rates = dict[str, np.ndarray](), dict[str, int | None]()
    for place, field in fields.items():
        if axes > 1 and isinstance(field.column, _FILES):
            raise ValueError(f"{owner}: it starts with a transform of spectrograms, but got a file; make one first")
        arrays[names[place]], rates[names[place]] = _array_and_rate(field, stated)
    results = _run(owner, apply, recipe, axes, arrays, rates, seed)

    def delivered(field: Audio, result: Any) -> Any:
        is_views = isinstance(result, list)
        return [delivered(field, view) for view in result] if is_views else inputs.like(field.column, result)

    values = [results.get(SAMPLE_RATE, value) if key in _RATE_KEYS else value for key, value in leaves]
    for place, field in fields.items():
        values[place] = delivered(field, results[names[place]])
    return inputs.rebuilt(given, iter(values))
