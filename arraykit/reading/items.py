"""What a user's source gives, in the one form that the readers take."""

import math
import numbers
import os
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from arraykit.device import on_host
from arraykit.ops.core.operands import operand
from arraykit.types import ColorFormat, ExternalSourceMode

FNAME, COMPRESSED, UNCOMPRESSED = ExternalSourceMode

_SAMPLE_KEYS = "image", "data"
_TARGET_KEYS = "label", "target", "labels", "targets"
_EXPECTED = {
    FNAME: "a path",
    COMPRESSED: "an image file's bytes, or a flat array of them",
    UNCOMPRESSED: "an array of numbers, or a Pillow image",
}


class Item(NamedTuple):
    data: Any
    """The sample. After ``owned``, it is a path, bytes or an array."""
    label: Any
    """An integer, a float, a vector, or any other target as it was given. It is -1 only if there was none."""
    components: Mapping[str, Any]

    def has_target(self) -> bool:
        return bool(self.components) or not (isinstance(self.label, int) and self.label == -1)


def is_indexable(source: Any) -> bool:
    """Whether ``source`` has a length and an index. torch's iterable data sets inherit one that only raises."""
    iterable = getattr(sys.modules.get("torch.utils.data"), "IterableDataset", ())
    has_index = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    return has_index and not hasattr(source, "__next__") and not isinstance(source, iterable)


def _target(value: Any) -> Any:
    """Returns an integer as an ``int``, other numbers and vectors as NumPy copies, and anything else as it is."""
    if isinstance(value, numbers.Integral | None):
        return -1 if value is None else int(value)
    if isinstance(value, list | tuple) and value and all(isinstance(each, numbers.Real) for each in value):
        return np.array(value)
    if len(getattr(value, "shape", (0, 0))) > 1:
        return value
    array = np.array(value if isinstance(value, np.ndarray | np.generic) else on_host(operand(value)))
    return int(array.item()) if array.size == 1 and array.dtype.kind in "biu" else array if array.ndim else array[()]


def unpacked(given: Any) -> Item:
    """Makes an ``Item`` of a sample, a tuple of a sample and its target, or a dict.

    Everything but the sample and an integer label becomes a component.
    """
    if isinstance(given, Mapping):
        if not (key := next((key for key in _SAMPLE_KEYS if key in given), None)):
            raise TypeError(
                f"external_source: a dict must have its sample as 'image' or 'data', got keys {list(given)}"
            )
        rest = {str(name): value for name, value in given.items()}
        label_key = next((name for name in _TARGET_KEYS if name in rest), "label")
    else:
        values = given if isinstance(given, tuple | list) and given else [given]
        rest = {str(place): value for place, value in enumerate(values)}
        key = "0"
        label_key = "1"
    label = _target(rest.get(label_key))
    if type(label) is int and label_key in ("label", "1") and rest.get(label_key) is not None:
        del rest[label_key]
    return Item(rest.pop(key), label, rest)


def mode_of(data: Any) -> ExternalSourceMode:
    if isinstance(data, str | os.PathLike):
        return FNAME
    if isinstance(data, bytes | bytearray | memoryview):
        return COMPRESSED
    is_buffer = getattr(data, "ndim", None) == 1 and str(data.dtype).endswith("uint8")
    return COMPRESSED if is_buffer else UNCOMPRESSED


def _array(data: Any, color: ColorFormat) -> np.ndarray:
    """Returns a sample as an array. A Pillow image gives what a decoder would, unless it has more than 8 bits."""
    if not isinstance(data, Image.Image):
        return np.array(on_host(operand(data)))
    image = data if data.mode[0] in "IF" else data.convert("L" if color == ColorFormat.GRAY else "RGB")
    pixels = np.atleast_3d(np.asarray(image))[..., :: -1 if color == ColorFormat.BGR else 1]
    return pixels.transpose(2, 0, 1) if color == ColorFormat.RGB_PLANAR else pixels


def owned(data: Any, mode: ExternalSourceMode, color: ColorFormat) -> Any:
    """Returns a copy of a sample in the form of ``mode``, since a source may reuse its buffer."""
    if mode == FNAME and isinstance(data, str | bytes | os.PathLike) and b"\0" not in os.fsencode(data):
        return os.fsdecode(data)
    if mode == COMPRESSED == mode_of(data):
        return bytes(data) if isinstance(data, bytes | bytearray | memoryview) else on_host(operand(data)).tobytes()
    if mode == UNCOMPRESSED and (array := _array(data, color)).dtype.kind in "biufcV":
        return array
    raise TypeError(
        f"external_source: with mode=types.{mode.name} a sample must be {_EXPECTED[mode]}, got {data!r:.100}; "
        "give the mode that fits"
    )


def _window(buffer: np.ndarray, planar: bool, height: int, width: int, *buffer_sides: int) -> np.ndarray:
    sides = buffer_sides or (height, width)
    if buffer.ndim == 1 and min(sides) > 0 and not buffer.size % math.prod(sides):
        buffer = buffer.reshape((-1, *sides) if planar else (*sides, -1))
    room = buffer.shape[-2:] if planar else buffer.shape[:2]
    if len(room) < 2 or not (0 < height <= room[0] and 0 < width <= room[1]):
        raise ValueError(f"external_source: a height of {height} and a width of {width} do not fit {buffer.shape}")
    return buffer[..., :height, :width] if planar else buffer[:height, :width]


def of_batch(batch: Any, mode: ExternalSourceMode, color: ColorFormat) -> Iterator[Item]:
    """Yields the items of a batch in rocAL's form.

    That is a tuple of samples and labels. Encoded samples may be followed by their lengths, and decoded ones by their
    heights, their widths, and the height and width of their buffers.
    """
    columns = list(batch) if isinstance(batch, tuple | list) else [batch]
    samples, labels, *sizes = columns + [None] * (2 - len(columns))
    count = len(samples) if hasattr(samples, "__len__") and not isinstance(samples, str | bytes) else 0
    if labels is None:
        labels = [-1] * count
    elif not isinstance(labels, list | tuple):
        array = on_host(operand(labels))
        labels = list(array if array.shape[:1] == (count,) else array.ravel())
    if not count or len(labels) != count or any(np.size(each) != count for each in sizes[:2]):
        raise TypeError(
            "external_source: an iterator must give a batch at a time, as a tuple of its samples and a label "
            f"for each, got {batch!r:.200}"
        )
    for place, label in enumerate(labels):
        data = owned(samples[place], mode, color)
        if mode == COMPRESSED and sizes:
            data = data[: int(sizes[0][place])]
        elif mode == UNCOMPRESSED and len(sizes) >= 2:
            data = _window(
                data, color == ColorFormat.RGB_PLANAR, int(sizes[0][place]), int(sizes[1][place]), *sizes[2:4]
            )
        yield Item(data, _target(label), {})
