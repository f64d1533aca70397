"""A table of results, apart from any format."""

import dataclasses
from collections.abc import Sequence

import numpy as np

# The mark beside a method says whether the leading method won or lost the t-test against it.
MARKS = {"win": "•", "loss": "◦"}


@dataclasses.dataclass(frozen=True)
class Score:
    """A fraction, shown as a percentage."""

    mean: float
    std: float | None = None
    mark: str = ""
    best: bool = False

    @classmethod
    def of(cls, values: Sequence[float], mark: str = "") -> "Score":
        std = float(np.std(values, ddof=1)) if len(values) > 1 else None
        return cls(float(np.mean(values)), std, mark)

    def text(self, decimals: int) -> str:
        spread = "" if self.std is None else f" ± {100 * self.std:.{decimals}f}"
        return f"{100 * self.mean:.{decimals}f}{spread} {self.mark}".strip()


class Shaded(str):
    """The text of a heat map's cell, which a page colours by its `depth`, from 0 to 1."""

    depth: float

    @classmethod
    def of(cls, text: str, depth: float) -> "Shaded":
        cell = cls(text)
        cell.depth = depth
        return cell


Value = str | Score


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table:
    """All its strings are plain text. The last value of a short row spans the other columns."""

    name: str  # The stem of its files' names.
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Value]]
    decimals: int = 1
    command: str = ""
    findings: Sequence[str] = ()
    notes: Sequence[str] = ()
    figures: Sequence[tuple[str, str]] = ()  # A PNG's path below the report, and its caption.
    wraps: bool = False  # Whether a page may break the lines of its cells.

    def text(self, value: Value) -> str:
        return value.text(self.decimals) if isinstance(value, Score) else " ".join(value.split())


def with_best(values: Sequence[Value]) -> list[Value]:
    """Flags the highest score, once there is more than one."""
    means = [value.mean for value in values if isinstance(value, Score)]
    return [
        dataclasses.replace(value, best=True)
        if isinstance(value, Score) and len(means) > 1 and value.mean == max(means)
        else value
        for value in values
    ]


def p_text(p_value: float) -> str:
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def is_best(value: Value) -> bool:
    return isinstance(value, Score) and value.best
