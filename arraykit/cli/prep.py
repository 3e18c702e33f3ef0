"""``arraykit prep``."""

import argparse
import contextlib
import dataclasses
import os
import time

from arraykit.cli import destination, recipes, trees
from arraykit.cli.destination import Destination, Finished
from arraykit.cli.prep_task import Made, PrepTask
from arraykit.cli.recipes import Recipe
from arraykit.cli.steps import Steps
from arraykit.cli.sweep import Sweep
from arraykit.cli.terminal import Report, counted, size_text
from arraykit.cli.trees import Input, Tree, Wanted, array_at, is_array
from arraykit.cli.writing import check_writable, protect
from arraykit.device import resolve
from arraykit.files import replacing
from arraykit.pipeline import image_files, listing, serialization
from arraykit.pipeline.errors import SampleError
from arraykit.pipeline.numpy_reader import NumpyReader


def _is_within(path: str, folder: str) -> bool:
    return path.startswith(os.path.join(folder, ""))


def _scan(given: argparse.Namespace, wanted: Wanted, kinds: str) -> Tree:
    """The inputs, of which none is an earlier result, and among which no result will land."""
    source, target = os.path.realpath(given.source), os.path.realpath(given.destination)
    if os.path.lexists(target) and not os.path.isdir(target):
        raise ValueError(f"DST {given.destination} is not a folder; give a folder for the results")
    if source == target:
        raise ValueError(f"DST {given.destination} is SRC itself; give another folder for the results")
    is_ours = os.path.isdir(os.path.join(target, destination.OWN_FOLDER))

    def is_taken(path: str) -> bool:
        if not wanted(path):
            return False
        if not _is_within(target, source) or not _is_within(path, target):
            return True
        if not is_ours:
            raise ValueError(f"DST {given.destination} is a part of SRC that has inputs; give another folder")
        return False

    tree = Tree(given.source, is_taken, kinds)
    if _is_within(source, target) and any(_is_within(name, os.path.relpath(source, target)) for name in tree.names):
        raise ValueError(f"DST {given.destination} holds SRC, and some results would land in that; give another folder")
    return tree


def _from_pipeline(given: argparse.Namespace) -> tuple[Tree, bytes]:
    if flags := [field.name.replace("_", "-") for field in dataclasses.fields(Steps) if getattr(given, field.name)]:
        raise ValueError(f"--{flags[0]} cannot go with --pipeline, which has the steps; give only one")
    graph, settings = serialization.read(None, given.pipeline)
    try:
        reader = recipes.usable(graph).reader
    except ValueError as error:
        raise ValueError(f"--pipeline {given.pipeline}: {error}") from None
    if isinstance(reader, NumpyReader):
        tree = _scan(given, is_array, ".npy files")
    else:
        wanted = listing.matcher(reader.file_filters) if reader.file_filters else image_files.is_image
        kinds = f"files that match {', '.join(reader.file_filters)}" if reader.file_filters else "images"
        tree = _scan(given, lambda path: wanted(path) and not is_array(path), kinds)
    return tree, serialization.write(graph, settings, None)


def _serialized(steps: Steps, tree: Tree) -> bytes:
    """The one pipeline that the steps come to for every file that they suit."""
    recipe, problem = Recipe(steps), ""
    firsts: dict[str, Input] = {}  # by digest
    for file in tree:
        try:
            firsts.setdefault(recipe.method(array_at(file.path)).digest, file)
        except (SampleError, ValueError) as error:
            problem = problem or f"{file.name}: {getattr(error, 'problem', error)}"
    if not firsts:
        raise ValueError(f"--save-pipeline: the steps suit no file of SRC. {problem}")
    first, *others = firsts.values()
    if others:
        raise ValueError(
            f"--save-pipeline: {first.name} and {others[0].name} need different pipelines, as they differ in kind, "
            "dtype or axes; run each kind apart, or leave the flag out"
        )
    try:
        return steps.pipeline(tree.root, array_at(first.path)).serialize()
    except UnicodeEncodeError:
        raise ValueError(f"--save-pipeline: a file cannot hold the path {tree.root}; rename it in UTF-8") from None


def _from_flags(given: argparse.Namespace) -> tuple[Tree, Steps | bytes]:
    steps = Steps.of(given)
    if steps.dtype == "bfloat16" and not given.sparse:
        raise ValueError("--dtype bfloat16 cannot be stored as .npy; add --sparse, or use float16")
    tree = _scan(given, trees.is_input, "images or .npy files")
    tree.check_layout(steps.input_layout)
    if not any(map(is_array, tree.names)):  # what suits no image is a mistake, and no fault of the files
        steps.pipeline(tree.root, None)
    return tree, _serialized(steps, tree) if given.save_pipeline else steps


class _Results:
    """The names of a tree's results, and the count of those that took their places."""

    def __init__(self, tree: Tree, sparse: bool) -> None:
        self._tree, self._sparse, self._keys = tree, sparse, destination.keys_of(tree.names)
        self.written = self.nbytes = 0

    def name(self, number: int) -> str:
        return destination.output_name(self._keys[number], self._sparse)

    def input(self, number: int) -> Input:
        return self._tree[number]._replace(key=self._keys[number])

    def count_renamed(self) -> int:
        return sum(key != os.path.splitext(name)[0] for key, name in zip(self._keys, self._tree.names, strict=True))

    def _origin(self, number: int, stamp: str) -> str:
        return f"{stamp} {self._tree.version(number)}"

    def is_current(self, file: Input, recipe: Recipe, folder: Destination) -> bool:
        with contextlib.suppress(SampleError, ValueError, OSError):  # making it will say what is wrong
            if folder.has(name := self.name(file.number)):
                method = recipe.method(array_at(file.path))
                return folder.is_current(name, self._origin(file.number, method.stamp(file.number)))
        return False

    def place(self, share: list[tuple[Input, Made]], folder: Destination, sweep: Sweep) -> None:
        finished = [Finished(self.name(f.number), self._origin(f.number, made.stamp), made.path) for f, made in share]
        for (file, _), result, outcome in zip(share, finished, folder.place(finished), strict=True):
            if isinstance(outcome, OSError):
                sweep.fail(file.name, f"its result {result.name} cannot be written ({outcome.strerror})")
            else:
                self.written += 1
                self.nbytes += outcome


def run(given: argparse.Namespace) -> Report:
    start = time.perf_counter()
    device = given.device if given.scheduler else resolve(given.device)  # each Dask worker has its own
    tree, source = _from_pipeline(given) if given.pipeline else _from_flags(given)
    results, root = _Results(tree, given.sparse), os.path.realpath(given.destination)
    was_there = os.path.exists(root)  # a new DST holds neither inputs nor results
    for number in range(len(tree)) if was_there else ():
        tree.protect(os.path.join(root, results.name(number)), "the result")
    if given.save_pipeline:
        tree.protect(given.save_pipeline, "--save-pipeline")
        protect(given.normalize or "", given.save_pipeline, "--save-pipeline")
        if was_there or os.path.dirname(os.path.realpath(given.save_pipeline)) != root:  # DST will be made
            check_writable("--save-pipeline", given.save_pipeline)

    with Sweep(given, tree) as sweep, destination.opened(root) as folder:
        if given.save_pipeline and isinstance(source, bytes):
            with replacing(given.save_pipeline) as file:
                file.write(source)
        recipe = Recipe(source)
        stale = [each.number for each in tree if not (was_there and results.is_current(each, recipe, folder))]
        task = PrepTask(source, device, given.sparse, folder.scratch)
        sweep.run(task, map(results.input, stale), len(stale), lambda share: results.place(share, folder, sweep))

    current, seconds = len(tree) - len(stale), time.perf_counter() - start
    data = {
        "files": len(tree), "written": results.written, "up_to_date": current, "failed": len(sweep.failures),
        "bytes": results.nbytes, "seconds": round(seconds, 3), "device": device, "failures": sweep.failures,
    }  # fmt: skip
    written = f"{counted(results.written, 'file')} ({size_text(results.nbytes)})"
    lines = [
        f"wrote {written} to {given.destination} in {seconds:.1f} s; "
        f"{current:,} up to date, {len(sweep.failures):,} failed"
    ]
    if renamed := results.count_renamed():
        lines.append(f"to tell them apart, {counted(renamed, 'result')} kept the input's extension in the name")
    if given.save_pipeline:
        lines.append(f"saved the pipeline as {given.save_pipeline}")
    return Report(data, lines)
