"""Finds and reads the columns that hold the candidates."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pll_jax._base.errors import DoubtError, InputError
from pll_jax._base.text import counted, folded, listed, squeezed, tidy
from pll_jax.reading import class_columns, names
from pll_jax.reading.abstentions import words_for_no_label
from pll_jax.reading.class_columns import (
    PREFIX,
    Run,
    covers,
    question_of,
    runs_of,
    weighted_runs,
)
from pll_jax.reading.label_sets import (
    LabelSets,
    are_parted_by_spaces,
    labels_in,
    read_label_sets,
    separation,
)
from pll_jax.reading.layout import Layout
from pll_jax.reading.sheet import Column, Sheet

_STRONG_HINT = re.compile("^cand|candidate|possib|partial")
_HINT = re.compile(f"{_STRONG_HINT.pattern}|label|class")
_NUMBERED = re.compile(r"(cand(idate)?(label)?|(possible)?label|guess)\d+")
_FIRST_ROWS = 200
_FEW_CLASSES = 50  # With more, a column that hardly repeats holds titles or codes.
_KINDS_OF_NAME = 3  # The first kinds of evidence, which rest on a column's name.


class NoCandidatesError(InputError):
    """No column looks like candidates."""


class CandidateColumns(NamedTuple):
    """Where a sheet has its candidates: columns of labels, or a column for each class."""

    columns: Sequence[Column]
    are_indicators: bool = False
    marks_only: bool = False  # Whether a 2 in those is a mistake, and no count.

    def __str__(self) -> str:
        kind = counted(len(self.columns), "indicator column" if self.are_indicators else "column")
        titles = listed((column.name for column in self.columns), 30)
        return f"{kind}: {titles}" if len(self.columns) > 1 else f"column {titles}"

    def read(self, sheet: Sheet, layout: Layout, known: Sequence[str] = ()) -> LabelSets:
        """`known` are the labels of a fitted model."""
        if self.are_indicators:
            weights = class_columns.read_weights(sheet, self.columns, marks_only=self.marks_only)
            classes = class_columns.class_names(self.columns, sheet.columns, known)
            return class_columns.as_sets(weights, classes)
        cells = (
            self.columns[0].cells if len(self.columns) == 1 else self._joined(sheet, layout, known)
        )
        place = functools.partial(sheet.place, self.columns[0])
        are_votes = names.bare_name(self.columns[0]) in names.VOTE_LISTS or bool(self.columns[1:])
        return read_label_sets(cells, layout, place, known, are_votes=are_votes)

    def _joined(self, sheet: Sheet, layout: Layout, known: Sequence[str]) -> list[str]:
        """A gap in one column must not end up in a set, where it would count as a class."""
        parts = {cell: [tidy(cell)] for c in self.columns for cell in c.distinct if cell}

        def place(cell: str) -> str:
            column = next(column for column in self.columns if cell in column.distinct)
            return sheet.place(column, column.cells.index(cell))

        blanks = words_for_no_label(parts, [], layout.abstain, {*map(folded, known)}, None, place)
        kept, mark = (
            {cell for cell in parts if parts[cell][0] not in blanks},
            layout.separator or "|",
        )
        rows = zip(*(column.cells for column in self.columns), strict=True)
        # A label that stands twice is two votes, but only one candidate.
        cells: Any = dict.fromkeys if _STRONG_HINT.search(squeezed(self.columns[0].name)) else list
        return [mark.join(cell for cell in cells(row) if cell in kept) + mark for row in rows]

    @property
    def flags(self) -> dict[str, str]:
        flag = "indicator_columns" if self.are_indicators else "candidates_column"
        return {flag: ",".join(column.name for column in self.columns)}


def find_candidates(sheet: Sheet, columns: Sequence[Column]) -> CandidateColumns:
    options = next(filter(None, _options_by_evidence(columns)), [])
    if len(options) == 1:
        _ask_about_labels_beside(sheet, options[0], columns)
        _ask_about_abstentions(sheet, options[0])
        return options[0]
    problem = f"the candidates could be in {' or '.join(map(str, options))}"
    message = (
        f"{sheet.path}: {problem if options else 'found no candidates'}. Name their column, with "
        "cells such as cat|dog, in --candidates_column, or a 0/1 column for each class in "
        "--indicator_columns. Votes go in --annotator_columns or --votes; where a row is one "
        "vote, give --id_column, --worker_column and --candidates_column. The columns are: "
        f"{sheet.names()}."
    )
    raise DoubtError(message, **options[0].flags) if options else NoCandidatesError(message)


def _ask_about_labels_beside(
    sheet: Sheet, found: CandidateColumns, every: Sequence[Column]
) -> None:
    """Lists without a telling name may be tags, if there are labels of another kind."""
    (column, *others), labels = found.columns, names.named(every, sorted(names.LABELS))
    if others or _HINT.search(squeezed(column.name)) or column in labels:
        return
    for label in labels:
        is_numbered = label.is_numeric and label.count == len(labels_in(column.sample))
        if not (is_numbered or labels_in(label.sample) & labels_in(column.sample)):
            raise DoubtError(
                f"{sheet.path}: the candidates could be in column {label.name} or column "
                f"{column.name}. Name theirs in --candidates_column.",
                candidates_column=label.name,
            )


def _ask_about_abstentions(sheet: Sheet, found: CandidateColumns) -> None:
    """-1 may say no, or mark a row without labels. Beside a 0 in one row, it does neither."""
    rows = zip(*(column.cells_at(slice(_FIRST_ROWS)) for column in found.columns), strict=True)
    if found.are_indicators and any({"-1", "0"} <= set(map(tidy, row)) for row in rows):
        raise DoubtError(
            f"{sheet.path}: the {found} may be voters who abstain with -1. Name them in "
            "--annotator_columns, or in --indicator_columns if they are classes.",
            annotator_columns=found.flags["indicator_columns"],
            abstain="-1",
        )


def has_named_candidates(columns: Sequence[Column]) -> bool:
    """Whether a name, and not only the look of some cells, says where the candidates are."""
    return any(itertools.islice(_options_by_evidence(columns), _KINDS_OF_NAME))


def possible_candidates(columns: Sequence[Column]) -> Iterator[CandidateColumns]:
    return itertools.chain.from_iterable(_options_by_evidence(columns))


def _options_by_evidence(every: Sequence[Column]) -> Iterator[list[CandidateColumns]]:
    """Yields the places where the candidates could be, from strong evidence to weak."""
    if not every:
        return
    columns = [column for column in every if not names.is_named_as_truth(column)]
    name = {column: squeezed(column.name) for column in columns}
    yield _each([column for column in columns if name[column] in names.CANDIDATES])
    strength = {c: 0 if c.is_free_text or c.is_date else separation(c.sample) for c in columns}
    labels = [c for c in columns if name[c] in names.LABELS and not c.is_date]
    labels = [c for c in labels if c.count <= max(len(c.texts) / 2, _FEW_CLASSES)]
    binary = [
        c for c in columns if c.is_named and c not in labels and class_columns.is_indicator(c)
    ]

    yield _each([column for column in columns if strength[column] and _HINT.search(name[column])])
    guesses = [column for column in columns if _NUMBERED.fullmatch(name[column])]
    has_fraction = any(re.match(r"0[.,]0*[1-9]", cell) for c in guesses for cell in c.sample)
    are_shares = has_fraction and guesses in weighted_runs(guesses, every)
    are_guesses = len(guesses) > 1 and not set(guesses) <= set(binary)
    yield [CandidateColumns(guesses, are_indicators=are_shares)] * are_guesses
    by_prefix: dict[str, list[Column]] = {}
    for column in binary:
        if prefix := PREFIX.match(column.name):
            by_prefix.setdefault(prefix[1].lower(), []).append(column)
    # These prefixes also begin features, such as is_male, so their columns must mark most rows.
    by_prefix = {p: run for p, run in by_prefix.items() if p not in ("is", "y") or covers(run)}
    prefixed = _as_indicators(list(by_prefix.values()))
    weighted = weighted_runs([column for column in columns if column not in labels], every)
    prefixed = [_widened(run, weighted) for run in prefixed]
    yield [run for run in prefixed if not name[run.columns[0]].startswith("is")]
    hinted = [c for c in columns if _STRONG_HINT.search(name[c]) and not c.is_numeric]
    yield _each([c for c in hinted if len(set(c.sample)) < len(c.sample) and c not in binary])
    yield _each([column for column in columns if strength[column] > 1])
    titles = {column.name for column in every}
    questions = {column: question_of(column.name, titles) for column in binary}
    answers = [run for run in runs_of(every, questions.get) if covers(run)]
    # A feature may stand beside its own one-hot columns.
    answers = [run for run in answers if "/" in run[0].name or class_columns.marks_several(run)]
    runs = prefixed or _as_indicators(answers or runs_of(every, set(binary).__contains__))
    runs, weighted_options = [_widened(run, weighted) for run in runs], _as_weights(weighted)
    if labels:  # Beside ordinary labels, such columns are features unless they agree with them.
        runs, weighted_options = (
            [run for run in options if class_columns.agrees(labels[0], run.columns, every)]
            for options in (runs, weighted_options)
        )
    asked = {questions.get(run.columns[0], "")[:-1] for run in runs}
    yield runs + _each([c for c in columns if strength[c] and c.name not in asked])
    yield weighted_options * bool(labels)
    yield _each(labels)
    yield _each([column for column in columns if are_parted_by_spaces(column.sample)])
    # A last column of recurring words is more likely the label, whatever its name.
    last = every[-1]
    is_label = last in columns and not (last.is_numeric or last.is_free_text or last.is_distinct)
    is_label = is_label and len(set(last.sample)) > 1 and not last.is_date
    yield [
        run
        for run in weighted_options
        if not is_label or class_columns.agrees(last, run.columns, every)
    ]


def _each(columns: Sequence[Column]) -> list[CandidateColumns]:
    return [CandidateColumns([column]) for column in columns]


def _as_indicators(groups: Sequence[Run]) -> list[CandidateColumns]:
    runs = [run for run in groups if len(run) > 1 and any(column.sample for column in run)]
    return [CandidateColumns(run, are_indicators=True, marks_only=True) for run in runs]


def _as_weights(runs: Sequence[Run]) -> list[CandidateColumns]:
    """Marks with a few stray cells are no counts."""
    weighted = [run for run in runs if not all(map(class_columns.is_indicator, run))]
    return [CandidateColumns(run, are_indicators=True) for run in weighted]


def _widened(marks: CandidateColumns, weighted: Sequence[Run]) -> CandidateColumns:
    """The counts or probabilities of rare classes look like marks."""
    wider = [run for run in weighted if {*marks.columns} < {*run}]
    # One more column may be a feature that counts something.
    around = _as_weights([r for r in wider if len(r) > len(marks.columns) + 1 or covers(r, 0.99)])
    return around[0] if around and not covers(marks.columns, 0.5) else marks
