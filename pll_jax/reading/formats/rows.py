"""A file's rows of text, held in Arrow, where a cell takes a sixth of a Python string's memory."""

import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Row = tuple[int, list[str]]  # The number that an editor shows, and the cells.
JoinedRow = tuple[int, str]  # The same, with `BORDER` between the cells.

BORDER = "\x01"
# In Arrow, it stands before the text of a cell that held a number.
TYPED = "\0"

_RULE = re.compile(rf"([\s{BORDER}]|[-=_*`]{{3,}})*+")
_BLOCK_ROWS = 2000


class TypedNumber(str):
    """The text of a cell that held a number. Its decimal mark is a point."""


def as_texts(cells: Sequence[str]) -> Any:
    return pc.utf8_trim_whitespace(pa.array(cells, pa.large_string()))


def as_cells(texts: Any) -> list[str]:
    return [TypedNumber(text[1:]) if text[:1] == TYPED else text for text in texts.to_pylist()]


@dataclasses.dataclass(frozen=True, eq=False)
class Rows:
    texts: Any  # The cells of all rows, one after another, and then an empty one.
    numbers: np.ndarray
    starts: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, rows: Iterable[JoinedRow]) -> Self:
        """Leaves out empty rows, and rules such as ``----``."""
        filled = (row for row in rows if not _RULE.fullmatch(row[1]))
        blocks, numbers, widths = [], list[int](), list[int]()
        while block := dict(itertools.islice(filled, _BLOCK_ROWS)):
            cells = pc.split_pattern(pa.array(block.values(), pa.large_string()), BORDER)
            blocks.append(pc.utf8_trim_whitespace(cells.flatten()))
            numbers += block
            widths += cells.value_lengths().to_pylist()
        texts, sizes = pa.concat_arrays([*blocks, as_texts([""])]), np.array(widths, int)
        return cls(texts, np.array(numbers, int), sizes.cumsum() - sizes, sizes)

    def __len__(self) -> int:
        return len(self.numbers)

    def __iter__(self) -> Iterator[Row]:
        for number, start, width in zip(self.numbers, self.starts, self.widths, strict=True):
            yield int(number), as_cells(self.texts[start : start + width])

    def __getitem__(self, picked: slice | np.ndarray) -> "Rows":
        return Rows(self.texts, self.numbers[picked], self.starts[picked], self.widths[picked])

    def column(self, at: int) -> Any:
        return self.texts.take(np.where(at < self.widths, self.starts + at, len(self.texts) - 1))

    def reach_beyond(self, width: int) -> np.ndarray:
        """Which rows have a filled cell after the first `width`."""
        if not (is_wider := self.widths > width).any():
            return is_wider
        filled = np.cumsum(np.asarray(pc.not_equal(self.texts, "")), dtype=np.int32)
        last, last_within = self.widths - 1, np.minimum(self.widths, width) - 1
        return filled[self.starts + last] > filled[self.starts + last_within]
