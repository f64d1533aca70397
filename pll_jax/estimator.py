"""The scikit-learn face of every method."""

import dataclasses
import numbers
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import flax.linen as nn
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.evidence import evidence_of, posterior_of
from pll_jax._base.files import PathLike
from pll_jax._base.limits import MOST_VALUES, require_at_most
from pll_jax._base.text import listed
from pll_jax.data.candidate_encoder import CandidateEncoder, known_candidates, label_array
from pll_jax.data.dataset import Dataset
from pll_jax.features.task import task_of
from pll_jax.fitting.fit import fit_models
from pll_jax.fitting.options import Options, Plan
from pll_jax.fitting.search import DEFAULT_CRITERION
from pll_jax.fitting.user_rows import USUAL_FOLDS, options_for, with_plain_labels
from pll_jax.labels.annotations import Annotations
from pll_jax.labels.label_noise import Noise
from pll_jax.methods._shared.definition import MethodDefinition, MethodLike
from pll_jax.models.loading import load_model
from pll_jax.models.model_file import as_json
from pll_jax.training.config import Grid

if TYPE_CHECKING:  # It brings in the file readers and the encoders, which arrays do not need.
    from pll_jax.features.inputs import Inputs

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
        grid: The settings to choose among, as in `Options`.
        criterion: What chooses, as in `Options`.
        budget: The most settings to try. By default, ``auto`` tries 12 on tables and 4 on images,
            and a named method does not search its grid.
        folds: The folds that give out-of-fold posteriors and calibrate the probabilities. By
            default 5 in a search, and none otherwise.
        encoder: What makes features of photos, of columns of their paths and of free text, as in
            `fit_file`. By default, only ``auto`` has one.
        noise: How often a candidate set lacks the true label, as in `Options`.
        annotators: Whether y is a DataFrame of votes, with a column for each annotator.
        classes: The labels, in the order of a mask's columns. By default, those found in y.
        random_state: Draws the folds, the weights and all noise.
        devices: The most devices to use; all local ones by default.
        verbose: Whether to show progress on standard error.

    Attributes:
        classes_: The label of each column of `predict_proba`.
        posterior_: For each training row, the probability of each of its candidates, ``[n, C]``.
            Like `annotators_`, it is about single rows or people, so `save` leaves it out.
        annotators_: Each annotator's estimated accuracy and usual confusion, as a DataFrame.
        explanation_: What was chosen and why, in words.
        model_: The fitted `Model`.
    """

    def __init__(
        self,
        method: MethodLike = "auto",
        *,
        settings: Mapping[str, Any] | None = None,
        grid: Grid | None = (),
        criterion: str = DEFAULT_CRITERION,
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
        self.grid = grid
        self.criterion = criterion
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
        is_frame = isinstance(X, pd.DataFrame)
        self._set_names(X.columns.tolist() if is_frame else None)
        features = X if is_frame else self._checked_array(X, reset=True)
        classes, mask, annotations = self._labels(y)
        if len(mask) != len(features):
            raise InputError(f"X has {len(features)} rows, but y has {len(mask)}.")
        if mask.shape[1] > 1 and mask.all() and not annotations:
            raise InputError("Every row of y has every class, so there is nothing to learn from.")
        inputs = self._fit_inputs(features) if is_frame or features.ndim > 2 else None
        dataset = Dataset(
            inputs.apply(features, progress=self.verbose) if inputs else features,
            mask,
            class_names=classes.tolist(),
            groups=groups,
            allow_missing=True,
            name="y",
            annotations=annotations,
        )
        options = options_for(inputs, self._options(has_votes=bool(annotations)))
        plan = Plan(options, pixels=task_of(dataset).pixels)
        (model,), _ = fit_models(plan, with_plain_labels(dataset, options))
        if model.training_rows:
            self.posterior_ = model.training_rows.posterior
        else:
            logits = model.logits(dataset.features).astype(float)
            self.posterior_ = posterior_of(logits, evidence_of(mask))
        self.model_, self.classes_, self._seed = model.with_inputs(inputs), classes, options.seed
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
            voted, mask, votes = _votes_in(y, None)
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
        dataclasses.replace(self.model_, estimator=as_json(stored)).save(path)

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
        stored = model.estimator
        self = cls().set_params(**stored.get("parameters", {}) | {"method": method or model.method})
        self.grid = () if self.grid == [] else self.grid
        if backbone is not None:
            self.set_params(settings__backbone=backbone)
        self.model_, self._seed = model, self.random_state
        self.classes_ = label_array(map(_as_label, stored.get("classes", model.class_names)))
        self.classes = self.classes and self.classes_.tolist()
        self.n_features_in_ = model.task.input_shape[0]
        self._set_names(stored.get("input_names"))
        if model.training_rows and len(model.training_rows.posterior):
            self.posterior_ = model.training_rows.posterior
        return self

    @property
    def annotators_(self) -> pd.DataFrame:
        rows = self.model_.training_rows
        return pd.DataFrame(rows.annotators if rows else [])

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

    def _options(self, *, has_votes: bool) -> Options:
        seed = self.random_state
        if not isinstance(seed, numbers.Integral):
            seed = check_random_state(seed).randint(2**31)
        # Annotators are learned from held-out rows, so they need folds.
        needs_folds = has_votes and self.method != "auto" and not self.folds
        return Options(
            method=self.method,
            settings=self.settings,
            grid=self.grid,
            criterion=self.criterion,
            budget=self.budget,
            folds=USUAL_FOLDS if needs_folds else self.folds,
            noise=self.noise,
            seed=seed,
            devices=self.devices,
            progress=self.verbose,
        )

    def _fit_inputs(self, X: Any) -> "Inputs":
        from pll_jax.features.inputs import Inputs
        from pll_jax.reading.layout import Layout
        from pll_jax.reading.raw_columns import raw_columns_of

        encoder = Layout().encoder_for(self.encoder, [self.method])
        if not isinstance(X, pd.DataFrame):
            return Inputs.fit(X, {}, encoder)
        inputs = Inputs.fit(X, {} if encoder == "none" else raw_columns_of(X), encoder)
        used = {*inputs.encoders, *(inputs.columns.names if inputs.columns else ())}
        if unused := {*map(str, X.columns)} - used:
            message = f"Left out {listed(sorted(unused))}: neither numbers nor categories."
            warnings.warn(message, stacklevel=3)
        return inputs

    def _labels(self, y: Any) -> tuple[np.ndarray, np.ndarray, Annotations | None]:
        """The classes, the candidates and the votes."""
        if not self.annotators:
            encoder = CandidateEncoder(self.classes)
            mask = encoder.fit_transform(_as_scikit_learn_means(y, self.classes))
            return encoder.classes_, mask, None
        return _votes_in(y, self.classes)

    def _features(self, X: Any) -> np.ndarray:
        if (inputs := self.model_.inputs) and inputs.encoders:
            return self.model_.numbers(X, progress=self.verbose)
        if not (inputs and inputs.columns):
            return self._checked_array(X, reset=False)
        if not isinstance(X, pd.DataFrame):
            X = check_array(X, dtype=None, accept_sparse=True, ensure_all_finite=False)
            if X.shape[1] != self.n_features_in_:
                raise InputError(f"X has {X.shape[1]} columns, not {self.n_features_in_}.")
            X = pd.DataFrame(X.toarray() if hasattr(X, "toarray") else X, columns=self._input_names)
        return inputs.columns.apply(X)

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


def _votes_in(y: Any, classes: Sequence[Any] | None) -> tuple[np.ndarray, np.ndarray, Annotations]:
    from pll_jax.reading.vote_frame import votes_of_columns

    return votes_of_columns(pd.DataFrame(y), classes)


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
