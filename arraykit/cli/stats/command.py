"""``arraykit stats``: adding up the files' measurements, and reporting them."""

import argparse
import collections
import dataclasses
import functools
import itertools
import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from arraykit.cli.inputs.opening import ReadOptions
from arraykit.cli.inputs.trees import InputFile, Tree
from arraykit.cli.output_files import check_writable
from arraykit.cli.parallel.runner import JobRunner
from arraykit.cli.stats import percentiles, stats_file
from arraykit.cli.stats.measuring import Large, Measured, Measuring, Tally
from arraykit.cli.stats.moments import ChannelMoments, MomentsTally
from arraykit.cli.terminal import Report, counted, shape_text, table
from arraykit.files import replacing

_SHAPES_KEPT, _SHAPES_SHOWN = 100, 5
_CHANNELS_SHOWN = 256


def _measure(
    runner: JobRunner,
    job: Measuring,
    files: Iterable[InputFile],
    count: int,
    take: Callable[[InputFile, Measured], None],
) -> dict[InputFile, int]:
    """Measure the files. ``take`` gets each good one in order, and then each good part of the large ones.

    Returns the number of parts of each large file.
    """
    large: dict[InputFile, int] = {}

    def take_share(share: list[tuple[InputFile, Measured | Large]]) -> None:
        for file, result in share:
            if isinstance(result, Large):
                large[file] = result.parts
            else:
                take(file, result)

    runner.run(job, files, count, take_share)
    parts = itertools.chain.from_iterable(file.in_parts(range(count)) for file, count in large.items())
    runner.run(job, parts, sum(large.values()), take_share, unit="parts")
    return large


class _Totals:
    """The figures of all files. They are added one by one in a fixed order, so no bit depends on who measured them."""

    def __init__(self, runner: JobRunner, has_axes: bool) -> None:
        self._runner, self._has_axes, self._first = runner, has_axes, ""
        self._kept: tuple[int, ...] = ()
        self._moments = ChannelMoments.empty(0)
        self._shapes: collections.Counter[tuple[int, ...]] = collections.Counter()
        self._dtypes: collections.Counter[str] = collections.Counter()
        self._in_parts: dict[int, tuple[int, Measured]] = {}  # by a large file's number: how many, and their union
        self.numbers: list[int] = []
        """The numbers of the files that are in the figures."""

    def _mismatch(self, measured: Measured) -> str | None:
        if self._has_axes and measured.kept != self._kept and math.prod(measured.kept + self._kept) > 1:
            return f"--axes leaves {shape_text(measured.kept)} of it, and {shape_text(self._kept)} of {self._first}"
        own, wanted = len(measured.found.mean), len(self._moments.mean)
        return f"it has {counted(own, 'channel')}, and {self._first} has {wanted}" if own != wanted else None

    def add(self, file: InputFile, measured: Measured) -> None:
        """A large file counts only once all its parts are there; see ``add_large``."""
        if file.part is not None:
            count, earlier = self._in_parts.get(file.number, (0, None))
            found = earlier.found.joined(measured.found) if earlier else measured.found
            self._in_parts[file.number] = count + 1, measured._replace(found=found)
            return
        if not self._first:
            self._first, self._kept = file.name, measured.kept
            self._moments = ChannelMoments.empty(len(measured.found.mean))
        if problem := self._mismatch(measured):
            self._runner.fail(file.name, f"{problem}; measure them apart")
            return
        self._moments = self._moments.joined(measured.found)
        self._shapes[measured.shape] += measured.samples
        self._dtypes[measured.dtype] += 1
        self.numbers.append(file.number)

    def add_large(self, parts: dict[InputFile, int]) -> None:
        for file, wanted in parts.items():
            count, measured = self._in_parts.get(file.number, (0, None))
            if measured and count == wanted:
                self.add(file, measured)

    def percentiles(self, wanted: tuple[float, ...], run: percentiles.CountingPass) -> dict[str, list[float]]:
        values = percentiles.find(wanted, self._moments.counts, self._dtypes, run)
        return {f"{each:.15g}": row for each, row in zip(wanted, values.tolist(), strict=True)}

    def data(self) -> dict[str, Any]:
        counts, mean, squares, least, most, nonzero = self._moments
        values = sum(math.prod(shape) * files for shape, files in self._shapes.items())
        non_finite = values - int(counts.sum())
        sides = list(zip(*self._shapes, strict=True)) if len(set(map(len, self._shapes))) == 1 else None
        return stats_file.header(self._kept if self._has_axes else None) | {
            "files": len(self.numbers),
            "samples": self._shapes.total(),
            "mean": mean.tolist(),
            "std": np.sqrt(squares / np.maximum(counts, 1)).tolist(),
            "min": np.where(counts, least, 0).tolist(),
            "max": np.where(counts, most, 0).tolist(),
            "values": values,
            "non_finite": non_finite,
            "density": (int(nonzero.sum()) + non_finite) / max(values, 1),
            "dtypes": dict(self._dtypes),
            "shapes": [{"shape": shape, "files": files} for shape, files in self._shapes.most_common(_SHAPES_KEPT)],
            "distinct_shapes": len(self._shapes),
            "min_shape": sides and [min(side) for side in sides],
            "max_shape": sides and [max(side) for side in sides],
            "failures": self._runner.failures,
        }


def _digits(mean: float, std: float) -> int:
    """Seven significant digits, and more where the values differ only in later ones."""
    return 7 + (min(int(math.log10(abs(mean)) - math.log10(std)), 10) if abs(mean) > 100 * std > 0 else 0)


def _lines(data: dict[str, Any]) -> list[str]:
    shapes = ", ".join(f"{shape_text(each['shape'])} ({each['files']:,})" for each in data["shapes"][:_SHAPES_SHOWN])
    if data["distinct_shapes"] > _SHAPES_SHOWN:
        shapes += f" and {data['distinct_shapes'] - _SHAPES_SHOWN:,} more"
    facts = [
        ["files", f"{data['files']:,}" + (f", and {len(data['failures']):,} that failed" if data["failures"] else "")],
        ["dtypes", ", ".join(f"{dtype} ({files:,})" for dtype, files in data["dtypes"].items())],
        ["shapes", shapes],
    ]
    if data["samples"] != data["files"]:
        facts.insert(1, ["samples", f"{data['samples']:,}"])
    if data["min_shape"] != data["max_shape"]:
        facts.append(["sides", f"from {shape_text(data['min_shape'])} to {shape_text(data['max_shape'])}"])
    facts.append(["density", f"{100 * data['density']:.4g}% of {data['values']:,} values are not zero"])
    if data["non_finite"]:
        facts.append(["left out", f"{data['non_finite']:,} that are NaN or infinite"])
    columns = {name: data[name] for name in ("mean", "std", "min", "max")}
    columns |= {f"{name}%": values for name, values in data.get("percentiles", {}).items()}
    sides = [side for side in data.get("figures_shape", ()) if side > 1] or [len(data["mean"])]
    rows = [["place" if "figures_shape" in data else "channel", *columns]]
    for index, place in enumerate(itertools.islice(np.ndindex(*sides), _CHANNELS_SHOWN)):
        digits = _digits(data["mean"][index], data["std"][index])
        figures = (f"{values[index]:.{7 if name == 'std' else digits}g}" for name, values in columns.items())
        rows.append([",".join(map(str, place)), *figures])
    rest = [f"and {more:,} more, which --json lists"] if (more := len(data["mean"]) - _CHANNELS_SHOWN) > 0 else []
    return [*table(facts), "", *table(rows), *rest]


def _pass_again(
    runner: JobRunner,
    job: Measuring,
    files: list[InputFile],
    tally: Callable[[int], Tally],
    take: Callable[[Any], None],
) -> None:
    """With the first three arguments, a ``percentiles.CountingPass`` over files that were all good a moment ago."""
    before = len(runner.failures)
    _measure(runner, dataclasses.replace(job, tally=tally), files, len(files), lambda _, each: take(each.found))
    if len(runner.failures) > before:
        raise RuntimeError(f"{runner.failures[before]['file']} could not be read again for --percentiles; run again")


def run(args: argparse.Namespace) -> Report:
    opening = ReadOptions.of(args)
    tree = Tree(args.source)
    opening.check(tree)
    if args.output:
        tree.protect(args.output, "--output")
        check_writable("--output", args.output)
    with JobRunner(args, tree) as runner:
        totals, job = _Totals(runner, args.axes is not None), Measuring(opening, args.axes, MomentsTally)
        totals.add_large(_measure(runner, job, tree, len(tree), totals.add))
        data = totals.data() | {"passed_over": tree.passed_over}
        if args.percentiles and totals.numbers:
            again = functools.partial(_pass_again, runner, job, [tree[number] for number in totals.numbers])
            data["percentiles"] = totals.percentiles(args.percentiles, again)
            if changed := next((tree[number].name for number in totals.numbers if tree.has_changed(number)), None):
                raise RuntimeError(f"{changed} changed between the passes of --percentiles; run again")
    if not data["files"]:
        return Report(data, [f"none of {counted(len(tree), 'file')} could be measured, so nothing was written"])
    if not args.output:
        return Report(
            data, [*_lines(data), "", *tree.remarks(), "to keep them for 'prep --normalize FILE', add --output FILE"]
        )
    with replacing(args.output) as file:
        fields = (f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in data.items())
        file.write(("{\n" + ",\n".join(fields) + "\n}\n").encode())
    return Report(data, [*_lines(data), "", *tree.remarks(), f"wrote {args.output}"])
