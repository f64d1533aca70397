"""Labels given as a column for each class: marks, counts of votes, or probabilities."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.limits import require_few_classes
from pll_jax._base.text import folded, is_missing, numbered
from pll_jax.reading.label_sets import LabelSets, positions_of
from pll_jax.reading.numbers import to_number
from pll_jax.reading.sheet import Column, Sheet, as_cells

Run = Sequence[Column]

PREFIX = re.compile(r"(cand(?:idate)?s?|labels?|class|target|y|is)([\W_]+(?=.)|(?=\d+$))", re.I)
_WEIGHT_PREFIX = re.compile(r"(votes?|counts?|prob(?:a|ability)?|soft|p|n)[\W_]+(?=.)", re.I)
_MARKED = {"1", "1,0", "true", "yes", "y", "x", "t", "✓", "✔", "wahr"}
_UNMARKED = {"0", "0,0", "false", "no", "n", "f", "falsch"}
_FIRST_ROWS = 200
# Where hardly a probability is 0, a candidate has at least this share of its row's largest.
_LEAST_SHARE = 0.1


def mark_of(cell: str) -> bool | None:
    """Whether the cell says yes or no, or None if it says something else."""
    text = folded(cell)
    return True if text in _MARKED else False if text in _UNMARKED or is_missing(cell) else None


def is_indicator(column: Column) -> bool:
    """Tolerates a few bad cells, so that they are reported and the column is not a feature."""
    strays = sum(mark_of(cell) is None for cell in column.sample)
    return strays <= (len(column.sample) + 10) // 20


def read_weights(sheet: Sheet, run: Run, *, marks_only: bool) -> np.ndarray:
    require_few_classes(sheet.path, len(sheet), len(run))
    weights = np.zeros((len(sheet), len(run)), np.float32)
    for index, column in enumerate(run):
        meaning = {c: (mark_of if marks_only else _weight)(c) for c in column.distinct}
        if strays := [cell for cell in meaning if meaning[cell] is None]:
            raise InputError(
                f"{sheet.place(column, column.cells.index(strays[0]))}: {strays[0]!r} is not 0 or "
                f"1{'' if marks_only else ', a count or a probability'}. Correct it, or name the "
                "classes' columns in --indicator_columns."
            )
        weights[:, index] = np.array(list(meaning.values()))[column.codes]
    return weights


def _are_counts(weights: np.ndarray) -> bool:
    """Whether they count votes. Whole percentages do not."""
    totals = weights.sum(axis=1)
    is_percent = (abs(totals[totals > 0] - 100) <= 2).all()
    return bool(weights.max() > 1 and (weights % 1 == 0).all() and not is_percent)


def as_sets(weights: np.ndarray, names: list[str]) -> LabelSets:
    mask, note = weights > 0, "The candidates are the classes whose columns are above 0."
    is_dense = mask.all(axis=1).sum() >= 0.9 * mask.any(axis=1).sum()
    if not _are_counts(weights) and is_dense and (weights[mask] != 1).any():
        mask &= weights >= _LEAST_SHARE * weights.max(axis=1, keepdims=True)
        note = "The candidates are the classes with a tenth of their row's largest value, or more."
    counts = weights.astype(int) if _are_counts(weights) else None
    return LabelSets(mask, names, None, [note] * bool((weights % 1).any()), counts)


def class_names(run: Run, every: Sequence[Column], known: Sequence[str] = ()) -> list[str]:
    """The columns' names, without a prefix such as ``is_`` or ``species/`` that they all have."""
    options, others = [], {column.name for column in every}
    for prefix_of in (
        lambda name: _matched(PREFIX, name),
        lambda name: question_of(name, others) or _matched(_WEIGHT_PREFIX, name),
    ):
        prefixes = {prefix_of(column.name).lower() for column in run}
        cut = len(prefixes.pop()) if len(prefixes) == 1 else 0
        options.append([column.name[cut:] for column in run])
    paths = [column.name.split(".") for column in run]  # Such as Answer.cat.on.
    common = set.intersection(*map(set, paths))
    if all(len(path) > 1 and {*path} - common for path in paths):
        options.append(
            [".".join(dict.fromkeys(s for s in path if s not in common)) for path in paths]
        )
    if known:  # A model keeps the names that it was trained with.
        return max(options, key=lambda names: (positions_of(names, known) >= 0).sum())
    return min(options, key=lambda names: len(names[0]))


def question_of(name: str, others: set[str]) -> str:
    """The start of ``species/cat``, or of ``species_cat`` beside a column ``species``."""
    ends = [at for at, sign in enumerate(name[:-1]) if sign in "/_."]
    ends = [at for at in ends if name[:at] in others] or [at for at in ends if name[at] == "/"]
    return name[: ends[-1] + 1] if ends else ""


def weighted_runs(columns: Sequence[Column], every: Sequence[Column]) -> list[Run]:
    """Neighbouring columns that hold probabilities which sum to 1, or counts which are often 0."""
    weights = {c: w for c in columns if c.is_named and not np.isnan(w := _first_weights(c)).any()}
    is_count = {c for c, w in weights.items() if (w % 1 == 0).all() and (w == 0).any()}
    prefix = {c: _matched(_WEIGHT_PREFIX, c.name) or _matched(PREFIX, c.name) for c in weights}
    named = [run for run in runs_of(every, prefix.get) if covers(run, 0.5)]
    small = {c for c, w in weights.items() if w.max() <= 1}  # Features may stand on both sides.
    shares, inner = (
        [part for run in runs_of(every, among.__contains__) for part in _shares(run, weights)]
        for among in (set(weights), small)
    )
    counts = [run for run in runs_of(every, is_count.__contains__) if covers(run, 0.5)]
    return [run for run in named if set(run) <= is_count] or shares or inner or counts


def runs_of(columns: Sequence[Column], key: Callable[[Column], object]) -> list[Run]:
    runs = [list(run) for value, run in itertools.groupby(columns, key) if value]
    return [run for run in runs if len(run) > 1]


def covers(run: Run, share: float = 0.9) -> bool:
    return bool(_first_marks(run).any(axis=1).mean() >= share)


def marks_several(run: Run) -> bool:
    return bool(_first_marks(run).sum(axis=1).max() > 1)


def agrees(labels: Column, run: Run, every: Sequence[Column]) -> bool:
    """Whether the labels are the names of the columns, or the numbers of marked ones."""
    marks, cells = _first_marks(run), as_cells(labels.texts[:_FIRST_ROWS])
    by_name = positions_of(cells, class_names(run, every))
    by_number = [positions_of(cells, numbered(len(run), base)) for base in (0, 1)]
    is_marked = [(found >= 0) & marks[range(len(marks)), found] for found in by_number]
    is_telling = marks.mean() < 0.9 or all(map(is_indicator, run))
    return bool((by_name >= 0).mean() > 0.5 or (is_telling and np.mean(is_marked, 1).max() >= 0.95))


def _shares(run: Run, weights: dict[Column, np.ndarray]) -> Iterator[Run]:
    """The longest start or end of the run in which each labelled row sums to 1, or to 100."""
    for way in (run, run[::-1]):
        totals = np.cumsum([weights[column] for column in way], axis=0)
        is_whole = (abs(totals - 1) <= 0.025) | (abs(totals - 100) <= 2.5)
        fits = (is_whole | (totals == 0)).all(axis=1) & (is_whole.mean(axis=1) >= 0.5)
        if fits[1:].any():
            part = way[: np.flatnonzero(fits)[-1] + 1]
            yield part if way is run else part[::-1]
            return


def _weight(cell: str) -> float | None:
    """-1 is a way to say no."""
    if (mark := mark_of(cell)) is not None:
        return float(mark)
    value = to_number(cell.removesuffix("%").replace(",", "."), ".")
    return 0.0 if value == -1 else value if value is not None and 0 <= value < 1e6 else None


def _first_weights(column: Column) -> np.ndarray:
    return np.array(list(map(_weight, as_cells(column.texts[:_FIRST_ROWS]))), float)


def _first_marks(run: Run) -> np.ndarray:
    return np.column_stack([_first_weights(column) > 0 for column in run])


def _matched(pattern: re.Pattern[str], name: str) -> str:
    return match[0] if (match := pattern.match(name)) else ""
