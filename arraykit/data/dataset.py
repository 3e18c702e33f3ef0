"""What every data set is."""

from collections.abc import Mapping
from typing import Any

from arraykit.data.sample import Sample


class Dataset:
    """Samples with named fields. The functions of ``arraykit.data`` make one, and ``Loader`` reads it."""

    def __len__(self) -> int:
        raise NotImplementedError

    def add_to_graph(self, sampling: Mapping[str, Any]) -> Sample:
        """Adds readers and decoders to the current pipeline. The readers get the shard keywords ``sampling``."""
        raise NotImplementedError
