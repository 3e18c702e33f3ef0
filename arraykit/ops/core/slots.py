"""Arguments that are a list with an entry for each place in the batch, as several of rocAL's are.

The engine may make a batch in parts, or several batches as one, so an operator cannot count its rows to find their
places. It gets them as the varying argument ``slot`` instead.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from arraykit.ops.core import checks
from arraykit.ops.core.declaration import Declaration, PerSample, Varying, argument

SLOTS = Varying()
"""Stands for each sample's place in its batch. The graph's builder and ``ops.apply`` put the places in its stead."""


def entries(values: Any) -> list[Any]:
    """The items of a number, a list, nested lists or an array, in their order."""
    return list(np.array(values, object).ravel().tolist())


def listed(item: checks.Check, size: int, expected: str) -> checks.Check:
    """A check for ``size`` items, or that many for each sample. They may be nested."""
    items = checks.many(item, range(size, 1 << 30, size))
    return checks.Check(expected, lambda values: items.convert(entries(values)))


class Listed(Declaration):
    """An operator with arguments that are one entry for all samples, or an entry for each place in the batch."""

    entry_sizes: ClassVar[dict[str, int]] = {}
    """For each such argument, how many numbers make an entry."""

    slot: PerSample = argument(checks.integer(0), 0, per_sample=True, public=False, usual=0)

    @classmethod
    def respelled(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        own = super().respelled(arguments)
        is_listed = any(len(entries(own.get(name))) > size for name, size in cls.entry_sizes.items())
        return own | {"slot": SLOTS} if is_listed else own

    def chosen_rows(self, name: str, table: np.ndarray) -> np.ndarray:
        """Each sample's row of the argument ``name``. A ``table`` of one row stays so. ``slot`` has been drawn."""
        if len(table) == 1:
            return table
        slots = np.atleast_1d(self.slot).astype(np.intp)
        if slots.max() >= len(table):  # a ValueError would be taken for a fault of the sample's file
            raise IndexError(
                f"{self.name}: {name} has entries for {len(table)} samples, but a batch has more; give one entry for "
                "all samples, or one for each sample of a batch"
            )
        return table[slots]

    def rows_of(self, name: str) -> np.ndarray:
        """``chosen_rows`` of one of the arguments in ``entry_sizes``."""
        return self.chosen_rows(name, np.reshape(getattr(self, name), (-1, self.entry_sizes[name])))
