"""No module of the package imports itself, however indirectly. Imports inside functions count too."""

import ast
import graphlib
import os
from pathlib import Path

import pytest

import arraykit


def imports_of(root):
    """For each module under the package's folder ``root``, those of them that it names in an import."""
    paths = {}
    for folder, _, names in os.walk(root, followlinks=True):
        for path in (Path(folder, name) for name in names if name.endswith(".py")):
            paths[".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")] = path
    folders = {module.rpartition(".")[0] for module in paths}  # `kernels` has no __init__.py
    graph = {module: set() for module in paths}
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                members = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[module] |= {member if member in paths or member in folders else node.module for member in members}
    return {module: imported & paths.keys() for module, imported in graph.items()}


def test_there_is_no_cycle():
    graph = imports_of(Path(arraykit.__file__).parent)
    assert "arraykit.kernels.pixels" in graph["arraykit.sources.contracts"]
    graphlib.TopologicalSorter(graph).prepare()


def test_a_cycle_would_be_found(tmp_path):
    (package := tmp_path / "own").mkdir()
    (package / "a.py").write_text("from own import b")
    (package / "b.py").write_text("def late():\n    from own.a import name")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_of(package)).prepare()
