"""``arraykit preview``: a contact sheet of a saved pipeline's first samples."""

import argparse
import contextlib
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

from arraykit.cli.output_files import picture_format, protect
from arraykit.cli.terminal import Report, counted
from arraykit.data import sheets
from arraykit.data.sheets import Tile
from arraykit.device import resolve
from arraykit.errors import printable
from arraykit.files import replacing
from arraykit.ops.passes.base import Operator
from arraykit.pipeline import SampleError
from arraykit.pipeline.engine.tracking import Routes
from arraykit.pipeline.graph.builder import Builder
from arraykit.pipeline.graph.nodes import Graph, Settings
from arraykit.pipeline.run import Run
from arraykit.pipeline.saving import relocation, serialization
from arraykit.sources.contracts import Source

_FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "webp": "WEBP"}


def _drawable(graph: Graph, path: str) -> list[int]:
    """Return the positions of the outputs that are images or arrays, and not labels or parameters."""
    if names := sorted(graph.callable_names()):
        raise ValueError(f"{path} needs {', '.join(names)} of the program that saved it; a file holds no code")
    steps = {node.id: node.declaration for node in graph.nodes}
    places = [place for place, output in enumerate(graph.outputs) if isinstance(steps[output], Operator | Source)]
    if not places:
        raise ValueError(f"{path} has no images or arrays among its outputs, so there is nothing to draw")
    return places


def _built(graph: Graph, settings: Settings, args: argparse.Namespace, device: str) -> Run:
    """Build a run of the graph that makes no more samples than are drawn, and skips bad files."""
    if graph.reader.gives_boxes():
        graph = graph.with_reader({"ltrb": True, "ratio": False})
    changes: dict[str, Any] = {
        "batch_size": min(settings.batch_size, args.count), "exec_pipelined": False, "on_error": "skip",
        "rocal_cpu": device == "cpu", "device_id": int(device.partition(":")[2] or 0), "output_memory_type": None,
    }  # fmt: skip
    try:
        return Run(graph, settings.replaced(**changes), Builder.of(graph).constants(), pool=None, fuse=True)
    except FileNotFoundError as error:
        raise ValueError(str(error) if args.data else f"{error} (--data names another folder)") from None
    except SampleError as error:
        raise ValueError(f"{error.path}: {error.problem}") from None


def _samples(loader: Run, places: list[int]) -> Iterator[list[Tile]]:
    """The tiles of each sample of the first epoch."""
    graph = loader.graph
    boxed = Routes(graph).end if graph.reader.gives_boxes() else None
    while loader.steps_left():
        batch = loader.next_batch()
        for slot, arrays in enumerate(zip(*(sheets.samples_of(batch, place) for place in places), strict=True)):
            if not batch.substituted[slot]:
                boxes = batch.boxes[slot].tolist() if batch.boxes else []
                yield [
                    sheets.tile(array, batch.names[slot], boxes if graph.outputs[place] == boxed else [])
                    for place, array in zip(places, arrays, strict=True)
                ]


def run(args: argparse.Namespace) -> Report:
    kind, device = _FORMATS[picture_format(args.output, list(_FORMATS))], resolve(args.device)
    protect(args.pipeline, args.output, "--output")
    graph, settings = serialization.read(None, args.pipeline)
    places = _drawable(graph, args.pipeline)
    graph = relocation.moved(graph, args.data, {})
    if args.data and hasattr(graph.reader, "classes"):  # no label is drawn, so any folders will do
        graph = relocation.with_classes(graph, ())
    with contextlib.closing(_built(graph, settings, args, device)) as loader:
        samples = list(itertools.islice(_samples(loader, places), args.count))
    names = [tiles[0].caption for tiles in samples]
    for name in [*names, *loader.skipped]:
        protect(os.path.join(graph.reader.file_root, name), args.output, "--output")
    if not samples:
        raise ValueError(f"none of the samples of {args.pipeline} can be used; check its data")
    failures = [{"file": name, "problem": problem} for name, problem in loader.skipped.items()]
    for failure in failures:
        print(printable("{file}: {problem}".format(**failure)), file=sys.stderr)
    with replacing(args.output) as file:
        sheets.draw(list(zip(*samples, strict=True))).save(file, kind)
    data = {"output": args.output, "samples": names, "device": device, "failures": failures}
    return Report(data, [f"drew {counted(len(names), 'sample')} in {args.output}"])
