"""Refusing a mean and deviation that are for another scale than the data's, such as 0 to 1 for bytes."""

from collections.abc import Iterator
from typing import NamedTuple

from arraykit.cli.inputs.opening import MAYBE_ARRAYS
from arraykit.cli.inputs.trees import Tree
from arraykit.cli.prep.flags import PrepFlags
from arraykit.cli.stats.measuring import Large, Measured, Measuring
from arraykit.cli.stats.moments import MomentsTally
from arraykit.cli.stats.stats_file import Figures

_PROBES = 5  # of each kind of file


class _Range(NamedTuple):
    dtype: str
    low: float
    high: float


def _is_for_unit(figures: Figures) -> bool:
    """Whether figures are for data from 0 to 1.

    Those measured on larger data are not, and nor are those of centred data.
    """
    is_small = min(figures.mean) > 0.02 and max(*figures.mean, *figures.std) <= 1
    return is_small and (figures.most is None or figures.most <= 1)


def _ranges(tree: Tree, figures: Figures, flags: PrepFlags) -> Iterator[_Range]:
    """Measure the range of each dtype, in a few evenly spaced files. Images are read only for figures from 0 to 1."""
    found: dict[str, list[float]] = {}
    measure = Measuring(flags.opening, None, MomentsTally)
    for of_arrays in (True, False) if _is_for_unit(figures) else (True,):
        are_arrays = (flags.is_misnamed or name.lower().endswith(MAYBE_ARRAYS) for name in tree.names)
        numbers = [number for number, is_array in enumerate(are_arrays) if is_array == of_arrays]
        probes = [tree[number] for number in numbers[:: max(-(-len(numbers) // _PROBES), 1)]]
        for file, each in zip(probes, measure(probes), strict=True):
            if isinstance(each, Large):
                (each,) = measure([file._replace(part=each.parts // 2)])
            if isinstance(each, Measured) and each.found.counts.any():
                found.setdefault(each.dtype, []).extend([each.found.least.min(), each.found.most.max()])
    return (_Range(dtype, min(ends), max(ends)) for dtype, ends in found.items())


def _whites(figures: Figures, data: _Range) -> tuple[float, float] | None:
    """The top of the figures' scale and that of the data's, if they plainly differ."""
    white = 255 if data.high < 512 else 4095 if data.high < 4096 else 65535
    if _is_for_unit(figures) and data.low >= 0 and data.high > (1 if data.dtype == "uint8" else 16):
        return 1, white
    if figures.most == 255 and white > 255:
        return 255, white
    is_unit = "float" in data.dtype and -1.1 <= data.low < data.high <= 1.1
    if is_unit and min(*figures.mean, *figures.std) > 2:
        return figures.most or 255, 1
    return None


def check(figures: Figures, text: str, tree: Tree, flags: PrepFlags) -> None:
    """Raise ``ValueError`` if the figures are plainly for another scale.

    ``text`` is what was given for ``--normalize``.
    """
    for data in _ranges(tree, figures, flags) if figures.shape is None else ():  # others are measured, not typed
        if whites := _whites(figures, data):
            factor = whites[1] / whites[0]
            mean, std = (", ".join(f"{each * factor:.6g}" for each in row) for row in (figures.mean, figures.std))
            raise ValueError(
                f"--normalize {text} is for values from 0 to {whites[0]:g}, but SRC has {data.dtype} from "
                f"{data.low:.6g} to {data.high:.6g}; give a file of 'arraykit stats SRC', or for 0 to {whites[1]:g} "
                f'one that holds {{"mean": [{mean}], "std": [{std}]}}'
            )
