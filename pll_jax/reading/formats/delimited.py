"""CSV and TSV, with whichever delimiter."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_CELLS, MOST_TEXT_BYTES, require_at_most
from pll_jax.reading.formats.rows import BORDER, JoinedRow, Rows

_DELIMITERS = "\t;,|"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS = 2**21, 200
_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?\s*")


def read_delimited(path: Path, text: str, delimiter: str | None) -> tuple[Rows, str]:
    """The rows and the delimiter."""
    if announced := re.match(r'"?sep=([^"\s]|\t)"?[,;]*(?=[\r\n])', text, re.IGNORECASE):
        delimiter, text = delimiter or announced[1], text[announced.end() :]
    sample, limit = text[:_SAMPLE_CHARACTERS], csv.field_size_limit(MOST_TEXT_BYTES)
    try:
        delimiter = delimiter or max(_DELIMITERS, key=lambda mark: _plausibility(sample, mark))
        require_at_most(path, text.count(delimiter) + text.count("\n"), MOST_CELLS, "cells")
        return Rows.of(_rows(path, text, delimiter)), delimiter
    finally:
        csv.field_size_limit(limit)


def _rows(path: Path, text: str, delimiter: str) -> Iterator[JoinedRow]:
    lines, number = _lines(text if delimiter == BORDER else text.replace(BORDER, "")), 1
    recent = collections.deque([""], 5)
    for line in lines:
        row, length = line.replace(delimiter, BORDER), 1
        if '"' in line:
            ahead, again = itertools.tee(itertools.chain([line], lines))
            cells = next(reader := _reader(ahead, delimiter))
            row, length = BORDER.join(cells), reader.line_num
        if length > 1:  # A cell may span lines, but not swallow a whole row.
            width = 1 + max(earlier.count(BORDER) for earlier in recent)
            is_sound = len(cells) == width and _is_well_quoted(
                itertools.islice(again, length), delimiter
            )
            if not is_sound and any(_holds_rows(cell, delimiter, width) for cell in cells):
                raise InputError(f'{path}, row {number}: a quote (") is never closed. Close it.')
        yield number, row
        recent.append(row)
        number += length


def _lines(text: str) -> Iterator[str]:
    # A StringIO would take four bytes a character.
    return io.TextIOWrapper(io.BytesIO(text.encode(errors="replace")), "utf-8", newline="")


def _reader(lines: Iterator[str], delimiter: str) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _plausibility(sample: str, delimiter: str) -> tuple[float, ...]:
    """Ranks a delimiter. A real one splits most rows alike, including the header.

    CleverCSV takes the comma for some tables of sentences or of labels such as ``cat, dog``.
    """
    rows = list(itertools.islice(filter(any, _reader(_lines(sample), delimiter)), _SAMPLE_ROWS))
    widths = [len(row) for row in rows]
    usual = collections.Counter(width for width in widths if width > 1).most_common(1)
    if not usual:
        return (0, 0, delimiter == ",")
    is_wide = [width >= usual[0][0] for width in widths]
    start = next((at for at in range(len(rows)) if all(is_wide[at : at + 2])), len(rows))
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for row in rows for cell in row[:50])
    share = sum(width > 1 for width in widths) / len(rows)
    return (1, -start, numbers, usual[0][0]) if share >= 0.5 else (0, share, 0)


def _is_well_quoted(lines: Iterator[str], delimiter: str) -> bool:
    try:
        return bool(
            next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
        )
    except csv.Error:
        return False


def _holds_rows(cell: str, delimiter: str, width: int) -> bool:
    return width > 1 and sum(line.count(delimiter) >= width - 1 for line in cell.splitlines()) > 1
