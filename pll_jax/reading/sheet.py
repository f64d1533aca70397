"""Finds the table among a file's rows: its header and body, without titles or footnotes."""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pll_jax._base.errors import InputError
from pll_jax._base.limits import MOST_CELLS, require_at_most
from pll_jax._base.text import MISSING, NameIndex, is_missing, listed, squeezed, tidy
from pll_jax.reading.formats.images import SUFFIXES
from pll_jax.reading.formats.rows import TYPED, Rows, as_cells, as_texts
from pll_jax.reading.free_text import is_free_text
from pll_jax.reading.numbers import is_number, unit_of, without_unit

_TOP_ROWS, _SAMPLE_ROWS, _BOTTOM_ROWS = 30, 200, 10
_HASHABLE = {"string", "categorical", "integer", "floating", "boolean", "empty"}
_TOTAL = re.compile(
    r"((grand |sub)?totals?|sum|summe|gesamt|mean|average|median|sd|std|min|max|count)"
    r"( ?\(.*\))?:?",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Column:
    name: str
    texts: Any  # As `Rows` holds them.
    is_named: bool

    @classmethod
    def of(cls, name: str, cells: Sequence[str]) -> Self:
        return cls(name, as_texts(cells), is_named=True)

    @functools.cached_property
    def cells(self) -> list[str]:
        return self.cells_at(slice(None))

    def cells_at(self, rows: np.ndarray | slice) -> list[str]:
        return np.array(self.distinct, object)[self.codes[rows]].tolist()

    def head(self, count: int) -> list[str]:
        return as_cells(self.texts[:count])

    @functools.cached_property
    def sample(self) -> list[str]:
        """Cells that are not missing, from all over the column."""
        spread = as_cells(self.texts[:: max(len(self.texts) // _SAMPLE_ROWS, 1)])
        if filled := [cell for cell in spread if not is_missing(cell)]:
            return filled
        return as_cells(self.texts.filter(~self.is_missing)[:_SAMPLE_ROWS])

    @property
    def is_missing(self) -> np.ndarray:
        return np.asarray(pc.is_in(pc.ascii_lower(self.texts), as_texts(list(MISSING))))

    @property
    def is_filled(self) -> np.ndarray:
        return np.asarray(pc.not_equal(self.texts, ""))

    @functools.cached_property
    def distinct(self) -> list[str]:
        """In the order in which they first appear."""
        return as_cells(self.texts.unique())

    @functools.cached_property
    def codes(self) -> np.ndarray:
        """Each cell's position in `distinct`."""
        return np.asarray(self.texts.dictionary_encode().indices)

    @property
    def is_distinct(self) -> bool:
        return bool(self.codes.max() == len(self.codes) - 1)

    @functools.cached_property
    def is_numeric(self) -> bool:
        """Whether most of its cells are numbers."""
        bare = without_unit(self.sample, unit_of(self.sample))
        return 2 * sum(map(is_number, bare)) > len(bare)

    @functools.cached_property
    def is_free_text(self) -> bool:
        return is_free_text(self.sample)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Sheet:
    path: Path
    columns: list[Column]
    row_numbers: list[int]  # As an editor or a spreadsheet shows them.
    delimiter: str | None
    notes: list[str]

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> Column | None:
        position = self._index.find(name)
        return None if position is None else self.columns[position]

    def column(self, name: str) -> Column:
        if (column := self.find(name)) is None:
            raise InputError(f"{self.path} has no column {name!r}. It has: {self.names()}.")
        return column

    def names(self) -> str:
        return listed((column.name for column in self.columns), 30)

    def place(self, column: Column, position: int) -> str:
        return f"{self.path}, row {self.row_numbers[position]}, column {column.name!r}"

    @functools.cached_property
    def _index(self) -> NameIndex:
        return NameIndex([column.name for column in self.columns])


def find_table(
    path: Path,
    rows: Rows,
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
    numbers = body.numbers.tolist()
    return Sheet(path=path, columns=columns, row_numbers=numbers, delimiter=delimiter, notes=notes)


def sheet_of(frame: pd.DataFrame, name: Path) -> Sheet:
    """A DataFrame's cells as text, so that they are read as a file's are."""

    def text(value: object) -> str:
        if isinstance(value, list | tuple | set | frozenset | np.ndarray):
            labels = (text(item).removeprefix(TYPED) for item in value)
            return json.dumps(sorted(filter(None, labels)), ensure_ascii=False)
        if isinstance(value, int | float | np.number | np.bool_) and not pd.isna(value):
            return f"{TYPED}{value * 1}"
        if pd.isna(value) is True:
            return ""
        return str(value).replace(TYPED, "").encode(errors="replace").decode()

    def texts(cells: pd.Series) -> Any:
        if cells.dtype in (np.float32, np.float64, np.int32, np.int64):
            numbers = cells.to_numpy(float if cells.dtype.kind == "f" else None)
        elif pd.api.types.infer_dtype(cells) in _HASHABLE:
            codes, values = pd.factorize(cells)
            return as_texts(["", *map(text, values)]).take(codes + 1)
        else:
            return as_texts(list(map(text, cells)))
        digits = pa.array(numbers, from_pandas=True).cast(pa.large_string())
        return pc.utf8_replace_slice(digits, 0, 0, TYPED).fill_null("")

    columns = [Column(str(title), texts(cells), True) for title, cells in frame.items()]
    if len(twice := frame.columns[frame.columns.duplicated()]):
        raise InputError(f"{name}: two columns are named {twice[0]!r}. Rename one.")
    rows = list(range(1, len(frame) + 1))
    return Sheet(path=name, columns=columns, row_numbers=rows, delimiter=None, notes=[])


def _filled(cells: Sequence[str]) -> int:
    return sum(map(bool, cells))


def _header_position(path: Path, rows: Rows, header_row: int | None, known: Collection[str]) -> int:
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


def _is_data(first: Sequence[str], body: Rows, known: Collection[str]) -> bool:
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


def _data_rows(header: Sequence[str], body: Rows, notes: list[str]) -> Rows:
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
    if len(body) > 2 and _is_units(*(cells for _, cells in body[:3])):
        skipped[int(body.numbers[0])] = "units, or a header's second line"
    for number, cells in reversed(list(body[-_BOTTOM_ROWS:])):
        first, *rest = [cell for cell in cells if cell] or [""]
        is_summary = len(rest) + 1 < _filled(header) and all(map(_is_figure, rest))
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


def _check_widths(path: Path, width: int, body: Rows, notes: list[str]) -> None:
    require_at_most(path, width * len(body), MOST_CELLS, "cells")
    if wide := body[body.reach_beyond(width)]:
        raise InputError(
            f"{path}, row {wide.numbers[0]}: it has {wide.widths[0]} cells, but the header has "
            f'{width}. Put quotes around a cell that holds the delimiter, as in "cat, dog".'
        )
    if short := body.numbers[body.widths < width].tolist():
        notes.append(f"Rows that end early are filled with empty cells: {listed(short)}.")
