"""What every data set is, and the parts of one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from arraykit.data import scales, splitting
from arraykit.data.reading import Reading
from arraykit.data.sample import Role, Sample
from arraykit.locks import cached_property
from arraykit.ops.core import checks
from arraykit.ops.core.randomness import SEED
from arraykit.pipeline.graph.builder import current
from arraykit.sources import subsets
from arraykit.sources.contracts import OPENED

_FRACTION = checks.real(rounded=False).where("a number between 0 and 1, such as 0.1", lambda value: 0 < value < 1)


class Dataset:
    """Samples with named fields. The functions of ``arraykit.data`` make one, and ``Loader`` reads it.

    ``data[i]`` is one decoded sample, as a dict of NumPy arrays, numbers and texts. A data set lists its samples once,
    at its first use, and pickles without that list.

    A new kind is a subclass that holds its arguments and implements ``add_fields``. All else follows from that.

    Example::

        data = ak.data.folder("photos")
        train, val = data.split(0.1, stratify="label")
        print(len(train), data.fields, data.classes, data[0]["image"].shape)
    """

    def add_fields(self, sampling: Mapping[str, Any]) -> Sample:
        """Adds readers and decoders to the current pipeline. The readers get the shard keywords ``sampling``."""
        raise NotImplementedError

    def add_to_graph(self, sampling: Mapping[str, Any]) -> Sample:
        """As ``add_fields``, but the pipeline shares what the data set has opened, and so lists nothing again."""
        current("Dataset").add_source("Dataset", self._opened, OPENED)
        return dataclasses.replace(
            self.add_fields(sampling), find_scales=lambda: self._scales, is_repeatable=lambda: self._is_repeatable
        )

    @cached_property
    def _is_repeatable(self) -> bool:
        return True

    @cached_property
    def _scales(self) -> dict[str, int]:
        names = [name for name, entry in self._reading.fields.items() if entry.role in (Role.IMAGE, Role.MASK)]
        return scales.probed_scales(self._reading.sides, len(self)) if len(names) > 1 else {}

    @cached_property
    def _opened(self) -> dict[Any, Any]:
        return {}

    @cached_property
    def _reading(self) -> Reading:
        return Reading(self.add_to_graph)

    @cached_property
    def _stamp(self) -> str:
        return subsets.stamp_of(self._reading.listing)

    def __getstate__(self) -> dict[str, Any]:
        """Without its cached properties, which are all made again from its arguments."""
        kind = type(self)
        return {
            name: value for name, value in vars(self).items() if not isinstance(getattr(kind, name, 0), cached_property)
        }

    def __len__(self) -> int:
        return len(self._reading.listing.names)

    @property
    def fields(self) -> list[str]:
        """The keys of a sample, besides ``name``."""
        return list(self._reading.fields)

    @property
    def classes(self) -> list[str]:
        """The name of each label. It is empty if labels are only numbers, or if there are none."""
        return list(self._reading.listing.classes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        """One sample, with images channels first. Raises ``SampleError`` if it cannot be read."""
        if isinstance(index, bool) or not hasattr(index, "__index__") or np.ndim(index):
            raise TypeError(f"Dataset: an index must be an integer, got {index!r:.100}; for several, call subset")
        return self._sample(int(splitting.checked_indices("Dataset", [int(index)], len(self))[0]))

    def _sample(self, index: int) -> dict[str, Any]:
        return self._reading.sample(index)

    def values(self, field: str) -> Any:
        """One field of all samples, as an array or a list. It must be labels, numbers or texts: nothing is decoded.

        Example, with weights that draw each class equally often::

            labels = data.values("label")
            loader = ak.Loader(data, weights=1 / np.bincount(labels)[labels])
        """
        return self._values(field, np.arange(len(self)))

    def _values(self, field: str, indices: np.ndarray) -> Any:
        return self._reading.values(field, indices)

    def subset(self, indices: Any) -> "Dataset":
        """The samples at ``indices``, in that order. That is a list, an array, a slice, or a flag for each sample."""
        return Subset(self, splitting.checked_indices("subset", indices, len(self)))

    def split(
        self, fraction: float, *, stratify: str | Sequence[Any] | np.ndarray | None = None, seed: int = 0
    ) -> tuple["Dataset", "Dataset"]:
        """Two parts that share no sample: the rest, and then ``fraction`` of the samples, picked at random.

        ``stratify`` names a field, or has a value for each sample. Each of its values is then divided in that ratio,
        to within one sample. Both parts keep their order, and depend only on ``seed`` and the data.
        """
        fraction, seed = _FRACTION("split", "fraction", fraction), SEED("split", "seed", seed)
        strata = self.values(stratify) if isinstance(stratify, str) else stratify
        picked = splitting.picked(len(self), fraction, strata, seed)
        return self.subset(~picked), self.subset(picked)

    def __repr__(self) -> str:
        classes = f", {len(self.classes):,} classes" if self.classes else ""
        return f"<Dataset of {len(self):,} samples{classes}: {', '.join(self.fields)}>"


class Subset(Dataset):
    """Some samples of another data set. ``indices`` are their places in ``whole``."""

    def __init__(self, whole: Dataset, indices: np.ndarray) -> None:
        self.whole: Dataset = whole.whole if isinstance(whole, Subset) else whole
        self.indices: np.ndarray = whole.indices[indices] if isinstance(whole, Subset) else indices
        self.indices.setflags(write=False)
        self._taken_from: str = whole._taken_from if isinstance(whole, Subset) else whole._stamp

    @cached_property
    def _text(self) -> str:
        return subsets.encode(self.indices, self._taken_from)

    def add_to_graph(self, sampling: Mapping[str, Any]) -> Sample:
        return self.whole.add_to_graph({**sampling, "subset": self._text})

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def fields(self) -> list[str]:
        return self.whole.fields

    @property
    def classes(self) -> list[str]:
        return self.whole.classes

    def _sample(self, index: int) -> dict[str, Any]:
        subsets.require_same(self._taken_from, self.whole._stamp)
        return self.whole[self.indices[index]]

    def _values(self, field: str, indices: np.ndarray) -> Any:
        subsets.require_same(self._taken_from, self.whole._stamp)
        return self.whole._values(field, self.indices[indices])
