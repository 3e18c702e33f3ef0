"""``arraykit show``, for a file of arrays or a folder of them. Only headers are read, except of a PNG or the like."""

import os
from typing import Any

from arraykit.cli.inputs import trees
from arraykit.cli.inputs.decoding import with_flags
from arraykit.cli.terminal import Report, counted, shape_text, size_text, table
from arraykit.errors import SampleError
from arraykit.formats import arrays

_SHOWN = 40


def _entry(name: str, path: str, key: str) -> dict[str, Any]:
    with arrays.open_array(path, key) as array:
        return {
            "name": name, "dtype": array.dtype.name, "shape": array.shape, "bytes": array.nbytes,
            "axes": array.axes or None, "chunks": array.chunks, "spacing": array.spacing,
            "affine": None if array.affine is None else array.affine.tolist(),
        }  # fmt: skip


def _row(entry: dict[str, Any]) -> list[str]:
    notes = [
        entry["axes"] and f"axes {entry['axes']}",
        entry["chunks"] and entry["chunks"] != entry["shape"] and f"chunks of {shape_text(entry['chunks'])}",
        entry["spacing"] and f"spacing {' x '.join(f'{each:.6g}' for each in entry['spacing'])}",
    ]
    facts = entry["name"], entry["dtype"], shape_text(entry["shape"]), size_text(entry["bytes"])
    return [*facts, ", ".join(filter(None, notes))]


def _report(entries: list[dict[str, Any]], others: dict[str, str], failures: list[dict[str, str]]) -> Report:
    nbytes = sum(each["bytes"] for each in entries)
    lines = [f"{counted(len(entries), 'array')} in {size_text(nbytes)}"]
    lines += [f"  {line}" for line in table([_row(each) for each in entries[:_SHOWN]])]
    if len(entries) > _SHOWN:
        lines.append(f"  and {len(entries) - _SHOWN:,} more, which --json lists")
    if len(entries) == 1 and entries[0]["affine"]:
        rows = [[f"{value:.6g}" for value in row] for row in entries[0]["affine"]]
        lines += ["affine:", *(f"  {line}" for line in table(rows))]
    lines += [f"{name}: {problem}" for name, problem in others.items()]
    lines += [f"{each['file']}: {each['problem']}" for each in failures]
    return Report({"kind": "arrays", "arrays": entries, "bytes": nbytes, "others": others, "failures": failures}, lines)


def _contents(path: str, key: str, prefix: str) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """A file's arrays, and by name what is wrong with its other members. It raises if the file has no array at all."""
    entries, errors = [], {}
    for member in [key] if key else arrays.members(path) or [""]:
        name = ":".join(filter(None, [prefix, member])) or os.path.basename(path)
        try:
            entries.append(_entry(name, path, member))
        except SampleError as error:
            errors[name] = error
    if not entries:
        raise next(iter(errors.values()))
    return entries, {name: error.problem for name, error in errors.items()}


def of_file(path: str, key: str) -> Report:
    try:
        return _report(*_contents(os.path.normpath(path), key, ""), [])
    except SampleError as error:
        raise ValueError(f"{path}: {with_flags(error.problem)}") from None


def names_in(folder: str) -> list[str]:
    """Return the names of the array files under a folder."""
    return list(arrays.scan_folder(os.path.realpath(folder), trees.is_array_file, []).names)


def of_folder(folder: str, names: list[str], key: str) -> Report:
    entries, others, failures = [], dict[str, str](), []
    for name in names:
        try:
            found, problems = _contents(os.path.join(folder, name), key, name)
        except SampleError as error:
            failures.append({"file": name, "problem": with_flags(error.problem)})
        else:
            entries += found
            others |= problems
    return _report(entries, others, failures)
