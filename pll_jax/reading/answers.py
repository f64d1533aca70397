"""Which of a vote's columns is its answer. Between two questions, the user chooses."""

import re
from collections.abc import Sequence

import numpy as np

from pll_jax._base.errors import DoubtError, InputError
from pll_jax._base.text import listed
from pll_jax.reading import names
from pll_jax.reading.class_columns import mark_of
from pll_jax.reading.exports import matching
from pll_jax.reading.image_lists import is_shown
from pll_jax.reading.items import numbered_items, varying
from pll_jax.reading.label_sets import separation
from pll_jax.reading.schema import Schema
from pll_jax.reading.sheet import Column, Sheet

_NEARLY_ALL = 0.9


def with_exported_answer(sheet: Sheet, schema: Schema) -> Schema:
    """The answers to an export's other questions are no features, and nor are its comments."""
    export, items = schema.export, numbered_items(sheet, sheet.named(schema.id))
    free = [column for column in schema.free(sheet) if not names.is_named_as_truth(column)]
    answers = matching(free, export.answers)
    if not export.answers:  # Only answers differ between an item's rows.
        marked = [c for c in free if matching(sheet.columns, export.beside_answer, c.name)]
        answers = list(dict.fromkeys(marked + varying(free, items)))
        answers += [c for c in free if names.is_named_as_remarks(c) and not c.is_filled.all()]
    if not schema.labels:
        if (task := sheet.find(export.task)) and task.count > 1:
            raise InputError(
                f"{sheet.path} mixes the answers to several tasks ({task.name}). Export just one, "
                "or if all ask the same, name the answer in --candidates_column."
            )
        options = list(filter(_may_be_an_answer, answers))
        if not (options or export.answers):
            choices = list(filter(_may_be_an_answer, free))
            sets = [column for column in choices if separation(column.sample) > 1]
            named = names.named(choices, [*names.CANDIDATES, *names.ANSWERS])
            words = [c for c in choices if not c.is_numeric and 4 * c.count < len(sheet)]
            # Label Studio's templates call their question choice.
            options = sets or names.named(choices, ["choice"]) or [*dict.fromkeys(named + words)]
        schema = with_answer(sheet, schema, options, items)
    truths = [c for c in matching(sheet.columns, export.truth, schema.labels[0]) if c.sample]
    unused = [column for column in schema.free(sheet) if column in answers]
    return schema.without(unused).giving(truth=[c for c in truths if c.name not in schema.ignored])


def with_answer(
    sheet: Sheet, schema: Schema, options: Sequence[Column], items: np.ndarray
) -> Schema:
    if said := [column for column in options if column.name in schema.truth]:
        return schema.opened("truth").giving(candidates=said)  # There are no others.
    questions = sorted(_questions(options), key=lambda question: _rank(question[0]))
    # A class's name and its code are one answer.
    codes = [q for q in questions[1:] if np.array_equal(q[0].codes, questions[0][0].codes)]
    if len(questions) - len(codes) == 1:
        role = "indicators" if questions[0][1:] and _is_a_box(questions[0][0]) else "candidates"
        return schema.giving(**{role: questions[0]}).without(code[0] for code in codes)
    likeliest = [c for q in questions for c in q] or likeliest_answers(sheet, schema, items)
    problem = f"the answer could be {listed(q[0].name for q in questions)}"
    raise DoubtError(
        f"{sheet.path}: {problem if questions else 'found no column of answers'}. Name it in "
        f"--candidates_column. The columns are: {sheet.names()}.",
        **answer_flags(likeliest),
    )


def answer_flags(columns: Sequence[Column]) -> dict[str, str]:
    """For the first of these, or for all if they are a class's box each."""
    if columns[2:] and all(map(_is_a_box, columns)):
        return {"indicator_columns": ",".join(column.name for column in columns)}
    return {"candidates_column": columns[0].name} if columns else {}


def likeliest_answers(sheet: Sheet, schema: Schema, items: np.ndarray) -> list[Column]:
    """The columns of few labels that differ between an item's rows, the likeliest first."""
    free = [c for c in schema.free(sheet) if _may_be_an_answer(c) and not names.is_about_a_vote(c)]
    few = [column for column in free if column.holds_codes and 2 * column.count <= len(sheet)]
    return sorted(varying(few, items), key=lambda column: (_rank(column), column.count))


def _rank(column: Column) -> tuple[bool, bool]:
    return not {*names.bare_words(column)} & {*names.ANSWERS}, column.is_numeric


def _may_be_an_answer(column: Column) -> bool:
    is_remark = names.is_named_as_remarks(column) or "comment" in names.bare_words(column)
    is_label = not (is_remark or column.is_date or is_shown(column))
    return bool(column.sample) and is_label and (column.count > 1 or _is_a_box(column))


def _is_a_box(column: Column) -> bool:
    """As a radio button or a check box is saved."""
    return all(mark_of(cell) is not None for cell in column.distinct[:5])


def _questions(columns: Sequence[Column]) -> list[list[Column]]:
    """A question has one column, or one for each of its buttons or of its numbered labels."""
    boxes = list(filter(_is_a_box, columns))
    marks = [np.array(list(map(mark_of, c.distinct)), bool)[c.codes] for c in boxes]
    ticks = np.sum(marks, axis=0)
    are_radio_buttons = boxes[1:] and ticks.max() == 1 and ticks.mean() > _NEARLY_ALL

    def question(column: Column) -> str:
        parent, _, last = column.name.rpartition(".")
        if column in boxes and (are_radio_buttons or last == "on"):
            return ""
        is_part = (column in boxes and "." in parent) or re.search(r"map\.\d+$", column.name)
        return parent if is_part else column.name

    questions: dict[str, list[Column]] = {}
    for column in columns:
        questions.setdefault(question(column), []).append(column)
    return [question for question in questions.values() if question[1:] or question[0].count > 1]
