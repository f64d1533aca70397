"""A fitted model."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import jax
import numpy as np
from scipy.special import softmax

from pll_jax._base.errors import InputError, name_rows
from pll_jax._base.evidence import evidence_of, posterior_of
from pll_jax._base.files import PathLike
from pll_jax._base.text import listed
from pll_jax._base.validation import as_candidates, as_features, as_labels
from pll_jax.data.candidates import one_hot
from pll_jax.features.pipeline import Pipeline
from pll_jax.features.scaling import Scaler
from pll_jax.features.task import Task
from pll_jax.labels import Annotations, Majority
from pll_jax.labels.coverage import prediction_sets
from pll_jax.labels.vote_weights import VoteWeights
from pll_jax.methods._shared.definition import MethodDefinition, MethodLike
from pll_jax.methods.registry import build_method, configure, lookup
from pll_jax.models.model_file import write_model_file
from pll_jax.training.config import BaseConfig, switched_off
from pll_jax.training.learner import Fitted, Run
from pll_jax.training.programs import compiled, run_in_chunks
from pll_jax.training.protocol import SAMPLE_SIZE, DataSummary, State

if TYPE_CHECKING:  # They bring in the file readers, which a model of arrays does not need.
    import pandas as pd

    from pll_jax.features.inputs import Inputs

# A description in JSON values, and nested dicts of arrays.
Stored = tuple[dict[str, Any], dict[str, Any]]

_log = logging.getLogger(__name__)


class TrainingRows(NamedTuple):
    """What a search found out about single rows and people. A model's file has none of it."""

    posterior: np.ndarray  # The probability of each label of each row, [n, C].
    logits: np.ndarray  # From models that did not train on the row, [n, C].
    annotators: list[dict[str, Any]]  # The rows of annotators.csv.
    right_labels: dict[str, float] | None = None  # What an audit found, as in `Inference`.
    vote_weights: dict[str, np.ndarray] | None = None  # The annotators' part of `VoteWeights`.


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """A trained classifier with its preprocessing. `fit` and `load_model` make one.

    Its methods take unscaled features in the form of the training data, and return NumPy arrays. A
    model of a table also takes a DataFrame or the path of a file, and matches the columns by name.

    Attributes:
        method: The name of the method.
        config: Its settings.
        class_names: The name of each class index.
        history: For each logged term, its mean in each epoch.
        train_seconds: The time that training took, compilation included.
        members: Of an ensemble, the models whose scores it weights and adds up.
        search: Of an ensemble, what was tried and chosen.
        training_rows: Of an ensemble that was just fitted or was loaded from its run's folder, the
            training rows' ``posterior`` and out-of-fold ``logits``, the ``annotators``, and an
            audit's ``right_labels``.
        estimator: The parameters and labels with which it opens as a `PartialLabelClassifier`.
    """

    method: str
    config: BaseConfig
    class_names: tuple[str, ...]
    history: dict[str, np.ndarray]
    train_seconds: float
    members: tuple["Model", ...] = ()
    search: dict[str, Any] = dataclasses.field(default_factory=dict)
    training_rows: TrainingRows | None = None
    estimator: dict[str, Any] = dataclasses.field(default_factory=dict)
    _definition: MethodDefinition | None = None  # Of a method that is not known by its name.
    _pipeline: Pipeline
    _state: State

    def __repr__(self) -> str:
        return f"Model({self.method!r}, {self.task})"

    @property
    def task(self) -> Task:
        """The shape of the data."""
        return self._pipeline.task

    @property
    def inputs(self) -> "Inputs | None":
        """How it makes numbers of columns, photos and text; None if it was trained on arrays."""
        return self._pipeline.inputs

    @property
    def params(self) -> dict[str, Any]:
        """A copy of what was learned, as nested dicts of arrays.

        A network's backbone is under ``"backbone"``, which VALEN has within ``"classifier"``. An
        ensemble has the weights of its `members`.
        """
        learned = self._state.get("params", self._state.get("generators", self._state))
        return jax.tree.map(np.array, learned)

    @property
    def statistics(self) -> dict[str, Any]:
        """A copy of the backbone's other variables by collection, such as ``"batch_stats"``."""
        return jax.tree.map(np.array, self._state.get("statistics", {}))

    def numbers(self, features: Any, *, progress: bool = False) -> np.ndarray:
        """The unscaled features as numbers, after any encoder. The other methods take these too."""
        return self._pipeline.encode(features, progress=progress)

    def logits(self, features: Any) -> np.ndarray:
        """Class scores, ``[n, C]``."""
        features = self._pipeline.encode(features)
        if self.members:
            weighted = zip(self._state["weights"], self.members, strict=True)
            return np.sum([weight * member.logits(features) for weight, member in weighted], axis=0)
        logits = np.asarray(self._run(self._offered("logits"), features))
        if logits.shape != (expected := (len(features), len(self.class_names))):
            raise InputError(f"{self.method} gave logits of shape {logits.shape}, not {expected}.")
        if broken := np.flatnonzero(~np.isfinite(logits).all(axis=1)).tolist():
            raise InputError(f"{self.method} gave non-finite logits for {name_rows(broken)}.")
        return logits

    def predict_proba(self, features: Any, *, candidates: Any = None) -> np.ndarray:
        """Class probabilities, ``[n, C]``; over each row's `candidates` alone, if given."""
        logits = self.logits(features)
        if candidates is None:
            return softmax(logits, axis=-1)
        return posterior_of(logits, evidence_of(as_candidates(candidates, *logits.shape)))

    def predict(self, features: Any, *, candidates: Any = None) -> np.ndarray:
        """The likeliest class index of each row; among its `candidates`, if given."""
        return self.predict_proba(features, candidates=candidates).argmax(axis=1)

    def predict_sets(self, features: Any, *, coverage: float = 0.9) -> np.ndarray:
        """A mask, ``[n, C]``, of labels that hold the true one in this share of the rows."""
        return self._sets(self.predict_proba(features), coverage)

    def predict_table(
        self,
        rows: "PathLike | pd.DataFrame",
        *,
        use_candidates: bool = False,
        probabilities: bool = False,
        coverage: float | None = None,
        **layout: Any,
    ) -> "pd.DataFrame":
        """The table of ``pll-jax predict``: each row's id, and its two likeliest labels by name.

        Args:
            rows: A file, a folder of images or a DataFrame.
            use_candidates: Whether to choose among the candidates that each row lists, or to
                weigh its votes as the fit did. Only a model from its run's folder knows the single
                annotators; one from a file takes each to be like the crowd.
            probabilities: Whether to add a column for each class.
            coverage: Adds the column ``prediction_set``; see `predict_sets`.
            **layout: How to read the file, such as ``delimiter=";"``.
        """
        from pll_jax.models.label_tables import predictions

        class_names = self.class_names if use_candidates else None
        examples = self._pipeline.read(rows, layout, class_names)
        if coverage is not None:  # Encoding may take long, so a refusal comes first.
            self._sets(np.ones((0, len(self.class_names))), coverage)
        features = self._pipeline.numbers(examples.features, progress=True)
        votes, mask = examples.annotations, examples.candidates
        if votes and len(votes.rows) and mask is not None:
            shares = self._weigh_votes(votes, mask, self.logits(features))
            # As in the fit, the label may be one that nobody voted for.
            examples = dataclasses.replace(examples, candidates=mask | (shares > 0))
        else:
            shares = self.predict_proba(features, candidates=mask)
        sets = None if coverage is None else self._sets(shares, coverage)
        return predictions(examples, shares, self.class_names, sets, every_class=probabilities)

    def encode(self, features: Any, *, labels: Any = None) -> dict[str, np.ndarray]:
        """The means of the latent codes, by name: ``"z1"`` (style) and ``"z2"``, for the two VAEs.

        z1 depends on the class: the predicted one, unless `labels` gives class indices.
        """
        encode = self._offered("encode")
        features = self._pipeline.encode(features)
        labels = self.predict(features) if labels is None else labels
        return dict(self._run(encode, features, self._one_hot(labels, len(features))))

    def decode(self, z1: Any, y: Any) -> np.ndarray:
        """Generates examples of style `z1`, ``[n, M]``, and class index `y`, ``[n]``.

        One code, or one class, is paired with each of the other. Pixels come out in [0, 1], and
        real-valued features in their original units.
        """
        decode = self._offered("decode")
        z1 = as_features(np.atleast_2d(z1))
        size = self.encode(np.zeros((1, *self.task.input_shape)))["z1"].shape[1]
        if z1.shape[1:] != (size,):
            raise InputError(f"z1 must have shape (rows, {size}), not {z1.shape}.")
        rows = len(z1) if len(z1) > 1 else np.size(y)
        y = self._one_hot(np.repeat(y, rows) if np.size(y) == 1 else y, rows)
        scaled = compiled(decode)(self._state, np.broadcast_to(z1, (rows, size)), y)
        return np.asarray(self._pipeline.scaler.invert(np.asarray(scaled)))

    def identifiability(self) -> dict[str, Any]:
        """Which of the identifiability theorem's four conditions the latent ``"z2"`` meets.

        Returns:
            ``smallest_ratio_gap`` is the least difference between two log-ratios of variances, in
            the pair of components where that is largest; None for a latent of one dimension.
            Random weights give a gap too, which is the ``untrained_ratio_gap``, so
            ``distinct_variance_ratios`` is true only from twice that on. ``injective_decoder`` says
            whether every layer from z2 on has full rank. ``gaussian_mixture_prior`` and
            ``piecewise_affine_decoder`` hold by construction.
        """
        from pll_jax.metrics.identifiability import conditions  # It brings in SciPy's solvers.

        latent_model, task = self._offered("latent_model"), self.task

        def untrained(key: jax.Array) -> Any:
            draw: Any = jax.random.uniform if task.pixels else jax.random.normal
            rows = draw(key, (SAMPLE_SIZE, *task.input_shape))
            summary = DataSummary.of(rows, jax.numpy.ones((SAMPLE_SIZE, task.num_classes), bool))
            return latent_model(self._learner().init(key, summary)).log_vars

        trained = compiled(latent_model)(self._state)
        return conditions(*jax.device_get((*trained, jax.jit(untrained)(jax.random.key(0)))))

    @property
    def has_latents(self) -> bool:
        """Whether it offers `encode` and `decode`."""
        learner = None if self.members else self._learner()
        return all(getattr(learner, name, None) for name in ("encode", "decode"))

    def label_noise(self) -> np.ndarray:
        """MGPLL's noise model, ``[C, C]``: with class i true, how likely j is a wrong candidate."""
        return np.array(compiled(self._offered("label_noise"))(self._state))

    def save(self, path: PathLike) -> None:
        """Writes one file, for `load_model`. It refuses to replace an existing file."""
        write_model_file(path, *self._stored())
        self.warn_of_kept_rows(path)

    def warn_of_kept_rows(self, path: PathLike) -> None:
        parts = self.members or [self]
        warn_of_kept_rows(path, [(part._definition or part.method, part.config) for part in parts])

    def with_inputs(self, inputs: "Inputs | None") -> Self:
        return dataclasses.replace(self, _pipeline=self._pipeline._replace(inputs=inputs))

    def with_thresholds(self, thresholds: np.ndarray) -> Self:
        """With other thresholds for `predict_sets`."""
        return dataclasses.replace(self, _state=self._state | {"thresholds": thresholds})

    @classmethod
    def of(cls, fitted: Fitted, method: MethodLike, config: BaseConfig, run: Run) -> Self:
        name = lookup(method).name
        return cls(
            method=name,
            config=next((m.config for m in fitted.members if m.method == name), config),
            class_names=run.class_names,
            history=fitted.history,
            train_seconds=fitted.seconds,
            members=fitted.members,
            search=fitted.search,
            training_rows=TrainingRows(**fitted.rows) if fitted.members else None,
            _definition=None if isinstance(method, str) else method,
            _pipeline=Pipeline(run.task, fitted.scaler),
            _state=fitted.state,
        )

    def _stored(self) -> Stored:
        members = [member._stored() for member in self.members]
        description = {
            "method": self.method,
            "config": dataclasses.asdict(self.config),
            "class_names": self.class_names,
            "train_seconds": self.train_seconds,
            "task": dataclasses.asdict(self.task),
            "inputs": self.inputs and self.inputs.stored(),
            "estimator": self.estimator,
            "search": self.search,
            "members": [member[0] for member in members],
        }
        return description, {
            "state": self._state,
            "scaler": self._pipeline.scaler._asdict(),
            "history": self.history,
            "members": {str(index): member[1] for index, member in enumerate(members)},
        }

    @classmethod
    def _restore(
        cls, description: dict[str, Any], arrays: dict[str, Any], method: MethodDefinition | None
    ) -> Self:
        shape = tuple(description["task"]["input_shape"])
        task = Task(**description["task"] | {"input_shape": shape})
        entry = lookup(method or description["method"])
        return cls(
            method=description["method"],
            config=configure(
                method or entry.name, switched_off(entry.config) | description["config"]
            ),
            class_names=tuple(description["class_names"]),
            history=arrays.get("history", {}),
            train_seconds=description["train_seconds"],
            members=tuple(
                cls._restore(member, arrays["members"][str(index)], method)
                for index, member in enumerate(description["members"])
            ),
            search=description["search"],
            training_rows=description.get("training_rows")
            and TrainingRows(**description["training_rows"]),
            estimator=dict(description["estimator"]),
            _definition=method,
            _pipeline=Pipeline.restore(task, Scaler(**arrays["scaler"]), description["inputs"]),
            _state=arrays["state"],
        )

    def _weigh_votes(self, votes: Annotations, mask: np.ndarray, logits: np.ndarray) -> np.ndarray:
        if "votes" not in self._state:  # It has learned nothing about any crowd.
            weights = Majority().fit(votes, mask).weights
            assert weights
            weights = dataclasses.replace(weights, trust=1.0, dependence=0.0)
        else:
            personal = self.training_rows and self.training_rows.vote_weights
            weights = VoteWeights.restore(self._state["votes"] | (personal or {}))
        return softmax(weights.weigh(votes, mask, logits), axis=1)

    def _sets(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        if "thresholds" not in self._state:
            raise InputError(
                "This model is not calibrated for prediction sets. Fit it again with pll-jax fit, "
                "or in Python with auto, a budget or folds."
            )
        return prediction_sets(probabilities, self._state["thresholds"], coverage)

    def _offered(self, name: str) -> Any:
        if self.members:
            raise InputError(f"A model from a search has no {name}. One of its members may have.")
        if (function := getattr(self._learner(), name, None)) is None:
            raise InputError(f"A {self.method} model has no {name}.")
        return function

    def _learner(self) -> Any:
        return build_method(self._definition or self.method, self.config, self.task)

    def _one_hot(self, labels: Any, rows: int) -> np.ndarray:
        num_classes = len(self.class_names)
        return one_hot(as_labels(labels, rows, num_classes), num_classes).astype(np.float32)

    def _run(self, function: Callable[..., Any], features: np.ndarray, *others: np.ndarray) -> Any:
        return run_in_chunks(function, self._state, self._pipeline.scaler, features, *others)


def warn_of_kept_rows(where: PathLike, parts: Iterable[tuple[MethodLike, BaseConfig]]) -> None:
    """People hand a model on, so they must know if it gives their data away."""
    if names := {lookup(m).name for m, config in parts if lookup(m).keeps_rows(config)}:
        _log.warning(
            "Note: %s holds training rows or near copies, as every model of %s does. Share it only "
            "with those who may see the data.",
            where,
            listed(sorted(names)),
        )
