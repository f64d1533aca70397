"""From votes, sets, a classifier and an audit to each row's label and its confidence."""

from typing import NamedTuple

import numpy as np

from pll_jax._base.evidence import evidence_of, posterior_of
from pll_jax.labels.annotations import Annotations
from pll_jax.labels.audit import estimate_right_labels, share_right
from pll_jax.labels.label_noise import Noise, learn_labels


class Inference(NamedTuple):
    posterior: np.ndarray
    evidence: np.ndarray
    model: str
    explanation: str
    noise: float
    right_labels: dict[str, float] | None


def infer_labels(
    annotations: Annotations,
    *,
    candidates: np.ndarray | None = None,
    logits: np.ndarray | None = None,
    noise: Noise = "auto",
    model: str = "auto",
) -> Inference:
    """Each row's label. A certain row has its label as its only one of the `candidates`."""
    shape = len(annotations.is_certain), annotations.votes.shape[1]
    hard = evidence_of(np.ones(shape, bool) if candidates is None else candidates)
    found = learn_labels(hard, annotations, noise, logits)
    posterior = posterior_of(np.zeros(shape) if logits is None else logits, found.evidence)
    rows, right_labels = annotations.is_audited, None
    if rows.any():
        counts = annotations.counts()[rows]
        right_labels = estimate_right_labels(share_right(counts, hard[rows].argmax(axis=1)))
    words = "Each annotator is weighed by their skill and their usual mistakes."
    return Inference(posterior, found.evidence, "people", words, found.noise, right_labels)
