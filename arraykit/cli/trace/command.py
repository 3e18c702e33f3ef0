"""``arraykit trace``."""

import argparse
import os

from arraykit.cli.output_files import picture_format, protect
from arraykit.cli.terminal import Report, counted, require_extra
from arraykit.cli.trace import memory_plot
from arraykit.cli.trace.replay import replay
from arraykit.files import replacing


def run(given: argparse.Namespace) -> Report:
    require_extra("the plot", "matplotlib", "plot")
    protect(given.file, given.output, "--output")
    kind, result = picture_format(given.output, ["png", "svg", "pdf"]), replay(given.file)
    summary, streams = result.timeline.summary(), len(result.lanes)
    with replacing(given.output) as file:
        memory_plot.draw({os.path.basename(given.file): summary}, file, kind, "reserved, as replayed")
    data = {
        "output": given.output,
        "events": result.timeline.events,
        "streams": streams,
        **memory_plot.figures(summary),
    }
    lines = memory_plot.describe(summary, f"{summary.requests:,} on {counted(streams, 'stream')}")
    return Report(data, [*lines, f"wrote {given.output}"])
