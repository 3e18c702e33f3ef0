"""The columns of a text file, whose numbers may be spelled in the way of any country's spreadsheet."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from arraykit.reading.tabular.arrow import ArrowCells, pa, pc
from arraykit.reading.tabular.cells import NOT_A_NUMBER, BadCell

NO_VALUE = "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-", "?"
"""What stands for an empty cell among numbers."""

_SPACES = "[ '\u00a0\u202f\u2019]"  # between thousands
_OTHER = {".": ",", ",": "."}
_IN_DOUBT = r"^[+\-\x{2212}]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # a thousand, or one and a bit
_FLAGS = "false", "true"


def _pattern(decimal: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:(?:[{_OTHER[decimal]}]|{_SPACES})[0-9]{{3}})+)"
    number = rf"(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return f"^[+\\-\u2212]?(?:{number}|[iI]nf)$"


def marks_in(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some of these cells leave no doubt about."""
    point, comma = re.compile(_pattern(".")), re.compile(_pattern(","))
    fits = {(bool(point.match(cell)), bool(comma.match(cell))) for cell in cells}
    return {mark for mark, alone in ((".", (True, False)), (",", (False, True))) if alone in fits}


def _cast(texts: Any) -> np.ndarray | None:
    """Plainly spelled numbers, as int64 if all are integers. Nulls become NaN."""
    if _first(pc.starts_with(texts, "+")) >= 0:  # with a plus sign, pyarrow would read an integer as a float
        texts = pc.replace_substring_regex(texts, r"^\+([0-9])", r"\1")
    for kind in (pa.int64(), pa.float64()):
        try:
            texts.slice(0, 1000).cast(kind)  # a failing cast goes through all rows, and is slow
            numbers = texts.cast(kind)
        except pa.ArrowInvalid:
            continue
        return np.asarray(numbers.to_numpy(zero_copy_only=False))
    return None


def _first(flags: Any) -> int:
    """The index of the first flag that is true, or -1."""
    return int(pc.index(flags, True).as_py())


class TextCells(ArrowCells):
    """Trimmed texts. ``marks`` are the decimal marks that the file shows, or that its separator implies."""

    def __init__(self, column: Any, marks: set[str]) -> None:
        super().__init__(column)
        self._marks = marks

    def numbers(self, decimal: str | None = None, must: bool = False) -> np.ndarray | None:
        texts = self.array
        numbers = _cast(texts) if decimal == "." or (decimal is None and "," not in self._marks) else None
        if numbers is None:
            absent = pc.is_in(texts, pa.array(NO_VALUE, texts.type))
            if not must and self._are_words():
                return self._flags(texts, absent)
            if (flags := self._flags(texts, absent)) is not None:
                return flags
            numbers = self._spelled(pc.if_else(absent, None, texts), decimal, must)
        return None if numbers is None or (not must and self._are_ids(texts, numbers)) else numbers

    def _are_words(self) -> bool:
        """Whether a sample of the rows has no number, which spares a column of paths or captions the whole search."""
        rows = np.linspace(0, self.count - 1, min(self.count, 1000), dtype=np.int64)
        some = set(self.at(rows)) - set(NO_VALUE)
        return bool(some) and not any(map(re.compile(f"{_pattern('.')}|{_pattern(',')}").match, some))

    def _flags(self, texts: Any, absent: Any) -> np.ndarray | None:
        first = _first(pc.invert(absent))
        if first < 0 or texts[first].as_py().lower() not in _FLAGS:
            return None
        places = pc.index_in(pc.utf8_lower(texts), pa.array(_FLAGS, texts.type))
        if _first(pc.and_not(places.is_null(), absent)) >= 0:
            return None
        numbers = places.to_numpy(zero_copy_only=False)
        return np.asarray(numbers if places.null_count else numbers.astype(bool))

    def _are_ids(self, texts: Any, numbers: np.ndarray) -> bool:
        """Whether the texts would not survive as numbers, since they have leading zeros or too many digits."""
        starts = texts.filter(pc.starts_with(texts, "0"))
        if _first(pc.match_substring_regex(starts, "^0[0-9xX][0-9a-fA-F]*$")) >= 0:
            return True
        is_large = np.abs(numbers) > 2.0**53 if numbers.dtype.kind == "f" else np.zeros(len(numbers), bool)
        return _first(pc.utf8_is_digit(texts.filter(pa.array(is_large)))) >= 0

    def _spelled(self, texts: Any, decimal: str | None, must: bool) -> np.ndarray | None:
        marks = [decimal] if decimal else [".", ","]
        fits = {mark: pc.match_substring_regex(texts, _pattern(mark)) for mark in marks}
        counts = {mark: pc.sum(flags, min_count=0).as_py() for mark, flags in fits.items()}
        mark = max(marks, key=lambda each: (counts[each], each in self._marks))
        present = len(texts) - texts.null_count
        if counts[mark] < present:
            if not must and (2 * counts[mark] <= present or self._are_ids(texts.drop_null(), np.zeros(present))):
                return None
            row = _first(pc.invert(fits[mark]))
            raise BadCell(row, texts[row].as_py(), "which is not a number" if must else NOT_A_NUMBER)
        if len(marks) == 2 and min(counts.values()) == present:
            mark = self._mark_in_doubt(texts)
        digits = pc.replace_substring_regex(texts, f"[+{_OTHER[mark]}]|{_SPACES}", "")
        return _cast(pc.replace_substring(pc.replace_substring(digits, mark, "."), "\u2212", "-"))

    def _mark_in_doubt(self, texts: Any) -> str:
        """Picks the decimal mark of a column that fits either, by the file's other cells.

        Raises ``BadCell`` if in doubt.
        """
        if (row := _first(pc.match_substring_regex(texts, _IN_DOUBT))) < 0:
            return "."
        text = texts[row].as_py()
        mark = text[-4]
        if self._marks == {mark} or (mark == "." and not self._marks):
            return str(mark)
        raise BadCell(
            row, text,
            f"in which {mark!r} may mark decimals or thousands; say which marks decimals, as in "
            f"ak.data.Array(column, decimal={mark!r})",
        )  # fmt: skip


class MixedTextCells(TextCells):
    """The column of several files, of which some have decimal points and some commas. ``files`` has each one's part."""

    def __init__(self, files: Sequence[TextCells]) -> None:
        super().__init__(pa.chunked_array([chunk for each in files for chunk in each.array.chunks]), set())
        self._files = files

    def numbers(self, decimal: str | None = None, must: bool = False) -> np.ndarray | None:
        found: list[np.ndarray] = []
        for file in self._files:
            try:
                if (own := file.numbers(decimal, must)) is None:
                    return None
            except BadCell as bad:
                raise BadCell(sum(map(len, found)) + bad.index, bad.value, bad.problem) from None
            found.append(own)
        return np.concatenate(found)
