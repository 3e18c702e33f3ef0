"""How far a job has come in its data, and the ``state_dict`` that stores that. ``docs/formats.md`` describes it.

Ranks are dealt an epoch's samples in turn. So after any step, all ranks together have used a prefix of the epoch's
sequence. To resume with another number of ranks, the length of that prefix is enough.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from arraykit.ops.core import checks
from arraykit.sources.sampler import Position

FORMAT_VERSION = 1

EPOCH = checks.integer(0, 2**63 - 2)
_COUNT = checks.integer(0, 2**63 - 1)


class Batching(NamedTuple):
    """What decides how an epoch's sequence of samples is cut into steps."""

    world_size: int
    batch_size: int
    drop_last: bool


class Order(NamedTuple):
    """What decides an epoch's sequence of samples, besides the seed."""

    samples: int
    data_digest: str
    """A hash of the samples' names and labels."""
    shuffle: bool
    weights_digest: str
    """A hash of the weights, or empty if there are none."""


class Progress(NamedTuple):
    """The step that comes next. It is the same on every rank."""

    epoch: int
    batching: Batching
    """The number of ranks and the batch size that ``step`` counts by."""
    dealt: int = 0
    """The samples of the epoch that were used before the job had this ``batching``."""
    step: int = 0
    used: int = 0
    """The samples of the epoch that all ranks together have used."""
    finished: bool = False

    def is_within_epoch(self) -> bool:
        return self.used > 0 and not self.finished

    def moved_to(self, batching: Batching) -> "Progress":
        """The same place in the epoch, for a job that goes on with ``batching``."""
        return self if batching == self.batching else self._replace(batching=batching, dealt=self.used, step=0)

    def position(self) -> Position:
        return Position(self.epoch, self.dealt, self.step)


class LoaderState(NamedTuple):
    """All that a ``state_dict`` holds."""

    seed: int
    progress: Progress
    order: Order

    def as_dict(self) -> dict[str, Any]:
        """Returns a dict of only numbers, flags and texts, which JSON and ``torch.load(weights_only=True)`` take."""
        progress = self.progress._asdict()
        batching = progress.pop("batching")._asdict()
        return {"format_version": FORMAT_VERSION, "seed": self.seed, **progress, **batching, **self.order._asdict()}


def read_state(saved: Any) -> LoaderState:
    """The checked contents of a ``state_dict``."""
    if not isinstance(saved, Mapping) or not {"format_version", "data_digest"} <= saved.keys():
        got = f"a dict with the keys {list(saved)}" if isinstance(saved, Mapping) else repr(saved)
        raise ValueError(f"load_state_dict: it takes what Loader.state_dict() gave, got {got:.200}")

    def value(name: str, check: checks.Check = _COUNT) -> Any:
        return check("load_state_dict", f"the state's {name}", saved.get(name))

    if (version := value("format_version")) > FORMAT_VERSION:
        raise ValueError(
            f"load_state_dict: the state has format {version}, and this is {FORMAT_VERSION}; upgrade arraykit"
        )
    batching = Batching(value("world_size"), value("batch_size"), value("drop_last", checks.FLAG))
    counts = value("dealt"), value("step"), value("used")
    progress = Progress(value("epoch", EPOCH), batching, *counts, value("finished", checks.FLAG))
    order = Order(
        value("samples"), value("data_digest", checks.TEXT), value("shuffle", checks.FLAG),
        value("weights_digest", checks.TEXT),
    )  # fmt: skip
    return LoaderState(value("seed"), progress, order)


def require_same_order(saved: Order, own: Order) -> None:
    """Raises ``ValueError`` unless an epoch that began in the order ``saved`` can be finished in ``own``."""
    if saved == own:
        return
    if saved.samples != own.samples:
        difference = f"of {saved.samples:,} samples, and this data set has {own.samples:,}"
    elif saved.data_digest != own.data_digest:
        difference = "of another data set, with other names or labels"
    elif saved.weights_digest != own.weights_digest:
        difference = "with other weights"
    else:
        difference = f"with shuffle={saved.shuffle}"
    raise ValueError(
        f"load_state_dict: the state is from the middle of an epoch {difference}, so going on would lose or repeat "
        "samples. Make the loader as it was, or call set_epoch to start a whole epoch"
    )
