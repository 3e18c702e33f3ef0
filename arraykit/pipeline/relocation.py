"""Fitting a loaded graph to this machine: where its data lies, its shard, and its Python functions."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from arraykit.ops import checks
from arraykit.pipeline.graph import Graph


def _move(reader: Any, root: str) -> dict[str, str]:
    """A list that lies in the data moves with it."""
    moves = {"file_root": root}
    if old_list := getattr(reader, "file_list", ""):
        relative = os.path.relpath(old_list, reader.file_root or os.path.dirname(old_list) or ".")
        if not relative.startswith(os.pardir) and os.path.isfile(new_list := os.path.join(root, relative)):
            moves["file_list"] = new_list
    return moves


def moved(graph: Graph, file_root: Any, shards: dict[str, Any]) -> Graph:
    """``file_root`` has a folder for each reader, or is the one that takes the place of the folder that holds all."""
    readers = graph.readers
    if file_root is None:
        return graph.with_readers([shards] * len(readers))
    expected = f"a path, or one for each of the {len(readers)} readers"
    roots = checks.many(checks.PATH, [1, len(readers)], expected)("deserialize", "file_root", file_root)
    if len(roots) < len(readers):
        old = [os.path.abspath(reader.file_root) for reader in readers]
        roots = [os.path.join(roots[0], os.path.relpath(each, os.path.commonpath(old))) for each in old]
    return graph.with_readers([shards | _move(*pair) for pair in zip(readers, roots, strict=True)])


def with_callables(graph: Graph, callables: Mapping[str, Any]) -> Graph:
    if missing := sorted(graph.callable_names() - callables.keys()):
        raise ValueError(
            f"deserialize: a file holds no code, so pass the pipeline's Python functions again, as "
            f"callables={{{', '.join(f'{name!r}: ...' for name in missing)}}}"
        )
    return dataclasses.replace(graph, callables=dict(callables))
