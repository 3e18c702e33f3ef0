"""Translates between our nodes and the few operator classes that rocAL itself can save and load."""

import dataclasses
import itertools
from typing import Any

from arraykit.formats.conversion import LOSSES
from arraykit.formats.decoders import TYPICAL_SIDE, ImageDecoder
from arraykit.ops.color import Brightness
from arraykit.ops.core.declaration import Declaration
from arraykit.pipeline.graph.nodes import Graph, Node, Settings
from arraykit.pipeline.graph.parameters import Distribution, Parameter
from arraykit.pipeline.saving import wire
from arraykit.reading.folder import FileReader
from arraykit.schemas.pipeline_pb2 import Arguments, OperatorDef, PipelineDef
from arraykit.types import Layout

DTYPES = ("float32", "float16", "uint8", "int8", "uint32", "int32", "int16")
"""The dtypes, in the order of their numbers in rocAL's files."""

BRIGHTNESS_RANGES = {"brightness": (0.1, 1.95), "brightness_shift": (0.0, 25.0)}
"""What rocAL draws from when a parameter is omitted."""

_READER, _LOADER, _BRIGHTNESS = "LabelReader", "ImageLoaderSingleShardNode", "BrightnessNode"
_WHOLE_LOADER = "ImageLoaderNode"


def class_name(declaration: Declaration) -> str:
    """The name of a node's class in a file. It has no underscore, since rocAL takes what follows one for an index."""
    known = {FileReader: _READER, ImageDecoder: _LOADER, Brightness: _BRIGHTNESS}
    return known.get(type(declaration)) or "".join(filter(str.isalnum, declaration.name.title())) + "Node"


def arguments_for(declaration: Declaration, reader: Any, settings: Settings, threads: int) -> list[Arguments]:
    """A node's arguments in rocAL's form and order. The list is empty for a class that rocAL cannot load."""
    if type(declaration) is FileReader:
        return [
            wire.encode("source_path", declaration.file_list or declaration.file_root, "char_str"),
            wire.encode("reader_type", int(bool(declaration.file_list)), "MetaDataReaderType"),
        ]
    if type(declaration) is Brightness and declaration.when is None:  # rocAL would brighten every sample
        pair = {"alpha": declaration.brightness, "beta": declaration.brightness_shift}
        if any(isinstance(value, Parameter) for value in pair.values()):  # then both must be
            pair = {
                k: Parameter(Distribution.CONSTANT, False, (v,)) if isinstance(v, float) else v for k, v in pair.items()
            }
        return [wire.encode(name, value) for name, value in pair.items()]
    if type(declaration) is not ImageDecoder or type(reader) is not FileReader:
        return []
    rows: list[tuple[str, Any, str]] = [
        ("shard_id", reader.shard_id, "unsigned"),
        ("shard_count", reader.num_shards, "unsigned"),
        ("cpu_num_threads", threads, "unsigned"),
        ("source_path", reader.file_root, "string"),
        ("json_path", "", "string"),
        ("storage_type", 0, "StorageType"),
        ("decoder_type", 7 if declaration.device == "gpu" else 0, "DecoderType"),
        ("shuffle", reader.random_shuffle or reader.global_shuffle, "bool"),
        ("loop", False, "bool"),
        ("load_batch_count", settings.batch_size, "size_t"),
        ("mem_type", 0 if settings.rocal_cpu else 2, "RocalMemType"),
        ("meta_data_reader", None, "shared_ptr"),
        ("decoder_keep_original", True, "bool"),
        ("last_batch_policy", reader.last_batch_policy, "RocalBatchPolicy"),
        ("pad_last_batch_repeated", reader.pad_last_batch, "bool"),
        ("stick_to_shard", reader.stick_to_shard, "bool"),
        ("shard_size", reader.shard_size, "int"),
        ("enable_checkpointing", settings.enable_checkpointing, "bool"),
        ("seed", (reader.seed or settings.seed) % 2**32, "unsigned"),
        ("feature_key_map", (), "map_string"),
        ("sequence_length", 0, "unsigned"),
        ("step", 0, "unsigned"),
        ("stride", 0, "unsigned"),
        ("external_file_mode", 0, "ExternalSourceFileMode"),
        ("index_path", "", "string"),
        ("decoder_keep_orig", True, "bool"),  # the flag's other spelling; rocAL reads by name
    ]
    link = Arguments(name="meta_data_reader", type="shared_ptr", instance_name="MetaDataReader", is_vector=False)
    return [link if value is None else wire.encode(name, value, type_name) for name, value, type_name in rows]


class _Import:
    """Collects our nodes from the operators of a file that rocAL wrote."""

    def __init__(self) -> None:
        self.reader: dict[str, Any] = {}
        self.nodes: list[Node] = []
        self.tensors: dict[str, int] = {}
        self.ids = itertools.count(1)  # the reader's is 0

    def add(self, operator: OperatorDef) -> None:
        kind = str(operator.name).partition("_")[0]
        given = {item.name: wire.decode(item) for item in operator.args}
        if kind not in (_READER, _LOADER, _WHOLE_LOADER, _BRIGHTNESS):
            raise ValueError(
                f"rocAL did not save what its operator {operator.name!r} is, or its arguments; "
                "define the graph with arraykit.fn instead"
            )
        try:
            if kind == _READER:
                if given["reader_type"] not in (0, 1):
                    raise ValueError(
                        f"its reader_type is {given['reader_type']}, and only folders and list files are supported"
                    )
                self.reader["file_list" if given["reader_type"] else "file_root"] = given["source_path"]
                return
            (output,) = operator.outputs
            if output.is_argument_input or not output.dims or output.name in self.tensors:
                raise ValueError(f"its output {output.name!r} is marked as an input, has no dims, or has a name in use")
            if kind == _BRIGHTNESS:
                declaration = self._brightness(given, output)
                inputs = tuple(self.tensors[tensor.name] for tensor in operator.inputs)
            else:
                declaration, inputs = self._loader(given, output, sharded=kind == _LOADER), (0,)
        except KeyError as error:
            raise ValueError(f"the operator {operator.name!r} lacks its argument or input {error}") from None
        except ValueError as error:
            raise ValueError(f"the operator {operator.name!r}: {error}") from None
        self.nodes.append(Node(next(self.ids), declaration, inputs))
        self.tensors[output.name] = self.nodes[-1].id

    def _brightness(self, given: dict[str, Any], output: Any) -> Declaration:
        arguments: dict[str, Any] = {}
        for name, value in zip(BRIGHTNESS_RANGES, (given["alpha"], given["beta"]), strict=True):
            value = Parameter(Distribution.UNIFORM, False, BRIGHTNESS_RANGES[name]) if value is None else value
            arguments[name] = dataclasses.replace(value, id=next(self.ids)) if isinstance(value, Parameter) else value
        dtype: Any = dict(enumerate(DTYPES)).get(output.dtype, output.dtype) if output.HasField("dtype") else None
        return Brightness(**arguments, output_layout=output.layout, output_dtype=dtype)

    def _loader(self, given: dict[str, Any], output: Any, sharded: bool) -> Declaration:
        for name in ("storage_type", "loop", "file_prefix", "sequence_length"):
            if given.get(name):
                raise ValueError(f"its {name} is {given[name]!r}, which is not supported")
        self.reader |= {
            "file_root": given["source_path"],
            "shard_id": given["shard_id"] if sharded else 0,
            "num_shards": given["shard_count"] if sharded else 1,
            "random_shuffle": given["shuffle"],
            "last_batch_policy": given["last_batch_policy"],
            "pad_last_batch": given["pad_last_batch_repeated"],
            "stick_to_shard": given["stick_to_shard"],
            "shard_size": given["shard_size"] or -1,
            "deal": "once" if given["stick_to_shard"] else "each epoch",
        }
        height, width = output.dims[2:4] if output.layout == Layout.NCHW else output.dims[1:3]
        if height == width == TYPICAL_SIDE:  # rocAL's default, which nobody asked for
            height = width = 0
        return ImageDecoder(
            output_type=output.color_format, device="gpu" if given.get("decoder_type") == 7 else "auto",
            max_decoded_height=height, max_decoded_width=width, jpeg_xmp=True, refuses=LOSSES,
        )  # fmt: skip


def read(message: PipelineDef) -> tuple[Graph, Settings]:
    """Returns the graph and settings of a file that rocAL wrote, and that therefore has none of our fields."""
    found = _Import()
    for operator in message.operators:
        found.add(operator)
    if unknown := [output.name for output in message.pipe_outputs if output.name not in found.tensors]:
        raise ValueError(f"no operator makes its output {unknown[0]!r}; rocAL saves none of its other loaders")
    if not message.pipe_outputs:
        raise ValueError("it has no outputs, so it is cut off or no pipeline; save it again")
    nodes = Node(0, FileReader(**found.reader, every_kind=True)), *found.nodes
    settings = Settings(
        batch_size=message.batch_size,
        num_threads=message.num_threads if message.HasField("num_threads") else 1,
        device_id=message.device_id,
        seed=message.seed % 2**63 if message.HasField("seed") else 1,
        rocal_cpu=message.rocal_cpu,
        prefetch_queue_depth=(message.prefetch_queue_depth or 3,),
    )
    return Graph(nodes, tuple(found.tensors[output.name] for output in message.pipe_outputs)), settings
