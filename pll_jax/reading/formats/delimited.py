"""CSV and TSV, with whichever delimiter."""

import collections
import csv
import io
import itertools
import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_CELLS, MOST_TEXT_BYTES, require_at_most
from pll_jax._base.text import numbered
from pll_jax.reading.formats.grid import Grid

_DELIMITERS = "\t;,|"
_SAMPLE_CHARACTERS, _SAMPLE_ROWS, _BLOCK_BYTES = 2**21, 200, 2**22
_NUMBER = re.compile(r"\s*[+-]?\d+([.,]\d+)?([eE][+-]?\d+)?\s*")


def read_delimited(path: Path, text: str, delimiter: str | None) -> tuple[Grid, str]:
    """The cells and the delimiter."""
    if announced := re.match(r'"?sep=([^"\s]|\t)"?[,;]*(?=[\r\n])', text, re.IGNORECASE):
        delimiter, text = delimiter or announced[1], text[announced.end() :]
    sample, limit = text[:_SAMPLE_CHARACTERS], csv.field_size_limit(MOST_TEXT_BYTES)
    try:
        delimiter = delimiter or max(_DELIMITERS, key=lambda mark: _plausibility(sample, mark))
        if len(text) > MOST_CELLS:
            require_at_most(path, text.count(delimiter) + text.count("\n"), MOST_CELLS, "cells")
        widths = collections.Counter(map(len, _first_rows(sample, delimiter)))
        return _grid(
            path, text, delimiter, max(widths, key=widths.__getitem__, default=1)
        ), delimiter
    finally:
        csv.field_size_limit(limit)


def _grid(path: Path, text: str, delimiter: str, width: int) -> Grid:
    """Arrow reads the rows of the usual `width`, and hands back the others, such as titles."""
    others, has_quotes = {}, '"' in text

    def keep(row: Any) -> str:
        others[row.number] = next(_reader([row.text], delimiter))
        return "skip"

    longest = _longest_row(path, text, delimiter) if has_quotes else 0
    names, block = numbered(width), max(_BLOCK_BYTES, 8 * longest, 400 * width)
    content = (text if text.endswith("\n") else f"{text}\n").encode(errors="replace")

    def parse(handler: Any) -> list[Any]:
        """Threads do not know a row's number, so they serve only where all rows are regular."""
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, block_size=block, use_threads=not handler),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
                invalid_row_handler=handler,
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        ).columns

    for handler in (None, keep):
        try:
            columns = parse(handler)
            break
        except pa.ArrowInvalid as error:
            if handler:
                raise InputError(f"{path} cannot be read as a table: {error}") from error

    def join(at: int) -> None:
        columns[at] = columns[at].combine_chunks()  # In place, so that its memory is used again.

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        list(pool.map(join, range(width)))
    if has_quotes and f'{delimiter} "' in text:  # Arrow keeps a quote that follows a space.
        columns = [pc.replace_substring_regex(c, r'^ +"([^"]*)"\s*$', r"\1") for c in columns]
    return Grid.of(path, others, columns)


def _longest_row(path: Path, text: str, delimiter: str) -> int:
    """In characters. A cell may span lines, but a quote that is left open would swallow rows."""
    lines = io.StringIO(text, newline="").readlines()
    reader, start, longest = _reader(lines, delimiter), 0, 0
    for number, cells in enumerate(reader, start=1):
        own, start = lines[start : reader.line_num], reader.line_num
        longest = max(longest, sum(map(len, own)))
        if own[1:] and any(delimiter in cell for cell in cells):
            try:
                next(_reader(own, delimiter, strict=True))
            except csv.Error as error:
                problem = f'{path}, row {number}: a quote (") is never closed. Close it.'
                raise InputError(problem) from error
    return longest


def _reader(lines: Iterable[str], delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _first_rows(sample: str, delimiter: str) -> list[list[str]]:
    rows = _reader(io.StringIO(sample, newline=""), delimiter)
    return list(itertools.islice(filter(any, rows), _SAMPLE_ROWS))


def _plausibility(sample: str, delimiter: str) -> tuple[float, ...]:
    """Ranks a delimiter. A real one splits most rows alike, including the header.

    CleverCSV takes the comma for some tables of sentences or of labels such as ``cat, dog``.
    """
    rows = _first_rows(sample, delimiter)
    widths = [len(row) for row in rows]
    usual = collections.Counter(width for width in widths if width > 1).most_common(1)
    if not usual:
        return (0, 0, delimiter == ",")
    is_wide = [width >= usual[0][0] for width in widths]
    start = next((at for at in range(len(rows)) if all(is_wide[at : at + 2])), len(rows))
    numbers = sum(bool(_NUMBER.fullmatch(cell)) for row in rows for cell in row[:50])
    share = sum(width > 1 for width in widths) / len(rows)
    return (1, -start, numbers, usual[0][0]) if share >= 0.5 else (0, share, 0)
