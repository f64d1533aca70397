"""Reads a sheet's labels: its candidates, its annotators' columns, or votes from elsewhere."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from pll_jax._base.errors import DoubtError, InputError
from pll_jax._base.text import folded
from pll_jax.labels.annotations import Annotations
from pll_jax.reading import names
from pll_jax.reading.annotator_columns import find_annotators, vote_cells
from pll_jax.reading.candidate_columns import (
    CandidateColumns,
    NoCandidatesError,
    find_candidates,
    has_named_candidates,
    possible_candidates,
)
from pll_jax.reading.label_sets import LabelSets, labels_in
from pll_jax.reading.layout import Layout
from pll_jax.reading.schema import Schema
from pll_jax.reading.shapes import likeliest_flags
from pll_jax.reading.sheet import Column, Sheet
from pll_jax.reading.votes import VoteCells, counted_votes


class TableLabels(NamedTuple):
    sets: LabelSets
    annotations: Annotations | None
    description: str


def read_labels(
    sheet: Sheet, schema: Schema, layout: Layout, votes: VoteCells | None
) -> tuple[Schema, TableLabels]:
    """`votes` are those of a file of votes, or of the rows that were joined."""
    free, said = schema.free(sheet), sheet.named(schema.annotators)
    alike = [column for column in find_annotators([*said, *free]) if column not in said]
    others = [column for column in free if column not in alike]
    own = CandidateColumns(sheet.named(schema.labels), bool(schema.indicators))
    if not (votes or said or own.columns or (alike and has_named_candidates(others))):
        schema, alike = schema.giving(annotators=alike), []
    votes = vote_cells(sheet, sheet.named(schema.annotators)) if schema.annotators else votes
    if votes and schema.worker:
        labels = _from_votes(sheet, layout, votes, own := CandidateColumns([]))
    elif votes:
        own = own if own.columns else _replaced(sheet, layout, others, votes)
        labels = _from_votes(sheet, layout, votes, own)
    else:
        own = own if own.columns else _candidates(sheet, schema, others)
        labels = _from_candidates(sheet, layout, own)
    if own.columns and own.columns[0].name in schema.truth:  # The data is fully labelled.
        schema = schema.opened("truth")
    schema = schema.giving(**{"indicators" if own.are_indicators else "candidates": own.columns})
    classes = set(map(folded, labels.sets.class_names))
    if any(labels_in(column.sample) & classes for column in alike):
        schema = schema.without(alike, "votes, which --annotator_columns would use")
    # A survey's question repeats the answers in its 0/1 columns.
    asked = [c for c in others if any(n.startswith(f"{c.name}/") for n in schema.indicators[:1])]
    return schema.without(asked), labels


def _candidates(sheet: Sheet, schema: Schema, columns: Sequence[Column]) -> CandidateColumns:
    try:
        return find_candidates(sheet, columns)
    except NoCandidatesError as error:
        if schema.truth:
            return CandidateColumns(sheet.named(schema.truth))
        raise DoubtError(error.args[0], **likeliest_flags(sheet, schema)) from None


def _from_candidates(sheet: Sheet, layout: Layout, candidates: CandidateColumns) -> TableLabels:
    sets = candidates.read(sheet, layout)
    if not sets.mask.any():
        raise InputError(f"{sheet.path}: no row has a label in {candidates}.")
    if sets.counts is not None:
        return TableLabels(sets, counted_votes(sets.counts), f"the votes counted in {candidates}")
    is_parted = sets.separator and len(candidates.columns) == 1 and sets.mask.sum(axis=1).max() > 1
    return TableLabels(
        sets, None, f"{candidates}{f', parted by {sets.separator!r}' * bool(is_parted)}"
    )


def _from_votes(
    sheet: Sheet, layout: Layout, votes: VoteCells, replaced: CandidateColumns
) -> TableLabels:
    own = replaced.read(sheet, layout) if replaced.columns else None
    found = votes.read(layout, own.class_names if own else ())
    if own:
        sheet.notes.append(f"The votes replace the candidates in {replaced}, where a row has any.")
    annotations, sets = found.filled_with(own.mask) if own else found
    return TableLabels(sets, annotations, f"the votes in {votes.origin}")


def _replaced(
    sheet: Sheet, layout: Layout, columns: Sequence[Column], votes: VoteCells
) -> CandidateColumns:
    """The sheet's own candidates. It needs none, so a guess must have the votes' labels."""
    voted = labels_in(list(dict.fromkeys(votes.cells)))
    for option in possible_candidates(columns):
        if (name := names.bare_name(option.columns[0])) in names.CANDIDATES:
            return option
        with contextlib.suppress(InputError):
            sets = option.read(sheet, layout)
            is_truth = name in names.LABELS and sets.mask.sum(axis=1).max() <= 1
            if not is_truth and 2 * len(voted & set(map(folded, sets.class_names))) > len(voted):
                return option
    return CandidateColumns([])
