"""``arraykit trace``."""

import argparse
import os
import warnings

import numpy as np

from arraykit.cli.replay import Point, replay
from arraykit.cli.terminal import Report, counted, printable, require_extra, size_text, table, unit_for
from arraykit.cli.writing import picture_format, protect
from arraykit.files import replacing


def _plot(points: list[Point], title: str, path: str, kind: str) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    events, *sizes = np.array([Point(0, 0, 0, 0), *points]).T
    unit, scale = unit_for(max(point.reserved for point in points))
    least, most, reserved = np.array(sizes) / scale
    figure = Figure(figsize=(10, 5), dpi=120, layout="constrained")
    axes = figure.subplots()
    axes.plot(events, reserved, drawstyle="steps-post", color="tab:orange", label="reserved, as replayed")
    # A point may stand for many events, so its whole range is drawn.
    axes.fill_between(events, least, most, step="post", color="tab:blue", linewidth=0)
    axes.plot(events, most, drawstyle="steps-post", color="tab:blue", linewidth=0.8, label="live")
    axes.set(xlabel="allocations and frees so far", ylabel=unit, xlim=0, ylim=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(title, parse_math=False, usetex=False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with replacing(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # of the title, which the font may lack
        figure.savefig(file, format=kind)


def run(given: argparse.Namespace) -> Report:
    require_extra("the plot", "matplotlib", "plot")
    protect(given.file, given.output, "--output")
    kind, result = picture_format(given.output, ["png", "svg", "pdf"]), replay(given.file)
    live, reserved = max(each.most_live for each in result.points), max(each.reserved for each in result.points)
    _plot(result.points, printable(os.path.basename(given.file)), given.output, kind)
    data = {
        "output": given.output, "events": result.events, "allocations": result.allocations,
        "streams": len(result.lanes), "peak_live_bytes": live, "peak_reserved_bytes": reserved,
        "final_live_bytes": result.live,
    }  # fmt: skip
    rows = [
        ["requests", f"{result.allocations:,} on {counted(len(result.lanes), 'stream')}"],
        ["peak live", size_text(live)],
        ["peak reserved", size_text(reserved) + (f", {reserved / live:.2f} times that" if live else "")],
        ["live at the end", size_text(result.live)],
    ]
    return Report(data, [*table(rows), f"wrote {given.output}"])
