"""Fitting a loaded graph to this machine: where its data lies, its shard, and its Python functions."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from arraykit.files import paths, urls
from arraykit.ops.core import checks
from arraykit.pipeline.graph.nodes import Graph
from arraykit.remote import STORAGE_OPTIONS, Access


def _beside(path: str, old_root: str, root: str) -> str:
    """Returns the path that lies to ``root`` as ``path`` did to ``old_root`` if that exists, or else ``path``."""
    new = paths.normalized(os.path.join(root, os.path.relpath(path, old_root or os.path.dirname(path) or ".")))
    return new if paths.exists(new) else path


def _move(reader: Any, root: str) -> dict[str, Any]:
    """Returns a reader's arguments for a new ``root``.

    Its list file, annotations and indexes move along if they can.
    """
    root, options = reader.storage_options.keeping_secrets_of(root)
    with Access(options).entered():
        return {**_moves(reader, urls.turned(root)), "storage_options": options}


def _moves(reader: Any, root: str) -> dict[str, Any]:
    moves: dict[str, Any] = {"file_root": root}
    if old_list := getattr(reader, "file_list", ""):
        relative = os.path.relpath(old_list, reader.file_root or os.path.dirname(old_list) or ".")
        if not relative.startswith(os.pardir) and paths.is_file(new_list := os.path.join(root, relative)):
            moves["file_list"] = new_list
    if annotations := getattr(reader, "annotations_file", ""):
        moves["annotations_file"] = _beside(annotations, reader.file_root, root)
    if indexes := getattr(reader, "index_paths", ()):
        moves["index_paths"] = [_beside(index, reader.file_root, root) for index in indexes]
    return moves


def moved(graph: Graph, file_root: Any, shards: dict[str, Any]) -> Graph:
    """Returns ``graph`` with another ``file_root``, unless that is None, and with the shard keywords ``shards``.

    ``file_root`` is a list with a folder for each reader, or one folder, which replaces the folder that held them all.
    """
    readers = graph.readers
    if file_root is None:
        return graph.with_readers([shards] * len(readers))
    if not all(hasattr(reader, "file_root") for reader in readers):
        raise ValueError(f"deserialize: external_source has no file_root, got {file_root!r:.200}; leave it out")
    expected = f"a path, or one for each of the {len(readers)} readers"
    roots = checks.many(checks.PATH, [1, len(readers)], expected)("deserialize", "file_root", file_root)
    if len(roots) < len(readers):
        old = [os.path.abspath(reader.file_root) for reader in readers]
        roots = [os.path.join(urls.turned(roots[0]), os.path.relpath(each, os.path.commonpath(old))) for each in old]
        roots = [paths.normalized(root) if paths.prefix_of(root) else root.removesuffix("/.") or "/" for root in roots]
    return graph.with_readers([shards | _move(*pair) for pair in zip(readers, roots, strict=True)])


def with_storage_options(graph: Graph, given: Any) -> Graph:
    """Gives the readers their ``storage_options``. ``given`` is one dict for all, or a list with one for each."""
    each = given if isinstance(given, list | tuple) else [given] * len(graph.readers)
    if len(each) != len(graph.readers):
        raise ValueError(
            f"deserialize: storage_options must be a dict, or one for each of the {len(graph.readers)} readers, got "
            f"{len(each)}"
        )
    return graph.with_readers(
        [{"storage_options": STORAGE_OPTIONS("deserialize", "storage_options", options)} for options in each]
    )


def with_annotations(graph: Graph, path: Any) -> Graph:
    if path is None:
        return graph
    if not hasattr(graph.reader, "annotations_file"):
        raise ValueError(f"deserialize: {graph.reader.name} has no annotations_file, got {path!r:.200}; leave it out")
    return graph.with_reader({"annotations_file": path})


def with_classes(graph: Graph, classes: Any) -> Graph:
    """Replaces the stored classes, unless ``classes`` is None. With an empty list, the folders give them again."""
    if classes is None:
        return graph
    if not hasattr(graph.reader, "classes"):
        raise ValueError(f"deserialize: {graph.reader.name} has no classes, got {classes!r:.200}; leave it out")
    return graph.with_reader({"classes": classes})


def with_callables(graph: Graph, callables: Mapping[str, Any]) -> Graph:
    if missing := sorted(graph.callable_names() - callables.keys()):
        raise ValueError(
            f"deserialize: a file holds no code, so pass the pipeline's Python functions and sources again, as "
            f"callables={{{', '.join(f'{name!r}: ...' for name in missing)}}}"
        )
    return dataclasses.replace(graph, callables=dict(callables))
