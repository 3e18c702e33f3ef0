"""Pipeline files. ``docs/formats.md`` describes them.

A file may name any declaration, so this imports the modules that declare readers, decoders and host steps.
"""

from typing import Any

from arraykit.fields import Field, Kind
from arraykit.formats import masks, npy_decoder, raw_decoder  # noqa: F401
from arraykit.formats.arrays import decoder  # noqa: F401
from arraykit.formats.audio import decoder as audio_decoder  # noqa: F401
from arraykit.ops.core.declaration import DECLARED
from arraykit.pipeline.engine.executor import thread_count
from arraykit.pipeline.graph.nodes import Graph, Node, Settings, check_node_count
from arraykit.pipeline.graph.plan import node_field
from arraykit.pipeline.host import (  # noqa: F401
    batch_functions,
    caching,
    foreground,
    functions,
    regions,
    silence,
    spacing,
)
from arraykit.pipeline.rocal import rocal_files
from arraykit.pipeline.saving import sealing, wire
from arraykit.reading import (  # noqa: F401
    array_files,
    caffe,
    cifar10,
    coco,
    coco_objects,
    external,
    image_folder,
    recordio,
    shard_fields,
    sound_folder,
    tfrecord,
    videos,
    webdataset,
    yolo,
)
from arraykit.reading import arrays as numpy_reader  # noqa: F401
from arraykit.reading.tabular import annotated as column_readers  # noqa: F401
from arraykit.schemas.pipeline_pb2 import InputOutput, PipelineDef
from arraykit.sources.contracts import Source

FORMAT_VERSION = 1


def _tensor(name: int, field: Field | None, color: int, settings: Settings) -> InputOutput:
    """Describes a node's result as rocAL does. That is for rocAL and other tools; our own loading does not read it."""
    dims = [settings.batch_size, *(field.shape if field else ())]
    tensor = InputOutput(
        name=str(name), is_argument_input=False, device=0 if settings.rocal_cpu else 2, dims=dims, num_dims=len(dims)
    )
    if field:
        tensor.layout, tensor.color_format = field.layout, color
        if field.dtype.name in rocal_files.DTYPES:
            tensor.dtype = rocal_files.DTYPES.index(field.dtype.name)
    return tensor


def write(graph: Graph, settings: Settings, filename: Any) -> bytes:
    """Returns the bytes of a pipeline file, and writes them to ``filename`` if there is one."""
    threads = thread_count(settings)
    message = PipelineDef(
        num_threads=threads, batch_size=settings.batch_size, device_id=settings.device_id, seed=settings.seed,
        rocal_cpu=settings.rocal_cpu, prefetch_queue_depth=settings.prefetch_queue_depth[0],
        format_version=FORMAT_VERSION, settings=wire.encode_all(settings), output_ids=graph.outputs,
    )  # fmt: skip
    fields: dict[int, Field | None] = {}
    tensors: dict[int, InputOutput] = {}
    reader = graph.reader
    for index, (node_id, declaration, inputs) in enumerate(graph.nodes):
        is_reader = declaration.gives() == Kind.BYTES
        operator = message.operators.add(
            name=f"{rocal_files.class_name(declaration)}_{index}",
            module_name="reader" if is_reader else "loader" if isinstance(declaration, Source) else "augmentation",
            args=rocal_files.arguments_for(declaration, reader, settings, threads),
            declaration=declaration.name, id=node_id, input_ids=inputs, arguments=wire.encode_all(declaration),
        )  # fmt: skip
        if is_reader:
            continue
        operator.inputs.extend(tensors[source] for source in inputs if source in tensors)
        for tensor in operator.inputs:
            tensor.is_argument_input = True
        color = operator.inputs[0].color_format if operator.inputs else getattr(declaration, "output_type", 0)
        fields[node_id] = node_field(declaration, [fields.get(source) for source in inputs])
        tensors[node_id] = _tensor(settings.batch_size + len(tensors), fields[node_id], color, settings)
        operator.outputs.append(tensors[node_id])
    message.pipe_outputs.extend(tensors[output] for output in graph.outputs)
    return sealing.seal(message, filename)


def read(data: Any, filename: Any) -> tuple[Graph, Settings]:
    """Parses a pipeline file. It runs no code from it: a node is a declaration's name and plain, checked values."""
    with sealing.unseal("deserialize", PipelineDef, FORMAT_VERSION, data, filename) as message:
        check_node_count(len(message.operators))
        if not message.format_version and not any(operator.declaration for operator in message.operators):
            return rocal_files.read(message)
        if not message.HasField("checksum"):
            raise ValueError("it is cut off; save it again")
        nodes = []
        for operator in message.operators:
            if operator.declaration not in DECLARED:
                raise ValueError(f"its operator {operator.declaration!r} is unknown; upgrade arraykit")
            declaration = wire.decode_all(DECLARED[operator.declaration], operator.arguments)
            nodes.append(Node(operator.id, declaration, tuple(operator.input_ids)))
        return Graph(tuple(nodes), tuple(message.output_ids)), wire.decode_all(Settings, message.settings)
