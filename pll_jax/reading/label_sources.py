"""Decides where a sheet's labels come from: its candidates, its annotators, or a file of votes."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pll_jax._base.errors import InputError
from pll_jax._base.text import folded, listed, squeezed
from pll_jax.labels.annotations import Annotations
from pll_jax.reading import roles
from pll_jax.reading.annotator_columns import find_annotators, vote_cells
from pll_jax.reading.candidate_columns import (
    CANDIDATE_NAMES,
    CandidateColumns,
    NoCandidatesError,
    find_candidates,
    has_named_candidates,
    possible_candidates,
)
from pll_jax.reading.class_columns import are_counts
from pll_jax.reading.label_sets import LabelSets, labels_in
from pll_jax.reading.layout import Layout
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.votes import VoteCells, counted_votes


class TableLabels(NamedTuple):
    sets: LabelSets
    annotations: Annotations | None
    columns: list[Column]  # They hold labels, so none may become a feature.
    description: str
    source: dict[str, Any]


def read_labels(
    sheet: Sheet,
    layout: Layout,
    given: Mapping[str, list[Column]],
    unused: Sequence[Column],
    votes: VoteCells | None,
) -> TableLabels:
    annotators = given["annotator_columns"]
    alike = [c for c in find_annotators([*annotators, *unused]) if c not in annotators]
    others = [column for column in unused if column not in alike]
    named = given["candidates_column"] or given["indicator_columns"]
    own = CandidateColumns(named, bool(given["indicator_columns"])) if named else None
    if not (votes or annotators or own or has_named_candidates(others)):
        annotators, alike = alike, []
    if annotators:
        votes = vote_cells(sheet, annotators)
    if votes:
        labels = _from_votes(sheet, layout, votes, own or _replaced(sheet, layout, others, votes))
    else:
        labels = _from_candidates(sheet, layout, own or _candidates(sheet, given, others))
    classes = set(map(folded, labels.sets.class_names))
    if not any(labels_in(column.sample) & classes for column in alike):
        alike = []
    if alike:
        names = listed(column.name for column in alike)
        sheet.notes.append(f"The votes in {names} are not used. --annotator_columns names them.")
    source = {"annotators": [column.name for column in annotators]} if annotators else {}
    # A survey's question repeats the answers in its 0/1 columns.
    asked = [c for c in others if any(k.name.startswith(f"{c.name}/") for k in labels.columns[:1])]
    columns = labels.columns + annotators + alike + asked
    return labels._replace(columns=columns, source=labels.source | source)


def _candidates(
    sheet: Sheet, given: Mapping[str, list[Column]], columns: Sequence[Column]
) -> CandidateColumns:
    try:
        return find_candidates(sheet, columns)
    except NoCandidatesError:
        if not given["label_column"]:
            raise
        return CandidateColumns([given["label_column"].pop()])  # The data is fully labelled.


def _from_candidates(sheet: Sheet, layout: Layout, candidates: CandidateColumns) -> TableLabels:
    sets = candidates.read(sheet, layout)
    if not sets.mask.any():
        raise InputError(f"{sheet.path}: no row has a label in {candidates}.")
    is_separated = sets.separator and len(candidates.columns) == 1
    description = str(candidates) + (f", parted by {sets.separator!r}" if is_separated else "")
    votes = None
    if candidates.are_indicators and are_counts(weights := candidates.weights(sheet)):
        votes, description = counted_votes(weights), f"the counts of votes in {description}"
    return TableLabels(sets, votes, list(candidates.columns), description, _source(candidates))


def _from_votes(
    sheet: Sheet, layout: Layout, votes: VoteCells, replaced: CandidateColumns | None
) -> TableLabels:
    own = replaced.read(sheet, layout) if replaced and votes.is_separate else None
    found = votes.read(layout, own.class_names if own else ())
    if own:
        sheet.notes.append(f"The votes replace the candidates in {replaced}, where a row has any.")
    annotations, sets = found.filled_with(own.mask) if own else found
    columns = list(replaced.columns) if replaced else []
    description = f"the votes in {votes.origin}"
    return TableLabels(sets, annotations, columns, description, _source(replaced))


def _replaced(
    sheet: Sheet, layout: Layout, columns: Sequence[Column], votes: VoteCells
) -> CandidateColumns | None:
    """The sheet's own candidates. It needs none, so a guess must have the votes' labels."""
    voted = labels_in(list(dict.fromkeys(votes.cells)))
    for option in possible_candidates(columns):
        name = squeezed(option.columns[0].name)
        if name in CANDIDATE_NAMES:
            return option
        with contextlib.suppress(InputError):
            sets = option.read(sheet, layout)
            is_truth = name in roles.LABEL_NAMES and sets.mask.sum(axis=1).max() <= 1
            if not is_truth and 2 * len(voted & set(map(folded, sets.class_names))) > len(voted):
                return option
    return None


def _source(candidates: CandidateColumns | None) -> dict[str, Any]:
    if candidates is None:
        return {}
    names = [column.name for column in candidates.columns]
    return {"candidates": names, "indicators": candidates.are_indicators}
