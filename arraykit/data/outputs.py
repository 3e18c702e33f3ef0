"""From a ``Sample`` to a pipeline's outputs, and from each ``Batch`` of those to a dict of fields."""

from collections.abc import Callable
from typing import Any

import numpy as np

from arraykit.data.sample import Role, Sample, SampleField
from arraykit.device import Array
from arraykit.ops import SparseTensor, densify, sparsify
from arraykit.ops.core.operands import OnDevice, module_of
from arraykit.ops.layouts import ChannelsFirst
from arraykit.pipeline.batch import Batch
from arraykit.pipeline.graph.builder import Builder, NodeHandle

Read = Callable[[Batch], Any]


def _corner(slot: SparseTensor, shape: list[int]) -> SparseTensor:
    """Returns the sample of ``shape`` in a padded sparse slot. On a GPU it waits, as a batch must be complete."""
    dense = densify(slot)
    sample = sparsify(dense[tuple(map(slice, shape))], fill_value=slot.fill_value)
    if slot.device != "cpu":
        with OnDevice(dense):
            module_of(dense).cuda.get_current_stream().synchronize()
    return sample


def _output(batch: Batch, place: int) -> Array | list[Array]:
    """One array if all samples have one shape, or else a list of views of it. Neither has any padding."""
    array, shapes = batch.outputs[place], batch.shapes[place]
    if (shapes == array.shape[1:]).all():
        return array
    if isinstance(array, SparseTensor):
        samples = [_corner(array[row], shape) for row, shape in enumerate(shapes.tolist())]
        return SparseTensor.stack(samples) if (shapes == shapes[0]).all() else samples
    if (shapes == shapes[0]).all():
        return array[(slice(None), *map(slice, shapes[0].tolist()))]
    return [array[(row, *map(slice, shape))] for row, shape in enumerate(shapes.tolist())]


class Outputs:
    """Makes a sample's fields the outputs of its graph. Calling it turns a batch of that graph into a dict.

    Images come channels first, and masks of one channel as (height, width). A field whose samples differ in shape is
    a list, a field with views is a list with an item for each view, and ``name`` is added.

    Example::

        with Pipeline(batch_size=8) as pipe:
            outputs = Outputs(data.add_to_graph({}), current("Loader"))
        fields = outputs(next(iter(pipe)))
    """

    def __init__(self, sample: Sample, builder: Builder) -> None:
        self.sample = sample
        nodes: list[NodeHandle] = []
        # Boxes lie on the first output, so the images go first.
        ordered = sorted(sample.entries.items(), key=lambda item: item[1].role != Role.IMAGE)
        reads = {name: _reading(entry, builder, nodes) for name, entry in ordered}
        self._reads = {name: reads[name] for name in sample.entries}
        self._reads.setdefault("name", lambda batch: batch.names)
        builder.set_outputs(nodes or [NodeHandle(builder, None)])  # a graph must have an output, if only its labels

    def __call__(self, batch: Batch) -> dict[str, Any]:
        return {name: read(batch) for name, read in self._reads.items()}

    def row(self, batch: Batch, row: int = 0) -> dict[str, Any]:
        """The fields of one sample of the batch."""
        entries = self.sample.entries
        return {name: _row(entries.get(name), values, row) for name, values in self(batch).items()}


def _row(entry: SampleField | None, values: Any, row: int) -> Any:
    if entry and entry.views:
        return [_row(view, each, row) for view, each in zip(entry.views, values, strict=True)]
    value = values[row]
    return value.item() if isinstance(value, np.generic) else value


def _reading(entry: SampleField, builder: Builder, nodes: list[NodeHandle]) -> Read:
    """Returns the function that takes the field from a batch, and appends the outputs that it needs to ``nodes``."""
    if entry.views:
        reads = [_reading(view, builder, nodes) for view in entry.views]
        return lambda batch: [read(batch) for read in reads]
    if entry.node is None:
        assert entry.read
        return entry.read
    node = entry.node
    place = len(nodes)
    if entry.role in (Role.IMAGE, Role.MASK) and not (node.id is not None and builder.declaration(node.id).is_last):
        node = builder.add(ChannelsFirst, node, squeezes=entry.role == Role.MASK)
    nodes.append(node)
    if finish := entry.finish:
        return lambda batch: finish(batch, _output(batch, place))
    return lambda batch: _output(batch, place)
