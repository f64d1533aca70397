"""The one type that holds data."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pll_jax._base.errors import InputError
from pll_jax._base.mapped import pick
from pll_jax._base.validation import as_candidates, as_features, as_groups, as_labels
from pll_jax.labels.annotations import Annotations


@dataclasses.dataclass(frozen=True, init=False, eq=False, repr=False)
class Dataset:
    """Examples with candidate labels, true labels, or both.

    Attributes:
        features: ``[n, ...]``. Images are ``[n, height, width]`` or ``[n, height, width,
            channels]``, as uint8 or as floats in [0, 1]. All else counts as real-valued features.
            A memory-mapped array stays on disk; indexing it, or `numpy.asarray`, reads rows.
        candidates: Boolean mask ``[n, C]`` of the labels that may be true.
        labels: True class indices ``[n]``. They serve to draw candidates and to score models.
        class_names: One name for each class; by default, its index.
        ordered: Whether the classes are consecutive values, such as ages.
        mirrorable: Whether images keep their class in a mirror, as clothes do and digits do not.
        groups: ``[n]``. Rows of one group, such as a patient, are never split between folds.
        allow_missing: Whether NaN marks a missing feature, to get its column's training median.
        name: What reports call the data.
        test: The data's own test split, if it has one.
        annotations: The votes behind the candidates, if `load_dataset` read any.
        files: What it was read from, so that a message can name the file that has changed.
    """

    features: np.ndarray
    candidates: np.ndarray | None
    labels: np.ndarray | None
    class_names: tuple[str, ...]
    ordered: bool
    mirrorable: bool
    groups: np.ndarray | None
    allow_missing: bool
    name: str
    test: "Dataset | None"
    annotations: Annotations | None
    files: tuple[Path, ...]

    def __init__(
        self,
        features: Any,
        candidates: Any = None,
        *,
        labels: Any = None,
        class_names: Sequence[object] | None = None,
        ordered: bool = False,
        mirrorable: bool = False,
        groups: Any = None,
        allow_missing: bool = False,
        name: str = "data",
        test: "Dataset | None" = None,
        annotations: Annotations | None = None,
        files: Sequence[Path] = (),
    ) -> None:
        features = as_features(features, allow_missing=allow_missing)
        num_classes = None if class_names is None else len(class_names)
        if candidates is not None:
            candidates = as_candidates(candidates, len(features), num_classes)
            num_classes = candidates.shape[1]
        if labels is not None:
            labels = as_labels(labels, len(features), num_classes)
            num_classes = num_classes or int(labels.max()) + 1
        if num_classes is None:
            raise InputError("A Dataset needs candidates or labels.")
        if test is not None and test.features.shape[1:] != features.shape[1:]:
            raise InputError(
                f"Test examples have shape {test.features.shape[1:]}, but training examples "
                f"have shape {features.shape[1:]}."
            )
        if test is not None and test.num_classes > num_classes:
            raise InputError(f"The test split has {test.num_classes} classes, not {num_classes}.")
        names = tuple(map(str, range(num_classes) if class_names is None else class_names))
        vars(self).update(
            features=features,
            candidates=candidates,
            labels=labels,
            class_names=names,
            ordered=ordered,
            mirrorable=mirrorable,
            groups=None if groups is None else as_groups(groups, len(features)),
            allow_missing=allow_missing,
            name=name,
            test=test,
            annotations=annotations,
            files=tuple(files),
        )

    def __len__(self) -> int:
        return len(self.features)

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, features={self.features.shape}, classes={self.num_classes})"

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def mean_candidates(self) -> float:
        """The mean size of the candidate sets."""
        return float(candidates_of(self).sum(axis=1).mean())

    def with_candidates(self, candidates: Any) -> "Dataset":
        """The same examples under other candidate sets."""
        kept = self.annotations if np.array_equal(candidates, np.asarray(self.candidates)) else None
        return dataclasses.replace(self, candidates=candidates, annotations=kept)

    def take(self, rows: Any) -> "Dataset":
        """The examples that an index array, a boolean mask or a slice picks."""
        return dataclasses.replace(
            self,
            features=pick(self.features, rows),
            candidates=None if self.candidates is None else self.candidates[rows],
            labels=None if self.labels is None else self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            annotations=self.annotations and self.annotations.take(rows),
        )


def with_test_split(dataset: Dataset) -> Dataset:
    """Gives data without a test split one: a random fifth of its rows, always the same."""
    if dataset.test is not None:
        return dataset
    is_test = random_fifth(len(dataset), dataset.groups, seed=0)
    return dataclasses.replace(dataset.take(~is_test), test=dataset.take(is_test))


def random_fifth(num_rows: int, groups: np.ndarray | None, *, seed: int) -> np.ndarray:
    """A mask of a fifth of the rows, or of the groups if there are several."""
    is_grouped = groups is not None and np.ptp(groups) > 0
    unit_of = as_groups(groups, num_rows) if is_grouped else np.arange(num_rows)
    units = unit_of.max() + 1
    return (np.random.default_rng(seed).permutation(units) < units / 5)[unit_of]


def candidates_of(dataset: Dataset) -> np.ndarray:
    if dataset.candidates is None:
        raise InputError(
            f"{dataset.name} has no candidate sets. Draw them with a generator from pll_jax.data "
            "and pass them to Dataset.with_candidates."
        )
    return dataset.candidates


def labels_of(dataset: Dataset, purpose: str) -> np.ndarray:
    if dataset.labels is None:
        raise InputError(f"{dataset.name} has no true labels, which are needed {purpose}.")
    return dataset.labels
