"""The nodes that find the silence at the ends of a waveform, and cut it off.

They run on the host in any pipeline, since every shape must be known before a batch is computed.
"""

from collections.abc import Callable, Sequence

import numpy as np

from arraykit.columns import ARRAY, PATH, Table
from arraykit.device import Array, address_of
from arraykit.errors import SampleError
from arraykit.fields import SAMPLES, Field, Takes
from arraykit.kernels.cpu.audio import loud_windows
from arraykit.ops.audio.base import waveform_axes
from arraykit.ops.core import checks
from arraykit.ops.core.declaration import argument, declare
from arraykit.ops.passes.base import ArrayOperator
from arraykit.pipeline.engine.host_steps import HostNode, Upstream, host_feed
from arraykit.pipeline.engine.program import OUTPUTS
from arraykit.sources.contracts import Choice, Feed
from arraykit.types import Layout


class SilenceSearch(HostNode):
    """A node that needs the region of a waveform that is not silent."""

    cutoff_db: float = argument(checks.real(-1000, 1000), -60.0)
    reference_power: float = argument(checks.real(0), 0.0)
    window_length: int = argument(checks.integer(1), 2048)
    reset_interval: int = argument(checks.integer(-1).where("a positive integer, or -1 for never", bool), 8192)

    def region_of(self, waveform: np.ndarray) -> tuple[int, int]:
        """The start and the length of what the windows that are not silent cover. Channels are taken together."""
        if not waveform.size:
            return 0, 0
        signal, window = np.ascontiguousarray(waveform, np.float32), min(self.window_length, len(waveform))
        reset, channels = len(signal) if self.reset_interval < 0 else self.reset_interval, signal[0].size
        arguments = address_of(signal), len(signal), channels, window, reset
        reference = self.reference_power * window * channels or loud_windows()(*arguments, np.inf)[0]
        _, first, last = loud_windows()(*arguments, reference * 10 ** (self.cutoff_db / 10))
        start = max(first - window + 1, 0)
        return start, last + 1 - start

    def feed_of(self, upstream: Upstream, field: Field, result: Callable[[str, list[Array]], np.ndarray]) -> Feed:
        """A feed of ``result(path, inputs)`` for each sample."""

        def compute(choice: Choice) -> Table:
            table = upstream.compute(choice)
            arrays = table.add(ARRAY)

            def one(row: int) -> None:
                arrays[row] = result(table[PATH][row], table[OUTPUTS][row])

            table.each_row(one).kernel(0, table.count)
            return table

        return host_feed(compute, field)


@declare("nonsilent_region")
class NonsilentRegion(SilenceSearch):
    """Its samples are the start and the length, as int32."""

    def feed(self, upstream: Upstream) -> Feed:
        waveform_axes(self.name, upstream.field)
        field = Field(np.dtype(np.int32), Layout.NONE, (2,))
        return self.feed_of(upstream, field, lambda path, inputs: np.array(self.region_of(inputs[0]), np.int32))


@declare("region_part")
class RegionPart(ArrayOperator):
    """The start or the length of a ``nonsilent_region``, as one number for each sample."""

    is_eager = False

    part: str = argument(checks.one_of("start", "length"))

    def keeps_size(self) -> bool:
        return False

    def result(self, *sources: Field) -> Field:
        return sources[0]._replace(shape=())

    def shapes(self, sources: Sequence[Field], shapes: Sequence[np.ndarray]) -> np.ndarray:
        return shapes[0][:, :0]

    def run(self, out: Array, *samples: Array) -> None:
        out[...] = samples[0][:, int(self.part == "length")]


@declare("nonsilent_slice")
class NonsilentSlice(SilenceSearch):
    """Its first input, along its first axis, where its second is not silent. If they are one, that is decoded once."""

    to_the_end: bool = argument(checks.FLAG, False)
    """Whether only the start is cut off."""

    def takes(self) -> Takes:
        return Takes((SAMPLES, SAMPLES), "decoded audio, and the audio whose silence was searched")

    def feed(self, upstream: Upstream) -> Feed:
        waveform_axes("slice", upstream.field)

        def trimmed(path: str, inputs: list[Array]) -> np.ndarray:
            x, searched = inputs
            if len(x) != len(searched):
                problem = f"slice: it has {len(x):,} samples, but the silence was searched in {len(searched):,}"
                raise SampleError(path, f"{problem}; search audio of the same length")
            start, length = self.region_of(searched)
            return x[start : None if self.to_the_end else start + length]

        return self.feed_of(upstream, upstream.field, trimmed)
