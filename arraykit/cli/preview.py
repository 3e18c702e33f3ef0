"""``arraykit preview``."""

import argparse
import os
import sys

from arraykit.cli import sheets
from arraykit.cli.terminal import Report, counted, printable
from arraykit.cli.writing import picture_format, protect
from arraykit.device import resolve
from arraykit.files import replacing
from arraykit.ops.passes import Operator
from arraykit.pipeline import Pipeline, SampleError, serialization
from arraykit.pipeline.graph import Graph
from arraykit.pipeline.sources import Source

_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "webp": "WEBP"}


def _drawable(graph: Graph, path: str) -> list[int]:
    """The places among the outputs of those that are no labels or parameters."""
    if names := sorted(graph.callable_names()):
        raise ValueError(f"{path} needs {', '.join(names)} of the program that saved it; a file holds no code")
    steps = {node.id: node.declaration for node in graph.nodes}
    places = [place for place, output in enumerate(graph.outputs) if isinstance(steps[output], Operator | Source)]
    if not places:
        raise ValueError(f"{path} has no images or arrays among its outputs, so there is nothing to draw")
    return places


def run(given: argparse.Namespace) -> Report:
    kind, device = _FORMATS[picture_format(given.output, list(_FORMATS))], resolve(given.device)
    protect(given.pipeline, given.output, "--output")
    graph, settings = serialization.read(None, given.pipeline)
    places = _drawable(graph, given.pipeline)
    try:
        pipe = Pipeline.deserialize(
            filename=given.pipeline, file_root=given.data, batch_size=min(settings.batch_size, given.count),
            rocal_cpu=device == "cpu", device_id=int(device.partition(":")[2] or 0), output_memory_type=None,
            exec_pipelined=False, on_error="skip",
        )  # fmt: skip
    except FileNotFoundError as error:
        raise ValueError(f"{error}" if given.data else f"{error}, with --data") from None
    except SampleError as error:
        raise ValueError(f"{error.path}: {error.problem}") from None
    outputs: list[list[sheets.Tile]] = [[] for _ in places]
    names: list[str] = []
    try:
        for batch in pipe:
            slots = [slot for slot in range(len(batch) - batch.padding) if not batch.substituted[slot]]
            slots = slots[: given.count - len(names)]
            names += [batch.names[slot] for slot in slots]
            for tiles, place in zip(outputs, places, strict=True):
                samples = sheets.samples_of(batch, place)
                tiles += [sheets.tile(samples[slot], batch.names[slot]) for slot in slots]
            if len(names) == given.count:
                break
        skipped = pipe.skipped
    finally:
        pipe.close()
    for name in (os.path.join(given.data or getattr(graph.reader, "file_root", ""), name) for name in names + skipped):
        protect(name, given.output, "--output")
    failures = [{"file": name, "problem": "it cannot be used, so it is left out"} for name in skipped]
    for failure in failures:
        print(printable("{file}: {problem}".format(**failure)), file=sys.stderr)
    sheet = sheets.draw(outputs)
    with replacing(given.output) as file:
        sheet.save(file, kind)
    data = {"output": given.output, "samples": names, "device": device, "failures": failures}
    return Report(data, [f"drew {counted(len(names), 'sample')} in {given.output}"])
