"""A linear map of whole images, such as ZCA whitening."""

import base64
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.device import Array, address_of, device_of, on_host
from arraykit.fields import Field
from arraykit.kernels import cuda
from arraykit.kernels.cpu.threads import for_ranges
from arraykit.kernels.cpu.whitening import multiply
from arraykit.kernels.elements import FLOAT32
from arraykit.locks import cached_property
from arraykit.memory import outputs
from arraykit.memory.foreign import as_array
from arraykit.ops.any_image import ManyBands
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.operands import compact, module_of
from arraykit.ops.passes.base import ArrayOperator, Pass
from arraykit.ops.passes.image import FusedOperator
from arraykit.ops.passes.images import Axes, image_field
from arraykit.types import Layout

MAX_VALUES = 12_288
"""The most values that an image may have: 3 by 64 by 64. A larger matrix would not fit in a pipeline file."""


class Floats(str):
    """An argument of very many numbers: little-endian float32, in base64. It is shown as its digest."""

    @cached_property
    def array(self) -> np.ndarray:
        return np.frombuffer(base64.b64decode(self, validate=True), "<f4")

    @cached_property
    def _copies(self) -> dict[str, Array]:
        return {}

    def beside(self, x: Array) -> Array:
        """The numbers on the device of ``x``, which must be current. They are copied there once."""
        if isinstance(x, np.ndarray):
            return self.array
        if (device := device_of(x)) not in self._copies:
            self._copies.setdefault(device, module_of(x).array(self.array, blocking=True))
        return self._copies[device]

    def __str__(self) -> str:
        return f"[{len(self.array)} values, sha256 {hashlib.sha256(self.array.data).hexdigest()[:16]}]"

    __repr__ = __str__


def as_floats(values: Any) -> np.ndarray:
    """A list, or an array of any library, as float32 on the host."""
    array = np.asarray(values if isinstance(values, list | tuple) else on_host(as_array(values)), np.float32)
    if not np.isfinite(array).all():
        raise ValueError
    return array


def _packed(values: Any) -> Floats:
    if isinstance(values, Floats):
        return values
    if isinstance(values, str):
        as_floats((packed := Floats(values)).array)
        return packed
    data = as_floats(values).tobytes()
    packed = Floats(base64.b64encode(data).decode())
    vars(packed)["array"] = np.frombuffer(data, "<f4")  # which saves decoding it again
    return packed


FLOATS = checks.Check("an array of finite numbers", _packed)


@declare("linear_transformation")
class LinearTransformation(ArrayOperator):
    """Computes ``(x - mean) @ matrix`` of each image, flattened with its channels first, as torchvision does.

    It gives float32.
    """

    matrix: Floats = argument(FLOATS)
    mean: Floats = argument(FLOATS)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        given = (name for name in ("matrix", "mean") if arguments.get(name) is not None)
        return super().respelled(arguments) | {name: FLOATS(cls.name, name, arguments[name]) for name in given}

    def validate(self) -> None:
        count, entries = len(self.mean.array), len(self.matrix.array)
        if not 0 < count <= MAX_VALUES or entries != count**2:
            raise ValueError(
                f"{self.name}: mean must have 1 to {MAX_VALUES:,} values, and matrix as many rows and columns, got "
                f"{count:,} and {entries:,} values"
            )

    def works_on_frames(self) -> bool:
        return True

    def result(self, *sources: Field) -> Field:
        image = _AsImage().result(*sources)
        return image._replace(dtype=FLOAT32, white=None)

    def shapes(self, sources: Sequence[Field], shapes: Sequence[np.ndarray]) -> np.ndarray:
        if len(wrong := shapes[0][shapes[0].prod(axis=1) != len(self.mean.array)]):
            raise ValueError(
                f"{self.name}: an image must have {len(self.mean.array):,} values, as mean has, got "
                f"{math.prod(wrong[0].tolist()):,} in shape {tuple(wrong[0].tolist())}; resize it first"
            )
        return shapes[0]

    def prepare(self, source: Field, target: Field) -> list[Pass]:
        if source.dtype == FLOAT32 and Axes.of(source).channels == 0:
            return []
        return _AsImage().passes([source], image_field(source, FLOAT32, Layout.NCHW))

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        if Axes.of(target).channels == 0:
            return super().passes(sources, target)
        return [*super().passes(sources, sources[0]), *_AsImage().passes(sources, target)]

    def run(self, out: Array, *samples: Array) -> None:
        x = samples[0] if samples[0].flags.c_contiguous else compact(samples[0], None)
        target = out if out.flags.c_contiguous else outputs.empty(out.shape, out.dtype, device_of(out))
        count, arrays = len(self.mean.array), (self.matrix.beside(x), self.mean.beside(x), x, target)
        arguments = count, *map(address_of, arrays)
        if isinstance(x, np.ndarray):
            kernel = multiply()
            for_ranges(lambda *part: kernel(*part, *arguments), len(x), count * x.nbytes)
        else:
            kernels = cuda.whitening
            kernels.multiply()(kernels.grid(len(x), count), kernels.BLOCK, len(x), *arguments)
        if target is not out:
            out[...] = target


class _AsImage(ManyBands, FusedOperator):
    """Checks that samples are images. Its passes only change their layout and dtype."""

    name = LinearTransformation.name
