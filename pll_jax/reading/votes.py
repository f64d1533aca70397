"""Votes, from wherever they were read, as annotations and candidate sets."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.limits import require_few_classes
from pll_jax._base.text import counted, folded, listed, tidy
from pll_jax.labels.annotations import Annotations
from pll_jax.reading.label_sets import (
    LabelSets,
    natural_order,
    over_classes,
    positions_of,
    read_label_sets,
)
from pll_jax.reading.layout import Layout
from pll_jax.reading.numbers import without_exponent
from pll_jax.reading.sheet import Column, Sheet

_LEAST_ITEMS, _BEYOND_CHANCE = 5, 0.3


class VoteCells(NamedTuple):
    """The cells in which annotators gave labels, with the row and the annotator of each."""

    cells: Sequence[str]
    rows: np.ndarray
    voters: np.ndarray
    annotators: tuple[str, ...]
    num_rows: int
    place: Callable[[int], str]
    origin: str  # In words.
    separator: str | None = None  # That of their own file's export.

    def read(self, layout: Layout, known: Sequence[str] = ()) -> "Votes":
        """The `known` classes keep their order and names. Other labels come after them."""
        cells, layout = self.cells, self._splitting(layout)
        sets = read_label_sets(cells, layout, self.place, known, self.rows) if cells else None
        if sets is None or not sets.mask.any():
            raise InputError(f"No row has a label in {self.origin}.")
        positions = positions_of(sets.class_names, known)
        counts, is_new = sets.mask.sum(axis=0), positions < 0
        new = [name for name, at in zip(sets.class_names, positions, strict=True) if at < 0]
        if known and 2 * counts[is_new].sum() > counts.sum():
            raise InputError(
                f"The labels in {self.origin} ({listed(new)}) are not the data's classes "
                f"({listed(known)}). Name them alike, or leave out the data's own labels with "
                "--ignore_columns."
            )
        positions[is_new] = len(known) + np.arange(len(new))
        names = [*known, *new]
        annotations = self._annotations(sets, positions, len(names))
        if not layout.single_label and _looks_multi_label(annotations):
            raise InputError(
                f"The task looks multi-label: for most items, the annotators agree on several "
                f"labels in {self.origin}. A fit would pick just one. Fit each label on its own, "
                "with votes of yes or no. If an item has one true label, give --single_label."
            )
        remarks = [f"Only the votes have {listed(map(repr, new))}."] if known and new else []
        if again := max(int(sets.mask.any(axis=1).sum()) - len(annotations.rows), 0):
            remarks.append(
                f"An annotator labelled the same item again in {counted(again, 'row')}. An "
                "annotator's labels of one item count as one vote."
            )
        notes = sets.notes + remarks
        return Votes(annotations, LabelSets(union_of(annotations), names, sets.separator, notes))

    def over_classes(
        self, layout: Layout, class_names: Sequence[str]
    ) -> tuple[np.ndarray, Annotations]:
        """Each row's union over a model's classes (all of them without a vote), and the votes."""
        sets = LabelSets(np.zeros((0, 0), bool), [], None, [])
        if self.cells:
            layout = self._splitting(layout)
            sets = read_label_sets(self.cells, layout, self.place, class_names, are_votes=True)
            over_classes(sets, class_names, self.place)  # It refuses a label that the model lacks.
        places = positions_of(sets.class_names, class_names)
        annotations = self._annotations(sets, places, len(class_names))
        union = union_of(annotations)
        return union | ~union.any(axis=1, keepdims=True), annotations

    def _splitting(self, layout: Layout) -> Layout:
        return dataclasses.replace(layout, separator=self.separator or layout.separator)

    def _annotations(self, sets: LabelSets, classes: np.ndarray, num_classes: int) -> Annotations:
        if sets.counts is not None and len(self.annotators) == 1:  # Its cells list many votes.
            tallies = np.zeros((self.num_rows, num_classes), int)
            np.add.at(tallies, (self.rows[:, None], classes), sets.counts)
            return counted_votes(tallies)
        entries, labels = np.nonzero(sets.mask)
        return annotations_of(
            self.rows[entries],
            self.voters[entries],
            classes[labels],
            annotators=self.annotators,
            shape=(self.num_rows, num_classes),
        )


class Votes(NamedTuple):
    annotations: Annotations
    sets: LabelSets  # The union of each row's votes.

    def filled_with(self, candidates: np.ndarray) -> "Votes":
        """Rows without a vote keep their `candidates`, which cover the first rows and classes."""
        mask, (rows, classes) = self.sets.mask.copy(), candidates.shape
        mask[:rows, :classes] |= candidates & ~mask[:rows].any(axis=1, keepdims=True)
        return self._replace(sets=self.sets._replace(mask=mask))


def annotations_of(
    rows: np.ndarray,
    voters: np.ndarray,
    labels: np.ndarray,
    *,
    annotators: tuple[str, ...],
    shape: tuple[int, int],
) -> Annotations:
    """From one entry a label. The labels that an annotator gave one row make one vote."""
    pairs, vote_of = np.unique(rows * len(annotators) + voters, return_inverse=True)
    require_few_classes("The set of votes", max(len(pairs), shape[0]), shape[1])
    votes = np.zeros((len(pairs), shape[1]), bool)
    votes[vote_of, labels] = True
    return dataclasses.replace(
        Annotations.empty(*shape),
        annotators=annotators,
        rows=pairs // len(annotators),
        voters=pairs % len(annotators),
        votes=votes,
    )


def _looks_multi_label(annotations: Annotations) -> bool:
    """Whether most items have two labels with a majority each, which chance does not explain."""
    votes, labels = np.nonzero(annotations.votes)
    if len(votes) == len(annotations.votes):
        return False
    num_classes, voters = annotations.votes.shape[1], np.bincount(annotations.rows)
    pairs, counts = np.unique(annotations.rows[votes] * num_classes + labels, return_counts=True)
    rows = pairs // num_classes
    agreed = np.bincount(rows[(counts > 1) & (2 * counts > voters[rows])])
    if (agreed > 1).sum() < max((voters > 1).sum() // 2 + 1, _LEAST_ITEMS):
        return False
    # Two sets of one true label and some random others overlap too.
    size = len(votes) / len(annotations.votes)
    chance = 1 + (size - 1) ** 2 / (num_classes - 1)
    overlap = (counts * (counts - 1)).sum() / (voters * (voters - 1)).sum()
    return bool(overlap - chance > _BEYOND_CHANCE * (size - chance))


def counted_votes(counts: np.ndarray) -> Annotations:
    """From the number of votes for each class. Nobody's name is known, so they share one."""
    require_few_classes("The set of votes", int(counts.sum(dtype=float)), counts.shape[1])
    rows, labels = (np.repeat(at, counts[counts > 0].astype(int)) for at in np.nonzero(counts))
    votes = labels[:, None] == np.arange(counts.shape[1])
    none = Annotations.empty(*counts.shape)
    return dataclasses.replace(
        none, annotators=("everyone",), rows=rows, voters=0 * rows, votes=votes
    )


def union_of(annotations: Annotations) -> np.ndarray:
    """All false in a row without votes."""
    mask = np.zeros((len(annotations.is_certain), annotations.votes.shape[1]), bool)
    votes, labels = np.nonzero(annotations.votes)
    mask[annotations.rows[votes], labels] = True
    return mask


def labels_at(column: Column, rows: np.ndarray) -> list[str]:
    labels = np.array(list(map(without_exponent, column.distinct)), object)
    return labels[column.codes[rows]].tolist()


def voters_in(sheet: Sheet, column: Column, rows: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
    """The annotators of these rows, and each row's position among them."""
    if len(empty := rows[~column.is_filled[rows]]):
        place = sheet.place(column, empty[0])
        raise InputError(f"{place}: the annotator is empty. Give every vote one.")
    voters, codes = pd.factorize(column.codes[rows])
    cells = [column.distinct[code] for code in codes]
    spelling = {folded(cell): tidy(cell) for cell in reversed(cells)}
    names = tuple(sorted(spelling.values(), key=natural_order))
    position = {folded(name): at for at, name in enumerate(names)}
    return names, np.array([position[folded(cell)] for cell in cells], int)[voters]
