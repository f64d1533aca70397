"""Finds the columns that must not become features: true labels and ids."""

import re
from collections.abc import Sequence

import numpy as np

from pll_jax._base.text import folded, squeezed, words
from pll_jax.reading.label_sets import LabelSets, positions_of
from pll_jax.reading.numbers import without_exponent
from pll_jax.reading.sheet import Column, Sheet

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "classname", "labelname"}
_TRUTH = re.compile(
    r"(true|gt|(ground )?truth|groundtruth) .+|.+ (true|gt|truth)|(ground)?truth|gt"
    r"|(true|gold|actual|correct|real|verified) ?(label|class|species|category)"
)
# Alone, these may also be the name of a class.
_TRUTH_WORDS = {"true", "gold", "actual", "correct", "real"}
TARGET_NAMES = LABEL_NAMES | _TRUTH_WORDS | {"y"}
_ID_WORDS = {"id", "uuid", "guid", "identifier"}
_ID_NAME = re.compile(
    r".*(id|no|nr|number|code|key)|index|idx|row|(file)?name|file|path|sample|specimen|subject|record"
)


def is_named_as_truth(column: Column) -> bool:
    """Whether its name suggests true labels. A measurement like true_airspeed does not count."""
    is_measured = column.is_numeric and not all(map(is_whole, column.sample))
    return bool(_TRUTH.fullmatch(" ".join(words(column.name)))) and not is_measured


def find_true_labels(
    columns: Sequence[Column], sets: LabelSets
) -> tuple[list[Column], list[Column]]:
    """The column that holds true labels, if any, and others that might give the class away."""
    sure, doubtful, labelled = list[Column](), list[Column](), sets.mask.any(axis=1)
    noisy: list[Column] = []
    frequencies = sets.mask[labelled].mean(axis=0)
    for column in columns:
        is_named = is_named_as_truth(column) or squeezed(column.name) in LABEL_NAMES
        if not is_named_as_truth(column) and _lists_sets(column, sets.class_names):
            doubtful.append(column)
            continue
        known = positions_of(column.sample, sets.class_names) >= 0
        if 2 * known.sum() <= len(known):
            doubtful += [column] * (is_named or _codes_the_class(column, sets.mask))
            continue
        classes = positions_of(column.cells, sets.class_names)
        rows = np.flatnonzero((classes >= 0) & labelled)
        agreement = sets.mask[rows, classes[rows]].sum() / max(len(rows), 1)
        chance = frequencies[classes[rows]].sum() / max(len(rows), 1)
        is_text = not column.is_numeric
        is_possible = not is_text and (is_named or sets.mask.sum(axis=1).max() > 1)
        if is_text and (is_named_as_truth(column) or squeezed(column.name) in _TRUTH_WORDS):
            sure.insert(0, column)
        # Numbers can be class names by chance, as with a column of zeros and a frequent class 0.
        elif agreement >= 0.9 and (is_named or is_text or agreement > chance + 0.05):
            sure.append(column)
        # Beside single labels, it may as well be a good feature, such as a grade.
        elif is_possible and known.all() and _beats_chance(column, agreement, chance, rows, sets):
            noisy.append(column)  # As the truth does, where the sets may lack it.
        elif is_named or is_text or _codes_the_class(column, sets.mask):
            doubtful.append(column)
    return (sure + noisy)[:1], (sure + noisy)[1:] + doubtful


def find_ids(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """Columns that identify something. The likeliest to identify the row comes first."""
    ranks = {}
    for column in (column for column in columns if column.sample):
        name, is_first = words(column.name), column is sheet.columns[0]
        is_exported = (is_first and not column.is_named) or column.name in ("Unnamed: 0", "#")
        are_whole = all(map(is_whole, column.sample))
        if _ID_WORDS & {*name[:1], *name[-1:]} or is_exported:
            ranks[column] = (name != ["id"], not column.is_distinct, is_exported)
        elif (are_whole or not column.is_numeric) and column.is_distinct:
            is_counter = are_whole and len(sheet) >= 10 and _counts_rows(column, is_first)
            if is_counter or _ID_NAME.fullmatch("".join(name)) or (is_first and not are_whole):
                ranks[column] = (True, False, are_whole)
    return sorted(ranks, key=ranks.__getitem__)


def _lists_sets(column: Column, class_names: Sequence[str]) -> bool:
    """Whether it has the candidates once more, as a survey's answer does beside its 0/1 columns."""
    positions = positions_of(column.sample, class_names)
    several = [cell for cell, at in zip(column.sample, positions, strict=True) if at < 0]
    pieces = [piece for cell in several for piece in re.split(r"[\s|;,]+", cell)]
    return len(pieces) > len(several) > 0 and bool((positions_of(pieces, class_names) >= 0).all())


def _beats_chance(
    column: Column, agreement: float, chance: float, rows: np.ndarray, sets: LabelSets
) -> bool:
    """Whether it has most of the classes, and is a candidate far more often than by chance."""
    margin = max(0.3 * (1 - chance), 3 * (chance * (1 - chance) / max(len(rows), 1)) ** 0.5)
    return agreement > chance + margin and 3 * (column.codes.max() + 1) > 2 * len(sets.class_names)


def _codes_the_class(column: Column, mask: np.ndarray) -> bool:
    """Whether it is named like a label, and each of its few values goes with one candidate."""
    if not TARGET_NAMES & set(words(column.name)):
        return False
    values, value_of = np.unique(column.cells, return_inverse=True)
    if not 1 < len(values) <= mask.shape[1] + 1:
        return False
    covered = sum(mask[value_of == value].sum(axis=0).max() for value in range(len(values)))
    return bool(covered >= 0.9 * mask.any(axis=1).sum())


def is_whole(cell: str) -> bool:
    return folded(without_exponent(cell)).isdecimal()


def _counts_rows(column: Column, is_first: bool) -> bool:
    """Whether it holds consecutive numbers in any order, or is the first column and rises."""
    cells = [cell if cell.isdecimal() else folded(cell) for cell in column.cells]
    if not all(cell.isdecimal() and len(cell) < 100 for cell in cells):
        return False
    numbers = list(map(int, cells))
    return max(numbers) - min(numbers) < len(numbers) or (is_first and numbers == sorted(numbers))
