"""Draws ``speed.png`` from the first table of ``performance.md``, so that the two agree. ``make docs`` runs it."""

import re
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
_ROW = re.compile(r"(?m)^\| ([^|]*) \| ([^|]+) \| ([\d.]+)x(?: to ([\d.]+)x)? \|")


def rows() -> list[tuple[str, str, float, float]]:
    """Each job, its peer, and the lowest and highest of our speeds over that peer."""
    found = _ROW.findall((HERE / "performance.md").read_text().partition("\n## ")[0])
    return [(job.replace("`", ""), peer, float(low), float(high or low)) for job, peer, low, high in found]


def draw(path: Path) -> None:
    jobs, peers, lows, highs = zip(*rows(), strict=True)
    places = range(len(jobs))
    figure = Figure(figsize=(8.6, 0.8 + 0.25 * len(jobs)), dpi=110, layout="constrained")
    axes = figure.subplots()
    axes.barh(places, highs, height=0.7, color="#a9c8e8", label="highest measured")
    axes.barh(places, lows, height=0.7, color="#1f5fa8", label="lowest measured")
    for place, peer, low, high in zip(places, peers, lows, highs, strict=True):
        speed = f"{low:g}x" if low == high else f"{low:g}x to {high:g}x"
        axes.annotate(f"{speed} {peer}", (max(high, 1), place), (4, 0), textcoords="offset points", va="center", size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(places, jobs, fontsize=8)
    axes.set(xlim=(0, 1.45 * max(highs)), ylim=(len(jobs) - 0.4, -0.6))
    axes.set_xlabel("speed over the peer, with two CPU threads each; at the line, they are equal", fontsize=8)
    axes.tick_params(labelsize=8, left=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", fontsize=8, frameon=False, reverse=True)
    figure.savefig(path)


if __name__ == "__main__":
    draw(HERE / "speed.png")
