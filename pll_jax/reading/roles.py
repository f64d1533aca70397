"""The roles that the labels leave to the other columns: true labels, ids, photos and features."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from pll_jax._base.errors import DoubtError
from pll_jax._base.text import folded, listed, words
from pll_jax.reading import image_lists, names
from pll_jax.reading.label_sets import LabelSets, positions_of
from pll_jax.reading.raw_columns import holds_text
from pll_jax.reading.schema import Schema
from pll_jax.reading.sheet import Column, Sheet

_ID_WORDS = {"id", "uuid", "guid", "identifier"}
_ID_NAME = re.compile(
    r".*(id|no|nr|number|code|key)|index|idx|row|(file)?name|file|path|sample|specimen|subject|record"
)
_IMAGE_WORDS = {"image", "img", "photo", "picture", "file", "filename"}
_IMAGE_PROBES = 20
_TELLS = "may tell the class"


def with_truth(sheet: Sheet, schema: Schema, sets: LabelSets, *, has_votes: bool) -> Schema:
    """Also leaves out the other columns that give the class away."""
    free = schema.free(sheet)
    made = [c for c in free if has_votes and names.is_made_from_votes(c)]
    made += _class_columns(free, sets.class_names) if has_votes else []
    made = [column for column in made if not names.is_named_as_truth(column)]
    ranks = {column: _rank_as_truth(column, sets) for column in free if column not in made}
    telling = sorted((c for c in ranks if ranks[c] is not None), key=lambda c: ranks[c] or 0)
    # What somebody answered is never the truth, however often it agrees with the others.
    answers = names.named(telling, [n for n in names.ANSWERS if n.startswith(_SAID)])
    truths = [c for c in telling if (ranks[c] or 0) < _ONLY_TELLS and c not in answers]
    return schema.giving(truth=truths[:1]).without(telling, _TELLS).without(made)


_SAID = ("answer", "response", "choice", "vote", "annotation", "judg")
_NAMED, _AGREES, _BEATS_CHANCE, _ONLY_TELLS = range(4)


def _rank_as_truth(column: Column, sets: LabelSets) -> int | None:
    """None for a column that has nothing to do with the classes."""
    is_truth, name = names.is_named_as_truth(column), names.bare_name(column)
    is_named, is_text = is_truth or name in names.LABELS, not column.is_numeric
    known = positions_of(column.sample, sets.class_names) >= 0
    if not is_truth and _lists_sets(column, known, sets.class_names):
        return _ONLY_TELLS
    if 2 * known.sum() <= len(known):
        return _ONLY_TELLS if is_named or _codes_the_class(column, sets.mask) else None
    if (is_text and is_truth) or name in names.TRUTH_WORDS:
        return _NAMED
    classes, labelled = (
        positions_of(column.distinct, sets.class_names)[column.codes],
        sets.mask.any(axis=1),
    )
    rows = np.flatnonzero((classes >= 0) & labelled)
    count = max(len(rows), 1)
    agreement = sets.mask[rows, classes[rows]].sum() / count
    chance = sets.mask[labelled].mean(axis=0)[classes[rows]].sum() / count
    # Numbers can be class names by chance, as with a column of zeros and a frequent class 0.
    if agreement >= 0.9 and (is_named or is_text or agreement > chance + 0.05):
        return _NAMED if is_truth else _AGREES
    # The sets may lack the truth. Beside single labels, though, this may be a good feature.
    margin = max(0.3 * (1 - chance), 3 * (chance * (1 - chance) / count) ** 0.5)
    is_possible = not is_text and known.all() and (is_named or sets.mask.sum(axis=1).max() > 1)
    if is_possible and agreement > chance + margin and 3 * column.count > 2 * len(sets.class_names):
        return _NAMED if is_truth else _BEATS_CHANCE
    return _ONLY_TELLS if is_named or is_text or _codes_the_class(column, sets.mask) else None


def _lists_sets(column: Column, known: np.ndarray, class_names: Sequence[str]) -> bool:
    """Whether it has the candidates once more, as a survey's answer does beside its 0/1 columns."""
    several = [cell for cell, is_known in zip(column.sample, known, strict=True) if not is_known]
    pieces = [piece for cell in several for piece in re.split(r"[\s|;,]+", cell)]
    return len(pieces) > len(several) > 0 and bool((positions_of(pieces, class_names) >= 0).all())


def _codes_the_class(column: Column, mask: np.ndarray) -> bool:
    """Whether it is named like a label, and each of its few values goes with one candidate."""
    if not names.TARGETS & set(words(column.name)) or not 1 < column.count <= mask.shape[1] + 1:
        return False
    covered = sum(mask[column.codes == code].sum(axis=0).max() for code in range(column.count))
    return bool(covered >= 0.9 * mask.any(axis=1).sum())


def _class_columns(columns: Sequence[Column], class_names: Sequence[str]) -> list[Column]:
    """Counts or shares of the votes, with a name such as ``p_cat`` for most classes."""
    classes = [" ".join(words(name)) for name in class_names if not name.lstrip("-").isdecimal()]
    pattern = re.compile(rf"(\w+ )?({'|'.join(map(re.escape, classes))})( \w+)?")
    found = [c for c in columns if c.is_numeric and pattern.fullmatch(" ".join(words(c.name)))]
    return found if classes and 2 * len(found) > len(classes) else []


def with_inputs(sheet: Sheet, schema: Schema, *, has_votes: bool, pretrained: bool) -> Schema:
    """Fills in the id, the photos and the free text. What stays free is an ordinary feature."""
    said, own_id = sheet.named(schema.features), sheet.named(schema.id)
    if pretrained:
        options = [
            c for c in said or schema.free(sheet) + own_id if c.name not in schema.categorical
        ]
        texts = dict.fromkeys([*schema.texts, *(c.name for c in options if holds_text(c))])
        schema = dataclasses.replace(schema, texts=tuple(texts))
    free = schema.free(sheet)
    # With nothing else to learn from, the id may name the photos.
    options = said or free or ([] if schema.named_inputs else own_id)
    images = _image_column(sheet, options, has_votes=has_votes)
    ids = find_ids(sheet, [column for column in free if column not in images])
    if has_votes:  # Beside votes, a column such as item is an id, whatever numbers it holds.
        items = [c for c in names.named(free, names.ITEMS) if c.count >= 0.9 * len(sheet)]
        ids += [c for c in items if c not in ids and not image_lists.is_input(c)]
        ids.sort(key=lambda column: not column.is_distinct)
    others = [column for column in free if column not in ids + images] + sheet.named(schema.texts)
    images = images or _bare_image_column(sheet, said or own_id + ids + others, others)
    schema = schema.giving(id=ids[:1] or images, images=images)
    schema = schema.without([c for c in ids if c not in images], "an id")
    is_idle = all(names.is_named_as_remarks(c) or c.count == 1 for c in others)
    if (
        has_votes
        and is_idle
        and not (said or schema.categorical or images or _are_texts_said(schema, others))
    ):
        schema = schema.opened("texts")
        return schema.without(others, "remarks, or the same in every row")
    return schema


def _are_texts_said(schema: Schema, others: Sequence[Column]) -> bool:
    return any(column.name in schema.texts and not holds_text(column) for column in others)


def ask_about_voters(sheet: Sheet, schema: Schema, sets: LabelSets, *, are_said: bool) -> None:
    """Beside annotators' columns, another may hold more votes, or be the item's id."""
    free = schema.free(sheet)
    telling = [sheet.column(n) for n, reason in schema.left_out.items() if reason == _TELLS]
    voters = [
        column
        for column in free + telling
        if column.sample
        and (positions_of(column.sample, sets.class_names) >= 0).all()
        and not (names.is_named_as_truth(column) or names.bare_name(column) in names.TARGETS)
    ]
    is_open = {*free} <= {*voters} and not (schema.texts or schema.images)
    if voters := voters if is_open else [c for c in voters if c in telling and not are_said]:
        raise DoubtError(
            f"{sheet.path}: {listed(c.name for c in voters)} may hold votes too. Name all voters "
            "in --annotator_columns, true labels in --label_column, and the rest in "
            "--feature_columns or --ignore_columns.",
            annotator_columns=",".join([*schema.annotators, *(c.name for c in voters)]),
        )
    is_sole = len(free) == 1 and not (schema.id or schema.texts or schema.images)
    if is_sole and free[0].is_distinct and free[0].is_whole:
        raise DoubtError(
            f"{sheet.path}: {free[0].name} may be the item's id or its only feature. Name it in "
            "--id_column or --feature_columns.",
            id_column=free[0].name,
        )


def find_ids(sheet: Sheet, columns: Sequence[Column]) -> list[Column]:
    """Columns that identify something. The likeliest to identify the row comes first."""
    ranks = {}
    for column in (column for column in columns if column.sample):
        name, is_first = words(column.name), column is sheet.columns[0]
        is_exported = (is_first and not column.is_named) or column.name in ("Unnamed: 0", "#")
        if _ID_WORDS & {*name[:1], *name[-1:]} or is_exported:
            ranks[column] = (name != ["id"], not column.is_distinct, is_exported)
        elif column.holds_codes and column.is_distinct:
            is_counter = column.is_whole and len(sheet) >= 10 and _counts_rows(column, is_first)
            if (
                is_counter
                or _ID_NAME.fullmatch("".join(name))
                or (is_first and not column.is_whole)
            ):
                ranks[column] = (True, False, column.is_whole)
    return sorted(ranks, key=ranks.__getitem__)


def _counts_rows(column: Column, is_first: bool) -> bool:
    """Whether it holds consecutive numbers in any order, or is the first column and rises."""
    cells = [cell if cell.isdecimal() else folded(cell) for cell in column.cells]
    if not all(cell.isdecimal() and len(cell) < 100 for cell in cells):
        return False
    numbers = list(map(int, cells))
    return max(numbers) - min(numbers) < len(numbers) or (is_first and numbers == sorted(numbers))


def _image_column(sheet: Sheet, columns: Sequence[Column], *, has_votes: bool) -> list[Column]:
    """The column that lists images, if any. Missing ones are ignored beside numbers or votes."""
    named = [column for column in columns if image_lists.names_images(column)]
    present = [c for c in named if any(image_lists.locate(sheet, c.sample[:_IMAGE_PROBES]))]
    if len(present) > 1:
        raise DoubtError(
            f"{sheet.path}: {listed(c.name for c in present)} all list images.",
            feature_columns=present[0].name,
        )
    if named and not present:
        others = set(columns) - set(find_ids(sheet, columns))
        if has_votes or any(column.is_numeric for column in others):
            sheet.notes.append(f"The images that {named[0].name} lists are not beside the table.")
            return []
    return present or named[:1]


def _bare_image_column(
    sheet: Sheet, columns: Sequence[Column], others: Sequence[Column]
) -> list[Column]:
    """Image names without an extension. Beside features, a plain id is taken to be just that."""
    likely = [
        c for c in columns if c.sample and (others in ([], [c]) or _IMAGE_WORDS & {*words(c.name)})
    ]
    return [c for c in likely if all(image_lists.locate(sheet, c.sample[:_IMAGE_PROBES]))][:1]
