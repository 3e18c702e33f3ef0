"""``arraykit prep``, from the arguments to the report. The engine is imported only if needed, so arrays start fast."""

import argparse
import functools
import os
import time

from arraykit.cli.inputs import trees
from arraykit.cli.inputs.trees import Tree, Wanted
from arraykit.cli.parallel.runner import JobRunner
from arraykit.cli.prep import destination, manifest, scale_check
from arraykit.cli.prep.blockwise import large_arrays
from arraykit.cli.prep.flags import PrepFlags
from arraykit.cli.prep.result_files import Storing
from arraykit.cli.prep.results import PrepResults
from arraykit.cli.prep.task import PrepTask
from arraykit.cli.stats.stats_file import Figures
from arraykit.cli.terminal import Report, counted, size_text
from arraykit.device import resolve
from arraykit.files import replacing

_STALE_SHOWN = 10


def _is_within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def _named_format(args: argparse.Namespace) -> str | None:
    """Return the format that DST names, if DST is the name of SRC's only result and not a folder."""
    ending = os.path.splitext(os.path.normpath(args.destination))[1]
    is_named = ending == ".zarr" or (ending == ".npy" and not os.path.isdir(args.destination))
    return ending[1:] if is_named and trees.is_one_file(args.source) else None


def _scan(args: argparse.Namespace, wanted: Wanted, kinds: str) -> Tree:
    """List the inputs, and refuse a DST in which results would mix with them."""
    source, target = os.path.realpath(args.source), os.path.realpath(args.destination)
    if os.path.lexists(target) and not os.path.isdir(target) and not _named_format(args):
        raise ValueError(f"DST {args.destination} is not a folder; give a folder for the results")
    if source == target:
        raise ValueError(f"DST {args.destination} is SRC itself; give another folder for the results")
    is_inside = _is_within(target, source)
    if trees.is_one_file(args.source):
        if is_inside:
            raise ValueError(f"DST {args.destination} lies in the Zarr folder that is SRC; give another folder")
        return Tree(args.source, wanted, kinds)
    if target.endswith(".zarr") and os.path.isdir(source):
        raise ValueError(
            f"DST {args.destination} is named as one array, but SRC is a folder, whose every file gives one; give a "
            "folder of another name, with --format zarr"
        )
    is_ours = is_inside and os.path.isdir(os.path.join(target, manifest.OWN_FOLDER))
    tree = Tree(args.source, wanted, kinds, skipped=target if is_ours else None)
    if is_inside and any(_is_within(name, os.path.relpath(target, source)) for name in tree.names):
        raise ValueError(f"DST {args.destination} is a part of SRC that has inputs; give another folder")
    if _is_within(source, target) and any(_is_within(name, os.path.relpath(source, target)) for name in tree.names):
        raise ValueError(f"DST {args.destination} holds SRC, and some results would land in that; give another folder")
    return tree


def _from_flags(args: argparse.Namespace, flags: PrepFlags) -> tuple[Tree, PrepFlags | bytes]:
    if flags.dtype == "bfloat16" and not args.sparse:
        raise ValueError("--dtype bfloat16 cannot be stored as .npy or Zarr; add --sparse, or use float16")
    tree = _scan(args, trees.is_input, trees.INPUTS)
    flags.opening.check(tree)
    if isinstance(flags.normalize, Figures):
        scale_check.check(flags.normalize, args.normalize, tree, flags)
    if not flags.opening.finds_arrays(tree):  # what suits no image is a mistake, and no fault of the files
        from arraykit.cli.prep.batched.flag_pipelines import pipeline_for

        pipeline_for(flags, tree.root, None)
    if not args.save_pipeline:
        return tree, flags
    from arraykit.cli.prep.batched import pipeline_files

    return tree, pipeline_files.serialized(flags, tree)


def _refuse_strangers(args: argparse.Namespace, names: list[str]) -> None:
    """Refuse, unless ``--overwrite``, to replace ``names``: the files in DST that ``prep`` has no record of."""
    if names and not args.overwrite:
        raise ValueError(
            f"DST {args.destination} has {counted(len(names), 'file')} that prep did not write and would replace, "
            f"such as {names[0]}; give another folder, or add --overwrite"
        )


def _stale_lines(args: argparse.Namespace, stale: list[str]) -> list[str]:
    if not stale:
        return []
    what = counted(len(stale), "stale result")
    head = f"removed {what}:" if args.prune else f"DST keeps {what}, whose input is gone or bad; --prune removes them:"
    rest = [f"and {len(stale) - _STALE_SHOWN:,} more, which --json lists"] if len(stale) > _STALE_SHOWN else []
    return [head, *(f"  {line}" for line in stale[:_STALE_SHOWN] + rest)]


def run(args: argparse.Namespace) -> Report:
    start = time.perf_counter()
    device = args.device if args.scheduler else resolve(args.device)  # each Dask worker has its own
    if args.pipeline or args.save_pipeline:
        from arraykit.cli.prep.batched import pipeline_files
    flags = None if args.pipeline else PrepFlags.of(args)
    tree, source = _from_flags(args, flags) if flags else pipeline_files.read(args, functools.partial(_scan, args))
    storing, root, only_key = Storing.of(args, _named_format(args)), os.path.realpath(args.destination), None
    if _named_format(args):
        root, name = os.path.split(os.path.abspath(args.destination))
        root, only_key = os.path.realpath(root), os.path.splitext(name)[0]
    results = PrepResults(tree, storing, only_key)
    was_there = os.path.exists(root)  # a new DST holds neither inputs nor results
    taken = []
    for name in map(results.name, range(len(tree)) if was_there else ()):
        if destination.status_of(path := os.path.join(root, name)):
            tree.protect(path, "the result")
            taken.append(name)
    if args.save_pipeline:
        pipeline_files.check_target(args, tree, root)
    if args.prune and tree.unreadable:
        name, problem = next(iter(tree.unreadable.items()))
        raise ValueError(f"--prune cannot tell which inputs are gone, so mend this first: {name}: {problem}")
    if not os.path.exists(manifest.path_in(root)):  # before a manifest is left in somebody else's folder
        _refuse_strangers(args, taken)

    with JobRunner(args, tree) as runner, destination.opened(root, args.overwrite) as folder:
        due = results.due(source, flags, folder) if taken else range(len(tree))
        _refuse_strangers(args, [name for name in taken if name not in results.fresh and not folder.is_recorded(name)])
        if args.save_pipeline and isinstance(source, bytes):
            with replacing(args.save_pipeline) as file:
                file.write(source)
        task = PrepTask(
            source, device, storing, folder.scratch, flags, large_arrays.most_bytes(len(due), runner.parallelism)
        )
        runner.run(task, map(results.input, due), len(due), lambda share: results.place(share, folder, runner))
        results.make_large(folder, runner)
        stale = [name for name in folder.stale(results.fresh) if not tree.input_at(os.path.join(root, name))]
        if tree.is_one_file:  # which says nothing of the inputs of other results
            stale = [name for name in stale if name == results.name(0)]
        if args.prune:
            folder.remove(stale)

    current, seconds = len(results.fresh) - results.written, time.perf_counter() - start
    data = {
        "files": len(tree), "written": results.written, "up_to_date": current, "failed": len(runner.failures),
        "bytes": results.nbytes, "seconds": round(seconds, 3), "device": device, "failures": runner.failures,
        "stale": [] if args.prune else stale, "removed": stale if args.prune else [], "passed_over": tree.passed_over,
    }  # fmt: skip
    written = f"{counted(results.written, 'file')} ({size_text(results.nbytes)})"
    lines = [
        f"wrote {written} to {args.destination} in {seconds:.1f} s; "
        f"{current:,} up to date, {len(runner.failures):,} failed"
    ]
    if renamed := results.renamed:
        lines.append(f"to tell them apart, {counted(renamed, 'result')} kept the input's extension in the name")
    if results.in_blocks and device != "cpu":
        lines.append(f"{counted(results.in_blocks, 'array')} went in blocks, which run on the CPU whatever --device is")
    if args.save_pipeline:
        lines.append(f"saved the pipeline as {args.save_pipeline}")
    return Report(data, [*lines, *tree.remarks(), *_stale_lines(args, stale)])
