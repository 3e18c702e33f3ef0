"""``prep``'s ``--pipeline`` and ``--save-pipeline``."""

import argparse
import os
from collections.abc import Callable
from typing import Any

from arraykit.cli.inputs.trees import InputFile, Tree, Wanted, is_npy, npy_header_at
from arraykit.cli.output_files import check_writable, protect
from arraykit.cli.prep.batched.flag_pipelines import pipeline_for
from arraykit.cli.prep.batched.methods import Methods, usable
from arraykit.cli.prep.blockwise.plan import plan_for
from arraykit.cli.prep.flags import PrepFlags
from arraykit.errors import SampleError
from arraykit.pipeline.saving import serialization
from arraykit.reading.arrays import NumpyReader


def read(args: argparse.Namespace, scan: Callable[[Wanted, str], Tree]) -> tuple[Tree, bytes]:
    """The inputs of ``--pipeline``, and the pipeline. ``scan`` finds the wanted files, given their kinds in words."""
    names = [name.replace("_", "-") for name in PrepFlags.flag_names() if getattr(args, name) is not None]
    names = ["mask" if name == "labels" else name for name in names]
    if names:
        raise ValueError(f"--{names[0]} cannot go with --pipeline, which has the steps; give only one")
    graph, settings = serialization.read(None, args.pipeline)
    source = serialization.write(graph, settings, None)
    try:
        reader: Any = usable(graph).reader
        if reader.gives_files:  # its one method needs no file, so a mistake in it shows at once
            Methods(source).of("", None)
    except ValueError as error:
        raise ValueError(f"--pipeline {args.pipeline}: {error}") from None
    if isinstance(reader, NumpyReader):
        tree = scan(is_npy, ".npy files")
    else:
        wanted, filters = reader.wanted(), getattr(reader, "file_filters", ())
        kinds = f"files that match {', '.join(filters)}" if filters else "images" if reader.gives_files else "samples"
        tree = scan(lambda path: wanted(path) and not is_npy(path), kinds)
    return tree, source


def serialized(flags: PrepFlags, tree: Tree) -> bytes:
    """The one pipeline that the steps come to for every file that they suit."""
    methods, problem = Methods(flags), ""
    firsts: dict[str, InputFile] = {}  # by digest
    for file in tree:
        try:
            if not (array := flags.opening.array_at(file.path)) or flags.fits_pipeline(array):
                firsts.setdefault(methods.of(file.path, npy_header_at(file.path)).digest, file)
                continue
            plan_for(array, flags)
        except (SampleError, ValueError) as error:
            problem = problem or f"{file.name}: {getattr(error, 'problem', error)}"
        else:
            raise ValueError(
                f"--save-pipeline: {file.name} is made in blocks, for which there is no pipeline file; leave the flag "
                "out, and keep the command"
            )
    if not firsts:
        raise ValueError(f"--save-pipeline: the steps suit no file of SRC. {problem}")
    first, *others = firsts.values()
    if others:
        raise ValueError(
            f"--save-pipeline: {first.name} and {others[0].name} need different pipelines, as they differ in kind, "
            "dtype or axes; run each kind apart, or leave the flag out"
        )
    try:
        return pipeline_for(flags, tree.root, npy_header_at(first.path)).serialize()
    except UnicodeEncodeError:
        raise ValueError(f"--save-pipeline: a file cannot hold the path {tree.root}; rename it in UTF-8") from None


def check_target(args: argparse.Namespace, tree: Tree, root: str) -> None:
    path = args.save_pipeline
    tree.protect(path, "--save-pipeline")
    protect(args.normalize or "", path, "--save-pipeline")
    if os.path.exists(root) or os.path.dirname(os.path.realpath(path)) != root:  # DST will be made
        check_writable("--save-pipeline", path)
    if os.path.exists(path) and os.path.getsize(path) and not args.overwrite:
        try:
            serialization.read(None, path)
        except (RuntimeError, ValueError):
            raise ValueError(
                f"--save-pipeline {path} exists and is no pipeline; give another name, or add --overwrite"
            ) from None
