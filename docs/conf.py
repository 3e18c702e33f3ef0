"""Sphinx's settings for ``make docs``.

The pages are plain Markdown, so that they also read well in the repository. What only the site needs is added as Sphinx
reads them: the sidebar, which follows the README's tables of pages, and a page of docstrings for each public module.
"""

import configparser
import enum
import importlib
import inspect
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

from arraykit.data.fields import Field  # noqa: E402
from arraykit.transforms.base import Transform  # noqa: E402
from tests import public_api, stand_ins  # noqa: E402

stand_ins.replace("torch", "jax", "tensorflow")  # the plugins' docstrings need none of them

(_setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
project, release = "arraykit", _setup["metadata"]["version"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
root_doc = "README"
include_patterns = ["*.md", "docs/**.md", "docs/api/*.rst", "tests/softgpu/README.md"]
myst_heading_anchors = 4  # the same anchors as GitHub's
napoleon_numpy_docstring = False
autodoc_typehints = "none"
autodoc_member_order = "bysource"
add_module_names = False
toc_object_entries_show_parents = "hide"
html_theme = "furo"
html_static_path = ["site.css"]
html_css_files = ["site.css"]
html_title = f"arraykit {release}"
html_copy_source = html_show_copyright = False


def entries(module: str, described: dict[Any, str]) -> Iterator[str]:
    """An entry for each public name. A name that an earlier module has described gets a link to there."""
    imported = importlib.import_module(module)
    names = getattr(imported, "__all__", None) or [name for name in vars(imported) if not name.startswith("_")]
    for name in sorted(names, key=str.lower):
        value = getattr(imported, name)
        if not getattr(value, "__module__", "").startswith("arraykit") or isinstance(value, enum.Enum):
            continue  # a constant is listed with its class
        if value in described:
            yield f"``{name}`` is :py:obj:`{described[value]}`."
        elif inspect.isclass(value) and {Field, Transform} & set(value.__mro__[1:]):
            yield f".. autoclass:: {name}"  # its methods are for the loader to call
        elif inspect.isclass(value):
            inherited = "object, dict, tuple, int, str, Enum, IntEnum, StrEnum, BaseException, Mapping"
            yield f".. autoclass:: {name}\n   :members:\n   :undoc-members:\n   :inherited-members: {inherited}"
        elif inspect.isfunction(value):
            yield f".. autofunction:: {name}"
        else:
            yield f".. autodata:: {name}\n   :no-value:"
        described.setdefault(value, f"{module}.{name}")


def write_api_pages(app: Sphinx) -> None:
    shutil.rmtree(folder := ROOT / "docs" / "api", ignore_errors=True)
    folder.mkdir()
    described: dict[Any, str] = {}
    for module in public_api.MODULES:
        parts = [f"{module}\n{'=' * len(module)}", f".. automodule:: {module}", *entries(module, described)]
        (folder / f"{module}.rst").write_text("\n\n".join(parts) + "\n")


def toctree(pages: list[str], *options: str) -> str:
    return "\n".join(["", "```{toctree}", *options, "", *pages, "```", ""])


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    if name == "README":
        for group in source[0].partition("\n## Manual\n")[2].split("\n### ")[1:]:
            pages = re.findall(r"(?m)^\| \[(.+?)\]\((.+?)\.md\)", group)
            caption = f":caption: {group.splitlines()[0]}"
            source[0] += toctree([f"{title} <{page}>" for title, page in pages], ":hidden:", caption)
    elif name == "docs/api":
        source[0] += toctree(["api/*"], ":glob:", ":maxdepth: 1")
    elif name == "docs/testing":
        source[0] += toctree(["The emulated device </tests/softgpu/README>"], ":hidden:")


def mark_up(app: Sphinx, kind: str, name: str, member: Any, options: Any, lines: list[str]) -> None:
    """Links a docstring's mentions of pages, such as ``docs/loader.md``, and shows its ``Example:`` section as code."""
    text = re.sub(r"``(docs/[\w/]+)\.md``", r":doc:`/\1`", "\n".join(lines))
    text = re.sub(r"(?m)^(Examples?)::?\n+(?!.*::$)", r".. rubric:: \1\n\n.. code-block:: python\n\n", text)
    if text.strip() and kind in ("attribute", "data", "property"):
        text = f": {text}"  # or napoleon would take whatever comes before a colon for a type
    lines[:] = text.split("\n")


def skip_classes(app: Sphinx, kind: str, name: str, member: Any, skip: bool, options: Any) -> bool | None:
    """A class that is another's attribute, as ``Init.Const`` is, has an entry of its own."""
    return inspect.isclass(member) or None


def write_index(app: Sphinx, error: Exception | None) -> None:
    if error is None:
        shutil.copy(Path(app.outdir, "README.html"), Path(app.outdir, "index.html"))


def setup(app: Sphinx) -> None:
    app.connect("builder-inited", write_api_pages)
    app.connect("source-read", add_navigation)
    app.connect("autodoc-process-docstring", mark_up, priority=400)  # before napoleon
    app.connect("autodoc-skip-member", skip_classes)
    app.connect("build-finished", write_index)
