"""The command line's grammar and help. It imports nothing heavy."""

import argparse
import contextlib
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from arraykit.errors import printable

DTYPES = (
    "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64",
    "float16", "bfloat16", "float32", "float64",
)  # fmt: skip

_MOST_THREADS = _MOST_TILES = 1024
_MOST_PERCENTILES = 101
_BY = re.compile(r"\s*[x\N{MULTIPLICATION SIGN},]\s*", re.IGNORECASE)
_TAKE_NEGATIVES = "--axes", "--fill-value"

_EXAMPLES = {
    "prep": [
        "photos arrays --resize 256 --crop 224 --normalize imagenet",
        "scans arrays --resize 128x160 --normalize stats.json --dtype float16",
        "photos arrays --resize 64 --layout CHW --save-pipeline small.pb",
        "more-photos more-arrays --pipeline small.pb",
        "masks cache --mask --resize 256 --sparse",
        "niftis volumes --resize 128x128x96 --normalize zscore --format zarr",
        "cells.h5 cells.zarr --key raw --samples --normalize minmax",
        "/data/photos /data/arrays --resize 256 --scheduler tcp://head:8786",
    ],
    "stats": ["scans --output stats.json", "photos --json", "stacks --axes -2,-1 --percentiles 0.5,50,99.5"],
    "index": ["photos", "'s3://bucket/train-{000..127}.tar'", "records --key image/raw", "--clear"],
    "show": ["train.pb", "position.ckpt", "model.safetensors --json", "scan.nii.gz", "cells.h5"],
    "preview": ["train.pb --output sheet.png", "train.pb --data other-photos --count 64"],
    "run": [
        "train.py --epochs 3",
        "--limit 80% --spill --report memory.html solve.py",
        "--torch -m torch.distributed.run --nproc-per-node 2 train.py",
    ],
    "trace": ["run.csv.gz --output memory.png", "run.csv --json"],
    "info": ["", "--json"],
    "check": ["", "--device cuda:1 --json"],
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        # An abbreviation that scripts came to rely on would forbid every later flag that starts alike.
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        self.exit(2, printable(f"{self.prog}: error: {message}; see '{self.prog} --help'") + "\n")


class _Version(argparse.Action):
    """The action of ``--version``. Unlike argparse's own, it looks the version up only when asked."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> NoReturn:
        print(f"arraykit {version()}")
        parser.exit()


def version() -> str:
    from importlib import metadata

    return next((each.version for each in metadata.distributions(name="arraykit-gpu")), "(not installed)")


def _size(text: str) -> tuple[int, ...]:
    sides = _BY.split(text.strip())
    if len(sides) > 3 or not all(re.fullmatch(r"[0-9]{1,9}", side) and int(side) for side in sides):
        raise argparse.ArgumentTypeError(
            f"must be a positive integer, a height and width as 128x160, or a volume as 64x128x160, got {text!r}"
        )
    return tuple(map(int, sides))


def _items(text: str) -> list[str]:
    return re.split(r"[\s,;]+", text.strip(" [](),"))


def _axes(text: str) -> tuple[int, ...]:
    if text.lower() == "all":
        return ()
    if not all(re.fullmatch(r"-?[0-9]{1,2}", axis) for axis in _items(text)):
        raise argparse.ArgumentTypeError(f"must be all, or the axes to reduce, as 1,2,3 or -2,-1, got {text!r}")
    return tuple(map(int, _items(text)))


def _percentiles(text: str) -> tuple[float, ...]:
    with contextlib.suppress(ValueError):
        values = tuple(dict.fromkeys(float(each.removesuffix("%")) for each in _items(text)))
        if len(values) <= _MOST_PERCENTILES and all(0 <= each <= 100 for each in values):
            return values
    raise argparse.ArgumentTypeError(
        f"must be up to {_MOST_PERCENTILES} numbers from 0 to 100, as 0.5,50,99.5, got {text!r:.200}"
    )


def _number(text: str) -> float:
    """Parse a number. An integer stays an ``int``, so that it keeps all its digits."""
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    raise argparse.ArgumentTypeError(f"must be a number, as -1024 or nan, got {text!r}")


def _count(most: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,9}", text) or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be an integer from 1 to {most:,}, got {text!r}")
        return int(text)

    return convert


def _page(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f"must be an integer, 0 for the first page, got {text!r}")
    return int(text)


def _bands(text: str) -> tuple[int, ...]:
    bands = _items(text)
    if len(bands) not in (1, 3) or not all(re.fullmatch(r"[0-9]{1,4}", band) for band in bands):
        raise argparse.ArgumentTypeError(f"must be one band as 0, or red, green and blue as 2,1,0, got {text!r}")
    return tuple(map(int, bands))


def _level(text: str) -> float:
    with contextlib.suppress(ValueError):
        if abs(float(text)) < 1e38:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be two finite numbers, as 0 4095 or -0.5 1.5, got {text!r}")


def _device(text: str) -> str:
    if not re.fullmatch(r"cpu|auto|cuda(:[0-9]+)?", text.lower()):
        raise argparse.ArgumentTypeError(f"must be cpu, cuda, cuda:N or auto, got {text!r}")
    return text.lower()


def _text(text: str) -> str:
    """Refuse an empty value, so that an unset shell variable passes neither for the current folder nor for no flag."""
    if not text:
        raise argparse.ArgumentTypeError("must not be empty")
    return text


def _path(text: str) -> str:
    return os.path.expanduser(_text(text))


def _examples(lines: Sequence[str]) -> str:
    return "\n".join(["examples:", *(f"  arraykit {line}".rstrip() for line in lines)])


def _add_layout(group: Any, flag: str, help: str) -> None:
    group.add_argument(flag, type=str.upper, choices=("HWC", "CHW"), help=help)


def _add_device(group: Any) -> None:
    group.add_argument("--device", type=_device, default="cpu", help="cpu (the default), cuda, cuda:N or auto")


def _add_key(group: Any) -> None:
    group.add_argument("--key", type=_text, help="the array to take of an .npz, HDF5, Zarr or TIFF file with several")


def _add_tree(command: argparse.ArgumentParser) -> Any:
    """Add the arguments that ``prep`` and ``stats`` share. Returns the group of those that say how the work is run."""
    command.add_argument(
        "source", metavar="SRC", type=_path,
        help="one file, or a folder at any depth: photos, TIFF, NIfTI, HDF5, Zarr, .npy, .npz or a TensorFileCache",
    )  # fmt: skip
    arrays = command.add_argument_group("arrays, which keep their dtype, bands and pages")
    _add_key(arrays)
    arrays.add_argument("--samples", action="store_const", const=True, help="an array's first axis is the samples")
    _add_layout(arrays, "--input-layout", "where the channels are (default: as the file says, or last if up to 4)")
    images = command.add_argument_group("making 8-bit RGB of images with more pages, bands or levels")
    images.add_argument("--page", metavar="N", type=_page, help="the page or frame to take, from 0")
    images.add_argument(
        "--bands", metavar="N|R,G,B", type=_bands, help="the band for grey, or three for colour, from 0"
    )
    images.add_argument(
        "--deep-range", metavar=("BLACK", "WHITE"), nargs=2, type=_level,
        help="the values that become 0 and 255 in files of over 8 bits",
    )  # fmt: skip
    running = command.add_argument_group("running")
    running.add_argument(
        "--threads", metavar="N", type=_count(_MOST_THREADS), help="default: one for each CPU, or one for a Dask task"
    )
    running.add_argument("--scheduler", metavar="ADDRESS", type=_text, help="run on this Dask scheduler's workers")
    running.add_argument("-q", "--quiet", action="store_true", help="show no progress")
    return running


def _add_prep(command: argparse.ArgumentParser) -> None:
    steps = command.add_argument_group("steps, in the order in which they are applied")
    _add_device(_add_tree(command))
    command.add_argument(
        "destination", metavar="DST", type=_path, help="the results' folder, or for one file a .npy or .zarr name"
    )
    steps.add_argument(
        "--mask", "--labels", dest="labels", action="store_const", const=True,
        help="the files are masks: images give their indices, and --resize takes the nearest value",
    )  # fmt: skip
    steps.add_argument(
        "--resize",
        metavar="N|HxW|DxHxW",
        type=_size,
        help="the shorter side, the height and width, or a volume's sides",
    )
    steps.add_argument(
        "--interpolation", type=str.lower, choices=("nearest", "linear", "cubic", "lanczos"),
        help="of --resize (default: linear, and a file that looks like labels is refused)",
    )  # fmt: skip
    steps.add_argument("--crop", metavar="N|HxW|DxHxW", type=_size, help="keep the centre, of this size")
    steps.add_argument(
        "--normalize", metavar="zscore|minmax|imagenet|FILE", type=_path,
        help="by each file's own mean and deviation; to 0..1 by its own range; by ImageNet's figures for RGB of "
        "0..255; or by the figures in a file of 'arraykit stats'",
    )  # fmt: skip
    steps.add_argument(
        "--dtype", metavar="DTYPE", type=str.lower, choices=DTYPES,
        help=f"{', '.join(DTYPES)} (default: the input's, or float32 once normalized)",
    )  # fmt: skip
    _add_layout(
        steps, "--layout", "where the results have their channels (default: HWC, or as a TIFF or the like has them)"
    )
    command.add_argument(
        "--format", type=str.lower, choices=("npy", "zarr", "zarr2"),
        help="of the results: npy (the default), or Zarr of version 3 or 2",
    )  # fmt: skip
    command.add_argument("--sparse", action="store_true", help="write a TensorFileCache, which packs zeros away")
    command.add_argument("--fill-value", metavar="X", type=_number, help="what --sparse packs away, as -1024 or nan")
    command.add_argument(
        "--threshold", metavar="T", type=_number, help="--sparse also drops values within T of the fill"
    )
    command.add_argument("--overwrite", action="store_true", help="also replace files that prep did not write")
    command.add_argument("--prune", action="store_true", help="remove earlier results whose input is gone or bad")
    command.add_argument("--save-pipeline", metavar="FILE", type=_path, help="keep the steps as a pipeline file")
    command.add_argument("--pipeline", metavar="FILE", type=_path, help="take the steps from a pipeline file")


def _add_stats(command: argparse.ArgumentParser) -> None:
    _add_tree(command)
    command.add_argument(
        "--axes", metavar="A,B,..|all", type=_axes,
        help="the axes to reduce; each place on the others gets figures (default: all but the channels')",
    )  # fmt: skip
    command.add_argument("--percentiles", metavar="P,Q,..", type=_percentiles, help="also these, exactly, as 0.5,99.5")
    command.add_argument("-o", "--output", metavar="FILE", type=_path, help="write them for 'prep --normalize FILE'")


def _add_index(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "sources", metavar="SRC", nargs="*", type=_path,
        help="JPEGs, tar files or TFRecord files: a folder at any depth, a file, a pattern or a URL. With none, only "
        "the index's place and size are shown",
    )  # fmt: skip
    command.add_argument("--key", type=_text, help="the feature that holds a TFRecord's image (default: image/encoded)")
    command.add_argument("--clear", action="store_true", help="first delete the index, of all data sets")
    command.add_argument("--threads", metavar="N", type=_count(_MOST_THREADS), help="default: one for each CPU")
    command.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def _add_show(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "file", metavar="FILE", type=_path, help="a pipeline, a checkpoint, a VarStore's file, or arrays of any format"
    )
    _add_key(command)


def _add_preview(command: argparse.ArgumentParser) -> None:
    command.add_argument("pipeline", metavar="PIPELINE", type=_path, help="a pipeline file")
    command.add_argument(
        "-o", "--output", metavar="FILE", type=_path, default="preview.png",
        help="a .png, .jpg or .webp file (default: preview.png)",
    )  # fmt: skip
    command.add_argument("--data", metavar="FOLDER", type=_path, help="in place of the folder that the pipeline names")
    command.add_argument("--count", metavar="N", type=_count(_MOST_TILES), default=32, help="samples (default: 32)")
    _add_device(command)


def _add_run(command: argparse.ArgumentParser) -> None:
    command.usage = "%(prog)s [--limit SIZE] [--spill] [--torch] [--report FILE] [--json] (SCRIPT | -m MODULE) [ARGS]"
    command.add_argument("program", metavar="SCRIPT", nargs=argparse.REMAINDER, help="all that follows is its own")
    command.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as 'python -m' does")
    command.add_argument("--limit", metavar="SIZE", help="the most that a process reserves on a GPU, as 2GiB or 80%%")
    command.add_argument("--spill", action="store_true", help="use managed memory past the limit or the device")
    command.add_argument("--torch", action="store_true", help="make torch allocate from the pool too")
    command.add_argument(
        "--report", metavar="FILE", type=_path,
        help="write a summary and a plot of the memory: .html, .png, .svg or .pdf; or .txt or .json, beside a .png",
    )  # fmt: skip


def _add_trace(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", type=_path, help="what TensorPool.trace wrote")
    command.add_argument(
        "-o", "--output", metavar="FILE", type=_path, default="trace.png",
        help="a .png, .svg or .pdf file (default: trace.png)",
    )  # fmt: skip


def _add_check(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--device", type=_device, default="auto", help="cpu, cuda, cuda:N or auto (the default: a GPU if there is one)"
    )


_COMMANDS: dict[str, tuple[str, Callable[[argparse.ArgumentParser], None]]] = {
    "prep": ("turn images or arrays, of any size, into a mirrored tree of .npy or Zarr", _add_prep),
    "stats": ("find each channel's mean, deviation and percentiles, and the shapes and density", _add_stats),
    "index": ("note where each part of each JPEG starts, so that a first epoch is as fast as later ones", _add_index),
    "show": ("describe a pipeline, a checkpoint, or a file of variables or arrays", _add_show),
    "preview": ("draw a contact sheet of a pipeline's first samples", _add_preview),
    "run": ("run an unedited Python program, and its child processes, on the GPU pool", _add_run),
    "trace": ("plot live and reserved memory over a pool's trace", _add_trace),
    "info": ("list the devices and fast paths in use, and how to get the missing ones", lambda command: None),
    "check": ("verify the kernels, the pool and a pipeline on this machine, and time the kernels", _add_check),
}


def _with_negatives_joined(words: Sequence[str]) -> list[str]:
    """Join a value such as -2,-1 or -inf to its flag, or argparse would take it for one. ``run`` is left alone."""
    joined: list[str] = []
    for word in words:
        if joined and joined[-1] in _TAKE_NEGATIVES and re.match(r"-[0-9.i]", word) and "run" not in words[:2]:
            word = f"{joined.pop()}={word}"
        joined.append(word)
    return joined


def parse(words: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="arraykit",
        description="Preprocess images and arrays, and look into arraykit's files.",
        epilog=_examples([f"{name} {lines[0]}" for name, lines in _EXAMPLES.items()])
        + "\n\nThe exit status is 0 for success, 1 if files were bad or a check failed, and 2 for any other error.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    parser.add_argument("--json", action="store_true", help="print the result as one JSON object")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", title="commands", required=True)
    for name, (summary, add_arguments) in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=_examples([f"{name} {line}" for line in _EXAMPLES[name]]),
        )  # fmt: skip
        add_arguments(command)
        command.add_argument(
            "--json", action="store_true", default=argparse.SUPPRESS, help="print the result as one JSON object"
        )
    args, unknown = parser.parse_known_args(_with_negatives_joined(words))
    if unknown:  # the command's own help is the one that lists its flags
        commands.choices[args.command].error(f"unrecognized arguments: {' '.join(unknown)}")
    return args
