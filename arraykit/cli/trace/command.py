"""``arraykit trace``: plotting live and reserved memory from the file that ``TensorPool.trace`` wrote."""

import argparse
import os

from arraykit.cli.output_files import picture_format, protect
from arraykit.cli.terminal import Report, counted, require_extra
from arraykit.cli.trace import memory_plot
from arraykit.cli.trace.replay import replay
from arraykit.files import replacing


def run(args: argparse.Namespace) -> Report:
    require_extra("the plot", "matplotlib", "plot")
    protect(args.file, args.output, "--output")
    kind, result = picture_format(args.output, ["png", "svg", "pdf"]), replay(args.file)
    summary, streams = result.timeline.summary(), len(result.work_queues)
    with replacing(args.output) as file:
        memory_plot.draw({os.path.basename(args.file): summary}, file, kind, "reserved, as replayed")
    data = {
        "output": args.output,
        "events": result.timeline.events,
        "streams": streams,
        **memory_plot.figures(summary),
    }
    lines = memory_plot.describe(summary, f"{summary.requests:,} on {counted(streams, 'stream')}")
    return Report(data, [*lines, f"wrote {args.output}"])
