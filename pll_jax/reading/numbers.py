"""Numbers as people write them: 1234.5, 1.234,5, 1 234,5, (12), 12% or 12 cm."""

import collections
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence

from pll_jax._base.text import is_missing

_SWAP_MARKS = str.maketrans(".,", ",.")
_NUMBER = re.compile(r"[+-]?([1-9]\d{0,2}([, '\u2019]\d{3})+|\d*)(\.\d*)?(e[+-]?\d+)?", re.I)
_UNIT = re.compile(r"[$€£¥]|(?<=\d)\s?([%°]|[^\W\d_])[^\s\d]*$")
_EVIDENCE = 50


class TypedNumber(str):
    """The text of a cell that held a number. Its decimal mark is a point."""


def to_number(cell: str, mark: str) -> float | None:
    """The value of a cell whose decimal mark is `mark`, or None if it is no number."""
    text = cell if mark == "." or isinstance(cell, TypedNumber) else cell.translate(_SWAP_MARKS)
    try:
        return None if "_" in text else float(text)
    except ValueError:
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2013", "-")
    text = re.sub(r"^\((.*)\)$|^(.*\d)-$", r"-\1\2", text)  # As accountants write negatives.
    if not _NUMBER.fullmatch(text) or not re.match(r"[+-]?\.?\d", text):
        return None
    return float(re.sub("[, '\u2019]", "", text))


def is_number(cell: str) -> bool:
    value = to_number(cell, ".")
    return not math.isnan(value) if value is not None else to_number(cell, ",") is not None


def without_exponent(cell: str) -> str:
    """7 for the 7.000e+00 that `numpy.savetxt` writes. Other cells stay as they are."""
    is_whole = re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", cell) and float(cell).is_integer()
    return str(int(float(cell))) if is_whole else cell


def unit_of(sample: Sequence[str]) -> str:
    """The unit that nearly all cells have. Codes such as 1A and 2B have none."""
    units = collections.Counter(map(_unit, sample)).most_common(1)
    return units[0][0] if units and units[0][1] >= 0.8 * len(sample) else ""


def without_unit(cells: Sequence[str], unit: str) -> Sequence[str]:
    """Strips the unit. A cell that lacks it becomes "!", which will not parse as a number."""
    if not unit:
        return cells
    return [
        cell if is_missing(cell) else _UNIT.sub("", cell).strip() if _unit(cell) == unit else "!"
        for cell in cells
    ]


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that unambiguous cells show (0,5 but not 1,500), or None without any."""
    marked = (c for c in cells if ("," in c or "." in c) and not isinstance(c, TypedNumber))
    possible = ([mark for mark in ".," if to_number(cell, mark) is not None] for cell in marked)
    decisive = (marks[0] for marks in possible if len(marks) == 1)
    votes = collections.Counter(itertools.islice(decisive, _EVIDENCE))
    return votes.most_common(1)[0][0] if votes else None


def _unit(cell: str) -> str:
    found = _UNIT.search(cell)
    return found[0].strip() if found and is_number(_UNIT.sub("", cell).strip()) else ""
