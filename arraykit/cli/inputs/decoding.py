"""The flags that say which page, bands and levels of an image file to take."""

import argparse
import re
from typing import NamedTuple, Self

from arraykit.formats.conversion import Conversion

# How the errors of decoders and operators spell a remedy, and how the command does.
_SPELLINGS = [
    (r"\bpage=(\d+)", lambda match: f"--page {match[1]}"),
    (r"\bbands=\[([\d, ]*)\]", lambda match: f"--bands {match[1].replace(' ', '')}"),
    (r"\bdeep_range=\((\S+), ([^\s)]+)\)", lambda match: f"--deep-range {match[1]} {match[2]}"),
    (r'\bdtype="(\w+)"', lambda match: f"--dtype {match[1]}"),
    (r"\bkey=('[^']*'|\"[^\"]*\")", lambda match: f"--key {match[1]}"),
    (r"^sparsify: fill_value(.*?);.*", lambda match: f"--fill-value{match[1]}; give another, or a --dtype for it"),
    (r"^center_crop: (.*?);.*", lambda match: f"{match[1]}; crop less, or use --resize"),
    (r", or read it with fn\.readers\.array", lambda match: ""),
    (r"read it with fn\.readers\.array", lambda match: "save it as TIFF or .npy, and give no --page or --bands"),
    (
        r"give decoders\.mask the colors of its classes",
        lambda match: "use --interpolation nearest in place of --mask",
    ),
]


class Decoding(NamedTuple):
    """The arguments of ``fn.decoders.image`` of these names."""

    page: int | None = None
    bands: tuple[int, ...] | None = None
    deep_range: tuple[float, ...] | None = None

    @classmethod
    def of(cls, args: argparse.Namespace) -> Self:
        if args.deep_range and args.deep_range[0] == args.deep_range[1]:
            raise ValueError(f"--deep-range needs two different values, got {args.deep_range[0]:g} twice")
        return cls(args.page, args.bands, args.deep_range and tuple(args.deep_range))

    def flags(self) -> list[str]:
        """Return the flags that were given, as the command line spells them."""
        return [f"--{name.replace('_', '-')}" for name, value in self._asdict().items() if value is not None]

    def conversion(self) -> Conversion:
        return Conversion.asked(*self)


def with_flags(problem: str) -> str:
    """A file's problem, with the command's flags in place of Python's arguments."""
    for pattern, flag in _SPELLINGS:
        problem = re.sub(pattern, flag, problem)
    return problem
