"""The report of ``arraykit run``: a summary and a plot for each process and device that used the pool."""

import base64
import html
import io
import json
import os
import shlex
import sys
from typing import Any

from arraykit.cli.output_files import check_writable, protect
from arraykit.cli.terminal import require_extra
from arraykit.cli.trace import memory_plot
from arraykit.errors import printable
from arraykit.files import replacing
from arraykit.memory.tracing.recorder import read_summaries
from arraykit.memory.tracing.timeline import Summary

_PICTURES = ("png", "svg", "pdf")
_TEXTS = ("txt", "json")
_MOST_PLOTS = 8

_PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<title>GPU memory of {title}</title>
<body style="font-family: sans-serif; max-width: 60em; margin: 2em auto">
<h1>GPU memory</h1>
<pre>{summary}</pre>
<img src="data:image/png;base64,{picture}" style="max-width: 100%" alt="Memory over time, and who owns its peak">
</body>
</html>
"""


def _split(path: str) -> tuple[str, str]:
    stem, extension = os.path.splitext(path)
    return stem, extension[1:].lower()


def check(path: str, script: str) -> None:
    """Refuses now what could not be written once the program has run."""
    stem, kind = _split(path)
    if kind not in ("html", *_PICTURES, *_TEXTS):
        raise ValueError(f"--report must end in one of .html, .png, .svg, .pdf, .txt, .json, got {path}")
    require_extra("--report", "matplotlib", "plot")
    for each in [path, f"{stem}.png"] if kind in _TEXTS else [path]:
        check_writable("--report", each)
        protect(script, each, "--report")


def deliver(folder: str, main: int, words: list[str], status: int, path: str | None, as_json: bool) -> None:
    """Writes the report, and prints its summary. ``main`` is the id of the program's first process."""
    found = sorted(read_summaries(folder).items(), key=lambda item: (item[0][0] != main, item[0]))
    summaries = {
        f"{'the program' if process == main else f'process {process}'} on cuda:{device}": summary
        for (process, device), summary in found
    }
    command = printable(shlex.join(words))
    lines = [f"{command} ended with status {status}"]
    for title, summary in summaries.items():
        lines += ["", title, *memory_plot.describe(summary, f"{summary.requests:,}")]
    if not summaries:
        lines.append("The pool had no requests. It serves CuPy and Numba, and torch only with --torch.")
    data: dict[str, Any] = {
        "command": words,
        "status": status,
        "pools": [
            {"process": process, "main": process == main, "device": f"cuda:{device}", **memory_plot.figures(summary)}
            for (process, device), summary in found
        ],
    }
    data["output"] = written = _write(path, command, summaries, lines, data) if path else []
    if as_json:
        print(json.dumps(data), flush=True)
    else:  # standard output is the program's
        print("\n".join([*lines, printable(f"wrote {' and '.join(written)}")]), file=sys.stderr, flush=True)


def _write(path: str, command: str, summaries: dict[str, Summary], lines: list[str], data: dict[str, Any]) -> list[str]:
    stem, kind = _split(path)
    largest = sorted(summaries, key=lambda title: -summaries[title].peak_live)[:_MOST_PLOTS]
    picture = io.BytesIO()
    plotted = {title: summary for title, summary in summaries.items() if title in largest}
    memory_plot.draw(plotted, picture, kind if kind in _PICTURES else "png")
    text = "\n".join(lines) + "\n"
    if kind in _PICTURES:
        files = {path: picture.getvalue()}
    elif kind in _TEXTS:
        files = {path: (json.dumps(data) if kind == "json" else text).encode(), f"{stem}.png": picture.getvalue()}
    else:
        encoded = base64.b64encode(picture.getvalue()).decode()
        files = {path: _PAGE.format(title=html.escape(command), summary=html.escape(text), picture=encoded).encode()}
    for name, content in files.items():
        with replacing(name) as file:
            file.write(content)
    return list(files)
