"""What ``prep`` does to a file: the graph and plan that follow from its flags, or from a pipeline file."""

import hashlib
from collections.abc import Hashable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from arraykit.cli.inputs.trees import InputFile
from arraykit.cli.prep.batched.flag_pipelines import pipeline_for
from arraykit.cli.prep.flags import PrepFlags
from arraykit.errors import SampleError
from arraykit.fields import Field, Kind
from arraykit.files.listing import Listing
from arraykit.formats.npy_files import NpyFile
from arraykit.ops.core.pairing import Geometric
from arraykit.ops.cropping import CenterCrop, CropMirrorNormalize
from arraykit.ops.mixing import Mix
from arraykit.ops.passes.base import Operator
from arraykit.ops.passes.images import Axes
from arraykit.pipeline.engine.host_steps import HostNode
from arraykit.pipeline.graph.nodes import Graph, Labels, Node, Settings
from arraykit.pipeline.graph.parameters import Distribution
from arraykit.pipeline.graph.plan import Plan, make_plan
from arraykit.pipeline.host import caching
from arraykit.pipeline.host.caching import CacheNode
from arraykit.pipeline.rocal.conversion import OutputFormat
from arraykit.pipeline.saving import serialization
from arraykit.reading.arrays import NumpyReader
from arraykit.sources.contracts import Index, Source
from arraykit.types import Layout

_KEPT_METHODS = 256


@runtime_checkable
class ReaderOfFiles(Protocol):
    """A reader whose samples are whole files. ``prep --pipeline`` runs any reader that has this method.

    Unless its files are ``.npy``, the reader also needs ``wanted()``, as ``readers.file`` has.
    """

    def index_of(self, found: Listing) -> Index:
        """The index of exactly these files. It is called for each share of a tree, so it must be cheap."""


def _index_of(reader: ReaderOfFiles, paths: list[str]) -> Index:
    return reader.index_of(Listing("/", paths, np.zeros(len(paths), np.int64), ()))


def _form(sample: Field | NpyFile | None) -> Hashable:
    """Return a file's *form*, which decides its method: its dtype, rank, and the axes that may be channels."""
    return sample and (sample.dtype, len(sample.shape), (sample.shape[0], sample.shape[-1]) if sample.shape[2:] else ())


class Method(NamedTuple):
    """How the results of one form of file are made. Arrays have several forms, and all images have one."""

    reader: ReaderOfFiles
    field: Field | None
    """The dtype and shape of the samples that the plan was made for, or None if they go to a decoder."""
    plan: Plan
    seed: int
    constants: dict[int, float]
    crop: tuple[int, int] | None
    """The height and width that every result must have: a crop larger than an image would shrink to it."""
    digest: str
    """A hash of all that a result depends on, besides its file and that file's number."""
    is_random: bool

    def index_of(self, paths: list[str]) -> Index:
        """The reader's index of files that were found to have this method. It may raise ``SampleError``."""
        index = _index_of(self.reader, paths)
        if _form(index.field) != _form(self.field):
            raise SampleError(paths[0], "it changed while it was being read; run again")
        return index

    def stamp(self, number: int) -> str:
        """The text by which the manifest knows how the result of the file with that number was made."""
        return f"{self.digest} {number}" if self.is_random else self.digest

    def sides(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """The height and width of a result."""
        return shape[Axes.of(self.plan.values[-1].field).sides]


def _without_caches(graph: Graph) -> Graph:
    """Remove the graph's ``fn.cache`` nodes: each file is made once, so there is nothing to keep."""
    ids: dict[int, int] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(ids[each] for each in node.inputs)
        ids[node.id] = inputs[0] if isinstance(node.declaration, CacheNode) else node.id
        if ids[node.id] == node.id:
            nodes.append(node._replace(inputs=inputs))
    return Graph(tuple(nodes), tuple(ids[each] for each in graph.outputs))


def usable(graph: Graph) -> Graph:
    """The part of a graph that makes one array of each file. A ``ValueError`` says why there is none."""
    graph = _without_caches(graph)
    outputs = [node for node in graph.nodes if node.id in graph.outputs and not isinstance(node.declaration, Labels)]
    if len(outputs) != 1 or not isinstance(outputs[0].declaration, Operator | Source):
        names = ", ".join(node.declaration.name for node in outputs) or "none"
        raise ValueError(f"prep writes one array for a file, but its outputs besides labels are: {names}")
    nodes = (*graph.ancestors(outputs[0]), outputs[0])
    reader = graph.reader
    if len(graph.readers) > 1 or not isinstance(reader, ReaderOfFiles) or vars(reader).get("key"):
        names = " and ".join(each.name for each in graph.readers)
        raise ValueError(f"prep takes one readers.file, or one readers.numpy with no key, but it has {names}")
    if unfit := [step.name for _, step, _ in nodes if isinstance(step, HostNode | Mix)]:
        raise ValueError(f"prep cannot run its {unfit[0]}, which needs more than one file; run it from Python")
    if outputs[0].declaration.is_last:
        raise ValueError("prep packs by its own --sparse; give that, and leave fn.sparsify out of the pipeline")
    return Graph(nodes, (outputs[0].id,))


def _last_crop(nodes: tuple[Node, ...]) -> tuple[int, int] | None:
    for _, step, _ in reversed(nodes):
        if isinstance(step, CenterCrop) and all(step.sides()):
            return step.sides()
        if isinstance(step, Geometric) and not (isinstance(step, CropMirrorNormalize) and not any(step.sides())):
            break
    return None


def _method(graph: Graph, seed: int, path: str) -> Method:
    """Plan the graph for files of the form that the one at ``path`` has."""
    reader = graph.reader
    assert isinstance(reader, ReaderOfFiles)
    field = None if graph.reader.gives_files else _index_of(reader, [path]).field
    if isinstance(reader, NumpyReader):  # the plan knows by now whether they are masks, so no share need be examined
        reader = reader.replaced(mask=False)
    parameters = list(graph.parameters())
    constants = {each.id: each.values[0] for each in parameters if each.kind == Distribution.CONSTANT}
    is_random = len(constants) < len({each.id for each in parameters}) or any(
        step.is_random() for _, step, _ in graph.nodes
    )
    draws = (seed, [node.id for node in graph.nodes]) if is_random else None
    digest = hashlib.sha256(f"{caching.stamp_of(graph.nodes)}\n{constants}\n{draws}".encode()).hexdigest()
    plan = make_plan(graph.nodes, graph.outputs, lambda node: field, fuse=True)
    return Method(reader, field, plan, seed, constants, _last_crop(graph.nodes), digest, is_random)


def _refuse_conversions(settings: Settings, plan: Plan) -> None:
    """Refuse the arguments of ``Pipeline`` that apply after the graph, since ``prep`` runs only the graph."""
    asked, result = OutputFormat.of(settings), plan.values[-1].field
    is_image = result.layout in (Layout.NHWC, Layout.NCHW) and result.kind != Kind.MASK
    is_other = asked.layout not in (None, result.layout) or (asked.dtype is not None and asked.dtype != result.dtype)
    if asked.scales() or asked.reverse_channels or (is_image and is_other):
        raise ValueError(
            f"prep cannot apply Pipeline's {', '.join(settings.conversions)}; leave those out, and do the same in the "
            "graph, as with fn.crop_mirror_normalize"
        )


class Methods:
    """Finds the ``Method`` for each file, and remembers it for others of the same form. Any thread may use it."""

    def __init__(self, source: PrepFlags | bytes) -> None:
        """Take the steps from flags, which are adapted to each file, or from a serialized pipeline.

        A ``ValueError`` says why ``prep`` cannot run that pipeline.
        """
        self._source: PrepFlags | tuple[Graph, Settings]
        self._reader: ReaderOfFiles | None = None  # a pipeline's, if its files need no decoder
        self._refuses_labels = False
        self._methods: dict[Hashable, Method] = {}
        if isinstance(source, PrepFlags):
            self._source = source
            return
        graph, settings = serialization.read(source, None)
        self._source = usable(graph), settings
        if not graph.reader.gives_files and isinstance(graph.reader, ReaderOfFiles):
            self._reader = graph.reader
            self._refuses_labels = any(getattr(step, "refuses_labels", False) for _, step, _ in graph.nodes)

    def for_decoder(self, inputs: list[InputFile]) -> list[InputFile]:
        """Return the inputs that go to a decoder, by their names alone."""
        return [] if self._reader else [file for file in inputs if file.path[-4:].lower() != ".npy"]

    def of(self, path: str, array: NpyFile | None) -> Method:
        """Return a file's method.

        ``array`` is its header, if it is ``.npy``. May raise ``ValueError`` or ``SampleError``.
        """
        # Where a step refuses labels, the reader judges each file, so that none passes because another came first.
        field = _index_of(self._reader, [path]).field if self._reader and (self._refuses_labels or not array) else None
        form = _form(field or array), field and field.kind
        if (method := self._methods.get(form)) is None:
            if isinstance(self._source, PrepFlags):
                method = _method(pipeline_for(self._source, "", array).get_handle(), 0, path)
            else:
                graph, settings = self._source
                method = _method(graph, settings.seed, path)
                _refuse_conversions(settings, method.plan)
            if len(self._methods) >= _KEPT_METHODS:
                self._methods = {}
            self._methods[form] = method
        return method
