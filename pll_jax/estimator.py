"""The scikit-learn face of every method."""

import dataclasses
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Self

import flax.linen as nn
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.files import PathLike
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax._base.text import listed
from pll_jax._base.validation import as_seed
from pll_jax.features.inputs import Inputs
from pll_jax.features.task import task_of
from pll_jax.fitting.labels import encode_rows, fit_with_posterior, settings_for
from pll_jax.fitting.plan import Plan
from pll_jax.labels.annotations import Annotations
from pll_jax.methods._shared.definition import MethodDefinition, MethodLike, Noise
from pll_jax.models.loading import load_model
from pll_jax.models.model_file import as_json
from pll_jax.reading.candidate_encoder import CandidateEncoder, known_candidates, label_array
from pll_jax.reading.layout import Layout
from pll_jax.reading.raw_columns import raw_columns_of
from pll_jax.reading.vote_frame import votes_of_columns

_FOLDS = 5
_SORT_CLASSES = (
    "scikit-learn's log loss and cross_val_predict take the columns of predict_proba to be in "
    "sorted order, and would mix them up. Pass sorted(classes)."
)


class PartialLabelClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that learns from a set of candidate labels for each row.

    X is an array, a sparse matrix, a DataFrame or images. The candidates y are a mask, a list or
    set of labels for each row, or ordinary labels.

    Args:
        method: ``"auto"``, which searches and combines methods; a registered name; or a
            `MethodDefinition`.
        settings: Changes to a named method's defaults.
        budget: The most settings to try. By default, ``auto`` tries 12 on tables and 4 on images,
            and a named method does not search its grid.
        folds: The folds that give out-of-fold posteriors and calibrate the probabilities. By
            default 5 in a search, and none otherwise.
        encoder: What makes features of photos, of columns of their paths and of free text, as in
            `fit_file`. By default, only ``auto`` has one.
        noise: How often a candidate set lacks the true label, as in `fit_file`.
        annotators: Whether y is a DataFrame of votes, with a column for each annotator.
        classes: The labels, in the order of a mask's columns. By default, those found in y.
        random_state: Draws the folds, the weights and all noise.
        devices: The most devices to use; all local ones by default.
        verbose: Whether to show progress on standard error.

    Attributes:
        classes_: The label of each column of `predict_proba`.
        posterior_: For each training row, the probability of each of its candidates, ``[n, C]``.
        annotators_: Each annotator's estimated accuracy and usual confusion, as a DataFrame.
        explanation_: What was chosen and why, in words.
        model_: The fitted `Model`.
    """

    def __init__(
        self,
        method: MethodLike = "auto",
        *,
        settings: Mapping[str, Any] | None = None,
        budget: int | None = None,
        folds: int | None = None,
        encoder: str | None = None,
        noise: Noise | None = None,
        annotators: bool = False,
        classes: Sequence[Any] | None = None,
        random_state: Any = 0,
        devices: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.method = method
        self.settings = settings
        self.budget = budget
        self.folds = folds
        self.encoder = encoder
        self.noise = noise
        self.annotators = annotators
        self.classes = classes
        self.random_state = random_state
        self.devices = devices
        self.verbose = verbose

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Learns from the candidates `y`. Rows of one of `groups` are never split between folds."""
        self.__dict__.pop("model_", None)  # After a failure, no old model serves new columns.
        if isinstance(X, pd.Series | list) and pd.api.types.infer_dtype(X) == "string":
            X = pd.DataFrame(X)  # Sentences, or paths of photos.
        is_frame, encoder = (
            isinstance(X, pd.DataFrame),
            Layout().encoder_for(self.encoder, [self.method]),
        )
        self._set_names(X.columns.tolist() if is_frame else None)
        features = X if is_frame else self._checked_array(X, reset=True)
        classes, mask, annotations = self._labels(y)
        raw_columns = raw_columns_of(X) if is_frame and encoder != "none" else {}
        inputs = Inputs.fit(features, raw_columns, encoder)
        used = {*inputs.encoders, *(inputs.columns.names if inputs.columns else ())}
        if is_frame and (unused := {*map(str, X.columns)} - used):
            message = f"Left out {listed(sorted(unused))}: neither numbers nor categories."
            warnings.warn(message, stacklevel=2)
        fields = {"class_names": classes.tolist(), "groups": groups, "annotations": annotations}
        dataset = encode_rows(inputs, features, mask, progress=self.verbose, **fields)
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        search: Any = {"grid": None if self.budget else (), "budget": self.budget}
        # Annotators are learned from held-out rows, so they need folds.
        folds = self.folds or (_FOLDS if annotations and self.method != "auto" else self.folds)
        search |= {"noise": self.noise, "search_folds": folds}
        pixels, self._seed = task_of(dataset).pixels, as_seed(seed)
        settings = settings_for(inputs, self.method, self.settings)
        plan = Plan.make(self.method, settings, pixels=pixels, **search)
        options: Any = {"seed": self._seed, "devices": self.devices, "progress": self.verbose}
        self.model_, _ = fit_with_posterior(plan, dataset, **vars(inputs), **options)
        self.classes_, self.posterior_ = classes, self.model_._posterior
        return self

    def set_params(self, **params: Any) -> Self:
        """Also takes one setting as ``settings__NAME``, so that a grid search can vary it."""
        single = {name: params.pop(name) for name in list(params) if name.startswith("settings__")}
        super().set_params(**params)
        for name, value in single.items():
            self.settings = {**(self.settings or {}), name.removeprefix("settings__"): value}
        return self

    def predict_proba(self, X: Any, *, candidates: Any = None) -> np.ndarray:
        """Class probabilities, ``[n, C]``; over each row's `candidates` alone, if given."""
        check_is_fitted(self)
        features = self._features(X)
        if candidates is not None:
            candidates = known_candidates(candidates, self.classes_, len(features))
            if rows := np.flatnonzero(~candidates.any(axis=1)).tolist():
                raise InputError(f"The model knows none of the candidates in {name_rows(rows)}.")
        return self.model_.predict_proba(features, candidates=candidates)

    def predict(self, X: Any, *, candidates: Any = None) -> np.ndarray:
        """The likeliest label of each row; among its `candidates`, if given."""
        positions = self.predict_proba(X, candidates=candidates).argmax(axis=1)
        return self.classes_[positions]

    def predict_sets(self, X: Any, *, coverage: float = 0.9) -> np.ndarray:
        """A mask, ``[n, C]``, of labels that hold the true one in this share of the rows."""
        check_is_fitted(self)
        return self.model_.predict_sets(self._features(X), coverage=coverage)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of predictions that are candidates. On ordinary labels that is the accuracy."""
        positions = self.predict_proba(X).argmax(axis=1)
        if self.annotators and isinstance(y, pd.DataFrame):
            voted, mask, votes = votes_of_columns(y, None)
            is_voted = np.isin(range(len(y)), votes.rows)
            sample_weight = is_voted * (1 if sample_weight is None else np.asarray(sample_weight))
            y = [set(voted[row].tolist()) for row in mask]
        mask = known_candidates(y, self.classes_, len(positions))
        return float(np.average(mask[range(len(mask)), positions], weights=sample_weight))

    def save(self, path: PathLike) -> None:
        """Writes one file, without pickles. It refuses to replace an existing file."""
        check_is_fitted(self)
        parameters = self.get_params() | {"method": self.model_.method, "random_state": self._seed}
        stored = {
            "parameters": parameters,
            "classes": self.classes_,
            "input_names": self._input_names,
        }
        dataclasses.replace(self.model_, _estimator=as_json(stored)).save(path)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        backbone: nn.Module | None = None,
        method: MethodDefinition | None = None,
    ) -> Self:
        """Opens a file from `save` or `Model.save`, or the folder of ``pll-jax fit`` or a run.

        `backbone` and `method` are as in `load_model`.
        """
        model = load_model(path, backbone=backbone, method=method)
        stored = model._estimator or {}
        self = cls().set_params(**stored.get("parameters", {}) | {"method": method or model.method})
        if backbone is not None:
            self.set_params(settings__backbone=backbone)
        self.model_, self._seed = model, self.random_state
        self.classes_ = label_array(map(_as_label, stored.get("classes", model.class_names)))
        self.classes = self.classes and self.classes_.tolist()
        self.n_features_in_ = model._pipeline.task.input_shape[0]
        self._set_names(stored.get("input_names"))
        if model._posterior is not None:
            self.posterior_ = model._posterior
        return self

    @property
    def annotators_(self) -> pd.DataFrame:
        return pd.DataFrame(self.model_.search.get("annotators", []))

    @property
    def explanation_(self) -> str:
        return self.model_.search.get(
            "explanation", f"Trained {self.model_.method}, with no search."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def _labels(self, y: Any) -> tuple[np.ndarray, np.ndarray, Annotations | None]:
        """The classes, the candidates and the votes."""
        if not self.annotators:
            encoder = CandidateEncoder(self.classes)
            mask = encoder.fit_transform(_as_scikit_learn_means(y, self.classes))
            return encoder.classes_, mask, None
        return votes_of_columns(pd.DataFrame(y), self.classes)

    def _features(self, X: Any) -> np.ndarray:
        if self.model_._pipeline.encoders:
            return self.model_._pipeline.encode(X, progress=self.verbose)
        if not (columns := self.model_._pipeline.columns):
            return self._checked_array(X, reset=False)
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, accept_sparse=True, ensure_all_finite=False)
            if X.shape[1] != self.n_features_in_:
                raise InputError(f"X has {X.shape[1]} columns, not {self.n_features_in_}.")
            X = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, columns=self._input_names)
        return columns.apply(X)

    def _checked_array(self, X: Any, *, reset: bool) -> np.ndarray:
        X = validate_data(
            self, X, reset=reset, accept_sparse="csr", allow_nd=True, ensure_all_finite="allow-nan"
        )
        require_at_most("X", int(np.prod(X.shape)), MOST_VALUES, "values")
        return X.toarray() if hasattr(X, "toarray") else X

    def _set_names(self, names: list[Any] | None) -> None:
        self._input_names = names and list(map(str, names))
        self.__dict__.pop("feature_names_in_", None)
        if names:
            self.n_features_in_ = len(names)
            if all(isinstance(name, str) for name in names):
                self.feature_names_in_ = np.array(names, object)


def _as_scikit_learn_means(y: Any, classes: Sequence[Any] | None) -> Any:
    """scikit-learn's tools assume sorted classes, and some pass ordinary labels as their ranks."""
    if classes is None or not isinstance(y, list | np.ndarray | pd.Series):
        return y
    if not all(map(np.isscalar, y)) or (labels := label_array(classes)).dtype == object:
        return y
    is_sorted = (labels == np.sort(labels)).all()
    if set(y) == set(range(len(labels))) != set(labels.tolist()):
        if not is_sorted:
            raise InputError(f"y holds numbers in the place of the labels. {_SORT_CLASSES}")
        return labels[np.asarray(y, int)]
    if not is_sorted:
        warnings.warn(f"classes is not sorted. {_SORT_CLASSES}", stacklevel=3)
    return y


def _as_label(stored: Any) -> Any:
    return tuple(map(_as_label, stored)) if isinstance(stored, list) else stored
