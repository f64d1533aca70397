"""Finds and reads the columns of a table that has one for each annotator."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from pll_jax._base.text import counted, listed, squeezed, words
from pll_jax.reading import names
from pll_jax.reading.label_sets import labels_in
from pll_jax.reading.numbers import is_number
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.votes import VoteCells

_NAME = re.compile(
    r"(annotator|rater|worker|coder|labell?er|grader|judge|expert|observer|reviewer|lf|weak)"
    r"(?: |(?=\d|[a-z]$))(\w+(?: \w+){0,2})"
)
_FILLERS = {"label", "labels", "class", "vote", "answer", "choice", "by"}
# These make a column one about the annotators, such as worker_id or rater1_confidence.
_ABOUT = re.compile(
    r"\b(ids?|names?|age|type|count|is|has|time|seconds|date|confidence|comments?|notes?"
    r"|agreement|majority|consensus)\b"
)


def find_annotators(columns: Sequence[Column]) -> list[Column]:
    """Columns named like annotator_1, if at least two of them share labels."""
    titles = {column: name for column in columns if (name := _annotator_name(column))}
    labels = {column: labels_in(column.sample) for column in titles}
    users = collections.Counter(label for found in labels.values() for label in found)
    sharing = {
        column
        for column, found in labels.items()
        if any(users[label] > 1 for label in found) and not _holds_no_labels(column)
    }
    if len(sharing) < 2:
        return []
    forms = {_form(titles[column]) for column in sharing}
    shared = {label for column in sharing for label in labels[column]}
    # Scores, or facts such as worker_married, are features if the labels stand elsewhere.
    if all(map(is_number, shared)) or not any(form.endswith("#") for form in forms):
        targets = [column for column in columns if squeezed(column.name) in names.LABELS]
        if any(c.sample and not labels_in(c.sample) & shared for c in targets):
            return []
    return [c for c in titles if c in sharing or _form(titles[c]) in forms or _is_sparse(c)]


def vote_cells(sheet: Sheet, columns: Sequence[Column]) -> VoteCells:
    filled = [np.flatnonzero(column.is_filled) for column in columns]
    rows, voters = np.concatenate(filled), np.repeat(range(len(columns)), list(map(len, filled)))
    cells = [cell for c, at in zip(columns, filled, strict=True) for cell in c.cells_at(at)]
    order = np.argsort(rows, kind="stable")
    rows, voters, titles = rows[order], voters[order], _voters(columns)
    return VoteCells(
        cells=np.array(cells, object)[order].tolist(),
        rows=rows,
        voters=voters,
        annotators=titles,
        num_rows=len(sheet),
        place=lambda at: sheet.place(columns[voters[at]], rows[at]),
        origin=f"{counted(len(titles), 'column')} of {sheet.path.name}: {listed(titles, 4)}",
    )


def _voters(columns: Sequence[Column]) -> tuple[str, ...]:
    """Their names, without a nested field that holds them all."""
    parents, _, own = zip(*(column.name.partition(".") for column in columns), strict=True)
    is_nested = len({*parents}) == 1 < len(own) and all(n and not n.isdecimal() for n in own)
    return own if is_nested else tuple(column.name for column in columns)


def _annotator_name(column: Column) -> str | None:
    parent, _, own = column.name.partition(".")
    if squeezed(parent) in names.VOTE_LISTS and own and "." not in own:  # An object of voters.
        return None if names.bare_name(column) in names.OF_VOTES else "voter 1"
    name = " ".join(word for word in words(column.name) if word not in _FILLERS)
    is_other = _ABOUT.search(name) or names.is_named_as_truth(column)
    return name if _NAME.fullmatch(name) and not is_other else None


def _form(name: str) -> str:
    """The same for rater1, rater 2 and rater_c."""
    return re.sub(r" ?\d+$| \w$", "#", name)


def _holds_no_labels(column: Column) -> bool:
    is_measured = column.is_numeric and any("." in label for label in labels_in(column.sample))
    return is_measured or (len(column.sample) >= 10 and column.is_free_text)


def _is_sparse(column: Column) -> bool:
    return bool(column.is_missing.mean() > 0.5)
