"""From votes, sets, a classifier and an audit to each row's label and its confidence."""

import dataclasses
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from pll_jax._base.errors import InputError, name_rows, require_choice
from pll_jax._base.evidence import evidence_of
from pll_jax.labels.annotations import Annotations
from pll_jax.labels.audit import calibrate
from pll_jax.labels.label_model import LabelModel
from pll_jax.labels.label_noise import Noise, NoisySets
from pll_jax.labels.vote_models import Correlated, Majority, People, Rules, choose_model
from pll_jax.labels.vote_weights import VoteWeights

_MODELS = {model.name: model for model in (People, Correlated, Rules, Majority, NoisySets)}
_RULED_OUT = -100.0  # For the log of a probability of 0, which could rule out all of a set.
_TRIED_NOISE = 0.1  # An audit may show that sets lack the truth, where a classifier could not.


class Inference(NamedTuple):
    """What `infer_labels` found.

    Attributes:
        posterior: The probability of each label of each row, ``[n, C]``.
        evidence: ``log p(observation | y)``, ``[n, C]``, for a classifier to learn from. Unlike
            the `posterior`, it is neither tempered for dependent votes nor calibrated by an audit.
        model: The name of the model of the labels.
        explanation: What that model does, in words.
        noise: How often a set lacks the true label, or all of a row's voters are misled.
        right_labels: From an audit, the share of rows that the model labels rightly before any
            correction: ``estimate``, ``low`` and ``high`` (a 95% interval), and ``audited``.
        weights: Of a model of votes, what weighs the votes on new rows.
    """

    posterior: np.ndarray
    evidence: np.ndarray
    model: str
    explanation: str
    noise: float
    right_labels: dict[str, float] | None
    weights: VoteWeights | None


def infer_labels(
    annotations: Annotations,
    *,
    candidates: np.ndarray | None = None,
    logits: np.ndarray | None = None,
    noise: Noise = "auto",
    model: str | LabelModel = "auto",
) -> Inference:
    """Infers each row's true label.

    Args:
        annotations: The votes, if any, and which rows are certain and audited.
        candidates: A mask, ``[n, C]``; by default, the labels that were voted for. A certain row
            has its label as its one candidate.
        logits: From a classifier that did not train on their row, ``[n, C]``.
        noise: How often the true label is none of a row's candidates.
        model: ``"people"``, ``"correlated"``, ``"rules"``, ``"majority"``, ``"sets"`` or your own
            `LabelModel`. With ``"auto"``, the votes choose, and an audit may overrule them.
    """
    candidates = annotations.sets() if candidates is None else np.asarray(candidates, bool)
    _check(annotations, candidates, logits)
    if logits is not None:
        logits = np.nan_to_num(logits, neginf=_RULED_OUT)
    # No model sees the audit's answers, so that they can judge it.
    hidden, sets = annotations.without_audit(candidates)
    is_audited, is_certain = annotations.is_audited, annotations.is_certain[:, None]
    models = models_for(hidden, sets, noise, model)[: None if is_audited.any() else 1]
    fits = [one.fit(hidden, sets, logits) for one in models]
    chosen, fit, right_labels, reason = models[0], fits[0], None, ""
    scores, weights = fit.scores, fit.weights
    if is_audited.any():
        audited = np.stack([one.scores[is_audited] for one in fits])
        choice, shift, sharpness, right_labels = calibrate(
            audited, candidates[is_audited].argmax(axis=1)
        )
        chosen, fit = models[choice], fits[choice]
        scores = sharpness * (fit.scores + shift)
        weights = fit.weights and dataclasses.replace(fit.weights, shift=shift, sharpness=sharpness)
        reason = f" The audit {'chose this model and ' * (choice > 0)}calibrated the confidences."
    return Inference(
        posterior=np.where(is_certain, candidates, softmax(scores, axis=1)),
        evidence=np.where(is_certain, evidence_of(candidates), fit.evidence),
        model=chosen.name,
        explanation=chosen.explanation + reason,
        noise=fit.noise,
        right_labels=right_labels,
        weights=weights,
    )


def models_for(
    annotations: Annotations, candidates: np.ndarray, noise: Noise, model: str | LabelModel = "auto"
) -> list[LabelModel]:
    """The model to use, and then those that an audit may put in its place."""
    if not isinstance(model, str):
        return [model]
    require_choice("model", model, ("auto", *_MODELS))
    if not len(annotations.rows):
        if model not in ("auto", NoisySets.name):
            raise InputError(f"The model {model!r} needs votes, and there are none.")
        return [NoisySets(noise), *([NoisySets(_TRIED_NOISE)] if noise == "auto" else [])]
    if model != "auto":
        return [_MODELS[model](noise)]
    first = choose_model(annotations, candidates)
    return [kind(noise) for kind in dict.fromkeys([first, People, Correlated, Majority])]


def _check(annotations: Annotations, candidates: np.ndarray, logits: np.ndarray | None) -> None:
    shape = len(annotations.is_certain), annotations.votes.shape[1]
    for name, array in (("candidates", candidates), ("logits", logits)):
        if array is not None and np.shape(array) != shape:
            raise InputError(f"{name} must have shape {shape}, not {np.shape(array)}.")
    if logits is not None and not np.isfinite(np.max(logits, axis=1)).all():
        raise InputError("Each row of logits needs a finite value, and none may be NaN or +inf.")
    sizes = candidates.sum(axis=1)
    if rows := np.flatnonzero(sizes == 0).tolist():
        raise InputError(f"There is no candidate in {name_rows(rows)}.")
    is_settled = annotations.is_certain | annotations.is_audited
    if rows := np.flatnonzero(is_settled & (sizes > 1)).tolist():
        raise InputError(f"A certain row needs one candidate, its label, unlike {name_rows(rows)}.")
