"""What was read from a file."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pll_jax._base.errors import InputError
from pll_jax._base.text import listed, numbered
from pll_jax.data.dataset import Dataset
from pll_jax.labels.annotations import Annotations
from pll_jax.reading.columns import ColumnEncoder
from pll_jax.reading.raw_columns import RawKind
from pll_jax.reading.row_keys import row_keys_of


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Examples:
    """Rows to predict."""

    features: pd.DataFrame | np.ndarray | list[str]  # A list holds the paths of images.
    # The columns of `features` that hold paths or sentences, for a pretrained encoder.
    raw_columns: dict[str, RawKind] = dataclasses.field(default_factory=dict)
    ids: list[str] | None = None
    id_name: str = "id"
    candidates: np.ndarray | None = None
    annotations: Annotations | None = None  # Over the same classes as the candidates.
    notes: list[str]

    @property
    def row_ids(self) -> list[str]:
        return self.ids or numbered(len(self.features), first=1)


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TrainingExamples(Examples):
    """Rows to learn from."""

    path: Path
    tables: tuple[Path, ...] = ()  # What the rows were read from, unless it was a DataFrame.
    files: tuple[Path, ...] = ()  # Those, and the files of votes and of corrections.
    features: pd.DataFrame | np.ndarray
    candidates: np.ndarray  # All true in an unlabelled row.
    unlabelled: np.ndarray
    class_names: list[str]
    # True labels index class_names + only_true. The latter are classes that are never candidates.
    # A row whose true label is not known has -1.
    labels: np.ndarray | None = None
    only_true: list[str] = dataclasses.field(default_factory=list)
    groups: np.ndarray | None = None
    test: Dataset | None = None
    roles: dict[str, str]  # Where each part was found, in words.
    source: dict[str, Any]  # What it takes to read new rows in the same way.
    uncorrected: "TrainingExamples | None" = None  # As they were read, if corrections changed them.

    def __post_init__(self) -> None:
        if self.unlabelled.all():
            raise InputError(f"{self.path}: no row has a label.")
        if len(self.class_names) < 2:
            raise InputError(
                f"{self.path}: the only label is {self.class_names[0]!r}. A classifier needs two. "
                "If a cell holds several, name what parts them in --separator."
            )

    @property
    def has_features(self) -> bool:
        """False for votes alone."""
        return 0 not in self.features.shape[1:]

    @functools.cached_property
    def row_keys(self) -> list[str]:
        """A digest of each row's id, features and given labels, wherever the row stands."""
        if self.uncorrected:
            return self.uncorrected.row_keys
        given = self.candidates & ~self.unlabelled[:, None]
        return row_keys_of(
            self.ids, self.features, self.raw_columns, given, self.class_names, self.annotations
        )

    @property
    def is_fully_labelled(self) -> bool:
        return bool((self.candidates[~self.unlabelled].sum(axis=1) == 1).all())

    @property
    def scored_rows(self) -> np.ndarray:
        """Those with a true label. A corrected row was told its answer, so it proves nothing."""
        is_known = np.zeros(len(self.candidates), bool) if self.labels is None else self.labels >= 0
        if self.annotations:
            is_known &= ~self.annotations.is_certain
        return labelled if (labelled := is_known & ~self.unlabelled).any() else is_known

    def dataset(self) -> Dataset:
        """If every row has exactly one candidate, and not from votes, that is its true label."""
        if not self.has_features:
            raise InputError(
                f"{self.path} has votes but no features, so no classifier can be trained or "
                "evaluated on it. pll-jax fit and pll_jax.aggregate find its labels from the votes "
                "alone. For a classifier, give a table of features, and the votes in --votes."
            )
        if self.raw_columns:
            raise InputError(
                f"{self.path}: the photos or free text in {listed(self.raw_columns)} are not "
                "numbers yet. Pass them through an encoder, or read the file without one."
            )
        features, labels, annotations = self.features, self.labels, self.annotations
        if isinstance(features, pd.DataFrame):
            features = ColumnEncoder.fit(features).apply(features)
        if labels is not None and labels.min() < 0:
            labels = None
        only_true = [] if labels is None else self.only_true
        padding = ((0, 0), (0, len(only_true)))
        if annotations:
            annotations = annotations.with_more_classes(len(only_true))
        is_plain = self.is_fully_labelled and not (annotations and annotations.annotators)
        if labels is None and is_plain and not self.unlabelled.any():
            labels = self.candidates.argmax(axis=1)
        arrays = [features, *([] if self.test is None else [self.test.features])]
        return Dataset(
            features,
            np.pad(self.candidates, padding) | self.unlabelled[:, None],
            labels=labels,
            class_names=self.class_names + only_true,
            groups=self.groups,
            allow_missing=any(np.isnan(array).any() for array in arrays),
            name=self.path.stem,
            test=self.test,
            annotations=annotations,
            files=self.files,
        )
