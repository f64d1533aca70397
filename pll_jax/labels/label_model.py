"""The one interface of the models of what the labels say."""

from typing import NamedTuple, Protocol

import numpy as np

from pll_jax.labels.annotations import Annotations
from pll_jax.labels.vote_weights import VoteWeights


class LabelFit(NamedTuple):
    """What a `LabelModel` found."""

    evidence: np.ndarray  # log p(observation | y), [n, C], for a classifier to learn from.
    scores: np.ndarray  # Their softmax is the posterior, [n, C].
    noise: float  # How often a set lacks the true label, or all of a row's voters are misled.
    weights: VoteWeights | None = None  # For the votes on new rows.


class LabelModel(Protocol):
    """A model of how votes or candidate sets come from the true labels."""

    name: str
    explanation: str

    def fit(
        self, annotations: Annotations, candidates: np.ndarray, logits: np.ndarray | None = None
    ) -> LabelFit:
        """`logits` are those of a classifier that did not train on their row, ``[n, C]``."""
        ...
