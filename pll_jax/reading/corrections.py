"""Takes the labels that a reviewer settled in the labels.csv of an earlier fit."""

import dataclasses
import difflib
import re
from collections.abc import Sequence

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.text import counted, folded, is_missing, listed, squeezed
from pll_jax.labels.annotations import Annotations
from pll_jax.reading.class_columns import mark_of
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.label_sets import positions_of
from pll_jax.reading.row_index import AMBIGUOUS, UNKNOWN, rows_of
from pll_jax.reading.sheet import Column, Sheet

_TELLTALE_NAMES = frozenset({"confidence", "runnerup", "revieworder"})
CORRECTION_NAMES = _TELLTALE_NAMES | {"label", "modellabel", "checked", "candidates"}
CORRECTION_NAMES |= {"runnerupconfidence", "outsidecandidates"}
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+\-@])")


def refuse_labels_file(sheet: Sheet) -> None:
    """Beside the columns that a fit wrote, it may have an id and a reviewer's remarks."""
    names = {squeezed(column.name) for column in sheet.columns}
    if names >= _TELLTALE_NAMES and len(names - CORRECTION_NAMES) <= 2:
        raise InputError(
            f"{sheet.path} is the labels.csv of a fit, which has no features. Give the original "
            "data, and pass this file with --corrections."
        )


def corrected(examples: TrainingExamples, sheet: Sheet) -> TrainingExamples:
    """Each settled row gets its label as its only candidate, and is marked as certain."""
    id_name = "id" if squeezed(examples.id_name) in CORRECTION_NAMES else examples.id_name
    id_column = sheet.find(id_name) or sheet.find("id") or sheet.columns[0]
    others = [column for column in sheet.columns if column is not id_column]
    if squeezed(id_column.name) in CORRECTION_NAMES:
        raise InputError(f"{sheet.path} has no ids. Keep the first column of labels.csv.")
    label_column = others[0] if len(others) == 1 else sheet.column("label")
    ids, labels = _unguarded(id_column), _unguarded(label_column)
    classes, notes = positions_of(labels, examples.class_names), list(examples.notes)
    # In the data's own order, even ids that repeat are clear.
    rows = np.arange(len(ids)) if ids == examples.row_ids else rows_of(ids, examples.row_ids)
    settled: dict[int, int] = {}
    for at in _settled(sheet, labels, examples.class_names, notes):
        if rows[at] == AMBIGUOUS:
            raise InputError(
                f"{sheet.place(id_column, at)}: {ids[at]!r} fits several rows of the data. Keep "
                "all rows of labels.csv in their order, or give each an id of its own."
            )
        if rows[at] == UNKNOWN:
            raise _unknown(sheet.place(id_column, at), "id", ids[at], examples.row_ids)
        if classes[at] < 0:
            raise _unknown(sheet.place(label_column, at), "label", labels[at], examples.class_names)
        if settled.setdefault(rows[at], classes[at]) != classes[at]:
            raise InputError(
                f"{sheet.place(label_column, at)}: an earlier row gives {ids[at]!r} another "
                "label. Delete one of the two."
            )
    if not settled:
        notes.append(
            f"No correction was taken from {sheet.path.name}. Change a row's label, or put an x "
            "in its column checked."
        )
        return dataclasses.replace(examples, notes=notes)
    notes.append(f"Took {counted(len(settled), 'correction')} from {sheet.path.name} as certain.")
    is_certain = np.isin(np.arange(len(examples.candidates)), list(settled))
    candidates = examples.candidates & ~is_certain[:, None]
    candidates[list(settled), list(settled.values())] = True
    annotations = examples.annotations or Annotations.empty(*candidates.shape)
    return dataclasses.replace(
        examples,
        candidates=candidates,
        unlabelled=examples.unlabelled & ~is_certain,
        annotations=dataclasses.replace(annotations, is_certain=is_certain),
        notes=notes,
    )


def _settled(
    sheet: Sheet, labels: Sequence[str], class_names: Sequence[str], notes: list[str]
) -> list[int]:
    """The positions of the rows that the reviewer changed or checked."""
    model, checked = sheet.find("model_label"), sheet.find("checked")
    classes = positions_of(labels, class_names)
    is_filled = (classes >= 0) | ~np.array(list(map(is_missing, labels)))
    if not (model or checked):
        if sheet.find("confidence"):
            raise InputError(
                f"{sheet.path} does not show which labels you changed: it has no model_label. Add "
                "a column named checked with an x in the rows that you settled, or keep only "
                "those rows, with their id and label."
            )
        return np.flatnonzero(is_filled).tolist()
    counts = np.zeros(len(sheet), bool)
    if checked:
        counts |= [mark_of(cell) is not False for cell in checked.cells]
    if emptied := [sheet.row_numbers[at] for at in np.flatnonzero(counts & ~is_filled)]:
        notes.append(f"Checked rows without a label are not taken: {listed(emptied)}.")
    if model:
        before = _unguarded(model)
        counts |= classes != positions_of(before, class_names)
        counts |= [folded(new) != folded(old) for new, old in zip(labels, before, strict=True)]
    return np.flatnonzero(counts & is_filled).tolist()


def _unguarded(column: Column) -> list[str]:
    """Without the apostrophe that keeps a spreadsheet from reading a cell as a formula."""
    return [_FORMULA_GUARD.sub("", cell) for cell in column.cells]


def _unknown(place: str, what: str, value: str, known: Sequence[str]) -> InputError:
    spelling = {folded(name): name for name in known}
    similar = difflib.get_close_matches(folded(value), spelling, n=1)
    hint = f" Did you mean {spelling[similar[0]]!r}?" if similar else ""
    return InputError(f"{place}: the data has no {what} {value!r}.{hint} It has: {listed(known)}.")
