"""Whether a table's rows are items or votes, and for votes, the voter, the answer and the item."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from pll_jax._base.errors import DoubtError, InputError
from pll_jax._base.text import listed
from pll_jax.reading import names
from pll_jax.reading.answers import (
    answer_flags,
    likeliest_answers,
    with_answer,
    with_exported_answer,
)
from pll_jax.reading.image_lists import is_shown, names_images
from pll_jax.reading.items import first_rows, numbered_items, varying, with_a_row_a_vote
from pll_jax.reading.label_sets import labels_in
from pll_jax.reading.schema import Schema
from pll_jax.reading.sheet import Column, Sheet, as_texts

_LEAST_REPEATED = 0.1  # Where fewer rows have a twin, equal measurements are chance.
_LEAST_TWINS = 5  # Where chance would give fewer, their absence says nothing.
_MOST_COMPARED = 12


def with_shape(sheet: Sheet, schema: Schema, *, is_id_said: bool) -> tuple[Sheet, Schema]:
    """Fills in the `worker`, the `item` and the labels, if the rows are votes."""
    long, schema = with_a_row_a_vote(sheet, schema)
    is_listed, sheet = long is not sheet, long
    if schema.export.item or schema.export.answers:
        schema = with_exported_answer(sheet, schema)
    if schema.group and not schema.worker:
        return sheet, schema
    free = schema.free(sheet)
    sure = sheet.named(schema.worker) or names.sure_workers(free)[:1]
    voter = next(iter(sure + names.named(free, names.WORKERS)), None)
    rest = [column for column in free if column is not voter]
    answers = sheet.named(schema.labels) or sheet.named(schema.truth) + _named_answers(rest)
    rest = [column for column in rest if column not in answers]
    inputs = sheet.named(schema.features) or sheet.named(schema.named_inputs) + _inputs(
        rest, voter, sure
    )
    ids = sheet.named(schema.id) or _ids(rest, voter)
    if sheet.paths[1:] and answers:
        own = [column for column in ids if is_id_said or not is_shown(column)][:1]
        sheet, schema = _across_files(sheet, schema, own, inputs * (not is_id_said), voter)
        voter = next(iter(sheet.named(schema.worker)), voter)

    key: list[Column] | None = sheet.named(schema.item or (schema.worker and schema.id))
    if not (key or is_listed):
        is_exported = schema.worker and schema.export.worker and not ids
        key = inputs if is_exported else _item(sheet, schema, ids, inputs, voter, answers)
    if key is None:
        if answers and not (schema.features or schema.export.name):
            _ask_about_unnamed_votes(sheet, schema, answers[0])
        return sheet, schema.without(sure)
    return sheet, _as_votes(sheet, schema, key, voter, answers)


def likeliest_flags(sheet: Sheet, schema: Schema) -> dict[str, str]:
    """For a table in which nothing says where the labels are."""
    columns = [c for c in schema.free(sheet) if c.count > 1 and not names.is_named_as_truth(c)]
    columns = [c for c in columns if c.holds_codes and not (c.is_distinct or c.is_date)]
    few = [c for c in columns if 2 * c.count <= len(sheet) and not is_shown(c)]
    by_count = sorted(columns[-_MOST_COMPARED:], key=lambda column: -column.count)
    voters = sheet.named(schema.worker) or names.sure_workers(columns) + by_count
    pairs = itertools.product(sheet.named(schema.id) or by_count, voters)
    for key, voter in (pair for pair in pairs if pair[0] is not pair[1]):
        if _are_crossed(sheet, key, voter):
            return _vote_flags(sheet, schema, key, voter)
    if schema.labels or not few:
        return {}
    labels = {column: labels_in(column.sample) for column in few}
    last = labels[few[-1]]
    alike = [c.name for c in few if 2 * len(labels[c] & last) >= len(labels[c] | last)]
    return {"annotator_columns" if alike[1:] else "candidates_column": ",".join(alike)}


def _named_answers(columns: Sequence[Column]) -> list[Column]:
    """The columns that would hold the labels, if the rows were votes."""
    columns = [column for column in columns if not names.is_named_as_truth(column)]
    return names.named(columns, sorted(names.CANDIDATES)) or names.named(columns, names.ANSWERS)


def _inputs(
    columns: Sequence[Column], voter: Column | None, sure: Sequence[Column]
) -> list[Column]:
    """Without a voter, a time or a duration is a measurement. So it is if there is no other."""
    columns = [c for c in columns if c.is_named and not names.is_named_as_truth(c)]
    if not voter:
        return [column for column in columns if "id" not in names.bare_words(column)]
    plain = [column for column in columns if not names.is_about_a_vote(column)]
    if not sure and all(map(names.is_named_as_item, plain)):
        return plain + [c for c in columns if c not in plain and not c.holds_codes]
    return plain


def _ids(columns: Sequence[Column], voter: Column | None) -> list[Column]:
    """The finest comes first, since a coarser one names a batch or a project."""
    ids = [column for column in columns if names.is_named_as_item(column)]
    if not voter:
        ids = names.named(ids, ["id", *names.ITEMS])
        ids = [c for c in ids if len(columns) == 1 or "id" in names.bare_words(c)]
    return sorted(ids, key=lambda column: (-column.count, is_shown(column)))


def _item(
    sheet: Sheet,
    schema: Schema,
    ids: list[Column],
    inputs: list[Column],
    voter: Column | None,
    answers: Sequence[Column],
) -> list[Column] | None:
    """The columns that name an item, or None if the rows are no votes."""
    is_sure = bool(schema.worker or (voter and names.sure_workers([voter])))
    if not (answers or is_sure):
        return None
    keys = [[column] for column in ids]
    has_own_id = schema.id or any(c.is_distinct and not _numbers_the_votes(c) for c in ids)
    if voter and not has_own_id and _are_telling(inputs) and _are_items(sheet, inputs, voter):
        keys.append(inputs)
    for key in (key for key in keys if not key[0].is_distinct):
        items = numbered_items(sheet, key)
        differing = varying([column for column in inputs if column not in key], items)
        if not voter:
            if not differing and varying(answers, items):
                return key
        elif not differing:
            if key is not inputs and (other := _rest_of_id(sheet, key[0], voter, ids)):
                problem = (
                    f"{sheet.path}: {key[0].name} and {other.name} seem to name an item together."
                )
                raise DoubtError(problem, **_vote_flags(sheet, schema, key[0], voter))
            return key
        else:
            doubt = (
                f"Rows with the same {key[0].name} differ in {listed(c.name for c in differing)}"
            )
            is_open = is_sure or _are_crossed(sheet, key[0], voter)
            if not schema.features and is_open and items.max() < (1 - _LEAST_REPEATED) * len(sheet):
                raise DoubtError(
                    f"{sheet.path}: {doubt}. If each row is a vote by {voter.name}, name the item "
                    "and the voter, and those columns are left out as with --ignore_columns. If "
                    f"each row is an example, give --group_column={key[0].name} or name its "
                    "--feature_columns.",
                    **_vote_flags(sheet, schema, key[0], voter),
                )
            sheet.notes.append(f"{doubt}, so they are not joined as votes on one item.")
            break
    else:  # Each item has one vote.
        for key in (keys or [inputs] * _are_telling(inputs)) if voter else ():
            if schema.worker or (
                key is not inputs and {*inputs} <= {*key} and not is_shown(key[0])
            ):
                return key
    if schema.worker:
        raise DoubtError(
            f"{sheet.path}: found no column for the item of a vote. Name it in --id_column. The "
            f"columns are: {sheet.names()}.",
            **likeliest_flags(sheet, schema),
        )
    return None


def _as_votes(
    sheet: Sheet, schema: Schema, key: list[Column], voter: Column | None, answers: list[Column]
) -> Schema:
    items = numbered_items(sheet, key)
    if mixed := varying(sheet.named(schema.named_inputs), items):
        raise InputError(
            f"{sheet.path}: the feature {mixed[0].name} differs between the votes on one item. "
            "Leave it out, or name all the columns that make an item, as in --id_column=A,B."
        )
    is_id = len(key) == 1 and names.is_named_as_item(key[0]) and not is_shown(key[0])
    schema = schema.giving(worker=filter(None, [voter]), item=key, id=key * is_id)
    if not schema.labels:
        # If another column could be the answer, one on which all voters agree is an input.
        is_doubtful = voter and likeliest_answers(sheet, schema.without(key), items)
        options = varying(answers, items) or ([] if is_doubtful else answers)
        schema = with_answer(sheet, schema, options, items)
    others = [c for c in schema.free(sheet) if c not in key and not names.is_named_as_truth(c)]
    idle = [column for column in others if voter and column.count == 1]
    return schema.without(varying(others, items) + idle)


def _across_files(
    sheet: Sheet, schema: Schema, ids: list[Column], inputs: list[Column], voter: Column | None
) -> tuple[Sheet, Schema]:
    """Each tool numbers its own items, so their `inputs` may be all that files have in common."""
    files = np.asarray(sheet.row_files)

    stems = [path.stem for path in sheet.paths]
    titles = stems if len(set(stems)) == len(stems) else list(map(str, sheet.paths))
    by_file = Column("the file's name", as_texts(titles).take(files))

    def is_shared(key: list[Column]) -> bool:
        """In a plain table, a few equal inputs are chance."""
        items = numbered_items(sheet, key)
        shared = np.isin(items, items[files != files[first_rows(items)][items]]).mean()
        if key is inputs and not (schema.export.name or any(map(names_images, key))):
            return bool(shared > 0.5) and _are_items(sheet, key, voter or by_file)
        return bool(shared >= _LEAST_REPEATED)

    do_clash = bool(ids and varying(inputs, numbered_items(sheet, ids)))
    own = ids + inputs * do_clash
    keys = [own, inputs] if _are_telling(inputs) else [own]
    key = next(filter(is_shared, keys[::-1] if do_clash else keys), None)
    if key is None:
        return sheet, schema.giving(item=own * bool(do_clash and schema.worker))
    if not voter or voter.count == 1:
        sheet, schema = sheet.with_columns(by_file), schema.opened("worker")
        schema = schema.without(filter(None, [voter])).giving(worker=[by_file])
    return sheet, schema.giving(item=key)


def _rest_of_id(
    sheet: Sheet, key: Column, voter: Column, others: Sequence[Column]
) -> Column | None:
    """As with a query and a document: the column in which a voter's rows under one id differ."""
    votes = numbered_items(sheet, [key, voter])
    for other in (c for c in others if c.holds_codes and not _numbers_the_votes(c)):
        if (other.codes != other.codes[first_rows(votes)[votes]]).mean() > _LEAST_REPEATED:
            return other
    return None


def _ask_about_unnamed_votes(sheet: Sheet, schema: Schema, answer: Column) -> None:
    """Stops where two columns behave like an item and its voter, and no other could be learned."""
    columns = [c for c in schema.free(sheet) if c is not answer and not names.is_named_as_truth(c)]
    plain = [column for column in columns if not names.is_about_a_vote(column)]
    ids = [c for c in columns if names.is_named_as_item(c) and not names.named([c], names.WORKERS)]
    texts = [column for column in plain if is_shown(column)]
    by_count = sorted(plain if len(plain) <= 3 else texts, key=lambda column: -column.count)
    for key in sheet.named(schema.id) or ids + by_count:
        if key.is_distinct or not key.holds_codes:
            continue
        differing = varying(plain, numbered_items(sheet, [key]))
        if len(differing) > 1 and not {*texts} - {*differing}:
            continue
        for voter in differing or columns:
            if voter is not key and voter.holds_codes and _are_crossed(sheet, key, voter):
                raise DoubtError(
                    f"{sheet.path}: each row looks like a vote, since {key.name} and {voter.name} "
                    "repeat, but not together. If they are features, name them in "
                    "--feature_columns.",
                    **_vote_flags(sheet, schema, key, voter),
                )


def _vote_flags(sheet: Sheet, schema: Schema, key: Column, voter: Column) -> dict[str, str]:
    free = [
        c
        for c in schema.free(sheet)
        if c.count < len(sheet) and not names.named([c], names.ANSWERS)
    ]
    ids = [key, *filter(None, [_rest_of_id(sheet, key, voter, free)])]
    answers = likeliest_answers(sheet, schema.without([*ids, voter]), numbered_items(sheet, ids))
    flags = {"id_column": ",".join(column.name for column in ids), "worker_column": voter.name}
    return flags | ({} if schema.labels else answer_flags(answers))


def _numbers_the_votes(column: Column) -> bool:
    stem = "".join(names.bare_words(column)[:-1])
    return column.is_distinct and (not stem or stem.endswith((*names.ANSWERS, "classification")))


def _are_telling(inputs: Sequence[Column]) -> bool:
    """Whether rows that agree in them can only be about one item."""
    return any(is_shown(c) or re.search(r"\d[.,]\d\d", " ".join(c.sample)) for c in inputs)


def _are_items(sheet: Sheet, inputs: list[Column], voter: Column) -> bool:
    """Whether equal inputs are more than chance. A voter seldom meets an item twice."""
    items, votes = (numbered_items(sheet, key).max() + 1 for key in (inputs, [*inputs, voter]))
    most = (1 - _LEAST_REPEATED) * len(sheet)
    if any(map(is_shown, inputs)):
        return bool(items <= most or (names.sure_workers([voter]) and items < len(sheet)))
    return bool(items <= most <= votes)


def _are_crossed(sheet: Sheet, first: Column, second: Column) -> bool:
    """Whether far fewer rows agree in both columns than by chance."""

    def twins(codes: np.ndarray) -> float:
        counts = np.bincount(codes)
        return float((counts * (counts - 1)).sum() / 2)

    expected = twins(first.codes) * twins(second.codes) / max(len(sheet) * (len(sheet) - 1) / 2, 1)
    return expected >= _LEAST_TWINS and twins(numbered_items(sheet, [first, second])) < expected / 5
