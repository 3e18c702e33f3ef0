"""The node of ``fn.sparsify``."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from arraykit.device import Array
from arraykit.fields import Field
from arraykit.memory import TensorPool
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.core.operands import compact
from arraykit.ops.passes.base import Operator, Pass
from arraykit.ops.sparse.background import THRESHOLD, Background, background_of, fill_scalar
from arraykit.ops.sparse.packing import pack
from arraykit.ops.sparse.tensor import SparseTensor, wrap


def _number(value: Any) -> int | float:
    if isinstance(value, str):
        return int(value) if value.lstrip("-").isdigit() else float(value)
    return int(value) if isinstance(value, numbers.Integral | np.bool_) else float(value)


# Both are kept as text, since a pipeline file would round a number to float32.
_FILL = checks.Check("a real number, or NaN", lambda value: repr(_number(value)))
_THRESHOLD = checks.optional(checks.Check(THRESHOLD.expected, lambda value: repr(THRESHOLD.convert(_number(value)))))


@declare("sparsify")
class Sparsify(Operator):
    """An output that is delivered as one ``SparseTensor`` for the batch.

    It has no pass, as the size of its result is not known when a batch is planned. The plan makes the dense batch, and
    ``pipeline.packing`` then calls ``packed``.
    """

    is_eager = False
    is_last = True

    fill_value: Any = argument(_FILL, "0")
    threshold: Any = argument(_THRESHOLD, None)

    def validate(self) -> None:
        if self.when is not None:
            raise ValueError(f"{self.name}: it packs a whole batch, so it takes no when")
        if self.threshold is not None:
            self._background(np.dtype(np.float64))  # which refuses a fill that nothing is near

    def _background(self, dtype: np.dtype) -> Background:
        return background_of(self.name, dtype, _number(self.fill_value), self.threshold and _number(self.threshold))

    def result(self, *sources: Field) -> Field:
        self._background(sources[0].dtype)
        return sources[0]

    def passes(self, sources: Sequence[Field], target: Field) -> list[Pass]:
        return []

    def packed(self, batch: Array, shapes: np.ndarray, pool: TensorPool | None) -> SparseTensor:
        """Packs a batch whose samples have these ``shapes``.

        The padding of each slot becomes the fill, and is not stored.
        """
        background = self._background(batch.dtype)
        if background.fill and len(short := np.argwhere(shapes < batch.shape[1:])):
            batch = compact(batch, None)  # it may be another output too
            for row, axis in short.tolist():
                rest = (row, *[slice(None)] * axis, slice(int(shapes[row, axis]), None))
                batch[rest] = fill_scalar(background.fill, batch.dtype)
        return wrap(pack(batch, background, pool))
