"""The manual's code blocks, and the program that follows a page as a reader would."""

import re

from tests.processes import ROOT

BLOCKS = {
    page.relative_to(ROOT).as_posix().removeprefix("docs/"): re.findall(r"```(.*)\n((?s:.*?))```", page.read_text())
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
}
"""The language and the text of each block, by page. The language ``text`` is what earlier blocks print."""


def code(page, language):
    return [block for kind, block in BLOCKS[page] if kind == language]


def as_python(kind, block):
    """Python that does what a tutorial asks: it runs a block, or saves one whose first line is a file's name."""
    if kind == "sh":
        script = 'arraykit() { "$0" -m arraykit "$@"; }\n' + block
        return f"import subprocess, sys; subprocess.check_call(['bash', '-ec', {script!r}, sys.executable], stderr=1)"
    if named := re.match(r"# (\w+\.py)\n", block):
        return f"import pathlib; pathlib.Path({named[1]!r}).write_text({block!r})"
    return block if kind == "python" else ""


def missing_lines(shown, printed):
    """The lines of ``shown`` that were not printed. Numbers and spacing may differ, and ``...`` stands for anything."""

    def plain(text):
        return re.sub(r" +", " ", re.sub(r"\d[\d,.]*", "0", text))

    lines, printed = shown.splitlines(), plain(printed)
    return [line for line in lines if not re.search(".*".join(map(re.escape, plain(line).split("..."))), printed)]
