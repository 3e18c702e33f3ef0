"""``Dataset``, the base class of all data sets, and ``Subset``."""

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

    ``len(data)`` is the number of samples, and ``data[i]`` is one decoded sample, as a dict of NumPy arrays, numbers
    and texts. A data set lists its samples once, at its first use, and pickles without that list.

    To add a kind of data set, write a subclass that keeps its arguments and implements ``add_fields``. Indexing,
    splitting and loading all follow from that method.

    Example:
        data = ak.data.folder("photos")
        print(len(data), data.fields, data.classes, data[0]["image"].shape)
    """

    def add_fields(self, sampling: Mapping[str, Any]) -> Sample:
        """Adds the data set's readers and decoders to the current pipeline. A subclass implements this.

        It may be called many times: once for each loader, and once for indexing.

        Args:
            sampling: The shard keywords, which must be passed on to every reader.

        Returns:
            A ``Sample`` that has each field.
        """
        raise NotImplementedError

    def add_to_graph(self, sampling: Mapping[str, Any]) -> Sample:
        """Calls ``add_fields``, but lets the pipeline reuse the listings that the data set has made.

        ``Loader`` calls this method. Its argument and result are those of ``add_fields``.
        """
        current("Dataset").add_source("Dataset", self._opened, OPENED)
        sample = self.add_fields(sampling).with_sample_rates()
        return dataclasses.replace(sample, find_scales=lambda: self._scales, is_repeatable=lambda: self._is_repeatable)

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
        """Leaves out the cached properties, which are all made again from the arguments."""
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
        """Returns one sample, with images channels first. Raises ``SampleError`` if it cannot be read."""
        if isinstance(index, bool) or not hasattr(index, "__index__") or np.ndim(index):
            raise TypeError(f"Dataset: an index must be an integer, got {index!r:.100}; for several, call subset")
        return self._sample(int(splitting.checked_indices("Dataset", [int(index)], len(self))[0]))

    def _sample(self, index: int) -> dict[str, Any]:
        return self._reading.sample(index)

    def values(self, field: str) -> Any:
        """Returns one field of all samples, without decoding any.

        Args:
            field: The name of a field of labels, numbers or texts, or ``"name"``.

        Returns:
            An array with a row for each sample, or a list for texts and for values of unequal shapes.

        Example:
            labels = data.values("label")
            balanced = ak.Loader(data, weights=1 / np.bincount(labels)[labels])
        """
        return self._values(field, np.arange(len(self)))

    def _values(self, field: str, indices: np.ndarray) -> Any:
        return self._reading.values(field, indices)

    def subset(self, indices: Any) -> "Dataset":
        """Returns a data set of the samples at ``indices``, in that order.

        Args:
            indices: A list or array of integers, a slice, or a boolean for each sample.

        Example:
            first_class = data.subset(data.values("label") == 0)
        """
        return Subset(self, splitting.checked_indices("subset", indices, len(self)))

    def split(
        self, fraction: float, *, stratify: str | Sequence[Any] | np.ndarray | None = None, seed: int = 0
    ) -> tuple["Dataset", "Dataset"]:
        """Splits the data set at random into two parts that share no sample.

        Both parts keep the order of their samples, and depend only on ``seed`` and the data.

        Args:
            fraction: The fraction of the samples that go to the second part, between 0 and 1.
            stratify: The name of a field, or a value for each sample. The samples of each value are then divided in
                that ratio, to within one sample.
            seed: Decides which samples are picked.

        Returns:
            The rest, and then the part of that ``fraction``.

        Example:
            train, val = ak.data.folder("photos").split(0.25, stratify="label")
        """
        fraction, seed = _FRACTION("split", "fraction", fraction), SEED("split", "seed", seed)
        strata = self.values(stratify) if isinstance(stratify, str) else stratify
        picked = splitting.picked(len(self), fraction, strata, seed)
        return self.subset(~picked), self.subset(picked)

    def __repr__(self) -> str:
        classes = f", {len(self.classes):,} classes" if self.classes else ""
        return f"<Dataset of {len(self):,} samples{classes}: {', '.join(self.fields)}>"


class Subset(Dataset):
    """The samples of the data set ``whole`` that are at ``indices``."""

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
