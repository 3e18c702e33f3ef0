"""The picture and the words that ``trace`` and ``run --report`` give of a pool's memory."""

import os
import warnings
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from arraykit.cli.terminal import counted, size_text, table, unit_for
from arraykit.errors import printable
from arraykit.memory.tracing.observers import BETWEEN_FRAMES
from arraykit.memory.tracing.timeline import Point, Summary

_OWNERS_SHOWN = 8
_LONGEST_LABEL = 110
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}


def _short(origin: str) -> str:
    """A stack with the files' names alone."""
    return BETWEEN_FRAMES.join(map(os.path.basename, origin.split(BETWEEN_FRAMES))) or "(no line of the program)"


def _names_owners(summary: Summary) -> bool:
    return any(owner.origin for owner in summary.owners)


def figures(summary: Summary) -> dict[str, Any]:
    return {
        "allocations": summary.requests,
        "peak_live_bytes": summary.peak_live,
        "peak_reserved_bytes": summary.peak_reserved,
        "peak_spilled_bytes": summary.peak_spilled,
        "final_live_bytes": summary.final_live,
        "peak_owners": [
            {"origin": owner.origin, "bytes": owner.nbytes, "blocks": owner.blocks}
            for owner in summary.owners
            if _names_owners(summary)
        ],
    }


def describe(summary: Summary, requests: str) -> list[str]:
    live, reserved, spilled = summary.peak_live, summary.peak_reserved, summary.peak_spilled
    rows = [
        ["requests", requests],
        ["peak live", size_text(live)],
        [
            "peak reserved",
            size_text(reserved) + (f", {reserved / live:.2f} times that" if live and not spilled else ""),
        ],
        *([["peak spilled", size_text(spilled)]] if spilled else []),
        ["live at the end", size_text(summary.final_live)],
    ]
    if not _names_owners(summary):
        return table(rows)
    owners = [
        [f"  {size_text(owner.nbytes)}", counted(owner.blocks, "block"), _short(owner.origin)]
        for owner in summary.owners[:_OWNERS_SHOWN]
    ]
    return [*table(rows), "the peak belongs to", *table(owners)]


def _draw_curve(axes: Any, summary: Summary, reserved_label: str) -> None:
    from matplotlib.ticker import MaxNLocator

    events, seconds, *sizes = np.array([Point(0, 0, 0, 0, 0, 0), *summary.points], float).T
    unit, scale = unit_for(max(summary.peak_reserved, summary.peak_live))
    least, most, reserved, spilled = np.array(sizes) / scale
    when = seconds if seconds[-1] else events
    axes.plot(when, reserved, drawstyle="steps-post", color="tab:orange", label=reserved_label)
    # A point may stand for many events, so its whole range is drawn.
    axes.fill_between(when, least, most, step="post", color="tab:blue", linewidth=0)
    axes.plot(when, most, drawstyle="steps-post", color="tab:blue", linewidth=0.8, label="live")
    if summary.peak_spilled:
        axes.plot(when, spilled, drawstyle="steps-post", color="tab:red", linewidth=0.8, label="spilled")
    axes.plot(when[most.argmax()], most.max(), "o", color="black", markersize=4, label="the peak")
    axes.set(xlabel="seconds" if seconds[-1] else "allocations and frees so far", ylabel=unit, xlim=0, ylim=0)
    if not seconds[-1]:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_owners(axes: Any, summary: Summary) -> None:
    bars = [
        (printable(_short(owner.origin))[:_LONGEST_LABEL], owner.nbytes) for owner in summary.owners[:_OWNERS_SHOWN]
    ]
    if rest := summary.peak_live - sum(nbytes for _, nbytes in bars):
        bars.append(("all others", rest))
    unit, scale = unit_for(summary.peak_live)
    axes.barh(range(len(bars)), [nbytes / scale for _, nbytes in bars], color="tab:blue", alpha=0.3)
    for row, (label, nbytes) in enumerate(bars):
        text = f" {size_text(nbytes)}   {label}"
        axes.text(0, row, text, va="center", fontsize=9, clip_on=True, **_PLAIN_TEXT)
    axes.set(xlabel=f"{unit} at the peak, by the line that asked, and its callers", yticks=[])
    axes.set_ylim(max(len(bars), 4) - 0.5, -0.5)


def draw(summaries: Mapping[str, Summary], file: IO[bytes], kind: str, reserved_label: str = "reserved") -> None:
    """For each title: the curve, and under it the owners of the peak, if they are known."""
    from matplotlib.figure import Figure

    heights = [height for each in summaries.values() for height in ([4, 2.5] if _names_owners(each) else [5])] or [1]
    figure = Figure(figsize=(10, sum(heights)), dpi=120, layout="constrained")
    panels = iter(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    for title, summary in summaries.items():
        _draw_curve(axes := next(panels), summary, reserved_label)
        figures = f"peak live {size_text(summary.peak_live)}, reserved {size_text(summary.peak_reserved)}"
        if summary.peak_spilled:
            figures += f", spilled {size_text(summary.peak_spilled)}"
        axes.set_title(f"{printable(title)}\n{counted(summary.requests, 'request')}; {figures}", **_PLAIN_TEXT)
        if _names_owners(summary):
            _draw_owners(next(panels), summary)
    if not summaries:
        (axes := next(panels)).set_axis_off()
        axes.text(0.5, 0.5, "The pool had no requests.", ha="center", va="center")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # of a name, which the font may lack
        figure.savefig(file, format=kind)
