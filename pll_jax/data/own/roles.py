"""Works out which columns hold the candidates, the true labels and the ids."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from pll_jax.data.own.label_sets import (
    LabelSets,
    is_bracketed,
    positions_of,
    separator_of,
    split_cell,
)
from pll_jax.data.own.numbers import is_missing, is_number
from pll_jax.data.own.sheet import Column, Sheet
from pll_jax.data.text import counted, folded, listed, squeezed, words
from pll_jax.errors import InputError

CANDIDATE_NAMES = frozenset(
    f"{first}{second}{plural}"
    for first, second in itertools.product(
        ("candidate", "partial", "possible"), ("label", "set", "target", "class", "classe")
    )
    for plural in ("", "s")
) | {"candidates", "candidate", "cands", "labelset", "labelsets"}
_LABEL_NAMES = {"label", "labels", "class", "classes", "target", "classname", "labelname"}
_TRUTH_WORDS = {"true", "truth", "groundtruth", "gt", "gold", "actual", "correct", "real"}
_ID_NAMES = {"index", "idx", "row", "no", "nr", "key", "name", "file", "filename", "path"}
_INDICATOR_PREFIX = re.compile(r"(cand(idate)?s?|labels?|class|target|y|is)[\W_]+(?=.)", re.I)
_MARKED = {"1", "1,0", "true", "yes", "y", "x", "t", "✓", "✔", "wahr"}
_UNMARKED = {"0", "0,0", "false", "no", "n", "f", "falsch"}


class NoCandidatesError(InputError):
    """No column looks like candidates."""


def find_candidates(sheet: Sheet, columns: Sequence[Column]) -> Column | list[Column]:
    """A column of label sets, indicator columns, or a column of ordinary labels."""
    named = [column for column in columns if squeezed(column.name) in CANDIDATE_NAMES]
    strengths = {column: _separation(column) for column in named or columns}
    strongest = max(strengths.values(), default=0)
    found = [column for column in strengths if strengths[column] == strongest]
    if len(found) > 1 and (named or strongest):
        hinted = [c for c in found if re.search("cand|label|class|possib", squeezed(c.name))]
        if len(hinted) != 1:
            raise InputError(
                f"{sheet.path}: the candidates could be in any of the columns "
                f"{listed(c.name for c in found)}. Choose with --candidates_column."
            )
        found = hinted
    if named or strongest > 1:
        return found[0]
    labels = [c for c in columns if squeezed(c.name) in _LABEL_NAMES or _is_truth_name(c.name)]
    runs = _indicator_runs([c for c in columns if c not in labels], columns)
    if strongest and (not runs or found[0] in labels):
        return found[0]
    if labels:  # Beside ordinary labels, 0/1 columns are features unless they bear their names.
        runs = [run for run in runs if _names_classes(labels[0], run)]
    if len(runs) == 1 and not strongest:
        return runs[0]
    if len(labels) == 1 and not runs:
        return labels[0]
    options = [f"{run[0].name} to {run[-1].name}" for run in runs]
    options += [column.name for column in (found if strongest else labels)]
    problem = f"the candidates could be in {listed(options)}" if options else "found no candidates"
    raise (InputError if options else NoCandidatesError)(
        f"{sheet.path}: {problem}. Name their column, with cells such as cat|dog, in "
        "--candidates_column, or a 0/1 column for each class in --indicator_columns. The columns "
        f"are: {sheet.names()}."
    )


def read_indicators(sheet: Sheet, columns: Sequence[Column]) -> LabelSets:
    mask = np.zeros((len(sheet), len(columns)), bool)
    for index, column in enumerate(columns):
        meaning = {cell: _mark(cell) for cell in dict.fromkeys(column.cells)}
        for cell in [cell for cell in meaning if meaning[cell] is None][:1]:
            raise InputError(
                f"{sheet.place(column, column.cells.index(cell))}: {cell!r} is not 0 or 1. "
                "Correct it, or name the classes' columns in --indicator_columns."
            )
        mask[:, index] = [meaning[cell] for cell in column.cells]
    return LabelSets(mask, _class_names(columns), None, [])


def find_true_labels(
    columns: Sequence[Column], sets: LabelSets
) -> tuple[list[Column], list[Column]]:
    """The columns that hold true labels, best first, and others that might give the class away."""
    sure, doubtful, labelled = list[Column](), list[Column](), sets.mask.any(axis=1)
    frequencies = sets.mask[labelled].mean(axis=0)
    for column in columns:
        is_named = squeezed(column.name) in _LABEL_NAMES or _is_truth_name(column.name)
        share = np.mean(positions_of(column.sample, sets.class_names) >= 0) if column.sample else 0
        if share < 0.5:
            doubtful += [column] * is_named
            continue
        classes = positions_of(column.cells, sets.class_names)
        rows = np.flatnonzero((classes >= 0) & labelled)
        agreement = sets.mask[rows, classes[rows]].sum() / max(len(rows), 1)
        chance = frequencies[classes[rows]].sum() / max(len(rows), 1)
        if _is_truth_name(column.name):
            sure.insert(0, column)
        # Numbers can be class names by chance, as with a column of zeros and a frequent class 0.
        elif agreement >= 0.9 and (is_named or not column.is_numeric or agreement > chance + 0.05):
            sure.append(column)
        elif is_named or not column.is_numeric:
            doubtful.append(column)
    return sure[:1], sure[1:] + doubtful


def find_ids(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """Columns that identify something. The likeliest to identify the row comes first."""
    ranks = {}
    for column in columns:
        name, is_first = words(column.name), column is sheet.columns[0]
        is_named = bool({"id", "uuid", "guid", "identifier"} & {*name[:1], *name[-1:]})
        is_exported = (is_first and not column.is_named) or column.name in ("Unnamed: 0", "#")
        is_distinct = len(set(column.cells)) == len(sheet)
        is_whole = all(folded(cell).isdecimal() for cell in column.sample)
        if is_named or is_exported:
            ranks[column] = (name != ["id"], not is_distinct, is_exported)
        elif is_distinct and column.sample and (is_whole or not column.is_numeric):
            is_counter = is_whole and len(sheet) >= 10 and _counts_rows(column, is_first)
            if is_counter or "".join(name) in _ID_NAMES or (is_first and not is_whole):
                ranks[column] = (True, False, is_whole)
    return sorted(ranks, key=ranks.__getitem__)


def _counts_rows(column: Column, is_first: bool) -> bool:
    """Consecutive numbers in any order; in the first column, rising ones too."""
    if not all(folded(cell).isdecimal() for cell in column.cells):
        return False
    numbers = [int(folded(cell)) for cell in column.cells]
    return max(numbers) - min(numbers) < len(numbers) or (is_first and numbers == sorted(numbers))


def _is_truth_name(name: str) -> bool:
    own = set(words(name))
    rest = own - _TRUTH_WORDS - _LABEL_NAMES - {"y", "ground", "species", "category", "name"}
    return (bool(own & _TRUTH_WORDS) and not rest) or squeezed(name) in {"truelabel", "trueclass"}


def _separation(column: Column) -> int:
    """2 if the cells are plainly sets of recurring labels, 1 if they may be, and else 0."""
    separator = separator_of(column.sample)
    is_listed = any(map(is_bracketed, column.sample))
    if not (separator or is_listed) or all(map(is_number, column.sample)):
        return 0
    sets = [split_cell(cell, separator) for cell in column.sample]
    labels = [folded(label) for own in sets for label in own]
    several = sum(len(own) > 1 for own in sets)
    if not several or len(set(labels)) > 0.75 * len(labels):
        return 0
    if separator == "|" or (is_listed and separator is None):
        return 2
    numbers = sum(map(is_number, column.sample))
    return int(several >= 0.05 * len(sets) and numbers < 0.95 * len(sets))


def _mark(cell: str) -> bool | None:
    text = folded(cell)
    return True if text in _MARKED else False if text in _UNMARKED or is_missing(cell) else None


def _is_indicator(column: Column) -> bool:
    """A stray cell does not hide an indicator: it must be reported, not become a feature."""
    return sum(_mark(cell) is None for cell in column.sample) <= len(column.sample) / 20 + (
        len(column.sample) >= 10
    )


def _indicator_runs(eligible: Sequence[Column], columns: Sequence[Column]) -> list[list[Column]]:
    """The groups of 0/1 columns that could be the classes: by their prefix, else by adjacency."""
    binary = {column for column in eligible if column.is_named and _is_indicator(column)}
    by_prefix: dict[str, list[Column]] = {}
    for column in columns:
        if column in binary and (prefix := _INDICATOR_PREFIX.match(column.name)):
            by_prefix.setdefault(prefix[1].lower(), []).append(column)
    adjacent = [list(run) for key, run in itertools.groupby(columns, binary.__contains__) if key]
    telling = [run for prefix, run in by_prefix.items() if prefix != "is"]
    # is_ also begins features, such as is_male, so those must mark most rows.
    for runs in (telling, filter(_marks_most_rows, by_prefix.values()), adjacent):
        if found := [run for run in runs if len(run) > 1 and any(c.sample for c in run)]:
            return found
    return []


def _marks_most_rows(run: Sequence[Column]) -> bool:
    rows = list(itertools.islice(zip(*(column.cells for column in run), strict=True), 200))
    return sum(any(map(_mark, cells)) for cells in rows) >= 0.9 * len(rows)


def _names_classes(labels: Column, run: Sequence[Column]) -> bool:
    return 2 * int((positions_of(labels.sample, _class_names(run)) >= 0).sum()) > len(labels.sample)


def _class_names(columns: Sequence[Column]) -> list[str]:
    """The columns' names, less a prefix such as ``is_`` that they all have."""
    matches = [_INDICATOR_PREFIX.match(column.name) for column in columns]
    prefixes = {match[0].lower() if match else "" for match in matches}
    cut = len(prefixes.pop()) if len(prefixes) == 1 else 0
    return [column.name[cut:] for column in columns]


def describe_indicators(columns: Sequence[Column]) -> str:
    return f"{counted(len(columns), 'indicator column')}: {listed((c.name for c in columns), 30)}"
