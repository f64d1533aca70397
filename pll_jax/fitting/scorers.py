"""The criteria that need no true labels, as scorers for scikit-learn's searches."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pll_jax._base.errors import require_choice
from pll_jax._base.evidence import evidence_of
from pll_jax.data.candidate_encoder import known_candidates
from pll_jax.metrics.criteria import HELD_OUT_CRITERIA


def candidate_scorer(criterion: str = "calibrated_loss") -> Callable[[Any, Any, Any], float]:
    """A value for ``scoring=``, for any classifier with `predict_proba`. Higher is better.

    Args:
        criterion: ``"covering_rate"``, ``"approximated_accuracy"``, or ``"calibrated_loss"``,
            which is negated.
    """
    require_choice("criterion", criterion, HELD_OUT_CRITERIA)
    return functools.partial(_score, criterion)


def _score(criterion: str, estimator: Any, features: Any, y: Any) -> float:
    probabilities = estimator.predict_proba(features).astype(float)
    mask = known_candidates(y, np.asarray(estimator.classes_), len(probabilities))
    logits = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny))
    is_known = mask.any(axis=1)
    # A row whose labels the model never saw is a miss. In the loss it would be infinite for all.
    weight = 1 if criterion == "calibrated_loss" else is_known.mean()
    if not is_known.any():
        return -np.inf if weight else 0.0
    evidence = evidence_of(mask[is_known])
    return float(weight * HELD_OUT_CRITERIA[criterion](logits[is_known], evidence))
