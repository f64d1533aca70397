"""Finds the rows that another file names by their ids."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from pll_jax._base.text import folded, tidy
from pll_jax.reading.formats.images import SUFFIXES
from pll_jax.reading.numbers import without_exponent

UNKNOWN, AMBIGUOUS = -1, -2


def rows_of(wanted: Sequence[str], ids: Sequence[str]) -> np.ndarray:
    """The row of each wanted id, or `UNKNOWN`, or `AMBIGUOUS` if several rows have it."""
    found = dict.fromkeys(wanted, UNKNOWN)
    keys: list[Callable[[str], str]] = [tidy, _as_saved]
    for key in keys:
        if unknown := [name for name, row in found.items() if row == UNKNOWN]:
            index = _index([[key(name)] for name in ids])
            found |= {name: index.get(key(name), UNKNOWN) for name in unknown}
    if unknown := [name for name, row in found.items() if row == UNKNOWN]:
        found |= _by_file_name(unknown, ids)
    return np.array([found[name] for name in wanted], int)


def _index(keys_by_row: Sequence[Sequence[str]]) -> dict[str, int]:
    index: dict[str, int] = {}
    for row, keys in enumerate(keys_by_row):
        for key in filter(None, keys):
            index[key] = row if index.get(key, row) == row else AMBIGUOUS
    return index


def _as_saved(name: str) -> str:
    """Spreadsheets drop leading zeros or write 7,0, and Windows turns slashes round."""
    return re.sub(r"^0*(\d+)(,00?)?$", r"\1", folded(without_exponent(name)).replace("\\", "/"))


def _by_file_name(wanted: Sequence[str], ids: Sequence[str]) -> dict[str, int]:
    """Two paths name the same image if one ends in the other. The extension may be left out."""
    paths = [path if path.endswith(SUFFIXES) else "" for path in map(_as_saved, ids)]
    whole = _index([[path] for path in paths])
    ends = _index([_endings(path) + _endings(path.rpartition(".")[0]) for path in paths])
    found = {}
    for name in wanted:
        path = _as_saved(name)
        longer = (whole[end] for end in _endings(path) if end in whole)
        found[name] = ends.get(path, next(longer, UNKNOWN))
    return found


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
