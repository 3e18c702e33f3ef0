"""``arraykit prep``."""

import argparse
import os
import time
from typing import Any

from arraykit.cli import destination, large_arrays, ledger, scales, trees
from arraykit.cli.array_plan import plan_for
from arraykit.cli.methods import Methods, usable
from arraykit.cli.prep_flags import PrepFlags
from arraykit.cli.prep_task import PrepTask
from arraykit.cli.results import Results
from arraykit.cli.stats_file import Figures
from arraykit.cli.stores import Storing
from arraykit.cli.sweep import Sweep
from arraykit.cli.terminal import Report, counted, size_text
from arraykit.cli.trees import Input, Tree, Wanted, array_at, is_array
from arraykit.cli.writing import check_writable, protect
from arraykit.device import resolve
from arraykit.errors import SampleError
from arraykit.files import replacing
from arraykit.pipeline.saving import serialization
from arraykit.readers.arrays import NumpyReader

_STALE_SHOWN = 10


def _is_within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def _named_format(given: argparse.Namespace) -> str | None:
    """If DST is the name of SRC's only result and not of a folder, its format."""
    ending = os.path.splitext(os.path.normpath(given.destination))[1]
    is_named = ending == ".zarr" or (ending == ".npy" and not os.path.isdir(given.destination))
    return ending[1:] if is_named and trees.is_one_file(given.source) else None


def _scan(given: argparse.Namespace, wanted: Wanted, kinds: str) -> Tree:
    """The inputs, of which none is an earlier result, and among which no result will land."""
    source, target = os.path.realpath(given.source), os.path.realpath(given.destination)
    if os.path.lexists(target) and not os.path.isdir(target) and not _named_format(given):
        raise ValueError(f"DST {given.destination} is not a folder; give a folder for the results")
    if source == target:
        raise ValueError(f"DST {given.destination} is SRC itself; give another folder for the results")
    is_inside = _is_within(target, source)
    if trees.is_one_file(given.source):
        if is_inside:
            raise ValueError(f"DST {given.destination} lies in the Zarr folder that is SRC; give another folder")
        return Tree(given.source, wanted, kinds)
    if target.endswith(".zarr") and os.path.isdir(source):
        raise ValueError(
            f"DST {given.destination} is named as one array, but SRC is a folder, whose every file gives one; give a "
            "folder of another name, with --format zarr"
        )
    is_ours = is_inside and os.path.isdir(os.path.join(target, ledger.OWN_FOLDER))
    tree = Tree(given.source, wanted, kinds, skipped=target if is_ours else None)
    if is_inside and any(_is_within(name, os.path.relpath(target, source)) for name in tree.names):
        raise ValueError(f"DST {given.destination} is a part of SRC that has inputs; give another folder")
    if _is_within(source, target) and any(_is_within(name, os.path.relpath(source, target)) for name in tree.names):
        raise ValueError(f"DST {given.destination} holds SRC, and some results would land in that; give another folder")
    return tree


def _from_pipeline(given: argparse.Namespace) -> tuple[Tree, bytes]:
    names = [name.replace("_", "-") for name in PrepFlags.flag_names() if getattr(given, name) is not None]
    names = ["mask" if name == "labels" else name for name in names]
    if names:
        raise ValueError(f"--{names[0]} cannot go with --pipeline, which has the steps; give only one")
    graph, settings = serialization.read(None, given.pipeline)
    source = serialization.write(graph, settings, None)
    try:
        reader: Any = usable(graph).reader
        if reader.gives_files:  # its one method needs no file, so a mistake in it shows at once
            Methods(source).of("", None)
    except ValueError as error:
        raise ValueError(f"--pipeline {given.pipeline}: {error}") from None
    if isinstance(reader, NumpyReader):
        tree = _scan(given, is_array, ".npy files")
    else:
        wanted, filters = reader.wanted(), getattr(reader, "file_filters", ())
        kinds = f"files that match {', '.join(filters)}" if filters else "images" if reader.gives_files else "samples"
        tree = _scan(given, lambda path: wanted(path) and not is_array(path), kinds)
    return tree, source


def _serialized(flags: PrepFlags, tree: Tree) -> bytes:
    """The one pipeline that the steps come to for every file that they suit."""
    methods, problem = Methods(flags), ""
    firsts: dict[str, Input] = {}  # by digest
    for file in tree:
        try:
            if not (array := flags.opening.array_at(file.path)) or flags.fits_pipeline(array):
                firsts.setdefault(methods.of(file.path, array_at(file.path)).digest, file)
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
        return flags.pipeline(tree.root, array_at(first.path)).serialize()
    except UnicodeEncodeError:
        raise ValueError(f"--save-pipeline: a file cannot hold the path {tree.root}; rename it in UTF-8") from None


def _from_flags(given: argparse.Namespace, flags: PrepFlags) -> tuple[Tree, PrepFlags | bytes]:
    if flags.dtype == "bfloat16" and not given.sparse:
        raise ValueError("--dtype bfloat16 cannot be stored as .npy or Zarr; add --sparse, or use float16")
    tree = _scan(given, trees.is_input, trees.INPUTS)
    flags.opening.check(tree)
    if isinstance(flags.normalize, Figures):
        scales.check(flags.normalize, given.normalize, tree, flags)
    try:
        flags.pipeline(tree.root, None)
    except ValueError:
        if not flags.opening.finds_arrays(tree):  # what suits no image is a mistake, and no fault of the files
            raise
    return tree, _serialized(flags, tree) if given.save_pipeline else flags


def _refuse_strangers(given: argparse.Namespace, names: list[str]) -> None:
    """``names`` are of files in DST that results would replace, and that ``prep`` has no record of."""
    if names and not given.overwrite:
        raise ValueError(
            f"DST {given.destination} has {counted(len(names), 'file')} that prep did not write and would replace, "
            f"such as {names[0]}; give another folder, or add --overwrite"
        )


def _check_pipeline_file(given: argparse.Namespace, tree: Tree, root: str) -> None:
    path = given.save_pipeline
    tree.protect(path, "--save-pipeline")
    protect(given.normalize or "", path, "--save-pipeline")
    if os.path.exists(root) or os.path.dirname(os.path.realpath(path)) != root:  # DST will be made
        check_writable("--save-pipeline", path)
    if os.path.exists(path) and os.path.getsize(path) and not given.overwrite:
        try:
            serialization.read(None, path)
        except (RuntimeError, ValueError):
            raise ValueError(
                f"--save-pipeline {path} exists and is no pipeline; give another name, or add --overwrite"
            ) from None


def _stale_lines(given: argparse.Namespace, stale: list[str]) -> list[str]:
    if not stale:
        return []
    what = counted(len(stale), "stale result")
    head = f"removed {what}:" if given.prune else f"DST keeps {what}, whose input is gone or bad; --prune removes them:"
    rest = [f"and {len(stale) - _STALE_SHOWN:,} more, which --json lists"] if len(stale) > _STALE_SHOWN else []
    return [head, *(f"  {line}" for line in stale[:_STALE_SHOWN] + rest)]


def run(given: argparse.Namespace) -> Report:
    start = time.perf_counter()
    device = given.device if given.scheduler else resolve(given.device)  # each Dask worker has its own
    flags = None if given.pipeline else PrepFlags.of(given)
    tree, source = _from_flags(given, flags) if flags else _from_pipeline(given)
    storing, root, only_key = Storing.of(given, _named_format(given)), os.path.realpath(given.destination), None
    if _named_format(given):
        root, name = os.path.split(os.path.abspath(given.destination))
        root, only_key = os.path.realpath(root), os.path.splitext(name)[0]
    results = Results(tree, storing, only_key)
    was_there = os.path.exists(root)  # a new DST holds neither inputs nor results
    taken = []
    for name in map(results.name, range(len(tree)) if was_there else ()):
        if destination.status_of(path := os.path.join(root, name)):
            tree.protect(path, "the result")
            taken.append(name)
    if given.save_pipeline:
        _check_pipeline_file(given, tree, root)
    if given.prune and tree.unreadable:
        name, problem = next(iter(tree.unreadable.items()))
        raise ValueError(f"--prune cannot tell which inputs are gone, so mend this first: {name}: {problem}")
    if not os.path.exists(ledger.path_in(root)):  # before a ledger is left in somebody else's folder
        _refuse_strangers(given, taken)

    with Sweep(given, tree) as sweep, destination.opened(root, given.overwrite) as folder:
        methods = Methods(source)
        due = [each.number for each in tree if not (taken and results.is_current(each, flags, methods, folder))]
        _refuse_strangers(given, [name for name in taken if name not in results.fresh and not folder.is_recorded(name)])
        if given.save_pipeline and isinstance(source, bytes):
            with replacing(given.save_pipeline) as file:
                file.write(source)
        task = PrepTask(source, device, storing, folder.scratch, flags, large_arrays.most_bytes(len(due), sweep.takers))
        sweep.run(task, map(results.input, due), len(due), lambda share: results.place(share, folder, sweep))
        results.make_large(folder, sweep)
        stale = [name for name in folder.stale(results.fresh) if not tree.input_at(os.path.join(root, name))]
        if tree.is_one_file:  # which says nothing of the inputs of other results
            stale = [name for name in stale if name == results.name(0)]
        if given.prune:
            folder.remove(stale)

    current, seconds = len(results.fresh) - results.written, time.perf_counter() - start
    data = {
        "files": len(tree), "written": results.written, "up_to_date": current, "failed": len(sweep.failures),
        "bytes": results.nbytes, "seconds": round(seconds, 3), "device": device, "failures": sweep.failures,
        "stale": [] if given.prune else stale, "removed": stale if given.prune else [], "passed_over": tree.passed_over,
    }  # fmt: skip
    written = f"{counted(results.written, 'file')} ({size_text(results.nbytes)})"
    lines = [
        f"wrote {written} to {given.destination} in {seconds:.1f} s; "
        f"{current:,} up to date, {len(sweep.failures):,} failed"
    ]
    if renamed := results.count_renamed():
        lines.append(f"to tell them apart, {counted(renamed, 'result')} kept the input's extension in the name")
    if results.in_blocks and device != "cpu":
        lines.append(f"{counted(results.in_blocks, 'array')} went in blocks, which run on the CPU whatever --device is")
    if given.save_pipeline:
        lines.append(f"saved the pipeline as {given.save_pipeline}")
    return Report(data, [*lines, *tree.remarks(), *_stale_lines(given, stale)])
