"""Votes as the estimator gets them: a DataFrame of Python labels, with one column an annotator."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.text import listed
from pll_jax.data.candidate_encoder import CandidateEncoder, label_array, parse
from pll_jax.labels.annotations import Annotations
from pll_jax.reading.votes import annotations_of, union_of


def votes_of_columns(
    frame: pd.DataFrame, classes: Sequence[Any] | None
) -> tuple[np.ndarray, np.ndarray, Annotations]:
    """The classes, the union of each row's votes (all true without any), and the votes."""
    entries = [
        (row, voter, label)
        for voter, (_, column) in enumerate(frame.items())
        for row, label in _labels_by_row(column)
    ]
    if not entries:
        raise InputError("y holds no vote: all its cells are empty.")
    rows, voters, labels = zip(*entries, strict=True)
    names = (
        CandidateEncoder().fit([set(labels)]).classes_ if classes is None else label_array(classes)
    )
    index = {label: position for position, label in enumerate(names.tolist())}
    for row, voter, label in entries:
        if label not in index:
            raise InputError(
                f"The label {label!r} in {name_rows([row])}, column {frame.columns[voter]!r}, is "
                f"none of the classes: {listed(map(repr, index))}."
            )
    annotations = annotations_of(
        np.array(rows),
        np.array(voters),
        np.array([index[label] for label in labels]),
        annotators=tuple(map(str, frame.columns)),
        shape=(len(frame), len(names)),
    )
    mask = union_of(annotations)
    return names, mask | ~mask.any(axis=1, keepdims=True), annotations


def _labels_by_row(column: pd.Series) -> list[tuple[int, Any]]:
    rows = np.flatnonzero(column.notna()).tolist()
    # As lists, the cells [0, 1] and [1, 0] would be taken for a mask.
    cells = [
        set(cell) if isinstance(cell, list | tuple | np.ndarray) else cell
        for cell in column.iloc[rows]
    ]
    return [
        (row, int(label) if isinstance(label, float | np.floating) else label)  # NaN made it one.
        for row, labels in zip(rows, parse(cells, None), strict=True)
        for label in labels
    ]
