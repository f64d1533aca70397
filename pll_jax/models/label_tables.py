"""Each row's likeliest labels, as a table."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.text import squeezed
from pll_jax.labels import Annotations
from pll_jax.reading.examples import Examples, TrainingExamples


def training_labels(examples: TrainingExamples, posterior: np.ndarray) -> pd.DataFrame:
    names = np.array(examples.class_names, object)
    columns = _best_two("label", posterior, names, examples.candidates | (posterior > 0))
    sets = _for_each_row(examples.candidates, lambda row: "|".join(names[row]))
    columns["candidates"] = np.where(examples.unlabelled, "", sets)
    columns["review_order"] = np.argsort(np.argsort(posterior.max(axis=1), kind="stable")) + 1
    is_candidate = examples.candidates[np.arange(len(posterior)), posterior.argmax(axis=1)]
    annotations = examples.annotations or Annotations.empty(*posterior.shape)
    columns["outside_candidates"] = np.where(is_candidate, "", "x")
    columns["model_label"] = columns["label"]  # It shows which labels a reviewer has changed.
    columns["checked"] = np.where(annotations.is_certain, "x", "")
    columns["audit"] = np.where(annotations.is_audited, "x", "")
    if len(annotations.votes):
        columns["votes"] = _for_each_row(annotations.counts(), lambda row: _tally(row, names))
    taken = set(map(squeezed, [*columns, "id", "votes", "row_key"]))
    for name, kind in examples.raw_columns.items():
        cells = pd.DataFrame(examples.features)[name].tolist()
        if kind == "images":  # As the table names them, if they lie below it.
            cells = [
                cell.removeprefix(f"{examples.path.parent.resolve()}{os.sep}") for cell in cells
            ]
        if name != examples.id_name:
            columns[f"{name} (data)" if squeezed(name) in taken else name] = cells
    return _with_ids(examples, columns | {"row_key": examples.row_keys})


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


def _tally(counts: np.ndarray, names: np.ndarray) -> str:
    """Such as ``cat (2), dog (1)``."""
    order = np.argsort(-counts, kind="stable")
    return ", ".join(f"{names[at]} ({round(counts[at], 1):g})" for at in order if counts[at])


def _for_each_row(table: np.ndarray, describe: Callable[[np.ndarray], str]) -> np.ndarray:
    """Most rows repeat, and are described once."""
    describe_bytes = functools.cache(lambda row: describe(np.frombuffer(row, table.dtype)))
    return np.array([describe_bytes(row.tobytes()) for row in table], object)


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
