"""The class that users hold."""

from collections.abc import Iterator
from typing import Any

from arraykit.data.dataset import Dataset
from arraykit.data.outputs import Outputs
from arraykit.device import resolve
from arraykit.pipeline import Pipeline
from arraykit.pipeline.graph.builder import current
from arraykit.transforms.base import Transform


class Loader:
    """Batches of a data set, as dicts."""

    def __init__(
        self, data: Dataset, transform: Transform | None = None, batch_size: int = 1, *, shuffle: bool = False,
        seed: int = 0, device: str = "auto", num_threads: int | None = None, on_error: str = "raise",
    ) -> None:  # fmt: skip
        device = resolve(device)
        self.pipeline = Pipeline(
            batch_size, num_threads or 0, int(device[5:] or 0), seed, rocal_cpu=device == "cpu", on_error=on_error
        )
        with self.pipeline:
            sample = data.add_to_graph({"global_shuffle": shuffle, "shard_id": 0, "num_shards": 1})
            self._outputs = Outputs(transform.add_to_graph(sample) if transform else sample, current("Loader"))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.pipeline.reset()
        return map(self._outputs, self.pipeline)

    def __len__(self) -> int:
        return len(self.pipeline)

    def explain(self) -> str:
        return self.pipeline.explain()
