"""The cells of a text file or a workbook, and the table among them: no titles or footnotes."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_CELLS, require_at_most
from pll_jax._base.text import is_missing, listed, squeezed, tidy
from pll_jax.reading.formats.images import SUFFIXES
from pll_jax.reading.free_text import is_free_text
from pll_jax.reading.numbers import is_number
from pll_jax.reading.sheet import TYPED, Column, Sheet, as_cells, as_texts

_TOP_ROWS, _SAMPLE_ROWS, _BOTTOM_ROWS = 30, 200, 10
_BLANK = r"^(\s|[-=_*`]{3,})*$"  # Empty, or a rule such as ----.
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|median|sd|std|min|max|count)"
    r"( ?\(.*\))?:?",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """Some rows of a file. It holds Arrow columns of all rows, since those are costly to copy."""

    texts: list[Any]
    all_widths: np.ndarray
    numbers: np.ndarray  # Counted from 1, as a spreadsheet shows them.

    @classmethod
    def of(cls, path: Path, rows: Mapping[int, list[str]], regular: Sequence[Any] = ()) -> Self:
        """`rows` go by their numbers, and the columns of the `regular` rows fill the gaps."""
        count = len(regular[0]) if regular else 0
        widths = np.full(count + len(rows), len(regular))
        is_listed = np.isin(np.arange(len(widths)) + 1, list(rows))
        widths[is_listed] = list(map(len, rows.values()))
        require_at_most(path, len(widths) * widths.max(initial=0), MOST_CELLS, "cells")
        order, texts = np.argsort(np.argsort(is_listed, kind="stable")), []
        others = itertools.zip_longest(*rows.values(), fillvalue="")
        for column, cells in itertools.zip_longest(regular, others):
            column = as_texts([""] * count) if column is None else column
            if rows:
                column = pa.concat_arrays([column, as_texts(cells or [""] * len(rows))]).take(order)
            texts.append(_trimmed(column))
        blank = np.arange(len(widths))
        for column in texts:
            blank = blank[np.asarray(pc.match_substring_regex(column.take(blank), _BLANK))]
        return cls(texts, widths, np.delete(np.arange(len(widths)), blank) + 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        rows = zip(*(as_cells(self.column(at)) for at in range(len(self.texts))), strict=True)
        for number, width, cells in zip(self.numbers.tolist(), self.widths, rows, strict=True):
            yield number, list(cells[:width])

    def __getitem__(self, picked: slice | np.ndarray) -> "Grid":
        return dataclasses.replace(self, numbers=self.numbers[picked])

    @property
    def widths(self) -> np.ndarray:
        return self.all_widths[self.numbers - 1]

    def column(self, at: int) -> Any:
        if len(self) and self.numbers[-1] - self.numbers[0] < len(self):  # No copy is needed.
            return self.texts[at].slice(self.numbers[0] - 1, len(self))
        return self.texts[at].take(self.numbers - 1)


def _trimmed(texts: Any) -> Any:
    """A column of numbers seldom has a space, and that is quicker to see than to trim."""
    signed = np.frombuffer(texts.buffers()[2] or b"", np.int8)
    return texts if signed.min(initial=127) > ord(" ") else pc.utf8_trim_whitespace(texts)


def find_table(
    path: Path,
    rows: Grid,
    notes: list[str],
    header_row: int | None,
    known: Collection[str],
    delimiter: str | None,
) -> Sheet:
    """`known` holds expected column names, as `squeezed` gives them, to recognise the header."""
    if not rows:
        raise InputError(f"{path} is empty.")
    start = _header_position(path, rows, header_row, known)
    ((header_number, header),), body = rows[start : start + 1], rows[start + 1 :]
    if start:
        notes.append(f"Skipped what stands above row {header_number}.")
    if header_row == 0 or (header_row is None and _is_data(header, body, known)):
        notes.append("There is no header, so the columns are named by their position.")
        header, body = [f"column_{at + 1}" for at in range(len(header))], rows[start:]
    if not (body := _data_rows(header, body, notes)):
        raise InputError(f"{path} has a header but no rows.")
    _check_widths(path, len(header), body, notes)
    columns = [
        Column(tidy(name) or f"column_{at + 1}", body.column(at), is_named=bool(name))
        for at, name in enumerate(header)
    ]
    columns = [column for column in columns if column.is_named or column.is_filled.any()]
    names = sorted(column.name for column in columns)
    if twice := next((a for a, b in itertools.pairwise(names) if a == b), None):
        raise InputError(
            f"{path}, row {header_number}: two columns are named {twice!r}. Rename one; or, if "
            "this is not the header, give --header_row."
        )
    return Sheet([path], columns, body.numbers, delimiter=delimiter, notes=notes)


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _header_position(path: Path, rows: Grid, header_row: int | None, known: Collection[str]) -> int:
    if header_row:
        numbers = rows.numbers.tolist()
        if header_row not in numbers:
            raise InputError(f"{path}: row {header_row} is empty, so it cannot be the header.")
        return numbers.index(header_row)
    top = [cells for _, cells in rows[:_TOP_ROWS]]
    counts = [_filled(cells) for _, cells in rows[:_SAMPLE_ROWS]]
    usual = np.quantile(counts, 0.75, method="higher")
    matches = []
    for count, cells in zip(counts, top, strict=False):
        others = [cell for cell in cells if squeezed(cell) not in known]
        is_possible = count >= max(0.7 * usual, min(usual, 2)) and not any(map(is_number, others))
        matches.append(is_possible * (len(cells) - len(others)))
    if any(matches):
        return int(np.argmax(matches))
    start = next((at for at in range(len(top)) if counts[at] >= usual), 0)
    # A header is narrower than the data if it leaves a column unnamed.
    if start and counts[start - 1] >= max(0.6 * usual, 2):
        has_numbers = [any(map(is_number, cells)) for cells in top[start - 1 : start + 1]]
        return start - (has_numbers == [False, True] or not top[start - 1][0])
    return start


def _is_data(first: Sequence[str], body: Grid, known: Collection[str]) -> bool:
    """Whether the first row is data. Rising numbers, such as wavelengths, count as a header."""
    numbers = [cell for cell in first if is_number(cell)]
    if 2 * len(numbers) < _filled(first) - 2 or any(squeezed(cell) in known for cell in first):
        return False
    below = {place for _, cells in body[:_SAMPLE_ROWS] for place in enumerate(cells)}
    texts = [(at, cell) for at, cell in enumerate(first) if cell and not is_number(cell)]
    if any(place in below or "|" in place[1] for place in texts):
        return bool(numbers)
    values = [float(cell) for cell in numbers if re.fullmatch(r"-?\d+(\.\d+)?", cell)]
    return len(values) < len(numbers) or any(a >= b for a, b in itertools.pairwise(values))


def _data_rows(header: Sequence[str], body: Grid, notes: list[str]) -> Grid:
    """Drops comments, repeated headers, a row of units, totals and footnotes."""
    skipped = {}
    has_text_first = is_free_text([cells[0] for _, cells in body[:_SAMPLE_ROWS] if cells[0]])

    def is_example(cells: Sequence[str]) -> bool:
        """A sentence or a photo without labels stands alone in its row, as a remark does."""
        is_input = has_text_first or cells[0].lower().endswith(SUFFIXES)
        return is_input and len(cells) >= len(header)

    firsts = body.column(0)
    is_odd = pc.or_(pc.starts_with(firsts, "#"), pc.equal(pc.utf8_ltrim(firsts, TYPED), header[0]))
    for number, cells in body[np.asarray(is_odd)]:
        if cells == header:
            skipped[number] = "a repeated header"
        elif is_example(cells):
            continue
        elif cells[0].startswith("#") and _filled(header) > 2 and _filled(cells) == 1:
            skipped[number] = "a comment"
    top = [cells for _, cells in body[:3]]
    if top[1:] and top[1][0].startswith('{"ImportId"'):
        skipped |= dict.fromkeys(body.numbers[:2].tolist(), "a further header of Qualtrics")
    elif len(top) > 2 and _is_units(*top):
        skipped[int(body.numbers[0])] = "units, or a header's second line"
    for number, cells in reversed(list(body[-_BOTTOM_ROWS:])):
        first, *rest = [cell for cell in cells if cell] or [""]
        # Where the labels are counts, their totals fill the whole row.
        is_summary = len(rest) + 1 < _filled(header) or "total" in first.lower()
        is_summary = is_summary and all(map(_is_figure, rest))
        is_remark = first.endswith(":") if rest else bool(re.search(r"^[*#]|[\s:]", first))
        is_remark = is_remark and not is_example(cells)
        is_total = _TOTAL.fullmatch(first) and is_summary
        if is_total and body.column(cells.index(first)).to_pylist().count(first) == 1:
            skipped[number] = f"the row {first!r}"
        elif is_remark and cells[0] and len(rest) < min(_filled(header) - 2, 2):
            skipped[number] = "a footnote"
        else:
            break
    if skipped:
        notes.append(f"Skipped {listed(f'row {n} ({skipped[n]})' for n in sorted(skipped))}.")
    return body[~np.isin(body.numbers, list(skipped))]


def _is_figure(cell: str) -> bool:
    return is_number(cell) or is_missing(cell) or cell.startswith("=")


def _is_units(first: Sequence[str], *others: Sequence[str]) -> bool:
    columns = zip(first, *others, strict=False)
    above_numbers = [cell for cell, *below in columns if all(map(is_number, below))]
    texts = [cell for cell in above_numbers if not is_missing(cell)]
    return len(texts) > 1 and not any(re.match(r"[^\w(\[]*\d", text) for text in texts)


def _check_widths(path: Path, width: int, body: Grid, notes: list[str]) -> None:
    beyond = [np.asarray(pc.not_equal(body.column(at), "")) for at in range(width, len(body.texts))]
    if beyond and (wide := body[np.any(beyond, axis=0)]):
        raise InputError(
            f"{path}, row {wide.numbers[0]}: it has {wide.widths[0]} cells, but the header has "
            f'{width}. Put quotes around a cell that holds the delimiter, as in "cat, dog".'
        )
    if short := body.numbers[body.widths < width].tolist():
        notes.append(f"Rows that end early are filled with empty cells: {listed(short)}.")
