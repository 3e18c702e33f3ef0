"""``arraykit show``. It reads no more of a file than it must, and runs nothing."""

import argparse
import contextlib
import enum
import math
import os
from collections.abc import Callable
from typing import Any

from arraykit.cli.inputs import trees
from arraykit.cli.show import array_files
from arraykit.cli.terminal import Report, counted, error_text, shape_text, size_text, table
from arraykit.fields import Field
from arraykit.formats.arrays.nifti import HEADER_BYTES
from arraykit.formats.arrays.opening import NPZ, format_of_content
from arraykit.ops.core.declaration import Declaration
from arraykit.pipeline import SampleError
from arraykit.pipeline.engine.host_steps import HostNode
from arraykit.pipeline.graph.nodes import Graph, Node
from arraykit.pipeline.graph.parameters import Parameter
from arraykit.pipeline.graph.plan import Plan, make_plan
from arraykit.pipeline.host.caching import CacheNode
from arraykit.pipeline.saving import checkpoints, sealing, serialization
from arraykit.schemas.pipeline_pb2 import Checkpoint
from arraykit.sources.contracts import Reader, Source
from arraykit.variables.files import checkpoints as variable_files
from arraykit.variables.loading import Unusable

_OF_VARIABLES = (".safetensors", ".json", ".npz", ".pt", ".pth", ".bin")
_PIPELINE_TAGS = (b"\x08", b"\x10")  # of num_threads, which is optional, and batch_size
_CHECKPOINT_TAG = b"\x50"  # of pipeline_signature
_ITEMS_SHOWN = 8
_KINDS = "a pipeline, a checkpoint, or a file of variables or arrays"


def _plain(value: Any) -> Any:
    """An argument, as JSON can hold it."""
    if isinstance(value, Parameter) and value.operands:
        return {"parameter": value.id, "kind": value.operation, "values": _plain(value.operands)}
    if isinstance(value, Parameter):
        frequencies = {"frequencies": _plain(value.frequencies)} if value.frequencies else {}
        return {"parameter": value.id, "kind": value.kind.name.lower(), "values": _plain(value.values)} | frequencies
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, float):  # they are stored as float32
        return float(f"{value:.7g}") if math.isfinite(value) else str(value)
    return value if isinstance(value, str | int | None) else str(value)


def _arguments(declaration: Declaration) -> dict[str, Any]:
    """Return the arguments that users can give, and that are not at their defaults."""
    declared = declaration.arguments()
    return {
        name: _plain(value)
        for name, value in vars(declaration).items()
        if declared[name].public
        and name != "storage_options"
        and (declared[name].required or _plain(value) != _plain(declared[name].checked_default()))
    }


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return f"{value['kind']}#{value['parameter']}{_text(value['values'])}"
    if isinstance(value, list):
        rest = [f"and {len(value) - _ITEMS_SHOWN:,} more"] if len(value) > _ITEMS_SHOWN else []
        return f"[{', '.join([*map(_text, value[:_ITEMS_SHOWN]), *rest])}]"
    return str(value)


def _keywords(arguments: dict[str, Any]) -> list[str]:
    return [f"{name}={_text(value)}" for name, value in arguments.items()]


def _plan(graph: Graph) -> Plan:
    """Plan a graph. Only a reader of arrays is opened, for their dtype and rank."""
    if names := sorted(graph.callable_names()):
        raise ValueError(f"it depends on {', '.join(names)}, which a file does not hold")

    def fed(node: Node) -> Field | None:
        step = node.declaration
        if isinstance(step, CacheNode):
            before = make_plan(graph.nodes, node.inputs, fed, fuse=True)
            return before.values[before.places[node.inputs[0]]].field
        if isinstance(step, HostNode):
            raise ValueError(f"it depends on what {step.name} finds in the data")
        return step.index({}).field if isinstance(step, Reader) and isinstance(step, Source) else None

    return make_plan(graph.nodes, graph.outputs, fed, fuse=True)


def _pipeline(path: str) -> Report:
    graph, settings = serialization.read(None, path)
    nodes: list[dict[str, Any]] = [
        {"id": id, "name": step.name, "inputs": inputs, "arguments": _arguments(step)}
        for id, step, inputs in graph.nodes
    ]
    try:
        plan, problem = _plan(graph).describe().splitlines(), None
    except (OSError, ValueError, SampleError) as error:
        plan, problem = None, str(error)
    given = _arguments(settings) | {"seed": settings.seed}
    data = {
        "kind": "pipeline", "settings": given, "graph": nodes, "outputs": graph.outputs, "plan": plan,
        "plan_problem": problem,
    }  # fmt: skip
    lines = [f"pipeline: {', '.join(_keywords(given))}", "", "graph:"]
    for node in nodes:
        items = [*(f"#{each}" for each in node["inputs"]), *_keywords(node["arguments"])]
        lines.append(f"  #{node['id']} = {node['name']}({', '.join(items)})")
    lines += [f"  outputs: {', '.join(f'#{each}' for each in graph.outputs)}", "", "fused plan:"]
    return Report(data, lines + [f"  {line}" for line in plan or [f"not known here: {problem}"]])


def _checkpoint(path: str) -> Report:
    with sealing.unseal("show", Checkpoint, checkpoints.FORMAT_VERSION, None, path) as saved:
        if not saved.HasField("checksum"):
            raise ValueError("it is a checkpoint that is cut off, or one of rocAL's")
    names = "epoch", "step", "dealt", "seed", "batch_size", "shard_id", "num_shards", "sample_count"
    facts = {name: getattr(saved, name) for name in names}
    constants = {str(id): _plain(value) for id, value in sorted(saved.constants.items())}
    rows = [[name, str(value)] for name, value in facts.items()]
    rows += [[f"constant#{id}", str(value)] for id, value in constants.items()]
    return Report(
        {"kind": "checkpoint", **facts, "constants": constants, "graph": list(saved.graph)},
        ["checkpoint:", *(f"  {line}" for line in table(rows)), "", "graph:", *(f"  {line}" for line in saved.graph)],
    )


def _variables(path: str) -> Report:
    with variable_files.opened("show", path) as sources:
        others = {name: each.what for name, each in sources.items() if isinstance(each, Unusable)}
        entries: list[dict[str, Any]] = [
            {
                "name": name,
                "dtype": each.dtype.name,
                "shape": each.shape,
                "bytes": math.prod(each.shape) * each.dtype.itemsize,
            }
            for name, each in sources.items()
            if not isinstance(each, Unusable)
        ]
    values, nbytes = sum(math.prod(each["shape"]) for each in entries), sum(each["bytes"] for each in entries)
    rows = [[each["name"], each["dtype"], shape_text(each["shape"]), size_text(each["bytes"])] for each in entries]
    lines = [f"{counted(len(entries), 'variable')}: {counted(values, 'value')} in {size_text(nbytes)}"]
    lines += [f"  {line}" for line in table(rows)] + [f"{name} is {what}" for name, what in others.items()]
    data = {"kind": "variables", "variables": entries, "values": values, "bytes": nbytes, "others": others}
    return Report(data, lines)


def _perhaps_variables(path: str) -> Report:
    try:
        return _variables(path)
    except (ValueError, FileNotFoundError) as error:
        raise ValueError(f"{error_text(error)}; give {_KINDS}") from None


def _describer(path: str) -> Callable[[str], Report]:
    """Choose by a file's first bytes, since it may have any name.

    Protobuf writes fields in the order of their numbers.
    """
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file")
    with open(path, "rb") as file:
        head = file.read(9)
    is_zip, is_safetensors = head.startswith(b"PK\3\4"), head[4:] == b"\0\0\0\0{"
    if is_zip or is_safetensors:
        return _variables
    if head[:1] in _PIPELINE_TAGS:
        return _pipeline
    if head[:1] == _CHECKPOINT_TAG:
        return _checkpoint
    if path.lower().endswith(_OF_VARIABLES):
        return _perhaps_variables
    raise ValueError(f"{path} is not {_KINDS}{'' if head else ': it is empty'}")


def _holds_arrays(path: str) -> bool:
    """Whether to describe a file as arrays. An ``.npz`` file is listed as variables are, unless a key is given."""
    if os.path.isdir(path):
        return trees.is_one_file(path)
    if not os.path.isfile(path) or path.lower().endswith(".npz"):
        return False
    with open(path, "rb") as file:
        by_content = format_of_content(file.read(HEADER_BYTES)) not in (None, NPZ)
    return trees.is_array_file(path) or (by_content and not path.lower().endswith(_OF_VARIABLES))


def _folder(path: str, key: str) -> Report:
    """A checkpoint of variables, or else the arrays under it."""
    names = array_files.names_in(path)
    if not names:
        return _perhaps_variables(path)
    if not key and not any(name.endswith(_OF_VARIABLES) for name in names):
        with contextlib.suppress(ValueError, FileNotFoundError):
            return _variables(path)
    return array_files.of_folder(path, names, key)


def run(args: argparse.Namespace) -> Report:
    if _holds_arrays(args.file) or (args.key and not os.path.isdir(args.file)):
        return array_files.of_file(args.file, args.key or "")
    return _folder(args.file, args.key or "") if os.path.isdir(args.file) else _describer(args.file)(args.file)
