"""Takes the labels that a reviewer settled in the review.csv or labels.csv of an earlier fit."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Sequence

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.text import counted, folded, is_missing, listed, squeezed, tidy
from pll_jax.labels.annotations import Annotations
from pll_jax.reading.abstentions import named_abstentions
from pll_jax.reading.array_files import with_classes
from pll_jax.reading.class_columns import mark_of
from pll_jax.reading.corrected_rows import CorrectedRows, unguarded
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.label_sets import positions_of
from pll_jax.reading.numbers import is_number
from pll_jax.reading.sheet import Column, Sheet

_TELLTALE_NAMES = frozenset({"confidence", "runnerup", "revieworder"})
CORRECTION_NAMES = _TELLTALE_NAMES | {"label", "modellabel", "checked", "candidates"}
CORRECTION_NAMES |= {"runnerupconfidence", "outsidecandidates", "votes", "audit", "rowkey"}
# Beside the usual marks, these include how spreadsheets in other languages save TRUE and FALSE.
_YES = {"ok", "done", "checked", "vrai", "verdadero", "verdadeiro", "vero", "waar", "ja", "oui"}
_NO = {"faux", "falso", "onwaar", "nein", "non"}
_NO_ANSWER = re.compile(
    r"\W*|to ?do|tbd|idk|skip(ped)?|un(sure|clear|known)|not sure|.*n[o']?t (know|tell|say)|.*\?"
)
_MOST_SKIPPED = 0.1
_NEW = re.compile(r"new\s*:\s*(?=\S)", re.IGNORECASE)


def refuse_labels_file(sheet: Sheet) -> None:
    """Beside the columns that a fit wrote, it may have an id and a reviewer's remarks."""
    names = {squeezed(column.name) for column in sheet.columns}
    is_bare = names >= _TELLTALE_NAMES and len(names - CORRECTION_NAMES) <= 2
    if is_bare or names >= {"modellabel", "rowkey"}:
        raise InputError(
            f"{sheet.path} is the labels.csv or review.csv of a fit, and not its data. Give the "
            "original data, and pass this file with --corrections."
        )


def corrected(examples: TrainingExamples, sheet: Sheet, abstain: str | None) -> TrainingExamples:
    """Each settled row gets its label as its only candidate, and is marked as certain."""
    id_column = sheet.columns[0]
    if squeezed(id_column.name) != "id":
        id_name = "id" if squeezed(examples.id_name) in CORRECTION_NAMES else examples.id_name
        id_column = sheet.find(id_name) or sheet.find("id") or id_column
    others = [column for column in sheet.columns if column is not id_column]
    if squeezed(id_column.name) in CORRECTION_NAMES:
        raise InputError(f"{sheet.path} has no ids. Keep the first column of labels.csv.")
    label_column = others[0] if len(others) == 1 else sheet.column("label")
    labels, notes = unguarded(label_column), list(examples.notes)
    blanks = {c for c in set(labels) if is_missing(c) or folded(c) in named_abstentions(abstain)}
    is_filled = positions_of(labels, examples.class_names) >= 0
    is_filled |= np.array([label not in blanks for label in labels])
    is_settled = _settled(sheet, label_column, is_filled, examples.class_names, notes)
    is_drawn = _marks(sheet, "audit")
    if skipped := int((is_drawn & ~is_settled).sum()):
        notes.append(
            f"The audit has no answer in {skipped:,} of its {counted(int(is_drawn.sum()), 'row')}. "
            "Skipping hard rows biases the estimate of right labels upwards."
        )
    if skipped > _MOST_SKIPPED * is_drawn.sum():
        # These were once chosen for their doubt. They are random only beside the rest of the draw.
        is_drawn &= ~_marks(sheet, "drawn_again")
    if not (lines := np.flatnonzero(is_settled).tolist()):
        notes.append(
            f"No correction was taken from {sheet.path.name}. Fill in or change a row's label, or "
            "put an x in its column checked."
        )
        return dataclasses.replace(examples, notes=notes)
    rows = CorrectedRows(examples, sheet, id_column).find(lines, notes)
    names, classes = _classes(sheet, label_column, lines, examples.class_names)
    settled: dict[int, int] = {}
    for line, row, label in zip(lines, rows, classes, strict=True):
        if settled.setdefault(row, label) != label:
            raise InputError(
                f"{sheet.place(label_column, line)}: an earlier row gives "
                f"{examples.row_ids[row]!r} another label. Delete one of the two."
            )
    if new := names[len(examples.class_names) :]:
        notes.append(f"Only the corrections have the class {listed(map(repr, new))}.")
    notes.append(f"Took {counted(len(settled), 'correction')} from {sheet.path.name} as certain.")
    wider, every_row = with_more_classes(examples, names), np.arange(len(examples.candidates))
    is_certain = np.isin(every_row, rows)
    candidates = wider.candidates & ~is_certain[:, None]
    candidates[rows, classes] = True
    annotations = dataclasses.replace(
        wider.annotations or Annotations.empty(*candidates.shape),
        is_certain=is_certain,
        is_audited=np.isin(every_row, np.array(rows)[is_drawn[lines]]),
        unreviewed=wider.candidates,
    )
    return dataclasses.replace(
        wider,
        candidates=candidates,
        unlabelled=examples.unlabelled & ~is_certain,
        annotations=annotations,
        notes=notes,
        uncorrected=examples,
    )


def _settled(
    sheet: Sheet, label: Column, is_filled: np.ndarray, class_names: Sequence[str], notes: list[str]
) -> np.ndarray:
    """Which rows the reviewer answered, changed or checked."""
    model, checked = sheet.find("model_label"), sheet.find("checked")
    is_checked = _marks(sheet, "checked")
    is_unmarked = ~checked.is_filled if checked else np.ones(len(sheet), bool)
    if emptied := sheet.row_numbers[is_checked & ~is_filled].tolist():
        notes.append(f"Checked rows without a label are not taken: {listed(emptied)}.")
    if _is_review(sheet, label, is_filled):
        return is_filled & (is_checked | is_unmarked)
    if model:
        now, before = unguarded(label), unguarded(model)
        is_changed = positions_of(now, class_names) != positions_of(before, class_names)
        is_changed |= [a != b and folded(a) != folded(b) for a, b in zip(now, before, strict=True)]
        return is_filled & (is_checked | is_changed)
    is_from_a_fit = checked or any(map(sheet.find, _TELLTALE_NAMES))
    if is_from_a_fit and (is_filled & is_unmarked).any():
        raise InputError(
            f"{sheet.path} does not show which labels you changed: it has no model_label. Put "
            "that column back; or keep only the rows that you settled, each with an x in a column "
            "named checked."
        )
    return is_filled & (is_checked | is_unmarked)


def _is_review(sheet: Sheet, label: Column, is_filled: np.ndarray) -> bool:
    """labels.csv has an audit too, but further right, and it comes with every label filled in."""
    if not (audit := sheet.find("audit")) or sheet.find("review_order"):
        return False
    is_next = sheet.columns.index(audit) == sheet.columns.index(label) + 1
    return is_next or not (sheet.find("checked") or is_filled.mean() > 0.9)


def _marks(sheet: Sheet, name: str) -> np.ndarray:
    if not (column := sheet.find(name)):
        return np.zeros(len(sheet), bool)
    marks = [folded(c) in _YES or (folded(c) not in _NO and mark_of(c)) for c in column.distinct]
    if None in marks:
        cell = column.distinct[marks.index(None)]
        raise InputError(
            f"{sheet.place(column, column.cells.index(cell))}: {cell!r} is neither yes nor no. "
            "Write x for yes, or empty the cell."
        )
    return np.array(marks, bool)[column.codes]


def _classes(
    sheet: Sheet, column: Column, lines: Sequence[int], known: Sequence[str]
) -> tuple[list[str], list[int]]:
    """The classes, with new ones last, and the class of each of these lines."""
    model, labels = sheet.find("model_label"), unguarded(column)
    earlier = set(map(folded, set(unguarded(model)))) if model else set()
    names, wanted = list(known), {line: _NEW.sub("", labels[line]) for line in lines}
    # Those that are new on purpose come first, so that other rows may simply name them.
    by_label = {labels[line]: line for line in reversed(lines)}
    for line in sorted(by_label.values(), key=lambda at: (labels[at] == wanted[at], at)):
        if positions_of([label := tidy(wanted[line])], names)[0] >= 0:
            continue
        is_meant = labels[line] != wanted[line] or folded(label) in earlier
        if not is_meant and (doubt := _doubt_about(label, names)):
            raise InputError(
                f"{sheet.place(column, line)}: the data has no label {label!r}. {doubt} For a new "
                f"class, write new:{label}. The classes are: {listed(names)}."
            )
        names.append(label)
    return names, positions_of(wanted.values(), names).tolist()


def _doubt_about(label: str, names: Collection[str]) -> str | None:
    """Why an unknown label is more likely a slip than a new class."""
    key, spelling = folded(label), {folded(name): name for name in names}
    pieces = re.split(r"\s*(?:[|;,/+&]|\bor\b)\s*", key)
    if _NO_ANSWER.fullmatch(key) or (len(pieces) > 1 and spelling.keys() & set(pieces)):
        return "Give one label, or empty the cell."
    similar = difflib.get_close_matches(key, spelling, n=1)
    if similar := similar or [name for name in spelling if name.startswith(key)]:
        return f"Did you mean {spelling[similar[0]]!r}?"
    is_mark = not is_number(label) and (mark_of(label) is not None or key in _YES | _NO)
    is_odd = is_mark or all(is_number(name) != is_number(label) for name in names)
    return "It is unlike the others." if is_odd else None


def with_more_classes(examples: TrainingExamples, names: list[str]) -> TrainingExamples:
    """The classes that are added come after the known ones. An unlabelled row may have them."""
    if not (added := len(names) - len(examples.class_names)):
        return examples
    padding, labels = ((0, 0), (0, added)), examples.labels
    only_true = [name for name in examples.only_true if positions_of([name], names)[0] < 0]
    if labels is not None:
        moved = positions_of(examples.class_names + examples.only_true, names + only_true)
        labels = np.where(labels < 0, -1, moved[labels])
    return dataclasses.replace(
        examples,
        class_names=names,
        candidates=np.pad(examples.candidates, padding) | examples.unlabelled[:, None],
        annotations=examples.annotations and examples.annotations.with_more_classes(added),
        labels=labels,
        only_true=only_true,
        test=examples.test and with_classes(examples.test, names),
    )
