"""Each row's likeliest label from its votes alone, or beside any classifier's predictions."""

import collections
import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.files import PathLike
from pll_jax._base.text import listed, squeezed, tidy
from pll_jax._base.validation import as_numbers
from pll_jax.labels import agreement, describe_annotators, infer_labels
from pll_jax.labels.label_noise import Noise
from pll_jax.models.label_tables import training_labels
from pll_jax.reading.annotator_columns import find_annotators
from pll_jax.reading.corrections import with_more_classes
from pll_jax.reading.examples import TrainingExamples
from pll_jax.reading.files import read_file
from pll_jax.reading.label_sets import labels_in, positions_of
from pll_jax.reading.layout import Layout
from pll_jax.reading.names import (
    ANSWERS,
    ITEMS,
    SURE_WORKERS,
    TARGETS,
    WORKER_LISTS,
    bare_name,
    is_named_as_truth,
)
from pll_jax.reading.sheet import sheet_of
from pll_jax.reading.survey import survey

_LABEL_COLUMNS = ("label", "runner_up", "model_label")
_SAMPLE_ROWS = 1000
_NAME_THEM = (
    "Name the annotators in annotator_columns, or columns that count votes in indicator_columns. "
    "If a row is a vote, name id_column, worker_column and candidates_column."
)

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Aggregation:
    """What `aggregate` returns.

    Attributes:
        labels: Each item's likeliest label, with the columns of ``labels.csv``.
        probabilities: The probability of each class, with a row for each item's id.
        annotators: The content of ``annotators.csv``.
        metrics: The content of ``metrics.json``, with ``agreement`` and ``right_labels``.
    """

    labels: pd.DataFrame
    probabilities: pd.DataFrame = dataclasses.field(repr=False)
    annotators: pd.DataFrame = dataclasses.field(repr=False)
    metrics: dict[str, Any] = dataclasses.field(repr=False)


def aggregate(
    votes: pd.DataFrame | np.ndarray | PathLike,
    *,
    probabilities: Any = None,
    model: str = "auto",
    noise: Noise = "auto",
    **layout: Any,
) -> Aggregation:
    """Does what ``pll-jax fit`` does with votes that have no features, and writes nothing.

    Args:
        votes: A row for each vote, with columns such as ``task``, ``worker`` and ``label``; or a
            row for each item and a column for each annotator, which an array may be too. Ids
            and labels keep their types.
        probabilities: Any classifier's held-out predictions. A DataFrame has the items' ids as its
            index and the classes as its columns. An array has a row for each item in the order of
            `votes`, and the classes in sorted order, as scikit-learn gives them.
        model: The model of the votes, as in `pll_jax.labels.infer_labels`.
        noise: As in `Options`.
        **layout: How to read the votes, such as ``abstain=-1`` or ``corrections="review.csv"``.
    """
    if not isinstance(votes, str | os.PathLike):
        votes = _as_frame(votes)
    guessed = _voters_in(votes, Layout.of(layout)) if isinstance(votes, pd.DataFrame) else []
    if guessed:
        layout["annotator_columns"] = guessed
    examples = read_file(votes, Layout.of(layout))
    if not (examples.annotations and len(examples.annotations.votes)):
        raise InputError(
            f"{examples.path} holds no votes. Give it the columns task, worker and label, or name "
            "the annotators' columns in annotator_columns."
        )
    facts = survey(examples)
    if examples.has_features:
        _log.warning("Only the votes are used, and not: %s.", examples.roles["features"])
    ids, classes = _as_given(votes, examples)
    logits = None
    if probabilities is not None:
        is_by_vote = not isinstance(votes, pd.DataFrame) or len(votes) != len(ids)
        if is_by_vote and not isinstance(probabilities, pd.DataFrame) and ids != sorted(ids):
            raise InputError(
                "The rows of probabilities could follow the items' first votes or their sorted "
                "ids. Pass a DataFrame whose index has the ids."
            )
        examples, logits = _with_predictions(examples, probabilities, ids, classes)
    result = aggregate_examples(examples, facts, logits=logits, model=model, noise=noise)
    if guessed and not (result.metrics["agreement"]["krippendorff_alpha"] or 0) > 0:
        raise InputError(f"The columns {listed(guessed)} agree only by chance. {_NAME_THEM}")
    for note in examples.notes:
        _log.info("Note: %s", note)
    for warning in facts["warnings"]:
        _log.warning("Warning: %s", warning)
    labels = result.labels.assign(**{result.labels.columns[0]: ids})
    for name in _LABEL_COLUMNS:
        labels[name] = labels[name].map(lambda label: classes.get(label, label))
    shares = result.probabilities.set_axis(
        pd.Index(ids, name=labels.columns[0], tupleize_cols=False)
    )
    return dataclasses.replace(result, labels=labels, probabilities=shares.rename(columns=classes))


def aggregate_examples(
    examples: TrainingExamples,
    facts: dict[str, Any],
    *,
    logits: np.ndarray | None = None,
    model: str = "auto",
    noise: Noise = "auto",
) -> Aggregation:
    assert examples.annotations
    found = infer_labels(
        examples.annotations,
        candidates=examples.candidates,
        logits=logits,
        noise=noise,
        model=model,
    )
    annotators = describe_annotators(examples.annotations, found.posterior, examples.class_names)
    metrics = label_metrics(examples, found.posterior, found.right_labels)
    metrics |= {"vote_model": found.model, "explanation": found.explanation, "data": facts}
    return Aggregation(
        labels=training_labels(examples, found.posterior),
        probabilities=pd.DataFrame(found.posterior, columns=examples.class_names),
        annotators=pd.DataFrame(annotators),
        metrics=metrics,
    )


def label_metrics(
    examples: TrainingExamples, posterior: np.ndarray, right_labels: dict[str, float] | None
) -> dict[str, Any]:
    """What is known about the training rows' labels, with a classifier or without."""
    labelled, annotations = ~examples.unlabelled, examples.annotations
    chosen, confidence = posterior.argmax(axis=1), posterior.max(axis=1)
    is_outside = ~examples.candidates[np.arange(len(chosen)), chosen]
    metrics: dict[str, Any] = {
        "right_labels": right_labels,
        "mean_confidence": float(confidence[labelled].mean()),
        "labels_outside_candidates": int(is_outside.sum()),
    }
    if annotations and len(annotations.votes):
        metrics["agreement"] = agreement(annotations, examples.class_names)
    if examples.labels is not None and (rows := examples.scored_rows).any():
        is_right = chosen[rows] == examples.labels[rows]
        doubtful = np.argsort(confidence[rows], kind="stable")[: -(-len(is_right) // 5)]
        metrics |= {"scored_rows": len(is_right), "train_labels_recovered": float(is_right.mean())}
        metrics["doubtful_labels_recovered"] = float(is_right[doubtful].mean())
    return metrics


def _as_frame(votes: Any) -> pd.DataFrame:
    if np.ndim(votes) != 2:
        raise InputError("votes must be a DataFrame, a file, or an array of items by annotators.")
    frame = pd.DataFrame(votes)
    if any(frame.index.names) and {*ANSWERS} & {squeezed(str(name)) for name in frame}:
        return frame.reset_index(drop=any(name in frame for name in frame.index.names))
    # A name makes the reader take even a default index for the ids, as the caller does.
    return frame if any(frame.index.names) or frame.index.nlevels > 1 else frame.rename_axis("id")


def _voters_in(frame: pd.DataFrame, layout: Layout) -> list[str]:
    """Unlike a file to fit, votes have no features: a column without another role is a voter."""
    is_named = layout.annotator_columns or layout.candidates_column or layout.indicator_columns
    if is_named or layout.worker_column or layout.votes is not None or frame.empty:
        return []
    columns = sheet_of(frame.head(_SAMPLE_ROWS), Path("table")).columns
    if {*ANSWERS, *SURE_WORKERS, *WORKER_LISTS} & set(map(bare_name, columns)) or find_annotators(
        columns
    ):
        return []
    named = {layout.id_column, layout.label_column, *layout.ignore_columns}
    voters = {
        column.name: labels_in(column.sample)
        for column in columns
        if bare_name(column) not in {"id", *ITEMS, *TARGETS}
        and not (is_named_as_truth(column) or column.name in named)
    }
    users = collections.Counter(label for labels in voters.values() for label in labels)
    if odd := [name for name, own in voters.items() if own and all(users[x] == 1 for x in own)]:
        raise InputError(f"No other column shares a label with {listed(odd)}. {_NAME_THEM}")
    return list(voters)


def _as_given(votes: Any, examples: TrainingExamples) -> tuple[list[Any], dict[str, Any]]:
    """The reader makes text of everything. These are the ids and the classes of a DataFrame."""
    if not isinstance(votes, pd.DataFrame):
        return examples.row_ids, {name: name for name in examples.class_names}
    columns = {str(name): column for name, column in votes.items()}
    items = columns.pop(examples.id_name, votes.index)
    ids = {_text(item): item for item in items.unique()}
    values = {_text(cell): cell for column in columns.values() for cell in _distinct(column)}
    return (
        [ids.get(item, item) if examples.ids else item for item in examples.row_ids],
        {name: values.get(name, name) for name in examples.class_names},
    )


def _text(value: Any) -> str:
    return tidy(str(int(value) if isinstance(value, bool | np.bool_) else value))


def _distinct(column: pd.Series) -> list[Any]:
    """Gaps make floats of whole numbers."""
    column = column.dropna()
    is_plain = pd.api.types.infer_dtype(column) not in ("mixed", "unknown-array")
    return column.convert_dtypes().unique().tolist() if is_plain else []


def _with_predictions(
    examples: TrainingExamples, given: Any, ids: list[Any], classes: dict[str, Any]
) -> tuple[TrainingExamples, np.ndarray]:
    """The logits by item and class. The classifier may know classes that nobody voted for."""
    classes = {name: classes[name] for name in (examples.uncorrected or examples).class_names}
    frame = given if isinstance(given, pd.DataFrame) else _labelled(given, ids, classes)
    keys, wanted = ([_text(item) for item in items] for items in (frame.index, ids))
    if len(set(keys)) < len(keys):
        raise InputError("The index of probabilities names an item twice.")
    rows = pd.Index(keys).get_indexer(wanted)
    if absent := [item for item, at in zip(wanted, rows, strict=True) if at < 0]:
        raise InputError(f"The index of probabilities lacks the items {listed(absent)}.")
    names = list(map(_text, frame.columns))
    columns = positions_of(examples.class_names, names)
    if absent := [name for name, at in zip(classes, columns, strict=False) if at < 0]:
        raise InputError(f"probabilities has no column for {listed(absent)}: {listed(names)}.")
    others = [at for at in range(len(names)) if at not in columns]
    # The added column serves the classes that only the corrections have.
    shares = np.pad(as_numbers(frame.to_numpy(), "probabilities")[rows], ((0, 0), (0, 1)))
    shares = shares[:, [*columns, *others]]
    is_sound = (shares >= 0).all(axis=1) & np.isclose(shares.sum(axis=1), 1, atol=0.02)
    if faulty := np.flatnonzero(~is_sound).tolist():
        raise InputError(f"Each row of probabilities must sum to 1, unlike {name_rows(faulty)}.")
    wider = with_more_classes(examples, examples.class_names + [names[at] for at in others])
    return wider, np.log(np.maximum(shares, 1e-12))


def _labelled(array: Any, ids: list[Any], classes: dict[str, Any]) -> pd.DataFrame:
    array, names = as_numbers(array, "probabilities"), sorted(classes.values())
    if array.ndim == 2 and set(map(_text, names)) <= set(map(str, range(array.shape[1]))):
        names = list(range(array.shape[1]))
    if array.shape != (len(ids), len(names)):
        raise InputError(
            f"probabilities has shape {array.shape}, but the votes have {len(ids):,} items and "
            f"the classes {listed(names)}. Pass a DataFrame that names its rows and columns."
        )
    return pd.DataFrame(array, ids, names)
