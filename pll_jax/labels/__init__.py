"""What the labels say: models of votes and of noisy sets, audits and agreement.

It takes any classifier's held-out logits, or none. No JAX, no files and no training.
"""

from pll_jax.labels.annotations import Annotations
from pll_jax.labels.annotators import agreement, describe_annotators
from pll_jax.labels.audit import draw_review
from pll_jax.labels.inference import Inference, infer_labels
from pll_jax.labels.label_model import LabelFit, LabelModel
from pll_jax.labels.label_noise import NoisySets
from pll_jax.labels.vote_models import Correlated, Majority, People, Rules

__all__ = [
    "Annotations",
    "Correlated",
    "Inference",
    "LabelFit",
    "LabelModel",
    "Majority",
    "NoisySets",
    "People",
    "Rules",
    "agreement",
    "describe_annotators",
    "draw_review",
    "infer_labels",
]
