"""Each row's likeliest labels, as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pll_jax.reading.examples import Examples, TrainingExamples


def training_labels(examples: TrainingExamples, posterior: np.ndarray) -> pd.DataFrame:
    names = np.array(examples.class_names, object)
    columns = _best_two("label", posterior, names, examples.candidates | (posterior > 0))
    columns["candidates"] = [
        "" if is_unlabelled else "|".join(names[row])
        for row, is_unlabelled in zip(examples.candidates, examples.unlabelled, strict=True)
    ]
    columns["review_order"] = np.argsort(np.argsort(posterior.max(axis=1), kind="stable")) + 1
    is_candidate = examples.candidates[np.arange(len(posterior)), posterior.argmax(axis=1)]
    is_certain = examples.annotations.is_certain if examples.annotations else is_candidate & False
    columns["outside_candidates"] = np.where(is_candidate, "", "x")
    columns["model_label"] = columns["label"]  # It shows which labels a reviewer has changed.
    columns["checked"] = np.where(is_certain, "x", "")
    return _with_ids(examples, columns)


def predictions(
    examples: Examples,
    probabilities: np.ndarray,
    class_names: Sequence[str],
    sets: np.ndarray | None,
    *,
    every_class: bool,
) -> pd.DataFrame:
    names = np.array(class_names, object)
    columns = _best_two("prediction", probabilities, names, examples.candidates)
    if sets is not None:
        sets = sets if examples.candidates is None else sets & examples.candidates
        likeliest_first = np.argsort(-probabilities, axis=1, kind="stable")
        columns["prediction_set"] = [
            "|".join(names[order[row[order]]])
            for row, order in zip(sets, likeliest_first, strict=True)
        ]
    for index, name in enumerate(class_names if every_class else ()):
        columns[f"probability_{name}"] = probabilities[:, index]
    return _with_ids(examples, columns)


def _best_two(
    title: str, probabilities: np.ndarray, names: np.ndarray, mask: np.ndarray | None
) -> dict[str, Any]:
    """A row with one candidate has no runner-up."""
    allowed = probabilities if mask is None else np.where(mask, probabilities, -1)
    first, second = np.argsort(-allowed, axis=1, kind="stable")[:, :2].T
    rows = np.arange(len(allowed))
    has_second = allowed[rows, second] >= 0
    return {
        title: names[first],
        "confidence": allowed[rows, first],
        "runner_up": np.where(has_second, names[second], None),
        "runner_up_confidence": np.where(has_second, allowed[rows, second], np.nan),
    }


def _with_ids(examples: Examples, columns: dict[str, Any]) -> pd.DataFrame:
    id_name = "id" if examples.id_name in columns else examples.id_name
    return pd.DataFrame({id_name: examples.row_ids, **columns})
