"""The transform that delivers fields packed."""

import dataclasses
import math
from collections.abc import Sequence

from arraykit import fn
from arraykit.data.sample import Role, Sample, SampleField
from arraykit.ops.layouts import ChannelsFirst
from arraykit.ops.sparse import node
from arraykit.transforms.arguments import FIELD_NAMES
from arraykit.transforms.base import Transform, When


class Sparsify(Transform):
    """Delivers fields as ``SparseTensor``: one for the batch, or a list where samples differ in shape.

    No later transform may change those fields. With ``to="torch"`` they are sparse COO tensors. For torch with a fill
    other than 0, and for JAX, they are unpacked on the loader's device.

    Args:
        fill_value: The value of the elements that are not stored.
        threshold: Also drops the elements that are within this distance of ``fill_value``.
        fields: The names of the fields. By default they are the masks, or if there are none the images, or else the
            arrays.

    Example::

        T.Compose([T.RandomCrop(64), T.Sparsify(fields="mask")])
    """

    takes_views = True

    def __init__(
        self, fill_value: float = 0, threshold: float | None = None, *, fields: str | Sequence[str] | None = None,
        p: float = 1.0,
    ) -> None:  # fmt: skip
        super().__init__(p)
        node.Sparsify(fill_value=fill_value, threshold=threshold)  # which checks them
        self.fill_value = fill_value if fill_value == fill_value else math.nan  # one object, so that recipes compare
        self.threshold = threshold
        self.fields = FIELD_NAMES(self.name, "fields", fields)

    def add_operators(self, sample: Sample, when: When) -> Sample:
        if when is not None:
            raise ValueError(f"{self.name}: it packs whole batches, so p must be 1 and no random choice may hold it")
        arrays = sample.having(Role.MASK, Role.IMAGE, Role.ARRAY)
        names = self.fields or list(sample.having(Role.MASK) or sample.having(Role.IMAGE) or arrays)
        if not names or not {*names} <= arrays.keys():
            raise ValueError(f"{self.name}: fields must be among the images, masks and arrays {[*arrays]}, got {names}")
        packed = {name: self._packed(name, arrays[name]) for name in names}
        return dataclasses.replace(sample, entries={**sample.entries, **packed})

    def _packed(self, name: str, entry: SampleField) -> SampleField:
        if entry.views:
            return dataclasses.replace(entry, views=tuple(self._packed(name, view) for view in entry.views))
        if (x := entry.node) is None or entry.finish:
            raise ValueError(f"{self.name}: the field {name!r} is made on the host; pack it with ak.sparsify")
        if entry.role != Role.ARRAY:
            x = x.builder.add(ChannelsFirst, x, squeezes=entry.role == Role.MASK)
        return dataclasses.replace(entry, node=fn.sparsify(x, fill_value=self.fill_value, threshold=self.threshold))
